//! The multiply-accumulate microkernel, which each instruction set implements.

use std::hint::black_box;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::vector::{Element, MAX_LANES, Vector};

/// The microkernel for one instruction set and number type.
pub trait Microkernel: 'static {
    /// The vector type of the epilogue.
    type Vector: Vector;
    /// One block of accumulators: a vector, or an `i32` for each of its lanes.
    type Accumulator: Accumulator<Self::Vector>;
    /// A stored activation.
    type Input: Copy;
    /// A packed weight.
    type Weight: Copy + Send + Sync;

    /// Input channels that one instruction sums. Weights are `[input / DEPTH][output][input % DEPTH]`.
    const DEPTH: usize = 1;
    /// Unrolled taps would share the pixels that they read, which takes a register for each.
    const LOOPS_OVER_TAPS: bool = true;
    /// Whether pointwise tiles call [`Self::accumulate_staged`].
    const STAGES_INPUT: bool = false;

    /// Adds `channels` values of `PIXELS` pixels, `step` apart, times the weights of each block.
    ///
    /// # Safety
    /// The CPU supports this microkernel. The weights are readable, with one more before them, and
    /// so is each pixel up to a whole number of vectors.
    /// Values past `channels` must be finite.
    unsafe fn accumulate<const PIXELS: usize, const BLOCKS: usize>(
        accumulators: &mut [[Self::Accumulator; BLOCKS]; PIXELS],
        input: *const Self::Input,
        step: usize,
        channels: usize,
        weights: [*const Self::Weight; BLOCKS],
    );

    /// Prepares one block of adjacent pixels for [`Self::accumulate_staged`].
    ///
    /// # Safety
    /// The CPU supports this microkernel, the pixels are readable, and `_stage` is writable.
    #[inline(always)]
    unsafe fn stage_pixels<const PIXELS: usize>(
        _input: *const Self::Input,
        _stage: *mut [Self::Vector; PIXELS],
    ) {
    }

    /// As [`Self::accumulate`] for one block of adjacent pixels, which the first of `_stages` holds.
    /// Meanwhile it stages those at `_next_input` in the second.
    ///
    /// # Safety
    /// As [`Self::accumulate`] and [`Self::stage_pixels`].
    #[inline(always)]
    unsafe fn accumulate_staged<const PIXELS: usize, const BLOCKS: usize>(
        accumulators: &mut [[Self::Accumulator; BLOCKS]; PIXELS],
        input: *const Self::Input,
        _next_input: *const Self::Input,
        _stages: [*mut [Self::Vector; PIXELS]; 2],
        weights: [*const Self::Weight; BLOCKS],
    ) {
        let lanes = Self::Vector::LANES;
        // SAFETY: as above.
        unsafe { Self::accumulate(accumulators, input, lanes, lanes, weights) }
    }
}

/// One block of accumulators.
pub trait Accumulator<V>: Copy {
    /// As [`Vector::reload`], so that the value occupies no register between tiles.
    #[inline(always)]
    fn load_initial(value: &Self) -> Self {
        *value
    }

    /// Converts to real values. For int32 accumulators, `output_scale` is the real value of
    /// [`Int8Kernels::accumulator_divisor`](super::backend::Int8Kernels::accumulator_divisor).
    /// `initial` is the value that [`Self::load_initial`] received.
    fn dequantize(self, output_scale: V, initial: &Self) -> V;
}

impl<V: Vector> Accumulator<V> for V {
    #[inline(always)]
    fn load_initial(value: &V) -> V {
        V::reload(value)
    }

    #[inline(always)]
    fn dequantize(self, _: V, _: &V) -> V {
        self
    }
}

/// The f32 microkernel for CPUs that broadcast a value from memory. Activations are stored as `E`,
/// and weights as `W`.
pub struct Broadcast<V, E, W>(PhantomData<(V, E, W)>);

