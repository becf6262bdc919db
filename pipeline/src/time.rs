//! Monotonic and wall-clock time. A Pi's wall clock steps at the first NTP synchronization, so
//! durations use [`MonotonicTime`], and wall-clock time is only for timestamps.

use std::ops::{Add, Sub};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

/// A source of both kinds of time, which tests can replace.
pub trait Clock: std::fmt::Debug + Send + Sync {
    /// Returns the time by which durations are measured.
    fn get_monotonic_time(&self) -> MonotonicTime;

    /// Returns the calendar time, which may step in either direction.
    fn get_wall_time(&self) -> Timestamp;
}

/// A clock that several threads read.
pub type SharedClock = Arc<dyn Clock>;

/// The kernel's clocks.
#[derive(Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn get_monotonic_time(&self) -> MonotonicTime {
        MonotonicTime::now()
    }

    fn get_wall_time(&self) -> Timestamp {
        Timestamp::now()
    }
}

/// A time that never steps, counted from an arbitrary origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MonotonicTime(pub Duration);

impl MonotonicTime {
    /// Reads `CLOCK_MONOTONIC`, the clock of V4L2 and GStreamer buffer timestamps.
    pub fn now() -> Self {
        Self(clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default())
    }

    /// The time from this reading of [`Self::now`] to the present.
    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }
}

impl Add<Duration> for MonotonicTime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

impl Sub for MonotonicTime {
    type Output = Duration;

    /// Saturates at zero if `earlier` is later.
    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}
