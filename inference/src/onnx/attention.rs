//! The rules that recognize `v @ softmax(scale * qᵀ @ k)ᵀ` as one operation.

use std::ops::Range;

use super::feature_maps::GraphBuilder;
use super::layout::{permute_shape, with_extent};
use super::node_context::{
    NodeContext, RuleResult, UNSUPPORTED_PATTERN, count_elements, reject, require, require_pattern,
};
use super::value::{SymbolicValue, Value};
use crate::graph::{Attention, NodeId, Op};

/// The same channels of every head of a feature map, times a factor: `[head][channel][pixel]`.
#[derive(Clone, Debug, PartialEq)]
pub struct QkvSlice {
    qkv: NodeId,
    heads: usize,
    channels: Range<usize>,
    pixel_count: usize,
    scale: f32,
    /// The last two axes are swapped.
    is_transposed: bool,
}

/// The dot products of queries and keys: `[head][query][key]`.
#[derive(Clone, Debug)]
pub struct AttentionScores {
    /// The queries, with the scale of the complete product.
    queries: QkvSlice,
    /// A softmax over the keys has been taken.
    is_normalized: bool,
    is_transposed: bool,
}

impl QkvSlice {
    fn shape(&self) -> [usize; 4] {
        match self.is_transposed {
            false => [1, self.heads, self.channels.len(), self.pixel_count],
            true => [1, self.heads, self.pixel_count, self.channels.len()],
        }
    }
}

impl AttentionScores {
    fn shape(&self) -> [usize; 4] {
        [1, self.queries.heads, self.queries.pixel_count, self.queries.pixel_count]
    }
}

/// The symbol of `value`, provided that it has not been reshaped.
fn get_unreshaped_symbol(value: &Value) -> RuleResult<SymbolicValue> {
    let shape = match &value.symbol {
        SymbolicValue::QkvSlice(part) => part.shape(),
        SymbolicValue::AttentionScores(scores) => scores.shape(),
        _ => return reject(UNSUPPORTED_PATTERN),
    };
    require_pattern(value.shape == shape)?;
    Ok(value.symbol.clone())
}

/// Slices a feature map that was reshaped to `[1, heads, channels, pixels]`.
pub fn import_slice(
    builder: &GraphBuilder,
    map: &Value,
    axis: usize,
    channels: &Range<usize>,
) -> RuleResult {
    let (&SymbolicValue::FeatureMap(qkv), &[1, heads, _, pixel_count], 2) =
        (&map.symbol, &map.shape[..], axis)
    else {
        return reject("it does not slice along the channel axis");
    };
    require_pattern(pixel_count == builder.count_pixels(qkv))?;
    let channels = channels.clone();
    let shape = with_extent(&map.shape, axis, channels.len());
    let part = QkvSlice { qkv, heads, channels, pixel_count, scale: 1.0, is_transposed: false };
    Ok(Value::new(shape, SymbolicValue::QkvSlice(part)))
}

/// Materializes `part` as a feature map, which the positional convolution reads.
pub fn to_feature_map(builder: &mut GraphBuilder, part: &QkvSlice) -> RuleResult<NodeId> {
    require_pattern(!part.is_transposed && part.scale == 1.0)?;
    let per_head = builder.nodes[part.qkv].channels / part.heads;
    let slices = (0..part.heads).map(|head| {
        let start = head * per_head + part.channels.start;
        builder.push(Op::Slice { start }, &[part.qkv], part.channels.len())
    });
    match slices.collect::<RuleResult<Vec<_>>>()?[..] {
        [only] => Ok(only),
        ref slices => builder.push(Op::Concat, slices, part.heads * part.channels.len()),
    }
}

pub fn import_transpose(value: &Value, order: &[usize]) -> RuleResult {
    require_pattern(order == [0, 1, 3, 2])?;
    let mut symbol = get_unreshaped_symbol(value)?;
    if let SymbolicValue::QkvSlice(QkvSlice { is_transposed, .. })
    | SymbolicValue::AttentionScores(AttentionScores { is_transposed, .. }) = &mut symbol
    {
        *is_transposed = !*is_transposed;
    }
    Ok(Value::new(permute_shape(&value.shape, order), symbol))
}

/// Multiplies or divides by a number.
pub fn import_scale(kind: &str, value: &Value, number: &Value) -> RuleResult {
    let factor = match (kind, number.as_scalar()) {
        ("Mul", Some(factor)) => factor,
        ("Div", Some(divisor)) => 1.0 / divisor,
        _ => return reject(UNSUPPORTED_PATTERN),
    };
    require_pattern(number.shape.len() <= value.shape.len())?;
    let mut symbol = get_unreshaped_symbol(value)?;
    match &mut symbol {
        SymbolicValue::QkvSlice(part) => part.scale *= factor,
        SymbolicValue::AttentionScores(it) if !it.is_normalized => it.queries.scale *= factor,
        _ => return reject(UNSUPPORTED_PATTERN),
    }
    Ok(Value::new(value.shape.clone(), symbol))
}

pub fn import_softmax(context: &NodeContext, value: &Value) -> RuleResult {
    let SymbolicValue::AttentionScores(scores @ AttentionScores { is_normalized: false, .. }) =
        get_unreshaped_symbol(value)?
    else {
        return reject(UNSUPPORTED_PATTERN);
    };
    let keys = if scores.is_transposed { 2 } else { 3 };
    require(context.get_softmax_axis(4)? == keys, "it does not normalize over the keys")?;
    let scores = AttentionScores { is_normalized: true, ..scores };
    Ok(Value::new(scores.shape(), SymbolicValue::AttentionScores(scores)))
}

pub fn import_matmul(builder: &mut GraphBuilder, a: &Value, b: &Value) -> RuleResult {
    match (get_unreshaped_symbol(a)?, get_unreshaped_symbol(b)?) {
        (SymbolicValue::QkvSlice(queries), SymbolicValue::QkvSlice(keys)) => {
            let channels = queries.channels.end..2 * queries.channels.end;
            let expected =
                QkvSlice { channels, scale: keys.scale, is_transposed: false, ..queries };
            require(
                queries.is_transposed && queries.channels.start == 0 && keys == expected,
                "it is not queries times keys, each head's channels being in that order",
            )?;
            let queries = QkvSlice { scale: queries.scale * keys.scale, ..queries };
            let scores = AttentionScores { queries, is_normalized: false, is_transposed: false };
            count_elements(&scores.shape())?;
            Ok(Value::new(scores.shape(), SymbolicValue::AttentionScores(scores)))
        }
        (SymbolicValue::QkvSlice(values), SymbolicValue::AttentionScores(scores)) => {
            let QkvSlice { qkv, heads, scale, ref channels, .. } = scores.queries;
            let key_channels = channels.len();
            let channels = 2 * key_channels..builder.nodes[qkv].channels / heads;
            let expected =
                QkvSlice { channels, scale: 1.0, is_transposed: false, ..scores.queries };
            require(
                scores.is_normalized && scores.is_transposed && values == expected,
                "it is not the values weighted by a softmax",
            )?;
            let value_channels = values.channels.len();
            let attention = Attention { heads, key_channels, value_channels, scale };
            let id = builder.push(Op::Attention(attention), &[qkv], heads * value_channels)?;
            Ok(Value::new(values.shape(), SymbolicValue::FeatureMap(id)))
        }
        _ => reject(UNSUPPORTED_PATTERN),
    }
}
