//! Decides whether a camera's own packets are the encoded video, and publishes them if so.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use jiff::SignedDuration;

use crate::codec::{AccessUnit, EncodedVideo};
use crate::regions::RegionHandle;
use crate::time::{MonotonicTime, SharedClock};

/// Shared by the capture stage and the thread that receives the main stream.
#[derive(Debug)]
pub(crate) struct Passthrough {
    /// How much later the main stream shows a scene than the substream.
    pub delay: SignedDuration,
    /// A source is opened before its outputs exist.
    output: OnceLock<Output>,
    has_other_codec: AtomicBool,
}

#[derive(Debug)]
struct Output {
    video: EncodedVideo,
    regions: RegionHandle,
    clock: SharedClock,
}

impl Passthrough {
    pub(in crate::source) fn new(delay: SignedDuration) -> Arc<Self> {
        Arc::new(Self { delay, output: OnceLock::new(), has_other_codec: AtomicBool::new(false) })
    }

    /// Publishes to `video` from now on, except while `regions` has a privacy mask.
    pub fn attach_output(&self, video: EncodedVideo, regions: RegionHandle, clock: SharedClock) {
        video.set_passthrough(true);
        self.output.get_or_init(|| Output { video, regions, clock });
    }

    /// Returns why the video must be re-encoded, if it must, and then switches to the encoder.
    pub fn check_restriction(&self) -> Option<&'static str> {
        let Output { video, regions, .. } = self.output.get()?;
        let reason = if !regions.get_regions().privacy_masks.is_empty() {
            "it has a privacy mask"
        } else if self.has_other_codec.load(Relaxed) {
            "it is neither H.264 nor H.265"
        } else {
            return None;
        };
        video.set_passthrough(false);
        Some(reason)
    }

    /// Reports that the main stream is down.
    pub(super) fn report_error(&self, message: String) {
        if let Some(output) = self.output.get() {
            output.video.set_error(message);
        }
    }

    pub(super) fn is_attached(&self) -> bool {
        self.output.get().is_some()
    }

    pub(super) fn set_codec_supported(&self, is_supported: bool) {
        self.has_other_codec.store(!is_supported, Relaxed);
    }

    /// The masks are checked for each unit, so none passes once a mask exists. After the last mask
    /// is removed, the encoder continues until the camera's next keyframe.
    pub(super) fn publish_unit(&self, mut unit: AccessUnit) {
        let (Some(Output { video, clock, .. }), None) =
            (self.output.get(), self.check_restriction())
        else {
            return;
        };
        let to_signed = |time: MonotonicTime| SignedDuration::try_from(time.0).unwrap_or_default();
        let age = to_signed(clock.get_monotonic_time()) - to_signed(unit.metadata.time);
        unit.metadata.wall_time = clock.get_wall_time() - age;
        if unit.is_keyframe {
            video.set_passthrough(true);
        }
        video.publish(&unit);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use gstreamer as gst;

    use super::*;
    use crate::broadcast::OverflowPolicy;
    use crate::codec::VideoCodec;
    use crate::regions::RegionSet;
    use crate::time::SystemClock;

    #[test]
    fn no_packet_passes_while_a_mask_exists_and_each_switch_is_at_a_keyframe() {
        gst::init().unwrap();
        let (video, regions) = (EncodedVideo::new(OverflowPolicy::Drop), RegionHandle::default());
        let (passthrough, units) = (Passthrough::new(SignedDuration::ZERO), video.subscribe(100));
        passthrough.attach_output(video.clone(), regions.clone(), Arc::new(SystemClock));
        for second in 0..12 {
            let create_unit = |is_passthrough, is_keyframe| AccessUnit {
                data: gst::Buffer::new(),
                caps: gst::Caps::new_any(),
                codec: VideoCodec::H264,
                is_passthrough,
                width: 2,
                height: 2,
                time: Duration::from_secs(second),
                metadata: Default::default(),
                is_keyframe,
                is_discontinuous: false,
            };
            let masks =
                (2..7).contains(&second).then(|| ("a".into(), "0,0 1,0 1,1".parse().unwrap()));
            regions.replace_regions(RegionSet {
                privacy_masks: masks.into_iter().collect(),
                ..Default::default()
            });
            passthrough.publish_unit(create_unit(true, second % 5 == 0));
            assert_eq!(video.needs_encoder(), (2..10).contains(&second));
            video.publish(&create_unit(false, second == 3));
        }
        let (passed, encoded): (Vec<_>, Vec<_>) =
            units.try_iter().partition(|it| it.is_passthrough);
        assert!(passed.iter().map(|unit| unit.time.as_secs()).eq([0, 1, 10, 11]));
        assert!(encoded.iter().map(|unit| unit.time.as_secs()).eq(3..10));
    }
}
