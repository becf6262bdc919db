//! Converts frames as they are stored to frames as they are displayed: progressive, with square
//! pixels.

use super::{Resolution, SourceError};
use crate::frame::{Frame, Resizer};

/// Scales frames horizontally to square pixels. The height stays the same.
#[derive(Debug)]
pub(super) struct AspectCorrector {
    display_size: (usize, usize),
    resizer: Resizer,
    stored: Frame,
}

impl AspectCorrector {
    /// Returns `None` if frames of `size` already have their display width. `pixel_aspect_ratio`
    /// is a pixel's width divided by its height; zero and NaN mean that it is unknown.
    pub fn new(
        source_name: &str,
        size: Resolution,
        pixel_aspect_ratio: f64,
    ) -> Result<Option<Self>, SourceError> {
        let exact_width = f64::from(size.width) * pixel_aspect_ratio;
        if !exact_width.is_normal() || (exact_width - f64::from(size.width)).abs() < 2.0 {
            return Ok(None);
        }
        let width = (2.0 * (exact_width / 2.0).round()).max(2.0) as u32;
        Resolution { width, ..size }.check_limit(source_name)?;
        let display_size = (width as usize, size.height as usize);
        Ok(Some(Self { display_size, resizer: Resizer::default(), stored: Frame::default() }))
    }

    /// Replaces `frame` with its scaled copy. It allocates only while buffers grow.
    pub fn correct_frame(&mut self, frame: &mut Frame) {
        std::mem::swap(frame, &mut self.stored);
        self.resizer.resize_into(&self.stored, self.display_size, frame);
    }
}

/// Replaces the bottom field with rows interpolated from the top field.
pub(super) fn deinterlace_frame(frame: &mut Frame) {
    for plane in frame.planes_mut() {
        for y in (1..plane.height).step_by(2) {
            let (above, rest) = plane.data[(y - 1) * plane.stride..].split_at_mut(plane.stride);
            let (row, below) = rest.split_at_mut(plane.stride);
            let below: &[u8] = if y + 1 < plane.height { below } else { above };
            for ((sample, &above), &below) in row.iter_mut().zip(&*above).zip(below) {
                *sample = above.midpoint(below);
            }
        }
    }
}
