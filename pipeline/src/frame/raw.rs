//! The one copy from a driver's or decoder's buffer into a frame.

use yuv::YuvConversionMode;

use super::{Colorimetry, Frame, Plane, PlaneMut, to_yuv_matrix, to_yuv_range};

/// A layout of uncompressed pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RawFormat {
    /// Y, U and V planes, with their horizontal and vertical chroma subsampling factors.
    Planar(usize, usize),
    Nv12,
    Nv21,
    Yuyv,
    Uyvy,
    Rgb,
    Bgr,
    Gray,
}

/// A borrowed buffer of uncompressed pixels.
pub(crate) struct RawImage<'a> {
    pub format: RawFormat,
    pub width: usize,
    pub height: usize,
    /// Ignored for RGB and BGR.
    pub colorimetry: Colorimetry,
    /// The bytes and stride of each plane that the format has.
    pub planes: [(&'a [u8], usize); 3],
}

impl RawFormat {
    pub const I420: Self = Self::Planar(2, 2);

    /// Returns the bytes per row and the row count of each plane.
    pub fn get_plane_sizes(self, width: usize, height: usize) -> [(usize, usize); 3] {
        let (luma, absent) = ((width, height), (0, 0));
        match self {
            Self::Planar(x_factor, y_factor) => {
                let chroma = (width.div_ceil(x_factor), height.div_ceil(y_factor));
                [luma, chroma, chroma]
            }
            Self::Nv12 | Self::Nv21 => [luma, (2 * width.div_ceil(2), height.div_ceil(2)), absent],
            Self::Yuyv | Self::Uyvy => [(4 * width.div_ceil(2), height), absent, absent],
            Self::Rgb | Self::Bgr => [(3 * width, height), absent, absent],
            Self::Gray => [luma, absent, absent],
        }
    }

    /// Splits a buffer of contiguous planes, as V4L2 and libcamera lay them out. The chroma strides
    /// are derived from the luma `stride`.
    pub fn split_planes(
        self,
        mut bytes: &[u8],
        stride: usize,
        height: usize,
    ) -> [(&[u8], usize); 3] {
        let chroma_stride = match self {
            Self::Planar(x_factor, _) => stride.div_ceil(x_factor),
            _ => stride,
        };
        let rows = self.get_plane_sizes(0, height).map(|(_, rows)| rows);
        std::array::from_fn(|i| {
            let stride = if i == 0 { stride } else { chroma_stride };
            let plane;
            (plane, bytes) = bytes.split_at((stride * rows[i]).min(bytes.len()));
            (plane, stride)
        })
    }
}

impl RawImage<'_> {
    /// Returns `None` if the buffer is too short for the frame, as after a USB error.
    pub fn copy_to(&self, frame: &mut Frame) -> Option<()> {
        let [first, second, third] = self.get_checked_planes()?;
        frame.reshape(self.width, self.height, self.colorimetry);
        let [mut y, mut u, mut v] = frame.planes_mut();
        match self.format {
            RawFormat::Planar(x_factor, y_factor) => {
                copy_plane(first, &mut y);
                resample_chroma(second, x_factor, y_factor, &mut u);
                resample_chroma(third, x_factor, y_factor, &mut v);
            }
            RawFormat::Nv12 | RawFormat::Nv21 => {
                copy_plane(first, &mut y);
                let (even, odd) = if self.format == RawFormat::Nv12 { (u, v) } else { (v, u) };
                deinterleave(second, even, odd);
            }
            RawFormat::Yuyv => unpack_422::<0>(first, [y, u, v]),
            RawFormat::Uyvy => unpack_422::<1>(first, [y, u, v]),
            RawFormat::Gray => {
                copy_plane(first, &mut y);
                u.data.fill(128);
                v.data.fill(128);
            }
            RawFormat::Rgb | RawFormat::Bgr => self.convert_rgb(first, frame)?,
        }
        Some(())
    }

    fn get_checked_planes(&self) -> Option<[Plane<'_>; 3]> {
        let sizes = self.format.get_plane_sizes(self.width, self.height);
        let planes: [Plane<'_>; 3] = std::array::from_fn(|i| {
            let ((data, stride), (width, height)) = (self.planes[i], sizes[i]);
            Plane { data, stride, width, height }
        });
        let is_complete = |plane: &Plane<'_>| {
            plane.height == 0
                || (plane.stride >= plane.width
                    && plane.data.len() >= plane.stride * (plane.height - 1) + plane.width)
        };
        (self.width > 0 && self.height > 0 && planes.iter().all(is_complete)).then_some(planes)
    }

    fn convert_rgb(&self, from: Plane<'_>, frame: &mut Frame) -> Option<()> {
        frame.colorimetry = Colorimetry::default();
        let (range, matrix) = (to_yuv_range(frame.colorimetry), to_yuv_matrix(frame.colorimetry));
        let convert =
            if self.format == RawFormat::Rgb { yuv::rgb_to_yuv420 } else { yuv::bgr_to_yuv420 };
        let data = from.data.get(..from.stride * from.height)?;
        let mode = YuvConversionMode::Balanced;
        convert(&mut frame.as_yuv_mut(), data, from.stride as u32, range, matrix, mode).ok()
    }
}

