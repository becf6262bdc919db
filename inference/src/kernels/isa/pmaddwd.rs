//! AVX2's products of 16-bit integers, and the conversion of fp16 pixels to them.

use std::arch::x86_64::*;

use half::f16;

use super::avx2::{F32x8, keep_in_register};
use crate::kernels::int16::Int16Microkernel;
use crate::kernels::microkernel::{Accumulator, Microkernel};
use crate::kernels::vector::Vector;

/// Sums that start from zero. Their scale varies with the input, so the initial value is a bias in
/// floats, which is added last.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct UnbiasedSums(__m256i);

impl Accumulator<F32x8> for UnbiasedSums {
    #[inline(always)]
    fn load_initial(_: &Self) -> Self {
        // SAFETY: a vector exists, so the CPU has the instructions.
        Self(unsafe { _mm256_setzero_si256() })
    }

    #[inline(always)]
    fn dequantize(self, output_scale: F32x8, bias: &Self) -> F32x8 {
        // SAFETY: `output_scale` exists, so the CPU has the instructions.
        let (bias, sums) = unsafe { (_mm256_castsi256_ps(bias.0), _mm256_cvtepi32_ps(self.0)) };
        F32x8(bias).add_product(F32x8(sums), output_scale)
    }
}

/// The VPMADDWD microkernel. One instruction has twice the products of an f32 one.
pub struct Pmaddwd;

impl Microkernel for Pmaddwd {
    type Vector = F32x8;
    type Accumulator = UnbiasedSums;
    type Input = i16;
    type Weight = i16;

    const DEPTH: usize = 2;

    #[inline(always)]
    unsafe fn accumulate<const PIXELS: usize, const BLOCKS: usize>(
        accumulators: &mut [[UnbiasedSums; BLOCKS]; PIXELS],
        input: *const i16,
        step: usize,
        _: usize,
        weights: [*const i16; BLOCKS],
    ) {
        // SAFETY: the caller guarantees CPU support and that one block of channels can be read.
        unsafe {
            for pair in 0..F32x8::LANES / Self::DEPTH {
                let mut row = [_mm256_setzero_si256(); BLOCKS];
                for block in 0..BLOCKS {
                    row[block] = weights[block].cast::<__m256i>().add(pair).read_unaligned();
                }
                for pixel in 0..PIXELS {
                    let values = input.add(pixel * step).cast::<i32>().add(pair).read_unaligned();
                    let (values, mut products) = (_mm256_set1_epi32(values), row);
                    for block in 0..BLOCKS {
                        products[block] = _mm256_madd_epi16(values, row[block]);
                        keep_in_register(&mut products[block]);
                    }
                    for block in 0..BLOCKS {
                        let sum = &mut accumulators[pixel][block].0;
                        *sum = _mm256_add_epi32(*sum, products[block]);
                        keep_in_register(sum);
                    }
                }
            }
        }
    }
}

impl Int16Microkernel for Pmaddwd {
    #[inline(always)]
    unsafe fn find_max_magnitude(runs: impl Iterator<Item = (*const u8, usize)>) -> f32 {
        // SAFETY: the caller guarantees CPU support and readable pixels, which are 16 bytes each.
        unsafe {
            // Without their signs, floats have the order of their bits.
            let (mask, mut maximum) = (_mm256_set1_epi16(i16::MAX), _mm256_setzero_si256());
            for (start, pixel_count) in runs {
                let start = start.cast::<__m128i>();
                let last = _mm256_zextsi128_si256(start.add(pixel_count - 1).read());
                maximum = _mm256_max_epi16(maximum, _mm256_and_si256(last, mask));
                for pair in 0..pixel_count / 2 {
                    let pixels = start.cast::<__m256i>().add(pair).read_unaligned();
                    maximum = _mm256_max_epi16(maximum, _mm256_and_si256(pixels, mask));
                }
            }
            let lanes = std::mem::transmute::<__m256i, [u16; 16]>(maximum);
            f16::from_bits(lanes.into_iter().fold(0, u16::max)).to_f32()
        }
    }

    #[inline(always)]
    unsafe fn quantize_pixels(from: *const u8, pixel_count: usize, factor: f32, to: *mut u8) {
        // SAFETY: the caller guarantees CPU support and accessible pixels, which are 16 bytes each.
        unsafe {
            let (from, to) = (from.cast::<__m128i>(), to.cast::<__m128i>());
            macro_rules! quantize {
                ($pixel:expr) => {{
                    let values = _mm256_cvtph_ps(from.add($pixel).read());
                    _mm256_cvtps_epi32(_mm256_mul_ps(values, _mm256_set1_ps(factor)))
                }};
            }
            macro_rules! pack {
                ($first:expr, $second:expr) => {
                    _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32($first, $second))
                };
            }
            for pair in 0..pixel_count / 2 {
                let pixels = pack!(quantize!(2 * pair), quantize!(2 * pair + 1));
                to.cast::<__m256i>().add(pair).write_unaligned(pixels);
            }
            if pixel_count % 2 == 1 {
                let last = quantize!(pixel_count - 1);
                to.add(pixel_count - 1).write(_mm256_castsi256_si128(pack!(last, last)));
            }
        }
    }
}
