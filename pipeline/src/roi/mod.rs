//! ROI packing: the detector runs on an atlas of regions of interest, around tracks and new motion,
//! each cropped from the full-resolution frame at its own scale.

mod feedback;
mod history;
mod layout;
mod packing;
mod planner;
mod probes;
mod sites;
mod sizes;
#[cfg(test)]
mod tests;

pub use feedback::RoiFeedback;
pub use layout::AtlasLayout;
use pisight_inference::InputSize;
pub use planner::RoiPlanner;
pub use sizes::{TensorSize, list_tensor_sizes};

use crate::frame::FrameMetadata;
use crate::geometry::{BoxExt, ImageBox};
use crate::time::MonotonicTime;

/// Only this many ROIs are considered, by priority.
const MAX_ROI_COUNT: usize = 64;
/// The size in tensor pixels below which the detector cannot be relied on to find an object.
const MIN_DETECTABLE_SIZE: f32 = 28.0;
/// From this scale on, a larger one would reveal no more.
const FULL_RESOLUTION_SCALE: f32 = 0.8;

/// Returns the seconds from `time` to the frame that has `metadata`, plus half an interval, so that
/// periodic work is due in the nearest frame.
fn get_age(metadata: &FrameMetadata, time: MonotonicTime) -> f32 {
    (metadata.time + metadata.interval / 2 - time).as_secs_f32()
}

/// Returns the largest scale at which `bounds` fits a tensor of `size`.
fn compute_fit_scale(bounds: &ImageBox, size: InputSize) -> f32 {
    (size.width() as f32 / bounds.width()).min(size.height() as f32 / bounds.height())
}

/// A part of the frame to detect in.
#[derive(Clone, Copy, Debug)]
struct Roi {
    bounds: ImageBox,
    /// Tensor pixels per frame pixel.
    scale: f32,
    /// The scale of a full frame that would serve instead.
    min_scale: f32,
    /// From 1 it is due. Below that it only fills spare space.
    priority: f32,
}

impl Roi {
    /// Limits it to `region`, of which it keeps 32 tensor pixels even if it lies outside, and its
    /// scale to what fits a tensor of `size`.
    fn clamp_to(self, region: &ImageBox, size: InputSize) -> Self {
        let inset = (32.0 / self.scale).min(region.width().min(region.height()) / 2.0);
        let nearest = self.bounds.clamp_to(&region.expand(-inset));
        let bounds = self.bounds.unite(&nearest).clamp_to(region);
        Self { scale: self.scale.min(compute_fit_scale(&bounds, size)), bounds, ..self }
    }

    fn is_due(&self) -> bool {
        self.priority >= 1.0
    }

    /// In tensor pixels.
    fn get_area(&self) -> f32 {
        self.bounds.area() * self.scale.powi(2)
    }

    fn unite(&self, other: &Self) -> Self {
        Self {
            bounds: self.bounds.unite(&other.bounds),
            scale: self.scale.max(other.scale),
            min_scale: self.min_scale.max(other.min_scale),
            priority: self.priority.max(other.priority),
        }
    }
}
