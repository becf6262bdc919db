//! Packs a layer's weights in the order that its kernel reads them.

use std::convert::identity;

use super::block_view::VectorQuantParams;
use super::int16::{Int16Kernels, get_input_limit, quantize_weights};
use super::math::{MIN_COARSE_SCALE, get_activation_scale, has_coarse_silu};
use super::tile::STEM_CHANNELS;
use super::vector::{MAX_LANES, Number};
use super::{AlignedBytes, Backend, Vector};
use crate::lower::{Filter, LayerWeights, QuantParams, QuantizedChannel, WeightQuantizer};
use crate::program::{ALIGNMENT, Layer, Operation, TensorLayout};
use crate::tensor::InputTensor;

/// The packed weights of one layer, which are independent of input size.
pub struct Weights<B: Backend> {
    /// [`ALIGNMENT`] zeros, then for each output block the rows of [`arrange_weights`] as
    /// [`Microkernel::DEPTH`] interleaves them.
    ///
    /// [`Microkernel::DEPTH`]: super::microkernel::Microkernel::DEPTH
    packed: AlignedBytes,
    pub(super) block_bytes: usize,
    /// For each output block its bias, followed by its nine taps if the layer is depthwise. For
    /// int8 weights, the output scale instead. Each includes [`get_activation_scale`].
    pub(super) vectors: Vec<B::Vector>,
    /// The initial int32 accumulators, as `[edges][block][lane]`. A row outside the image is
    /// omitted from the sum, so its zero-point correction must be omitted too.
    initial_accumulators: Option<AlignedBytes>,
    /// Present if the weights are int16.
    pub(super) int16_scales: Option<Int16Scales<B::Vector>>,
    pub(super) quant_params: LayerQuantParams<B::Vector>,
}

pub struct Int16Scales<V> {
    /// For each output block, the scale of its weights. Each includes [`get_activation_scale`].
    pub weight_scales: Vec<V>,
    /// The largest quantized input with which no sum overflows.
    pub input_limit: f32,
}

/// One for each block of an operand that is quantized, and otherwise none.
pub struct LayerQuantParams<V> {
    pub inputs: Vec<VectorQuantParams<V>>,
    pub residual: Vec<VectorQuantParams<V>>,
    pub output: Vec<VectorQuantParams<V>>,
    /// Whether the output's steps hide the error of the coarse SiLU.
    pub uses_coarse_silu: bool,
}

/// A row may touch the top edge, the bottom one, both or neither.
const EDGES: usize = 4;

impl<B: Backend> Weights<B> {
    /// # Safety
    /// The CPU supports `B`.
    pub unsafe fn pack(layer: &Layer, layer_weights: &LayerWeights) -> Self {
        // SAFETY: as above.
        let cpu_token = unsafe { B::Vector::zero() };
        let vectorize = |params, factor| vectorize_block::<B>(cpu_token, params, factor);
        let scales = layer_weights.output_quant_params.iter().take(layer.channels);
        let mean_scale = scales.map(|params| params.scale).sum::<f32>() / layer.channels as f32;
        let quant_params = LayerQuantParams {
            inputs: vectorize(&layer_weights.input_quant_params, identity),
            residual: vectorize(&layer_weights.residual_quant_params, identity),
            output: vectorize(&layer_weights.output_quant_params, f32::recip),
            uses_coarse_silu: has_coarse_silu::<B>()
                && layer.layout == TensorLayout::Quantized
                && mean_scale >= MIN_COARSE_SCALE,
        };
        let mut weights = Self {
            packed: AlignedBytes::zeroed(0),
            block_bytes: 0,
            vectors: Vec::new(),
            initial_accumulators: None,
            int16_scales: None,
            quant_params,
        };
        let Some(filter) = &layer_weights.filter else { return weights };
        let scale = get_activation_scale(layer.silu);
        if filter.depthwise {
            for first in (0..filter.bias.len()).step_by(B::Vector::LANES) {
                let outputs = first..filter.bias.len();
                let bias =
                    create_vector(cpu_token, filter.bias[first..].iter().map(|it| it * scale));
                weights.vectors.push(bias);
                weights.vectors.extend((0..9).map(|tap| {
                    let weight = |output| filter.get_3x3_weights(output, 0)[tap / 3][tap % 3];
                    create_vector(cpu_token, outputs.clone().map(weight).map(|it| it * scale))
                }));
            }
            return weights;
        }
        // SAFETY: as above.
        let per_output = unsafe {
            B::with_cpu_features(
                #[inline(always)]
                || match (layer_weights.input_quant_params.is_empty(), B::INT16_KERNELS) {
                    (false, _) => weights.pack_int8_weights(layer, filter, layer_weights),
                    (_, Some(int16)) if layer.is_int16_compatible() => {
                        weights.pack_int16_weights(layer, filter, &int16, cpu_token)
                    }
                    _ => weights.pack_float_weights(layer, filter),
                },
            )
        };
        weights.vectors = create_vectors(cpu_token, &per_output, scale);
        weights
    }

