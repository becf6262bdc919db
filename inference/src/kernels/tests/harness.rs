//! A backend with its type erased, and rows in each layout with poisoned gaps between them.

use std::ops::Range;

use half::f16;

use crate::kernels::isa::WithBackend;
use crate::kernels::vector::Number;
use crate::kernels::{self, AlignedBytes, Backend, Job, Weights};
use crate::lower::{LayerWeights, QuantParams};
use crate::program::{ALIGNMENT, Layer, MARGIN, Target, TensorLayout, get_padded_width};
use crate::reference::FeatureMap;

/// A NaN in every floating-point type, so that reading an unwritten value fails the comparison.
const POISON: u8 = 0xff;

type PackedKernel = Box<dyn Fn(&Job)>;

#[derive(Clone, Copy)]
struct ScalarCodec {
    bytes: usize,
    write: unsafe fn(*mut u8, f32),
    read: unsafe fn(*const u8) -> f32,
}

impl ScalarCodec {
    fn new<T: Number>() -> Self {
        Self {
            bytes: size_of::<T>(),
            // SAFETY: the caller guarantees a writable, aligned `T`.
            write: |to, value| unsafe { to.cast::<T>().write(T::from_f32(value)) },
            // SAFETY: the caller guarantees a readable, aligned `T`.
            read: |from| unsafe { from.cast::<T>().read().into() },
        }
    }
}

pub struct TestBackend {
    pub target: Target,
    /// The pixel count of every GEMM tile.
    pub tile_widths: Vec<usize>,
    /// The maximum relative rounding error of a stored activation.
    pub unit_roundoff: f32,
    /// Packs a layer's weights. The result may be called only with valid jobs of that layer.
    pub pack_kernel: unsafe fn(&Layer, &LayerWeights) -> PackedKernel,
    stored: ScalarCodec,
    byte_offset: i32,
}

pub struct CreateTestBackend;

impl WithBackend for CreateTestBackend {
    type Output = TestBackend;

    unsafe fn call<B: Backend>(self) -> TestBackend {
        let mut panels = vec![B::STEM_PANELS, B::POINTWISE_PANELS, B::THREE_TAP_PANELS];
        if let Some(int8) = B::INT8_KERNELS {
            panels.extend(int8.three_tap_panels.into_iter().chain([int8.pointwise_panels]));
        }
        let tiles = panels.into_iter().flatten().flat_map(|panel| panel.tiles);
        let mut powers = (1..).map(|exponent| 0.5_f32.powi(exponent));
        TestBackend {
            target: B::TARGET,
            tile_widths: tiles.map(|&(pixels, _)| pixels).collect(),
            unit_roundoff: powers.find(|x| B::Input::from_f32(1.0 + x).into() == 1.0).unwrap(),
            pack_kernel: |layer, weights| {
                // SAFETY: the caller of `call` guarantees CPU support.
                let weights = unsafe { Weights::<B>::pack(layer, weights) };
                // SAFETY: the caller of `pack_kernel` guarantees valid jobs.
                Box::new(move |job| unsafe { kernels::run(job, &weights, &mut Vec::new()) })
            },
            stored: ScalarCodec::new::<B::Input>(),
            byte_offset: B::INT8_KERNELS.map_or(0, |int8| int8.byte_offset),
        }
    }
}

/// The rows of one feature map. The row stride is an odd number of cache lines.
pub struct TestTensor {
    /// One for each lane of each block, if the layout is quantized.
    pub quant_params: Vec<QuantParams>,
    pub blocks: usize,
    pub height: usize,
    width: usize,
    layout: TensorLayout,
    lanes: usize,
    codec: ScalarCodec,
    byte_offset: i32,
    row_bytes: usize,
    row_stride: usize,
    memory: AlignedBytes,
}

impl TestTensor {
    /// A tensor filled with [`POISON`].
    pub fn new(
        backend: &TestBackend,
        layout: TensorLayout,
        [width, height, channels]: [usize; 3],
    ) -> Self {
        let Target { lanes, wide_bytes, .. } = backend.target;
        let blocks = channels.div_ceil(lanes);
        let codec = match layout {
            TensorLayout::Wide if wide_bytes == 2 => ScalarCodec::new::<f16>(),
            TensorLayout::Wide | TensorLayout::Distances => ScalarCodec::new::<f32>(),
            TensorLayout::Quantized | TensorLayout::Mask => {
                ScalarCodec { bytes: 1, ..backend.stored }
            }
            _ => backend.stored,
        };
        let values = match layout {
            TensorLayout::Pixels => 3 * (width + 1) + lanes,
            TensorLayout::Planes(algorithm) => algorithm.count_plane_pixels(width) * blocks * lanes,
            TensorLayout::Mask => size_of::<u64>(),
            TensorLayout::Distances => 4 * width,
            _ => blocks * get_padded_width(width) * lanes,
        };
        let row_bytes = values * codec.bytes;
        let row_stride = ((row_bytes / ALIGNMENT + 2) | 1) * ALIGNMENT;
        let memory = AlignedBytes::zeroed(ALIGNMENT + height * row_stride);
        // SAFETY: exactly the allocation is written.
        unsafe { memory.start().write_bytes(POISON, memory.len()) };
        let create_params = |channel: usize| QuantParams {
            scale: if channel.is_multiple_of(3) { 1.0 / 32.0 } else { 1.0 / 16.0 },
            zero_point: (7 * channel + channels) as i32 % 41 - 20,
            mean: 0.0,
        };
        let quantized_lanes = if layout == TensorLayout::Quantized { blocks * lanes } else { 0 };
        let quant_params = (0..quantized_lanes).map(create_params).collect();
        let byte_offset = backend.byte_offset;
        Self {
            quant_params,
            blocks,
            height,
            width,
            layout,
            lanes,
            codec,
            byte_offset,
            row_bytes,
            row_stride,
            memory,
        }
    }

