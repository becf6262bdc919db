//! Measures from a sparse grid of pixels whether an image has detail, and whether it has changed.

use crate::frame::Plane;

/// The cells across the image, and down it.
const COLUMN_COUNT: usize = 32;
const ROW_COUNT: usize = 16;
/// The samples along each side of a cell. They alternate between two sets, like a checkerboard.
const CELL_SIDE: usize = 6;
/// The fraction of the height that is left out at the top and at the bottom, where cameras draw
/// their name and a clock.
const MARGIN: f32 = 0.12;
/// The mean square of the detail below which an image has none, in luma levels.
const MIN_DETAIL_ENERGY: f32 = 0.3;
/// The standard errors, due to noise, by which it must exceed that.
const MIN_SIGNIFICANCE: f32 = 2.0;

/// What the samples of one frame show.
#[derive(Clone, Copy, Debug)]
pub struct ImageSample {
    /// Whether it shows more than noise and a smooth gradient, however dark it is.
    pub has_detail: bool,
    /// Equal for frames whose samples are.
    pub hash: u64,
}

impl ImageSample {
    /// Reads the same number of pixels at any resolution.
    pub fn from_luma(luma: Plane) -> Self {
        let columns: [_; COLUMN_COUNT * CELL_SIDE] = list_coordinates(luma.width, 0.0);
        let rows: [_; ROW_COUNT * CELL_SIDE] = list_coordinates(luma.height, MARGIN);
        let (mut sums, mut hash) = ([[[0u16; 2]; COLUMN_COUNT]; ROW_COUNT], 0u64);
        for (y, row) in rows.into_iter().map(|row| luma.row(row)).enumerate() {
            for (x, pixel) in columns.iter().map(|&column| row[column]).enumerate() {
                sums[y / CELL_SIDE][x / CELL_SIDE][(x + y) % 2] += u16::from(pixel);
                hash = hash.wrapping_mul(31).wrapping_add(pixel.into());
            }
        }
        // The two sets share the scene's detail, and have independent noise.
        let (mut detail_energy, mut noise_energy) = (0.0, 0.0);
        let cell_count = ((ROW_COUNT - 2) * (COLUMN_COUNT - 2)) as f32;
        for (y, x) in (1..ROW_COUNT - 1).flat_map(|y| (1..COLUMN_COUNT - 1).map(move |x| (y, x))) {
            let [first, second] = [0, 1].map(|set| {
                let neighbors = [sums[y - 1][x], sums[y + 1][x], sums[y][x - 1], sums[y][x + 1]];
                let surround = neighbors.iter().map(|it| f32::from(it[set])).sum::<f32>() / 4.0;
                (f32::from(sums[y][x][set]) - surround) / (CELL_SIDE.pow(2) / 2) as f32
            });
            detail_energy += first * second / cell_count;
            noise_energy += (first - second).powi(2) / 2.0 / cell_count;
        }
        let standard_error = noise_energy / cell_count.sqrt();
        let has_detail = detail_energy > MIN_DETAIL_ENERGY + MIN_SIGNIFICANCE * standard_error;
        Self { has_detail, hash }
    }
}

/// Returns evenly spaced pixels along `length`, less the fraction `margin` at each end.
fn list_coordinates<const N: usize>(length: usize, margin: f32) -> [usize; N] {
    crate::track::list_coordinates(0.0, length as f32, margin, length)
}
