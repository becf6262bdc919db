//! Visits the export's nodes in order, and dispatches each to the rule for its operands.

use std::cell::Cell;
use std::collections::HashMap;

use rten_onnx::onnx::{DataType, GraphProto};

use super::feature_maps::GraphBuilder;
use super::layout::{self, TensorView};
use super::node_context::{
    self, Binding, MALFORMED, NodeContext, RuleError, RuleResult, Scope, UNSUPPORTED_PATTERN,
    reject, require, require_pattern,
};
use super::value::{SymbolicValue, Value};
use super::{ImportError, OperatorReport, Support};
use super::{anchor_tensor, attention, constant, head, top_k};
use crate::graph::{Graph, Head, Level, Node, sort_topologically};
use crate::model::sanitize_name;
use crate::tensor::InputSize;

/// Elements that the import may compute beyond the file's weights. The anchors of the largest input
/// size take a third of this.
const SCRATCH_ELEMENTS: usize = 24_000_000;

pub fn interpret_graph(
    onnx: &GraphProto,
    input: &str,
    size: InputSize,
    opset: i64,
    file_bytes: usize,
) -> Result<(Graph, Vec<OperatorReport>), ImportError> {
    let mut builder = GraphBuilder::new(size);
    let stored = onnx.initializer.iter();
    let stored = stored.map(|t| (t.name.as_deref().unwrap_or_default(), Binding::Stored(t)));
    let element_budget = Cell::new(SCRATCH_ELEMENTS + file_bytes);
    let mut scope = Scope { bindings: stored.collect(), opset, element_budget };
    scope.bindings.insert(input, Binding::RuleResult(builder.get_value(0)));

    let mut operations = Vec::with_capacity(onnx.node.len() + 1);
    let mut use_counts = HashMap::<&str, usize>::new();
    for name in onnx.node.iter().flat_map(|node| &node.input) {
        *use_counts.entry(name).or_default() += 1;
    }
    for node in get_execution_order(onnx).into_iter().map(|index| &onnx.node[index]) {
        let context = NodeContext { node, scope: &scope };
        let results = import_node(&mut builder, &context).and_then(|results| {
            require_pattern(results.len() == node.output.len()).map(|()| results)
        });
        operations.push(create_report(context.op_type(), node.name.as_deref(), &results));
        let mut results = results.unwrap_or_default().into_iter();
        for name in &node.output {
            let binding = results.next().map_or(Binding::Blocked, Binding::RuleResult);
            scope.bindings.insert(name, binding);
        }
        // After its last use, a stored tensor's memory serves to decode the next one.
        for name in node.input.iter().map(String::as_str) {
            use_counts.entry(name).and_modify(|count| *count -= 1);
            if let (0, Some(Binding::Stored(tensor))) = (use_counts[name], scope.bindings.get(name))
            {
                tensor.raw_data.iter().for_each(|bytes| drop(bytes.take()));
            }
        }
    }

    let name = onnx.output.first().and_then(|output| output.name.as_deref());
    let head = require(onnx.output.len() == 1, "a detector has exactly one")
        .and_then(|()| scope.get_value(name.unwrap_or_default()))
        .and_then(|output| head::recognize_head(&builder, &output));
    operations.push(create_report("Output", name, &head));
    match head {
        Ok(head) if operations.iter().all(|op| op.support == Support::Supported) => {
            Ok((prune_graph(builder.nodes, head), operations))
        }
        _ => Err(ImportError::Unsupported(operations)),
    }
}

/// The file's order, sorted topologically: the fp16 converter appends its casts at the end.
fn get_execution_order(onnx: &GraphProto) -> Vec<usize> {
    let outputs = onnx.node.iter().enumerate();
    let producers: HashMap<&String, usize> = outputs
        .flat_map(|(index, node)| node.output.iter().map(move |name| (name, index)))
        .collect();
    sort_topologically(onnx.node.len(), 0..onnx.node.len(), |index| {
        onnx.node[index].input.iter().filter_map(|name| producers.get(name).copied())
    })
}

