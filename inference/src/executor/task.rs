//! Runs one task: finds the rows that each command reads and writes, and calls the kernels.

use std::ops::Range;
use std::ptr::null;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::RunContext;
use crate::kernels::{CandidateSink, IndirectionEntry, Job};
use crate::plan::{Buffer, Command, Phase, Task};
use crate::program::{
    ChannelSlice, Layer, LayerId, Operation, Program, SparseMask, TensorLayout, get_padded_width,
    get_pixels_per_mask_bit,
};
use crate::tensor::{InputSize, InputTensor};

/// A worker's pointer buffers, preallocated for the largest job of the program.
#[repr(align(64))]
pub struct WorkerScratch {
    inputs: Vec<*const u8>,
    indirection: Vec<IndirectionEntry>,
}

// SAFETY: the pointers are dereferenced only during the job that they were computed for.
unsafe impl Send for WorkerScratch {}

impl WorkerScratch {
    pub fn new(program: &Program) -> Self {
        let get_entry_count = |layer: &Layer| match layer.operation {
            Operation::Conv3x3(algorithm) if !algorithm.is_direct() => 3 * algorithm.term_count(),
            _ => layer.inputs.len() * get_row_taps(layer, InputSize::MAX_SIDE / layer.stride).len(),
        };
        let length = program.layers.iter().map(get_entry_count).max().unwrap_or(0).max(1);
        Self { inputs: Vec::with_capacity(length), indirection: Vec::with_capacity(length) }
    }
}

/// The input rows that `layer` reads, relative to the center row; for attention, all rows.
fn get_row_taps(layer: &Layer, height: usize) -> Range<isize> {
    match layer.operation {
        Operation::Stem | Operation::Conv3x3(_) | Operation::Depthwise { .. } => -1..2,
        Operation::MaxPool { radius } => -(radius as isize)..radius as isize + 1,
        Operation::Attention(_) => 0..height as isize,
        _ => 0..1,
    }
}

/// # Safety
/// The arena is large enough for the plan, all earlier phases are complete, and no other thread
/// runs this task or uses the scratch of `worker_slot`.
pub unsafe fn run_task(
    context: &RunContext,
    phase: usize,
    task: usize,
    worker_slot: usize,
    worker_scratch: &mut WorkerScratch,
) {
    let scratch = context.plan.get_offset(Buffer::Scratch { phase, worker: worker_slot });
    let phase = &context.plan.plan().phases[phase];
    let (program, size) = (&**context.plan.program(), context.input.size());
    let rows = RowResolver { context, program, size, phase, task: &phase.tasks[task], scratch };
    for command in rows.task.commands.iter().filter(|it| it.layer < context.layer_count) {
        let started = context.nanoseconds.map(|totals| (&totals[command.layer], Instant::now()));
        let Range { mut start, end } = command.blocks;
        let mut step = end - start;
        if command.passes > 1 {
            step = step.div_ceil(command.passes);
        }
        while start < end {
            // SAFETY: as above.
            unsafe { rows.run(command, start..end.min(start + step), worker_scratch) };
            start += step;
        }
        if let Some((total, started)) = started {
            total.fetch_add(started.elapsed().as_nanos() as u64, Ordering::Relaxed);
        }
    }
}

/// Resolves rows to arena addresses for one task.
struct RowResolver<'a> {
    context: &'a RunContext<'a>,
    program: &'a Program,
    size: InputSize,
    phase: &'a Phase,
    task: &'a Task,
    scratch: usize,
}

