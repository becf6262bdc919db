//! Starts the threads that deliver events, recovers the `end` messages that a crash prevented, and
//! stops the threads in order.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::dispatch::{DispatchContext, DispatchSender};
use super::exec_hook::ExecHook;
use super::journal::{Consumer, Journal, warn_unwritable};
use super::store::EventStore;
use super::{EventBus, EventKind, EventMessage, json_log};
use crate::broadcast::OverflowPolicy;
use crate::permissions::get_file_options;
use crate::thread::{JoinError, ThreadHandle};

/// At the end of a live run, the hook gets its queued messages in order for this long.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(8);
/// The end of a live run waits this long for all consumers.
const STOP_TIMEOUT: Duration = Duration::from_secs(11);
/// It then waits this long for the journal's last write.
const JOURNAL_TIMEOUT: Duration = Duration::from_secs(1);

type DeliveryThread = ThreadHandle<io::Result<()>>;

/// The consumers of event messages, besides the subscribers of the bus.
#[derive(Clone, Debug, Default)]
pub struct EventConfig {
    /// Receives each message as a line of JSON.
    pub log: Option<EventLog>,
    /// A program to run for each message.
    pub hook: Option<PathBuf>,
    /// A directory in which open events survive a crash, and the scope: bytes that are equal for
    /// runs that continue each other.
    pub journal: Option<(PathBuf, Vec<u8>)>,
}

/// Where lines of JSON are written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventLog {
    /// Standard output.
    Stdout,
    /// A file, which is appended to.
    File(PathBuf),
}

/// Why event messages cannot be delivered.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum EventError {
    #[error("cannot write events to {}: {cause}; choose another file with --events", .path.display())]
    OpenLog { path: PathBuf, cause: io::Error },
    #[error("cannot deliver events: {0}")]
    Delivery(io::Error),
}

/// The threads that deliver events.
#[derive(Debug)]
pub struct EventDispatcher {
    context: DispatchContext,
    dispatch_thread: DeliveryThread,
    consumer_threads: Vec<DeliveryThread>,
    bus_guard: BusGuard,
    journal_thread: Option<DeliveryThread>,
    drain_deadline: Arc<OnceLock<Instant>>,
}

/// Closes the bus when it is dropped, so that the consumers finish.
#[derive(Debug)]
struct BusGuard(EventBus);

impl Drop for BusGuard {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl EventDispatcher {
    /// Starts the dispatcher and the consumers of `config`, and returns the dispatcher's queue too.
    pub fn start(
        config: EventConfig,
        overflow_policy: OverflowPolicy,
    ) -> Result<(Self, DispatchSender), EventError> {
        Self::start_with_bus(config, EventBus::default(), None, overflow_policy)
    }

    /// Like [`Self::start`], on a `bus` that may already have publishers, and persists each event
    /// in `store` before it is published.
    pub(crate) fn start_with_bus(
        config: EventConfig,
        bus: EventBus,
        store: Option<Arc<dyn EventStore>>,
        overflow_policy: OverflowPolicy,
    ) -> Result<(Self, DispatchSender), EventError> {
        let event_ids = store.as_ref().map(|store| store.get_event_ids()).unwrap_or_default();
        let context = DispatchContext { bus: bus.clone(), event_ids, store, overflow_policy };
        let (dispatch, dispatch_thread) = DispatchSender::start(context.clone());
        let mut dispatcher = Self {
            context,
            dispatch_thread,
            consumer_threads: Vec::new(),
            bus_guard: BusGuard(bus),
            journal_thread: None,
            drain_deadline: Arc::default(),
        };
        if let Some((directory, scope)) = config.journal
            && let Err(error) = dispatcher.open_journal(&directory, &scope)
        {
            warn_unwritable(&directory, &error);
        }
        match config.log {
            Some(EventLog::Stdout) => dispatcher.start_stream_log(io::stdout()),
            Some(EventLog::File(path)) => {
                let result = dispatcher.start_file_log(&path);
                result.map_err(|cause| EventError::OpenLog { path, cause })?;
            }
            None => {}
        }
        config.hook.into_iter().for_each(|program| dispatcher.start_hook(program));
        Ok((dispatcher, dispatch))
    }

    /// A handle for subscribing to messages and reading counts.
    pub fn bus(&self) -> EventBus {
        self.context.bus.clone()
    }

    /// Persists the open events in `directory`. Consumers that are added afterwards first receive
    /// the `end` of each event that a crashed run with the same `scope` left open.
    pub(super) fn open_journal(&mut self, directory: &Path, scope: &[u8]) -> io::Result<()> {
        self.journal_thread = Some(self.context.bus.journal.open(directory, scope)?);
        self.context.bus.lock_backlog().recovered_ends = self.recover_ends(Consumer::Subscriber);
        Ok(())
    }

