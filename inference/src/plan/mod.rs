//! The schedule and memory plan of a program at one size, as plain data.
//!
//! Phases run sequentially. The tasks of a phase are independent, so any worker may run any of
//! them. A task pushes a band of rows through a cascade of layers. Feature maps that later phases
//! read are shared; all other rows, including those recomputed at band edges, pass through ring
//! buffers.

mod cascades;
mod commands;
mod cost;
mod memory;
mod receptive_field;
mod rings;

use std::ops::Range;

use cascades::Cascade;
pub use cost::estimate_row_cycles;
use receptive_field::Geometry;

use crate::program::{LayerId, Program};
use crate::tensor::InputSize;

/// The schedule and memory layout of one inference.
#[derive(Clone, Debug)]
pub struct Plan {
    pub size: InputSize,
    /// The maximum number of workers that may run it.
    pub workers: usize,
    pub phases: Vec<Phase>,
    pub placements: Vec<Placement>,
    /// The end of the last buffer.
    pub arena_bytes: usize,
}

/// A cascade, between two barriers.
#[derive(Clone, Debug)]
pub struct Phase {
    pub layers: Range<LayerId>,
    /// One for each layer.
    pub rings: Vec<Ring>,
    /// The offset of the kernels' workspace in a worker's scratch.
    pub workspace: usize,
    /// The rings and workspace together.
    pub scratch_bytes: usize,
    /// The scratch, and the weights that a worker cycles through.
    pub working_set_bytes: usize,
    /// In the order that suits the workers' caches.
    pub tasks: Vec<Task>,
}

/// Rows in a worker's scratch. Row `y` takes slot `y % rows`. Rings may share bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ring {
    /// From the start of the scratch.
    pub offset: usize,
    /// Slots, or zero if the layer needs no ring.
    pub rows: usize,
}

/// The unit of work that a worker claims.
#[derive(Clone, Debug)]
pub struct Task {
    /// For each layer of the phase, the rows that this task keeps in the shared map.
    pub shared_rows: Vec<Range<usize>>,
    pub commands: Vec<Command>,
}

/// Computes part of a layer.
#[derive(Clone, Debug)]
pub struct Command {
    pub layer: LayerId,
    /// Rows of its result.
    pub rows: Range<usize>,
    /// Blocks of its result.
    pub blocks: Range<usize>,
    /// The blocks are divided into this many parts, and each part iterates over all rows in turn.
    pub passes: usize,
}

/// An allocation in the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Buffer {
    /// All rows of a layer's result.
    Shared(LayerId),
    /// One worker's rings and workspace during one phase.
    Scratch { phase: usize, worker: usize },
}

/// Where and when a buffer exists.
#[derive(Clone, Debug)]
pub struct Placement {
    pub buffer: Buffer,
    /// Its bytes in the arena.
    pub bytes: Range<usize>,
    /// The phases in which it is live. The results are read in one more phase after the last.
    pub phases: Range<usize>,
}

/// The partition of a program into cascades, for one size and worker count.
pub struct Schedule {
    /// The cost of the cheapest partition, by the scheduler's cost model.
    pub cycles: f32,
    size: InputSize,
    workers: usize,
    cascades: Vec<Cascade>,
}

impl Schedule {
    pub fn new(program: &Program, size: InputSize, workers: usize) -> Self {
        let (cycles, cascades) = cascades::choose_cascades(&Geometry::new(program, size), workers);
        Self { cycles, size, workers, cascades }
    }

    /// Generates the commands and lays out the memory of the `program` that was scheduled.
    pub fn create_plan(&self, program: &Program) -> Plan {
        let (size, workers) = (self.size, self.workers);
        let geometry = Geometry::new(program, size);
        let phases: Vec<_> =
            self.cascades.iter().map(|cascade| commands::build_phase(&geometry, cascade)).collect();
        let placements = memory::place_buffers(&geometry, &phases, workers);
        let arena_bytes = memory::get_arena_bytes(&placements);
        Plan { size, workers, phases, placements, arena_bytes }
    }
}
