//! Orders and timestamps RTP packets. GStreamer depacketizes them.

use std::collections::VecDeque;
use std::time::Duration;

use crate::time::MonotonicTime;

/// How long later packets wait for a missing one. Packets in order never wait.
const REORDER_TIMEOUT: Duration = Duration::from_millis(100);
/// A packet further behind than this means that the sender restarted its sequence.
const MAX_MISORDER: i16 = 100;

pub(super) struct RtpPacket {
    pub data: Vec<u8>,
    sequence: u16,
    timestamp: u32,
    payload_offset: usize,
    pub arrival: MonotonicTime,
}

impl RtpPacket {
    /// Returns `None` for RTCP, and for a packet without a valid header or a payload.
    pub fn parse(data: Vec<u8>, arrival: MonotonicTime) -> Option<Self> {
        let &[flags @ 0x80..0xC0, 0..200 | 208..=255, s0, s1, t0, t1, t2, t3, ..] = &data[..]
        else {
            return None;
        };
        let mut payload_offset = 12 + 4 * usize::from(flags & 0x0F);
        if flags & 0x10 != 0 {
            let &[_, _, high, low, ..] = data.get(payload_offset..)? else { return None };
            payload_offset += 4 + 4 * usize::from(u16::from_be_bytes([high, low]));
        }
        let (sequence, timestamp) =
            (u16::from_be_bytes([s0, s1]), u32::from_be_bytes([t0, t1, t2, t3]));
        let has_payload = payload_offset < data.len();
        has_payload.then_some(Self { data, sequence, timestamp, payload_offset, arrival })
    }

    pub fn get_payload_type(&self) -> u8 {
        self.data[1] & 0x7F
    }

    /// The RTP encoding name, if the NAL unit header is valid in exactly one of H.264 and H.265.
    pub fn detect_encoding(&self) -> Option<&'static str> {
        let &[first @ 0..0x80, second, ..] = &self.data[self.payload_offset..] else { return None };
        let is_h264 = matches!(first & 0x1F, 1 | 5..=9 | 24 | 28);
        // The layer is 0 and the temporal id is from 1 to 7.
        let is_h265 = first & 1 == 0
            && (1..=7).contains(&second)
            && matches!(first >> 1, 0..=9 | 16..=21 | 32..=40 | 48 | 49);
        (is_h264 != is_h265).then_some(if is_h264 { "H264" } else { "H265" })
    }
}

/// Restores the order of packets that arrive over UDP.
#[derive(Default)]
pub(super) struct ReorderBuffer {
    packets: VecDeque<RtpPacket>,
    next_sequence: Option<u16>,
}

impl ReorderBuffer {
    pub fn insert_packet(&mut self, packet: RtpPacket) {
        let next = *self.next_sequence.get_or_insert(packet.sequence);
        let get_distance = |packet: &RtpPacket| packet.sequence.wrapping_sub(next);
        let is_late = (-MAX_MISORDER..0).contains(&(get_distance(&packet) as i16));
        let position = self.packets.binary_search_by_key(&get_distance(&packet), get_distance);
        if let (false, Err(index)) = (is_late, position) {
            self.packets.insert(index, packet);
        }
    }

    pub fn take_packet(&mut self, now: MonotonicTime) -> Option<RtpPacket> {
        let packet = self.packets.pop_front_if(|packet| {
            Some(packet.sequence) == self.next_sequence || now - packet.arrival > REORDER_TIMEOUT
        })?;
        self.next_sequence = Some(packet.sequence.wrapping_add(1));
        Some(packet)
    }
}

/// Converts RTP timestamps to presentation times, and counts the frames in a gap of the sequence.
pub(super) struct Timeline {
    clock_rate: u32,
    /// The sequence number and timestamp of the previous packet.
    previous: Option<(u16, u32)>,
    ticks: u64,
    /// The latest step between frames with no packet missing in between.
    frame_ticks: Option<u32>,
}

impl Timeline {
    /// Also the first presentation time, since B-frames can precede the first packet's.
    const MAX_STEP_SECONDS: u64 = 60;

