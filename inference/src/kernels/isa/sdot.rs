//! The Pi 5's signed int8 dot products, and the conversion of their sums to fp16.

use std::arch::aarch64::*;
use std::arch::asm;

use super::neon_fp16::{F16x8, QUANTIZED_BIAS};
use crate::kernels::microkernel::{Accumulator, Microkernel};
use crate::kernels::vector::Vector;

/// The upper half of an accumulator converts to the integer part, and the lower to the fraction.
pub const ACCUMULATOR_DIVISOR: f32 = 65536.0;
/// Makes the upper half an fp16 value, for sums within ±2^25, and rounds the fraction to 11 bits.
pub const ACCUMULATOR_OFFSET: i32 = ((QUANTIZED_BIAS.to_bits() as i32) << 16) + (1 << 4);

impl Accumulator<F16x8> for [int32x4_t; 2] {
    #[inline(always)]
    fn load_initial(value: &Self) -> Self {
        // SAFETY: a reference is valid to read.
        unsafe { [std::ptr::read_volatile(&value[0]), std::ptr::read_volatile(&value[1])] }
    }

    #[inline(always)]
    fn dequantize(self, output_scale: F16x8, _: &Self) -> F16x8 {
        // SAFETY: every aarch64 CPU has NEON.
        let (upper, subnormal) = unsafe {
            let (low, high) = (vreinterpretq_u16_s32(self[0]), vreinterpretq_u16_s32(self[1]));
            (vuzp2q_u16(low, high), vshrq_n_u16::<5>(vuzp1q_u16(low, high)))
        };
        // SCVTF would occupy one of the two vector units for four cycles.
        let integer =
            F16x8::from_bits(upper).sub(output_scale.splat(QUANTIZED_BIAS.to_f32_const()));
        integer.add_product(F16x8::from_bits(subnormal), integer.splat(8192.0)).mul(output_scale)
    }
}

/// The SDOT int8 microkernel.
pub struct Sdot;

impl Microkernel for Sdot {
    type Vector = F16x8;
    type Accumulator = [int32x4_t; 2];
    type Input = i8;
    type Weight = i8;

    const DEPTH: usize = 4;
    const LOOPS_OVER_TAPS: bool = false;

    #[inline(always)]
    unsafe fn accumulate<const PIXELS: usize, const BLOCKS: usize>(
        accumulators: &mut [[[int32x4_t; 2]; BLOCKS]; PIXELS],
        input: *const i8,
        step: usize,
        _: usize,
        weights: [*const i8; BLOCKS],
    ) {
        // SAFETY: the caller guarantees CPU support and that one block of channels can be read.
        unsafe {
            let mut pixels = [vdup_n_s8(0); PIXELS];
            for pixel in 0..PIXELS {
                pixels[pixel] = vld1_s8(input.add(pixel * step));
            }
            macro_rules! by_lane {
                ($($lane:literal)*) => {$(
                    for block in 0..BLOCKS {
                        for half in 0..2 {
                            let row = vld1q_s8(weights[block].add(32 * $lane + 16 * half));
                            for pixel in 0..PIXELS {
                                asm!(
                                    "sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]",
                                    inout(vreg) accumulators[pixel][block][half], in(vreg) row,
                                    in(vreg) pixels[pixel], const $lane,
                                    options(pure, nomem, nostack, preserves_flags),
                                );
                            }
                        }
                    }
                )*};
            }
            by_lane!(0 1);
        }
    }
}

#[test]
fn int8_accumulators_are_exact() {
    use super::neon_fp16::{NeonFp16, is_supported};
    if is_supported() {
        // SAFETY: just checked.
        unsafe { crate::kernels::microkernel::assert_accumulators_are_exact::<NeonFp16, Sdot>() }
    }
}
