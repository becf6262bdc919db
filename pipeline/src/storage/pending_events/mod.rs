//! The events of one camera that are not yet fully stored, and the time ranges that each needs.
//!
//! Changes are buffered here while the disk is unavailable.

mod pending_event;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use pending_event::PendingEvent;

use super::error::Result;
use super::query::read_events;
use super::segment::SegmentTimeRange;
use super::writer::RecordingWriter;
use super::{CameraRecording, RecordMode};
use crate::event::{EventFiles, EventRecord, FrameDetections};
use crate::time::MonotonicTime;

/// Limits on what is buffered for the disk.
const MAX_PENDING_EVENTS: usize = 4096;
const MAX_PENDING_SNAPSHOT_BYTES: usize = 16 << 20;
/// The minimum interval at which an open event's duration is saved, in case of a crash.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct PendingEvents {
    entries: BTreeMap<i64, PendingEvent>,
    /// Only its time ranges are used: those of motion that no event explains.
    motion: PendingEvent,
    /// The event id and reply channel of a dispatcher that waits for the event's file paths.
    pending_reply: Option<(i64, Sender<EventFiles>)>,
}

impl PendingEvents {
    pub fn update_activity(&mut self, detections: &FrameDetections, config: &CameraRecording) {
        if let (Some(start), RecordMode::Motion) = (detections.motion_start, config.mode) {
            let first = MonotonicTime(start.0.saturating_sub(config.pre_roll));
            self.motion.add_time_range(first, detections.time + config.post_roll);
        }
        for activity in &detections.events {
            let entry = self.get_or_insert_entry(activity.event);
            let is_new = entry.start.replace(activity.start).is_none();
            if activity.is_active {
                let first = if is_new { activity.start } else { detections.time };
                let first = MonotonicTime(first.0.saturating_sub(config.pre_roll));
                entry.add_time_range(first, detections.time + config.post_roll);
            }
            let duration = activity.last_present - activity.start;
            if let Some(record) = entry.record.as_mut().filter(|record| record.end.is_none())
                && duration >= record.duration + PROGRESS_INTERVAL.max(record.duration / 20)
            {
                (record.duration, entry.is_dirty) = (duration, true);
            }
        }
    }

    pub fn update_event(
        &mut self,
        record: EventRecord,
        jpeg: Option<Arc<[u8]>>,
        reply_sender: Sender<EventFiles>,
    ) {
        let pending_bytes: usize =
            self.entries.values().flat_map(|entry| &entry.jpeg).map(|jpeg| jpeg.len()).sum();
        self.pending_reply = Some((record.id, reply_sender));
        let entry = self.get_or_insert_entry(record.id);
        (entry.record, entry.is_dirty) = (Some(record), true);
        if jpeg.is_some() && (entry.jpeg.is_some() || pending_bytes < MAX_PENDING_SNAPSHOT_BYTES) {
            entry.jpeg = jpeg;
        }
    }

    /// Whether any time from `first` to `last` belongs to an event or to recorded motion.
    pub fn overlaps_event(&self, first: MonotonicTime, last: MonotonicTime) -> bool {
        self.entries.values().chain([&self.motion]).any(|entry| entry.overlaps_event(first, last))
    }

    /// Drops the time ranges that end before `time`, and the events that need no more writes.
    pub fn prune_before(&mut self, time: MonotonicTime) {
        self.motion.time_ranges.retain(|range| *range.end() >= time);
        self.entries.retain(|_, entry| {
            entry.time_ranges.retain(|range| *range.end() >= time);
            let has_ended = entry.record.as_ref().is_some_and(|record| record.end.is_some());
            let needs_write = entry.is_dirty && !entry.has_id_conflict;
            !has_ended || needs_write || !entry.time_ranges.is_empty()
        });
    }

    /// Call it after reopening the database, since recovery closes all open events.
    pub fn mark_all_dirty(&mut self) {
        for entry in self.entries.values_mut() {
            (entry.is_dirty, entry.last_linked_id) = (entry.record.is_some(), 0);
            entry.has_id_conflict = false;
        }
    }

    /// Sends the event's file paths to the dispatcher, once `video_time` has reached its start.
    pub fn send_reply(
        &mut self,
        writer: &RecordingWriter,
        video_time: Option<MonotonicTime>,
    ) -> Result<()> {
        let entry = self.pending_reply.as_ref().and_then(|(id, _)| self.entries.get(id));
        if entry.is_some_and(|entry| entry.start.is_none() || entry.start > video_time) {
            return Ok(());
        }
        let record =
            entry.filter(|entry| !entry.has_id_conflict).and_then(|entry| entry.record.as_ref());
        if let Some(((_, reply_sender), record)) = self.pending_reply.take().zip(record)
            && let Some(event) =
                read_events(&writer.database, writer.directory.path(), &[record.id])?.pop()
        {
            reply_sender.send(EventFiles { snapshot: event.snapshot, clip: event.clip }).ok();
        }
        Ok(())
    }

    /// Unblocks the dispatcher without a reply.
    pub fn cancel_reply(&mut self) {
        self.pending_reply = None;
    }

    /// Writes the changed events, their snapshots and their links to recordings.
    pub fn save_changes(
        &mut self,
        writer: &mut RecordingWriter,
        index: usize,
        camera: &CameraRecording,
    ) -> Result<()> {
        if self.entries.is_empty() {
            return Ok(());
        }
        let segments: Vec<SegmentTimeRange> = writer.time_ranges(index).collect();
        let is_due = |entry: &&mut PendingEvent| {
            !entry.has_id_conflict
                && (entry.is_dirty || entry.find_unlinked_segments(&segments).next().is_some())
        };
        let mut due: Vec<&mut PendingEvent> = self.entries.values_mut().filter(is_due).collect();
        if due.is_empty() {
            return Ok(());
        }
        // A snapshot's name is committed before its file exists, and the event stays open until the
        // file is complete, so that recovery checks it.
        let names: Vec<_> = writer.database.run_transaction(|| {
            due.iter_mut().map(|entry| entry.reserve_snapshot_name(writer, camera)).collect()
        })?;
        let mut written_bytes = 0;
        for (entry, name) in due.iter().zip(&names) {
            if let (Some(jpeg), Some(name)) = (&entry.jpeg, name) {
                writer.directory.write_file(name, jpeg)?;
                written_bytes += jpeg.len() as u64;
            }
        }
        writer.database.run_transaction(|| {
            due.iter_mut().try_for_each(|entry| entry.write_rows(writer, camera, &segments))
        })?;
        for entry in due {
            (entry.is_dirty, entry.jpeg) = (false, None);
        }
        writer.account_for_write(written_bytes)
    }

    fn get_or_insert_entry(&mut self, id: i64) -> &mut PendingEvent {
        if self.entries.len() >= MAX_PENDING_EVENTS && !self.entries.contains_key(&id) {
            self.entries.pop_first();
        }
        self.entries.entry(id).or_default()
    }
}
