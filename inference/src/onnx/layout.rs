//! Data movement operators, which do not depend on element values.

use std::ops::Range;

use super::node_context::{
    MALFORMED, NodeContext, RuleResult, Scope, count_elements, reject, require, resolve_index,
};
use super::value::Value;

/// `Reshape` and its special cases, none of which changes the order of the elements.
pub fn import_reshape(context: &NodeContext) -> RuleResult {
    let Value { shape: old, symbol } = context.get_operand(0)?;
    let count = count_elements(&old)?;
    let axes = |rank: usize, axes: Vec<i64>| -> RuleResult<Vec<usize>> {
        count_elements(&vec![1; rank])?;
        axes.into_iter().map(|axis| resolve_index(axis, rank)).collect()
    };
    let shape = match context.op_type() {
        "Flatten" => {
            let axis = context.get_int("axis", 1);
            let axis =
                if axis == old.len() as i64 { old.len() } else { resolve_index(axis, old.len())? };
            vec![old[..axis].iter().product(), old[axis..].iter().product()]
        }
        "Unsqueeze" => {
            let added = context.get_int_list("axes")?;
            let rank = old.len() + added.len();
            let (added, mut kept) = (axes(rank, added)?, old.iter().copied());
            (0..rank)
                .filter_map(|i| if added.contains(&i) { Some(1) } else { kept.next() })
                .collect()
        }
        "Squeeze" => {
            let removed = axes(old.len(), context.get_int_list("axes")?)?;
            let is_removed =
                |i: &usize| removed.contains(i) || (removed.is_empty() && old[*i] == 1);
            (0..old.len()).filter(|i| !is_removed(i)).map(|i| old[i]).collect()
        }
        _ => {
            resolve_shape(&context.get_int_operand(1)?, &old, context.get_int("allowzero", 0) == 0)?
        }
    };
    require(count_elements(&shape)? == count, MALFORMED)?;
    Ok(Value { shape, symbol })
}

fn resolve_shape(request: &[i64], old: &[usize], zero_copies: bool) -> RuleResult<Vec<usize>> {
    let extent = |(axis, &extent): (usize, &i64)| match extent {
        -1 => 1,
        0 if zero_copies => old.get(axis).copied().unwrap_or(0),
        _ => extent as usize,
    };
    let mut shape: Vec<usize> = request.iter().enumerate().map(extent).collect();
    if let Some(free) = request.iter().position(|&extent| extent == -1) {
        shape[free] = count_elements(old)? / count_elements(&shape)?.max(1);
    }
    Ok(shape)
}

/// The axis of a `Split` or `Slice`, and the range of each result.
pub fn get_slice_ranges(
    context: &NodeContext,
    shape: &[usize],
) -> RuleResult<(usize, Vec<Range<usize>>)> {
    if context.op_type() == "Slice" {
        let (starts, ends) = (context.get_int_operand(1)?, context.get_int_operand(2)?);
        let ([start], [end]) = (&starts[..], &ends[..]) else {
            return reject("it slices several axes at once");
        };
        require(context.get_int_operand(4)?.iter().all(|&step| step == 1), "its step is not 1")?;
        let axis =
            resolve_index(context.get_int_operand(3)?.first().copied().unwrap_or(0), shape.len())?;
        let extent = shape[axis] as i64;
        let bound = |i: i64| (if i < 0 { i + extent } else { i }).clamp(0, extent) as usize;
        let range = bound(*start)..bound(*end);
        require(!range.is_empty(), "its result is empty")?;
        return Ok((axis, vec![range]));
    }
    let axis = context.get_axis(0, shape.len())?;
    let (extent, parts) = (shape[axis], context.node.output.len());
    let mut lengths = context.get_int_list("split")?;
    if lengths.is_empty() {
        let each = extent.div_ceil(parts.max(1));
        lengths = (0..parts).map(|i| each.min(extent.saturating_sub(i * each)) as i64).collect();
    }
    let mut end = 0;
    let mut ranges = Vec::new();
    for length in lengths {
        require((1..=(extent - end) as i64).contains(&length), MALFORMED)?;
        ranges.push(end..end + length as usize);
        end += length as usize;
    }
    require(end == extent, MALFORMED)?;
    Ok((axis, ranges))
}

/// The old axis that each new axis of a `Transpose` is.
pub fn get_permutation(context: &NodeContext, rank: usize) -> RuleResult<Vec<usize>> {
    let reversed: Vec<i64> = (0..rank as i64).rev().collect();
    let order: Vec<usize> =
        context.get_ints("perm", &reversed).iter().map(|&i| i as usize).collect();
    require(order.len() == rank && (0..rank).all(|axis| order.contains(&axis)), MALFORMED)?;
    Ok(order)
}

