//! The rules for the end of an NMS-free head, which finds the best (anchor, class) pairs in two
//! rounds: the `k` anchors with the best scores, then the `k` best scores among those anchors.

use std::rc::Rc;

use super::anchor_tensor::{self, AnchorField};
use super::layout::broadcast_shape;
use super::node_context::{
    NodeContext, RuleResult, UNSUPPORTED_PATTERN, count_elements, reject, require, require_pattern,
    resolve_index,
};
use super::value::{SymbolicValue, Value};

/// An intermediate value of the top-k selection from a tensor of scores.
#[derive(Clone, Debug)]
pub struct TopKValue {
    pub scores: Rc<[AnchorField]>,
    /// The number of anchors, and from the first `TopK` on, `k`. It is the outermost extent.
    pub count: usize,
    pub stage: TopKStage,
}

/// An index may be repeated consecutively, once for each column that it will gather.
#[derive(Clone, Debug, PartialEq)]
pub enum TopKStage {
    /// Each anchor's highest score.
    MaxScore,
    /// The maximum score of each anchor that the first `TopK` selected.
    AnchorMaxScore,
    /// The index of each selected anchor.
    AnchorIndex,
    /// All scores of each selected anchor.
    AnchorScores,
    /// Each chosen pair's index into those scores.
    PairIndex,
    /// Each pair's index into the selected anchors.
    PairSlot,
    PairAnchor,
    PairScore,
    PairClass,
    /// These fields at each pair's anchor.
    PairBox(Rc<[AnchorField]>),
    /// The box, score and class of each pair.
    Detections(Rc<[AnchorField]>),
}

impl TopKValue {
    fn with_stage(&self, stage: TopKStage, shape: impl Into<Vec<usize>>) -> Value {
        Value::new(shape, SymbolicValue::TopKValue(Self { stage, ..self.clone() }))
    }

    fn has_same_source(&self, other: &Self) -> bool {
        self.count == other.count && self.scores == other.scores
    }

    fn is_index(&self) -> bool {
        use TopKStage::*;
        matches!(self.stage, AnchorIndex | PairIndex | PairSlot | PairAnchor | PairClass)
    }

    /// With one class, a simplifier may drop the division by 1.
    fn is_slot(&self) -> bool {
        self.stage == TopKStage::PairSlot
            || (self.stage == TopKStage::PairIndex && self.scores.len() == 1)
    }
}

fn get_top_k_value(value: &Value) -> RuleResult<&TopKValue> {
    match &value.symbol {
        SymbolicValue::TopKValue(top_k_value) => Ok(top_k_value),
        _ => reject(UNSUPPORTED_PATTERN),
    }
}

/// The fields of an anchor tensor of shape `[1, anchors, fields]`.
fn get_anchor_fields(value: &Value) -> RuleResult<&[AnchorField]> {
    let view = anchor_tensor::get_anchor_view(value)?;
    require_pattern(matches!(view.view.shape[..], [1, 1, _]) && view.anchor_axis == 1)?;
    Ok(view.view.elements)
}

pub fn import_reduce_max(context: &NodeContext) -> RuleResult {
    let tensor = context.get_operand(0)?;
    let scores = get_anchor_fields(&tensor)?;
    let [axis] = context.get_int_list("axes")?[..] else { return reject(UNSUPPORTED_PATTERN) };
    require(resolve_index(axis, 3)? == 2, "it does not compare the classes of one anchor")?;
    context.scope.reserve_elements(&[scores.len(), size_of::<AnchorField>()])?;
    let count = tensor.shape[1];
    let top_k_value = TopKValue { scores: scores.into(), count, stage: TopKStage::MaxScore };
    let shape =
        if context.get_int("keepdims", 1) == 0 { vec![1, count] } else { vec![1, count, 1] };
    Ok(Value::new(shape, SymbolicValue::TopKValue(top_k_value)))
}

pub fn import_top_k(context: &NodeContext) -> RuleResult<Vec<Value>> {
    require(context.get_int("largest", 1) == 1, "it selects the lowest scores")?;
    let value = context.get_operand(0)?;
    let from = get_top_k_value(&value)?;
    let (&[1, candidates], &[k]) = (&value.shape[..], &context.get_int_operand(1)?[..]) else {
        return reject(UNSUPPORTED_PATTERN);
    };
    require_pattern(context.get_axis(-1, 2)? == 1 && (1..=candidates as i64).contains(&k))?;
    let k = k as usize;
    let stages = match from.stage {
        TopKStage::MaxScore => [TopKStage::AnchorMaxScore, TopKStage::AnchorIndex],
        TopKStage::AnchorScores if k == from.count => [TopKStage::PairScore, TopKStage::PairIndex],
        _ => return reject(UNSUPPORTED_PATTERN),
    };
    let from = TopKValue { count: k, ..from.clone() };
    Ok(stages.map(|stage| from.with_stage(stage, [1, k])).into())
}