    /// Returns each output's bias.
    #[inline(always)]
    fn pack_float_weights(&mut self, layer: &Layer, filter: &Filter) -> Vec<f32> {
        let (scale, mut previous) = (get_activation_scale(layer.silu), B::Weight::from_f32(0.0));
        let (mut row, mut block) = (Vec::new(), Vec::new());
        for output in 0..filter.bias.len() {
            arrange_weights::<B>(layer, filter, output, &mut row);
            self.add_row(
                &row,
                (output, filter.bias.len()),
                B::DEPTH,
                &mut block,
                #[inline(always)]
                |weight| {
                    previous = B::encode_weight(weight * scale, previous);
                    previous
                },
            );
        }
        filter.bias.clone()
    }

    /// Returns each output's bias.
    #[inline(always)]
    fn pack_int16_weights(
        &mut self,
        layer: &Layer,
        filter: &Filter,
        int16: &Int16Kernels<B::Vector>,
        cpu_token: B::Vector,
    ) -> Vec<f32> {
        // The matrices of direct convolution come first. Each other sum has some of those, or one
        // linear combination of them with no coefficient above 1.
        let taps = if layer.operation == Operation::Pointwise { 1 } else { 9 };
        let depth = taps * layer.input_block_count() * B::Vector::LANES;
        let input_limit = get_input_limit(depth);
        let (mut row, mut block, mut scales) = (Vec::new(), Vec::new(), Vec::new());
        for output in 0..filter.bias.len() {
            arrange_weights::<B>(layer, filter, output, &mut row);
            scales.push(quantize_weights(&mut row, depth, input_limit));
            let outputs = (output, filter.bias.len());
            self.add_row(&row, outputs, int16.depth, &mut block, |weight| weight as i16);
        }
        let weight_scales = create_vectors(cpu_token, &scales, get_activation_scale(layer.silu));
        self.int16_scales = Some(Int16Scales { weight_scales, input_limit });
        filter.bias.clone()
    }

