//! What to draw on one image.

use crate::color::Rgb;

/// Everything that is drawn, in the image's pixels. Positions may lie outside the image.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scene<'a> {
    /// Trails, zones and lines, below all else.
    pub strokes: &'a [Stroke],
    /// Thin, unlabeled rectangles: left, top, right and bottom.
    pub outlines: &'a [[f32; 4]],
    /// Earlier ones choose the positions of their labels first.
    pub boxes: &'a [LabeledBox],
    /// The names of zones and lines.
    pub tags: &'a [Tag],
    /// A bar along the top edge, unless it is empty.
    pub panel: Option<&'a Panel>,
    /// Each is wrapped to the image's width. Those with the same position are stacked.
    pub captions: &'a [(CaptionPosition, &'a str)],
}

/// A straight line with round ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stroke {
    /// The x and y of each end.
    pub ends: [[f32; 2]; 2],
    /// Its color.
    pub color: Rgb,
    /// From 0 to 1.
    pub opacity: f32,
}

/// A detection to draw.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LabeledBox {
    /// Identifies the object from image to image, so that its label keeps its position.
    pub id: Option<u64>,
    /// An index into the overlay's names.
    pub class: usize,
    /// From 0 to 1. Without it the label has only the name.
    pub score: Option<f32>,
    /// Of the box and its label.
    pub color: Rgb,
    /// Left, top, right and bottom.
    pub edges: [f32; 4],
}

/// Text beside a point.
#[derive(Clone, Debug, PartialEq)]
pub struct Tag {
    /// One line.
    pub text: String,
    /// The x and y of the point.
    pub position: [f32; 2],
}

/// Statistics in a row. Those that do not fit are left out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Panel {
    /// From the left edge inward.
    pub left: Vec<PanelCell>,
    /// From the right edge inward. They precede all but the first of `left`.
    pub right: Vec<PanelCell>,
}

/// A figure in large letters, above its meaning.
#[derive(Clone, Debug, PartialEq)]
pub struct PanelCell {
    /// The figure.
    pub value: String,
    /// Its meaning.
    pub caption: String,
}

/// The position of a caption.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptionPosition {
    /// The top left corner.
    Top,
    /// The middle of the image, in large letters.
    Center,
    /// The middle of the bottom edge.
    Bottom,
}
