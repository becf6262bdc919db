//! The recording directory: its lock, its file names, and durable changes to it.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;

use super::error::{Result, StorageErrorKind, ignore_not_found, skip_file_error};
use crate::event::EventRecord;
use crate::permissions::{create_directories, get_file_options, inherit_owner};

/// Extensions for `NAME.mp4`: its detections, its keep mark, and itself until it is playable.
pub const DETECTIONS_EXTENSION: &str = "jsonl";
pub const KEEP_EXTENSION: &str = "keep";
pub const PARTIAL_EXTENSION: &str = "part";

const LOCK_FILE_NAME: &str = "pisight.lock";
/// In UTC, so that names sort by time and daylight saving time repeats none.
const NAME_TIME_FORMAT: &str = "%FT%H-%M-%S";

/// A directory that is locked against other recorders until this is dropped.
#[derive(Debug)]
pub struct RecordingDirectory {
    path: PathBuf,
    lock: File,
}

/// The free space and capacity of a file system, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct DiskUsage {
    pub free: u64,
    pub total: u64,
}

impl RecordingDirectory {
    pub fn lock(path: &Path) -> Result<Self> {
        create_directories(path)?;
        rustix::fs::access(path, rustix::fs::Access::WRITE_OK).map_err(io::Error::from)?;
        let lock_path = path.join(LOCK_FILE_NAME);
        let is_new = !lock_path.exists();
        let lock = get_file_options().create(true).append(true).open(&lock_path)?;
        if is_new {
            inherit_owner(&lock_path);
        }
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), lock }),
            Err(TryLockError::WouldBlock) => Err(StorageErrorKind::InUse),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Fails if the path no longer leads to the locked directory, for example after an unmount.
    pub fn check_identity(&self) -> Result<()> {
        let get_identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        let actual = ignore_not_found(fs::metadata(self.join(LOCK_FILE_NAME)))?.map(get_identity);
        (actual == Some(get_identity(self.lock.metadata()?))).ok_or(StorageErrorKind::Removed)
    }

    pub fn get_disk_usage(&self) -> io::Result<DiskUsage> {
        let disk = rustix::fs::fstatvfs(&self.lock)?;
        Ok(DiskUsage { free: disk.f_bavail * disk.f_frsize, total: disk.f_blocks * disk.f_frsize })
    }

    /// Returns an unused name for a video that begins at `start`. It starts with `camera`, unless
    /// that is empty.
    pub fn generate_video_name(&self, camera: &str, start: Timestamp) -> Result<String> {
        self.find_unused_name(camera, start, "", "mp4")
    }

    /// Returns an unused name for an event's snapshot.
    pub fn generate_snapshot_name(&self, camera: &str, event: &EventRecord) -> Result<String> {
        self.find_unused_name(camera, event.start, &format!("_event-{}", event.id), "jpg")
    }

    /// Returns the event's id, camera and start, if `name` has the form of a snapshot's name.
    pub fn parse_snapshot_name(name: &str) -> Option<(i64, &str, Timestamp)> {
        let (camera, start, rest) = split_name(name)?;
        let numbers = rest.strip_prefix("_event-")?.strip_suffix(".jpg")?;
        let (id, duplicate_number) = numbers.split_once('_').unwrap_or((numbers, "1"));
        let id = duplicate_number.parse::<u32>().and(id.parse::<u64>()).ok()?;
        Some((id.try_into().ok()?, camera, start))
    }

    /// Returns a name for `time` whose stem no file or sidecar file uses.
    fn find_unused_name(
        &self,
        camera: &str,
        time: Timestamp,
        suffix: &str,
        extension: &str,
    ) -> Result<String> {
        self.check_identity()?;
        let (day, separator) = (time.strftime("%F"), if camera.is_empty() { "" } else { "_" });
        let time = time.strftime(&format!("{NAME_TIME_FORMAT}%.3fZ")).to_string();
        let base_stem = format!("{day}/{camera}{separator}{time}{suffix}");
        let extensions = [extension, DETECTIONS_EXTENSION, KEEP_EXTENSION, PARTIAL_EXTENSION];
        let (mut stem, mut number) = (base_stem.clone(), 1);
        while extensions
            .iter()
            .any(|it| self.join(&format!("{stem}.{it}")).symlink_metadata().is_ok())
        {
            number += 1;
            stem = format!("{base_stem}_{number}");
        }
        Ok(format!("{stem}.{extension}"))
    }

    /// Returns the exact start, if `name` has the form of the name of a video of `camera`, and lies
    /// within `second`.
    pub fn parse_video_name(name: &str, camera: &str, second: Timestamp) -> Option<Timestamp> {
        let (_, start, rest) = split_name(name).filter(|parts| parts.0 == camera)?;
        let has_valid_suffix =
            rest.strip_suffix(".mp4")?.chars().all(|c| c.is_ascii_digit() || c == '_');
        (has_valid_suffix && start.as_second() == second.as_second()).then_some(start)
    }

    /// Creates the temporary file that [`commit_partial_file`] renames to `name`.
    pub fn create_partial_file(&self, name: &str) -> Result<File> {
        self.check_identity()?;
        let path = self.join(name);
        if let Some(day) = path.parent().filter(|day| !day.exists()) {
            create_directories(day)?;
            inherit_owner(day);
            sync_parent(day)?;
        }
        let partial_path = path.with_extension(PARTIAL_EXTENSION);
        let file =
            get_file_options().write(true).create(true).truncate(true).open(&partial_path)?;
        inherit_owner(&partial_path);
        Ok(file)
    }

    /// Replaces the file `name` atomically and durably.
    pub fn write_file(&self, name: &str, contents: &[u8]) -> Result<()> {
        let mut file = self.create_partial_file(name)?;
        file.write_all(contents)?;
        file.sync_data()?;
        Ok(commit_partial_file(&self.join(name))?)
    }

    /// Removes `name` and its sidecar files. [`Self::sync_removals`] makes that durable.
    pub fn remove_files(&self, name: &str) -> Result<()> {
        let path = self.join(name);
        let sidecars = [PARTIAL_EXTENSION, DETECTIONS_EXTENSION].map(|it| path.with_extension(it));
        for file in sidecars.iter().chain([&path]) {
            skip_file_error("remove", file, ignore_not_found(fs::remove_file(file)))?;
        }
        Ok(())
    }

    /// Syncs the day directories of the `removed` files, and removes those that are now empty.
    pub fn sync_removals(&self, removed: &[String]) -> io::Result<()> {
        let days = BTreeSet::from_iter(removed.iter().filter_map(|it| Some(it.split_once('/')?.0)));
        for day in days.into_iter().map(|day| self.join(day)) {
            ignore_not_found(File::open(&day))?.map_or(Ok(()), |day| day.sync_all())?;
            fs::remove_dir(day).ok();
        }
        Ok(())
    }

    /// Returns the names of the files in the day directories that end with one of `suffixes`.
    pub fn list_files(&self, suffixes: &[&str]) -> io::Result<HashSet<String>> {
        let has_suffix = |file: &&str| suffixes.iter().any(|suffix| file.ends_with(suffix));
        let mut names = HashSet::new();
        for day in fs::read_dir(&self.path)? {
            let Ok(day) = day?.file_name().into_string() else { continue };
            if day.parse::<Date>().is_ok() && self.join(&day).is_dir() {
                for file in fs::read_dir(self.join(&day))? {
                    let file = file?.file_name();
                    names.extend(file.to_str().filter(has_suffix).map(|it| format!("{day}/{it}")));
                }
            }
        }
        Ok(names)
    }
}

