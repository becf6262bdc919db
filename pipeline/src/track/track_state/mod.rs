//! The state of one track.

mod lifecycle;
mod update;

use std::time::Duration;

use super::appearance::ColorHistogram;
use super::classes::ClassVotes;
use super::kalman::BoxFilter;
use super::movement::{Movement, MovementDetector};
use super::{get_frame_box, is_truncated};
use crate::frame::Frame;
use crate::geometry::{BoxExt, Detection, ImageBox};
use crate::time::MonotonicTime;

/// A quarter of the stationary duration is added to the max age, up to this.
const MAX_AGE_EXTENSION: Duration = Duration::from_secs(120);
/// An object that has not moved for this long is stationary.
const MIN_STATIONARY_DURATION: Duration = Duration::from_secs(1);
/// The typical speed of an object that starts to move, in sizes per second.
const START_SPEED: f32 = 0.8;

/// One tracked object.
#[derive(Clone, Debug)]
pub struct Track {
    id: Option<u64>,
    is_confirmed: bool,
    /// Whether it has been certain enough to be drawn.
    is_drawable: bool,
    pub(super) votes: ClassVotes,
    score: f32,
    score_sum: f32,
    hit_count: u32,
    /// The number of consecutive examinations without a match.
    miss_count: u32,
    /// The seconds for which its detections have reached the threshold.
    confident_duration: f32,
    /// The time of the latest such detection, and the score shown since.
    last_confident: (MonotonicTime, f32),
    pub(super) filter: BoxFilter,
    filter_time: MonotonicTime,
    /// The end and the length of the latest gap between frames, if it has not been detected since.
    gap: Option<(MonotonicTime, Duration)>,
    last_covered: MonotonicTime,
    first_observation: (MonotonicTime, ImageBox),
    /// Whether the pixels of its first detection showed an arrival.
    is_arrival: bool,
    last_observation: (MonotonicTime, Detection),
    /// The time of the last detection or template match.
    last_present: MonotonicTime,
    /// When it was last present or possibly occluded. The max age counts from here.
    age_start: MonotonicTime,
    /// Whether a detection covered it when it was last missed.
    is_hidden: bool,
    movement: MovementDetector,
    /// The start of its verification, and the examinations since.
    verification: Option<(MonotonicTime, u32)>,
    pub(super) colors: ColorHistogram,
}

impl Track {
    /// `None` until the track is confirmed or drawn.
    pub fn id(&self) -> Option<u64> {
        self.id
    }

    /// Whether it has had three detections, or two with high scores.
    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    /// The most frequent class of its detections.
    pub fn class(&self) -> usize {
        self.votes.get_majority()
    }

    /// The score, smoothed over the latest detections.
    pub fn score(&self) -> f32 {
        self.score
    }

    /// The box, smoothed, as of the latest update. It may extend beyond the frame.
    pub fn bounds(&self) -> ImageBox {
        self.filter.predict_bounds(0.0)
    }

    /// The time and box of its first detection.
    pub fn first_seen(&self) -> (MonotonicTime, ImageBox) {
        self.first_observation
    }

    /// Its detection in the latest update, if it had one.
    pub fn detection(&self) -> Option<&Detection> {
        (self.miss_count == 0 && self.is_covered()).then_some(&self.last_observation.1)
    }

    /// The box of its last detection.
    pub fn last_detected_bounds(&self) -> ImageBox {
        self.last_observation.1.bounds
    }

    /// The time of the last detection or template match.
    pub fn last_present(&self) -> MonotonicTime {
        self.last_present
    }

    /// When its box last moved, whatever the cause.
    pub fn last_moved(&self) -> MonotonicTime {
        self.movement.rest.1
    }

    /// When it last arrived, left, traveled or shifted.
    pub fn movement(&self) -> Movement {
        self.movement.movement
    }

    /// The horizontal and vertical speed, in pixels per second.
    pub fn velocity(&self) -> [f32; 2] {
        self.filter.velocity()
    }

    /// Returns the standard deviations of its position and of its velocity.
    pub fn get_deviations(&self) -> [f32; 2] {
        self.filter.get_deviations()
    }

    /// When the detector last examined its position.
    pub fn last_covered(&self) -> MonotonicTime {
        self.last_covered
    }

    /// Whether it was missed when it was last covered.
    pub fn is_lost(&self) -> bool {
        self.miss_count > 0
    }

    /// Whether it is to be examined closely and often: it is unconfirmed, or has a doubtful
    /// score and has just begun to move.
    pub fn needs_verification(&self) -> bool {
        // Low scores continue a track without confirming it, for ever if its object is at rest.
        let is_undecided = self.miss_count < 2 && (self.hit_count < 3 || !self.is_stationary());
        (!self.is_confirmed && is_undecided) || self.verification.is_some()
    }

    /// Whether it has not moved for a second.
    pub fn is_stationary(&self) -> bool {
        self.last_observation.0 - self.movement.rest.1 >= MIN_STATIONARY_DURATION
    }

    /// Whether it has been certain enough to be drawn.
    pub fn is_drawable(&self) -> bool {
        self.is_drawable
    }

    /// Whether it is confirmed, and its box is or was drawn.
    pub fn is_established(&self) -> bool {
        self.is_confirmed && self.is_drawable
    }

    /// Returns the part of its box that is within `frame`, if any.
    pub(super) fn get_visible_bounds(&self, frame: &Frame) -> Option<ImageBox> {
        let bounds = self.bounds().clamp_to(&get_frame_box((frame.width(), frame.height())));
        (bounds.area() > 0.0).then_some(bounds)
    }

    /// Whether it is new and was cut by the border, so that its size and colors are not yet known.
    pub(super) fn is_entering(&self, frame: &Frame) -> bool {
        self.get_observed_duration() < MIN_STATIONARY_DURATION
            && self.miss_count <= 1
            && is_truncated(&self.last_observation.1.bounds, frame)
    }

    /// Returns the distance in object sizes that it may have covered if it paused and has just
    /// resumed moving, which the filter does not expect.
    pub(super) fn get_start_distance(&self) -> f32 {
        let is_paused =
            self.is_stationary() && !self.is_lost() && self.movement().last_moved.is_some();
        let seconds = (self.filter_time - self.last_observation.0).as_secs_f32();
        if is_paused { START_SPEED * seconds.min(0.5) } else { 0.0 }
    }

    /// Returns the length of a recent gap between frames in which it may have left its prediction.
    /// An object that has always been at rest is not searched for elsewhere.
    pub(super) fn get_gap(&self) -> Option<Duration> {
        let is_mobile = self.movement() != Movement::default() && !self.movement.is_long_term();
        self.gap.map(|(_, length)| length).filter(|_| is_mobile || !self.is_stationary())
    }

    /// Returns the time from its first detection to its last.
    pub(super) fn get_observed_duration(&self) -> Duration {
        self.last_observation.0 - self.first_observation.0
    }

    /// Whether the latest update examined its position.
    pub(super) fn is_covered(&self) -> bool {
        self.last_covered == self.filter_time
    }

    /// Whether it was there when it was last examined.
    pub(super) fn is_present(&self) -> bool {
        self.last_present >= self.last_covered
    }

    /// Such a track keeps its position, and does not drift with its occluder.
    pub(super) fn is_occluded_stationary(&self) -> bool {
        self.miss_count >= 2 && self.is_stationary()
    }
}
