//! Upper bounds on the class logits, which rule out most anchors with fewer multiplications.
//!
//! An input that SiLU produced is `SILU_MIN + x` with `x >= 0`. So the logits of a group of classes
//! are at most their largest bias plus, for each input, their largest weight times `x`.

use std::borrow::Cow;

use super::Filter;

/// A lower bound of SiLU and of its approximations.
const SILU_MIN: f32 = -0.285;
/// The `x` at which the grouping minimizes the bounds.
const TYPICAL_INPUT: f32 = 1.5;
/// Added to each bound, since it rounds differently from the logits.
const ROUNDING_MARGIN: f32 = 0.25;
/// Grouping takes time in proportion to the weight count times the class count.
const MAX_WEIGHT_COUNT: usize = 1 << 18;

/// An affine function of `x`.
#[derive(Clone)]
struct Bound {
    weights: Vec<f32>,
    bias: f32,
}

impl Bound {
    /// The value at [`TYPICAL_INPUT`] of the bound that covers both.
    fn evaluate_union(&self, other: &Self) -> f32 {
        let weights = self.weights.iter().zip(&other.weights).map(|(a, b)| a.max(*b));
        TYPICAL_INPUT * weights.sum::<f32>() + self.bias.max(other.bias)
    }
}

/// A 1×1 convolution of whole blocks, whose largest output is at least that of `logits` for any
/// `input_count` results of SiLU. Returns `None` unless it has at most half as many outputs.
pub fn create_bounding_filter<'g>(
    logits: &Filter,
    input_count: usize,
    lanes: usize,
) -> Option<Filter<'g>> {
    let class_count = logits.bias.len();
    // Larger groups have bounds so loose that too many anchors pass.
    let group_count = (2 * class_count).div_ceil(5).next_multiple_of(lanes);
    if 2 * group_count > class_count || class_count * input_count > MAX_WEIGHT_COUNT {
        return None;
    }
    let create_bound = |class| {
        let weights: Vec<_> =
            (0..input_count).map(|input| logits.get_1x1_weight(class, input)).collect();
        Bound { bias: logits.bias[class] + SILU_MIN * weights.iter().sum::<f32>(), weights }
    };
    let mut groups: Vec<_> = (0..class_count).map(create_bound).collect();
    // The highest classes start the groups, and each other joins the one that then stays lowest.
    groups.sort_by(|a, b| b.evaluate_union(b).total_cmp(&a.evaluate_union(a)));
    for class in groups.split_off(group_count) {
        let unions = groups.iter_mut().map(|group| (group.evaluate_union(&class), group));
        let (_, group) = unions.min_by(|a, b| a.0.total_cmp(&b.0))?;
        group.weights.iter_mut().zip(class.weights).for_each(|(a, b)| *a = a.max(b));
        group.bias = group.bias.max(class.bias);
    }
    let get_bias =
        |group: &Bound| group.bias - SILU_MIN * group.weights.iter().sum::<f32>() + ROUNDING_MARGIN;
    let bias = groups.iter().map(get_bias).collect();
    let rows = groups.into_iter().map(|group| (0, Cow::Owned(group.weights))).collect();
    Some(Filter { kernel: 1, stride: 1, depthwise: false, rows, bias, lanes: Vec::new() })
}

#[test]
fn largest_bound_is_at_least_largest_logit() {
    let (mut random, input_count, class_count) = (fastrand::Rng::with_seed(1), 6, 40);
    let mut generate_values = |count| (0..count).map(|_| 8.0 * random.f32() - 4.0).collect();
    let (weights, bias) =
        (generate_values(class_count * input_count), generate_values(class_count));
    let conv = crate::graph::Conv { kernel: 1, stride: 1, depthwise: false, weights, bias };
    let logits = Filter::from_conv(&conv);
    let bounds = create_bounding_filter(&logits, input_count, 8).unwrap();
    assert_eq!(bounds.bias.len(), 16);
    for _ in 0..1000 {
        let inputs: Vec<_> = (0..input_count)
            .map(|_| random.choice([SILU_MIN, SILU_MIN, 0.0, 9.0]).unwrap())
            .collect();
        let find_max_output = |filter: &Filter| {
            let compute_output = |output| {
                let terms =
                    (0..input_count).map(|it| filter.get_1x1_weight(output, it) * inputs[it]);
                filter.bias[output] + terms.sum::<f32>()
            };
            (0..filter.bias.len()).map(compute_output).fold(f32::MIN, f32::max)
        };
        assert!(find_max_output(&bounds) >= find_max_output(&logits), "{inputs:?}");
    }
}
