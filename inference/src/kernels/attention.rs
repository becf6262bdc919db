//! Attention on the convolution's tiles. Keys and values are packed as weights, once for each
//! command, and the score matrix exists only for a few queries at a time.

use std::f32::consts::LOG2_E;
use std::mem::MaybeUninit;

use super::epilogue::apply_epilogue;
use super::math::exp2;
use super::tile::{GemmArgs, IndirectionEntry, Panel};
use super::vector::{MAX_LANES, Number};
use super::{Backend, Job, Vector, Weights};
use crate::graph::Attention;
use crate::program::{MARGIN, QUERY_TILE, get_padded_width};

/// Blocks of exponentials that are summed at vector precision before accumulation in f32.
const PARTIAL_SUM_BLOCKS: usize = 16;

/// One head's view of the workspace.
struct Head<B: Backend> {
    key_blocks: usize,
    value_blocks: usize,
    pixel_count: usize,
    /// `[pixel block][query]`. Softmax turns them into stored pixels, in place.
    scores: *mut B::Vector,
    /// Weights from key channels to pixels.
    keys: *mut B::Weight,
    /// Weights from pixels to value channels.
    values: *mut B::Weight,
}

/// # Safety
/// As [`run`](super::run), with the blocks of one head. The workspace is kept between the rows of
/// a command.
#[inline(always)]
pub unsafe fn compute_attention<B: Backend>(job: &Job, weights: &Weights<B>, shape: Attention) {
    let lanes = B::Vector::LANES;
    let (key_blocks, value_blocks) = (shape.key_channels / lanes, shape.value_channels / lanes);
    let pixel_count = job.inputs.len() * job.width;
    let pixel_blocks = pixel_count.div_ceil(lanes);
    let (pixel_bytes, weight_tile_bytes) =
        (lanes * size_of::<B::Input>(), lanes * lanes * size_of::<B::Weight>());
    let mut accumulators = [MaybeUninit::<B::Vector>::uninit(); 4 * QUERY_TILE];
    let accumulators = accumulators.as_mut_ptr().cast::<B::Vector>();
    // SAFETY: `Program::get_workspace_bytes` includes these three parts, and no panel is wider than
    // four blocks.
    unsafe {
        let scores = job.workspace.cast::<B::Vector>();
        // As all packed weights, the keys follow zeros.
        scores.add(pixel_blocks * QUERY_TILE).write(B::Vector::zero());
        let keys = scores.add(pixel_blocks * QUERY_TILE + 1).cast::<B::Weight>();
        let values = keys.byte_add(pixel_blocks * key_blocks * weight_tile_bytes);
        let first_block = job.blocks.start / value_blocks * (2 * key_blocks + value_blocks);
        let head = Head::<B> { key_blocks, value_blocks, pixel_count, scores, keys, values };
        if job.is_first {
            head.pack(job, first_block);
        }

        let zeros = [B::Vector::zero(); 4];
        let entry =
            |input, blocks| [IndirectionEntry { input, blocks, weights: 0, ends_group: true }];
        let stride = get_padded_width(job.width);
        let queries = job.inputs[job.row].add((first_block * stride + MARGIN) * pixel_bytes);
        let queries = entry(queries, key_blocks);
        let probabilities = entry(scores.cast_const().cast(), pixel_blocks);
        let gemm_args =
            |indirection, columns: usize, weights: *mut B::Weight, block: usize, depth: usize| {
                GemmArgs {
                    indirection,
                    input_block_bytes: columns * pixel_bytes,
                    weights: weights.byte_add(block * depth * weight_tile_bytes).cast(),
                    weight_block_bytes: depth * weight_tile_bytes,
                    initial: zeros.as_ptr().cast(),
                    output_scales: zeros.as_ptr(),
                    output_stride: QUERY_TILE,
                    quant_params: std::ptr::null(),
                }
            };
        for first in (0..job.width).step_by(QUERY_TILE) {
            let count = QUERY_TILE.min(job.width - first);
            for (block, panel) in iterate_panels::<B>(pixel_blocks, count) {
                let gemm_args = gemm_args(&queries, stride, keys, block, key_blocks);
                panel.run_gemm(&gemm_args, first, count, scores.add(block * QUERY_TILE));
            }
            head.apply_softmax(shape.scale);
            for (block, panel) in iterate_panels::<B>(value_blocks, count) {
                let gemm_args = gemm_args(&probabilities, QUERY_TILE, values, block, pixel_blocks);
                panel.run_gemm(&gemm_args, 0, count, accumulators);
                for index in 0..panel.blocks {
                    let target = job.blocks.start + block + index;
                    let sums = accumulators.add(index * QUERY_TILE);
                    apply_epilogue(job, weights, target, first..first + count, sums);
                }
            }
        }
    }
}

