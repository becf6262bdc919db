//! Owns what cameras share, and stops it in the order that loses nothing.

use std::sync::Arc;

use pisight_inference::ThreadPool;

use crate::broadcast::OverflowPolicy;
use crate::camera::{CameraHandle, SharedResources, Sink};
use crate::event::{EventBus, EventConfig, EventDispatcher, EventError, EventStore};
use crate::scheduler::Scheduler;
use crate::storage::{Recorder, RecorderConfig, StorageError};
use crate::thread::Shutdown;
use crate::time::{SharedClock, SystemClock};

/// The settings that are not one camera's.
pub struct RuntimeConfig {
    /// `Drop` for live sources, `Block` for files.
    pub overflow_policy: OverflowPolicy,
    /// At least one, in the order of [`RecorderConfig::cameras`]. A name may be empty.
    pub camera_names: Vec<String>,
    /// Runs the detectors.
    pub thread_pool: Arc<ThreadPool>,
    /// Where event messages go.
    pub events: EventConfig,
    /// Without it, nothing is recorded.
    pub recorder: Option<RecorderConfig>,
    /// The source of monotonic and wall-clock time.
    pub clock: SharedClock,
    /// Stops all cameras.
    pub shutdown: Shutdown,
}

impl RuntimeConfig {
    /// Has one unnamed camera and no event consumers, uses the system clock and records nothing.
    pub fn new(overflow_policy: OverflowPolicy, thread_pool: Arc<ThreadPool>) -> Self {
        let (events, shutdown) = Default::default();
        Self {
            overflow_policy,
            camera_names: vec![String::new()],
            thread_pool,
            events,
            recorder: None,
            clock: Arc::new(SystemClock),
            shutdown,
        }
    }
}

/// Why the runtime cannot start, or lost data.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
#[expect(missing_docs, reason = "each variant wraps a documented error")]
pub enum RuntimeError {
    Event(#[from] EventError),
    Storage(#[from] StorageError),
}

/// The recorder, the event dispatcher and its consumers.
pub struct Runtime {
    /// One for each camera.
    resources: Vec<SharedResources>,
    events: EventDispatcher,
    recorder: Option<Recorder>,
}

impl Runtime {
    /// Starts the recorder, and then the event delivery that depends on it.
    pub fn start(config: RuntimeConfig) -> Result<Self, RuntimeError> {
        let RuntimeConfig { overflow_policy, clock, shutdown, .. } = config;
        let bus = EventBus::default();
        let start_recorder = |config| Recorder::start_with_bus(config, bus.clone());
        let recorder = config.recorder.map(start_recorder).transpose()?;
        let get_handle = |index| recorder.as_ref().map(|recorder| recorder.get_handle(index));
        let get_store = |index| get_handle(index).map(|it| Arc::new(it) as Arc<dyn EventStore>);
        let (events, sender) =
            EventDispatcher::start_with_bus(config.events, bus, get_store(0), overflow_policy)?;
        let scheduler = Scheduler::new(config.thread_pool, clock.clone());
        let create_resources = |(index, camera_name): (usize, String)| SharedResources {
            events: sender.for_camera(&camera_name, get_store(index)),
            recorder: get_handle(index),
            camera_name,
            overflow_policy,
            scheduler: scheduler.clone(),
            clock: clock.clone(),
            shutdown: shutdown.clone(),
        };
        let resources = config.camera_names.into_iter().enumerate().map(create_resources).collect();
        Ok(Self { resources, events, recorder })
    }

    /// Those of the first camera, for [`CameraPipeline::new`](crate::camera::CameraPipeline::new).
    pub fn resources(&self) -> &SharedResources {
        &self.resources[0]
    }

    /// Those of every camera.
    pub fn all_resources(&self) -> &[SharedResources] {
        &self.resources
    }

    /// For subscribing to the messages of all cameras, and reading the counts of the first.
    pub fn event_bus(&self) -> EventBus {
        self.resources().events.get_bus()
    }

    /// The recorder, if one is configured.
    pub fn recorder(&self) -> Option<&Recorder> {
        self.recorder.as_ref()
    }

    /// Stops the only `camera`, which ends its events and its video, and then calls [`Self::close`],
    /// even after an error.
    pub fn finish<S: Sink, E>(self, camera: CameraHandle<S>) -> Result<S::Summary, E>
    where
        E: From<S::Error> + From<RuntimeError>,
    {
        let (summary, result) = (camera.finish(), self.close());
        let summary = summary?;
        Ok(result.map(|()| summary)?)
    }

    /// Stores the last events, finalizes the recordings even if that failed, and delivers the last
    /// messages. Every camera must have finished.
    pub fn close(self) -> Result<(), RuntimeError> {
        drop(self.resources);
        let (events, recorder) =
            self.events.finish_with(|| self.recorder.map_or(Ok(()), Recorder::finish));
        events?;
        Ok(recorder?)
    }
}
