//! The color matrix and range of a YUV image.

/// How a frame's Y, U and V relate to R, G and B. The default is limited-range BT.709.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Colorimetry {
    /// The weights of red and blue in luma.
    pub matrix: ColorMatrix,
    /// The bytes that stand for black and white.
    pub range: ColorRange,
}

/// The weights of red and blue in luma.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ColorMatrix {
    /// JPEG, webcams and standard definition.
    Bt601,
    /// High definition.
    #[default]
    Bt709,
    /// Ultra-high definition, and phones' HDR video.
    Bt2020,
}

/// The bytes that stand for black and white.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ColorRange {
    /// Luma from 16 to 235, chroma from 16 to 240.
    #[default]
    Limited,
    /// Everything from 0 to 255.
    Full,
}

impl Colorimetry {
    /// What JPEG uses.
    pub const JPEG: Self = Self { matrix: ColorMatrix::Bt601, range: ColorRange::Full };

    /// The Y, U and V of black.
    pub fn get_black_yuv(self) -> [u8; 3] {
        match self.range {
            ColorRange::Limited => [16, 128, 128],
            ColorRange::Full => [0, 128, 128],
        }
    }
}

impl ColorMatrix {
    /// Kr and Kb.
    pub fn get_luma_weights(self) -> (f32, f32) {
        match self {
            Self::Bt601 => (0.299, 0.114),
            Self::Bt709 => (0.2126, 0.0722),
            Self::Bt2020 => (0.2627, 0.0593),
        }
    }
}
