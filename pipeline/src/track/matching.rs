//! Data association: assigns detections to tracks.

use super::appearance::ColorHistogram;
use super::assignment::AssignmentSolver;
use super::classes::{ClassSettings, are_related};
use super::gap::GapSearch;
use super::{Track, get_center};
use crate::frame::Frame;
use crate::geometry::{BoxExt, Detection, ImageBox};

/// The maximum distance from a prediction to its detection, in standard deviations.
const GATE_DEVIATIONS: f32 = 6.0;
/// The same maximum in object sizes, or in widths if that is more.
const MAX_SEARCH_RADIUS: f32 = 2.5;
/// The same for a track that was missed.
const MAX_LOST_SEARCH_RADIUS: f32 = 2.0;
/// The same for one that was not covered, but may still be detected, as a small one in a full frame.
const MAX_UNCOVERED_SEARCH_RADIUS: f32 = 1.0;
/// The IoU that a detection below its class's threshold needs.
const MIN_LOW_SCORE_IOU: f32 = 0.4;

/// A pair with a higher cost is not matched. The weights below are in the same unit.
const MAX_COST: f32 = 15.0;
const DISTANCE_WEIGHT: f32 = 4.5;
const UNCERTAINTY_WEIGHT: f32 = 0.7;
const WIDTH_WEIGHT: f32 = 2.0;
const HEIGHT_WEIGHT: f32 = 9.0;
const IOU_WEIGHT: f32 = 2.0;
const COLOR_WEIGHT: f32 = 40.0;
const SCORE_WEIGHT: f32 = 3.0;
const LOST_COST: f32 = 1.0;
const CLASS_COST: f32 = 3.0;
/// The factor on what an unconfirmed track gains by a match, so that confirmed ones come first.
const TENTATIVE_PRIORITY: f32 = 0.5;
/// The factor on the costs of size and color, while an object comes in over the border.
const ENTERING_WEIGHT: f32 = 0.5;
/// Above this IoU with the prediction, no cost prevents a match.
const IN_PLACE_IOU: f32 = 0.6;
/// The most that a match across a gap gains, so that any ordinary match comes first.
const GAP_MATCH_GAIN: f32 = 0.5;
/// The color distance that is typical of one object, and assumed where none can be measured.
const TYPICAL_COLOR_DISTANCE: f32 = 0.2;

/// Two boxes of related classes with a higher IoU are one object, and any two above the second.
const DUPLICATE_IOU: f32 = 0.7;
const UNRELATED_DUPLICATE_IOU: f32 = 0.85;
/// A box starts no track if its squared IoUs with better boxes add up to more.
const MAX_NEW_SIMILARITY: f32 = 0.25;
/// Nor if it has this fraction in common with a better one, and scores below `MIN_NESTED_SCORE`.
const NESTED_FRACTION: f32 = 0.8;
const MIN_NESTED_SCORE: f32 = 0.6;

/// A detection with what was measured of it.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub detection: Detection,
    pub colors: ColorHistogram,
    /// The largest fraction of its box that a detection in front of it covers.
    pub occlusion: f32,
}

/// Finds the assignment of detections to tracks with the lowest total cost. Its buffers are reused.
#[derive(Debug, Default)]
pub struct Matcher {
    /// By descending score, without duplicates.
    detections: Vec<Detection>,
    /// One for each of `detections`.
    observations: Vec<Observation>,
    solver: AssignmentSolver,
}

