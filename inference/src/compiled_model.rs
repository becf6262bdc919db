//! A model compiled for this CPU: immutable packed weights and validated plans.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use crate::calibration::Calibration;
use crate::executor::{PackWeights, PackedLayers};
use crate::graph::{InvalidGraph, Postprocess};
use crate::kernels::isa::with_backend;
use crate::kernels::{KernelSet, Precision};
use crate::limits::{MAX_ARENA_BYTES, MAX_MAC_COUNT, MAX_THREADS, MAX_WEIGHT_BYTES};
use crate::lower::{self, Lowered};
use crate::model::Model;
use crate::plan::{Schedule, estimate_row_cycles};
use crate::program::{LayerId, Program};
use crate::report::Report;
use crate::sync::lock;
use crate::tensor::InputSize;
use crate::thread_pool::{ThreadPool, WorkerPanic};
use crate::validate::ValidPlan;

/// The coarsest of three or more levels is skipped if all objects are below this many of its strides.
const MIN_COARSE_OBJECT_STRIDES: f32 = 2.5;

/// The parameters of [`CompiledModel::compile`].
#[derive(Clone, Debug, Default)]
pub struct CompileOptions {
    /// By default int8 if the model has a calibration table, and otherwise half.
    pub precision: Option<Precision>,
    /// By default the fastest that the CPU supports.
    pub kernels: Option<KernelSet>,
    /// The indices of the classes to report; by default all.
    pub classes: Option<Vec<usize>>,
}

/// Why a model cannot be compiled.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum CompileError {
    #[error("this CPU cannot run the {0} kernels")]
    UnsupportedKernels(KernelSet),
    #[error("int8 needs a calibrated model, or the stock YOLO26n weights")]
    NotCalibrated,
    #[error("the model has no class {0}")]
    UnknownClass(usize),
    #[error("the model cannot run: {0}")]
    InvalidGraph(#[from] InvalidGraph),
    #[error("this model's weights take {} MB once packed, and the limit is {} MB; use a smaller network", .bytes / 1_000_000, MAX_WEIGHT_BYTES / 1_000_000)]
    WeightLimit { bytes: usize },
    #[error(transparent)]
    WorkerPanic(#[from] WorkerPanic),
}

/// Why a compiled model cannot run at an input size.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum PlanError {
    #[error("at {size} this model needs {} MB of working memory, and the limit is {} MB", .bytes / 1_000_000, MAX_ARENA_BYTES / 1_000_000)]
    ArenaLimit { size: InputSize, bytes: usize },
    #[error("at {size} this model takes {} G multiply-accumulates per frame, and the limit is {} G", .mac_count / 1_000_000_000, MAX_MAC_COUNT / 1_000_000_000)]
    MacLimit { size: InputSize, mac_count: usize },
    #[error("cannot plan for {count} workers: the range is {min} to {MAX_THREADS}")]
    InvalidWorkerCount { count: usize, min: usize },
    #[error("the plan for {size} failed validation ({reason}); this is a bug in pisight")]
    Validation { size: InputSize, reason: String },
}

/// A model compiled for this CPU, which any number of [`Session`](crate::Session)s may share.
pub struct CompiledModel {
    pub(crate) program: Arc<Program>,
    pub(crate) layers: Arc<dyn PackedLayers>,
    pub(crate) head: CompiledHead,
    names: Vec<String>,
    kernels: KernelSet,
    precision: Precision,
    /// By size and worker count. Each is a few kilobytes.
    schedules: Mutex<HashMap<(InputSize, usize), Arc<Schedule>>>,
    /// The plans that sessions hold, so that each is computed once.
    plans: Mutex<Vec<Weak<ValidPlan>>>,
}

/// The parameters for decoding candidates into detections.
pub(crate) struct CompiledHead {
    pub postprocess: Postprocess,
    pub max_detections: usize,
    /// The layer that holds each level's box distances.
    pub distances: Vec<LayerId>,
    /// For each class that the head scores, its index in the model, or `None` if not requested.
    pub classes: Vec<Option<usize>>,
}

impl CompiledModel {
    /// Fuses the layers of `model`, and packs its weights on `thread_pool`.
    pub fn compile(
        model: &Model,
        options: &CompileOptions,
        thread_pool: &ThreadPool,
    ) -> Result<Arc<Self>, CompileError> {
        let graph = &model.graph;
        graph.validate()?;
        let kernels = options.kernels.unwrap_or_else(KernelSet::detect_fastest);
        let own_table = model.calibration.as_ref().filter(|table| table.is_valid_for(graph));
        let default = if own_table.is_some() { Precision::Int8 } else { Precision::Half };
        let precision = options.precision.unwrap_or(default);
        let target =
            kernels.get_target(precision).ok_or(CompileError::UnsupportedKernels(kernels))?;
        let merge_tables =
            || Calibration::merge_tables(own_table, graph).ok_or(CompileError::NotCalibrated);
        let calibration = (precision == Precision::Int8).then(merge_tables).transpose()?;

        let (class_count, requested) =
            (graph.class_count(), options.classes.as_deref().unwrap_or(&[]));
        if let Some(&class) = requested.iter().find(|&&class| class >= class_count) {
            return Err(CompileError::UnknownClass(class));
        }
        let mut classes: Vec<_> = (0..class_count)
            .map(|class| (requested.is_empty() || requested.contains(&class)).then_some(class))
            .collect();
        let (postprocess, max_detections) = (graph.head.postprocess, graph.head.max_detections);
        // NMS takes each anchor's best class, so it must also score the unrequested classes.
        let scored_classes = (postprocess == Postprocess::TopK).then(|| {
            classes.retain(Option::is_some);
            classes.iter().flatten().copied().collect::<Vec<_>>()
        });

        let Lowered { program, weights, distances } =
            lower::lower_graph(graph, target, scored_classes.as_deref(), calibration.as_ref());
        let bytes = program.get_total_weight_bytes();
        if bytes > MAX_WEIGHT_BYTES {
            return Err(CompileError::WeightLimit { bytes });
        }
        let pack = PackWeights { program: &program, weights: &weights, thread_pool };
        let layers = with_backend(kernels, precision, pack).expect("the CPU supports `kernels`")?;
        Ok(Arc::new(Self {
            program: Arc::new(program),
            layers,
            head: CompiledHead { postprocess, max_detections, distances, classes },
            names: model.names.clone(),
            kernels,
            precision,
            schedules: Mutex::default(),
            plans: Mutex::default(),
        }))
    }

