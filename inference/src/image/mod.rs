//! Borrowed pixels and their colorimetry.

mod colorimetry;

pub use colorimetry::{ColorMatrix, ColorRange, Colorimetry};

/// A rectangle of whole pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the field names are self-explanatory")]
pub struct Rect {
    pub left: usize,
    pub top: usize,
    pub width: usize,
    pub height: usize,
}

impl Rect {
    /// Whether it is non-empty and lies within an area of `width` by `height` pixels.
    pub fn is_within(self, width: usize, height: usize) -> bool {
        (1..=width.saturating_sub(self.left)).contains(&self.width)
            && (1..=height.saturating_sub(self.top)).contains(&self.height)
    }
}

/// Rows of bytes. The last row may end without its padding.
#[derive(Clone, Copy, Debug)]
pub struct Plane<'a> {
    /// From the first byte of the first row.
    pub data: &'a [u8],
    /// Bytes from one row to the next.
    pub stride: usize,
    /// Bytes in a row that belong to the image.
    pub width: usize,
    /// Rows.
    pub height: usize,
}

/// Rows of bytes to write.
#[derive(Debug)]
pub struct PlaneMut<'a> {
    /// From the first byte of the first row.
    pub data: &'a mut [u8],
    /// Bytes from one row to the next.
    pub stride: usize,
    /// Bytes in a row that belong to the image.
    pub width: usize,
    /// Rows.
    pub height: usize,
}

impl<'a> Plane<'a> {
    /// One row, without padding.
    #[inline]
    pub fn row(&self, y: usize) -> &'a [u8] {
        &self.data[y * self.stride..][..self.width]
    }

    /// Every row, without padding.
    pub fn rows(self) -> impl Iterator<Item = &'a [u8]> {
        (0..self.height).map(move |y| self.row(y))
    }

    fn crop(self, left: usize, top: usize, width: usize, height: usize) -> Self {
        Self { data: &self.data[top * self.stride + left..], stride: self.stride, width, height }
    }
}

impl PlaneMut<'_> {
    /// One row, without padding.
    #[inline]
    pub fn row_mut(&mut self, y: usize) -> &mut [u8] {
        &mut self.data[y * self.stride..][..self.width]
    }

    /// Every row, without padding.
    pub fn rows_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let width = self.width;
        self.data.chunks_mut(self.stride).take(self.height).map(move |row| &mut row[..width])
    }
}

/// A borrowed image, or a rectangle of one.
#[derive(Clone, Copy, Debug)]
pub enum ImageView<'a> {
    /// Y, U and V. The chroma planes are half the size of luma, rounded up.
    Yuv([Plane<'a>; 3], Colorimetry),
    /// Interleaved R, G and B, so the plane is three bytes wide for each pixel.
    Rgb(Plane<'a>),
}

/// A buffer whose length does not match the dimensions of an RGB image.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{length} bytes are not a non-empty {width}x{height} RGB image")]
pub struct ImageSizeError {
    length: usize,
    width: usize,
    height: usize,
}

impl<'a> ImageView<'a> {
    /// Borrows `data` as `height` unpadded rows of `width` interleaved RGB pixels.
    pub fn from_rgb(data: &'a [u8], width: usize, height: usize) -> Result<Self, ImageSizeError> {
        let stride = width.saturating_mul(3);
        if data.is_empty() || data.len() != stride.saturating_mul(height) {
            return Err(ImageSizeError { length: data.len(), width, height });
        }
        Ok(Self::Rgb(Plane { data, stride, width: stride, height }))
    }

    /// In pixels.
    pub fn width(&self) -> usize {
        match self {
            Self::Yuv([luma, ..], _) => luma.width,
            Self::Rgb(plane) => plane.width / 3,
        }
    }

    /// In pixels.
    pub fn height(&self) -> usize {
        match self {
            Self::Yuv([plane, ..], _) | Self::Rgb(plane) => plane.height,
        }
    }

    /// The view of `rect`, which must lie within the image. For YUV, an odd `left` or `top` shifts
    /// chroma by one pixel.
    pub fn crop(self, Rect { left, top, width, height }: Rect) -> Self {
        match self {
            Self::Yuv([y, u, v], colorimetry) => {
                let [u, v] = [u, v].map(|chroma| {
                    chroma.crop(left / 2, top / 2, width.div_ceil(2), height.div_ceil(2))
                });
                Self::Yuv([y.crop(left, top, width, height), u, v], colorimetry)
            }
            Self::Rgb(plane) => Self::Rgb(plane.crop(3 * left, top, 3 * width, height)),
        }
    }
}
