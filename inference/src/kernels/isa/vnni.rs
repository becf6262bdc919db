//! AVX-512's dot products of unsigned activations and signed weights.

use std::arch::x86_64::*;

use super::avx512::F32x16;
use crate::kernels::microkernel::{Accumulator, Microkernel};
use crate::kernels::vector::Vector;

impl Accumulator<F32x16> for __m512i {
    #[inline(always)]
    fn dequantize(self, output_scale: F32x16, _: &Self) -> F32x16 {
        // SAFETY: `output_scale` exists, so the CPU has the instructions.
        F32x16(unsafe { _mm512_cvtepi32_ps(self) }).mul(output_scale)
    }
}

/// The VNNI int8 microkernel.
pub struct Vnni;

impl Microkernel for Vnni {
    type Vector = F32x16;
    type Accumulator = __m512i;
    type Input = u8;
    type Weight = i8;

    const DEPTH: usize = 4;

    #[inline(always)]
    unsafe fn accumulate<const PIXELS: usize, const BLOCKS: usize>(
        accumulators: &mut [[__m512i; BLOCKS]; PIXELS],
        input: *const u8,
        step: usize,
        channels: usize,
        weights: [*const i8; BLOCKS],
    ) {
        // SAFETY: the caller guarantees CPU support and that these groups of four channels are
        // readable.
        unsafe {
            for group in 0..channels / Self::DEPTH {
                let mut row = [_mm512_setzero_si512(); BLOCKS];
                for block in 0..BLOCKS {
                    row[block] = weights[block].cast::<__m512i>().add(group).read_unaligned();
                }
                for pixel in 0..PIXELS {
                    let values = input.add(pixel * step).cast::<i32>().add(group).read_unaligned();
                    let values = _mm512_set1_epi32(values);
                    for block in 0..BLOCKS {
                        accumulators[pixel][block] =
                            _mm512_dpbusd_epi32(accumulators[pixel][block], values, row[block]);
                    }
                }
            }
        }
    }
}

#[test]
fn int8_accumulators_are_exact() {
    use super::avx512::{Avx512Bf16, is_supported};
    if is_supported() {
        // SAFETY: just checked.
        unsafe { crate::kernels::microkernel::assert_accumulators_are_exact::<Avx512Bf16, Vnni>() }
    }
}
