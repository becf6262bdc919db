//! Publishes event messages and counts to the web server, MQTT and other subscribers.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use crossbeam_channel::{Receiver, bounded, unbounded};
use serde::{Serialize, Serializer};

use super::journal::{Consumer, Journal};
use super::manual::ManualEvents;
use super::{EventKind, EventMessage, ManualEventError, Message};
use crate::broadcast::{Broadcast, OverflowPolicy};
use crate::regions::RegionSet;
use crate::thread::lock;

/// Messages that may be queued for `--events` or for `--on-event`.
const TEXT_QUEUE_CAPACITY: usize = 1024;
/// The limit on [`Backlog::status_messages`].
const BACKLOG_CAPACITY: usize = 64;

/// Event messages and counts. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct EventBus {
    counts: Arc<Mutex<EventCounts>>,
    pub(super) manual_events: ManualEvents,
    /// For [`Self::subscribe_to_messages`]. Its messages include JPEGs.
    full_messages: Broadcast<Arc<Message>>,
    /// For the log and the hook. Without JPEGs, a long queue takes little memory.
    text_messages: Broadcast<Arc<Message>>,
    /// Locked while a message is published or a queue is added.
    backlog: Arc<Mutex<Backlog>>,
    pub(super) journal: Journal,
    dropped_count: Arc<AtomicU64>,
}

/// What a consumer receives first, if it is added at startup, before the first event message.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// For subscribers. The log and the hook have their own.
    pub recovered_ends: Vec<EventMessage>,
    /// The recorder starts before the consumers, and may publish at once.
    status_messages: Vec<Arc<Message>>,
}

/// Current object counts, and totals since startup.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct EventCounts {
    /// Objects in view, moving or not, for every class that raises events.
    pub present: BTreeMap<String, usize>,
    /// Objects now in each zone.
    pub zones: BTreeMap<String, usize>,
    /// Objects now in each zone, for every class of `present`.
    #[serde(skip)]
    pub zone_classes: BTreeMap<String, BTreeMap<String, usize>>,
    /// Crossings of each line.
    pub lines: BTreeMap<String, CrossingCounts>,
    /// Events started.
    pub events: u64,
}

/// How often a line was crossed in each direction. In JSON it maps their names to the counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CrossingCounts {
    /// Crossings to the left.
    pub left: u64,
    /// Crossings to the right.
    pub right: u64,
    names: [String; 2],
}

impl CrossingCounts {
    /// Returns the name and the count of each direction.
    pub fn get_directions(&self) -> [(&str, u64); 2] {
        [(&self.names[0], self.left), (&self.names[1], self.right)]
    }
}

impl Serialize for CrossingCounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.get_directions())
    }
}

impl EventCounts {
    /// Lists the zones and lines of `regions`. A line keeps the counts of its name.
    pub(super) fn replace_regions(&mut self, regions: &RegionSet) {
        self.zones = regions.zones.keys().map(|name| (name.clone(), 0)).collect();
        self.zone_classes =
            regions.zones.keys().map(|name| (name.clone(), self.present.clone())).collect();
        self.zone_classes.values_mut().flat_map(BTreeMap::values_mut).for_each(|count| *count = 0);
        self.lines.retain(|name, _| regions.lines.contains_key(name));
        for (name, line) in &regions.lines {
            self.lines.entry(name.clone()).or_default().names = line.directions.clone();
        }
    }

    pub(super) fn count_change(&mut self, change: &EventKind) {
        self.events += u64::from(*change == EventKind::Start);
        if let EventKind::Line { line, direction } = change {
            let CrossingCounts { left, right, names } = self.lines.entry(line.clone()).or_default();
            *if *direction == names[0] { left } else { right } += 1;
        }
    }
}

impl Backlog {
    fn list_messages(&self, ends: Vec<EventMessage>) -> Vec<Arc<Message>> {
        let ends = ends.into_iter().map(|end| Arc::new(Message::Event(end)));
        ends.chain(self.status_messages.iter().cloned()).collect()
    }
}

impl EventBus {
    pub(super) fn for_new_camera(&self) -> Self {
        Self { counts: Arc::default(), manual_events: ManualEvents::default(), ..self.clone() }
    }

    /// Every message from now on, preceded at startup by the `end` of each event that a crash
    /// left open. While `capacity` messages are waiting, new ones are dropped and counted, except
    /// the `end` of an event whose `start` was queued. The channel disconnects after the last.
    pub fn subscribe_to_messages(&self, capacity: usize) -> Receiver<Arc<Message>> {
        let (backlog, journal) = (self.lock_backlog(), self.journal.clone());
        let record = move |message: &_| journal.record_delivery(Consumer::Subscriber, message);
        let first_messages = backlog.list_messages(backlog.recovered_ends.clone());
        first_messages.iter().for_each(|message| record(&**message));
        let limit = (capacity, OverflowPolicy::Drop);
        self.create_queue(&self.full_messages, "a subscriber", limit, first_messages, record)
    }

