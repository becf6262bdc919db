//! The statements that read the database.

use std::path::Path;

use jiff::Timestamp;
use rusqlite::Row;

use super::remains::{is_last_to_show_event, shows_event};
use super::{Database, to_timestamp};
use crate::event::RecordingMessage;
use crate::storage::error::Result;

/// The size of the snapshots that are removed with the recording `candidate`.
const SNAPSHOT_BYTES: &str = concat!(
    "SELECT coalesce(sum(e.bytes), 0) FROM clips link JOIN events e ON e.id = link.event
     WHERE link.recording = candidate.id AND ",
    is_last_to_show_event!()
);

/// A finished recording that retention may remove.
#[derive(Debug)]
pub struct RemovalCandidate {
    pub id: i64,
    pub name: String,
    /// Includes the snapshots that would be removed with it.
    pub bytes: u64,
    pub is_eventful: bool,
    pub running_ms: i64,
}

impl Database {
    /// Returns the size of all finished recordings and all snapshots.
    pub fn get_stored_bytes(&self) -> Result<u64> {
        Ok(self.query_value::<i64>("SELECT bytes FROM state", [])?.unwrap_or(0) as u64)
    }

    pub fn get_kept_bytes(&self) -> Result<u64> {
        let sql = "SELECT sum(bytes) FROM recordings WHERE kept = 1";
        Ok(self.query_value::<i64>(sql, [])?.unwrap_or(0) as u64)
    }

    pub fn get_size_cap(&self) -> Result<Option<i64>> {
        self.query_value("SELECT ceiling FROM state", [])
    }

    /// Returns the id, name and kept flag of every recording.
    pub fn list_recordings(&self) -> Result<Vec<(i64, String, bool)>> {
        self.query_rows("SELECT id, name, kept FROM recordings", [], |row| row.try_into())
    }

    pub fn list_kept_names(&self) -> Result<Vec<String>> {
        self.query_rows("SELECT name FROM recordings WHERE kept = 1", [], |row| row.get(0))
    }

    /// Returns ids and names.
    pub fn list_unfinished_recordings(&self) -> Result<Vec<(i64, String)>> {
        let sql = "SELECT id, name FROM recordings WHERE duration_ms IS NULL";
        self.query_rows(sql, [], |row| row.try_into())
    }

    /// Returns the message of the finished recording `id`, with its path under `directory`. The
    /// caller sets `bytes`.
    pub fn find_finalized_recording(
        &self,
        id: i64,
        directory: &Path,
    ) -> Result<Option<RecordingMessage>> {
        let sql = "SELECT camera, name, start_ms, duration_ms FROM recordings WHERE id = ?";
        let read_row = |row: &Row| {
            let (camera, name, start_ms, duration_ms): (_, String, i64, i64) = row.try_into()?;
            let [start, time] = [start_ms, start_ms + duration_ms].map(to_timestamp);
            let (clip, duration) = (directory.join(name), duration_ms as f64 / 1000.0);
            Ok(RecordingMessage { camera, clip, start, time, duration, bytes: 0 })
        };
        Ok(self.query_rows(sql, [id], read_row)?.pop())
    }

    /// Returns the end in Unix milliseconds, the id and the name of every recording.
    pub fn list_recordings_by_end(&self) -> Result<Vec<(i64, i64, String)>> {
        let sql = "SELECT start_ms + coalesce(duration_ms, 0), id, name FROM recordings ORDER BY 1";
        self.query_rows(sql, [], |row| row.try_into())
    }

    /// Returns the id, name and kept flag of each recording that is linked to the event.
    pub fn list_event_recordings(&self, event_id: i64) -> Result<Vec<(i64, String, bool)>> {
        let sql =
            "SELECT id, name, kept FROM clips JOIN recordings ON id = recording WHERE event = ?";
        self.query_rows(sql, [event_id], |row| row.try_into())
    }

    /// Returns the names of the event's recordings in order, except those with only pre-roll. It
    /// returns none if only post-roll remains.
    pub fn list_clip_names(&self, event_id: i64) -> Result<Vec<String>> {
        let sql = concat!(
            "SELECT name FROM clips JOIN recordings ON id = recording
             WHERE event = ?1 AND offset_ms IS NOT NULL AND EXISTS (
                 SELECT 1 FROM events e JOIN clips c ON c.event = e.id
                 JOIN recordings r ON r.id = c.recording WHERE e.id = ?1 AND ",
            shows_event!(),
            ") ORDER BY id"
        );
        self.query_rows(sql, [event_id], |row| row.get(0))
    }

    pub fn find_oldest_candidate(&self) -> Result<Option<RemovalCandidate>> {
        self.find_candidate("id < ?", i64::MAX)
    }

    pub fn find_uneventful_candidate(&self, before_id: i64) -> Result<Option<RemovalCandidate>> {
        self.find_candidate("eventful = 0 AND id < ?", before_id)
    }

    fn find_candidate(&self, condition: &str, before_id: i64) -> Result<Option<RemovalCandidate>> {
        let sql = format!(
            "SELECT id, name, bytes + ({SNAPSHOT_BYTES}), eventful, running_ms FROM recordings candidate
             WHERE kept = 0 AND duration_ms IS NOT NULL AND {condition} ORDER BY id LIMIT 1"
        );
        let read_row = |row: &Row| {
            let (id, name, bytes, is_eventful, running_ms): (_, _, i64, _, _) = row.try_into()?;
            Ok(RemovalCandidate { id, name, bytes: bytes as u64, is_eventful, running_ms })
        };
        Ok(self.query_rows(&sql, [before_id], read_row)?.pop())
    }

    /// Returns the highest event id ever inserted, or 0.
    pub fn get_last_event_id(&self) -> Result<i64> {
        let sql = "SELECT seq FROM sqlite_sequence WHERE name = 'events'";
        Ok(self.query_value(sql, [])?.unwrap_or(0))
    }

    /// Whether an event with this `id` has a different `start`.
    pub fn has_conflicting_event(&self, id: i64, start: Timestamp) -> Result<bool> {
        let sql = "SELECT 1 FROM events WHERE id = ? AND start_ms != ?";
        Ok(self.query_value::<i64>(sql, [id, start.as_millisecond()])?.is_some())
    }

    pub fn get_snapshot_name(&self, event_id: i64) -> Result<Option<String>> {
        self.query_value("SELECT snapshot FROM events WHERE id = ?", [event_id])
    }

    /// Returns ids and snapshot names.
    pub fn list_open_events(&self) -> Result<Vec<(i64, Option<String>)>> {
        let sql = "SELECT id, snapshot FROM events WHERE end_ms IS NULL";
        self.query_rows(sql, [], |row| row.try_into())
    }
}
