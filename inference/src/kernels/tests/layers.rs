//! The kernels from feature maps to a feature map, with every epilogue.

use std::ops::Range;
use std::ptr::null;

use fastrand::Rng;

use super::harness::{TestBackend, TestTensor};
use super::{add_neighbors, create_job, create_layer, generate_map, run_job};
use crate::graph::{Attention, Conv};
use crate::kernels::{AlignedBytes, Job};
use crate::lower::{Filter, LayerWeights};
use crate::program::TensorLayout::{Pixels, Planes, Quantized, Stored, Wide};
use crate::program::{ChannelSlice, ConvAlgorithm, Layer, Operation, QUERY_TILE, TensorLayout};
use crate::reference::{self, FeatureMap};

/// One layer at one size. `width`, `height` and `channels` are those of its result.
#[derive(Debug)]
struct Case {
    operation: Operation,
    width: usize,
    height: usize,
    channels: usize,
    input_channels: usize,
    input_layout: TensorLayout,
    output_layout: TensorLayout,
    silu: bool,
    has_addend: bool,
    residual_layout: Option<TensorLayout>,
}

pub fn check_feature_map_kernels(backend: &TestBackend, random: &mut Rng, name: &str) {
    let lanes = backend.target.lanes;
    let create_conv = |stride, outputs| Operation::Conv3x3(ConvAlgorithm { stride, outputs });
    let attention = Attention { heads: 2, key_channels: 0, value_channels: 0, scale: 0.4 };
    let mut kernels = vec![
        (Operation::Stem, Pixels),
        (create_conv(1, 1), Stored),
        (create_conv(1, ConvAlgorithm::OUTPUTS), Stored),
        (create_conv(2, ConvAlgorithm::OUTPUTS), Stored),
        (Operation::Attention(attention), Stored),
    ];
    let mut layouts = vec![Stored];
    if backend.target.supports_int8 {
        layouts.push(Quantized);
        kernels.extend([(create_conv(1, 1), Quantized), (create_conv(2, 1), Quantized)]);
    }
    for &layout in &layouts {
        kernels.extend([Operation::Pointwise, Operation::Identity].map(|it| (it, layout)));
        kernels.extend([1, 2].map(|stride| (Operation::Depthwise { stride }, layout)));
        kernels.extend([1, 4].map(|radius| (Operation::MaxPool { radius }, layout)));
    }

    for (operation, input_layout) in kernels {
        // Convolutions buffer 40 columns, and channelwise kernels 80, in batches of four.
        let gemm_widths = backend.tile_widths.iter().copied().chain([40]);
        let widths = match operation {
            Operation::Conv3x3(algorithm) => {
                add_neighbors(gemm_widths.map(|it| it * algorithm.outputs))
            }
            Operation::Stem | Operation::Pointwise => add_neighbors(gemm_widths),
            // The last width has more blocks of pixels than one partial sum of the softmax.
            Operation::Attention(_) => add_neighbors([1, QUERY_TILE, lanes, 16 * lanes]),
            _ => add_neighbors([1, 4, 80]),
        };
        // Panels have 1, 2 or 4 output blocks.
        for (width, blocks) in
            widths.into_iter().flat_map(|width| (1..=5).map(move |it| (width, it)))
        {
            let (mut operation, channels) = (operation, blocks * lanes - random.usize(..2));
            let (channels, input_channels) = match &mut operation {
                Operation::Stem => (channels, 3),
                Operation::Pointwise | Operation::Conv3x3(_) => {
                    (channels, random.usize(1..=2 * lanes + 1))
                }
                Operation::Attention(shape) => {
                    (shape.key_channels, shape.value_channels) =
                        (random.usize(1..=2) * lanes, blocks * lanes);
                    (2 * shape.value_channels, 2 * (2 * shape.key_channels + shape.value_channels))
                }
                _ => (channels, channels),
            };
            let is_winograd = matches!(operation, Operation::Conv3x3(it) if !it.is_direct());
            let mut case = Case {
                operation,
                width,
                height: if width > 100 { 1 } else { random.choice([1, 2, 3, 3]).unwrap() },
                channels,
                input_channels,
                input_layout,
                output_layout: *random.choice(&layouts).unwrap(),
                silu: true,
                has_addend: false,
                residual_layout: None,
            };
            // SiLU alone is fused into the GEMM tile. Every other epilogue runs after it.
            check_case(backend, random, &case, name);
            case.silu = random.bool();
            case.has_addend = !is_winograd && width.is_multiple_of(2) && random.bool();
            case.residual_layout = random.choice(&layouts).copied().filter(|_| random.bool());
            if operation == Operation::Pointwise && !case.silu && case.residual_layout.is_none() {
                case.output_layout = *random.choice(&[case.output_layout, Wide]).unwrap();
            }
            check_case(backend, random, &case, name);
        }
    }
}

