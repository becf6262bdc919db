//! Adds pisight's own files to a database that lacks them.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::Path;

use super::database::Database;
use super::directory::{KEEP_EXTENSION, RecordingDirectory, get_recording_size, split_name};
use super::error::{Result, skip_file_error};
use super::marks;
use super::mp4::Mp4;

/// Inserts recordings that have no row, because the database was lost or they were absent.
pub fn reindex_recordings(
    directory: &RecordingDirectory,
    database: &Database,
    files: &HashSet<String>,
) -> Result<()> {
    let stored_names =
        HashSet::from_iter(database.list_recordings()?.into_iter().map(|(_, name, _)| name));
    let mut names: Vec<&String> =
        files.difference(&stored_names).filter(|name| name.ends_with(".mp4")).collect();
    // Retention removes recordings in the order of their ids, and names sort by camera before time.
    names.sort_by_cached_key(|&name| (split_name(name).map(|(_, start, _)| start), name));
    for name in names {
        let path = directory.join(name);
        let Ok(Some(video)) = File::open(&path).and_then(Mp4::open) else { continue };
        // A renamed copy belongs to the user.
        if let Some(start) =
            RecordingDirectory::parse_video_name(name, video.camera(), video.start())
        {
            let id = database.insert_recording(video.camera(), name, start)?;
            if let Some(duration) = video.duration() {
                database.finish_recording(id, duration, read_size(&path)?)?;
            }
        }
    }
    Ok(())
}

/// Returns the size of a recording's files, or 0 if they cannot be read.
pub fn read_size(path: &Path) -> Result<u64> {
    Ok(skip_file_error("read", path, get_recording_size(path))?.unwrap_or(0))
}

/// Fills a new database with an event for each snapshot, which retention would otherwise never
/// remove. The events are left open, since closing them reads the snapshots' sizes.
pub fn reindex_snapshots(
    directory: &RecordingDirectory,
    database: &Database,
    files: &HashSet<String>,
) -> Result<()> {
    if database.get_last_event_id()? > 0 {
        return Ok(());
    }
    let snapshot_names = directory.list_files(&[".jpg"])?;
    let snapshots = assign_snapshot_ids(&snapshot_names);
    if snapshots.is_empty() {
        return Ok(());
    }
    let all_recordings = database.list_recordings_by_end()?;
    let mut by_camera = HashMap::<&str, Vec<_>>::from([("", Vec::new())]);
    for (end, id, name) in &all_recordings {
        let camera = split_name(name).map_or("", |(camera, ..)| camera);
        by_camera.entry(camera).or_default().push((*end, *id));
    }
    for (id, camera, start_ms, name) in snapshots {
        // With any other prefix it is a renamed copy, which belongs to the user.
        let Some(recordings_by_end) = by_camera.get(camera) else { continue };
        database.insert_placeholder_event(id, camera, start_ms, name)?;
        // Even if no recording contains it, it must be retained as long as those of its age.
        let nearest =
            recordings_by_end.get(recordings_by_end.partition_point(|&(end, ..)| end <= start_ms));
        if let Some(&(_, recording_id)) = nearest.or(recordings_by_end.last()) {
            database.insert_clip_by_wall_time(id, recording_id)?;
        }
    }
    for (_, recording_id, name) in &all_recordings {
        let mark_name = format!("{}{KEEP_EXTENSION}", name.trim_end_matches("mp4"));
        if files.contains(&mark_name) {
            let path = directory.join(name);
            for id in
                skip_file_error("read", &path, marks::read_event_ids(&path))?.unwrap_or_default()
            {
                database.insert_clip_by_wall_time(id, *recording_id)?;
            }
        }
    }
    database.mark_linked_recordings_eventful()
}

/// Returns the id, camera, start and name of each snapshot. Among duplicates, the newest keeps its id.
fn assign_snapshot_ids(files: &HashSet<String>) -> Vec<(i64, &str, i64, &String)> {
    let parse_name = |name| {
        let (id, camera, start) = RecordingDirectory::parse_snapshot_name(String::as_str(name))?;
        Some((id, camera, start.as_millisecond(), name))
    };
    let mut snapshots: Vec<_> = files.iter().filter_map(parse_name).collect();
    snapshots.sort_unstable_by_key(|&(id, _, start_ms, _)| (id, Reverse(start_ms)));
    let (mut highest_id, mut used_ids) =
        (snapshots.last().map_or(0, |last| last.0), HashSet::new());
    for (id, ..) in &mut snapshots {
        if !used_ids.insert(*id) {
            highest_id += 1;
            *id = highest_id;
        }
    }
    snapshots
}
