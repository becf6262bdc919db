//! What the planner knows of the tracks, and the ROI that each needs.

use std::time::Duration;

use super::{MIN_DETECTABLE_SIZE, Roi};
use crate::geometry::{BoxExt, Detection, ImageBox};
use crate::motion::{KnownObject, MotionMap};
use crate::time::MonotonicTime;
use crate::track::Track;

/// The size of an object in the tensor, in pixels, at a score of `HIGH_SCORE` or more.
const HIGH_SCORE_SIZE: f32 = 44.0;
/// The same at `LOW_SCORE` or less.
const LOW_SCORE_SIZE: f32 = 58.0;
const HIGH_SCORE: f32 = 0.8;
const LOW_SCORE: f32 = 0.3;
/// From this score on, an object that a full frame can detect gets no larger scale.
const CERTAIN_SCORE: f32 = 0.9;
/// An object that is larger than this in a full frame keeps part of its further detail.
const LARGE_SIZE: f32 = 48.0;
/// The exponent of that part, for an isolated object and for one that is harder to tell apart.
const ISOLATED_DETAIL_EXPONENT: f32 = 0.25;
const DETAIL_EXPONENT: f32 = 0.75;
/// The largest factor by which that detail enlarges it in the tensor.
const MAX_DETAIL: f32 = 1.85;
/// The minimum size in the tensor of an object that is being verified.
const VERIFICATION_SIZE: f32 = 64.0;
/// Only an object below this size is enlarged beyond the full frame's scale, and at most twofold.
const MAX_ENLARGED_SIZE: f32 = 40.0;
/// The minimum context around an object, in tensor pixels, at a high score and at a low one.
const HIGH_SCORE_MARGIN: f32 = 8.0;
const LOW_SCORE_MARGIN: f32 = 24.0;
/// The context around an object, in object sizes.
const MARGIN: f32 = 0.3;
/// The motion that a moving object explains around its box, in object sizes.
const EXPLAINED_MARGIN: f32 = 0.2;
/// The standard deviations of the predicted position that are added to it.
const MARGIN_DEVIATIONS: f32 = 1.5;
/// Speed above this many sizes a second also adds its displacement, since the object may bounce.
const FAST_SPEED: f32 = 1.5;
/// The limit of the deviations' addition, in object sizes.
const MAX_SEARCH_MARGIN: f32 = 0.7;
/// The same for a lost track, whose motion is probed instead.
const LOST_SEARCH_MARGIN: f32 = 0.25;
/// The fewest seconds after which a track is due again. Closer frames are too alike to add much.
const MIN_INTERVAL: f32 = 0.07;
/// The seconds between detections of an object that moves steadily.
const MOVING_INTERVAL: f32 = 0.2;
/// The same while it crosses another: their boxes overlap, and their velocities differ by
/// `MIN_CROSSING_SPEED` sizes a second.
const CROSSING_INTERVAL: f32 = 0.11;
const MIN_CROSSING_SPEED: f32 = 0.5;
/// Two boxes with a higher IoU overlap.
const MIN_OVERLAP_IOU: f32 = 0.05;
/// A fast object is detected again after this displacement, in object sizes.
const MAX_DISPLACEMENT: f32 = 0.25;
/// The seconds between detections of a stationary object with motion in its box.
const ACTIVE_INTERVAL: f32 = 0.5;
/// The same while a moving object overlaps it.
const OCCLUDED_INTERVAL: f32 = 0.2;
/// The fraction of the box that must change for that.
const ACTIVE_FRACTION: f32 = 0.03;
/// The seconds between searches for a stationary object that was missed.
const HIDDEN_INTERVAL: f32 = 1.5;
/// The seconds between detections of any other stationary object.
const IDLE_INTERVAL: f32 = 6.0;
/// A track has the minimum interval until its velocity is known to this many sizes a second.
const MAX_SPEED_DEVIATION: f32 = 0.8;

/// For this long after a track has moved, motion at its position is not learned as noise.
const MOBILE_DURATION: Duration = Duration::from_secs(60);
/// After longer without feedback, an object may be anywhere on the path to its prediction.
const MAX_PREDICTION_TIME: Duration = Duration::from_millis(600);
/// The seconds between searches for a lost track.
const LOST_INTERVAL: f32 = 0.17;
/// The same once it has been lost for `MIN_ABSENT_SECONDS`, if nothing moves at its prediction, or
/// if it is below `MAX_ENLARGED_SIZE` and so has probably receded out of range.
const ABSENT_INTERVAL: f32 = 1.0;
const MIN_ABSENT_SECONDS: f32 = 0.6;