impl Case {
    /// The convolution's stride, and the radius of the rows that one output row reads.
    fn get_stride_and_radius(&self) -> (usize, usize) {
        match self.operation {
            Operation::Stem => (2, 1),
            Operation::Conv3x3(ConvAlgorithm { stride, .. }) | Operation::Depthwise { stride } => {
                (stride, 1)
            }
            Operation::MaxPool { radius } => (1, radius),
            _ => (1, 0),
        }
    }

    /// Weights that keep the result's variance near 1, if the operation has weights.
    fn generate_conv(&self, random: &mut Rng) -> Option<Conv> {
        let (depthwise, kernel) = match self.operation {
            Operation::Pointwise => (false, 1),
            Operation::Stem | Operation::Conv3x3(_) => (false, 3),
            Operation::Depthwise { .. } => (true, 3),
            _ => return None,
        };
        let fan_in = kernel * kernel * if depthwise { 1 } else { self.input_channels };
        let mut generate_values =
            |count, limit: f32| (0..count).map(|_| limit * (2.0 * random.f32() - 1.0)).collect();
        let weights = generate_values(self.channels * fan_in, (2.0 / fan_in as f32).sqrt());
        let (stride, bias) = (self.get_stride_and_radius().0, generate_values(self.channels, 0.5));
        Some(Conv { kernel, stride, depthwise, weights, bias })
    }

    fn compute_reference(
        &self,
        conv: Option<&Conv>,
        [input, addend, residual]: [&FeatureMap; 3],
    ) -> FeatureMap {
        let mut output = FeatureMap { values: vec![0.0; residual.values.len()], ..*residual };
        match (self.operation, conv) {
            (_, Some(conv)) => reference::compute_convolution(conv, input, &mut output),
            (Operation::Attention(shape), _) => {
                reference::compute_attention(&shape, input, &mut output)
            }
            // A copy is the maximum over a radius of zero.
            _ => output.fill_pixels(|x, y, pixel| {
                for (channel, value) in pixel.iter_mut().enumerate() {
                    let window = input.get_window(x, y, 2 * self.get_stride_and_radius().1 + 1);
                    *value = window.map(|(_, it)| it[channel]).fold(f32::MIN, f32::max);
                }
            }),
        }
        output.fill_pixels(|x, y, pixel| {
            for (channel, value) in pixel.iter_mut().enumerate() {
                if self.has_addend {
                    *value += addend.get_pixel(x / 2, y / 2)[channel];
                }
                if self.silu {
                    *value /= 1.0 + (-*value).exp();
                }
                if self.residual_layout.is_some() {
                    *value += residual.get_pixel(x, y)[channel];
                }
            }
        });
        output
    }

    /// Bounds the rounding of activations, weights and accumulators, and the SiLU approximation.
    fn get_tolerance(&self, backend: &TestBackend, layer: &Layer) -> f32 {
        let is_half = backend.target.stored_bytes == 2;
        let rounding =
            if backend.target.wide_bytes == 2 { 64.0 } else { 32.0 } * backend.unit_roundoff;
        let silu = if self.silu && is_half { 0.008 } else { 0.0 };
        let int8_weights =
            if layer.is_dense() && self.input_layout == Quantized { 0.04 } else { 0.0 };
        2e-5 + rounding + silu + int8_weights
    }
}

/// `0..count` as two ranges, either of which is omitted if empty.
fn split_range(random: &mut Rng, count: usize) -> Vec<Range<usize>> {
    let middle = if random.bool() { 0 } else { random.usize(..count) };
    [0..middle, middle..count].into_iter().filter(|range| !range.is_empty()).collect()
}