impl Matcher {
    pub fn assign_detections(
        &mut self,
        tracks: &[Track],
        detections: &[Detection],
        frame: &Frame,
        classes: &[ClassSettings],
    ) {
        self.load_distinct_detections(detections, classes);
        self.observations.clear();
        self.observations.extend(self.detections.iter().map(|&detection| {
            let Detection { bounds, .. } = detection;
            // Of two objects on the ground, the lower one is nearer.
            let occluders = self.detections.iter().filter(|other| {
                other.bounds.bottom > bounds.bottom && other.score >= classes[other.class].threshold
            });
            let fractions = occluders.map(|other| bounds.compute_fraction_within(&other.bounds));
            let colors = ColorHistogram::from_box(&bounds, frame);
            Observation { detection, colors, occlusion: fractions.fold(0.0, f32::max) }
        }));
        self.solver.reset(self.observations.len());
        for track in tracks {
            let prediction = TrackPrediction::new(track, frame);
            let priority = if track.is_confirmed() { 1.0 } else { TENTATIVE_PRIORITY };
            let gap_search = GapSearch::new(track, frame);
            let get_edge = |(index, observation): (usize, &Observation)| {
                let Detection { class, score, .. } = observation.detection;
                let cost = prediction.compute_cost(observation, classes);
                let gain =
                    cost.map(|cost| MAX_COST - cost).filter(|&gain| gain > 0.0).or_else(|| {
                        let gap_search = gap_search.as_ref().filter(|_| {
                            score >= classes[class].threshold
                                && are_related(classes, track.class(), class)
                        })?;
                        Some(GAP_MATCH_GAIN * (1.0 - gap_search.compute_cost(observation)?))
                    })?;
                Some((index, -priority * gain))
            };
            self.solver.add_row(self.observations.iter().enumerate().filter_map(get_edge));
        }
    }

    pub fn detections(&self) -> &[Detection] {
        &self.detections
    }

    pub fn get_match(&self, track_index: usize) -> Option<&Observation> {
        self.solver.get_column(track_index).map(|index| &self.observations[index])
    }

    /// Returns the unmatched detections that start a new track.
    pub fn get_new_objects(&self, classes: &[ClassSettings]) -> impl Iterator<Item = &Observation> {
        let starts_track = move |&(index, detection): &(usize, &Detection)| {
            let is_preferred = |&(rank, other): &(usize, &Detection)| {
                (rank < index || self.solver.is_assigned(rank))
                    && are_related(classes, other.class, detection.class)
            };
            let preferred = self.detections.iter().enumerate().filter(is_preferred);
            !self.solver.is_assigned(index)
                && detection.score >= classes[detection.class].threshold
                && !is_duplicate(detection, preferred.map(|(_, other)| other))
        };
        let new_detections = self.detections.iter().enumerate().filter(starts_track);
        new_detections.map(|(index, _)| &self.observations[index])
    }

    /// Detectors often give one object two boxes, or one box two classes.
    fn load_distinct_detections(&mut self, detections: &[Detection], classes: &[ClassSettings]) {
        self.detections.clear();
        let has_area = |it: &&Detection| it.bounds.width() > 0.0 && it.bounds.height() > 0.0;
        self.detections.extend(detections.iter().filter(has_area));
        self.detections.sort_unstable_by(|a, b| b.score.total_cmp(&a.score));
        let mut kept_count = 0;
        for index in 0..self.detections.len() {
            let detection = self.detections[index];
            let is_duplicate_of = |better: &Detection| {
                let iou = better.bounds.compute_iou(&detection.bounds);
                iou > UNRELATED_DUPLICATE_IOU
                    || (iou > DUPLICATE_IOU && are_related(classes, better.class, detection.class))
            };
            if !self.detections[..kept_count].iter().any(is_duplicate_of) {
                self.detections[kept_count] = detection;
                kept_count += 1;
            }
        }
        self.detections.truncate(kept_count);
    }
}

/// Whether `detection` is probably a part of one of `others`, or a blend of those that it overlaps.
/// A real object gets its track once it separates from them.
fn is_duplicate<'a>(
    detection: &Detection,
    mut others: impl Iterator<Item = &'a Detection>,
) -> bool {
    let mut similarity = 0.0;
    others.any(|other| {
        let smaller = detection.bounds.area().min(other.bounds.area());
        let is_nested =
            detection.bounds.compute_intersection(&other.bounds) > NESTED_FRACTION * smaller;
        // Squared, so that the slight overlaps of a crowd add up to little.
        similarity += detection.bounds.compute_iou(&other.bounds).powi(2);
        similarity > MAX_NEW_SIMILARITY || (is_nested && detection.score < MIN_NESTED_SCORE)
    })
}

/// The prediction of a track's next detection.
struct TrackPrediction<'a> {
    track: &'a Track,
    /// Within the frame.
    bounds: ImageBox,
    variances: [f32; 2],
    /// The maximum distance to a box with a low IoU, in pixels.
    search_radius: f32,
    /// Gives priority to tracks with a low variance.
    base_cost: f32,
    /// Its last detected box, if it has since left the frame.
    exit_bounds: Option<ImageBox>,
    is_entering: bool,
}

