//! Debounces the results of one health check, and publishes its failures and recoveries.

use std::time::Duration;

use jiff::Timestamp;

use super::{EventBus, HealthCheck, HealthMessage, Message};
use crate::time::MonotonicTime;

/// A failure is published once the check has failed for this long, in one interval or in several.
const FAILURE_DELAY: Duration = Duration::from_secs(5);
/// The accumulated failure time decays this many times more slowly than it grows.
const DECAY_DIVISOR: u32 = 10;
/// A recovery is published once the check has passed for the recovery delay, which starts here.
const MIN_RECOVERY_DELAY: Duration = Duration::from_secs(5);
/// Each recovery multiplies the delay of the next, so that a flapping camera stays failed.
const BACKOFF_FACTOR: u32 = 4;
/// The limit of the recovery delay.
const MAX_RECOVERY_DELAY: Duration = Duration::from_mins(15);
/// The recovery delay is reset once the check has passed for this long.
const BACKOFF_RESET_TIME: Duration = Duration::from_mins(30);

/// Publishes a [`HealthMessage`] for each lasting change of one check.
#[derive(Debug)]
pub struct HealthReporter {
    bus: EventBus,
    camera: String,
    check: HealthCheck,
    /// The time of the last update, and whether the check failed then.
    last_update: Option<(MonotonicTime, bool)>,
    /// When the result of the check last changed.
    last_change: MonotonicTime,
    failure_duration: Duration,
    recovery_delay: Duration,
    is_failure_published: bool,
}

impl HealthReporter {
    /// `camera` is empty for the disk. The check is initially healthy.
    pub fn new(bus: EventBus, camera: &str, check: HealthCheck) -> Self {
        Self {
            bus,
            camera: camera.to_owned(),
            check,
            last_update: None,
            last_change: MonotonicTime::default(),
            failure_duration: Duration::ZERO,
            recovery_delay: MIN_RECOVERY_DELAY,
            is_failure_published: false,
        }
    }

    /// Applies the check's result at `now`: its `error`, or `None` if it passes. Call it about once
    /// a second or more often. Under `OverflowPolicy::Drop` it never blocks.
    pub fn update_health(&mut self, now: MonotonicTime, error: Option<&str>) {
        let (last_time, was_failing) = self.last_update.unwrap_or((now, false));
        self.last_update = Some((now, error.is_some()));
        self.failure_duration = match was_failing {
            true => (self.failure_duration + (now - last_time)).min(FAILURE_DELAY),
            false => self.failure_duration.saturating_sub((now - last_time) / DECAY_DIVISOR),
        };
        if was_failing != error.is_some() {
            self.last_change = now;
        }
        let age = now - self.last_change;
        match (error, self.is_failure_published) {
            (Some(error), false) if self.failure_duration >= FAILURE_DELAY => {
                self.publish_change(error, age);
            }
            (None, true) if age >= self.recovery_delay => {
                self.recovery_delay = MAX_RECOVERY_DELAY.min(self.recovery_delay * BACKOFF_FACTOR);
                self.failure_duration = Duration::ZERO;
                self.publish_change(describe_recovery(self.check), age);
            }
            (None, false) if age >= BACKOFF_RESET_TIME => self.recovery_delay = MIN_RECOVERY_DELAY,
            _ => {}
        }
    }

    /// Publishes the opposite of the last state, which began `age` ago.
    fn publish_change(&mut self, detail: &str, age: Duration) {
        let healthy = self.is_failure_published;
        self.is_failure_published = !healthy;
        self.bus.publish(Message::Health(HealthMessage {
            camera: self.camera.clone(),
            check: self.check,
            healthy,
            detail: detail.to_owned(),
            time: Timestamp::now() - age,
        }));
    }
}

fn describe_recovery(check: HealthCheck) -> &'static str {
    match check {
        HealthCheck::Signal => "the signal is restored",
        HealthCheck::Covered => "the image is no longer covered",
        HealthCheck::Frozen => "the image is no longer frozen",
        HealthCheck::Disk => "recording has resumed",
    }
}
