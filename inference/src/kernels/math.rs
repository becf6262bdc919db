//! Approximations of SiLU and of the exponential.

use std::f32::consts::LOG2_E;

use super::{Backend, Vector};

/// Ways to compute `x * sigmoid(x)`.
pub enum SiluMethod {
    /// By an exponential and a division.
    Exact,
    /// As `x / 2 - |x| / 2 * (2 * sigmoid(-|x|) - 1)`, with a polynomial for the root of the sigmoid:
    /// nine operations.
    Polynomial,
    /// With a piecewise-linear sigmoid: six operations where [`Vector::lookup_table`] is one.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Table,
}

/// A minimax fit of the fourth root of `2 * sigmoid(2 * h)`, from `limit`, where the fit is near
/// zero, up to zero.
struct PolynomialFit {
    limit: f32,
    /// Highest power first.
    coefficients: &'static [f32],
}

const FINE: PolynomialFit = PolynomialFit {
    limit: -4.75,
    coefficients: &[-0.004_755_918, -0.038_666_9, -0.062_553_48, 0.277_229_8, 1.005_278],
};
/// Two operations fewer, for results that are quantized with steps of [`MIN_COARSE_SCALE`] or more.
const COARSE: PolynomialFit =
    PolynomialFit { limit: -5.707, coefficients: &[0.031_126_64, 0.355_193_6, 1.022_828_6] };

/// The error of [`COARSE`] does not cancel between pixels as rounding errors do, so it must be far
/// smaller than a quantization step.
pub const MIN_COARSE_SCALE: f32 = 0.025;

/// Whether `B` can quantize, and has a cheaper SiLU for that.
pub const fn has_coarse_silu<B: Backend>() -> bool {
    B::INT8_KERNELS.is_some() && matches!(B::SILU, SiluMethod::Polynomial)
}

/// Intercepts and slopes of `2 * sigmoid(2 * h)` around each multiple of a quarter, indexed by four
/// times that multiple modulo 32. The outermost pieces are flat.
const SIGMOID_SEGMENTS: [[f32; 32]; 2] = {
    const fn sigmoid(x: f64) -> f64 {
        let (mut power, mut squarings) = (1.0 - x / (1 << 30) as f64, 0);
        while squarings < 30 {
            (power, squarings) = (power * power, squarings + 1);
        }
        1.0 / (1.0 + power)
    }
    let (mut segments, mut segment) = ([[0.0; 32]; 2], -14_i32);
    while segment <= 14 {
        // A line through these two points is the best fit to a parabola.
        let (left, right) = (segment as f64 / 2.0 - 0.144, segment as f64 / 2.0 + 0.144);
        let slope = (sigmoid(right) - sigmoid(left)) / (right - left);
        segments[0][segment.rem_euclid(32) as usize] = 2.0 * (sigmoid(left) - slope * left) as f32;
        segments[1][segment.rem_euclid(32) as usize] = 4.0 * slope as f32;
        segment += 1;
    }
    segments[0][15] = 2.0;
    segments
};

/// The factor on the argument of [`Silu::apply`]. It is folded into the weights, and saves one
/// operation.
pub fn get_activation_scale(has_silu: bool) -> f32 {
    if has_silu { 0.5 } else { 1.0 }
}

/// SiLU, with its constants in vectors.
pub struct Silu<B: Backend, const IS_COARSE: bool> {
    coefficients: [B::Vector; FINE.coefficients.len()],
    minus_one: B::Vector,
}

impl<B: Backend, const IS_COARSE: bool> Silu<B, IS_COARSE> {
    const FIT: PolynomialFit = if IS_COARSE { COARSE } else { FINE };

    /// `cpu_token` is any vector, which proves CPU support.
    #[inline(always)]
    pub fn new(cpu_token: B::Vector) -> Self {
        let mut coefficients = [cpu_token; _];
        for index in 0..Self::FIT.coefficients.len() {
            coefficients[index] = cpu_token.splat(Self::FIT.coefficients[index]);
        }
        Self { coefficients, minus_one: cpu_token.splat(-1.0) }
    }

