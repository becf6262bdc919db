//! Fills masked regions with black before any other stage receives the frame.

use std::ops::Range;
use std::sync::Arc;

use crate::frame::{Frame, RgbImage};
use crate::regions::{RegionHandle, RegionSet};

/// The privacy masks of one camera.
#[derive(Clone, Debug, Default)]
pub struct PrivacyMasks {
    handle: RegionHandle,
    regions: Arc<RegionSet>,
    /// The frame size that `pixel_runs` was computed for.
    size: (usize, usize),
    /// Rows and runs of columns, in luma and in chroma.
    pixel_runs: [Vec<(usize, Range<usize>)>; 2],
}

impl PrivacyMasks {
    /// Masks that hide every pixel that a current privacy mask of `handle` touches.
    pub fn new(handle: RegionHandle) -> Self {
        Self { handle, ..Self::default() }
    }

    /// Masks `frame`. It allocates only when the size or the masks change.
    pub fn apply_to_frame(&mut self, frame: &mut Frame) {
        self.update_pixel_runs(frame.width(), frame.height());
        let black = frame.colorimetry.get_black_yuv();
        for (index, mut plane) in frame.planes_mut().into_iter().enumerate() {
            for (row, columns) in &self.pixel_runs[index.min(1)] {
                plane.row_mut(*row)[columns.clone()].fill(black[index]);
            }
        }
    }

    /// Masks `image`.
    pub fn apply_to_image(&mut self, image: &mut RgbImage) {
        let width = image.width() as usize;
        self.update_pixel_runs(width, image.height() as usize);
        let bytes: &mut [u8] = image;
        for (row, columns) in &self.pixel_runs[0] {
            bytes[3 * row * width..][3 * columns.start..3 * columns.end].fill(0);
        }
    }

    fn update_pixel_runs(&mut self, width: usize, height: usize) {
        let is_replaced = self.handle.refresh_regions(&mut self.regions);
        if std::mem::replace(&mut self.size, (width, height)) == (width, height) && !is_replaced {
            return;
        }
        let luma: Vec<_> = self
            .regions
            .privacy_masks
            .values()
            .flat_map(|p| p.compute_pixel_runs(width, height))
            .collect();
        let chroma = luma.iter().map(|(row, run)| (row / 2, run.start / 2..run.end.div_ceil(2)));
        let chroma = chroma.collect();
        self.pixel_runs = [luma, chroma];
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Colorimetry;

    #[test]
    fn masks_exactly_an_added_polygon_at_each_size() {
        let handle = RegionHandle::default();
        let mut masks = PrivacyMasks::new(handle.clone());
        masks.apply_to_frame(&mut Frame::new(64, 48, Colorimetry::default()));
        let privacy_masks = [("right".into(), "0.5,0 1,0 1,1 0.5,1".parse().unwrap())].into();
        handle.replace_regions(RegionSet { privacy_masks, ..RegionSet::default() });
        for (width, height) in [(64, 48), (101, 57)] {
            let mut frame = Frame::new(width, height, Colorimetry::default());
            frame.fill([200, 60, 60]);
            masks.apply_to_frame(&mut frame);
            for (plane, [unmasked, black]) in
                frame.planes().iter().zip([[200, 16], [60, 128], [60, 128]])
            {
                for (left, right) in plane.rows().map(|row| row.split_at(row.len() / 2)) {
                    assert!(left.iter().all(|&value| value == unmasked));
                    assert!(right.iter().all(|&value| value == black));
                }
            }
        }
        let mut image = RgbImage::from_pixel(10, 3, image::Rgb([9; 3]));
        masks.apply_to_image(&mut image);
        assert!(image.enumerate_pixels().all(|(x, _, pixel)| (x >= 5) == (pixel.0 == [0; 3])));
    }
}
