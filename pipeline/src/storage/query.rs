//! Reads the events in a recording directory, whether or not a recorder is running.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use super::database::Database;
use super::error::Result;
use super::{StorageError, marks};
use crate::event::StoredEvent;
use crate::labels::normalize_label;

/// A connection to a recording directory's database. Opening one is cheap.
#[derive(Debug)]
pub struct RecordingReader {
    pub(super) directory: PathBuf,
    pub(super) database: Database,
}

/// Which events to list. The default is all.
#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    /// Excludes events that ended before this time.
    pub since: Option<Timestamp>,
    /// Excludes events that started after this time.
    pub until: Option<Timestamp>,
    /// Matches any of these classes or class groups, case-insensitively.
    pub labels: Vec<String>,
    /// Matches any of these zones, case-insensitively.
    pub zones: Vec<String>,
    /// Matches any of these lines, case-insensitively.
    pub lines: Vec<String>,
    /// Matches any of these cameras, case-insensitively.
    pub cameras: Vec<String>,
    /// Only kept events.
    pub is_kept: bool,
    /// Only events that are listed after this one, for pagination.
    pub before_id: Option<i64>,
    /// The maximum number of events; the newest are returned.
    pub limit: Option<usize>,
}

/// The names that occur in a recording directory.
#[derive(Debug, Default, Serialize)]
pub struct StoredNames {
    /// Of events and recordings.
    pub cameras: BTreeSet<String>,
    /// Of the events' classes.
    pub labels: BTreeSet<String>,
    /// Of the zones that events entered.
    pub zones: BTreeSet<String>,
    /// Of the lines that were ever crossed.
    pub lines: BTreeSet<String>,
}

impl RecordingReader {
    /// Opens the database in `directory`.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, StorageError> {
        let directory = directory.as_ref();
        let database =
            Database::open(directory).map_err(|error| StorageError::new(directory, error))?;
        Ok(Self { directory: directory.to_owned(), database })
    }

    /// Returns the events that match `filter`, latest start first.
    pub fn list_events(&self, filter: &EventFilter) -> Result<Vec<StoredEvent>, StorageError> {
        self.read_events(&self.list_event_ids(filter)?)
    }

    /// Returns the ids of [`Self::list_events`], so that a long list can be read in batches.
    pub fn list_event_ids(&self, filter: &EventFilter) -> Result<Vec<i64>, StorageError> {
        let kept_ids = filter.is_kept.then(|| self.list_kept_ids()).transpose();
        self.attach_directory(kept_ids.and_then(|kept_ids| {
            let condition = self.database.build_condition(filter, kept_ids.as_deref())?;
            self.database.list_event_ids(&condition, filter)
        }))
    }

    /// Returns those of the events `ids` that exist, in that order.
    pub fn read_events(&self, ids: &[i64]) -> Result<Vec<StoredEvent>, StorageError> {
        self.attach_directory(read_events(&self.database, &self.directory, ids))
    }

    /// Returns every name by which events can be filtered.
    pub fn list_names(&self) -> Result<StoredNames, StorageError> {
        let list_values = |table, column| {
            self.attach_directory(self.database.list_distinct_values(table, column))
                .map(Vec::into_iter)
        };
        let parse_zones =
            |zones: String| serde_json::from_str::<Vec<_>>(&zones).unwrap_or_default();
        Ok(StoredNames {
            cameras: list_values("events", "camera")?
                .chain(list_values("recordings", "camera")?)
                .collect(),
            labels: list_values("events", "label")?.collect(),
            zones: list_values("events", "zones")?.flat_map(parse_zones).collect(),
            lines: self.list_counter_names()?.lines,
        })
    }

    /// Returns event `id`, unless retention has removed it.
    pub fn find_event(&self, id: i64) -> Result<Option<StoredEvent>, StorageError> {
        Ok(self.read_events(&[id])?.pop())
    }

    /// Returns the recordings of event `id` in order, starting with its [`StoredEvent::clip`].
    pub fn list_clips(&self, id: i64) -> Result<Vec<PathBuf>, StorageError> {
        let names = self.attach_directory(self.database.list_clip_names(id))?;
        Ok(names.iter().map(|name| self.directory.join(name)).collect())
    }

    /// Sets or clears the keep mark of the events `ids` on each of their recordings. Returns those
    /// of `ids` that have no recording, or do not exist.
    pub fn set_keep(&self, ids: &[i64], keep: bool) -> Result<Vec<i64>, StorageError> {
        let Self { database, directory } = self;
        let update =
            database.run_transaction(|| marks::update_event_marks(database, directory, ids, keep));
        Ok(self.attach_directory(update)?.unrecorded_ids)
    }

    /// Returns the ids of the kept events, sorted.
    pub(super) fn list_kept_ids(&self) -> Result<Vec<i64>> {
        let mut ids = Vec::new();
        for name in self.database.list_kept_names()? {
            ids.extend(marks::read_event_ids(&self.directory.join(name))?);
        }
        ids.sort_unstable();
        Ok(ids)
    }

    pub(super) fn attach_directory<T>(&self, result: Result<T>) -> Result<T, StorageError> {
        result.map_err(|error| StorageError::new(&self.directory, error))
    }
}

/// Whether a filter's `name` selects the zone, line or camera `stored_name`.
pub(super) fn matches_name(name: &str, stored_name: &str) -> bool {
    normalize_label(name) == normalize_label(stored_name)
}

/// Reads the events `ids`, and clears `keep` in those that only share a marked recording.
pub(super) fn read_events(
    database: &Database,
    directory: &Path,
    ids: &[i64],
) -> Result<Vec<StoredEvent>> {
    let mut events = database.read_events(ids, directory)?;
    for event in events.iter_mut().filter(|event| event.keep) {
        event.keep = marks::is_event_kept(database, directory, event.id)?;
    }
    Ok(events)
}
