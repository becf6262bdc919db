//! Compares each block with a reference value.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::grid::Grid;
use super::noise::NoiseModel;
use super::regions::RegionFinder;
use super::shift::ShiftDetector;
use super::{HOLD_CENTISECONDS, MotionMap};
use crate::frame::Frame;
use crate::geometry::ImageBox;
use crate::regions::RegionSet;
use crate::time::MonotonicTime;

/// The change in a block's mean that counts as motion, from a clean frame to a noisy one.
const THRESHOLD: RangeInclusive<u32> = 10..=24;
/// The period of the noise model. The reference also drifts by one level in each.
const PERIOD: Duration = Duration::from_millis(400);
/// A change of the mean luma by a smaller factor is compensated, as flicker or automatic exposure.
const MAX_GAIN: f32 = 1.25;
/// The fraction of changed blocks from which the change is global.
const GLOBAL_FRACTION: f32 = 0.3;

/// A tracked object.
#[derive(Clone, Copy, Debug)]
pub struct KnownObject {
    /// The area that it has recently covered.
    pub bounds: ImageBox,
    /// Whether it is being detected, and so explains the motion in `bounds`.
    pub is_detected: bool,
    /// Whether it has moved lately. Motion over any other object, such as foliage, can be noise.
    pub is_mobile: bool,
}

/// Finds the motion in the frames of one camera. A block's reference is its value when it last
/// changed, so slow motion accumulates. Where motion recurs, it is the background instead.
#[derive(Debug, Default)]
pub struct MotionDetector {
    grid: Grid,
    /// The Y, U and V of each block.
    means: [Vec<u8>; 3],
    references: [Vec<u8>; 3],
    changes: Vec<u8>,
    /// For each block, the centiseconds for which it still counts as changed.
    hold_times: Vec<u8>,
    /// For each block, 0 if it is ignored and otherwise 0xff.
    mask: Vec<u8>,
    /// For each block, whether a mobile object covers it.
    is_occupied: Vec<bool>,
    /// As `mask`, and also 0 under a detected object.
    background: Vec<u8>,
    /// The hold times of the blocks that no object explains.
    unexplained: Vec<u8>,
    noise: NoiseModel,
    region_finder: RegionFinder,
    last_time: MonotonicTime,
    period_start: MonotonicTime,
    shift_detector: ShiftDetector,
}

impl MotionDetector {
    /// Forgets all frames and all that was learned. The next frame applies new masks.
    pub fn reset(&mut self) {
        self.grid = Grid::default();
    }

    /// Replaces `map` with the motion in `frame`, within `area` and outside the ignore masks of
    /// `regions`. Those two are read only for the first frame of each size, which counts as a global change.
    pub fn detect_motion(
        &mut self,
        frame: &Frame,
        area: &ImageBox,
        regions: &RegionSet,
        objects: impl Iterator<Item = KnownObject>,
        map: &mut MotionMap,
    ) {
        let (grid, now) = (Grid::new(frame), frame.metadata.time);
        let is_first = grid != self.grid;
        if is_first {
            *self = Self::new(frame, area, regions);
        }
        grid.compute_means(frame, &mut self.means);
        let [reference_sum, sum] = [&self.references[0], &self.means[0]]
            .map(|lumas| lumas.iter().map(|&it| u32::from(it)).sum::<u32>() + 1);
        let gain = reference_sum as f32 / sum as f32;
        let is_new_scene = is_first || !(1.0 / MAX_GAIN..MAX_GAIN).contains(&gain);
        let elapsed = now - std::mem::replace(&mut self.last_time, now);
        let centiseconds = ((elapsed.as_millis() + 5) / 10).clamp(1, 255) as u8;
        self.hold_times.iter_mut().for_each(|it| *it = it.saturating_sub(centiseconds));
        self.mark_objects(objects);
        let is_camera_moving =
            self.shift_detector.detect_movement(grid, &self.means[0], &self.background, elapsed);
        if is_new_scene {
            self.references.clone_from(&self.means);
        } else {
            // What changes while the camera moves is not noise.
            self.update_blocks((gain * 128.0).round() as u16, !is_camera_moving);
        }
        if now - self.period_start >= PERIOD {
            self.period_start = now;
            self.noise.end_period(grid);
            self.drift_references();
        }
        (map.grid, map.is_global) = (grid, is_new_scene || is_camera_moving || self.is_global());
        self.fill_map(map);
    }