    /// A tensor of `channels` of `map`, with zeros in its margins and padding lanes.
    pub fn encode(
        backend: &TestBackend,
        layout: TensorLayout,
        map: &FeatureMap,
        channels: Range<usize>,
    ) -> Self {
        let tensor = Self::new(backend, layout, [map.width, map.height, channels.len()]);
        for y in 0..map.height {
            if layout == TensorLayout::Pixels {
                // SAFETY: exactly the row is written.
                unsafe { tensor.get_row(y).write_bytes(0, tensor.row_bytes) };
            } else {
                for channel in 0..tensor.blocks * tensor.lanes {
                    (0..get_padded_width(map.width))
                        .for_each(|x| tensor.write_value(x, y, channel, 0.0));
                }
            }
            for x in 0..map.width {
                for (channel, &value) in map.get_pixel(x, y)[channels.clone()].iter().enumerate() {
                    tensor.write_value(MARGIN + x, y, channel, value);
                }
            }
        }
        tensor
    }

    /// The address of row `y`, or null outside the tensor.
    pub fn get_row(&self, y: usize) -> *mut u8 {
        if y >= self.height {
            return std::ptr::null_mut();
        }
        self.memory.start().wrapping_add(ALIGNMENT + y * self.row_stride)
    }

    /// `padded_x` counts from the left margin.
    fn get_address(&self, padded_x: usize, y: usize, channel: usize) -> *mut u8 {
        let (block, lane) = (channel / self.lanes, channel % self.lanes);
        let index = match self.layout {
            TensorLayout::Pixels => 3 * padded_x + channel,
            TensorLayout::Distances => 4 * (padded_x - MARGIN) + channel,
            _ => (block * get_padded_width(self.width) + padded_x) * self.lanes + lane,
        };
        assert!(y < self.height && index * self.codec.bytes < self.row_bytes);
        self.get_row(y).wrapping_add(index * self.codec.bytes)
    }

    fn write_value(&self, padded_x: usize, y: usize, channel: usize, value: f32) {
        let address = self.get_address(padded_x, y, channel);
        // SAFETY: `get_address` checks the bounds.
        unsafe {
            match self.quant_params.get(channel) {
                Some(params) => address.write(
                    ((value / params.scale) as i32 + params.zero_point + self.byte_offset) as u8,
                ),
                None => (self.codec.write)(address, value),
            }
        }
    }

    fn read_value(&self, padded_x: usize, y: usize, channel: usize) -> f32 {
        let address = self.get_address(padded_x, y, channel);
        // SAFETY: `get_address` checks the bounds.
        unsafe {
            let Some(params) = self.quant_params.get(channel) else {
                return (self.codec.read)(address);
            };
            let quantized = (i32::from(address.read()) - self.byte_offset) as i8;
            (i32::from(quantized) - params.zero_point) as f32 * params.scale
        }
    }

    /// Checks every value against `expected`, and that margins are zero and gaps are unwritten.
    /// `tolerance` is absolute up to 1 and relative above, and excludes output quantization.
    pub fn assert_matches(&self, expected: &FeatureMap, tolerance: f32, case: &str) {
        let margins: &[usize] = match self.layout {
            TensorLayout::Stored | TensorLayout::Quantized | TensorLayout::Pixels => {
                &[0, MARGIN + self.width]
            }
            _ => &[],
        };
        for (y, channel) in
            (0..self.height).flat_map(|y| (0..expected.channels).map(move |c| (y, c)))
        {
            for x in 0..self.width {
                let (mut expected, mut rounding) = (expected.get_pixel(x, y)[channel], 0.0);
                if let Some(&QuantParams { scale, zero_point, .. }) = self.quant_params.get(channel)
                {
                    let [min, max] = [-128, 127].map(|limit| (limit - zero_point) as f32 * scale);
                    (expected, rounding) = (expected.clamp(min, max), scale / 2.0);
                }
                let actual = self.read_value(MARGIN + x, y, channel);
                assert!(
                    (actual - expected).abs() <= rounding + tolerance * expected.abs().max(1.0),
                    "{case}: actual {actual}, expected {expected} at x {x}, y {y}, channel {channel}"
                );
            }
            assert!(
                margins.iter().all(|&x| self.read_value(x, y, channel) == 0.0),
                "{case}: margin"
            );
        }
        self.assert_gaps_unwritten(case);
    }

    pub fn assert_gaps_unwritten(&self, case: &str) {
        // SAFETY: the allocation is initialized, and no kernel is running.
        let memory = unsafe { std::slice::from_raw_parts(self.memory.start(), self.memory.len()) };
        let (prefix, rows) = memory.split_at(ALIGNMENT);
        let gaps = rows.chunks(self.row_stride).flat_map(|row| &row[self.row_bytes..]);
        assert!(gaps.chain(prefix).all(|&byte| byte == POISON), "{case}: write outside a row");
    }
}
