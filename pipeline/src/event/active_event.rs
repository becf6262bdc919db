//! The event of an object that has moved: its best frame, and the messages that describe it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::dispatch::EventUpdate;
use super::snapshot::{Snapshot, SnapshotPool};
use super::store::{EventRecord, MAX_CONFIRMATION_DELAY};
use super::{EventKind, EventMessage};
use crate::frame::{Frame, FrameMetadata, SharedFrame};
use crate::geometry::{BoxExt, ImageBox};
use crate::json::round_to_thousandths;
use crate::time::MonotonicTime;
use crate::track::{Track, get_frame_box, is_truncated};

/// The event of an object that was already there starts this long before its movement is certain.
const MOVEMENT_DELAY: Duration = Duration::from_secs(1);
/// The increase in quality at which a frame replaces the snapshot.
const MIN_QUALITY_GAIN: f32 = 0.02;
/// How long a better snapshot is held before it is sent, in case another replaces it.
const SNAPSHOT_HOLD_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct ActiveEvent {
    /// `None` until the event starts, which `require_zone` delays. Line crossings count before
    /// then.
    pub id: Option<i64>,
    pub start: (MonotonicTime, Timestamp),
    pub last_present: MonotonicTime,
    is_manual: bool,
    best_score: f32,
    /// The object's latest box, and the size of that frame.
    bounds: [i32; 4],
    frame_size: (usize, usize),
    /// The quality of its best frame, and its box there.
    best_frame: Option<(f32, [i32; 4])>,
    /// The names of the zones that it has entered, in order.
    entered_zones: Vec<String>,
    /// A snapshot that has not been sent, and the start of its hold time.
    pending_snapshot: Option<(MonotonicTime, Arc<Snapshot>)>,
}

impl ActiveEvent {
    /// Returns an event that has no track.
    pub fn create_manual(id: i64, start: (MonotonicTime, Timestamp)) -> Self {
        let (id, last_present) = (Some(id), start.0);
        Self { id, start, last_present, is_manual: true, best_score: 1.0, ..Self::default() }
    }

    /// Retains all of `frame` as the snapshot unless there is one, and returns whether it did.
    pub fn set_first_snapshot(&mut self, frame: &SharedFrame, pool: &mut SnapshotPool) -> bool {
        if self.best_frame.is_some() {
            return false;
        }
        self.frame_size = (frame.width(), frame.height());
        self.bounds = round_edges(&get_frame_box(self.frame_size));
        self.pending_snapshot = pool.create_snapshot(frame, true).map(|it| (self.start.0, it));
        self.best_frame = self.pending_snapshot.is_some().then_some((0.0, self.bounds));
        self.best_frame.is_some()
    }

    /// Dates the event, which `track` raises at `metadata`.
    pub fn set_start(&mut self, track: &Track, metadata: &FrameMetadata) {
        let (now, first_seen) = (metadata.time, track.first_seen().0);
        let start = match now - first_seen <= MAX_CONFIRMATION_DELAY {
            true => first_seen,
            // A removal is certain only some time after the object was last present.
            false if track.is_lost() => track
                .last_present()
                .max(MonotonicTime(now.0.saturating_sub(MAX_CONFIRMATION_DELAY))),
            false => MonotonicTime(now.0.saturating_sub(MOVEMENT_DELAY)),
        };
        let wall_time = metadata.wall_time.checked_sub(now - start).unwrap_or(metadata.wall_time);
        self.start = (start, wall_time);
    }

    /// Applies the state of `track` in `frame`.
    pub fn update_from_track(&mut self, track: &Track, frame: &Frame) {
        self.last_present = track.last_present();
        if !track.is_lost() || self.best_score == 0.0 {
            self.frame_size = (frame.width(), frame.height());
            self.bounds = round_edges(&track.bounds().clamp_to(&get_frame_box(self.frame_size)));
            let score = track.detection().map_or(track.score(), |detection| detection.score);
            self.best_score = self.best_score.max(score);
        }
    }

    /// Retains `frame` as the snapshot if it has the highest quality so far. Any frame that shows
    /// the whole object is better than one whose border cuts it.
    pub fn update_best_snapshot(
        &mut self,
        track: &Track,
        frame: &SharedFrame,
        pool: &mut SnapshotPool,
    ) {
        let (quality, bounds) = track.detection().map_or((-2.0, self.bounds), |detection| {
            let penalty = if is_truncated(&detection.bounds, frame) { 1.0 } else { 0.0 };
            (detection.score - penalty, round_edges(&detection.bounds))
        });
        if self.best_frame.is_none_or(|(best, _)| quality >= best + MIN_QUALITY_GAIN)
            && let Some(snapshot) = pool.create_snapshot(frame, self.best_frame.is_none())
        {
            let since = self.pending_snapshot.as_ref().map_or(frame.metadata.time, |it| it.0);
            self.pending_snapshot = Some((since, snapshot));
            self.best_frame = Some((quality, bounds));
        }
    }

    pub fn is_snapshot_due(&self, now: MonotonicTime) -> bool {
        self.pending_snapshot.as_ref().is_some_and(|(since, _)| now - *since >= SNAPSHOT_HOLD_TIME)
    }

    /// Returns the messages for `changes` at `time`, and hands over the pending snapshot.
    pub fn create_update(
        &mut self,
        changes: &[EventKind],
        time: MonotonicTime,
        label: &str,
        source: Option<&str>,
    ) -> EventUpdate {
        for change in changes {
            if let EventKind::Zone { zone } = change
                && !self.entered_zones.contains(zone)
            {
                self.entered_zones.push(zone.clone());
            }
        }
        let (start, start_wall_time) = self.start;
        // Whole milliseconds, so that `end` is exactly `start` plus `duration` as they are written.
        let duration = Duration::from_millis(((time - start).as_secs_f64() * 1e3).round() as u64);
        let get_wall_time = |offset| start_wall_time.checked_add(offset).unwrap_or(start_wall_time);
        let record = EventRecord {
            id: self.id.unwrap_or(EventMessage::NO_EVENT),
            label: label.to_owned(),
            score: self.best_score,
            start: start_wall_time,
            end: changes.contains(&EventKind::End).then(|| get_wall_time(duration)),
            duration,
            zones: self.entered_zones.clone(),
            bounds: self.best_frame.map_or(self.bounds, |(_, bounds)| bounds),
        };
        let create_message = |kind: &EventKind| {
            let offset = if *kind == EventKind::Start { Duration::ZERO } else { duration };
            EventMessage {
                kind: kind.clone(),
                id: record.id,
                camera: String::new(),
                label: record.label.clone(),
                manual: self.is_manual,
                score: record.score,
                time: get_wall_time(offset),
                zones: record.zones.clone(),
                duration: offset.as_secs_f64(),
                bounds: record.bounds,
                current_box: self.bounds,
                width: self.frame_size.0,
                height: self.frame_size.1,
                source: source.map(String::from),
                position: source.map(|_| round_to_thousandths((start + offset).0.as_secs_f64())),
                snapshot: None,
                clip: None,
                jpeg: None,
            }
        };
        let messages = changes.iter().map(create_message).collect();
        let snapshot = self.pending_snapshot.take().map(|(_, snapshot)| snapshot);
        EventUpdate { messages, record: self.id.map(|_| record), snapshot, _completion: None }
    }
}

fn round_edges(bounds: &ImageBox) -> [i32; 4] {
    bounds.edges().map(|edge| edge.round() as i32)
}
