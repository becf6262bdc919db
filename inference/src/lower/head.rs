//! Lowers the head, so that the box branch runs only around anchors whose class score passes.

use super::screening::create_bounding_filter;
use super::{Channel, Filter, Lowering};
use crate::graph::{NodeId, Op};
use crate::program::{Layer, LayerId, Operation, SparseMask, TensorLayout};

/// The logit of the lanes that pad the classes to a whole block. It is finite in fp16.
const PADDING_LOGIT: f32 = -60_000.0;

impl<'g> Lowering<'g> {
    /// For each level, the chain of nodes that only its boxes depend on, last first.
    pub(super) fn find_box_branches(&self) -> Vec<Vec<NodeId>> {
        let nodes = &self.graph.nodes;
        let is_private_conv = |id: NodeId| {
            let can_be_sparse =
                matches!(&nodes[id].op, Op::Conv(conv) if conv.stride == 1 && !conv.depthwise);
            can_be_sparse && self.has_one_consumer(id)
        };
        let is_in_branch = |&id: &NodeId| match nodes[id].op {
            Op::Silu => self.has_one_consumer(id) && is_private_conv(nodes[id].inputs[0]),
            _ => is_private_conv(id),
        };
        let branch = |last: NodeId| {
            let chain = std::iter::successors(Some(last), |&id| nodes[id].inputs.first().copied());
            chain.take_while(is_in_branch).collect()
        };
        self.graph.head.levels.iter().map(|level| branch(level.boxes)).collect()
    }

    /// Returns the layer that holds the level's box distances.
    pub(super) fn lower_level(
        &mut self,
        level: usize,
        branch: &[NodeId],
        classes: Option<&[usize]>,
    ) -> LayerId {
        let (head, nodes) = (&self.graph.head, &self.graph.nodes);
        let maps = head.levels[level];
        let stride = nodes[maps.classes].stride;

        let mut filter = self.get_last_filter(maps.classes);
        if let Some(classes) = classes {
            filter.keep_outputs(classes);
        }
        let screen = self.lower_screen(maps.classes, &filter);
        let padded = filter.bias.len().next_multiple_of(self.target.lanes);
        filter.rows.resize(padded, Default::default());
        filter.bias.resize(padded, PADDING_LOGIT);
        let logits = self.lower_wide_output(maps.classes, filter, screen);
        let mask = self.push_mask(Operation::Select { level }, logits, screen);

        let get_radius =
            |&id: &NodeId| if let Op::Conv(conv) = &nodes[id].op { conv.kernel / 2 } else { 0 };
        for (later, &id) in branch.iter().enumerate().rev() {
            let radius = branch[..later].iter().map(get_radius).sum();
            self.lower_node(id, Some(SparseMask { mask, radius }));
        }
        let sparse_mask = Some(SparseMask { mask, radius: 0 });
        let sides =
            self.lower_wide_output(maps.boxes, self.get_last_filter(maps.boxes), sparse_mask);
        let inputs = vec![self.get_full_slice(sides)];
        let decode = Layer::new(Operation::Decode { bins: head.bins }, inputs, 1, stride);
        self.push(Layer { layout: TensorLayout::Distances, sparse_mask, ..decode }, None)
    }

    /// Marks the anchors at which `logits`, the last filter of `node`, may reach the threshold, if
    /// that is cheaper than computing it everywhere.
    fn lower_screen(&mut self, node: NodeId, logits: &Filter) -> Option<SparseMask> {
        let input = self.get_last_input(node);
        let is_silu_result = |channel: &Channel| {
            let layer = &self.pending[channel.layer].layer;
            layer.silu && layer.residual.is_none()
        };
        if !input.iter().all(is_silu_result) {
            return None;
        }
        let filter = create_bounding_filter(logits, input.len(), self.target.lanes)?;
        let bounds = self.lower_wide_output(node, filter, None);
        Some(SparseMask { mask: self.push_mask(Operation::Screen, bounds, None), radius: 0 })
    }

    fn push_mask(
        &mut self,
        operation: Operation,
        logits: LayerId,
        sparse_mask: Option<SparseMask>,
    ) -> LayerId {
        let (inputs, stride) =
            (vec![self.get_full_slice(logits)], self.pending[logits].layer.stride);
        let layer = Layer::new(operation, inputs, 1, stride);
        self.push(Layer { layout: TensorLayout::Mask, sparse_mask, ..layer }, None)
    }

    /// The weights of `node` if it is a 1×1 convolution.
    fn get_pointwise_filter(&self, node: NodeId) -> Option<Filter<'g>> {
        let Op::Conv(conv) = &self.graph.nodes[node].op else { return None };
        Some(Filter::from_conv(conv)).filter(Filter::is_pointwise)
    }

    fn get_last_filter(&self, node: NodeId) -> Filter<'g> {
        let copy = || Filter::from_channel_indices((0..self.graph.nodes[node].channels).map(Some));
        self.get_pointwise_filter(node).unwrap_or_else(copy)
    }

    /// The channels that the [`Self::get_last_filter`] of `node` reads.
    fn get_last_input(&self, node: NodeId) -> &[Channel] {
        let is_recomputed = self.get_pointwise_filter(node).is_some();
        &self.values[if is_recomputed { self.graph.nodes[node].inputs[0] } else { node }]
    }

    /// Computes `node` by its [`Self::get_last_filter`], without rounding the result for storage.
    fn lower_wide_output(
        &mut self,
        node: NodeId,
        filter: Filter<'g>,
        sparse_mask: Option<SparseMask>,
    ) -> LayerId {
        let input = self.get_last_input(node).to_vec();
        let layer = self.lower_convolution(&input, filter, sparse_mask);
        self.pending[layer].layer.layout = TensorLayout::Wide;
        layer
    }
}
