//! Motion detection on a grid of blocks, which learns where motion is only noise.

mod detector;
mod grid;
mod noise;
mod regions;
mod shift;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use detector::{KnownObject, MotionDetector};
use grid::Grid;

use crate::geometry::ImageBox;

/// A block counts as changed for this many centiseconds, so that a slow object forms a region.
const HOLD_CENTISECONDS: u8 = 30;

/// The motion in one frame.
#[derive(Clone, Debug, Default)]
pub struct MotionMap {
    grid: Grid,
    /// For each block, whether it has changed by more than its noise, within the hold time.
    is_changed: Vec<bool>,
    regions: Vec<MotionRegion>,
    is_global: bool,
}

/// Adjacent changed blocks that no [`KnownObject`] explains.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MotionRegion {
    /// In frame pixels.
    pub bounds: ImageBox,
    /// The number of changed blocks.
    pub block_count: usize,
    /// The time since the last of them changed.
    pub age: Duration,
    /// Whether it resembles an object. Otherwise it is a few blocks, as of rain, or lies where
    /// motion recurs without one, as in foliage.
    pub is_coherent: bool,
    /// In how many different frames its blocks last changed. For an insect near the lens it is few.
    pub frame_count: u32,
}

impl MotionRegion {
    /// The `age` at which a region disappears, less the rounding of frame intervals.
    pub const MAX_AGE: Duration = Duration::from_millis(10 * (HOLD_CENTISECONDS as u64 - 1));
}

impl MotionMap {
    /// The largest regions, coherent ones first. There are none if the change is global.
    pub fn regions(&self) -> &[MotionRegion] {
        &self.regions
    }

    /// Whether much of the frame has changed, as from a camera movement or a light.
    pub fn is_global(&self) -> bool {
        self.is_global
    }

    /// Returns the fraction of the blocks under `bounds` that have changed, explained or not.
    pub fn compute_changed_fraction(&self, bounds: &ImageBox) -> f32 {
        let (changed_count, count) = self.grid.get_rows(bounds).fold((0, 0), |counts, row| {
            let blocks = &self.is_changed[row];
            (counts.0 + blocks.iter().filter(|&&it| it).count(), counts.1 + blocks.len())
        });
        changed_count as f32 / count.max(1) as f32
    }
}
