//! One event that is not yet fully stored, and its links to the recordings that contain it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::event::EventRecord;
use crate::storage::error::Result;
use crate::storage::segment::SegmentTimeRange;
use crate::storage::writer::RecordingWriter;
use crate::storage::{CameraRecording, marks};
use crate::time::MonotonicTime;

#[derive(Debug, Default)]
pub struct PendingEvent {
    /// `None` until the dispatcher sends it.
    pub record: Option<EventRecord>,
    pub is_dirty: bool,
    /// Whether the database has a different event with this id, so that this one is not stored.
    pub has_id_conflict: bool,
    pub jpeg: Option<Arc<[u8]>>,
    /// `None` until its first activity arrives.
    pub start: Option<MonotonicTime>,
    pub time_ranges: Vec<RangeInclusive<MonotonicTime>>,
    /// The id of the latest recording that it is linked to.
    pub last_linked_id: i64,
}

impl PendingEvent {
    pub fn add_time_range(&mut self, first: MonotonicTime, last: MonotonicTime) {
        let merged = self.time_ranges.pop_if(|previous| *previous.end() >= first);
        self.time_ranges.push(merged.map_or(first, |previous| *previous.start())..=last);
    }

    pub fn overlaps_event(&self, first: MonotonicTime, last: MonotonicTime) -> bool {
        self.time_ranges.iter().any(|range| *range.start() <= last && first <= *range.end())
    }

    /// Returns the unlinked `segments` that overlap the event. Linking waits until the video has
    /// reached the event's start, since only then is the segment that contains it known.
    pub fn find_unlinked_segments<'a>(
        &'a self,
        segments: &'a [SegmentTimeRange],
    ) -> impl Iterator<Item = &'a SegmentTimeRange> {
        let is_ready = segments.last().is_some_and(|segment| Some(segment.last) >= self.start);
        let ready = if is_ready && self.record.is_some() { segments } else { &[] };
        ready
            .iter()
            .filter(|it| it.id > self.last_linked_id && self.overlaps_event(it.first, it.last))
    }

    /// If there is a snapshot to write, stores its name in the database and returns it.
    pub fn reserve_snapshot_name(
        &mut self,
        writer: &RecordingWriter,
        camera: &CameraRecording,
    ) -> Result<Option<String>> {
        let (Some(record), database) = (&self.record, &writer.database) else { return Ok(None) };
        // Possible only if the drive was swapped during the event. Neither id may change.
        if database.has_conflicting_event(record.id, record.start)? {
            tracing::warn!("event {} is not stored: this drive already has that id", record.id);
            self.has_id_conflict = true;
            return Ok(None);
        }
        if self.jpeg.is_none() {
            return Ok(None);
        }
        database.upsert_event(&camera.name, &EventRecord { end: None, ..record.clone() })?;
        let name = match database.get_snapshot_name(record.id)? {
            Some(name) => name,
            None => writer.directory.generate_snapshot_name(camera.get_file_prefix(), record)?,
        };
        database.set_snapshot_name(record.id, &name)?;
        Ok(Some(name))
    }

    pub fn write_rows(
        &mut self,
        writer: &RecordingWriter,
        camera: &CameraRecording,
        segments: &[SegmentTimeRange],
    ) -> Result<()> {
        let (Some(record), false) = (&self.record, self.has_id_conflict) else { return Ok(()) };
        let RecordingWriter { database, directory, .. } = writer;
        if self.is_dirty {
            database.upsert_event(&camera.name, record)?;
        }
        if let Some(jpeg) = &self.jpeg {
            database.set_snapshot_size(record.id, jpeg.len())?;
        }
        let mut last_linked_id = self.last_linked_id;
        for &SegmentTimeRange { id, first, last } in self.find_unlinked_segments(segments) {
            last_linked_id = id;
            let Some(name) = database.mark_eventful(id)? else { continue };
            // A kept event's mark extends to each recording that is linked later.
            if marks::is_event_kept(database, directory.path(), record.id)? {
                marks::update_mark(database, &[record.id], id, &directory.join(&name), true)?;
            }
            let offset = self.start.filter(|&start| start <= last).map(|start| start - first);
            database.insert_clip(record.id, id, offset)?;
        }
        self.last_linked_id = last_linked_id;
        Ok(())
    }
}
