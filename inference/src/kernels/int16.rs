//! Half precision by 16-bit integers, for CPUs that multiply them faster than floats.
//!
//! Each job scales its input pixels by their largest magnitude, so no calibration is needed and no
//! value saturates. Each output channel's weights are scaled so that no sum overflows.

#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

use super::tile::{IndirectionEntry, Panels};
use super::{Backend, Vector};

/// A kernel set's int16 tiles.
pub struct Int16Kernels<V: 'static> {
    /// Tiles for [`Pointwise`](super::tile::Pointwise).
    pub panels: Panels<V>,
    /// The [`Microkernel::DEPTH`](super::microkernel::Microkernel::DEPTH) of these tiles.
    pub depth: usize,
    /// An instance of [`quantize_inputs`].
    pub quantize_inputs: unsafe fn(&mut Vec<IndirectionEntry>, Int16Inputs) -> f32,
}

/// The conversion of stored pixels for an int16 microkernel.
pub trait Int16Microkernel {
    /// Takes the address and the positive pixel count of each run.
    ///
    /// # Safety
    /// The CPU supports this microkernel, and the pixels are aligned and readable.
    unsafe fn find_max_magnitude(runs: impl Iterator<Item = (*const u8, usize)>) -> f32;

    /// Writes the pixels times `factor` as integers.
    ///
    /// # Safety
    /// As [`Self::find_max_magnitude`], and `to` is aligned and writable.
    unsafe fn quantize_pixels(from: *const u8, pixel_count: usize, factor: f32, to: *mut u8);
}

/// What to quantize of an indirection buffer's entries, and where to.
pub struct Int16Inputs {
    /// Pixels in a block, without its margins.
    pub width: usize,
    /// Bytes from one input block to the next.
    pub block_bytes: usize,
    /// The integer that the largest magnitude becomes.
    pub limit: f32,
    pub workspace: *mut u8,
}

/// Returns the largest quantized input of a sum of `depth` products. The 31 bits of the sum are
/// shared between inputs and weights so that their rounding errors are about equal.
pub fn get_input_limit(depth: usize) -> f32 {
    (250_000.0 / (depth as f32).sqrt()).min(f32::from(i16::MAX)).floor()
}

/// Rounds one output's `weights` to integers, and returns their scale. No sum has more or larger
/// weights than the first `depth`, or an input above `input_limit`.
#[inline(always)]
pub fn quantize_weights(weights: &mut [f32], depth: usize, input_limit: f32) -> f32 {
    // Rounding adds up to a half to each weight; the rest covers the error of this sum.
    let max_sum = 0.99 * i32::MAX as f32 / input_limit - 0.5 * depth as f32;
    let (mut sums, mut maxima) = ([0.0_f32; 8], [0.0_f32; 8]);
    for chunk in weights[..depth].as_chunks::<8>().0 {
        for lane in 0..8 {
            sums[lane] += chunk[lane].abs();
        }
    }
    for chunk in weights.as_chunks::<8>().0 {
        for lane in 0..8 {
            maxima[lane] = maxima[lane].max(chunk[lane].abs());
        }
    }
    let scale = (sums.iter().sum::<f32>() / max_sum)
        .max(maxima.into_iter().fold(0.0, f32::max) / f32::from(i16::MAX))
        .max(f32::MIN_POSITIVE);
    let factor = scale.recip();
    weights.iter_mut().for_each(|weight| *weight = (*weight * factor).round_ties_even());
    scale
}

/// Quantizes the entries' blocks into the workspace, one after another, and redirects the entries
/// to them. Returns the scale of the integers.
///
/// # Safety
/// The CPU supports `B`, the blocks and the margins between them are readable, and the workspace
/// holds all blocks.
pub unsafe fn quantize_inputs<B: Backend, M: Int16Microkernel>(
    indirection: &mut Vec<IndirectionEntry>,
    Int16Inputs { width, block_bytes, limit, workspace }: Int16Inputs,
) -> f32 {
    let lanes = B::Vector::LANES;
    let pixel_bytes = lanes * size_of::<i16>();
    // Including the margins, which are zero, makes each entry one run.
    let get_run = |entry: &IndirectionEntry| {
        (entry.input, (entry.blocks - 1) * block_bytes / pixel_bytes + width)
    };
    // SAFETY: as above.
    let scale = unsafe {
        B::with_cpu_features(
            #[inline(always)]
            || {
                let maximum = M::find_max_magnitude(indirection.iter().map(get_run));
                let factor = if maximum > 0.0 { limit / maximum } else { 0.0 };
                let mut output = workspace;
                for entry in indirection.iter_mut() {
                    let (start, pixel_count) = get_run(entry);
                    M::quantize_pixels(start, pixel_count, factor, output);
                    (entry.input, output) = (output, output.add(entry.blocks * block_bytes));
                }
                maximum / limit
            },
        )
    };
    // The inputs are now consecutive, so entries are merged wherever their weights are too.
    indirection.dedup_by(|next, entry| {
        let weights_end = entry.weights + entry.blocks * lanes * pixel_bytes;
        let is_merged = !entry.ends_group && next.weights == weights_end;
        if is_merged {
            (entry.blocks, entry.ends_group) = (entry.blocks + next.blocks, next.ends_group);
        }
        is_merged
    });
    scale
}
