//! Selects the video around events.

use std::collections::VecDeque;
use std::time::Duration;

use super::sample::VideoSample;
use crate::time::MonotonicTime;

/// Buffers samples until it is known whether they belong to an event. It selects whole GOPs, so a
/// clip is up to a second longer at each end.
#[derive(Debug, Default)]
pub struct ClipSelector {
    buffer: VecDeque<VideoSample>,
    /// Whether the last keyframe taken from `buffer` was recorded.
    is_recording: bool,
}

#[derive(Debug)]
pub enum ClipAction {
    Record(VideoSample),
    /// Samples were discarded here, which ends the clip.
    EndClip,
}

impl ClipSelector {
    pub fn push_sample(&mut self, sample: VideoSample) {
        self.buffer.push_back(sample);
    }

    /// Returns the next decided action. `overlaps_event` tests a time range, and `max_lookback` is
    /// how far before the latest sample a new event can still start.
    pub fn next_action(
        &mut self,
        max_lookback: Duration,
        overlaps_event: impl Fn(MonotonicTime, MonotonicTime) -> bool,
    ) -> Option<ClipAction> {
        let (first, latest) = (self.buffer.front()?, self.buffer.back()?.time);
        if self.is_recording && !first.is_keyframe() {
            return self.buffer.pop_front().map(ClipAction::Record);
        }
        let next_keyframe = (1..self.buffer.len()).find(|&index| self.buffer[index].is_keyframe());
        let end = next_keyframe.map_or(latest, |index| self.buffer[index].time);
        self.is_recording = overlaps_event(first.time, end);
        if self.is_recording {
            return self.buffer.pop_front().map(ClipAction::Record);
        }
        let discard_count =
            next_keyframe.filter(|_| latest - end > max_lookback || overlaps_event(end, latest))?;
        self.buffer.drain(..discard_count);
        Some(ClipAction::EndClip)
    }
}
