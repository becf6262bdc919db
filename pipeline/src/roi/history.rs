//! The areas that were recently planned, which the feedback does not reflect yet.

use std::collections::VecDeque;
use std::time::Duration;

use super::AtlasLayout;
use crate::geometry::{BoxExt, ImageBox};
use crate::time::MonotonicTime;

const CAPACITY: usize = 256;
/// Longer than motion is held.
const MAX_AGE: Duration = Duration::from_millis(600);

/// Each area with its time and scale, oldest first.
#[derive(Debug)]
pub struct History(VecDeque<(MonotonicTime, ImageBox, f32)>);

impl History {
    pub fn new() -> Self {
        Self(VecDeque::with_capacity(CAPACITY))
    }

    pub fn add_layout(&mut self, time: MonotonicTime, layout: &AtlasLayout) {
        for (area, scale) in layout.get_areas() {
            if self.0.len() == CAPACITY {
                self.0.pop_front();
            }
            self.0.push_back((time, area, scale));
        }
    }

    pub fn remove_layout(&mut self, time: MonotonicTime) {
        self.0.retain(|(area_time, ..)| *area_time != time);
    }

    /// Keeps what is recent at `now`, or later than `feedback_time`.
    pub fn remove_expired(&mut self, now: MonotonicTime, feedback_time: MonotonicTime) {
        self.0.retain(|&(time, ..)| now - time < MAX_AGE || time > feedback_time);
    }

    /// Returns the time and scale of the last area that held `bounds` at `min_scale` or more.
    pub fn find_examination(
        &self,
        bounds: &ImageBox,
        min_scale: f32,
    ) -> Option<(MonotonicTime, f32)> {
        let contains = |(_, area, scale): &&(_, ImageBox, f32)| {
            *scale >= min_scale.min(super::FULL_RESOLUTION_SCALE)
                && bounds.compute_fraction_within(area) > 0.95
        };
        self.0.iter().rfind(contains).map(|&(time, _, scale)| (time, scale))
    }
}
