//! The epilogue of every layer: addend, activation, residual and store.

use std::ops::Range;
use std::ptr::null;

use super::block_view::{BlockView, for_layout, in_batches};
use super::math::{Silu, get_activation_scale, has_coarse_silu};
use super::{Backend, Job, Vector, Weights};
use crate::program::{MARGIN, TensorLayout, get_padded_width};

/// Yields the accumulators of `N` adjacent pixels at a time.
pub trait AccumulatorSource<V, const N: usize> {
    /// # Safety
    /// Batch `index` is within the source.
    unsafe fn load_batch(&self, index: usize) -> [V; N];
}

impl<V: Copy, const N: usize> AccumulatorSource<V, N> for *const V {
    #[inline(always)]
    unsafe fn load_batch(&self, index: usize) -> [V; N] {
        // SAFETY: as above.
        unsafe { self.cast::<[V; N]>().add(index).read() }
    }
}

/// Applies the epilogue to `columns` of one block. It may overwrite `accumulators`.
///
/// # Safety
/// The CPU supports `B`, `job` is valid and includes `columns`, and each has an accumulator.
#[inline(always)]
pub unsafe fn apply_epilogue<B: Backend>(
    job: &Job,
    weights: &Weights<B>,
    block: usize,
    columns: Range<usize>,
    accumulators: *mut B::Vector,
) {
    let (Range { start, end }, width) = (columns, job.width);
    // SAFETY: as above; the addend is stored, and half as wide as the result.
    unsafe {
        B::with_cpu_features(
            #[inline(always)]
            move || {
                let scale = B::Vector::zero().splat(get_activation_scale(job.layer.silu));
                if job.layer.silu && !job.layer.has_weights() {
                    in_batches!(0..end - start, |x, LENGTH| for x in x..x + LENGTH {
                        *accumulators.add(x) = (*accumulators.add(x)).mul(scale);
                    });
                }
                if job.layer.addend.is_some() {
                    let addend =
                        BlockView::<B, false>::from_row(job.addend, width / 2, block, null());
                    in_batches!(start..end, |x, LENGTH| for x in x..x + LENGTH {
                        *accumulators.add(x - start) =
                            (*accumulators.add(x - start)).add_product(addend.read(x / 2), scale);
                    });
                }
                if job.layer.layout == TensorLayout::Wide {
                    let first = block * get_padded_width(job.width) + MARGIN + start;
                    let output = job.output.cast::<B::Vector>().add(first);
                    return output.copy_from_nonoverlapping(accumulators, end - start);
                }
                let (split, source) = (end - (end - start) % 4, accumulators.cast_const());
                apply_epilogue_batches::<B, 4>(job, weights, block, start..split, source);
                if split < end {
                    let source = source.add(split - start);
                    apply_epilogue_batches::<B, 1>(job, weights, block, split..end, source);
                }
            },
        )
    }
}

/// As [`apply_epilogue`], for whole batches of a layer that has no addend and is not wide.
///
/// # Safety
/// As [`apply_epilogue`].
#[inline(always)]
pub unsafe fn apply_epilogue_batches<B: Backend, const N: usize>(
    job: &Job,
    weights: &Weights<B>,
    block: usize,
    columns: Range<usize>,
    accumulators: impl AccumulatorSource<B::Vector, N>,
) {
    let (layer_params, width) = (&weights.quant_params, job.width);
    // SAFETY: as above.
    unsafe {
        macro_rules! write_batches {
            ($is_quantized:expr, $is_coarse:expr, $has_silu:literal $(, $residual:ident)?) => {{
                let silu = Silu::<B, $is_coarse>::new(B::Vector::zero());
                let params = layer_params.output.as_ptr().wrapping_add(block);
                let output =
                    BlockView::<B, $is_quantized>::from_row(job.output, width, block, params);
                for batch in 0..columns.len() / N {
                    let (first, mut values) =
                        (columns.start + batch * N, accumulators.load_batch(batch));
                    if $has_silu {
                        values = silu.apply(values);
                    }
                    $(for index in 0..N {
                        values[index] = values[index].add($residual.read(first + index));
                    })?
                    output.write(first, values);
                }
            }};
        }
        macro_rules! run {
            ($has_silu:literal $(, $residual:ident)?) => {
                if const { $has_silu && has_coarse_silu::<B>() } && layer_params.uses_coarse_silu {
                    write_batches!(true, true, $has_silu $(, $residual)?)
                } else {
                    for_layout!(B, QUANTIZED = job.layer.layout == TensorLayout::Quantized, {
                        write_batches!(QUANTIZED, false, $has_silu $(, $residual)?)
                    })
                }
            };
        }
        match (job.layer.silu, job.layer.residual.is_some()) {
            (true, false) => run!(true),
            (false, false) => run!(false),
            (has_silu, true) => {
                for_layout!(B, RESIDUAL_QUANTIZED = !layer_params.residual.is_empty(), {
                    let (row, params) =
                        (job.residual, layer_params.residual.as_ptr().wrapping_add(block));
                    let residual =
                        BlockView::<B, RESIDUAL_QUANTIZED>::from_row(row, width, block, params);
                    if has_silu { run!(true, residual) } else { run!(false, residual) }
                })
            }
        }
    }
}

/// Writes zero into the margins of the job's blocks, for 3×3 windows to read.
///
/// # Safety
/// As [`run`](super::run), for a stored or quantized result.
#[inline(always)]
pub unsafe fn clear_margins<B: Backend>(job: &Job, weights: &Weights<B>) {
    let (row, width, quant_params) = (job.output, job.width, weights.quant_params.output.as_ptr());
    for_layout!(B, QUANTIZED = job.layer.layout == TensorLayout::Quantized, {
        for block in job.blocks.clone() {
            let params = quant_params.wrapping_add(block);
            let columns =
                BlockView::<B, QUANTIZED>::from_row(row, width, block, params).with_margin();
            // SAFETY: as above; the margins are part of the row.
            unsafe {
                columns.write(0, [B::Vector::zero()]);
                let (left, right) = (columns.get_address(0), columns.get_address(MARGIN + width));
                right.copy_from_nonoverlapping(left, BlockView::<B, QUANTIZED>::BYTES);
            }
        }
    })
}
