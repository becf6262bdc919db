//! A publish-subscribe channel in which each subscriber has its own queue.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, bounded};

use crate::thread::lock;

/// What a producer does when a consumer's queue is full. This is the only difference between live
/// and lossless operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OverflowPolicy {
    /// Drop an item, so that a live source never waits.
    Drop,
    /// Wait, so that nothing is lost.
    Block,
}

/// The receiving end of [`Broadcast::subscribe_latest`].
pub type Subscription<T> = Arc<Receiver<T>>;

/// Returns false to unsubscribe.
type Subscriber<T> = Box<dyn FnMut(&T) -> bool + Send>;

/// The sending end. Clones share the subscribers.
pub struct Broadcast<T>(Arc<Shared<T>>);

struct Shared<T> {
    /// `None` once the channel is closed.
    subscribers: Mutex<Option<Vec<Subscriber<T>>>>,
    /// Readable while a blocking subscriber holds the lock.
    has_subscribers: AtomicBool,
}

impl<T> Broadcast<T> {
    /// Calls `deliver` on the publisher's thread for each item, until it returns false. It is
    /// dropped when the channel closes.
    pub fn subscribe_with(&self, deliver: impl FnMut(&T) -> bool + Send + 'static) {
        if let Some(subscribers) = &mut *lock(&self.0.subscribers) {
            subscribers.push(Box::new(deliver));
            self.0.has_subscribers.store(true, Relaxed);
        }
    }

    /// Returns a queue that holds only the newest item, and disconnects when the channel closes.
    pub fn subscribe_latest(&self) -> Subscription<T>
    where
        T: Clone + Send + 'static,
    {
        let (sender, receiver) = bounded(1);
        let subscription = Arc::new(receiver);
        let receiver = Arc::downgrade(&subscription);
        self.subscribe_with(move |item| {
            receiver.upgrade().is_some_and(|receiver| {
                let _superseded = receiver.try_recv();
                sender.try_send(item.clone()).is_ok()
            })
        });
        subscription
    }

    /// Whether any subscriber was added since, or was still connected at, the last publication.
    pub fn has_subscribers(&self) -> bool {
        self.0.has_subscribers.load(Relaxed)
    }

    /// Delivers `item` to every subscriber.
    pub fn publish(&self, item: &T) {
        if let Some(subscribers) = &mut *lock(&self.0.subscribers) {
            subscribers.retain_mut(|deliver| deliver(item));
            self.0.has_subscribers.store(!subscribers.is_empty(), Relaxed);
        }
    }

    /// Disconnects all present and future subscribers.
    pub fn close(&self) {
        lock(&self.0.subscribers).take();
    }
}

impl<T> Default for Broadcast<T> {
    fn default() -> Self {
        let subscribers = Mutex::new(Some(Vec::new()));
        Self(Arc::new(Shared { subscribers, has_subscribers: AtomicBool::new(false) }))
    }
}

impl<T> Clone for Broadcast<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Broadcast<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broadcast").field("has_subscribers", &self.has_subscribers()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latest_subscription_drops_superseded_items_and_disconnects_on_close() {
        let broadcast = Broadcast::default();
        let subscription = broadcast.subscribe_latest();
        (1..=3).for_each(|item| broadcast.publish(&item));
        broadcast.close();
        assert_eq!(Vec::from_iter(subscription.iter()), [3]);
        assert!(broadcast.subscribe_latest().recv().is_err());
    }

    #[test]
    fn dropped_subscription_is_removed() {
        let broadcast = Broadcast::default();
        drop(broadcast.subscribe_latest());
        assert!(broadcast.has_subscribers());
        broadcast.publish(&1);
        assert!(!broadcast.has_subscribers());
    }
}
