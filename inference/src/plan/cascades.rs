//! Partitions the layers into cascades and each cascade into tasks, at minimum estimated cost.

use std::ops::Range;

use super::cost;
use super::receptive_field::{Geometry, extend_range};
use crate::program::{LayerId, Operation};

/// Longer cascades recompute too many rows to be optimal, and evaluating them slows planning.
const MAX_LAYERS: usize = 32;
/// A narrower part of a layer would not fill a tile.
const MIN_PART_CHANNELS: usize = 32;

/// A run of layers, and how it is divided into tasks.
#[derive(Clone, Debug)]
pub struct Cascade {
    pub layers: Range<LayerId>,
    /// Horizontal bands.
    pub bands: usize,
    /// Parts of the last layer's channels, for each band.
    pub parts: usize,
    /// Whether each layer does its whole band at once, so that only one layer's weights need be
    /// in the cache. Otherwise rows are pulled through one at a time, which needs less scratch.
    pub layer_by_layer: bool,
}

impl Cascade {
    /// How many tasks share each row of a layer.
    pub fn get_part_count(&self, layer: LayerId) -> usize {
        if layer == self.layers.end - 1 { self.parts } else { 1 }
    }
}

/// A cascade that could be used.
struct Candidate {
    cascade: Cascade,
    cycles: f32,
    /// The maps and scratch that are live while it runs.
    live_bytes: usize,
}

/// Cascades that cover the program. Among sequences of near-minimum cost, returns the one with the
/// lowest peak of live bytes, after the minimum cost in cycles.
pub fn choose_cascades(geometry: &Geometry, workers: usize) -> (f32, Vec<Cascade>) {
    let mut candidates = Vec::new();
    for end in 1..=geometry.layers.len() {
        for (bands, parts) in list_partitions(geometry, end - 1, workers) {
            let mut estimate = CascadeCost::new(geometry, end, bands, parts);
            candidates.extend(std::iter::from_fn(|| estimate.prepend_layer(workers)));
        }
    }
    let find_cheapest_path = |limit| find_cheapest_path(&candidates, geometry.layers.len(), limit);
    let (minimum, mut chosen) = find_cheapest_path(usize::MAX).expect("any layer can run alone");
    let max_cycles = minimum * (1.0 + cost::MAX_SLOWDOWN_FOR_MEMORY);
    loop {
        let peak = chosen.iter().map(|candidate| candidate.live_bytes).max().unwrap_or(0);
        match find_cheapest_path(peak) {
            Some((cycles, smaller)) if cycles <= max_cycles => chosen = smaller,
            _ => return (minimum, chosen.into_iter().map(|it| it.cascade.clone()).collect()),
        }
    }
}

/// The minimum-cost sequence that keeps fewer than `limit` bytes live, with its cycle count.
/// `candidates` are sorted by their last layer.
fn find_cheapest_path(
    candidates: &[Candidate],
    layers: usize,
    limit: usize,
) -> Option<(f32, Vec<&Candidate>)> {
    // For each layer, the minimum cost of those before it, and the last cascade of those.
    let mut best = vec![(f32::INFINITY, None); layers + 1];
    best[0].0 = 0.0;
    for candidate in candidates.iter().filter(|candidate| candidate.live_bytes < limit) {
        let Range { start, end } = candidate.cascade.layers;
        if best[start].0 + candidate.cycles < best[end].0 {
            best[end] = (best[start].0 + candidate.cycles, Some(candidate));
        }
    }
    let (cycles, last) = best[layers];
    let before = |candidate: &&Candidate| best[candidate.cascade.layers.start].1;
    let mut chosen: Vec<_> = std::iter::successors(Some(last?), before).collect();
    chosen.reverse();
    Some((cycles, chosen))
}