    pub fn new(clock_rate: u32) -> Self {
        let clock_rate = clock_rate.max(1);
        let ticks = Self::MAX_STEP_SECONDS * u64::from(clock_rate);
        Self { clock_rate, previous: None, ticks, frame_ticks: None }
    }

    /// Returns the presentation time of `packet`, and the number of frames lost just before it.
    pub fn advance_to(&mut self, packet: &RtpPacket) -> (Duration, u64) {
        let mut lost_frame_count = 0;
        let previous = self.previous.replace((packet.sequence, packet.timestamp));
        if let Some((sequence, timestamp)) = previous {
            let step = packet.timestamp.wrapping_sub(timestamp) as i32;
            let missing_count = packet.sequence.wrapping_sub(sequence).wrapping_sub(1);
            if u64::from(step.unsigned_abs()) > Self::MAX_STEP_SECONDS * u64::from(self.clock_rate)
            {
                // The camera's clock was reset.
                self.ticks += u64::from(self.frame_ticks.unwrap_or(1));
            } else {
                self.ticks = self.ticks.saturating_add_signed(step.into());
                if step > 0 && missing_count == 0 {
                    self.frame_ticks = Some(step.unsigned_abs());
                } else if let (1.., Some(frame_ticks)) = (step, self.frame_ticks) {
                    let frame_count = (step.unsigned_abs() + frame_ticks / 2) / frame_ticks;
                    lost_frame_count = frame_count.saturating_sub(1).min(missing_count.into());
                }
            }
        }
        (Duration::from_secs(self.ticks) / self.clock_rate, lost_frame_count.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_packet(sequence: u16, timestamp: u32, payload: &[u8]) -> RtpPacket {
        let parts =
            [&[0x80, 96][..], &sequence.to_be_bytes(), &timestamp.to_be_bytes(), &[0; 4], payload];
        RtpPacket::parse(parts.concat(), MonotonicTime::default()).unwrap()
    }

    #[test]
    fn detects_the_codec_from_nal_unit_headers() {
        let detect = |header: [u8; 2]| create_packet(0, 0, &header).detect_encoding();
        for header in [[0x67, 0x42], [0x41, 0x9A], [0x7C, 0x85], [0x5C, 0x01], [0x78, 0x00]] {
            assert_eq!(detect(header), Some("H264"), "{header:x?}");
        }
        for header in [[0x40, 1], [0x42, 1], [0x02, 1], [0x60, 1], [0x62, 1]] {
            assert_eq!(detect(header), Some("H265"), "{header:x?}");
        }
        assert_eq!(detect([0x06, 0x05]), None);
    }

    #[test]
    fn reorders_across_wraparound_and_skips_a_lost_packet() {
        let mut buffer = ReorderBuffer::default();
        let mut exchange = |sequences: &[u16], now_ms| {
            sequences.iter().for_each(|&it| buffer.insert_packet(create_packet(it, 0, b"x")));
            let now = MonotonicTime(Duration::from_millis(now_ms));
            std::iter::from_fn(|| buffer.take_packet(now)).map(|it| it.sequence).collect::<Vec<_>>()
        };
        assert_eq!(exchange(&[65534, 0, 0, 65535, 2], 0), [65534, 65535, 0]);
        assert_eq!(exchange(&[], 101), [2]);
        assert_eq!(exchange(&[1, 3], 101), [3]);
        assert_eq!(exchange(&[40_000], 101), [40_000]);
    }

    #[test]
    fn counts_lost_frames_only_where_packets_are_missing() {
        let mut timeline = Timeline::new(1000);
        for (sequence, timestamp, expected_ms, expected_lost_count) in [
            (0, u32::MAX - 39, 60_000, 0),
            (1, 0, 60_040, 0),
            (20, 200, 60_240, 4),
            (21, 3200, 63_240, 0),
            (22, 9_000_000, 66_240, 0),
        ] {
            let actual = timeline.advance_to(&create_packet(sequence, timestamp, b"x"));
            assert_eq!(actual, (Duration::from_millis(expected_ms), expected_lost_count));
        }
    }
}