    /// SiLU of `2 * h`, for each `h` of `values`.
    #[inline(always)]
    pub fn apply<const N: usize>(&self, mut values: [B::Vector; N]) -> [B::Vector; N] {
        match B::SILU {
            SiluMethod::Exact => {
                for h in &mut values {
                    let exponent =
                        B::Vector::reload(&self.minus_one).add_product(*h, h.splat(-2.0 * LOG2_E));
                    *h = h.div(exp2(exponent).add(h.splat(0.5)));
                }
            }
            // Each step runs for all values before the next, so that their latencies overlap.
            SiluMethod::Polynomial => {
                let first = self.coefficients[0];
                let [mut negatives, mut clamped, mut roots] = [[first; N]; 3];
                for index in 0..N {
                    negatives[index] = values[index].negative_abs();
                    clamped[index] = negatives[index].max(first.splat(Self::FIT.limit));
                }
                for term in 1..const { Self::FIT.coefficients.len() } {
                    for index in 0..N {
                        let coefficient = B::Vector::reload(&self.coefficients[term]);
                        roots[index] = coefficient.add_product(roots[index], clamped[index]);
                    }
                }
                for root in &mut roots {
                    *root = root.mul(*root);
                }
                for square in &mut roots {
                    *square = B::Vector::reload(&self.minus_one).add_product(*square, *square);
                }
                for index in 0..N {
                    values[index] = values[index].add_product(roots[index], negatives[index]);
                }
            }
            SiluMethod::Table => {
                let [intercepts, slopes] = &SIGMOID_SEGMENTS;
                for h in &mut values {
                    // Adding this leaves the nearest number of quarters in the mantissa's low bits.
                    let segment = h.clamp(3.75).add(h.splat((3 << 20) as f32));
                    let intercept = segment.lookup_table(intercepts);
                    *h = h.mul(intercept.add_product(segment.lookup_table(slopes), *h));
                }
            }
        }
        values
    }
}

/// `2^x`. It underflows to zero and saturates on overflow.
#[inline(always)]
pub fn exp2<V: Vector>(x: V) -> V {
    let (integer_part, fraction) = x.split();
    // Fits of 2^f on -0.5..0.5, highest power first, each good to its type's precision.
    let coefficients: &[f32] = if V::FLOAT_BITS.0 > 10 {
        &[0.009_582_853, 0.055_906_425, 0.240_240_99, 0.693_124_2, 1.0]
    } else {
        &[0.055_008_93, 0.242_210_96, 0.693_282_9, 1.0]
    };
    let mut power = x.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        power = x.splat(coefficient).add_product(power, fraction);
    }
    power.scale(integer_part)
}

#[cfg(test)]
mod tests {
    use half::f16;
    use strum::VariantArray;

    use super::*;
    use crate::kernels::isa::{WithBackend, with_backend};
    use crate::kernels::options::{KernelSet, Precision};
    use crate::kernels::vector::MAX_LANES;

    /// Errors are absolute up to 1, and relative above.
    struct CheckBounds {
        is_coarse: bool,
    }

    impl WithBackend for CheckBounds {
        type Output = ();

        unsafe fn call<B: Backend>(self) {
            let all = (0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f32());
            let values: Vec<_> = all.filter(|value| value.is_finite()).collect();
            let mut max_errors = [0.0_f64; 2];
            for chunk in values.chunks(B::Vector::LANES) {
                let mut lanes = [0.0; MAX_LANES];
                lanes[..chunk.len()].copy_from_slice(chunk);
                // SAFETY: the caller guarantees CPU support.
                let [silus, powers] = unsafe {
                    B::with_cpu_features(
                        #[inline(always)]
                        || {
                            let x = B::Vector::new(&lanes);
                            let h = [x.mul(x.splat(0.5))];
                            let [silu] = match self.is_coarse {
                                true => Silu::<B, true>::new(x).apply(h),
                                false => Silu::<B, false>::new(x).apply(h),
                            };
                            [silu.lanes(), exp2(x.min(x.splat(0.0))).lanes()]
                        },
                    )
                };
                for (lane, x) in chunk.iter().map(|&x| f64::from(x)).enumerate() {
                    let silu = x / (1.0 + (-x).exp());
                    let errors = [
                        (f64::from(silus[lane]) - silu).abs() / silu.max(1.0),
                        (f64::from(powers[lane]) - x.min(0.0).exp2()).abs(),
                    ];
                    assert!(!errors[0].is_nan() && !errors[1].is_nan(), "at {x}");
                    max_errors = [max_errors[0].max(errors[0]), max_errors[1].max(errors[1])];
                }
            }
            let silu_bound = match B::SILU {
                SiluMethod::Exact => 1e-5,
                SiluMethod::Polynomial => {
                    let fit = if self.is_coarse { 5.4e-3 } else { 1.1e-3 };
                    // Arithmetic in fp16 adds to that.
                    fit + if B::TARGET.wide_bytes == 2 { 2e-3 } else { 0.0 }
                }
                // The magnitude of SiLU at -7.25, below which the table returns zero.
                SiluMethod::Table => 5.2e-3,
            };
            let exp2_bound = if B::TARGET.wide_bytes == 2 { 1e-3 } else { 1e-5 };
            assert!(max_errors[0] <= silu_bound && max_errors[1] <= exp2_bound, "{max_errors:?}");
        }
    }

    #[test]
    fn approximation_errors_are_bounded_for_every_fp16_value() {
        for &kernels in KernelSet::VARIANTS.iter().filter(|kernels| kernels.is_supported()) {
            for (precision, is_coarse) in
                [(Precision::Half, false), (Precision::Int8, true), (Precision::Fp32, false)]
            {
                with_backend(kernels, precision, CheckBounds { is_coarse }).unwrap();
            }
        }
    }
}
