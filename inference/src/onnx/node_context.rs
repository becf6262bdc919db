//! One node of the export, with its attributes and operands.

use std::cell::Cell;
use std::collections::HashMap;

use rten_onnx::onnx::{AttributeProto, NodeProto, TensorProto};

use super::constant;
use super::value::Value;

/// Why a rule gives no result.
#[derive(Debug)]
pub enum RuleError {
    /// The operation cannot run, for this reason.
    Rejected(String),
    /// An operand came from an operation that was rejected.
    Blocked,
}

pub type RuleResult<T = Value> = Result<T, RuleError>;

pub fn reject<T>(reason: impl Into<String>) -> RuleResult<T> {
    Err(RuleError::Rejected(reason.into()))
}

pub fn require(condition: bool, reason: &str) -> RuleResult<()> {
    if condition { Ok(()) } else { reject(reason) }
}

/// The reason for a known operator in a pattern that no YOLO detector has.
pub const UNSUPPORTED_PATTERN: &str = "not used as a YOLO detector uses it";
pub const MALFORMED: &str = "its operands or attributes are not valid ONNX";

/// Rejects an operator whose operands do not form the pattern that its rule expects.
pub fn require_pattern(is_match: bool) -> RuleResult<()> {
    require(is_match, UNSUPPORTED_PATTERN)
}

pub fn is_standard(domain: Option<&str>) -> bool {
    matches!(domain, None | Some("" | "ai.onnx"))
}

/// What a tensor name is bound to.
pub enum Binding<'a> {
    /// Decoded on use, so that a convolution's weights are copied only once.
    Stored(&'a TensorProto),
    RuleResult(Value),
    Blocked,
}

/// The tensors defined so far.
pub struct Scope<'a> {
    pub bindings: HashMap<&'a str, Binding<'a>>,
    pub opset: i64,
    /// The elements that may still be allocated, which bounds the memory that a small file can
    /// demand.
    pub element_budget: Cell<usize>,
}

impl Scope<'_> {
    pub fn get_value(&self, name: &str) -> RuleResult {
        match self.bindings.get(name) {
            Some(Binding::Stored(tensor)) => constant::decode_tensor(self, tensor),
            Some(Binding::RuleResult(value)) => Ok(value.clone()),
            Some(Binding::Blocked) => Err(RuleError::Blocked),
            None => reject("it reads a tensor that nothing produces"),
        }
    }

    /// Deducts a tensor of `shape` from the budget, and returns its element count.
    pub fn reserve_elements(&self, shape: &[usize]) -> RuleResult<usize> {
        let count = count_elements(shape)?;
        let Some(left) = self.element_budget.get().checked_sub(count) else {
            return reject("it computes more constants than a detector needs");
        };
        self.element_budget.set(left);
        Ok(count)
    }
}

/// The product of `shape`, which is rejected if any part of it could overflow.
pub fn count_elements(shape: &[usize]) -> RuleResult<usize> {
    const MAX_RANK: usize = 8;
    let bound = shape.iter().try_fold(1u32, |n, &axis| n.checked_mul(axis.max(1).try_into().ok()?));
    require(shape.len() <= MAX_RANK && bound.is_some(), "its result is too large")?;
    Ok(shape.iter().product())
}

/// Resolves `index` into `0..count`; a negative index counts from the end.
pub fn resolve_index(index: i64, count: usize) -> RuleResult<usize> {
    let index = if index < 0 { index + count as i64 } else { index };
    require((0..count as i64).contains(&index), MALFORMED)?;
    Ok(index as usize)
}

pub struct NodeContext<'a> {
    pub node: &'a NodeProto,
    pub scope: &'a Scope<'a>,
}

impl NodeContext<'_> {
    pub fn op_type(&self) -> &str {
        self.node.op_type.as_deref().unwrap_or_default()
    }

    pub fn get_operand(&self, index: usize) -> RuleResult {
        self.get_optional_operand(index)?.map_or_else(|| reject(MALFORMED), Ok)
    }

    pub fn get_optional_operand(&self, index: usize) -> RuleResult<Option<Value>> {
        let name = self.node.input.get(index).filter(|name| !name.is_empty());
        name.map(|name| self.scope.get_value(name)).transpose()
    }

    pub fn get_attribute(&self, name: &str) -> Option<&AttributeProto> {
        self.node.attribute.iter().find(|attribute| attribute.name.as_deref() == Some(name))
    }

    pub fn get_int(&self, name: &str, default: i64) -> i64 {
        self.get_attribute(name).map_or(default, |attribute| attribute.i.unwrap_or(0))
    }

    pub fn get_ints<'s>(&'s self, name: &str, default: &'s [i64]) -> &'s [i64] {
        self.get_attribute(name).map_or(default, |attribute| &attribute.ints)
    }

    pub fn get_string<'s>(&'s self, name: &str, default: &'s str) -> &'s str {
        self.get_attribute(name).and_then(|attribute| attribute.s.as_deref()).unwrap_or(default)
    }

    /// The `axis` attribute, for an operand of `rank` axes.
    pub fn get_axis(&self, default: i64, rank: usize) -> RuleResult<usize> {
        resolve_index(self.get_int("axis", default), rank)
    }

    /// A constant operand of integers; empty if there is none.
    pub fn get_int_operand(&self, index: usize) -> RuleResult<Vec<i64>> {
        let Some(operand) = self.get_optional_operand(index)? else { return Ok(Vec::new()) };
        match operand.as_constant() {
            Some(list) if list.is_integer => {
                self.scope.reserve_elements(&operand.shape)?;
                Ok(list.values.iter().map(|&number| number as i64).collect())
            }
            _ => reject("its parameters are not constant"),
        }
    }

    /// A constant operand of extents.
    pub fn get_shape_operand(&self, index: usize) -> RuleResult<Vec<usize>> {
        Ok(self.get_int_operand(index)?.iter().map(|&extent| extent as usize).collect())
    }

    /// A list that older operator sets hold in an attribute and newer ones in the second operand.
    pub fn get_int_list(&self, name: &str) -> RuleResult<Vec<i64>> {
        self.get_attribute(name)
            .map_or_else(|| self.get_int_operand(1), |attribute| Ok(attribute.ints.clone()))
    }

    /// The one axis that a `Softmax` normalizes.
    pub fn get_softmax_axis(&self, rank: usize) -> RuleResult<usize> {
        if self.scope.opset >= 13 {
            return self.get_axis(-1, rank);
        }
        // Before that it spanned the given axis and all later ones.
        let axis = self.get_axis(1, rank)?;
        require(axis + 1 == rank, "it spans several axes")?;
        Ok(axis)
    }
}