/// `Expand` or `Tile` of a column of indices.
pub fn import_repeat(context: &NodeContext, value: &Value) -> RuleResult {
    let indices = get_top_k_value(value)?;
    require_pattern(indices.is_index() && value.shape == [1, indices.count, 1])?;
    let request = context.get_shape_operand(1)?;
    let shape = match (context.op_type(), &request[..]) {
        ("Tile", &[1, 1, columns]) => vec![1, indices.count, columns],
        ("Expand", _) => broadcast_shape(&value.shape, &request)?,
        _ => return reject(UNSUPPORTED_PATTERN),
    };
    require_pattern(matches!(shape[..], [1, count, (1..)] if count == indices.count))?;
    count_elements(&shape)?;
    Ok(Value::new(shape, value.symbol.clone()))
}

pub fn import_gather(context: &NodeContext, data: &Value) -> RuleResult {
    let index_value = context.get_operand(1)?;
    let indices = get_top_k_value(&index_value)?;
    let (count, axis) = (indices.count, context.get_axis(0, data.shape.len())?);
    if let SymbolicValue::TopKValue(anchor_indices) = &data.symbol {
        let is_lookup = anchor_indices.stage == TopKStage::AnchorIndex && indices.is_slot();
        require_pattern(is_lookup && anchor_indices.has_same_source(indices))?;
        require_pattern(index_value.shape == [1, count])?;
        return match (context.op_type(), axis) {
            ("Gather", 0) if data.shape == [count, 1] => Ok(vec![1, count, 1]),
            ("GatherElements", 1) if data.shape == [1, count] => Ok(vec![1, count]),
            _ => reject(UNSUPPORTED_PATTERN),
        }
        .map(|shape| indices.with_stage(TopKStage::PairAnchor, shape));
    }
    let fields = get_anchor_fields(data)?;
    let shape = [1, count, fields.len()];
    require_pattern(
        context.op_type() == "GatherElements" && axis == 1 && index_value.shape == shape,
    )?;
    match indices.stage {
        TopKStage::AnchorIndex if *fields == *indices.scores => {
            Ok(indices.with_stage(TopKStage::AnchorScores, shape))
        }
        TopKStage::PairAnchor if fields.len() == 4 => {
            Ok(indices.with_stage(TopKStage::PairBox(fields.into()), shape))
        }
        _ => reject(UNSUPPORTED_PATTERN),
    }
}

/// The quotient and remainder that split a pair's index into its anchor and its class.
pub fn import_arithmetic(kind: &str, value: &Value, number: &Value) -> RuleResult {
    let indices = get_top_k_value(value)?;
    require_pattern(indices.stage == TopKStage::PairIndex)?;
    require_pattern(number.shape.len() <= value.shape.len())?;
    let by_classes = number.as_scalar() == Some(indices.scores.len() as f32);
    match kind {
        "Div" if by_classes => Ok(indices.with_stage(TopKStage::PairSlot, value.shape.clone())),
        "Mod" if by_classes => Ok(indices.with_stage(TopKStage::PairClass, value.shape.clone())),
        _ => reject("it does not divide by the number of classes"),
    }
}

/// Whether a cast to an integer type, or to floating point, preserves the symbol.
pub fn is_preserved_by_cast(top_k_value: &TopKValue, is_integer: bool) -> bool {
    is_integer == top_k_value.is_index() || top_k_value.stage == TopKStage::PairClass
}

pub fn import_concat(operands: &[Value], axis: usize, shape: Vec<usize>) -> RuleResult {
    const COLUMNS: &str = "it does not concatenate box, score and class, in that order";
    let [boxes, scores, classes] = operands else { return reject(COLUMNS) };
    let (boxes, scores, classes) =
        (get_top_k_value(boxes)?, get_top_k_value(scores)?, get_top_k_value(classes)?);
    require_pattern(boxes.has_same_source(scores) && boxes.has_same_source(classes))?;
    require(axis == 2 && shape == [1, boxes.count, 6], COLUMNS)?;
    match (&boxes.stage, &scores.stage, &classes.stage) {
        (TopKStage::PairBox(fields), TopKStage::PairScore, TopKStage::PairClass) => {
            Ok(boxes.with_stage(TopKStage::Detections(fields.clone()), shape))
        }
        _ => reject(COLUMNS),
    }
}
