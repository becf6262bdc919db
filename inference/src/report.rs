//! The compiler's output for a model at one input size, in serializable form.

use std::ops::Range;

use half::f16;
use serde::Serialize;

use crate::plan::{self, Buffer, Phase};
use crate::program::{LayerId, Operation, Program, TensorLayout};
use crate::tensor::{InputSize, InputTensor};
use crate::validate::ValidPlan;

/// The layers, the schedule and the memory plan.
#[derive(Debug, Serialize)]
pub struct Report {
    /// Of the input tensor.
    pub width: usize,
    /// Of the input tensor.
    pub height: usize,
    /// How many workers the work is divided for.
    pub workers: usize,
    /// All activations, and every worker's scratch.
    pub arena_bytes: usize,
    /// The two input tensors of a pipeline.
    pub input_bytes: usize,
    /// The packed weights.
    pub weight_bytes: usize,
    /// The estimated work that bands recompute at their edges, as a fraction of the necessary work.
    pub repeated_work: f64,
    /// The estimated time that workers wait at barriers, as a fraction of their busy time.
    pub imbalance: f64,
    /// In the order that they run.
    pub layers: Vec<LayerReport>,
    /// In the order that they run.
    pub phases: Vec<PhaseReport>,
    /// Every buffer in the arena.
    pub buffers: Vec<BufferReport>,
}

/// One fused operation.
#[derive(Debug, Serialize)]
pub struct LayerReport {
    /// The kernel, with what is fused into it.
    pub operation: String,
    /// The layers that it reads.
    pub sources: Vec<usize>,
    /// Width, height and channels of the result.
    pub shape: [usize; 3],
    /// The multiply-accumulates that its kernel does, if the whole map is computed.
    #[serde(rename = "multiplies")]
    pub mac_count: usize,
    /// Its packed weights.
    pub weight_bytes: usize,
    /// Whether it runs only around selected anchors.
    #[serde(rename = "gated")]
    pub is_sparse: bool,
    /// Whether it multiplies 8-bit integers.
    pub int8: bool,
}

/// A cascade of layers between two barriers.
#[derive(Debug, Serialize)]
pub struct PhaseReport {
    /// Its layers.
    pub layers: Range<usize>,
    /// Each worker's rings and workspace.
    pub scratch_bytes: usize,
    /// The scratch and the weights that each worker cycles through.
    pub working_set_bytes: usize,
    /// The commands of each task.
    pub tasks: Vec<Vec<CommandReport>>,
}

/// Computes part of a layer.
#[derive(Debug, Serialize)]
pub struct CommandReport {
    /// The layer.
    pub layer: usize,
    /// Rows of its result.
    pub rows: Range<usize>,
    /// Channels of its result.
    pub channels: Range<usize>,
}

/// Where and when a buffer exists.
#[derive(Debug, Serialize)]
pub struct BufferReport {
    /// The layer whose result it holds, or none for scratch.
    pub layer: Option<usize>,
    /// The worker whose scratch it is.
    pub worker: Option<usize>,
    /// Its byte range in the arena.
    pub bytes: Range<usize>,
    /// The phases in which it is live.
    pub phases: Range<usize>,
}

