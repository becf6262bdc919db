//! Multi-object tracking: a Kalman filter for each object, and optimal assignment by position, size
//! and color. As in ByteTrack, low-score detections only continue existing tracks.
//!
//! Thresholds are in seconds and object sizes, never in frames or pixels, so they are independent
//! of the detection rate and of scale.

mod anchor;
mod appearance;
mod assignment;
mod classes;
mod coverage;
mod gap;
mod kalman;
mod matching;
mod movement;
mod patch;
mod reidentification;
mod scene;
#[cfg(test)]
mod tests;
mod track_state;

use std::sync::Arc;
use std::time::Duration;

use anchor::Disturbance;
pub(crate) use appearance::list_coordinates;
use classes::ClassSettings;
pub use coverage::Coverage;
pub(crate) use gap::MIN_GAP;
use matching::Matcher;
pub use movement::Movement;
use reidentification::{find_predecessor, may_reappear};
use scene::SceneHistory;
pub use track_state::Track;

use crate::frame::Frame;
use crate::geometry::{BoxExt, Detection, ImageBox, NormalizedPoint, TrackedBox};
use crate::motion::MotionMap;
use crate::regions::{RegionHandle, RegionSet};
use crate::time::MonotonicTime;

/// At this track count, no new track starts.
const MAX_TRACKS: usize = 1024;

/// The default minimum score that continues a track.
const MIN_SCORE: f32 = 0.1;

/// A camera that shakes is still for less than this at each turning point.
const GLOBAL_HOLD_TIME: Duration = Duration::from_millis(400);

/// Assigns each object an id for as long as it stays in view.
#[derive(Debug, Default)]
pub struct Tracker {
    classes: Vec<ClassSettings>,
    tracks: TrackSet,
    /// The source of the masks, and its regions as of the latest update.
    regions: (RegionHandle, Arc<RegionSet>),
    matcher: Matcher,
    scene: SceneHistory,
    /// The index and box of each confirmed track that is not stationary.
    moving_boxes: Vec<(usize, ImageBox)>,
    /// `GLOBAL_HOLD_TIME` after the latest global change.
    settle_time: MonotonicTime,
    last_id: u64,
    frame_size: (usize, usize),
}

/// All tracks after one frame, oldest first, including unconfirmed and lost ones.
#[derive(Debug, Default)]
pub struct TrackSet {
    tracks: Vec<Track>,
    /// Expired tracks that may be re-identified.
    hidden: Vec<Track>,
    /// The time of that frame.
    pub time: MonotonicTime,
    /// The start of the motion in that frame that resembles an object and has no track, if any.
    pub untracked_motion_start: Option<MonotonicTime>,
}

impl TrackSet {
    /// Whether the object with `id` is tracked, or is hidden and may reappear.
    pub fn contains_id(&self, id: u64) -> bool {
        self.tracks.iter().chain(&self.hidden).any(|track| track.id() == Some(id))
    }

    fn remove_expired(&mut self, frame: &Frame) {
        let (now, size) = (frame.metadata.time, (frame.width(), frame.height()));
        self.hidden.extend(self.tracks.extract_if(.., |track| track.is_expired(now, size)));
        self.hidden.retain(|track| may_reappear(track, frame));
    }

    /// Confirms the tracks that are ready. One that continues a lost or hidden track replaces it.
    fn confirm_tracks(&mut self, frame: &Frame, classes: &[ClassSettings]) {
        let Self { tracks, hidden, .. } = self;
        while let Some(index) = tracks.iter_mut().position(|track| track.confirm_if_ready(classes))
        {
            let candidates = tracks[..index].iter().chain(&*hidden);
            match find_predecessor(&tracks[index], candidates, frame, classes) {
                Some(lost) if lost < index => {
                    let earlier = tracks.remove(lost);
                    tracks[index - 1].resume_from(&earlier);
                }
                Some(position) => tracks[index].resume_from(&hidden.remove(position - index)),
                None => {}
            }
        }
    }
}

impl std::ops::Deref for TrackSet {
    type Target = [Track];

