//! Weights, and the arithmetic on shapes and anchors that unsimplified exports leave in the graph.

use std::rc::Rc;

use half::f16;
use rten_onnx::onnx::{DataType, TensorProto};

use super::layout::{self, TensorView};
use super::node_context::{
    MALFORMED, NodeContext, RuleResult, Scope, UNSUPPORTED_PATTERN, reject, require,
    require_pattern, resolve_index,
};
use super::value::{SymbolicValue, Value};

/// The first integer whose successor an `f32` cannot represent.
const MAX_EXACT_INTEGER: f32 = 16_777_216.0;

#[derive(Clone, Debug)]
pub struct Constant {
    pub values: Rc<Vec<f32>>,
    /// Whether the ONNX type is an integer or a boolean.
    pub is_integer: bool,
}

pub fn create_value(shape: impl Into<Vec<usize>>, values: Vec<f32>, is_integer: bool) -> Value {
    Value::new(shape, SymbolicValue::Constant(Constant { values: Rc::new(values), is_integer }))
}

pub fn get_view(value: &Value) -> RuleResult<TensorView<'_, f32>> {
    let Some(constant) = value.as_constant() else { return reject(UNSUPPORTED_PATTERN) };
    Ok(TensorView { shape: value.shape.clone(), elements: &constant.values })
}

pub fn is_integer(value: &Value) -> bool {
    value.as_constant().is_some_and(|constant| constant.is_integer)
}

/// Whether a type holds integers.
pub fn is_integer_type(kind: DataType) -> RuleResult<bool> {
    match kind {
        DataType::INT64 | DataType::INT32 => Ok(true),
        DataType::FLOAT | DataType::FLOAT16 => Ok(false),
        _ => reject(format!("it uses the type {kind}")),
    }
}

pub fn decode_tensor(scope: &Scope, tensor: &TensorProto) -> RuleResult {
    fn decode_raw<const N: usize>(raw: &[u8], number: impl Fn([u8; N]) -> f32) -> Vec<f32> {
        raw.as_chunks().0.iter().map(|&bytes| number(bytes)).collect()
    }
    let shape: Vec<usize> = tensor.dims.iter().map(|&extent| extent as usize).collect();
    let count = scope.reserve_elements(&shape)?;
    let kind = tensor.data_type.unwrap_or(DataType(0));
    let is_integer = is_integer_type(kind)?;
    let raw = tensor.raw_data.as_ref().map(|raw| raw.borrow());
    let values = match (kind, raw) {
        (DataType::FLOAT, Some(raw)) => decode_raw(&raw, f32::from_le_bytes),
        (DataType::FLOAT16, Some(raw)) => {
            decode_raw(&raw, |b| f16::from_le_bytes(b).to_f32_const())
        }
        (DataType::INT32, Some(raw)) => decode_raw(&raw, |bytes| i32::from_le_bytes(bytes) as f32),
        (_, Some(raw)) => decode_raw(&raw, |bytes| i64::from_le_bytes(bytes) as f32),
        (DataType::FLOAT, None) => tensor.float_data.clone(),
        (DataType::FLOAT16, None) => {
            tensor.int32_data.iter().map(|&bits| f16::from_bits(bits as u16).to_f32()).collect()
        }
        (DataType::INT32, None) => tensor.int32_data.iter().map(|&n| n as f32).collect(),
        (_, None) => tensor.int64_data.iter().map(|&n| n as f32).collect(),
    };
    // Count it against the budget again: a corrupt tensor can be far longer than its shape
    // declares.
    if values.len() != count {
        scope.element_budget.set(scope.element_budget.get().saturating_sub(values.len()));
        return reject("a stored tensor's length does not match its shape");
    }
    Ok(create_value(shape, values, is_integer))
}

