//! The rules for feature maps, which add nodes to the graph.

use std::ops::Range;
use std::rc::Rc;

use super::node_context::{
    MALFORMED, NodeContext, RuleResult, UNSUPPORTED_PATTERN, reject, require,
};
use super::value::{SymbolicValue, Value};
use super::{anchor_tensor, attention};
use crate::graph::{Conv, Node, NodeId, Op};
use crate::limits::{self, MAX_CHANNELS};
use crate::tensor::{InputSize, InputTensor};

/// The nodes imported so far, and the input size that the export's shapes refer to.
pub struct GraphBuilder {
    pub nodes: Vec<Node>,
    pub size: InputSize,
}

impl GraphBuilder {
    pub fn new(size: InputSize) -> Self {
        let channels = InputTensor::CHANNELS;
        Self { nodes: vec![Node { op: Op::Input, inputs: Vec::new(), channels, stride: 1 }], size }
    }

    pub fn push(&mut self, op: Op, inputs: &[NodeId], channels: usize) -> RuleResult<NodeId> {
        let stride = self.nodes[inputs[0]].stride;
        let stride = match &op {
            Op::Conv(conv) => stride * conv.stride,
            Op::Upsample => stride / 2,
            _ => stride,
        };
        require(stride >= 1, "its result is larger than the input")?;
        let is_aligned = stride <= InputSize::ALIGNMENT;
        require(is_aligned, "its result has a stride above 32, as in a P6 network")?;
        require((1..=MAX_CHANNELS).contains(&channels), "its result has too many channels")?;
        require(self.nodes.len() < limits::MAX_OPERATIONS, "the graph has too many operations")?;
        self.nodes.push(Node { op, inputs: inputs.to_vec(), channels, stride });
        Ok(self.nodes.len() - 1)
    }

    fn add_node(&mut self, op: Op, inputs: &[NodeId], channels: usize) -> RuleResult {
        let id = self.push(op, inputs, channels)?;
        Ok(self.get_value(id))
    }

    /// A node's result as ONNX holds it.
    pub fn get_value(&self, id: NodeId) -> Value {
        let Node { channels, stride, .. } = self.nodes[id];
        let shape = [1, channels, self.size.height() / stride, self.size.width() / stride];
        Value::new(shape, SymbolicValue::FeatureMap(id))
    }

    /// The number of pixels in a node's result.
    pub fn count_pixels(&self, id: NodeId) -> usize {
        self.size.width() * self.size.height() / self.nodes[id].stride.pow(2)
    }

    /// The node whose result `value` is, in that result's own shape.
    pub fn resolve_node(&mut self, value: &Value) -> RuleResult<NodeId> {
        let id = match &value.symbol {
            SymbolicValue::FeatureMap(id) => *id,
            SymbolicValue::QkvSlice(part) => attention::to_feature_map(self, part)?,
            SymbolicValue::Sigmoid(_) => {
                return reject("it reads a Sigmoid that is not part of a SiLU");
            }
            _ => return reject(UNSUPPORTED_PATTERN),
        };
        require(value.shape == self.get_value(id).shape, "it reads a reshaped feature map")?;
        Ok(id)
    }

    pub fn import_conv(&mut self, context: &NodeContext) -> RuleResult {
        // Attributes are checked first, so that they are reported even after an unsupported
        // operator.
        let weights = context.get_operand(1)?;
        let [outputs, inputs, kernel, columns] = weights.shape[..] else {
            return reject("it is not two-dimensional");
        };
        if kernel != columns || !matches!(kernel, 1 | 3) {
            return reject(format!("its kernel is {kernel}x{columns}, not 1x1 or 3x3"));
        }
        require((1..=MAX_CHANNELS).contains(&outputs), "its result has too many channels")?;
        let stride = get_window_stride(context, kernel)?;
        let groups = context.get_int("group", 1);
        let depthwise = groups != 1;
        require(!depthwise || (groups == outputs as i64 && inputs == 1), "it is grouped")?;
        let weights = into_constant_values(weights)?;
        let bias = context.get_optional_operand(2)?;
        let bias = bias.map_or_else(|| Ok(vec![0.0; outputs]), into_constant_values)?;
        require(bias.len() == outputs, MALFORMED)?;
        let conv = Conv { kernel, stride, depthwise, weights, bias };

        let source = context.get_operand(0)?;
        if let SymbolicValue::AnchorTensor(_) = source.symbol {
            return anchor_tensor::import_expectation(context, &source, &conv);
        }
        let source = self.resolve_node(&source)?;
        let channels = if depthwise { outputs } else { inputs };
        require(self.nodes[source].channels == channels, MALFORMED)?;
        self.add_node(Op::Conv(conv), &[source], outputs)
    }