impl Report {
    pub(crate) fn new(valid: &ValidPlan) -> Self {
        let (program, plan) = (&**valid.program(), valid.plan());
        let (size, ids) = (plan.size, 0..program.layers.len());
        let row_cycles = |id| f64::from(plan::estimate_row_cycles(program, id, size));
        let needed: f64 =
            ids.clone().map(|id| row_cycles(id) * program.layers[id].height(size) as f64).sum();
        let (mut total_work, mut elapsed) = (0.0, 0.0);
        for phase in &plan.phases {
            let mut workers = vec![0.0; plan.workers];
            for (number, task) in phase.tasks.iter().enumerate() {
                for command in &task.commands {
                    let fraction =
                        command.blocks.len() as f64 / program.block_count(command.layer) as f64;
                    workers[number * plan.workers / phase.tasks.len()] +=
                        row_cycles(command.layer) * command.rows.len() as f64 * fraction;
                }
            }
            total_work += workers.iter().sum::<f64>();
            elapsed += workers.into_iter().fold(0.0, f64::max);
        }
        let buffers = plan.placements.iter().map(|placement| {
            let (layer, worker) = match placement.buffer {
                Buffer::Shared(layer) => (Some(layer), None),
                Buffer::Scratch { worker, .. } => (None, Some(worker)),
            };
            let (bytes, phases) = (placement.bytes.clone(), placement.phases.clone());
            BufferReport { layer, worker, bytes, phases }
        });
        Self {
            width: size.width(),
            height: size.height(),
            workers: plan.workers,
            arena_bytes: plan.arena_bytes,
            input_bytes: 2 * InputTensor::get_value_count(size) * size_of::<f16>(),
            weight_bytes: program.get_total_weight_bytes(),
            repeated_work: total_work / needed - 1.0,
            imbalance: elapsed * plan.workers as f64 / total_work - 1.0,
            layers: ids.map(|id| describe_layer(program, id, size)).collect(),
            phases: plan.phases.iter().map(|phase| describe_phase(program, phase)).collect(),
            buffers: buffers.collect(),
        }
    }
}

fn describe_layer(program: &Program, id: LayerId, size: InputSize) -> LayerReport {
    let layer = &program.layers[id];
    let kernel = match layer.operation {
        Operation::ConvertInput => "ingest".into(),
        Operation::Stem => "stem 3x3/2".into(),
        Operation::Pointwise => "conv 1x1".into(),
        Operation::WinogradTransform => "spread".into(),
        Operation::Conv3x3(algorithm) if algorithm.outputs == 1 => {
            format!("conv 3x3/{}", algorithm.stride)
        }
        Operation::Conv3x3(algorithm) => {
            format!("conv 3x3/{} winograd-{}", algorithm.stride, algorithm.outputs)
        }
        Operation::Depthwise { stride } => format!("depthwise 3x3/{stride}"),
        Operation::MaxPool { radius } => format!("max-pool {0}x{0}", 2 * radius + 1),
        Operation::Identity => "copy".into(),
        Operation::Attention(attention) => format!("attention, {} heads", attention.heads),
        Operation::Screen => "screen anchors".into(),
        Operation::Select { .. } => "select anchors".into(),
        Operation::Decode { .. } => "decode boxes".into(),
    };
    let fused = [
        (layer.addend.is_some(), " +upsampled"),
        (layer.silu, " +silu"),
        (layer.residual.is_some(), " +residual"),
        (layer.layout == TensorLayout::Quantized, " +quantize"),
    ];
    let mut sources: Vec<_> = layer.sources().collect();
    sources.dedup();
    LayerReport {
        operation: kernel
            + &fused.map(|(is_fused, name)| if is_fused { name } else { "" }).concat(),
        sources,
        shape: [layer.width(size), layer.height(size), layer.channels],
        mac_count: program.count_macs(id, size),
        weight_bytes: program.get_weight_bytes(id),
        is_sparse: layer.sparse_mask.is_some(),
        int8: program.uses_int8(id),
    }
}

fn describe_phase(program: &Program, phase: &Phase) -> PhaseReport {
    let describe = |command: &plan::Command| {
        let channel =
            |block| program.layers[command.layer].channels.min(block * program.target.lanes);
        let channels = channel(command.blocks.start)..channel(command.blocks.end);
        CommandReport { layer: command.layer, rows: command.rows.clone(), channels }
    };
    let describe_task = |task: &plan::Task| task.commands.iter().map(describe).collect();
    PhaseReport {
        layers: phase.layers.clone(),
        scratch_bytes: phase.scratch_bytes,
        working_set_bytes: phase.working_set_bytes,
        tasks: phase.tasks.iter().map(describe_task).collect(),
    }
}
