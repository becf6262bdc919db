//! The statements that modify the database.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::params;

use super::{Database, to_milliseconds};
use crate::event::EventRecord;
use crate::json;
use crate::storage::error::Result;
use crate::storage::{CameraRecording, RecordMode};

impl Database {
    pub fn save_running_time(&self) -> Result<()> {
        self.execute("UPDATE state SET running_ms = ?", [self.get_running_ms()])
    }

    pub fn set_size_cap(&self, bytes: Option<i64>) -> Result<()> {
        self.execute("UPDATE state SET ceiling = ?", [bytes])
    }

    /// Lowers the size cap to the current size, after a removal that low free space did not cause.
    pub fn lower_size_cap(&self, open_bytes: u64) -> Result<()> {
        let sql = "UPDATE state SET ceiling = bytes + ?1 WHERE ceiling > bytes + ?1";
        self.execute(sql, [open_bytes as i64])
    }

    /// Assigns the recordings, events and counters that have no camera to `camera`.
    pub fn claim_unassigned_rows(&self, camera: &str) -> Result<()> {
        self.execute("UPDATE recordings SET camera = ?1 WHERE camera = '' AND ?1 != ''", [camera])?;
        self.execute("UPDATE counters SET camera = ?1 WHERE camera = '' AND ?1 != ''", [camera])?;
        self.execute("UPDATE events SET camera = ?1 WHERE camera = '' AND ?1 != ''", [camera])
    }

    pub fn insert_recording(&self, camera: &str, name: &str, start: Timestamp) -> Result<i64> {
        self.execute(
            "INSERT INTO recordings (camera, name, start_ms, running_ms) VALUES (?, ?, ?, ?)",
            params![camera, name, start.as_millisecond(), self.get_running_ms()],
        )?;
        Ok(self.connection.last_insert_rowid())
    }

    pub fn set_recording_options(
        &self,
        id: i64,
        camera: &CameraRecording,
        has_overlay: bool,
    ) -> Result<()> {
        let [pre_roll, post_roll] = [camera.pre_roll, camera.post_roll].map(to_milliseconds);
        self.execute(
            "UPDATE recordings SET (continuous, has_overlay, pre_roll_ms, post_roll_ms) = (?, ?, ?, ?)
             WHERE id = ?",
            params![camera.mode == RecordMode::Continuous, has_overlay, pre_roll, post_roll, id],
        )
    }

    /// `motion` is a JSON array of periods.
    pub fn set_recording_motion(&self, id: i64, motion: &str) -> Result<()> {
        self.execute("UPDATE recordings SET motion = ? WHERE id = ?", params![motion, id])
    }

    pub fn finish_recording(&self, id: i64, duration: Duration, bytes: u64) -> Result<()> {
        self.execute(
            "UPDATE recordings SET duration_ms = ?, bytes = ?, running_ms = ? WHERE id = ?",
            [to_milliseconds(duration), bytes as i64, self.get_running_ms(), id],
        )?;
        self.save_running_time()
    }

    pub fn delete_recording(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM recordings WHERE id = ?", [id])
    }

    pub fn set_recording_kept(&self, id: i64, is_kept: bool) -> Result<()> {
        self.execute("UPDATE recordings SET kept = ? WHERE id = ?", params![is_kept, id])
    }

    /// Flags a recording as containing an event, and returns its name if it exists.
    pub fn mark_eventful(&self, recording_id: i64) -> Result<Option<String>> {
        self.query_value(
            "UPDATE recordings SET eventful = 1 WHERE id = ? RETURNING name",
            [recording_id],
        )
    }

    pub fn mark_linked_recordings_eventful(&self) -> Result<()> {
        let sql = "UPDATE recordings SET eventful = 1 WHERE id IN (SELECT recording FROM clips)";
        self.execute(sql, [])
    }

    pub fn upsert_event(&self, camera: &str, event: &EventRecord) -> Result<()> {
        self.execute(
            "INSERT INTO events (id, label, score, start_ms, end_ms, duration_ms, zones, box, running_ms, camera)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)
             ON CONFLICT (id) DO UPDATE SET (label, score, end_ms, duration_ms, zones, box) = (?2, ?3, ?5, ?6, ?7, ?8)",
            params![
                event.id,
                event.label,
                json::round_to_thousandths(event.score),
                event.start.as_millisecond(),
                event.end.map(|end| end.as_millisecond()),
                to_milliseconds(event.duration),
                serde_json::json!(event.zones).to_string(),
                serde_json::json!(event.bounds).to_string(),
                self.get_running_ms(),
                camera,
            ],
        )
    }

    /// Inserts an open event for a snapshot whose original row was lost.
    pub fn insert_placeholder_event(
        &self,
        id: i64,
        camera: &str,
        start_ms: i64,
        snapshot: &str,
    ) -> Result<()> {
        self.execute(
            "INSERT INTO events (id, camera, label, score, start_ms, duration_ms, zones, box, snapshot, running_ms)
             VALUES (?, ?, 'unknown', 0, ?, 0, '[]', '[0,0,0,0]', ?, 0)",
            params![id, camera, start_ms, snapshot],
        )
    }

    pub fn set_snapshot_name(&self, event_id: i64, name: &str) -> Result<()> {
        self.execute("UPDATE events SET snapshot = ? WHERE id = ?", params![name, event_id])
    }

    pub fn set_snapshot_size(&self, event_id: i64, bytes: usize) -> Result<()> {
        self.execute("UPDATE events SET bytes = ? WHERE id = ?", [bytes as i64, event_id])
    }

    /// Ends an open event at its last saved duration.
    pub fn close_event(&self, id: i64, snapshot: Option<String>, bytes: u64) -> Result<()> {
        self.execute(
            "UPDATE events SET end_ms = start_ms + duration_ms, snapshot = ?, bytes = ? WHERE id = ?",
            params![snapshot, bytes as i64, id],
        )
    }

    /// Deletes the ended events without clips whose running time is at most `cutoff_ms`. Returns
    /// the names of their snapshots.
    pub fn delete_events_without_clips(&self, cutoff_ms: i64) -> Result<Vec<Option<String>>> {
        let sql = "DELETE FROM events WHERE running_ms <= ? AND end_ms IS NOT NULL
                 AND NOT EXISTS (SELECT 1 FROM clips WHERE event = id)
             RETURNING snapshot";
        self.query_rows(sql, [cutoff_ms], |row| row.get(0))
    }

    /// `offset` is the event's start in the recording, or `None` if that holds only pre-roll.
    pub fn insert_clip(&self, event: i64, recording: i64, offset: Option<Duration>) -> Result<()> {
        // The user may have deleted the event during its post-roll.
        let sql = "INSERT OR IGNORE INTO clips SELECT id, ?2, ?3 FROM events WHERE id = ?1";
        self.execute(sql, params![event, recording, offset.map(to_milliseconds)])
    }

    /// Derives the offset from wall-clock times. It is null unless the event starts in the recording.
    pub fn insert_clip_by_wall_time(&self, event: i64, recording: i64) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO clips
            SELECT e.id, r.id, iif(e.start_ms - r.start_ms BETWEEN 0 AND r.duration_ms, e.start_ms - r.start_ms, NULL)
            FROM events e, recordings r WHERE e.id = ? AND r.id = ?";
        self.execute(sql, [event, recording])
    }
}
