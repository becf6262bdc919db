//! Latency measurements and their percentiles.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Durations in ascending order.
pub struct LatencySamples(Vec<Duration>);

impl LatencySamples {
    pub fn new(mut durations: Vec<Duration>) -> Self {
        durations.sort_unstable();
        Self(durations)
    }

    /// Measures each of `call_count` calls of `operation`.
    pub fn measure_calls<T>(
        call_count: usize,
        mut operation: impl FnMut() -> Result<T>,
    ) -> Result<Self> {
        let measure_call = |_| {
            let start = Instant::now();
            operation().map(|_| start.elapsed())
        };
        (0..call_count).map(measure_call).collect::<Result<_>>().map(Self::new)
    }

    /// There must be at least one measurement.
    pub fn get_percentile_ms(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent).div_ceil(100) - 1].as_nanos() as f64 / 1e6
    }
}
