//! An object's box and pixels at one time, against which its later movement is measured.

use super::patch::{LumaPatch, Part};
use super::{get_center, list_truncated_edges};
use crate::frame::Frame;
use crate::geometry::{BoxExt, ImageBox};
use crate::time::MonotonicTime;

/// The correlation above which a box's content has not changed.
const MIN_SAME_CORRELATION: f32 = 0.9;
/// The distances at which a shifted object is searched for, in object sizes.
const SHIFT_RADII: [f32; 3] = [0.012, 0.03, 0.07];
/// A part of an object that correlates better than this with its anchor has not shifted.
const MAX_SHIFTED_CORRELATION: f32 = 0.985;
/// A shift must leave at most this fraction of the mismatch.
const MAX_SHIFT_RESIDUAL: f32 = 0.55;
/// The distance from which an object has traveled if the pixels agree, in object sizes.
const MIN_TRAVEL: f32 = 0.4;
/// The distance that camera shake does not reach, in object sizes and in frame heights.
const CERTAIN_TRAVEL: f32 = 0.6;
const MAX_SHAKE: f32 = 0.08;
/// The minimum margin of the context around an object, as a fraction of the frame's height.
const MIN_CONTEXT_MARGIN: f32 = 0.1;

/// A box with its pixels, and those of the scene around it.
#[derive(Clone, Debug)]
pub struct Anchor {
    pub bounds: ImageBox,
    pub time: MonotonicTime,
    pub patch: LumaPatch,
    /// Only its border is compared, which the object does not reach.
    context: LumaPatch,
}

/// What moved since an [`Anchor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mover {
    Nothing,
    Object,
    Camera,
}

/// What may change an object's pixels without its moving.
#[derive(Clone, Copy, Debug)]
pub struct Disturbance {
    /// Much of the frame has changed, as from a light or a camera movement.
    pub is_global: bool,
    /// The time until which the camera may have moved: shortly after the latest global change.
    pub settle_time: MonotonicTime,
    /// Another object is in front of it or behind it.
    pub is_overlapped: bool,
}

impl Disturbance {
    pub fn is_any(self) -> bool {
        self.is_global || self.is_overlapped
    }
}

impl Anchor {
    pub fn new(bounds: ImageBox, frame: &Frame) -> Self {
        let [patch, context] = [bounds, get_context_box(&bounds, frame)]
            .map(|bounds| LumaPatch::from_box(&bounds, frame.planes()[0]));
        Self { bounds, time: frame.metadata.time, patch, context }
    }

    /// Returns the pixels of the anchor's box, moved by `offset`, in `frame`.
    pub fn sample_patch(&self, frame: &Frame, offset: [f32; 2]) -> LumaPatch {
        LumaPatch::from_box(&self.bounds.translate(offset), frame.planes()[0])
    }

    /// Whether `patch` shows what the anchor does.
    pub fn matches_patch(&self, patch: &LumaPatch) -> bool {
        self.patch.compute_correlation(patch, Part::Inside) > MIN_SAME_CORRELATION
    }

    /// Decides what has moved the box to `bounds`, or returns `None` while that is too near to tell.
    pub fn explain_travel(
        &self,
        bounds: &ImageBox,
        frame: &Frame,
        disturbance: Disturbance,
    ) -> Option<Mover> {
        let [distance, exit_distance] = measure_distances(&self.bounds, bounds, frame);
        if exit_distance < MIN_TRAVEL {
            return None;
        }
        let patch = self.sample_patch(frame, [0.0; 2]);
        if distance < MIN_TRAVEL {
            // The part that an occluder leaves visible would not have changed.
            let is_exit = !disturbance.is_any() && self.patch.has_changed_throughout(&patch);
            return is_exit.then_some(Mover::Object);
        }
        let ([x, y], [new_x, new_y]) = (get_center(&self.bounds), get_center(bounds));
        let [unmoved, moved] = [[0.0; 2], [new_x - x, new_y - y].map(f32::round)]
            .map(|offset| self.correlate_context(frame, offset));
        let is_camera_still = !disturbance.is_global
            && (self.context.has_uniform_border()
                || (unmoved > 0.7 && 1.0 - unmoved < 0.6 * (1.0 - moved)));
        let is_far = exit_distance
            >= CERTAIN_TRAVEL.max(MAX_SHAKE * frame.height() as f32 / self.bounds.get_size());
        if moved > (unmoved + 0.1).max(0.6) {
            Some(Mover::Camera)
        } else if self.matches_patch(&patch) {
            Some(Mover::Nothing)
        } else {
            (is_camera_still || is_far).then_some(Mover::Object)
        }
    }

