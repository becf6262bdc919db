//! Distinguishes a mounted drive from its empty mount point.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::error::{Result, StorageErrorKind};

/// Takes mount points from `/etc/fstab`, from this run, and from marker files of earlier runs.
#[derive(Debug)]
pub struct MountChecker {
    marker_directory: Option<PathBuf>,
    mount_point: Option<PathBuf>,
}

impl MountChecker {
    pub fn new(marker_directory: Option<PathBuf>) -> Self {
        Self { marker_directory, mount_point: None }
    }

    /// Rejects a `directory` under a known mount point where nothing is mounted.
    pub fn check_mounted(&self, directory: &Path) -> Result<()> {
        let fstab = fs::read_to_string("/etc/fstab").unwrap_or_default();
        for path in resolve_symlinks(directory).ancestors().filter(|path| !is_mount_point(path)) {
            let marker = self.get_marker_path(path).filter(|marker| marker.exists());
            let is_known = is_in_fstab(&fstab, path) || self.mount_point.as_deref() == Some(path);
            if is_known || marker.is_some() {
                let marker = marker.filter(|_| !is_known);
                return Err(StorageErrorKind::Unmounted { mount_point: path.to_owned(), marker });
            }
        }
        Ok(())
    }

    /// Creates a marker file for the mount point of `directory`, and returns that mount point.
    pub fn register_mount_point(&mut self, directory: &Path) -> PathBuf {
        let directory = resolve_symlinks(directory);
        let mount_point =
            directory.ancestors().find(|path| is_mount_point(path)).unwrap_or(&directory);
        let is_root = mount_point.parent().is_none();
        let marker = self.get_marker_path(mount_point).filter(|path| !is_root && !path.exists());
        if let Some((marker, parent)) = marker.zip(self.marker_directory.as_ref())
            && let Err(error) = fs::create_dir_all(parent).and_then(|()| fs::write(&marker, ""))
        {
            tracing::warn!("cannot create the mount point marker {}: {error}", marker.display());
        }
        let is_drive_path = directory.starts_with("/media") || directory.starts_with("/mnt");
        if self.mount_point.is_none() && is_root && is_drive_path {
            let name = directory.display();
            tracing::warn!("{name} is on the root file system; is a drive missing?");
        }
        self.mount_point.insert(mount_point.to_owned()).clone()
    }

    fn get_marker_path(&self, mount_point: &Path) -> Option<PathBuf> {
        let name = url::form_urlencoded::byte_serialize(mount_point.as_os_str().as_bytes());
        Some(self.marker_directory.as_ref()?.join(name.collect::<String>()))
    }
}

/// Resolves the symbolic links in the longest existing prefix of `path`.
fn resolve_symlinks(path: &Path) -> PathBuf {
    let resolve = |head: &Path| {
        let tail = path.strip_prefix(head).ok()?;
        Some(head.canonicalize().ok()?.iter().chain(tail).collect())
    };
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned())
}

/// Compares device numbers, since systemd's sandbox bind-mounts each writable directory.
fn is_mount_point(path: &Path) -> bool {
    let get_device = |path: &Path| fs::metadata(path).map(|metadata| metadata.dev()).ok();
    path.parent()
        .is_none_or(|parent| get_device(path).is_some() && get_device(path) != get_device(parent))
}

/// Whether `fstab` mounts a device at `path`.
fn is_in_fstab(fstab: &str, path: &Path) -> bool {
    fstab.lines().any(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [device, mount_point, _, options, ..] => {
            !device.starts_with('#')
                && Path::new(&mount_point.replace("\\040", " ")) == path
                && !options.split(',').any(|option| option == "bind" || option == "rbind")
        }
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fstab_check_ignores_comments_and_bind_mounts() {
        let fstab = "#UUID=1 /mnt/old ext4 defaults\n\
                     UUID=2\t/mnt/my\\040drive/  ext4 nofail 0 2\n\
                     /srv /mnt/view none ro,bind\n";
        let listed = ["/mnt/old", "/mnt/my drive", "/mnt/view", "/mnt"]
            .map(|path| is_in_fstab(fstab, path.as_ref()));
        assert_eq!(listed, [false, true, false, false]);
    }
}
