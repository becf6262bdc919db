//! Deletes events at the user's request, with their snapshots and the clips that only they need.
//!
//! As in retention, files are removed before their rows, so that a crash orphans no file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use jiff::Timestamp;

use super::database::Database;
use super::directory::{DETECTIONS_EXTENSION, KEEP_EXTENSION};
use super::error::{Result, ignore_not_found};
use super::{RecordingReader, StorageError, marks};

/// Why [`RecordingReader::delete_events`] deleted nothing.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum DeletionError {
    #[error("event {0} does not exist; it may be deleted already")]
    NotFound(i64),
    #[error("event {0} is still active; delete it when it has ended")]
    Active(i64),
}

impl RecordingReader {
    /// Deletes all of the events `ids`, or none. A clip that is still being written is removed by
    /// the recorder when it ends.
    pub fn delete_events(&self, ids: &[i64]) -> Result<Result<(), DeletionError>, StorageError> {
        let Self { database, directory } = self;
        self.attach_directory(database.run_transaction(|| {
            // They are in the order of `ids`, so the first mismatch is a missing event.
            let events = database.read_events(ids, directory)?;
            for (index, &id) in ids.iter().enumerate() {
                match events.get(index).filter(|event| event.id == id) {
                    None => return Ok(Err(DeletionError::NotFound(id))),
                    Some(event) if event.end.is_none() => {
                        return Ok(Err(DeletionError::Active(id)));
                    }
                    Some(_) => {}
                }
            }
            let update = marks::update_event_marks(database, directory, ids, false)?;
            let first_recording_id = update.first_recording_id.unwrap_or(i64::MAX);
            ids.iter().try_for_each(|&id| database.delete_event(id))?;
            let snapshots = events.into_iter().filter_map(|event| event.snapshot).collect();
            // The deletion of the rows is committed only after this.
            remove_files_and_orphans(database, directory, first_recording_id, snapshots).map(Ok)
        }))
    }
}

/// Removes the finished clips from `first_id` on whose events were all deleted.
pub fn remove_orphaned_recordings(
    database: &Database,
    directory: &Path,
    first_id: i64,
) -> Result<()> {
    remove_files_and_orphans(database, directory, first_id, Vec::new())
}

/// Removes `paths` and the orphaned recordings from `first_id` on, and then those recordings' rows.
fn remove_files_and_orphans(
    database: &Database,
    directory: &Path,
    first_id: i64,
    mut paths: Vec<PathBuf>,
) -> Result<()> {
    let mut recording_ids = Vec::new();
    for (id, name) in database.list_orphaned_recordings(first_id)? {
        let path = directory.join(name);
        if !path.with_extension(KEEP_EXTENSION).try_exists()? {
            paths.extend([path.with_extension(DETECTIONS_EXTENSION), path]);
            recording_ids.push(id);
        }
    }
    remove_files_durably(&paths)?;
    for id in recording_ids {
        database.delete_recording(id)?;
        database.lower_size_cap(0)?;
    }
    Ok(())
}

/// Syncs each day directory once, since the recorder may be waiting for the database's write lock.
/// Also removes an empty one, unless a recorder may be about to write to it.
fn remove_files_durably(paths: &[PathBuf]) -> io::Result<()> {
    let mut days = BTreeSet::new();
    for path in paths {
        if ignore_not_found(fs::remove_file(path))?.is_some() {
            days.extend(path.parent());
        }
    }
    for day in days {
        ignore_not_found(fs::File::open(day))?.map_or(Ok(()), |day| day.sync_all())?;
        if !day.ends_with(Timestamp::now().strftime("%F").to_string()) {
            fs::remove_dir(day).ok();
        }
    }
    Ok(())
}
