//! Pixel formats of screens.

use crate::frame::simd::run_vectorized;

/// How a screen stores a pixel, as a little-endian integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PixelFormat {
    pub(super) bytes: usize,
    /// The bit offset and bit length of red, green, blue and alpha.
    pub(super) channels: [(u32, u32); 4],
}

impl PixelFormat {
    /// The format of a Pi's console.
    pub const RGB565: Self = Self { bytes: 2, channels: [(11, 5), (5, 6), (0, 5), (0, 0)] };
    /// The format of windows.
    pub const XRGB8888: Self = Self { bytes: 4, channels: [(16, 8), (8, 8), (0, 8), (0, 0)] };

    /// `channels` has the bit offset and bit length of red, green, blue and alpha. Palettes and
    /// channels deeper than 8 bits are not supported.
    pub fn new(bits_per_pixel: u32, channels: [(u32, u32); 4]) -> Option<Self> {
        let fits = |&(offset, bits): &(u32, u32)| {
            bits <= 8 && offset.saturating_add(bits) <= bits_per_pixel
        };
        let has_color = channels[..3].iter().all(|&(_, bits)| bits > 0);
        (matches!(bits_per_pixel, 16 | 24 | 32) && has_color && channels.iter().all(fits))
            .then_some(Self { bytes: bits_per_pixel as usize / 8, channels })
    }

    /// The size of a pixel in bytes.
    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// Converts `0xAARRGGBB` pixels.
    pub(super) fn pack_pixels(self, pixels: &[u32], output: &mut [u8]) {
        match self {
            Self::XRGB8888 => output.copy_from_slice(bytemuck::cast_slice(pixels)),
            Self::RGB565 => run_vectorized(move || pack_rgb565(pixels, output)),
            Self { bytes: 2, .. } => run_vectorized(move || self.pack_as::<2>(pixels, output)),
            Self { bytes: 3, .. } => run_vectorized(move || self.pack_as::<3>(pixels, output)),
            _ => run_vectorized(move || self.pack_as::<4>(pixels, output)),
        }
    }

    /// Writes each of the packed `pixels` twice.
    pub(super) fn duplicate_pixels(self, pixels: &[u8], output: &mut [u8]) {
        match self.bytes {
            2 => run_vectorized(move || duplicate_pixels::<2>(pixels, output)),
            3 => run_vectorized(move || duplicate_pixels::<3>(pixels, output)),
            _ => run_vectorized(move || duplicate_pixels::<4>(pixels, output)),
        }
    }

    #[inline(always)]
    fn pack_as<const BYTES: usize>(self, pixels: &[u32], output: &mut [u8]) {
        let [red, green, blue, alpha] = self.channels;
        let pack_channel = |pixel: u32, top: u32, (offset, bits): (u32, u32)| {
            (pixel.wrapping_shr(top - bits) & ((1 << bits) - 1)).wrapping_shl(offset)
        };
        let opaque = pack_channel(u32::MAX, 32, alpha);
        for (bytes, &pixel) in output.as_chunks_mut::<BYTES>().0.iter_mut().zip(pixels) {
            let color = pack_channel(pixel, 24, red)
                | pack_channel(pixel, 16, green)
                | pack_channel(pixel, 8, blue);
            bytes.copy_from_slice(&(color | opaque).to_le_bytes()[..BYTES]);
        }
    }
}

/// In byte arithmetic, which has four times the lanes of [`PixelFormat::pack_as`].
#[inline(always)]
fn pack_rgb565(pixels: &[u32], output: &mut [u8]) {
    let pixels: &[[u8; 4]] = bytemuck::cast_slice(pixels);
    for (bytes, &[blue, green, red, _]) in output.as_chunks_mut().0.iter_mut().zip(pixels) {
        *bytes = [green >> 2 << 5 | blue >> 3, red & 0xf8 | green >> 5];
    }
}

#[inline(always)]
fn duplicate_pixels<const BYTES: usize>(pixels: &[u8], output: &mut [u8]) {
    let pairs = output.as_chunks_mut::<BYTES>().0.as_chunks_mut().0;
    for (pair, &pixel) in pairs.iter_mut().zip(pixels.as_chunks().0) {
        *pair = [pixel; 2];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_palettes_and_deep_color() {
        assert_eq!(PixelFormat::new(8, [(0, 8), (0, 8), (0, 8), (0, 0)]), None);
        assert_eq!(PixelFormat::new(32, [(20, 10), (10, 10), (0, 10), (0, 0)]), None);
    }
}
