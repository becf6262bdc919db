//! Dense convolutions: builds an indirection buffer, then runs GEMM tiles along the row.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::block_view::BlockView;
use super::epilogue::apply_epilogue;
use super::int16::Int16Inputs;
use super::tile::{GemmArgs, IndirectionEntry, Panel, Panels, STEM_CHANNELS};
use super::winograd::transform_output;
use super::{Backend, Job, Vector, Weights};
use crate::program::{ConvAlgorithm, MARGIN, Operation, TensorLayout, get_padded_width};

/// Accumulators in the largest tile.
const TILE_ACCUMULATORS: usize = 20;
/// Accumulators that are buffered before the epilogue. They fit well within L1.
const ACCUMULATORS: usize = 2 * TILE_ACCUMULATORS * ConvAlgorithm::MAX_GROUPS;

/// # Safety
/// As [`run`](super::run). `IS_WINOGRAD` matches the algorithm that is selected for the width.
#[inline(always)]
pub unsafe fn compute_convolution<B: Backend, const IS_WINOGRAD: bool>(
    job: &Job,
    weights: &Weights<B>,
    indirection: &mut Vec<IndirectionEntry>,
) {
    let (layer, quant_params) = (job.layer, &weights.quant_params);
    let panels = select_panels(layer.operation, weights);
    let input_block_bytes = build_indirection(job, weights, indirection);
    // Winograd layers have no sparse mask, so they start at column zero.
    let end =
        if IS_WINOGRAD { job.width.div_ceil(ConvAlgorithm::OUTPUTS) } else { job.columns.end };
    let has_fused_epilogue =
        !IS_WINOGRAD && layer.silu && layer.addend.is_none() && layer.residual.is_none();

    let is_unchanged_by_epilogue = !IS_WINOGRAD
        && !(layer.silu || layer.addend.is_some() || layer.residual.is_some())
        && match layer.layout {
            TensorLayout::Stored => B::TARGET.stored_bytes == B::TARGET.wide_bytes,
            layout => layout == TensorLayout::Wide,
        };

    let mut accumulators = [MaybeUninit::<B::Vector>::uninit(); ACCUMULATORS];
    let accumulators = accumulators.as_mut_ptr().cast::<B::Vector>();
    // SAFETY: the indirection buffer and weights belong to the layer, a chunk's groups fit in
    // `accumulators`, and the job's workspace holds its inputs as int16 if it needs them.
    unsafe {
        let zeros = [B::Vector::zero(); 4];
        let mut int16_factors = None;
        if let (Some(int16), Some(scales)) = (B::INT16_KERNELS, &weights.int16_scales) {
            let inputs = Int16Inputs {
                width: if IS_WINOGRAD { end } else { job.width },
                block_bytes: input_block_bytes,
                limit: scales.input_limit,
                workspace: job.workspace,
            };
            let input_scale = zeros[0].splat((int16.quantize_inputs)(indirection, inputs));
            int16_factors = Some((input_scale, &scales.weight_scales));
        }
        let (initial, initial_block_bytes) = match IS_WINOGRAD {
            true => (zeros.as_ptr().cast(), 0),
            false => weights.get_initial_accumulators(job.inputs),
        };
        let (is_quantized, padded_width) =
            (layer.layout == TensorLayout::Quantized, get_padded_width(job.width));
        let pixel_bytes =
            if is_quantized { BlockView::<B, true>::BYTES } else { BlockView::<B, false>::BYTES };
        let Range { start: mut block, end: end_block } = job.blocks;
        while block < end_block {
            let mut first = job.columns.start;
            let panel = Panel::choose_panel(panels, end_block - block, end - first);
            let (mut output_scales, mut sum_scales) = (weights.vectors.as_ptr().add(block), zeros);
            if let Some((input_scale, weight_scales)) = int16_factors {
                for index in 0..panel.blocks {
                    sum_scales[index] = weight_scales[block + index].mul(input_scale);
                }
                output_scales = sum_scales.as_ptr();
            }
            let mut gemm_args = GemmArgs {
                indirection,
                input_block_bytes,
                weights: weights.get_block_address(block),
                weight_block_bytes: weights.block_bytes,
                initial: initial.add(block * initial_block_bytes),
                output_scales,
                output_stride: padded_width,
                quant_params: quant_params.output.as_ptr().wrapping_add(block),
            };
            let first_pixel = block * padded_width + MARGIN + first;
            if is_unchanged_by_epilogue {
                let output = job.output.cast::<B::Vector>().add(first_pixel);
                panel.run_gemm(&gemm_args, first, end - first, output);
                first = end;
            } else if has_fused_epilogue {
                let output = job.output.add(first_pixel * pixel_bytes);
                let tile = match (is_quantized, quant_params.uses_coarse_silu) {
                    (false, _) => panel.stored,
                    (true, false) => panel.quantized,
                    (true, true) => panel.coarse,
                };
                first += tile(&gemm_args, first, end - first, output);
            }
            let chunk =
                (2 * TILE_ACCUMULATORS) >> if IS_WINOGRAD { panel.blocks.ilog2() } else { 0 };
            gemm_args.output_stride = chunk;
            while first < end {
                let count = chunk.min(end - first);
                panel.run_gemm(&gemm_args, first, count, accumulators);
                for index in 0..panel.blocks {
                    let (block, columns) = (block + index, first..first + count);
                    let (sums, stride) = (accumulators.add(index * chunk), panel.blocks * chunk);
                    match IS_WINOGRAD {
                        true => transform_output(job, weights, block, columns, sums, stride),
                        false => apply_epilogue(job, weights, block, columns, sums),
                    }
                }
                first += count;
            }
            block += panel.blocks;
        }
    }
}

