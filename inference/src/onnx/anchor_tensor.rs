//! The rules for the dense part of the decoding subgraph, where every anchor gets a box and scores.

use std::ops::Range;
use std::rc::Rc;

use super::constant;
use super::feature_maps::GraphBuilder;
use super::layout::{TensorView, permute_shape, with_extent};
use super::node_context::{
    NodeContext, RuleResult, UNSUPPORTED_PATTERN, reject, require, require_pattern,
};
use super::value::{SymbolicValue, Value};
use crate::graph::{Conv, NodeId, Op};
use crate::limits;

/// One feature map of each level. Their pixels, one map after another, are the anchors.
pub type LevelNodes = Rc<[NodeId]>;

/// A quantity that every anchor has.
#[derive(Clone, Debug, PartialEq)]
pub enum AnchorField {
    /// An unmodified channel of a feature map.
    Channel(LevelNodes, usize),
    /// The sigmoid of a channel.
    Score(LevelNodes, usize),
    /// A channel's probability in the softmax over the bins of its side of the box.
    BinProbability { maps: LevelNodes, channel: usize, bins: usize },
    /// A coordinate of the box.
    Coordinate(Coordinate),
}

/// A linear function of an anchor's four distances.
#[derive(Clone, Debug, PartialEq)]
pub struct Coordinate {
    pub maps: LevelNodes,
    pub bins: usize,
    /// For each anchor, the factors on left, top, right and bottom, then a constant term.
    pub terms: Rc<[[f32; 5]]>,
}

/// Fields, laid out as `[outer][anchor][inner]`.
#[derive(Clone, Debug)]
pub struct AnchorTensor {
    fields: Rc<[AnchorField]>,
    anchors: usize,
    inner: usize,
}

/// An anchor tensor in its current shape.
pub struct AnchorView<'a> {
    /// The fields, with an extent of 1 along the anchor axis.
    pub view: TensorView<'a, AnchorField>,
    pub anchor_axis: usize,
    pub anchors: usize,
}

pub fn get_anchor_view(value: &Value) -> RuleResult<AnchorView<'_>> {
    let (SymbolicValue::AnchorTensor(tensor), shape) = (&value.symbol, &value.shape) else {
        return reject(UNSUPPORTED_PATTERN);
    };
    let is_anchor_axis = |&axis: &usize| {
        shape[axis] == tensor.anchors && shape[axis + 1..].iter().product::<usize>() == tensor.inner
    };
    let Some(anchor_axis) = (0..shape.len()).find(is_anchor_axis) else {
        return reject(UNSUPPORTED_PATTERN);
    };
    let view = TensorView { shape: with_extent(shape, anchor_axis, 1), elements: &tensor.fields };
    Ok(AnchorView { view, anchor_axis, anchors: tensor.anchors })
}

fn create_value(shape: Vec<usize>, anchor_axis: usize, fields: Vec<AnchorField>) -> Value {
    let (anchors, inner) = (shape[anchor_axis], shape[anchor_axis + 1..].iter().product());
    let tensor = AnchorTensor { fields: fields.into(), anchors, inner };
    Value::new(shape, SymbolicValue::AnchorTensor(tensor))
}

/// Joins feature maps, each flattened to `[1, channels, pixel_count]`, along their pixels.
pub fn concat_levels(
    context: &NodeContext,
    builder: &GraphBuilder,
    levels: &[Value],
    shape: Vec<usize>,
) -> RuleResult {
    require(levels.len() <= limits::MAX_LEVELS, "it concatenates too many levels")?;
    let flattened = |level: &Value| match level.symbol {
        SymbolicValue::FeatureMap(id)
            if level.shape == [1, builder.nodes[id].channels, builder.count_pixels(id)] =>
        {
            Ok(id)
        }
        _ => reject(UNSUPPORTED_PATTERN),
    };
    let maps: Vec<NodeId> = levels.iter().map(flattened).collect::<RuleResult<_>>()?;
    // Older exports concatenate each level's box and class maps first, and split them later.
    let parts = |id: NodeId| match builder.nodes[id].op {
        Op::Concat if builder.nodes[id].inputs.len() == 2 => builder.nodes[id].inputs.clone(),
        _ => vec![id],
    };
    let parts: Vec<Vec<NodeId>> = maps.into_iter().map(parts).collect();
    let widths = |parts: &[NodeId]| -> Vec<usize> {
        parts.iter().map(|&id| builder.nodes[id].channels).collect()
    };
    require_pattern(parts.iter().all(|level| widths(level) == widths(&parts[0])))?;
    context.scope.reserve_elements(&[shape[1], size_of::<AnchorField>()])?;
    let fields = widths(&parts[0]).into_iter().enumerate().flat_map(|(part, width)| {
        let maps: LevelNodes = parts.iter().map(|level| level[part]).collect();
        (0..width).map(move |channel| AnchorField::Channel(maps.clone(), channel))
    });
    Ok(create_value(shape, 2, fields.collect()))
}

