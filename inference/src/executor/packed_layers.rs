//! A program's packed weights, behind a trait object that hides the instruction set.

use std::sync::{Arc, Mutex};

use crate::kernels::isa::WithBackend;
use crate::kernels::{self, Backend, IndirectionEntry, Job, Weights};
use crate::lower::LayerWeights;
use crate::program::{LayerId, Program};
use crate::sync::lock;
use crate::thread_pool::{ThreadPool, WorkerPanic};

/// A program's packed weights, with the kernels that read them.
pub trait PackedLayers: Send + Sync {
    /// # Safety
    /// `job` is valid, and is for this layer.
    unsafe fn run(&self, layer: LayerId, job: &Job, indirection: &mut Vec<IndirectionEntry>);

    fn measure_peak_mac_rate(&self, int8: bool) -> f64;
}

impl<B: Backend> PackedLayers for Vec<Weights<B>> {
    unsafe fn run(&self, layer: LayerId, job: &Job, indirection: &mut Vec<IndirectionEntry>) {
        // SAFETY: the weights exist, so the CPU supports `B`, and the caller guarantees a valid job.
        unsafe { kernels::run(job, &self[layer], indirection) }
    }

    fn measure_peak_mac_rate(&self, int8: bool) -> f64 {
        // SAFETY: the weights exist, so the CPU supports `B`.
        unsafe { kernels::measure_peak_mac_rate::<B>(int8) }
    }
}

/// Packs the weights of every layer, in parallel.
pub struct PackWeights<'a> {
    pub program: &'a Program,
    pub weights: &'a [LayerWeights<'a>],
    pub thread_pool: &'a ThreadPool,
}

impl WithBackend for PackWeights<'_> {
    type Output = Result<Arc<dyn PackedLayers>, WorkerPanic>;

    unsafe fn call<B: Backend>(self) -> Self::Output {
        assert!(self.program.target == B::TARGET, "the program was lowered for these kernels");
        let queue = Mutex::new(self.program.layers.iter().zip(self.weights).enumerate());
        let packed = Mutex::new(Vec::new());
        let pop_layer = || lock(&queue).next();
        self.thread_pool.run(&|_, _| {
            while let Some((id, (layer, weights))) = pop_layer() {
                // SAFETY: the caller guarantees CPU support.
                let weights = unsafe { Weights::<B>::pack(layer, weights) };
                lock(&packed).push((id, weights));
            }
        })?;
        let mut packed = std::mem::take(&mut *lock(&packed));
        packed.sort_by_key(|&(id, _)| id);
        Ok(Arc::new(packed.into_iter().map(|(_, weights)| weights).collect::<Vec<_>>()))
    }
}
