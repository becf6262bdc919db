//! A named thread that can be joined with a deadline, and synchronization helpers.

mod shutdown;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crossbeam_channel::{Receiver, RecvTimeoutError};
pub use shutdown::Shutdown;

/// Why [`ThreadHandle::join_until`] has no result. Each variant holds the thread's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JoinError {
    /// The thread is still running, for example blocked on a disk or a pipe.
    #[error("the {0} thread did not stop before its deadline")]
    Timeout(&'static str),
    /// The thread panicked.
    #[error("the {0} thread panicked; please report the message above")]
    Panic(&'static str),
}

/// A running thread. Dropping the handle detaches it.
#[derive(Debug)]
pub struct ThreadHandle<T> {
    name: &'static str,
    result: Receiver<T>,
}

impl<T: Send + 'static> ThreadHandle<T> {
    /// Runs `work` on a new thread called `name`.
    pub fn spawn(name: &'static str, work: impl FnOnce() -> T + Send + 'static) -> Self {
        let (sender, result) = crossbeam_channel::bounded(1);
        let builder = std::thread::Builder::new().name(name.to_owned());
        builder.spawn(move || sender.send(work()).ok()).expect("the system can start a thread");
        Self { name, result }
    }

    /// Whether the thread has returned a result.
    pub fn is_finished(&self) -> bool {
        !self.result.is_empty()
    }

    /// Waits for the result until `deadline`, or indefinitely without one.
    pub fn join_until(self, deadline: Option<Instant>) -> Result<T, JoinError> {
        let received = match deadline {
            Some(deadline) => self.result.recv_deadline(deadline),
            None => self.result.recv().map_err(RecvTimeoutError::from),
        };
        received.map_err(|error| match error {
            RecvTimeoutError::Timeout => JoinError::Timeout(self.name),
            RecvTimeoutError::Disconnected => JoinError::Panic(self.name),
        })
    }
}

/// Locks `mutex`, and ignores poisoning: a panic is reported when its thread is joined.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn join_distinguishes_result_timeout_and_panic() {
        assert_eq!(ThreadHandle::spawn("sum", || 7).join_until(None), Ok(7));

        let (_sender, receiver) = crossbeam_channel::bounded::<()>(0);
        let blocked = ThreadHandle::spawn("blocked", move || receiver.recv());
        assert_eq!(blocked.join_until(Some(Instant::now())), Err(JoinError::Timeout("blocked")));

        let failing = ThreadHandle::<()>::spawn("failing", || panic!("expected by the test"));
        let deadline = Instant::now() + Duration::from_secs(60);
        assert_eq!(failing.join_until(Some(deadline)), Err(JoinError::Panic("failing")));
    }
}
