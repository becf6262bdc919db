//! The description of a video track: its codec, frame size and parameter sets.

use mp4_atom as atom;

use crate::codec::nal::NalKind;
use crate::codec::{AccessUnit, VideoCodec};

/// It is constant within a file.
#[derive(Clone, Debug, PartialEq)]
pub struct SampleEntry {
    pub size: (usize, usize),
    pub codec: Box<atom::Codec>,
}

impl SampleEntry {
    /// Returns `None` unless `parameter_sets`, which are those of `keyframe`, are complete and fit
    /// in the entry's fields.
    pub fn new(keyframe: &AccessUnit, parameter_sets: &[&[u8]]) -> Option<Self> {
        if parameter_sets.len() > 31
            || parameter_sets.iter().any(|nal| nal.len() > usize::from(u16::MAX))
        {
            return None;
        }
        let select = |nal_type| {
            let units = parameter_sets.iter().filter(|nal| {
                keyframe.codec.classify_nal_unit(nal) == NalKind::ParameterSet(nal_type)
            });
            Some(Vec::from_iter(units.map(|nal| nal.to_vec()))).filter(|units| !units.is_empty())
        };
        let (width, height) = (keyframe.width.try_into().ok()?, keyframe.height.try_into().ok()?);
        let visual = atom::Visual { data_reference_index: 1, width, height, ..Default::default() };
        let codec = match keyframe.codec {
            VideoCodec::H264 => {
                let (sps, pps) = (select(7)?, select(8)?);
                let mut avcc = atom::Avcc::new(&sps[0], &pps[0]).ok()?;
                (avcc.sequence_parameter_sets, avcc.picture_parameter_sets) = (sps, pps);
                atom::Codec::Avc1(atom::Avc1 { visual, avcc, ..Default::default() })
            }
            VideoCodec::H265 => {
                let mut hvcc = build_hvcc(&select(33)?[0], keyframe.caps.structure(0)?)?;
                for nal_unit_type in 32..=34 {
                    let nalus = select(nal_unit_type)?;
                    hvcc.arrays.push(atom::HvcCArray { completeness: true, nal_unit_type, nalus });
                }
                atom::Codec::Hvc1(atom::Hvc1 { visual, hvcc, ..Default::default() })
            }
        };
        Some(Self { size: (keyframe.width, keyframe.height), codec: Box::new(codec) })
    }
}

/// Takes the profile, tier and level from the start of `sps`, and the rest from the parser's `caps`.
fn build_hvcc(sps: &[u8], caps: &gstreamer::StructureRef) -> Option<atom::Hvcc> {
    // The two header bytes are skipped, and so is each emulation prevention byte.
    let payload =
        Vec::from_iter(sps.array_windows().filter(|it| **it != [0, 0, 3]).map(|it| it[2]));
    let &[layers, profile, c0, c1, c2, c3, f0, f1, f2, f3, f4, f5, level] =
        payload.first_chunk()?;
    let get_extra_bits =
        |name| caps.get::<u32>(name).map_or(0, |bits| bits.saturating_sub(8) as u8);
    let chroma_formats = ["4:0:0", "4:2:0", "4:2:2", "4:4:4"].map(Some);
    let chroma_format = chroma_formats.iter().position(|it| *it == caps.get("chroma-format").ok());
    Some(atom::Hvcc {
        general_profile_space: profile >> 6,
        general_tier_flag: profile & 0x20 != 0,
        general_profile_idc: profile & 0x1f,
        general_profile_compatibility_flags: [c0, c1, c2, c3],
        general_constraint_indicator_flags: [f0, f1, f2, f3, f4, f5],
        general_level_idc: level,
        chroma_format_idc: chroma_format.unwrap_or(1) as u8,
        bit_depth_luma_minus8: get_extra_bits("bit-depth-luma"),
        bit_depth_chroma_minus8: get_extra_bits("bit-depth-chroma"),
        num_temporal_layers: ((layers >> 1 & 7) + 1).min(7),
        temporal_id_nested: layers & 1 != 0,
        length_size_minus_one: 3,
        ..atom::Hvcc::new()
    })
}
