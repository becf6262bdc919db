//! A naive f32 interpreter of the unfused graph: the reference for every pass and kernel.

use crate::detection::{Detection, ModelBox};
use crate::graph::{Attention, Conv, Graph, Head, Node, Op, Postprocess};
use crate::tensor::InputTensor;

/// The result of one node.
#[derive(Clone, Debug, PartialEq)]
pub struct FeatureMap {
    /// Pixels in a row.
    pub width: usize,
    /// Rows.
    pub height: usize,
    /// Values in a pixel.
    pub channels: usize,
    /// Indexed `[row][column][channel]`.
    pub values: Vec<f32>,
}

impl FeatureMap {
    /// The channels of one pixel.
    pub fn get_pixel(&self, x: usize, y: usize) -> &[f32] {
        &self.values[(y * self.width + x) * self.channels..][..self.channels]
    }

    /// The pixels of the square around (`x`, `y`) that lie inside the map, each with its position
    /// in the square.
    pub(crate) fn get_window(
        &self,
        x: usize,
        y: usize,
        side: usize,
    ) -> impl Iterator<Item = (usize, &[f32])> {
        (0..side * side).filter_map(move |tap| {
            let x = (x + tap % side).checked_sub(side / 2).filter(|&x| x < self.width)?;
            let y = (y + tap / side).checked_sub(side / 2).filter(|&y| y < self.height)?;
            Some((tap, self.get_pixel(x, y)))
        })
    }

    pub(crate) fn fill_pixels(&mut self, mut compute: impl FnMut(usize, usize, &mut [f32])) {
        for (index, pixel) in self.values.chunks_exact_mut(self.channels).enumerate() {
            compute(index % self.width, index / self.width, pixel);
        }
    }
}

/// The result of every node of a graph that has passed [`Graph::validate`].
pub fn evaluate_graph(graph: &Graph, input: &InputTensor) -> Vec<FeatureMap> {
    let mut maps = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        maps.push(evaluate_node(node, &maps, input));
    }
    maps
}

/// Calls `visitor` with the result of each node in order, and frees results after their last use.
pub fn visit_nodes(graph: &Graph, input: &InputTensor, mut visitor: impl FnMut(&FeatureMap)) {
    let mut last_consumers: Vec<_> = (0..graph.nodes.len()).collect();
    for (id, node) in graph.nodes.iter().enumerate() {
        node.inputs.iter().for_each(|&source| last_consumers[source] = id);
    }
    let mut maps = Vec::with_capacity(graph.nodes.len());
    for (id, node) in graph.nodes.iter().enumerate() {
        maps.push(evaluate_node(node, &maps, input));
        visitor(&maps[id]);
        for &done in node.inputs.iter().chain([&id]).filter(|&&map| last_consumers[map] == id) {
            maps[done].values = Vec::new();
        }
    }
}

/// The detections that score above `min_score`, best first.
pub fn detect_objects(graph: &Graph, input: &InputTensor, min_score: f32) -> Vec<Detection> {
    decode_detections(graph, &evaluate_graph(graph, input), min_score)
}

fn evaluate_node(node: &Node, maps: &[FeatureMap], input: &InputTensor) -> FeatureMap {
    let (width, height) = (input.size().width() / node.stride, input.size().height() / node.stride);
    let channels = node.channels;
    let mut out =
        FeatureMap { width, height, channels, values: vec![0.0; width * height * channels] };
    let operands: Vec<&FeatureMap> = node.inputs.iter().map(|&id| &maps[id]).collect();
    match &node.op {
        Op::Input => out.values = input.values().iter().map(|value| value.to_f32()).collect(),
        Op::Conv(conv) => compute_convolution(conv, operands[0], &mut out),
        Op::Silu => out.values = operands[0].values.iter().map(|&x| x * sigmoid(x)).collect(),
        Op::Add => {
            let pairs = operands[0].values.iter().zip(&operands[1].values);
            out.values = pairs.map(|(a, b)| a + b).collect();
        }
        Op::Concat => out.fill_pixels(|x, y, pixel| {
            let joined = operands.iter().flat_map(|map| map.get_pixel(x, y));
            pixel.iter_mut().zip(joined).for_each(|(to, from)| *to = *from);
        }),
        Op::Slice { start } => out.fill_pixels(|x, y, pixel| {
            pixel.copy_from_slice(&operands[0].get_pixel(x, y)[*start..][..channels]);
        }),
        Op::MaxPool { kernel } => out.fill_pixels(|x, y, pixel| {
            pixel.fill(f32::NEG_INFINITY);
            for (_, other) in operands[0].get_window(x, y, *kernel) {
                pixel.iter_mut().zip(other).for_each(|(max, value)| *max = max.max(*value));
            }
        }),
        Op::Upsample => out
            .fill_pixels(|x, y, pixel| pixel.copy_from_slice(operands[0].get_pixel(x / 2, y / 2))),
        Op::Attention(attention) => compute_attention(attention, operands[0], &mut out),
    }
    out
}

