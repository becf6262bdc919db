//! The statements that delete an event at the user's request.

use super::Database;
use crate::storage::error::Result;

impl Database {
    /// Deletes the event and its links. Recordings that only it was linked to are then either
    /// uneventful, or listed by [`Self::list_orphaned_recordings`].
    pub fn delete_event(&self, id: i64) -> Result<()> {
        // `continuous` is null in a migrated or rebuilt row, whose video may be continuous.
        let sql = "UPDATE recordings AS r SET eventful = 0
            WHERE r.id IN (SELECT recording FROM clips WHERE event = ?1)
            AND NOT EXISTS (SELECT 1 FROM clips WHERE recording = r.id AND event != ?1)
            AND r.continuous IS NOT 0";
        self.execute(sql, [id])?;
        self.execute("DELETE FROM events WHERE id = ?", [id])
    }

    /// Returns the id and name of each finished clip from `first_id` on whose events were deleted.
    pub fn list_orphaned_recordings(&self, first_id: i64) -> Result<Vec<(i64, String)>> {
        let sql = "SELECT id, name FROM recordings
            WHERE id >= ? AND eventful = 1 AND kept = 0 AND duration_ms IS NOT NULL
            AND continuous = 0 AND NOT EXISTS (SELECT 1 FROM clips WHERE recording = id)";
        self.query_rows(sql, [first_id], |row| row.try_into())
    }
}