    fn deref(&self) -> &[Track] {
        &self.tracks
    }
}

impl Tracker {
    /// `thresholds` has, for each class, the minimum score at which an object is tracked and drawn.
    pub fn new(thresholds: Vec<f32>) -> Self {
        let classes =
            thresholds.into_iter().map(|threshold| ClassSettings { threshold, group: None });
        Self { classes: classes.collect(), ..Self::default() }
    }

    /// Sets each class's group. Detections of one group, such as car and truck, continue one track.
    pub fn with_groups(mut self, groups: impl IntoIterator<Item = Option<&'static str>>) -> Self {
        self.classes.iter_mut().zip(groups).for_each(|(class, group)| class.group = group);
        self
    }

    /// Makes it remove the tracks that a mask covers, whenever `regions` change.
    pub fn with_masks(mut self, regions: RegionHandle) -> Self {
        self.regions.0 = regions;
        self
    }

    /// Returns the detector's score threshold, which is below every class's.
    pub fn get_min_score(&self) -> f32 {
        let lowest = self.classes.iter().map(|class| class.threshold).fold(1.0, f32::min);
        (0.4 * lowest).clamp(MIN_SCORE.min(lowest), 0.25)
    }

    /// Applies the `detections` of `frame`. A track outside `coverage` is not missed. Frame times
    /// must not decrease.
    pub fn update_tracks(
        &mut self,
        frame: &Frame,
        detections: &[Detection],
        coverage: &Coverage,
        motion: &MotionMap,
    ) -> &TrackSet {
        self.update_frame_size(frame);
        self.remove_masked_tracks(frame);
        self.tracks.time = frame.metadata.time;
        if motion.is_global() {
            self.settle_time = frame.metadata.time + GLOBAL_HOLD_TIME;
        }
        let settle_time = self.settle_time;
        let Self { classes, matcher, scene, moving_boxes, last_id, .. } = self;
        self.tracks.tracks.iter_mut().for_each(|it| it.predict_to(frame.metadata.time, coverage));
        // Also before matching, or at a low detection rate an expired track could be matched.
        self.tracks.remove_expired(frame);
        let tracks = &mut self.tracks.tracks;
        matcher.assign_detections(tracks, detections, frame, classes);

        moving_boxes.clear();
        let moving = tracks.iter().enumerate().filter(|(_, it)| {
            it.is_confirmed() && !it.is_stationary() && it.movement().last_moved.is_some()
        });
        moving_boxes.extend(moving.map(|(index, track)| (index, track.bounds())));
        for (index, track) in tracks.iter_mut().enumerate() {
            let bounds = track.bounds();
            let overlaps = |&(other, ref moving): &(usize, _)| {
                other != index && bounds.compute_fraction_within(moving) > 0.1
            };
            let disturbance = Disturbance {
                is_global: motion.is_global(),
                settle_time,
                is_overlapped: moving_boxes.iter().any(overlaps),
            };
            match matcher.get_match(index) {
                Some(observation) => {
                    track.record_match(observation, frame, classes, scene, disturbance)
                }
                None if track.is_covered() => {
                    track.record_miss(frame, matcher.detections(), disturbance)
                }
                None => track.record_skip(frame, disturbance),
            }
        }
        let new_objects = matcher.get_new_objects(classes).take(MAX_TRACKS - tracks.len());
        tracks.extend(new_objects.map(|observation| {
            let (bounds, now) = (&observation.detection.bounds, frame.metadata.time);
            Track::new(
                observation,
                frame,
                now >= settle_time && scene.has_arrived(bounds, now, frame),
            )
        }));
        self.tracks.remove_expired(frame);
        self.tracks.confirm_tracks(frame, classes);
        self.tracks.tracks.iter_mut().for_each(|track| track.update_status(last_id));
        self.tracks.untracked_motion_start = scene.follow_motion(motion, frame);
        scene.record_frame(frame, &self.tracks);
        &self.tracks
    }

