//! NEON without fp16 arithmetic, as on the Pi 3 and 4: f32 arithmetic, on bf16 or f32 values.

use std::arch::aarch64::*;
use std::arch::asm;
use std::marker::PhantomData;
use std::mem::{transmute, transmute_copy};

use half::{bf16, f16};

use super::smull::Smull;
use crate::kernels::Backend;
use crate::kernels::backend::Int8Kernels;
use crate::kernels::microkernel::Microkernel;
use crate::kernels::tile::{Panels, Pointwise, Stem, ThreeTaps, panels};
use crate::kernels::vector::{Element, MAX_LANES, Number, Vector, element, lanewise};
use crate::program::Board;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct F32x4(pub(super) float32x4_t);

impl Vector for F32x4 {
    const LANES: usize = 4;

    lanewise! {
        unsafe fn new(lanes: &[f32; MAX_LANES]) -> Self = f32::load(lanes.as_ptr());
        unsafe fn load_half(from: *const f16) -> Self = Self(widen(vld1_u16(from.cast())));
        unsafe fn load_quantized(from: *const u8) -> Self = {
            let bytes = vreinterpret_s8_s32(vset_lane_s32::<0>(from.cast::<i32>().read_unaligned(), vdup_n_s32(0)));
            Self(vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes)))))
        };
        unsafe fn store_quantized(self, to: *mut u8) = {
            let bytes = vqmovn_s16(vcombine_s16(vqmovn_s32(vcvtnq_s32_f32(self.0)), vdup_n_s16(0)));
            to.cast::<i32>().write_unaligned(vget_lane_s32::<0>(vreinterpret_s32_s8(bytes)))
        };
        unsafe fn store_quantized_pair(self, next: Self, to: *mut u8) = {
            let halves = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(self.0)), vcvtnq_s32_f32(next.0));
            vst1_s8(to.cast(), vqmovn_s16(halves))
        };
        fn reload(value: &Self) -> Self = reload_vector(value);
        fn lanes(self) -> [f32; MAX_LANES] = {
            let zero = vdupq_n_f32(0.0);
            transmute::<[float32x4_t; 4], [f32; MAX_LANES]>([self.0, zero, zero, zero])
        };
        fn splat(self, value: f32) -> Self = Self(vdupq_n_f32(value));
        fn add(self, other: Self) -> Self = Self(vaddq_f32(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(vsubq_f32(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(vmulq_f32(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(vdivq_f32(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(vminq_f32(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(vmaxq_f32(self.0, other.0));
        fn add_product(self, a: Self, b: Self) -> Self = Self(vfmaq_f32(self.0, a.0, b.0));
        fn sub_product(self, a: Self, b: Self) -> Self = Self(vfmsq_f32(self.0, a.0, b.0));
        fn negative_abs(self) -> Self =
            Self(vreinterpretq_f32_u32(vorrq_u32(vreinterpretq_u32_f32(self.0), hide_value(vdupq_n_u32(1 << 31)))));
        fn mantissa_to_exponent(self) -> Self =
            Self(vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(self.0))));
        fn any_at_least(self, other: Self) -> bool = vmaxvq_u32(vcgeq_f32(self.0, other.0)) != 0;
        fn reduce_max(self) -> f32 = vmaxvq_f32(self.0);
        fn reduce_sum(self) -> f32 = vaddvq_f32(self.0);
    }
}

element!(f32 as F32x4, |from| F32x4(vld1q_f32(from)), |to, vector| vst1q_f32(to, vector.0));
// Converting bf16 takes one shift, and fp16 three times as long.
element! {
    bf16 as F32x4,
    |from| F32x4(vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from.cast())))),
    |to, x| vst1_u16(to.cast(), vrshrn_n_u32::<16>(vreinterpretq_u32_f32(x.0)))
}

/// Hides a value from the optimizer, which would otherwise rematerialize a constant inside loops, or
/// turn one operation on it into two.
#[inline(always)]
pub fn hide_value(mut bits: uint32x4_t) -> uint32x4_t {
    // SAFETY: no instruction at all.
    unsafe { asm!("/* {:v} */", inout(vreg) bits, options(pure, nomem, nostack, preserves_flags)) };
    bits
}

/// Copies a vector by a load. A register copy would take a vector unit, while the load units are
/// idle.
///
/// # Safety
/// `V` is one NEON register.
#[inline(always)]
pub unsafe fn reload_vector<V: Vector>(value: &V) -> V {
    // SAFETY: as above, and any bits are valid in a register.
    unsafe {
        // A volatile load that is used as floats would go through the integer registers.
        transmute_copy(&hide_value(std::ptr::from_ref(value).cast::<uint32x4_t>().read_volatile()))
    }
}

// Every NEON converts fp16, but the intrinsics would ask for the Pi 5's fp16 arithmetic too.
#[inline(always)]
pub fn widen(halves: uint16x4_t) -> float32x4_t {
    let floats;
    // SAFETY: a base instruction, on registers alone.
    unsafe {
        asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack))
    };
    floats
}

#[inline(always)]
pub fn narrow(floats: float32x4_t) -> uint16x4_t {
    let halves;
    // SAFETY: a base instruction, on registers alone.
    unsafe {
        asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) halves, in(vreg) floats, options(pure, nomem, nostack))
    };
    halves
}

