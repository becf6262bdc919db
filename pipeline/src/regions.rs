//! The zones, lines and masks of one camera, keyed by name and replaceable at run time.

use std::collections::{BTreeMap, HashSet};
use std::ops::Deref;
use std::str::FromStr;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::geometry::{LineSegment, Polygon, ShapeError};
use crate::labels::find_classes;
use crate::thread::lock;

/// The maximum of [`Zone::dwell`], in seconds.
pub const MAX_DWELL_SECONDS: u64 = 86_400;

/// All regions of one camera, in normalized coordinates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RegionSet {
    /// Areas whose entries and exits are reported.
    pub zones: BTreeMap<String, Zone>,
    /// Lines at which crossings are counted.
    pub lines: BTreeMap<String, CountingLine>,
    /// Areas in which detections and motion are ignored.
    pub ignore_masks: BTreeMap<String, Shape<Polygon>>,
    /// Areas that are blacked out before detection and every output.
    pub privacy_masks: BTreeMap<String, Shape<Polygon>>,
}

/// An area whose entries and exits are reported.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Zone {
    /// Its outline.
    pub points: Shape<Polygon>,
    /// The names of the classes or class groups that it applies to; all if empty.
    #[serde(default)]
    pub classes: Vec<String>,
    /// The seconds for which an object must be inside before it has entered.
    #[serde(default)]
    pub dwell: f32,
}

/// A line at which crossings are counted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CountingLine {
    /// Its two ends.
    pub points: Shape<LineSegment>,
    /// The names of the classes or class groups that it applies to; all if empty.
    #[serde(default)]
    pub classes: Vec<String>,
    /// The names of a crossing to the left and to the right, facing from the first point to the
    /// second.
    #[serde(default = "CountingLine::get_default_directions")]
    pub directions: [String; 2],
}

/// A polygon or a line, which is serialized as the `X,Y X,Y ...` that it was parsed from.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape<T> {
    text: String,
    geometry: T,
}

/// Why a [`RegionSet`] is invalid.
#[derive(Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum RegionError {
    #[error("{0:?} is not a valid name; a name has 1 to 64 characters, and no comma")]
    InvalidName(String),
    #[error("two {0} are called \"{1}\"; rename one")]
    DuplicateName(&'static str, String),
    #[error("the dwell time {0} is not from 0 to {MAX_DWELL_SECONDS} seconds")]
    InvalidDwell(f32),
    #[error("the class {0:?} raises no events; add it to the event classes")]
    UnknownClass(String),
}

/// The current regions of one camera. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct RegionHandle(Arc<Mutex<Arc<RegionSet>>>);

impl RegionSet {
    /// Checks the names, the dwell times, and that each class is among `event_classes`.
    pub fn validate(&self, event_classes: &[String]) -> Result<(), RegionError> {
        validate_names("zones", self.zones.keys())?;
        validate_names("lines", self.lines.keys())?;
        validate_names("ignore masks", self.ignore_masks.keys())?;
        validate_names("privacy masks", self.privacy_masks.keys())?;
        self.lines.values().try_for_each(|line| validate_names("directions", &line.directions))?;
        let mut dwell_times = self.zones.values().map(|zone| zone.dwell);
        if let Some(dwell) = dwell_times.find(|it| !(0.0..=MAX_DWELL_SECONDS as f32).contains(it)) {
            return Err(RegionError::InvalidDwell(dwell));
        }
        let zone_classes = self.zones.values().flat_map(|zone| &zone.classes);
        let mut classes = zone_classes.chain(self.lines.values().flat_map(|line| &line.classes));
        let unknown = classes.find(|name| find_classes(event_classes, name).is_empty());
        unknown.map_or(Ok(()), |name| Err(RegionError::UnknownClass(name.clone())))
    }
}

/// Checks that `names` are valid, and distinct in any letter case. `kind` is a plural noun.
pub fn validate_names<'a>(
    kind: &'static str,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<(), RegionError> {
    let mut known_names = HashSet::new();
    for name in names {
        let has_valid_length = (1..=64).contains(&name.chars().count()) && name.trim() == name;
        if !has_valid_length || name.contains(|c: char| c.is_control() || c == ',') {
            return Err(RegionError::InvalidName(name.clone()));
        } else if !known_names.insert(name.to_lowercase()) {
            return Err(RegionError::DuplicateName(kind, name.clone()));
        }
    }
    Ok(())
}

impl CountingLine {
    /// Returns `left` and `right`.
    pub fn get_default_directions() -> [String; 2] {
        ["left", "right"].map(String::from)
    }
}

impl RegionHandle {
    /// A handle that holds `regions`.
    pub fn new(regions: RegionSet) -> Self {
        Self(Arc::new(Mutex::new(Arc::new(regions))))
    }

    /// Returns the current regions. It does not allocate.
    pub fn get_regions(&self) -> Arc<RegionSet> {
        Arc::clone(&lock(&self.0))
    }

    /// Applies `regions` from the next frame on. Zones and lines keep their counts by name.
    pub fn replace_regions(&self, regions: RegionSet) {
        *lock(&self.0) = Arc::new(regions);
    }

    /// Updates `cached` to the current regions, and returns whether they were replaced.
    pub fn refresh_regions(&self, cached: &mut Arc<RegionSet>) -> bool {
        let previous = std::mem::replace(cached, self.get_regions());
        !Arc::ptr_eq(&previous, cached)
    }
}

impl<T> Deref for Shape<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.geometry
    }
}

impl<T: FromStr<Err = ShapeError>> FromStr for Shape<T> {
    type Err = ShapeError;

    fn from_str(text: &str) -> Result<Self, ShapeError> {
        Ok(Self { geometry: text.parse()?, text: text.trim().to_owned() })
    }
}

impl<T> Serialize for Shape<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(serializer)
    }
}

impl<'de, T: FromStr<Err = ShapeError>> Deserialize<'de> for Shape<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validation_rejects_bad_names_dwell_times_and_classes() {
        let validate = |zone_name: &str, options: &str| {
            let json = format!(
                r#"{{"zones":{{"yard":{{"points":"0,0 1,0 1,1"}},
                "{zone_name}":{{"points":"0,0 1,0 1,1"{options}}}}}}}"#
            );
            serde_json::from_str::<RegionSet>(&json).unwrap().validate(&["dog".into()])
        };
        assert_eq!(validate("lawn", r#","classes":["Animal"],"dwell":2.5"#), Ok(()));
        assert_eq!(validate("a,b", ""), Err(RegionError::InvalidName("a,b".into())));
        assert_eq!(validate("Yard", ""), Err(RegionError::DuplicateName("zones", "yard".into())));
        assert_eq!(validate("lawn", r#","dwell":-1"#), Err(RegionError::InvalidDwell(-1.0)));
        let unknown_class = Err(RegionError::UnknownClass("vehicle".into()));
        assert_eq!(validate("lawn", r#","classes":["vehicle"]"#), unknown_class);
    }
}
