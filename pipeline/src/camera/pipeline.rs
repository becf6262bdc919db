//! Connects the stages and runs them on threads.

use std::iter::repeat;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TrySendError, bounded};
use pisight_inference::InferenceError;

use super::capture::{CaptureContext, CaptureItem, FRAME_POOL_CAPACITY, SourceConfig, run_capture};
use super::config::{CameraConfig, DetectionConfig, SharedResources};
use super::detect::DetectStage;
use super::error::StageError;
use super::job::{DetectionJob, JOB_COUNT};
use super::overlay::{OverlayMessage, OverlayStage, TrackingState};
use super::preprocess::{DetectorChannels, PreprocessStage, TensorWriter};
use super::sink::Sink;
use crate::broadcast::OverflowPolicy;
use crate::health::HealthMonitor;
use crate::metrics::Stats;
use crate::output::{CameraOutputs, Outputs};
use crate::source::PrivacyMasks;
use crate::thread::{JoinError, Shutdown, ThreadHandle};

/// Enough for a burst from a network camera. The preprocess stage never waits for the detector.
const CAPTURE_QUEUE_CAPACITY: usize = 4;
/// A stage that is blocked for longer, in a driver or a very slow inference, is detached.
const UPSTREAM_STOP_TIMEOUT: Duration = Duration::from_millis(500);
/// A stream's capture stage never blocks, and must get to send its RTSP TEARDOWN even under load.
const STREAM_STOP_TIMEOUT: Duration = Duration::from_secs(5);

type StageThread = ThreadHandle<Result<(), StageError>>;

/// A camera that is configured but not running, so that its sink and servers can be set up.
pub struct CameraPipeline {
    config: CameraConfig,
    resources: SharedResources,
    stats: Stats,
    tracking: Option<TrackingState>,
}

/// A running camera. It stops by itself when its source ends or a stage fails.
pub struct CameraHandle<S: Sink> {
    overlay: ThreadHandle<Result<S::Summary, S::Error>>,
    /// Each with how long it may take to stop.
    upstream: Vec<(StageThread, Duration)>,
    shutdown: Shutdown,
}

impl CameraPipeline {
    /// Registers the camera's classes, zones and lines with the event bus.
    pub fn new(mut config: CameraConfig, resources: &SharedResources) -> Self {
        let rules = config.detection.as_mut().map(|detection| std::mem::take(&mut detection.rules));
        let tracking = rules.map(|rules| TrackingState::new(rules, resources.events.clone()));
        let stats = Stats::new(resources.clock.clone());
        let resources =
            SharedResources { shutdown: resources.shutdown.create_child(), ..resources.clone() };
        Self { config, resources, stats, tracking }
    }

    /// This camera's counters and rates.
    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    /// Returns the handles through which servers read this camera, whose sink is to be `outputs`.
    pub fn share_outputs(&self, outputs: &Outputs) -> CameraOutputs {
        CameraOutputs {
            name: self.resources.camera_name.clone(),
            frames: outputs.frames().clone(),
            video: outputs.video().clone(),
            lines: outputs.lines().clone(),
            stats: self.stats.clone(),
            event_bus: self.resources.events.get_bus(),
            regions: self.config.regions.clone(),
            display_frames: outputs.display_frames.clone(),
            show_statistics: Arc::clone(&outputs.show_statistics),
        }
    }

    /// As [`Self::start`], and connects any passthrough of the source to the video of `outputs`. No
    /// packet is published before this call, so privacy masks can be added until then.
    pub fn start_live(self, outputs: Outputs) -> Result<CameraHandle<Outputs>, StageError> {
        if let SourceConfig::Live { factory, .. } = &self.config.source
            && let Some(passthrough) = &factory.passthrough
        {
            let (regions, clock) = (self.config.regions.clone(), self.resources.clock.clone());
            passthrough.attach_output(outputs.video().clone(), regions, clock);
        }
        self.start(outputs)
    }

