//! Schedules the layers, and eliminates dead ones.

use super::{Lowered, PendingLayer};
use crate::graph::sort_topologically;
use crate::program::{LayerId, Operation, Program, Target};

/// Depth first from the results, so that a consumer follows its producer and can join its cascade.
pub(super) fn schedule_layers<'g>(
    pending: Vec<PendingLayer<'g>>,
    results: &[LayerId],
    target: Target,
) -> Lowered<'g> {
    let needed = sort_depth_first(&pending, results);
    let mut positions = vec![None; pending.len()];
    let mut order = Vec::with_capacity(needed.len());
    // An eager layer waits for the whole convolution that last reads its input, since running
    // before that would keep one more map live.
    let mut last_consumers: Vec<_> = (0..pending.len()).collect();
    for &id in needed.iter().filter(|&&id| !pending[id].eager) {
        for source in pending[id].layer.sources() {
            last_consumers[source] = id;
            if pending[source].layer.operation == Operation::WinogradTransform {
                pending[source].layer.sources().for_each(|source| last_consumers[source] = id);
            }
        }
    }
    let eager: Vec<_> = needed.iter().copied().filter(|&id| pending[id].eager).collect();
    for &next in needed.iter().filter(|&&id| !pending[id].eager) {
        for &id in eager.iter().chain([&next]) {
            let is_free = |source: LayerId| {
                positions[source].is_some() && positions[last_consumers[source]].is_some()
            };
            let is_ready = id == next
                || pending[next].layer.sources().any(|source| source == id)
                || pending[id].layer.sources().all(is_free);
            if is_ready && positions[id].is_none() {
                positions[id] = Some(order.len());
                order.push(id);
            }
        }
    }

    let position = |id: LayerId| positions[id].expect("a needed layer's sources are needed too");
    let mut pending: Vec<_> = pending.into_iter().map(Some).collect();
    let kept = order.iter().filter_map(|&id| pending[id].take());
    let (mut layers, weights): (Vec<_>, _) = kept.map(|it| (it.layer, it.weights)).unzip();
    for layer in &mut layers {
        let slices = layer.inputs.iter_mut().chain(&mut layer.addend).chain(&mut layer.residual);
        let masks = layer.sparse_mask.iter_mut().map(|sparse_mask| &mut sparse_mask.mask);
        for source in slices.map(|slice| &mut slice.layer).chain(masks) {
            *source = position(*source);
        }
    }
    let distances = results.iter().map(|&id| position(id)).collect();
    Lowered { program: Program { layers, target }, weights, distances }
}

/// The layers that `results` need, producers first.
pub(super) fn sort_depth_first(pending: &[PendingLayer], results: &[LayerId]) -> Vec<LayerId> {
    sort_topologically(pending.len(), results.iter().copied(), |id| {
        let layer = &pending[id].layer;
        let mask = layer.sparse_mask.map(|sparse_mask| sparse_mask.mask);
        mask.into_iter().chain(layer.sources())
    })
}
