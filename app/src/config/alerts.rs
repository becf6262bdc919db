//! The settings of alerts, and their checks against a camera's classes and zones.

use std::path::PathBuf;
use std::time::Duration;

use pisight_pipeline::event::EventRules;
use pisight_pipeline::labels::normalize_label;
use pisight_pipeline::regions::RegionSet;

use super::names::{find_classes, find_closest_match};
use super::origin::{Located, Origin};
use super::schedule::Schedule;
use crate::error::UsageError;

#[derive(Default)]
pub struct AlertConfig {
    pub ntfy: EndpointConfig,
    pub webhook: EndpointConfig,
    pub schedule: Schedule,
    /// The base of the links in notifications.
    pub web_url: Option<url::Url>,
    /// Whether `doctor` sends a test alert.
    pub sends_test: bool,
    pub classes: Vec<Located<String>>,
    pub zones: Vec<Located<String>>,
    pub cooldown: Option<Duration>,
}

/// The servers of one kind. Not `Debug`, since a URL is a secret.
#[derive(Default)]
pub struct EndpointConfig {
    pub urls: Vec<Located<String>>,
    pub(super) token_files: Vec<Located<PathBuf>>,
}

impl EndpointConfig {
    /// Returns the token files in the order of `urls`. Those of the settings file belong to its
    /// URLs, and so do not apply when flags replace these.
    pub fn list_token_files(&self) -> &[Located<PathBuf>] {
        match (self.urls.first(), self.token_files.first()) {
            (
                Some(Located { origin: Origin::Flag, .. }),
                Some(Located { origin: Origin::File(..), .. }),
            ) => &[],
            _ => &self.token_files,
        }
    }
}

impl AlertConfig {
    pub fn has_endpoints(&self) -> bool {
        !self.ntfy.urls.is_empty() || !self.webhook.urls.is_empty()
    }

    /// Returns the labels that `classes` stands for, each of which raises events under `rules`.
    pub fn resolve_labels(&self, rules: &EventRules) -> Result<Vec<String>, UsageError> {
        let all_labels = Vec::from_iter(rules.classes.iter().map(|class| class.label.clone()));
        let mut labels = Vec::new();
        for name in &self.classes {
            let mut classes = find_classes(&all_labels, std::slice::from_ref(name))?;
            classes.retain(|&class| rules.classes[class].event_confidence.is_some());
            if classes.is_empty() {
                return Err(name.origin.create_error(format_args!(
                    "\"{}\" raises no events, and so no alerts; add it to --event-classes",
                    name.value.trim()
                )));
            }
            labels.extend(classes.into_iter().map(|class| all_labels[class].clone()));
        }
        Ok(labels)
    }

    /// Fails if one of `zones` is not in `regions`.
    pub(super) fn validate_zones(&self, regions: &RegionSet) -> Result<(), UsageError> {
        let names = || regions.zones.keys().map(String::as_str);
        for Located { value, origin } in &self.zones {
            let normalized = normalize_label(value);
            if !names().any(|name| normalize_label(name) == normalized) {
                let hint = match find_closest_match(&normalized, names()) {
                    Some(similar) => format!("did you mean \"{similar}\"?"),
                    None => "add it with --zone, or draw it on the web page".to_owned(),
                };
                let message = format!("--alert-zone \"{value}\" is not a zone; {hint}");
                return Err(origin.create_error(message));
            }
        }
        Ok(())
    }
}
