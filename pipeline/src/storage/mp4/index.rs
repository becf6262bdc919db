//! The `moov` of an ordinary MP4, which lists every sample.

use std::io;

use jiff::Timestamp;
use mp4_atom as atom;

use super::boxes::{ORDINARY_BRANDS, encode_box, encode_box_header, encode_ftyp, to_creation_time};
use super::fragments::{Fragment, Sample};

/// Each fragment of a recording becomes one chunk.
#[derive(Debug, Default)]
pub struct MovieIndex {
    /// That of the first recording.
    moov: Option<atom::Moov>,
    /// Several if the frame size or the encoder changed between recordings.
    descriptions: Vec<atom::Codec>,
    chunks: Vec<atom::StscEntry>,
    chunk_sizes: Vec<u64>,
    samples: Vec<Sample>,
}

impl MovieIndex {
    /// Appends consecutive `fragments` of the recording whose fragmented header is `moov`.
    pub(super) fn append_fragments(&mut self, moov: &atom::Moov, fragments: &[Fragment]) {
        self.descriptions.extend(moov.trak[0].mdia.minf.stbl.stsd.codecs.first().cloned());
        self.descriptions.dedup();
        self.moov.get_or_insert_with(|| moov.clone());
        for (index, fragment) in fragments.iter().enumerate() {
            self.chunk_sizes.push(fragment.data.end - fragment.data.start);
            self.chunks.push(atom::StscEntry {
                first_chunk: self.chunk_sizes.len() as u32,
                samples_per_chunk: fragment.samples.len() as u32,
                sample_description_index: self.descriptions.len() as u32,
            });
            // This table has durations only, so each fragment must end where the next begins.
            let mut fragment = fragment.clone();
            if let Some(next) = fragments.get(index + 1) {
                fragment.set_end(next.ticks.start);
            }
            self.samples.extend(fragment.samples);
        }
        self.chunks.dedup_by_key(|it| (it.samples_per_chunk, it.sample_description_index));
    }

    /// Returns `ftyp`, `moov` and the header of an `mdat` that holds the chunks without gaps.
    /// `start` is the wall-clock time of the first frame.
    pub fn encode_file_header(&self, start: Timestamp) -> io::Result<Vec<u8>> {
        let encode_with_data_at = |data_offset: u64| {
            let offsets = self
                .chunk_sizes
                .iter()
                .scan(data_offset, |offset, size| Some(std::mem::replace(offset, *offset + size)));
            let mut moov = self.build_moov(offsets.collect());
            moov.mvhd.creation_time = to_creation_time(start);
            let mdat = encode_box_header::<atom::Mdat>(self.chunk_sizes.iter().sum())?;
            io::Result::Ok([encode_ftyp(ORDINARY_BRANDS)?, encode_box(&moov)?, mdat].concat())
        };
        encode_with_data_at(encode_with_data_at(0)?.len() as u64)
    }

    /// `chunk_offsets` has the offset in the file of each appended fragment's data.
    pub(super) fn build_moov(&self, chunk_offsets: Vec<u64>) -> atom::Moov {
        let mut moov = self.moov.clone().unwrap_or_default();
        let (mut decoding_end, mut first, mut end) = (0, i64::MAX, 0);
        for sample in &self.samples {
            let time = decoding_end + i64::from(sample.composition_offset);
            (first, end) = (first.min(time.max(0)), end.max(time + i64::from(sample.duration)));
            decoding_end += i64::from(sample.duration);
        }
        let duration = (end - first).max(0) as u64;
        // The recorder gives the movie and its track the same timescale.
        (moov.mvex, moov.mvhd.duration) = (None, duration);
        let track = &mut moov.trak[0];
        (track.tkhd.duration, track.mdia.mdhd.duration) = (duration, decoding_end as u64);
        // B-frames delay the first presentation time. Unless an edit skips that delay, players
        // omit as much at the end.
        let (media_time, media_rate) = (Some(first as u64), 1.into());
        let entries = vec![atom::ElstEntry { segment_duration: duration, media_time, media_rate }];
        track.edts = (first > 0).then_some(atom::Edts { elst: Some(atom::Elst { entries }) });
        track.mdia.hdlr.name = "VideoHandler".into();
        track.mdia.minf.stbl = self.build_sample_table(chunk_offsets);
        moov
    }

    fn build_sample_table(&self, chunk_offsets: Vec<u64>) -> atom::Stbl {
        let samples = &self.samples;
        let durations = samples.chunk_by(|a, b| a.duration == b.duration).map(|run| {
            atom::SttsEntry { sample_count: run.len() as u32, sample_delta: run[0].duration }
        });
        let offsets =
            samples.chunk_by(|a, b| a.composition_offset == b.composition_offset).map(|run| {
                atom::CttsEntry {
                    sample_count: run.len() as u32,
                    sample_offset: run[0].composition_offset.into(),
                }
            });
        let is_reordered = samples.iter().any(|sample| sample.composition_offset != 0);
        let keyframes = (1..).zip(samples).filter(|(_, sample)| sample.is_keyframe);
        let sizes = samples.iter().map(|sample| sample.size).collect();
        atom::Stbl {
            stsd: atom::Stsd { codecs: self.descriptions.clone() },
            stts: atom::Stts { entries: durations.collect() },
            ctts: is_reordered.then(|| atom::Ctts { entries: offsets.collect() }),
            stss: Some(atom::Stss { entries: keyframes.map(|(number, _)| number).collect() }),
            stsc: atom::Stsc { entries: self.chunks.clone() },
            stsz: atom::Stsz { samples: atom::StszSamples::Different { sizes } },
            co64: Some(atom::Co64 { entries: chunk_offsets }),
            ..Default::default()
        }
    }
}
