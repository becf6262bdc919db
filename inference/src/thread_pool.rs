//! Persistent worker threads, which sleep between inferences.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::limits::MAX_THREADS;
use crate::sync::lock;

/// Longer than the skew between workers that each have a core. After it, a worker has probably been
/// preempted, and blocking frees this core for it.
const SPIN_TIMEOUT: Duration = Duration::from_micros(200);
/// About the cost of a context switch and a wake-up.
const SHORT_SPIN_TIMEOUT: Duration = Duration::from_micros(30);

/// Takes the worker index, and a counter that is zero when the run starts.
type Work<'a> = &'a (dyn Fn(usize, &CompletionCounter) + Sync);

/// Why a thread pool cannot be created.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum ThreadPoolError {
    #[error("thread count {0} is outside the range 1 to {MAX_THREADS}")]
    InvalidThreadCount(usize),
    #[error("cannot start the detector's threads ({0})")]
    Spawn(std::io::Error),
}

/// A worker panicked with this message. The pool remains usable.
#[derive(Debug, thiserror::Error)]
#[error("an inference worker panicked: {0}")]
pub struct WorkerPanic(pub String);

/// Worker threads. The calling thread is worker 0. Sessions that share a pool run one at a time.
pub struct ThreadPool {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    /// Held for the duration of a run.
    run_lock: Mutex<()>,
}

struct Shared {
    state: Mutex<State>,
    work_available: Condvar,
    /// The counter that [`Work`] receives.
    progress: CompletionCounter,
    /// Spawned threads that have returned from the current work.
    returned: CompletionCounter,
}

#[derive(Default)]
struct State {
    work: Option<Work<'static>>,
    generation: u64,
    /// Spawned threads that have started the current work.
    started_count: usize,
    panics: Vec<Box<dyn Any + Send>>,
    is_shut_down: bool,
}

impl ThreadPool {
    /// Creates a pool of `thread_count` workers, including the calling thread.
    pub fn new(thread_count: usize) -> Result<Arc<Self>, ThreadPoolError> {
        Self::with_spin_timeout(thread_count, SPIN_TIMEOUT)
    }

    /// As [`Self::new`], but a worker that waits for the others blocks sooner. That lengthens an
    /// inference, and suits a batch whose other threads always have work for the core.
    pub fn for_throughput(thread_count: usize) -> Result<Arc<Self>, ThreadPoolError> {
        Self::with_spin_timeout(thread_count, SHORT_SPIN_TIMEOUT)
    }

    fn with_spin_timeout(
        thread_count: usize,
        spin_timeout: Duration,
    ) -> Result<Arc<Self>, ThreadPoolError> {
        if !(1..=MAX_THREADS).contains(&thread_count) {
            return Err(ThreadPoolError::InvalidThreadCount(thread_count));
        }
        let shared = Arc::new(Shared {
            state: Mutex::default(),
            work_available: Condvar::new(),
            progress: CompletionCounter { spin_timeout, ..Default::default() },
            returned: CompletionCounter { spin_timeout, ..Default::default() },
        });
        let mut pool = Self { shared, threads: Vec::new(), run_lock: Mutex::new(()) };
        for worker in 1..thread_count {
            let shared = Arc::clone(&pool.shared);
            let builder = thread::Builder::new().name(format!("detector-{worker}"));
            let thread = builder.spawn(move || shared.run_worker_loop(worker));
            pool.threads.push(thread.map_err(ThreadPoolError::Spawn)?);
        }
        Ok(Arc::new(pool))
    }

    /// One thread per core, up to four. More gain little, and starve the caller's other threads.
    pub fn get_default_thread_count() -> usize {
        thread::available_parallelism().map_or(1, |cores| cores.get().min(4))
    }

    /// The number of workers, including the calling thread.
    pub fn thread_count(&self) -> usize {
        self.threads.len() + 1
    }

