//! Groups the events of a camera that overlap in time, such as a family's arrival.
//!
//! Groups are computed when they are read. Two limits make a group depend only on the events near
//! it, so that every query finds the same groups, and keep a parked car or a busy road from joining
//! a whole day into one: [`MAX_OVERLAP_MS`] and [`SPLIT_INTERVAL_MS`].

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde::Serialize;

use super::database::{EventCondition, EventSummary, to_timestamp};
use super::error::Result;
use super::{EventFilter, RecordingReader, StorageError};

const MINUTE_MS: i64 = 60_000;
/// Only this much of an event's beginning joins it to later events.
const MAX_OVERLAP_MS: i64 = 5 * MINUTE_MS;
/// At each multiple of this time, a group that is older than [`MIN_SPLIT_AGE_MS`] ends.
const SPLIT_INTERVAL_MS: i64 = 10 * MINUTE_MS;
const MIN_SPLIT_AGE_MS: i64 = 2 * MINUTE_MS;
/// Bounds the time between the starts of a group's first and last events.
const MAX_SPAN_MS: i64 = SPLIT_INTERVAL_MS + MIN_SPLIT_AGE_MS;
/// Events that start this long before a group do not affect it.
const CONTEXT_MS: i64 = MAX_SPAN_MS + 2 * MAX_OVERLAP_MS;
/// The range of starts that one step of a listing reads.
const WINDOW_MS: i64 = 120 * MINUTE_MS;
/// Beyond every [`Timestamp`], with no overflow when a span is added.
const MAX_TIME_MS: i64 = i64::MAX / 2;

/// Events of one camera that overlap in time.
#[derive(Debug, Serialize)]
pub struct EventGroup {
    /// The id of its first event.
    pub id: i64,
    /// The camera's name.
    pub camera: String,
    /// The start of its first event.
    pub start: Timestamp,
    /// The latest end; `None` while an event is active.
    pub end: Option<Timestamp>,
    /// Its events, by start.
    pub event_ids: Vec<i64>,
    /// Those that have not ended.
    pub active_ids: Vec<i64>,
    /// The number of events of each class.
    pub labels: BTreeMap<String, usize>,
    /// The zones that any event entered.
    pub zones: BTreeSet<String>,
    /// The event whose snapshot represents it: the best of those that match the filter.
    pub cover_id: Option<i64>,
    /// Whether any event is kept.
    pub keep: bool,
}

/// Where a listing of groups begins: next to the group with this start and id.
#[derive(Clone, Copy, Debug)]
pub enum GroupCursor {
    /// Lists older groups, newest first.
    Before(Timestamp, i64),
    /// Lists newer groups, oldest first.
    After(Timestamp, i64),
}

impl RecordingReader {
    /// Returns up to `filter.limit` groups in which any event matches `filter`.
    pub fn list_groups(
        &self,
        filter: &EventFilter,
        cursor: GroupCursor,
    ) -> Result<Vec<EventGroup>, StorageError> {
        self.attach_directory(self.scan_groups(filter, cursor))
    }

    /// Returns the group that contains the event `id`.
    pub fn find_group(&self, id: i64) -> Result<Option<EventGroup>, StorageError> {
        let Some(event) = self.find_event(id)? else { return Ok(None) };
        let start_ms = event.start.as_millisecond();
        let groups = self.list_kept_ids().and_then(|kept_ids| {
            self.read_groups(
                &EventCondition::default(),
                &kept_ids,
                [start_ms - MAX_SPAN_MS, start_ms + 1],
            )
        });
        Ok(self.attach_directory(groups)?.into_iter().find(|group| group.event_ids.contains(&id)))
    }

    /// Reads one window after another, and skips the times at which no event matches.
    fn scan_groups(&self, filter: &EventFilter, cursor: GroupCursor) -> Result<Vec<EventGroup>> {
        let kept_ids = self.list_kept_ids()?;
        let condition =
            self.database.build_condition(filter, filter.is_kept.then_some(&kept_ids))?;
        let (limit, mut groups) = (filter.limit.unwrap_or(usize::MAX), Vec::new());
        // The half-open range of the starts of the groups that are not yet read.
        let [mut first, mut end] = match cursor {
            GroupCursor::Before(start, _) => [-MAX_TIME_MS, start.as_millisecond() + 1],
            GroupCursor::After(start, _) => [start.as_millisecond(), MAX_TIME_MS],
        };
        end = end.min(filter.until.map_or(MAX_TIME_MS, |until| until.as_millisecond() + 1));
        let is_descending = matches!(cursor, GroupCursor::Before(..));
        while groups.len() < limit
            && first < end
            && let Some(start) = self.database.find_matching_start(
                &condition,
                [first, end + MAX_SPAN_MS],
                is_descending,
            )?
        {
            let window = if is_descending {
                end = end.min(start + 1) - WINDOW_MS;
                [end, end + WINDOW_MS]
            } else {
                first = first.max(start - MAX_SPAN_MS) + WINDOW_MS;
                [first - WINDOW_MS, first]
            };
            let mut window_groups = self.read_groups(&condition, &kept_ids, window)?;
            window_groups.retain(|group| match cursor {
                GroupCursor::Before(start, id) => (group.start, group.id) < (start, id),
                GroupCursor::After(start, id) => (group.start, group.id) > (start, id),
            });
            if is_descending {
                window_groups.reverse();
            }
            groups.extend(window_groups);
        }
        groups.truncate(limit);
        Ok(groups)
    }

