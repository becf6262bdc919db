//! Keep marks: `NAME.keep` exempts `NAME.mp4` from retention.
//!
//! A mark is a file, so that it outlives the database and can be created manually. Each line that
//! is a number is the id of a kept event. An empty mark, or any other line, is the user's own: it
//! keeps that recording only, and releasing an event never removes it.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use super::database::Database;
use super::directory::{KEEP_EXTENSION, sync_parent};
use super::error::{Result, ignore_not_found};
use crate::permissions;

/// Stands for an empty mark once that also lists an event.
const MANUAL_LINE: &str = "manual";

/// Returns the ids of the events in the mark of `recording`, if it has one.
pub fn read_event_ids(recording: &Path) -> io::Result<Vec<i64>> {
    let lines = read_lines(&recording.with_extension(KEEP_EXTENSION))?;
    Ok(lines.iter().flat_map(|line| line.parse()).collect())
}

/// Whether the mark of any recording of `event_id` lists that event.
pub fn is_event_kept(database: &Database, directory: &Path, event_id: i64) -> Result<bool> {
    for (_, name, is_kept) in database.list_event_recordings(event_id)? {
        if is_kept && read_event_ids(&directory.join(name))?.contains(&event_id) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The result of [`update_event_marks`].
pub struct MarkUpdate {
    /// The events that have no recording.
    pub unrecorded_ids: Vec<i64>,
    /// The lowest id among the recordings of the others.
    pub first_recording_id: Option<i64>,
}

/// Keeps or releases the events `ids`, with one write of each mark.
pub fn update_event_marks(
    database: &Database,
    directory: &Path,
    ids: &[i64],
    keep: bool,
) -> Result<MarkUpdate> {
    let (mut ids_by_recording, mut unrecorded_ids) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for &id in ids {
        let recordings = database.list_event_recordings(id)?;
        unrecorded_ids.extend(recordings.is_empty().then_some(id));
        for (recording_id, name, _) in recordings {
            ids_by_recording.entry((recording_id, name)).or_default().push(id);
        }
    }
    let first_recording_id = ids_by_recording.keys().next().map(|&(id, _)| id);
    for ((recording_id, name), event_ids) in ids_by_recording {
        update_mark(database, &event_ids, recording_id, &directory.join(name), keep)?;
    }
    Ok(MarkUpdate { unrecorded_ids, first_recording_id })
}

/// Adds `event_ids` to the mark of `recording` or removes them, and updates `database` to match.
pub fn update_mark(
    database: &Database,
    event_ids: &[i64],
    recording_id: i64,
    recording: &Path,
    keep: bool,
) -> Result<()> {
    let path = recording.with_extension(KEEP_EXTENSION);
    let mut lines = read_lines(&path)?;
    let initial_count = lines.len();
    for event_line in event_ids.iter().map(i64::to_string) {
        if !keep {
            lines.retain(|line| *line != event_line);
        } else if !lines.contains(&event_line) {
            lines.push(event_line);
        }
    }
    if lines.len() != initial_count {
        write_lines(&path, &lines)?;
    }
    database.set_recording_kept(recording_id, !lines.is_empty())
}

/// Returns at least one line if the mark exists.
fn read_lines(path: &Path) -> io::Result<Vec<String>> {
    let Some(contents) = ignore_not_found(fs::read(path))? else { return Ok(Vec::new()) };
    let text = String::from_utf8_lossy(&contents);
    let text = if text.trim().is_empty() { MANUAL_LINE } else { text.trim() };
    Ok(text.lines().map(|line| line.trim().to_owned()).collect())
}

/// Overwrites in place, which needs no free space and preserves the owner.
fn write_lines(path: &Path, lines: &[String]) -> io::Result<()> {
    if lines.is_empty() {
        fs::remove_file(path)?;
    } else {
        let (text, is_new) = (lines.join("\n") + "\n", !path.try_exists()?);
        let mut file = permissions::get_file_options().write(true).create(true).open(path)?;
        permissions::inherit_owner(path);
        if let Err(error) = file.write_all(text.as_bytes()) {
            // Left empty, a new mark would read as a manual one.
            return if is_new { fs::remove_file(path).and(Err(error)) } else { Err(error) };
        }
        file.set_len(text.len() as u64)?;
        file.sync_data()?;
    }
    sync_parent(path)
}