    /// Returns each output's scale.
    #[inline(always)]
    fn pack_int8_weights(
        &mut self,
        layer: &Layer,
        filter: &Filter,
        layer_weights: &LayerWeights,
    ) -> Vec<f32> {
        let int8 = B::INT8_KERNELS.expect("quantized programs target int8 kernels");
        let (lanes, outputs) = (B::Vector::LANES, filter.bias.len());
        let taps = if layer.operation == Operation::Pointwise { 1 } else { 3 };
        let one_row =
            layer_weights.input_quant_params.chunks(lanes).flat_map(|block| block.repeat(taps));
        let channel_params = one_row.collect::<Vec<_>>().repeat(taps);
        let zero_points: Vec<i32> =
            channel_params.iter().map(|params| params.zero_point + int8.byte_offset).collect();

        let quantizer = WeightQuantizer {
            input_params: &channel_params,
            tap_stride: (taps == 3).then_some(lanes),
            max_pair_sum: int8.max_pair_sum,
        };
        let padded = outputs.next_multiple_of(lanes);
        let initial_accumulators = AlignedBytes::zeroed(EDGES * padded * size_of::<i32>());
        let (mut row, mut block, mut output_scales) = (Vec::new(), Vec::new(), Vec::new());
        for output in 0..outputs {
            arrange_weights::<B>(layer, filter, output, &mut row);
            let max_magnitude = layer_weights.max_magnitudes.get(output).copied().unwrap_or(0.0);
            let bias = filter.bias[output];
            let QuantizedChannel { output_scale, bias } =
                quantizer.quantize_channel(&mut row, bias, max_magnitude);
            self.add_row(&row, (output, outputs), int8.depth, &mut block, |weight| weight as i8);
            output_scales.push(output_scale * int8.accumulator_divisor);

            let mut offsets = [0_i32; 3];
            let length = row.len() / taps;
            let rows = row.chunks(length).zip(zero_points.chunks(length));
            for (offset, (weights, zeros)) in offsets.iter_mut().zip(rows) {
                *offset = weights.iter().zip(zeros).map(|(&w, zero)| w as i32 * zero).sum();
            }
            // Intermediate sums may wrap, as in the instructions, and the final result is still
            // exact.
            let ([top, middle, bottom], bias) =
                (offsets, bias.wrapping_add(int8.accumulator_offset));
            for (edges, outer) in [top + bottom, bottom, top, 0].into_iter().enumerate() {
                let index = edges * padded + output;
                let start = initial_accumulators.start().cast::<i32>().wrapping_add(index);
                // SAFETY: the index is below `EDGES * padded`, and the buffer is not shared yet.
                unsafe { start.write(bias.wrapping_sub(middle).wrapping_sub(outer)) };
            }
        }
        self.initial_accumulators = Some(initial_accumulators);
        output_scales
    }

    /// Interleaves the `row` of the next `output` into `block`, and packs that once it is complete.
    /// Every output's row has the same length.
    #[inline(always)]
    fn add_row<W>(
        &mut self,
        row: &[f32],
        (output, output_count): (usize, usize),
        depth: usize,
        block: &mut Vec<f32>,
        mut convert: impl FnMut(f32) -> W,
    ) {
        let (lanes, lane) = (B::Vector::LANES, output % B::Vector::LANES);
        if output == 0 {
            self.block_bytes = row.len() * lanes * size_of::<W>();
            let block_count = output_count.div_ceil(lanes);
            self.packed = AlignedBytes::zeroed(ALIGNMENT + block_count * self.block_bytes);
        }
        block.resize(lanes * row.len(), 0.0);
        for (to, group) in block.chunks_exact_mut(lanes * depth).zip(row.chunks_exact(depth)) {
            to[lane * depth..][..depth].copy_from_slice(group);
        }
        if lane + 1 == lanes || output + 1 == output_count {
            let start = self.get_block_address(output / lanes).cast::<W>().cast_mut();
            for (index, weight) in block.drain(..).enumerate() {
                // SAFETY: the buffer has space for every block, and is not shared yet.
                unsafe { start.add(index).write(convert(weight)) };
            }
        }
    }

    pub(super) fn is_int8(&self) -> bool {
        B::INT8_KERNELS.is_some() && self.initial_accumulators.is_some()
    }

    pub(super) fn is_int16(&self) -> bool {
        B::INT16_KERNELS.is_some() && self.int16_scales.is_some()
    }

    pub(super) fn get_block_address(&self, block: usize) -> *const u8 {
        self.packed.start().wrapping_add(ALIGNMENT + block * self.block_bytes)
    }