    /// Searches for a small offset at which half of the object matches much better than in place.
    /// Lighting and occlusion lower the match at every offset.
    pub fn explain_shift(&self, frame: &Frame) -> Mover {
        let measure_mismatches = |offset| {
            let patch = self.sample_patch(frame, offset);
            [Part::UpperHalf, Part::LowerHalf]
                .map(|it| 1.0 - self.patch.compute_correlation(&patch, it))
        };
        let before = measure_mismatches([0.0; 2]);
        let has_changed = before.map(|mismatch| mismatch >= 1.0 - MAX_SHIFTED_CORRELATION);
        let is_shift = |(radius_index, offset)| {
            let after = measure_mismatches(offset);
            (0..2).any(|half| {
                // The least shift must bend the object, which a vibration of the camera does not.
                has_changed[half]
                    && after[half] < (MAX_SHIFT_RESIDUAL * before[half]).min(0.3)
                    && (radius_index > 0 || after[1 - half] > before[1 - half])
            })
        };
        if !has_changed.contains(&true) || !self.list_offsets().any(is_shift) {
            return Mover::Nothing;
        }
        let mismatch = 1.0 - self.correlate_context(frame, [0.0; 2]);
        let is_camera_shift =
            |(_, offset)| 1.0 - self.correlate_context(frame, offset) < (0.93 * mismatch).min(0.5);
        if self.list_offsets().any(is_camera_shift)
            || (mismatch > 0.4 && !self.context.has_uniform_border())
        {
            Mover::Camera
        } else {
            Mover::Object
        }
    }

    /// Returns whole-pixel offsets in eight directions, each with the index of its radius.
    fn list_offsets(&self) -> impl Iterator<Item = (usize, [f32; 2])> {
        let directions = [[1, 0], [-1, 0], [0, 1], [0, -1], [1, 1], [-1, 1], [1, -1], [-1, -1]];
        (0..SHIFT_RADII.len()).flat_map(move |index| {
            let radius =
                (SHIFT_RADII[index] * self.bounds.get_size()).ceil().max(1.0 + index as f32);
            directions.map(|direction| (index, direction.map(|it| it as f32 * radius)))
        })
    }

    fn correlate_context(&self, frame: &Frame, offset: [f32; 2]) -> f32 {
        let bounds = get_context_box(&self.bounds, frame).translate(offset);
        let context = LumaPatch::from_box(&bounds, frame.planes()[0]);
        self.context.compute_correlation(&context, Part::Border)
    }
}

/// Returns the box whose border shows the scene around an object at `bounds`.
pub fn get_context_box(bounds: &ImageBox, frame: &Frame) -> ImageBox {
    bounds.expand((0.3 * bounds.get_size()).max(MIN_CONTEXT_MARGIN * frame.height() as f32))
}

/// Returns the distance between two boxes in object sizes, without and with a retreat over the
/// border. An occlusion shifts one edge inward, as such a retreat does; any other movement shifts
/// two opposite edges, or one outward.
pub fn measure_distances(from: &ImageBox, to: &ImageBox, frame: &Frame) -> [f32; 2] {
    let is_truncated = [from, to].map(|bounds| list_truncated_edges(bounds, frame));
    let [horizontal, vertical] = [0, 1].map(|axis| {
        let [start, end] = [axis, axis + 2].map(|edge| to.edges()[edge] - from.edges()[edge]);
        let growth =
            match [axis, axis + 2].map(|edge| is_truncated[0][edge] || is_truncated[1][edge]) {
                [true, false] => end,
                [false, true] => -start,
                _ => 0.0,
            };
        [growth, growth.abs()].map(|it| start.abs().min(end.abs()).max(it))
    });
    [0, 1].map(|index| horizontal[index].max(vertical[index]) / from.get_size())
}
