//! The GEMM tile: a few pixels by a few output blocks, accumulated in registers.

use std::hint::{black_box, select_unpredictable};
use std::mem::MaybeUninit;

use super::block_view::{BlockView, VectorQuantParams};
use super::math::{Silu, has_coarse_silu};
use super::microkernel::{Accumulator, Microkernel};
use super::{Backend, Vector};
use crate::tensor::InputTensor;

/// What one output reads from one row of input.
pub trait TapPattern {
    /// Input pixels from one output to the next.
    const STRIDE: usize = 1;
    /// Neighboring pixels. Their weights follow each other.
    const TAPS: usize = 1;
    /// Whether the row holds pixels, three of which are read as one pixel.
    const IS_STEM: bool = false;
}

/// One pixel.
pub struct Pointwise;
/// Three pixels.
pub struct ThreeTaps<const STRIDE: usize>;
/// Three pixels, at stride 2.
pub struct Stem;

impl TapPattern for Pointwise {}

impl<const STRIDE: usize> TapPattern for ThreeTaps<STRIDE> {
    const STRIDE: usize = STRIDE;
    const TAPS: usize = 3;
}

impl TapPattern for Stem {
    const STRIDE: usize = 2;
    const IS_STEM: bool = true;
}

/// Values that the stem reads from a row for one output.
pub const STEM_CHANNELS: usize = 3 * InputTensor::CHANNELS;

/// An entry of the indirection buffer: consecutive input blocks, and the offset of their weights.
#[derive(Clone, Copy, Debug)]
pub struct IndirectionEntry {
    /// The first block, at the first pixel that column zero reads.
    pub(super) input: *const u8,
    /// At least one.
    pub(super) blocks: usize,
    /// Bytes into an output block's weights.
    pub(super) weights: usize,
    /// Whether this entry completes the accumulators, so that the next starts a new group.
    pub(super) ends_group: bool,
}

impl IndirectionEntry {
    /// The first pixel that the output at `column` reads, in the first block.
    #[inline(always)]
    fn get_input<M: Microkernel, P: TapPattern>(&self, column: usize) -> *const M::Input {
        let channels = if P::IS_STEM { InputTensor::CHANNELS } else { M::Vector::LANES };
        self.input.cast::<M::Input>().wrapping_add(column * P::STRIDE * channels)
    }
}

// SAFETY: an entry is dereferenced only by the thread and during the job that created it.
unsafe impl Send for IndirectionEntry {}

/// The operands of an indirect GEMM: the entries' pixels times a panel of weights.
pub struct GemmArgs<'a, V> {
    pub indirection: &'a [IndirectionEntry],
    /// Bytes from one input block to the next.
    pub input_block_bytes: usize,
    /// The first output block's weights.
    pub weights: *const u8,
    /// Bytes from one output block's weights to the next.
    pub weight_block_bytes: usize,
    /// For each output block, the initial [`Microkernel::Accumulator`].
    pub initial: *const u8,
    /// For each output block, the real value of one unit of an int32 accumulator.
    pub output_scales: *const V,
    /// Pixels from one output block to the next. Groups follow each other's blocks.
    pub output_stride: usize,
    /// For each output block, if a tile writes it quantized.
    pub quant_params: *const VectorQuantParams<V>,
}

/// Takes the operands, the first column, a column count and the output. Computes as many complete
/// tiles as fit, or none if it lacks the epilogue, and returns the number of columns computed.
pub type Tile<V> = unsafe fn(&GemmArgs<V>, usize, usize, *mut u8) -> usize;

/// The epilogue that writes the accumulators as vectors.
pub const ACCUMULATORS: u8 = 0;
/// The epilogue that applies SiLU and writes stored pixels.
pub const STORED: u8 = 1;
/// The epilogue that applies SiLU and writes quantized pixels.
pub const QUANTIZED: u8 = 2;
/// The same with the coarse SiLU.
pub const COARSE: u8 = 3;

