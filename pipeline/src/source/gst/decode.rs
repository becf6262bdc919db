//! The decoding pipeline of video files and network streams.

use gstreamer as gst;
use gstreamer::prelude::*;
use gstreamer_app::AppSrc;

use super::appsink_source::AppSinkSource;
use super::demux::{self, decode_by_content, is_mpeg_video};
use super::error_mapping::SourceKind;
use crate::codec::CodecError;
use crate::codec::gst_pipeline::{BASE_PLUGINS, create_element};
use crate::memory::check_frame_memory;
use crate::source::{CaptureOptions, SourceError};

/// Returns a source that decodes the data pushed to `source`. It is not yet started.
pub(in crate::source) fn build_feed_source(
    name: String,
    source: &AppSrc,
    options: &CaptureOptions,
) -> Result<AppSinkSource, SourceError> {
    let decoder = create_element("decodebin", BASE_PLUGINS)?;
    let sink_source = attach_decoder(name, SourceKind::Network, &decoder, options)?;
    sink_source.pipeline.add(source).map_err(CodecError::gstreamer)?;
    source.link(&decoder).map_err(CodecError::gstreamer)?;
    Ok(sink_source)
}

/// Returns a source of `uri` that is not yet started, and its `uridecodebin`.
pub(in crate::source) fn build_uri_source(
    name: String,
    kind: SourceKind,
    uri: &str,
    options: &CaptureOptions,
) -> Result<(AppSinkSource, gst::Element), SourceError> {
    let decoder = create_element("uridecodebin", BASE_PLUGINS)?;
    decoder.set_property("uri", uri);
    Ok((attach_decoder(name, kind, &decoder, options)?, decoder))
}

/// Returns a source of the first video track that `decoder` exposes.
fn attach_decoder(
    name: String,
    kind: SourceKind,
    decoder: &gst::Element,
    options: &CaptureOptions,
) -> Result<AppSinkSource, SourceError> {
    decoder.set_property("caps", gst::Caps::builder("video/x-raw").any_features().build());
    decoder.set_property("expose-all-streams", false);
    decoder.set_property("force-sw-decoders", true);

    let converter = create_element("videoconvert", BASE_PLUGINS)?;
    let sink_source = AppSinkSource::new(name, kind, &converter, options)?;
    sink_source.pipeline.connect_deep_element_added(|_, _, element| configure_element(element));
    sink_source.pipeline.add(decoder).map_err(CodecError::gstreamer)?;
    let converter_pad = converter.static_pad("sink").expect("a converter has a sink pad");
    demux::expose_program_stream_video(decoder);
    // Only the first video track links, so the others are ignored.
    decoder.connect_pad_added(move |_, pad| match pad.current_caps() {
        Some(caps) if is_mpeg_video(&caps) => _ = decode_by_content(pad, &converter_pad),
        _ => _ = pad.link(&converter_pad),
    });
    Ok(sink_source)
}

fn configure_element(element: &gst::Element) {
    let name = element.factory().map(|factory| factory.name()).unwrap_or_default();
    if name == "souphttpsrc" {
        element.set_property("retries", 0_i32);
    } else if name == "qtdemux" {
        demux::hide_movie_duration(element);
    } else if name == "multipartdemux" {
        // Otherwise it buffers megabytes of the stream while waiting for further tracks.
        element.set_property("single-stream", true);
    } else if name.starts_with("avdec_") && element.has_property("max-threads") {
        // GStreamer copies each frame either way, but direct rendering allocates for the copy.
        element.set_property("direct-rendering", false);
        limit_decoder_threads(element);
    }
}

/// The default is a thread for each core, and each holds frames of its own and adds one of delay.
fn limit_decoder_threads(decoder: &gst::Element) {
    const PIXELS_PER_THREAD: usize = 1280 * 960;
    /// Measured for H.264: references, tables and the frames in flight, and the cost of a thread.
    const FRAME_COUNTS: (usize, usize) = (14, 4);
    let pad = decoder.static_pad("sink").expect("a decoder has a sink pad");
    pad.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, |pad, probe| {
        if let Some(gst::EventView::Caps(event)) = probe.event().map(|event| event.view())
            && let (Some(format), Some(decoder)) = (event.caps().structure(0), pad.parent_element())
        {
            let [width, height] = ["width", "height"]
                .map(|name| format.get::<i32>(name).map_or(0, |side| side.unsigned_abs() as usize));
            let core_count = std::thread::available_parallelism().map_or(1, usize::from);
            // One core is left for the later stages.
            let max_thread_count = (core_count - 1).clamp(1, 4);
            let thread_count =
                (width * height).div_ceil(PIXELS_PER_THREAD).clamp(1, max_thread_count);
            decoder.set_property("max-threads", thread_count as i32);
            let frame_count = FRAME_COUNTS.0 + thread_count * FRAME_COUNTS.1;
            if let Err(error) = check_frame_memory((width, height), frame_count) {
                gst::element_error!(decoder, gst::ResourceError::NoSpaceLeft, ("{error}"));
                return gst::PadProbeReturn::Handled;
            }
        }
        gst::PadProbeReturn::Ok
    });
}
