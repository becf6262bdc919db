//! Arithmetic on boxes.

use super::{ImageBox, Rect};

/// Operations that derive one box from another.
pub trait BoxExt {
    /// Returns the box that has `edges`: left, top, right, bottom.
    fn from_edges(edges: [f32; 4]) -> Self;
    /// Returns the box that covers the pixels of `rect`.
    fn from_rect(rect: Rect) -> Self;
    /// Returns the geometric mean of the width and height, at least 1.
    fn get_size(&self) -> f32;
    /// Returns the box with `margin` added on every side.
    fn expand(&self, margin: f32) -> Self;
    /// Returns the box moved by `offset`, horizontal and vertical.
    fn translate(&self, offset: [f32; 2]) -> Self;
    /// Returns the smallest box that contains both.
    fn unite(&self, other: &Self) -> Self;
    /// Returns the box with each edge limited to `limit`. It has no area if it lies outside.
    fn clamp_to(&self, limit: &Self) -> Self;
    /// Returns the fraction of the area that lies within `other`.
    fn compute_fraction_within(&self, other: &Self) -> f32;
}

impl BoxExt for ImageBox {
    fn from_edges([left, top, right, bottom]: [f32; 4]) -> Self {
        Self { left, top, right, bottom }
    }

    fn from_rect(Rect { left, top, width, height }: Rect) -> Self {
        Self::from_edges([left, top, left + width, top + height].map(|edge| edge as f32))
    }

    fn get_size(&self) -> f32 {
        self.area().sqrt().max(1.0)
    }

    fn expand(&self, margin: f32) -> Self {
        let Self { left, top, right, bottom } = *self;
        Self::from_edges([left - margin, top - margin, right + margin, bottom + margin])
    }

    fn translate(&self, [x, y]: [f32; 2]) -> Self {
        Self::from_edges([self.left + x, self.top + y, self.right + x, self.bottom + y])
    }

    fn unite(&self, other: &Self) -> Self {
        let (left, top) = (self.left.min(other.left), self.top.min(other.top));
        Self::from_edges([left, top, self.right.max(other.right), self.bottom.max(other.bottom)])
    }

    fn clamp_to(&self, limit: &Self) -> Self {
        let [left, right] = [self.left, self.right].map(|x| x.clamp(limit.left, limit.right));
        let [top, bottom] = [self.top, self.bottom].map(|y| y.clamp(limit.top, limit.bottom));
        Self { left, top, right, bottom }
    }

    fn compute_fraction_within(&self, other: &Self) -> f32 {
        self.compute_intersection(other) / self.area().max(f32::MIN_POSITIVE)
    }
}