fn copy_plane(from: Plane<'_>, to: &mut PlaneMut<'_>) {
    to.rows_mut().zip(from.rows()).for_each(|(to, from)| to.copy_from_slice(from));
}

fn average(a: u8, b: u8) -> u8 {
    ((u16::from(a) + u16::from(b) + 1) >> 1) as u8
}

/// The rows of `from` that cover luma rows `2y` and `2y + 1`.
fn get_row_pair(from: Plane<'_>, y: usize, y_factor: usize) -> (&[u8], &[u8]) {
    (from.row(2 * y / y_factor), from.row(((2 * y + 1) / y_factor).min(from.height - 1)))
}

/// Resamples a chroma plane with the given subsampling factors to 4:2:0.
pub(crate) fn resample_chroma(from: Plane, x_factor: usize, y_factor: usize, to: &mut PlaneMut) {
    if (x_factor, y_factor) == (2, 2) {
        return copy_plane(from, to);
    }
    for (y, to) in to.rows_mut().enumerate() {
        let (upper, lower) = get_row_pair(from, y, y_factor);
        if x_factor == 2 {
            to.iter_mut().zip(upper).zip(lower).for_each(|((to, a), b)| *to = average(*a, *b));
        } else {
            for (x, to) in to.iter_mut().enumerate() {
                let right = ((2 * x + 1) / x_factor).min(from.width - 1);
                let average_pair = |row: &[u8]| average(row[2 * x / x_factor], row[right]);
                *to = average(average_pair(upper), average_pair(lower));
            }
        }
    }
}

/// Reads `from` once, since a Pi's camera buffers may be uncached. The `yuv` crate has no
/// conversion from NV12 or NV21 to planar YUV.
fn deinterleave(from: Plane<'_>, mut even: PlaneMut<'_>, mut odd: PlaneMut<'_>) {
    for ((even, odd), from) in even.rows_mut().zip(odd.rows_mut()).zip(from.rows()) {
        for ((even, odd), pair) in even.iter_mut().zip(odd).zip(from.as_chunks().0) {
            let pair = u16::from_le_bytes(*pair);
            (*even, *odd) = (pair as u8, (pair >> 8) as u8);
        }
    }
}

