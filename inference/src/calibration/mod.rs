//! Per-channel activation statistics, from which int8 quantization parameters are derived.

mod built_in;
mod synthetic_images;

use std::thread;

use crate::graph::{Graph, Node};
use crate::reference::{self, FeatureMap};
use crate::tensor::InputTensor;

/// The observed values of one channel. `min..=max` always includes zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "the field names are self-explanatory")]
pub struct ChannelStatistics {
    pub min: f32,
    pub max: f32,
    pub mean: f32,
}

impl ChannelStatistics {
    pub(crate) fn range_width(&self) -> f32 {
        self.max - self.min
    }

    fn merge_range(&mut self, other: &Self) {
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
    }
}

/// A [`ChannelStatistics`] for every channel of every node of a graph.
#[derive(Clone, Debug, PartialEq)]
pub struct CalibrationTable(pub(crate) Vec<Vec<ChannelStatistics>>);

impl CalibrationTable {
    /// The number of synthetic images that [`Self::calibrate`] adds to `images`.
    pub const SYNTHETIC_IMAGE_COUNT: usize = 14;

    /// Statistics of a validated `graph` over `images` (at least one) and the synthetic images.
    /// Calls `progress` after each image. The result is independent of the CPU and of
    /// `thread_count`.
    pub fn calibrate(
        graph: &Graph,
        images: &[&InputTensor],
        thread_count: usize,
        progress: impl Fn() + Sync,
    ) -> Self {
        let mut calibration = Self::collect_statistics(graph, images, thread_count, &progress);
        let synthetic_inputs: Vec<_> = (0..Self::SYNTHETIC_IMAGE_COUNT)
            .map(|seed| synthetic_images::generate_image(seed, images[0].size()))
            .collect();
        let synthetic_inputs: Vec<_> = synthetic_inputs.iter().collect();
        let synthetic = Self::collect_statistics(graph, &synthetic_inputs, thread_count, &progress);
        calibration.merge_ranges(&synthetic);
        calibration
    }

    /// Widens each range to cover that of `other`, and keeps the means.
    fn merge_ranges(&mut self, other: &Self) {
        let pairs = self.0.iter_mut().flatten().zip(other.0.iter().flatten());
        pairs.for_each(|(own, other)| own.merge_range(other));
    }

    /// Statistics over `images` alone, computed by the reference interpreter.
    pub(crate) fn collect_statistics(
        graph: &Graph,
        images: &[&InputTensor],
        thread_count: usize,
        progress: impl Fn() + Sync,
    ) -> Self {
        let collect_image_statistics = |image: &&InputTensor| {
            let mut nodes = Vec::with_capacity(graph.nodes.len());
            reference::visit_nodes(graph, image, |map| nodes.push(compute_statistics(map)));
            progress();
            nodes
        };
        let create_totals = |node: &Node| vec![ChannelStatistics::default(); node.channels];
        let mut totals: Vec<_> = graph.nodes.iter().map(create_totals).collect();
        thread::scope(|scope| {
            let batches = images.chunks(images.len().div_ceil(thread_count).max(1));
            let run_batch =
                |batch: &[_]| Vec::from_iter(batch.iter().map(collect_image_statistics));
            let workers: Vec<_> =
                batches.map(|batch| scope.spawn(move || run_batch(batch))).collect();
            for image in workers.into_iter().flat_map(|it| it.join().expect("the graph is valid")) {
                for (totals, sample) in totals.iter_mut().flatten().zip(image.iter().flatten()) {
                    totals.merge_range(sample);
                    totals.mean += sample.mean / images.len() as f32;
                }
            }
        });
        Self(totals)
    }

    /// Whether the table has finite statistics for every channel of `graph`.
    pub fn is_valid_for(&self, graph: &Graph) -> bool {
        let is_valid = |&ChannelStatistics { min, max, mean }: &ChannelStatistics| {
            (max - min).is_finite() && mean.is_finite() && min <= 0.0 && max >= 0.0
        };
        self.0.iter().map(Vec::len).eq(graph.nodes.iter().map(|node| node.channels))
            && self.0.iter().flatten().all(is_valid)
    }
}

/// The statistics that a graph is quantized with.
pub(crate) struct Calibration {
    pub table: CalibrationTable,
    /// Whether the ranges include those of the built-in table.
    pub covers_photographs: bool,
}

impl Calibration {
    /// Merges the model's `own_table`, which is valid for `graph`, with any built-in table: one scene
    /// shows few of the objects that the model detects. Returns `None` if there is neither.
    pub fn merge_tables(own_table: Option<&CalibrationTable>, graph: &Graph) -> Option<Self> {
        let built_in = CalibrationTable::find_built_in(graph);
        let mut table = own_table.or(built_in.as_ref())?.clone();
        built_in.iter().for_each(|built_in| table.merge_ranges(built_in));
        Some(Self { table, covers_photographs: built_in.is_some() })
    }
}

fn compute_statistics(map: &FeatureMap) -> Vec<ChannelStatistics> {
    let mut channels = vec![ChannelStatistics::default(); map.channels];
    for pixel in map.values.chunks_exact(map.channels) {
        for (ChannelStatistics { min, max, mean: sum }, &value) in channels.iter_mut().zip(pixel) {
            (*min, *max, *sum) = (min.min(value), max.max(value), *sum + value);
        }
    }
    channels.iter_mut().for_each(|channel| channel.mean /= (map.width * map.height) as f32);
    channels
}
