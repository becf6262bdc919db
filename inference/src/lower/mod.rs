//! Lowers a graph to layers, with operator fusion and as few stored tensors as possible.
//!
//! Each node becomes a list of [`Channel`]s, each an index into some layer's result. Split and
//! concat only rearrange such lists. Dead layers, such as most upsamples, are eliminated last.

mod convolution;
mod filter;
mod head;
mod order;
mod quantize;
mod screening;
mod weight_quantizer;

pub use filter::Filter;
pub use quantize::QuantParams;
pub use weight_quantizer::{QuantizedChannel, WeightQuantizer};

use crate::calibration::Calibration;
use crate::graph::{Attention, Graph, NodeId, Op};
use crate::program::{ChannelSlice, Layer, LayerId, Operation, Program, SparseMask, Target};

/// A program with the weights that belong to it.
pub struct Lowered<'g> {
    pub program: Program,
    /// One for each layer.
    pub weights: Vec<LayerWeights<'g>>,
    /// The layer that holds each level's box distances.
    pub distances: Vec<LayerId>,
}

/// The weights and quantization parameters of one layer.
#[derive(Default)]
pub struct LayerWeights<'g> {
    pub filter: Option<Filter<'g>>,
    /// One for each lane of its inputs, if they are quantized.
    pub input_quant_params: Vec<QuantParams>,
    /// The same for its residual.
    pub residual_quant_params: Vec<QuantParams>,
    /// The same for its result.
    pub output_quant_params: Vec<QuantParams>,
    /// For each output, the maximum calibrated magnitude over all operations fused into the layer.
    pub max_magnitudes: Vec<f32>,
}

/// Lowers a validated graph. With `classes`, the head scores only those, in that order. With
/// `calibration`, convolutions run in int8.
pub fn lower_graph<'g>(
    graph: &'g Graph,
    target: Target,
    classes: Option<&[usize]>,
    calibration: Option<&Calibration>,
) -> Lowered<'g> {
    let mut lowering = Lowering::new(graph, target, calibration.is_some());
    let branches = lowering.find_box_branches();
    for node in 0..graph.nodes.len() {
        if !branches.iter().flatten().any(|&is_sparse| is_sparse == node) {
            lowering.lower_node(node, None);
        }
    }
    let levels = branches.iter().enumerate();
    let distances: Vec<_> =
        levels.map(|(level, branch)| lowering.lower_level(level, branch, classes)).collect();
    if let Some(calibration) = calibration {
        lowering.quantize(calibration, &order::sort_depth_first(&lowering.pending, &distances));
    }
    lowering.apply_winograd();
    order::schedule_layers(lowering.pending, &distances, target)
}

/// Where one channel of a node is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Channel {
    layer: LayerId,
    index: usize,
}

/// A layer that later nodes may still be fused into.
struct PendingLayer<'g> {
    layer: Layer,
    weights: LayerWeights<'g>,
    /// Whether to run it as soon as no other layer needs its inputs, because that frees a larger map.
    eager: bool,
}

struct Lowering<'g> {
    graph: &'g Graph,
    target: Target,
    is_quantized: bool,
    /// The nodes that read each node.
    consumers: Vec<Vec<NodeId>>,
    /// The channels of each node lowered so far.
    values: Vec<Vec<Channel>>,
    /// For each node, the layer that computes it and nothing else.
    producers: Vec<Option<LayerId>>,
    pending: Vec<PendingLayer<'g>>,
}

impl<'g> Lowering<'g> {
    fn new(graph: &'g Graph, target: Target, is_quantized: bool) -> Self {
        let count = graph.nodes.len();
        let mut consumers = vec![Vec::new(); count];
        for (id, node) in graph.nodes.iter().enumerate() {
            node.inputs.iter().for_each(|&input| consumers[input].push(id));
        }
        let (values, producers) = (vec![Vec::new(); count], vec![None; count]);
        Self { graph, target, is_quantized, consumers, values, producers, pending: Vec::new() }
    }

    fn lower_node(&mut self, id: NodeId, sparse_mask: Option<SparseMask>) {
        if !self.values[id].is_empty() {
            return;
        }
        let node = &self.graph.nodes[id];
        let operand = node.inputs.first().map_or(Vec::new(), |&input| self.values[input].clone());
        let create_layer =
            |operation, inputs| Layer::new(operation, inputs, node.channels, node.stride);
        let layer = match &node.op {
            Op::Concat => {
                let parts = node.inputs.iter().map(|&input| self.values[input].as_slice());
                return self.values[id] = parts.collect::<Vec<_>>().concat();
            }
            Op::Slice { start } => {
                return self.values[id] = operand[*start..][..node.channels].to_vec();
            }
            Op::Attention(attention) => {
                return self.values[id] = self.lower_attention(&operand, *attention);
            }
            Op::Conv(conv) if sparse_mask.is_none() && self.merge_siblings(id, conv) => return,
            Op::Conv(conv) => {
                self.lower_convolution(&operand, Filter::from_conv(conv), sparse_mask)
            }
            Op::Input => self.push(create_layer(Operation::ConvertInput, Vec::new()), None),
            Op::Silu => {
                let fusable = self.find_fusable_layer(node.inputs[0]);
                let fusable = fusable.filter(|&layer| !self.pending[layer].layer.silu);
                let layer = fusable.unwrap_or_else(|| self.push_copy(&operand));
                self.pending[layer].layer.silu = true;
                layer
            }
            Op::Add => self.lower_add(node.inputs[0], node.inputs[1]),
            Op::MaxPool { kernel } => {
                let inputs = self.align_channels(&operand);
                self.push(create_layer(Operation::MaxPool { radius: kernel / 2 }, inputs), None)
            }
            Op::Upsample => {
                let addend = Some(self.make_contiguous(&operand));
                self.push(Layer { addend, ..create_layer(Operation::Identity, Vec::new()) }, None)
            }
        };
        self.values[id] = self.get_channels(layer);
        self.producers[id] = (node.op != Op::Input).then_some(layer);
    }

