//! Runs a validated plan: workers claim tasks, and turn their commands into jobs for the kernels.

mod packed_layers;
mod task;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

pub use packed_layers::{PackWeights, PackedLayers};

use crate::kernels::{AlignedBytes, CandidateSink};
use crate::plan::{Buffer, Plan};
use crate::program::{LayerId, Program, TensorLayout};
use crate::sync::lock;
use crate::tensor::InputTensor;
use crate::thread_pool::{ThreadPool, WorkerPanic};
use crate::validate::ValidPlan;

/// The mutable state that running one program needs: the arena and per-worker buffers.
pub struct Executor {
    program: Arc<Program>,
    layers: Arc<dyn PackedLayers>,
    thread_pool: Arc<ThreadPool>,
    arena: AlignedBytes,
    worker_scratch: Vec<Mutex<task::WorkerScratch>>,
    /// Whether each task of the current run has been claimed.
    claims: Vec<TaskClaimFlag>,
    /// The row stride of each layer, at the current input size.
    row_bytes: Vec<usize>,
}

/// Padded to a cache line, to avoid false sharing between workers.
#[derive(Default)]
#[repr(align(64))]
struct TaskClaimFlag(AtomicBool);

/// What all workers share while they work on one image.
struct RunContext<'a> {
    plan: &'a ValidPlan,
    layers: &'a dyn PackedLayers,
    arena: &'a AlignedBytes,
    row_bytes: &'a [usize],
    input: &'a InputTensor,
    /// Later layers are skipped.
    layer_count: usize,
    sink: CandidateSink<'a>,
    /// If present, each layer's time is added to its entry.
    nanoseconds: Option<&'a [AtomicU64]>,
}

impl Executor {
    /// `layers` were packed for `program`.
    pub fn new(
        program: Arc<Program>,
        layers: Arc<dyn PackedLayers>,
        thread_pool: Arc<ThreadPool>,
    ) -> Self {
        let create_scratch = |_| Mutex::new(task::WorkerScratch::new(&program));
        let worker_scratch = (0..thread_pool.thread_count()).map(create_scratch).collect();
        let (arena, row_bytes) = (AlignedBytes::zeroed(0), vec![0; program.layers.len()]);
        Self { program, layers, thread_pool, arena, worker_scratch, claims: Vec::new(), row_bytes }
    }

    pub fn thread_count(&self) -> usize {
        self.thread_pool.thread_count()
    }

    /// Grows the buffers to fit `plan`, so that running it allocates nothing.
    pub fn reserve_buffers(&mut self, plan: &Plan) {
        if self.arena.len() < plan.arena_bytes {
            self.arena = AlignedBytes::zeroed(plan.arena_bytes);
        }
        let task_count = plan.phases.iter().map(|phase| phase.tasks.len()).sum();
        self.claims.resize_with(self.claims.len().max(task_count), TaskClaimFlag::default);
    }

    /// Runs the first `layer_count` layers of `valid` on `input`.
    pub fn run(
        &mut self,
        valid: &ValidPlan,
        input: &InputTensor,
        layer_count: usize,
        sink: CandidateSink,
        nanoseconds: Option<&[AtomicU64]>,
    ) -> Result<(), WorkerPanic> {
        let (plan, threads) = (valid.plan(), self.thread_count());
        assert!(Arc::ptr_eq(valid.program(), &self.program), "the plan is for this program");
        assert!(plan.size == input.size(), "the plan is for this input size");
        assert!(plan.workers >= threads, "the plan has scratch for every thread");
        self.reserve_buffers(plan);
        self.claims.fill_with(TaskClaimFlag::default);
        for (id, row_bytes) in self.row_bytes.iter_mut().enumerate() {
            *row_bytes = self.program.get_row_bytes(id, plan.size);
        }

        let Self { thread_pool, layers, arena, row_bytes, worker_scratch, claims, .. } = &*self;
        let layers = &**layers;
        let context = RunContext {
            plan: valid,
            layers,
            arena,
            row_bytes,
            input,
            layer_count,
            sink,
            nanoseconds,
        };
        let phases =
            &plan.phases[..plan.phases.partition_point(|it| it.layers.start < layer_count)];
        thread_pool.run(&|worker, completed_tasks| {
            let mut scratch = lock(&worker_scratch[worker]);
            let mut earlier_tasks = 0;
            for (phase, tasks) in phases.iter().map(|phase| phase.tasks.len()).enumerate() {
                if !completed_tasks.wait_until(earlier_tasks) {
                    return;
                }
                // First this worker's tasks, whose rows are in its cache; then steal in reverse.
                let own = tasks * worker / threads..tasks * (worker + 1) / threads;
                let others = (own.end..tasks).chain(0..own.start).rev();
                for task in own.chain(others) {
                    let claim = &claims[earlier_tasks + task].0;
                    if !claim.load(Ordering::Relaxed) && !claim.swap(true, Ordering::Relaxed) {
                        // A single thread simulates each planned worker in turn.
                        let slot = if threads == 1 { task * plan.workers / tasks } else { worker };
                        // SAFETY: earlier phases are complete; this thread owns `task` and `slot`.
                        unsafe { task::run_task(&context, phase, task, slot, &mut scratch) };
                        completed_tasks.increment();
                    }
                }
                earlier_tasks += tasks;
            }
        })
    }

    /// Reads one pixel of a layer of distances, after [`Self::run`] with the same plan.
    pub fn read_distances(&self, plan: &ValidPlan, layer: LayerId, x: usize, y: usize) -> [f32; 4] {
        assert_eq!(self.program.layers[layer].layout, TensorLayout::Distances);
        let row = plan.get_offset(Buffer::Shared(layer)) + y * self.row_bytes[layer];
        let offset = row + x * size_of::<[f32; 4]>();
        assert!(offset + size_of::<[f32; 4]>() <= self.arena.len());
        // SAFETY: in bounds and aligned, and no worker runs while `self` is borrowed.
        unsafe { self.arena.start().add(offset).cast::<[f32; 4]>().read() }
    }
}
