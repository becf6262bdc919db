//! Workarounds for demuxers that would lose frames.

use std::sync::{Arc, OnceLock};

use gstreamer as gst;
use gstreamer::prelude::*;

/// `qtdemux` compares a sample's media time with the movie's duration, so if an edit list skips
/// the start it stops early. This hides the duration from it, and answers queries in its place.
/// The edit list still ends the track.
pub(super) fn hide_movie_duration(qtdemux: &gst::Element) {
    let duration = Arc::new(OnceLock::new());
    let found_duration = Arc::clone(&duration);
    let input = qtdemux.static_pad("sink").expect("a demuxer has a sink pad");
    input.add_probe(gst::PadProbeType::PULL | gst::PadProbeType::BUFFER, move |_, probe| {
        let is_movie_box = |buffer: &&mut gst::Buffer| {
            buffer.map_readable().is_ok_and(|bytes| bytes.get(4..8) == Some(b"moov"))
        };
        let movie_box = probe.buffer_mut().filter(is_movie_box);
        if let Some(Ok(mut bytes)) = movie_box.map(|buffer| buffer.make_mut().map_writable())
            && let Some(duration) = take_movie_duration(&mut bytes)
        {
            found_duration.get_or_init(|| duration);
        }
        gst::PadProbeReturn::Ok
    });
    qtdemux.connect_pad_added(move |_, pad| {
        discard_frames_before_edit(pad);
        let Some(&duration) = duration.get() else { return };
        pad.add_probe(gst::PadProbeType::QUERY_UPSTREAM, move |_, probe| {
            match probe.query_mut().map(|query| query.view_mut()) {
                Some(gst::QueryViewMut::Duration(query)) if query.format() == gst::Format::Time => {
                    query.set(duration);
                    gst::PadProbeReturn::Handled
                }
                _ => gst::PadProbeReturn::Ok,
            }
        });
    });
}

/// A decoder keeps frames that begin shortly before the edit. Earlier timestamps make it drop them.
fn discard_frames_before_edit(pad: &gst::Pad) {
    pad.add_probe(gst::PadProbeType::BUFFER, |pad, probe| {
        let event = pad.sticky_event::<gst::event::Segment>(0);
        let start =
            event.and_then(|event| event.segment().downcast_ref::<gst::ClockTime>()?.start());
        if let Some(buffer) = probe.buffer_mut()
            && let Some(timestamp) = buffer.pts().filter(|&timestamp| Some(timestamp) < start)
        {
            buffer.make_mut().set_pts(timestamp.saturating_sub(gst::ClockTime::SECOND));
        }
        gst::PadProbeReturn::Ok
    });
}

/// Reads the duration in the `mvhd` box and sets it to zero, which means unknown. A fragmented
/// movie is left unchanged, since its fragments extend the duration.
fn take_movie_duration(movie_box: &mut [u8]) -> Option<gst::ClockTime> {
    let find_box = |name: &[u8]| memchr::memmem::find(movie_box, name);
    let offset = find_box(b"mvhd").filter(|_| find_box(b"mvex").is_none())?;
    let header = &mut movie_box[offset + 4..];
    // After the version and flags: creation time, modification time, timescale and duration.
    let time_bytes = if *header.first()? == 1 { 8 } else { 4 };
    let fields = header.get_mut(4 + 2 * time_bytes..8 + 3 * time_bytes)?;
    let (timescale, duration) = fields.split_at_mut(4);
    let read_integer = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let seconds = read_integer(duration) as f64 / read_integer(timescale) as f64;
    duration.fill(0);
    gst::ClockTime::try_from_seconds_f64(seconds).ok()
}

/// Without a program stream map, `mpegpsdemux` labels all video as MPEG-2. This makes `decoder`
/// expose such a stream undecoded, for [`decode_by_content`].
pub(super) fn expose_program_stream_video(decoder: &gst::Element) {
    decoder.connect("autoplug-continue", false, |arguments| {
        let is_unverified = || {
            let (pad, caps) =
                (arguments[1].get::<gst::Pad>().ok()?, arguments[2].get::<gst::Caps>().ok()?);
            let demuxer = pad.downcast::<gst::GhostPad>().ok()?.target()?.parent_element()?;
            Some(demuxer.factory()?.name() == "mpegpsdemux" && is_mpeg_video(&caps))
        };
        Some((is_unverified() != Some(true)).to_value())
    });
}

pub(super) fn is_mpeg_video(caps: &gst::CapsRef) -> bool {
    caps.structure(0).is_some_and(|structure| structure.has_name("video/mpeg"))
}

/// Links `pad` to `output` through a decoder that finds the codec from the data, not the caps.
pub(super) fn decode_by_content(pad: &gst::Pad, output: &gst::Pad) -> Option<()> {
    let pipeline = output.parent_element()?.parent().and_downcast::<gst::Bin>()?;
    let decoder = gst::ElementFactory::make("decodebin").property("force-sw-decoders", true);
    let (decoder, output) = (decoder.build().ok()?, output.clone());
    decoder.connect_pad_added(move |_, pad| _ = pad.link(&output));
    let input = decoder.static_pad("sink")?;
    input.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, |_, probe| {
        match probe.event().map(|event| event.type_()) {
            Some(gst::EventType::Caps) => gst::PadProbeReturn::Handled,
            _ => gst::PadProbeReturn::Ok,
        }
    });
    pipeline.add(&decoder).ok()?;
    decoder.sync_state_with_parent().ok()?;
    pad.link(&input).ok().map(drop)
}
