//! AVX2 with FMA and F16C: f32 or int16 arithmetic, on fp16 or f32 activations.

use std::arch::x86_64::*;
use std::mem::transmute;

use half::f16;

use super::pmaddubsw::{self, Pmaddubsw};
use super::pmaddwd::Pmaddwd;
use crate::kernels::Backend;
use crate::kernels::backend::Int8Kernels;
use crate::kernels::int16::{Int16Kernels, quantize_inputs};
use crate::kernels::microkernel::{Broadcast, Microkernel};
use crate::kernels::tile::{Panels, Pointwise, Stem, ThreeTaps, panels};
use crate::kernels::vector::{Element, MAX_LANES, Number, Vector, element, lanewise};

pub fn is_supported() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct F32x8(pub(super) __m256);

impl Vector for F32x8 {
    const LANES: usize = 8;

    lanewise! {
        unsafe fn new(lanes: &[f32; MAX_LANES]) -> Self = f32::load(lanes.as_ptr());
        unsafe fn load_half(from: *const f16) -> Self = f16::load(from);
        unsafe fn load_quantized(from: *const u8) -> Self =
            Self(_mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast()))));
        unsafe fn store_quantized(self, to: *mut u8) = {
            // A float beyond the range of `i32` converts to its minimum.
            let values = _mm256_cvtps_epi32(self.min(self.splat(255.0)).0);
            let halves = _mm_packs_epi32(_mm256_castsi256_si128(values), _mm256_extracti128_si256::<1>(values));
            _mm_storel_epi64(to.cast(), _mm_packus_epi16(halves, halves))
        };
        fn lanes(self) -> [f32; MAX_LANES] = transmute::<[__m256; 2], [f32; MAX_LANES]>([self.0, _mm256_setzero_ps()]);
        fn splat(self, value: f32) -> Self = Self(_mm256_set1_ps(value));
        fn add(self, other: Self) -> Self = Self(_mm256_add_ps(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(_mm256_sub_ps(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm256_mul_ps(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(_mm256_div_ps(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(_mm256_min_ps(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(_mm256_max_ps(self.0, other.0));
        fn add_product(self, a: Self, b: Self) -> Self = Self(_mm256_fmadd_ps(a.0, b.0, self.0));
        fn sub_product(self, a: Self, b: Self) -> Self = Self(_mm256_fnmadd_ps(a.0, b.0, self.0));
        fn negative_abs(self) -> Self = Self(_mm256_or_ps(_mm256_set1_ps(-0.0), self.0));
        fn mantissa_to_exponent(self) -> Self =
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))));
        fn any_at_least(self, other: Self) -> bool =
            _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GE_OQ>(self.0, other.0)) != 0;
        fn reduce_max(self) -> f32 = transmute::<__m256, [f32; 8]>(self.0).into_iter().fold(f32::MIN, f32::max);
        fn reduce_sum(self) -> f32 = transmute::<__m256, [f32; 8]>(self.0).iter().sum();
    }
}

element! { f32 as F32x8, |from| F32x8(_mm256_loadu_ps(from)), |to, x| _mm256_storeu_ps(to, x.0) }
element!(f16 as F32x8, |from| F32x8(_mm256_cvtph_ps(_mm_loadu_si128(from.cast()))), |to, x| {
    _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x.0))
});

/// Stops the compiler from reassociating the additions, which would spill the products.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn keep_in_register(sum: &mut __m256i) {
    // SAFETY: no instruction at all.
    unsafe {
        std::arch::asm!("/* {} */", inout(ymm_reg) * sum, options(nomem, nostack, preserves_flags))
    };
}

/// Stores activations as `E`. Float weights stay f32, since widening them competes with the
/// multiplications.
pub type Avx2<E> = Broadcast<F32x8, E, f32>;

impl<E: Element<F32x8> + Number> Backend for Avx2<E> {
    // Ten accumulators hide the latency of two FMA units, and leave registers for weights and a
    // broadcast.
    const STEM_PANELS: Panels<F32x8> = panels!(Self, Stem; 2: [5, 1], 1: [8, 1]);
    const POINTWISE_PANELS: Panels<F32x8> =
        panels!(Self, Pointwise; 2: [5, 4, 3, 2, 1], 1: [10, 5, 2, 1]);
    const THREE_TAP_PANELS: Panels<F32x8> = panels!(Self, ThreeTaps<1>; 2: [5, 3, 1], 1: [5, 1]);
    const INT16_KERNELS: Option<Int16Kernels<F32x8>> = match size_of::<E>() {
        2 => Some(Int16Kernels {
            panels: panels!(Pmaddwd, Pointwise; 2: [6, 5, 4, 3, 2, 1], 2: [5, 1], 1: [10, 5, 2, 1]),
            depth: Pmaddwd::DEPTH,
            quantize_inputs: quantize_inputs::<Self, Pmaddwd>,
        }),
        _ => None,
    };
    const INT8_KERNELS: Option<Int8Kernels<F32x8>> = match size_of::<E>() {
        2 => Some(Int8Kernels {
            pointwise_panels: panels!(Pmaddubsw, Pointwise; 2: [5, 3, 2, 1], 1: [8, 2, 1]),
            three_tap_panels: [
                panels!(Pmaddubsw, ThreeTaps<1>; 2: [5, 3, 2, 1], 1: [8, 2, 1]),
                panels!(Pmaddubsw, ThreeTaps<2>; 2: [5, 3, 2, 1], 1: [8, 2, 1]),
            ],
            depth: Pmaddubsw::DEPTH,
            max_pair_sum: Some(pmaddubsw::MAX_PAIR_SUM),
            byte_offset: 128,
            quantized_bias: 128.0,
            accumulator_divisor: 1.0,
            accumulator_offset: 0,
        }),
        _ => None,
    };

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn with_cpu_features<R>(work: impl FnOnce() -> R) -> R {
        work()
    }
}