/// The candidate (bands, parts) for a cascade that ends with `last`.
fn list_partitions(geometry: &Geometry, last: LayerId, workers: usize) -> Vec<(usize, usize)> {
    let layer = &geometry.program.layers[last];
    let max_parts = match layer.operation {
        Operation::Attention(attention) => {
            return vec![(workers.div_ceil(attention.heads), attention.heads)];
        }
        Operation::Pointwise | Operation::Conv3x3(_) if layer.sparse_mask.is_none() => {
            (layer.channels / MIN_PART_CHANNELS).max(1)
        }
        _ => 1,
    };
    let mut partitions = vec![(workers, 1), (2 * workers, 1)];
    let parts = (1..).map(|power| 1 << power).take_while(|&parts| parts <= max_parts);
    partitions.extend(parts.map(|parts| (workers.div_ceil(parts), parts)));
    partitions
}

/// The cost of a cascade, which grows backwards from its last layer.
struct CascadeCost<'a> {
    geometry: &'a Geometry<'a>,
    cascade: Cascade,
    /// For each band, the rows that it needs of each layer.
    needed: Vec<Vec<Range<usize>>>,
    /// For each layer, the rows that are simultaneously live in the steady state of a band.
    live: Vec<Range<usize>>,
    band_cycles: Vec<f32>,
    sharing_cycles: f32,
    shared_bytes: usize,
    /// Rings whose rows outlive the next layer.
    ring_bytes: usize,
    /// Rings that only pass one row to the next layer share memory: the maximum for two adjacent
    /// rings, and the size of the latest.
    transient_bytes: (usize, usize),
    /// How often a band fetches all weights, if it is pulled row by row.
    weight_fetches: usize,
    band_bytes: usize,
    weight_bytes: usize,
    max_weight_bytes: usize,
    max_workspace_bytes: usize,
}

impl<'a> CascadeCost<'a> {
    /// An image row that is far from the top and a multiple of every stride.
    const STEADY_STATE_ROW: usize = 1 << 20;

    fn new(geometry: &'a Geometry, end: LayerId, bands: usize, parts: usize) -> Self {
        Self {
            geometry,
            cascade: Cascade { layers: end..end, bands, parts, layer_by_layer: false },
            needed: vec![vec![0..0; end]; bands],
            live: vec![0..0; end],
            band_cycles: vec![0.0; bands],
            sharing_cycles: 0.0,
            shared_bytes: 0,
            ring_bytes: 0,
            transient_bytes: (0, 0),
            weight_fetches: 1,
            band_bytes: 0,
            weight_bytes: 0,
            max_weight_bytes: 0,
            max_workspace_bytes: 0,
        }
    }

    /// Prepends one layer, unless that is invalid or overflows the cache.
    fn prepend_layer(&mut self, workers: usize) -> Option<Candidate> {
        let Cascade { layers: Range { start, end }, parts, .. } = self.cascade;
        let id = start.checked_sub(1).filter(|id| end - id <= MAX_LAYERS)?;
        let layers = &self.geometry.program.layers;
        let is_barrier = |id: LayerId| matches!(layers[id].operation, Operation::Attention(_));
        let (is_last, is_shared) = (start == end, self.geometry.layers[id].last_consumer >= end);
        if !is_last && (is_barrier(id) || is_barrier(start) || (is_shared && parts > 1)) {
            return None;
        }
        self.cascade.layers.start = id;
        self.add_layer(id, is_shared, self.cascade.get_part_count(id));

        let max_scratch = cost::get_board_costs(self.geometry.program.target.board).scratch_bytes;
        let fits = |rows, weights| {
            let scratch = rows + self.max_workspace_bytes;
            scratch <= max_scratch && scratch + weights <= cost::WORKING_SET_BYTES
        };
        let ring_bytes = self.ring_bytes + self.transient_bytes.0;
        let weight_bytes =
            if self.weight_fetches > 1 { self.max_weight_bytes } else { self.weight_bytes };
        let fits_by_rows = fits(ring_bytes, weight_bytes);
        self.cascade.layer_by_layer = is_last || !fits_by_rows;
        let overflows = !fits_by_rows && !fits(self.band_bytes, self.max_weight_bytes);
        let slowdown = match (overflows, is_last) {
            (false, _) => 1.0,
            (true, true) => 1.5,
            (true, false) => return None,
        };
        let rows = if self.cascade.layer_by_layer { self.band_bytes } else { ring_bytes };
        let scratch = rows + self.max_workspace_bytes;
        let live_bytes =
            self.geometry.layers[id].live_input_bytes + self.shared_bytes + workers * scratch;
        let cycles = slowdown * self.estimate_cycles(workers);
        Some(Candidate { cascade: self.cascade.clone(), cycles, live_bytes })
    }

