//! Encodes frames as H.264, with the Pi 4's hardware encoder if it works and otherwise x264.

use std::sync::Arc;
use std::time::Duration;

use gstreamer::{self as gst, prelude::*};
use gstreamer_video::DownstreamForceKeyUnitEvent;

use super::error::CodecError;
use super::gst_encoder::{GstEncoder, create_frame_caps, wrap_frame};
use super::gst_pipeline::{GOOD_PLUGINS, UGLY_PLUGINS, create_element, to_clock_time};
use super::nal::VideoCodec;
use super::rate_control::{BitrateMonitor, PIXELS_720P, RateControl};
use super::stream::AccessUnit;
use crate::frame::{Colorimetry, Frame, SharedFrame};
use crate::memory::check_frame_memory;

/// x264's measured address space in frames: with the frames in flight, and for each thread.
const X264_FRAME_COUNTS: (usize, usize) = (16, 3);

/// The H.264 levels of the Pi 4's encoder, each with its maximum of macroblocks a second.
const HARDWARE_LEVELS: [(&str, f64); 2] = [("4", 245_760.0), ("4.2", 522_240.0)];
/// That encoder corrupts larger frames, although level 4.2 allows 8,704.
const HARDWARE_MAX_MACROBLOCKS: usize = 8192;
/// Its driver clamps a longer side.
const HARDWARE_MAX_SIDE: usize = 1920;

/// Encodes `frame`, and returns the name of the encoder that was used for its size and rate.
pub fn probe_encoder(frame: Frame) -> Result<&'static str, CodecError> {
    let mut encoder = H264Encoder::default();
    encoder.encode_frame(Arc::new(frame), true)?;
    Ok(encoder.backend.get_element_name())
}

/// Fails if neither encoder element is installed.
pub fn require_encoder() -> Result<(), CodecError> {
    Backend::Hardware.create_element().or_else(|_| Backend::X264.create_element()).map(drop)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Backend {
    #[default]
    Hardware,
    X264,
}

/// The parameters that require an encoder restart to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct EncoderFormat {
    size: (usize, usize),
    colorimetry: Colorimetry,
    rate: gst::Fraction,
    rate_control: RateControl,
}

/// Restarts its codec when the [`EncoderFormat`] changes.
#[derive(Debug, Default)]
pub(super) struct H264Encoder {
    rate_control: RateControl,
    bitrate_monitor: BitrateMonitor,
    /// The backend of the most recently opened codec.
    backend: Backend,
    has_hardware_failed: bool,
    codec: Option<(EncoderFormat, GstEncoder)>,
    last_time: Option<Duration>,
    last_keyframe_time: Duration,
}

impl H264Encoder {
    pub fn new(rate_control: RateControl) -> Self {
        Self { rate_control, ..Self::default() }
    }

    pub fn encode_frame(
        &mut self,
        frame: SharedFrame,
        force_keyframe: bool,
    ) -> Result<AccessUnit, CodecError> {
        let time = self.advance_to(frame.metadata.time.0);
        let keyframe_time = self.last_keyframe_time + self.rate_control.get_keyframe_interval();
        let force_keyframe = force_keyframe || time + frame.metadata.interval / 2 >= keyframe_time;
        let mut result = self.encode_at(&frame, time, force_keyframe);
        if let (Err(error), Backend::Hardware) = (&result, self.backend) {
            // The element exists only where GStreamer found the device.
            if !matches!(error, CodecError::MissingElement { .. }) {
                tracing::warn!("the hardware H.264 encoder does not work, so using x264: {error}");
            }
            (self.has_hardware_failed, self.codec) = (true, None);
            result = self.encode_at(&frame, time, force_keyframe);
        }
        if result.as_ref().is_ok_and(|unit| unit.is_keyframe) {
            self.last_keyframe_time = time;
        }
        result
    }

    /// Returns a strictly increasing time. A large backward jump starts a new stream instead.
    fn advance_to(&mut self, mut time: Duration) -> Duration {
        match self.last_time {
            Some(last) if time + Duration::from_millis(20) < last => self.codec = None,
            Some(last) => time = time.max(last + Duration::from_micros(100)),
            None => {}
        }
        *self.last_time.insert(time)
    }

