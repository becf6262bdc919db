//! AVX2's products of unsigned activations and signed weights.

use std::arch::x86_64::*;

use super::avx2::{F32x8, keep_in_register};
use crate::kernels::microkernel::{Accumulator, Microkernel};
use crate::kernels::vector::Vector;

impl Accumulator<F32x8> for __m256i {
    #[inline(always)]
    fn dequantize(self, output_scale: F32x8, _: &Self) -> F32x8 {
        // SAFETY: `output_scale` exists, so the CPU has the instructions.
        F32x8(unsafe { _mm256_cvtepi32_ps(self) }).mul(output_scale)
    }
}

/// The largest sum of two adjacent weights whose products with 255 fit in 16 bits.
pub const MAX_PAIR_SUM: i32 = i16::MAX as i32 / u8::MAX as i32;

/// The VPMADDUBSW int8 microkernel. It is exact for weights within [`MAX_PAIR_SUM`].
pub struct Pmaddubsw;

impl Microkernel for Pmaddubsw {
    type Vector = F32x8;
    type Accumulator = __m256i;
    type Input = u8;
    type Weight = i8;

    const DEPTH: usize = 4;

    #[inline(always)]
    unsafe fn accumulate<const PIXELS: usize, const BLOCKS: usize>(
        accumulators: &mut [[__m256i; BLOCKS]; PIXELS],
        input: *const u8,
        step: usize,
        _: usize,
        weights: [*const i8; BLOCKS],
    ) {
        // SAFETY: the caller guarantees CPU support and that one block of channels can be read.
        unsafe {
            for group in 0..F32x8::LANES / Self::DEPTH {
                let mut row = [_mm256_setzero_si256(); BLOCKS];
                for block in 0..BLOCKS {
                    row[block] = weights[block].cast::<__m256i>().add(group).read_unaligned();
                }
                for pixel in 0..PIXELS {
                    let values = input.add(pixel * step).cast::<i32>().add(group).read_unaligned();
                    let values = _mm256_set1_epi32(values);
                    for block in 0..BLOCKS {
                        let pairs = _mm256_maddubs_epi16(values, row[block]);
                        let sum = &mut accumulators[pixel][block];
                        *sum =
                            _mm256_add_epi32(*sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
                        keep_in_register(sum);
                    }
                }
            }
        }
    }
}

#[test]
fn int8_accumulators_are_exact() {
    use super::avx2::{Avx2, is_supported};
    use crate::kernels::microkernel::assert_accumulators_are_exact;
    if is_supported() {
        // SAFETY: just checked.
        unsafe { assert_accumulators_are_exact::<Avx2<half::f16>, Pmaddubsw>() }
    }
}
