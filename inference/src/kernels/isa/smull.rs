//! Signed int8 products for NEON without dot products, as on the Pi 3 and 4.

use std::arch::aarch64::*;
use std::arch::asm;

use super::neon::F32x4;
use crate::kernels::microkernel::{Accumulator, Microkernel};
use crate::kernels::vector::Vector;

impl Accumulator<F32x4> for int32x4_t {
    #[inline(always)]
    fn load_initial(value: &Self) -> Self {
        // SAFETY: a reference is valid to read.
        unsafe { std::ptr::read_volatile(value) }
    }

    #[inline(always)]
    fn dequantize(self, output_scale: F32x4, _: &Self) -> F32x4 {
        // SAFETY: every aarch64 CPU has NEON.
        F32x4(unsafe { vcvtq_f32_s32(self) }).mul(output_scale)
    }
}

/// The SMULL, SMLAL and SADALP int8 microkernel. Two products share a 16-bit lane, which cannot
/// overflow because no weight is -128.
pub struct Smull;

impl Microkernel for Smull {
    type Vector = F32x4;
    type Accumulator = int32x4_t;
    type Input = i8;
    type Weight = i8;

    const DEPTH: usize = 2;

    #[inline(always)]
    unsafe fn accumulate<const PIXELS: usize, const BLOCKS: usize>(
        accumulators: &mut [[int32x4_t; BLOCKS]; PIXELS],
        input: *const i8,
        step: usize,
        _: usize,
        weights: [*const i8; BLOCKS],
    ) {
        // The compiler would reorder intrinsics until it spills the accumulators.
        macro_rules! emit {
            ($($arguments:tt)*) => { asm!($($arguments)*, options(nomem, nostack, preserves_flags)) };
        }
        // SAFETY: the caller guarantees that one block of channels and its weights can be read.
        // The instructions are part of every NEON, and use only registers.
        unsafe {
            let mut rows = [vdupq_n_s8(0); BLOCKS];
            for block in 0..BLOCKS {
                rows[block] = vld1q_s8(weights[block]);
            }
            for pixel in 0..PIXELS {
                let channels = input.add(pixel * step).cast::<f32>().read_unaligned();
                let (first, second): (int8x8_t, int8x16_t);
                emit!("dup {:v}.4h, {:v}.h[0]", lateout(vreg) first, in(vreg) channels);
                emit!("dup {:v}.8h, {:v}.h[1]", lateout(vreg) second, in(vreg) channels);
                let mut products = [vdupq_n_s16(0); BLOCKS];
                for block in 0..BLOCKS {
                    emit!("smull {:v}.8h, {:v}.8b, {:v}.8b", lateout(vreg) products[block], in(vreg) rows[block], in(vreg) first);
                }
                for block in 0..BLOCKS {
                    emit!("smlal2 {:v}.8h, {:v}.16b, {:v}.16b", inout(vreg) products[block], in(vreg) rows[block], in(vreg) second);
                }
                for block in 0..BLOCKS {
                    emit!("sadalp {:v}.4s, {:v}.8h", inout(vreg) accumulators[pixel][block], in(vreg) products[block]);
                }
            }
        }
    }
}

#[test]
fn int8_accumulators_are_exact() {
    use crate::kernels::microkernel::assert_accumulators_are_exact;
    // SAFETY: every aarch64 CPU has NEON.
    unsafe { assert_accumulators_are_exact::<super::neon::Neon<half::bf16>, Smull>() }
}