    /// Starts an event of `seconds` on this camera at its next examined frame, and returns the id
    /// without blocking. If a manual event with this `label` is open, it is extended instead.
    pub fn start_manual_event(&self, label: &str, seconds: f64) -> Result<i64, ManualEventError> {
        self.manual_events.request_event(label, seconds)
    }

    /// Returns the current counts.
    pub fn get_counts(&self) -> EventCounts {
        self.lock_counts().clone()
    }

    /// The number of event messages dropped since the start, summed over all consumers.
    pub fn get_dropped_message_count(&self) -> u64 {
        self.dropped_count.load(Relaxed)
    }

    pub(super) fn lock_counts(&self) -> MutexGuard<'_, EventCounts> {
        lock(&self.counts)
    }

    pub(super) fn count_dropped_messages(&self, message_count: u64) {
        self.dropped_count.fetch_add(message_count, Relaxed);
    }

    /// Returns a queue of the recovered `ends` and of every later message, without JPEGs.
    pub(super) fn subscribe_to_text(
        &self,
        name: &'static str,
        policy: OverflowPolicy,
        ends: Vec<EventMessage>,
    ) -> Receiver<Arc<Message>> {
        let (backlog, limit) = (self.lock_backlog(), (TEXT_QUEUE_CAPACITY, policy));
        self.create_queue(&self.text_messages, name, limit, backlog.list_messages(ends), |_| ())
    }

    /// Returns a queue of `first_messages` and then of those of `source`, which never separates an
    /// `end` from its `start` and drops no health message. `name` appears in the log.
    fn create_queue(
        &self,
        source: &Broadcast<Arc<Message>>,
        name: &'static str,
        (capacity, policy): (usize, OverflowPolicy),
        first_messages: Vec<Arc<Message>>,
        on_queued: impl Fn(&Message) + Send + 'static,
    ) -> Receiver<Arc<Message>> {
        let may_drop = policy == OverflowPolicy::Drop;
        let (sender, receiver) =
            if may_drop { unbounded() } else { bounded(capacity + first_messages.len()) };
        first_messages.into_iter().for_each(|it| sender.send(it).expect("the receiver exists"));
        let dropped_count = Arc::clone(&self.dropped_count);
        let (mut dropped_ids, mut is_behind) = (HashSet::new(), false);
        source.subscribe_with(move |message| {
            is_behind &= !sender.is_empty();
            let is_full = may_drop && sender.len() >= capacity;
            let is_dropped = match &**message {
                Message::Event(EventMessage { kind: EventKind::End, id, .. }) => {
                    dropped_ids.remove(id)
                }
                Message::Event(EventMessage { kind, id, .. }) => {
                    dropped_ids.extend((is_full && *kind == EventKind::Start).then_some(*id));
                    is_full || dropped_ids.contains(id)
                }
                Message::Health(_) => false,
                Message::Recording(_) => is_full,
            };
            if !is_dropped {
                return sender.send(Arc::clone(message)).inspect(|()| on_queued(message)).is_ok();
            }
            dropped_count.fetch_add(1, Relaxed);
            if !std::mem::replace(&mut is_behind, true) {
                tracing::warn!("the queue of {name} is full; dropping event messages");
            }
            true
        });
        receiver
    }

    pub(super) fn lock_backlog(&self) -> MutexGuard<'_, Backlog> {
        lock(&self.backlog)
    }

    /// Queues `message` for every consumer. Under `OverflowPolicy::Drop` it never blocks.
    pub(crate) fn publish(&self, message: Message) {
        let (mut backlog, message) = (self.lock_backlog(), Arc::new(message));
        let text_message = if let Message::Event(event) = &*message {
            *backlog = Backlog::default();
            Arc::new(Message::Event(EventMessage { jpeg: None, ..event.clone() }))
        } else {
            if backlog.status_messages.len() < BACKLOG_CAPACITY {
                backlog.status_messages.push(Arc::clone(&message));
            }
            Arc::clone(&message)
        };
        self.full_messages.publish(&message);
        self.text_messages.publish(&text_message);
    }

    pub(super) fn needs_jpegs(&self) -> bool {
        self.full_messages.has_subscribers()
    }

    pub(super) fn close(&self) {
        *self.lock_backlog() = Backlog::default();
        self.full_messages.close();
        self.text_messages.close();
    }
}
