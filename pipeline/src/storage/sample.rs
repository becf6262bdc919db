//! An encoded frame as an MP4 sample, with the detections since the previous one.

use std::time::Duration;

use jiff::Timestamp;

use super::sample_entry::SampleEntry;
use crate::codec::AccessUnit;
use crate::codec::nal::{NalKind, split_nal_units};
use crate::event::FrameDetections;
use crate::time::MonotonicTime;

#[derive(Debug)]
pub struct VideoSample {
    /// NAL units, each with a four-byte length prefix.
    pub data: Vec<u8>,
    /// Present in keyframes only.
    pub format: Option<SampleEntry>,
    /// The decoding time.
    pub time: MonotonicTime,
    pub presentation_time: MonotonicTime,
    /// The wall-clock time at `time`.
    pub wall_time: Timestamp,
    pub interval: Duration,
    pub is_discontinuous: bool,
    pub is_passthrough: bool,
    pub detections: Vec<FrameDetections>,
}

impl VideoSample {
    /// Returns `None` if `unit` has no picture, or is a keyframe without valid parameter sets.
    pub fn new(unit: &AccessUnit, detections: Vec<FrameDetections>) -> Option<Self> {
        let stream = unit.data.map_readable().ok()?;
        let (mut data, mut parameter_sets) = (Vec::with_capacity(stream.len() + 16), Vec::new());
        for nal in split_nal_units(&stream) {
            match unit.codec.classify_nal_unit(nal) {
                NalKind::Delimiter => {}
                NalKind::ParameterSet(_) if unit.is_keyframe => {
                    parameter_sets.extend((!parameter_sets.contains(&nal)).then_some(nal));
                }
                _ => {
                    data.extend((nal.len() as u32).to_be_bytes());
                    data.extend(nal);
                }
            }
        }
        let format =
            if unit.is_keyframe { Some(SampleEntry::new(unit, &parameter_sets)?) } else { None };
        let time = MonotonicTime(unit.time);
        (!data.is_empty()).then(|| Self {
            data,
            format,
            time,
            presentation_time: if unit.is_passthrough { unit.metadata.time } else { time },
            wall_time: unit.metadata.wall_time - (unit.metadata.time - time),
            interval: unit.metadata.interval,
            is_discontinuous: unit.is_discontinuous,
            is_passthrough: unit.is_passthrough,
            detections,
        })
    }

    pub fn is_keyframe(&self) -> bool {
        self.format.is_some()
    }
}
