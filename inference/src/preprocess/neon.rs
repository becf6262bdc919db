//! Gathers the neighbors of four samples with one table lookup.

use std::arch::aarch64::{uint8x16_t, vld1q_u8_x3, vqtbl3q_u8};

const GROUP: usize = 4;
/// The window of one lookup, which is enough to downscale 4K to 640.
const WINDOW: usize = 24;

/// The lookups for the leading samples of a row. Later samples exceed the window.
#[derive(Debug, Default)]
pub struct Shuffles(Vec<(usize, [[u8; 4]; GROUP])>);

impl Shuffles {
    /// `offsets` are the left neighbors, in order, in a line of at least `length` values.
    pub fn compute_taps(&mut self, offsets: &[u32], length: usize) {
        let shuffle = |offsets: &[u32; GROUP]| {
            let start = (offsets[0] as usize).min(length.checked_sub(WINDOW)?);
            let bytes =
                |offset: u32| [0, 1, 2, 3].map(|byte| (2 * (offset as usize - start) + byte) as u8);
            (offsets[GROUP - 1] as usize + 2 <= start + WINDOW).then(|| (start, offsets.map(bytes)))
        };
        self.0.clear();
        self.0.extend(offsets.as_chunks().0.iter().map_while(shuffle));
    }

    /// Returns how many of `pairs` it wrote.
    #[inline(always)]
    pub fn gather_neighbors(&self, line: &[u16], pairs: &mut [[u16; 2]]) -> usize {
        for (pairs, &(start, bytes)) in pairs.as_chunks_mut::<GROUP>().0.iter_mut().zip(&self.0) {
            let window = &line[start..][..WINDOW];
            // SAFETY: NEON is part of aarch64, the window is three vectors long, and any 16 bytes
            // are valid in each of the other types.
            unsafe {
                let indices = std::mem::transmute::<[[u8; 4]; GROUP], uint8x16_t>(bytes);
                let gathered = vqtbl3q_u8(vld1q_u8_x3(window.as_ptr().cast()), indices);
                *pairs = std::mem::transmute::<uint8x16_t, [[u16; 2]; GROUP]>(gathered);
            }
        }
        GROUP * self.0.len()
    }
}