impl RowResolver<'_> {
    /// # Safety
    /// As [`run_task`].
    unsafe fn run(&self, command: &Command, blocks: Range<usize>, buffers: &mut WorkerScratch) {
        let layer = &self.program.layers[command.layer];
        let width = layer.width(self.size);
        let workspace =
            self.context.arena.start().wrapping_add(self.scratch + self.phase.workspace);
        for row in command.rows.clone() {
            self.list_inputs(layer, row, &mut buffers.inputs);
            let term = |slice: &Option<ChannelSlice>, row| {
                slice.as_ref().map_or(null(), |term| self.get_slice_address(term, row))
            };
            let candidate_sink = self.context.sink;
            let candidates =
                candidate_sink.candidates.filter(|_| self.is_shared(command.layer, row));
            let mut job = Job {
                layer,
                row,
                is_first: row == command.rows.start,
                width,
                columns: 0..width,
                blocks: blocks.clone(),
                inputs: &buffers.inputs,
                addend: term(&layer.addend, row / 2),
                residual: term(&layer.residual, row),
                output: self.get_row_address(command.layer, row),
                workspace,
                candidate_sink: CandidateSink { candidates, ..candidate_sink },
            };
            // SAFETY: the validator has replayed exactly these rows, so the job is valid.
            unsafe {
                if layer.layout == TensorLayout::Mask {
                    job.output.cast::<u64>().write(0);
                }
                let Some(sparse_mask) = layer.sparse_mask else {
                    self.context.layers.run(command.layer, &job, &mut buffers.indirection);
                    continue;
                };
                let active_columns = self.get_active_columns(sparse_mask, row);
                for columns in iterate_column_runs(active_columns, width) {
                    job.columns = columns;
                    self.context.layers.run(command.layer, &job, &mut buffers.indirection);
                }
            }
        }
    }

    fn list_inputs(&self, layer: &Layer, row: usize, inputs: &mut Vec<*const u8>) {
        inputs.clear();
        let Some(first) = layer.inputs.first() else {
            if layer.operation == Operation::ConvertInput {
                let offset = row * self.size.width() * InputTensor::CHANNELS;
                inputs.push(self.context.input.values().as_ptr().wrapping_add(offset).cast());
            }
            return;
        };
        let source = &self.program.layers[first.layer];
        let height = source.height(self.size);
        let center = match layer.operation {
            Operation::Attention(_) => 0,
            _ if layer.stride == source.stride => row,
            _ => 2 * row,
        };
        for tap in get_row_taps(layer, height) {
            let y = center.wrapping_add_signed(tap);
            let get_address =
                |input| if y < height { self.get_slice_address(input, y) } else { null() };
            inputs.extend(layer.inputs.iter().map(get_address));
        }
    }

    /// The bit mask of the pixels of `row` within `sparse_mask.radius` of a selected anchor.
    ///
    /// # Safety
    /// The mask's rows around `row` are written.
    unsafe fn get_active_columns(&self, sparse_mask: SparseMask, row: usize) -> u64 {
        let height = self.program.layers[sparse_mask.mask].height(self.size);
        let rows = row.saturating_sub(sparse_mask.radius)..height.min(row + sparse_mask.radius + 1);
        // SAFETY: as above.
        let read_mask =
            |y| unsafe { self.get_row_address(sparse_mask.mask, y).cast::<u64>().read() };
        let bits = rows.fold(0, |bits, y| bits | read_mask(y));
        (0..sparse_mask.radius).fold(bits, |bits, _| bits | bits << 1 | bits >> 1)
    }

    fn is_shared(&self, layer: LayerId, row: usize) -> bool {
        let index = layer.checked_sub(self.phase.layers.start);
        index.is_none_or(|index| self.task.shared_rows[index].contains(&row))
    }

    fn get_row_address(&self, layer: LayerId, row: usize) -> *mut u8 {
        let row_bytes = self.context.row_bytes[layer];
        let offset = if self.is_shared(layer, row) {
            self.context.plan.get_offset(Buffer::Shared(layer)) + row * row_bytes
        } else {
            let ring = self.phase.rings[layer - self.phase.layers.start];
            // Division is slow, and most rings have one row.
            let slot = if ring.rows <= 1 { 0 } else { row as u32 % ring.rows as u32 };
            self.scratch + ring.offset + slot as usize * row_bytes
        };
        self.context.arena.start().wrapping_add(offset)
    }

    fn get_slice_address(&self, slice: &ChannelSlice, row: usize) -> *const u8 {
        let start = self.get_row_address(slice.layer, row);
        if slice.blocks.start == 0 {
            return start;
        }
        let source = &self.program.layers[slice.layer];
        let pixel_count = slice.blocks.start * get_padded_width(source.width(self.size));
        start.wrapping_add(pixel_count * self.program.get_pixel_bytes(source.layout))
    }
}

/// The columns of each run of set bits in a mask.
fn iterate_column_runs(mut bits: u64, width: usize) -> impl Iterator<Item = Range<usize>> {
    let pixels_per_bit = get_pixels_per_mask_bit(width);
    std::iter::from_fn(move || {
        let start = bits.trailing_zeros();
        let end = start + bits.checked_shr(start)?.trailing_ones();
        bits &= u64::MAX.unbounded_shl(end);
        Some(start as usize * pixels_per_bit..width.min(end as usize * pixels_per_bit))
    })
    .filter(|columns| !columns.is_empty())
}
