//! Groups changed blocks into regions.

use std::time::Duration;

use super::grid::Grid;
use super::noise::NoiseModel;
use super::{HOLD_CENTISECONDS, MotionRegion};
use crate::geometry::BoxExt;

/// Only this many regions are kept.
pub const MAX_REGION_COUNT: usize = 64;
/// Blocks this far apart are connected, since an object's uniform parts do not change.
const CONNECTION_RADIUS: usize = 2;
/// A smaller region is discarded.
const MIN_BLOCK_COUNT: usize = 3;
/// A coherent region has this many blocks.
const MIN_COHERENT_BLOCK_COUNT: f32 = 10.0;
/// The weight in that count of a block in which motion recurs.
const RECURRENT_BLOCK_WEIGHT: f32 = 0.25;
/// They also fill this fraction of its bounds.
const MIN_COHERENT_DENSITY: f32 = 0.15;

/// A flood fill, whose stack is reused.
#[derive(Debug, Default)]
pub struct RegionFinder {
    stack: Vec<usize>,
}

impl RegionFinder {
    pub fn new(block_count: usize) -> Self {
        Self { stack: Vec::with_capacity(block_count) }
    }

    /// Replaces `regions` with the connected components of the nonzero `hold_times`, which it clears.
    pub fn find_regions(
        &mut self,
        grid: Grid,
        hold_times: &mut [u8],
        noise: &NoiseModel,
        regions: &mut Vec<MotionRegion>,
    ) {
        let get_rank = |it: &MotionRegion| std::cmp::Reverse((it.is_coherent, it.block_count));
        regions.clear();
        regions.reserve(MAX_REGION_COUNT + 1);
        let mut seed = 0;
        while let Some(offset) = hold_times[seed..].iter().position(|&it| it > 0) {
            seed += offset;
            let region = self.fill_region(grid, seed, hold_times, noise);
            if region.block_count >= MIN_BLOCK_COUNT {
                let index = regions.partition_point(|it| get_rank(it) <= get_rank(&region));
                regions.insert(index, region);
                regions.truncate(MAX_REGION_COUNT);
            }
        }
    }

    fn fill_region(
        &mut self,
        grid: Grid,
        seed: usize,
        hold_times: &mut [u8],
        noise: &NoiseModel,
    ) -> MotionRegion {
        let seed_bounds = grid.get_bounds(seed);
        let (mut bounds, mut block_count, mut weight) = (seed_bounds, 0, 0.0);
        // A set of hold times, as bits.
        let mut times = 1u32 << std::mem::take(&mut hold_times[seed]);
        self.stack.push(seed);
        while let Some(block) = self.stack.pop() {
            bounds = bounds.unite(&grid.get_bounds(block));
            block_count += 1;
            weight += if noise.get_threshold(block) > 0 { RECURRENT_BLOCK_WEIGHT } else { 1.0 };
            for row in grid.get_neighbors(block, CONNECTION_RADIUS) {
                for (neighbor, time) in row.clone().zip(&mut hold_times[row]).filter(|it| *it.1 > 0)
                {
                    times |= 1 << std::mem::take(time);
                    self.stack.push(neighbor);
                }
            }
        }
        let density = weight * seed_bounds.area() / bounds.area();
        let is_coherent = weight >= MIN_COHERENT_BLOCK_COUNT && density >= MIN_COHERENT_DENSITY;
        let age = Duration::from_millis(10) * (u32::from(HOLD_CENTISECONDS) - times.ilog2());
        MotionRegion { bounds, block_count, age, is_coherent, frame_count: times.count_ones() }
    }
}
