//! The bounded queue of messages that wait for a server. MQTT also uses it.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use pisight_pipeline::event::{EventKind, Message};

#[derive(Debug)]
pub struct QueuedMessage<T> {
    /// The id and the type, if it is an event message.
    pub event: Option<(i64, EventKind)>,
    pub payload: T,
}

/// Drops a `start` only together with its `end`, and an `end` only together with its `start`.
#[derive(Debug)]
pub struct MessageQueue<T> {
    messages: VecDeque<QueuedMessage<T>>,
    capacity: usize,
}

impl<T> QueuedMessage<T> {
    /// `payload` is the form in which `message` is sent.
    pub fn new(message: &Message, payload: T) -> Self {
        Self { event: message.as_event().map(|event| (event.id, event.kind.clone())), payload }
    }
}

impl<T> MessageQueue<T> {
    pub fn new(capacity: usize) -> Self {
        Self { messages: VecDeque::new(), capacity }
    }

    /// Appends `message`, and returns the number of messages that were dropped for it.
    ///
    /// Above `capacity` it drops the oldest event whose `start` and `end` are both queued, or else
    /// the oldest message of another type. If there is neither it grows, by at most one message
    /// for each event that is open now or was open at the last [`Self::pop_message`].
    pub fn push_message(&mut self, message: QueuedMessage<T>) -> usize {
        self.messages.push_back(message);
        let previous_length = self.messages.len();
        if previous_length > self.capacity {
            let is_update = |it: &QueuedMessage<T>| {
                !matches!(it.event, Some((_, EventKind::Start | EventKind::End)))
            };
            if let Some(event_id) = self.find_oldest_complete_event() {
                self.messages
                    .retain(|message| !matches!(message.event, Some((id, _)) if id == event_id));
            } else if let Some(index) = self.messages.iter().position(is_update) {
                self.messages.remove(index);
            }
        }
        previous_length - self.messages.len()
    }

    /// Removes the oldest message. If it is a `start`, its `end` can no longer be dropped.
    pub fn pop_message(&mut self) -> Option<QueuedMessage<T>> {
        self.messages.pop_front()
    }

    fn find_oldest_complete_event(&self) -> Option<i64> {
        let list_ids = |kind: EventKind| {
            let events = self.messages.iter().filter_map(|message| message.event.as_ref());
            events.filter(move |event| event.1 == kind).map(|event| event.0)
        };
        let ended_ids: HashSet<_> = list_ids(EventKind::End).collect();
        list_ids(EventKind::Start).find(|id| ended_ids.contains(id))
    }
}

/// Discards the signals on a queue's `wakeup` for up to `timeout`, and returns whether it has
/// disconnected.
pub fn wait_for_disconnection(wakeup: &Receiver<()>, timeout: Duration) -> bool {
    let deadline = Instant::now() + timeout;
    loop {
        if let Err(error) = wakeup.recv_deadline(deadline) {
            return error.is_disconnected();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overflow_never_separates_start_from_end() {
        let (mut random, mut queue) = (fastrand::Rng::with_seed(1), MessageQueue::new(8));
        let (mut open_ids, mut published) = (Vec::new(), Vec::new());
        let (mut pushed_count, mut dropped_count) = (0, 0);
        for step in 0.. {
            let index = random.usize(..open_ids.len().max(1));
            let (event_id, kind) = match random.u8(..3) {
                _ if step >= 5000 && open_ids.is_empty() => break,
                choice
                    if step < 5000 && open_ids.len() < 12 && choice == 0 || open_ids.is_empty() =>
                {
                    open_ids.push(step);
                    (step, EventKind::Start)
                }
                1 => (open_ids[index], EventKind::Zone { zone: String::new() }),
                _ => (open_ids.swap_remove(index), EventKind::End),
            };
            pushed_count += 1;
            dropped_count +=
                queue.push_message(QueuedMessage { event: Some((event_id, kind)), payload: () });
            assert!(queue.messages.len() <= 8 + 2 * 12);
            // The broker is connected for 20 of every 200 steps.
            if step % 200 < 20 {
                published.extend([queue.pop_message(), queue.pop_message()].into_iter().flatten());
            }
        }
        published.extend(std::iter::from_fn(|| queue.pop_message()));

        assert!(dropped_count > 1000 && published.len() > 500);
        assert_eq!(published.len() + dropped_count, pushed_count);
        let mut started_ids = HashSet::new();
        for (event_id, kind) in published.into_iter().filter_map(|message| message.event) {
            assert!(match kind {
                EventKind::Start => started_ids.insert(event_id),
                EventKind::End => started_ids.remove(&event_id),
                _ => started_ids.contains(&event_id),
            });
        }
        assert_eq!(started_ids, HashSet::new());
    }
}
