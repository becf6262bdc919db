//! When a track is confirmed, drawn, verified, hidden and expired.

use std::time::Duration;

use super::{MAX_AGE_EXTENSION, Track};
use crate::frame::Frame;
use crate::geometry::{BoxExt, Detection, ImageBox, TrackedBox};
use crate::time::MonotonicTime;
use crate::track::classes::ClassSettings;
use crate::track::{get_frame_box, is_truncated};

/// The seconds for which a track may be unmatched before it expires.
const MAX_AGE: f32 = 4.0;
/// The same for a track that is mostly outside the frame.
const MAX_AGE_AT_EDGE: f32 = 1.0;
/// The same for an unconfirmed track.
const MAX_TENTATIVE_AGE: f32 = 0.3;
/// Detections whose scores add up to this confirm a track, as do any three.
const MIN_SCORE_SUM: f32 = 1.2;
/// A track that starts or ends within these seconds of the border has crossed it, and was not hidden.
const BORDER_CROSSING_TIME: f32 = 0.5;
/// The seconds for which a box is drawn after its last detection.
const BOX_HOLD_TIME: f32 = 0.4;
/// The same while another object hides it.
const HIDDEN_HOLD_TIME: f32 = 1.0;
/// The seconds for which it is drawn while its detections score below the threshold.
const LOW_SCORE_HOLD_TIME: f32 = 0.5;
/// The maximum seconds by which a drawn box is extrapolated.
const MAX_PREDICTION_TIME: f32 = 1.0;
/// A track is drawn from its first detection if it has this score.
const MIN_IMMEDIATE_SCORE: f32 = 0.7;
/// With this smoothed score it is drawn once it is confirmed.
const MIN_CONFIRMED_SCORE: f32 = 0.5;
/// Any other is drawn once it has moved, or after these seconds above its class's threshold.
const DOUBTFUL_DRAW_DELAY: f32 = 3.0;
/// A verification ends after this many examinations, or after `MAX_VERIFICATION_TIME`.
const VERIFICATION_COUNT: u32 = 4;
const MAX_VERIFICATION_TIME: Duration = Duration::from_millis(450);

impl Track {
    /// Returns the mean score of all its detections.
    pub fn compute_mean_score(&self) -> f32 {
        self.score_sum / self.hit_count as f32
    }

    /// Returns whether it is confirmed only now.
    pub(in crate::track) fn confirm_if_ready(&mut self, classes: &[ClassSettings]) -> bool {
        // At 2 frames a second, a passing car may be detected only twice.
        let has_moved = self.movement().last_moved.is_some() && self.score >= MIN_CONFIRMED_SCORE;
        let is_ready = !self.is_confirmed
            && self.score >= classes[self.class()].threshold
            && (self.hit_count >= 3 || self.score_sum >= MIN_SCORE_SUM || has_moved);
        self.is_confirmed |= is_ready;
        is_ready
    }

    /// Gives the track an id and ends its verification, each once it is due.
    pub(in crate::track) fn update_status(&mut self, last_id: &mut u64) {
        self.is_drawable |= self.score >= MIN_IMMEDIATE_SCORE
            || self.confident_duration >= DOUBTFUL_DRAW_DELAY
            || (self.is_confirmed
                && (self.score >= MIN_CONFIRMED_SCORE || self.movement().last_moved.is_some()));
        if self.id.is_none() && (self.is_confirmed || self.is_drawable) {
            *last_id += 1;
            self.id = Some(*last_id);
        }
        let (now, is_covered) = (self.filter_time, self.is_covered());
        self.verification.take_if(|(start, count)| {
            *count += u32::from(is_covered);
            *count > VERIFICATION_COUNT || (is_covered && now - *start >= MAX_VERIFICATION_TIME)
        });
    }

    /// Returns its last detection, if it moved and then vanished away from the frame's border.
    pub(in crate::track) fn get_hiding_point(
        &self,
        frame: &Frame,
    ) -> Option<(MonotonicTime, ImageBox)> {
        let (time, Detection { bounds, .. }) = self.last_observation;
        // A movement after the last detection is its removal.
        let has_moved = self.movement().last_moved.is_some_and(|moved| moved <= time);
        let is_hidden = self.is_established() && self.miss_count >= 2 && has_moved;
        let is_exit = self.reaches_border(&bounds, BORDER_CROSSING_TIME, frame);
        (is_hidden && !is_exit).then_some((time, bounds))
    }