pub fn permute_shape(shape: &[usize], order: &[usize]) -> Vec<usize> {
    order.iter().map(|&axis| shape[axis]).collect()
}

pub fn with_extent(shape: &[usize], axis: usize, extent: usize) -> Vec<usize> {
    let mut shape = shape.to_vec();
    shape[axis] = extent;
    shape
}

/// The shape of the operands joined along `axis`.
pub fn get_concat_shape(operands: &[Value], axis: usize) -> RuleResult<Vec<usize>> {
    let first = &operands[0].shape;
    let is_compatible = |shape: &[usize]| {
        shape.len() == first.len() && with_extent(shape, axis, first[axis]) == *first
    };
    require(operands.iter().all(|operand| is_compatible(&operand.shape)), MALFORMED)?;
    let shape = with_extent(first, axis, operands.iter().map(|operand| operand.shape[axis]).sum());
    count_elements(&shape)?;
    Ok(shape)
}

/// The shape that two operands are broadcast to.
pub fn broadcast_shape(a: &[usize], b: &[usize]) -> RuleResult<Vec<usize>> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = long.to_vec();
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        require(*extent == other || *extent == 1 || other == 1, MALFORMED)?;
        *extent = if *extent == 1 { other } else { *extent };
    }
    count_elements(&shape)?;
    Ok(shape)
}

/// Elements in row-major order: a constant's values, or an anchor tensor's fields.
pub struct TensorView<'a, T> {
    pub shape: Vec<usize>,
    pub elements: &'a [T],
}

impl<T: Clone> TensorView<'_, T> {
    pub fn transpose(&self, scope: &Scope, order: &[usize]) -> RuleResult<Vec<T>> {
        let strides = permute_shape(&self.strides(), order);
        self.copy_strided(scope, &permute_shape(&self.shape, order), &strides, 0)
    }

    pub fn slice_axis(
        &self,
        scope: &Scope,
        axis: usize,
        range: &Range<usize>,
    ) -> RuleResult<Vec<T>> {
        let (shape, strides) = (with_extent(&self.shape, axis, range.len()), self.strides());
        self.copy_strided(scope, &shape, &strides, range.start * strides[axis])
    }

    pub fn broadcast(&self, scope: &Scope, shape: &[usize]) -> RuleResult<Vec<T>> {
        require(broadcast_shape(&self.shape, shape)? == shape, MALFORMED)?;
        let mut strides = vec![0; shape.len() - self.shape.len()];
        let operand = self.shape.iter().zip(self.strides());
        strides.extend(operand.map(|(&extent, stride)| if extent == 1 { 0 } else { stride }));
        self.copy_strided(scope, shape, &strides, 0)
    }

    /// Concatenates views whose shapes differ only along `axis`.
    pub fn concat_views(scope: &Scope, views: &[Self], axis: usize) -> RuleResult<Vec<T>> {
        let total = views.iter().map(|view| view.elements.len()).sum();
        let mut joined = Vec::with_capacity(Self::reserve_elements(scope, &[total])?);
        let filled: Vec<&Self> = views.iter().filter(|view| !view.elements.is_empty()).collect();
        let blocks = filled.first().map_or(0, |view| view.shape[..axis].iter().product());
        for block in 0..blocks {
            for view in &filled {
                let length = view.elements.len() / blocks;
                joined.extend_from_slice(&view.elements[block * length..][..length]);
            }
        }
        Ok(joined)
    }

    fn reserve_elements(scope: &Scope, shape: &[usize]) -> RuleResult<usize> {
        let count = count_elements(shape)?;
        scope.reserve_elements(&[count, size_of::<T>() / size_of::<f32>()]).map(|_| count)
    }

    fn strides(&self) -> Vec<usize> {
        (1..=self.shape.len()).map(|axis| self.shape[axis..].iter().product()).collect()
    }

    fn copy_strided(
        &self,
        scope: &Scope,
        shape: &[usize],
        strides: &[usize],
        offset: usize,
    ) -> RuleResult<Vec<T>> {
        fn copy_axis<T: Clone>(from: &[T], shape: &[usize], strides: &[usize], to: &mut Vec<T>) {
            match shape {
                [] => to.push(from[0].clone()),
                [extent] => to.extend((0..*extent).map(|i| from[i * strides[0]].clone())),
                [extent, inner @ ..] => (0..*extent)
                    .for_each(|i| copy_axis(&from[i * strides[0]..], inner, &strides[1..], to)),
            }
        }
        let count = Self::reserve_elements(scope, shape)?;
        let mut elements = Vec::with_capacity(count);
        if count > 0 {
            copy_axis(&self.elements[offset..], shape, strides, &mut elements);
        }
        Ok(elements)
    }
}