/// `LUMA` is the offset of the first luma byte in each group of four. The `yuv` crate's conversion
/// discards the chroma of alternate rows, whereas this averages it.
fn unpack_422<const LUMA: usize>(from: Plane<'_>, [mut luma, mut u, mut v]: [PlaneMut<'_>; 3]) {
    // The compiler vectorizes word loads and shifts.
    for (to, from) in luma.rows_mut().zip(from.rows()) {
        for (to, pair) in to.iter_mut().zip(from.as_chunks().0) {
            *to = (u16::from_le_bytes(*pair) >> (8 * LUMA)) as u8;
        }
    }
    let extract_byte =
        |group: &[u8; 4], index: usize| (u32::from_le_bytes(*group) >> (8 * index)) as u8;
    for (y, (u, v)) in u.rows_mut().zip(v.rows_mut()).enumerate() {
        let (upper, lower) = get_row_pair(from, y, 1);
        let groups = upper.as_chunks().0.iter().zip(lower.as_chunks().0);
        for ((u, v), (a, b)) in u.iter_mut().zip(v).zip(groups) {
            *u = average(extract_byte(a, 1 - LUMA), extract_byte(b, 1 - LUMA));
            *v = average(extract_byte(a, 3 - LUMA), extract_byte(b, 3 - LUMA));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YUV_FORMATS: [RawFormat; 7] = [
        RawFormat::I420,
        RawFormat::Planar(2, 1),
        RawFormat::Planar(1, 1),
        RawFormat::Nv12,
        RawFormat::Nv21,
        RawFormat::Yuyv,
        RawFormat::Uyvy,
    ];

    /// Luma differs from pixel to pixel, and chroma from one 2×2 block to the next.
    fn get_sample(channel: usize, x: usize, y: usize) -> u8 {
        [x * 3 + y * 7, x / 2 * 5 + y / 2, 200 + x / 2 + y / 2 * 11][channel] as u8
    }

    fn get_byte(format: RawFormat, plane: usize, x: usize, y: usize) -> u8 {
        match (format, plane) {
            (RawFormat::Yuyv, _) => get_sample([0, 1, 0, 2][x % 4], x / 2, y),
            (RawFormat::Uyvy, _) => get_sample([1, 0, 2, 0][x % 4], x / 2, y),
            (_, 0) => get_sample(0, x, y),
            (RawFormat::Planar(x_factor, y_factor), _) => {
                get_sample(plane, x * x_factor, y * y_factor)
            }
            (RawFormat::Nv12, _) => get_sample(1 + x % 2, x, 2 * y),
            _ => get_sample(2 - x % 2, x, 2 * y),
        }
    }

    fn convert(
        format: RawFormat,
        width: usize,
        height: usize,
        missing_bytes: usize,
    ) -> Option<Frame> {
        let sizes = format.get_plane_sizes(width, height);
        let stride = (sizes[0].0 + 1).next_multiple_of(64);
        let strides = format.split_planes(&[], stride, height).map(|(_, stride)| stride);
        let mut bytes = Vec::new();
        for plane in 0..3 {
            for y in 0..sizes[plane].1 {
                bytes.extend((0..strides[plane]).map(|x| get_byte(format, plane, x, y)));
            }
        }
        let planes = format.split_planes(&bytes[..bytes.len() - missing_bytes], stride, height);
        let mut frame = Frame::default();
        RawImage { format, width, height, colorimetry: Colorimetry::JPEG, planes }
            .copy_to(&mut frame)?;
        Some(frame)
    }

    #[test]
    fn copies_padded_and_odd_sized_images_of_every_format() {
        for format in YUV_FORMATS {
            for (width, height) in [(1456, 1088), (35, 17), (1, 1)] {
                let frame = convert(format, width, height, 0).unwrap();
                for (channel, plane) in frame.planes().into_iter().enumerate() {
                    let step = if channel == 0 { 1 } else { 2 };
                    for (y, row) in plane.rows().enumerate() {
                        let expected =
                            (0..plane.width).map(|x| get_sample(channel, x * step, y * step));
                        assert!(expected.eq(row.iter().copied()), "{format:?} {width} {channel}");
                    }
                }
            }
        }
    }

    #[test]
    fn rejects_short_buffer() {
        for format in YUV_FORMATS.into_iter().chain([RawFormat::Rgb, RawFormat::Gray]) {
            assert!(convert(format, 64, 48, 200).is_none(), "{format:?}");
        }
    }
}
