//! Expands the paths on a command line into a list of files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::{SourceError, image_file};

const VIDEO_EXTENSIONS: &[&str] = &[
    "264", "265", "3g2", "3gp", "asf", "avi", "dav", "divx", "f4v", "flv", "h264", "h265", "hevc",
    "m2t", "m2ts", "m2v", "m4v", "mjpeg", "mjpg", "mkv", "mov", "mp4", "mpeg", "mpg", "mts", "mxf",
    "ogv", "qt", "ts", "vob", "webm", "wmv", "y4m",
];

/// An image or video to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputFile {
    /// Its path.
    pub path: PathBuf,
    /// Its path below the directory that was named, or else its file name.
    pub relative: PathBuf,
}

/// The result of [`list_inputs`].
#[derive(Debug, Default)]
pub struct InputListing {
    /// In the order of the arguments, and by name within a directory.
    pub inputs: Vec<InputFile>,
    /// Directories that cannot be read, or that hold no input.
    pub errors: Vec<SourceError>,
    /// Files in directories that are not named like an image or a video.
    pub skipped: Vec<PathBuf>,
}

/// Keeps files as they are, and replaces each directory by the images and videos at any depth
/// below it. Symbolic links are followed, and each directory is read once. Hidden entries and the
/// subdirectories in `excluded` are left out.
pub fn list_inputs(paths: &[PathBuf], excluded: &[&Path]) -> InputListing {
    let mut listing = InputListing::default();
    for path in paths {
        if path.is_dir() {
            let counts = (listing.inputs.len(), listing.errors.len());
            listing.add_directory(path, excluded);
            if counts == (listing.inputs.len(), listing.errors.len()) {
                listing.errors.push(SourceError::EmptyDirectory(path.display().to_string()));
            }
        } else {
            let relative = path.file_name().unwrap_or_default().into();
            listing.inputs.push(InputFile { path: path.clone(), relative });
        }
    }
    listing
}

impl InputListing {
    fn add_directory(&mut self, directory: &Path, excluded: &[&Path]) {
        let mut visited: HashSet<PathBuf> =
            excluded.iter().flat_map(|path| path.canonicalize()).collect();
        let is_included = |entry: &DirEntry| {
            let mut is_new = || entry.path().canonicalize().is_ok_and(|path| visited.insert(path));
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            entry.depth() == 0 || !is_hidden && (!entry.file_type().is_dir() || is_new())
        };
        let walker = WalkDir::new(directory).follow_links(true).sort_by_file_name();
        for entry in walker.into_iter().filter_entry(is_included) {
            let path = match entry {
                Ok(entry) if entry.file_type().is_dir() => continue,
                Ok(entry) => entry.into_path(),
                Err(error) => {
                    let path = error.path().unwrap_or(directory).to_owned();
                    // A link to an ancestor has no I/O error. A dangling link counts as a file.
                    let Some(cause) = error.into_io_error() else { continue };
                    if path.is_dir() {
                        let name = path.display().to_string();
                        self.errors.push(SourceError::Unreadable { name, cause });
                        continue;
                    }
                    path
                }
            };
            let relative = path.strip_prefix(directory).ok().filter(|_| is_media_path(&path));
            match relative.map(Path::to_owned) {
                Some(relative) => self.inputs.push(InputFile { path, relative }),
                None => self.skipped.push(path),
            }
        }
    }

    /// Logs how many files were skipped, if any were.
    pub fn log_skipped_files(&self) {
        if let Some(first) = self.skipped.first() {
            let (count, first) = (self.skipped.len(), first.display());
            let noun = if count == 1 { "file" } else { "files" };
            tracing::warn!(
                "skipped {count} {noun} without an image or video extension, such as {first}; \
                 pass a file's own path to read it anyway"
            );
        }
    }
}

/// Whether a file is named like an image or a video of any format.
pub fn is_media_path(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    VIDEO_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
        || image_file::detect_format(path).is_some()
}
