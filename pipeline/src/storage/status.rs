//! The recorder's status. Each change is logged once, and published if it lasts.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::StorageError;
use super::error::StorageErrorKind;
use crate::event::{EventBus, HealthCheck, HealthReporter};
use crate::thread::lock;
use crate::time::MonotonicTime;

/// A disk operation that takes longer than this is reported as a stall.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// An error is cleared once it has not recurred for this duration.
const ERROR_HOLD_TIME: Duration = Duration::from_secs(3);
/// The minimum interval between log lines for the same intermittent error.
const MIN_LOG_INTERVAL: Duration = Duration::from_secs(600);

/// The recorder's current error and stored size. Clones share them.
#[derive(Clone, Debug)]
pub struct RecorderStatus {
    state: Arc<Mutex<State>>,
    /// Locked before `state`, since publishing may wait for a consumer.
    health: Arc<Mutex<HealthReporter>>,
}

#[derive(Debug, Default)]
struct State {
    directory: PathBuf,
    stored_bytes: u64,
    busy_since: Option<Instant>,
    /// The time of the error's last occurrence, and its message.
    current_error: Option<(Instant, String)>,
    last_logged: Option<(Instant, String)>,
    /// Whether the log says that recording is interrupted.
    is_logged: bool,
}

impl RecorderStatus {
    /// Returns the error that interrupts recording, if any.
    pub fn get_error(&self) -> Option<String> {
        self.lock_state().current_error.as_ref().map(|(_, message)| message.clone())
    }

    /// Returns the size of all recordings and snapshots.
    pub fn get_stored_bytes(&self) -> u64 {
        self.lock_state().stored_bytes
    }

    pub(super) fn new(directory: &Path, bus: EventBus) -> Self {
        let state = State { directory: directory.to_owned(), ..State::default() };
        let health = HealthReporter::new(bus, "", HealthCheck::Disk);
        Self { state: Arc::new(Mutex::new(state)), health: Arc::new(Mutex::new(health)) }
    }

    pub(super) fn report_error(&self, error: &StorageError) {
        let (now, message, mut state) = (Instant::now(), error.to_string(), self.lock_state());
        let is_repeat = |(time, last_message): &(Instant, String)| {
            *last_message == message && now - *time < MIN_LOG_INTERVAL
        };
        let should_log = !state.is_logged && !state.last_logged.as_ref().is_some_and(is_repeat);
        state.current_error = Some((now, message.clone()));
        if should_log {
            (state.is_logged, state.last_logged) = (true, Some((now, message.clone())));
        }
        drop(state);
        if should_log {
            tracing::warn!("recording is interrupted, and resumes by itself: {message}");
        }
        self.update_health();
    }

    pub(super) fn report_healthy(&self, stored_bytes: u64) {
        let mut state = self.lock_state();
        state.stored_bytes = stored_bytes;
        let has_recovered =
            state.current_error.take_if(|(time, _)| time.elapsed() > ERROR_HOLD_TIME).is_some();
        let should_log = has_recovered && std::mem::take(&mut state.is_logged);
        drop(state);
        if should_log {
            tracing::info!("recording has resumed");
        }
        self.update_health();
    }

    pub(super) fn set_busy(&self, is_busy: bool) {
        self.lock_state().busy_since = is_busy.then(Instant::now);
    }

    /// Called by other threads, since a blocked recorder thread cannot report its own stall.
    pub(super) fn report_if_stalled(&self) {
        let state = self.lock_state();
        if state.busy_since.is_some_and(|since| since.elapsed() > STALL_TIMEOUT) {
            let error = StorageError::new(&state.directory, StorageErrorKind::Stalled);
            drop(state);
            self.report_error(&error);
        }
    }

    fn update_health(&self) {
        let mut health = lock(&self.health);
        health.update_health(MonotonicTime::now(), self.get_error().as_deref());
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}
