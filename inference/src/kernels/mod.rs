//! The arithmetic, written once for every instruction set. Each call computes part of one row.
//!
//! [`isa`] holds a thin [`Vector`] and a multiply-accumulate step for each instruction set. All
//! else is generic over them, and is inlined into functions that have the CPU's features enabled.

#![expect(clippy::needless_range_loop, reason = "constant indices keep arrays in registers")]

mod aligned;
mod attention;
mod backend;
mod block_view;
mod convolution;
mod elementwise;
mod epilogue;
mod head;
mod input_conversion;
mod int16;
pub mod isa;
mod math;
mod microkernel;
mod options;
mod peak;
mod tile;
mod vector;
mod weights;
mod winograd;

use std::ops::Range;

pub use aligned::AlignedBytes;
pub use backend::Backend;
use convolution::compute_convolution;
use elementwise::{compute_depthwise, compute_max_pool, copy_inputs};
pub use head::CandidateSink;
pub use options::{KernelSet, Precision};
pub use peak::measure_peak_mac_rate;
pub use tile::IndirectionEntry;
use vector::Vector;
pub use weights::Weights;

use crate::program::{Layer, Operation, TensorLayout};

/// One row of one layer, with its operands resolved to addresses.
///
/// A job is *valid* if every pointer that its layer uses is aligned and points to a complete row of
/// the layout and blocks that the layer declares, and no other thread writes its inputs or accesses
/// its output. A validated plan yields only valid jobs.
pub struct Job<'a> {
    pub layer: &'a Layer,
    /// The row of the result.
    pub row: usize,
    /// Whether this is the first row of its command.
    pub is_first: bool,
    /// Pixels in a row of the result.
    pub width: usize,
    /// The pixels to compute: all, unless the layer has a sparse mask.
    pub columns: Range<usize>,
    /// The blocks to compute: all, except in convolutions and attention.
    pub blocks: Range<usize>,
    /// For each row read, each input's first block. Null stands for a row outside the image.
    pub inputs: &'a [*const u8],
    /// The addend's first block.
    pub addend: *const u8,
    /// The residual's first block.
    pub residual: *const u8,
    /// The start of the row of the result.
    pub output: *mut u8,
    /// Memory of [`Program::get_workspace_bytes`](crate::program::Program::get_workspace_bytes).
    pub workspace: *mut u8,
    /// Where class scores are reported.
    pub candidate_sink: CandidateSink<'a>,
}

impl Job<'_> {
    /// Each input block in order, as its input index and its block index within that input.
    fn iterate_input_blocks(&self) -> impl Iterator<Item = (usize, usize)> {
        let inputs = self.layer.inputs.iter().enumerate();
        inputs.flat_map(|(input, slice)| (0..slice.blocks.len()).map(move |block| (input, block)))
    }
}

/// Runs one job. `indirection` is a reusable buffer.
///
/// # Safety
/// The CPU supports `B`, `job` is valid, and `weights` were packed by `B` for its layer.
pub unsafe fn run<B: Backend>(
    job: &Job,
    weights: &Weights<B>,
    indirection: &mut Vec<IndirectionEntry>,
) {
    macro_rules! dispatch {
        ($call:expr) => {
            // SAFETY: every kernel has the contract of this function.
            unsafe {
                B::with_cpu_features(
                    #[inline(always)]
                    || $call,
                )
            }
        };
    }
    match job.layer.operation {
        Operation::ConvertInput => dispatch!(input_conversion::convert_input::<B>(job)),
        Operation::Conv3x3(algorithm) if !algorithm.select_for_width(job.width).is_direct() => {
            dispatch!(compute_convolution::<B, true>(job, weights, indirection))
        }
        Operation::Stem | Operation::Pointwise | Operation::Conv3x3(_) => {
            dispatch!(compute_convolution::<B, false>(job, weights, indirection))
        }
        Operation::WinogradTransform => dispatch!(winograd::transform_input::<B>(job)),
        Operation::Depthwise { stride: 1 } => dispatch!(compute_depthwise::<B, 1>(job, weights)),
        Operation::Depthwise { .. } => dispatch!(compute_depthwise::<B, 2>(job, weights)),
        Operation::MaxPool { radius } => dispatch!(compute_max_pool(job, weights, radius)),
        Operation::Identity => dispatch!(copy_inputs(job, weights)),
        Operation::Attention(shape) => dispatch!(attention::compute_attention(job, weights, shape)),
        Operation::Screen => dispatch!(head::select_candidates::<B>(job, None)),
        Operation::Select { level } => dispatch!(head::select_candidates::<B>(job, Some(level))),
        Operation::Decode { bins } => dispatch!(head::decode_distances::<B>(job, bins)),
    }
    if matches!(job.layer.layout, TensorLayout::Stored | TensorLayout::Quantized) {
        dispatch!(epilogue::clear_margins(job, weights));
    }
}

#[cfg(test)]
mod tests;
