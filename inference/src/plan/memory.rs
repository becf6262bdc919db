//! Gives every buffer a lifetime and an offset in the arena.

use std::cmp::Reverse;
use std::ops::Range;

use super::receptive_field::Geometry;
use super::rings::find_lowest_gap;
use super::{Buffer, Phase, Placement};

/// The sort key of a buffer.
type Priority = fn(&Placement) -> (usize, usize);

/// How often a packing is tried again with its topmost buffer placed first.
const RETRIES: usize = 12;
/// Retries of one order place no more buffers than this, so that large plans stay quick.
const RETRIED_BUFFERS: usize = 6000;

/// Packs the buffers in several orders, and keeps the smallest arena.
pub fn place_buffers(geometry: &Geometry, phases: &[Phase], workers: usize) -> Vec<Placement> {
    let orders: [Priority; 4] = [
        |buffer| (buffer.bytes.len(), buffer.phases.len()),
        |buffer| (buffer.phases.len(), buffer.bytes.len()),
        |buffer| (buffer.bytes.len() * buffer.phases.len(), 0),
        |buffer| (buffer.phases.end, buffer.bytes.len()),
    ];
    let buffers = compute_lifetimes(geometry, phases, workers);
    let mut live = vec![0; phases.len() + 1];
    for buffer in &buffers {
        live[buffer.phases.clone()].iter_mut().for_each(|bytes| *bytes += buffer.bytes.len());
    }
    let minimum = live.into_iter().max().unwrap_or(0);
    let retries = RETRIES.min(RETRIED_BUFFERS / buffers.len());
    let mut best = pack_first_fit(&buffers);
    for priority in orders {
        let mut order = buffers.clone();
        order.sort_by_key(|buffer| Reverse(priority(buffer)));
        for _ in 0..=retries {
            if get_arena_bytes(&best) == minimum {
                break;
            }
            let packing = pack_first_fit(&order);
            let top = packing.iter().max_by_key(|it| it.bytes.end).map(|it| it.buffer);
            order.sort_by_key(|it| Some(it.buffer) != top);
            if get_arena_bytes(&packing) < get_arena_bytes(&best) {
                best = packing;
            }
        }
    }
    best
}

pub fn get_arena_bytes(placements: &[Placement]) -> usize {
    placements.iter().map(|placement| placement.bytes.end).max().unwrap_or(0)
}

/// Every buffer, still at offset zero.
fn compute_lifetimes(geometry: &Geometry, phases: &[Phase], workers: usize) -> Vec<Placement> {
    let mut buffers = Vec::new();
    for (index, phase) in phases.iter().enumerate() {
        for id in phase.layers.clone() {
            let layer = &geometry.layers[id];
            let last = phases.partition_point(|later| later.layers.end <= layer.last_consumer);
            if last > index {
                let (buffer, bytes) = (Buffer::Shared(id), 0..layer.bytes());
                buffers.push(Placement { buffer, bytes, phases: index..last + 1 });
            }
        }
        buffers.extend((0..workers).filter(|_| phase.scratch_bytes > 0).map(|worker| Placement {
            buffer: Buffer::Scratch { phase: index, worker },
            bytes: 0..phase.scratch_bytes,
            phases: index..index + 1,
        }));
    }
    buffers
}

/// Places each buffer in order at the lowest offset that is free throughout its lifetime.
fn pack_first_fit(buffers: &[Placement]) -> Vec<Placement> {
    let mut occupied = vec![Vec::new(); buffers.iter().map(|it| it.phases.end).max().unwrap_or(0)];
    let place_buffer = |buffer: &Placement| {
        let lifetime = &mut occupied[buffer.phases.clone()];
        let mut others: Vec<Range<usize>> = lifetime.concat();
        others.sort_unstable_by_key(|bytes| bytes.start);
        let offset = find_lowest_gap(others.iter(), buffer.bytes.len());
        let bytes = offset..offset + buffer.bytes.len();
        lifetime.iter_mut().for_each(|phase| phase.push(bytes.clone()));
        Placement { bytes, ..buffer.clone() }
    };
    buffers.iter().map(place_buffer).collect()
}
