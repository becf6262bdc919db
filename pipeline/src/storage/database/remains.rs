//! What remains of an event's video after some of its recordings are removed.

use super::Database;
use crate::storage::error::Result;

/// Whether recording `r`, which the row `c` of `clips` links to event `e`, has more of it than
/// pre-roll or post-roll. One that starts later than any post-roll follows a step of the clock.
macro_rules! shows_event {
    () => {
        "(c.offset_ms > 0 OR c.offset_ms = 0 AND NOT coalesce(
            r.start_ms - e.end_ms BETWEEN 1 AND coalesce(r.post_roll_ms, 3600000) + 60000, 0))"
    };
}
pub(super) use shows_event;

/// Whether event `e` has ended, and no recording but that of the row `link` of `clips` shows it or
/// is kept.
macro_rules! is_last_to_show_event {
    () => {
        concat!(
            "e.end_ms IS NOT NULL AND NOT EXISTS (
                SELECT 1 FROM clips c JOIN recordings r ON r.id = c.recording
                WHERE c.event = e.id AND r.id != link.recording AND (r.kept OR ",
            $crate::storage::database::remains::shows_event!(),
            "))"
        )
    };
}
pub(super) use is_last_to_show_event;

/// The milliseconds of the ended event `e` that its recordings hold. One whose start contradicts
/// its link follows a step of the clock, and counts in full.
macro_rules! remaining_ms {
    () => {
        "(SELECT coalesce(sum(iif(
            r.start_ms BETWEEN e.start_ms - c.offset_ms - 3000
                AND e.end_ms + coalesce(r.post_roll_ms, 3600000) + 60000,
            max(0, min(e.end_ms, coalesce(r.start_ms + r.duration_ms, e.end_ms))
                - max(e.start_ms, r.start_ms)),
            coalesce(r.duration_ms - c.offset_ms, e.duration_ms))), 0)
          FROM clips c JOIN recordings r ON r.id = c.recording
          WHERE c.event = e.id AND c.offset_ms IS NOT NULL)"
    };
}
pub(super) use remaining_ms;

impl Database {
    /// Deletes every link of the ended events that only the recording `id` still shows, so that
    /// none stays listed with its pre-roll or post-roll alone.
    pub fn unlink_events_shown_only_by(&self, id: i64) -> Result<()> {
        let sql = concat!(
            "DELETE FROM clips WHERE event IN (SELECT e.id FROM clips link
             JOIN events e ON e.id = link.event WHERE link.recording = ? AND ",
            is_last_to_show_event!(),
            ")"
        );
        self.execute(sql, [id])
    }
}
