//! Learns the blocks in which motion recurs without an object that moves, and its amplitude there.

use super::grid::Grid;

/// What a period with motion adds to a block's activity. A period without any subtracts 1.
const ACTIVITY_INCREMENT: u8 = 32;
/// The activity of five periods, which an object that passes does not reach.
const RECURRENT_ACTIVITY: u8 = 150;
/// Foliage also reaches the blocks this far from those in which it was observed.
const DILATION_RADIUS: usize = 2;

/// Accumulates changes over a period, at the end of which the thresholds are updated.
#[derive(Debug, Default)]
pub struct NoiseModel {
    /// For each block, the largest change of the current period.
    peaks: Vec<u8>,
    activities: Vec<u8>,
    /// For each block, a slowly decaying maximum of its peaks.
    amplitudes: Vec<u8>,
    thresholds: Vec<u8>,
}

impl NoiseModel {
    pub fn new(block_count: usize) -> Self {
        let [peaks, activities, amplitudes, thresholds] = [(); 4].map(|()| vec![0; block_count]);
        Self { peaks, activities, amplitudes, thresholds }
    }

    /// The change that `block` must exceed; 0 unless motion recurs there.
    pub fn get_threshold(&self, block: usize) -> u8 {
        self.thresholds[block]
    }

    /// Records a `change` that no moving object explains.
    pub fn record_noise(&mut self, block: usize, change: u8) {
        self.peaks[block] = self.peaks[block].max(change);
    }

    /// Records that a moving object explains a change in `block`.
    pub fn record_object(&mut self, block: usize) {
        self.activities[block] = self.activities[block].saturating_sub(4);
    }

    pub fn end_period(&mut self, grid: Grid) {
        let Self { peaks, activities, amplitudes, thresholds } = self;
        for ((peak, activity), amplitude) in
            peaks.iter_mut().zip(&mut *activities).zip(&mut *amplitudes)
        {
            let peak = std::mem::take(peak);
            *activity = activity.saturating_add(if peak > 0 { ACTIVITY_INCREMENT } else { 0 });
            *activity = activity.saturating_sub(1);
            let decayed = amplitude.saturating_sub(1);
            *amplitude = decayed + peak.saturating_sub(decayed) / 2;
        }
        thresholds.fill(0);
        for block in (0..activities.len()).filter(|&it| activities[it] >= RECURRENT_ACTIVITY) {
            let threshold = amplitudes[block].saturating_add(amplitudes[block] / 4).max(1);
            for row in grid.get_neighbors(block, DILATION_RADIUS) {
                thresholds[row].iter_mut().for_each(|it| *it = threshold.max(*it));
            }
        }
    }
}
