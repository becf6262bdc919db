//! Which events of one camera raise an alert.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use pisight_pipeline::event::{EventKind, EventMessage, EventRules};
use pisight_pipeline::labels::normalize_label;

use crate::config::AlertConfig;
use crate::error::UsageError;

/// The class, zone and cooldown settings of one camera.
#[derive(Clone, Debug, Default)]
pub struct AlertLimits {
    /// Its name in event messages.
    pub(super) camera: String,
    /// All if empty.
    pub(super) labels: Vec<String>,
    /// Normalized names. If it is empty, an event needs no zone.
    pub(super) zones: Vec<String>,
    pub(super) cooldown: Option<Duration>,
}

/// The ids of the open events that the limits have not yet included.
#[derive(Debug, Default)]
pub(super) struct ExcludedEvents(HashSet<i64>);

/// The time of each label's latest alert, on one camera.
#[derive(Debug, Default)]
pub(super) struct Cooldown {
    duration: Duration,
    /// The video that `detect` is reading. Each has its own timeline.
    source: Option<String>,
    alert_times: HashMap<String, Duration>,
}

impl AlertLimits {
    pub fn new(camera: &str, config: &AlertConfig, rules: &EventRules) -> Result<Self, UsageError> {
        Ok(Self {
            camera: camera.to_owned(),
            labels: config.resolve_labels(rules)?,
            zones: config.zones.iter().map(|zone| normalize_label(&zone.value)).collect(),
            cooldown: config.cooldown,
        })
    }

    /// Whether the object of `event` has one of `labels`, and has been in one of `zones`. A
    /// manual event has neither class nor zone, and is always included.
    pub(super) fn includes_event(&self, event: &EventMessage) -> bool {
        event.manual
            || (self.labels.is_empty() || self.labels.contains(&event.label))
                && (self.zones.is_empty() || event.zones.iter().any(|it| self.includes_zone(it)))
    }

    fn includes_zone(&self, zone: &str) -> bool {
        self.zones.contains(&normalize_label(zone))
    }
}

impl ExcludedEvents {
    /// Takes every message, and returns whether `event` raises an alert: whether it is the first of
    /// its event that `limits` include. An object may enter a zone, or get another label, at any time.
    pub fn check_trigger(&mut self, event: &EventMessage, limits: &AlertLimits) -> bool {
        self.0.extend((event.kind == EventKind::Start).then_some(event.id));
        let is_included = limits.includes_event(event);
        let was_excluded =
            (is_included || event.kind == EventKind::End) && self.0.remove(&event.id);
        is_included && was_excluded
    }
}

impl Cooldown {
    pub fn new(duration: Duration) -> Self {
        Self { duration, ..Self::default() }
    }

    /// Starts the cooldown of the label of `event`, and returns false if it is already running.
    /// A manual event has none, since each ring of a doorbell matters.
    pub fn try_start(&mut self, event: &EventMessage, now: Duration) -> bool {
        if event.manual {
            return true;
        }
        let time = get_event_time(event, now);
        let is_same_source =
            std::mem::replace(&mut self.source, event.source.clone()) == event.source;
        self.alert_times.retain(|_, it| is_same_source && time.abs_diff(*it) < self.duration);
        let is_expired = !self.alert_times.contains_key(&event.label);
        self.alert_times.entry(event.label.clone()).or_insert(time);
        is_expired
    }
}

/// Returns the position of `event` in a video, or for a live camera the monotonic time `now`.
pub(super) fn get_event_time(event: &EventMessage, now: Duration) -> Duration {
    event.position.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(now)
}