    /// Starts the stages' threads. They log in the current span.
    pub fn start<S: Sink>(self, sink: S) -> Result<CameraHandle<S>, StageError> {
        let Self { config, resources, stats, tracking } = self;
        let CameraConfig { source, regions, crop, detection } = config;
        let SharedResources { overflow_policy, clock, shutdown, .. } = resources.clone();
        let (overlay, overlay_messages) = bounded(match overflow_policy {
            // Each pooled frame is in at most two messages, so sending never blocks.
            OverflowPolicy::Drop => 2 * FRAME_POOL_CAPACITY + 2,
            // An item may be a very large image, and the second tensor is enough buffering.
            OverflowPolicy::Block => 0,
        });
        let (job_sender, finished_jobs) = bounded(JOB_COUNT);
        let (mut upstream, mut detector) = (Vec::new(), None);
        if let Some((detection, tracking)) = detection.zip(tracking.as_ref()) {
            let writer = TensorWriter::new(&detection, Arc::clone(&tracking.rules), crop);
            let (channels, stage) =
                connect_detector(detection, tracking, &overlay, finished_jobs, &stats, &resources)?;
            upstream.push(spawn_stage("detect", &shutdown, || stage.run()));
            detector = Some((writer, channels));
        }

        let heartbeat = stats.register_heartbeat("preprocess");
        let mut preprocess = PreprocessStage { detector, overlay, overflow_policy, heartbeat };
        let output: Box<dyn FnMut(CaptureItem) -> bool + Send> = match overflow_policy {
            OverflowPolicy::Drop => {
                let ((sender, items), stats) = (bounded(CAPTURE_QUEUE_CAPACITY), stats.clone());
                upstream.push(spawn_stage("preprocess", &shutdown, move || {
                    items.iter().all(|item| preprocess.process_item(item));
                    Ok(())
                }));
                Box::new(move |item| send_or_drop_frame(&sender, item, &stats))
            }
            // On the capture thread, since a thread of its own would only hold one more frame.
            OverflowPolicy::Block => Box::new(move |item| preprocess.process_item(item)),
        };

        let initial_size = match &source {
            SourceConfig::Live { factory, .. } => factory.get_expected_size(),
            SourceConfig::Files { .. } => (0, 0),
        };
        let stage = OverlayStage::new(
            tracking,
            job_sender,
            sink,
            initial_size,
            overflow_policy,
            stats.clone(),
            clock.clone(),
        );
        let privacy = PrivacyMasks::new(regions);
        let bus = resources.events.get_bus();
        let health = HealthMonitor::new(&resources.camera_name, &bus, stats.clone());
        let context = CaptureContext {
            output,
            privacy,
            crop,
            stats,
            health,
            clock,
            shutdown: shutdown.clone(),
        };
        let mut upstream = Vec::from_iter(upstream.into_iter().zip(repeat(UPSTREAM_STOP_TIMEOUT)));
        let timeout = if source.is_stream() { STREAM_STOP_TIMEOUT } else { UPSTREAM_STOP_TIMEOUT };
        upstream
            .push((spawn_stage("capture", &shutdown, || run_capture(source, context)), timeout));
        let overlay_shutdown = shutdown.clone();
        let overlay = spawn_stage("overlay", &shutdown, move || {
            stage.run(overlay_messages, &overlay_shutdown)
        });
        Ok(CameraHandle { overlay, upstream, shutdown })
    }
}

impl<S: Sink> CameraHandle<S> {
    /// Waits until the camera begins to stop, and returns false if `timeout` elapses first.
    pub fn wait_until_stopped(&self, timeout: Duration) -> bool {
        self.shutdown.wait(timeout)
    }

    /// Makes the stages stop, without waiting for them.
    pub fn request_stop(&self) {
        self.shutdown.request();
    }

    /// Stops the stages, waits for the sink to finish, and returns the first error.
    pub fn finish(self) -> Result<S::Summary, S::Error> {
        self.shutdown.request();
        let result = self.overlay.join_until(None);
        let start = Instant::now();
        for (thread, timeout) in self.upstream {
            match thread.join_until(Some(start + timeout)) {
                Err(JoinError::Timeout(_)) => {}
                result => result.map_err(StageError::from)??,
            }
        }
        result.map_err(StageError::from)?
    }
}

/// Creates the detect stage, and the preprocess stage's channels to it.
fn connect_detector(
    config: DetectionConfig,
    tracking: &TrackingState,
    overlay: &Sender<OverlayMessage>,
    finished_jobs: Receiver<Box<DetectionJob>>,
    stats: &Stats,
    resources: &SharedResources,
) -> Result<(DetectorChannels, DetectStage), InferenceError> {
    let ((sender, requests), overflow_policy) = (bounded(JOB_COUNT), resources.overflow_policy);
    let queued_requests = (overflow_policy == OverflowPolicy::Drop).then(|| requests.clone());
    let channels = DetectorChannels::new(sender, queued_requests, finished_jobs, stats.clone());
    let stage = DetectStage {
        scheduler: resources.scheduler.add_client(config.model)?,
        classes: config.classes,
        min_score: tracking.tracker.get_min_score(),
        requests,
        overlay: overlay.clone(),
        overflow_policy,
        stats: stats.clone(),
        clock: resources.clock.clone(),
    };
    Ok((channels, stage))
}

/// Drops and counts a frame if the queue is full. Returns false if the receiver is disconnected.
fn send_or_drop_frame(sender: &Sender<CaptureItem>, item: CaptureItem, stats: &Stats) -> bool {
    match sender.try_send(item) {
        Ok(()) => true,
        Err(TrySendError::Full(CaptureItem::Frame(_))) => {
            stats.count_dropped_frames(1);
            true
        }
        Err(error) => sender.send(error.into_inner()).is_ok(),
    }
}

/// Spawns a thread whose error or panic stops the camera.
fn spawn_stage<T: Send + 'static, E: Send + 'static>(
    name: &'static str,
    shutdown: &Shutdown,
    run: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> ThreadHandle<Result<T, E>> {
    struct PanicGuard(Shutdown);
    impl Drop for PanicGuard {
        fn drop(&mut self) {
            if std::thread::panicking() {
                self.0.request();
            }
        }
    }
    let (guard, span) = (PanicGuard(shutdown.clone()), tracing::Span::current());
    ThreadHandle::spawn(name, move || span.in_scope(run).inspect_err(|_| guard.0.request()))
}
