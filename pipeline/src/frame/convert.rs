//! Converts frames to and from RGB, and between colorimetries.

use yuv::{BufferStoreMut, YuvConversionMode, YuvPlanarImage, YuvPlanarImageMut};

use super::{ColorMatrix, ColorRange, Colorimetry, Frame, ImageView, PlaneMut, RgbImage};

/// Even, and small enough that a band's RGB stays in the cache.
const BAND_ROWS: usize = 16;

impl Frame {
    /// The planes as the `yuv` crate reads them.
    pub fn as_yuv(&self) -> YuvPlanarImage<'_, u8> {
        let [y, u, v] = self.planes();
        YuvPlanarImage {
            y_plane: y.data,
            y_stride: y.stride as u32,
            u_plane: u.data,
            u_stride: u.stride as u32,
            v_plane: v.data,
            v_stride: v.stride as u32,
            width: y.width as u32,
            height: y.height as u32,
        }
    }

    /// The planes as the `yuv` crate writes them.
    pub fn as_yuv_mut(&mut self) -> YuvPlanarImageMut<'_, u8> {
        let height = self.height;
        borrow_band(self.planes_mut(), 0, height)
    }

    /// Converts `image`, which must not be empty.
    pub fn from_rgb(image: &RgbImage, colorimetry: Colorimetry) -> Self {
        let mut frame = Self::default();
        frame.reshape(image.width() as usize, image.height() as usize, colorimetry);
        write_yuv(image, &mut frame.as_yuv_mut(), colorimetry);
        frame
    }

    /// Converts to an RGB image. The frame must not be empty.
    pub fn to_rgb(&self) -> RgbImage {
        let mut image = RgbImage::new(self.width as u32, self.height as u32);
        write_rgb(&self.as_yuv(), self.colorimetry, &mut image);
        image
    }

    /// Converts the samples to `colorimetry` in place.
    pub fn into_colorimetry(mut self, colorimetry: Colorimetry) -> Self {
        let previous = std::mem::replace(&mut self.colorimetry, colorimetry);
        if previous == colorimetry {
            return self;
        }
        let (row_bytes, height) = (3 * self.width, self.height);
        let mut rgb = vec![0; row_bytes * BAND_ROWS];
        for top in (0..height).step_by(BAND_ROWS) {
            let row_count = BAND_ROWS.min(height - top);
            let mut band = borrow_band(self.planes_mut(), top, row_count);
            write_rgb(&band.to_fixed(), previous, &mut rgb[..row_bytes * row_count]);
            write_yuv(&rgb[..row_bytes * row_count], &mut band, colorimetry);
        }
        self
    }
}

/// Borrows `image`, which must not be empty.
pub fn view_image(image: &RgbImage) -> ImageView<'_> {
    ImageView::from_rgb(image, image.width() as usize, image.height() as usize)
        .expect("the image is not empty")
}

pub(crate) fn to_yuv_range(colorimetry: Colorimetry) -> yuv::YuvRange {
    match colorimetry.range {
        ColorRange::Limited => yuv::YuvRange::Limited,
        ColorRange::Full => yuv::YuvRange::Full,
    }
}

pub(crate) fn to_yuv_matrix(colorimetry: Colorimetry) -> yuv::YuvStandardMatrix {
    match colorimetry.matrix {
        ColorMatrix::Bt601 => yuv::YuvStandardMatrix::Bt601,
        ColorMatrix::Bt709 => yuv::YuvStandardMatrix::Bt709,
        ColorMatrix::Bt2020 => yuv::YuvStandardMatrix::Bt2020,
    }
}

/// Borrows `height` rows from `top`, which must be even.
fn borrow_band(planes: [PlaneMut<'_>; 3], top: usize, height: usize) -> YuvPlanarImageMut<'_, u8> {
    let [y, u, v] = planes;
    let (chroma_start, chroma_bytes) = (top / 2 * u.stride, height.div_ceil(2) * u.stride);
    YuvPlanarImageMut {
        y_plane: BufferStoreMut::Borrowed(&mut y.data[top * y.stride..][..height * y.stride]),
        y_stride: y.stride as u32,
        u_plane: BufferStoreMut::Borrowed(&mut u.data[chroma_start..][..chroma_bytes]),
        u_stride: u.stride as u32,
        v_plane: BufferStoreMut::Borrowed(&mut v.data[chroma_start..][..chroma_bytes]),
        v_stride: v.stride as u32,
        width: y.width as u32,
        height: height as u32,
    }
}

fn write_rgb(from: &YuvPlanarImage<u8>, colorimetry: Colorimetry, rgb: &mut [u8]) {
    let (range, matrix) = (to_yuv_range(colorimetry), to_yuv_matrix(colorimetry));
    yuv::yuv420_to_rgb(from, rgb, 3 * from.width, range, matrix).expect("the sizes are equal");
}

fn write_yuv(rgb: &[u8], to: &mut YuvPlanarImageMut<u8>, colorimetry: Colorimetry) {
    let (stride, mode) = (3 * to.width, YuvConversionMode::Balanced);
    let (range, matrix) = (to_yuv_range(colorimetry), to_yuv_matrix(colorimetry));
    yuv::rgb_to_yuv420(to, rgb, stride, range, matrix, mode).expect("the sizes are equal");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn banded_colorimetry_conversion_matches_full_frame_conversion() {
        let mut random = fastrand::Rng::with_seed(1);
        for (width, height) in [(1, 1), (70, 16), (33, 17), (130, 51)] {
            let image =
                RgbImage::from_fn(width, height, |_, _| [(); 3].map(|()| random.u8(..)).into());
            let frame = Frame::from_rgb(&image, Colorimetry::default());
            let expected = Frame::from_rgb(&frame.to_rgb(), Colorimetry::JPEG);
            assert_eq!(frame.into_colorimetry(Colorimetry::JPEG).to_rgb(), expected.to_rgb());
        }
    }
}
