//! The classes, zones, lines and masks that determine events.

use crate::geometry::Detection;
use crate::labels::get_group;
use crate::regions::RegionHandle;
use crate::track::{Tracker, get_bottom_center};

/// Which objects are tracked, and which of them raise events.
#[derive(Clone, Debug, Default)]
pub struct EventRules {
    /// One for each of the model's classes.
    pub classes: Vec<ClassRule>,
    /// The zones, lines and masks.
    pub regions: RegionHandle,
    /// Whether an event starts only once its object is in a zone.
    pub require_zone: bool,
}

/// The thresholds of one class.
#[derive(Clone, Debug)]
pub struct ClassRule {
    /// The class's name.
    pub label: String,
    /// The minimum score at which an object is tracked and drawn.
    pub confidence: f32,
    /// The minimum smoothed score that raises an event; `None` if the class raises none.
    pub event_confidence: Option<f32>,
    /// The minimum length of a box's longer side, as a fraction of the frame height.
    pub min_size: f32,
}

impl EventRules {
    /// Creates a tracker with each class's `confidence` as its threshold.
    pub fn create_tracker(&self) -> Tracker {
        Tracker::new(self.classes.iter().map(|class| class.confidence).collect())
            .with_groups(self.classes.iter().map(|class| get_group(&class.label)))
            .with_masks(self.regions.clone())
    }

    /// Whether `detection` reaches its class's `confidence`.
    pub fn accepts_score(&self, detection: &Detection) -> bool {
        detection.score >= self.classes[detection.class].confidence
    }

    /// Whether `detection` reaches `min_size` and is outside the ignore masks, in a frame of
    /// `width` by `height`.
    pub fn accepts_geometry(&self, detection: &Detection, width: usize, height: usize) -> bool {
        let Detection { class, bounds, .. } = detection;
        let bottom_center = get_bottom_center(bounds, width, height);
        bounds.width().max(bounds.height()) >= self.classes[*class].min_size * height as f32
            && !self
                .regions
                .get_regions()
                .ignore_masks
                .values()
                .any(|mask| mask.contains(bottom_center))
    }
}
