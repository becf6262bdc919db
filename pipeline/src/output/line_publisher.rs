//! Serializes a live camera's tracked boxes once, for standard output and the web server.

use std::sync::Arc;

use super::FrameLine;
use crate::broadcast::Broadcast;
use crate::frame::{Frame, FrameMetadata};
use crate::geometry::TrackedBox;
use crate::time::MonotonicTime;

/// A [`FrameLine`] with its line break for each frame, or `None` while there is no signal.
pub type LineBroadcast = Broadcast<Option<Arc<[u8]>>>;

#[derive(Debug)]
pub(super) struct LinePublisher {
    pub source: String,
    pub lines: LineBroadcast,
    names: Vec<String>,
    /// The time of the first frame, from which the lines count.
    start_time: Option<MonotonicTime>,
}

impl LinePublisher {
    /// `names` are the model's class names.
    pub fn new(names: Vec<String>) -> Self {
        Self { source: String::new(), lines: LineBroadcast::default(), names, start_time: None }
    }

    /// Does no work while there is no subscriber.
    pub fn publish_frame(&mut self, frame: &Frame, boxes: &[TrackedBox]) {
        if frame.metadata.no_signal {
            // Removes the subscribers that have disconnected.
            return self.lines.publish(&None);
        }
        let start_time = *self.start_time.get_or_insert(frame.metadata.time);
        if !self.lines.has_subscribers() {
            return;
        }
        let time = MonotonicTime(frame.metadata.time - start_time);
        let (metadata, size) =
            (&FrameMetadata { time, ..frame.metadata }, (frame.width(), frame.height()));
        let mut line = Vec::new();
        FrameLine { source: &self.source, names: &self.names, metadata, size, boxes }
            .write_json(&mut line);
        line.push(b'\n');
        self.lines.publish(&Some(line.into()));
    }
}
