//! The thread that persists each event update and then publishes its messages.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

use super::ids::EventIds;
use super::snapshot::Snapshot;
use super::store::{EventRecord, EventStore};
use super::{EventBus, EventKind, EventMessage, Message};
use crate::broadcast::OverflowPolicy;
use crate::frame::Frame;
use crate::thread::ThreadHandle;

/// The maximum number of queued updates.
const QUEUE_CAPACITY: usize = 1024;
/// Under `OverflowPolicy::Drop`, a message is published without file paths after this timeout.
const LIVE_STORE_TIMEOUT: Duration = Duration::from_millis(500);
/// The same timeout under `OverflowPolicy::Block`.
const BATCH_STORE_TIMEOUT: Duration = Duration::from_secs(30);

/// The changes of one object in one frame.
#[derive(Debug, Default)]
pub(super) struct EventUpdate {
    /// Empty if only the snapshot has changed, which is stored and not published.
    pub messages: Vec<EventMessage>,
    /// `None` for a line crossing outside any event.
    pub record: Option<EventRecord>,
    pub snapshot: Option<Arc<Snapshot>>,
    /// Dropped once this update and all before it are delivered.
    pub _completion: Option<Sender<()>>,
}

/// What the event engines, the dispatcher and its thread share.
#[derive(Clone, Debug)]
pub(super) struct DispatchContext {
    pub bus: EventBus,
    pub event_ids: EventIds,
    pub store: Option<Arc<dyn EventStore>>,
    pub overflow_policy: OverflowPolicy,
}

impl DispatchContext {
    pub fn needs_jpegs(&self) -> bool {
        self.store.is_some() || self.bus.needs_jpegs()
    }
}

/// An update, with the time at which it was queued and its camera's store.
type QueuedUpdate = (Instant, EventUpdate, Option<Arc<dyn EventStore>>);

/// The sending end of the dispatcher's queue.
#[derive(Clone, Debug)]
pub struct DispatchSender {
    updates: Sender<QueuedUpdate>,
    camera: String,
    pub(super) context: DispatchContext,
    is_behind: bool,
}

/// The state of the dispatcher's thread.
struct DispatchWorker {
    context: DispatchContext,
    /// The best frame of each open event, for its `end`.
    best_jpegs: HashMap<i64, Arc<[u8]>>,
    /// Open events that the recorder has received, and whose `end` it must receive.
    stored_ids: HashSet<i64>,
    scratch_frame: Frame,
}

impl DispatchSender {
    pub(super) fn start(context: DispatchContext) -> (Self, ThreadHandle<io::Result<()>>) {
        let (updates, queue) = crossbeam_channel::unbounded();
        let sender =
            Self { updates, camera: String::new(), context: context.clone(), is_behind: false };
        let (best_jpegs, stored_ids, scratch_frame) = Default::default();
        let mut worker = DispatchWorker { context, best_jpegs, stored_ids, scratch_frame };
        let thread = ThreadHandle::spawn("events", move || {
            for (queue_time, update, store) in queue {
                worker.context.store = store;
                worker.deliver_update(update, queue_time);
            }
            Ok(())
        });
        (sender, thread)
    }

    /// Returns a sender whose messages name `camera`, with counts and a `store` of its own.
    pub(crate) fn for_camera(&self, camera: &str, store: Option<Arc<dyn EventStore>>) -> Self {
        let bus = self.context.bus.for_new_camera();
        let context = DispatchContext { bus, store, ..self.context.clone() };
        Self { camera: camera.to_owned(), context, ..self.clone() }
    }

    /// Returns a bus with the counts of this sender's camera, and the messages of all cameras.
    pub(crate) fn get_bus(&self) -> EventBus {
        self.context.bus.clone()
    }

    /// Never blocks: the dispatcher may be waiting for the recorder, and the recorder for the
    /// caller to finish the current frame. A `start` or an `end` is never dropped.
    pub(super) fn send_update(&mut self, mut update: EventUpdate) {
        update.messages.iter_mut().for_each(|message| message.camera.clone_from(&self.camera));
        let bus = &self.context.bus;
        update.messages.iter().for_each(|message| bus.lock_counts().count_change(&message.kind));
        let is_boundary =
            |message: &EventMessage| matches!(message.kind, EventKind::Start | EventKind::End);
        let may_drop = self.context.overflow_policy == OverflowPolicy::Drop && self.is_full();
        if may_drop && !update.messages.iter().any(is_boundary) {
            bus.count_dropped_messages(update.messages.len() as u64);
            if !std::mem::replace(&mut self.is_behind, true) {
                tracing::warn!(
                    "the event queue is full ({QUEUE_CAPACITY} updates); dropping messages"
                );
            }
        } else {
            // It fails only after a panic, which `EventDispatcher::finish` reports.
            self.updates.send((Instant::now(), update, self.context.store.clone())).ok();
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.updates.len() >= QUEUE_CAPACITY
    }

    /// Under `OverflowPolicy::Block`, waits until every update is delivered. The store must already
    /// have the `FrameDetections` of each event that has started.
    pub(super) fn flush(&mut self) {
        if self.context.overflow_policy == OverflowPolicy::Block {
            let (completion, done) = crossbeam_channel::bounded(0);
            self.send_update(EventUpdate { _completion: Some(completion), ..Default::default() });
            done.recv().ok();
        }
    }
}

impl DispatchWorker {
    fn deliver_update(&mut self, update: EventUpdate, queue_time: Instant) {
        let EventUpdate { mut messages, record, snapshot, _completion } = update;
        let jpeg = snapshot.and_then(|snapshot| snapshot.get_jpeg(&mut self.scratch_frame));
        if let Some(record) = record {
            self.best_jpegs.extend(jpeg.clone().map(|jpeg| (record.id, jpeg)));
            self.store_event(record, jpeg.clone(), queue_time, &mut messages);
        }
        for mut message in messages {
            self.context.store.iter().for_each(|store| store.count_message(&message));
            message.jpeg = match message.kind {
                EventKind::Start => jpeg.clone(),
                EventKind::Zone { .. } => self.best_jpegs.get(&message.id).cloned(),
                EventKind::End => self.best_jpegs.remove(&message.id),
                _ => None,
            };
            self.context.bus.publish(Message::Event(message));
        }
    }

    /// Stores `record`, and adds the paths of its files to `messages` if they are known in time.
    fn store_event(
        &mut self,
        record: EventRecord,
        jpeg: Option<Arc<[u8]>>,
        queue_time: Instant,
        messages: &mut [EventMessage],
    ) {
        let Some(store) = &self.context.store else { return };
        let closes_stored_event = record.end.is_some() && self.stored_ids.remove(&record.id);
        if !closes_stored_event && !store.has_capacity() {
            return self.context.bus.count_dropped_messages(messages.len() as u64);
        }
        self.stored_ids.extend(record.end.is_none().then_some(record.id));
        let deadline = match self.context.overflow_policy {
            OverflowPolicy::Drop => queue_time + LIVE_STORE_TIMEOUT,
            OverflowPolicy::Block => Instant::now() + BATCH_STORE_TIMEOUT,
        };
        if let Some(files) = store.store_event(record, jpeg, deadline) {
            for message in messages {
                (message.snapshot, message.clip) = (files.snapshot.clone(), files.clip.clone());
            }
        }
    }
}

/// After a panic, no consumer must wait for more messages.
impl Drop for DispatchWorker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.context.bus.close();
        }
    }
}
