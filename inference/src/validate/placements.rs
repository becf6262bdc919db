//! Checks that each buffer is placed once, in bounds, aligned, large enough and without overlap.

use std::collections::HashSet;
use std::ops::Range;

use super::{ValidationError, ensure};
use crate::plan::{Buffer, Phase, Placement, Plan};
use crate::program::{ALIGNMENT, Program};

/// The start of every placed buffer.
pub struct Offsets {
    pub shared: Vec<usize>,
    pub scratch: Vec<Vec<usize>>,
}

pub fn check_placements(program: &Program, plan: &Plan) -> Result<Offsets, ValidationError> {
    let shared = vec![0; program.layers.len()];
    let mut offsets = Offsets { shared, scratch: vec![vec![0; plan.workers]; plan.phases.len()] };
    let mut placed = HashSet::new();
    for placement in &plan.placements {
        let (buffer, bytes) = (placement.buffer, &placement.bytes);
        let (offset, needed) = match buffer {
            Buffer::Shared(id) if id < program.layers.len() => {
                let rows = program.layers[id].height(plan.size);
                (&mut offsets.shared[id], rows * program.get_row_bytes(id, plan.size))
            }
            Buffer::Scratch { phase, worker }
                if phase < plan.phases.len() && worker < plan.workers =>
            {
                ensure(placement.phases.contains(&phase), ValidationError::NotLive(buffer, phase))?;
                (&mut offsets.scratch[phase][worker], plan.phases[phase].scratch_bytes)
            }
            _ => return Err(ValidationError::OutOfBounds(buffer)),
        };
        *offset = bytes.start;
        ensure(placed.insert(buffer), ValidationError::PlacedTwice(buffer))?;
        ensure(bytes.end <= plan.arena_bytes, ValidationError::OutOfBounds(buffer))?;
        ensure(bytes.start.is_multiple_of(ALIGNMENT), ValidationError::Misaligned(buffer))?;
        ensure(bytes.len() >= needed, ValidationError::TooSmall(buffer))?;
    }
    // Two overlapping lifetimes both contain the start of the later one.
    let mut by_start: Vec<_> = plan.placements.iter().collect();
    by_start.sort_by_key(|placement| placement.phases.start);
    let mut live: Vec<&Placement> = Vec::new();
    for current in by_start {
        live.retain(|earlier| earlier.phases.end > current.phases.start);
        if let Some(earlier) = live.iter().find(|earlier| overlaps(&earlier.bytes, &current.bytes))
        {
            return Err(ValidationError::Overlap(earlier.buffer, current.buffer));
        }
        live.push(current);
    }
    for (index, phase) in plan.phases.iter().enumerate() {
        let is_valid =
            phase.layers.end <= program.layers.len() && phase.rings.len() == phase.layers.len();
        ensure(is_valid, ValidationError::Malformed(index))?;
        ensure(are_rings_valid(program, plan, phase), ValidationError::Rings(index))?;
        for worker in (0..plan.workers).filter(|_| phase.scratch_bytes > 0) {
            let buffer = Buffer::Scratch { phase: index, worker };
            ensure(placed.contains(&buffer), ValidationError::Unplaced(buffer))?;
        }
    }
    Ok(offsets)
}

fn are_rings_valid(program: &Program, plan: &Plan, phase: &Phase) -> bool {
    let rings = phase.layers.clone().zip(&phase.rings);
    let workspaces = phase.layers.clone().map(|id| program.get_workspace_bytes(id, plan.size));
    let workspace = phase.workspace..phase.workspace + workspaces.max().unwrap_or(0);
    let is_inside = |part: &Range<usize>| {
        part.start.is_multiple_of(ALIGNMENT) && part.end <= phase.scratch_bytes
    };
    // Whether rings can share bytes with each other depends on the commands, so the replay decides.
    let mut rings = rings.map(|(id, ring)| {
        ring.offset..ring.offset + ring.rows * program.get_row_bytes(id, plan.size)
    });
    is_inside(&workspace) && rings.all(|ring| is_inside(&ring) && !overlaps(&ring, &workspace))
}

pub fn overlaps(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}
