//! Limits the detection rate.

use std::time::Duration;

use crate::frame::FrameMetadata;
use crate::time::MonotonicTime;

/// Selects at most one frame in each `min_interval`, on average.
#[derive(Debug)]
pub(super) struct DetectionThrottle {
    min_interval: Duration,
    next_time: MonotonicTime,
}

impl DetectionThrottle {
    pub fn new(min_interval: Duration) -> Self {
        Self { min_interval, next_time: MonotonicTime::default() }
    }

    pub fn min_interval(&self) -> Duration {
        self.min_interval
    }

    /// The timestamps restart with each video of a batch.
    pub fn reset(&mut self) {
        self.next_time = MonotonicTime::default();
    }

    pub fn select_frame(&mut self, metadata: &FrameMetadata) -> bool {
        let FrameMetadata { time, interval, no_signal, .. } = *metadata;
        if no_signal || time + interval / 2 < self.next_time {
            return false;
        }
        // Counting from the time that was due keeps the mean rate exact.
        let start = if time - self.next_time > interval { time } else { self.next_time };
        self.next_time = start + self.min_interval;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rate_limit_is_exact_for_non_divisors_of_frame_rate() {
        let interval = Duration::from_secs(1) / 30;
        for (rate, expected) in
            [(0.2, 2), (2.0, 20), (7.0, 70), (20.0, 200), (30.0, 300), (99.0, 300)]
        {
            let mut throttle = DetectionThrottle::new(Duration::from_secs_f64(1.0 / rate));
            let is_selected = |&index: &u32| {
                let time = MonotonicTime(Duration::from_secs(77) + interval * index);
                throttle.select_frame(&FrameMetadata { time, interval, ..Default::default() })
            };
            assert_eq!((0..300).filter(is_selected).count(), expected, "at {rate} fps");
        }
    }
}