    /// Expires tracks at `now` while the source has no signal, and returns the rest.
    pub fn update_without_frame(&mut self, now: MonotonicTime) -> &TrackSet {
        self.tracks.time = now;
        let tracks = &mut self.tracks.tracks;
        tracks.iter_mut().for_each(|track| track.record_signal_loss(now));
        tracks.retain(|track| !track.is_expired(now, self.frame_size));
        self.clear_history();
        &self.tracks
    }

    /// Replaces `boxes` with the visible tracks, extrapolated to `time`.
    pub fn predict_boxes(&self, time: MonotonicTime, boxes: &mut Vec<TrackedBox>) {
        boxes.clear();
        boxes.extend(
            self.tracks.iter().filter_map(|it| it.predict_visible_box(time, self.frame_size)),
        );
    }

    /// Removes all tracks. Their ids are not reused.
    pub fn clear(&mut self) {
        self.tracks.tracks.clear();
        self.clear_history();
    }

    fn clear_history(&mut self) {
        self.tracks.hidden.clear();
        self.scene.clear();
        self.settle_time = MonotonicTime::default();
    }

    /// A stationary object under a new mask gets no detections, but its pixels would keep its track.
    fn remove_masked_tracks(&mut self, frame: &Frame) {
        let (handle, regions) = &mut self.regions;
        if handle.refresh_regions(regions) {
            self.tracks.tracks.retain(|track| {
                let position = get_bottom_center(&track.bounds(), frame.width(), frame.height());
                let mut masks = regions.ignore_masks.values().chain(regions.privacy_masks.values());
                !masks.any(|mask| mask.contains(position))
            });
        }
    }

    /// Rescales the tracks if the source reconnects with another resolution.
    fn update_frame_size(&mut self, frame: &Frame) {
        let size = (frame.width(), frame.height());
        let (width, height) = std::mem::replace(&mut self.frame_size, size);
        if (width, height) != size {
            let scale = [size.0 as f32 / width as f32, size.1 as f32 / height as f32];
            self.tracks.tracks.iter_mut().for_each(|track| track.rescale(scale));
            self.clear_history();
        }
    }
}

/// Whether `bounds` touches the border of `frame`, and so may contain only part of its object.
pub(crate) fn is_truncated(bounds: &ImageBox, frame: &Frame) -> bool {
    list_truncated_edges(bounds, frame).contains(&true)
}

/// Returns whether the left, top, right and bottom of `bounds` are at the border of `frame`.
fn list_truncated_edges(bounds: &ImageBox, frame: &Frame) -> [bool; 4] {
    let ImageBox { left, top, right, bottom } = *bounds;
    let distances = [left, top, frame.width() as f32 - right, frame.height() as f32 - bottom];
    distances.map(|distance| distance < 1.0 + 0.02 * bounds.get_size())
}

/// Returns the box of a frame of `width` by `height`.
pub(crate) fn get_frame_box((width, height): (usize, usize)) -> ImageBox {
    ImageBox::from_edges([0.0, 0.0, width as f32, height as f32])
}

fn get_center(bounds: &ImageBox) -> [f32; 2] {
    [(bounds.left + bounds.right) / 2.0, (bounds.top + bounds.bottom) / 2.0]
}

/// Multiplies `bounds` by the horizontal factor `x` and the vertical factor `y`.
fn scale_box(bounds: &ImageBox, [x, y]: [f32; 2]) -> ImageBox {
    ImageBox::from_edges([bounds.left * x, bounds.top * y, bounds.right * x, bounds.bottom * y])
}

/// Returns the center of the bottom edge of `bounds`, clamped to just inside the frame so that a
/// polygon that extends to the border contains it.
pub(crate) fn get_bottom_center(bounds: &ImageBox, width: usize, height: usize) -> NormalizedPoint {
    let normalize = |pixel: f32, length: usize| (pixel / length as f32).clamp(0.001, 0.999);
    let x = normalize((bounds.left + bounds.right) / 2.0, width);
    NormalizedPoint { x, y: normalize(bounds.bottom, height) }
}