    /// Whether one operand of one node is all that reads `node`.
    fn has_one_consumer(&self, node: NodeId) -> bool {
        self.consumers[node].len() + self.count_head_uses(node) == 1
    }

    fn count_head_uses(&self, node: NodeId) -> usize {
        let maps = self.graph.head.levels.iter().flat_map(|level| [level.boxes, level.classes]);
        maps.filter(|&map| map == node).count()
    }

    /// The layer of `node`, if its only reader can still be fused into it.
    fn find_fusable_layer(&self, node: NodeId) -> Option<LayerId> {
        let layer = self.producers[node].filter(|_| self.has_one_consumer(node))?;
        self.pending[layer].layer.residual.is_none().then_some(layer)
    }

    fn lower_add(&mut self, first: NodeId, second: NodeId) -> LayerId {
        let (layer, other) = match (self.find_fusable_layer(first), self.find_fusable_layer(second))
        {
            (_, Some(layer)) => (layer, first),
            (Some(layer), None) => (layer, second),
            (None, None) => (self.push_copy(&self.values[first].clone()), second),
        };
        let residual = self.make_contiguous(&self.values[other].clone());
        self.pending[layer].layer.residual = Some(residual);
        layer
    }

    fn lower_attention(&mut self, operand: &[Channel], shape: Attention) -> Vec<Channel> {
        let padded = Attention {
            key_channels: shape.key_channels.next_multiple_of(self.target.lanes),
            value_channels: shape.value_channels.next_multiple_of(self.target.lanes),
            ..shape
        };
        let input = if padded == shape {
            self.make_contiguous(operand)
        } else {
            let key = (shape.key_channels, padded.key_channels);
            let parts = [key, key, (shape.value_channels, padded.value_channels)];
            let mut indices = Vec::new();
            let mut next = 0..;
            for (real, padded_count) in parts.into_iter().cycle().take(3 * shape.heads) {
                let get_index = |lane| if lane < real { next.next() } else { None };
                indices.extend((0..padded_count).map(get_index));
            }
            let layer =
                self.lower_convolution(operand, Filter::from_channel_indices(indices), None);
            self.get_full_slice(layer)
        };
        let (channels, stride) = (padded.heads * padded.value_channels, self.get_stride(operand));
        let layer = Layer::new(Operation::Attention(padded), vec![input], channels, stride);
        let layer = self.push(layer, None);
        let is_unpadded =
            |channel: &Channel| channel.index % padded.value_channels < shape.value_channels;
        self.get_channels(layer).into_iter().filter(is_unpadded).collect()
    }

    fn push(&mut self, layer: Layer, filter: Option<Filter<'g>>) -> LayerId {
        let weights = LayerWeights { filter, ..LayerWeights::default() };
        self.pending.push(PendingLayer { layer, weights, eager: false });
        self.pending.len() - 1
    }

    fn push_copy(&mut self, channels: &[Channel]) -> LayerId {
        let (inputs, stride) = (self.align_channels(channels), self.get_stride(channels));
        self.push(Layer::new(Operation::Identity, inputs, channels.len(), stride), None)
    }

    fn get_stride(&self, channels: &[Channel]) -> usize {
        self.pending[channels[0].layer].layer.stride
    }

    fn get_channels(&self, layer: LayerId) -> Vec<Channel> {
        (0..self.pending[layer].layer.channels).map(|index| Channel { layer, index }).collect()
    }

    fn get_full_slice(&self, layer: LayerId) -> ChannelSlice {
        let block_count = self.pending[layer].layer.channels.div_ceil(self.target.lanes);
        ChannelSlice { layer, blocks: 0..block_count }
    }

    /// The blocks that hold `channels`, and each channel's lane within those blocks in a row.
    fn find_covering_slices(&self, channels: &[Channel]) -> (Vec<ChannelSlice>, Vec<usize>) {
        let lanes = self.target.lanes;
        let (mut slices, mut blocks) = (Vec::<ChannelSlice>::new(), 0);
        let mut positions = Vec::with_capacity(channels.len());
        for &Channel { layer, index } in channels {
            let block = index / lanes;
            match slices.last_mut().filter(|last| last.layer == layer) {
                Some(last) if last.blocks.end == block + 1 => blocks -= 1,
                Some(last) if last.blocks.end == block => last.blocks.end += 1,
                _ => slices.push(ChannelSlice { layer, blocks: block..block + 1 }),
            }
            positions.push(blocks * lanes + index % lanes);
            blocks += 1;
        }
        (slices, positions)
    }

    /// `channels` with each in its own lane, regrouped by a convolution if they straddle blocks.
    fn align_channels(&mut self, channels: &[Channel]) -> Vec<ChannelSlice> {
        let (slices, positions) = self.find_covering_slices(channels);
        if positions.into_iter().eq(0..channels.len()) {
            return slices;
        }
        let filter = Filter::from_channel_indices((0..channels.len()).map(Some));
        let layer = self.lower_convolution(channels, filter, None);
        vec![self.get_full_slice(layer)]
    }

    /// As [`Self::align_channels`], as a single slice.
    fn make_contiguous(&mut self, channels: &[Channel]) -> ChannelSlice {
        if let [slice] = self.align_channels(channels).as_slice() {
            return slice.clone();
        }
        let layer = self.push_copy(channels);
        self.get_full_slice(layer)
    }
}
