//! The settings that decide what raises an event, and their resolution against a model's classes.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use pisight_pipeline::event::{ClassRule, EventRules};
use pisight_pipeline::geometry::Polygon;
use pisight_pipeline::labels::get_default_event_classes;
use pisight_pipeline::regions::{
    CountingLine, MAX_DWELL_SECONDS, RegionHandle, RegionSet, Shape, Zone, validate_names,
};

use super::names::find_classes;
use super::origin::{Located, RawValue};
use super::parse::{parse_duration, parse_number};
use crate::error::UsageError;

#[derive(Clone, Debug, Default)]
pub struct RuleConfig {
    pub event_classes: Vec<Located<String>>,
    pub event_confidence: f32,
    pub class_confidences: Vec<ClassThreshold>,
    pub min_sizes: Vec<ClassThreshold>,
    pub regions: RegionSet,
    /// The classes that zones and lines name.
    region_classes: Vec<Located<String>>,
    pub require_zone: bool,

    pub min_detection_interval: Duration,
    pub no_motion_check: bool,
}

/// The parts of a zone or a line: `NAME: X,Y X,Y ... [: CLASS,...] [: KEY=VALUE,...]`.
struct RegionText<'a> {
    name: String,
    points: &'a str,
    classes: Vec<String>,
    options: Vec<(&'a str, &'a str)>,
}

/// `CLASS=FRACTION`, or a fraction for every class.
#[derive(Clone, Debug)]
pub struct ClassThreshold {
    class: Option<Located<String>>,
    value: f32,
}

impl RuleConfig {
    pub(super) fn add_zone(&mut self, value: &RawValue) -> Result<()> {
        let RegionText { name, points, classes, options } = self.split_region(value)?;
        let mut zone = Zone { points: points.parse()?, classes, dwell: 0.0 };
        for (key, text) in options {
            ensure!(key == "dwell", "a zone has no option \"{key}\"; write dwell=5s");
            zone.dwell = parse_duration(text, 0..=MAX_DWELL_SECONDS)?.as_secs_f32();
        }
        validate_names("zones", self.regions.zones.keys().chain([&name]))?;
        self.regions.zones.insert(name, zone);
        Ok(())
    }

    pub(super) fn add_line(&mut self, value: &RawValue) -> Result<()> {
        let RegionText { name, points, classes, options } = self.split_region(value)?;
        let directions = CountingLine::get_default_directions();
        let mut line = CountingLine { points: points.parse()?, classes, directions };
        for (key, text) in options {
            match key {
                "left" => line.directions[0] = text.to_owned(),
                "right" => line.directions[1] = text.to_owned(),
                _ => bail!("a line has no option \"{key}\"; write left=NAME, right=NAME"),
            }
        }
        validate_names("directions", &line.directions)?;
        validate_names("lines", self.regions.lines.keys().chain([&name]))?;
        self.regions.lines.insert(name, line);
        Ok(())
    }

    /// Also records the origin of each class, for the check against the model.
    fn split_region<'a>(&mut self, value: &'a RawValue) -> Result<RegionText<'a>> {
        let (name, rest) =
            value.to_text()?.split_once(':').context("write NAME: X,Y X,Y ... [: CLASS,...]")?;
        let (points, rest) = rest.split_once(':').unwrap_or((rest, ""));
        let mut text =
            RegionText { name: name.trim().into(), points, classes: vec![], options: vec![] };
        for item in rest.split([',', ':']).map(str::trim).filter(|item| !item.is_empty()) {
            match item.split_once('=') {
                Some((key, option)) => text.options.push((key.trim(), option.trim())),
                None => text.classes.push(item.to_owned()),
            }
        }
        self.region_classes.extend(text.classes.iter().map(|it| value.origin.attach(it.clone())));
        Ok(text)
    }

    /// Resolves class names. `confidence` is that of `--confidence`, and `detected_classes` those
    /// of `--classes`.
    pub fn build_rules(
        &self,
        names: &[String],
        confidence: f32,
        detected_classes: Option<&[usize]>,
    ) -> Result<EventRules, UsageError> {
        let mut event_classes = match self.event_classes.is_empty() {
            true => detected_classes.map_or_else(|| get_default_event_classes(names), Vec::from),
            false => Vec::new(),
        };
        for name in self.event_classes.iter().chain(&self.region_classes) {
            let mut classes = find_classes(names, std::slice::from_ref(name))?;
            classes.retain(|class| detected_classes.is_none_or(|it| it.contains(class)));
            if classes.is_empty() {
                let message =
                    format!("\"{}\" can raise no event; add it to --classes", name.value.trim());
                return Err(name.origin.create_error(message));
            }
            event_classes.extend(classes);
        }

        let confidences = resolve_thresholds(&self.class_confidences, names)?;
        let min_sizes = resolve_thresholds(&self.min_sizes, names)?;
        let event_confidence = self.event_confidence.max(confidence);
        let classes = names.iter().enumerate().map(|(class, label)| ClassRule {
            label: label.clone(),
            confidence: confidences[class].unwrap_or(confidence),
            event_confidence: event_classes
                .contains(&class)
                .then(|| confidences[class].unwrap_or(event_confidence)),
            min_size: min_sizes[class].unwrap_or(0.0),
        });
        let (regions, require_zone) = (RegionHandle::new(self.regions.clone()), self.require_zone);
        Ok(EventRules { classes: classes.collect(), regions, require_zone })
    }
}

/// Adds the polygon `value` to `masks`, under a name that counts from `mask 1`.
pub(super) fn add_mask(
    masks: &mut BTreeMap<String, Shape<Polygon>>,
    value: &RawValue,
) -> Result<()> {
    masks.insert(format!("mask {}", masks.len() + 1), value.parse()?);
    Ok(())
}

impl ClassThreshold {
    pub(super) fn parse(value: &RawValue) -> Result<Self> {
        let text = value.to_text()?;
        let (class, number) =
            text.rsplit_once('=').map_or((None, text), |(class, number)| (Some(class), number));
        let class = class.map(|class| value.origin.attach(class.to_owned()));
        Ok(Self { class, value: parse_number(number, 0.0..=1.0)? })
    }
}

/// Returns the threshold of each class. One for a class overrides one for its group, and that one
/// for all classes.
fn resolve_thresholds(
    thresholds: &[ClassThreshold],
    names: &[String],
) -> Result<Vec<Option<f32>>, UsageError> {
    let mut resolved = Vec::new();
    for ClassThreshold { class, value } in thresholds {
        let classes = find_classes(names, class.as_slice())?;
        resolved.push((if class.is_some() { classes } else { (0..names.len()).collect() }, *value));
    }
    resolved.sort_by_key(|(classes, _)| std::cmp::Reverse(classes.len()));
    let find_value = |class| resolved.iter().rfind(|(classes, _)| classes.contains(&class));
    Ok((0..names.len()).map(|class| find_value(class).map(|&(_, value)| value)).collect())
}