impl<'a> TrackPrediction<'a> {
    fn new(track: &'a Track, frame: &Frame) -> Self {
        let exit_bounds = track.get_exit_bounds(frame);
        let bounds = track
            .get_visible_bounds(frame)
            .filter(|_| exit_bounds.is_none())
            .or(exit_bounds)
            .unwrap_or(track.bounds());
        let (variances, size) =
            (track.filter.get_innovation_variances(), track.bounds().get_size());
        let variances = variances.map(|it| it.max((track.get_start_distance() * size).powi(2)));
        let max_radius = match (track.is_covered(), track.is_lost()) {
            _ if track.is_occluded_stationary() => 0.0,
            (false, true) => 0.0,
            (false, false) => MAX_UNCOVERED_SEARCH_RADIUS,
            (true, true) => MAX_LOST_SEARCH_RADIUS,
            (true, false) => MAX_SEARCH_RADIUS,
        };
        let deviation = variances[0].max(variances[1]).sqrt();
        let base_cost = UNCERTAINTY_WEIGHT * 2.0 * (deviation / (0.1 * size)).ln()
            + if track.is_lost() { LOST_COST } else { 0.0 };
        let search_radius =
            (GATE_DEVIATIONS * deviation).min(max_radius * size.max(bounds.width()));
        Self {
            track,
            bounds,
            variances,
            search_radius,
            base_cost,
            exit_bounds,
            is_entering: track.is_entering(frame),
        }
    }

    /// Approximates the negative log-likelihood of a match; `None` if it is gated out.
    fn compute_cost(&self, observation: &Observation, classes: &[ClassSettings]) -> Option<f32> {
        let (Detection { class, score, bounds }, track) = (observation.detection, self.track);
        let (expected, measured) = (get_center(&self.bounds), get_center(&bounds));
        let [x, y] = [0, 1].map(|axis| measured[axis] - expected[axis]);
        // The first boxes of an object that enters understate its size, and so its speed.
        let growth = if self.is_entering {
            (bounds.area() / self.bounds.area()).clamp(1.0, 4.0)
        } else {
            1.0
        };
        let is_near = x * x + y * y < growth * self.search_radius.powi(2);
        let iou = self.bounds.compute_iou(&bounds);
        let is_low_score = score < classes[class].threshold;
        let min_iou = if !track.votes.contains(class) && !are_related(classes, track.class(), class)
        {
            if is_low_score || track.is_stationary() { 0.7 } else { 0.5 }
        } else if is_low_score || track.is_occluded_stationary() {
            MIN_LOW_SCORE_IOU
        } else if self.exit_bounds.is_some() {
            // An object re-enters where it left. Any other detection there is a new object.
            0.3
        } else {
            if is_near { 0.0 } else { 0.2 }
        };
        if iou < min_iou {
            return None;
        }
        // Lighting can change a stationary object's colors while it is not detected.
        let color_weight =
            if track.is_stationary() && iou > 0.7 { 0.0 } else { 1.0 - observation.occlusion };
        let color_excess =
            track.colors.compute_distance(&observation.colors) - TYPICAL_COLOR_DISTANCE;
        // Truncation and occlusion cause large errors, so the distribution is heavy-tailed.
        let distance =
            ((x * x / self.variances[0] + y * y / self.variances[1]) / (4.0 * growth)).ln_1p();
        let size_cost = WIDTH_WEIGHT * (bounds.width() / self.bounds.width()).ln().abs()
            + HEIGHT_WEIGHT * (bounds.height() / self.bounds.height()).ln().abs();
        let appearance_weight = if self.is_entering { ENTERING_WEIGHT } else { 1.0 };
        let cost = self.base_cost
            + DISTANCE_WEIGHT * distance
            + appearance_weight * (size_cost + COLOR_WEIGHT * color_weight * color_excess)
            + IOU_WEIGHT * (1.0 - iou)
            + SCORE_WEIGHT * (1.0 - score)
            + if class == track.class() { 0.0 } else { CLASS_COST };
        // A light changes all colors at once, so a box in place is the last resort.
        Some(if iou > IN_PLACE_IOU && !track.is_lost() { cost.min(MAX_COST - iou) } else { cost })
    }
}
