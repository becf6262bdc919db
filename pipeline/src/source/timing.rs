//! Frame timeouts, and conversion of source timestamps to the monotonic clock.

use std::time::Duration;

use super::{Source, SourceError};
use crate::frame::Frame;
use crate::thread::Shutdown;
use crate::time::MonotonicTime;

/// How long a source may block before it checks for a shutdown request.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Detects a stalled live source.
pub(super) struct FrameTimeout {
    start: MonotonicTime,
    timeout: Duration,
}

impl FrameTimeout {
    /// `interval` is `None` before the first frame, whose timeout allows for the sensor's startup.
    pub fn new(interval: Option<Duration>) -> Self {
        let timeout = interval.map(|interval| (4 * interval).max(Duration::from_secs(2)));
        Self { start: MonotonicTime::now(), timeout: timeout.unwrap_or(Duration::from_secs(12)) }
    }

    pub fn check_expiry(&self, name: &str) -> Result<(), SourceError> {
        if self.start.elapsed() < self.timeout {
            return Ok(());
        }
        Err(SourceError::Stalled { name: name.to_owned(), timeout: self.timeout })
    }
}

/// Plays a source whose times are stream positions in real time.
#[derive(Clone, Copy)]
pub(super) struct Pacing {
    /// The playback rate, relative to real time.
    speed: f64,
    /// Beyond this lateness, the schedule restarts from the current time.
    max_lateness: Duration,
}

impl Pacing {
    pub const FILE: Self = Self { speed: 1.0, max_lateness: Duration::from_millis(250) };
    /// Drains the backlog that a stall or clock drift leaves.
    pub const LIVE: Self = Self { speed: 1.05, max_lateness: Duration::ZERO };
    /// A longer gap between frames is treated as an invalid timestamp.
    const MAX_GAP: Duration = Duration::from_secs(10);

    /// The source ends one interval after its last frame, which the next file would otherwise
    /// replace at once.
    pub fn wrap_source(self, mut source: Box<dyn Source>) -> Box<dyn Source> {
        // The previous frame's position, and when it was due.
        let mut previous: Option<(MonotonicTime, MonotonicTime)> = None;
        let mut end_time = MonotonicTime::default();
        Box::new(move |frame: &mut Frame, shutdown: &Shutdown| {
            if !source.read(frame, shutdown)? {
                shutdown.wait(end_time - MonotonicTime::now());
                return Ok(false);
            }
            let (position, now) = (frame.metadata.time, MonotonicTime::now());
            let due = previous
                .map_or(now, |(last, due)| self.compute_due_time(due, position - last, now));
            (previous, frame.metadata.time) = (Some((position, due)), due);
            end_time = due + frame.metadata.interval.min(Self::MAX_GAP);
            Ok(!shutdown.wait(due - now))
        })
    }

    /// Returns when a frame is due that is `step` after the one that was due at `previous`.
    fn compute_due_time(
        self,
        previous: MonotonicTime,
        step: Duration,
        now: MonotonicTime,
    ) -> MonotonicTime {
        let due = previous + step.min(Self::MAX_GAP).div_f64(self.speed);
        if now - due <= self.max_lateness { due } else { now }
    }
}

/// Restores the sender's frame spacing after bursts, while tracking the local clock.
#[derive(Default)]
pub(super) struct Dejitter {
    /// The previous frame's sender time and local time.
    last: Option<(Duration, MonotonicTime)>,
}

impl Dejitter {
    const MAX_JITTER: Duration = Duration::from_millis(500);

    /// The previous frame's sender time.
    pub fn get_sender_time(&self) -> Option<Duration> {
        self.last.map(|(sender_time, _)| sender_time)
    }

    pub fn map_time(&mut self, sender_time: Option<Duration>, now: MonotonicTime) -> MonotonicTime {
        let step = sender_time.zip(self.last).map(|(new, (old, _))| new.saturating_sub(old));
        let expected = self.last.zip(step).map(|((_, last_time), step)| last_time + step);
        let time = match expected {
            Some(expected) if expected < now && now - expected < Self::MAX_JITTER => {
                expected + (now - expected) / 32
            }
            _ => now,
        };
        self.last = sender_time.map(|sender_time| (sender_time, time));
        time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_pacing_spreads_fragments_and_drains_a_backlog() {
        let (interval, mut due) =
            (Duration::from_millis(40), MonotonicTime(Duration::from_secs(7)));
        for index in 1..5000_u32 {
            let arrival = MonotonicTime(interval * index.next_multiple_of(50));
            let previous = due;
            due = Pacing::LIVE.compute_due_time(previous, interval, arrival.max(previous));
            assert!(due >= arrival && (38..140).contains(&(due - previous).as_millis()), "{index}");
            assert!(index < 3000 || due - arrival < Duration::from_secs(2), "{index}");
        }
    }

    #[test]
    fn dejitter_smooths_bursts_and_accumulates_no_drift() {
        for drift in [0.99, 1.01] {
            let (mut dejitter, mut previous) = (Dejitter::default(), MonotonicTime::default());
            for index in 0..100_000_u32 {
                let sender_time = Duration::from_millis(40).mul_f64(drift * f64::from(index));
                let now = MonotonicTime(Duration::from_millis(40) * index.next_multiple_of(3));
                let time = dejitter.map_time(Some(sender_time), now);
                assert!(time <= now && now - time < Duration::from_millis(100));
                assert!(index < 10 || (30..50).contains(&(time - previous).as_millis()));
                previous = time;
            }
        }
    }
}
