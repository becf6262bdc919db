//! What the scene looked like a few seconds ago, and the motion in it that no track explains.

use std::cell::LazyCell;
use std::time::Duration;

use super::anchor::get_context_box;
use super::patch::{LumaPatch, Part};
use super::{Track, scale_box};
use crate::frame::{Frame, Plane};
use crate::geometry::{BoxExt, ImageBox};
use crate::motion::MotionMap;
use crate::time::MonotonicTime;

/// The interval between thumbnails.
const THUMBNAIL_INTERVAL: Duration = Duration::from_secs(2);
/// The most pixels on the longer side of a thumbnail.
const THUMBNAIL_SIDE: usize = 480;
/// Motion that pauses for longer has ended.
const MAX_MOTION_GAP: Duration = Duration::from_millis(400);
/// Motion must last this long to be an object's.
const MIN_MOTION_DURATION: Duration = Duration::from_millis(300);
/// An edge of it must also travel this far, in multiples of its size.
const MIN_MOTION_TRAVEL: f32 = 0.5;
/// The scene behind it must be steady: at most this fraction changed between the thumbnails.
const MAX_UNSTEADY_FRACTION: f32 = 0.5;
/// The correlation above which its surroundings are in place.
const MIN_CONTEXT_CORRELATION: f32 = 0.5;
/// The seconds for which it must hide the scene.
const MIN_HIDING_TIME: f32 = 0.15;
/// Only this many motion regions are followed.
const MAX_TRAIL_COUNT: usize = 32;

/// The two latest thumbnails, and the motion regions that are being followed.
#[derive(Debug, Default)]
pub struct SceneHistory {
    /// The older one first.
    thumbnails: [Thumbnail; 2],
    trails: Vec<MotionTrail>,
    last_time: MonotonicTime,
}

/// A frame's luma at a low resolution.
#[derive(Debug, Default)]
struct Thumbnail {
    /// `None` while it is empty.
    time: Option<MonotonicTime>,
    pixels: Vec<u8>,
    size: [usize; 2],
    /// Frame pixels for each of its own.
    step: usize,
    /// The boxes of the tracks in that frame.
    boxes: Vec<ImageBox>,
}

/// A motion region over several frames.
#[derive(Clone, Copy, Debug)]
struct MotionTrail {
    first: (MonotonicTime, ImageBox),
    last: (MonotonicTime, ImageBox),
    /// The seconds for which it has hidden the scene.
    hiding_time: f32,
    has_traveled: bool,
}

impl SceneHistory {
    /// Forgets all frames.
    pub fn clear(&mut self) {
        self.thumbnails.iter_mut().for_each(|thumbnail| thumbnail.time = None);
        self.trails.clear();
    }

    /// Takes a thumbnail of `frame` if one is due.
    pub fn record_frame(&mut self, frame: &Frame, tracks: &[Track]) {
        if self.thumbnails[1].time.is_none_or(|it| frame.metadata.time - it >= THUMBNAIL_INTERVAL) {
            self.thumbnails.swap(0, 1);
            self.thumbnails[1].load_frame(frame, tracks);
        }
    }

    /// Whether the object at `bounds` was absent from a thumbnail before `first_seen`, and not
    /// hidden behind another.
    pub fn has_arrived(&self, bounds: &ImageBox, first_seen: MonotonicTime, frame: &Frame) -> bool {
        let patch = LazyCell::new(|| LumaPatch::from_box(bounds, frame.planes()[0]));
        self.thumbnails.iter().any(|thumbnail| {
            thumbnail.time.is_some_and(|time| time < first_seen)
                && thumbnail.boxes.iter().all(|it| bounds.compute_fraction_within(it) < 0.3)
                && patch.adds_object_to(&thumbnail.sample_patch(bounds))
        })
    }

