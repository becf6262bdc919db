//! Errors of a recording directory.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::thread::JoinError;

/// An error in a recording directory. Its message includes a hint.
#[derive(Debug, thiserror::Error)]
#[error("{}: {kind}", directory.display())]
pub struct StorageError {
    directory: PathBuf,
    kind: StorageErrorKind,
}

pub(super) type Result<T, E = StorageErrorKind> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(super) enum StorageErrorKind {
    #[error("the disk is full; free some space, release kept recordings or lower --min-free")]
    Full,
    #[error("the disk is too slow or unresponsive; lower --bitrate or use a faster one")]
    Stalled,
    #[error("the disk is read-only; check it and mount it again, or choose another with --record")]
    ReadOnly,
    #[error("another pisight is recording to this directory; give each its own with --record")]
    InUse,
    #[error("the directory was removed; reconnect its drive")]
    Removed,
    #[error("no drive is mounted at {}; mount it, or {}", .mount_point.display(), format_unmounted_hint(.marker))]
    Unmounted { mount_point: PathBuf, marker: Option<PathBuf> },
    #[error("no recordings here; give the directory that `pisight run --record` writes to")]
    NotFound,
    #[error("a newer pisight wrote this directory; upgrade, or choose another with --record")]
    NewerSchema,
    #[error("the database is corrupt or unreadable; `pisight run --record` checks and rebuilds it")]
    Corrupt,
    #[error("pisight.db was deleted or replaced while recording, and has been rebuilt")]
    DatabaseRestored,
    #[error(transparent)]
    Panic(#[from] JoinError),
    #[error("cannot access the directory: {0}; check the disk and the directory's permissions")]
    Io(io::Error),
    #[error("cannot use the database: {0}; check the disk and the directory's permissions")]
    Database(Box<dyn std::error::Error + Send + Sync>),
}

fn format_unmounted_hint(marker: &Option<PathBuf>) -> String {
    match marker {
        Some(marker) => format!("delete {} to record without it", marker.display()),
        None => "choose another directory with --record".to_owned(),
    }
}

impl StorageError {
    pub(super) fn new(directory: &Path, kind: impl Into<StorageErrorKind>) -> Self {
        Self { directory: directory.to_owned(), kind: kind.into() }
    }
}

impl From<io::Error> for StorageErrorKind {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::Full,
            ErrorKind::ReadOnlyFilesystem => Self::ReadOnly,
            _ => Self::Io(error),
        }
    }
}

/// Logs an error of `action` that may concern only the file `path`, such as a damaged inode, and
/// returns `None`: one such file must not stop recording. A full or read-only disk stays an error.
pub(super) fn skip_file_error<T>(
    action: &str,
    path: &Path,
    result: io::Result<T>,
) -> Result<Option<T>> {
    match result.map_err(StorageErrorKind::from) {
        Err(StorageErrorKind::Io(error)) => {
            tracing::warn!("cannot {action} {}, so it is skipped: {error}", path.display());
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Maps a `NotFound` error to `Ok(None)`.
pub(super) fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