    /// Returns the groups that start in the half-open range and match `condition`, in order.
    pub(super) fn read_groups(
        &self,
        condition: &EventCondition,
        kept_ids: &[i64],
        [first, end]: [i64; 2],
    ) -> Result<Vec<EventGroup>> {
        let events =
            self.database.list_summaries(condition, [first - CONTEXT_MS, end + MAX_SPAN_MS])?;
        let groups = group_events(&events).into_iter().filter(|events| {
            (first..end).contains(&events[0].start_ms) && events.iter().any(|event| event.is_match)
        });
        Ok(groups.map(|events| summarize_group(&events, kept_ids)).collect())
    }
}

/// `events` are ordered by start, and so are the groups.
fn group_events(events: &[EventSummary]) -> Vec<Vec<&EventSummary>> {
    let mut groups: Vec<Vec<&EventSummary>> = Vec::new();
    // For each camera, the index of its latest group, and the latest end that an event can overlap.
    let mut cameras = HashMap::<&str, (usize, i64)>::new();
    for event in events {
        let (index, end_ms) = cameras.entry(&event.camera).or_insert((0, i64::MIN));
        let split_ms = event.start_ms - event.start_ms.rem_euclid(SPLIT_INTERVAL_MS);
        if event.start_ms > *end_ms || split_ms - groups[*index][0].start_ms > MIN_SPLIT_AGE_MS {
            *index = groups.len();
            groups.push(Vec::new());
        }
        groups[*index].push(event);
        let event_end_ms = event.end_ms.unwrap_or(i64::MAX).min(event.start_ms + MAX_OVERLAP_MS);
        *end_ms = event_end_ms.max(*end_ms);
    }
    groups
}

/// `kept_ids` is sorted.
fn summarize_group(events: &[&EventSummary], kept_ids: &[i64]) -> EventGroup {
    let mut labels = BTreeMap::new();
    for event in events {
        *labels.entry(event.label.clone()).or_default() += 1;
    }
    let end_ms = events.iter().try_fold(i64::MIN, |end_ms, event| Some(end_ms.max(event.end_ms?)));
    let cover = events.iter().filter(|event| event.has_snapshot);
    let cover = cover.max_by(|a, b| a.is_match.cmp(&b.is_match).then(a.score.total_cmp(&b.score)));
    EventGroup {
        id: events[0].id,
        camera: events[0].camera.clone(),
        start: to_timestamp(events[0].start_ms),
        end: end_ms.map(to_timestamp),
        event_ids: events.iter().map(|event| event.id).collect(),
        active_ids: events.iter().filter(|it| it.end_ms.is_none()).map(|it| it.id).collect(),
        labels,
        zones: events.iter().flat_map(|event| event.zones.clone()).collect(),
        cover_id: cover.map(|event| event.id),
        keep: events.iter().any(|event| kept_ids.binary_search(&event.id).is_ok()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_event(id: i64, camera: &str, start_ms: i64, end_ms: Option<i64>) -> EventSummary {
        let (camera, label, zones) = (camera.into(), "person".into(), Vec::new());
        EventSummary {
            id,
            camera,
            label,
            score: 0.5,
            start_ms,
            end_ms,
            zones,
            has_snapshot: true,
            is_match: true,
        }
    }

    fn list_ids(events: &[EventSummary], first_ms: i64) -> Vec<Vec<i64>> {
        let groups = group_events(events).into_iter().filter(|group| group[0].start_ms >= first_ms);
        groups.map(|group| group.iter().map(|event| event.id).collect()).collect()
    }

    #[test]
    fn groups_overlapping_events_of_one_camera() {
        let events = [
            create_event(1, "drive", SPLIT_INTERVAL_MS - 5000, Some(SPLIT_INTERVAL_MS + 5000)),
            create_event(2, "garden", SPLIT_INTERVAL_MS, Some(SPLIT_INTERVAL_MS + 1000)),
            create_event(3, "drive", SPLIT_INTERVAL_MS + 4000, Some(SPLIT_INTERVAL_MS + 9000)),
            create_event(4, "drive", SPLIT_INTERVAL_MS + 9001, None),
            create_event(5, "drive", SPLIT_INTERVAL_MS + 9002 + MAX_OVERLAP_MS, None),
        ];
        assert_eq!(list_ids(&events, 0), [vec![1, 3], vec![2], vec![4], vec![5]]);
    }

    #[test]
    fn groups_are_bounded_and_depend_only_on_their_context() {
        // Irregular starts and durations, with long chains and some gaps.
        let events = Vec::from_iter((0..2000).map(|id| {
            let start_ms = id * 70_000 + id * id * 7919 % 69_000;
            create_event(id, "drive", start_ms, Some(start_ms + id * id * 104_729 % 400_000))
        }));
        let groups = group_events(&events);
        assert!(groups.iter().all(|it| it[it.len() - 1].start_ms - it[0].start_ms < MAX_SPAN_MS));
        for first_ms in (0..140_000_000).step_by(333_333) {
            let context = events.partition_point(|event| event.start_ms < first_ms - CONTEXT_MS);
            assert_eq!(list_ids(&events[context..], first_ms), list_ids(&events, first_ms));
        }
    }
}
