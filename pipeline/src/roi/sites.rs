//! Positions at which motion has lasted without a detection, as of a half-hidden object.

use std::time::Duration;

use super::RoiFeedback;
use crate::geometry::{BoxExt, ImageBox};
use crate::time::MonotonicTime;

const MAX_SITE_COUNT: usize = 16;
/// After this many seconds of motion, a site is also examined while the motion pauses.
const MIN_MOTION_SECONDS: f32 = 0.45;
/// The longest such pause.
const MAX_PAUSE: Duration = Duration::from_millis(750);
/// Motion continues that of a site if this fraction of either lies within the other.
const MIN_OVERLAP: f32 = 0.5;

#[derive(Clone, Copy, Debug)]
struct Site {
    bounds: ImageBox,
    start: MonotonicTime,
    last_motion: MonotonicTime,
}

impl Site {
    fn get_motion_seconds(&self) -> f32 {
        (self.last_motion - self.start).as_secs_f32()
    }
}

/// The sites of one camera.
#[derive(Debug)]
pub struct MotionSites(Vec<Site>);

impl MotionSites {
    pub fn new() -> Self {
        Self(Vec::with_capacity(MAX_SITE_COUNT))
    }

    /// Adds the `regions` of persistent motion at `now`, and forgets sites that a track explains.
    pub fn update_sites(
        &mut self,
        now: MonotonicTime,
        regions: impl Iterator<Item = ImageBox>,
        feedback: &RoiFeedback,
    ) {
        self.0.retain(|it| now - it.last_motion <= MAX_PAUSE && !feedback.is_tracked(&it.bounds));
        for bounds in regions {
            let is_continued = |site: &&mut Site| {
                bounds.compute_fraction_within(&site.bounds) > MIN_OVERLAP
                    || site.bounds.compute_fraction_within(&bounds) > MIN_OVERLAP
            };
            if let Some(site) = self.0.iter_mut().find(is_continued) {
                site.last_motion = now;
                // The motion shrinks as the object slows down, but the object does not.
                if bounds.unite(&site.bounds) != site.bounds {
                    site.bounds = bounds;
                }
            } else if self.0.len() < MAX_SITE_COUNT {
                self.0.push(Site { bounds, start: now, last_motion: now });
            }
        }
    }

    /// Returns for how long the motion at `bounds` has lasted.
    pub fn get_motion_seconds(&self, bounds: &ImageBox) -> f32 {
        let contains = |it: &&Site| bounds.compute_fraction_within(&it.bounds) > MIN_OVERLAP;
        self.0.iter().filter(contains).map(Site::get_motion_seconds).fold(0.0, f32::max)
    }

    /// Returns the bounds of the sites whose motion has paused at `now`.
    pub fn get_paused_sites(&self, now: MonotonicTime) -> impl Iterator<Item = ImageBox> {
        let has_lasted = |it: &Site| it.get_motion_seconds() >= MIN_MOTION_SECONDS;
        self.0.iter().filter(move |it| it.last_motion < now && has_lasted(it)).map(|it| it.bounds)
    }
}
