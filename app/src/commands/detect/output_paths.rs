//! Where `--output` puts each annotated file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pisight_pipeline::atomic_file::is_directory_path;
use pisight_pipeline::output::is_image_path;
use pisight_pipeline::source::{InputFile, is_image_file, is_media_path};

use crate::error::UsageError;

/// One path for each input. `output` is a directory unless it is named like a file.
pub fn plan_output_paths(inputs: &[InputFile], output: &Path) -> Result<Vec<PathBuf>> {
    let is_directory = is_directory_path(output);
    let is_writable = is_image_path(output) || is_video_path(output);
    let create_error =
        |reason| UsageError(format!("--output {}: {reason}", output.display())).into();
    match inputs {
        _ if is_directory || !has_file_extension(output) => Ok(map_into_directory(inputs, output)),
        _ if !is_writable => Err(create_error(
            "pisight writes .mp4, .mov, .mkv, .jpg, .png, .webp and .bmp; \
             use --json for detections as text, or end a directory's name with /",
        )),
        [input] if is_image_file(&input.path) == is_image_path(output) => {
            Ok(vec![output.to_owned()])
        }
        [_] if is_image_path(output) => Err(create_error("a video needs .mp4, .mov or .mkv")),
        [_] => Err(create_error("an image needs .jpg, .png, .webp or .bmp")),
        _ => Err(create_error("there are several inputs, so name a directory")),
    }
}

/// The name of a video that is incomplete: `a.partial.mp4` for `a.mp4`.
pub fn get_partial_path(path: &Path) -> PathBuf {
    path.with_extension("partial").with_added_extension(path.extension().unwrap_or_default())
}

/// `a.csv` has one. `run.2` and `results.v2` are directory names.
fn has_file_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().as_encoded_bytes();
    is_media_path(path) && !extension.is_empty()
        || matches!(extension, [first, ..] if first.is_ascii_alphabetic())
            && (3..=5).contains(&extension.len())
}

pub fn create_parent_directory(path: &Path) -> Result<()> {
    let directory = path.parent().unwrap_or(path);
    std::fs::create_dir_all(directory).with_context(|| {
        format!("choose another --output: cannot create the directory {}", directory.display())
    })
}

fn map_into_directory(inputs: &[InputFile], directory: &Path) -> Vec<PathBuf> {
    let mut use_counts = std::collections::HashMap::<PathBuf, usize>::new();
    let path = |input: &InputFile| {
        let mut path = directory.join(&input.relative);
        match is_image_file(&input.path) {
            true if !is_image_path(&path) => path.add_extension("jpg"),
            false if !is_video_path(&path) => path.add_extension("mp4"),
            _ => false,
        };
        // Two directories may hold the same name: a.jpg, a.2.jpg, a.3.jpg.
        while let uses @ 2.. = *use_counts.entry(path.clone()).and_modify(|n| *n += 1).or_insert(1)
        {
            let extension = path.extension().unwrap_or_default().to_string_lossy().into_owned();
            path.set_extension(format!("{uses}.{extension}"));
        }
        path
    };
    inputs.iter().map(path).collect()
}

fn is_video_path(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["mp4", "m4v", "mov", "mkv"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_paths_are_unique_and_have_supported_extensions() {
        let inputs = ["a.jpg", "a.jpg", "a.2.jpg", "sub/b.avi", "c.MP4"]
            .map(|name| InputFile { path: name.into(), relative: name.into() });
        let expected = ["a.jpg", "a.2.jpg", "a.2.2.jpg", "sub/b.avi.mp4", "c.MP4"];
        let expected = expected.map(|name| Path::new("out").join(name));
        assert_eq!(plan_output_paths(&inputs, Path::new("out")).unwrap(), expected);
    }
}