/// The state after one frame, which goes back to the preprocess stage.
#[derive(Debug, Default)]
pub struct RoiFeedback {
    pub(super) time: MonotonicTime,
    pub(super) tracks: Vec<TrackEstimate>,
    /// Detections that an ROI cut, and that are no part of a track.
    pub(super) truncated: Vec<ImageBox>,
}

/// One track at the time of the feedback.
#[derive(Clone, Copy, Debug)]
pub(super) struct TrackEstimate {
    bounds: ImageBox,
    last_detected: ImageBox,
    velocity: [f32; 2],
    /// Of the position and of the velocity.
    deviations: [f32; 2],
    score: f32,
    is_stationary: bool,
    is_lost: bool,
    seconds_since_present: f32,
    is_mobile: bool,
    needs_verification: bool,
    overlaps_another: bool,
    overlaps_moving: bool,
    crosses_another: bool,
    pub last_covered: MonotonicTime,
}

impl RoiFeedback {
    /// Describes `tracks` as of `time`, and the `truncated` detections of that frame.
    pub fn load_tracks(&mut self, time: MonotonicTime, tracks: &[Track], truncated: &[Detection]) {
        self.time = time;
        self.tracks.clear();
        self.tracks.extend(tracks.iter().map(|track| TrackEstimate {
            bounds: track.bounds(),
            last_detected: track.last_detected_bounds(),
            velocity: if track.is_stationary() { [0.0; 2] } else { track.velocity() },
            deviations: track.get_deviations(),
            score: track.score(),
            is_stationary: track.is_stationary(),
            is_lost: track.is_lost(),
            seconds_since_present: (time - track.last_present()).as_secs_f32(),
            is_mobile: track.last_moved() > track.first_seen().0
                && time - track.last_moved() < MOBILE_DURATION,
            needs_verification: track.needs_verification(),
            overlaps_another: false,
            overlaps_moving: false,
            crosses_another: false,
            last_covered: track.last_covered(),
        }));
        let mut remaining = &mut self.tracks[..];
        while let Some(track) = remaining.split_off_first_mut() {
            for other in &mut *remaining {
                if track.bounds.compute_iou(&other.bounds) > MIN_OVERLAP_IOU {
                    (track.overlaps_another, other.overlaps_another) = (true, true);
                    track.overlaps_moving |= !other.is_stationary;
                    other.overlaps_moving |= !track.is_stationary;
                    if track.compute_relative_speed(other) >= MIN_CROSSING_SPEED {
                        (track.crosses_another, other.crosses_another) = (true, true);
                    }
                }
            }
        }
        let mut untracked = std::mem::take(&mut self.truncated);
        untracked.clear();
        untracked.extend(truncated.iter().map(|it| it.bounds).filter(|it| !self.is_tracked(it)));
        self.truncated = untracked;
    }

    /// Whether most of `bounds` lies within the box of a track.
    pub(super) fn is_tracked(&self, bounds: &ImageBox) -> bool {
        self.tracks.iter().any(|it| bounds.compute_fraction_within(&it.bounds) > 0.5)
    }

    /// Returns the area that each track has covered since the feedback, until `now`.
    pub fn get_known_objects(&self, now: MonotonicTime) -> impl Iterator<Item = KnownObject> {
        self.tracks.iter().map(move |track| {
            // Blocks count as changed for some time after an object has left them.
            let trail = track.bounds.translate(track.velocity.map(|speed| -0.3 * speed));
            let bounds = track.predict_bounds(now - self.time).unite(&trail);
            let margin =
                if track.is_stationary { 0.0 } else { EXPLAINED_MARGIN * track.bounds.get_size() };
            KnownObject {
                bounds: bounds.expand(margin),
                is_detected: !track.is_lost,
                is_mobile: track.is_mobile,
            }
        })
    }
}

impl TrackEstimate {
    pub fn predict_bounds(&self, elapsed: Duration) -> ImageBox {
        let seconds = elapsed.as_secs_f32().min(2.0);
        self.bounds.translate(self.velocity.map(|speed| speed * seconds))
    }

