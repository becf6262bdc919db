//! Allocates event ids that never change and are never reused in one recording directory.
//!
//! An id is published even if the disk cannot store its event. So the recorder reserves a range
//! of ids on disk in advance, and outside a reservation ids continue from the Unix time in
//! milliseconds, which no sequence that started earlier has reached.

use std::fs;

use jiff::Timestamp;

use super::directory::RecordingDirectory;
use super::error::{Result, ignore_not_found};
use crate::broadcast::OverflowPolicy;
use crate::event::EventIds;

/// Holds the highest id that may have been published. It outlives the database.
const FILE_NAME: &str = "last-event-id";
/// The number of ids reserved at once. A crash skips those that are unused.
const RESERVATION_SIZE: i64 = 1000;
/// Ids above this came from the clock.
const MIN_CLOCK_ID: i64 = 1_000_000_000_000;

/// The ids reserved in an open recording directory.
#[derive(Debug)]
pub(super) struct Reservation {
    ids: EventIds,
    highest_id: i64,
    /// With `Block` each id is stored before it is published, so none needs the clock.
    overflow_policy: OverflowPolicy,
}

impl Reservation {
    /// Reserves nothing until [`Self::skip_used_ids`] is called.
    pub fn new(ids: &EventIds, overflow_policy: OverflowPolicy) -> Self {
        Self { ids: ids.clone(), highest_id: 0, overflow_policy }
    }

    /// Advances past every id that `directory` has used, and reserves the next range.
    pub fn skip_used_ids(&mut self, directory: &RecordingDirectory, stored_id: i64) -> Result<()> {
        let contents = ignore_not_found(fs::read(directory.join(FILE_NAME)))?.unwrap_or_default();
        let last_id = String::from_utf8_lossy(&contents).trim().parse().unwrap_or(0);
        self.ids.skip_past(last_id);
        self.ids.skip_past(stored_id);
        // A run that never reached the directory may have published ids just above these.
        if last_id >= MIN_CLOCK_ID {
            self.ids.skip_past(Timestamp::now().as_millisecond());
        }
        self.extend_if_due(directory)
    }

    /// Reserves the next range once half of the current one is used.
    pub fn extend_if_due(&mut self, directory: &RecordingDirectory) -> Result<()> {
        let last_id = self.ids.lock_sequence().last_id;
        if self.highest_id - last_id < RESERVATION_SIZE / 2 {
            write_last_id(directory, last_id + RESERVATION_SIZE)?;
            self.highest_id = last_id + RESERVATION_SIZE;
            let mut sequence = self.ids.lock_sequence();
            sequence.reserved_count = (self.overflow_policy == OverflowPolicy::Drop)
                .then_some(self.highest_id - sequence.last_id);
        }
        Ok(())
    }

    /// Returns the unused ids, so that the next run continues without a gap.
    pub fn release_unused(&self, directory: &RecordingDirectory) -> Result<()> {
        self.ids.cancel_reservation();
        let last_id = self.ids.lock_sequence().last_id;
        write_last_id(directory, last_id)
    }
}

fn write_last_id(directory: &RecordingDirectory, id: i64) -> Result<()> {
    directory.write_file(FILE_NAME, format!("{id}\n").as_bytes())
}
