//! Assembles a camera's RTP packets into access units, without decoding them.

use std::time::Duration;

use gstreamer::{self as gst, prelude::*};
use gstreamer_app::AppSink;

use super::gst_pipeline::{BAD_PLUGINS, GOOD_PLUGINS, PushPipeline, create_element, to_clock_time};
use super::{AccessUnit, CodecError, VideoCodec};
use crate::frame::FrameMetadata;

/// Runs on the caller's thread.
#[derive(Debug)]
pub struct Depacketizer {
    codec: VideoCodec,
    pipeline: PushPipeline,
    output: AppSink,
    /// That of the latest packet, for a unit that the parser leaves without one.
    last_time: Duration,
}

impl Depacketizer {
    /// Returns `None` unless the RTP `caps` name H.264 or H.265.
    pub fn new(caps: &gst::Caps) -> Result<Option<Self>, CodecError> {
        let encoding = caps.structure(0).and_then(|it| it.get::<&str>("encoding-name").ok());
        let (codec, depayloader, parser, media_type) = match encoding {
            Some("H264") => (VideoCodec::H264, "rtph264depay", "h264parse", "video/x-h264"),
            Some("H265") => (VideoCodec::H265, "rtph265depay", "h265parse", "video/x-h265"),
            _ => return Ok(None),
        };
        let annex_b = gst::Caps::builder(media_type)
            .field("stream-format", "byte-stream")
            .field("alignment", "au")
            .build();
        let (depayloader, parser) =
            (create_element(depayloader, GOOD_PLUGINS)?, create_element(parser, BAD_PLUGINS)?);
        // The depayloader knows from the marker bit where a frame ends. The parser would wait.
        let filter = create_element("capsfilter", "libgstreamer1.0-0")?;
        filter.set_property("caps", &annex_b);
        // Some cameras send their parameter sets only once, or only in the SDP.
        parser.set_property("config-interval", -1);
        let output = AppSink::builder().caps(&annex_b).build();
        let pipeline =
            PushPipeline::new(&[&depayloader, &filter, &parser, output.upcast_ref()], caps)?;
        Ok(Some(Self { codec, pipeline, output, last_time: Duration::ZERO }))
    }

    /// Adds an RTP packet whose presentation time is `time`.
    pub fn push_packet(&mut self, packet: Vec<u8>, time: Duration) -> Result<(), CodecError> {
        let mut buffer = gst::Buffer::from_mut_slice(packet);
        buffer.make_mut().set_pts(to_clock_time(time));
        self.last_time = time;
        self.pipeline.push(buffer)
    }

    /// Returns the next complete unit. Its `time` is that of its packets, and it has no metadata.
    pub fn pull_unit(&mut self) -> Option<AccessUnit> {
        let sample = self.output.try_pull_sample(gst::ClockTime::ZERO)?;
        let (buffer, caps) = (sample.buffer()?, sample.caps_owned()?);
        let get_side = |name| caps.structure(0)?.get::<i32>(name).ok()?.try_into().ok();
        let (width, height) = (get_side("width")?, get_side("height")?);
        let bytes = buffer.map_readable().ok()?;
        let is_keyframe = !buffer.flags().contains(gst::BufferFlags::DELTA_UNIT)
            && self.codec.is_entry_point(&bytes);
        let mut data = gst::Buffer::from_slice(bytes.to_vec());
        if !is_keyframe {
            data.make_mut().set_flags(gst::BufferFlags::DELTA_UNIT);
        }
        Some(AccessUnit {
            data,
            caps,
            codec: self.codec,
            is_passthrough: true,
            width,
            height,
            time: buffer.pts().map_or(self.last_time, Duration::from),
            metadata: FrameMetadata::default(),
            is_keyframe,
            is_discontinuous: false,
        })
    }
}
