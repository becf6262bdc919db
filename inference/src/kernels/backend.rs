//! What one kernel set, at one precision, supplies to the generic kernels.

use super::int16::Int16Kernels;
use super::math::SiluMethod;
use super::microkernel::Microkernel;
use super::tile::Panels;
use super::vector::{Element, Number, Vector};
use crate::program::{Board, Target};

/// A kernel set's int8 tiles and number representation.
pub struct Int8Kernels<V: 'static> {
    /// Tiles for [`Pointwise`](super::tile::Pointwise).
    pub pointwise_panels: Panels<V>,
    /// Tiles for [`ThreeTaps`](super::tile::ThreeTaps), at stride 1 and 2.
    pub three_tap_panels: [Panels<V>; 2],
    /// The [`Microkernel::DEPTH`] of these tiles.
    pub depth: usize,
    /// The maximum magnitude of the sum of the weights of inputs `2 * i` and `2 * i + 1`, if any.
    pub max_pair_sum: Option<i32>,
    /// A stored byte minus its quantized value: 128 if the microkernel reads unsigned bytes.
    pub byte_offset: i32,
    /// What [`Vector::load_quantized`] adds to a quantized value, and `store_quantized` subtracts.
    pub quantized_bias: f32,
    /// The divisor applied to an int32 accumulator when it is converted to a vector.
    pub accumulator_divisor: f32,
    /// What that conversion expects to have been added to the accumulator.
    pub accumulator_offset: i32,
}

/// A kernel set at one precision.
pub trait Backend: Microkernel<Input: Element<Self::Vector> + Number, Weight: Number> {
    /// Tiles for [`Stem`](super::tile::Stem).
    const STEM_PANELS: Panels<Self::Vector>;
    /// Tiles for [`Pointwise`](super::tile::Pointwise).
    const POINTWISE_PANELS: Panels<Self::Vector>;
    /// Tiles for [`ThreeTaps`](super::tile::ThreeTaps), at stride 1.
    const THREE_TAP_PANELS: Panels<Self::Vector>;
    /// Present if [compatible](crate::program::Layer::is_int16_compatible) layers run on these tiles.
    const INT16_KERNELS: Option<Int16Kernels<Self::Vector>> = None;
    /// Present if it can run quantized programs.
    const INT8_KERNELS: Option<Int8Kernels<Self::Vector>> = None;
    /// No more accurate than the result can be stored.
    const SILU: SiluMethod =
        if size_of::<Self::Input>() == 4 { SiluMethod::Exact } else { SiluMethod::Polynomial };

    /// Whether a tile's epilogue can interleave up to five pixels without spilling, instead of two.
    const HAS_SPARE_REGISTERS: bool = false;

    /// The processor that schedules are optimized for.
    const BOARD: Board = Board::Pi5;

    /// What the compiler needs to know.
    const TARGET: Target = Target {
        lanes: Self::Vector::LANES,
        stored_bytes: size_of::<Self::Input>(),
        wide_bytes: size_of::<Self::Vector>() / Self::Vector::LANES,
        weight_bytes: size_of::<Self::Weight>(),
        prefers_int16: Self::INT16_KERNELS.is_some(),
        supports_int8: Self::INT8_KERNELS.is_some(),
        board: Self::BOARD,
    };

    /// Calls `work`, which must be inlined, in a function that has the CPU's features enabled.
    ///
    /// # Safety
    /// The CPU has those features.
    unsafe fn with_cpu_features<R>(work: impl FnOnce() -> R) -> R;

    /// Rounds a weight that will follow `_previous` in memory.
    #[inline(always)]
    fn encode_weight(value: f32, _previous: Self::Weight) -> Self::Weight {
        Self::Weight::from_f32(value)
    }

    /// A stored value as a weight, for attention.
    #[inline(always)]
    fn as_weight(value: Self::Input) -> Self::Weight {
        Self::Weight::from_f32(value.into())
    }

    /// Reads the vector at index `pixel` of a stored row, counting across its blocks.
    ///
    /// # Safety
    /// The CPU supports this backend, and the pixel is readable.
    #[inline(always)]
    unsafe fn load(row: *const u8, pixel: usize) -> Self::Vector {
        // SAFETY: as above.
        unsafe { Self::Input::load(row.cast::<Self::Input>().add(pixel * Self::Vector::LANES)) }
    }

    /// Writes the vector at index `pixel` of a stored row, counting across its blocks.
    ///
    /// # Safety
    /// The pixel is writable.
    #[inline(always)]
    unsafe fn store(row: *mut u8, pixel: usize, value: Self::Vector) {
        // SAFETY: as above.
        unsafe {
            Self::Input::store(row.cast::<Self::Input>().add(pixel * Self::Vector::LANES), value)
        }
    }
}
