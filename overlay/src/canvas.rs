//! Borrowed planes and drawing primitives. All drawing is clipped to the image.

use std::ops::Range;

use crate::color::{PixelEncoding, Rgb};
use crate::scene::Stroke;

/// The samples that one vector instruction blends. A mask's rows are a multiple of this long.
pub(crate) const LANES: usize = 16;
/// The same for strokes, most of whose rows are this short.
const STROKE_LANES: usize = 8;

/// One plane of an image.
#[derive(Debug)]
pub struct Plane<'a> {
    /// The samples, row after row.
    pub samples: &'a mut [u8],
    /// The distance from one row to the next.
    pub stride: usize,
}

/// An image to draw on.
#[derive(Debug)]
pub struct Canvas<'a> {
    /// Large enough for the image, with chroma sizes rounded up.
    pub planes: [Plane<'a>; 3],
    /// In pixels.
    pub width: usize,
    /// In pixels.
    pub height: usize,
    /// What the planes hold.
    pub encoding: PixelEncoding,
}

/// Pixels from `left` and `top` up to, but not including, `right` and `bottom`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rect {
    pub left: usize,
    pub top: usize,
    pub right: usize,
    pub bottom: usize,
}

impl Rect {
    /// Whether the two overlap, or are less than `gap` apart.
    pub fn overlaps(self, other: Self, gap: usize) -> bool {
        (self.left < other.right + gap && other.left < self.right + gap)
            && (self.top < other.bottom + gap && other.top < self.bottom + gap)
    }
}

/// Coverage from 0 to 255.
#[derive(Debug, Default)]
pub(crate) struct Mask {
    pub coverage: Vec<u8>,
    /// A multiple of [`LANES`].
    pub stride: usize,
}

/// A color as the canvas stores it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EncodedColor([u8; 3]);

