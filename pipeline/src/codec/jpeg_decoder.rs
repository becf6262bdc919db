//! Decodes a camera's JPEG frames directly to YUV.

use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::frame::raw::resample_chroma;
use crate::frame::{Colorimetry, Frame, Plane};

pub(crate) const END_OF_IMAGE: &[u8] = &[0xFF, 0xD9];

/// Reuses the buffers that hold chroma planes before they are resampled to 4:2:0.
#[derive(Default)]
pub(crate) struct MjpegDecoder {
    chroma: [Vec<u8>; 2],
}

impl MjpegDecoder {
    /// Returns `None` for a truncated or corrupt frame.
    pub fn decode_frame(&mut self, jpeg: &[u8], frame: &mut Frame) -> Option<()> {
        let options = DecoderOptions::new_fast().set_max_width(8192).set_max_height(8192);
        let mut decoder =
            JpegDecoder::new_with_options(ZCursor::new(trim_complete_jpeg(jpeg)?), options);
        decoder.decode_headers().ok()?;
        let color_space = decoder.input_colorspace()?;
        let (width, height) = decoder.output_dimensions()?;
        let mut raw = decoder.raw_output();
        let [luma, layouts @ .., _] = raw.layout()?;
        if (luma.width, luma.height) != (width, height) {
            return None;
        }

        frame.reshape(width, height, Colorimetry::JPEG);
        let [y, u, v] = frame.planes_mut();
        if color_space == ColorSpace::Luma {
            u.data.fill(128);
            v.data.fill(128);
            return raw.decode_into_planes_strided(&mut [y.data], &[y.stride]).ok();
        }
        if color_space != ColorSpace::YCbCr {
            return None;
        }
        for (chroma, layout) in self.chroma.iter_mut().zip(layouts) {
            chroma.resize(layout.byte_size, 0);
        }
        let [blue, red] = &mut self.chroma;
        let strides = [y.stride, layouts[0].stride, layouts[1].stride];
        raw.decode_into_planes_strided(&mut [y.data, blue, red], &strides).ok()?;

        let get_ratio =
            |luma: usize, chroma: usize| luma.is_multiple_of(chroma).then(|| luma / chroma);
        for ((data, layout), mut output) in self.chroma.iter().zip(layouts).zip([u, v]) {
            let x = get_ratio(luma.horizontal_sampling_factor, layout.horizontal_sampling_factor)?;
            let y = get_ratio(luma.vertical_sampling_factor, layout.vertical_sampling_factor)?;
            let (stride, width, height) = (layout.stride, layout.width, layout.height);
            resample_chroma(Plane { data, stride, width, height }, x, y, &mut output);
        }
        Some(())
    }
}

/// Returns `jpeg` without the padding after its end-of-image marker, or `None` if it is truncated.
/// A decoder would fill the missing part with gray and report no error.
pub(crate) fn trim_complete_jpeg(jpeg: &[u8]) -> Option<&[u8]> {
    let offset = find_scan_offset(jpeg)?;
    Some(&jpeg[..offset + memchr::memmem::find(&jpeg[offset..], END_OF_IMAGE)? + 2])
}

/// The offset of the first scan. The segments before it may hold a thumbnail with its own markers.
pub(crate) fn find_scan_offset(jpeg: &[u8]) -> Option<usize> {
    const START_OF_SCAN: u8 = 0xDA;
    let mut offset = 2;
    loop {
        match *jpeg.get(offset..)? {
            [0xFF, START_OF_SCAN, ..] => return Some(offset),
            [0xFF, 0xC0..=0xFE, high, low, ..] => {
                offset += 2 + usize::from(u16::from_be_bytes([high, low]))
            }
            _ => offset += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::RgbImage;

    fn create_jpeg() -> Vec<u8> {
        let gradient = RgbImage::from_fn(50, 30, |x, y| [5 * x as u8, 8 * y as u8, 90].into());
        let mut jpeg = std::io::Cursor::new(Vec::new());
        gradient.write_to(&mut jpeg, image::ImageFormat::Jpeg).unwrap();
        jpeg.into_inner()
    }

    #[test]
    fn detects_truncation_despite_thumbnail_markers() {
        let mut jpeg = create_jpeg();
        jpeg.splice(2..2, *b"\xff\xe1\0\x08\xff\xd8\xff\xda\xff\xd9");
        assert_eq!(trim_complete_jpeg(&[&jpeg[..], &[0; 99]].concat()), Some(&jpeg[..]));
        assert!((0..jpeg.len()).all(|length| trim_complete_jpeg(&jpeg[..length]).is_none()));
    }

    #[test]
    fn corrupt_frames_do_not_panic() {
        let (mut random, mut decoder) = (fastrand::Rng::with_seed(1), MjpegDecoder::default());
        let (valid, mut frame) = (create_jpeg(), Frame::default());
        assert!(decoder.decode_frame(&valid, &mut frame).is_some());
        for _ in 0..2000 {
            let mut corrupt = valid.clone();
            for _ in 0..random.usize(1..4) {
                corrupt[random.usize(..valid.len())] = random.u8(..);
            }
            decoder.decode_frame(&corrupt, &mut frame);
        }
    }
}
