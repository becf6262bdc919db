//! Lowers a convolution to layers.

use super::{Channel, Filter, Lowering};
use crate::graph::{Conv, NodeId, Op};
use crate::program::{ConvAlgorithm, Layer, LayerId, Operation, SparseMask, TensorLayout};
use crate::tensor::InputTensor;

impl<'g> Lowering<'g> {
    /// Returns the last layer, which has no activation yet.
    pub(super) fn lower_convolution(
        &mut self,
        input: &[Channel],
        filter: Filter<'g>,
        sparse_mask: Option<SparseMask>,
    ) -> LayerId {
        let numbered: Vec<_> = input.iter().copied().enumerate().collect();
        let layer = if filter.depthwise {
            let (operation, inputs) =
                (Operation::Depthwise { stride: filter.stride }, self.align_channels(input));
            let stride = self.get_stride(input) * filter.stride;
            self.push(Layer::new(operation, inputs, input.len(), stride), Some(filter))
        } else if filter.is_pointwise() {
            self.lower_pointwise(numbered, filter)
        } else if filter.stride == 2 && input == self.get_channels(0) {
            self.lower_stem(filter)
        } else {
            let algorithm = ConvAlgorithm { stride: filter.stride, outputs: 1 };
            self.push_dense_layer(Operation::Conv3x3(algorithm), &numbered, filter)
        };
        self.pending[layer].layer.sparse_mask = sparse_mask;
        layer
    }

    /// Lowers, as one layer, all 1×1 convolutions with SiLU that read the same node as `first`.
    pub(super) fn merge_siblings(&mut self, first: NodeId, conv: &'g Conv) -> bool {
        let graph = self.graph;
        let source = graph.nodes[first].inputs[0];
        let with_silu = |&id: &NodeId| {
            let (Op::Conv(conv), &[silu]) = (&graph.nodes[id].op, self.consumers[id].as_slice())
            else {
                return None;
            };
            let filter = Filter::from_conv(conv);
            let is_mergeable =
                filter.is_pointwise() && conv.bias.len().is_multiple_of(self.target.lanes);
            let only_activated = graph.nodes[silu].op == Op::Silu && self.has_one_consumer(id);
            (is_mergeable && only_activated).then_some((id, silu, filter))
        };
        let siblings: Vec<_> = self.consumers[source].iter().filter_map(with_silu).collect();
        if siblings.len() < 2 || siblings[0].0 != first {
            return false;
        }
        let mut merged = Filter::from_conv(conv);
        for (_, _, filter) in &siblings[1..] {
            merged.rows.extend_from_slice(&filter.rows);
            merged.bias.extend_from_slice(&filter.bias);
        }
        let layer = self.lower_convolution(&self.values[source].clone(), merged, None);
        self.pending[layer].layer.silu = true;
        let mut channels = self.get_channels(layer).into_iter();
        for (id, silu, filter) in siblings {
            self.values[silu] = channels.by_ref().take(filter.bias.len()).collect();
            self.values[id] = self.values[silu].clone();
        }
        true
    }

    /// A 1×1 convolution commutes with upsampling, so upsampled inputs cost a quarter.
    fn lower_pointwise(&mut self, input: Vec<(usize, Channel)>, filter: Filter<'g>) -> LayerId {
        let stride = self.get_stride(&[input[0].1]);
        let (mut coarse, mut fine) = (Vec::new(), Vec::new());
        for (position, channel) in input {
            match self.find_upsample_source(channel) {
                Some(original) => coarse.push((position, original)),
                None => fine.push((position, channel)),
            }
        }
        if coarse.is_empty() {
            return self.push_dense_layer(Operation::Pointwise, &fine, filter);
        }
        let channels = filter.bias.len();
        let mut sum = Layer::new(Operation::Identity, Vec::new(), channels, stride);
        let mut unbiased = filter.clone();
        unbiased.bias.fill(0.0);
        let coarse = self.push_dense_layer(Operation::Pointwise, &coarse, filter);
        sum.addend = Some(self.get_full_slice(coarse));
        if !fine.is_empty() {
            let projected = self.push_dense_layer(Operation::Pointwise, &fine, unbiased);
            // Partial sums stay in floating point, at twice the size of a quantized input.
            if channels * if self.is_quantized { 2 } else { 1 } >= fine.len() {
                self.pending[projected].layer.addend = sum.addend;
                return projected;
            }
            // The fine inputs are a skip connection, which takes less memory once projected.
            self.pending[projected].eager = true;
            sum.inputs = vec![self.get_full_slice(projected)];
        }
        self.push(sum, None)
    }

    fn find_upsample_source(&self, channel: Channel) -> Option<Channel> {
        let layer = &self.pending[channel.layer].layer;
        let source = layer.addend.as_ref()?;
        let index = source.blocks.start * self.target.lanes + channel.index;
        let only_upsamples = layer.inputs.is_empty() && !layer.silu && layer.residual.is_none();
        only_upsamples.then_some(Channel { layer: source.layer, index })
    }

    fn lower_stem(&mut self, mut filter: Filter<'g>) -> LayerId {
        let pixels = Layer::new(Operation::ConvertInput, Vec::new(), InputTensor::CHANNELS, 1);
        let pixels = self.push(Layer { layout: TensorLayout::Pixels, ..pixels }, None);
        filter.lanes = (0..InputTensor::CHANNELS).map(|channel| (channel, channel)).collect();
        let stem =
            Layer::new(Operation::Stem, vec![self.get_full_slice(pixels)], filter.bias.len(), 2);
        self.push(stem, Some(filter))
    }

    /// Switches each eligible 3×3 convolution to Winograd, and adds its input transform layer.
    pub(super) fn apply_winograd(&mut self) {
        for id in 0..self.pending.len() {
            let layer = &self.pending[id].layer;
            let Operation::Conv3x3(ConvAlgorithm { stride, .. }) = layer.operation else {
                continue;
            };
            // The transform mixes adjacent pixels. A sparse mask leaves some of those unwritten,
            // and the transformed values exceed the range of int8.
            let input = self.pending[layer.inputs[0].layer].layer.layout;
            if layer.sparse_mask.is_some() || input == TensorLayout::Quantized {
                continue;
            }
            // With so few channels the transforms cost what they save, and planes take cache space.
            let (blocks, lanes) = (layer.input_block_count(), self.target.lanes);
            if stride == 1 && blocks == 1 && 2 * layer.channels <= lanes {
                continue;
            }
            let algorithm = ConvAlgorithm { stride, outputs: ConvAlgorithm::OUTPUTS };
            let (inputs, stride) = (layer.inputs.clone(), layer.stride / stride);
            let transform =
                Layer::new(Operation::WinogradTransform, inputs, blocks * lanes, stride);
            let transform =
                self.push(Layer { layout: TensorLayout::Planes(algorithm), ..transform }, None);
            self.pending[id].layer.inputs = vec![self.get_full_slice(transform)];
            self.pending[id].layer.operation = Operation::Conv3x3(algorithm);
        }
    }

    /// One layer that applies `filter` to the given inputs of its rows.
    fn push_dense_layer(
        &mut self,
        operation: Operation,
        input: &[(usize, Channel)],
        mut filter: Filter<'g>,
    ) -> LayerId {
        let (positions, channels): (Vec<_>, Vec<_>) = input.iter().copied().unzip();
        let (slices, lanes) = self.find_covering_slices(&channels);
        filter.lanes = positions.into_iter().zip(lanes).collect();
        let stride = self.get_stride(&channels) * filter.stride;
        self.push(Layer::new(operation, slices, filter.bias.len(), stride), Some(filter))
    }
}
