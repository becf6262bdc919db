//! The messages from the event engine and the dispatcher to the recorder.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use super::counts::Crossing;
use super::{RecorderConfig, RecorderStatus, RecordingReader};
use crate::broadcast::OverflowPolicy;
use crate::codec::{AccessUnit, EncodedVideo};
use crate::event::{
    EventBus, EventFiles, EventIds, EventMessage, EventRecord, EventStore, FrameDetections,
    StoredEvent,
};

/// Detections may fill only half of the queue, so that they never displace an event.
const QUEUE_CAPACITY: usize = 2048;

/// The access units that are buffered for a slow disk: 20 s at 30 fps.
const LIVE_VIDEO_CAPACITY: usize = 600;

/// One camera's sending end of the recorder's queue.
#[derive(Clone, Debug)]
pub struct RecorderHandle {
    messages: Sender<(usize, Message)>,
    /// An index into [`RecorderConfig::cameras`], which is sent with each message.
    camera: usize,
    pub(super) directory: PathBuf,
    shutdown_start: Arc<OnceLock<Instant>>,
    pub(super) status: RecorderStatus,
    pub(super) event_ids: EventIds,
    pub(super) overflow_policy: OverflowPolicy,
}

#[derive(Debug)]
pub(super) enum Message {
    Video(Receiver<AccessUnit>),
    Detections(FrameDetections),
    Event { record: EventRecord, jpeg: Option<Arc<[u8]>>, reply: Sender<EventFiles> },
    Crossing(Crossing),
    Finish,
}

impl RecorderHandle {
    pub(super) fn new(
        config: &RecorderConfig,
        bus: &EventBus,
    ) -> (Self, Receiver<(usize, Message)>) {
        let overflow_policy = config.overflow_policy;
        // A live sender never blocks, and checks `has_capacity` instead.
        let (messages, receiver) = match overflow_policy {
            OverflowPolicy::Drop => unbounded(),
            OverflowPolicy::Block => bounded(QUEUE_CAPACITY),
        };
        let handle = Self {
            messages,
            camera: 0,
            directory: config.directory.clone(),
            status: RecorderStatus::new(&config.directory, bus.clone()),
            event_ids: EventIds::default(),
            shutdown_start: Arc::default(),
            overflow_policy,
        };
        (handle, receiver)
    }

    pub(super) fn for_camera(&self, camera: usize) -> Self {
        Self { camera, ..self.clone() }
    }

    /// Records `video` from its next frame on. Any earlier video must have ended.
    pub fn record_video(&self, video: &EncodedVideo) {
        let capacity =
            if self.overflow_policy == OverflowPolicy::Drop { LIVE_VIDEO_CAPACITY } else { 8 };
        self.send(Message::Video(video.subscribe(capacity)));
    }

    fn accepts_message(&self, max_queued: usize) -> bool {
        self.overflow_policy == OverflowPolicy::Block || self.messages.len() < max_queued
    }

    pub(super) fn send(&self, message: Message) {
        // The queue is closed only after a panic, which `Recorder::finish` reports.
        self.messages.send((self.camera, message)).ok();
    }
}

impl EventStore for RecorderHandle {
    fn get_event_ids(&self) -> EventIds {
        self.event_ids.clone()
    }

    fn has_capacity(&self) -> bool {
        self.accepts_message(QUEUE_CAPACITY)
    }

    fn store_detections(&self, detections: FrameDetections) {
        if self.overflow_policy == OverflowPolicy::Drop {
            self.status.report_if_stalled();
        }
        if self.accepts_message(QUEUE_CAPACITY / 2) {
            self.send(Message::Detections(detections));
        }
    }

    fn store_event(
        &self,
        record: EventRecord,
        jpeg: Option<Arc<[u8]>>,
        deadline: Instant,
    ) -> Option<EventFiles> {
        let (reply, files) = bounded(1);
        // Snapshots must not accumulate in memory while the disk is stalled.
        let jpeg = jpeg.filter(|_| self.accepts_message(QUEUE_CAPACITY / 2));
        self.send(Message::Event { record, jpeg, reply });
        files.recv_deadline(deadline).ok()
    }

    fn count_message(&self, message: &EventMessage) {
        if let Some(crossing) = Crossing::from_message(message).filter(|_| self.has_capacity()) {
            self.send(Message::Crossing(crossing));
        }
    }

    fn find_stored_event(&self, id: i64) -> Option<StoredEvent> {
        let reader =
            self.status.get_error().is_none().then(|| RecordingReader::open(&self.directory))?;
        reader.and_then(|reader| reader.find_event(id)).ok()?
    }

    fn begin_shutdown(&self) -> Instant {
        *self.shutdown_start.get_or_init(Instant::now)
    }
}
