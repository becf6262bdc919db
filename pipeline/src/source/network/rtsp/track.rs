//! Passes a video track's RTP packets to the decoder, and to the passthrough.

use std::sync::atomic::Ordering::Relaxed;

use gstreamer as gst;

use super::clock::SenderClock;
use super::forwarder::PacketForwarder;
use super::rtp::{RtpPacket, Timeline};
use crate::source::network::error::NetworkError;
use crate::source::network::feed::{Feed, FeedKind};
use crate::source::network::receiver::{Media, ReceiverContext, StreamRole};

/// Creates the feed at the first packet, which shows the codec that the camera really sends.
pub(super) struct TrackWriter<'a> {
    context: &'a ReceiverContext,
    caps: gst::Caps,
    timeline: Timeline,
    clock: SenderClock,
    /// That of the video, once the codec is known.
    payload_type: Option<u8>,
    feed: Option<Feed>,
    forwarder: Option<PacketForwarder>,
}

impl<'a> TrackWriter<'a> {
    /// `caps` describes the track as the camera announced it.
    pub fn new(context: &'a ReceiverContext, caps: gst::Caps) -> Self {
        let clock_rate = caps.structure(0).and_then(|it| it.get::<i32>("clock-rate").ok());
        let timeline = Timeline::new(clock_rate.map_or(90_000, i32::unsigned_abs));
        Self {
            context,
            caps,
            timeline,
            clock: SenderClock::default(),
            payload_type: None,
            feed: None,
            forwarder: None,
        }
    }

    pub fn write_packet(&mut self, packet: RtpPacket) -> Result<(), NetworkError> {
        let context = self.context;
        context.activity.record_data();
        if self.payload_type.is_none() && self.correct_encoding(&packet) {
            self.payload_type = Some(packet.get_payload_type());
            self.create_consumers()?;
        }
        if self.payload_type != Some(packet.get_payload_type()) {
            return Ok(());
        }
        let (pts, lost_frame_count) = self.timeline.advance_to(&packet);
        context.activity.lost_frame_count.fetch_add(lost_frame_count, Relaxed);
        if !matches!(context.role, StreamRole::Frames) {
            self.clock.record_arrival(pts.as_secs_f64(), packet.arrival.0.as_secs_f64());
            context.activity.set_clock_offset(self.clock.get_offset());
        }
        if let Some(forwarder) = &mut self.forwarder {
            forwarder.forward_packet(packet.data.clone(), pts, &self.clock)?;
        }
        if let Some(feed) = &self.feed {
            feed.push_data(packet.data, Some(pts), &context.connector.cancellable);
        }
        Ok(())
    }

    fn create_consumers(&mut self) -> Result<(), NetworkError> {
        let role = &self.context.role;
        if let StreamRole::Packets(passthrough) | StreamRole::Both(passthrough) = role {
            self.forwarder = PacketForwarder::new(passthrough, &self.caps)?;
        }
        if !matches!(role, StreamRole::Packets(_)) {
            let feed = self.feed.insert(Feed::new()?);
            feed.source.set_caps(Some(&self.caps));
            feed.source.set_format(gst::Format::Time);
            // Decoders then use no frame threads, each of which adds a frame of latency.
            feed.source.set_is_live(true);
            self.context.announce_media(Media::Encoded(feed.clone(), FeedKind::Frames));
        }
        Ok(())
    }

    /// Makes the caps name the codec of `packet`. Returns false if it is ambiguous.
    fn correct_encoding(&mut self, packet: &RtpPacket) -> bool {
        let structure = self.caps.make_mut().structure_mut(0).expect("the caps have a structure");
        if !matches!(structure.get::<&str>("encoding-name"), Ok("H264" | "H265" | "HEVC")) {
            return true;
        }
        packet.detect_encoding().inspect(|&name| structure.set("encoding-name", name)).is_some()
    }
}
