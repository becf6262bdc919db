//! Recognizes a newly confirmed track as an object that was hidden for some seconds.

use super::classes::{ClassSettings, are_related};
use super::{Track, get_center};
use crate::frame::Frame;
use crate::geometry::BoxExt;

/// The seconds for which a hidden object is remembered.
const MAX_HIDDEN_TIME: f32 = 15.0;
/// The distance from where it vanished at which it may reappear, in object sizes.
const MAX_REAPPEARANCE_DISTANCE: f32 = 1.5;
/// The color distance that it may then have.
const MAX_COLOR_DISTANCE: f32 = 0.35;
/// The same if the border cuts either box, so that they show different parts.
const MAX_TRUNCATED_COLOR_DISTANCE: f32 = 0.6;
/// The factor by which its height may have changed.
const MAX_HEIGHT_RATIO: f32 = 1.6;

/// Whether the expired `track` may still reappear in `frame`.
pub fn may_reappear(track: &Track, frame: &Frame) -> bool {
    let hiding_point = track.get_hiding_point(frame);
    hiding_point
        .is_some_and(|(time, _)| (frame.metadata.time - time).as_secs_f32() <= MAX_HIDDEN_TIME)
}

/// Returns the cost, from 0 to 1, of identifying a box with an object that was unobserved for a
/// while, or `None` if it is another object. `relative_distance` is a fraction of the search radius.
/// There is no `height_ratio` if either box shows only a part of the object.
pub fn compute_reappearance_cost(
    relative_distance: f32,
    color_distance: f32,
    height_ratio: Option<f32>,
) -> Option<f32> {
    let [color, height] = match height_ratio {
        Some(ratio) => {
            [color_distance / MAX_COLOR_DISTANCE, ratio.ln().abs() / MAX_HEIGHT_RATIO.ln()]
        }
        None => [color_distance / MAX_TRUNCATED_COLOR_DISTANCE, 0.0],
    };
    let terms = [relative_distance, color, height];
    terms.iter().all(|&term| term < 1.0).then(|| terms.iter().sum::<f32>() / 3.0)
}

/// Returns the index of the track among `candidates` that `track` most likely continues.
pub fn find_predecessor<'a>(
    track: &Track,
    candidates: impl Iterator<Item = &'a Track>,
    frame: &Frame,
    classes: &[ClassSettings],
) -> Option<usize> {
    let (first_seen, first_bounds) = track.first_seen();
    let compute_cost = |(index, earlier): (usize, &Track)| {
        let (last_seen, bounds) = earlier.get_hiding_point(frame)?;
        let ([x, y], [new_x, new_y]) = (get_center(&bounds), get_center(&first_bounds));
        let distance =
            (new_x - x).hypot(new_y - y) / bounds.get_size().max(first_bounds.get_size());
        let cost = compute_reappearance_cost(
            distance / MAX_REAPPEARANCE_DISTANCE,
            track.colors.compute_distance(&earlier.colors),
            Some(track.bounds().height() / earlier.bounds().height()),
        )?;
        let is_candidate =
            last_seen < first_seen && are_related(classes, track.class(), earlier.class());
        is_candidate.then_some((cost, index))
    };
    // An object that enters over the border is a new one.
    let candidates = candidates.enumerate().filter(|_| !track.has_entered(frame));
    candidates.filter_map(compute_cost).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, index)| index)
}