pub(crate) fn compute_convolution(conv: &Conv, source: &FeatureMap, out: &mut FeatureMap) {
    let (taps, outputs) = (conv.kernel * conv.kernel, out.channels);
    let inputs = if conv.depthwise { 1 } else { source.channels };
    // With the output channel innermost, the compiler vectorizes the sums.
    let mut weights = vec![0.0; conv.weights.len()];
    for (index, &weight) in conv.weights.iter().enumerate() {
        let (output, input, tap) = (index / taps / inputs, index / taps % inputs, index % taps);
        weights[(tap * inputs + input) * outputs + output] = weight;
    }
    out.fill_pixels(|x, y, accumulators| {
        accumulators.copy_from_slice(&conv.bias);
        for (tap, pixel) in source.get_window(x * conv.stride, y * conv.stride, conv.kernel) {
            let weights = &weights[tap * inputs * outputs..][..inputs * outputs];
            if conv.depthwise {
                for ((sum, weight), value) in accumulators.iter_mut().zip(weights).zip(pixel) {
                    *sum += weight * value;
                }
            } else {
                for (weights, &value) in weights.chunks_exact(outputs).zip(pixel) {
                    add_scaled(accumulators, weights, value);
                }
            }
        }
    });
}

pub(crate) fn compute_attention(attention: &Attention, qkv: &FeatureMap, out: &mut FeatureMap) {
    let &Attention { key_channels, value_channels, scale, .. } = attention;
    out.fill_pixels(|x, y, pixel| {
        for (head, accumulators) in pixel.chunks_exact_mut(value_channels).enumerate() {
            let first = head * (2 * key_channels + value_channels);
            let query = &qkv.get_pixel(x, y)[first..][..key_channels];
            let others = qkv.values.chunks_exact(qkv.channels).map(|other| &other[first..]);
            let scores = others.clone().map(|other| {
                scale * query.iter().zip(&other[key_channels..]).map(|(q, k)| q * k).sum::<f32>()
            });
            for (other, probability) in others.zip(softmax(scores.collect())) {
                add_scaled(accumulators, &other[2 * key_channels..], probability);
            }
        }
    });
}

/// The detections in the results of [`evaluate_graph`] that score above `min_score`, best first.
pub fn decode_detections(graph: &Graph, maps: &[FeatureMap], min_score: f32) -> Vec<Detection> {
    let head = &graph.head;
    let mut candidates = Vec::new();
    for level in &head.levels {
        let (boxes, logits) = (&maps[level.boxes], &maps[level.classes]);
        let stride = graph.nodes[level.boxes].stride as f32;
        for (x, y) in (0..boxes.height).flat_map(|y| (0..boxes.width).map(move |x| (x, y))) {
            let scores = logits.get_pixel(x, y).iter().map(|&logit| sigmoid(logit)).enumerate();
            let mut passing: Vec<_> = scores.filter(|&(_, score)| score > min_score).collect();
            if head.postprocess == Postprocess::Nms {
                passing.sort_by(|a, b| b.1.total_cmp(&a.1));
                passing.truncate(1);
            }
            candidates.extend(passing.into_iter().map(|(class, score)| Detection {
                class,
                score,
                bounds: decode_box(head, boxes.get_pixel(x, y), x, y, stride),
            }));
        }
    }
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));

    let mut kept: Vec<Detection> = Vec::new();
    for candidate in candidates {
        let suppresses = |better: &Detection| {
            better.class == candidate.class
                && better.bounds.compute_iou(&candidate.bounds) > Postprocess::NMS_IOU_THRESHOLD
        };
        if kept.len() < head.max_detections
            && (head.postprocess == Postprocess::TopK || !kept.iter().any(suppresses))
        {
            kept.push(candidate);
        }
    }
    kept
}

fn decode_box(head: &Head, sides: &[f32], x: usize, y: usize, stride: f32) -> ModelBox {
    let get_distance = |side: usize| decode_distance(&sides[side * head.bins..][..head.bins]);
    let (x, y) = (x as f32 + 0.5, y as f32 + 0.5);
    ModelBox {
        left: (x - get_distance(0)) * stride,
        top: (y - get_distance(1)) * stride,
        right: (x + get_distance(2)) * stride,
        bottom: (y + get_distance(3)) * stride,
    }
}

/// Decodes the channels of one side of a box to a distance.
pub(crate) fn decode_distance(channels: &[f32]) -> f32 {
    match channels {
        [distance] => *distance,
        logits => (0..).zip(softmax(logits.to_vec())).map(|(bin, p)| bin as f32 * p).sum(),
    }
}

fn add_scaled(accumulators: &mut [f32], values: &[f32], factor: f32) {
    accumulators.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

fn softmax(mut values: Vec<f32>) -> Vec<f32> {
    let max = values.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    values.iter_mut().for_each(|value| *value = (*value - max).exp());
    let total: f32 = values.iter().sum();
    values.iter_mut().for_each(|value| *value /= total);
    values
}
