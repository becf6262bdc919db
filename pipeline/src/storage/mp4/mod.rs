//! A recording's MP4 file: fragmented while it grows, and ordinary once it is finalized.
//!
//! ```text
//! growing     ftyp  moov  moof mdat  moof mdat ...
//! finalizing  ftyp  moov  moof mdat  moof mdat ...  free[moov with every sample]
//! finalized   ftyp  mdat[the same bytes, up to the header of free]  moov
//! ```
//!
//! Each form plays, and the first two also when truncated at any byte. The last step is one write
//! within the first sector, and no video is moved or copied. The fragments of a finalized file stay
//! intact inside its `mdat`, so every form is read through them.
//!
//! GStreamer's muxer offers no control over fragment boundaries or syncs, and cannot resume a file
//! after a crash, so the boxes are assembled here.

mod boxes;
mod fragments;
mod index;

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use boxes::{
    BOX_HEADER_BYTES, FRAGMENTED_BRANDS, FTYP_BYTES, HANDLER_NAME, ORDINARY_BRANDS,
    TICKS_PER_SECOND, UNIX_EPOCH_OFFSET, build_moov, decode_box, encode_box, encode_box_header,
    encode_ftyp, to_ticks,
};
pub use boxes::{encode_fragment, encode_header};
use fragments::Fragment;
pub use index::MovieIndex;
use jiff::Timestamp;
use mp4_atom::{self as atom, Atom, Decode};

use super::sample::VideoSample;
use super::sample_entry::SampleEntry;

/// Allows for times that were rounded to milliseconds.
const TOLERANCE_SECONDS: f64 = 0.002;
/// The maximum sizes of the entries in the final `moov`.
const INDEX_BYTES_PER_SAMPLE: u64 = 20;
const INDEX_BYTES_PER_FRAGMENT: u64 = 24;

#[derive(Debug)]
pub struct Mp4 {
    file: File,
    /// The fragmented header, with one track.
    moov: atom::Moov,
    pub fragments: Vec<Fragment>,
    /// The offset of the next fragment, or the size of a file that [`Self::finalize`] completed.
    length: u64,
    /// `None` until the file is finalized.
    duration_ticks: Option<u64>,
    index_bytes: u64,
}

impl Mp4 {
    /// Writes the header to an empty file.
    pub fn create(
        file: File,
        format: &SampleEntry,
        camera: &str,
        start: Timestamp,
    ) -> io::Result<Self> {
        let mut moov = build_moov(format, start);
        if !camera.is_empty() {
            moov.trak[0].mdia.hdlr.name = format!("{HANDLER_NAME}:{camera}");
        }
        let header = [encode_ftyp(FRAGMENTED_BRANDS)?, encode_box(&moov)?].concat();
        file.write_all_at(&header, 0)?;
        Ok(Self::new(file, moov, header.len() as u64, None))
    }

    /// Reads the header of a file that pisight wrote. Returns `None` for any other file.
    pub fn open(file: File) -> io::Result<Option<Self>> {
        let mut reader = BufReader::new(&file);
        // This skips the only bytes that finalization overwrites, which it may be doing now.
        reader.seek(SeekFrom::Start(FTYP_BYTES + BOX_HEADER_BYTES))?;
        let (Some(mvhd), Some(mvex), Some(track)) = (
            decode_box(&mut reader)?,
            decode_box::<atom::Mvex>(&mut reader)?,
            decode_box::<atom::Trak>(&mut reader)?,
        ) else {
            return Ok(None);
        };
        if track.mdia.hdlr.name.split(':').next() != Some(HANDLER_NAME) {
            return Ok(None);
        }
        let length = reader.stream_position()?;
        // Earlier releases left a finished file fragmented, with its duration here.
        let stated_ticks = mvex.mehd.as_ref().map(|it| it.fragment_duration).filter(|&it| it > 0);
        let duration_ticks = read_final_duration(&file)?.or(stated_ticks);
        let moov = atom::Moov { mvhd, mvex: Some(mvex), trak: vec![track], ..Default::default() };
        Ok(Some(Self::new(file, moov, length, duration_ticks)))
    }

    fn new(file: File, moov: atom::Moov, length: u64, duration_ticks: Option<u64>) -> Self {
        // Apart from its entries, the final `moov` is about as large as the header.
        Self { file, moov, fragments: Vec::new(), length, duration_ticks, index_bytes: length }
    }

    /// Reads the complete fragments of an opened file that overlap `seconds`, from the preceding
    /// keyframe on.
    pub fn read_fragments(&mut self, seconds: Range<f64>) -> io::Result<()> {
        let (mut reader, size) = (BufReader::new(&self.file), self.file.metadata()?.len());
        let (mut offset, start) = (self.length, seconds.start + TOLERANCE_SECONDS);
        reader.seek(SeekFrom::Start(offset))?;
        while let Some(moof) = decode_box(&mut reader)?
            && let Some(fragment) = Fragment::from_moof(&moof, offset)
            && fragment.data.end <= size
            && fragment.get_seconds().start < seconds.end
        {
            offset = reader.seek(SeekFrom::Start(fragment.data.end))?;
            if fragment.samples[0].is_keyframe && fragment.get_seconds().start <= start {
                self.fragments.clear();
            }
            self.fragments.push(fragment);
        }
        if self.fragments.last().is_some_and(|last| last.get_seconds().end <= start) {
            self.fragments.clear();
        }
        Ok(())
    }

