//! Generates the commands of a cascade, and sizes its ring buffers from their accesses.

use std::ops::Range;

use super::cascades::Cascade;
use super::receptive_field::{Geometry, LayerGeometry, ReceptiveField, extend_range};
use super::{Command, Phase, Ring, Task, rings};
use crate::program::LayerId;

pub fn build_phase(geometry: &Geometry, cascade: &Cascade) -> Phase {
    let layers = cascade.layers.clone();
    let mut rings = vec![Ring::default(); layers.len()];
    let build_task = |index| {
        let (band, part) = (index / cascade.parts, index % cascade.parts);
        TaskBuilder::new(geometry, cascade, band, part, &mut rings).build_task()
    };
    let mut tasks: Vec<_> = (0..cascade.bands * cascade.parts).map(build_task).collect();
    tasks.retain(|task| !task.commands.is_empty());

    let workspace = rings::place_rings(geometry, &layers, &tasks, &mut rings);
    let workspaces = layers.clone().map(|id| geometry.layers[id].workspace_bytes);
    let scratch_bytes = workspace + workspaces.max().unwrap_or(0);
    let passes = |id: LayerId| geometry.layers[id].count_passes(cascade.get_part_count(id));
    let weights =
        layers.clone().map(|id| geometry.layers[id].get_pass_bytes(cascade.get_part_count(id)));
    let is_streamed = cascade.layer_by_layer || layers.clone().any(|id| passes(id) > 1);
    let weight_bytes = if is_streamed { weights.max().unwrap_or(0) } else { weights.sum() };
    let working_set_bytes = scratch_bytes + weight_bytes;
    Phase { layers, rings, workspace, scratch_bytes, working_set_bytes, tasks }
}

/// A task under construction.
struct TaskBuilder<'a> {
    geometry: &'a Geometry<'a>,
    cascade: &'a Cascade,
    part: usize,
    rings: &'a mut [Ring],
    /// For each layer of the program, the rows that this band has yet to compute.
    pending: Vec<Range<usize>>,
    task: Task,
}

impl<'a> TaskBuilder<'a> {
    fn new(
        geometry: &'a Geometry,
        cascade: &'a Cascade,
        band: usize,
        part: usize,
        rings: &'a mut [Ring],
    ) -> Self {
        let Range { start, end } = cascade.layers;
        let get_shared_rows = |layer: &LayerGeometry| {
            if layer.last_consumer >= end { layer.get_band_rows(band, cascade.bands) } else { 0..0 }
        };
        let shared_rows: Vec<_> = geometry.layers[start..end].iter().map(get_shared_rows).collect();
        let mut pending = vec![0..0; end];
        for id in (start..end).rev() {
            extend_range(&mut pending[id], shared_rows[id - start].clone());
            geometry.propagate_rows(id, &mut pending);
        }
        let task = Task { shared_rows, commands: Vec::new() };
        Self { geometry, cascade, part, rings, pending, task }
    }

    /// Advances all shared maps down the band together.
    fn build_task(mut self) -> Task {
        let target_rows = self.task.shared_rows.clone();
        let max_row_count = target_rows.iter().map(Range::len).max().unwrap_or(0);
        let steps = if self.cascade.layer_by_layer { 1 } else { max_row_count };
        for step in 1..=steps {
            for (id, rows) in self.cascade.layers.clone().zip(&target_rows) {
                if !rows.is_empty() {
                    self.compute_rows(id, rows.start + (rows.len() * step).div_ceil(steps));
                }
            }
        }
        self.task.commands.shrink_to_fit();
        self.task
    }

    /// Computes a layer up to row `end`, pulling from its producers just what each command needs.
    fn compute_rows(&mut self, layer: LayerId, end: usize) {
        let Cascade { ref layers, layer_by_layer, .. } = *self.cascade;
        let (geometries, parts) = (&self.geometry.layers, self.cascade.get_part_count(layer));
        while self.pending[layer].start < end {
            let Range { start, end: last } = self.pending[layer];
            let batch_end = last.min(start + geometries[layer].get_batch_rows(parts));
            let rows = start..if layer_by_layer { last } else { batch_end };
            let reads =
                geometries[layer].reads.iter().filter(|(source, _)| layers.contains(source));
            let reads = reads.map(|&(source, receptive_field)| {
                (source, receptive_field.get_source_rows(&rows, geometries[source].height))
            });
            reads.clone().for_each(|(source, read)| self.compute_rows(source, read.end));
            if self.pending[layer].start != start {
                continue;
            }
            reads.for_each(|(source, read)| self.retain_rows(source, read.start));

            let all = self.geometry.program.block_count(layer);
            let part = self.part % parts;
            let blocks = all * part / parts..all * (part + 1) / parts;
            self.pending[layer].start = rows.end;
            self.retain_rows(layer, rows.start);
            let passes = geometries[layer].count_passes(parts);
            self.task.commands.push(Command { layer, rows: rows.clone(), blocks, passes });
            self.forward_rows(layer, &rows);
        }
    }

    /// Forwards new rows to consumers that have no other input and a shared result, so that the
    /// rows need not stay in a ring.
    fn forward_rows(&mut self, source: LayerId, rows: &Range<usize>) {
        let Range { start, end } = self.cascade.layers;
        for consumer in source + 1..end {
            let (layer, shared) =
                (&self.geometry.layers[consumer], &self.task.shared_rows[consumer - start]);
            let is_ready = layer.reads == [(source, ReceptiveField::SAME)]
                && self.pending[consumer] == (rows.start..shared.end);
            let batch_rows = layer.get_batch_rows(self.cascade.get_part_count(consumer));
            if is_ready && shared.contains(&rows.start) && batch_rows == 1 {
                self.compute_rows(consumer, rows.end.min(shared.end));
            }
        }
    }

    /// Grows a layer's ring until it holds every private row from `oldest` to the newest.
    fn retain_rows(&mut self, layer: LayerId, oldest: usize) {
        let index = layer - self.cascade.layers.start;
        let shared = &self.task.shared_rows[index];
        let mut private = (oldest..self.pending[layer].start).filter(|row| !shared.contains(row));
        if let Some(first) = private.next() {
            let ring = &mut self.rings[index];
            ring.rows = ring.rows.max(private.next_back().unwrap_or(first) + 1 - first);
        }
    }
}
