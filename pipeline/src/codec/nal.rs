//! The NAL units of H.264 and H.265.

/// The codec of an [`AccessUnit`](super::AccessUnit).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VideoCodec {
    /// The encoder's, or a camera's.
    H264,
    /// A camera's.
    H265,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NalKind {
    Delimiter,
    /// With its NAL unit type.
    ParameterSet(u8),
    /// A slice of an H.265 random access picture.
    RandomAccess,
    Other,
}

impl VideoCodec {
    /// `nal` must not be empty.
    pub(crate) fn classify_nal_unit(self, nal: &[u8]) -> NalKind {
        let nal_type = if self == Self::H264 { nal[0] & 0x1f } else { nal[0] >> 1 & 0x3f };
        match (self, nal_type) {
            (Self::H264, 9) | (Self::H265, 35) => NalKind::Delimiter,
            (Self::H264, 7 | 8) | (Self::H265, 32..=34) => NalKind::ParameterSet(nal_type),
            (Self::H265, 16..=21) => NalKind::RandomAccess,
            _ => NalKind::Other,
        }
    }

    /// Whether decoding can begin at `intra_frame`, which is Annex B. In H.264, the parameter sets
    /// before an I-frame mark a recovery point, as in a stream with open GOPs.
    pub(super) fn is_entry_point(self, intra_frame: &[u8]) -> bool {
        use NalKind::{ParameterSet, RandomAccess};
        let required: &[NalKind] = match self {
            Self::H264 => &[ParameterSet(7), ParameterSet(8)],
            Self::H265 => &[ParameterSet(32), ParameterSet(33), ParameterSet(34), RandomAccess],
        };
        let kinds =
            Vec::from_iter(split_nal_units(intra_frame).map(|nal| self.classify_nal_unit(nal)));
        required.iter().all(|kind| kinds.contains(kind))
    }
}

/// Splits an Annex B stream at its start codes. No unit is empty.
// `h264parse` is in an optional package, and `h264-reader`'s callback API needs as much code.
pub(crate) fn split_nal_units(stream: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start_codes = memchr::memmem::find_iter(stream, &[0, 0, 1]).peekable();
    std::iter::from_fn(move || {
        let unit =
            &stream[start_codes.next()? + 3..start_codes.peek().copied().unwrap_or(stream.len())];
        // Zeros at the end belong to the next start code, or are padding.
        Some(&unit[..unit.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)])
    })
    .filter(|unit| !unit.is_empty())
}