/// The operators that produce a constant from attributes and shapes alone.
pub fn import_generator(context: &NodeContext) -> RuleResult {
    let list = |values: &[usize]| values.iter().map(|&n| n as f32).collect::<Vec<_>>();
    let stored = context.get_attribute("value").and_then(|attribute| attribute.t.as_ref());
    let stored = stored.map(|tensor| decode_tensor(context.scope, tensor)).transpose()?;
    match context.op_type() {
        "Shape" => {
            let has_end = context.get_attribute("end").is_some();
            require_pattern(context.get_int("start", 0) == 0 && !has_end)?;
            let shape = context.get_operand(0)?.shape;
            Ok(create_value([shape.len()], list(&shape), true))
        }
        "ConstantOfShape" => {
            let fill_value = stored.unwrap_or_else(|| create_value([1], vec![0.0], false));
            let Some(number) = fill_value.as_scalar() else { return reject(MALFORMED) };
            let shape = context.get_shape_operand(0)?;
            let values = vec![number; context.scope.reserve_elements(&shape)?];
            Ok(create_value(shape, values, is_integer(&fill_value)))
        }
        "Range" => {
            let operands =
                [context.get_operand(0)?, context.get_operand(1)?, context.get_operand(2)?];
            let [Some(start), Some(end), Some(delta)] = operands.each_ref().map(Value::as_scalar)
            else {
                return reject(UNSUPPORTED_PATTERN);
            };
            let count =
                context.scope.reserve_elements(&[((end - start) / delta).ceil() as usize])?;
            let values = (0..count).map(|i| start + i as f32 * delta).collect();
            Ok(create_value([count], values, is_integer(&operands[0])))
        }
        _ => stored.map_or_else(|| reject("it holds no tensor"), Ok),
    }
}

/// An element-wise operator on constants.
pub fn fold_arithmetic(context: &NodeContext, operands: &[Value]) -> RuleResult {
    let mut shapes = operands.iter().map(|operand| &operand.shape);
    let shape = shapes.try_fold(Vec::new(), |all, one| layout::broadcast_shape(&all, one))?;
    let broadcast = |operand| get_view(operand)?.broadcast(context.scope, &shape);
    let broadcast: Vec<Vec<f32>> = operands.iter().map(broadcast).collect::<RuleResult<_>>()?;
    let is_integer = operands.last().is_some_and(is_integer);
    let values: Vec<f32> = match (context.op_type(), &broadcast[..]) {
        ("Where", [test, if_true, if_false]) => {
            (0..test.len()).map(|i| if test[i] == 0.0 { if_false[i] } else { if_true[i] }).collect()
        }
        (kind, [a, b]) => {
            let operator: fn(f32, f32) -> f32 = match kind {
                "Add" => |a, b| a + b,
                "Sub" => |a, b| a - b,
                "Mul" => |a, b| a * b,
                "Div" if is_integer => |a, b| (f64::from(a) / f64::from(b)).trunc() as f32,
                "Div" => |a, b| a / b,
                "Min" => f32::min,
                "Equal" => |a, b| f32::from(a == b),
                _ => return reject(UNSUPPORTED_PATTERN),
            };
            a.iter().zip(b).map(|(&a, &b)| operator(a, b)).collect()
        }
        _ => return reject(MALFORMED),
    };
    let is_exact = !is_integer || values.iter().all(|n| n.abs() < MAX_EXACT_INTEGER);
    require(is_exact, "its result is too large")?;
    Ok(create_value(shape, values, is_integer))
}

pub fn fold_cast(
    context: &NodeContext,
    shape: Vec<usize>,
    from: Constant,
    is_integer: bool,
) -> RuleResult {
    if is_integer && !from.is_integer {
        context.scope.reserve_elements(&shape)?;
        return Ok(create_value(shape, from.values.iter().map(|n| n.trunc()).collect(), true));
    }
    Ok(Value::new(shape, SymbolicValue::Constant(Constant { is_integer, ..from })))
}

/// `Gather` from a list, which is how an export reads one extent of a shape.
pub fn fold_gather(context: &NodeContext, list: &Value) -> RuleResult {
    require_pattern(list.shape.len() == 1)?;
    let values = get_view(list)?.elements;
    let pick = |index: i64| resolve_index(index, values.len()).map(|index| values[index]);
    let picked = context.get_int_operand(1)?.into_iter().map(pick).collect::<RuleResult<_>>()?;
    Ok(create_value(context.get_operand(1)?.shape, picked, is_integer(list)))
}
