//! The parts of a frame that the detector examined.

use crate::geometry::{BoxExt, ImageBox};

/// Where an object would have been detected. A track elsewhere was not missed.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// Each area, with the minimum object size in frame pixels.
    areas: Vec<(ImageBox, f32)>,
}

impl Coverage {
    /// An area that contains every box.
    pub const UNBOUNDED: ImageBox =
        ImageBox { left: f32::MIN, top: f32::MIN, right: f32::MAX, bottom: f32::MAX };

    /// Covers every object, whatever its position and size.
    pub fn create_complete() -> Self {
        Self { areas: vec![(Self::UNBOUNDED, 0.0)] }
    }

    /// Covers nothing.
    pub fn clear(&mut self) {
        self.areas.clear();
    }

    /// Makes room for `area_count` more areas.
    pub fn reserve(&mut self, area_count: usize) {
        self.areas.reserve(area_count);
    }

    /// Covers the objects within `bounds` that have at least `min_size`.
    pub fn add_area(&mut self, bounds: ImageBox, min_size: f32) {
        self.areas.push((bounds, min_size));
    }

    /// Whether an object at `bounds` would have been detected.
    pub fn covers(&self, bounds: &ImageBox) -> bool {
        self.areas.iter().any(|(area, min_size)| {
            bounds.get_size() >= *min_size && bounds.compute_fraction_within(area) > 0.99
        })
    }
}
