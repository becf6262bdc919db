//! The thumbnail of one object.

use std::io::Cursor;

use crate::codec::encode_jpeg;
use crate::frame::{Colorimetry, Frame, shrink_frame};

const SIZE: (u32, u32) = (400, 225);
/// The ratio of the crop's size to the object's.
const MARGIN: f32 = 1.4;

/// Returns [`crop_around_object`] at the size of the web page's thumbnails.
pub fn create_thumbnail(encoded_image: &[u8], object: [i32; 4]) -> Option<Vec<u8>> {
    crop_around_object(encoded_image, object, SIZE)
}

/// Returns a JPEG of the region around `object` (left, top, right, bottom) in `encoded_image`, or
/// of the full image if `object` is all zeros. It is at most `size`.
pub fn crop_around_object(
    encoded_image: &[u8],
    object: [i32; 4],
    size: (u32, u32),
) -> Option<Vec<u8>> {
    // Unlike `load_from_memory`, this generic decoder is compiled in this crate, fully optimized.
    let reader = image::ImageReader::new(Cursor::new(encoded_image)).with_guessed_format().ok()?;
    let source = reader.decode().ok()?.into_rgb8();
    let [left, top, width, height] = compute_crop(object, source.dimensions(), size);
    let cropped = image::imageops::crop_imm(&source, left, top, width, height).to_image();
    let cropped = Frame::from_rgb(&cropped, Colorimetry::JPEG);
    let downscaled = shrink_frame(&cropped, (size.0 as usize, size.1 as usize));
    encode_jpeg(downscaled.as_ref().unwrap_or(&cropped), 80).ok()
}

/// Returns the crop's left, top, width and height, at the aspect ratio of `size` if that fits.
fn compute_crop(object: [i32; 4], image_size: (u32, u32), size: (u32, u32)) -> [u32; 4] {
    if object == [0; 4] {
        return [0, 0, image_size.0, image_size.1];
    }
    let [left, top, right, bottom] = object.map(|edge| edge as f32);
    let min_scale = f32::max((right - left) / size.0 as f32, (bottom - top) / size.1 as f32);
    // Upscaling by more than 2 would only blur a distant object.
    let scale = (MARGIN * min_scale).max(0.5);
    let fit_axis = |center: f32, target_length: u32, source_length: u32| {
        let length = ((target_length as f32 * scale) as u32).min(source_length);
        (((center - length as f32 / 2.0) as u32).min(source_length - length), length)
    };
    let (left, width) = fit_axis((left + right) / 2.0, size.0, image_size.0);
    let (top, height) = fit_axis((top + bottom) / 2.0, size.1, image_size.1);
    [left, top, width, height]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crop_is_centered_on_object_and_clamped_to_image() {
        assert_eq!(compute_crop([600, 300, 640, 340], (1280, 720), SIZE), [520, 264, 200, 112]);
        assert_eq!(compute_crop([1260, 0, 1280, 20], (1280, 720), SIZE), [1080, 0, 200, 112]);
        assert_eq!(compute_crop([100, 20, 400, 700], (1280, 720), SIZE), [0, 0, 1280, 720]);
        assert_eq!(compute_crop([0; 4], (1280, 720), SIZE), [0, 0, 1280, 720]);
        assert_eq!(compute_crop([-5, 900, 0, 0], (64, 48), SIZE), [0, 0, 64, 48]);
    }
}
