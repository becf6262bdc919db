//! The only way to obtain a plan that the executor accepts. It shares no logic with the planner: it
//! takes a plan as data, and replays it to prove that every job is valid.

mod operands;
mod placements;
mod replay;

use std::sync::Arc;

use crate::plan::{Buffer, Plan};
use crate::program::{LayerId, Program};

/// Why a plan would not be safe to run.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValidationError {
    #[error("layer {0} does not match the layout, stride or blocks of its operands")]
    Operands(LayerId),
    #[error("{0:?} is not placed")]
    Unplaced(Buffer),
    #[error("{0:?} is placed twice")]
    PlacedTwice(Buffer),
    #[error("{0:?} lies outside the arena")]
    OutOfBounds(Buffer),
    #[error("{0:?} is not aligned")]
    Misaligned(Buffer),
    #[error("{0:?} is too small")]
    TooSmall(Buffer),
    #[error("{0:?} and {1:?} overlap while both are live")]
    Overlap(Buffer, Buffer),
    #[error("{0:?} is used in phase {1}, outside its lifetime")]
    NotLive(Buffer, usize),
    #[error("a ring of phase {0} is not aligned, or lies outside its part of the scratch")]
    Rings(usize),
    #[error("phase {0} has a command or a task that does not match its layers")]
    Malformed(usize),
    #[error("row {1} of layer {0} is read when it was not written, or has been overwritten")]
    MissingRow(LayerId, usize),
    #[error("row {1} of layer {0} is written twice")]
    WrittenTwice(LayerId, usize),
}

type Result<T = ()> = std::result::Result<T, ValidationError>;

/// A plan that is known to be safe for its program.
pub struct ValidPlan {
    program: Arc<Program>,
    plan: Plan,
    offsets: placements::Offsets,
}

impl ValidPlan {
    pub fn new(program: Arc<Program>, plan: Plan) -> Result<Self> {
        operands::check_operands(&program)?;
        let offsets = placements::check_placements(&program, &plan)?;
        replay::replay_plan(&program, &plan)?;
        Ok(Self { program, plan, offsets })
    }

    pub fn program(&self) -> &Arc<Program> {
        &self.program
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Where a buffer starts. One that is not placed is never used.
    pub fn get_offset(&self, buffer: Buffer) -> usize {
        match buffer {
            Buffer::Shared(layer) => self.offsets.shared[layer],
            Buffer::Scratch { phase, worker } => self.offsets.scratch[phase][worker],
        }
    }
}

fn ensure(condition: bool, error: ValidationError) -> Result {
    if condition { Ok(()) } else { Err(error) }
}

#[cfg(test)]
mod tests;
