//! Prints a live camera's tracked boxes on standard output.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{TrySendError, bounded};

use super::LineBroadcast;
use crate::thread::{Shutdown, ThreadHandle};

/// Lines that wait for a slow reader. Further ones are dropped.
const QUEUE_CAPACITY: usize = 256;
/// How long a stop waits for the reader.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Writes from its own thread, so that a slow reader stalls no camera.
#[derive(Debug)]
pub(super) struct LinePrinter(ThreadHandle<()>);

impl LinePrinter {
    /// Requests `shutdown` once standard output cannot be written, as when its reader exits.
    pub fn start(lines: &LineBroadcast, shutdown: Shutdown) -> Self {
        let (sender, receiver) = bounded::<Arc<[u8]>>(QUEUE_CAPACITY);
        let mut has_dropped_line = false;
        lines.subscribe_with(move |line| {
            if let Some(Err(TrySendError::Full(_))) = line.clone().map(|it| sender.try_send(it))
                && !std::mem::replace(&mut has_dropped_line, true)
            {
                tracing::warn!(
                    "standard output is read too slowly, so some frames are not printed"
                );
            }
            true
        });
        Self(ThreadHandle::spawn("json", move || {
            if let Err(error) = receiver.iter().try_for_each(|line| io::stdout().write_all(&line)) {
                tracing::warn!("stopping, since standard output cannot be written: {error}");
                shutdown.request();
            }
        }))
    }

    /// The broadcast must already be closed.
    pub fn finish(self) {
        let _ = self.0.join_until(Some(Instant::now() + FLUSH_TIMEOUT));
    }
}
