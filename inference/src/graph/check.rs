//! Invariants that every graph must satisfy before compilation, from either file format.

use half::f16;

use super::{Graph, Node, NodeId, Op};
use crate::limits;
use crate::tensor::{InputSize, InputTensor};

/// A graph that breaks a rule of [`crate::graph`] or a limit.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidGraph {
    /// A node is invalid.
    #[error("node {0} {1}")]
    Node(NodeId, &'static str),
    /// The head is invalid.
    #[error("its head {0}")]
    Head(&'static str),
    /// A count exceeds its limit.
    #[error("it has {count} {quantity}, and the limit is {limit}")]
    Limit {
        /// What was counted.
        quantity: &'static str,
        /// The actual count.
        count: usize,
        /// The maximum count.
        limit: usize,
    },
}

impl Graph {
    /// Checks operands, shapes, weights and limits. A graph that passes can be evaluated at any
    /// [`InputSize`] without an index going out of range.
    pub fn validate(&self) -> Result<(), InvalidGraph> {
        check_limit("operations", self.nodes.len(), limits::MAX_OPERATIONS)?;
        for (id, node) in self.nodes.iter().enumerate() {
            check_limit("channels in one feature map", node.channels, limits::MAX_CHANNELS)?;
            validate_node(node, &self.nodes[..id])
                .map_err(|error| InvalidGraph::Node(id, error))?;
        }
        let channels = self.nodes.iter().map(|node| node.channels).sum();
        check_limit("channels in all its feature maps", channels, limits::MAX_TOTAL_CHANNELS)?;
        let head = &self.head;
        check_limit("levels", head.levels.len(), limits::MAX_LEVELS)?;
        check_limit("bins for each side of a box", head.bins, limits::MAX_BINS)?;
        check_limit("detections per image", head.max_detections, limits::MAX_DETECTIONS)?;
        self.validate_head().map_err(InvalidGraph::Head)?;
        check_limit("classes", self.class_count(), limits::MAX_CLASSES)
    }

    fn validate_head(&self) -> Result<(), &'static str> {
        let head = &self.head;
        let is_empty = head.levels.is_empty() || head.max_detections == 0;
        ensure(!is_empty, "has no levels, or a max_detections of 0")?;
        let mut previous_stride = 0;
        for level in &head.levels {
            let get_node =
                |id: NodeId| self.nodes.get(id).ok_or("reads a node that does not exist");
            let (boxes, classes) = (get_node(level.boxes)?, get_node(level.classes)?);
            ensure(boxes.channels == 4 * head.bins, "has the wrong number of box channels")?;
            ensure(classes.channels == self.class_count(), "has levels with different classes")?;
            ensure(boxes.stride == classes.stride, "pairs maps of different strides")?;
            let is_ascending = boxes.stride > previous_stride;
            ensure(is_ascending, "has levels that are not in ascending order of stride")?;
            previous_stride = boxes.stride;
        }
        Ok(())
    }
}

fn check_limit(quantity: &'static str, count: usize, limit: usize) -> Result<(), InvalidGraph> {
    if count <= limit { Ok(()) } else { Err(InvalidGraph::Limit { quantity, count, limit }) }
}

fn ensure(condition: bool, error: &'static str) -> Result<(), &'static str> {
    if condition { Ok(()) } else { Err(error) }
}

fn validate_node(node: &Node, predecessors: &[Node]) -> Result<(), &'static str> {
    let is_input = node.op == Op::Input;
    ensure(is_input == predecessors.is_empty(), "violates the rule that only node 0 is the input")?;
    let operands: Option<Vec<&Node>> = node.inputs.iter().map(|&id| predecessors.get(id)).collect();
    let operands = operands.ok_or("reads a node that does not come before it")?;
    let strides_match = operands.iter().all(|operand| operand.stride == operands[0].stride);
    ensure(strides_match, "reads maps of different strides")?;

    let (channels, stride) = match (&node.op, &operands[..]) {
        (Op::Input, []) => (InputTensor::CHANNELS, 1),
        (Op::Conv(conv), [source]) => {
            let is_supported = matches!((conv.kernel, conv.stride), (1 | 3, 1 | 2));
            ensure(is_supported, "has an unsupported kernel or stride")?;
            let inputs = if conv.depthwise { 1 } else { source.channels };
            let count = node.channels * inputs * conv.kernel * conv.kernel;
            let is_complete = conv.weights.len() == count && conv.bias.len() == node.channels;
            ensure(is_complete, "has the wrong number of weights")?;
            let is_valid = fits_fp16(&conv.weights) && fits_fp16(&conv.bias);
            ensure(is_valid, "has weights that are not numbers, or too large for 16 bits")?;
            let channels = if conv.depthwise { source.channels } else { node.channels };
            (channels, source.stride * conv.stride)
        }
        (Op::Silu, [source]) => (source.channels, source.stride),
        (Op::Add, [a, b]) if a.channels == b.channels => (a.channels, a.stride),
        (Op::Concat, [first, ..]) => (operands.iter().map(|map| map.channels).sum(), first.stride),
        (Op::Slice { start }, [source]) => {
            (source.channels.saturating_sub(*start).min(node.channels), source.stride)
        }
        (Op::MaxPool { kernel }, [source]) => {
            let is_supported = kernel % 2 == 1 && *kernel <= limits::MAX_POOL_KERNEL;
            ensure(is_supported, "has an unsupported window")?;
            (source.channels, source.stride)
        }
        (Op::Upsample, [source]) => (source.channels, source.stride / 2),
        (Op::Attention(attention), [qkv]) => {
            let counts = [attention.heads, attention.key_channels, attention.value_channels];
            let [heads, keys, values] = counts;
            let is_valid = counts.iter().all(|count| (1..=limits::MAX_CHANNELS).contains(count))
                && heads * (2 * keys + values) == qkv.channels
                && attention.scale.is_normal()
                && attention.scale > 0.0;
            ensure(is_valid, "has attention parameters that do not match its operand")?;
            (heads * values, qkv.stride)
        }
        _ => return Err("has the wrong operands"),
    };
    ensure(node.channels == channels && channels > 0, "has the wrong number of channels")?;
    let is_valid = node.stride == stride && (1..=InputSize::ALIGNMENT).contains(&stride);
    ensure(is_valid, "has the wrong stride")
}

fn fits_fp16(numbers: &[f32]) -> bool {
    // With no early exit, the loop vectorizes.
    numbers.iter().fold(true, |all, number| all & (number.abs() <= f16::MAX.to_f32_const()))
}
