//! The live video as fragmented MP4 with one frame in each fragment, which a browser can play.

use std::io;
use std::time::Duration;

use crossbeam_channel::TrySendError;
use mp4_atom::Codec;

use super::mp4::{encode_fragment, encode_header};
use super::sample::VideoSample;
use super::sample_entry::SampleEntry;
use crate::codec::EncodedVideo;
use crate::codec::stream::SendResult;
use crate::time::MonotonicTime;

/// A longer gap in the video is shortened, since a player would stay behind by its length.
const MAX_FRAME_DURATION: Duration = Duration::from_millis(250);

/// The next bytes of a stream.
#[derive(Debug)]
pub struct LiveFragment {
    /// The first fragment has the RFC 6381 name of the codec, and begins with the file's header.
    pub codec: Option<String>,
    /// One frame.
    pub bytes: Vec<u8>,
}

/// What a subscriber has received.
#[derive(Default)]
struct StreamState {
    format: Option<SampleEntry>,
    fragment_count: u32,
    previous_time: Option<MonotonicTime>,
    /// The end of the previous fragment on the stream's timeline, which has no gaps.
    end: Duration,
}

/// Calls `try_send` on the encoder's thread for each frame, until it reports a disconnection or the
/// video's format changes. After it reports a full queue, the stream resumes at a keyframe.
pub fn subscribe_to_fragments(
    video: &EncodedVideo,
    mut try_send: impl FnMut(LiveFragment) -> Result<(), TrySendError<()>> + Send + 'static,
) {
    let mut state = StreamState::default();
    video.subscribe_with(move |unit| {
        let sample = VideoSample::new(&unit, Vec::new());
        let Some(sample) = sample.filter(|it| it.is_keyframe() || state.format.is_some()) else {
            return SendResult::Full;
        };
        if sample.format.as_ref().zip(state.format.as_ref()).is_some_and(|(new, old)| new != old) {
            return SendResult::Disconnected;
        }
        // The next frame's time is not known yet, so each frame lasts as long as its predecessor.
        let duration = state.previous_time.map_or(sample.interval, |time| sample.time - time);
        let end = state.end + duration.clamp(Duration::from_millis(1), MAX_FRAME_DURATION);
        match state.encode_sample(&sample, end).map(&mut try_send) {
            Ok(Ok(())) => {
                (state.previous_time, state.end) = (Some(sample.time), end);
                state.fragment_count = state.fragment_count.wrapping_add(1);
                state.format = state.format.take().or(sample.format);
                SendResult::Accepted
            }
            Ok(Err(TrySendError::Full(()))) => SendResult::Full,
            _ => SendResult::Disconnected,
        }
    });
}

impl StreamState {
    fn encode_sample(&self, sample: &VideoSample, end: Duration) -> io::Result<LiveFragment> {
        let samples = std::slice::from_ref(sample);
        let bytes =
            encode_fragment(self.fragment_count.wrapping_add(1), samples, &[self.end, end])?;
        let (None, Some(format)) = (&self.format, &sample.format) else {
            return Ok(LiveFragment { codec: None, bytes });
        };
        let header = encode_header(format, sample.wall_time)?;
        Ok(LiveFragment { codec: format_codec(&format.codec), bytes: [header, bytes].concat() })
    }
}

fn format_codec(codec: &Codec) -> Option<String> {
    match codec {
        Codec::Avc1(mp4_atom::Avc1 { avcc, .. }) => Some(format!(
            "avc1.{:02x}{:02x}{:02x}",
            avcc.avc_profile_indication, avcc.profile_compatibility, avcc.avc_level_indication
        )),
        Codec::Hvc1(mp4_atom::Hvc1 { hvcc, .. }) => Some(format!(
            "hvc1.{}.{:X}.{}{}.{:X}",
            hvcc.general_profile_idc,
            u32::from_be_bytes(hvcc.general_profile_compatibility_flags).reverse_bits(),
            if hvcc.general_tier_flag { 'H' } else { 'L' },
            hvcc.general_level_idc,
            hvcc.general_constraint_indicator_flags[0],
        )),
        _ => None,
    }
}
