//! Plain Rust, for any CPU.

use std::array::from_fn;

use half::f16;

use crate::kernels::Backend;
use crate::kernels::backend::Int8Kernels;
use crate::kernels::microkernel::{Accumulator, Broadcast, Microkernel};
use crate::kernels::tile::{Panels, Pointwise, Stem, ThreeTaps, panels};
use crate::kernels::vector::{Element, MAX_LANES, Number, Vector, lanewise};

const LANES: usize = 8;

#[derive(Clone, Copy)]
pub struct ScalarVector([f32; LANES]);

impl ScalarVector {
    #[inline(always)]
    fn zip(self, other: Self, operation: impl Fn(f32, f32) -> f32) -> Self {
        Self(from_fn(|lane| operation(self.0[lane], other.0[lane])))
    }
}

#[expect(unused_unsafe, reason = "`lanewise` is written for intrinsics")]
impl Vector for ScalarVector {
    const LANES: usize = LANES;

    lanewise! {
        unsafe fn new(lanes: &[f32; MAX_LANES]) -> Self = Self(from_fn(|lane| lanes[lane]));
        unsafe fn load_half(from: *const f16) -> Self = f16::load(from);
        fn lanes(self) -> [f32; MAX_LANES] = from_fn(|lane| self.0.get(lane).copied().unwrap_or(0.0));
        fn splat(self, value: f32) -> Self = Self([value; LANES]);
        fn add(self, other: Self) -> Self = self.zip(other, |a, b| a + b);
        fn sub(self, other: Self) -> Self = self.zip(other, |a, b| a - b);
        fn mul(self, other: Self) -> Self = self.zip(other, |a, b| a * b);
        fn div(self, other: Self) -> Self = self.zip(other, |a, b| a / b);
        fn min(self, other: Self) -> Self = self.zip(other, f32::min);
        fn max(self, other: Self) -> Self = self.zip(other, f32::max);
        fn add_product(self, a: Self, b: Self) -> Self = self.add(a.mul(b));
        fn sub_product(self, a: Self, b: Self) -> Self = self.sub(a.mul(b));
        fn negative_abs(self) -> Self = Self(self.0.map(|lane| -lane.abs()));
        fn mantissa_to_exponent(self) -> Self = Self(self.0.map(|lane| f32::from_bits(lane.to_bits() << 23)));
        fn any_at_least(self, other: Self) -> bool = self.0.iter().zip(&other.0).any(|(a, b)| a >= b);
        fn reduce_max(self) -> f32 = self.0.into_iter().fold(f32::NEG_INFINITY, f32::max);
        fn reduce_sum(self) -> f32 = self.0.iter().sum();
    }
}

impl<E: Number> Element<ScalarVector> for E {
    unsafe fn load(from: *const Self) -> ScalarVector {
        // SAFETY: the caller guarantees that the memory is accessible.
        ScalarVector(unsafe { from.cast::<[E; LANES]>().read() }.map(E::into))
    }

    unsafe fn store(to: *mut Self, vector: ScalarVector) {
        // SAFETY: the caller guarantees that the memory is accessible.
        unsafe { to.cast::<[E; LANES]>().write(vector.0.map(E::from_f32)) }
    }
}

/// Stores activations as `E`.
pub type Scalar<E> = Broadcast<ScalarVector, E, f32>;

impl<E: Number> Backend for Scalar<E> {
    const STEM_PANELS: Panels<ScalarVector> = panels!(Self, Stem; 1: [1]);
    const POINTWISE_PANELS: Panels<ScalarVector> = panels!(Self, Pointwise; 1: [5, 1]);
    const THREE_TAP_PANELS: Panels<ScalarVector> = panels!(Self, ThreeTaps<1>; 1: [1]);
    const INT8_KERNELS: Option<Int8Kernels<ScalarVector>> = Some(Int8Kernels {
        pointwise_panels: panels!(ScalarInt8, Pointwise; 1: [2, 1]),
        three_tap_panels: [
            panels!(ScalarInt8, ThreeTaps<1>; 1: [1]),
            panels!(ScalarInt8, ThreeTaps<2>; 1: [1]),
        ],
        depth: ScalarInt8::DEPTH,
        max_pair_sum: None,
        byte_offset: 0,
        quantized_bias: 0.0,
        accumulator_divisor: 1.0,
        accumulator_offset: 0,
    });

    #[inline(never)]
    unsafe fn with_cpu_features<R>(work: impl FnOnce() -> R) -> R {
        work()
    }
}

/// The portable int8 microkernel.
struct ScalarInt8;

impl Accumulator<ScalarVector> for [i32; LANES] {
    fn dequantize(self, output_scale: ScalarVector, _: &Self) -> ScalarVector {
        ScalarVector(self.map(|sum| sum as f32)).mul(output_scale)
    }
}

impl Microkernel for ScalarInt8 {
    type Vector = ScalarVector;
    type Accumulator = [i32; LANES];
    type Input = i8;
    type Weight = i8;

    const DEPTH: usize = 4;

    unsafe fn accumulate<const PIXELS: usize, const BLOCKS: usize>(
        accumulators: &mut [[[i32; LANES]; BLOCKS]; PIXELS],
        input: *const i8,
        step: usize,
        channels: usize,
        weights: [*const i8; BLOCKS],
    ) {
        type DotGroup = [i8; ScalarInt8::DEPTH];
        for (pixel, accumulators) in accumulators.iter_mut().enumerate() {
            for (accumulators, weights) in accumulators.iter_mut().zip(weights) {
                for group in 0..channels / Self::DEPTH {
                    // SAFETY: the caller guarantees that these channels are readable.
                    let (values, weights) = unsafe {
                        let values = input.add(pixel * step).cast::<DotGroup>().add(group);
                        (*values, *weights.cast::<[DotGroup; LANES]>().add(group))
                    };
                    for (sum, weights) in accumulators.iter_mut().zip(weights) {
                        let pairs = values.into_iter().zip(weights);
                        *sum =
                            sum.wrapping_add(pairs.map(|(a, b)| i32::from(a) * i32::from(b)).sum());
                    }
                }
            }
        }
    }
}

#[test]
fn int8_accumulators_are_exact() {
    // SAFETY: any CPU will do.
    unsafe {
        crate::kernels::microkernel::assert_accumulators_are_exact::<Scalar<f16>, ScalarInt8>()
    }
}
