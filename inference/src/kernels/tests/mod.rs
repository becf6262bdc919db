//! Every kernel of every supported backend against a naive reference, below, at and above its
//! tile sizes. Odd widths give odd block strides, and rows are an odd number of cache lines apart.

mod harness;
mod layers;

use std::collections::BTreeSet;
use std::ptr::{null, null_mut};
use std::sync::Mutex;

use fastrand::Rng;
use half::f16;
use harness::{CreateTestBackend, TestBackend, TestTensor};
use strum::VariantArray;

use super::isa::with_backend;
use super::{AlignedBytes, CandidateSink, Job, KernelSet, Precision};
use crate::graph::{Conv, Postprocess};
use crate::lower::{Filter, LayerWeights};
use crate::program::{ChannelSlice, Layer, Operation, TensorLayout, get_padded_width};
use crate::reference::{self, FeatureMap};
use crate::sync::lock;
use crate::top_k::TopK;

#[test]
fn every_kernel_matches_reference_around_its_tile_sizes() {
    for &kernels in KernelSet::VARIANTS.iter().filter(|kernels| kernels.is_supported()) {
        // The half-precision backend also has the int8 kernels.
        for precision in [Precision::Fp32, Precision::Half] {
            let backend = with_backend(kernels, precision, CreateTestBackend).unwrap();
            let (mut random, name) = (Rng::with_seed(1), format!("{kernels} {precision}"));
            layers::check_feature_map_kernels(&backend, &mut random, &name);
            check_extreme_sums(&backend, &name);
            check_input_conversion(&backend, &mut random, &name);
            check_candidate_selection(&backend, &mut random, &name);
            check_distance_decoding(&backend, &mut random, &name);
            println!("{precision} kernels, kernel set tested: {kernels}");
        }
    }
}

/// Each of `sizes`, and the positive sizes one below and one above it.
fn add_neighbors(sizes: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
    sizes.into_iter().flat_map(|size| (size - 1).max(1)..=size + 1).collect()
}

/// Multiples of 1/16 within ±2, which every layout represents exactly.
fn generate_map(random: &mut Rng, [width, height, channels]: [usize; 3]) -> FeatureMap {
    let values = (0..width * height * channels).map(|_| f32::from(random.i8(-32..=32)) / 16.0);
    FeatureMap { width, height, channels, values: values.collect() }
}

fn create_layer(
    operation: Operation,
    inputs: &[TestTensor],
    channels: usize,
    layout: TensorLayout,
) -> Layer {
    let slices = inputs.iter().map(|input| ChannelSlice { layer: 0, blocks: 0..input.blocks });
    Layer { layout, ..Layer::new(operation, slices.collect(), channels, 1) }
}

/// A job for all of row `row` of `output`, with no addend, residual or workspace.
fn create_job<'a>(
    layer: &'a Layer,
    inputs: &'a [*const u8],
    output: &TestTensor,
    row: usize,
    width: usize,
) -> Job<'a> {
    let postprocess = Postprocess::TopK;
    Job {
        layer,
        row,
        is_first: row == 0,
        width,
        columns: 0..width,
        blocks: 0..output.blocks,
        inputs,
        addend: null(),
        residual: null(),
        output: output.get_row(row),
        workspace: null_mut(),
        candidate_sink: CandidateSink { threshold: 0.0, classes: 0, postprocess, candidates: None },
    }
}

/// Runs one `job` of a layer that has no weights.
///
/// # Safety
/// `job` is valid.
unsafe fn run_job(backend: &TestBackend, job: &Job) {
    // SAFETY: as above.
    unsafe { (backend.pack_kernel)(job.layer, &LayerWeights::default())(job) }
}

/// Equal inputs and equal weights give the largest sum that int16 kernels must hold, at any scale.
fn check_extreme_sums(backend: &TestBackend, name: &str) {
    const WIDTH: usize = 3;
    for (channels, value) in [(8, -1024.0), (64, 128.0), (64, 1.0 / 512.0), (1024, -2.0), (8, 0.0)]
    {
        let create_map = |channels, value| FeatureMap {
            width: WIDTH,
            height: 1,
            channels,
            values: vec![value; WIDTH * channels],
        };
        let weight = if value == 0.0 { 1.0 } else { 1.0 / (value * channels as f32) };
        let (weights, bias) = (vec![weight; channels], vec![0.5]);
        let conv = Conv { kernel: 1, stride: 1, depthwise: false, weights, bias };
        let lanes = (0..channels).map(|channel| (channel, channel)).collect();
        let filter = Some(Filter { lanes, ..Filter::from_conv(&conv) });
        let map = create_map(channels, value);
        let inputs = [TestTensor::encode(backend, TensorLayout::Stored, &map, 0..channels)];
        let layer = create_layer(Operation::Pointwise, &inputs, 1, TensorLayout::Wide);
        let output = TestTensor::new(backend, layer.layout, [WIDTH, 1, 1]);
        let workspace = AlignedBytes::zeroed(get_padded_width(WIDTH) * channels * size_of::<i16>());
        let rows = [inputs[0].get_row(0).cast_const()];
        let job =
            Job { workspace: workspace.start(), ..create_job(&layer, &rows, &output, 0, WIDTH) };
        // SAFETY: the rows have the layouts and sizes that `layer` declares.
        unsafe {
            (backend.pack_kernel)(&layer, &LayerWeights { filter, ..Default::default() })(&job)
        };
        let expected = create_map(1, if value == 0.0 { 0.5 } else { 1.5 });
        output.assert_matches(&expected, 0.002, &format!("{name}, {channels} inputs of {value}"));
    }
}

