//! How a track starts, and how each frame updates it.

use std::time::Duration;

use super::{MAX_AGE_EXTENSION, Track};
use crate::frame::Frame;
use crate::geometry::{BoxExt, Detection};
use crate::time::MonotonicTime;
use crate::track::anchor::Disturbance;
use crate::track::classes::{ClassSettings, ClassVotes};
use crate::track::kalman::BoxFilter;
use crate::track::matching::Observation;
use crate::track::movement::{Movement, MovementDetector};
use crate::track::scene::SceneHistory;
use crate::track::{Coverage, MIN_GAP, is_truncated, list_truncated_edges, scale_box};

/// Unchanged pixels keep an undetected object present for this multiple of its observed duration,
/// and at least for the minimum. A long-term object has no limit.
const TEMPLATE_HOLD_FACTOR: u32 = 10;
const MIN_TEMPLATE_HOLD_TIME: Duration = Duration::from_secs(30);
/// A missed track is hidden if a detection covers this fraction of it.
const MIN_HIDDEN_FRACTION: f32 = 0.4;
/// A track with a lower score is verified when it starts to move.
const MIN_TRUSTED_SCORE: f32 = 0.6;
/// The seconds over which colors are averaged.
const COLOR_TIME_CONSTANT: f32 = 1.0;
/// Colors are not learned from a box of which more is occluded.
const MAX_COLOR_OCCLUSION: f32 = 0.25;
/// After a gap, an object is searched for off its prediction for this long.
const GAP_SEARCH_TIME: Duration = Duration::from_secs(1);
/// After a gap, a detection with a lower IoU with the prediction restarts the filter.
const MIN_PREDICTED_IOU: f32 = 0.4;

impl Track {
    pub(in crate::track) fn new(
        observation: &Observation,
        frame: &Frame,
        is_arrival: bool,
    ) -> Self {
        let (now, Detection { class, score, bounds }) =
            (frame.metadata.time, observation.detection);
        let mut votes = ClassVotes::default();
        votes.add_vote(class);
        Self {
            id: None,
            is_confirmed: false,
            is_drawable: false,
            votes,
            score,
            score_sum: score,
            hit_count: 1,
            miss_count: 0,
            confident_duration: 0.0,
            last_confident: (now, score),
            filter: BoxFilter::new(&bounds, list_truncated_edges(&bounds, frame)),
            filter_time: now,
            gap: None,
            last_covered: now,
            first_observation: (now, bounds),
            is_arrival,
            last_observation: (now, observation.detection),
            last_present: now,
            age_start: now,
            is_hidden: false,
            movement: MovementDetector::new(bounds, frame),
            verification: None,
            colors: observation.colors,
        }
    }

    pub(in crate::track) fn predict_to(&mut self, now: MonotonicTime, coverage: &Coverage) {
        let is_unexamined = (self.filter_time - self.last_covered).as_secs_f32() > 0.5;
        if self.is_stationary() && (self.miss_count >= 2 || is_unexamined) {
            let bounds = if is_unexamined && !self.is_lost() {
                self.last_observation.1.bounds
            } else {
                self.movement.rest.0
            };
            self.filter = BoxFilter::new_stationary(&bounds);
        }
        let interval = now - self.filter_time;
        self.gap.take_if(|(end, _)| now - *end > GAP_SEARCH_TIME && self.miss_count >= 2);
        if interval >= MIN_GAP && (self.gap.is_some() || !self.is_lost()) {
            let earlier = self.gap.filter(|_| self.is_lost());
            self.gap = Some(earlier.map_or((now, interval), |(end, it)| (end, it.max(interval))));
        }
        self.filter.predict(interval.as_secs_f32());
        self.filter_time = now;
        if coverage.covers(&self.bounds()) {
            self.last_covered = now;
        }
    }

    /// An object that the detector did not examine is as present as it was.
    pub(in crate::track) fn record_skip(&mut self, frame: &Frame, disturbance: Disturbance) {
        if self.is_present() {
            (self.last_present, self.age_start) = (self.filter_time, self.filter_time);
        } else {
            self.detect_removal(frame, disturbance);
        }
    }

