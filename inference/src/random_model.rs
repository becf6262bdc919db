//! Seeded networks and inputs for tests, with every node type and unaligned channel counts.

use fastrand::Rng;
use half::f16;

use crate::calibration::CalibrationTable;
use crate::graph::{Attention, Conv, Graph, Head, Level, Node, NodeId, Op, Postprocess};
use crate::model::Model;
use crate::tensor::{InputSize, InputTensor};

/// A small calibrated model, and the image that it was calibrated on.
pub fn create_model_and_input(seed: u64) -> (Model, InputTensor) {
    let mut random = Rng::with_seed(seed);
    // A few are tall, so that rings wrap many times and each worker has several bands.
    let rows = if seed % 12 == 11 { 8..=20 } else { 1..=2 };
    let size = InputSize::new(32 * random.usize(1..=6), 32 * random.usize(rows)).unwrap();
    let mut image = InputTensor::new(size);
    image.values_mut().fill_with(|| f16::from_f32(random.f32()));
    let graph = create_graph(seed);
    let mut table = CalibrationTable::collect_statistics(&graph, &[&image], 1, || ());
    // The quantizer expects the early maps' ranges to end at rare extremes, which one small image
    // lacks.
    let finest_stride = graph.nodes[graph.head.levels[0].classes].stride;
    let early = table.0.iter_mut().zip(&graph.nodes).filter(|(_, it)| it.stride < finest_stride);
    for statistics in early.flat_map(|(channels, _)| channels) {
        (statistics.min, statistics.max) = (2.3 * statistics.min, 2.3 * statistics.max);
    }
    let names = (0..graph.class_count()).map(|class| format!("kind {class}")).collect();
    (Model { graph, names, export_size: size, calibration: Some(table) }, image)
}

pub fn create_graph(seed: u64) -> Graph {
    let input =
        Node { op: Op::Input, inputs: Vec::new(), channels: InputTensor::CHANNELS, stride: 1 };
    let mut builder = Builder { random: Rng::with_seed(!seed), nodes: vec![input] };
    let graph = builder.build_network(seed % 8 == 7);
    graph.validate().unwrap();
    graph
}

struct Builder {
    random: Rng,
    nodes: Vec<Node>,
}

impl Builder {
    /// With `is_heavy`, a layer at stride 32 has weights that overflow the cache.
    fn build_network(&mut self, is_heavy: bool) -> Graph {
        let mut top = 0;
        let mut stages = Vec::new();
        for stage in 0..4 {
            top = self.add_downsample(top, stage);
            for _ in 0..self.random.usize(0..=stage) {
                top = self.add_block(top);
            }
            stages.push(top);
        }
        let (coarse, skip) = (stages[3], stages[2]);
        let upsampled = self.push(Op::Upsample, vec![coarse], self.nodes[coarse].channels, 8);
        let parts = if self.random.u8(..4) == 0 { vec![upsampled] } else { vec![upsampled, skip] };
        let (joined, kernel) = (self.add_concat(parts), self.choose_value(&[1, 1, 1, 3]));
        let fine = self.add_conv_silu(joined, kernel, 1);

        let (bins, classes) = (self.choose_value(&[1, 1, 5]), self.choose_value(&[1, 3, 20]));
        let mut levels = [fine, coarse].map(|map| self.add_level(map, bins, classes)).to_vec();
        if is_heavy {
            let wide = self.add_conv(coarse, 400, 1, 1);
            let heavy = self.add_conv(wide, 56, 3, 2);
            levels.push(self.add_level(heavy, bins, classes));
        }
        let postprocess = self.choose_value(&[Postprocess::TopK, Postprocess::Nms]);
        Graph {
            nodes: self.nodes.clone(),
            head: Head { levels, bins, postprocess, max_detections: 10_000 },
        }
    }

    fn add_downsample(&mut self, source: NodeId, stage: usize) -> NodeId {
        match self.random.u8(..6) {
            0 => self.add_depthwise(source, 2),
            1 => self.add_conv_silu(source, 1, 2),
            _ if stage == 0 => {
                let channels = self.choose_value(&[5, 16, 32]);
                let stem = self.add_conv(source, channels, 3, 2);
                self.add_elementwise(Op::Silu, vec![stem])
            }
            _ => self.add_conv_silu(source, 3, 2),
        }
    }

