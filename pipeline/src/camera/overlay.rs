//! The overlay stage: tracks the detections, updates the events, and passes each frame with its
//! boxes to the sink, at the camera's rate regardless of the detector's.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, select};

use super::capture::{CaptureItem, FRAME_POOL_CAPACITY};
use super::job::DetectionJob;
use super::sink::Sink;
use crate::broadcast::OverflowPolicy;
use crate::event::{DispatchSender, EventEngine, EventRules};
use crate::frame::{Colorimetry, FrameMetadata, FramePool, SharedFrame};
use crate::geometry::TrackedBox;
use crate::metrics::Stats;
use crate::thread::Shutdown;
use crate::time::{MonotonicTime, SharedClock};
use crate::track::Tracker;

const BLANK_INTERVAL: Duration = Duration::from_millis(100);
/// A source that delivers its first frame within this time gets no blank frames before it.
const START_DELAY: Duration = Duration::from_secs(2);
/// ROIs stay outlined for this long while the detector does not run, so that they do not flicker.
const ROI_HOLD_TIME: Duration = Duration::from_millis(250);
/// When more frames than this are overdue at once, the oldest are dropped.
const MAX_OVERDUE_FRAMES: usize = 4;

pub(super) enum OverlayMessage {
    /// An item that waits for nothing, with its detections if the detector ran on it.
    Ready(CaptureItem, Option<Box<DetectionJob>>),
    /// A live frame whose `Detected` follows, unless a newer frame supersedes it.
    Pending(SharedFrame),
    Detected(SharedFrame, Box<DetectionJob>),
}

/// The state that turns detections into tracks, and tracks into events.
pub(super) struct TrackingState {
    pub rules: Arc<EventRules>,
    pub tracker: Tracker,
    engine: EventEngine,
}

impl TrackingState {
    pub fn new(rules: EventRules, dispatch: DispatchSender) -> Self {
        let rules = Arc::new(rules);
        let engine = EventEngine::new(Arc::clone(&rules), dispatch);
        Self { tracker: rules.create_tracker(), engine, rules }
    }
}

pub(super) struct OverlayStage<S> {
    /// `None` in a pipeline without a detector.
    tracking: Option<TrackingState>,
    finished_jobs: Sender<Box<DetectionJob>>,
    sink: S,
    overflow_policy: OverflowPolicy,
    stats: Stats,
    clock: SharedClock,
    /// Frames that wait for their detections, each with its deadline.
    queue: VecDeque<(SharedFrame, MonotonicTime)>,
    boxes: Vec<TrackedBox>,
    last_roi_time: MonotonicTime,
    /// The format of the last frame that the sink received, which blank frames copy.
    last_format: ((usize, usize), Colorimetry),
    last_metadata: Option<FrameMetadata>,
    blank_frames: FramePool,
    /// When the next blank frame is due, while there is no signal.
    next_blank_time: Option<MonotonicTime>,
}

impl<S: Sink> OverlayStage<S> {
    /// Blank frames have `initial_size` until the first frame arrives.
    pub fn new(
        tracking: Option<TrackingState>,
        finished_jobs: Sender<Box<DetectionJob>>,
        sink: S,
        initial_size: (usize, usize),
        overflow_policy: OverflowPolicy,
        stats: Stats,
        clock: SharedClock,
    ) -> Self {
        Self {
            tracking,
            finished_jobs,
            sink,
            overflow_policy,
            stats,
            clock,
            queue: VecDeque::with_capacity(FRAME_POOL_CAPACITY),
            boxes: Vec::new(),
            last_roi_time: MonotonicTime::default(),
            last_format: (initial_size, Colorimetry::default()),
            last_metadata: None,
            blank_frames: FramePool::new(2),
            next_blank_time: None,
        }
    }

    /// Runs until the earlier stages stop or `shutdown`, then ends the events and the sink.
    pub fn run(
        mut self,
        messages: Receiver<OverlayMessage>,
        shutdown: &Shutdown,
    ) -> Result<S::Summary, S::Error> {
        let result = self.process_messages(&messages, shutdown);
        shutdown.request();
        drop((messages, self.tracking, self.finished_jobs));
        result.and(self.sink.finish())
    }

    fn process_messages(
        &mut self,
        messages: &Receiver<OverlayMessage>,
        shutdown: &Shutdown,
    ) -> Result<(), S::Error> {
        let heartbeat = self.stats.register_heartbeat("overlay");
        loop {
            heartbeat.set_busy();
            let deadline = self.queue.front().map(|&(_, time)| time).or(self.next_blank_time);
            let now = self.clock.get_monotonic_time();
            select! {
                recv(messages) -> message => match message {
                    Ok(message) => self.handle_message(message)?,
                    Err(_) => return self.emit_due_frames(MonotonicTime(Duration::MAX)),
                },
                recv(shutdown.receiver()) -> _ => return Ok(()),
                default(deadline.map_or(Duration::from_secs(1), |deadline| deadline - now)) => {}
            }
            if self.overflow_policy == OverflowPolicy::Drop {
                // Reading the whole backlog lets the oldest frames be dropped.
                let mut backlog = messages.try_iter().take(FRAME_POOL_CAPACITY);
                backlog.try_for_each(|message| self.handle_message(message))?;
            }
            self.emit_due_frames(self.clock.get_monotonic_time())?;
            self.emit_blank_frame_if_due()?;
        }
    }

