//! Resizes an image into the input tensor in one pass, as YOLO's training does: bilinear, with no
//! anti-aliasing.

#[cfg(target_arch = "aarch64")]
mod neon;
mod resample;
#[cfg(test)]
mod tests;

use half::f16;

use self::resample::RowResampler;
use crate::detection::{ImageBox, ModelBox};
use crate::image::{ImageView, Rect};
use crate::tensor::{InputSize, InputTensor};

/// The gray that YOLO's training pads images with.
pub const PADDING: f16 = f16::from_f32_const(114.0 / 255.0);

/// Resizes and color-converts images. Its buffers are reused, so it allocates only to grow.
#[derive(Debug, Default)]
pub struct Resampler {
    rows: RowResampler,
}

/// The mapping between a rectangle of an image and a rectangle of the input tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RoiTransform {
    horizontal: AxisTransform,
    vertical: AxisTransform,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct AxisTransform {
    source_start: usize,
    source_length: usize,
    destination_start: usize,
    destination_length: usize,
    /// Tensor pixels per image pixel.
    scale: f32,
}

impl Resampler {
    /// Resizes `source` of `image` to `destination` of `tensor`, and writes nothing else. For YUV,
    /// `source` should start at even coordinates, as for [`ImageView::crop`].
    ///
    /// # Panics
    /// If either rectangle is empty or out of bounds.
    pub fn resize_into(
        &mut self,
        image: ImageView,
        source: Rect,
        tensor: &mut InputTensor,
        destination: Rect,
    ) -> RoiTransform {
        let size = tensor.size();
        assert!(source.is_within(image.width(), image.height()), "invalid source {source:?}");
        assert!(
            destination.is_within(size.width(), size.height()),
            "invalid destination {destination:?}"
        );
        let (image, transform) = (image.crop(source), RoiTransform::new(source, destination));
        self.rows.prepare_columns(&image, transform.horizontal);
        let rows = tensor.rows_mut().skip(destination.top).take(destination.height);
        for (y, row) in rows.enumerate() {
            let pixels = row[destination.left..][..destination.width].as_flattened_mut();
            self.rows.resample_row(&image, transform.vertical.get_source_center(y), pixels);
        }
        transform
    }

    /// Overwrites `tensor` with `image`, scaled to fit, centered and surrounded by [`PADDING`].
    ///
    /// # Panics
    /// If `image` is empty.
    pub fn letterbox_into(&mut self, image: ImageView, tensor: &mut InputTensor) -> RoiTransform {
        let source = Rect { left: 0, top: 0, width: image.width(), height: image.height() };
        let (destination, scale) = compute_letterbox(source, tensor.size());
        let Rect { left, top, width, height } = destination;
        for (y, row) in tensor.rows_mut().enumerate() {
            let content_width = if (top..top + height).contains(&y) { width } else { 0 };
            row[..left].as_flattened_mut().fill(PADDING);
            row[left + content_width..].as_flattened_mut().fill(PADDING);
        }
        let mut transform = self.resize_into(image, source, tensor, destination);
        // As in Ultralytics, boxes map by the scale before rounding to whole pixels.
        (transform.horizontal.scale, transform.vertical.scale) = (scale, scale);
        transform
    }
}

/// The largest centered rectangle of `size` with the aspect ratio of `source`, and its scale.
fn compute_letterbox(source: Rect, size: InputSize) -> (Rect, f32) {
    let scale = f64::min(
        size.width() as f64 / source.width as f64,
        size.height() as f64 / source.height as f64,
    );
    let [width, height] = [(source.width, size.width()), (source.height, size.height())]
        .map(|(length, max)| ((length as f64 * scale).round_ties_even() as usize).clamp(1, max));
    let (left, top) = ((size.width() - width) / 2, (size.height() - height) / 2);
    (Rect { left, top, width, height }, scale as f32)
}

impl RoiTransform {
    fn new(source: Rect, destination: Rect) -> Self {
        let create_axis = |source_start, source_length, destination_start, destination_length| {
            let scale = destination_length as f32 / source_length as f32;
            AxisTransform {
                source_start,
                source_length,
                destination_start,
                destination_length,
                scale,
            }
        };
        Self {
            horizontal: create_axis(source.left, source.width, destination.left, destination.width),
            vertical: create_axis(source.top, source.height, destination.top, destination.height),
        }
    }

    /// Maps `bounds` to tensor coordinates.
    pub fn map_to_model(&self, bounds: ImageBox) -> ModelBox {
        let [left, right] = [bounds.left, bounds.right].map(|x| self.horizontal.map_to_model(x));
        let [top, bottom] = [bounds.top, bounds.bottom].map(|y| self.vertical.map_to_model(y));
        ModelBox { left, top, right, bottom }
    }

    /// Maps `bounds` to image coordinates, clamped to the source rectangle.
    pub fn map_to_image(&self, bounds: ModelBox) -> ImageBox {
        let [left, right] = [bounds.left, bounds.right].map(|x| self.horizontal.map_to_image(x));
        let [top, bottom] = [bounds.top, bounds.bottom].map(|y| self.vertical.map_to_image(y));
        ImageBox { left, top, right, bottom }
    }
}

impl AxisTransform {
    fn map_to_model(self, position: f32) -> f32 {
        self.destination_start as f32 + (position - self.source_start as f32) * self.scale
    }

    fn map_to_image(self, position: f32) -> f32 {
        let offset = (position - self.destination_start as f32) / self.scale;
        self.source_start as f32 + offset.clamp(0.0, self.source_length as f32)
    }

    /// The center of destination pixel `index`, in pixels from the source rectangle's edge.
    fn get_source_center(self, index: usize) -> f64 {
        (index as f64 + 0.5) * self.source_length as f64 / self.destination_length as f64
    }
}