    /// Calls `work` as worker 0, and on each thread that wakes before that call returns. `work`
    /// must therefore claim tasks dynamically, and a thread that is not scheduled delays no other.
    /// A panic cancels the counter, which releases the workers that wait on it.
    pub(crate) fn run(&self, work: Work) -> Result<(), WorkerPanic> {
        let _run_guard = lock(&self.run_lock);
        let shared = &*self.shared;
        shared.progress.reset();
        shared.returned.reset();
        // SAFETY: the reference is cleared below, and every thread that copied it has returned
        // before this function does. Nothing in between unwinds.
        let static_work = unsafe { std::mem::transmute::<Work, Work<'static>>(work) };
        let mut state = lock(&shared.state);
        (state.work, state.generation) = (Some(static_work), state.generation + 1);
        drop(state);
        shared.work_available.notify_all();

        shared.run_catching_panic(work, 0);

        let mut state = lock(&shared.state);
        state.work = None;
        let started_count = std::mem::take(&mut state.started_count);
        drop(state);
        shared.returned.wait_until(started_count);

        let panics = std::mem::take(&mut lock(&shared.state).panics);
        let Some(payload) = panics.first() else { return Ok(()) };
        let message = payload.downcast_ref::<String>().map(String::as_str);
        let message = message.or(payload.downcast_ref().copied()).unwrap_or("no message");
        Err(WorkerPanic(message.to_owned()))
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        lock(&self.shared.state).is_shut_down = true;
        self.shared.work_available.notify_all();
        for thread in self.threads.drain(..) {
            thread.join().expect("workers catch panics");
        }
    }
}

impl Shared {
    fn run_worker_loop(&self, worker: usize) {
        let mut last_generation = 0;
        loop {
            let is_idle = |state: &mut State| {
                !state.is_shut_down && (state.work.is_none() || state.generation == last_generation)
            };
            let state = self.work_available.wait_while(lock(&self.state), is_idle);
            let mut state = state.unwrap_or_else(PoisonError::into_inner);
            let Some(work) = state.work else { return };
            last_generation = state.generation;
            state.started_count += 1;
            drop(state);
            self.run_catching_panic(work, worker);
            self.returned.increment();
        }
    }

    fn run_catching_panic(&self, work: Work, worker: usize) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| work(worker, &self.progress))) {
            lock(&self.state).panics.push(payload);
            self.progress.cancel();
        }
    }
}

/// A counter that threads can wait on. Writes before an increment are visible to its observers.
#[derive(Default)]
#[repr(align(64))]
pub struct CompletionCounter {
    count: AtomicUsize,
    waiter_count: AtomicUsize,
    /// How long a waiter spins before it blocks.
    spin_timeout: Duration,
    mutex: Mutex<()>,
    changed: Condvar,
}

impl CompletionCounter {
    /// The bit of `count` that marks cancellation. It also exceeds every awaited count.
    const CANCELED: usize = 1 << (usize::BITS - 1);

    pub fn increment(&self) {
        self.count.fetch_add(1, Ordering::SeqCst);
        self.notify_waiters();
    }

    /// Blocks until the counter reaches `count`. Returns false if it is canceled.
    pub fn wait_until(&self, count: usize) -> bool {
        let is_pending = || self.count.load(Ordering::SeqCst) < count;
        let mut start = None;
        while is_pending() && start.get_or_insert_with(Instant::now).elapsed() < self.spin_timeout {
            std::hint::spin_loop();
        }
        if is_pending() {
            self.waiter_count.fetch_add(1, Ordering::SeqCst);
            drop(self.changed.wait_while(lock(&self.mutex), |()| is_pending()));
            self.waiter_count.fetch_sub(1, Ordering::SeqCst);
        }
        self.count.load(Ordering::SeqCst) < Self::CANCELED
    }

    fn reset(&self) {
        self.count.store(0, Ordering::SeqCst);
    }

    fn cancel(&self) {
        self.count.fetch_or(Self::CANCELED, Ordering::SeqCst);
        self.notify_waiters();
    }

    fn notify_waiters(&self) {
        if self.waiter_count.load(Ordering::SeqCst) > 0 {
            drop(lock(&self.mutex));
            self.changed.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_all_workers_complete(pool: &ThreadPool) {
        let completed = AtomicUsize::new(0);
        let result = pool.run(&|worker, started| {
            started.increment();
            assert!(started.wait_until(4));
            thread::sleep(Duration::from_micros(100 * worker as u64));
            completed.fetch_add(1 << (8 * worker), Ordering::Relaxed);
        });
        result.unwrap();
        assert_eq!(completed.into_inner(), 0x0101_0101);
    }

    #[test]
    fn run_returns_after_all_workers_complete_with_concurrent_callers() {
        let pool = ThreadPool::new(4).unwrap();
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| (0..25).for_each(|_| assert_all_workers_complete(&pool)));
            }
        });
    }

    #[test]
    fn panic_in_any_worker_releases_waiters_and_returns_error() {
        let pool = ThreadPool::new(4).unwrap();
        for failing_worker in 0..4 {
            let released_count = AtomicUsize::new(0);
            let result = pool.run(&|worker, progress| {
                progress.increment();
                if worker == failing_worker {
                    progress.wait_until(4);
                    panic!("worker {worker} failed");
                }
                released_count.fetch_add(usize::from(!progress.wait_until(5)), Ordering::Relaxed);
            });
            assert_eq!(result.unwrap_err().0, format!("worker {failing_worker} failed"));
            assert_eq!(released_count.into_inner(), 3);
            assert_all_workers_complete(&pool);
        }
    }

    #[test]
    fn rejects_thread_count_outside_range() {
        for count in [0, MAX_THREADS + 1] {
            assert!(matches!(ThreadPool::new(count), Err(ThreadPoolError::InvalidThreadCount(_))));
        }
    }
}
