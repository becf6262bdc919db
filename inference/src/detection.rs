//! Boxes and detections.

/// A box in the pixel coordinates of the input tensor, padding included. It may exceed the tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "the field names are self-explanatory")]
pub struct ModelBox {
    pub left: f32,
    pub top: f32,
    pub right: f32,
    pub bottom: f32,
}

/// A box in the pixel coordinates of the source image.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "the field names are self-explanatory")]
pub struct ImageBox {
    pub left: f32,
    pub top: f32,
    pub right: f32,
    pub bottom: f32,
}

impl ImageBox {
    /// In pixels.
    pub fn width(&self) -> f32 {
        self.right - self.left
    }

    /// In pixels.
    pub fn height(&self) -> f32 {
        self.bottom - self.top
    }

    /// In square pixels.
    pub fn area(&self) -> f32 {
        self.width() * self.height()
    }

    /// Left, top, right, bottom.
    pub fn edges(&self) -> [f32; 4] {
        [self.left, self.top, self.right, self.bottom]
    }

    /// The area that both boxes cover.
    pub fn compute_intersection(&self, other: &Self) -> f32 {
        let width = self.right.min(other.right) - self.left.max(other.left);
        let height = self.bottom.min(other.bottom) - self.top.max(other.top);
        width.max(0.0) * height.max(0.0)
    }

    /// Intersection over union, or 0 for disjoint boxes.
    pub fn compute_iou(&self, other: &Self) -> f32 {
        let shared = self.compute_intersection(other);
        if shared > 0.0 { shared / (self.area() + other.area() - shared) } else { 0.0 }
    }
}

impl ModelBox {
    /// Intersection over union, or 0 for disjoint boxes.
    pub fn compute_iou(&self, other: &Self) -> f32 {
        let convert = |&Self { left, top, right, bottom }| ImageBox { left, top, right, bottom };
        convert(self).compute_iou(&convert(other))
    }
}

/// One object in one image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detection {
    /// An index into [`Model::names`](crate::model::Model::names).
    pub class: usize,
    /// From 0 to 1.
    pub score: f32,
    /// The bounding box.
    pub bounds: ModelBox,
}
