//! Lays a phase's rings out in the scratch. A ring may take the bytes of one whose rows have all
//! been consumed, so outputs overlap earlier inputs.

use std::cmp::Reverse;
use std::ops::Range;

use super::receptive_field::Geometry;
use super::{Ring, Task};
use crate::program::LayerId;

/// Sets each ring's offset, and returns the end of the last.
pub fn place_rings(
    geometry: &Geometry,
    layers: &Range<LayerId>,
    tasks: &[Task],
    rings: &mut [Ring],
) -> usize {
    let conflicts = find_conflicts(geometry, layers, tasks);
    let bytes =
        |index: usize, ring: Ring| ring.rows * geometry.layers[layers.start + index].row_bytes;
    let mut order: Vec<_> = (0..rings.len()).collect();
    order.sort_by_key(|&index| Reverse(bytes(index, rings[index])));

    let mut placed: Vec<(usize, Range<usize>)> = Vec::new();
    for index in order {
        let length = bytes(index, rings[index]);
        let occupied = placed.iter().filter(|(other, _)| conflicts[index] >> other & 1 == 1);
        let offset = find_lowest_gap(occupied.map(|(_, bytes)| bytes), length);
        rings[index].offset = offset;
        let position = placed.partition_point(|(_, bytes)| bytes.start < offset);
        placed.insert(position, (index, offset..offset + length));
    }
    placed.iter().map(|(_, bytes)| bytes.end).max().unwrap_or(0)
}

/// The lowest offset with `length` bytes free of the ranges, which come in the order of their starts.
pub fn find_lowest_gap<'a>(
    occupied: impl Iterator<Item = &'a Range<usize>>,
    length: usize,
) -> usize {
    let skip = |offset: usize, bytes: &Range<usize>| {
        if bytes.start >= offset + length { offset } else { offset.max(bytes.end) }
    };
    occupied.fold(0, skip)
}

/// For each ring, one bit for each ring that ever holds needed rows at the same time.
fn find_conflicts(geometry: &Geometry, layers: &Range<LayerId>, tasks: &[Task]) -> Vec<u64> {
    let mut conflicts = vec![0_u64; layers.len()];
    for task in tasks {
        // Backward liveness analysis: for each layer, the first row that is still to be read.
        let mut first_needed = vec![usize::MAX; layers.len()];
        let mut live = 0_u64;
        for command in task.commands.iter().rev() {
            let reads = geometry.layers[command.layer].reads.iter();
            for &(source, field) in reads.filter(|(source, _)| layers.contains(source)) {
                let (index, rows) =
                    (source - layers.start, field.get_source_rows(&command.rows, usize::MAX));
                first_needed[index] = first_needed[index].min(rows.start);
                live |= 1 << index;
            }
            let index = command.layer - layers.start;
            conflicts[index] |= live;
            if first_needed[index] >= command.rows.start {
                live &= !(1 << index);
            }
        }
    }
    let symmetrize = |index: usize| {
        (0..conflicts.len())
            .fold(conflicts[index], |bits, other| bits | (conflicts[other] >> index & 1) << other)
    };
    (0..conflicts.len()).map(symmetrize).collect()
}