    pub(in crate::track) fn record_match(
        &mut self,
        Observation { detection, colors, occlusion }: &Observation,
        frame: &Frame,
        classes: &[ClassSettings],
        scene: &SceneHistory,
        disturbance: Disturbance,
    ) {
        let (now, bounds) = (frame.metadata.time, &detection.bounds);
        let seconds = (now - self.last_observation.0).as_secs_f32();
        if self.gap.take().is_some() && self.bounds().compute_iou(bounds) < MIN_PREDICTED_IOU {
            let last_bounds = self.last_detected_bounds();
            self.filter = BoxFilter::new(&last_bounds, list_truncated_edges(&last_bounds, frame));
            self.filter.predict(seconds);
        }
        self.filter.correct(detection, list_truncated_edges(bounds, frame));
        self.votes.add_vote(detection.class);
        self.score += (seconds / 0.3).clamp(0.15, 0.5) * (detection.score - self.score);
        self.score_sum += detection.score;
        (self.hit_count, self.miss_count) = (self.hit_count.saturating_add(1), 0);
        let was_truncated = is_truncated(&self.last_observation.1.bounds, frame);
        (self.last_observation, self.last_covered) = ((now, *detection), now);
        (self.last_present, self.age_start) = (now, now);
        if *occlusion <= MAX_COLOR_OCCLUSION {
            // The first boxes are few, or show only a part of the object.
            let min_weight = if was_truncated { 0.3 } else { 1.0 / self.hit_count as f32 };
            self.colors.blend(colors, (seconds / COLOR_TIME_CONSTANT).min(0.3).max(min_weight));
        }
        let threshold = classes[self.class()].threshold;
        if detection.score >= threshold {
            let score = if self.score >= threshold { self.score } else { detection.score };
            self.last_confident = (now, score);
            self.confident_duration += seconds;
        }

        let previous = self.movement();
        self.movement.record_detection(bounds, frame, disturbance);
        let first_seen = self.first_observation.0;
        if previous.last_moved.is_none()
            && (self.is_arrival
                || (!disturbance.is_global && scene.has_arrived(bounds, first_seen, frame)))
        {
            self.movement.movement.last_moved = Some(now);
        }
        if previous == Movement::default() && self.movement() != previous {
            self.verification = (self.score < MIN_TRUSTED_SCORE).then_some((now, 0));
        }
    }

    pub(in crate::track) fn record_miss(
        &mut self,
        frame: &Frame,
        detections: &[Detection],
        disturbance: Disturbance,
    ) {
        self.miss_count = self.miss_count.saturating_add(1);
        let (now, bounds) = (frame.metadata.time, self.bounds());
        let fractions = detections.iter().map(|it| bounds.compute_fraction_within(&it.bounds));
        self.is_hidden = fractions.fold(0.0, f32::max) > MIN_HIDDEN_FRACTION;
        self.detect_removal(frame, disturbance);
        if !self.is_confirmed || !self.is_stationary() {
            return;
        }
        // A brief false detection on the background also matches its template for ever.
        let hold_time =
            MIN_TEMPLATE_HOLD_TIME.max(TEMPLATE_HOLD_FACTOR * self.get_observed_duration());
        let is_held = self.movement.is_long_term() || now - self.last_observation.0 < hold_time;
        if is_held && self.movement.is_in_place(frame) {
            (self.last_present, self.age_start) = (now, now);
        } else if self.is_hidden && now - self.last_present < MAX_AGE_EXTENSION {
            self.age_start = now;
        }
    }

    /// What overlaps a stationary object may hide it. The box of any other has drifted away.
    fn detect_removal(&mut self, frame: &Frame, disturbance: Disturbance) {
        let is_disturbed = self.is_stationary() && (self.is_hidden || disturbance.is_overlapped);
        if self.is_confirmed && !is_disturbed && frame.metadata.time >= disturbance.settle_time {
            self.movement.detect_removal(frame, self.last_present);
        }
    }

    pub(in crate::track) fn record_signal_loss(&mut self, now: MonotonicTime) {
        self.miss_count = self.miss_count.saturating_add(1);
        if self.movement.is_long_term() {
            self.age_start = now;
        }
    }

    pub(in crate::track) fn rescale(&mut self, scale: [f32; 2]) {
        self.filter = BoxFilter::new(&scale_box(&self.bounds(), scale), [false; 4]);
        for bounds in [&mut self.first_observation.1, &mut self.last_observation.1.bounds] {
            *bounds = scale_box(bounds, scale);
        }
        self.movement.rescale(|bounds| scale_box(bounds, scale));
    }
}