#[inline(always)]
fn select_panels<B: Backend>(operation: Operation, weights: &Weights<B>) -> Panels<B::Vector> {
    if let Some(int16) = B::INT16_KERNELS.filter(|_| weights.is_int16()) {
        return int16.panels;
    }
    match (operation, B::INT8_KERNELS.filter(|_| weights.is_int8())) {
        (Operation::Stem, _) => B::STEM_PANELS,
        (Operation::Conv3x3(algorithm), Some(int8)) => int8.three_tap_panels[algorithm.stride - 1],
        (Operation::Conv3x3(algorithm), None) if algorithm.is_direct() => B::THREE_TAP_PANELS,
        (_, Some(int8)) => int8.pointwise_panels,
        (_, None) => B::POINTWISE_PANELS,
    }
}

/// Fills `indirection` in the order of the packed weights. Returns the input block stride in bytes.
#[inline(always)]
fn build_indirection<B: Backend>(
    job: &Job,
    weights: &Weights<B>,
    indirection: &mut Vec<IndirectionEntry>,
) -> usize {
    let lanes = B::Vector::LANES;
    let (pixel_bytes, weight_tile_bytes) = match weights.is_int8() {
        true => (lanes, lanes * lanes),
        false if weights.is_int16() => {
            (BlockView::<B, false>::BYTES, lanes * lanes * size_of::<i16>())
        }
        false => (BlockView::<B, false>::BYTES, lanes * lanes * size_of::<B::Weight>()),
    };
    let entry =
        |input, blocks, weights| IndirectionEntry { input, blocks, weights, ends_group: false };
    let end_group = |indirection: &mut Vec<IndirectionEntry>| {
        indirection.last_mut().into_iter().for_each(|last| last.ends_group = true)
    };
    let rows = job.inputs.iter().copied().enumerate().filter(|(_, row)| !row.is_null());
    indirection.clear();
    let (stride, taps, first_pixel) = match job.layer.operation {
        Operation::Conv3x3(algorithm) if algorithm.is_direct() => (algorithm.stride, 3, 0),
        Operation::Conv3x3(algorithm) => {
            let (algorithm, blocks) =
                (algorithm.select_for_width(job.width), job.layer.inputs[0].blocks.len());
            let block_bytes = algorithm.get_plane_width(job.width) * pixel_bytes;
            for group in algorithm.groups() {
                for term in *group {
                    for (tap, row) in rows.clone() {
                        let plane = row.wrapping_add(term.plane * blocks * block_bytes);
                        let weights = (term.matrix * 3 + tap) * blocks * weight_tile_bytes;
                        indirection.push(entry(plane, blocks, weights));
                    }
                }
                end_group(indirection);
            }
            return block_bytes;
        }
        Operation::Stem => {
            let tap_bytes =
                STEM_CHANNELS.next_multiple_of(B::DEPTH) * lanes * size_of::<B::Weight>();
            rows.for_each(|(tap, row)| indirection.push(entry(row, 1, tap * tap_bytes)));
            end_group(indirection);
            return 0;
        }
        _ => (1, 1, MARGIN),
    };
    let mut offset = 0;
    for (&input, slice) in job.inputs.iter().zip(job.layer.inputs.iter().cycle()) {
        let blocks = slice.blocks.len();
        if !input.is_null() {
            indirection.push(entry(input.wrapping_add(first_pixel * pixel_bytes), blocks, offset));
        }
        offset += blocks * taps * weight_tile_bytes;
    }
    end_group(indirection);
    get_padded_width(job.width * stride) * pixel_bytes
}