/// The tiles that share a number of output blocks.
pub struct Panel<V: 'static> {
    pub blocks: usize,
    /// The pixel count and function of each tile with the [`ACCUMULATORS`] epilogue, in descending
    /// order down to one pixel.
    pub tiles: &'static [(usize, Tile<V>)],
    /// Whether the longest tile divides a column count. Dividing by a constant is faster.
    pub is_divisor_of: fn(usize) -> bool,
    /// The longest tile with the [`STORED`] epilogue.
    pub stored: Tile<V>,
    /// The longest tile with the [`QUANTIZED`] epilogue.
    pub quantized: Tile<V>,
    /// The longest tile with the [`COARSE`] epilogue.
    pub coarse: Tile<V>,
}

/// Tile shapes, widest first and ending with one block.
pub type Panels<V> = &'static [Panel<V>];

/// Lists the [`Panels`] of a microkernel and a pattern, as `blocks: [pixels, ...]`.
macro_rules! panels {
    ($m:ty, $pattern:ty; $($blocks:literal: [$longest:literal $(, $pixels:literal)*]),*) => {{
        use $crate::kernels::tile::{ACCUMULATORS, COARSE, Panel, QUANTIZED, STORED, compute_tile};
        &[$(Panel {
            blocks: $blocks,
            tiles: &[
                ($longest, compute_tile::<Self, $m, $pattern, $longest, $blocks, ACCUMULATORS>),
                $(($pixels, compute_tile::<Self, $m, $pattern, $pixels, $blocks, ACCUMULATORS>)),*
            ],
            is_divisor_of: |columns| columns.is_multiple_of($longest),
            stored: compute_tile::<Self, $m, $pattern, $longest, $blocks, STORED>,
            quantized: compute_tile::<Self, $m, $pattern, $longest, $blocks, QUANTIZED>,
            coarse: compute_tile::<Self, $m, $pattern, $longest, $blocks, COARSE>,
        }),*]
    }};
}
pub(super) use panels;

impl<V> Panel<V> {
    /// The panel for the next of `blocks` output blocks, in a row of `columns`.
    #[inline(always)]
    pub fn choose_panel(panels: Panels<V>, blocks: usize, columns: usize) -> &'static Self {
        let mut candidates = panels.iter().skip_while(|panel| panel.blocks > blocks);
        let widest = candidates.next().expect("the last panel is one block wide");
        // A shorter tile may leave no remainder, and one of as many accumulators but more pixels
        // streams fewer weights.
        let count_accumulators = |panel: &Self| panel.blocks * panel.tiles[0].0;
        let is_better = |next: &&Self| {
            let has_advantage = match next.blocks == widest.blocks {
                true => !(widest.is_divisor_of)(columns),
                false => next.blocks > 1 && count_accumulators(next) == count_accumulators(widest),
            };
            has_advantage && (next.is_divisor_of)(columns)
        };
        candidates.next().filter(is_better).unwrap_or(widest)
    }

    /// Computes `count` columns from `first` into `sums`.
    ///
    /// # Safety
    /// As [`compute_tile`], for the microkernel that this panel belongs to.
    #[inline(always)]
    pub unsafe fn run_gemm(&self, args: &GemmArgs<V>, first: usize, count: usize, sums: *mut V) {
        let mut offset = 0;
        for &(pixels, tile) in self.tiles {
            if count - offset >= pixels {
                let output = sums.wrapping_add(offset).cast();
                // SAFETY: these columns are within those that the caller guarantees.
                offset += unsafe { tile(args, first + offset, count - offset, output) };
                if offset == count {
                    return;
                }
            }
        }
    }
}

/// A fully unrolled loop. The compiler would keep a long loop, and spill the accumulators.
macro_rules! unrolled {
    ($index:ident in $count:expr, [$($value:literal)*] $body:block) => {$(
        if const { $value < $count } {
            let $index: usize = const { if $value < $count { $value } else { 0 } };
            $body
        }
    )*};
}

