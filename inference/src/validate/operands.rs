//! Checks that each layer's operands have the layout, size and blocks that its kernel assumes.

use super::{Result, ValidationError, ensure};
use crate::program::TensorLayout::{self, *};
use crate::program::{ChannelSlice, ConvAlgorithm, Layer, LayerId, Operation, Program};

pub fn check_operands(program: &Program) -> Result {
    (0..program.layers.len())
        .try_for_each(|id| ensure(are_operands_valid(program, id), ValidationError::Operands(id)))
}

fn are_operands_valid(program: &Program, id: LayerId) -> bool {
    let (layer, lanes) = (&program.layers[id], program.target.lanes);
    if layer.sources().any(|source| source >= id) {
        return false;
    }
    let matches_slice = |slice: &ChannelSlice, layout: TensorLayout, stride: usize| {
        let source = &program.layers[slice.layer];
        let inside =
            !slice.blocks.is_empty() && slice.blocks.end <= program.block_count(slice.layer);
        inside && source.layout == layout && source.stride == stride
    };
    let reads = |layout, step: usize| {
        layer.inputs.iter().all(|input| matches_slice(input, layout, layer.stride / step))
    };
    let reads_one = |layout, step| layer.inputs.len() == 1 && reads(layout, step);
    let (inputs, outputs) = (layer.input_block_count(), program.block_count(id));
    let is_map = matches!(layer.layout, Stored | Quantized);
    let reads_maps = |step| reads(Stored, step) || reads(Quantized, step);
    let is_plain = !layer.silu && layer.residual.is_none();
    let is_dense = inputs > 0 && (is_map || (layer.layout == Wide && is_plain));

    let is_operation_valid = match layer.operation {
        Operation::ConvertInput => {
            matches!(layer.layout, Pixels | Stored) && (inputs, layer.stride) == (0, 1)
        }
        Operation::Stem => is_map && reads_one(Pixels, 2),
        Operation::Pointwise => is_dense && reads_maps(1),
        Operation::WinogradTransform => {
            matches!(layer.layout, Planes(algorithm) if algorithm.outputs == ConvAlgorithm::OUTPUTS)
                && inputs == outputs
                && reads(Stored, 1)
        }
        Operation::Conv3x3(algorithm) if algorithm.is_direct() => {
            let reads_floats = algorithm.stride == 1 && reads(Stored, 1);
            is_dense && (reads_floats || reads(Quantized, algorithm.stride))
        }
        Operation::Conv3x3(algorithm) => {
            is_map
                && layer.addend.is_none()
                && reads_one(Planes(algorithm), algorithm.stride)
                && inputs == program.block_count(layer.inputs[0].layer)
        }
        Operation::Depthwise { stride } => is_map && inputs == outputs && reads_maps(stride),
        Operation::MaxPool { .. } => is_map && inputs == outputs && reads_maps(1),
        Operation::Identity => {
            (is_map || layer.layout == Wide) && (inputs == 0 || inputs == outputs) && reads_maps(1)
        }
        Operation::Attention(shape) => {
            let (keys, values) = (shape.key_channels, shape.value_channels);
            is_map
                && reads_one(Stored, 1)
                && (keys % lanes, values % lanes) == (0, 0)
                && (inputs * lanes, outputs * lanes)
                    == (shape.heads * (2 * keys + values), shape.heads * values)
        }
        Operation::Screen | Operation::Select { .. } => layer.layout == Mask && reads_one(Wide, 1),
        Operation::Decode { bins } => {
            layer.layout == Distances && reads_one(Wide, 1) && inputs * lanes >= 4 * bins
        }
    };
    let adds = |slice: &Option<ChannelSlice>, layout, stride| {
        slice
            .as_ref()
            .is_none_or(|term| matches_slice(term, layout, stride) && term.blocks.len() == outputs)
    };
    let adds_residual = |layout| adds(&layer.residual, layout, layer.stride);
    is_operation_valid
        && (layer.layout != Quantized || program.target.supports_int8)
        && adds(&layer.addend, Stored, 2 * layer.stride)
        && (adds_residual(Stored) || adds_residual(Quantized))
        && is_sparse_mask_valid(program, layer)
        && layer.sources().all(|source| covers_consumer(&program.layers[source], layer))
}

/// A sparse layer writes only some pixels, which must include all that its consumer reads.
/// A mask is always complete, because the executor clears it first.
fn covers_consumer(source: &Layer, reader: &Layer) -> bool {
    let radius = usize::from(matches!(reader.operation, Operation::Conv3x3(_)));
    source.layout == Mask
        || source.sparse_mask.is_none_or(|written| {
            reader.sparse_mask.is_some_and(|read| {
                read.mask == written.mask && read.radius + radius <= written.radius
            })
        })
}

fn is_sparse_mask_valid(program: &Program, layer: &Layer) -> bool {
    let Some(sparse_mask) = layer.sparse_mask else { return true };
    let takes_any_columns = match layer.operation {
        Operation::Conv3x3(algorithm) => algorithm.is_direct() && algorithm.stride == 1,
        Operation::Pointwise
        | Operation::Identity
        | Operation::Select { .. }
        | Operation::Decode { .. } => true,
        _ => false,
    };
    let mask = &program.layers[sparse_mask.mask];
    takes_any_columns && mask.layout == Mask && mask.stride == layer.stride
}
