//! Boxes, polygons and crops in a frame.

mod boxes;
mod crop;
mod polygon;

pub use boxes::BoxExt;
pub use crop::{Crop, CropOutOfBoundsError};
pub use pisight_inference::{ImageBox, Rect};
pub use polygon::{LineSegment, NormalizedPoint, Polygon, ShapeError};

/// One object that was detected in one frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detection {
    /// An index into the model's names.
    pub class: usize,
    /// From 0 to 1.
    pub score: f32,
    /// Inside the frame.
    pub bounds: ImageBox,
}

impl Detection {
    /// Left, top, right and bottom to a tenth of a pixel, as JSON output has them.
    pub fn round_edges(&self) -> [f32; 4] {
        self.bounds.edges().map(|edge| (edge * 10.0).round() / 10.0)
    }
}

/// A box that the outputs draw.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TrackedBox {
    /// The track id, or `None` for an untracked detection.
    pub id: Option<u64>,
    /// An index into the model's names.
    pub class: usize,
    /// From 0 to 1.
    pub score: f32,
    /// The object's box at the frame's time.
    pub bounds: ImageBox,
}

impl From<Detection> for TrackedBox {
    fn from(Detection { class, score, bounds }: Detection) -> Self {
        Self { id: None, class, score, bounds }
    }
}
