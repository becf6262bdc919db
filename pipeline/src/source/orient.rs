//! Rotates and flips frames and images.

use image::imageops;

use super::{Source, map_frames};
use crate::frame::simd::run_vectorized;
use crate::frame::{Frame, Plane, PlaneMut, RgbImage};

/// One of the eight combinations of rotation and flip. The default is the identity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orientation {
    /// Rows become columns, before the mirroring.
    transpose: bool,
    mirror_x: bool,
    mirror_y: bool,
}

impl Orientation {
    /// A clockwise rotation by a multiple of 90 degrees.
    pub fn from_rotation(degrees: u16) -> Self {
        let quarters = degrees / 90 % 4;
        let (mirror_x, mirror_y) = (matches!(quarters, 1 | 2), matches!(quarters, 2 | 3));
        Self { transpose: quarters % 2 == 1, mirror_x, mirror_y }
    }

    /// This orientation followed by a horizontal flip, a vertical flip or both.
    pub fn then_flipped(self, horizontally: bool, vertically: bool) -> Self {
        let (mirror_x, mirror_y) = (self.mirror_x ^ horizontally, self.mirror_y ^ vertically);
        Self { mirror_x, mirror_y, ..self }
    }

    /// Reads GStreamer's `image-orientation` tag as `videoflip` does.
    pub(super) fn from_tag(tag: &str) -> Self {
        let degrees = tag.rsplit('-').next().and_then(|degrees| degrees.parse().ok());
        Self::from_rotation(degrees.unwrap_or(0)).then_flipped(tag.starts_with("flip"), false)
    }

    /// Applies this orientation to every frame of `source`.
    pub fn wrap_source(self, source: Box<dyn Source>) -> Box<dyn Source> {
        if self == Self::default() {
            return source;
        }
        map_frames(source, move |from, to| self.apply_to_frame(from, to))
    }

    /// Applies this orientation to `image`.
    pub fn apply_to_image(self, mut image: RgbImage) -> RgbImage {
        if self.transpose {
            image = imageops::rotate90(&image);
        }
        if self.mirror_x != self.transpose {
            imageops::flip_horizontal_in_place(&mut image);
        }
        if self.mirror_y {
            imageops::flip_vertical_in_place(&mut image);
        }
        image
    }

    fn apply_to_frame(self, from: &Frame, to: &mut Frame) {
        let (width, height) = (from.width(), from.height());
        let (width, height) = if self.transpose { (height, width) } else { (width, height) };
        to.reshape(width, height, from.colorimetry);
        to.metadata = from.metadata;
        for (from, mut to) in from.planes().into_iter().zip(to.planes_mut()) {
            if self.transpose {
                self.transpose_plane(from, &mut to);
            } else {
                self.mirror_plane(from, &mut to);
            }
        }
    }

    fn mirror_plane(self, from: Plane<'_>, to: &mut PlaneMut<'_>) {
        for (y, row) in to.rows_mut().enumerate() {
            let source = from.row(mirror_index(y, from.height, self.mirror_y));
            if self.mirror_x {
                let pairs = row.iter_mut().zip(source.iter().rev());
                run_vectorized(move || pairs.for_each(|(to, from)| *to = *from));
            } else {
                row.copy_from_slice(source);
            }
        }
    }

    /// Reads a band of rows at a time, so that each store is 8 bytes. On x86, `yuv::rotate_plane`
    /// takes nearly twice as long, and it lacks the two mirrored rotations.
    fn transpose_plane(self, from: Plane<'_>, to: &mut PlaneMut<'_>) {
        const BAND_ROWS: usize = 8;
        let (width, height) = (to.width, to.height);
        for left in (0..width).step_by(BAND_ROWS) {
            let rows: [&[u8]; BAND_ROWS] = std::array::from_fn(|i| {
                &from.row(mirror_index((left + i).min(width - 1), width, self.mirror_x))[..height]
            });
            for x in 0..height {
                // Frame rows are padded, so the last band may spill past the frame's edge.
                let start = mirror_index(x, height, self.mirror_y) * to.stride + left;
                to.data[start..start + BAND_ROWS].copy_from_slice(&rows.map(|row| row[x]));
            }
        }
    }
}

fn mirror_index(index: usize, length: usize, mirror: bool) -> usize {
    if mirror { length - 1 - index } else { index }
}

#[cfg(test)]
mod tests {
    use image::DynamicImage;
    use image::metadata::Orientation as Exif;

    use super::*;
    use crate::frame::Colorimetry;

    #[test]
    fn every_tag_matches_its_exif_orientation() {
        let image = RgbImage::from_fn(37, 21, |x, y| image::Rgb([(x * 5 + y * 3) as u8; 3]));
        for (tag, exif) in [
            ("rotate-0", Exif::NoTransforms),
            ("rotate-90", Exif::Rotate90),
            ("rotate-180", Exif::Rotate180),
            ("rotate-270", Exif::Rotate270),
            ("flip-rotate-0", Exif::FlipHorizontal),
            ("flip-rotate-90", Exif::Rotate90FlipH),
            ("flip-rotate-180", Exif::FlipVertical),
            ("flip-rotate-270", Exif::Rotate270FlipH),
        ] {
            let mut expected = DynamicImage::from(image.clone());
            expected.apply_orientation(exif);
            let (expected, orientation) = (expected.into_rgb8(), Orientation::from_tag(tag));
            assert_eq!(orientation.apply_to_image(image.clone()), expected, "{tag}");

            let mut actual = Frame::default();
            orientation.apply_to_frame(&Frame::from_rgb(&image, Colorimetry::JPEG), &mut actual);
            assert_eq!(
                actual.to_rgb(),
                Frame::from_rgb(&expected, Colorimetry::JPEG).to_rgb(),
                "{tag}"
            );
        }
    }
}
