//! Turns the RTP packets of a main stream into timed access units, and passes them through.

use std::sync::Arc;
use std::time::Duration;

use gstreamer as gst;

use super::clock::{DecodingTimes, SenderClock};
use crate::codec::AccessUnit;
use crate::codec::depacketizer::Depacketizer;
use crate::source::SourceError;
use crate::source::network::Passthrough;
use crate::source::network::error::NetworkError;
use crate::time::MonotonicTime;

/// A file can end, and pre-roll can be discarded, only at a keyframe. Beyond either limit the
/// stream is reopened, which makes a camera send one.
const MAX_KEYFRAME_INTERVAL: Duration = Duration::from_secs(120);
const MAX_GOP_BYTES: usize = 128 << 20;

pub(super) struct PacketForwarder {
    passthrough: Arc<Passthrough>,
    depacketizer: Depacketizer,
    /// The units from a keyframe on, until the clock is stable and the output is attached.
    held_units: Vec<AccessUnit>,
    /// `None` until the first unit is published.
    decoding_times: Option<DecodingTimes>,
    /// The arrival of the latest keyframe, and the bytes since.
    gop: (MonotonicTime, usize),
}

impl PacketForwarder {
    /// Returns `None` if the codec in the RTP `caps` cannot be passed through.
    pub fn new(
        passthrough: &Arc<Passthrough>,
        caps: &gst::Caps,
    ) -> Result<Option<Self>, SourceError> {
        let depacketizer = Depacketizer::new(caps)?;
        passthrough.set_codec_supported(depacketizer.is_some());
        Ok(depacketizer.map(|depacketizer| Self {
            passthrough: Arc::clone(passthrough),
            depacketizer,
            held_units: Vec::new(),
            decoding_times: None,
            gop: (MonotonicTime::now(), 0),
        }))
    }

    /// `time` is the packet's presentation time by the camera's clock, which `clock` follows.
    pub fn forward_packet(
        &mut self,
        packet: Vec<u8>,
        time: Duration,
        clock: &SenderClock,
    ) -> Result<(), NetworkError> {
        self.gop.1 += packet.len();
        self.depacketizer.push_packet(packet, time).map_err(SourceError::from)?;
        while let Some(unit) = self.depacketizer.pull_unit() {
            if unit.is_keyframe {
                self.gop = (MonotonicTime::now(), 0);
                if clock.is_stable() && !self.passthrough.is_attached() {
                    self.held_units.clear();
                }
            }
            if unit.is_keyframe || !self.held_units.is_empty() || self.decoding_times.is_some() {
                self.held_units.push(unit);
            }
            if clock.is_stable() && self.passthrough.is_attached() {
                self.publish_held_units(clock);
            }
        }
        let is_overdue = self.gop.0.elapsed() > MAX_KEYFRAME_INTERVAL || self.gop.1 > MAX_GOP_BYTES;
        if is_overdue { Err(NetworkError::NoKeyframe) } else { Ok(()) }
    }

    fn publish_held_units(&mut self, clock: &SenderClock) {
        let offset = clock.get_offset() - self.passthrough.delay.as_secs_f64();
        let to_local = |unit: &AccessUnit| {
            Duration::from_secs_f64((unit.time.as_secs_f64() + offset).max(0.0))
        };
        if self.decoding_times.is_none() && self.has_enough_units() {
            let times = Vec::from_iter(self.held_units.iter().map(to_local));
            self.decoding_times = Some(DecodingTimes::new(&times));
        }
        let Some(decoding_times) = &mut self.decoding_times else { return };
        for mut unit in self.held_units.drain(..) {
            unit.metadata.time = MonotonicTime(to_local(&unit));
            unit.time = decoding_times.advance_to(unit.metadata.time.0);
            unit.metadata.interval = decoding_times.interval;
            self.passthrough.publish_unit(unit);
        }
    }

    /// Whether the held units show how the camera reorders frames. A slow camera is not awaited.
    fn has_enough_units(&self) -> bool {
        self.held_units.len() >= 8
            || matches!(&self.held_units[..], [first, .., last] if last.time.abs_diff(first.time).as_secs() >= 1)
    }
}