    /// Finalizes an opened file after its last complete fragment, unless it is finalized already.
    /// Returns its duration, or `None` if it has no sample.
    pub fn recover(mut self) -> io::Result<Option<Duration>> {
        if let Some(ticks) = read_final_duration(&self.file)? {
            return self.sync().map(|()| Some(to_duration(ticks)));
        }
        self.read_fragments(f64::NEG_INFINITY..f64::INFINITY)?;
        // Some file systems grow a file before its data is on the disk.
        while let Some(last) = self.fragments.last() {
            if last.has_valid_data(&self.file)? {
                self.length = last.data.end;
                return self.finalize().map(Some);
            }
            self.fragments.pop();
        }
        Ok(None)
    }

    /// Writes `samples` as one fragment, in one system call. `times` is as in [`encode_fragment`].
    pub fn append_fragment(
        &mut self,
        samples: &[VideoSample],
        times: &[Duration],
    ) -> io::Result<()> {
        let bytes = encode_fragment(self.fragments.len() as u32 + 1, samples, times)?;
        let moof = decode_box(&mut bytes.as_slice())?;
        let offset = self.length;
        self.append_bytes(&bytes)?;
        self.fragments.extend(moof.and_then(|moof| Fragment::from_moof(&moof, offset)));
        self.index_bytes +=
            INDEX_BYTES_PER_FRAGMENT + INDEX_BYTES_PER_SAMPLE * samples.len() as u64;
        Ok(())
    }

    /// Makes the last sample last until `end`, an offset from the start, in the finalized file.
    pub fn set_end(&mut self, end: Duration) {
        self.fragments.last_mut().into_iter().for_each(|last| last.set_end(to_ticks(end)));
    }

    /// Makes the file an ordinary MP4, syncs it, and returns its duration.
    pub fn finalize(&mut self) -> io::Result<Duration> {
        let mut index = MovieIndex::default();
        self.append_to_index(&mut index);
        let moov = index.build_moov(self.fragments.iter().map(|it| it.data.start).collect());
        let moov_bytes = encode_box(&moov)?;
        // The body of `mdat` loses the header of the first `moov`, and gains that of `free`.
        let mdat = encode_box_header::<atom::Mdat>(self.length - FTYP_BYTES)?;
        if mdat.len() as u64 != BOX_HEADER_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.set_len(self.length)?;
        let free = encode_box_header::<atom::Free>(moov_bytes.len() as u64)?;
        self.append_bytes(&[free, moov_bytes].concat())?;
        // The new `moov` must be on the disk before the first is hidden.
        self.sync()?;
        self.file.write_all_at(&[encode_ftyp(ORDINARY_BRANDS)?, mdat].concat(), 0)?;
        self.sync()?;
        self.duration_ticks = Some(moov.mvhd.duration);
        Ok(to_duration(moov.mvhd.duration))
    }

    /// Appends [`Self::fragments`] to `index`.
    pub fn append_to_index(&self, index: &mut MovieIndex) {
        index.append_fragments(&self.moov, &self.fragments);
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// An upper estimate of the bytes that [`Self::finalize`] adds to a created file.
    pub fn index_bytes(&self) -> u64 {
        self.index_bytes
    }

    /// The prefix of the name that the file was created with.
    pub fn camera(&self) -> &str {
        self.moov.trak[0].mdia.hdlr.name.split_once(':').map_or("", |(_, camera)| camera)
    }

    /// The creation time, with a resolution of one second.
    pub fn start(&self) -> Timestamp {
        let second = (self.moov.mvhd.creation_time as i64).saturating_sub(UNIX_EPOCH_OFFSET);
        Timestamp::from_second(second).unwrap_or_default()
    }

    /// `None` until the file is finalized.
    pub fn duration(&self) -> Option<Duration> {
        self.duration_ticks.map(to_duration)
    }

    /// Appends `bytes`. On failure it tries to truncate the partial write.
    fn append_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Err(error) = self.file.write_all_at(bytes, self.length) {
            self.file.set_len(self.length).ok();
            return Err(error);
        }
        self.length += bytes.len() as u64;
        Ok(())
    }
}

/// Returns the duration in ticks, if `file` is an `mdat` followed by a complete `moov`.
fn read_final_duration(mut file: &File) -> io::Result<Option<u64>> {
    let Some(moov_offset) = find_box_end::<atom::Mdat>(file, FTYP_BYTES)? else { return Ok(None) };
    if find_box_end::<atom::Moov>(file, moov_offset)? != Some(file.metadata()?.len()) {
        return Ok(None);
    }
    Ok(decode_box::<atom::Mvhd>(&mut file)?.map(|mvhd| mvhd.duration))
}

/// Reads the header at `offset`, and returns the end of its box if that is of type `A`.
fn find_box_end<A: Atom>(mut file: &File, offset: u64) -> io::Result<Option<u64>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(BOX_HEADER_BYTES).read_to_end(&mut bytes)?;
    let header = atom::Header::decode(&mut bytes.as_slice()).ok().filter(|it| it.kind == A::KIND);
    Ok(header.and_then(|header| Some(offset + BOX_HEADER_BYTES + header.size? as u64)))
}

fn to_duration(ticks: u64) -> Duration {
    Duration::from_secs(ticks) / TICKS_PER_SECOND
}
