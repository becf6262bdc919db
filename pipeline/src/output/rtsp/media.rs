//! The per-client pipeline from the shared encoder to RTP.
//!
//! With a shared pipeline, a stalled client would leave stale video for the next.

use std::sync::Once;
use std::time::{Duration, Instant};

use gstreamer::{self as gst, prelude::*};
use gstreamer_app::{AppSrc, AppSrcCallbacks};
use gstreamer_rtsp_server::RTSPMediaFactory;
use gstreamer_rtsp_server::prelude::*;

use crate::codec::gst_pipeline::{GOOD_PLUGINS, create_element, to_clock_time};
use crate::codec::stream::SendResult;
use crate::codec::{AccessUnit, EncodedVideo, VideoCodec, require_encoder};
use crate::output::OutputError;

/// A client that is further behind than this skips to the next keyframe.
const MAX_QUEUED_UNITS: u64 = 15;
/// The same for a camera's packets, which come in bursts, with keyframes far apart.
const MAX_QUEUED_PASSTHROUGH_UNITS: u64 = 120;
/// How long a client waits for a camera's first keyframe, which shows its codec.
const CODEC_TIMEOUT: Duration = Duration::from_secs(15);
/// Holds a keyframe, so that UDP does not lose the end of one.
const SOCKET_BUFFER_BYTES: u32 = 1 << 20;

pub(super) fn create_factory(video: &EncodedVideo) -> Result<RTSPMediaFactory, OutputError> {
    // A missing plugin is reported now, and not when the first client connects.
    require_encoder()?;
    create_element("rtph264pay", GOOD_PLUGINS)?;
    let factory = RTSPMediaFactory::new();
    set_codec(&factory, VideoCodec::H264);
    factory.set_buffer_size(SOCKET_BUFFER_BYTES);
    let video = video.clone();
    factory.connect_media_configure(move |_, media| {
        let bin = media.element().downcast::<gst::Bin>().ok();
        let source =
            bin.and_then(|bin| bin.iterate_sources().next().ok()?).and_downcast::<AppSrc>();
        // The first request for data means that the pipeline is playing, and so has a clock.
        let (video, subscribed) = (video.clone(), Once::new());
        let callbacks = AppSrcCallbacks::builder()
            .need_data(move |source, _| subscribed.call_once(|| forward_video(source, &video)));
        source.expect("the pipeline has a source").set_callbacks(callbacks.build());
    });
    Ok(factory)
}

/// Makes `factory` serve the codec of `video`. Returns false if none is known in time.
pub(super) fn select_codec(factory: &RTSPMediaFactory, video: &EncodedVideo) -> bool {
    let start = Instant::now();
    while video.get_codec().is_none() && start.elapsed() < CODEC_TIMEOUT {
        std::thread::sleep(Duration::from_millis(50));
    }
    video.get_codec().map(|codec| set_codec(factory, codec)).is_some()
}

/// Keyframes carry their own parameter sets. `config-interval` would repeat them before each slice,
/// and clients would then treat every slice of a large frame as a separate frame.
fn set_codec(factory: &RTSPMediaFactory, codec: VideoCodec) {
    let payloader = if codec == VideoCodec::H264 { "rtph264pay" } else { "rtph265pay" };
    factory.set_launch(&format!(
        "( appsrc name={codec:?} is-live=true format=time max-bytes=0 min-latency=0 \
         ! {payloader} name=pay0 pt=96 )"
    ));
}

/// The name of `source` is the codec of its session, which ends if the video's codec changes.
fn forward_video(source: &AppSrc, video: &EncodedVideo) {
    let (source, mut timeline) = (source.downgrade(), Timeline::default());
    video.subscribe_with(move |unit| {
        let AccessUnit { mut data, is_passthrough, .. } = unit;
        let Some(source) = source.upgrade() else { return SendResult::Disconnected };
        let max_count =
            if is_passthrough { MAX_QUEUED_PASSTHROUGH_UNITS } else { MAX_QUEUED_UNITS };
        if source.current_level_buffers() >= max_count {
            return SendResult::Full;
        } else if unit.is_keyframe && source.name() != format!("{:?}", unit.codec) {
            source.end_of_stream().ok();
            return SendResult::Disconnected;
        } else if unit.is_keyframe {
            source.set_caps(Some(&unit.caps));
        }
        let now = source.current_running_time().map_or(Duration::ZERO, Duration::from);
        let time = timeline.map_to_running_time(unit.time, now, is_passthrough);
        let pts = if is_passthrough {
            (time + unit.metadata.time.0).saturating_sub(unit.time)
        } else {
            time
        };
        data.make_mut().set_pts(to_clock_time(pts));
        data.make_mut().set_dts(to_clock_time(time));
        source.push_buffer(data).map_or(SendResult::Disconnected, |_| SendResult::Accepted)
    });
}

/// Maps capture times to a client's running time.
///
/// Arrival timestamps would pass the encoder's jitter on to recorders. A constant offset would add
/// the first keyframe's encoding latency to every later unit.
#[derive(Default)]
struct Timeline {
    /// The capture time and the running time of the previous unit.
    previous: Option<(Duration, Duration)>,
}

impl Timeline {
    /// With `is_exact` every interval is kept, as the order of B-frames depends on them.
    fn map_to_running_time(
        &mut self,
        capture_time: Duration,
        now: Duration,
        is_exact: bool,
    ) -> Duration {
        let running_time = self.previous.map_or(now, |(last_capture_time, last_running_time)| {
            let interval =
                capture_time.saturating_sub(last_capture_time).max(Duration::from_micros(100));
            let min_interval = if is_exact { interval } else { interval / 4 };
            now.clamp(last_running_time + min_interval, last_running_time + interval)
        });
        self.previous = Some((capture_time, running_time));
        running_time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeline_keeps_capture_intervals_and_removes_startup_latency() {
        let mut timeline = Timeline::default();
        let running_time =
            [(9000, 60), (9040, 65), (9080, 90), (9120, 145), (9160, 171)].map(|times| {
                timeline.map_to_running_time(
                    Duration::from_millis(times.0),
                    Duration::from_millis(times.1),
                    false,
                )
            });
        assert_eq!(running_time.map(|time| time.as_millis()), [60, 70, 90, 130, 170]);
    }
}