    /// In sizes of the smaller object a second.
    fn compute_relative_speed(&self, other: &Self) -> f32 {
        let [x, y] = [0, 1].map(|axis| self.velocity[axis] - other.velocity[axis]);
        x.hypot(y) / self.bounds.get_size().min(other.bounds.get_size())
    }

    /// Returns the seconds that may pass between two detections.
    pub fn compute_interval(&self, motion: &MotionMap) -> f32 {
        let size = self.bounds.get_size();
        let is_active = || motion.compute_changed_fraction(&self.bounds) > ACTIVE_FRACTION;
        if self.needs_verification {
            MIN_INTERVAL
        } else if self.is_stationary {
            match (is_active(), self.is_lost) {
                (true, _) if self.overlaps_moving => OCCLUDED_INTERVAL,
                (true, false) => ACTIVE_INTERVAL,
                (_, true) => HIDDEN_INTERVAL,
                (false, false) => IDLE_INTERVAL,
            }
        } else if self.is_lost {
            let is_absent = self.seconds_since_present >= MIN_ABSENT_SECONDS
                && (size < MAX_ENLARGED_SIZE || !is_active());
            if is_absent { ABSENT_INTERVAL } else { LOST_INTERVAL }
        } else if self.deviations[1] > MAX_SPEED_DEVIATION * size {
            MIN_INTERVAL
        } else {
            let max_interval =
                if self.crosses_another { CROSSING_INTERVAL } else { MOVING_INTERVAL };
            (MAX_DISPLACEMENT * size / self.velocity[0].hypot(self.velocity[1]))
                .clamp(MIN_INTERVAL, max_interval)
        }
    }

    /// Returns the ROI that contains the object `elapsed` after the feedback. A lower score selects
    /// a larger scale, so each object settles at the size that the model needs for it.
    pub fn create_roi(&self, elapsed: Duration, full_scale: f32) -> Roi {
        let size = self.bounds.get_size();
        let doubt = ((HIGH_SCORE - self.score) / (HIGH_SCORE - LOW_SCORE)).clamp(0.0, 1.0);
        let tensor_size = HIGH_SCORE_SIZE + doubt * (LOW_SCORE_SIZE - HIGH_SCORE_SIZE);
        let tensor_size =
            tensor_size.max(if self.needs_verification { VERIFICATION_SIZE } else { 0.0 });
        let is_isolated = !(self.overlaps_another || self.needs_verification || self.is_lost);
        let exponent = if is_isolated { ISOLATED_DETAIL_EXPONENT } else { DETAIL_EXPONENT };
        let detail = (size * full_scale / LARGE_SIZE).powf(exponent).clamp(1.0, MAX_DETAIL);
        let max_scale = if self.score >= CERTAIN_SCORE {
            1.15 * MIN_DETECTABLE_SIZE / size
        } else {
            (MAX_ENLARGED_SIZE / size).clamp(1.0, 2.0)
        };
        let scale = (tensor_size * detail / size).min(max_scale.max(full_scale));
        let min_margin = HIGH_SCORE_MARGIN + doubt * (LOW_SCORE_MARGIN - HIGH_SCORE_MARGIN);
        let margin = (MARGIN * size).max(min_margin / scale);
        let deviation = self.deviations[0] + self.deviations[1] * elapsed.as_secs_f32();
        let search_margin = (MARGIN_DEVIATIONS * deviation)
            .min(size * if self.is_lost { LOST_SEARCH_MARGIN } else { MAX_SEARCH_MARGIN });
        let excess_speed = self.velocity[0].hypot(self.velocity[1]) - FAST_SPEED * size;
        let turn_margin = (excess_speed * elapsed.as_secs_f32()).clamp(0.0, size);
        let predicted = self.predict_bounds(elapsed);
        let may_have_stopped = elapsed >= MAX_PREDICTION_TIME && !self.is_stationary;
        let path = if may_have_stopped { predicted.unite(&self.last_detected) } else { predicted };
        Roi {
            bounds: path.expand(margin + search_margin + turn_margin),
            scale,
            min_scale: MIN_DETECTABLE_SIZE / size,
            priority: 0.0,
        }
    }
}
