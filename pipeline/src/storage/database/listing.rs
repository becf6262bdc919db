//! The statements that select events and recordings for a listing, a timeline or a clip.

use std::path::Path;

use jiff::Timestamp;
use rusqlite::{Row, params};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::remains::{remaining_ms, shows_event};
use super::{Database, EventCondition};
use crate::event::StoredEvent;
use crate::storage::error::Result;

/// How far the wall clock may drift from the video's within one recording.
const MAX_CLOCK_DRIFT_MS: i64 = 1000;

/// Joins each event whose id is in the JSON array `?1` to its clip.
/// `keep` is whether any of its recordings has a mark.
const SELECT_EVENTS: &str = concat!(
    "SELECT e.id, e.label, e.score, e.start_ms, e.end_ms, e.duration_ms, e.zones, e.box, e.snapshot,
           r.name, c.offset_ms,
           EXISTS (SELECT 1 FROM clips JOIN recordings k ON k.id = recording WHERE event = e.id AND k.kept),
           e.camera, e.lines, ",
    remaining_ms!(),
    "
    FROM json_each(?1) ids CROSS JOIN events e ON e.id = ids.value
    LEFT JOIN clips c ON c.event = e.id AND c.recording =
        (SELECT min(r.id) FROM clips c JOIN recordings r ON r.id = c.recording
         WHERE c.event = e.id AND ", shows_event!(), ")
    LEFT JOIN recordings r ON r.id = c.recording ORDER BY ids.key");

const SELECT_RECORDINGS: &str = "
    SELECT name, start_ms, duration_ms, has_overlay, pre_roll_ms, post_roll_ms, coalesce(motion, '[]')
    FROM recordings";

/// The columns by which events are grouped.
#[derive(Debug)]
pub struct EventSummary {
    pub id: i64,
    pub camera: String,
    pub label: String,
    pub score: f64,
    pub start_ms: i64,
    pub end_ms: Option<i64>,
    pub zones: Vec<String>,
    pub has_snapshot: bool,
    pub is_match: bool,
}

/// A row of `recordings`. The settings are `None` if the recorder that wrote it did not store them.
#[derive(Debug)]
pub struct RecordingRow {
    pub name: String,
    pub start_ms: i64,
    /// `None` until the file is finished.
    pub duration_ms: Option<i64>,
    pub has_overlay: Option<bool>,
    pub pre_roll_ms: Option<i64>,
    pub post_roll_ms: Option<i64>,
    /// The first and last millisecond of each period of motion, from `start_ms`.
    pub motion: Vec<[i64; 2]>,
}

impl Database {
    /// Returns those of the events `ids` that exist, in that order, with their paths under
    /// `directory`.
    pub fn read_events(&self, ids: &[i64], directory: &Path) -> Result<Vec<StoredEvent>> {
        self.query_rows(SELECT_EVENTS, [json!(ids).to_string()], |row| read_event(row, directory))
    }

    /// Returns every event that starts in the half-open `range`, in order.
    pub fn list_summaries(
        &self,
        condition: &EventCondition,
        range: [i64; 2],
    ) -> Result<Vec<EventSummary>> {
        let sql = format!(
            "SELECT id, camera, label, score, start_ms, end_ms, zones, snapshot IS NOT NULL, {}
             FROM events WHERE start_ms >= ? AND start_ms < ? ORDER BY start_ms, id",
            condition.sql
        );
        self.query_rows(&sql, condition.bind_with(&range), |row| {
            Ok(EventSummary {
                id: row.get(0)?,
                camera: row.get(1)?,
                label: row.get(2)?,
                score: row.get(3)?,
                start_ms: row.get(4)?,
                end_ms: row.get(5)?,
                zones: read_json(row, 6)?,
                has_snapshot: row.get(7)?,
                is_match: row.get(8)?,
            })
        })
    }

    /// Returns the recordings that are linked to any of the events, in the order of recording.
    pub fn list_linked_recordings(&self, event_ids: &[i64]) -> Result<Vec<RecordingRow>> {
        let sql = format!(
            "{SELECT_RECORDINGS} WHERE id IN
                 (SELECT recording FROM clips WHERE event IN (SELECT value FROM json_each(?)))
             ORDER BY id"
        );
        self.query_rows(&sql, [json!(event_ids).to_string()], read_recording)
    }

    /// Returns the recordings of `camera` that may overlap the half-open `range`, by start.
    pub fn list_recordings_in(&self, camera: &str, range: [i64; 2]) -> Result<Vec<RecordingRow>> {
        // A segment is at most a day and one GOP long.
        let sql = format!(
            "{SELECT_RECORDINGS} WHERE camera = ?1 AND start_ms >= ?2 - 90000000 AND start_ms < ?3
             AND coalesce(start_ms + duration_ms > ?2, 1) ORDER BY start_ms"
        );
        self.query_rows(&sql, params![camera, range[0], range[1]], read_recording)
    }
}

pub fn to_timestamp(unix_ms: i64) -> Timestamp {
    Timestamp::from_millisecond(unix_ms).unwrap_or_default()
}

fn read_event(row: &Row, directory: &Path) -> rusqlite::Result<StoredEvent> {
    let to_seconds = |ms: Option<i64>| ms.unwrap_or(0) as f64 / 1000.0;
    let to_path = |name: Option<String>| name.map(|name| directory.join(name));
    let (end_ms, duration_ms, remaining_ms): (Option<i64>, i64, i64) =
        (row.get(4)?, row.get(5)?, row.get(14)?);
    let is_cut = end_ms.is_some() && duration_ms - remaining_ms > MAX_CLOCK_DRIFT_MS;
    Ok(StoredEvent {
        id: row.get(0)?,
        label: row.get(1)?,
        score: row.get(2)?,
        start: to_timestamp(row.get(3)?),
        end: end_ms.map(to_timestamp),
        duration: to_seconds(Some(duration_ms)),
        remaining: is_cut.then(|| to_seconds(Some(remaining_ms))),
        zones: read_json(row, 6)?,
        lines: read_json(row, 13)?,
        bounds: read_json(row, 7)?,
        snapshot: to_path(row.get(8)?),
        clip: to_path(row.get(9)?),
        clip_offset: to_seconds(row.get(10)?),
        keep: row.get(11)?,
        camera: row.get(12)?,
    })
}

fn read_recording(row: &Row) -> rusqlite::Result<RecordingRow> {
    let (name, start_ms, duration_ms, has_overlay, pre_roll_ms, post_roll_ms) = row.try_into()?;
    let motion = read_json(row, 6)?;
    Ok(RecordingRow { name, start_ms, duration_ms, has_overlay, pre_roll_ms, post_roll_ms, motion })
}

fn read_json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, error.into())
    })
}
