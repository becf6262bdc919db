//! Replays every command, tracking what each buffer holds.

use std::ops::Range;

use super::ValidationError::*;
use super::placements::overlaps;
use super::{Result, ensure};
use crate::plan::{Buffer, Command, Phase, Plan, Ring, Task};
use crate::program::{LayerId, Operation, Program};

/// A phase index, and a task index within that phase.
type TaskId = (usize, usize);

pub fn replay_plan(program: &Program, plan: &Plan) -> Result {
    let mut maps: Vec<_> = program.layers.iter().map(|_| None).collect();
    for placement in &plan.placements {
        if let Buffer::Shared(id) = placement.buffer {
            let rows = vec![SharedRow::default(); program.layers[id].height(plan.size)];
            maps[id] = Some(SharedMap { live: placement.phases.clone(), rows });
        }
    }
    let mut replay = Replay { program, plan, maps };
    for (index, phase) in plan.phases.iter().enumerate() {
        for (number, task) in phase.tasks.iter().enumerate() {
            replay.replay_task(phase, task, (index, number))?;
        }
    }
    for (id, layer) in program.layers.iter().enumerate().filter(|(_, layer)| layer.is_result()) {
        (0..layer.height(plan.size))
            .try_for_each(|row| replay.read_row(id, row, (plan.phases.len(), 0)))?;
    }
    Ok(())
}

struct SharedMap {
    live: Range<usize>,
    rows: Vec<SharedRow>,
}

/// The written blocks of a row, each with the task that wrote it.
#[derive(Clone, Default)]
struct SharedRow(Vec<(Range<usize>, TaskId)>);

/// The slots of each ring: their bytes in the scratch, and the row that they hold.
struct Rings(Vec<Vec<(Range<usize>, Option<usize>)>>);

impl Rings {
    fn new(program: &Program, plan: &Plan, phase: &Phase) -> Self {
        let slots = |(id, ring): (LayerId, &Ring)| {
            let start = |slot: usize| ring.offset + slot * program.get_row_bytes(id, plan.size);
            (0..ring.rows).map(|slot| (start(slot)..start(slot + 1), None)).collect()
        };
        Self(phase.layers.clone().zip(&phase.rings).map(slots).collect())
    }

    /// Invalidates every row that overlaps this one. `None` if the ring has no slot.
    fn write_row(&mut self, ring: usize, row: usize, is_complete: bool) -> Option<()> {
        let slot = row.checked_rem(self.0[ring].len())?;
        let written = self.0[ring][slot].0.clone();
        let overwritten =
            self.0.iter_mut().flatten().filter(|(bytes, _)| overlaps(bytes, &written));
        overwritten.for_each(|(_, stored_row)| *stored_row = None);
        self.0[ring][slot].1 = is_complete.then_some(row);
        Some(())
    }

    fn contains_row(&self, ring: usize, row: usize) -> bool {
        row.checked_rem(self.0[ring].len()).is_some_and(|slot| self.0[ring][slot].1 == Some(row))
    }
}

struct Replay<'a> {
    program: &'a Program,
    plan: &'a Plan,
    maps: Vec<Option<SharedMap>>,
}

impl<'a> Replay<'a> {
    fn replay_task(&mut self, phase: &Phase, task: &Task, task_id: TaskId) -> Result {
        let well_formed = task.shared_rows.len() == phase.layers.len()
            && task.commands.iter().all(|command| {
                phase.layers.contains(&command.layer) && self.are_operands_valid(command)
            });
        ensure(well_formed, Malformed(task_id.0))?;
        // A task may run on any worker, so it must assume that its rings start empty.
        let mut rings = Rings::new(self.program, self.plan, phase);
        let find_ring = |id: LayerId, row: usize| {
            let index = id.checked_sub(phase.layers.start)?;
            (!task.shared_rows[index].contains(&row)).then_some(index)
        };
        for &Command { layer, ref rows, ref blocks, .. } in &task.commands {
            let is_complete = blocks.len() == self.program.block_count(layer);
            // A command may write its rows in any order, so its inputs must not overlap any of
            // them.
            for row in rows.clone() {
                if let Some(ring) = find_ring(layer, row) {
                    rings.write_row(ring, row, is_complete).ok_or(Malformed(task_id.0))?;
                }
            }
            for row in rows.clone() {
                for (source, read) in self.get_source_rows(layer, row) {
                    for read in read {
                        match find_ring(source, read) {
                            Some(ring) => {
                                ensure(rings.contains_row(ring, read), MissingRow(source, read))?
                            }
                            None => self.read_row(source, read, task_id)?,
                        }
                    }
                }
                if find_ring(layer, row).is_none() {
                    self.write_row(layer, row, blocks, task_id)?;
                }
            }
        }
        Ok(())
    }