    fn new(frame: &Frame, area: &ImageBox, regions: &RegionSet) -> Self {
        let (grid, now) = (Grid::new(frame), frame.metadata.time);
        let block_count = grid.get_block_count();
        let mut mask = vec![0; block_count];
        for block in grid.get_rows(area).flatten() {
            let center = grid.get_center(block, frame);
            let is_ignored = regions.ignore_masks.values().any(|mask| mask.contains(center));
            mask[block] = if is_ignored { 0 } else { 0xff };
        }
        Self {
            grid,
            mask,
            changes: vec![0; block_count],
            hold_times: vec![0; block_count],
            is_occupied: vec![false; block_count],
            noise: NoiseModel::new(block_count),
            region_finder: RegionFinder::new(block_count),
            last_time: now,
            period_start: now,
            ..Self::default()
        }
    }

    fn mark_objects(&mut self, objects: impl Iterator<Item = KnownObject>) {
        self.is_occupied.fill(false);
        self.background.clone_from(&self.mask);
        for KnownObject { bounds, is_detected, is_mobile } in objects {
            for row in self.grid.get_rows(&bounds) {
                if is_detected {
                    self.background[row.clone()].fill(0);
                }
                if is_mobile {
                    self.is_occupied[row].fill(true);
                }
            }
        }
    }

    /// Whether much of what no object covers has changed.
    fn is_global(&self) -> bool {
        let blocks = self.hold_times.iter().zip(&self.background);
        let (changed_count, count) = blocks.fold((0, 0), |counts, (&time, &mask)| {
            (counts.0 + u32::from(time & mask > 0), counts.1 + u32::from(mask > 0))
        });
        changed_count as f32 > GLOBAL_FRACTION * count as f32
    }

    /// Finds the blocks that have changed. `gain`, in 128ths, takes lumas to the reference's exposure.
    fn update_blocks(&mut self, gain: u16, should_learn: bool) {
        let apply_gain = |luma: u8| ((u16::from(luma) * gain + 64) >> 7).min(255) as u8;
        let Self { means: [y, u, v], references: [last_y, last_u, last_v], changes, .. } = self;
        let lumas = y.iter().zip(&*last_y);
        let chromas = u.iter().zip(&*last_u).zip(v.iter().zip(&*last_v));
        for ((change, mask), ((&y, &last_y), ((u, &last_u), (v, &last_v)))) in
            changes.iter_mut().zip(&self.mask).zip(lumas.zip(chromas))
        {
            // Clipped highlights do not follow the gain.
            let luma_change = y.abs_diff(last_y).min(apply_gain(y).abs_diff(last_y));
            *change = luma_change.max(u.abs_diff(last_u)).max(v.abs_diff(last_v)) & mask;
        }
        // Sensor noise changes all blocks alike, and the maximum by about five times the mean.
        let sum: u32 = changes.iter().map(|&change| u32::from(change.min(8))).sum();
        let noise = 5 * sum / changes.len().max(1) as u32;
        let threshold = noise.clamp(*THRESHOLD.start(), *THRESHOLD.end()) as u8;

        for (block, &change) in changes.iter().enumerate().filter(|(_, it)| **it >= threshold) {
            // Camera shake and compression artifacts change the blocks at high-contrast edges.
            let neighbors = self.grid.get_neighbors(block, 1).flat_map(|row| &last_y[row]);
            let contrast = neighbors.map(|it| it.abs_diff(last_y[block])).max().unwrap_or(0);
            if change - threshold < contrast / 5 {
                continue;
            }
            if self.is_occupied[block] {
                self.noise.record_object(block);
            } else if should_learn {
                self.noise.record_noise(block, change);
            }
            let noise_threshold = self.noise.get_threshold(block);
            if change > noise_threshold {
                self.hold_times[block] = HOLD_CENTISECONDS;
            }
            let means = [apply_gain(y[block]), u[block], v[block]];
            for (reference, mean) in [&mut *last_y, last_u, last_v].into_iter().zip(means) {
                let step = if noise_threshold > 0 { 1 } else { u8::MAX };
                reference[block] = move_toward(reference[block], mean, step);
            }
        }
    }

    /// Absorbs gradual changes of the lighting.
    fn drift_references(&mut self) {
        for (references, means) in self.references.iter_mut().zip(&self.means) {
            references
                .iter_mut()
                .zip(means)
                .for_each(|(it, &mean)| *it = move_toward(*it, mean, 1));
        }
    }

    fn fill_map(&mut self, map: &mut MotionMap) {
        map.is_changed.clear();
        map.is_changed.extend(self.hold_times.iter().map(|&time| time > 0));
        self.unexplained.clear();
        if !map.is_global {
            let blocks = self.hold_times.iter().zip(&self.background);
            self.unexplained.extend(blocks.map(|(time, mask)| time & mask));
        }
        let Self { region_finder, unexplained, noise, .. } = self;
        region_finder.find_regions(self.grid, unexplained, noise, &mut map.regions);
    }
}

/// Returns `value`, changed toward `target` by at most `step`.
fn move_toward(value: u8, target: u8, step: u8) -> u8 {
    target.max(value.saturating_sub(step)).min(value.saturating_add(step))
}
