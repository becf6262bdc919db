//! Passes received data to a GStreamer decoder.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use gio::prelude::*;
use gstreamer as gst;
use gstreamer_app::AppSrc;

use crate::codec::gst_pipeline::{BASE_PLUGINS, create_element};
use crate::source::SourceError;
use crate::source::timing::POLL_INTERVAL;
use crate::thread::lock;
use crate::time::MonotonicTime;

const MAX_QUEUED_BYTES: u64 = 16 << 20;

/// How the data of a feed arrives.
#[derive(Clone, Copy)]
pub(super) enum FeedKind {
    /// Live, one frame at a time.
    Frames,
    /// Live, in fragments that may be seconds long.
    Fragments,
    /// Faster than it plays, and its end is no error.
    File,
}

/// The queue in front of a decoder. Clones share it.
#[derive(Clone)]
pub(super) struct Feed {
    pub source: AppSrc,
    /// The arrival time of each queued buffer, oldest first.
    arrivals: Arc<Mutex<VecDeque<MonotonicTime>>>,
}

impl Feed {
    /// Without caps on its `source`, the decoder detects the format.
    pub fn new() -> Result<Self, SourceError> {
        let source: AppSrc =
            create_element("appsrc", BASE_PLUGINS)?.downcast().expect("it is an appsrc");
        source.set_max_bytes(MAX_QUEUED_BYTES);
        Ok(Self { source, arrivals: Arc::default() })
    }

    /// Waits while the queue is full, until `cancellable` is canceled.
    pub fn push_data(&self, data: Vec<u8>, pts: Option<Duration>, cancellable: &gio::Cancellable) {
        while self.source.current_level_bytes() > MAX_QUEUED_BYTES && !cancellable.is_cancelled() {
            std::thread::sleep(POLL_INTERVAL);
        }
        let mut buffer = gst::Buffer::from_mut_slice(data);
        buffer.make_mut().set_pts(pts.and_then(|pts| gst::ClockTime::try_from(pts).ok()));
        let mut arrivals = self.lock_arrivals();
        arrivals.push_back(MonotonicTime::now());
        // This fails only once the decoder is stopping.
        let _ = self.source.push_buffer(buffer);
    }

    /// How long the oldest queued buffer has waited for the decoder.
    pub fn get_backlog(&self) -> Duration {
        self.lock_arrivals().front().map_or(Duration::ZERO, |arrival| arrival.elapsed())
    }

    fn lock_arrivals(&self) -> MutexGuard<'_, VecDeque<MonotonicTime>> {
        let mut arrivals = lock(&self.arrivals);
        let queued_count = self.source.current_level_buffers() as usize;
        let consumed_count = arrivals.len().saturating_sub(queued_count);
        arrivals.drain(..consumed_count);
        arrivals
    }
}
