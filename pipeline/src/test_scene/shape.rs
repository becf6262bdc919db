//! The only drawing primitive: a dilated, anti-aliased convex polygon.

use pisight_overlay::{PixelEncoding, Rgb};

use crate::frame::{ColorRange, Frame, PlaneMut};
use crate::geometry::ImageBox;

pub type Point = [f32; 2];

/// Everything within `radius` of a point, a line or a convex polygon. In pixels.
#[derive(Clone, Copy, Debug)]
pub struct Shape<'a> {
    vertices: &'a [Point],
    radius: f32,
    color: Rgb,
}

/// Transforms shapes from sprite coordinates, where y points up, and passes them to `sink`.
pub struct DrawContext<'a> {
    pub origin: Point,
    /// Pixels per unit. A negative x scale mirrors the sprite.
    pub scale: Point,
    pub sink: &'a mut dyn FnMut(Shape),
}

impl DrawContext<'_> {
    pub fn draw_shape<const N: usize>(&mut self, vertices: [Point; N], radius: f32, color: Rgb) {
        let ([left, top], [x_scale, y_scale]) = (self.origin, self.scale);
        let vertices = &vertices.map(|[x, y]| [left + x * x_scale, top - y * y_scale]);
        (self.sink)(Shape { vertices, radius: radius * y_scale, color });
    }

    pub fn draw_rectangle(&mut self, [x0, y0]: Point, [x1, y1]: Point, radius: f32, color: Rgb) {
        self.draw_shape([[x0, y0], [x1, y0], [x1, y1], [x0, y1]], radius, color);
    }
}

/// Encodes `color` in the colorimetry of `frame`.
pub fn encode_color(frame: &Frame, color: Rgb) -> [u8; 3] {
    let weights = frame.colorimetry.matrix.get_luma_weights();
    PixelEncoding::Yuv420 { weights, full_range: frame.colorimetry.range == ColorRange::Full }
        .encode(color)
}

impl Shape<'_> {
    pub fn bounds(&self) -> ImageBox {
        let get_coordinates = |axis: usize| self.vertices.iter().map(move |vertex| vertex[axis]);
        ImageBox {
            left: get_coordinates(0).fold(f32::MAX, f32::min) - self.radius,
            top: get_coordinates(1).fold(f32::MAX, f32::min) - self.radius,
            right: get_coordinates(0).fold(f32::MIN, f32::max) + self.radius,
            bottom: get_coordinates(1).fold(f32::MIN, f32::max) + self.radius,
        }
    }

    pub fn paint(&self, frame: &mut Frame) {
        let [y_value, u_value, v_value] = encode_color(frame, self.color);
        let [y, u, v] = frame.planes_mut();
        self.paint_planes([(y, y_value)], 1.0);
        self.paint_planes([(u, u_value), (v, v_value)], 2.0);
    }

    /// Paints planes whose samples are `pitch` pixels apart.
    fn paint_planes<const N: usize>(&self, mut planes: [(PlaneMut, u8); N], pitch: f32) {
        let [left, top, right, bottom] = self.bounds().edges().map(|edge| edge / pitch);
        let end = (right.ceil() as usize).min(planes[0].0.width);
        for y in top as usize..(bottom.ceil() as usize).min(planes[0].0.height) {
            let mut x = left as usize;
            while x < end {
                let center = [x, y].map(|index| (index as f32 + 0.5) * pitch);
                let distance = self.compute_distance(center) / pitch;
                // Samples nearer than the outline are all inside it, or all outside.
                let run = ((distance.abs() + 0.5) as usize).clamp(1, end - x);
                let coverage = (0.5 - distance).clamp(0.0, 1.0);
                for (plane, value) in &mut planes {
                    let samples = &mut plane.row_mut(y)[x..x + run];
                    if coverage == 1.0 {
                        samples.fill(*value);
                    } else if coverage > 0.0 {
                        let old = f32::from(samples[0]);
                        samples[0] = (old + (f32::from(*value) - old) * coverage + 0.5) as u8;
                    }
                }
                x += run;
            }
        }
    }

    /// Returns the signed distance from the outline, which is negative inside.
    fn compute_distance(&self, [x, y]: Point) -> f32 {
        let (mut min_squared, mut left_edge_count) = (f32::MAX, 0);
        let mut from = self.vertices[self.vertices.len() - 1];
        for &to in self.vertices {
            let (edge, offset) = ([to[0] - from[0], to[1] - from[1]], [x - from[0], y - from[1]]);
            let length_squared = (edge[0] * edge[0] + edge[1] * edge[1]).max(f32::EPSILON);
            let projection =
                ((edge[0] * offset[0] + edge[1] * offset[1]) / length_squared).clamp(0.0, 1.0);
            let gap = [offset[0] - projection * edge[0], offset[1] - projection * edge[1]];
            min_squared = min_squared.min(gap[0] * gap[0] + gap[1] * gap[1]);
            left_edge_count += usize::from(edge[0] * offset[1] > edge[1] * offset[0]);
            from = to;
        }
        let is_inside = self.vertices.len() > 2
            && (left_edge_count == 0 || left_edge_count == self.vertices.len());
        (if is_inside { -min_squared.sqrt() } else { min_squared.sqrt() }) - self.radius
    }
}
