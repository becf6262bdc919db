//! A cancellation token, which any thread can trigger and every thread can wait for.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError};

use super::lock;

/// Clones share one request.
#[derive(Clone, Debug)]
pub struct Shutdown {
    state: Arc<State>,
    receiver: Receiver<Infallible>,
}

/// `None` once the shutdown is requested.
type State = Mutex<Option<Pending>>;

#[derive(Debug)]
struct Pending {
    _sender: Sender<Infallible>,
    children: Vec<Weak<State>>,
}

impl Default for Shutdown {
    fn default() -> Self {
        let (_sender, receiver) = crossbeam_channel::bounded(1);
        let pending = Pending { _sender, children: Vec::new() };
        Self { state: Arc::new(Mutex::new(Some(pending))), receiver }
    }
}

impl Shutdown {
    /// Returns a token that is requested when this one is, and can also be requested alone.
    pub fn create_child(&self) -> Self {
        let child = Self::default();
        match &mut *lock(&self.state) {
            Some(pending) => pending.children.push(Arc::downgrade(&child.state)),
            None => child.request(),
        }
        child
    }

    /// Requests the shutdown of this token and its children.
    pub fn request(&self) {
        request_shutdown(&self.state);
    }

    /// Whether the shutdown has been requested.
    pub fn is_requested(&self) -> bool {
        self.receiver.try_recv() == Err(TryRecvError::Disconnected)
    }

    /// Sleeps until the request or the end of `timeout`, and returns whether it was the request.
    pub fn wait(&self, timeout: Duration) -> bool {
        self.receiver.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected)
    }

    /// A channel that disconnects on the request, for `select!`.
    pub fn receiver(&self) -> &Receiver<Infallible> {
        &self.receiver
    }
}

fn request_shutdown(state: &State) {
    let children = lock(state).take().into_iter().flat_map(|pending| pending.children);
    children.filter_map(|child| child.upgrade()).for_each(|child| request_shutdown(&child));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn request_reaches_children_but_not_parent_or_siblings() {
        let parent = Shutdown::default();
        let (first, second) = (parent.create_child(), parent.create_child());
        first.request();
        assert!(first.is_requested() && !second.is_requested() && !parent.is_requested());
        parent.request();
        assert!(second.is_requested() && parent.create_child().is_requested());
    }
}
