//! The scheduler's cost model: a Pi 4 for its kernels, and otherwise a Pi 5, whose caches are no
//! larger than those of other processors.
//!
//! Costs are in cycles of one core. They need only rank schedules, not predict them.

use crate::program::{Board, LayerId, Operation, Program};
use crate::tensor::InputSize;

/// A worker's working set, which leaves part of its 512 KB L2 for streamed rows.
pub const WORKING_SET_BYTES: usize = 400_000;

/// Rows that share one fetch of weights which are too large to stay in the cache.
pub const STREAMED_ROWS: usize = 2;
/// Waiting for the last worker, and then for the first rows that others wrote.
pub const BARRIER_CYCLES: f32 = 10_000.0;
/// Bringing one byte into a core's own cache from the shared one.
pub const FETCH_CYCLES: f32 = 0.1;
/// The relative slowdown that is accepted for a smaller arena.
pub const MAX_SLOWDOWN_FOR_MEMORY: f32 = 0.005;

/// Resolving the operands of one row of one task, and calling its kernel.
pub const JOB_CYCLES: f32 = 300.0;
/// The fraction of a sparse layer that runs on a typical image.
const SPARSE_FRACTION: f32 = 0.1;

/// The parameters that differ between boards.
pub struct BoardCosts {
    /// The part of the working set that may be rings. Each worker has its own in the arena.
    pub scratch_bytes: usize,
    shared_cache_bytes: f32,
    /// Writing one byte out to memory, and reading it back.
    spill_cycles: f32,
    /// The cycles of any arithmetic, relative to a Pi 5.
    slowdown: f32,
}

pub fn get_board_costs(board: Board) -> BoardCosts {
    match board {
        // The rings of four workers and their common weights share one L2.
        Board::Pi4 => BoardCosts {
            scratch_bytes: 160_000,
            shared_cache_bytes: 1_048_576.0,
            spill_cycles: 5.4,
            slowdown: 4.0,
        },
        Board::Pi5 => BoardCosts {
            scratch_bytes: 250_000,
            shared_cache_bytes: 2_097_152.0,
            spill_cycles: 2.4,
            slowdown: 1.0,
        },
    }
}

/// The arithmetic in one row of a layer.
pub fn estimate_row_cycles(program: &Program, id: LayerId, size: InputSize) -> f32 {
    let layer = &program.layers[id];
    let values = layer.width(size) * layer.channels.next_multiple_of(program.target.lanes);
    let per_value = match layer.operation {
        Operation::Attention(attention) => {
            (layer.width(size) * layer.height(size)) as f32 / attention.value_channels as f32
        }
        Operation::ConvertInput => 0.05,
        Operation::MaxPool { .. } => 3.0,
        _ if layer.silu => 0.9,
        _ => 0.3,
    };
    let macs_per_cycle = if program.uses_int8(id) { 32.0 } else { 16.0 };
    let cycles = program.count_row_macs(id, size) as f32 / macs_per_cycle;
    get_board_costs(program.target.board).slowdown
        * (cycles + values as f32 * per_value)
        * if layer.sparse_mask.is_some() { SPARSE_FRACTION } else { 1.0 }
}

/// The cost of passing a feature map to later phases. A larger one spills more from the caches.
pub fn estimate_sharing_cycles(bytes: usize, board: Board) -> f32 {
    let (bytes, costs) = (bytes as f32, get_board_costs(board));
    bytes * (FETCH_CYCLES + costs.spill_cycles * (bytes / costs.shared_cache_bytes).min(1.0))
}

/// The makespan of `tasks` on `workers`, each of which starts with a contiguous chunk.
pub fn estimate_makespan(tasks: &[f32], workers: usize) -> f32 {
    let longest = |workers: usize| {
        let chunks = tasks.chunks(tasks.len().div_ceil(workers));
        chunks.map(|fraction| fraction.iter().sum()).fold(0.0, f32::max)
    };
    // The encoder preempts a worker at random times, which delays smaller tasks less.
    if workers > 2 {
        0.95 * longest(workers) + 0.05 * longest(workers - 1)
    } else {
        longest(workers)
    }
}