/// See [`Tile`].
///
/// # Safety
/// The CPU supports `B`. Everything that `gemm_args` describes is readable for these columns and
/// `BLOCKS` blocks, its last entry ends a group, and `output` has space for every group.
pub unsafe fn compute_tile<B, M, P, const PIXELS: usize, const BLOCKS: usize, const EPILOGUE: u8>(
    gemm_args: &GemmArgs<B::Vector>,
    first: usize,
    count: usize,
    output: *mut u8,
) -> usize
where
    B: Backend,
    M: Microkernel<Vector = B::Vector>,
    P: TapPattern,
{
    // Floating-point inputs rarely give a quantized result, so only the stem has tiles for that.
    if const {
        let has_quantized_tiles = P::IS_STEM || size_of::<M::Input>() == 1;
        EPILOGUE >= QUANTIZED && !(B::INT8_KERNELS.is_some() && has_quantized_tiles)
            || EPILOGUE == COARSE && !has_coarse_silu::<B>()
    } {
        return 0;
    }
    // SAFETY: as above.
    unsafe {
        B::with_cpu_features(
            #[inline(always)]
            move || {
                let &GemmArgs { indirection, output_scales, output_stride, quant_params, .. } =
                    gemm_args;
                let fine_silu = Silu::<B, false>::new(B::Vector::zero());
                let coarse_silu = Silu::<B, true>::new(B::Vector::zero());
                macro_rules! finish_pixels {
                    ($sums:ident, $first:expr, $count:literal, $x:ident, $scale:ident, $initial:ident, $params:ident) => {{
                        let (mut values, x) = ([$scale; $count], $x + $first);
                        for index in 0..$count {
                            values[index] = $sums[$first + index].dequantize($scale, $initial);
                        }
                        match EPILOGUE {
                            ACCUMULATORS => output
                                .cast::<B::Vector>()
                                .add(x)
                                .cast::<[_; $count]>()
                                .write(values),
                            STORED => BlockView::<B, false>::from_address(output, $params)
                                .write(x, fine_silu.apply(values)),
                            QUANTIZED => BlockView::<B, true>::from_address(output, $params)
                                .write(x, fine_silu.apply(values)),
                            _ => BlockView::<B, true>::from_address(output, $params)
                                .write(x, coarse_silu.apply(values)),
                        }
                    }};
                }
                let mut buffers = MaybeUninit::<[[B::Vector; PIXELS]; 2]>::uninit();
                let mut stages =
                    [0, 1].map(|it| buffers.as_mut_ptr().cast::<[_; PIXELS]>().add(it));
                if const { is_staged::<M, P>() } && PIXELS <= count {
                    // Broadcasting from memory is free, but the compiler would shuffle registers.
                    stages = black_box(stages);
                    M::stage_pixels(indirection[0].get_input::<M, P>(first), stages[0]);
                }
                let mut column_count = 0;
                while column_count + PIXELS <= count {
                    let (mut entry, mut position) = (indirection.as_ptr(), column_count);
                    loop {
                        let column = first + column_count;
                        let is_last = column_count + 2 * PIXELS > count;
                        let columns = [column, if is_last { column } else { column + PIXELS }];
                        let accumulators = accumulate_group::<M, P, PIXELS, BLOCKS>(
                            gemm_args,
                            &mut entry,
                            columns,
                            &mut stages,
                        );
                        unrolled!(block in BLOCKS, [0 1 2 3] {
                            let output_scale = *output_scales.add(block);
                            let initial = &*gemm_args.initial.cast::<M::Accumulator>().add(block);
                            let quant_params = quant_params.wrapping_add(block);
                            let mut sums = [accumulators[0][block]; PIXELS];
                            for pixel in 0..PIXELS {
                                sums[pixel] = accumulators[pixel][block];
                            }
                            if const { B::HAS_SPARE_REGISTERS && PIXELS == 5 } {
                                if (BLOCKS - block) * size_of::<M::Accumulator>() < 4 * size_of::<B::Vector>() {
                                    finish_pixels!(sums, 0, 5, position, output_scale, initial, quant_params);
                                } else {
                                    finish_pixels!(sums, 0, 2, position, output_scale, initial, quant_params);
                                    finish_pixels!(sums, 2, 3, position, output_scale, initial, quant_params);
                                }
                            } else if const { B::HAS_SPARE_REGISTERS && PIXELS.is_multiple_of(4) } {
                                unrolled!(batch in PIXELS / 4, [0 1 2 3 4] {
                                    finish_pixels!(sums, 4 * batch, 4, position, output_scale, initial, quant_params);
                                });
                            } else {
                                unrolled!(batch in PIXELS / 2, [0 1 2 3 4 5 6 7 8 9] {
                                    finish_pixels!(sums, 2 * batch, 2, position, output_scale, initial, quant_params);
                                });
                                if const { PIXELS % 2 == 1 } {
                                    finish_pixels!(sums, PIXELS - 1, 1, position, output_scale, initial, quant_params);
                                }
                            }
                            position += output_stride;
                        });
                        if EPILOGUE != ACCUMULATORS || entry == indirection.as_ptr_range().end {
                            break;
                        }
                    }
                    column_count += PIXELS;
                }
                column_count
            },
        )
    }
}

