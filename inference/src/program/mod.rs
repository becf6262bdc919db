//! The graph after fusion: layers that kernels can run, with no image size and no weights.
//!
//! A feature map is stored row by row. Within a row, channels come in blocks of one vector's
//! lanes, as `[block][column][lane]`, so a kernel steps from pixel to pixel by a constant. Each
//! block has a margin of zeros at either end, so a 3×3 window needs no case for the sides.

mod winograd;

use std::ops::Range;

pub use winograd::ConvAlgorithm;

use crate::graph::Attention;
use crate::tensor::{InputSize, InputTensor};

/// The position of a layer in [`Program::layers`], which also names the map that it yields.
pub type LayerId = usize;

/// The alignment of every buffer and row: one cache line.
pub const ALIGNMENT: usize = 64;

/// Pixels of zero at each end of a block of a row.
pub const MARGIN: usize = 1;

/// Queries whose attention scores exist at one time.
pub const QUERY_TILE: usize = 5;

/// What a kernel set needs the compiler to know about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// Channels in a block.
    pub lanes: usize,
    /// The size of one value in [`TensorLayout::Stored`].
    pub stored_bytes: usize,
    /// The size of one value in [`TensorLayout::Wide`].
    pub wide_bytes: usize,
    /// The size of one packed floating-point weight.
    pub weight_bytes: usize,
    /// Whether it multiplies 16-bit integers in [compatible](Layer::is_int16_compatible) layers.
    pub prefers_int16: bool,
    /// Whether it can multiply 8-bit integers.
    pub supports_int8: bool,
    pub board: Board,
}

/// The processors that the scheduler has a cost model for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Board {
    #[cfg_attr(not(target_arch = "aarch64"), allow(dead_code))]
    Pi4,
    Pi5,
}

/// Layers in the order that they run.
#[derive(Clone, Debug)]
pub struct Program {
    /// Producers before consumers.
    pub layers: Vec<Layer>,
    pub target: Target,
}

/// Computes `activation(operation(inputs) + addend) + residual`.
#[derive(Clone, Debug)]
pub struct Layer {
    pub operation: Operation,
    /// Read as if concatenated.
    pub inputs: Vec<ChannelSlice>,
    /// A map of half the resolution, upsampled as it is read.
    pub addend: Option<ChannelSlice>,
    /// Whether the activation is SiLU, or none.
    pub silu: bool,
    /// A map of the same resolution.
    pub residual: Option<ChannelSlice>,
    /// Restricts computation to the neighborhood of selected anchors.
    pub sparse_mask: Option<SparseMask>,
    /// Channels of the result, before padding to whole blocks.
    pub channels: usize,
    /// The downsampling factor of the result relative to the input: a power of two.
    pub stride: usize,
    pub layout: TensorLayout,
}

/// The kernel types.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    /// Converts the input tensor.
    ConvertInput,
    /// A 3×3 convolution at stride 2, of [`TensorLayout::Pixels`].
    Stem,
    Pointwise,
    /// The Winograd input transform, to [`TensorLayout::Planes`].
    WinogradTransform,
    /// A 3×3 convolution, of [`TensorLayout::Planes`] unless its algorithm is direct.
    Conv3x3(ConvAlgorithm),
    /// A 3×3 convolution of each channel by itself.
    Depthwise {
        stride: usize,
    },
    /// The maximum over a square of `radius` pixels on each side of the center.
    MaxPool {
        radius: usize,
    },
    /// The inputs unchanged, or zero if there are none.
    Identity,
    /// Attention, with each head's queries, keys and values padded to whole blocks.
    Attention(Attention),
    /// Yields the [`TensorLayout::Mask`] of the pixels at which any channel passes the threshold.
    Screen,
    /// Reports the class logits that pass the threshold, and yields their [`TensorLayout::Mask`].
    Select {
        level: usize,
    },
    /// Turns `bins` channels for each side of a box into [`TensorLayout::Distances`].
    Decode {
        bins: usize,
    },
}

/// How a row is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorLayout {
    /// Blocks at the chosen precision.
    Stored,
    /// Blocks at the precision of the arithmetic, for the head's results.
    Wide,
    /// Blocks of 8-bit integers.
    Quantized,
    /// Interleaved RGB at the chosen precision, after one black pixel.
    Pixels,
    /// `[plane][block][column][lane]`, as the consuming Winograd convolution defines.
    Planes(ConvAlgorithm),
    /// A `u64`, with one bit for each [`get_pixels_per_mask_bit`] pixels.
    Mask,
    /// Four `f32` for each pixel.
    Distances,
}

