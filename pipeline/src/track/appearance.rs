//! The colors of an object, by which it is told from its neighbors and found after an occlusion.

use crate::frame::Frame;
use crate::geometry::ImageBox;

/// The horizontal stripes of a box, which separate a coat from trousers.
const STRIPE_COUNT: usize = 3;
/// The samples along each side of a stripe.
const SAMPLE_COUNT: usize = 6;
const BIN_COUNT: usize = 8;
/// The fraction of a box's width on each side that is mostly background.
const SIDE_MARGIN: f32 = 0.25;
/// The same of its height.
const END_MARGIN: f32 = 0.08;
/// The range of U and V that the bins span, around gray.
const CHROMA_RANGE: f32 = 64.0;

/// For each stripe, histograms of Y, U and V. Each bin holds the square root of its fraction.
#[derive(Clone, Copy, Debug)]
pub struct ColorHistogram([f32; STRIPE_COUNT * 3 * BIN_COUNT]);

impl ColorHistogram {
    pub fn from_box(bounds: &ImageBox, frame: &Frame) -> Self {
        let columns: [_; SAMPLE_COUNT] =
            list_coordinates(bounds.left, bounds.width(), SIDE_MARGIN, frame.width());
        let rows: [_; STRIPE_COUNT * SAMPLE_COUNT] =
            list_coordinates(bounds.top, bounds.height(), END_MARGIN, frame.height());
        let mut bins = [0.0; _];
        let histograms = bins.as_chunks_mut::<BIN_COUNT>().0;
        for (channel, plane) in frame.planes().into_iter().enumerate() {
            let shift = channel.min(1);
            for (index, y) in rows.into_iter().enumerate() {
                let histogram = &mut histograms[index / SAMPLE_COUNT * 3 + channel];
                let row = plane.row(y >> shift);
                for value in columns.map(|x| f32::from(row[x >> shift])) {
                    let fraction = match channel {
                        // Dark clothes differ by few levels.
                        0 => ((value - 16.0).max(0.0) / 220.0).sqrt(),
                        _ => 0.5 + (value - 128.0) / CHROMA_RANGE,
                    };
                    let position = fraction.clamp(0.0, 0.999) * (BIN_COUNT - 1) as f32;
                    let bin = position as usize;
                    histogram[bin] += 1.0 - (position - bin as f32);
                    histogram[bin + 1] += position - bin as f32;
                }
            }
        }
        Self(bins.map(|count: f32| (count / SAMPLE_COUNT.pow(2) as f32).sqrt()))
    }

    /// Returns the Hellinger distance, from 0 to 1.
    pub fn compute_distance(&self, other: &Self) -> f32 {
        let squares = self.0.iter().zip(&other.0).map(|(a, b)| (a - b) * (a - b));
        (squares.fold(0.0, f32::algebraic_add) / (2 * 3 * STRIPE_COUNT) as f32).sqrt()
    }

    /// Interpolates linearly toward `other` by `weight`.
    pub fn blend(&mut self, other: &Self, weight: f32) {
        self.0.iter_mut().zip(&other.0).for_each(|(bin, target)| *bin += weight * (target - *bin));
    }
}

/// Returns evenly spaced pixels below `limit`, along `length` less the fraction `margin` at each end.
pub fn list_coordinates<const N: usize>(
    start: f32,
    length: f32,
    margin: f32,
    limit: usize,
) -> [usize; N] {
    std::array::from_fn(|index| {
        let fraction = margin + (1.0 - 2.0 * margin) * (index as f32 + 0.5) / N as f32;
        ((start + length * fraction) as usize).min(limit - 1)
    })
}
