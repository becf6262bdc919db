//! Prevents a command from overwriting or deleting its own inputs.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

/// Fails if an output path is an input, under any name.
pub fn protect_inputs<'a, 'b>(
    inputs: impl IntoIterator<Item = &'a Path>,
    outputs: impl IntoIterator<Item = &'b Path>,
) -> Result<()> {
    let inputs: HashSet<_> = inputs.into_iter().filter_map(get_file_id).collect();
    for output in outputs {
        ensure!(
            get_file_id(output).is_none_or(|output| !inputs.contains(&output)),
            "{} is an input and would be overwritten; choose another output path",
            output.display()
        );
    }
    Ok(())
}

/// Fails if an input is in one of the dated subdirectories of `recording_directory`, from which
/// retention deletes files.
pub fn protect_inputs_from_retention<'a>(
    inputs: impl IntoIterator<Item = &'a Path>,
    recording_directory: &Path,
) -> Result<()> {
    let is_date = |path: &PathBuf| {
        path.file_name().and_then(|name| name.to_str()?.parse::<jiff::civil::Date>().ok()).is_some()
    };
    let entries = normalize_path(recording_directory).read_dir().into_iter().flatten().flatten();
    let date_directories = entries.map(|entry| entry.path()).filter(is_date);
    let date_directories: HashSet<_> =
        date_directories.filter_map(|directory| get_file_id(&directory)).collect();
    for input in inputs {
        let parent = input.canonicalize().ok().and_then(|path| get_file_id(path.parent()?));
        ensure!(
            parent.is_none_or(|parent| !date_directories.contains(&parent)),
            "{} is an input, and retention in {} could delete it; give --record another directory",
            input.display(),
            recording_directory.display()
        );
    }
    Ok(())
}

/// Fails if `output` is within `directory`, whose files are the inputs.
pub fn protect_input_directory(directory: &Path, output: &Path) -> Result<()> {
    let output = std::path::absolute(normalize_path(output))?;
    let existing = output.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
    ensure!(
        !existing.starts_with(directory.canonicalize()?),
        "the source {} would play the files that are written to it; give --record another directory",
        directory.display()
    );
    Ok(())
}

/// The device and inode of the file that `path` will name once its directories are created.
fn get_file_id(path: &Path) -> Option<(u64, u64)> {
    normalize_path(path).metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// Resolves `new/..` where `new` does not exist yet.
fn normalize_path(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::from(".");
    for component in path {
        if component != ".." || normalized.exists() || !normalized.pop() {
            normalized.push(component);
        }
    }
    normalized
}