    fn encode_at(
        &mut self,
        frame: &SharedFrame,
        time: Duration,
        force_keyframe: bool,
    ) -> Result<AccessUnit, CodecError> {
        let (width, height) = get_encoded_size(frame);
        let is_monitored = self.rate_control == RateControl::CappedQuality;
        let rate_control = match is_monitored {
            true => self.bitrate_monitor.select_mode(width * height),
            false => self.rate_control,
        };
        let mut format = EncoderFormat::from_frame(frame, rate_control);
        if let Some((current, _)) = &self.codec {
            // The frame rate only affects rate control, so a small change causes no restart.
            let ratio = to_fps(format.rate) / to_fps(current.rate);
            if frame.metadata.no_signal || (0.5..2.0).contains(&ratio) {
                format.rate = current.rate;
            }
        }
        let codec = match self.codec.take().filter(|(current, _)| *current == format) {
            Some((_, codec)) => codec,
            None => {
                let use_hardware =
                    !self.has_hardware_failed && format.find_hardware_level().is_some();
                self.backend = if use_hardware { Backend::Hardware } else { Backend::X264 };
                self.backend.open_encoder(format)?
            }
        };
        let (_, codec) = self.codec.insert((format, codec));

        if force_keyframe {
            let request = DownstreamForceKeyUnitEvent::builder().all_headers(true);
            codec.pipeline.push_event(request.build());
        }
        let mut input = wrap_frame(Arc::clone(frame), format.size);
        input.make_mut().set_pts(to_clock_time(time));
        let (encoded, caps) = codec.encode_buffer(input)?;

        // Copied, since subscribers may hold packets for seconds and hardware has few buffers.
        let bytes = encoded.map_readable().map_err(CodecError::gstreamer)?.to_vec();
        if is_monitored && self.backend == Backend::X264 {
            self.bitrate_monitor.record_frame(time, bytes.len(), format.get_bitrate());
        }
        let is_keyframe = !encoded.flags().contains(gst::BufferFlags::DELTA_UNIT);
        let mut data = gst::Buffer::from_slice(bytes);
        if !is_keyframe {
            data.make_mut().set_flags(gst::BufferFlags::DELTA_UNIT);
        }

        Ok(AccessUnit {
            data,
            caps,
            width,
            height,
            time,
            metadata: frame.metadata,
            is_keyframe,
            codec: VideoCodec::H264,
            is_passthrough: false,
            is_discontinuous: false,
        })
    }
}

impl EncoderFormat {
    fn from_frame(frame: &Frame, rate_control: RateControl) -> Self {
        let interval = frame.metadata.interval.as_secs_f64();
        let fps = if interval > 0.0 { (1.0 / interval).clamp(0.1, 1000.0) } else { 30.0 };
        // Exact for integer rates and for their 1000/1001 variants.
        let rate = gst::Fraction::new((fps * 1001.0).round() as i32, 1001);
        Self { size: get_encoded_size(frame), colorimetry: frame.colorimetry, rate, rate_control }
    }

    fn get_pixel_count(self) -> usize {
        self.size.0 * self.size.1
    }

    fn get_bitrate(self) -> u32 {
        self.rate_control.get_bitrate(self.get_pixel_count(), to_fps(self.rate))
    }

    /// The lowest level that holds this size and rate, if the hardware encoder supports them.
    fn find_hardware_level(self) -> Option<&'static str> {
        let (width, height) = self.size;
        let macroblock_count = width.div_ceil(16) * height.div_ceil(16);
        if macroblock_count > HARDWARE_MAX_MACROBLOCKS || width.max(height) > HARDWARE_MAX_SIDE {
            return None;
        }
        let macroblock_rate = macroblock_count as f64 * to_fps(self.rate);
        let level = HARDWARE_LEVELS.iter().find(|(_, max_rate)| macroblock_rate <= *max_rate);
        level.map(|&(name, _)| name)
    }
}

/// H.264 in 4:2:0 needs an even width and height.
fn get_encoded_size(frame: &Frame) -> (usize, usize) {
    (frame.width() & !1, frame.height() & !1)
}

fn to_fps(rate: gst::Fraction) -> f64 {
    f64::from(rate.numer()) / f64::from(rate.denom())
}

impl Backend {
    fn get_element_name(self) -> &'static str {
        match self {
            Self::Hardware => "v4l2h264enc",
            Self::X264 => "x264enc",
        }
    }

    fn create_element(self) -> Result<gst::Element, CodecError> {
        let package = if self == Self::Hardware { GOOD_PLUGINS } else { UGLY_PLUGINS };
        create_element(self.get_element_name(), package)
    }

    fn open_encoder(self, format: EncoderFormat) -> Result<GstEncoder, CodecError> {
        let bitrate = format.get_bitrate();
        let encoder = self.create_element()?;
        let mut caps = gst::Caps::builder("video/x-h264")
            .field("stream-format", "byte-stream")
            .field("alignment", "au");
        let rounded_fps = to_fps(format.rate).ceil() as u32;
        match self {
            Self::Hardware => {
                // GStreamer 1.22 does not forward keyframe requests. A period of 1 hangs the
                // driver.
                let period = rounded_fps.max(2);
                let controls = gst::Structure::builder("controls")
                    .field("repeat_sequence_header", 1)
                    .field("video_bitrate", bitrate as i32)
                    .field("h264_i_frame_period", period as i32);
                encoder.set_property("extra-controls", controls.build());
                // GStreamer defaults to level 1, which the driver rejects.
                caps = caps.field("level", format.find_hardware_level()).field("profile", "high");
            }
            Self::X264 => {
                encoder.set_property_from_str("speed-preset", "ultrafast");
                encoder.set_property_from_str("tune", "zerolatency");
                format.rate_control.configure_x264(&encoder, bitrate);
                // Keyframes are requested by time, so this limit only has to be longer.
                encoder.set_property("key-int-max", 8 * rounded_fps);
                // Each thread costs memory and takes a core from the detector.
                let core_count = std::thread::available_parallelism().map_or(1, usize::from);
                let thread_count =
                    format.get_pixel_count().div_ceil(2 * PIXELS_720P).min(core_count.min(4));
                let frame_count = X264_FRAME_COUNTS.0 + thread_count * X264_FRAME_COUNTS.1;
                check_frame_memory(format.size, frame_count)?;
                encoder.set_property("threads", thread_count as u32);
            }
        }
        let input_caps = create_frame_caps(format.size, format.colorimetry, format.rate)?;
        GstEncoder::new(&encoder, &input_caps, &caps.build())
    }
}

#[cfg(test)]
mod tests;