/// Stores activations and weights as `E`.
///
/// A bf16 weight is not widened. It is loaded as the upper half of an f32, whose lower half is the
/// weight before it in memory, and [`Backend::encode_weight`] compensates for that.
pub struct Neon<E>(PhantomData<E>);

impl<E: Element<F32x4> + Number> Microkernel for Neon<E> {
    type Vector = F32x4;
    type Accumulator = F32x4;
    type Input = E;
    type Weight = E;

    const DEPTH: usize = size_of::<f32>() / size_of::<E>();

    #[inline(always)]
    unsafe fn accumulate<const PIXELS: usize, const BLOCKS: usize>(
        accumulators: &mut [[F32x4; BLOCKS]; PIXELS],
        input: *const E,
        step: usize,
        channels: usize,
        weights: [*const E; BLOCKS],
    ) {
        // SAFETY: the caller guarantees that these vectors of channels are readable, and one
        // weight before the first.
        unsafe {
            for vector in 0..channels.div_ceil(4) {
                let mut pixels = [F32x4::zero(); PIXELS];
                for pixel in 0..PIXELS {
                    pixels[pixel] = E::load(input.add(pixel * step + 4 * vector));
                }
                macro_rules! by_lane {
                    ($($lane:literal)*) => {$(
                        for block in 0..if 4 * vector + $lane < channels { BLOCKS } else { 0 } {
                            let index = (4 * vector + $lane) / Self::DEPTH * 4 * Self::DEPTH + $lane % Self::DEPTH;
                            let row = weights[block].add(index).sub(Self::DEPTH - 1);
                            let row = row.cast::<float32x4_t>().read_unaligned();
                            for pixel in 0..PIXELS {
                                let sum = &mut accumulators[pixel][block].0;
                                *sum = vfmaq_laneq_f32::<$lane>(*sum, row, pixels[pixel].0);
                            }
                        }
                    )*};
                }
                by_lane!(0 1 2 3);
            }
        }
    }
}

impl<E: Element<F32x4> + Number> Backend for Neon<E> {
    // Twenty accumulators, five pixels and four weights fill 29 of the 32 registers.
    const STEM_PANELS: Panels<F32x4> = panels!(Self, Stem; 4: [4, 1], 1: [4, 1]);
    const POINTWISE_PANELS: Panels<F32x4> =
        panels!(Self, Pointwise; 4: [5, 4, 3, 2, 1], 2: [5, 2, 1], 1: [10, 2, 1]);
    const THREE_TAP_PANELS: Panels<F32x4> = panels!(Self, ThreeTaps<1>; 4: [5, 3, 1], 1: [5, 1]);
    const INT8_KERNELS: Option<Int8Kernels<F32x4>> = match size_of::<E>() {
        2 => Some(Int8Kernels {
            pointwise_panels: panels!(Smull, Pointwise; 4: [5, 3, 2, 1], 2: [5, 3, 1], 1: [5, 1]),
            three_tap_panels: [
                panels!(Smull, ThreeTaps<1>; 4: [5, 3, 2, 1], 2: [5, 3, 1], 1: [5, 1]),
                panels!(Smull, ThreeTaps<2>; 4: [5, 3, 2, 1], 2: [5, 3, 1], 1: [5, 1]),
            ],
            depth: Smull::DEPTH,
            max_pair_sum: None,
            byte_offset: 0,
            quantized_bias: 0.0,
            accumulator_divisor: 1.0,
            accumulator_offset: 0,
        }),
        _ => None,
    };
    const BOARD: Board = Board::Pi4;

    #[inline(never)]
    unsafe fn with_cpu_features<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn encode_weight(value: f32, previous: E) -> E {
        if Self::DEPTH == 1 {
            return E::from_f32(value);
        }
        let lower_half = previous.into().to_bits() >> 16;
        let magnitude = (value.abs().to_bits() + 0x8000).saturating_sub(lower_half) & 0xffff_0000;
        E::from_f32(f32::from_bits(magnitude).copysign(value))
    }

    #[inline(always)]
    fn as_weight(value: E) -> E {
        value
    }
}