    /// Writes each message to `output` as a line of JSON.
    pub(super) fn start_stream_log(&mut self, output: impl Write + Send + 'static) {
        self.start_log(output, self.recover_ends(Consumer::Stream), self.bus().journal);
    }

    /// Appends each message to `path`. Ids continue after those in the file, and events that are
    /// open in it get their `end` first.
    pub(super) fn start_file_log(&mut self, path: &Path) -> io::Result<()> {
        let mut file = get_file_options().create(true).append(true).open(path)?;
        if file.metadata()?.is_file() {
            let open_events = json_log::resume_file(&mut file, path, &self.context.event_ids)?;
            let ends = open_events.into_values().map(|last| self.create_end(last));
            self.start_log(file, ends.collect(), Journal::default());
        } else {
            self.start_stream_log(file);
        }
        Ok(())
    }

    /// Runs `program` for each message, one at a time, with the message on its standard input.
    pub(super) fn start_hook(&mut self, program: PathBuf) {
        let ends = self.recover_ends(Consumer::Hook);
        let (bus, policy) = (self.bus(), self.context.overflow_policy);
        let messages = bus.subscribe_to_text("the --on-event program", policy, ends);
        let hook = ExecHook { program, bus, drain_deadline: Arc::clone(&self.drain_deadline) };
        self.consumer_threads.push(ThreadHandle::spawn("on-event", move || {
            hook.deliver_messages(&messages);
            Ok(())
        }));
    }

    /// Delivers the last messages. Every `DispatchSender` must have been dropped.
    pub fn finish(self) -> Result<(), EventError> {
        self.finish_with(|| ()).0
    }

    /// Like [`Self::finish`]. It calls `finish_store` once every event is stored, and delivers the
    /// messages that this publishes too.
    pub(crate) fn finish_with<T>(
        self,
        finish_store: impl FnOnce() -> T,
    ) -> (Result<(), EventError>, T) {
        let DispatchContext { bus, store, overflow_policy, .. } = self.context;
        let start = store.map_or_else(Instant::now, |store| store.begin_shutdown());
        let deadline = (overflow_policy == OverflowPolicy::Drop).then(|| {
            self.drain_deadline.get_or_init(|| start + DRAIN_TIMEOUT);
            start + STOP_TIMEOUT
        });
        let mut results = vec![join_thread(self.dispatch_thread, deadline)];
        let store_result = finish_store();
        drop(self.bus_guard);
        results.extend(self.consumer_threads.into_iter().map(|it| join_thread(it, deadline)));
        bus.journal.close();
        let deadline = Some(Instant::now() + JOURNAL_TIMEOUT);
        results.extend(self.journal_thread.map(|thread| join_thread(thread, deadline)));
        let result = results.into_iter().collect::<io::Result<()>>();
        (result.map_err(EventError::Delivery), store_result)
    }

    fn start_log(
        &mut self,
        output: impl Write + Send + 'static,
        recovered_ends: Vec<EventMessage>,
        journal: Journal,
    ) {
        let (bus, policy) = (self.bus(), self.context.overflow_policy);
        let messages = bus.subscribe_to_text("the reader of --events", policy, recovered_ends);
        self.consumer_threads.push(ThreadHandle::spawn("event log", move || {
            json_log::write_messages(&messages, output, &journal, &bus, policy)
        }));
    }

    fn recover_ends(&self, consumer: Consumer) -> Vec<EventMessage> {
        let open_events = self.context.bus.journal.list_open_events(consumer);
        open_events.iter().for_each(|last| self.context.event_ids.skip_past(last.id));
        open_events.into_iter().map(|last| self.create_end(last)).collect()
    }

    /// Builds an `end` from an event's `last` message, or from its stored row, which is newer.
    fn create_end(&self, last: EventMessage) -> EventMessage {
        let stored = self.context.store.as_ref().and_then(|store| store.find_stored_event(last.id));
        // A different directory or an `--events` file of another run may have the same id.
        let is_same_event = |start: jiff::Timestamp| {
            (last.time.duration_since(start).as_secs_f64() - last.duration).abs() < 0.01
        };
        let Some(stored) = stored.filter(|stored| is_same_event(stored.start)) else {
            return EventMessage { kind: EventKind::End, ..last };
        };
        EventMessage {
            kind: EventKind::End,
            score: stored.score as f32,
            time: stored.end.unwrap_or(last.time),
            duration: stored.duration,
            zones: stored.zones,
            bounds: stored.bounds,
            snapshot: stored.snapshot,
            clip: stored.clip,
            ..last
        }
    }
}

/// A panic is an error. A timeout is only logged, since the next run recovers the open events.
fn join_thread(thread: DeliveryThread, deadline: Option<Instant>) -> io::Result<()> {
    thread.join_until(deadline).unwrap_or_else(|error| match error {
        JoinError::Panic(_) => Err(io::Error::other(error)),
        JoinError::Timeout(_) => {
            tracing::warn!("{error}");
            Ok(())
        }
    })
}
