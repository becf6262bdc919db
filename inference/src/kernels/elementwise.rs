//! Channelwise kernels: copy, depthwise convolution and max pooling.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::block_view::{BlockView, for_layout, in_batches};
use super::epilogue::apply_epilogue;
use super::{Backend, Job, Vector, Weights};
use crate::limits::MAX_POOL_KERNEL;

/// Pixels per chunk.
const CHUNK: usize = 80;

/// Runs `$body`, which fills `$accumulators`, for each input block and chunk of `$columns`, then
/// the epilogue. `$rows(tap)` returns the block in one input row, or `None` outside the image.
macro_rules! for_chunks {
    ($job:ident, $weights:ident, $width:expr, |$target:ident, $rows:ident, $columns:ident, $accumulators:ident| $body:expr) => {{
        let mut accumulators = [MaybeUninit::<B::Vector>::uninit(); CHUNK + MAX_POOL_KERNEL];
        let ($accumulators, quant_params) =
            (accumulators.as_mut_ptr().cast::<B::Vector>(), &$weights.quant_params.inputs);
        for ($target, (input, block)) in $job.iterate_input_blocks().enumerate() {
            for $columns in iterate_chunks(&$job.columns) {
                for_layout!(B, QUANTIZED = !quant_params.is_empty(), {
                    let quant_params = quant_params.as_ptr().wrapping_add($target);
                    let $rows = |tap: usize| {
                        let row = $job.inputs[tap * $job.layer.inputs.len() + input];
                        (!row.is_null()).then(|| {
                            BlockView::<B, QUANTIZED>::from_row(row, $width, block, quant_params)
                        })
                    };
                    $body
                });
                apply_epilogue($job, $weights, $target, $columns, $accumulators);
            }
        }
    }};
}

fn iterate_chunks(columns: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
    columns.clone().step_by(CHUNK).map(|start| start..columns.end.min(start + CHUNK))
}

/// # Safety
/// As [`run`](super::run).
#[inline(always)]
pub unsafe fn copy_inputs<B: Backend>(job: &Job, weights: &Weights<B>) {
    // SAFETY: the columns are the job's, and each accumulator is written before the epilogue.
    unsafe {
        for block in job.blocks.clone().filter(|_| job.layer.inputs.is_empty()) {
            for columns in iterate_chunks(&job.columns) {
                let mut zeros = [B::Vector::zero(); CHUNK];
                apply_epilogue(job, weights, block, columns, zeros.as_mut_ptr());
            }
        }
        for_chunks!(job, weights, job.width, |_target, rows, columns, accumulators| {
            let row = rows(0).expect("the same row is inside the image");
            in_batches!(columns, |x, LENGTH| for x in x..x + LENGTH {
                accumulators.add(x - columns.start).write(row.read(x));
            })
        })
    }
}

/// # Safety
/// As [`run`](super::run).
#[inline(always)]
pub unsafe fn compute_depthwise<B: Backend, const STRIDE: usize>(job: &Job, weights: &Weights<B>) {
    // SAFETY: a window reaches no further than the margins.
    unsafe {
        for_chunks!(job, weights, job.width * STRIDE, |target, rows, columns, accumulators| {
            let (bias, taps) = weights.vectors[10 * target..][..10].split_first().unwrap();
            // A row outside the image is replaced by the middle row with zero weights.
            let mut kernel = [[B::Vector::zero(); 3]; 3];
            let middle = rows(1).expect("the middle row is inside the image").with_margin();
            let mut window = [middle; 3];
            for y in 0..3 {
                if let Some(row) = rows(y) {
                    window[y] = row.with_margin();
                    for x in 0..3 {
                        kernel[y][x] = row.scale_value(taps[3 * y + x]);
                    }
                }
            }
            in_batches!(columns, |first, LENGTH| {
                let mut outputs = [*bias; LENGTH];
                for output in 0..LENGTH {
                    outputs[output] = B::Vector::reload(bias);
                }
                for y in 0..3 {
                    for output in 0..LENGTH {
                        for x in 0..3 {
                            let raw = window[y].read_raw((first + output) * STRIDE + x);
                            let pixel = middle.center_value(raw);
                            outputs[output] = outputs[output].add_product(pixel, kernel[y][x]);
                        }
                    }
                }
                let to = accumulators.add(first - columns.start);
                to.cast::<[B::Vector; LENGTH]>().write(outputs);
            })
        })
    }
}

/// # Safety
/// As [`run`](super::run).
#[inline(always)]
pub unsafe fn compute_max_pool<B: Backend>(job: &Job, weights: &Weights<B>, radius: usize) {
    assert!(2 * radius < MAX_POOL_KERNEL, "validated graphs limit the pooling kernel");
    // SAFETY: only pixels inside the row are read. A chunk and the pixels around it fit in
    // `accumulators`.
    unsafe {
        let minimum = B::Vector::zero().splat(f32::NEG_INFINITY);
        for_chunks!(job, weights, job.width, |_target, rows, columns, accumulators| {
            in_batches!(0..columns.len() + 2 * radius, |index, LENGTH| {
                accumulators.add(index).cast::<[B::Vector; LENGTH]>().write([minimum; LENGTH])
            });
            let pixels = columns.start.saturating_sub(radius)..job.width.min(columns.end + radius);
            let middle = rows(radius).expect("the middle row is inside the image");
            in_batches!(pixels, |x, LENGTH| {
                let mut maximum = [minimum; LENGTH];
                for row in (0..2 * radius + 1).filter_map(rows) {
                    for output in 0..LENGTH {
                        maximum[output] = maximum[output].max(row.read_raw(x + output));
                    }
                }
                for output in 0..LENGTH {
                    let value = middle.scale_value(middle.center_value(maximum[output]));
                    accumulators.add(x + output + radius - columns.start).write(value);
                }
            });
            in_batches!(0..columns.len(), |index, LENGTH| {
                let mut maximum = [minimum; LENGTH];
                for column in index..index + 2 * radius + 1 {
                    for output in 0..LENGTH {
                        maximum[output] = maximum[output].max(*accumulators.add(column + output));
                    }
                }
                accumulators.add(index).cast::<[B::Vector; LENGTH]>().write(maximum);
            })
        })
    }
}
