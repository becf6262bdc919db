//! Rounds a convolution's weights to int8.

use super::QuantParams;

const MAX_WEIGHT: f32 = 127.0;
/// The maximum bias or calibrated accumulator. Every kernel converts 64 times this.
const MAX_ACCUMULATOR: f32 = (1 << 19) as f32;

/// The scale and bias of one output channel's int8 weights.
pub struct QuantizedChannel {
    /// The real value of one unit of the int32 accumulator.
    pub output_scale: f32,
    /// In units of `output_scale`.
    pub bias: i32,
}

/// What the output channels of one layer have in common.
pub struct WeightQuantizer<'a> {
    /// For each weight of a channel, the parameters of its input.
    pub input_params: &'a [QuantParams],
    /// If the weights are `[row tap][block][column tap][lane]` of a 3×3 kernel, the lane count.
    pub tap_stride: Option<usize>,
    /// The maximum magnitude of the sum of the weights at `2 * i` and `2 * i + 1`, if any.
    pub max_pair_sum: Option<i32>,
}

impl WeightQuantizer<'_> {
    /// Rounds each of `weights` to an integer within ±127. `max_magnitude` is the channel's largest
    /// calibrated result.
    #[inline(always)]
    pub fn quantize_channel(
        &self,
        weights: &mut [f32],
        bias: f32,
        max_magnitude: f32,
    ) -> QuantizedChannel {
        let scaled = weights.iter().zip(self.input_params).map(|(it, params)| it * params.scale);
        let mut exact: Vec<_> = scaled.collect();
        let mut output_scale = (exact.iter().map(|it| it.abs()).fold(0.0, f32::max) / MAX_WEIGHT)
            .max(max_magnitude.max(bias.abs() + 1.0) / MAX_ACCUMULATOR);
        if let Some(limit) = self.max_pair_sum {
            let sums = exact.as_chunks().0.iter().map(|[first, second]| (first + second).abs());
            // Rounding, up or down, adds less than 2 to a sum.
            output_scale = output_scale.max(sums.fold(0.0, f32::max) / (limit - 2) as f32);
        }
        for (weight, exact) in weights.iter_mut().zip(&mut exact) {
            *exact = (*exact / output_scale).clamp(-MAX_WEIGHT, MAX_WEIGHT);
            *weight = exact.round_ties_even();
        }
        // Adjacent pixels are similar, and the channels of a pixel rise and fall together, so the
        // sum of their weights' errors causes much of the error in the result.
        let (length, row_length) = (weights.len(), weights.len() / 3);
        match self.tap_stride {
            None => balance_errors(weights, &exact, 0..length),
            Some(lanes) => {
                for first in (0..row_length).step_by(3 * lanes).flat_map(|it| it..it + lanes) {
                    let taps = (0..9).map(|tap| first + tap / 3 * row_length + tap % 3 * lanes);
                    balance_errors(weights, &exact, taps);
                }
            }
        }
        // Bias correction: subtract the mean error that rounding adds to the accumulator.
        let errors = weights.iter().zip(&exact).zip(self.input_params);
        let rounding_bias: f32 = errors
            .map(|((weight, exact), params)| (weight - exact) * (params.mean / params.scale))
            .sum();
        QuantizedChannel {
            output_scale,
            bias: (bias / output_scale - rounding_bias).round() as i32,
        }
    }
}

/// Rounds some of the weights at `indices` the other way, so that their errors sum to at most a half.
#[inline(always)]
fn balance_errors(
    weights: &mut [f32],
    exact: &[f32],
    indices: impl Iterator<Item = usize> + Clone,
) {
    let excess = indices.clone().map(|index| weights[index] - exact[index]).sum::<f32>().round();
    let step = excess.signum();
    for _ in 0..excess.abs() as usize {
        let mut worst = (0, f32::MIN);
        for index in indices.clone() {
            let error = step * (weights[index] - exact[index]);
            worst = if error > worst.1 { (index, error) } else { worst };
        }
        weights[worst.0] -= step;
    }
}

#[test]
fn weights_meet_their_limits_and_kernel_errors_cancel() {
    let (mut random, lanes, length) = (fastrand::Rng::with_seed(1), 4, 9 * 8);
    let input_params = &vec![QuantParams { scale: 1.0, zero_point: 0, mean: 0.0 }; length];
    let cases = [None, Some(128)].map(|limit| [(limit, None), (limit, Some(lanes))]);
    for (max_pair_sum, tap_stride) in cases.concat().repeat(100) {
        let original: Vec<_> = (0..length).map(|_| 2.0 * random.f32() - 1.0).collect();
        let mut weights = original.clone();
        let quantizer = WeightQuantizer { input_params, tap_stride, max_pair_sum };
        let scale = quantizer.quantize_channel(&mut weights, 0.0, 1.0).output_scale;
        let mut kernel_errors = [0.0; 8];
        for (index, (weight, original)) in weights.iter().zip(original).enumerate() {
            let error = weight - original / scale;
            assert!(weight.fract() == 0.0 && weight.abs() <= MAX_WEIGHT && error.abs() < 1.0);
            kernel_errors[tap_stride.map_or(0, |_| index % 24 / 12 * lanes + index % lanes)] +=
                error;
        }
        assert!(kernel_errors.iter().all(|error| error.abs() <= 0.501), "{kernel_errors:?}");
        let limit = max_pair_sum.unwrap_or(i32::MAX) as f32;
        assert!(weights.chunks(2).all(|pair| (pair[0] + pair[1]).abs() <= limit));
    }
}
