//! Detects a movement of the camera, from the optical flow in each of a few tiles.

use std::time::Duration;

use super::grid::Grid;

/// The tiles along each axis.
const TILE_COUNT: usize = 4;
/// The time constant of the accumulated shift, in seconds.
const TIME_CONSTANT: f32 = 0.7;
/// The accumulated shift that counts as movement, in blocks. Vibration stays below it.
const MIN_SHIFT: f32 = 0.4;
/// A tile with a smaller mean squared gradient has too little texture to measure.
const MIN_GRADIENT_ENERGY: f32 = 20.0;

/// Lucas-Kanade flow on block means. Objects and foliage move only some tiles, so the median counts.
#[derive(Debug, Default)]
pub struct ShiftDetector {
    previous: Vec<u8>,
    /// Horizontal and vertical.
    shift: [f32; 2],
}

impl ShiftDetector {
    /// Whether the scene has been shifting, up to the frame whose block means are `lumas`. Blocks
    /// whose `mask` is 0 are ignored.
    pub fn detect_movement(
        &mut self,
        grid: Grid,
        lumas: &[u8],
        mask: &[u8],
        elapsed: Duration,
    ) -> bool {
        if self.previous.len() == lumas.len() {
            let decay = (-elapsed.as_secs_f32() / TIME_CONSTANT).exp();
            let offsets = [1, grid.column_count];
            self.shift = [0, 1].map(|axis| {
                decay * self.shift[axis] + self.measure_flow(grid, lumas, mask, offsets[axis])
            });
        }
        lumas.clone_into(&mut self.previous);
        self.shift[0].hypot(self.shift[1]) > MIN_SHIFT
    }

    /// Returns the median flow in blocks, along the axis on which neighbors are `offset` apart.
    fn measure_flow(&self, grid: Grid, lumas: &[u8], mask: &[u8], offset: usize) -> f32 {
        let [width, height] =
            [grid.column_count, grid.row_count].map(|count| count.saturating_sub(2) / TILE_COUNT);
        let (mut flows, mut count) = ([0.0; TILE_COUNT * TILE_COUNT], 0);
        for tile in 0..if width > 0 { flows.len() } else { 0 } {
            let (left, top) = (1 + tile % TILE_COUNT * width, 1 + tile / TILE_COUNT * height);
            let (mut energy, mut correlation) = (0.0, 0.0);
            for start in (top..top + height).step_by(2).map(|row| row * grid.column_count + left) {
                let [before, after] =
                    [start - offset, start + offset].map(|it| &lumas[it..][..width]);
                let changes = lumas[start..][..width].iter().zip(&self.previous[start..][..width]);
                let subtract = |(&a, &b): (&u8, &u8)| i32::from(i16::from(a) - i16::from(b));
                let pairs = after.iter().zip(before).map(subtract).zip(changes.map(subtract));
                let sums = pairs.zip(&mask[start..][..width]).fold(
                    (0, 0),
                    |sums, ((gradient, change), &mask)| {
                        let gradient = if mask > 0 { gradient } else { 0 };
                        (sums.0 + gradient * gradient, sums.1 + gradient * change)
                    },
                );
                (energy, correlation) = (energy + sums.0 as f32, correlation + sums.1 as f32);
            }
            if energy > MIN_GRADIENT_ENERGY * (width * height / 2) as f32 {
                flows[count] = -2.0 * correlation / energy;
                count += 1;
            }
        }
        // A single object on a plain background is not the camera.
        let flows = &mut flows[..count.max(TILE_COUNT * TILE_COUNT / 2 + 1)];
        *flows.select_nth_unstable_by(flows.len() / 2, f32::total_cmp).1
    }
}
