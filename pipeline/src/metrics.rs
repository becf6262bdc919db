//! Pipeline statistics and heartbeats, for the status line, the web server and the watchdog.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::frame::Frame;
use crate::geometry::Rect;
use crate::thread::lock;
use crate::time::{MonotonicTime, SharedClock, SystemClock};

/// Statistics that the stages write and any thread reads. Clones share them.
#[derive(Clone, Debug)]
pub struct Stats {
    state: Arc<Mutex<State>>,
    clock: SharedClock,
}

/// The statistics at one instant. Rates and means cover the last 3 s.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StatsSnapshot {
    /// Whether the source is delivering frames.
    pub has_signal: bool,
    /// What is wrong with the image, while there is a signal.
    pub image_fault: Option<ImageFault>,
    /// Of the latest frame.
    pub width: usize,
    /// Of the latest frame.
    pub height: usize,
    /// Frames that the source delivered.
    pub captured_count: u64,
    /// Frames that were selected for detection, including those that needed none.
    pub examined_count: u64,
    /// Frames that went through the detector, whole or as regions of interest.
    pub detected_count: u64,
    /// The detector's planned cost over the whole run, in full frames.
    pub cost_total: f64,
    /// The fraction of the cost of full frames that ROI packing saves, over the last 10 s or so.
    pub work_saved: f32,
    /// Frames that never reached the outputs.
    pub dropped_count: u64,
    /// Frames that skipped detection because the detector was busy.
    pub superseded_count: u64,
    /// The number of signal losses.
    pub signal_loss_count: u64,
    /// The capture rate, in frames per second.
    pub capture_fps: f32,
    /// The detection rate, in frames per second.
    pub detect_fps: f32,
    /// The mean time from ready tensor to boxes.
    pub inference: Duration,
    /// The detector's time over the whole run.
    pub inference_total: Duration,
    /// The mean time from capture until the outputs have the frame.
    pub latency: Duration,
}

/// Why the frames of a source show nothing of use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ImageFault {
    /// They have no detail.
    Covered,
    /// They are all the same.
    Frozen,
}

impl ImageFault {
    /// Returns a phrase for the log, the status and health messages.
    pub fn get_description(self) -> &'static str {
        match self {
            Self::Covered => "the image is covered or black",
            Self::Frozen => "the image is frozen",
        }
    }
}

/// A stage's liveness signal for the watchdog.
#[derive(Clone, Debug, Default)]
pub struct Heartbeat {
    /// Monotonic milliseconds, or 0 while the stage waits for input.
    busy_since: Arc<AtomicU64>,
}

#[derive(Debug, Default)]
struct State {
    totals: StatsSnapshot,
    /// The cause of the latest signal loss.
    signal_error: Option<String>,
    captures: SlidingWindow,
    inferences: SlidingWindow,
    latencies: SlidingWindow,
    stages: Vec<(&'static str, Heartbeat)>,
    last_examined: MonotonicTime,
    rois: Vec<Rect>,
}

impl Default for Stats {
    fn default() -> Self {
        Self::new(Arc::new(SystemClock))
    }
}

impl Stats {
    /// Measures rates with `clock`.
    pub fn new(clock: SharedClock) -> Self {
        Self { state: Arc::default(), clock }
    }

    /// Returns the current statistics.
    pub fn take_snapshot(&self) -> StatsSnapshot {
        let (state, now) = (lock(&self.state), self.clock.get_monotonic_time());
        StatsSnapshot {
            capture_fps: state.captures.compute_rate(now),
            detect_fps: state.inferences.compute_rate(now),
            inference: state.inferences.compute_mean(),
            latency: state.latencies.compute_mean(),
            image_fault: state.totals.image_fault.filter(|_| state.totals.has_signal),
            ..state.totals
        }
    }

    /// Registers `stage` with the watchdog and returns its heartbeat.
    pub fn register_heartbeat(&self, stage: &'static str) -> Heartbeat {
        let heartbeat = Heartbeat::default();
        let stages = &mut lock(&self.state).stages;
        stages.retain(|(_, heartbeat)| Arc::strong_count(&heartbeat.busy_since) > 1);
        stages.push((stage, heartbeat.clone()));
        heartbeat
    }

    /// Returns a stage that has been busy with one item for longer than `timeout`.
    pub fn find_stalled_stage(&self, timeout: Duration) -> Option<&'static str> {
        let state = lock(&self.state);
        let stalled =
            state.stages.iter().find(|(_, heartbeat)| heartbeat.get_busy_duration() > timeout);
        stalled.map(|(stage, _)| *stage)
    }

