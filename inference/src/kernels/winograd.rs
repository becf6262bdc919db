//! The Winograd input transform (pixels to planes) and output transform (accumulators to pixels).

use std::ops::Range;

use super::block_view::BlockView;
use super::epilogue::{AccumulatorSource, apply_epilogue, apply_epilogue_batches};
use super::{Backend, Job, Vector, Weights};
use crate::program::{ConvAlgorithm, Operation, TensorLayout};

const A: f32 = ConvAlgorithm::INTERPOLATION_POINTS[0];
const B: f32 = ConvAlgorithm::INTERPOLATION_POINTS[1];

const OUTPUTS: usize = ConvAlgorithm::OUTPUTS;

/// # Safety
/// As [`run`](super::run).
#[inline(always)]
pub unsafe fn transform_input<K: Backend>(job: &Job) {
    let TensorLayout::Planes(algorithm) = job.layer.layout else { return };
    // SAFETY: as above.
    unsafe {
        match (algorithm.stride, algorithm.select_for_width(job.width / algorithm.stride).outputs) {
            (1, 1) => transform_input_row::<K, 1, 1>(job),
            (1, _) => transform_input_row::<K, 1, OUTPUTS>(job),
            (_, 1) => transform_input_row::<K, 2, 1>(job),
            (_, _) => transform_input_row::<K, 2, OUTPUTS>(job),
        }
    }
}

#[inline(always)]
unsafe fn transform_input_row<K: Backend, const STRIDE: usize, const N: usize>(job: &Job) {
    let algorithm = ConvAlgorithm { stride: STRIDE, outputs: N };
    let (planes, step, width) = (algorithm.plane_count(), STRIDE * N, job.width);
    let (columns, pixel_bytes) =
        (algorithm.get_plane_width(width / STRIDE), BlockView::<K, false>::BYTES);
    let plane_stride = job.blocks.end * columns;
    // SAFETY: no pixel beyond the margins is read, and columns are written only inside their plane.
    unsafe {
        let zero = K::Vector::zero();
        for (target, (input, block)) in job.iterate_input_blocks().enumerate() {
            let row =
                BlockView::<K, false>::from_row(job.inputs[input], width, block, std::ptr::null());
            let (row, output) = (row.with_margin(), job.output.add(target * columns * pixel_bytes));
            macro_rules! column {
                ($column:expr, $is_partial:literal) => {{
                    let (first, mut pixels) = ($column * step, [zero; 9]);
                    for index in 0..planes {
                        if !$is_partial || first + index <= width {
                            pixels[index] = row.read(first + index);
                        }
                    }
                    if N > 1 {
                        transform_pixels(STRIDE, &mut pixels);
                    }
                    for plane in 0..planes {
                        let to = output.add((plane * plane_stride + $column) * pixel_bytes);
                        let is_transformed = N > 1 && (STRIDE == 1 || plane % 2 == 0);
                        if !$is_partial && !is_transformed && pixel_bytes < size_of::<K::Vector>() {
                            // This avoids two conversions.
                            let from = row.get_address(first + plane);
                            to.copy_from_nonoverlapping(from, pixel_bytes);
                        } else {
                            K::store(to, 0, pixels[plane]);
                        }
                    }
                }};
            }
            for column in 0..width / step {
                column!(column, false);
            }
            if width / step < columns {
                column!(width / step, true);
            }
        }
    }
}

/// The input transform of one column.
#[inline(always)]
fn transform_pixels<V: Vector>(stride: usize, values: &mut [V; 9]) {
    let [d0, d1, d2, d3, d4, d5, d6, _, d8] = *values;
    match stride {
        1 => {
            let (product, sum) = (A * A * B * B, A * A + B * B);
            values[0] = d0
                .add_product(d4, d0.splat(1.0 / product))
                .sub_product(d2, d0.splat(sum / product));
            let (product, sum) = (d0.splat(product), d0.splat(sum));
            values[5] = d5.add_product(d1, product).sub_product(d3, sum);
            for (plane, point, other) in [(1, A, B), (3, B, A)] {
                let (point, other) = (d0.splat(point), d0.splat(other * other));
                let (even, odd) = (d4.sub_product(d2, other), d3.sub_product(d1, other));
                values[plane] = even.add_product(odd, point);
                values[plane + 1] = even.sub_product(odd, point);
            }
        }
        _ => {
            let (two, at_two) = (d0.splat(2.0), d6.sub(d2));
            let (upper_difference, lower_difference) = (d6.sub(d4), d2.sub(d4));
            values[0] = d0.sub(d4).add_product(at_two, d0.splat(0.5));
            values[2] = upper_difference.sub_product(d2, two);
            values[4] = upper_difference.add_product(lower_difference, two);
            values[6] = at_two;
            values[8] = d8.sub(d4).sub_product(at_two, two);
        }
    }
}

