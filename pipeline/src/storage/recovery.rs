//! Reconciles the database with the files after a crash, a disk error or a manual deletion.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::time::Duration;

use super::database::Database;
use super::directory::{
    DETECTIONS_EXTENSION, KEEP_EXTENSION, PARTIAL_EXTENSION, RecordingDirectory, get_file_size,
};
use super::error::{Result, ignore_not_found, skip_file_error};
use super::mp4::Mp4;
use super::reindex;
use crate::permissions::get_file_options;

/// Exceeds any line of detections, and bounds the memory that a corrupt file needs.
const MAX_LINE_BYTES: u64 = 1 << 20;

/// Returns the ids of the recordings that it finalized.
pub fn recover_directory(directory: &RecordingDirectory, database: &Database) -> Result<Vec<i64>> {
    let files = directory.list_files(&[".mp4", KEEP_EXTENSION])?;
    database.run_transaction(|| {
        reindex::reindex_recordings(directory, database, &files)?;
        let finalized_ids = finish_recordings(directory, database)?;
        reindex::reindex_snapshots(directory, database, &files)?;
        close_events(directory, database)?;
        reconcile_recordings(directory, database, &files)?;
        Ok(finalized_ids)
    })
}

fn finish_recordings(directory: &RecordingDirectory, database: &Database) -> Result<Vec<i64>> {
    let mut finalized_ids = Vec::new();
    for (id, name) in database.list_unfinished_recordings()? {
        let path = directory.join(&name);
        // The row of a skipped file stays unfinished, so the next recovery retries it.
        let Some(repaired) = skip_file_error("repair", &path, repair_video(&path))? else {
            continue;
        };
        if let Some(duration) = repaired {
            let detections = path.with_extension(DETECTIONS_EXTENSION);
            skip_file_error("repair", &detections, truncate_detections(&detections))?;
            database.finish_recording(id, duration, reindex::read_size(&path)?)?;
            tracing::info!("repaired {}", path.display());
            finalized_ids.push(id);
        } else {
            directory.remove_files(&name)?;
            directory.sync_removals(&[name])?;
            database.delete_recording(id)?;
        }
    }
    Ok(finalized_ids)
}

/// Returns the duration, or `None` if the video is missing or has no sample.
fn repair_video(path: &Path) -> io::Result<Option<Duration>> {
    let file = ignore_not_found(File::options().read(true).write(true).open(path))?;
    file.map_or(Ok(None), Mp4::open)?.map_or(Ok(None), Mp4::recover)
}

/// Truncates a detections file after its last complete line.
fn truncate_detections(path: &Path) -> io::Result<()> {
    let mut file = get_file_options().read(true).append(true).create(true).open(path)?;
    let mut reader = io::BufReader::new(&mut file);
    let (mut length, mut line) = (0, Vec::new());
    while reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0
        && line.ends_with(b"\n")
        && serde_json::from_slice::<serde::de::IgnoredAny>(&line).is_ok()
    {
        length += line.len() as u64;
        line.clear();
    }
    file.set_len(length)?;
    file.sync_data()
}

/// Ends each open event at its last saved duration.
fn close_events(directory: &RecordingDirectory, database: &Database) -> Result<()> {
    for (id, snapshot) in database.list_open_events()? {
        let mut bytes = None;
        if let Some(path) = snapshot.as_ref().map(|name| directory.join(name)) {
            let size = ignore_not_found(fs::remove_file(path.with_extension(PARTIAL_EXTENSION)))
                .and_then(|_| get_file_size(&path));
            bytes = skip_file_error("repair", &path, size)?.unwrap_or(Some(0));
        }
        database.close_event(id, bytes.and(snapshot), bytes.unwrap_or(0))?;
    }
    Ok(())
}

/// Deletes the rows of missing recordings, and imports manual changes to keep marks.
fn reconcile_recordings(
    directory: &RecordingDirectory,
    database: &Database,
    files: &HashSet<String>,
) -> Result<()> {
    let marked_stems: HashSet<&str> =
        files.iter().filter_map(|name| name.strip_suffix(KEEP_EXTENSION)).collect();
    let mut missing_names = Vec::new();
    for (id, name, is_kept) in database.list_recordings()? {
        if !files.contains(&name) {
            directory.remove_files(&name)?;
            database.delete_recording(id)?;
            database.lower_size_cap(0)?;
            missing_names.push(name);
        } else if is_kept != marked_stems.contains(name.trim_end_matches("mp4")) {
            database.set_recording_kept(id, !is_kept)?;
        }
    }
    Ok(directory.sync_removals(&missing_names)?)
}