fn create_report<T>(kind: &str, name: Option<&str>, outcome: &RuleResult<T>) -> OperatorReport {
    let support = match outcome {
        Ok(_) => Support::Supported,
        Err(RuleError::Rejected(reason)) => Support::Unsupported(reason.clone()),
        Err(RuleError::Blocked) => Support::Unchecked,
    };
    let name = sanitize_name(name.unwrap_or_default());
    OperatorReport { kind: sanitize_name(kind), name, support }
}

/// The nodes that the head needs, depth first, so that every export of a network gives one graph.
fn prune_graph(nodes: Vec<Node>, mut head: Head) -> Graph {
    let roots = head.levels.iter().flat_map(|level| [level.boxes, level.classes]);
    let order = sort_topologically(nodes.len(), roots, |id| nodes[id].inputs.iter().copied());
    let mut renamed = vec![usize::MAX; nodes.len()];
    for (new, &old) in order.iter().enumerate() {
        renamed[old] = new;
    }
    let mut nodes: Vec<_> = nodes.into_iter().map(Some).collect();
    let mut nodes: Vec<Node> = order.iter().filter_map(|&old| nodes[old].take()).collect();
    let edges = nodes.iter_mut().flat_map(|node| &mut node.inputs);
    let head_inputs = head.levels.iter_mut().flat_map(|Level { boxes, classes }| [boxes, classes]);
    edges.chain(head_inputs).for_each(|id| *id = renamed[*id]);
    Graph { nodes, head }
}

fn import_node(builder: &mut GraphBuilder, context: &NodeContext) -> RuleResult<Vec<Value>> {
    let domain = context.node.domain.as_deref();
    require(node_context::is_standard(domain), "it is not a standard operator")?;
    let result = match context.op_type() {
        "Split" | "Slice" => return import_slice(builder, context),
        "TopK" => return top_k::import_top_k(context),
        "Identity" => context.get_operand(0),
        "Constant" | "ConstantOfShape" | "Range" | "Shape" => constant::import_generator(context),
        "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => layout::import_reshape(context),
        "Conv" => builder.import_conv(context),
        "MaxPool" => builder.import_max_pool(context),
        "Resize" => builder.import_resize(context),
        "MatMul" => {
            attention::import_matmul(builder, &context.get_operand(0)?, &context.get_operand(1)?)
        }
        "ReduceMax" => top_k::import_reduce_max(context),
        "Concat" => import_concat(builder, context),
        "Cast" => import_cast(context),
        "Add" | "Sub" | "Mul" | "Div" | "Mod" | "Min" | "Equal" | "Where" => {
            import_arithmetic(builder, context)
        }
        "Sigmoid" | "Softmax" | "Transpose" | "Expand" | "Tile" | "Gather" | "GatherElements" => {
            dispatch_on_first_operand(context, context.get_operand(0)?)
        }
        _ => reject("pisight has no such operation"),
    };
    Ok(vec![result?])
}

fn dispatch_on_first_operand(context: &NodeContext, value: Value) -> RuleResult {
    use SymbolicValue::*;
    let order = || layout::get_permutation(context, value.shape.len());
    match (context.op_type(), &value.symbol) {
        ("Sigmoid", &FeatureMap(id)) => Ok(Value::new(value.shape, Sigmoid(id))),
        ("Sigmoid", AnchorTensor(_)) => anchor_tensor::import_sigmoid(context, &value),
        ("Softmax", AnchorTensor(_)) => anchor_tensor::import_softmax(context, &value),
        ("Softmax", AttentionScores(_)) => attention::import_softmax(context, &value),
        ("Transpose", AnchorTensor(_)) => {
            anchor_tensor::import_transpose(context, &value, &order()?)
        }
        ("Transpose", QkvSlice(_) | AttentionScores(_)) => {
            attention::import_transpose(&value, &order()?)
        }
        ("Transpose", Constant(operand)) => {
            let values = constant::get_view(&value)?.transpose(context.scope, &order()?)?;
            let shape = layout::permute_shape(&value.shape, &order()?);
            Ok(constant::create_value(shape, values, operand.is_integer))
        }
        ("Expand", Constant(operand)) => {
            let shape = layout::broadcast_shape(&value.shape, &context.get_shape_operand(1)?)?;
            let values = constant::get_view(&value)?.broadcast(context.scope, &shape)?;
            Ok(constant::create_value(shape, values, operand.is_integer))
        }
        ("Expand" | "Tile", TopKValue(_)) => top_k::import_repeat(context, &value),
        ("Gather", Constant(_)) => constant::fold_gather(context, &value),
        ("Gather" | "GatherElements", AnchorTensor(_) | TopKValue(_)) => {
            top_k::import_gather(context, &value)
        }
        _ => reject(UNSUPPORTED_PATTERN),
    }
}