pub fn import_transpose(context: &NodeContext, tensor: &Value, order: &[usize]) -> RuleResult {
    let view = get_anchor_view(tensor)?;
    let anchor_axis = order.iter().take_while(|&&axis| axis != view.anchor_axis).count();
    let fields = view.view.transpose(context.scope, order)?;
    Ok(create_value(permute_shape(&tensor.shape, order), anchor_axis, fields))
}

pub fn import_slice(
    context: &NodeContext,
    tensor: &Value,
    axis: usize,
    range: &Range<usize>,
) -> RuleResult {
    let AnchorView { view, anchor_axis, .. } = get_anchor_view(tensor)?;
    require(axis != anchor_axis, "it slices along the anchor axis")?;
    let fields = view.slice_axis(context.scope, axis, range)?;
    Ok(create_value(with_extent(&tensor.shape, axis, range.len()), anchor_axis, fields))
}

pub fn import_concat(
    context: &NodeContext,
    tensors: &[Value],
    axis: usize,
    shape: Vec<usize>,
) -> RuleResult {
    let views = tensors.iter().map(get_anchor_view).collect::<RuleResult<Vec<_>>>()?;
    let anchor_axis = views[0].anchor_axis;
    require_pattern(axis != anchor_axis && views.iter().all(|v| v.anchor_axis == anchor_axis))?;
    let views: Vec<_> = views.into_iter().map(|view| view.view).collect();
    Ok(create_value(shape, anchor_axis, TensorView::concat_views(context.scope, &views, axis)?))
}

/// A tensor of the same shape, with each field computed from its index and the old field.
fn map_fields(
    context: &NodeContext,
    tensor: &Value,
    rule: impl Fn(usize, &AnchorField) -> RuleResult<AnchorField>,
) -> RuleResult {
    let AnchorView { view, anchor_axis, .. } = get_anchor_view(tensor)?;
    context.scope.reserve_elements(&[view.elements.len(), size_of::<AnchorField>()])?;
    let fields = view.elements.iter().enumerate().map(|(index, field)| rule(index, field));
    Ok(create_value(tensor.shape.clone(), anchor_axis, fields.collect::<RuleResult<_>>()?))
}

pub fn import_sigmoid(context: &NodeContext, tensor: &Value) -> RuleResult {
    map_fields(context, tensor, |_, field| match field {
        AnchorField::Channel(maps, channel) => Ok(AnchorField::Score(maps.clone(), *channel)),
        _ => reject(UNSUPPORTED_PATTERN),
    })
}

pub fn import_softmax(context: &NodeContext, tensor: &Value) -> RuleResult {
    let AnchorView { view, anchor_axis, .. } = get_anchor_view(tensor)?;
    let axis = context.get_softmax_axis(view.shape.len())?;
    let (bins, bin_stride) = (view.shape[axis], view.shape[axis + 1..].iter().product::<usize>());
    require_pattern(axis != anchor_axis && bins > 1)?;
    map_fields(context, tensor, |index, field| {
        let bin = index / bin_stride % bins;
        match &view.elements[index - bin * bin_stride] {
            AnchorField::Channel(maps, first)
                if first % bins == 0
                    && *field == AnchorField::Channel(maps.clone(), first + bin) =>
            {
                Ok(AnchorField::BinProbability { maps: maps.clone(), channel: first + bin, bins })
            }
            _ => reject("it does not normalize the bins of one side of a box"),
        }
    })
}

