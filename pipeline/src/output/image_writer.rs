//! Writes image files.

use std::io::{Cursor, Write};
use std::path::Path;

use image::ImageFormat;

use super::OutputError;
use crate::annotate::Annotator;
use crate::atomic_file::AtomicFile;
use crate::codec::jpeg_encoder;
use crate::frame::{Colorimetry, Frame, RgbImage};
use crate::geometry::TrackedBox;

const JPEG_QUALITY: u8 = 90;

/// Whether the extension of `path` names a writable image format.
pub fn is_image_path(path: &Path) -> bool {
    get_image_format(path).is_some()
}

/// Writes `image` with `boxes` drawn on it, in the format that `path` names.
pub fn save_annotated_image(
    mut image: RgbImage,
    boxes: &[TrackedBox],
    annotator: &mut Annotator,
    path: &Path,
) -> Result<(), OutputError> {
    let extensions = ".jpg, .png, .webp or .bmp";
    let format = get_image_format(path)
        .ok_or_else(|| OutputError::UnknownFormat { path: path.into(), extensions })?;
    if format != ImageFormat::Jpeg {
        annotator.annotate_image(&mut image, boxes);
        let mut bytes = Cursor::new(Vec::new());
        image.write_to(&mut bytes, format).map_err(|error| OutputError::write(path, error))?;
        return write_file(bytes.get_ref(), path);
    }
    let mut frame = Frame::from_rgb(&image, Colorimetry::JPEG);
    drop(image);
    annotator.annotate_image_frame(&mut frame, boxes);
    save_jpeg(frame, path)
}

pub(super) fn save_jpeg(frame: Frame, path: &Path) -> Result<(), OutputError> {
    write_file(&jpeg_encoder::encode_owned_frame(frame, JPEG_QUALITY)?, path)
}

fn write_file(bytes: &[u8], path: &Path) -> Result<(), OutputError> {
    let write = || -> std::io::Result<_> {
        let file = AtomicFile::create(path)?;
        file.as_file().write_all(bytes)?;
        file.commit(path)
    };
    write().map_err(|error| OutputError::write(path, error))
}

fn get_image_format(path: &Path) -> Option<ImageFormat> {
    ImageFormat::from_path(path).ok().filter(ImageFormat::writing_enabled)
}
