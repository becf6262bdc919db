//! One encoded stream, shared by RTSP clients, the recorder and video files.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crossbeam_channel::{Receiver, TrySendError};
use gstreamer as gst;

use super::nal::VideoCodec;
use crate::broadcast::{Broadcast, OverflowPolicy};
use crate::frame::FrameMetadata;
use crate::thread::lock;

/// One encoded frame. A stream is in decoding order.
#[derive(Clone, Debug)]
pub struct AccessUnit {
    /// Annex B, with the parameter sets before every keyframe. It carries no timestamps.
    pub data: gst::Buffer,
    /// Describes `data`. It changes only at a keyframe.
    pub caps: gst::Caps,
    /// The codec of `data`.
    pub codec: VideoCodec,
    /// Whether `data` is a camera's own. Only then can it be or refer to a B-frame.
    pub is_passthrough: bool,
    /// The frame's width, rounded down to even.
    pub width: usize,
    /// The frame's height, rounded down to even.
    pub height: usize,
    /// The decoding time. It increases, except at a keyframe after a reconnection or a change of
    /// `is_passthrough`.
    pub time: Duration,
    /// The metadata of the source frame, whose time is the presentation time.
    pub metadata: FrameMetadata,
    /// Whether decoding can begin here.
    pub is_keyframe: bool,
    /// Whether this subscriber missed the units before this keyframe.
    pub is_discontinuous: bool,
}

/// The encoder's output, or a camera's own packets. The encoder is idle during passthrough, and
/// while there are no subscribers.
#[derive(Clone, Debug)]
pub struct EncodedVideo {
    packets: Broadcast<AccessUnit>,
    pub(super) overflow_policy: OverflowPolicy,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    is_passthrough: bool,
    /// That of the current producer, from its first keyframe on.
    codec: Option<VideoCodec>,
    is_keyframe_requested: bool,
    /// Why the main stream is down.
    error: Option<String>,
}

/// The result of offering a packet to a subscriber.
pub(crate) enum SendResult {
    Accepted,
    /// The subscriber is offered nothing until the next keyframe.
    Full,
    Disconnected,
}

impl EncodedVideo {
    pub(crate) fn new(overflow_policy: OverflowPolicy) -> Self {
        Self { packets: Broadcast::default(), overflow_policy, state: Arc::default() }
    }

    /// Returns a queue of up to `capacity` packets that begins with a keyframe, and disconnects at
    /// the end of the stream. Under [`OverflowPolicy::Drop`] an overflow skips to the next keyframe.
    pub fn subscribe(&self, capacity: usize) -> Receiver<AccessUnit> {
        let (sender, receiver) = crossbeam_channel::bounded(capacity);
        let overflow_policy = self.overflow_policy;
        self.subscribe_with(move |packet| match sender.try_send(packet) {
            Ok(()) => SendResult::Accepted,
            Err(TrySendError::Full(_)) if overflow_policy == OverflowPolicy::Drop => {
                SendResult::Full
            }
            Err(error) => sender
                .send(error.into_inner())
                .map_or(SendResult::Disconnected, |()| SendResult::Accepted),
        });
        receiver
    }

    /// Calls `offer` on the encoder's thread with each packet that the subscriber can decode.
    pub(crate) fn subscribe_with(
        &self,
        mut offer: impl FnMut(AccessUnit) -> SendResult + Send + 'static,
    ) {
        let (mut needs_keyframe, mut is_after_gap) = (true, false);
        self.packets.subscribe_with(move |packet| {
            if needs_keyframe && !packet.is_keyframe {
                return true;
            }
            let result = offer(AccessUnit { is_discontinuous: is_after_gap, ..packet.clone() });
            is_after_gap = matches!(result, SendResult::Full);
            needs_keyframe = is_after_gap;
            !matches!(result, SendResult::Disconnected)
        });
        self.lock_state().is_keyframe_requested = true;
    }

    /// Returns the codec of the next packets, or `None` before a camera's first keyframe.
    pub fn get_codec(&self) -> Option<VideoCodec> {
        let state = self.lock_state();
        if state.is_passthrough { state.codec } else { Some(VideoCodec::H264) }
    }

    /// Returns why there are no packets, while a main stream that has a substream is down.
    pub fn get_error(&self) -> Option<String> {
        self.lock_state().error.clone()
    }

    /// It is cleared by the next packet.
    pub(crate) fn set_error(&self, message: String) {
        self.lock_state().error = Some(message);
    }

    /// Whether frames must be encoded.
    pub(crate) fn needs_encoder(&self) -> bool {
        self.packets.has_subscribers() && !self.lock_state().is_passthrough
    }

    /// Selects the producer. Its packets are published from its next keyframe on.
    pub(crate) fn set_passthrough(&self, is_passthrough: bool) {
        let mut state = self.lock_state();
        if state.is_passthrough != is_passthrough {
            *state = State { is_passthrough, is_keyframe_requested: true, ..State::default() };
        }
    }

    pub(super) fn take_keyframe_request(&self) -> bool {
        std::mem::take(&mut self.lock_state().is_keyframe_requested)
    }

    /// Publishes `packet` if it is the current producer's.
    pub(crate) fn publish(&self, packet: &AccessUnit) {
        let mut state = self.lock_state();
        if packet.is_passthrough == state.is_passthrough
            && (packet.is_keyframe || state.codec.is_some())
        {
            (state.codec, state.error) = (Some(packet.codec), None);
            // The lock orders the two producers. A subscriber that may block has only one, and its
            // wait must not hold up the caller of `needs_encoder`.
            let _guard = (self.overflow_policy == OverflowPolicy::Drop).then_some(state);
            self.packets.publish(packet);
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn close(&self) {
        self.packets.close();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalled_subscriber_resumes_at_keyframe_without_affecting_others() {
        gst::init().unwrap();
        let video = EncodedVideo::new(OverflowPolicy::Drop);
        let (stalled, active) = (video.subscribe(2), video.subscribe(100));
        let publish = |seconds: std::ops::Range<u64>| {
            for second in seconds {
                video.publish(&AccessUnit {
                    data: gst::Buffer::new(),
                    caps: gst::Caps::new_any(),
                    codec: VideoCodec::H264,
                    is_passthrough: false,
                    width: 2,
                    height: 2,
                    time: Duration::from_secs(second),
                    metadata: FrameMetadata::default(),
                    is_keyframe: second % 10 == 0,
                    is_discontinuous: false,
                });
            }
        };
        let drain_packets = |subscription: &Receiver<AccessUnit>| -> Vec<_> {
            let units = subscription.try_iter();
            units.map(|unit| (unit.time.as_secs(), unit.is_discontinuous)).collect()
        };
        publish(8..15);
        assert_eq!(drain_packets(&stalled), [(10, false), (11, false)]);
        publish(15..22);
        assert_eq!(drain_packets(&stalled), [(20, true), (21, false)]);
        assert_eq!(
            drain_packets(&active),
            (10..22).map(|second| (second, false)).collect::<Vec<_>>()
        );

        drop((stalled, active));
        publish(22..23);
        assert!(!video.needs_encoder());
    }
}
