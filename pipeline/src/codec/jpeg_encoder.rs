//! Encodes YUV planes as JPEG with the system's libjpeg-turbo, which has AVX2 and NEON kernels.

use std::borrow::Cow;
use std::ffi::{CStr, c_int};
use std::ptr;

use super::error::CodecError;
use crate::frame::{Colorimetry, Frame, Plane};

/// The TurboJPEG 2 API of Debian 12 and 13. The `turbojpeg` crate requires version 3.
mod ffi {
    use std::ffi::{c_char, c_int, c_ulong, c_void};

    pub const TJSAMP_420: c_int = 2;
    /// The default DCT is less accurate, and no faster with SIMD.
    pub const TJFLAG_ACCURATEDCT: c_int = 4096;

    #[link(name = "turbojpeg")]
    unsafe extern "C" {
        pub fn tjInitCompress() -> *mut c_void;
        pub fn tjCompressFromYUVPlanes(
            handle: *mut c_void,
            planes: *const *const u8,
            width: c_int,
            strides: *const c_int,
            height: c_int,
            subsampling: c_int,
            output: *mut *mut u8,
            output_size: *mut c_ulong,
            quality: c_int,
            flags: c_int,
        ) -> c_int;
        pub fn tjGetErrorStr2(handle: *mut c_void) -> *const c_char;
        pub fn tjFree(buffer: *mut u8);
        pub fn tjDestroy(handle: *mut c_void) -> c_int;
    }
}

/// Encodes `frame` at a `quality` from 0 to 100.
pub fn encode_jpeg(frame: &Frame, quality: u8) -> Result<Vec<u8>, CodecError> {
    if frame.colorimetry == Colorimetry::JPEG {
        compress_planes(frame, quality)
    } else {
        encode_owned_frame(frame.clone(), quality)
    }
}

/// As [`encode_jpeg`], but converts the colorimetry in place.
pub(crate) fn encode_owned_frame(frame: Frame, quality: u8) -> Result<Vec<u8>, CodecError> {
    compress_planes(&frame.into_colorimetry(Colorimetry::JPEG), quality)
}

fn compress_planes(frame: &Frame, quality: u8) -> Result<Vec<u8>, CodecError> {
    let [y, u, v] = frame.planes();
    let luma = pad_to_even_size(y);
    let planes = [luma.as_ptr(), u.data.as_ptr(), v.data.as_ptr()];
    let strides = frame.strides().map(|stride| stride as c_int);
    let (mut output, mut output_size) = (ptr::null_mut(), 0);
    // SAFETY: the library reads `luma` at the frame's size rounded up to even, and half of that
    // from `u` and `v`. It allocates `output`, which is copied before it is freed. Every function
    // accepts a null handle or buffer, and the error string lives as long as the handle.
    unsafe {
        let handle = ffi::tjInitCompress();
        let status = ffi::tjCompressFromYUVPlanes(
            handle,
            planes.as_ptr(),
            y.width as c_int,
            strides.as_ptr(),
            y.height as c_int,
            ffi::TJSAMP_420,
            &raw mut output,
            &raw mut output_size,
            quality.min(100).into(),
            ffi::TJFLAG_ACCURATEDCT,
        );
        let result = if status == 0 {
            Ok(std::slice::from_raw_parts(output, output_size as usize).to_vec())
        } else {
            let cause = CStr::from_ptr(ffi::tjGetErrorStr2(handle)).to_string_lossy().into_owned();
            Err(CodecError::Jpeg { width: y.width, height: y.height, cause })
        };
        // Destroyed first, since a failed compressor may still refer to `output`.
        ffi::tjDestroy(handle);
        ffi::tjFree(output);
        result
    }
}

/// Repeats the last column of an odd width and the last row of an odd height, at the same stride.
fn pad_to_even_size(plane: Plane<'_>) -> Cow<'_, [u8]> {
    let Plane { data, stride, width, height } = plane;
    if data.is_empty() || (width.is_multiple_of(2) && height.is_multiple_of(2)) {
        return data.into();
    }
    let mut padded = [data, &data[(height - 1) * stride..]].concat();
    for row in padded.chunks_mut(stride) {
        row[width.next_multiple_of(2) - 1] = row[width - 1];
    }
    padded.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::RgbImage;

    #[test]
    fn preserves_color_for_every_size_matrix_and_range() {
        let orange = image::Rgb([230, 120, 20]);
        for colorimetry in [Colorimetry::default(), Colorimetry::JPEG] {
            for (width, height) in [(1, 1), (33, 17), (64, 35), (320, 240)] {
                let frame =
                    Frame::from_rgb(&RgbImage::from_pixel(width, height, orange), colorimetry);
                let decoded = image::load_from_memory(&encode_jpeg(&frame, 90).unwrap()).unwrap();
                assert_eq!((decoded.width(), decoded.height()), (width, height));
                for (value, expected) in decoded.to_rgb8().iter().zip(orange.0.iter().cycle()) {
                    assert!(value.abs_diff(*expected) <= 4, "{width}x{height} in {colorimetry:?}");
                }
            }
        }
    }

    #[test]
    fn rejects_empty_and_oversized_frames() {
        for (width, height) in [(0, 0), (0, 1), (65_501, 2)] {
            let error = encode_jpeg(&Frame::new(width, height, Colorimetry::JPEG), 90).unwrap_err();
            assert!(matches!(error, CodecError::Jpeg { .. }), "{width}x{height}: {error}");
        }
    }
}
