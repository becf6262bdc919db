//! The interface through which events are persisted.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;

use super::EventMessage;
use super::ids::EventIds;
use crate::json;
use crate::time::MonotonicTime;

/// An event may be dated up to this long before it is confirmed.
pub(crate) const MAX_CONFIRMATION_DELAY: Duration = Duration::from_secs(3);

/// Persists events and detections. Under `OverflowPolicy::Drop` no method waits for a disk, except
/// where it says so.
pub(crate) trait EventStore: std::fmt::Debug + Send + Sync {
    /// Returns the id sequence, which continues after the stored events.
    fn get_event_ids(&self) -> EventIds;

    /// Whether the queue has capacity for an update that may be dropped.
    fn has_capacity(&self) -> bool;

    /// Queues the detections of one frame.
    fn store_detections(&self, detections: FrameDetections);

    /// Stores an event, and returns the paths of its files if they are known by `deadline`.
    fn store_event(
        &self,
        record: EventRecord,
        jpeg: Option<Arc<[u8]>>,
        deadline: Instant,
    ) -> Option<EventFiles>;

    /// Queues `message` to be counted, if it reports a line crossing. Call it after storing its event.
    fn count_message(&self, message: &EventMessage);

    /// Reads event `id` on the calling thread, if the store is available.
    fn find_stored_event(&self, id: i64) -> Option<StoredEvent>;

    /// Returns the time of the first call, from which the shutdown's timeouts are counted.
    fn begin_shutdown(&self) -> Instant;
}

/// The detections and open events of one frame.
#[derive(Debug)]
pub struct FrameDetections {
    pub time: MonotonicTime,
    pub width: usize,
    pub height: usize,
    pub detections: Vec<DetectionRecord>,
    pub events: Vec<EventActivity>,
    /// The start of the motion in this frame that no event explains, if there is any.
    pub motion_start: Option<MonotonicTime>,
    /// Receives the two lists when this is dropped, so that later frames allocate none.
    pub pool: Weak<ListPool>,
}

/// The empty lists of [`FrameDetections`].
pub type ListPool = Mutex<Vec<(Vec<DetectionRecord>, Vec<EventActivity>)>>;

impl Drop for FrameDetections {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade()
            && let Ok(mut lists) = pool.lock()
        {
            self.detections.clear();
            self.events.clear();
            lists.push((std::mem::take(&mut self.detections), std::mem::take(&mut self.events)));
        }
    }
}

/// A detection in a recording's sidecar file.
#[derive(Debug, Serialize)]
pub struct DetectionRecord {
    pub class: usize,
    #[serde(serialize_with = "str::serialize")]
    pub label: Arc<str>,
    #[serde(serialize_with = "json::serialize_rounded")]
    pub score: f32,
    #[serde(rename = "box")]
    pub bounds: [f32; 4],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub track: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<i64>,
}

/// An event that is open in a frame.
#[derive(Debug)]
pub struct EventActivity {
    pub event: i64,
    pub start: MonotonicTime,
    pub last_present: MonotonicTime,
    /// Whether this frame extends the event's clip.
    pub is_active: bool,
}

/// An event as it is stored.
#[derive(Clone, Debug)]
pub struct EventRecord {
    pub id: i64,
    pub label: String,
    pub score: f32,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub duration: Duration,
    pub zones: Vec<String>,
    pub bounds: [i32; 4],
}

/// The paths of an event's files.
#[derive(Debug, Default)]
pub struct EventFiles {
    pub snapshot: Option<PathBuf>,
    pub clip: Option<PathBuf>,
}

/// An event in the database.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StoredEvent {
    /// Later events have higher ids, regardless of the wall clock.
    pub id: i64,
    /// The camera's name; empty if none has claimed the event.
    pub camera: String,
    /// The object's class.
    pub label: String,
    /// Its best score.
    pub score: f64,
    /// The time of its first detection.
    #[serde(serialize_with = "json::serialize_timestamp")]
    pub start: Timestamp,
    /// The last time that it was present; `None` while the event is open.
    #[serde(serialize_with = "json::serialize_timestamp")]
    pub end: Option<Timestamp>,
    /// In seconds, on the monotonic clock.
    pub duration: f64,
    /// The seconds of `duration` that its recordings hold, if some are missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining: Option<f64>,
    /// The zones that it entered.
    pub zones: Vec<String>,
    /// The lines that it crossed.
    pub lines: Vec<String>,
    /// Its box in the snapshot: left, top, right and bottom, in pixels.
    #[serde(rename = "box")]
    pub bounds: [i32; 4],
    /// The best frame, without boxes.
    #[serde(serialize_with = "json::serialize_path")]
    pub snapshot: Option<PathBuf>,
    /// The recording in which it starts, or the earliest that remains and shows it.
    #[serde(serialize_with = "json::serialize_path")]
    pub clip: Option<PathBuf>,
    /// Seconds from the start of the clip to the start of the event.
    pub clip_offset: f64,
    /// Whether this event is marked to keep, which exempts its recordings from retention.
    pub keep: bool,
}
