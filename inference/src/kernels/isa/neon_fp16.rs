//! NEON with fp16 arithmetic, as on the Pi 5.

// These functions are always inlined into `with_cpu_features`, which has the features that they lack.
#![allow(unknown_lints, renamed_and_removed_lints, inline_always_mismatching_target_features)]

use std::arch::aarch64::*;
use std::arch::is_aarch64_feature_detected;
use std::mem::transmute;

use half::f16;

use super::neon::{hide_value, narrow, reload_vector, widen};
use super::sdot::{self, Sdot};
use crate::kernels::Backend;
use crate::kernels::backend::Int8Kernels;
use crate::kernels::microkernel::Microkernel;
use crate::kernels::tile::{Panels, Pointwise, Stem, ThreeTaps, panels};
use crate::kernels::vector::{Element, MAX_LANES, Vector, element, lanewise};

/// Near this value the ULP of fp16 is 1, so its bits are an integer and need no conversion.
pub const QUANTIZED_BIAS: f16 = f16::from_f32_const(1536.0);
const BIAS_BITS: i16 = QUANTIZED_BIAS.to_bits() as i16;

pub fn is_supported() -> bool {
    is_aarch64_feature_detected!("fp16") && is_aarch64_feature_detected!("dotprod")
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct F16x8(float16x8_t);

impl F16x8 {
    #[inline(always)]
    pub(super) fn from_bits(bits: uint16x8_t) -> Self {
        // SAFETY: the same size, and any bits are valid.
        unsafe { transmute::<uint16x8_t, Self>(bits) }
    }

    #[inline(always)]
    pub(super) fn bits(self) -> uint16x8_t {
        // SAFETY: the same size, and any bits are valid.
        unsafe { transmute::<Self, uint16x8_t>(self) }
    }

    /// The integers that these values exceed [`QUANTIZED_BIAS`] by.
    #[inline(always)]
    fn remove_bias(self) -> int16x8_t {
        // SAFETY: every aarch64 CPU has NEON.
        unsafe { vqsubq_s16(vreinterpretq_s16_u16(self.bits()), vdupq_n_s16(BIAS_BITS)) }
    }

    #[inline(always)]
    fn to_f32x4_pair(self) -> [float32x4_t; 2] {
        // SAFETY: every aarch64 CPU has NEON.
        unsafe { [widen(vget_low_u16(self.bits())), widen(vget_high_u16(self.bits()))] }
    }
}

impl Vector for F16x8 {
    const LANES: usize = 8;
    const FLOAT_BITS: (u32, u32) = (10, 15);

    lanewise! {
        unsafe fn new(lanes: &[f32; MAX_LANES]) -> Self =
            Self::from_bits(vcombine_u16(narrow(vld1q_f32(lanes.as_ptr())), narrow(vld1q_f32(lanes[4..].as_ptr()))));
        unsafe fn zero() -> Self = Self::from_bits(vdupq_n_u16(0));
        unsafe fn load_half(from: *const f16) -> Self = f16::load(from);
        unsafe fn load_quantized(from: *const u8) -> Self =
            Self::from_bits(vreinterpretq_u16_s16(vaddw_s8(vdupq_n_s16(BIAS_BITS), vld1_s8(from.cast()))));
        unsafe fn store_quantized(self, to: *mut u8) = vst1_s8(to.cast(), vqmovn_s16(self.remove_bias()));
        unsafe fn store_quantized_pair(self, next: Self, to: *mut u8) =
            vst1q_s8(to.cast(), vqmovn_high_s16(vqmovn_s16(self.remove_bias()), next.remove_bias()));
        fn reload(value: &Self) -> Self = reload_vector(value);
        fn lanes(self) -> [f32; MAX_LANES] =
            transmute::<[[float32x4_t; 2]; 2], [f32; MAX_LANES]>([self.to_f32x4_pair(), [vdupq_n_f32(0.0); 2]]);
        fn splat(self, value: f32) -> Self = {
            let bits = vreinterpretq_u32_u16(vdupq_n_u16(f16::from_f32_const(value).to_bits()));
            Self::from_bits(vreinterpretq_u16_u32(hide_value(bits)))
        };
        fn add(self, other: Self) -> Self = Self(vaddq_f16(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(vsubq_f16(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(vmulq_f16(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(vdivq_f16(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(vminq_f16(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(vmaxq_f16(self.0, other.0));
        fn add_product(self, a: Self, b: Self) -> Self = Self(vfmaq_f16(self.0, a.0, b.0));
        fn sub_product(self, a: Self, b: Self) -> Self = Self(vfmsq_f16(self.0, a.0, b.0));
        fn negative_abs(self) -> Self = Self::from_bits(vorrq_u16(self.bits(), self.splat(-0.0).bits()));
        fn mantissa_to_exponent(self) -> Self = Self::from_bits(vshlq_n_u16::<10>(self.bits()));
        fn any_at_least(self, other: Self) -> bool = vmaxvq_u32(vreinterpretq_u32_u16(vcgeq_f16(self.0, other.0))) != 0;
        fn reduce_max(self) -> f32 = vmaxvq_f32(vmaxq_f32(self.to_f32x4_pair()[0], self.to_f32x4_pair()[1]));
        fn reduce_sum(self) -> f32 = vaddvq_f32(vaddq_f32(self.to_f32x4_pair()[0], self.to_f32x4_pair()[1]));
    }
}

element! {
    f16 as F16x8, |from| F16x8::from_bits(vld1q_u16(from.cast())), |to, x| vst1q_u16(to.cast(), x.bits())
}

/// Stores activations and weights as fp16, and accumulates in fp16.
pub struct NeonFp16;

impl Microkernel for NeonFp16 {
    type Vector = F16x8;
    type Accumulator = F16x8;
    type Input = f16;
    type Weight = f16;

    #[inline(always)]
    unsafe fn accumulate<const PIXELS: usize, const BLOCKS: usize>(
        accumulators: &mut [[F16x8; BLOCKS]; PIXELS],
        input: *const f16,
        step: usize,
        channels: usize,
        weights: [*const f16; BLOCKS],
    ) {
        // SAFETY: the caller guarantees CPU support and that these vectors of channels can be read.
        unsafe {
            for vector in 0..channels.div_ceil(8) {
                let mut pixels = [F16x8::zero(); PIXELS];
                for pixel in 0..PIXELS {
                    pixels[pixel] = f16::load(input.add(pixel * step + 8 * vector));
                }
                macro_rules! by_lane {
                    ($($lane:literal)*) => {$(
                        for block in 0..if 8 * vector + $lane < channels { BLOCKS } else { 0 } {
                            let row: F16x8 = f16::load(weights[block].add((8 * vector + $lane) * 8));
                            for pixel in 0..PIXELS {
                                let sum = &mut accumulators[pixel][block].0;
                                *sum = vfmaq_laneq_f16::<$lane>(*sum, row.0, pixels[pixel].0);
                            }
                        }
                    )*};
                }
                by_lane!(0 1 2 3 4 5 6 7);
            }
        }
    }
}

impl Backend for NeonFp16 {
    // Twenty registers of accumulators, five of pixels and four of weights fill 29 of the 32.
    const STEM_PANELS: Panels<F16x8> = panels!(Self, Stem; 2: [8, 1], 1: [8, 1]);
    const POINTWISE_PANELS: Panels<F16x8> = panels!(Self, Pointwise; 4: [5, 4, 3, 2, 1], 4: [4, 2, 1], 2: [5, 4, 3, 2, 1], 2: [8, 4, 2, 1], 1: [8, 5, 2, 1]);
    const THREE_TAP_PANELS: Panels<F16x8> = panels!(Self, ThreeTaps<1>; 2: [5, 3, 1], 1: [5, 1]);
    const INT8_KERNELS: Option<Int8Kernels<F16x8>> = Some(Int8Kernels {
        pointwise_panels: panels!(Sdot, Pointwise; 2: [5, 3, 2, 1], 1: [8, 4, 1]),
        three_tap_panels: [
            panels!(Sdot, ThreeTaps<1>; 2: [5, 3, 2, 1], 1: [8, 4, 1]),
            panels!(Sdot, ThreeTaps<2>; 2: [5, 3, 2, 1], 1: [4, 1]),
        ],
        depth: Sdot::DEPTH,
        max_pair_sum: None,
        byte_offset: 0,
        quantized_bias: QUANTIZED_BIAS.to_f32_const(),
        accumulator_divisor: sdot::ACCUMULATOR_DIVISOR,
        accumulator_offset: sdot::ACCUMULATOR_OFFSET,
    });
    const HAS_SPARE_REGISTERS: bool = true;

    #[target_feature(enable = "fp16,dotprod")]
    unsafe fn with_cpu_features<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn as_weight(value: f16) -> f16 {
        value
    }
}
