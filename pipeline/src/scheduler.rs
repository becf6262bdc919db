//! Shares the detector among cameras: one thread pool, and one arena for each model.
//!
//! Cameras take turns by start-time fair queueing, so each gets an equal share of the detector's
//! time, and the share that one does not use goes to the others.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use pisight_inference::{CompiledModel, PlanError, Session, ThreadPool};

use crate::thread::lock;
use crate::time::{MonotonicTime, SharedClock};

/// How far ahead of its share of detector time a camera with new motion can get. It is bounded, so
/// that constant motion starves no other camera.
const MOTION_ADVANCE: Duration = Duration::from_millis(200);

/// Clones share the detector.
#[derive(Clone)]
pub struct Scheduler(Arc<Shared>);

struct Shared {
    thread_pool: Arc<ThreadPool>,
    clock: SharedClock,
    sessions: Mutex<Vec<Arc<Mutex<Session>>>>,
    queue: Mutex<FairQueue>,
    turn_ended: Condvar,
}

/// One camera's access to the session of its model.
pub(crate) struct SchedulerClient {
    shared: Arc<Shared>,
    session: Arc<Mutex<Session>>,
    index: usize,
}

/// Its times are virtual: they count the detector time of one camera.
#[derive(Default)]
struct FairQueue {
    clients: Vec<ClientState>,
    /// The latest start of any turn, less the advance that it had for new motion.
    virtual_time: Duration,
    is_busy: bool,
}

#[derive(Clone, Copy, Default)]
struct ClientState {
    /// When its next turn starts.
    start: Duration,
    /// While it waits, its sort key. The lowest goes first.
    priority: Option<Duration>,
}

/// Ends a turn when it is dropped, even by a panic.
struct Turn<'a> {
    client: &'a SchedulerClient,
    start: MonotonicTime,
}

impl Scheduler {
    /// Runs every model on `thread_pool`, and measures turns with `clock`.
    pub fn new(thread_pool: Arc<ThreadPool>, clock: SharedClock) -> Self {
        let (sessions, queue, turn_ended) = Default::default();
        Self(Arc::new(Shared { thread_pool, clock, sessions, queue, turn_ended }))
    }

    /// Adds a camera. Those with the same `model` share its session.
    pub(crate) fn add_client(
        &self,
        model: Arc<CompiledModel>,
    ) -> Result<SchedulerClient, PlanError> {
        let mut sessions = lock(&self.0.sessions);
        let existing = sessions.iter().find(|session| Arc::ptr_eq(lock(session).model(), &model));
        let session = match existing {
            Some(session) => Arc::clone(session),
            None => {
                let session = Session::new(model, Arc::clone(&self.0.thread_pool), &[])?;
                Arc::clone(sessions.push_mut(Arc::new(Mutex::new(session))))
            }
        };
        let index = lock(&self.0.queue).add_client();
        Ok(SchedulerClient { shared: Arc::clone(&self.0), session, index })
    }
}

impl SchedulerClient {
    /// Waits for this camera's turn, and then calls `work` on the calling thread.
    pub fn run_in_turn<T>(&self, has_new_motion: bool, work: impl FnOnce(&mut Session) -> T) -> T {
        let mut queue = lock(&self.shared.queue);
        queue.request_turn(self.index, has_new_motion);
        drop(self.shared.turn_ended.wait_while(queue, |queue| !queue.try_begin_turn(self.index)));
        let _turn = Turn { client: self, start: self.shared.clock.get_monotonic_time() };
        work(&mut lock(&self.session))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let SchedulerClient { shared, index, .. } = self.client;
        lock(&shared.queue).end_turn(*index, shared.clock.get_monotonic_time() - self.start);
        shared.turn_ended.notify_all();
    }
}

impl FairQueue {
    fn add_client(&mut self) -> usize {
        self.clients.push(ClientState::default());
        self.clients.len() - 1
    }

    fn request_turn(&mut self, index: usize, has_new_motion: bool) {
        let client = &mut self.clients[index];
        // A camera saves no time while it is idle.
        client.start = client.start.max(self.virtual_time);
        let delay = if has_new_motion { Duration::ZERO } else { MOTION_ADVANCE };
        client.priority = Some(client.start + delay);
    }

    fn try_begin_turn(&mut self, index: usize) -> bool {
        let waiting = self.clients.iter().zip(0..).filter_map(|(it, i)| Some((it.priority?, i)));
        if self.is_busy || waiting.min().is_none_or(|(_, next)| next != index) {
            return false;
        }
        let priority = self.clients[index].priority.take().unwrap_or_default();
        self.virtual_time = self.virtual_time.max(priority.saturating_sub(MOTION_ADVANCE));
        self.is_busy = true;
        true
    }

    fn end_turn(&mut self, index: usize, duration: Duration) {
        self.clients[index].start += duration;
        self.is_busy = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each camera is its milliseconds for a turn, and whether it has new motion. All request a turn
    /// as soon as their last has ended. Returns the order of the next `turn_count` turns.
    fn run_turns(queue: &mut FairQueue, cameras: &[(u64, bool)], turn_count: usize) -> Vec<usize> {
        let run_turn = |_| {
            for (index, &(_, has_new_motion)) in cameras.iter().enumerate() {
                if queue.clients[index].priority.is_none() {
                    queue.request_turn(index, has_new_motion);
                }
            }
            let index = (0..cameras.len()).find(|&index| queue.try_begin_turn(index)).unwrap();
            assert!(!(0..cameras.len()).any(|other| queue.try_begin_turn(other)));
            queue.end_turn(index, Duration::from_millis(cameras[index].0));
            index
        };
        (0..turn_count).map(run_turn).collect()
    }

    fn create_queue(client_count: usize) -> FairQueue {
        FairQueue { clients: vec![ClientState::default(); client_count], ..FairQueue::default() }
    }

    #[test]
    fn time_is_shared_equally_despite_unequal_turns_and_constant_motion() {
        let cameras = [(5, false), (40, false), (20, true)];
        let order = run_turns(&mut create_queue(3), &cameras, 2000);
        let get_total =
            |i: usize| order.iter().filter(|&&it| it == i).count() as u64 * cameras[i].0;
        assert!(get_total(0).abs_diff(get_total(1)) <= 40);
        assert!(get_total(2).abs_diff(get_total(0) + 200) <= 40);
    }

    #[test]
    fn new_motion_goes_first_and_idle_time_is_not_saved() {
        let mut queue = create_queue(4);
        run_turns(&mut queue, &[(20, false); 2], 1000);
        let order = run_turns(&mut queue, &[(20, false); 3], 30);
        assert!(order.iter().filter(|&&index| index == 2).count() <= 11, "{order:?}");
        assert_eq!(
            run_turns(&mut queue, &[(20, false), (20, false), (20, false), (20, true)], 1),
            [3]
        );
    }
}
