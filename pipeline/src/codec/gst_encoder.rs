//! Passes frames to a GStreamer encoder element.

use std::time::Duration;

use gstreamer::{self as gst, prelude::*};
use gstreamer_app::AppSink;
use gstreamer_video::{
    VideoColorMatrix as Matrix, VideoColorPrimaries as Primaries, VideoColorRange,
    VideoColorimetry, VideoFormat, VideoFrameFlags, VideoInfo, VideoMeta,
    VideoTransferFunction as Transfer,
};

use super::error::CodecError;
use super::gst_pipeline::{PushPipeline, to_clock_time};
use crate::frame::{ColorMatrix, ColorRange, Colorimetry, SharedFrame};

/// An encoder that returns one output buffer for each input buffer.
#[derive(Debug)]
pub(super) struct GstEncoder {
    pub pipeline: PushPipeline,
    output: AppSink,
}

impl GstEncoder {
    /// A working hardware encoder responds from its own thread within milliseconds.
    const OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);

    pub fn new(
        encoder: &gst::Element,
        input_caps: &gst::Caps,
        output_caps: &gst::Caps,
    ) -> Result<Self, CodecError> {
        let output = AppSink::builder().caps(output_caps).build();
        let pipeline = PushPipeline::new(&[encoder, output.upcast_ref()], input_caps)?;
        Ok(Self { pipeline, output })
    }

    pub fn encode_buffer(
        &self,
        buffer: gst::Buffer,
    ) -> Result<(gst::Buffer, gst::Caps), CodecError> {
        self.pipeline.push(buffer)?;
        let sample = self.output.try_pull_sample(to_clock_time(Self::OUTPUT_TIMEOUT));
        let parts = sample.and_then(|sample| Some((sample.buffer_owned()?, sample.caps_owned()?)));
        parts.ok_or_else(|| self.pipeline.create_error("the encoder produced no output"))
    }
}

/// The caps of I420 frames.
pub(super) fn create_frame_caps(
    (width, height): (usize, usize),
    color: Colorimetry,
    rate: gst::Fraction,
) -> Result<gst::Caps, CodecError> {
    let range = match color.range {
        ColorRange::Limited => VideoColorRange::Range16_235,
        ColorRange::Full => VideoColorRange::Range0_255,
    };
    // GStreamer offers a V4L2 encoder only the default combination for each V4L2 color space.
    let (matrix, transfer, primaries) = match color.matrix {
        ColorMatrix::Bt601 if color == Colorimetry::JPEG => {
            (Matrix::Bt601, Transfer::Srgb, Primaries::Bt709)
        }
        ColorMatrix::Bt601 => (Matrix::Bt601, Transfer::Bt601, Primaries::Smpte170m),
        ColorMatrix::Bt709 => (Matrix::Bt709, Transfer::Bt709, Primaries::Bt709),
        ColorMatrix::Bt2020 => (Matrix::Bt2020, Transfer::Bt202012, Primaries::Bt2020),
    };
    VideoInfo::builder(VideoFormat::I420, width as u32, height as u32)
        .colorimetry(&VideoColorimetry::new(range, matrix, transfer, primaries))
        .fps(rate)
        .build()
        .and_then(|info| info.to_caps())
        .map_err(CodecError::gstreamer)
}

/// Wraps the top left `size` of `frame` in a buffer, without a copy.
pub(super) fn wrap_frame(frame: SharedFrame, size: (usize, usize)) -> gst::Buffer {
    struct Bytes(SharedFrame);
    impl AsRef<[u8]> for Bytes {
        fn as_ref(&self) -> &[u8] {
            self.0.bytes()
        }
    }
    let (offsets, strides) = (frame.offsets(), frame.strides().map(|stride| stride as i32));
    let mut buffer = gst::Buffer::from_slice(Bytes(frame));
    let (flags, format) = (VideoFrameFlags::empty(), VideoFormat::I420);
    let (width, height) = (size.0 as u32, size.1 as u32);
    VideoMeta::add_full(buffer.make_mut(), flags, format, width, height, &offsets, &strides)
        .expect("the planes lie within the frame");
    buffer
}