/// Whether the file system of `path` has too little free space to open the database.
pub fn is_disk_full(path: &Path) -> bool {
    rustix::fs::statvfs(path).is_ok_and(|disk| disk.f_bavail * disk.f_frsize < 1 << 16)
}

/// Splits `DAY/[CAMERA_]TIME` followed by anything into the camera, the time and the rest.
pub fn split_name(name: &str) -> Option<(&str, Timestamp, &str)> {
    let (day, file) = name.split_once('/')?;
    let (prefix, file) = file.split_at(file.rfind(&format!("{day}T"))?);
    let camera = if prefix.is_empty() {
        ""
    } else {
        prefix.strip_suffix('_').filter(|it| !it.is_empty())?
    };
    let (time, rest) = file.split_once('Z')?;
    let time = DateTime::strptime(format!("{NAME_TIME_FORMAT}%.f"), time).ok()?;
    Some((camera, Offset::UTC.to_timestamp(time).ok()?, rest))
}

/// Renames a synced partial file to `path`. This does not use `atomic_file`, since recovery finds
/// the temporary files of a crash by [`PARTIAL_EXTENSION`].
pub fn commit_partial_file(path: &Path) -> io::Result<()> {
    fs::rename(path.with_extension(PARTIAL_EXTENSION), path)?;
    sync_parent(path)
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

pub fn get_recording_size(video: &Path) -> io::Result<u64> {
    Ok(get_file_size(video)?.unwrap_or(0)
        + get_file_size(&video.with_extension(DETECTIONS_EXTENSION))?.unwrap_or(0))
}

pub fn get_file_size(path: &Path) -> io::Result<Option<u64>> {
    Ok(ignore_not_found(fs::metadata(path))?.map(|metadata| metadata.len()))
}