/// Consecutive blocks of one map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChannelSlice {
    pub layer: LayerId,
    pub blocks: Range<usize>,
}

/// The pixels that a layer of the head must compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SparseMask {
    /// The layer whose result marks the selected anchors.
    pub mask: LayerId,
    /// The radius around each selected anchor, in pixels.
    pub radius: usize,
}

/// Pixels in one block of a row, with its margins.
pub const fn get_padded_width(width: usize) -> usize {
    width + 2 * MARGIN
}

/// Pixels of a row that share one bit of its mask.
pub fn get_pixels_per_mask_bit(width: usize) -> usize {
    width.div_ceil(u64::BITS as usize)
}

impl Layer {
    /// A layer with a stored result and nothing fused into it.
    pub fn new(
        operation: Operation,
        inputs: Vec<ChannelSlice>,
        channels: usize,
        stride: usize,
    ) -> Self {
        let (addend, residual, sparse_mask, layout) = (None, None, None, TensorLayout::Stored);
        Self {
            operation,
            inputs,
            addend,
            silu: false,
            residual,
            sparse_mask,
            channels,
            stride,
            layout,
        }
    }

    /// Every map that the layer reads.
    pub fn sources(&self) -> impl DoubleEndedIterator<Item = LayerId> {
        let slices = self.inputs.iter().chain(&self.addend).chain(&self.residual);
        slices.map(|slice| slice.layer).chain(self.sparse_mask.map(|sparse_mask| sparse_mask.mask))
    }

    /// Blocks in all inputs together.
    pub fn input_block_count(&self) -> usize {
        self.inputs.iter().map(|slice| slice.blocks.len()).sum()
    }

    /// Whether it is a convolution that mixes blocks of channels.
    pub fn is_dense(&self) -> bool {
        matches!(self.operation, Operation::Pointwise | Operation::Conv3x3(_))
    }

    /// Whether it is a convolution that can scale its inputs to 16-bit integers row by row. A sparse
    /// one cannot, since a pixel's result would then depend on the mask.
    pub fn is_int16_compatible(&self) -> bool {
        match self.operation {
            Operation::Pointwise => self.sparse_mask.is_none(),
            Operation::Conv3x3(algorithm) => !algorithm.is_direct(),
            _ => false,
        }
    }

    /// Whether it is any convolution.
    pub fn has_weights(&self) -> bool {
        self.is_dense() || matches!(self.operation, Operation::Stem | Operation::Depthwise { .. })
    }

    /// Whether the result is read after the last layer has run.
    pub fn is_result(&self) -> bool {
        matches!(self.layout, TensorLayout::Mask | TensorLayout::Distances)
    }

    /// Pixels in a row of the result.
    pub fn width(&self, size: InputSize) -> usize {
        size.width() >> self.stride.trailing_zeros()
    }

    /// Rows of the result.
    pub fn height(&self, size: InputSize) -> usize {
        size.height() >> self.stride.trailing_zeros()
    }
}

impl Program {
    /// Blocks in a layer's result.
    pub fn block_count(&self, layer: LayerId) -> usize {
        self.layers[layer].channels.div_ceil(self.target.lanes)
    }

    /// The size of one pixel of one block.
    pub fn get_pixel_bytes(&self, layout: TensorLayout) -> usize {
        let Target { lanes, stored_bytes, wide_bytes, .. } = self.target;
        match layout {
            TensorLayout::Stored | TensorLayout::Planes(_) => lanes * stored_bytes,
            TensorLayout::Quantized => lanes,
            TensorLayout::Wide => lanes * wide_bytes,
            TensorLayout::Pixels => InputTensor::CHANNELS * stored_bytes,
            TensorLayout::Mask => 0,
            TensorLayout::Distances => size_of::<[f32; 4]>(),
        }
    }

    /// The distance from one row of a layer's result to the next.
    pub fn get_row_bytes(&self, id: LayerId, size: InputSize) -> usize {
        let layer = &self.layers[id];
        let (width, pixel_bytes) = (layer.width(size), self.get_pixel_bytes(layer.layout));
        let bytes = match layer.layout {
            TensorLayout::Stored | TensorLayout::Wide | TensorLayout::Quantized => {
                self.block_count(id) * get_padded_width(width) * pixel_bytes
            }
            TensorLayout::Planes(algorithm) => {
                self.block_count(id) * algorithm.count_plane_pixels(width) * pixel_bytes
            }
            // The stem loads whole vectors, which reach past the last pixel.
            TensorLayout::Pixels => (width + 1) * pixel_bytes + ALIGNMENT,
            TensorLayout::Mask => size_of::<u64>(),
            TensorLayout::Distances => width * pixel_bytes,
        };
        bytes.next_multiple_of(ALIGNMENT)
    }

