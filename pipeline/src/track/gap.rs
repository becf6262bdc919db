//! Matches a track across a gap between frames, in which its object may have stopped, started or
//! turned. The filter's constant velocity then predicts the wrong position.

use std::time::Duration;

use super::matching::Observation;
use super::reidentification::compute_reappearance_cost;
use super::{Track, get_center, is_truncated, list_truncated_edges};
use crate::frame::Frame;
use crate::geometry::{BoxExt, ImageBox};

/// Two examined frames that are this far apart have a gap between them.
pub const MIN_GAP: Duration = Duration::from_millis(300);
/// A detection with a lower score may be a fragment of what the object has uncovered.
const MIN_SCORE: f32 = 0.5;
/// The speed at which an object may leave its predicted path, in sizes per second.
const MAX_DEVIATION_SPEED: f32 = 2.0;
/// The limit on that deviation, in sizes.
const MAX_DEVIATION: f32 = 2.0;
/// For this long after an object came in over the border, its colors are still those of a part.
const ENTRY_DURATION: Duration = Duration::from_secs(3);
/// The IoU with its last detection that it needs at a border which its prediction has crossed.
const MIN_EXIT_IOU: f32 = 0.5;

/// Where the object of a track may be after a gap: near the path from its last detection to its
/// prediction.
pub struct GapSearch<'a> {
    track: &'a Track,
    frame: &'a Frame,
    last_bounds: ImageBox,
    /// In object sizes.
    max_deviation: f32,
}

impl<'a> GapSearch<'a> {
    /// Returns `None` unless a gap explains why `track` may be off its prediction.
    pub fn new(track: &'a Track, frame: &'a Frame) -> Option<Self> {
        let max_deviation = MAX_DEVIATION.min(MAX_DEVIATION_SPEED * track.get_gap()?.as_secs_f32());
        Some(Self { track, frame, last_bounds: track.last_detected_bounds(), max_deviation })
    }

    /// Returns the cost of a match with `observation`, from 0 to 1, or `None` if it is gated out.
    pub fn compute_cost(&self, observation: &Observation) -> Option<f32> {
        let (bounds, last_bounds) = (observation.detection.bounds, self.last_bounds);
        if observation.detection.score < MIN_SCORE {
            return None;
        }
        let sizes = [bounds, last_bounds].map(|it| it.get_size().max(it.width()));
        let size = sizes[0].max(sizes[1]);
        let distance = measure_distance_to_segment(
            get_center(&bounds),
            [last_bounds, self.track.bounds()].map(|it| get_center(&it)),
        );
        let first_bounds = self.track.first_seen().1;
        let is_recent_entry = self.track.get_observed_duration() < ENTRY_DURATION
            && is_truncated(&first_bounds, self.frame);
        if !is_recent_entry && self.is_at_exit(&bounds) {
            return None;
        }
        let is_partial =
            is_recent_entry || [bounds, last_bounds].iter().any(|it| is_truncated(it, self.frame));
        compute_reappearance_cost(
            distance / (self.max_deviation * size),
            self.track.colors.compute_distance(&observation.colors),
            (!is_partial).then(|| bounds.height() / last_bounds.height()),
        )
    }

    /// Whether `bounds` is not at the last detection, and either is at the border that the prediction
    /// has crossed or follows a miss beyond it. Another object is then entering where this one left.
    fn is_at_exit(&self, bounds: &ImageBox) -> bool {
        let [edges, predicted_edges] =
            [*bounds, self.track.bounds()].map(|it| list_truncated_edges(&it, self.frame));
        let has_left = self.track.get_exit_bounds(self.frame).is_some();
        (has_left || (0..4).any(|edge| edges[edge] && predicted_edges[edge]))
            && bounds.compute_iou(&self.last_bounds) < MIN_EXIT_IOU
    }
}

fn measure_distance_to_segment(point: [f32; 2], [start, end]: [[f32; 2]; 2]) -> f32 {
    let [[x, y], [dx, dy]] = [point, end].map(|it| [it[0] - start[0], it[1] - start[1]]);
    let fraction = ((x * dx + y * dy) / (dx * dx + dy * dy).max(1.0)).clamp(0.0, 1.0);
    (x - fraction * dx).hypot(y - fraction * dy)
}
