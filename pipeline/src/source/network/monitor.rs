//! Decides when a network camera has failed, from the frame rate that it really delivers.

use std::collections::VecDeque;
use std::time::Duration;

use super::receiver::Receiver;
use crate::metrics::Heartbeat;
use crate::source::SourceError;
use crate::thread::Shutdown;
use crate::time::MonotonicTime;

/// While the rate is unknown. Servers may withhold all data until the next keyframe.
const INITIAL_TIMEOUT: Duration = Duration::from_secs(35);
/// While data arrives but no frame has been decoded yet.
const KEYFRAME_TIMEOUT: Duration = Duration::from_secs(120);
const MIN_TIMEOUT: Duration = Duration::from_secs(2);
/// While fewer than [`MIN_GAP_COUNT`] gaps are known.
const MIN_PROVISIONAL_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_GAP_COUNT: usize = 4;
const MAX_GAP_COUNT: usize = 16;
/// The frames of a burst are spaced by at most this, so that later stages need not drop them.
const MAX_BURST_SPACING: Duration = Duration::from_millis(10);

/// The times between the latest frames.
#[derive(Default)]
struct FrameGaps(VecDeque<Duration>);

impl FrameGaps {
    fn push_gap(&mut self, gap: Duration) {
        if self.0.len() == MAX_GAP_COUNT {
            self.0.pop_front();
        }
        self.0.push_back(gap.min(INITIAL_TIMEOUT));
    }

    fn get_timeout(&self) -> Duration {
        let minimum =
            if self.0.len() < MIN_GAP_COUNT { MIN_PROVISIONAL_TIMEOUT } else { MIN_TIMEOUT };
        self.0.iter().max().map_or(INITIAL_TIMEOUT, |&longest| (3 * longest).max(minimum))
    }
}

pub(super) struct StreamMonitor {
    pub receiver: Receiver,
    heartbeat: Heartbeat,
    /// When the current wait for a frame began.
    wait_start: MonotonicTime,
    /// When the previous frame was delivered, and its time by the camera's clock.
    previous: Option<(MonotonicTime, Option<Duration>)>,
    gaps: FrameGaps,
    /// Replaces the timeout that follows from `gaps`.
    pub fixed_timeout: Option<Duration>,
    /// The time of the first frame, and the number since.
    first: Option<(MonotonicTime, u32)>,
}

impl StreamMonitor {
    pub fn new(receiver: Receiver, heartbeat: Heartbeat) -> Self {
        let (wait_start, gaps) = (MonotonicTime::now(), FrameGaps::default());
        let (previous, fixed_timeout, first) = (None, None, None);
        Self { receiver, heartbeat, wait_start, previous, gaps, fixed_timeout, first }
    }

    pub fn restart_timeout(&mut self) {
        self.wait_start = MonotonicTime::now();
    }

    /// Fails if the connection has failed or a frame is overdue. Call it while waiting for one:
    /// it also tells the watchdog that the wait is not a hang.
    pub fn check_stream(&mut self) -> Result<(), SourceError> {
        self.heartbeat.set_busy();
        self.receiver.check_thread()?;
        let mut timeout = self.fixed_timeout.unwrap_or_else(|| self.gaps.get_timeout());
        let silence = self.receiver.activity.get_last_data_time().map(MonotonicTime::elapsed);
        if self.previous.is_none() && silence.is_some_and(|silence| silence < timeout) {
            timeout = KEYFRAME_TIMEOUT;
        }
        if self.wait_start.elapsed() < timeout {
            return Ok(());
        }
        let cause = match silence {
            None => "the camera accepted the request but no video data arrived",
            Some(silence) if silence < timeout / 2 => "data arrives but none of it decodes",
            Some(_) => "the connection is open but the camera stopped sending",
        };
        Err(self.receiver.create_error(format!("no frame for {} s: {cause}", timeout.as_secs())))
    }

    /// Records a frame whose time by the camera's clock is `timestamp`. Within a burst, it waits
    /// briefly first.
    pub fn record_frame(&mut self, timestamp: Option<Duration>, shutdown: &Shutdown) {
        let (start, frame_count) = self.first.get_or_insert((MonotonicTime::now(), 0));
        *frame_count = frame_count.saturating_add(1);
        if let Some((previous_time, previous_timestamp)) = self.previous {
            // A cached group of frames arrives at once, so only its timestamps show the rate.
            let step = timestamp.zip(previous_timestamp).map(|(new, old)| new.saturating_sub(old));
            let gap = previous_time.elapsed();
            self.gaps.push_gap(gap.max(step.unwrap_or_default()));
            // A fraction of the frame interval, so that a backlog always shrinks.
            let interval = step.unwrap_or_else(|| start.elapsed() / *frame_count);
            let spacing = (interval / 3).min(MAX_BURST_SPACING);
            if gap < spacing {
                shutdown.wait(spacing - gap);
            }
        }
        self.previous = Some((MonotonicTime::now(), timestamp));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeout_follows_the_delivered_rate() {
        let mut gaps = FrameGaps::default();
        assert_eq!(gaps.get_timeout(), INITIAL_TIMEOUT);
        for (gap_ms, count, expected_seconds) in
            [(40, 1, 10), (40, 3, 2), (3000, 1, 9), (40, 15, 9), (40, 1, 2), (20_000, 1, 60)]
        {
            (0..count).for_each(|_| gaps.push_gap(Duration::from_millis(gap_ms)));
            assert_eq!(gaps.get_timeout(), Duration::from_secs(expected_seconds));
        }
    }
}