    fn add_block(&mut self, source: NodeId) -> NodeId {
        let Node { channels, stride, .. } = self.nodes[source];
        match self.random.u8(..7) {
            0 => {
                let (inner, kernel) =
                    (self.add_conv_silu(source, 1, 1), self.choose_value(&[1, 3]));
                let mut outer = self.add_conv(inner, channels, kernel, 1);
                if self.random.bool() {
                    outer = self.add_elementwise(Op::Silu, vec![outer]);
                }
                self.add_elementwise(Op::Add, vec![source, outer])
            }
            1 => {
                let start = self.choose_value(&[0, 1, 8, 16]).min(channels - 1);
                let part = self.push(Op::Slice { start }, vec![source], channels - start, stride);
                let inner = self.add_conv_silu(part, 3, 1);
                self.add_concat(vec![source, inner, part])
            }
            2 => {
                let siblings =
                    vec![self.add_conv_silu(source, 1, 1), self.add_conv_silu(source, 1, 1)];
                self.add_concat(siblings)
            }
            3 => {
                let kernel = self.choose_value(&[1, 3, 5, 9]);
                let pooled = self.add_elementwise(Op::MaxPool { kernel }, vec![source]);
                let joined = self.add_concat(vec![source, pooled]);
                self.add_conv_silu(joined, 1, 1)
            }
            4 if stride >= 8 => {
                let (heads, key_channels) =
                    (self.choose_value(&[1, 2]), self.choose_value(&[6, 16]));
                let (value_channels, scale) =
                    (self.choose_value(&[10, 32]), (key_channels as f32).powf(-0.5));
                let qkv = self.add_conv(source, heads * (2 * key_channels + value_channels), 1, 1);
                let attention =
                    Op::Attention(Attention { heads, key_channels, value_channels, scale });
                let attended = self.push(attention, vec![qkv], heads * value_channels, stride);
                self.add_concat(vec![source, attended])
            }
            5 => self.add_depthwise(source, 1),
            _ => self.add_elementwise(Op::Silu, vec![source]),
        }
    }

    fn add_level(&mut self, map: NodeId, bins: usize, classes: usize) -> Level {
        let mut boxes = map;
        for _ in 0..self.random.usize(..3) {
            boxes = self.add_conv_silu(boxes, 3, 1);
        }
        let kernel = self.choose_value(&[1, 1, 3]);
        Level {
            boxes: self.add_conv(boxes, 4 * bins, 1, 1),
            classes: self.add_conv(map, classes, kernel, 1),
        }
    }

    /// A convolution with SiLU.
    fn add_conv_silu(&mut self, source: NodeId, kernel: usize, stride: usize) -> NodeId {
        let is_coarse = self.nodes[source].stride * stride >= 8;
        let channels =
            self.choose_value(if is_coarse { &[7, 16, 24, 32, 64, 80] } else { &[7, 8, 16, 32] });
        let conv = self.add_conv(source, channels, kernel, stride);
        self.add_elementwise(Op::Silu, vec![conv])
    }

    fn add_depthwise(&mut self, source: NodeId, stride: usize) -> NodeId {
        self.add_random_conv(source, self.nodes[source].channels, 3, stride, true)
    }

    fn add_conv(
        &mut self,
        source: NodeId,
        channels: usize,
        kernel: usize,
        stride: usize,
    ) -> NodeId {
        self.add_random_conv(source, channels, kernel, stride, false)
    }

    /// Its weights keep values near 1, and are exact in fp16.
    fn add_random_conv(
        &mut self,
        source: NodeId,
        channels: usize,
        kernel: usize,
        stride: usize,
        depthwise: bool,
    ) -> NodeId {
        let inputs = kernel * kernel * if depthwise { 1 } else { self.nodes[source].channels };
        let mut generate_values = |count: usize, limit: f32| -> Vec<f32> {
            (0..count)
                .map(|_| f16::from_f32(limit * (2.0 * self.random.f32() - 1.0)).to_f32())
                .collect()
        };
        let (weights, bias) = (
            generate_values(channels * inputs, (6.0 / inputs as f32).sqrt()),
            generate_values(channels, 0.3),
        );
        let conv = Op::Conv(Conv { kernel, stride, depthwise, weights, bias });
        self.push(conv, vec![source], channels, self.nodes[source].stride * stride)
    }

    fn add_concat(&mut self, parts: Vec<NodeId>) -> NodeId {
        let channels = parts.iter().map(|&part| self.nodes[part].channels).sum();
        let stride = self.nodes[parts[0]].stride;
        self.push(Op::Concat, parts, channels, stride)
    }

    fn add_elementwise(&mut self, op: Op, inputs: Vec<NodeId>) -> NodeId {
        let Node { channels, stride, .. } = self.nodes[inputs[0]];
        self.push(op, inputs, channels, stride)
    }

    fn push(&mut self, op: Op, inputs: Vec<NodeId>, channels: usize, stride: usize) -> NodeId {
        self.nodes.push(Node { op, inputs, channels, stride });
        self.nodes.len() - 1
    }

    fn choose_value<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }
}

/// The seeds that a test runs: `default_count`, a sixth of it where the CPU is probably emulated,
/// or `PISIGHT_TEST_SEEDS`.
pub fn get_seeds(default_count: u64) -> std::ops::Range<u64> {
    let default_count =
        if cfg!(target_arch = "aarch64") { default_count / 6 } else { default_count };
    0..std::env::var("PISIGHT_TEST_SEEDS").map_or(default_count, |count| count.parse().unwrap())
}