const fn is_staged<M: Microkernel, P: TapPattern>() -> bool {
    M::STAGES_INPUT && P::TAPS == 1 && !P::IS_STEM
}

/// Accumulates one group for the tile at `column`, and advances `entry` past it. If the input is
/// staged, the first of `stages` holds its first block, and then the one that follows the group.
///
/// # Safety
/// As [`compute_tile`].
#[inline(always)]
unsafe fn accumulate_group<
    M: Microkernel,
    P: TapPattern,
    const PIXELS: usize,
    const BLOCKS: usize,
>(
    gemm_args: &GemmArgs<M::Vector>,
    entry: &mut *const IndirectionEntry,
    [column, next_column]: [usize; 2],
    stages: &mut [*mut [M::Vector; PIXELS]; 2],
) -> [[M::Accumulator; BLOCKS]; PIXELS] {
    let lanes = M::Vector::LANES;
    let (position, channels) =
        if P::IS_STEM { (InputTensor::CHANNELS, STEM_CHANNELS) } else { (lanes, lanes) };
    let taps = if P::TAPS > 1 && M::LOOPS_OVER_TAPS { black_box(P::TAPS) } else { P::TAPS };
    let initial = gemm_args.initial.cast::<M::Accumulator>();
    // SAFETY: as above. Pointers past the last block are not dereferenced.
    unsafe {
        let mut first_pixel = [*initial; BLOCKS];
        for block in 0..BLOCKS {
            first_pixel[block] = M::Accumulator::load_initial(&*initial.add(block));
        }
        let mut accumulators = [first_pixel; PIXELS];
        loop {
            let IndirectionEntry { mut blocks, weights: offset, ends_group, .. } = **entry;
            let mut input = (**entry).get_input::<M, P>(column);
            let after_entry = match entry.add(1) == gemm_args.indirection.as_ptr_range().end {
                true => (*gemm_args.indirection.as_ptr()).get_input::<M, P>(next_column),
                false => (*entry.add(1)).get_input::<M, P>(column),
            };
            let mut weights = [gemm_args.weights.add(offset).cast::<M::Weight>(); BLOCKS];
            for block in 0..BLOCKS {
                weights[block] = weights[block].byte_add(block * gemm_args.weight_block_bytes);
            }
            loop {
                let next_block = input.wrapping_byte_add(gemm_args.input_block_bytes);
                macro_rules! accumulate_tap {
                    ($tap:expr) => {{
                        let (pixels, step) = (input.add($tap * position), P::STRIDE * position);
                        if const { is_staged::<M, P>() } {
                            let next = select_unpredictable(blocks == 1, after_entry, next_block);
                            M::accumulate_staged(&mut accumulators, pixels, next, *stages, weights);
                            *stages = [stages[1], stages[0]];
                        } else {
                            M::accumulate(&mut accumulators, pixels, step, channels, weights);
                        }
                        for block in 0..BLOCKS {
                            weights[block] = weights[block].wrapping_add(lanes * lanes);
                        }
                    }};
                }
                if const { P::TAPS > 1 && M::LOOPS_OVER_TAPS } {
                    for tap in 0..taps {
                        accumulate_tap!(tap);
                    }
                } else {
                    unrolled!(tap in P::TAPS, [0 1 2] { accumulate_tap!(tap) });
                }
                input = next_block;
                blocks -= 1;
                if P::IS_STEM || blocks == 0 {
                    break;
                }
            }
            *entry = entry.add(1);
            if ends_group {
                return accumulators;
            }
        }
    }
}