    /// Counts a frame from the source.
    pub fn count_capture(&self, frame: &Frame) {
        let State { totals, captures, .. } = &mut *lock(&self.state);
        (totals.width, totals.height, totals.has_signal) = (frame.width(), frame.height(), true);
        totals.captured_count += 1;
        captures.push(self.clock.get_monotonic_time(), Duration::ZERO);
    }

    /// Returns why there is no signal; `None` if there is one, or the source is still starting.
    pub fn get_signal_error(&self) -> Option<String> {
        let state = lock(&self.state);
        state.signal_error.clone().filter(|_| !state.totals.has_signal)
    }

    /// Clears `has_signal` until the next frame, and counts the loss.
    pub fn count_signal_loss(&self, cause: &str) {
        let State { totals, signal_error, .. } = &mut *lock(&self.state);
        *signal_error = Some(cause.to_owned());
        totals.signal_loss_count += u64::from(std::mem::take(&mut totals.has_signal));
    }

    /// Sets `image_fault`, and returns the previous value.
    pub fn replace_image_fault(&self, fault: Option<ImageFault>) -> Option<ImageFault> {
        std::mem::replace(&mut lock(&self.state).totals.image_fault, fault)
    }

    /// Counts an examined frame, and the detector's run on it if that had a `cost` in full frames.
    pub fn count_detection(&self, cost: Option<f32>, inference: Duration) {
        let (State { totals, inferences, last_examined, .. }, now) =
            (&mut *lock(&self.state), self.clock.get_monotonic_time());
        totals.examined_count += 1;
        let elapsed = now - std::mem::replace(last_examined, now);
        let weight = (elapsed.as_secs_f32() / 10.0).clamp(1.0 / totals.examined_count as f32, 1.0);
        totals.work_saved += weight * (1.0 - cost.unwrap_or(0.0) - totals.work_saved);
        if let Some(cost) = cost {
            totals.detected_count += 1;
            totals.cost_total += f64::from(cost);
            totals.inference_total += inference;
            inferences.push(now, inference);
        }
    }

    /// Records the parts of the latest examined frame that the detector ran on.
    pub fn record_rois(&self, rois: impl Iterator<Item = Rect>) {
        let stored = &mut lock(&self.state).rois;
        stored.clear();
        stored.extend(rois);
    }

    /// Replaces `rois` with those of [`Self::record_rois`].
    pub fn copy_rois(&self, rois: &mut Vec<Rect>) {
        rois.clone_from(&lock(&self.state).rois);
    }

    /// Records the `latency` from capture to the outputs.
    pub fn record_latency(&self, latency: Duration) {
        lock(&self.state).latencies.push(self.clock.get_monotonic_time(), latency);
    }

    /// Counts frames that never reached the outputs.
    pub fn count_dropped_frames(&self, frame_count: u64) {
        lock(&self.state).totals.dropped_count += frame_count;
    }

    /// Counts a frame that a newer one replaced while it waited for the detector.
    pub fn count_superseded_frame(&self) {
        lock(&self.state).totals.superseded_count += 1;
    }
}

impl Heartbeat {
    /// Marks the start of work on an item.
    pub fn set_busy(&self) {
        self.busy_since.store(MonotonicTime::now().0.as_millis() as u64, Relaxed);
    }

    /// Marks the stage as waiting for input, which has no timeout.
    pub fn set_idle(&self) {
        self.busy_since.store(0, Relaxed);
    }

    fn get_busy_duration(&self) -> Duration {
        match self.busy_since.load(Relaxed) {
            0 => Duration::ZERO,
            millis => MonotonicTime(Duration::from_millis(millis)).elapsed(),
        }
    }
}

/// The latest measurements, each with its timestamp.
#[derive(Debug)]
struct SlidingWindow(VecDeque<(MonotonicTime, Duration)>);

impl Default for SlidingWindow {
    fn default() -> Self {
        Self(VecDeque::with_capacity(Self::CAPACITY))
    }
}

impl SlidingWindow {
    const CAPACITY: usize = 128;
    const MAX_AGE: Duration = Duration::from_secs(3);

    fn push(&mut self, now: MonotonicTime, value: Duration) {
        while self.0.len() == Self::CAPACITY
            || self.0.front().is_some_and(|&(time, _)| now - time > Self::MAX_AGE)
        {
            self.0.pop_front();
        }
        self.0.push_back((now, value));
    }

    fn compute_rate(&self, now: MonotonicTime) -> f32 {
        match (self.0.front(), self.0.back()) {
            (Some(&(first, _)), Some(&(last, _))) if last > first && now - last < Self::MAX_AGE => {
                (self.0.len() - 1) as f32 / (last - first).as_secs_f32()
            }
            _ => 0.0,
        }
    }

    fn compute_mean(&self) -> Duration {
        self.0.iter().map(|&(_, value)| value).sum::<Duration>() / self.0.len().max(1) as u32
    }
}
