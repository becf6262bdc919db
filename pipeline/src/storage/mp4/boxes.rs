//! Encodes the boxes of a fragmented MP4.

use std::io::{self, Read};
use std::time::Duration;

use jiff::Timestamp;
use mp4_atom::{self as atom, Atom, Encode, ReadFrom};

use crate::storage::sample::VideoSample;
use crate::storage::sample_entry::SampleEntry;

type Brands = [&'static [u8; 4]; 4];

pub const FRAGMENTED_BRANDS: Brands = [b"iso5", b"iso6", b"avc1", b"mp41"];
pub const ORDINARY_BRANDS: Brands = [b"isom", b"iso2", b"avc1", b"mp41"];
pub const FTYP_BYTES: u64 = 32;
pub const BOX_HEADER_BYTES: u64 = 8;
pub const TICKS_PER_SECOND: u32 = 90_000;
const TRACK_ID: u32 = 1;
/// Identifies the files that pisight wrote. The prefix of the file's name follows, after a colon.
pub const HANDLER_NAME: &str = "pisight";
/// MP4 counts seconds from 1904.
pub const UNIX_EPOCH_OFFSET: i64 = 2_082_844_800;
/// Sample flags: depends on no other; depends on others and is no sync sample.
pub const KEYFRAME_FLAGS: u32 = 0x0200_0000;
const DELTA_FRAME_FLAGS: u32 = 0x0101_0000;

/// Returns the `ftyp` and `moov` boxes of a stream that begins at `start`.
pub fn encode_header(format: &SampleEntry, start: Timestamp) -> io::Result<Vec<u8>> {
    Ok([encode_ftyp(FRAGMENTED_BRANDS)?, encode_box(&build_moov(format, start))?].concat())
}

/// Returns the `moof` and `mdat` boxes of `samples`. `times` has each sample's offset from the start
/// of the stream, followed by the end of the last.
pub fn encode_fragment(
    sequence_number: u32,
    samples: &[VideoSample],
    times: &[Duration],
) -> io::Result<Vec<u8>> {
    let ticks: Vec<u64> = times.iter().map(|&time| to_ticks(time)).collect();
    let entries = samples.iter().zip(ticks.windows(2)).map(|(sample, pair)| atom::TrunEntry {
        duration: Some(pair[1].saturating_sub(pair[0]).clamp(1, i32::MAX as u64) as u32),
        size: Some(sample.data.len() as u32),
        flags: Some(if sample.is_keyframe() { KEYFRAME_FLAGS } else { DELTA_FRAME_FLAGS }),
        cts: sample
            .is_passthrough
            .then(|| to_ticks(sample.presentation_time.0) as i64 - to_ticks(sample.time.0) as i64),
    });
    let run = atom::Trun { data_offset: Some(0), samples: Vec::from_iter(entries).into() };
    let mut track = atom::Traf { trun: vec![run], ..Default::default() };
    (track.tfhd.track_id, track.tfhd.default_base_is_moof) = (TRACK_ID, true);
    track.tfdt = Some(atom::Tfdt { base_media_decode_time: ticks[0] });
    let mfhd = atom::Mfhd { sequence_number };
    let mut moof = atom::Moof { mfhd, traf: vec![track] };
    let data_offset = encode_box(&moof)?.len() + BOX_HEADER_BYTES as usize;
    moof.traf[0].trun[0].data_offset = Some(data_offset as i32);

    let size: usize = samples.iter().map(|sample| sample.data.len()).sum();
    let mut bytes = encode_box(&moof)?;
    bytes.reserve_exact(BOX_HEADER_BYTES as usize + size);
    bytes.extend(encode_box_header::<atom::Mdat>(size as u64)?);
    samples.iter().for_each(|sample| bytes.extend(&sample.data));
    Ok(bytes)
}

/// The first of `brands` is the major brand. The result has [`FTYP_BYTES`].
pub fn encode_ftyp(brands: Brands) -> io::Result<Vec<u8>> {
    let (major_brand, compatible_brands) = (brands[0].into(), brands.map(Into::into).to_vec());
    encode_box(&atom::Ftyp { major_brand, minor_version: 0, compatible_brands })
}

/// Returns the `moov` of a fragmented stream, which lists no samples.
pub fn build_moov(format: &SampleEntry, start: Timestamp) -> atom::Moov {
    let (width, height) = (format.size.0 as u16, format.size.1 as u16);
    let creation_time = to_creation_time(start);
    let (timescale, track_id) = (TICKS_PER_SECOND, TRACK_ID);
    let mut track = atom::Trak::default();
    (track.tkhd.track_id, track.tkhd.enabled, track.tkhd.in_movie) = (track_id, true, true);
    (track.tkhd.width, track.tkhd.height) = (width.into(), height.into());
    track.mdia.mdhd = atom::Mdhd { timescale, language: "und".into(), ..Default::default() };
    track.mdia.hdlr = atom::Hdlr { handler: b"vide".into(), name: HANDLER_NAME.into() };
    track.mdia.minf.vmhd = Some(atom::Vmhd::default());
    track.mdia.minf.dinf.dref.entries.push(atom::DrefEntry::Url(atom::Url::default()));
    track.mdia.minf.stbl.stsd.codecs.push((*format.codec).clone());
    track.mdia.minf.stbl.stco = Some(atom::Stco::default());
    let defaults =
        atom::Trex { track_id, default_sample_description_index: 1, ..Default::default() };
    let (rate, next_track_id) = (1.into(), TRACK_ID + 1);
    atom::Moov {
        mvhd: atom::Mvhd { creation_time, timescale, rate, next_track_id, ..Default::default() },
        mvex: Some(atom::Mvex { mehd: Some(atom::Mehd::default()), trex: vec![defaults] }),
        trak: vec![track],
        ..Default::default()
    }
}

pub fn to_creation_time(time: Timestamp) -> u64 {
    (time.as_second() + UNIX_EPOCH_OFFSET).max(0) as u64
}

pub fn to_ticks(time: Duration) -> u64 {
    (time.as_secs_f64() * f64::from(TICKS_PER_SECOND)).round() as u64
}

/// Returns the header of a box of type `A` whose body has `size` bytes.
pub fn encode_box_header<A: Atom>(size: u64) -> io::Result<Vec<u8>> {
    encode_box(&atom::Header { kind: A::KIND, size: Some(size as usize) })
}

pub fn encode_box(value: &impl Encode) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    value.encode(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

/// Returns `None` unless `reader` holds a complete box of type `A`.
pub fn decode_box<A: Atom>(reader: &mut impl Read) -> io::Result<Option<A>> {
    const MAX_BOX_BYTES: u64 = 1 << 20;
    match A::read_from(&mut reader.take(MAX_BOX_BYTES)) {
        Ok(decoded) => Ok(Some(decoded)),
        Err(atom::Error::Io(error)) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
        Err(_) => Ok(None),
    }
}
