//! The queue of one endpoint, and the thread that delivers it with retries.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crossbeam_channel::Receiver;
use pisight_pipeline::thread::ThreadHandle;

use super::endpoint::{Endpoint, Protocol, Request, SendError};
use super::queue::{MessageQueue, QueuedMessage, wait_for_disconnection};

/// Each has an image, and ntfy accepts a burst of 60 requests by default.
const NTFY_QUEUE_CAPACITY: usize = 25;
const WEBHOOK_QUEUE_CAPACITY: usize = 1000;
/// The delay before the first retry. It doubles with each further one.
const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(8);
/// The limit after status 429, since a server may ban a client that keeps exceeding its rate.
const MAX_RATE_LIMIT_DELAY: Duration = Duration::from_secs(64);
/// Status 500 may be caused by the request itself, which must not block the queue forever.
const MAX_INTERNAL_ERROR_COUNT: u32 = 12;

/// The state of every endpoint, for `/api/status` and `/metrics`. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct AlertStatus(Arc<Mutex<Vec<EndpointState>>>);

#[derive(Debug)]
struct EndpointState {
    queue: MessageQueue<Arc<Request>>,
    /// Includes the request that is being sent.
    queued_count: usize,
    dropped_count: u64,
    /// Why the latest request failed.
    error: Option<String>,
}

/// The sending end of an endpoint's queue. Once it is dropped, the thread ends with the queue.
pub(super) struct Sender {
    status: AlertStatus,
    index: usize,
    wakeup: crossbeam_channel::Sender<()>,
}

struct Worker {
    endpoint: Endpoint,
    status: AlertStatus,
    index: usize,
    /// Signals a new request, and disconnects at the end of the run.
    wakeup: Receiver<()>,
    is_stopping: bool,
    /// Whether the latest image was rejected.
    is_text_only: bool,
    logged_drop_count: u64,
}

impl AlertStatus {
    /// Returns the error of each endpoint whose latest request failed.
    pub fn list_errors(&self) -> Vec<String> {
        self.lock_states().iter().filter_map(|state| state.error.clone()).collect()
    }

    pub fn get_queued_count(&self) -> usize {
        self.lock_states().iter().map(|state| state.queued_count).sum()
    }

    /// Returns the number of alerts that a full queue dropped or a server rejected.
    pub fn get_dropped_count(&self) -> u64 {
        self.lock_states().iter().map(|state| state.dropped_count).sum()
    }

    fn lock_states(&self) -> MutexGuard<'_, Vec<EndpointState>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sender {
    pub fn start(endpoint: Endpoint, status: &AlertStatus) -> (Self, ThreadHandle<()>) {
        let queue = MessageQueue::new(match endpoint.protocol {
            Protocol::Ntfy => NTFY_QUEUE_CAPACITY,
            Protocol::Webhook => WEBHOOK_QUEUE_CAPACITY,
        });
        let mut states = status.lock_states();
        let (index, (wakeup_sender, wakeup)) = (states.len(), crossbeam_channel::bounded(1));
        states.push(EndpointState { queue, queued_count: 0, dropped_count: 0, error: None });
        let worker = Worker {
            endpoint,
            status: status.clone(),
            index,
            wakeup,
            is_stopping: false,
            is_text_only: false,
            logged_drop_count: 0,
        };
        let thread = ThreadHandle::spawn("alert sender", move || worker.run());
        (Self { status: status.clone(), index, wakeup: wakeup_sender }, thread)
    }

    /// Never blocks on the network.
    pub fn push_message(&self, message: QueuedMessage<Arc<Request>>) {
        let state = &mut self.status.lock_states()[self.index];
        let dropped_count = state.queue.push_message(message);
        state.queued_count = state.queued_count + 1 - dropped_count;
        state.dropped_count += dropped_count as u64;
        let _ = self.wakeup.try_send(());
    }
}

impl Worker {
    fn run(mut self) {
        loop {
            let message = self.status.lock_states()[self.index].queue.pop_message();
            match message {
                Some(message) => self.deliver_request(&message.payload),
                None if self.wakeup.recv().is_err() => return,
                None => {}
            }
        }
    }

    /// Returns once the server has accepted `request`, or has rejected it permanently.
    fn deliver_request(&mut self, request: &Request) {
        let (mut delay, mut internal_error_count) = (MIN_RETRY_DELAY, 0);
        let is_delivered = loop {
            let result = self.endpoint.send_request(request);
            self.report_result(request, &result);
            let Err(SendError { status, .. }) = result else { break true };
            let status = status.map(|status| status.as_u16());
            internal_error_count += u32::from(status == Some(500));
            let max_delay = match status {
                _ if internal_error_count >= MAX_INTERNAL_ERROR_COUNT => break false,
                Some(429) => MAX_RATE_LIMIT_DELAY,
                None | Some(408 | 500..) => MAX_RETRY_DELAY,
                Some(_) => break false,
            };
            self.wait_before_retry(delay);
            delay = (delay * 2).min(max_delay);
        };
        let mut states = self.status.lock_states();
        let state = &mut states[self.index];
        state.queued_count -= 1;
        let overflow_count = state.dropped_count - self.logged_drop_count;
        state.dropped_count += u64::from(!is_delivered);
        self.logged_drop_count = state.dropped_count;
        drop(states);
        if overflow_count > 0 {
            let endpoint = &self.endpoint;
            tracing::warn!(
                "{overflow_count} alerts were dropped from the full queue of {endpoint}"
            );
        }
    }

    /// The end of the run shortens `delay`, since it waits only briefly.
    fn wait_before_retry(&mut self, delay: Duration) {
        if self.is_stopping {
            return std::thread::sleep(MIN_RETRY_DELAY);
        }
        self.is_stopping = wait_for_disconnection(&self.wakeup, delay);
    }

    /// Logs only a change from the previous result.
    fn report_result(&mut self, request: &Request, result: &Result<bool, SendError>) {
        let (endpoint, error) = (&self.endpoint, result.as_ref().err().map(ToString::to_string));
        let previous =
            std::mem::replace(&mut self.status.lock_states()[self.index].error, error.clone());
        match error {
            _ if error == previous => {}
            Some(error) => tracing::warn!("{error}"),
            None => tracing::info!("{endpoint} accepts alerts again"),
        }
        if let (&Ok(has_image), Some(_)) = (result, &request.fallback) {
            if !has_image && !self.is_text_only {
                tracing::warn!("{endpoint} {}", super::TEXT_ONLY_HINT);
            }
            self.is_text_only = !has_image;
        }
    }
}
