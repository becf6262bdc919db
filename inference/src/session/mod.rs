//! Runs a compiled model in one arena, and decodes its detections.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::compiled_model::{CompiledModel, PlanError, check_worker_count};
use crate::detection::{Detection, ModelBox};
use crate::executor::Executor;
use crate::graph::Postprocess;
use crate::kernels::CandidateSink;
use crate::sync::lock;
use crate::tensor::{InputSize, InputTensor};
use crate::thread_pool::{ThreadPool, WorkerPanic};
use crate::top_k::{Candidate, TopK};
use crate::validate::ValidPlan;

/// Plans that a session caches for sizes that were not prepared.
const MAX_CACHED_PLANS: usize = 8;
/// The maximum number of boxes that enter non-maximum suppression, as in Ultralytics.
const MAX_NMS_CANDIDATES: usize = 30_000;

/// Why an inference failed. The session remains usable.
#[derive(Debug, thiserror::Error)]
pub enum InferenceError {
    /// The input size was not prepared, and cannot be planned.
    #[error(transparent)]
    Plan(#[from] PlanError),
    /// A kernel panicked.
    #[error(transparent)]
    WorkerPanic(#[from] WorkerPanic),
}

/// One arena for a [`CompiledModel`], as large as its largest plan needs.
pub struct Session {
    model: Arc<CompiledModel>,
    executor: Executor,
    worker_count: usize,
    /// Never evicted.
    prepared_plans: Vec<Arc<ValidPlan>>,
    /// For other sizes, least recently used first.
    cached_plans: Vec<Arc<ValidPlan>>,
    candidates: Mutex<TopK>,
    detections: Vec<Detection>,
}

impl Session {
    /// Creates a session that runs on `thread_pool`, and prepares each of `sizes`.
    pub fn new(
        model: Arc<CompiledModel>,
        thread_pool: Arc<ThreadPool>,
        sizes: &[InputSize],
    ) -> Result<Self, PlanError> {
        let worker_count = thread_pool.thread_count();
        Self::with_worker_count(model, thread_pool, sizes, worker_count)
    }

    /// As [`Self::new`], with plans for `worker_count` workers, at least the pool's thread count.
    /// A cost model can then trace on one thread what several would execute.
    pub fn with_worker_count(
        model: Arc<CompiledModel>,
        thread_pool: Arc<ThreadPool>,
        sizes: &[InputSize],
        worker_count: usize,
    ) -> Result<Self, PlanError> {
        check_worker_count(worker_count, thread_pool.thread_count())?;
        let (head, program) = (&model.head, Arc::clone(&model.program));
        let is_nms = head.postprocess == Postprocess::Nms;
        let capacity = if is_nms { MAX_NMS_CANDIDATES } else { head.max_detections };
        let mut session = Self {
            executor: Executor::new(program, Arc::clone(&model.layers), thread_pool),
            worker_count,
            prepared_plans: Vec::new(),
            cached_plans: Vec::new(),
            candidates: Mutex::new(TopK::new(capacity)),
            detections: Vec::with_capacity(head.max_detections),
            model,
        };
        sizes.iter().try_for_each(|&size| session.prepare_size(size))?;
        Ok(session)
    }

    /// The model that the session runs.
    pub fn model(&self) -> &Arc<CompiledModel> {
        &self.model
    }

    /// The number of threads that run an inference, including the caller's.
    pub fn thread_count(&self) -> usize {
        self.executor.thread_count()
    }

    /// Plans `size` and grows the arena for it, so that no inference at `size` allocates or plans.
    pub fn prepare_size(&mut self, size: InputSize) -> Result<(), PlanError> {
        if self.prepared_plans.iter().all(|valid| valid.plan().size != size) {
            let valid = self.model.get_plan(size, self.worker_count)?;
            self.executor.reserve_buffers(valid.plan());
            self.prepared_plans.push(valid);
        }
        Ok(())
    }

    /// Returns the detections in `input` that score at least `min_score`, by descending score.
    /// A size that was not prepared is planned on first use, and the last few are cached.
    pub fn run_inference(
        &mut self,
        input: &InputTensor,
        min_score: f32,
    ) -> Result<&[Detection], InferenceError> {
        self.run_inference_up_to(input, min_score, f32::INFINITY)
    }

    /// As [`Self::run_inference`], but may miss objects above `max_object_size`, the square root of
    /// their area in tensor pixels. That saves the layers that only detect large objects.
    pub fn run_inference_up_to(
        &mut self,
        input: &InputTensor,
        min_score: f32,
        max_object_size: f32,
    ) -> Result<&[Detection], InferenceError> {
        let layer_count = self.model.count_needed_layers(max_object_size);
        self.run_network(input, layer_count, min_score, None)?;
        Ok(&self.detections)
    }

    /// Runs one inference, and returns the time of each of the report's layers, summed over workers.
    pub fn time_layers(
        &mut self,
        input: &InputTensor,
        min_score: f32,
    ) -> Result<Vec<Duration>, InferenceError> {
        let totals: Vec<_> = self.model.program.layers.iter().map(|_| AtomicU64::new(0)).collect();
        self.run_network(input, totals.len(), min_score, Some(&totals))?;
        Ok(totals.into_iter().map(|total| Duration::from_nanos(total.into_inner())).collect())
    }

    fn get_plan(&mut self, size: InputSize) -> Result<Arc<ValidPlan>, PlanError> {
        if let Some(valid) = self.prepared_plans.iter().find(|valid| valid.plan().size == size) {
            return Ok(Arc::clone(valid));
        }
        let valid = match self.cached_plans.iter().position(|valid| valid.plan().size == size) {
            Some(index) => self.cached_plans.remove(index),
            None => self.model.get_plan(size, self.worker_count)?,
        };
        if self.cached_plans.len() == MAX_CACHED_PLANS {
            self.cached_plans.remove(0);
        }
        self.cached_plans.push(Arc::clone(&valid));
        Ok(valid)
    }

    fn run_network(
        &mut self,
        input: &InputTensor,
        layer_count: usize,
        min_score: f32,
        nanoseconds: Option<&[AtomicU64]>,
    ) -> Result<(), InferenceError> {
        let plan = self.get_plan(input.size())?;
        let Self { model, executor, candidates, detections, .. } = self;
        let (head, min_score) = (&model.head, min_score.clamp(0.0, 1.0));
        let threshold = (min_score / (1.0 - min_score)).ln();
        let (classes, postprocess) = (head.classes.len(), head.postprocess);
        lock(candidates).clear();
        let sink = CandidateSink { threshold, classes, postprocess, candidates: Some(candidates) };
        executor.run(&plan, input, layer_count, sink, nanoseconds)?;

        detections.clear();
        for &Candidate { logit, level, y, x, class } in lock(candidates).sort_candidates() {
            let Some(class) = head.classes[usize::from(class)] else { continue };
            let layer = head.distances[usize::from(level)];
            let [left, top, right, bottom] =
                executor.read_distances(&plan, layer, x.into(), y.into());
            let stride = model.program.layers[layer].stride as f32;
            let (x, y) = (f32::from(x) + 0.5, f32::from(y) + 0.5);
            let [left, top, right, bottom] =
                [x - left, y - top, x + right, y + bottom].map(|edge| edge * stride);
            let bounds = ModelBox { left, top, right, bottom };
            let suppresses = |kept: &Detection| {
                kept.class == class
                    && kept.bounds.compute_iou(&bounds) > Postprocess::NMS_IOU_THRESHOLD
            };
            if postprocess == Postprocess::TopK || !detections.iter().any(suppresses) {
                detections.push(Detection { class, score: 1.0 / (1.0 + (-logit).exp()), bounds });
            }
            if detections.len() == head.max_detections {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