    fn handle_message(&mut self, message: OverlayMessage) -> Result<(), S::Error> {
        let now = self.clock.get_monotonic_time();
        match message {
            OverlayMessage::Pending(frame) => {
                let deadline = now + frame.metadata.interval;
                self.enqueue_frame(frame, deadline);
            }
            OverlayMessage::Detected(frame, job) => {
                self.track_detections(&frame, job)?;
                let is_covered = |(queued, _): &&mut (SharedFrame, _)| {
                    queued.metadata.index <= frame.metadata.index
                };
                self.queue.iter_mut().filter(is_covered).for_each(|(_, deadline)| *deadline = now);
            }
            OverlayMessage::Ready(CaptureItem::Frame(frame), job) => {
                job.map_or(Ok(()), |job| self.track_detections(&frame, job))?;
                self.enqueue_frame(frame, now);
            }
            OverlayMessage::Ready(CaptureItem::Image(image), job) => {
                let (width, height) = (image.width() as usize, image.height() as usize);
                let mut detections = Vec::new();
                if let Some((TrackingState { rules, .. }, job)) = self.tracking.as_ref().zip(job) {
                    detections.extend(job.detections.iter().filter(|it| {
                        rules.accepts_geometry(it, width, height) && rules.accepts_score(it)
                    }));
                    let _ = self.finished_jobs.send(job);
                }
                self.sink.accept_image(image, &detections)?;
            }
            OverlayMessage::Ready(CaptureItem::InputStart(input), _) => {
                self.last_metadata = None;
                if let Some(tracking) = &mut self.tracking {
                    tracking.engine.set_source_name(input.path.to_string_lossy());
                }
                self.sink.begin_input(&input)?;
            }
            OverlayMessage::Ready(CaptureItem::InputEnd(result), _) => {
                if let Some(tracking) = &mut self.tracking {
                    tracking.tracker.clear();
                    tracking.engine.end_all_events();
                }
                self.sink.end_input(result)?;
            }
            OverlayMessage::Ready(CaptureItem::SignalLost, _) => {
                let delay = if self.last_metadata.is_some() { Duration::ZERO } else { START_DELAY };
                self.next_blank_time.get_or_insert(now + delay);
            }
        }
        Ok(())
    }

    fn enqueue_frame(&mut self, frame: SharedFrame, deadline: MonotonicTime) {
        self.queue.push_back((frame, deadline));
        self.next_blank_time = None;
    }

    fn track_detections(
        &mut self,
        frame: &SharedFrame,
        mut job: Box<DetectionJob>,
    ) -> Result<(), S::Error> {
        let DetectionJob { detections, truncated, coverage, motion, layout, feedback, .. } =
            &mut *job;
        if let Some(TrackingState { rules, tracker, engine }) = &mut self.tracking {
            detections.retain(|it| rules.accepts_geometry(it, frame.width(), frame.height()));
            truncated.retain(|it| rules.accepts_score(it));
            let tracks = tracker.update_tracks(frame, detections, coverage, motion);
            feedback.load_tracks(frame.metadata.time, tracks, truncated);
            engine.update_events(tracks, frame);
            // Only the tracker uses the low scores.
            detections.retain(|it| rules.accepts_score(it));
        }
        if layout.size().is_some() || frame.metadata.time - self.last_roi_time > ROI_HOLD_TIME {
            self.stats.record_rois(layout.get_rois());
            self.last_roi_time = frame.metadata.time;
        }
        self.sink.accept_detections(frame, detections)?;
        let _ = self.finished_jobs.send(job);
        Ok(())
    }

    fn emit_due_frames(&mut self, now: MonotonicTime) -> Result<(), S::Error> {
        let due_count = self.queue.iter().take_while(|&&(_, deadline)| deadline <= now).count();
        for remaining_count in (0..due_count).rev() {
            let (frame, _) = self.queue.pop_front().expect("it was just counted");
            // The first frame after an outage can be older than the last blank frame.
            let is_stale = self.last_metadata.is_some_and(|last| frame.metadata.time <= last.time);
            if remaining_count >= MAX_OVERDUE_FRAMES || is_stale {
                self.stats.count_dropped_frames(1);
            } else {
                let capture_time = frame.metadata.time;
                self.emit_frame(frame)?;
                self.stats.record_latency(self.clock.get_monotonic_time() - capture_time);
            }
        }
        Ok(())
    }

    fn emit_blank_frame_if_due(&mut self) -> Result<(), S::Error> {
        let now = self.clock.get_monotonic_time();
        if !self.queue.is_empty() || self.next_blank_time.is_none_or(|time| now < time) {
            return Ok(());
        }
        let wall_time = self.clock.get_wall_time();
        self.next_blank_time = Some(now + BLANK_INTERVAL);
        let Some(mut blank) = self.blank_frames.acquire_frame() else { return Ok(()) };
        let ((width, height), colorimetry) = self.last_format;
        blank.reshape(width, height, colorimetry);
        blank.fill(colorimetry.get_black_yuv());
        let last = self
            .last_metadata
            .unwrap_or(FrameMetadata { interval: BLANK_INTERVAL, ..FrameMetadata::default() });
        blank.metadata = FrameMetadata { time: now, wall_time, no_signal: true, ..last };
        let blank = blank.into_shared();
        self.emit_frame(blank)
    }

    fn emit_frame(&mut self, frame: SharedFrame) -> Result<(), S::Error> {
        self.last_format = ((frame.width(), frame.height()), frame.colorimetry);
        self.last_metadata = Some(frame.metadata);
        if let Some(TrackingState { tracker, engine, .. }) = &mut self.tracking {
            if frame.metadata.no_signal {
                self.boxes.clear();
                engine.update_without_frame(tracker.update_without_frame(frame.metadata.time));
            } else {
                tracker.predict_boxes(frame.metadata.time, &mut self.boxes);
            }
        }
        self.sink.accept_frame(frame, &self.boxes)
    }
}