    /// The initial accumulators for a job with these [`Job::inputs`](super::Job::inputs), and their
    /// size for one block.
    #[inline(always)]
    pub(super) fn get_initial_accumulators(&self, inputs: &[*const u8]) -> (*const u8, usize) {
        let Some(initial_accumulators) = &self.initial_accumulators else {
            return (self.vectors.as_ptr().cast(), size_of::<B::Vector>());
        };
        let edges =
            usize::from(inputs[0].is_null()) + 2 * usize::from(inputs[inputs.len() - 1].is_null());
        let block_bytes = B::Vector::LANES * size_of::<i32>();
        let offset = edges * self.vectors.len() * block_bytes;
        (initial_accumulators.start().wrapping_add(offset), block_bytes)
    }
}

/// The first values as a vector, with zeros for any that are missing. `_cpu_token` is any vector.
fn create_vector<V: Vector>(_cpu_token: V, values: impl Iterator<Item = f32>) -> V {
    let mut lanes = [0.0; MAX_LANES];
    lanes[..V::LANES].iter_mut().zip(values).for_each(|(lane, value)| *lane = value);
    // SAFETY: a vector exists, so the CPU has the instructions.
    unsafe { V::new(&lanes) }
}

/// `values` times `scale`, in blocks.
fn create_vectors<V: Vector>(cpu_token: V, values: &[f32], scale: f32) -> Vec<V> {
    let blocks = values.chunks(V::LANES);
    blocks.map(|block| create_vector(cpu_token, block.iter().map(|it| it * scale))).collect()
}

fn vectorize_block<B: Backend>(
    cpu_token: B::Vector,
    channel_params: &[QuantParams],
    get_factor: fn(f32) -> f32,
) -> Vec<VectorQuantParams<B::Vector>> {
    let bias = B::INT8_KERNELS.map_or(0.0, |int8| int8.quantized_bias);
    let quant_params = |block: &[QuantParams]| VectorQuantParams {
        factor: create_vector(cpu_token, block.iter().map(|params| get_factor(params.scale))),
        zero: create_vector(cpu_token, block.iter().map(|params| params.zero_point as f32 + bias)),
    };
    channel_params.chunks(B::Vector::LANES).map(quant_params).collect()
}

/// Fills `row` with one output's weights: `[row tap][block][column tap][lane]` for direct
/// convolution, and `[matrix][row tap][input]` for Winograd.
#[inline(always)]
fn arrange_weights<B: Backend>(layer: &Layer, filter: &Filter, output: usize, row: &mut Vec<f32>) {
    let lanes = B::Vector::LANES;
    let (taps, depth) = match layer.operation {
        Operation::Conv3x3(algorithm) => {
            (3 * algorithm.matrix_count(), layer.input_block_count() * lanes)
        }
        Operation::Stem => (3, STEM_CHANNELS.next_multiple_of(B::DEPTH)),
        _ => (1, layer.input_block_count() * lanes),
    };
    row.clear();
    row.resize(taps * depth, 0.0);
    // Weights add up, because a concat may name one channel twice.
    for &(input, lane) in &filter.lanes {
        if layer.operation == Operation::Pointwise {
            row[lane] += filter.get_1x1_weight(output, input);
            continue;
        }
        for (y, taps) in filter.get_3x3_weights(output, input).into_iter().enumerate() {
            let (first, step) = match layer.operation {
                Operation::Conv3x3(algorithm) if !algorithm.is_direct() => {
                    for (matrix, mix) in algorithm.weight_transform().iter().enumerate() {
                        row[(3 * matrix + y) * depth + lane] +=
                            mix[0] * taps[0] + mix[1] * taps[1] + mix[2] * taps[2];
                    }
                    continue;
                }
                Operation::Stem => (y * depth + lane, InputTensor::CHANNELS),
                _ => (3 * (y * depth + lane - lane % lanes) + lane % lanes, lanes),
            };
            (0..3).for_each(|x| row[first + x * step] += taps[x]);
        }
    }
}
