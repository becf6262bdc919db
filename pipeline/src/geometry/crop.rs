//! The region of the frame that is passed to the detector.

use std::str::FromStr;

use super::Rect;

/// Left, top, width and height: fractions of the frame if none is above 1, and otherwise pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Crop([f32; 4]);

/// A crop that does not intersect the frame.
#[derive(Debug, thiserror::Error)]
#[error("--crop lies outside the {0}x{1} frame; give it as fractions, such as 0.5,0,0.5,0.5")]
pub struct CropOutOfBoundsError(usize, usize);

impl Crop {
    /// Returns the intersection of `crop` with the frame, or the full frame if there is no crop.
    pub fn resolve_region(
        crop: Option<Self>,
        width: usize,
        height: usize,
    ) -> Result<Rect, CropOutOfBoundsError> {
        let Some(crop) = crop else { return Ok(Rect { left: 0, top: 0, width, height }) };
        crop.compute_region(width, height).ok_or(CropOutOfBoundsError(width, height))
    }

    pub(crate) fn compute_region(self, frame_width: usize, frame_height: usize) -> Option<Rect> {
        let [left, top, width, height] = self.0;
        let is_fractional = self.0.iter().all(|&value| value <= 1.0);
        let resolve_axis = |start: f32, length: f32, side: usize| {
            let scale = if is_fractional { side as f32 } else { 1.0 };
            // Chroma samples start at even coordinates.
            let first = (start * scale).round() as usize & !1;
            let end = (((start + length) * scale).round() as usize).min(side);
            (first < end).then(|| (first, end - first))
        };
        let ((left, width), (top, height)) =
            (resolve_axis(left, width, frame_width)?, resolve_axis(top, height, frame_height)?);
        Some(Rect { left, top, width, height })
    }
}

impl FromStr for Crop {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse_number = |text: &str| text.trim().parse().ok().filter(|n| (0.0..1e6).contains(n));
        let numbers: Option<Vec<f32>> = text.split(',').map(parse_number).collect();
        let has_consistent_units = |numbers: &[f32; 4]| {
            numbers.iter().all(|&n| n <= 1.0) || numbers.iter().all(|n| n.fract() == 0.0)
        };
        numbers
            .and_then(|numbers| <[f32; 4]>::try_from(numbers).ok())
            .filter(|numbers| numbers[2] > 0.0 && numbers[3] > 0.0 && has_consistent_units(numbers))
            .map(Self)
            .ok_or("write LEFT,TOP,WIDTH,HEIGHT, in pixels or as fractions such as 0.5,0,0.5,0.5")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_region(text: &str) -> Option<[usize; 4]> {
        let region = text.parse::<Crop>().unwrap().compute_region(1920, 1080)?;
        Some([region.left, region.top, region.width, region.height])
    }

    #[test]
    fn fractions_and_pixels_resolve_to_same_region() {
        assert_eq!(parse_region("0.5, 0, 0.5, 0.5"), Some([960, 0, 960, 540]));
        assert_eq!(parse_region("960,0,960,540"), Some([960, 0, 960, 540]));
        assert_eq!(parse_region("1801,1001,640,640"), Some([1800, 1000, 120, 80]));
        assert_eq!(parse_region("1920,0,640,640"), None);
        for invalid in ["0.5,0.5,640,640", "0,0,0,1", "1,2,3", "-1,0,5,5"] {
            assert!(invalid.parse::<Crop>().is_err(), "{invalid}");
        }
    }
}
