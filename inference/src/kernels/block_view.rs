//! Reads and writes one block of one row, whether it is stored or quantized.

use super::microkernel::Microkernel;
use super::{Backend, Vector};
use crate::program::{MARGIN, get_padded_width};

/// The quantization parameters of the channels of one block.
#[derive(Clone, Copy)]
pub struct VectorQuantParams<V> {
    /// The scale when reading, and its reciprocal when writing.
    pub factor: V,
    /// The zero point, as [`Vector::load_quantized`] would return it.
    pub zero: V,
}

type Params<B> = *const VectorQuantParams<<B as Microkernel>::Vector>;

/// The pixels of one block.
pub struct BlockView<B: Backend, const QUANTIZED: bool> {
    first: *mut u8,
    quant_params: Params<B>,
}

impl<B: Backend, const QUANTIZED: bool> Clone for BlockView<B, QUANTIZED> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Backend, const QUANTIZED: bool> Copy for BlockView<B, QUANTIZED> {}

impl<B: Backend, const QUANTIZED: bool> BlockView<B, QUANTIZED> {
    /// The size of one pixel.
    pub const BYTES: usize = B::Vector::LANES * if QUANTIZED { 1 } else { size_of::<B::Input>() };

    /// `quant_params` is dereferenced only if `QUANTIZED`.
    #[inline(always)]
    pub fn from_address(first: *const u8, quant_params: Params<B>) -> Self {
        Self { first: first.cast_mut(), quant_params }
    }

    /// One block of a row of `width` pixels.
    #[inline(always)]
    pub fn from_row(row: *const u8, width: usize, block: usize, quant_params: Params<B>) -> Self {
        let offset = (block * get_padded_width(width) + MARGIN) * Self::BYTES;
        Self::from_address(row.wrapping_add(offset), quant_params)
    }

    /// The same, counted from the left margin.
    #[inline(always)]
    pub fn with_margin(self) -> Self {
        Self::from_address(self.first.wrapping_sub(MARGIN * Self::BYTES), self.quant_params)
    }

    #[inline(always)]
    pub fn get_address(&self, x: usize) -> *mut u8 {
        self.first.wrapping_add(x * Self::BYTES)
    }

    /// Reads a pixel as it is stored. That preserves the order of values.
    ///
    /// # Safety
    /// The CPU supports `B`, and the pixel is readable.
    #[inline(always)]
    pub unsafe fn read_raw(&self, x: usize) -> B::Vector {
        // SAFETY: as above.
        unsafe {
            if QUANTIZED {
                B::Vector::load_quantized(self.get_address(x))
            } else {
                B::load(self.first, x)
            }
        }
    }

    /// Subtracts any zero point from a raw value.
    ///
    /// # Safety
    /// Any quantization parameters are readable.
    #[inline(always)]
    pub unsafe fn center_value(&self, raw: B::Vector) -> B::Vector {
        // SAFETY: as above.
        if QUANTIZED { raw.sub(unsafe { (*self.quant_params).zero }) } else { raw }
    }

    /// Multiplies a centered value, or its weight, by any quantization scale.
    ///
    /// # Safety
    /// As [`Self::center_value`].
    #[inline(always)]
    pub unsafe fn scale_value(&self, value: B::Vector) -> B::Vector {
        // SAFETY: as above.
        if QUANTIZED { value.mul(unsafe { (*self.quant_params).factor }) } else { value }
    }

    /// # Safety
    /// As [`Self::read_raw`] and [`Self::center_value`].
    #[inline(always)]
    pub unsafe fn read(&self, x: usize) -> B::Vector {
        // SAFETY: as above.
        unsafe { self.scale_value(self.center_value(self.read_raw(x))) }
    }

    /// Writes the pixels from `x`.
    ///
    /// # Safety
    /// The pixels are writable, and any quantization parameters are readable.
    #[inline(always)]
    pub unsafe fn write<const N: usize>(&self, x: usize, mut values: [B::Vector; N]) {
        // SAFETY: as above.
        unsafe {
            if !QUANTIZED {
                for index in 0..N {
                    B::store(self.first, x + index, values[index]);
                }
                return;
            }
            let VectorQuantParams { factor, zero } = &*self.quant_params;
            for index in 0..N {
                values[index] = B::Vector::reload(zero).add_product(values[index], *factor);
            }
            for pair in 0..N / 2 {
                values[2 * pair]
                    .store_quantized_pair(values[2 * pair + 1], self.get_address(x + 2 * pair));
            }
            if N % 2 == 1 {
                values[N - 1].store_quantized(self.get_address(x + N - 1));
            }
        }
    }
}

/// Expands `$body` with the constant `$flag` false, and also true for backends that support int8.
macro_rules! for_layout {
    ($backend:ty, $flag:ident = $is_quantized:expr, $body:expr) => {
        if const { <$backend>::INT8_KERNELS.is_some() } && $is_quantized {
            const $flag: bool = true;
            $body
        } else {
            const $flag: bool = false;
            $body
        }
    };
}

/// Expands `$body` for batches of `$length` pixels from `$x` that cover `$columns`. Batching
/// overlaps the latency of long dependency chains.
macro_rules! in_batches {
    ($columns:expr, |$x:ident, $length:ident| $body:expr) => {{
        let std::ops::Range { start: mut $x, end } = $columns;
        while $x + 4 <= end {
            const $length: usize = 4;
            $body;
            $x += $length;
        }
        while $x < end {
            const $length: usize = 1;
            $body;
            $x += $length;
        }
    }};
}

pub(super) use {for_layout, in_batches};