    /// Whether it came in over the border of `frame`.
    pub(in crate::track) fn has_entered(&self, frame: &Frame) -> bool {
        self.reaches_border(&self.first_observation.1, -BORDER_CROSSING_TIME, frame)
    }

    /// Whether `bounds` touches the border within `seconds` at the track's velocity.
    fn reaches_border(&self, bounds: &ImageBox, seconds: f32, frame: &Frame) -> bool {
        let moved = bounds.translate(self.velocity().map(|speed| speed * seconds));
        is_truncated(&bounds.unite(&moved), frame)
    }

    /// Continues the identity of `earlier`, the same object before an occlusion.
    pub(in crate::track) fn resume_from(&mut self, earlier: &Self) {
        (self.id, self.votes, self.first_observation) =
            (earlier.id, earlier.votes, earlier.first_observation);
        (self.is_drawable, self.hit_count, self.score_sum) =
            (true, earlier.hit_count, earlier.score_sum);
        self.movement.movement.last_moved =
            self.movement().last_moved.max(earlier.movement().last_moved);
        self.colors.blend(&earlier.colors, 0.5);
    }

    pub(in crate::track) fn is_expired(&self, now: MonotonicTime, size: (usize, usize)) -> bool {
        if let Some(removal) = self.movement().last_moved.filter(|&it| it > self.last_observation.0)
        {
            return (now - removal).as_secs_f32() > MAX_AGE_AT_EDGE;
        }
        let max_age = if !self.is_confirmed {
            MAX_TENTATIVE_AGE
        } else if self.is_stationary() {
            let rest_duration = self.last_observation.0 - self.movement.rest.1;
            MAX_AGE + (rest_duration / 4).min(MAX_AGE_EXTENSION).as_secs_f32()
        } else if self.compute_in_frame_fraction(size) < 0.5 {
            MAX_AGE_AT_EDGE
        } else {
            MAX_AGE
        };
        // One miss never expires a track, however low the detection rate.
        self.miss_count >= 2 && (now - self.age_start).as_secs_f32() > max_age
    }

    pub(in crate::track) fn predict_visible_box(
        &self,
        time: MonotonicTime,
        size: (usize, usize),
    ) -> Option<TrackedBox> {
        let hold_time = if self.is_hidden { HIDDEN_HOLD_TIME } else { BOX_HOLD_TIME };
        let is_held = self.is_confirmed && (time - self.last_present).as_secs_f32() <= hold_time;
        let (confident_time, score) = self.last_confident;
        let is_confident =
            (self.last_observation.0 - confident_time).as_secs_f32() <= LOW_SCORE_HOLD_TIME;
        if !(self.is_drawable && is_confident && (is_held || !self.is_lost()))
            || self.has_left(size)
        {
            return None;
        }
        // A stationary track's velocity is only detection noise.
        let seconds =
            if self.is_stationary() { 0.0 } else { (time - self.filter_time).as_secs_f32() };
        let predicted = self.filter.predict_bounds(seconds.min(MAX_PREDICTION_TIME));
        let bounds = predicted.clamp_to(&get_frame_box(size));
        (bounds.area() > 0.0).then_some(TrackedBox {
            id: self.id,
            class: self.class(),
            score,
            bounds,
        })
    }

    /// Returns its last detected box, if it has since left the frame.
    pub(in crate::track) fn get_exit_bounds(&self, frame: &Frame) -> Option<ImageBox> {
        self.has_left((frame.width(), frame.height())).then_some(self.last_observation.1.bounds)
    }

    fn has_left(&self, size: (usize, usize)) -> bool {
        self.is_lost() && !self.is_stationary() && self.compute_in_frame_fraction(size) < 0.8
    }

    fn compute_in_frame_fraction(&self, size: (usize, usize)) -> f32 {
        self.bounds().compute_fraction_within(&get_frame_box(size))
    }
}