impl Canvas<'_> {
    pub(crate) fn encode_color(&self, color: Rgb) -> EncodedColor {
        EncodedColor(self.encoding.encode(color))
    }

    pub(crate) fn fill(&mut self, rect: Rect, encoded_color: EncodedColor) {
        self.for_each_plane(rect, encoded_color, |plane, columns, rows, value| {
            match columns.len() {
                // A box's sides are most of the rows drawn, and too short to be worth a call of memset.
                1 => plane.fill_narrow::<1>(columns.start, rows, value),
                2 => plane.fill_narrow::<2>(columns.start, rows, value),
                4 => plane.fill_narrow::<4>(columns.start, rows, value),
                _ => rows.for_each(|row| plane.row(row)[columns.clone()].fill(value)),
            }
        });
    }

    /// Blends `encoded_color` over `rect` at 75% opacity.
    pub(crate) fn blend_rect(&mut self, rect: Rect, encoded_color: EncodedColor) {
        self.for_each_plane(rect, encoded_color, |plane, columns, rows, value| {
            for row in rows {
                for sample in &mut plane.row(row)[columns.clone()] {
                    *sample = blend(*sample, value, 192);
                }
            }
        });
    }

    /// Blends `encoded_color` through `mask`, whose top left corner is at `left` and `top`.
    ///
    /// Subsampled planes keep the background's values, since text in luma alone stays sharp.
    pub(crate) fn blend_mask(
        &mut self,
        mask: &Mask,
        left: usize,
        top: usize,
        encoded_color: EncodedColor,
    ) {
        if left >= self.width || mask.coverage.is_empty() {
            return;
        }
        let columns = left..self.width.min(left + mask.stride);
        for ((plane, shift), value) in
            self.planes.iter_mut().zip(self.encoding.get_subsampling_shifts()).zip(encoded_color.0)
        {
            if shift > 0 {
                continue;
            }
            for (row, coverage) in (top..self.height).zip(mask.coverage.chunks(mask.stride)) {
                blend_row::<LANES>(&mut plane.row(row)[columns.clone()], coverage, value);
            }
        }
    }

    /// Blends an antialiased `stroke` that is `thickness` pixels wide.
    pub(crate) fn blend_stroke(&mut self, stroke: &Stroke, thickness: f32) {
        let (values, shifts) =
            (self.encode_color(stroke.color), self.encoding.get_subsampling_shifts());
        for ((plane, shift), value) in self.planes.iter_mut().zip(shifts).zip(values.0) {
            let [width, height] = [self.width, self.height].map(|it| it.div_ceil(1 << shift));
            // In this plane's samples, each of which is at its integer coordinates.
            let scale = 1.0 / (1 << shift) as f32;
            let [[x0, y0], [x1, y1]] = stroke.ends.map(|end| end.map(|it| it * scale - 0.5));
            let (dx, dy, radius) = (x1 - x0, y1 - y0, (thickness * scale + 1.0) / 2.0);
            let get_range = |a: f32, b: f32, length: usize| {
                let end = ((a.max(b) + radius + 1.0) as usize).min(length);
                ((a.min(b) - radius + 1.0) as usize).min(end)..end
            };
            let inverse_length = 1.0 / (dx * dx + dy * dy).max(1e-6);
            // Linear in the squared distance, from 1 at `radius` - 1 to 0 at `radius`.
            let (falloff, max_coverage) = (1.0 / (2.0 * radius - 1.0), 255.0 * stroke.opacity);
            #[expect(clippy::manual_clamp, reason = "`clamp` needs comparisons that keep NaN")]
            let compute_coverage = |x: f32, y: f32| {
                let along = ((x * dx + y * dy) * inverse_length).max(0.0).min(1.0);
                let squared_distance = (x - along * dx).powi(2) + (y - along * dy).powi(2);
                (((radius * radius - squared_distance) * falloff).min(1.0) * max_coverage) as u8
            };
            let slope = 1.0 / if dy.abs() < 1e-3 { 1e-3 } else { dy };
            for row in get_range(y0, y1, height) {
                let y = row as f32 - y0;
                // The part of the stroke that is within reach of this row.
                let [a, b] =
                    [y - radius, y + radius].map(|y| x0 + dx * (y * slope).clamp(0.0, 1.0));
                let columns = get_range(a, b, width);
                // Samples after `columns` have no coverage, so complete vectors are blended.
                let vectors = plane.row(row)[columns.start..width].chunks_mut(STROKE_LANES);
                for (column, samples) in columns.step_by(STROKE_LANES).zip(vectors) {
                    let x = column as f32 - x0;
                    let coverage: [u8; STROKE_LANES] =
                        std::array::from_fn(|lane| compute_coverage(x + lane as f32, y));
                    blend_row::<STROKE_LANES>(samples, &coverage, value);
                }
            }
        }
    }

    /// Calls `draw_plane` with each plane's columns and rows of `rect`, and its color component.
    fn for_each_plane(
        &mut self,
        rect: Rect,
        encoded_color: EncodedColor,
        draw_plane: impl Fn(&mut Plane, Range<usize>, Range<usize>, u8),
    ) {
        let (right, bottom) = (rect.right.min(self.width), rect.bottom.min(self.height));
        if rect.left >= right || rect.top >= bottom {
            return;
        }
        for ((plane, shift), value) in
            self.planes.iter_mut().zip(self.encoding.get_subsampling_shifts()).zip(encoded_color.0)
        {
            let samples = |from: usize, to: usize| from >> shift..to.div_ceil(1 << shift);
            draw_plane(plane, samples(rect.left, right), samples(rect.top, bottom), value);
        }
    }
}

impl Plane<'_> {
    fn row(&mut self, row: usize) -> &mut [u8] {
        &mut self.samples[row * self.stride..]
    }

    fn fill_narrow<const WIDTH: usize>(&mut self, left: usize, rows: Range<usize>, value: u8) {
        for row in rows {
            self.row(row)[left..left + WIDTH].copy_from_slice(&[value; WIDTH]);
        }
    }
}

#[inline(always)]
fn blend_row<const LANES: usize>(samples: &mut [u8], coverage: &[u8], value: u8) {
    let (vectors, remainder) = samples.as_chunks_mut::<LANES>();
    let remainder_coverage = &coverage[vectors.len() * LANES..];
    for (vector, coverage) in vectors.iter_mut().zip(coverage.as_chunks::<LANES>().0) {
        *vector = std::array::from_fn(|lane| blend(vector[lane], value, coverage[lane]));
    }
    for (sample, &coverage) in remainder.iter_mut().zip(remainder_coverage) {
        *sample = blend(*sample, value, coverage);
    }
}

/// Exact at both ends, and within 16 bits so that it vectorizes.
#[inline(always)]
fn blend(background: u8, foreground: u8, coverage: u8) -> u8 {
    let weight = u16::from(coverage) + u16::from(coverage >> 7);
    ((u16::from(background) * (256 - weight) + u16::from(foreground) * weight + 128) >> 8) as u8
}
