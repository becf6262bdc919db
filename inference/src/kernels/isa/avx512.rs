//! AVX-512: dot products of bf16 pairs into f32 accumulators, or plain f32.

use std::arch::x86_64::*;
use std::mem::transmute;

use half::{bf16, f16};

use super::vnni::Vnni;
use crate::kernels::Backend;
use crate::kernels::backend::Int8Kernels;
use crate::kernels::math::SiluMethod;
use crate::kernels::microkernel::{Broadcast, Microkernel};
use crate::kernels::tile::{Panels, Pointwise, Stem, ThreeTaps, panels};
use crate::kernels::vector::{Element, MAX_LANES, Vector, element, lanewise};

pub fn is_supported() -> bool {
    is_x86_feature_detected!("avx512bf16")
        && is_x86_feature_detected!("avx512vnni")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct F32x16(pub(super) __m512);

/// `vrangeps`: the lesser magnitude, with the first operand's sign.
const LESSER_MAGNITUDE: i32 = 0b0010;

impl Vector for F32x16 {
    const LANES: usize = 16;

    lanewise! {
        unsafe fn new(lanes: &[f32; MAX_LANES]) -> Self = f32::load(lanes.as_ptr());
        unsafe fn load_half(from: *const f16) -> Self = Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())));
        unsafe fn load_quantized(from: *const u8) -> Self =
            Self(_mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()))));
        unsafe fn store_quantized(self, to: *mut u8) =
            _mm_storeu_si128(to.cast(), _mm512_cvtusepi32_epi8(_mm512_cvtps_epu32(self.max(self.splat(0.0)).0)));
        fn lanes(self) -> [f32; MAX_LANES] = transmute::<__m512, [f32; MAX_LANES]>(self.0);
        fn splat(self, value: f32) -> Self = Self(_mm512_set1_ps(value));
        fn add(self, other: Self) -> Self = Self(_mm512_add_ps(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(_mm512_sub_ps(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm512_mul_ps(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(_mm512_div_ps(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(_mm512_min_ps(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(_mm512_max_ps(self.0, other.0));
        fn add_product(self, a: Self, b: Self) -> Self = Self(_mm512_fmadd_ps(a.0, b.0, self.0));
        fn sub_product(self, a: Self, b: Self) -> Self = Self(_mm512_fnmadd_ps(a.0, b.0, self.0));
        fn negative_abs(self) -> Self = Self(_mm512_or_ps(_mm512_set1_ps(-0.0), self.0));
        fn clamp(self, limit: f32) -> Self = Self(_mm512_range_ps::<LESSER_MAGNITUDE>(self.0, _mm512_set1_ps(limit)));
        fn lookup_table(self, table: &[f32; 32]) -> Self = {
            let [low, high] = transmute::<[f32; 32], [__m512; 2]>(*table);
            Self(_mm512_permutex2var_ps(low, _mm512_castps_si512(self.0), high))
        };
        fn mantissa_to_exponent(self) -> Self =
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))));
        fn split(self) -> (Self, Self) = {
            let fraction = Self(_mm512_reduce_ps::<_MM_FROUND_NO_EXC>(self.0));
            (self.sub(fraction), fraction)
        };
        fn scale(self, integer_part: Self) -> Self = Self(_mm512_scalef_ps(self.0, integer_part.0));
        fn any_at_least(self, other: Self) -> bool = _mm512_cmp_ps_mask::<_CMP_GE_OQ>(self.0, other.0) != 0;
        fn reduce_max(self) -> f32 = _mm512_reduce_max_ps(self.0);
        fn reduce_sum(self) -> f32 = _mm512_reduce_add_ps(self.0);
    }
}

element! { f32 as F32x16, |from| F32x16(_mm512_loadu_ps(from)), |to, x| _mm512_storeu_ps(to, x.0) }
element!(
    bf16 as F32x16,
    |from| {
        // One shuffle puts each value in the upper half of its lane.
        let order = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
        let order = _mm512_slli_epi32::<16>(order);
        let values = _mm512_castsi256_si512(_mm256_loadu_si256(from.cast()));
        F32x16(_mm512_castsi512_ps(_mm512_maskz_permutexvar_epi16(0xAAAA_AAAA, order, values)))
    },
    |to, vector| to.cast::<__m256bh>().write_unaligned(_mm512_cvtneps_pbh(vector.0))
);

/// Twenty accumulators hide the latency of two dot-product units, and divide the usual widths.
macro_rules! tiles {
    ($microkernel:ty, $pattern:ty) => {
        panels!($microkernel, $pattern; 4: [5, 4, 3, 2, 1], 2: [10, 8, 5, 2, 1], 1: [20, 10, 5, 2, 1])
    };
}

/// Stores activations and weights as bf16.
pub struct Avx512Bf16;

impl Microkernel for Avx512Bf16 {
    type Vector = F32x16;
    type Accumulator = F32x16;
    type Input = bf16;
    type Weight = bf16;

    const DEPTH: usize = 2;

    #[inline(always)]
    unsafe fn accumulate<const PIXELS: usize, const BLOCKS: usize>(
        accumulators: &mut [[F32x16; BLOCKS]; PIXELS],
        mut input: *const bf16,
        step: usize,
        channels: usize,
        weights: [*const bf16; BLOCKS],
    ) {
        // SAFETY: the caller guarantees CPU support and that these pairs of channels can be read.
        unsafe {
            for pair in 0..channels.div_ceil(2) {
                if step < channels {
                    // Neighbors overlap, and the compiler would spill their values to share them.
                    std::arch::asm!("/* {} */", inout(reg) input, options(readonly, nostack, preserves_flags));
                }
                let mut row = [transmute::<__m512, __m512bh>(_mm512_setzero_ps()); BLOCKS];
                for block in 0..BLOCKS {
                    row[block] = weights[block].cast::<__m512bh>().add(pair).read_unaligned();
                }
                for pixel in 0..PIXELS {
                    let values = input.add(pixel * step + 2 * pair).cast::<i32>().read_unaligned();
                    let values = transmute::<__m512i, __m512bh>(_mm512_set1_epi32(values));
                    for block in 0..BLOCKS {
                        accumulators[pixel][block].0 =
                            _mm512_dpbf16_ps(accumulators[pixel][block].0, row[block], values);
                    }
                }
            }
        }
    }
}

impl Backend for Avx512Bf16 {
    const STEM_PANELS: Panels<F32x16> = panels!(Self, Stem; 2: [10, 1], 1: [16, 1]);
    const POINTWISE_PANELS: Panels<F32x16> = tiles!(Self, Pointwise);
    const THREE_TAP_PANELS: Panels<F32x16> =
        panels!(Self, ThreeTaps<1>; 4: [5, 3, 1], 1: [20, 10, 5, 3, 1]);
    const INT8_KERNELS: Option<Int8Kernels<F32x16>> = Some(Int8Kernels {
        pointwise_panels: tiles!(Vnni, Pointwise),
        three_tap_panels: [tiles!(Vnni, ThreeTaps<1>), tiles!(Vnni, ThreeTaps<2>)],
        depth: Vnni::DEPTH,
        max_pair_sum: None,
        byte_offset: 128,
        quantized_bias: 128.0,
        accumulator_divisor: 1.0,
        accumulator_offset: 0,
    });
    const SILU: SiluMethod = SiluMethod::Table;

    #[target_feature(enable = "avx512bf16,avx512vnni,avx512bw,avx512dq,avx512vl")]
    unsafe fn with_cpu_features<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn as_weight(value: bf16) -> bf16 {
        value
    }
}

/// Stores activations and weights as f32.
pub type Avx512F32 = Broadcast<F32x16, f32, f32>;

impl Backend for Avx512F32 {
    const STEM_PANELS: Panels<F32x16> = panels!(Self, Stem; 2: [10, 1], 1: [16, 1]);
    const POINTWISE_PANELS: Panels<F32x16> = tiles!(Self, Pointwise);
    const THREE_TAP_PANELS: Panels<F32x16> =
        panels!(Self, ThreeTaps<1>; 4: [5, 3, 1], 1: [10, 5, 3, 1]);

    #[target_feature(enable = "avx512bf16,avx512vnni,avx512bw,avx512dq,avx512vl")]
    unsafe fn with_cpu_features<R>(work: impl FnOnce() -> R) -> R {
        work()
    }
}