    fn add_layer(&mut self, id: LayerId, is_shared: bool, parts: usize) {
        let (geometry, bands) = (self.geometry, self.cascade.bands);
        let layer = &geometry.layers[id];
        let mut private_rows = 0;
        for (band, needed) in self.needed.iter_mut().enumerate() {
            let own = if is_shared { layer.get_band_rows(band, bands) } else { 0..0 };
            extend_range(&mut needed[id], own.clone());
            if needed[id] != own {
                private_rows = private_rows.max(needed[id].len());
            }
            self.band_cycles[band] +=
                needed[id].len() as f32 * (layer.row_cycles / parts as f32 + cost::JOB_CYCLES);
            geometry.propagate_rows(id, needed);
        }
        if is_shared {
            let newest_end = Self::STEADY_STATE_ROW / geometry.program.layers[id].stride;
            extend_range(&mut self.live[id], newest_end - 1..newest_end);
            self.shared_bytes += layer.bytes();
            self.sharing_cycles +=
                cost::estimate_sharing_cycles(layer.bytes(), geometry.program.target.board);
        }
        let batch_rows = layer.get_batch_rows(parts);
        let newest = self.live[id].end - batch_rows..self.live[id].end;
        extend_range(&mut self.live[id], newest.clone());
        for &(source, receptive_field) in &layer.reads {
            let rows = receptive_field.get_source_rows(&newest, usize::MAX);
            extend_range(&mut self.live[source], rows);
        }
        let ring_rows = self.live[id].len().min(private_rows);
        let is_transient = ring_rows == 1 && layer.last_consumer == id + 1;
        let transient = if is_transient { layer.row_bytes } else { 0 };
        self.ring_bytes += ring_rows * layer.row_bytes - transient;
        self.transient_bytes =
            (self.transient_bytes.0.max(self.transient_bytes.1 + transient), transient);
        if batch_rows > 1 {
            let fetches = layer.height.div_ceil(bands * batch_rows) + 1;
            self.weight_fetches = self.weight_fetches.max(fetches);
        }
        self.band_bytes += private_rows * layer.row_bytes;
        self.weight_bytes += layer.weight_bytes / parts;
        self.max_weight_bytes = self.max_weight_bytes.max(layer.get_pass_bytes(parts));
        self.max_workspace_bytes = self.max_workspace_bytes.max(layer.workspace_bytes);
    }

    fn estimate_cycles(&self, workers: usize) -> f32 {
        let Cascade { ref layers, bands, parts, .. } = self.cascade;
        let repeat_for_parts = |&cycles| std::iter::repeat_n(cycles, parts);
        let tasks: Vec<_> = self.band_cycles.iter().flat_map(repeat_for_parts).collect();
        // Parts fetch the same input, and bands the same weights.
        let inputs = self.geometry.layers[layers.start].reads.iter();
        let input_bytes: usize =
            inputs.map(|&(source, _)| self.geometry.layers[source].bytes()).sum();
        let rounds = tasks.len().div_ceil(workers);
        let reloads = match self.cascade.layer_by_layer {
            false if self.weight_fetches > 1 => rounds * self.weight_fetches,
            false if parts == 1 => 1,
            _ => rounds,
        };
        let fetched = reloads * self.weight_bytes + input_bytes * (parts - 1) / parts / bands;
        cost::estimate_makespan(&tasks, workers)
            + fetched as f32 * cost::FETCH_CYCLES
            + self.sharing_cycles / workers as f32
            + cost::BARRIER_CYCLES
    }
}