/// The convolution with weights 0, 1, 2… that turns each side's probabilities into a distance.
pub fn import_expectation(context: &NodeContext, tensor: &Value, conv: &Conv) -> RuleResult {
    let AnchorView { view, anchor_axis, anchors } = get_anchor_view(tensor)?;
    let ([1, bins, _, _], 2..) = (&view.shape[..], anchor_axis) else {
        return reject(UNSUPPORTED_PATTERN);
    };
    let (bins, sides) = (*bins, view.elements.len() / bins);
    let counts = conv.weights.iter().copied().eq((0..bins).map(|bin| bin as f32));
    let is_mean = counts && conv.kernel == 1 && conv.stride == 1 && conv.bias == [0.0];
    require(is_mean, "it does not take the mean of a box's distribution")?;
    let distances = view.elements[..sides].iter().enumerate().map(|(side, field)| {
        let AnchorField::BinProbability { maps, channel: first, .. } = field else {
            return reject(UNSUPPORTED_PATTERN);
        };
        let get_probability =
            |bin| AnchorField::BinProbability { maps: maps.clone(), channel: first + bin, bins };
        let in_order =
            (0..bins).all(|bin| view.elements[bin * sides + side] == get_probability(bin));
        require_pattern(in_order && first % bins == 0)?;
        create_distance(context, maps, bins, first / bins, anchors).map(AnchorField::Coordinate)
    });
    let distances = distances.collect::<RuleResult<_>>()?;
    Ok(create_value(with_extent(&tensor.shape, 1, 1), anchor_axis, distances))
}

fn create_distance(
    context: &NodeContext,
    maps: &LevelNodes,
    bins: usize,
    side: usize,
    anchors: usize,
) -> RuleResult<Coordinate> {
    require(side < 4, "it computes with more than a box, as pose and oriented-box models do")?;
    context.scope.reserve_elements(&[anchors, 5])?;
    let terms = std::array::from_fn(|term| f32::from(term == side));
    Ok(Coordinate { maps: maps.clone(), bins, terms: vec![terms; anchors].into() })
}

/// `Add`, `Sub`, `Mul` or `Div`, where the result is still linear in the distances.
pub fn import_arithmetic(context: &NodeContext, a: &Value, b: &Value) -> RuleResult {
    let swapped = a.as_constant().is_some();
    let (tensor, other) = if swapped { (b, a) } else { (a, b) };
    let AnchorView { anchor_axis, anchors, .. } = get_anchor_view(tensor)?;
    let coordinate = |field: &AnchorField| match field {
        AnchorField::Channel(maps, side) => create_distance(context, maps, 1, *side, anchors),
        AnchorField::Coordinate(operand) => {
            context.scope.reserve_elements(&[anchors, 5]).map(|_| operand.clone())
        }
        _ => reject(UNSUPPORTED_PATTERN),
    };

    if other.as_constant().is_some() {
        let combine: fn([f32; 5], f32) -> [f32; 5] = match (context.op_type(), swapped) {
            ("Add", _) => |[l, t, r, b, c], n| [l, t, r, b, c + n],
            ("Sub", false) => |[l, t, r, b, c], n| [l, t, r, b, c - n],
            ("Sub", true) => |[l, t, r, b, c], n| [-l, -t, -r, -b, n - c],
            ("Mul", _) => |terms, n| terms.map(|term| term * n),
            ("Div", false) => |terms, n| terms.map(|term| term / n),
            _ => return reject(UNSUPPORTED_PATTERN),
        };
        let values = constant::get_view(other)?.broadcast(context.scope, &tensor.shape)?;
        let inner: usize = tensor.shape[anchor_axis + 1..].iter().product();
        return map_fields(context, tensor, |index, field| {
            let operand = coordinate(field)?;
            let values = values[index / inner * anchors * inner + index % inner..].iter();
            let terms =
                operand.terms.iter().zip(values.step_by(inner)).map(|(&t, &n)| combine(t, n));
            Ok(AnchorField::Coordinate(Coordinate { terms: terms.collect(), ..operand }))
        });
    }

    let sign = match context.op_type() {
        "Add" => 1.0,
        "Sub" => -1.0,
        _ => return reject(UNSUPPORTED_PATTERN),
    };
    let second = get_anchor_view(other)?;
    require_pattern(a.shape == b.shape && second.anchor_axis == anchor_axis)?;
    map_fields(context, tensor, |index, field| {
        let (a, b) = (coordinate(field)?, coordinate(&second.view.elements[index])?);
        require_pattern(a.maps == b.maps && a.bins == b.bins)?;
        let sums = a.terms.iter().zip(&*b.terms);
        let terms = sums.map(|(a, b)| std::array::from_fn(|i| a[i] + sign * b[i])).collect();
        Ok(AnchorField::Coordinate(Coordinate { terms, ..a }))
    })
}
