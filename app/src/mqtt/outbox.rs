//! Moves event messages from the bus into the queue, on a thread that does no network I/O.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crossbeam_channel::{Receiver, Sender};
use pisight_pipeline::event::{EventKind, Message};
use pisight_pipeline::thread::Shutdown;

use super::status::MqttStatus;
use crate::alert::queue::{MessageQueue, QueuedMessage};

const MAX_QUEUED_MESSAGES: usize = 1000;

/// The messages and the snapshots that are not yet published. Clones share them.
#[derive(Clone)]
pub(super) struct Outbox {
    contents: Arc<Mutex<Contents>>,
    status: MqttStatus,
}

struct Contents {
    /// Without their JPEGs.
    queue: MessageQueue<Message>,
    /// The JPEG of each camera's latest event.
    snapshots: HashMap<String, Arc<[u8]>>,
}

impl Outbox {
    pub fn new(status: MqttStatus) -> Self {
        let contents =
            Contents { queue: MessageQueue::new(MAX_QUEUED_MESSAGES), snapshots: HashMap::new() };
        Self { contents: Arc::new(Mutex::new(contents)), status }
    }

    /// Queues `messages` until `stop`, and signals each on `wakeup`. That channel disconnects only
    /// after the last message is queued.
    pub fn collect_messages(
        &self,
        messages: &Receiver<Arc<Message>>,
        stop: &Shutdown,
        wakeup: Sender<()>,
    ) {
        loop {
            let message = crossbeam_channel::select_biased! {
                recv(messages) -> message => message.ok(),
                recv(stop.receiver()) -> _ => None,
            };
            let Some(message) = message else { break };
            self.push_message(&message);
            let _ = wakeup.try_send(());
        }
        let _ = stop.receiver().recv();
    }

    pub fn pop_message(&self) -> Option<Message> {
        self.lock_contents().queue.pop_message().map(|message| message.payload)
    }

    pub fn take_snapshot(&self, camera: &str) -> Option<Arc<[u8]>> {
        self.lock_contents().snapshots.remove(camera)
    }

    fn push_message(&self, message: &Message) {
        let (mut payload, mut contents) = (message.clone(), self.lock_contents());
        if let Message::Event(event) = &mut payload
            && let Some(jpeg) = event.jpeg.take()
            && matches!(event.kind, EventKind::Start | EventKind::End)
        {
            contents.snapshots.insert(event.camera.clone(), jpeg);
        }
        let dropped_count = contents.queue.push_message(QueuedMessage::new(message, payload));
        let mut state = self.status.lock_state();
        state.queued_message_count = state.queued_message_count + 1 - dropped_count;
        state.dropped_message_count += dropped_count as u64;
    }

    fn lock_contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