fn get_operands(context: &NodeContext) -> RuleResult<Vec<Value>> {
    require(!context.node.input.is_empty(), MALFORMED)?;
    (0..context.node.input.len()).map(|index| context.get_operand(index)).collect()
}

fn import_arithmetic(builder: &mut GraphBuilder, context: &NodeContext) -> RuleResult {
    use SymbolicValue::*;
    let operands = get_operands(context)?;
    if operands.iter().all(|operand| operand.as_constant().is_some()) {
        return constant::fold_arithmetic(context, &operands);
    }
    let [a, b] = &operands[..] else { return reject(UNSUPPORTED_PATTERN) };
    match (&a.symbol, &b.symbol) {
        (AnchorTensor(_), _) | (_, AnchorTensor(_)) => {
            anchor_tensor::import_arithmetic(context, a, b)
        }
        (TopKValue(_), Constant(_)) => top_k::import_arithmetic(context.op_type(), a, b),
        (QkvSlice(_) | AttentionScores(_), Constant(_)) => {
            attention::import_scale(context.op_type(), a, b)
        }
        _ => builder.import_arithmetic(context.op_type(), a, b),
    }
}

fn import_slice(builder: &mut GraphBuilder, context: &NodeContext) -> RuleResult<Vec<Value>> {
    let value = context.get_operand(0)?;
    let (axis, ranges) = layout::get_slice_ranges(context, &value.shape)?;
    let results = ranges.iter().map(|range| match &value.symbol {
        SymbolicValue::FeatureMap(_) if axis == 1 => builder.import_slice(&value, range),
        SymbolicValue::FeatureMap(_) => attention::import_slice(builder, &value, axis, range),
        SymbolicValue::AnchorTensor(_) => anchor_tensor::import_slice(context, &value, axis, range),
        _ => {
            let values = constant::get_view(&value)?.slice_axis(context.scope, axis, range)?;
            let shape = layout::with_extent(&value.shape, axis, range.len());
            Ok(constant::create_value(shape, values, constant::is_integer(&value)))
        }
    });
    results.collect()
}

fn import_concat(builder: &mut GraphBuilder, context: &NodeContext) -> RuleResult {
    let operands = get_operands(context)?;
    let axis = context.get_axis(0, operands[0].shape.len())?;
    let shape = layout::get_concat_shape(&operands, axis)?;
    match &operands[0].symbol {
        SymbolicValue::Constant(first) => {
            let views = operands.iter().map(constant::get_view).collect::<RuleResult<Vec<_>>>()?;
            let values = TensorView::concat_views(context.scope, &views, axis)?;
            Ok(constant::create_value(shape, values, first.is_integer))
        }
        SymbolicValue::AnchorTensor(_) => {
            anchor_tensor::import_concat(context, &operands, axis, shape)
        }
        SymbolicValue::TopKValue(_) => top_k::import_concat(&operands, axis, shape),
        _ if shape.len() == 3 && axis == 2 => {
            anchor_tensor::concat_levels(context, builder, &operands, shape)
        }
        _ => builder.import_concat(&operands, axis),
    }
}

/// Casts between fp16 and f32 are dropped, since the compiler chooses the precision.
fn import_cast(context: &NodeContext) -> RuleResult {
    let is_integer = constant::is_integer_type(DataType(context.get_int("to", 0) as i32))?;
    let value = context.get_operand(0)?;
    let is_preserved = match &value.symbol {
        SymbolicValue::Constant(operand) => {
            return constant::fold_cast(context, value.shape, operand.clone(), is_integer);
        }
        SymbolicValue::TopKValue(top_k_value) => {
            top_k::is_preserved_by_cast(top_k_value, is_integer)
        }
        _ => !is_integer,
    };
    require(is_preserved, "it rounds its operand").map(|()| value)
}
