//! The palette, and how a color is stored in three planes.

/// Red, green and blue.
pub type Rgb = [u8; 3];

/// Light enough for dark text, and ordered so that neighbors differ most.
const PALETTE: [Rgb; 16] = [
    [0x3d, 0xdc, 0x84],
    [0xff, 0xb0, 0x20],
    [0xff, 0x7a, 0xb6],
    [0x4d, 0xb8, 0xff],
    [0xf5, 0xe6, 0x3d],
    [0xb9, 0x9b, 0xff],
    [0x2e, 0xe6, 0xd6],
    [0xff, 0x85, 0x66],
    [0xb4, 0xe6, 0x4b],
    [0xea, 0x8c, 0xff],
    [0x9e, 0xdc, 0xff],
    [0xff, 0xcf, 0x9e],
    [0x8f, 0xa8, 0xff],
    [0xff, 0xb3, 0xc1],
    [0xa3, 0xf0, 0xc0],
    [0xd9, 0xbf, 0x6b],
];

/// The color of the class or track that has `index`, the same in every image and every run.
pub fn get_palette_color(index: usize) -> Rgb {
    PALETTE[index % PALETTE.len()]
}

/// What the three planes of an image hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PixelEncoding {
    /// Y, then U and V at half the width and height.
    Yuv420 {
        /// The weights of red and blue in luma.
        weights: (f32, f32),
        /// Whether luma spans 0 to 255 rather than 16 to 235.
        full_range: bool,
    },
    /// Red, green and blue, all at full size.
    Rgb,
}

impl PixelEncoding {
    /// The value of `color` in each plane.
    pub fn encode(self, color: Rgb) -> [u8; 3] {
        let Self::Yuv420 { weights, full_range } = self else { return color };
        let (red_weight, blue_weight) = weights;
        let (black, luma_span, chroma_span) =
            if full_range { (0.0, 255.0, 255.0) } else { (16.0, 219.0, 224.0) };
        let [red, green, blue] = color.map(|value| f32::from(value) / 255.0);
        let luma = red_weight * red + (1.0 - red_weight - blue_weight) * green + blue_weight * blue;
        [
            black + luma_span * luma,
            128.0 + chroma_span * (blue - luma) / (2.0 * (1.0 - blue_weight)),
            128.0 + chroma_span * (red - luma) / (2.0 * (1.0 - red_weight)),
        ]
        .map(|value| (value + 0.5) as u8)
    }

    /// How far to shift a pixel coordinate right to get a sample coordinate in each plane.
    pub(crate) fn get_subsampling_shifts(self) -> [usize; 3] {
        match self {
            Self::Yuv420 { .. } => [0, 1, 1],
            Self::Rgb => [0; 3],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodes_red_as_bt601_and_bt709_specify() {
        let (bt601, bt709) = ((0.299, 0.114), (0.2126, 0.0722));
        let red =
            |weights, full_range| PixelEncoding::Yuv420 { weights, full_range }.encode([255, 0, 0]);
        assert_eq!(red(bt601, false), [81, 90, 240]);
        assert_eq!(red(bt709, false), [63, 102, 240]);
        assert_eq!(red(bt601, true), [76, 85, 255]);
    }
}
