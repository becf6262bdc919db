//! Event ids, which never change and are never reused in one recording directory.

use std::sync::{Arc, Mutex, MutexGuard};

use jiff::Timestamp;

use crate::thread::lock;

/// The largest integer that every JSON parser represents exactly. Higher input is ignored.
const MAX_ID: i64 = (1 << 53) - 1;

/// A sequence of event ids. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct EventIds(Arc<Mutex<Sequence>>);

#[derive(Debug, Default)]
pub(crate) struct Sequence {
    pub last_id: i64,
    /// How many more ids are reserved; `None` if the next id needs no reservation.
    pub reserved_count: Option<i64>,
}

impl EventIds {
    /// Returns an id that is higher than all earlier ones.
    pub fn allocate_id(&self) -> i64 {
        let mut sequence = self.lock_sequence();
        if sequence.reserved_count.take_if(|count| *count <= 0).is_some() {
            sequence.last_id = sequence.last_id.max(Timestamp::now().as_millisecond());
        }
        sequence.reserved_count = sequence.reserved_count.map(|count| count - 1);
        sequence.last_id += 1;
        sequence.last_id
    }

    /// Makes every later id higher than `id`.
    pub fn skip_past(&self, id: i64) {
        if id <= MAX_ID {
            let mut sequence = self.lock_sequence();
            sequence.last_id = sequence.last_id.max(id);
        }
    }

    /// Makes the next id come from the clock, unless ids are reserved before then.
    pub(crate) fn cancel_reservation(&self) {
        self.lock_sequence().reserved_count = Some(0);
    }

    pub(crate) fn lock_sequence(&self) -> MutexGuard<'_, Sequence> {
        lock(&self.0)
    }
}