/// Applies the output transform and the epilogue to `columns` of one block, whose accumulator
/// groups are `stride` apart.
///
/// # Safety
/// As [`apply_epilogue`], and `accumulators` holds those.
#[inline(always)]
pub unsafe fn transform_output<K: Backend>(
    job: &Job,
    weights: &Weights<K>,
    block: usize,
    columns: Range<usize>,
    accumulators: *const K::Vector,
    stride: usize,
) {
    let bias = weights.vectors[block];
    // SAFETY: as above.
    unsafe {
        match job.layer.operation {
            Operation::Conv3x3(ConvAlgorithm { stride: 1, .. }) => {
                WinogradAccumulators::<_, 1> { accumulators, stride, bias }
                    .apply_epilogue(job, weights, block, columns)
            }
            _ => WinogradAccumulators::<_, 2> { accumulators, stride, bias }
                .apply_epilogue(job, weights, block, columns),
        }
    }
}

/// The accumulator groups of one block, for a convolution with `STRIDE`.
#[derive(Clone, Copy)]
struct WinogradAccumulators<V, const STRIDE: usize> {
    accumulators: *const V,
    stride: usize,
    bias: V,
}

impl<V: Vector, const STRIDE: usize> WinogradAccumulators<V, STRIDE> {
    /// # Safety
    /// As [`transform_output`].
    #[inline(always)]
    unsafe fn apply_epilogue<K: Backend<Vector = V>>(
        self,
        job: &Job,
        weights: &Weights<K>,
        block: usize,
        columns: Range<usize>,
    ) {
        let full_columns = columns.start * OUTPUTS..columns.end.min(job.width / OUTPUTS) * OUTPUTS;
        // SAFETY: as above; the last column's outputs are clipped to the row.
        unsafe {
            apply_epilogue_batches(job, weights, block, full_columns.clone(), self);
            if columns.end * OUTPUTS > job.width {
                let mut last = self.load_batch(columns.len() - 1);
                apply_epilogue(job, weights, block, full_columns.end..job.width, last.as_mut_ptr());
            }
        }
    }
}

impl<V: Vector, const STRIDE: usize> AccumulatorSource<V, OUTPUTS>
    for WinogradAccumulators<V, STRIDE>
{
    #[inline(always)]
    unsafe fn load_batch(&self, column: usize) -> [V; OUTPUTS] {
        let mut groups = [self.bias; ConvAlgorithm::MAX_GROUPS];
        for group in 0..const { ConvAlgorithm { stride: STRIDE, outputs: OUTPUTS }.groups().len() }
        {
            // SAFETY: every group has this column.
            groups[group] = unsafe { *self.accumulators.add(group * self.stride + column) };
        }
        transform_accumulators(STRIDE, groups, self.bias)
    }
}

#[inline(always)]
fn transform_accumulators<V: Vector>(
    stride: usize,
    groups: [V; ConvAlgorithm::MAX_GROUPS],
    bias: V,
) -> [V; OUTPUTS] {
    let [m0, m1, m2, m3, m4, m5, m6] = groups;
    match stride {
        1 => {
            let (sum_a, sum_b, odd_a, odd_b) = (m1.add(m2), m3.add(m4), m1.sub(m2), m3.sub(m4));
            [
                m0.add(bias).add(sum_a.add(sum_b)),
                bias.add_product(odd_a, m0.splat(A)).add_product(odd_b, m0.splat(B)),
                bias.add_product(sum_a, m0.splat(A * A)).add_product(sum_b, m0.splat(B * B)),
                m5.add(bias)
                    .add_product(odd_a, m0.splat(A * A * A))
                    .add_product(odd_b, m0.splat(B * B * B)),
            ]
        }
        _ => {
            let at_one = m4.add(bias);
            let (even, odd) = (at_one.add(m5), at_one.sub(m5));
            [
                m0.add(even).add(m6),
                m1.add(odd).add_product(m6, m0.splat(2.0)),
                m2.add(even).add_product(m6, m0.splat(4.0)),
                m3.add(odd).add_product(m6, m0.splat(8.0)),
            ]
        }
    }
}
