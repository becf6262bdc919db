//! A file that gets its name only once it is complete, so that a failure leaves any earlier file
//! unchanged.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{NamedTempFile, TempPath};

/// Through this directory an unprivileged process can link an unnamed file.
const DESCRIPTOR_DIRECTORY: &str = "/proc/self/fd";

/// A file under construction. It has no name, so not even `kill -9` leaves it behind, except on
/// file systems without `O_TMPFILE`, such as FAT.
#[derive(Debug)]
pub struct AtomicFile {
    file: File,
    temporary_path: Option<TempPath>,
}

impl AtomicFile {
    /// Creates a file that can replace `path`, or another file in the same directory.
    pub fn create(path: &Path) -> io::Result<Self> {
        if is_directory_path(path) || path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let directory = Path::new(".").join(path).with_file_name("");
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        match rustix::fs::open(directory, flags, Mode::from(0o666)) {
            Ok(file) if Path::new(DESCRIPTOR_DIRECTORY).exists() => {
                Ok(Self { file: file.into(), temporary_path: None })
            }
            _ => {
                let (file, path) =
                    create_sibling(path, |path| File::create_new(path))?.into_parts();
                Ok(Self { file, temporary_path: Some(path) })
            }
        }
    }

    /// The open file.
    pub fn as_file(&self) -> &File {
        &self.file
    }

    /// Gives the file the name `path`, replacing any file of that name.
    pub fn commit(self, path: &Path) -> io::Result<()> {
        // `linkat` cannot replace a file, so the link gets a temporary name first.
        let link = |name: &Path| {
            let descriptor = format!("{DESCRIPTOR_DIRECTORY}/{}", self.file.as_raw_fd());
            Ok(rustix::fs::linkat(CWD, descriptor, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        let temporary_path = match self.temporary_path {
            Some(temporary_path) => temporary_path,
            None => create_sibling(path, link)?.into_temp_path(),
        };
        Ok(temporary_path.persist(path)?)
    }
}

/// Replaces `path`. After a power cut it has either all of `content` or its earlier content.
pub fn write_durably(path: &Path, content: &[u8]) -> io::Result<()> {
    let file = AtomicFile::create(path)?;
    file.as_file().write_all(content)?;
    file.as_file().sync_all()?;
    file.commit(path)
}

/// Creates `path` with mode 0600 and all of `content`, unless it exists.
pub fn write_secret_if_absent(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

/// Whether `path` is a directory, or ends with a slash.
pub fn is_directory_path(path: &Path) -> bool {
    path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

fn create_sibling<T>(
    path: &Path,
    create: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(".pisight-").make_in(path.parent().unwrap_or(path), create)
}
