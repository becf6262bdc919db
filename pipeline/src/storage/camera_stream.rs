//! The video, detections and events of one camera, on their way to the writer.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TryRecvError, never};

use super::clips::{ClipAction, ClipSelector};
use super::counts::PendingCrossings;
use super::error::StorageErrorKind;
use super::pending_events::PendingEvents;
use super::sample::VideoSample;
use super::supervisor::WriterSupervisor;
use super::{CameraRecording, RecordMode};
use crate::broadcast::OverflowPolicy;
use crate::codec::AccessUnit;
use crate::event::FrameDetections;
use crate::time::MonotonicTime;

/// The maximum number of frames whose detections wait for a stalled encoder.
const MAX_QUEUED_DETECTIONS: usize = 2048;
const MAX_TIME: MonotonicTime = MonotonicTime(Duration::MAX);
/// A live event does not wait for video that has paused for this long, since the dispatcher that
/// waits for its reply also serves the other cameras.
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);
/// After a pause of this duration in live video its file is finalized, so that retention applies.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct CameraStream {
    index: usize,
    config: CameraRecording,
    pub access_units: Receiver<AccessUnit>,
    /// The time of the latest sample: `None` before a video's first, [`MAX_TIME`] after its last.
    video_time: Option<MonotonicTime>,
    last_arrival: Instant,
    detections: VecDeque<FrameDetections>,
    clips: ClipSelector,
    pub pending_events: PendingEvents,
    pub crossings: PendingCrossings,
}

impl CameraStream {
    /// `index` is that of `config` among the recorder's cameras.
    pub fn new(index: usize, config: CameraRecording) -> Self {
        Self {
            index,
            config,
            access_units: never(),
            video_time: Some(MAX_TIME),
            last_arrival: Instant::now(),
            detections: VecDeque::new(),
            clips: ClipSelector::default(),
            pending_events: PendingEvents::default(),
            crossings: PendingCrossings::default(),
        }
    }

    pub fn handle_detections(&mut self, detections: FrameDetections) {
        self.pending_events.update_activity(&detections, &self.config);
        if self.detections.len() == MAX_QUEUED_DETECTIONS {
            self.detections.pop_front();
        }
        self.detections.push_back(detections);
    }

    /// Handles the next access unit, if one is queued.
    pub fn receive_access_unit(&mut self, supervisor: &mut WriterSupervisor) {
        match self.access_units.try_recv() {
            Ok(unit) => self.handle_access_unit(&unit, supervisor),
            Err(TryRecvError::Disconnected) => self.end_video(supervisor),
            Err(TryRecvError::Empty) if self.is_paused(IDLE_TIMEOUT, supervisor) => {
                self.close_segment(supervisor);
                self.prune_until(MonotonicTime::now(), supervisor);
            }
            Err(TryRecvError::Empty) => {}
        }
    }

    /// Writes the clips and the events that are now decided.
    pub fn flush_pending(&mut self, supervisor: &mut WriterSupervisor) {
        supervisor.with_writer(|writer| writer.reserve_event_ids());
        let max_lookback = self.config.get_max_lookback();
        let overlaps_event = |first, last| self.pending_events.overlaps_event(first, last);
        while let Some(action) = self.clips.next_action(max_lookback, overlaps_event) {
            supervisor.with_writer(|writer| match action {
                ClipAction::Record(sample) => writer.write_sample(self.index, sample),
                ClipAction::EndClip => writer.close_segment(self.index, None),
            });
        }
        if !supervisor.has_space() {
            return self.pending_events.cancel_reply();
        }
        let is_paused = self.is_paused(REPLY_TIMEOUT, supervisor);
        let video_time = if is_paused { Some(MAX_TIME) } else { self.video_time };
        supervisor.with_writer(|writer| {
            self.pending_events.save_changes(writer, self.index, &self.config)?;
            self.crossings.save_changes(&writer.database, &self.config.name)?;
            self.pending_events.send_reply(writer, video_time)
        });
    }

    /// Timestamps may restart, so no state of the previous video is carried over.
    pub fn begin_video(&mut self, units: Receiver<AccessUnit>, supervisor: &mut WriterSupervisor) {
        self.end_video(supervisor);
        self.prune_before(MAX_TIME, supervisor);
        (self.access_units, self.video_time, self.last_arrival) = (units, None, Instant::now());
    }

    /// Records the rest of the current video.
    pub fn end_video(&mut self, supervisor: &mut WriterSupervisor) {
        let remaining_units: Vec<AccessUnit> =
            std::mem::replace(&mut self.access_units, never()).try_iter().collect();
        remaining_units.iter().for_each(|unit| self.handle_access_unit(unit, supervisor));
        self.video_time = Some(MAX_TIME);
        self.close_segment(supervisor);
    }

    fn handle_access_unit(&mut self, unit: &AccessUnit, supervisor: &mut WriterSupervisor) {
        (self.video_time, self.last_arrival) = (Some(MonotonicTime(unit.time)), Instant::now());
        if unit.is_discontinuous {
            supervisor.report_error(StorageErrorKind::Stalled);
            self.detections.retain(|detections| detections.time >= unit.metadata.time);
        }
        let count = self.detections.partition_point(|it| it.time <= unit.metadata.time);
        let Some(sample) = VideoSample::new(unit, self.detections.drain(..count).collect()) else {
            return;
        };
        if self.config.mode == RecordMode::Continuous {
            supervisor.with_writer(|writer| writer.write_sample(self.index, sample));
        } else {
            self.clips.push_sample(sample);
        }
        if unit.is_keyframe {
            self.flush_pending(supervisor);
            self.prune_until(MonotonicTime(unit.time), supervisor);
        }
    }

    fn is_paused(&self, duration: Duration, supervisor: &WriterSupervisor) -> bool {
        supervisor.config.overflow_policy == OverflowPolicy::Drop
            && self.last_arrival.elapsed() > duration
            && self.access_units.is_empty()
    }

    fn close_segment(&mut self, supervisor: &mut WriterSupervisor) {
        self.flush_pending(supervisor);
        supervisor.with_writer(|writer| writer.close_segment(self.index, None));
        self.clips = ClipSelector::default();
        self.detections.clear();
    }

    /// Drops the state that no event confirmed after `time` needs.
    fn prune_until(&mut self, time: MonotonicTime, supervisor: &mut WriterSupervisor) {
        let horizon = time.0.saturating_sub(self.config.get_max_lookback());
        self.prune_before(MonotonicTime(horizon), supervisor);
    }

    fn prune_before(&mut self, time: MonotonicTime, supervisor: &mut WriterSupervisor) {
        self.pending_events.prune_before(time);
        supervisor.writer.iter_mut().for_each(|writer| writer.prune_before(self.index, time));
    }
}
