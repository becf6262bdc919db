//! The few operations that kernels need from an instruction set.

use half::f16;

/// The maximum number of lanes in any vector.
pub const MAX_LANES: usize = 16;

/// One register of floats. Holding one proves that the CPU has its instructions.
pub trait Vector: Copy + Send + Sync + 'static {
    /// Floats in a vector, and so channels in a block.
    const LANES: usize;
    /// Bits of a lane's mantissa, and the bias of its exponent.
    const FLOAT_BITS: (u32, u32) = (23, 127);

    /// The first [`Self::LANES`] of `lanes`, rounded.
    ///
    /// # Safety
    /// The CPU has this vector's instructions.
    unsafe fn new(lanes: &[f32; MAX_LANES]) -> Self;

    /// Converts one vector of fp16 values.
    ///
    /// # Safety
    /// As [`Element::load`].
    unsafe fn load_half(from: *const f16) -> Self;

    /// All lanes, then zeros.
    fn lanes(self) -> [f32; MAX_LANES];
    /// Another vector, with `value` in every lane.
    fn splat(self, value: f32) -> Self;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    fn min(self, other: Self) -> Self;
    fn max(self, other: Self) -> Self;
    /// `self + a * b`.
    fn add_product(self, a: Self, b: Self) -> Self;
    /// `self - a * b`.
    fn sub_product(self, a: Self, b: Self) -> Self;
    /// `-|self|`.
    fn negative_abs(self) -> Self;
    /// Shifts the low bits of each mantissa into the exponent.
    fn mantissa_to_exponent(self) -> Self;
    /// Whether any lane is at least `other`'s.
    fn any_at_least(self, other: Self) -> bool;
    fn reduce_max(self) -> f32;
    /// The sum of the lanes, added as f32.
    fn reduce_sum(self) -> f32;

    /// Splits into the nearest integer, encoded for [`Self::scale`], and the fractional part.
    #[inline(always)]
    fn split(self) -> (Self, Self) {
        let (mantissa_bits, bias) = (Self::FLOAT_BITS.0, Self::FLOAT_BITS.1 as f32);
        // Adding this leaves the nearest integer, already biased, in the mantissa's low bits.
        let rounder = self.splat((3 << (mantissa_bits - 1)) as f32 + bias);
        let x = self.clamp(bias);
        let rounded = x.add(rounder);
        (rounded, x.sub(rounded.sub(rounder)))
    }

    /// `self * 2^integer_part`, for an integer from [`Self::split`].
    #[inline(always)]
    fn scale(self, integer_part: Self) -> Self {
        self.mul(integer_part.mantissa_to_exponent())
    }

    /// For each lane, the entry of `table` indexed by the low bits of its mantissa.
    #[inline(always)]
    fn lookup_table(self, table: &[f32; 32]) -> Self {
        // SAFETY: `self` exists, so the CPU has the instructions.
        unsafe { Self::new(&self.lanes().map(|lane| table[lane.to_bits() as usize % 32])) }
    }

    /// The nearest value within `-limit..=limit`.
    #[inline(always)]
    fn clamp(self, limit: f32) -> Self {
        self.min(self.splat(limit)).max(self.splat(-limit))
    }

    /// A copy of `value` for [`Self::add_product`] to overwrite.
    #[inline(always)]
    fn reload(value: &Self) -> Self {
        *value
    }

    /// Reads one pixel of quantized values.
    ///
    /// # Safety
    /// As [`Element::load`].
    #[inline(always)]
    unsafe fn load_quantized(from: *const u8) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: as above.
        unsafe {
            (0..Self::LANES).for_each(|lane| lanes[lane] = f32::from(*from.cast::<i8>().add(lane)));
            Self::new(&lanes)
        }
    }

    /// Writes one pixel of quantized values, rounded and saturated.
    ///
    /// # Safety
    /// As [`Element::store`].
    #[inline(always)]
    unsafe fn store_quantized(self, to: *mut u8) {
        for (lane, value) in self.lanes()[..Self::LANES].iter().enumerate() {
            // SAFETY: as above.
            unsafe { to.cast::<i8>().add(lane).write(value.round_ties_even() as i8) };
        }
    }

    /// As [`Self::store_quantized`], followed by the pixel `next`.
    ///
    /// # Safety
    /// Both pixels are writable.
    #[inline(always)]
    unsafe fn store_quantized_pair(self, next: Self, to: *mut u8) {
        // SAFETY: as above.
        unsafe {
            self.store_quantized(to);
            next.store_quantized(to.add(Self::LANES));
        }
    }

    /// # Safety
    /// The CPU has this vector's instructions.
    #[inline(always)]
    unsafe fn zero() -> Self {
        // SAFETY: as above.
        unsafe { Self::new(&[0.0; MAX_LANES]) }
    }
}

/// A number type that vectors of `V` can be kept in memory as.
pub trait Element<V>: Copy + Send + Sync + 'static {
    /// # Safety
    /// The CPU has `V`'s instructions, and `from` points to one readable element per lane.
    unsafe fn load(from: *const Self) -> V;

    /// # Safety
    /// `to` points to one writable element per lane.
    unsafe fn store(to: *mut Self, vector: V);
}

/// Scalar conversions, for packing and for remainders.
pub trait Number: Copy + Into<f32> + Send + Sync + 'static {
    fn from_f32(value: f32) -> Self;
}

macro_rules! impl_number {
    ($($number:ty: $from_f32:expr),*) => {$(
        impl Number for $number {
            #[inline(always)]
            fn from_f32(value: f32) -> Self {
                $from_f32(value)
            }
        }
    )*};
}
impl_number!(f32: f32::from, f16: f16::from_f32, half::bf16: half::bf16::from_f32);

/// Implements [`Vector`] methods, each by one expression of intrinsics.
macro_rules! lanewise {
    ($($($declaration:ident)+($($parameters:tt)*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        $($declaration)+($($parameters)*) $(-> $result)? {
            // SAFETY: `self` proves that the CPU has the instructions. The caller of an unsafe
            // method guarantees that, and that the memory is accessible.
            unsafe { $body }
        }
    )*};
}

/// Implements [`Element`] by one expression of intrinsics each way.
macro_rules! element {
    ($element:ty as $vector:ty, |$from:ident| $load:expr, |$to:ident, $value:ident| $store:expr) => {
        impl $crate::kernels::vector::Element<$vector> for $element {
            lanewise! {
                unsafe fn load($from: *const Self) -> $vector = $load;
                unsafe fn store($to: *mut Self, $value: $vector) = $store;
            }
        }
    };
}

pub(super) use {element, lanewise};