    /// Follows the regions of `motion`, and returns the start of the earliest that is an object's:
    /// it travels, which foliage and rain do not, and replaces the scene, which light does not.
    pub fn follow_motion(&mut self, motion: &MotionMap, frame: &Frame) -> Option<MonotonicTime> {
        let now = frame.metadata.time;
        let Self { thumbnails, trails, last_time } = self;
        trails.reserve(MAX_TRAIL_COUNT - trails.len());
        let interval = now - std::mem::replace(last_time, now);
        trails.retain(|trail| now - trail.last.0 <= MAX_MOTION_GAP + interval);
        for region in motion.regions().iter().filter(|region| region.is_coherent) {
            let (bounds, size) = (region.bounds, region.bounds.get_size());
            let is_near = |it: &&mut MotionTrail| {
                let reach = size * (0.25 + 3.0 * (now - it.last.0).as_secs_f32());
                it.last.1.expand(reach).compute_intersection(&bounds) > 0.0
            };
            let Some(trail) = trails.iter_mut().find(is_near) else {
                let trail = MotionTrail {
                    first: (now, bounds),
                    last: (now, bounds),
                    hiding_time: 0.0,
                    has_traveled: false,
                };
                trails.extend((trails.len() < MAX_TRAIL_COUNT).then_some(trail));
                continue;
            };
            // The largest region comes first.
            if trail.last.0 == now {
                continue;
            }
            trail.last = (now, bounds);
            let (first_time, first_bounds) = trail.first;
            let min_travel = MIN_MOTION_TRAVEL * size.min(first_bounds.get_size());
            let mut shifts =
                bounds.edges().into_iter().zip(first_bounds.edges()).map(|(a, b)| (a - b).abs());
            trail.has_traveled |=
                now - first_time >= MIN_MOTION_DURATION && shifts.any(|it| it >= min_travel);
            if trail.hiding_time < MIN_HIDING_TIME && hides_scene(thumbnails, &bounds, frame) {
                trail.hiding_time += interval.as_secs_f32();
            }
        }
        trails
            .iter()
            .filter(|it| it.has_traveled && it.hiding_time >= MIN_HIDING_TIME && it.last.0 == now)
            .map(|it| it.first.0)
            .min()
    }
}

/// Whether `bounds` was steady in the `thumbnails`, unlike foliage, and has other details in `frame`
/// while its surroundings are in place, unlike after a camera movement.
fn hides_scene(thumbnails: &[Thumbnail; 2], bounds: &ImageBox, frame: &Frame) -> bool {
    if thumbnails[0].time.is_none() {
        return false;
    }
    let [older, newer] = thumbnails.each_ref().map(|it| it.sample_patch(bounds));
    let patch = LumaPatch::from_box(bounds, frame.planes()[0]);
    let context_box = get_context_box(bounds, frame);
    let context = LumaPatch::from_box(&context_box, frame.planes()[0]);
    let is_hidden =
        |earlier: &LumaPatch| patch.has_other_content(earlier) && patch.has_other_details(earlier);
    let is_in_place = context.has_uniform_border()
        || context.compute_correlation(&thumbnails[1].sample_patch(&context_box), Part::Border)
            > MIN_CONTEXT_CORRELATION;
    let was_steady = older.compute_changed_fraction(&newer, Part::Inside) < MAX_UNSTEADY_FRACTION;
    was_steady
        && is_in_place
        && is_hidden(&older)
        && is_hidden(&newer)
        && !patch.adds_glare_to(&newer)
}

impl Thumbnail {
    fn load_frame(&mut self, frame: &Frame, tracks: &[Track]) {
        let (luma, step) =
            (frame.planes()[0], frame.width().max(frame.height()).div_ceil(THUMBNAIL_SIDE));
        (self.time, self.step) = (Some(frame.metadata.time), step);
        self.size = [luma.width, luma.height].map(|length| length.div_ceil(step));
        self.pixels.clear();
        for y in (0..luma.height).step_by(step) {
            let row = luma.row((y + step / 2).min(luma.height - 1));
            self.pixels.extend(row.chunks(step).map(|pixels| pixels[pixels.len() / 2]));
        }
        self.boxes.clear();
        self.boxes.extend(tracks.iter().filter(|track| track.is_present()).map(Track::bounds));
    }

    fn sample_patch(&self, bounds: &ImageBox) -> LumaPatch {
        let [width, height] = self.size;
        let luma = Plane { data: &self.pixels, stride: width, width, height };
        LumaPatch::from_box(&scale_box(bounds, [1.0 / self.step as f32; 2]), luma)
    }
}