impl<V: Vector, E: Element<V>, W: Element<V>> Microkernel for Broadcast<V, E, W>
where
    f32: Element<V>,
{
    type Vector = V;
    type Accumulator = V;
    type Input = E;
    type Weight = W;

    const STAGES_INPUT: bool = size_of::<E>() < size_of::<f32>();

    #[inline(always)]
    unsafe fn accumulate<const PIXELS: usize, const BLOCKS: usize>(
        accumulators: &mut [[V; BLOCKS]; PIXELS],
        input: *const E,
        step: usize,
        channels: usize,
        weights: [*const W; BLOCKS],
    ) {
        let mut widened = [[MaybeUninit::<f32>::uninit(); MAX_LANES]; PIXELS];
        // SAFETY: the caller guarantees readable operands; `widened` is read only where it was written.
        unsafe {
            let (values, step) = if size_of::<E>() == size_of::<f32>() {
                (input.cast::<f32>(), step)
            } else {
                let values = widened.as_mut_ptr().cast::<f32>();
                for pixel in 0..PIXELS {
                    for vector in 0..channels.div_ceil(V::LANES) {
                        let value = E::load(input.add(pixel * step + vector * V::LANES));
                        f32::store(values.add(pixel * MAX_LANES + vector * V::LANES), value);
                    }
                }
                // Broadcasting from memory is free, but the compiler would shuffle registers instead.
                (black_box(values.cast_const()), MAX_LANES)
            };
            for channel in 0..channels {
                Self::accumulate_channel(accumulators, values, step, channel, weights);
            }
        }
    }

    #[inline(always)]
    unsafe fn stage_pixels<const PIXELS: usize>(input: *const E, stage: *mut [V; PIXELS]) {
        for pixel in 0..PIXELS {
            // SAFETY: as above.
            unsafe { (*stage)[pixel] = E::load(input.add(pixel * V::LANES)) };
        }
    }

    /// Widening a block ahead hides the latency of the conversion, the store and the load.
    #[inline(always)]
    unsafe fn accumulate_staged<const PIXELS: usize, const BLOCKS: usize>(
        accumulators: &mut [[V; BLOCKS]; PIXELS],
        _: *const E,
        next_input: *const E,
        [stage, next_stage]: [*mut [V; PIXELS]; 2],
        weights: [*const W; BLOCKS],
    ) {
        // SAFETY: as above; a vector is `V::LANES` of `f32`.
        unsafe {
            for channel in 0..V::LANES {
                Self::accumulate_channel(accumulators, stage.cast(), V::LANES, channel, weights);
                for round in 0..PIXELS.div_ceil(V::LANES) {
                    let pixel = round * V::LANES + channel;
                    if pixel < PIXELS {
                        (*next_stage)[pixel] = E::load(next_input.add(pixel * V::LANES));
                    }
                }
            }
        }
    }
}

impl<V: Vector, E, W: Element<V>> Broadcast<V, E, W> {
    /// # Safety
    /// As [`Microkernel::accumulate`], for one channel of f32 `values`.
    #[inline(always)]
    unsafe fn accumulate_channel<const PIXELS: usize, const BLOCKS: usize>(
        accumulators: &mut [[V; BLOCKS]; PIXELS],
        values: *const f32,
        step: usize,
        channel: usize,
        weights: [*const W; BLOCKS],
    ) {
        // SAFETY: as above.
        unsafe {
            let mut row = [V::zero(); BLOCKS];
            for block in 0..BLOCKS {
                row[block] = W::load(weights[block].add(channel * V::LANES));
            }
            for pixel in 0..PIXELS {
                let value = row[0].splat(*values.add(pixel * step + channel));
                for block in 0..BLOCKS {
                    let sum = &mut accumulators[pixel][block];
                    *sum = sum.add_product(value, row[block]);
                }
            }
        }
    }
}

/// Checks that an int8 microkernel equals plain integer arithmetic, so that all of them agree.
///
/// # Safety
/// The CPU supports `B` and `M`.
#[cfg(test)]
pub unsafe fn assert_accumulators_are_exact<B: super::Backend, M: Microkernel<Weight = i8>>()
where
    M::Input: Into<i32>,
{
    let (lanes, mut random) = (M::Vector::LANES, fastrand::Rng::with_seed(8));
    let extremes = [None, Some(0x7f), Some(0x80), Some(0xff)];
    for (input_byte, weight_byte) in
        extremes.into_iter().flat_map(|it| extremes.map(|other| (it, other)))
    {
        let mut bytes = |count, extreme: Option<u8>| -> Vec<u8> {
            (0..count).map(|_| extreme.unwrap_or_else(|| random.u8(..))).collect()
        };
        let (input, mut weights) =
            (bytes(3 * lanes, input_byte), bytes(2 * lanes * lanes, weight_byte));
        // Quantized weights are within ±127.
        weights.iter_mut().for_each(|weight| *weight = (*weight as i8).max(-127) as u8);
        if let Some(limit) = B::INT8_KERNELS.and_then(|int8| int8.max_pair_sum) {
            for [first, second] in weights.as_chunks_mut().0 {
                let [a, b] = [*first, *second].map(|weight| i32::from(weight as i8));
                *second = b.clamp(-limit - a, limit - a) as u8;
            }
        }
        let input = input.as_ptr().cast::<M::Input>();
        let blocks = [0, lanes * lanes].map(|start| weights[start..].as_ptr().cast());
        // SAFETY: three pixels and two weight tiles are read, and a sum is `lanes` of `i32`.
        unsafe {
            let mut accumulators: [[M::Accumulator; 2]; 3] = std::mem::zeroed();
            B::with_cpu_features(
                #[inline(always)]
                || M::accumulate(&mut accumulators, input, lanes, lanes, blocks),
            );
            for index in 0..3 * 2 * lanes {
                let (pixel, block, output) = (index / lanes / 2, index / lanes % 2, index % lanes);
                let product = |channel: usize| {
                    let get_index =
                        (channel / M::DEPTH * lanes + output) * M::DEPTH + channel % M::DEPTH;
                    (*input.add(pixel * lanes + channel)).into()
                        * i32::from(*blocks[block].add(get_index))
                };
                assert_eq!(
                    *accumulators.as_ptr().cast::<i32>().add(index),
                    (0..lanes).map(product).sum::<i32>()
                );
            }
        }
    }
}
