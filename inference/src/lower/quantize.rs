//! Selects the feature maps to store as int8, and computes their quantization parameters.

use half::f16;

use super::{Lowering, PendingLayer};
use crate::calibration::{Calibration, ChannelStatistics};
use crate::program::{Board, ChannelSlice, LayerId, Operation, TensorLayout};

/// The magnitude of SiLU's minimum.
const SILU_MIN_MAGNITUDE: f32 = 0.2785;

/// The ratio of a map's quantized range to its widest observed range, if the table covers varied
/// photographs. Deep maps respond to objects, and clipping them changes those objects' scores.
const HEADROOM: f32 = 1.2;
/// The same if the table may come from one empty scene.
const SINGLE_SCENE_HEADROOM: f32 = 1.5;
/// The same for maps that are finer than every level of the head, with any table. Those respond to
/// edges, whose extremes are rare and are all in the synthetic images, so finer steps gain more than
/// clipping loses.
const EARLY_HEADROOM: f32 = 0.65;

/// The affine int8 quantization of one channel.
#[derive(Clone, Copy, Debug)]
pub struct QuantParams {
    /// The real value of one quantization step. Its reciprocal is exact in fp16.
    pub scale: f32,
    /// The quantized value of zero.
    pub zero_point: i32,
    /// The channel's mean value during calibration.
    pub mean: f32,
}

impl QuantParams {
    /// The minimum and maximum scale, which keep it and its reciprocal normal in fp16.
    const SCALE_LIMITS: (f32, f32) = (1.0 / 8192.0, 512.0);
    /// A channel with a fraction `s` of the widest range gets `s` to this power of the quantized
    /// range.
    const RANGE_EXPONENT: f32 = 0.7;

    /// Parameters for the channels of one feature map. Near-zero channels get the most headroom,
    /// since a new scene may activate them.
    fn from_statistics(calibration: &[ChannelStatistics], headroom: f32) -> Vec<Self> {
        let max_width = calibration.iter().map(ChannelStatistics::range_width).fold(0.0, f32::max);
        let params = |statistics: &ChannelStatistics| {
            let width = headroom
                * statistics.range_width().max(max_width / 100.0).powf(Self::RANGE_EXPONENT)
                * max_width.powf(1.0 - Self::RANGE_EXPONENT);
            let scale = (width / 255.0).clamp(Self::SCALE_LIMITS.0, Self::SCALE_LIMITS.1);
            let scale = f16::from_f32(scale.recip()).to_f32().recip();
            // SiLU has a lower bound, so only channels that go below it need negative headroom.
            let negative_fraction = (-statistics.min - SILU_MIN_MAGNITUDE).max(0.0)
                / statistics.range_width().max(scale);
            let min = (-SILU_MIN_MAGNITUDE)
                .max(-width / 2.0)
                .min(statistics.min - negative_fraction * (width - statistics.range_width()));
            let zero_point = ((-min / scale).round() as i32).min(255) - 128;
            Self { scale, zero_point, mean: statistics.mean }
        };
        calibration.iter().map(params).collect()
    }
}

impl Lowering<'_> {
    /// Quantizes every feature map that lets a dense convolution run in int8.
    pub(super) fn quantize(&mut self, calibration: &Calibration, needed: &[LayerId]) {
        let lanes = self.target.lanes;
        let mut observed = vec![Vec::new(); self.pending.len()];
        // Of the nodes that are fused into a layer, the last is its result.
        for (channels, calibration) in self.values.iter().zip(&calibration.table.0) {
            for (channel, &statistics) in channels.iter().zip(calibration) {
                let length = self.pending[channel.layer].layer.channels.next_multiple_of(lanes);
                observed[channel.layer].resize(length, ChannelStatistics::default());
                observed[channel.layer][channel.index] = statistics;
                let max_magnitudes = &mut self.pending[channel.layer].weights.max_magnitudes;
                max_magnitudes.resize(length, 0.0);
                max_magnitudes[channel.index] =
                    max_magnitudes[channel.index].max(statistics.max).max(-statistics.min);
            }
        }
        let is_quantized = self.select_quantized_layers(needed, |id| !observed[id].is_empty());
        let get_statistics = |id: LayerId| if is_quantized[id] { &observed[id][..] } else { &[] };
        let finest_stride = self.graph.nodes[self.graph.head.levels[0].classes].stride;
        let create_params = |(id, pending): (LayerId, &PendingLayer)| {
            let headroom = match calibration.covers_photographs {
                _ if pending.layer.stride < finest_stride => EARLY_HEADROOM,
                true => HEADROOM,
                false => SINGLE_SCENE_HEADROOM,
            };
            QuantParams::from_statistics(get_statistics(id), headroom)
        };
        let quant_params: Vec<_> = self.pending.iter().enumerate().map(create_params).collect();
        let get_params = |slice: &ChannelSlice| {
            let lanes = slice.blocks.start * lanes..slice.blocks.end * lanes;
            quant_params[slice.layer].get(lanes).unwrap_or_default()
        };
        for &id in needed {
            let PendingLayer { layer, weights, .. } = &mut self.pending[id];
            weights.input_quant_params =
                layer.inputs.iter().flat_map(get_params).copied().collect();
            weights.residual_quant_params =
                layer.residual.iter().flat_map(get_params).copied().collect();
            weights.output_quant_params = quant_params[id].clone();
            if is_quantized[id] {
                layer.layout = TensorLayout::Quantized;
            }
        }
    }

    /// The stem's map and the next cause a third of int8's squared error. They stay floats on a Pi 4,
    /// where int8 gains the least.
    fn stays_float(&self, id: LayerId) -> bool {
        let layer = &self.pending[id].layer;
        let is_stem = |id: LayerId| self.pending[id].layer.operation == Operation::Stem;
        let is_early = is_stem(id) || layer.inputs.iter().any(|input| is_stem(input.layer));
        layer.operation == Operation::ConvertInput || is_early && self.target.board == Board::Pi4
    }

    fn select_quantized_layers(
        &self,
        needed: &[LayerId],
        has_statistics: impl Fn(LayerId) -> bool,
    ) -> Vec<bool> {
        let layers = needed.iter().map(|&id| &self.pending[id].layer);
        let mut is_quantized = vec![false; self.pending.len()];
        for input in layers.clone().filter(|layer| layer.is_dense()).flat_map(|layer| &layer.inputs)
        {
            is_quantized[input.layer] =
                has_statistics(input.layer) && !self.stays_float(input.layer);
        }
        // All inputs of a layer share a layout, so one float input forces the others to float.
        loop {
            let before = is_quantized.clone();
            for layer in layers.clone() {
                let needs_floats = layer.layout == TensorLayout::Wide
                    || matches!(layer.operation, Operation::Attention(_));
                if needs_floats || layer.inputs.iter().any(|input| !is_quantized[input.layer]) {
                    layer.inputs.iter().for_each(|input| is_quantized[input.layer] = false);
                }
                layer.addend.iter().for_each(|addend| is_quantized[addend.layer] = false);
            }
            if is_quantized == before {
                return is_quantized;
            }
        }
    }
}