    /// The name of each class of the model.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The instruction set in use.
    pub fn kernels(&self) -> KernelSet {
        self.kernels
    }

    /// The precision in use.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// Describes the layers, schedule and memory plan for `size` and `worker_count`.
    pub fn create_report(&self, size: InputSize, worker_count: usize) -> Result<Report, PlanError> {
        check_worker_count(worker_count, 1)?;
        self.get_plan(size, worker_count).map(|plan| Report::new(&plan))
    }

    /// The planned cost of one inference at `size`, in cycles of a Pi with four workers. It is
    /// deterministic, and meant for comparing sizes.
    pub fn estimate_cost(&self, size: InputSize) -> f32 {
        self.get_schedule(size, 4).cycles
    }

    /// The fraction of [`Self::estimate_cost`] that remains if no object exceeds `max_object_size`.
    pub fn estimate_cost_fraction(&self, size: InputSize, max_object_size: f32) -> f32 {
        let layers = &self.program.layers;
        let get_cycles =
            |id| estimate_row_cycles(&self.program, id, size) * layers[id].height(size) as f32;
        let sum_cycles = |layer_count| (0..layer_count).map(get_cycles).sum::<f32>();
        sum_cycles(self.count_needed_layers(max_object_size)) / sum_cycles(layers.len())
    }

    /// Measures one core's peak multiply-accumulates per second, in int8 or in its other layers.
    pub fn measure_peak_mac_rate(&self, int8: bool) -> f64 {
        self.layers.measure_peak_mac_rate(int8)
    }

    /// Returns how many leading layers must run to detect objects up to `max_object_size`. Each
    /// level's own layers follow those of the level before it.
    pub(crate) fn count_needed_layers(&self, max_object_size: f32) -> usize {
        let layers = &self.program.layers;
        let is_needed =
            |id: LayerId| max_object_size >= MIN_COARSE_OBJECT_STRIDES * layers[id].stride as f32;
        match self.head.distances[..] {
            [.., _, finer, coarsest] if !is_needed(coarsest) => finer + 1,
            _ => layers.len(),
        }
    }

    fn get_schedule(&self, size: InputSize, worker_count: usize) -> Arc<Schedule> {
        let create_schedule = || Arc::new(Schedule::new(&self.program, size, worker_count));
        Arc::clone(
            lock(&self.schedules).entry((size, worker_count)).or_insert_with(create_schedule),
        )
    }

    /// Returns the validated plan for `size` and `worker_count`, computing it if no session has it.
    pub(crate) fn get_plan(
        &self,
        size: InputSize,
        worker_count: usize,
    ) -> Result<Arc<ValidPlan>, PlanError> {
        let mut plans = lock(&self.plans);
        plans.retain(|plan| plan.strong_count() > 0);
        let is_match = |valid: &Arc<ValidPlan>| {
            (valid.plan().size, valid.plan().workers) == (size, worker_count)
        };
        if let Some(plan) = plans.iter().filter_map(Weak::upgrade).find(is_match) {
            return Ok(plan);
        }
        let program = &self.program;
        let mac_count = (0..program.layers.len()).map(|id| program.count_macs(id, size)).sum();
        if mac_count > MAX_MAC_COUNT {
            return Err(PlanError::MacLimit { size, mac_count });
        }
        let plan = self.get_schedule(size, worker_count).create_plan(program);
        if plan.arena_bytes > MAX_ARENA_BYTES {
            return Err(PlanError::ArenaLimit { size, bytes: plan.arena_bytes });
        }
        let plan = ValidPlan::new(Arc::clone(program), plan)
            .map(Arc::new)
            .map_err(|error| PlanError::Validation { size, reason: error.to_string() })?;
        plans.push(Arc::downgrade(&plan));
        Ok(plan)
    }
}

/// Checks that `count` is in `min..=MAX_THREADS`.
pub(crate) fn check_worker_count(count: usize, min: usize) -> Result<(), PlanError> {
    let is_valid = (min..=MAX_THREADS).contains(&count);
    if is_valid { Ok(()) } else { Err(PlanError::InvalidWorkerCount { count, min }) }
}
