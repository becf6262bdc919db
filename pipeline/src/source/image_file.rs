//! Reads image files.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits, Rgb};

use super::SourceError;
use crate::codec::jpeg_decoder;
use crate::frame::RgbImage;

const MAX_PIXELS: u64 = 128_000_000;
/// For the file, and again for the decoder's own buffers.
const MAX_BYTES: u64 = 1 << 30;

/// Whether `path` is an image, even in a format that [`read_image`] rejects.
pub fn is_image_file(path: &Path) -> bool {
    // Whatever its name, a GIF must be kept from GStreamer, which never finds the end of one.
    detect_format(path).is_some() || detect_format_by_content(path) == Some(ImageFormat::Gif)
}

/// By the file's extension, or by its first bytes if it has none.
pub(super) fn detect_format(path: &Path) -> Option<ImageFormat> {
    match path.extension() {
        None => detect_format_by_content(path),
        // HEIC must be reported as unsupported, not skipped. AVIF has the same container.
        Some(extension) if extension.eq_ignore_ascii_case("heic") => Some(ImageFormat::Avif),
        Some(extension) => ImageFormat::from_extension(extension),
    }
}

fn detect_format_by_content(path: &Path) -> Option<ImageFormat> {
    let mut header = [0; 16];
    // Reading from a pipe would consume the video decoder's input.
    path.is_file().then(|| File::open(path).ok()?.read_exact(&mut header).ok())??;
    image::guess_format(&header).ok()
}

/// Reads a JPEG, PNG, WebP or BMP file, applies its EXIF orientation and composites it on white.
pub fn read_image(path: &Path) -> Result<RgbImage, SourceError> {
    let name = || path.display().to_string();
    let map_io_error = |cause| SourceError::Unreadable { name: name(), cause };
    if path.metadata().map_err(map_io_error)?.len() > MAX_BYTES {
        return Err(SourceError::undecodable(name(), "it is over 1 GB"));
    }
    let bytes = std::fs::read(path).map_err(map_io_error)?;
    let map_image_error = |error: ImageError| SourceError::undecodable(name(), error);
    let mut decoder = match image::guess_format(&bytes) {
        Ok(ImageFormat::Jpeg) if jpeg_decoder::trim_complete_jpeg(&bytes).is_none() => {
            return Err(SourceError::undecodable(name(), "it is truncated"));
        }
        Ok(format) if format.reading_enabled() => {
            let mut reader = ImageReader::with_format(Cursor::new(&bytes), format);
            let mut limits = Limits::default();
            limits.max_alloc = Some(MAX_BYTES);
            reader.limits(limits);
            reader.into_decoder().map_err(map_image_error)?
        }
        _ => return Err(SourceError::UnsupportedImageFormat(name())),
    };
    let ((width, height), limit) = (decoder.dimensions(), "128 megapixels");
    match u64::from(width) * u64::from(height) {
        0 => return Err(SourceError::undecodable(name(), "it has no pixels")),
        1..=MAX_PIXELS => {}
        _ => return Err(SourceError::TooLarge { name: name(), width, height, limit }),
    }
    let orientation = decoder.orientation();
    let mut decoded = DynamicImage::from_decoder(decoder).map_err(map_image_error)?;
    if let Ok(orientation) = orientation {
        decoded.apply_orientation(orientation);
    }
    Ok(flatten_alpha(decoded))
}

/// Composites on white, so that the detector ignores the color values of transparent pixels.
fn flatten_alpha(decoded: DynamicImage) -> RgbImage {
    if !decoded.has_alpha() {
        return decoded.into_rgb8();
    }
    let decoded = decoded.into_rgba8();
    RgbImage::from_fn(decoded.width(), decoded.height(), |x, y| {
        let [red, green, blue, alpha] = decoded[(x, y)].0.map(u16::from);
        Rgb([red, green, blue].map(|value| (255 - (255 - value) * alpha / 255) as u8))
    })
}