    pub fn import_max_pool(&mut self, context: &NodeContext) -> RuleResult {
        let kernel = match *context.get_ints("kernel_shape", &[]) {
            [rows, columns] if rows == columns && rows % 2 == 1 => rows as usize,
            _ => return reject("its window is not a square with an odd side"),
        };
        require(kernel <= limits::MAX_POOL_KERNEL, "its window is too large")?;
        require(get_window_stride(context, kernel)? == 1, "its stride is not 1")?;
        let source = self.resolve_node(&context.get_operand(0)?)?;
        self.add_node(Op::MaxPool { kernel }, &[source], self.nodes[source].channels)
    }

    pub fn import_resize(&mut self, context: &NodeContext) -> RuleResult {
        require(context.get_string("mode", "nearest") == "nearest", "it interpolates")?;
        // The combinations under which doubling takes output pixel `i` from input pixel `i / 2`.
        let repeats = matches!(
            (
                context.get_string("coordinate_transformation_mode", "half_pixel"),
                context.get_string("nearest_mode", "round_prefer_floor"),
            ),
            ("asymmetric", "floor" | "round_prefer_floor")
                | ("half_pixel" | "pytorch_half_pixel", "round_prefer_floor" | "round_prefer_ceil")
        );
        require(repeats && context.get_attribute("axes").is_none(), "it shifts the feature map")?;
        let source = self.resolve_node(&context.get_operand(0)?)?;
        let result = self.add_node(Op::Upsample, &[source], self.nodes[source].channels)?;
        let doubles = match context.get_int_operand(3)? {
            sizes if sizes.is_empty() => {
                into_constant_values(context.get_operand(2)?)? == [1.0, 1.0, 2.0, 2.0]
            }
            sizes => sizes.iter().map(|&size| size as usize).eq(result.shape.iter().copied()),
        };
        require(doubles, "it does not double the width and height")?;
        Ok(result)
    }

    pub fn import_arithmetic(&mut self, kind: &str, a: &Value, b: &Value) -> RuleResult {
        require(a.shape == b.shape, "its operands are not feature maps of one shape")?;
        match (kind, &a.symbol, &b.symbol) {
            ("Mul", &SymbolicValue::FeatureMap(map), &SymbolicValue::Sigmoid(sigmoid_input))
            | ("Mul", &SymbolicValue::Sigmoid(sigmoid_input), &SymbolicValue::FeatureMap(map))
                if map == sigmoid_input =>
            {
                let silu = self.push(Op::Silu, &[map], self.nodes[map].channels)?;
                Ok(Value::new(a.shape.clone(), SymbolicValue::FeatureMap(silu)))
            }
            ("Mul", ..) => reject("it multiplies feature maps, and is not a SiLU"),
            ("Add", ..) => {
                let inputs = [self.resolve_node(a)?, self.resolve_node(b)?];
                self.add_node(Op::Add, &inputs, a.shape[1])
            }
            _ => reject(UNSUPPORTED_PATTERN),
        }
    }

    /// Joins operands whose shapes differ only along `axis`.
    pub fn import_concat(&mut self, operands: &[Value], axis: usize) -> RuleResult {
        require(axis == 1, "it concatenates feature maps along a spatial axis")?;
        let inputs =
            operands.iter().map(|map| self.resolve_node(map)).collect::<RuleResult<Vec<_>>>()?;
        self.add_node(Op::Concat, &inputs, operands.iter().map(|map| map.shape[1]).sum())
    }

    pub fn import_slice(&mut self, map: &Value, channels: &Range<usize>) -> RuleResult {
        let source = self.resolve_node(map)?;
        self.add_node(Op::Slice { start: channels.start }, &[source], channels.len())
    }
}

fn into_constant_values(value: Value) -> RuleResult<Vec<f32>> {
    match value.symbol {
        SymbolicValue::Constant(constant) => Ok(Rc::unwrap_or_clone(constant.values)),
        _ => reject("its weights are not constant"),
    }
}

/// The stride of a centered, undilated window.
fn get_window_stride(context: &NodeContext, kernel: usize) -> RuleResult<usize> {
    require(context.get_ints("dilations", &[1, 1]) == [1, 1], "it is dilated")?;
    let centered = context.get_ints("pads", &[0; 4]) == [kernel as i64 / 2; 4];
    let is_explicit = context.get_string("auto_pad", "NOTSET") == "NOTSET";
    require(centered && is_explicit, "its padding is not centered")?;
    match context.get_ints("strides", &[1, 1]) {
        [1, 1] => Ok(1),
        [2, 2] => Ok(2),
        _ => reject("its stride is not 1 or 2"),
    }
}