fn check_case(backend: &TestBackend, random: &mut Rng, case: &Case, name: &str) {
    let &Case { operation, width, height, channels, input_channels, .. } = case;
    let (lanes, name) = (backend.target.lanes, format!("{name}, {case:?}"));
    let (stride, radius) = case.get_stride_and_radius();
    let input_shape = [width * stride, height * stride, input_channels];
    let shapes =
        [input_shape, [width / 2, height.div_ceil(2), channels], [width, height, channels]];
    let [input, addend, residual] = shapes.map(|shape| generate_map(random, shape));
    let conv = case.generate_conv(random);
    let expected = case.compute_reference(conv.as_ref(), [&input, &addend, &residual]);

    // Most kernels read a concatenation of slices.
    let input_blocks = input_channels.div_ceil(lanes);
    let is_attention = matches!(operation, Operation::Attention(_));
    let slices = split_range(random, if is_attention { 1 } else { input_blocks });
    let encode_slice = |blocks: &Range<usize>| {
        let end =
            if is_attention { input_channels } else { input_channels.min(blocks.end * lanes) };
        TestTensor::encode(backend, case.input_layout, &input, blocks.start * lanes..end)
    };
    let mut inputs: Vec<_> = slices.iter().map(encode_slice).collect();
    let get_rows = |inputs: &[TestTensor], rows: Range<isize>| -> Vec<*const u8> {
        rows.flat_map(|y| inputs.iter().map(move |it| it.get_row(y as usize).cast_const()))
            .collect()
    };
    if let Operation::Conv3x3(algorithm) = operation
        && !algorithm.is_direct()
    {
        let layer =
            create_layer(Operation::WinogradTransform, &inputs, input_channels, Planes(algorithm));
        let planes = TestTensor::new(backend, layer.layout, input_shape);
        for y in 0..input.height {
            let rows = get_rows(&inputs, y as isize..y as isize + 1);
            // SAFETY: the rows have the layouts and sizes that `layer` declares.
            unsafe { run_job(backend, &create_job(&layer, &rows, &planes, y, input.width)) };
        }
        planes.assert_gaps_unwritten(&name);
        inputs = vec![planes];
    }

    let addend = TestTensor::encode(backend, Stored, &addend, 0..channels);
    let residual =
        case.residual_layout.map(|it| TestTensor::encode(backend, it, &residual, 0..channels));
    let output = TestTensor::new(backend, case.output_layout, [width, height, channels]);
    let slice = ChannelSlice { layer: 0, blocks: 0..output.blocks };
    let layer = Layer {
        silu: case.silu,
        addend: case.has_addend.then(|| slice.clone()),
        residual: residual.is_some().then_some(slice),
        ..create_layer(operation, &inputs, channels, case.output_layout)
    };
    let lane_map: Vec<_> = (0..input_channels).map(|channel| (channel, channel)).collect();
    let weights = LayerWeights {
        filter: conv.as_ref().map(|conv| Filter { lanes: lane_map, ..Filter::from_conv(conv) }),
        input_quant_params: inputs.iter().flat_map(|it| it.quant_params.clone()).collect(),
        residual_quant_params: residual.iter().flat_map(|it| it.quant_params.clone()).collect(),
        output_quant_params: output.quant_params.clone(),
        max_magnitudes: vec![8.0; channels],
    };

    // Jobs divide the blocks and columns wherever the executor may.
    let (block_ranges, column_ranges) = match operation {
        Operation::Attention(_) => {
            (vec![0..output.blocks / 2, output.blocks / 2..output.blocks], None)
        }
        Operation::Pointwise | Operation::Conv3x3(ConvAlgorithm { stride: 1, outputs: 1 }) => {
            (split_range(random, output.blocks), Some(split_range(random, width)))
        }
        Operation::Conv3x3(_) => (split_range(random, output.blocks), None),
        _ => (std::iter::once(0..output.blocks).collect(), None),
    };
    let column_ranges = column_ranges.unwrap_or_else(|| std::iter::once(0..width).collect());
    let pixel_count = (width * height).next_multiple_of(lanes);
    let attention_bytes = pixel_count * (input_channels + QUERY_TILE) * size_of::<f32>();
    let int16_bytes = 9 * width * input_blocks * lanes * size_of::<i16>();
    let workspace = AlignedBytes::zeroed(attention_bytes.max(int16_bytes));
    // SAFETY: each job's rows have the layouts and sizes that `layer` declares.
    let run_kernel = unsafe { (backend.pack_kernel)(&layer, &weights) };
    for (blocks, y) in block_ranges.iter().flat_map(|blocks| (0..height).map(move |y| (blocks, y)))
    {
        let (center, radius) = ((y * stride) as isize, radius as isize);
        let rows =
            if is_attention { 0..height as isize } else { center - radius..center + radius + 1 };
        let rows = get_rows(&inputs, rows);
        for columns in column_ranges.iter().cloned() {
            run_kernel(&Job {
                columns,
                blocks: blocks.clone(),
                addend: addend.get_row(y / 2),
                residual: residual.as_ref().map_or(null(), |it| it.get_row(y)),
                workspace: workspace.start(),
                ..create_job(&layer, &rows, &output, y, width)
            });
        }
    }
    output.assert_matches(&expected, case.get_tolerance(backend, &layer), &name);
}
