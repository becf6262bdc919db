//! Row dependencies between layers at one input size.

use std::ops::Range;

use super::cost;
use crate::program::{ConvAlgorithm, Layer, LayerId, Operation, Program};
use crate::tensor::InputSize;

/// How rows of a consumer map to rows of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceptiveField {
    Window { stride: usize, radius: usize },
    Upsampled,
    Global,
}

impl ReceptiveField {
    pub const SAME: Self = Self::Window { stride: 1, radius: 0 };

    /// The rows of a producer of `height` rows that a non-empty range of `rows` needs.
    pub fn get_source_rows(self, rows: &Range<usize>, height: usize) -> Range<usize> {
        match self {
            Self::Window { stride, radius } => {
                let end = (rows.end - 1) * stride + radius + 1;
                (rows.start * stride).saturating_sub(radius)..end.min(height)
            }
            Self::Upsampled => rows.start / 2..rows.end.div_ceil(2),
            Self::Global => 0..height,
        }
    }
}

/// What the planner needs to know about a layer.
pub struct LayerGeometry {
    pub height: usize,
    pub row_bytes: usize,
    pub row_cycles: f32,
    pub weight_bytes: usize,
    pub workspace_bytes: usize,
    /// Whether its channels can be computed a few at a time.
    pub is_divisible: bool,
    pub reads: Vec<(LayerId, ReceptiveField)>,
    /// The last layer that reads it; past the last layer if it is a result.
    pub last_consumer: LayerId,
    /// The earlier maps that this layer or a later one reads.
    pub live_input_bytes: usize,
}

impl LayerGeometry {
    pub fn bytes(&self) -> usize {
        self.height * self.row_bytes
    }

    /// Passes over the rows that one of `parts` of the layer takes, for its weights to stay cached.
    pub fn count_passes(&self, parts: usize) -> usize {
        let bytes = self.weight_bytes / parts;
        if self.is_divisible && bytes > cost::WORKING_SET_BYTES {
            bytes.div_ceil(cost::WORKING_SET_BYTES / 2)
        } else {
            1
        }
    }

    /// The weights that one pass reads.
    pub fn get_pass_bytes(&self, parts: usize) -> usize {
        self.weight_bytes / parts / self.count_passes(parts)
    }

    /// Rows that one of `parts` of the layer computes at a time, when it is pulled row by row.
    pub fn get_batch_rows(&self, parts: usize) -> usize {
        if self.count_passes(parts) > 1 { cost::STREAMED_ROWS } else { 1 }
    }

    /// The rows that the given band is responsible for.
    pub fn get_band_rows(&self, band: usize, bands: usize) -> Range<usize> {
        self.height * band / bands..self.height * (band + 1) / bands
    }
}

/// A program at one size.
pub struct Geometry<'a> {
    pub program: &'a Program,
    pub layers: Vec<LayerGeometry>,
}

impl<'a> Geometry<'a> {
    pub fn new(program: &'a Program, size: InputSize) -> Self {
        let mut layers: Vec<LayerGeometry> = Vec::with_capacity(program.layers.len());
        for (id, layer) in program.layers.iter().enumerate() {
            for source in layer.sources().filter(|&source| !program.layers[source].is_result()) {
                layers[source].last_consumer = id;
            }
            layers.push(LayerGeometry {
                height: layer.height(size),
                row_bytes: program.get_row_bytes(id, size),
                row_cycles: cost::estimate_row_cycles(program, id, size),
                weight_bytes: program.get_used_weight_bytes(id, size),
                workspace_bytes: program.get_workspace_bytes(id, size),
                is_divisible: layer.is_dense(),
                reads: list_reads(layer),
                last_consumer: if layer.is_result() { program.layers.len() } else { id },
                live_input_bytes: 0,
            });
        }
        for id in 0..layers.len() {
            let (bytes, consumer_span) = (layers[id].bytes(), layers[id].last_consumer - id);
            let consumers = layers.iter_mut().skip(id + 1).take(consumer_span);
            consumers.for_each(|layer| layer.live_input_bytes += bytes);
        }
        Self { program, layers }
    }

    /// Extends `needed` with the source rows that `needed[layer]` depends on.
    pub fn propagate_rows(&self, layer: LayerId, needed: &mut [Range<usize>]) {
        let rows = needed[layer].clone();
        for &(source, field) in self.layers[layer].reads.iter().filter(|_| !rows.is_empty()) {
            let source_rows = field.get_source_rows(&rows, self.layers[source].height);
            extend_range(&mut needed[source], source_rows);
        }
    }
}

/// Grows `range` to cover `other` too.
pub fn extend_range(range: &mut Range<usize>, other: Range<usize>) {
    if Range::is_empty(range) {
        *range = other;
    } else if !other.is_empty() {
        *range = range.start.min(other.start)..range.end.max(other.end);
    }
}

fn list_reads(layer: &Layer) -> Vec<(LayerId, ReceptiveField)> {
    let receptive_field = match layer.operation {
        Operation::Stem => ReceptiveField::Window { stride: 2, radius: 1 },
        Operation::Conv3x3(ConvAlgorithm { stride, .. }) | Operation::Depthwise { stride } => {
            ReceptiveField::Window { stride, radius: 1 }
        }
        Operation::MaxPool { radius } => ReceptiveField::Window { stride: 1, radius },
        Operation::Attention(_) => ReceptiveField::Global,
        _ => ReceptiveField::SAME,
    };
    let sparse_mask = layer.sparse_mask.map(|sparse_mask| {
        (sparse_mask.mask, ReceptiveField::Window { stride: 1, radius: sparse_mask.radius })
    });
    let inputs = layer.inputs.iter().map(|input| (input.layer, receptive_field));
    let addend = layer.addend.iter().map(|addend| (addend.layer, ReceptiveField::Upsampled));
    let residual = layer.residual.iter().map(|residual| (residual.layer, ReceptiveField::SAME));
    sparse_mask.into_iter().chain(inputs).chain(addend).chain(residual).collect()
}
