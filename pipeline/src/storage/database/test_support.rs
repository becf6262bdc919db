//! Statements with which tests set up and inspect a database.

use super::Database;

impl Database {
    /// Makes every recording unfinished and every event open, as a crash leaves them.
    pub fn simulate_crash(&self) {
        self.execute("UPDATE recordings SET duration_ms = NULL, bytes = 0", []).unwrap();
        self.execute("UPDATE events SET end_ms = NULL", []).unwrap();
    }

    /// Ages the recordings and events with ids up to the given ones by one day.
    pub fn age_by_one_day(&self, max_recording_id: i64, max_event_id: i64) {
        for (table, max_id) in [("recordings", max_recording_id), ("events", max_event_id)] {
            let sql =
                format!("UPDATE {table} SET running_ms = running_ms - 86400000 WHERE id <= ?");
            self.execute(&sql, [max_id]).unwrap();
        }
    }

    /// Checkpoints the WAL, and returns the offset in the main file of the first page of `table`.
    pub fn find_table_offset(&self, table: &str) -> u64 {
        self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
        let sql = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size
            WHERE name = ?";
        self.query_value::<i64>(sql, [table]).unwrap().unwrap() as u64
    }

    pub fn set_schema_version(&self, version: u32) {
        self.execute(&format!("PRAGMA user_version = {version}"), []).unwrap();
    }

    /// Returns the name, the duration in milliseconds and the kept flag of every recording.
    pub fn dump_recordings(&self) -> Vec<(String, i64, bool)> {
        self.query_rows("SELECT name, duration_ms, kept FROM recordings", [], |row| row.try_into())
            .unwrap()
    }
}