    /// Whether a command's rows exist, and its kernel supports its block range.
    fn are_operands_valid(&self, Command { layer: id, rows, blocks, passes }: &Command) -> bool {
        let (layer, all) = (&self.program.layers[*id], self.program.block_count(*id));
        let divisible = match layer.operation {
            Operation::Pointwise | Operation::Conv3x3(_) => *passes > 0,
            _ if *passes != 1 => false,
            Operation::Attention(shape) => {
                blocks.len() * shape.heads == all && blocks.start.is_multiple_of(blocks.len())
            }
            _ => blocks.len() == all,
        };
        divisible && blocks.end <= all && rows.end <= layer.height(self.plan.size)
    }

    /// The rows of other layers that one row is computed from.
    fn get_source_rows(
        &self,
        id: LayerId,
        row: usize,
    ) -> impl Iterator<Item = (LayerId, Range<usize>)> + use<'a> {
        let (layers, size) = (&self.program.layers, self.plan.size);
        let layer = &layers[id];
        let get_window = move |source: LayerId, radius: usize| {
            let center = row * layer.stride / layers[source].stride;
            let end = layers[source].height(size).min(center + radius + 1);
            (source, center.saturating_sub(radius)..end)
        };
        let radius = match layer.operation {
            Operation::Stem | Operation::Conv3x3(_) | Operation::Depthwise { .. } => 1,
            Operation::MaxPool { radius } => radius,
            Operation::Attention(_) => layer.height(size),
            _ => 0,
        };
        let terms =
            layer.addend.iter().chain(&layer.residual).map(move |term| get_window(term.layer, 0));
        let inputs = layer.inputs.iter().map(move |input| get_window(input.layer, radius));
        let mask = layer.sparse_mask.map(|sparse| get_window(sparse.mask, sparse.radius));
        inputs.chain(terms).chain(mask)
    }

    fn get_shared_map(&mut self, id: LayerId, phase: usize) -> Result<&mut SharedMap> {
        let map = self.maps[id].as_mut().ok_or(Unplaced(Buffer::Shared(id)))?;
        ensure(map.live.contains(&phase), NotLive(Buffer::Shared(id), phase))?;
        Ok(map)
    }

    /// A write by another task of the same phase is not ordered before this read.
    fn read_row(&mut self, id: LayerId, row: usize, reader: TaskId) -> Result {
        let all = self.program.block_count(id);
        let writes = self.get_shared_map(id, reader.0)?.rows[row].0.iter();
        let ordered = writes.filter(|(_, task_id)| task_id.0 < reader.0 || *task_id == reader);
        ensure(ordered.map(|(blocks, _)| blocks.len()).sum::<usize>() == all, MissingRow(id, row))
    }

    fn write_row(
        &mut self,
        id: LayerId,
        row: usize,
        blocks: &Range<usize>,
        task_id: TaskId,
    ) -> Result {
        let writes = &mut self.get_shared_map(id, task_id.0)?.rows[row].0;
        let is_disjoint =
            writes.iter().all(|(other, _)| other.end <= blocks.start || blocks.end <= other.start);
        writes.push((blocks.clone(), task_id));
        ensure(is_disjoint, WrittenTwice(id, row))
    }
}
