//! The statements that write and read the counts. Triggers count the events.

use jiff::Timestamp;
use rusqlite::params;

use super::{Database, to_timestamp};
use crate::storage::counts::{Counter, Crossing};
use crate::storage::error::Result;

const MINUTE_MS: i64 = 60_000;

impl Database {
    /// Counts `crossing`, and adds its line to those of its event.
    pub fn insert_crossing(&self, camera: &str, crossing: &Crossing) -> Result<()> {
        let Crossing { time, event_id, label, line, direction } = crossing;
        self.execute(
            "INSERT INTO named_counts VALUES (?, ?, ?, ?, ?, 1)",
            params![time.as_millisecond() / MINUTE_MS, camera, label, line, direction],
        )?;
        self.execute(
            "UPDATE events SET lines = json_insert(lines, '$[#]', ?2)
             WHERE id = ?1 AND ?2 NOT IN (SELECT value FROM json_each(lines))",
            params![event_id, line],
        )
    }

    /// Returns the sums of each quarter of an hour, over the minutes that overlap the half-open
    /// `range`. The UTC offset of every time zone is a whole number of such periods.
    pub fn list_quarter_hour_counts(
        &self,
        [since, until]: [Timestamp; 2],
    ) -> Result<Vec<(Timestamp, Counter, i64)>> {
        let sql = "SELECT minute / 15 * 15, camera, label, line, direction, sum(count)
            FROM named_counts WHERE minute BETWEEN ? AND ? GROUP BY 1, 2, 3, 4, 5";
        let minutes = [since.as_millisecond(), until.as_millisecond() - 1].map(|it| it / MINUTE_MS);
        self.query_rows(sql, minutes, |row| {
            let (minute, camera, label, line, direction, count): (i64, _, _, _, _, _) =
                row.try_into()?;
            let counter = Counter { camera, line, label, direction };
            Ok((to_timestamp(minute * MINUTE_MS), counter, count))
        })
    }

    pub fn list_counters(&self) -> Result<Vec<Counter>> {
        self.query_rows("SELECT camera, label, line, direction FROM counters", [], |row| {
            let (camera, label, line, direction) = row.try_into()?;
            Ok(Counter { camera, line, label, direction })
        })
    }
}