    /// The private memory that a layer's kernel needs.
    pub fn get_workspace_bytes(&self, id: LayerId, size: InputSize) -> usize {
        let layer = &self.layers[id];
        let Target { lanes, wide_bytes, weight_bytes, .. } = self.target;
        if self.uses_int16(id) {
            let pixel_count = match layer.operation {
                Operation::Conv3x3(it) => 3 * it.count_plane_pixels(it.stride * layer.width(size)),
                _ => get_padded_width(layer.width(size)),
            };
            let bytes = pixel_count * layer.input_block_count() * lanes * size_of::<i16>();
            return bytes.next_multiple_of(ALIGNMENT);
        }
        let Operation::Attention(attention) = layer.operation else { return 0 };
        let pixel_count = (layer.width(size) * layer.height(size)).next_multiple_of(lanes);
        let packed = (attention.key_channels + attention.value_channels) * weight_bytes;
        let scores = QUERY_TILE * wide_bytes;
        (pixel_count * (packed + scores)).next_multiple_of(ALIGNMENT) + ALIGNMENT
    }

    /// Whether a convolution multiplies 8-bit integers.
    pub fn uses_int8(&self, id: LayerId) -> bool {
        let layer = &self.layers[id];
        layer.is_dense() && self.layers[layer.inputs[0].layer].layout == TensorLayout::Quantized
    }

    /// Whether a convolution multiplies 16-bit integers.
    fn uses_int16(&self, id: LayerId) -> bool {
        self.target.prefers_int16 && self.layers[id].is_int16_compatible() && !self.uses_int8(id)
    }

    pub fn get_total_weight_bytes(&self) -> usize {
        (0..self.layers.len()).map(|id| self.get_weight_bytes(id)).sum()
    }

    /// The size of a layer's packed weights.
    pub fn get_weight_bytes(&self, id: LayerId) -> usize {
        let (layer, lanes) = (&self.layers[id], self.target.lanes);
        let per_output = match layer.operation {
            Operation::Stem => 9 * InputTensor::CHANNELS,
            Operation::Pointwise => layer.input_block_count() * lanes,
            Operation::Conv3x3(algorithm) => {
                3 * algorithm.matrix_count() * layer.input_block_count() * lanes
            }
            Operation::Depthwise { .. } => 9,
            _ => 0,
        };
        let bytes = match (self.uses_int8(id), self.uses_int16(id)) {
            (true, _) => size_of::<i8>(),
            (_, true) => size_of::<i16>(),
            _ => self.target.weight_bytes,
        };
        per_output * self.block_count(id) * lanes * bytes
    }

    /// The part of a layer's packed weights that is read at `size`.
    pub fn get_used_weight_bytes(&self, id: LayerId, size: InputSize) -> usize {
        let (layer, bytes) = (&self.layers[id], self.get_weight_bytes(id));
        let Operation::Conv3x3(algorithm) = layer.operation else { return bytes };
        bytes / algorithm.matrix_count()
            * algorithm.select_for_width(layer.width(size)).count_used_matrices()
    }

    /// The multiply-accumulates of all rows of a layer.
    pub fn count_macs(&self, id: LayerId, size: InputSize) -> usize {
        self.count_row_macs(id, size) * self.layers[id].height(size)
    }

    /// The multiply-accumulates of one row of a layer, including padding and ignoring any sparse
    /// mask.
    pub fn count_row_macs(&self, id: LayerId, size: InputSize) -> usize {
        let (layer, lanes) = (&self.layers[id], self.target.lanes);
        let (width, inputs) = (layer.width(size), layer.input_block_count() * lanes);
        let outputs = self.block_count(id) * lanes;
        match layer.operation {
            Operation::Stem => width * 9 * InputTensor::CHANNELS * outputs,
            Operation::Pointwise => width * inputs * outputs,
            Operation::Conv3x3(algorithm) => {
                let algorithm = algorithm.select_for_width(width);
                algorithm.get_plane_width(width) * 3 * algorithm.term_count() * inputs * outputs
            }
            Operation::Depthwise { .. } => width * 9 * outputs,
            Operation::Attention(Attention { heads, key_channels, value_channels, .. }) => {
                width * width * layer.height(size) * heads * (key_channels + value_channels)
            }
            _ => 0,
        }
    }
}
