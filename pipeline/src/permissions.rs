//! Modes of the files that hold video and events: the group may read them, and others may not.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown};
use std::path::Path;

const FILE_MODE: u32 = 0o640;
const DIRECTORY_MODE: u32 = 0o750;
const OTHERS_MASK: u32 = 0o007;

/// Returns options that give a newly created file the restricted mode.
pub fn get_file_options() -> OpenOptions {
    let mut options = File::options();
    options.mode(FILE_MODE);
    options
}

/// Creates `path` and its missing ancestors with the restricted mode.
pub fn create_directories(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(DIRECTORY_MODE).create(path)
}

/// Gives `path` the owner and group of its directory if this process is root, so that the service
/// can read what a command under `sudo` created. A file system without owners rejects that.
pub fn inherit_owner(path: &Path) {
    if rustix::process::geteuid().is_root()
        && let Some(Ok(parent)) = path.parent().map(fs::metadata)
    {
        lchown(path, Some(parent.uid()), Some(parent.gid())).ok();
    }
}

/// Removes the access of others to an existing file.
pub fn revoke_access_of_others(path: &Path) -> io::Result<()> {
    let mode = fs::metadata(path)?.permissions().mode();
    fs::set_permissions(path, Permissions::from_mode(mode & !OTHERS_MASK))
}
