//! Maps a camera's presentation times to the monotonic clock, and derives decoding times.

use std::collections::VecDeque;
use std::time::Duration;

/// A camera may begin with a burst of buffered frames, which must end before the offset is known.
const WARM_UP_SECONDS: f64 = 0.5;
/// The lowest delay in this period is taken as the network's own.
const WINDOW_SECONDS: f64 = 2.0;
/// A smaller error is left, so that frames keep the camera's exact spacing.
const MIN_ERROR_SECONDS: f64 = 0.02;
/// A larger error is corrected at once.
const MAX_ERROR_SECONDS: f64 = 1.0;
/// Any other is corrected by changing the rate by this fraction.
const SLEW_RATE: f64 = 0.05;
/// H.264 and H.265 reorder at most this many frames.
const MAX_REORDER_DEPTH: usize = 16;

/// Estimates the offset between two clocks from the least delayed packets. Times are in seconds.
#[derive(Default)]
pub(super) struct SenderClock {
    /// Local time minus sender time.
    offset: f64,
    /// The first and the latest arrival.
    arrivals: Option<(f64, f64)>,
    /// The highest presentation time so far.
    max_time: f64,
    /// The start of the current window, and its lowest delay.
    window: (f64, f64),
    /// What remains to be added to `offset`.
    correction: f64,
}

impl SenderClock {
    /// Records that a packet with the presentation time `time` arrived at `arrival`.
    pub fn record_arrival(&mut self, time: f64, arrival: f64) {
        let (delay, step) = (arrival - time, time - self.max_time);
        if self.arrivals.is_none() {
            (self.offset, self.window) = (delay, (arrival, delay));
        }
        self.arrivals.get_or_insert((arrival, arrival)).1 = arrival;
        self.window.1 = self.window.1.min(delay);
        if !self.is_stable() {
            self.offset = self.window.1;
        } else if step < -2.0 * MAX_ERROR_SECONDS || delay < self.offset - MAX_ERROR_SECONDS {
            // The camera's clock has stepped. Local times continue after the latest.
            self.offset = delay.max(self.offset - step + 0.001);
            (self.max_time, self.window, self.correction) = (time, (arrival, delay), 0.0);
        } else if step > 0.0 {
            if arrival - self.window.0 > WINDOW_SECONDS {
                let error = self.window.1 - self.offset;
                self.correction = if error.abs() > MIN_ERROR_SECONDS { error } else { 0.0 };
                self.window = (arrival, delay);
            }
            let limit = if self.correction > MAX_ERROR_SECONDS {
                self.correction
            } else {
                SLEW_RATE * step
            };
            let change = self.correction.clamp(-limit, limit);
            (self.offset, self.correction) = (self.offset + change, self.correction - change);
        }
        self.max_time = self.max_time.max(time);
    }

    /// Whether the offset now changes only gradually.
    pub fn is_stable(&self) -> bool {
        self.arrivals.is_some_and(|(first, latest)| latest - first > WARM_UP_SECONDS)
    }

    /// Returns local time minus sender time.
    pub fn get_offset(&self) -> f64 {
        self.offset
    }
}

/// RTP has no decoding times. They are the presentation times in ascending order, delayed by the
/// number of frames that the camera reorders.
pub(super) struct DecodingTimes {
    /// Times that are not yet used, one for each frame of delay.
    pending: Vec<Duration>,
    /// The delay in frames. It grows when a frame is reordered further.
    depth: usize,
    /// The latest presentation times.
    history: VecDeque<Duration>,
    last: Duration,
    /// The latest step between decoding times.
    pub interval: Duration,
}

impl DecodingTimes {
    /// Takes the delay from `times`, the presentation times of the first frames in decoding order.
    pub fn new(times: &[Duration]) -> Self {
        let count_later =
            |index: usize| times[..index].iter().filter(|&&it| it > times[index]).count();
        let depth = (0..times.len()).map(count_later).max().unwrap_or(0).min(MAX_REORDER_DEPTH);
        let steps = times.array_windows().map(|&[first, second]| first.abs_diff(second));
        let interval =
            steps.filter(|step| !step.is_zero()).min().unwrap_or(Duration::from_millis(40));
        let first = times.iter().copied().min().unwrap_or_default();
        let get_earlier = |count: usize| first.saturating_sub(interval * count as u32);
        Self {
            pending: (1..=depth).map(get_earlier).collect(),
            depth,
            history: VecDeque::new(),
            last: get_earlier(depth + 1),
            interval,
        }
    }

    /// Returns the decoding time of the next frame, which is strictly increasing.
    pub fn advance_to(&mut self, presentation_time: Duration) -> Duration {
        let later_count = self.history.iter().filter(|&&time| time > presentation_time).count();
        self.depth = self.depth.max(later_count);
        self.history.truncate(MAX_REORDER_DEPTH - 1);
        self.history.push_front(presentation_time);
        self.pending.push(presentation_time);
        self.pending.sort_unstable_by(|a, b| b.cmp(a));
        let is_due = self.pending.len() > self.depth;
        match self.pending.pop_if(|_| is_due).filter(|&time| time > self.last) {
            Some(time) => (self.interval, self.last) = (time - self.last, time),
            // While the delay grows, the decoding time barely advances.
            None => self.last += Duration::from_micros(100),
        }
        self.last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clock_follows_drift_despite_a_buffered_start_and_stalls() {
        for rate in [0.99, 1.0, 1.01] {
            let (mut clock, mut previous) = (SenderClock::default(), None);
            for index in 0..20_000_u32 {
                // Two seconds arrive at once, and later the network stalls for up to three.
                let sent_index =
                    if index % 500 > 425 { index.next_multiple_of(500) } else { index };
                let (time, capture_time) =
                    (60.0 + rate * f64::from(index) / 25.0, f64::from(index) / 25.0);
                clock.record_arrival(time, 1000.0 + f64::from(sent_index.max(50)) / 25.0);
                if clock.is_stable() {
                    let local_time = time + clock.get_offset();
                    assert!((local_time - 1000.0 - capture_time).abs() < 0.1, "{rate} at {index}");
                    let step = previous.replace(local_time).map_or(0.04, |it| local_time - it);
                    assert!((0.037..0.043).contains(&step), "{rate} at {index}: {step}");
                }
            }
        }
    }

    #[test]
    fn clock_continues_across_steps_of_the_sender() {
        for step in [-30.0, 30.0] {
            let mut clock = SenderClock::default();
            for index in 0..200 {
                let arrival = f64::from(index) / 10.0;
                let time = 60.0 + arrival + if index < 100 { 0.0 } else { step };
                clock.record_arrival(time, arrival);
                assert!((time + clock.get_offset() - arrival).abs() < 0.01, "{step} at {index}");
            }
        }
    }

    #[test]
    fn decoding_times_are_regular_with_b_frames_even_if_they_appear_late() {
        let groups = (0..10).flat_map(|group| [4, 2, 1, 3].map(|index| 4 * group + index));
        let times =
            Vec::from_iter([0].into_iter().chain(groups).map(|it| Duration::from_secs(100 + it)));
        for (known_count, first_regular) in [(5, 0), (1, 12)] {
            let mut generator = DecodingTimes::new(&times[..known_count]);
            let actual = Vec::from_iter(times.iter().map(|&time| generator.advance_to(time)));
            assert!(actual.is_sorted_by(|a, b| a < b));
            let expected = (98..).map(Duration::from_secs).take(times.len()).skip(first_regular);
            assert_eq!(actual[first_regular..], Vec::from_iter(expected));
        }
    }
}
