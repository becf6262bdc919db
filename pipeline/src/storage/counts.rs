//! The numbers of events and line crossings in each minute, which outlive the events.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::Serialize;

use super::database::Database;
use super::error::Result;
use super::query::matches_name;
use super::{EventFilter, RecordingReader, StorageError, StoredNames};
use crate::event::{EventKind, EventMessage};
use crate::labels::matches_label;

/// Bounds the memory that is used while the disk is unavailable.
const MAX_PENDING_CROSSINGS: usize = 16_384;

/// What is counted: the events of one class, or its crossings of one line in one direction.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Counter {
    /// Empty if no camera has claimed the counter.
    pub camera: String,
    /// `None` for events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
    /// The class.
    pub label: String,
    /// `None` for events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direction: Option<String>,
}

/// Positive counts, by the start of their period and their counter.
pub type Counts = BTreeMap<(Timestamp, Counter), i64>;

#[derive(Debug)]
pub(super) struct Crossing {
    pub time: Timestamp,
    /// May be [`EventMessage::NO_EVENT`].
    pub event_id: i64,
    pub label: String,
    pub line: String,
    pub direction: String,
}

/// The crossings of one camera that are not yet stored.
#[derive(Debug, Default)]
pub(super) struct PendingCrossings(VecDeque<Crossing>);

impl Crossing {
    /// Returns `None` unless `message` reports a crossing.
    pub fn from_message(message: &EventMessage) -> Option<Self> {
        let EventKind::Line { line, direction } = message.kind.clone() else { return None };
        let label = message.label.clone();
        Some(Self { time: message.time, event_id: message.id, label, line, direction })
    }
}

impl PendingCrossings {
    pub fn push_crossing(&mut self, crossing: Crossing) {
        if self.0.len() == MAX_PENDING_CROSSINGS {
            self.0.pop_front();
        }
        self.0.push_back(crossing);
    }

    /// Stores all of them or none. Their events must already be stored.
    pub fn save_changes(&mut self, database: &Database, camera: &str) -> Result<()> {
        if !self.0.is_empty() {
            database.run_transaction(|| {
                self.0.iter().try_for_each(|crossing| database.insert_crossing(camera, crossing))
            })?;
            self.0.clear();
        }
        Ok(())
    }
}

impl RecordingReader {
    /// Returns the counts that match the times, labels, lines and cameras of `filter`, summed over
    /// periods. `get_period_start` maps a time to the start of its period, which must be a multiple
    /// of 15 minutes.
    pub fn list_counts(
        &self,
        filter: &EventFilter,
        get_period_start: impl Fn(Timestamp) -> Timestamp,
    ) -> Result<Counts, StorageError> {
        let range =
            [filter.since.unwrap_or(Timestamp::MIN), filter.until.unwrap_or(Timestamp::MAX)];
        let includes = |names: &[String], value: Option<&String>, is_match: fn(&str, &str) -> _| {
            names.is_empty() || value.is_some_and(|it| names.iter().any(|name| is_match(name, it)))
        };
        let mut counts = Counts::new();
        for (time, counter, count) in
            self.attach_directory(self.database.list_quarter_hour_counts(range))?
        {
            if includes(&filter.labels, Some(&counter.label), matches_label)
                && includes(&filter.lines, counter.line.as_ref(), matches_name)
                && includes(&filter.cameras, Some(&counter.camera), matches_name)
            {
                *counts.entry((get_period_start(time), counter)).or_default() += count;
            }
        }
        counts.retain(|_, count| *count > 0);
        Ok(counts)
    }

    /// Returns every name by which counts can be filtered.
    pub fn list_counter_names(&self) -> Result<StoredNames, StorageError> {
        let mut names = StoredNames::default();
        for counter in self.attach_directory(self.database.list_counters())? {
            names.cameras.insert(counter.camera);
            names.labels.insert(counter.label);
            names.lines.extend(counter.line);
        }
        Ok(names)
    }
}
