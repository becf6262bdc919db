//! The encoder's thread.

use crossbeam_channel::{Sender, TrySendError};

use super::error::CodecError;
use super::h264::H264Encoder;
use super::rate_control::RateControl;
use super::stream::EncodedVideo;
use crate::broadcast::OverflowPolicy;
use crate::frame::SharedFrame;
use crate::metrics::Stats;
use crate::thread::ThreadHandle;

/// Absorbs the codec's startup and load spikes with little latency. A blocking queue holds 1.
const LIVE_QUEUE_CAPACITY: usize = 3;

#[derive(Debug)]
pub struct EncoderThread {
    frames: Sender<SharedFrame>,
    video: EncodedVideo,
    thread: Option<ThreadHandle<Result<(), CodecError>>>,
    stats: Stats,
}

impl EncoderThread {
    pub fn start(
        rate_control: RateControl,
        overflow_policy: OverflowPolicy,
        stats: &Stats,
    ) -> Self {
        let capacity =
            if overflow_policy == OverflowPolicy::Drop { LIVE_QUEUE_CAPACITY } else { 1 };
        let (frames, queue) = crossbeam_channel::bounded(capacity);
        let video = EncodedVideo::new(overflow_policy);
        let (output, heartbeat) = (video.clone(), stats.register_heartbeat("encoder"));
        let thread = ThreadHandle::spawn("encoder", move || {
            let mut encoder = H264Encoder::new(rate_control);
            let result = queue.iter().try_for_each(|frame| {
                heartbeat.set_busy();
                output.publish(&encoder.encode_frame(frame, output.take_keyframe_request())?);
                heartbeat.set_idle();
                Ok(())
            });
            output.close();
            result
        });
        Self { frames, video, thread: Some(thread), stats: stats.clone() }
    }

    pub fn video(&self) -> &EncodedVideo {
        &self.video
    }

    /// Queues a frame, or returns the error that stopped the encoder.
    pub fn send_frame(&mut self, frame: SharedFrame) -> Result<(), CodecError> {
        let is_running = match self.frames.try_send(frame) {
            Ok(()) => true,
            Err(TrySendError::Full(_)) if self.video.overflow_policy == OverflowPolicy::Drop => {
                self.stats.count_dropped_frames(1);
                true
            }
            Err(error) => self.frames.send(error.into_inner()).is_ok(),
        };
        if is_running { Ok(()) } else { join_thread(self.thread.take()) }
    }

    /// Encodes the queued frames and closes every subscription.
    pub fn finish(self) -> Result<(), CodecError> {
        drop(self.frames);
        join_thread(self.thread)
    }
}

pub(crate) fn join_thread(
    thread: Option<ThreadHandle<Result<(), CodecError>>>,
) -> Result<(), CodecError> {
    thread.map_or(Ok(()), |thread| thread.join_until(None)?)
}
