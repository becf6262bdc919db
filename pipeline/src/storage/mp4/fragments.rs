//! The sample table of one fragment.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use mp4_atom as atom;

use super::boxes::{KEYFRAME_FLAGS, TICKS_PER_SECOND};

#[derive(Clone, Debug)]
pub struct Fragment {
    /// The bytes of its samples in the file.
    pub data: Range<u64>,
    /// Its decoding times. It need not end where the next begins, since its last sample may have
    /// been written before the next arrived.
    pub ticks: Range<u64>,
    /// At least one.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub size: u32,
    /// In ticks, as is `composition_offset`.
    pub duration: u32,
    pub composition_offset: i32,
    pub is_keyframe: bool,
}

impl Fragment {
    /// Returns `None` unless `moof`, which is at `offset`, has the form that the recorder writes.
    pub(super) fn from_moof(moof: &atom::Moof, offset: u64) -> Option<Self> {
        let track = moof.traf.first()?;
        let (run, start_ticks) = (track.trun.first()?, track.tfdt.as_ref()?.base_media_decode_time);
        let atom::TrunSamples::Explicit(entries) = &run.samples else { return None };
        let samples = entries.iter().map(|entry| {
            Some(Sample {
                size: entry.size.filter(|&size| size > 0)?,
                duration: entry.duration.filter(|&duration| duration > 0)?,
                composition_offset: entry.cts.unwrap_or(0).try_into().ok()?,
                is_keyframe: entry.flags? == KEYFRAME_FLAGS,
            })
        });
        let samples = samples.collect::<Option<Vec<_>>>().filter(|samples| !samples.is_empty())?;
        let size: u64 = samples.iter().map(|sample| u64::from(sample.size)).sum();
        let duration = samples.iter().map(|sample| u64::from(sample.duration)).sum();
        let data_start = offset + u64::try_from(run.data_offset?).ok().filter(|&it| it > 0)?;
        let ticks = start_ticks..start_ticks.checked_add(duration)?;
        Some(Self { data: data_start..data_start + size, ticks, samples })
    }

    /// Changes the duration of the last sample so that the fragment ends at `end_ticks`.
    pub(super) fn set_end(&mut self, end_ticks: u64) {
        let last = self.samples.last_mut().expect("a fragment has a sample");
        let last_start = self.ticks.end - u64::from(last.duration);
        last.duration = end_ticks.saturating_sub(last_start).clamp(1, i32::MAX as u64) as u32;
        self.ticks.end = last_start + u64::from(last.duration);
    }

    /// Returns [`Self::ticks`] in seconds.
    pub fn get_seconds(&self) -> Range<f64> {
        let to_seconds = |ticks: u64| ticks as f64 / f64::from(TICKS_PER_SECOND);
        to_seconds(self.ticks.start)..to_seconds(self.ticks.end)
    }

    /// Whether the NAL length prefixes add up exactly, which rules out zeroed and stale blocks.
    pub(super) fn has_valid_data(&self, file: &File) -> io::Result<bool> {
        let mut data = vec![0; (self.data.end - self.data.start) as usize];
        file.read_exact_at(&mut data, self.data.start)?;
        let mut rest = data.as_slice();
        while let Some((length, tail)) = rest.split_first_chunk() {
            match tail.split_at_checked(u32::from_be_bytes(*length) as usize) {
                Some(([.., 1..=255], next)) => rest = next,
                _ => return Ok(false),
            }
        }
        Ok(rest.is_empty())
    }
}