fn check_input_conversion(backend: &TestBackend, random: &mut Rng, name: &str) {
    // `Pixels` requires a valid input width. These have 6 to 72 vectors, in batches of four.
    let pixel_cases = [32, 64, 96].map(|width| (TensorLayout::Pixels, width));
    for (layout, width) in
        [1, 7, 32].map(|width| (TensorLayout::Stored, width)).into_iter().chain(pixel_cases)
    {
        let map = generate_map(random, [width, 1, 3]);
        let pixels: Vec<_> = map.values.iter().copied().map(f16::from_f32).collect();
        let layer = create_layer(Operation::ConvertInput, &[], 3, layout);
        let output = TestTensor::new(backend, layout, [width, 1, 3]);
        // SAFETY: the input and the output have `width` pixels.
        unsafe {
            run_job(backend, &create_job(&layer, &[pixels.as_ptr().cast()], &output, 0, width))
        };
        output.assert_matches(&map, 0.0, &format!("{name}, input to {layout:?}, width {width}"));
    }
}

fn check_candidate_selection(backend: &TestBackend, random: &mut Rng, name: &str) {
    let (lanes, threshold) = (backend.target.lanes, 1.875);
    for (width, classes) in add_neighbors([1, 64, 128]).into_iter().flat_map(|width| {
        add_neighbors([1, lanes, 2 * lanes]).into_iter().map(move |classes| (width, classes))
    }) {
        let map = generate_map(random, [width, 1, classes]);
        let inputs = [TestTensor::encode(backend, TensorLayout::Wide, &map, 0..classes)];
        let layer = create_layer(Operation::Select { level: 2 }, &inputs, 1, TensorLayout::Mask);
        for postprocess in [Postprocess::TopK, Postprocess::Nms] {
            let case = format!("{name}, {postprocess:?}, width {width}, {classes} classes");
            let (mut expected, mut expected_mask) = (Vec::new(), 0_u64);
            for x in 0..width {
                let mut passing: Vec<_> = map.get_pixel(x, 0).iter().copied().zip(0..).collect();
                passing.retain(|&(logit, _)| logit >= threshold);
                expected_mask |= u64::from(!passing.is_empty()) << (x / width.div_ceil(64));
                passing.sort_by(|a, b| b.0.total_cmp(&a.0));
                passing.truncate(if postprocess == Postprocess::Nms { 1 } else { classes });
                expected
                    .extend(passing.into_iter().map(|(logit, class)| (logit, 2, x as u16, class)));
            }
            expected.sort_by(|a, b| b.0.total_cmp(&a.0));

            let top_k = Mutex::new(TopK::new(width * classes));
            let output = TestTensor::new(backend, TensorLayout::Mask, [width, 1, 1]);
            let rows = [inputs[0].get_row(0).cast_const()];
            let candidate_sink =
                CandidateSink { threshold, classes, postprocess, candidates: Some(&top_k) };
            // SAFETY: the input is a wide row of `width` pixels, and the output holds a `u64`.
            let actual_mask = unsafe {
                output.get_row(0).cast::<u64>().write(0);
                run_job(
                    backend,
                    &Job { candidate_sink, ..create_job(&layer, &rows, &output, 0, width) },
                );
                output.get_row(0).cast::<u64>().read()
            };
            let actual: Vec<_> = lock(&top_k)
                .sort_candidates()
                .iter()
                .map(|it| (it.logit, it.level, it.x, it.class))
                .collect();
            assert_eq!((actual, actual_mask), (expected, expected_mask), "{case}");
            output.assert_gaps_unwritten(&case);
        }
    }
}

fn check_distance_decoding(backend: &TestBackend, random: &mut Rng, name: &str) {
    for (width, bins) in [(1, 1), (7, 2), (3, 3), (5, 4), (2, 5), (9, 16), (3, 64)] {
        let map = generate_map(random, [width, 1, 4 * bins]);
        let values = map.values.chunks(bins).map(reference::decode_distance).collect();
        let inputs = [TestTensor::encode(backend, TensorLayout::Wide, &map, 0..4 * bins)];
        let layer = create_layer(Operation::Decode { bins }, &inputs, 1, TensorLayout::Distances);
        let output = TestTensor::new(backend, TensorLayout::Distances, [width, 1, 1]);
        // SAFETY: the input is a wide row, and the output a row of distances, of `width` pixels.
        unsafe {
            run_job(backend, &create_job(&layer, &[inputs[0].get_row(0)], &output, 0, width))
        };
        let expected = FeatureMap { width, height: 1, channels: 4, values };
        output.assert_matches(&expected, 1e-5, &format!("{name}, {bins} bins, width {width}"));
    }
}