/// The panels that cover `blocks`, each with its first block.
fn iterate_panels<B: Backend>(
    blocks: usize,
    columns: usize,
) -> impl Iterator<Item = (usize, &'static Panel<B::Vector>)> {
    let from = move |block: usize| {
        (block < blocks)
            .then(|| (block, Panel::choose_panel(B::POINTWISE_PANELS, blocks - block, columns)))
    };
    std::iter::successors(from(0), move |(block, panel)| from(block + panel.blocks))
}

impl<B: Backend> Head<B> {
    /// # Safety
    /// As [`compute_attention`].
    #[inline(always)]
    unsafe fn pack(&self, job: &Job, first_block: usize) {
        let lanes = B::Vector::LANES;
        let pixel_blocks = self.pixel_count.div_ceil(lanes);
        let get_index = |input: usize, output: usize| {
            (input / B::DEPTH * lanes + output) * B::DEPTH + input % B::DEPTH
        };
        let zero_pixel = [B::Input::from_f32(0.0); MAX_LANES];
        let (mut row, mut x) = (0, 0);
        // SAFETY: each pixel of each block has one slot in the workspace.
        unsafe {
            for pixel in 0..pixel_blocks * lanes {
                let get_offset = |block| (block * get_padded_width(job.width) + MARGIN + x) * lanes;
                let source = |block: usize| match job.inputs.get(row) {
                    Some(row) => row.cast::<B::Input>().add(get_offset(first_block + block)),
                    None => zero_pixel.as_ptr(),
                };
                for block in 0..self.key_blocks {
                    let from = source(self.key_blocks + block);
                    let to =
                        self.keys.add((pixel / lanes * self.key_blocks + block) * lanes * lanes);
                    for lane in 0..lanes {
                        to.add(get_index(lane, pixel % lanes)).write(B::as_weight(*from.add(lane)));
                    }
                }
                for block in 0..self.value_blocks {
                    let mut channels = zero_pixel;
                    source(2 * self.key_blocks + block)
                        .copy_to_nonoverlapping(channels.as_mut_ptr(), lanes);
                    let to = self.values.add(block * pixel_blocks * lanes * lanes);
                    for lane in 0..lanes {
                        to.add(get_index(pixel, lane)).write(B::as_weight(channels[lane]));
                    }
                }
                (row, x) = if x + 1 == job.width { (row + 1, 0) } else { (row, x + 1) };
            }
        }
    }

    /// Works on a whole tile, even if some of its queries have no meaningful scores.
    ///
    /// # Safety
    /// As [`compute_attention`].
    #[inline(always)]
    unsafe fn apply_softmax(&self, scale: f32) {
        let lanes = B::Vector::LANES;
        let pixel_blocks = self.pixel_count.div_ceil(lanes);
        let mut padding = [f32::NEG_INFINITY; MAX_LANES];
        padding[..self.pixel_count - (pixel_blocks - 1) * lanes].fill(0.0);
        // SAFETY: every index is a block of pixels and a query of the tile.
        unsafe {
            let padding = B::Vector::new(&padding);
            let (zero, factor) = (padding.splat(0.0), padding.splat(scale * LOG2_E));
            let scores =
                |block: usize| &mut *self.scores.add(block * QUERY_TILE).cast::<[_; QUERY_TILE]>();
            let last: &mut [B::Vector; QUERY_TILE] = scores(pixel_blocks - 1);
            for query in 0..QUERY_TILE {
                last[query] = last[query].add(padding);
            }
            let mut maximum = *last;
            for block in 0..pixel_blocks {
                for query in 0..QUERY_TILE {
                    maximum[query] = maximum[query].max(scores(block)[query]);
                }
            }
            for query in 0..QUERY_TILE {
                maximum[query] = zero.splat(maximum[query].reduce_max());
            }
            let mut totals = [0.0; QUERY_TILE];
            for start in (0..pixel_blocks).step_by(PARTIAL_SUM_BLOCKS) {
                let mut partial = [zero; QUERY_TILE];
                for block in start..pixel_blocks.min(start + PARTIAL_SUM_BLOCKS) {
                    for (query, score) in scores(block).iter_mut().enumerate() {
                        *score = exp2(score.sub(maximum[query]).mul(factor));
                        partial[query] = partial[query].add(*score);
                    }
                }
                for query in 0..QUERY_TILE {
                    totals[query] += partial[query].reduce_sum();
                }
            }
            let mut probabilities = [zero; QUERY_TILE];
            for query in 0..QUERY_TILE {
                probabilities[query] = zero.splat(totals[query].recip());
            }
            for block in 0..pixel_blocks {
                for query in 0..QUERY_TILE {
                    let probability =
                        (*self.scores.add(block * QUERY_TILE + query)).mul(probabilities[query]);
                    B::store(self.scores.cast(), block * QUERY_TILE + query, probability);
                }
            }
        }
    }
}
