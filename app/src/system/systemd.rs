//! Sends readiness, status and watchdog notifications to systemd. Outside a unit, nothing is sent.

use std::time::Duration;

use pisight_pipeline::metrics::Stats;
use sd_notify::NotifyState;

#[derive(Debug)]
pub struct Notifier {
    /// The unit's `WatchdogSec`.
    watchdog_timeout: Option<Duration>,
}

impl Notifier {
    pub fn new() -> Self {
        Self { watchdog_timeout: sd_notify::watchdog_enabled() }
    }

    /// Starts the watchdog timer.
    pub fn notify_ready(&self) {
        // GStreamer's first start scans every plugin, which can take longer than the watchdog
        // timeout. The first user of GStreamer reports any error.
        if self.watchdog_timeout.is_some() {
            let _ = gstreamer::init();
        }
        send_notification(&[NotifyState::Ready]);
    }

    /// Updates `systemctl status`, and resets the watchdog unless each of `cameras` has a stalled
    /// stage, since a restart would interrupt the others. Call it about once a second.
    pub fn notify_watchdog<'a>(&self, cameras: impl Iterator<Item = &'a Stats>, status_line: &str) {
        let stages = cameras.map(|stats| stats.find_stalled_stage(self.watchdog_timeout? / 2));
        match stages.reduce(Option::and).flatten() {
            None => send_notification(&[NotifyState::Status(status_line), NotifyState::Watchdog]),
            Some(stage) => {
                let status =
                    format!("the {stage} stage is stalled; the watchdog will restart pisight");
                tracing::error!("{status}");
                send_notification(&[NotifyState::Status(&status)]);
            }
        }
    }

    pub fn notify_stopping(&self) {
        let status = NotifyState::Status("finishing the recordings");
        send_notification(&[NotifyState::Stopping, status]);
    }
}

fn send_notification(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}
