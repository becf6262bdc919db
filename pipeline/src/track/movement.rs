//! Decides whether an object has arrived, left or moved, from its boxes and its pixels together.
//!
//! A box alone also changes with occlusion, camera shake and the detector's errors, and pixels
//! alone with lighting, rain and foliage.

use std::time::Duration;

use super::anchor::{Anchor, Disturbance, Mover, measure_distances};
use crate::frame::Frame;
use crate::geometry::ImageBox;
use crate::time::MonotonicTime;

/// An object is at rest while it stays within this distance, in object sizes.
const REST_RADIUS: f32 = 0.15;
/// A box that grows by this factor more along one axis than along the other shows more of its object.
const MIN_UNCOVERED_GROWTH: f32 = 1.15;
/// The interval between searches for a shift.
const SHIFT_TEST_INTERVAL: Duration = Duration::from_millis(300);
/// After a movement, no shift is searched for during this time.
const SHIFT_TEST_PAUSE: Duration = Duration::from_secs(5);
/// Anchors of an object at rest are renewed at this age, to follow the lighting.
const MAX_ANCHOR_AGE: Duration = Duration::from_secs(20);
/// An object must have been at rest, and then missing, for this long to have been removed.
const REMOVAL_DELAY: Duration = Duration::from_secs(2);
/// The same time of absence for one whose box had begun to move.
const DISPLACED_REMOVAL_DELAY: Duration = Duration::from_millis(500);
/// How long an object must be at rest to count as long-term, like a parked car.
const LONG_TERM_DURATION: Duration = Duration::from_secs(60);

/// When an object last showed each kind of movement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Movement {
    /// It arrived, left or traveled.
    pub last_moved: Option<MonotonicTime>,
    /// A part of it shifted by a few percent of its size, as a standing person does.
    pub last_shifted: Option<MonotonicTime>,
}

/// The state from which one track's [`Movement`] is derived.
#[derive(Clone, Debug)]
pub struct MovementDetector {
    pub movement: Movement,
    /// The box in which it is at rest, and since when.
    pub rest: (ImageBox, MonotonicTime),
    /// Where it last counted as moved.
    origin: Anchor,
    /// Its pixels at rest.
    template: Anchor,
    /// Its pixels during its latest rest of `REMOVAL_DELAY` or more, unless it has traveled since.
    resting: Option<Anchor>,
    last_shift_test: MonotonicTime,
    /// Whether the last test found a shift. Two in a row are required.
    was_shifted: bool,
}

impl MovementDetector {
    pub fn new(bounds: ImageBox, frame: &Frame) -> Self {
        let (origin, now) = (Anchor::new(bounds, frame), frame.metadata.time);
        Self {
            movement: Movement::default(),
            rest: (bounds, now),
            template: origin.clone(),
            origin,
            resting: None,
            last_shift_test: now,
            was_shifted: false,
        }
    }

    /// Applies a detection at `bounds`.
    pub fn record_detection(&mut self, bounds: &ImageBox, frame: &Frame, disturbance: Disturbance) {
        let now = frame.metadata.time;
        if measure_distances(&self.rest.0, bounds, frame)[1] > REST_RADIUS {
            self.rest = (*bounds, now);
        }
        if let Some(mover) = self.origin.explain_travel(bounds, frame, disturbance) {
            if mover == Mover::Object {
                (self.movement.last_moved, self.resting) = (Some(now), None);
            }
            self.origin = Anchor::new(*bounds, frame);
            self.template = self.origin.clone();
        } else if is_uncovered(&self.origin.bounds, bounds, frame) {
            // From one visible half to the other would be a travel.
            self.origin = Anchor::new(*bounds, frame);
        }
        let is_current = |it: &Anchor| it.time >= self.rest.1 && now - it.time < MAX_ANCHOR_AGE;
        if now - self.rest.1 >= REMOVAL_DELAY
            && !disturbance.is_any()
            && !self.resting.as_ref().is_some_and(is_current)
        {
            self.resting = Some(Anchor::new(*bounds, frame));
        }
        if disturbance.is_any() || now - self.last_shift_test < SHIFT_TEST_INTERVAL {
            return;
        }
        self.last_shift_test = now;
        let last_movement = self.movement.last_moved.max(self.movement.last_shifted);
        let is_paused = last_movement.is_some_and(|time| now - time < SHIFT_TEST_PAUSE);
        let mover = if is_paused {
            Mover::Nothing
        } else if self.template.time < disturbance.settle_time {
            Mover::Camera
        } else {
            self.template.explain_shift(frame)
        };
        let was_shifted = std::mem::replace(&mut self.was_shifted, mover == Mover::Object);
        let is_shifted = was_shifted && self.was_shifted;
        if is_shifted {
            self.movement.last_shifted = Some(now);
        }
        let is_outdated = now - self.template.time >= MAX_ANCHOR_AGE
            || self.template.time + SHIFT_TEST_INTERVAL < self.rest.1
            || is_paused;
        if mover == Mover::Camera || is_shifted || (is_outdated && !self.was_shifted) {
            self.template = Anchor::new(*bounds, frame);
            if self.origin.bounds.compute_iou(bounds) > 0.9 {
                self.origin = self.template.clone();
            }
        }
    }

    /// Applies an undisturbed miss of an object that was `last_present` then, and records its removal
    /// if the pixels where it rested now show the background.
    pub fn detect_removal(&mut self, frame: &Frame, last_present: MonotonicTime) {
        let Some(resting) = &self.resting else { return };
        let (now, last_moved) = (frame.metadata.time, self.movement.last_moved);
        let is_due = match self.rest.1 > resting.time {
            // An object that moved lately may only have stepped behind something.
            true => {
                now - last_present >= DISPLACED_REMOVAL_DELAY
                    && last_moved.is_none_or(|time| now - time >= LONG_TERM_DURATION)
            }
            false => {
                now - last_present >= REMOVAL_DELAY
                    && last_moved.is_none_or(|time| time <= last_present)
            }
        };
        // The newer anchor may show the hand that took the object, and the older one other light.
        let is_removed = |it: &Anchor| it.patch.adds_object_to(&it.sample_patch(frame, [0.0; 2]));
        if is_due && (is_removed(resting) || is_removed(&self.template)) && !self.is_in_place(frame)
        {
            self.movement.last_moved = Some(now);
        }
    }

    /// Whether the pixels indicate that a stationary object is still there.
    pub fn is_in_place(&self, frame: &Frame) -> bool {
        let patch = self.template.sample_patch(frame, [0.0; 2]);
        self.template.matches_patch(&patch) || (patch.is_dark() && self.is_long_term())
    }

    /// Whether it is assumed to stay during darkness or signal loss.
    pub fn is_long_term(&self) -> bool {
        self.last_shift_test - self.rest.1 >= LONG_TERM_DURATION
    }

    /// Moves the boxes to those of another frame size, without counting that as movement.
    pub fn rescale(&mut self, scale_box: impl Fn(&ImageBox) -> ImageBox) {
        self.resting = None;
        for bounds in [&mut self.rest.0, &mut self.origin.bounds, &mut self.template.bounds] {
            *bounds = scale_box(bounds);
        }
    }
}

/// Whether `to` shows more of an object than `from`, in the same position. An object that approaches
/// grows along both axes.
fn is_uncovered(from: &ImageBox, to: &ImageBox, frame: &Frame) -> bool {
    let [x, y] = [to.width() / from.width(), to.height() / from.height()];
    x.max(y) > MIN_UNCOVERED_GROWTH * x.min(y).max(1.0)
        && measure_distances(from, to, frame)[1] < REST_RADIUS / 2.0
}
