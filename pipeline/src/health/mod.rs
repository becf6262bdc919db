//! Watches a live camera for a lost signal and for a covered or frozen image.

mod image_sample;
#[cfg(test)]
mod tests;

use std::time::Duration;

use image_sample::ImageSample;

use crate::event::{EventBus, HealthCheck, HealthReporter};
use crate::frame::Frame;
use crate::metrics::{ImageFault, Stats};
use crate::source::{SourceSpec, is_image_file};
use crate::time::MonotonicTime;

/// The interval between the frames that are checked.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// An image is covered once it has had no detail for this long. Infrared switching is shorter.
const MIN_COVERED_DURATION: Duration = Duration::from_secs(3);
/// The image of a sensor, which has noise, is frozen once it has not changed for this long.
const SENSOR_FREEZE_TIMEOUT: Duration = Duration::from_secs(10);
/// A network camera's encoder may repeat a still scene exactly until its next keyframe, which can
/// be two minutes away.
const STREAM_FREEZE_TIMEOUT: Duration = Duration::from_secs(150);

/// Returns for how long the image of `source` may stay the same, which is for ever if it is generated.
pub fn get_freeze_timeout(source: &SourceSpec) -> Duration {
    match source {
        SourceSpec::Stream(_) => STREAM_FREEZE_TIMEOUT,
        SourceSpec::Test => Duration::MAX,
        SourceSpec::File(path) if is_image_file(path) || path.is_dir() => Duration::MAX,
        _ => SENSOR_FREEZE_TIMEOUT,
    }
}

/// Keeps one camera's [`ImageFault`] current in its statistics, and publishes its health messages.
#[derive(Debug)]
pub struct HealthMonitor {
    stats: Stats,
    signal: HealthReporter,
    images: [(ImageFault, HealthReporter); 2],
    next_check: MonotonicTime,
    /// Since when every checked frame has had no detail.
    blank_since: Option<MonotonicTime>,
    /// The hash of the last checked frame, and since when frames have had it.
    last_hash: Option<(u64, MonotonicTime)>,
}

impl HealthMonitor {
    /// Messages name `camera`.
    pub fn new(camera: &str, bus: &EventBus, stats: Stats) -> Self {
        let create_reporter = |check| HealthReporter::new(bus.clone(), camera, check);
        Self {
            stats,
            signal: create_reporter(HealthCheck::Signal),
            images: [
                (ImageFault::Covered, create_reporter(HealthCheck::Covered)),
                (ImageFault::Frozen, create_reporter(HealthCheck::Frozen)),
            ],
            next_check: MonotonicTime::default(),
            blank_since: None,
            last_hash: None,
        }
    }

    /// Applies a captured `frame`. The image is frozen once it is unchanged for `freeze_timeout`.
    pub fn check_frame(&mut self, frame: &Frame, freeze_timeout: Duration) {
        let now = frame.metadata.time;
        if now < self.next_check {
            return;
        }
        self.next_check = now + CHECK_INTERVAL;
        self.signal.update_health(now, None);
        let sample = ImageSample::from_luma(frame.planes()[0]);
        self.blank_since = (!sample.has_detail).then(|| self.blank_since.unwrap_or(now));
        self.last_hash.take_if(|(hash, _)| *hash != sample.hash);
        let (_, unchanged_since) = *self.last_hash.get_or_insert((sample.hash, now));
        let fault = match self.blank_since {
            Some(since) => (now - since >= MIN_COVERED_DURATION).then_some(ImageFault::Covered),
            None => (now - unchanged_since >= freeze_timeout).then_some(ImageFault::Frozen),
        };
        let previous = self.stats.replace_image_fault(fault);
        match fault {
            _ if fault == previous => {}
            Some(fault) => tracing::warn!("{}", fault.get_description()),
            None => tracing::info!("the image is restored"),
        }
        for (reported, reporter) in &mut self.images {
            let error = fault.filter(|fault| fault == reported).map(ImageFault::get_description);
            reporter.update_health(now, error);
        }
    }

    /// Applies an attempt to read the source that failed at `now` because of `cause`. The state of
    /// the image is kept until frames arrive again.
    pub fn record_signal_loss(&mut self, now: MonotonicTime, cause: &str) {
        self.next_check = MonotonicTime::default();
        self.signal.update_health(now, Some(&format!("no signal: {cause}")));
    }
}
