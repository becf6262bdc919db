//! The counts that a camera publishes, and the classes for which Home Assistant gets entities.

use std::collections::{BTreeMap, BTreeSet};

use pisight_pipeline::event::{CrossingCounts, EventCounts, EventRules};
use pisight_pipeline::labels::{find_classes, get_group, matches_label, normalize_label};
use pisight_pipeline::regions::RegionSet;

use super::topics::slugify;
use crate::config::Config;

/// The classes of one camera.
#[derive(Clone, Debug, Default)]
pub struct CameraClasses {
    /// The labels that raise events, sorted.
    labels: Vec<String>,
    /// The classes that the settings name.
    named: Vec<String>,
}

/// A count that is published on its own topic.
pub(super) struct Count {
    /// Unique, and relative to the root topic.
    pub path: String,
    pub title: String,
    pub value: u64,
    pub kind: CountKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CountKind {
    /// The objects of an announced class, or in a zone.
    Objects,
    /// The objects of a class that Home Assistant sees only as a part of its group.
    GroupMember,
    /// The objects of one announced class in a zone.
    ZoneClass,
    /// The crossings of a line since the start.
    Crossings,
}

impl CameraClasses {
    pub fn new(config: &Config, rules: &EventRules) -> Self {
        let classes = rules.classes.iter().filter(|class| class.event_confidence.is_some());
        let labels = BTreeSet::from_iter(classes.map(|class| class.label.clone()));
        let named = [&config.model.classes, &config.rules.event_classes, &config.alerts.classes];
        let named = named.into_iter().flatten().map(|name| name.value.clone()).collect();
        Self { labels: labels.into_iter().collect(), named }
    }

    /// Returns the labels that have entities, and then the groups. A member of a group has its own
    /// only if the settings or `regions` name it.
    pub(super) fn list_announced(&self, regions: &RegionSet) -> Vec<&str> {
        let zone_classes = regions.zones.values().flat_map(|zone| &zone.classes);
        let line_classes = regions.lines.values().flat_map(|line| &line.classes);
        let named = self.named.iter().chain(zone_classes).chain(line_classes);
        let named = BTreeSet::from_iter(named.map(|name| normalize_label(name)));
        let groups = self.list_groups();
        let is_announced = |label: &&str| {
            get_group(label).is_none_or(|group| !groups.contains(group))
                || named.contains(&normalize_label(label))
        };
        let mut announced =
            Vec::from_iter(self.labels.iter().map(String::as_str).filter(is_announced));
        announced.extend(groups);
        announced
    }

    /// The list depends only on `regions`, so it is complete before the camera's first frame.
    pub(super) fn list_counts(&self, regions: &RegionSet, counts: &EventCounts) -> Vec<Count> {
        let (announced, mut list) = (self.list_announced(regions), Vec::new());
        let mut used_paths = BTreeSet::new();
        let mut allocate_path = |parent: &str, name: &str| {
            allocate_name(&mut used_paths, format!("{parent}/{}", slugify(name)))
        };
        let mut announced_members = Vec::new();
        for name in self.labels.iter().map(String::as_str).chain(self.list_groups()) {
            let members = Vec::from_iter(
                find_classes(&self.labels, name).into_iter().map(|index| &self.labels[index]),
            );
            let value = sum_counts(&members, &counts.present);
            let kind = if announced.contains(&name) {
                announced_members.push((name, members));
                CountKind::Objects
            } else {
                CountKind::GroupMember
            };
            list.push(Count {
                path: allocate_path("class", name),
                title: name.into(),
                value,
                kind,
            });
        }
        for (name, zone) in &regions.zones {
            let zone_path = allocate_path("zone", name);
            let value = counts.zones.get(name).map_or(0, |&count| count as u64);
            let (path, title) = (zone_path.clone(), format!("{name} zone"));
            list.push(Count { path, title, value, kind: CountKind::Objects });
            let applies_to = |label: &&String| {
                zone.classes.is_empty() || zone.classes.iter().any(|it| matches_label(it, label))
            };
            for (class, members) in
                announced_members.iter().filter(|it| it.1.iter().any(applies_to))
            {
                let value = counts.zone_classes.get(name).map_or(0, |it| sum_counts(members, it));
                let (path, title) =
                    (allocate_path(&zone_path, class), format!("{class} in {name}"));
                list.push(Count { path, title, value, kind: CountKind::ZoneClass });
            }
        }
        for (name, line) in &regions.lines {
            let line_path = allocate_path("line", name);
            let values =
                counts.lines.get(name).map_or([0; 2], |it: &CrossingCounts| [it.left, it.right]);
            for (direction, value) in line.directions.iter().zip(values) {
                let (path, title) =
                    (allocate_path(&line_path, direction), format!("{name} {direction}"));
                list.push(Count { path, title, value, kind: CountKind::Crossings });
            }
        }
        list
    }

    /// Returns the groups that have a member, unless the model has a class of the same name.
    fn list_groups(&self) -> BTreeSet<&'static str> {
        let is_label = |group: &str| self.labels.iter().any(|it| normalize_label(it) == group);
        let groups = BTreeSet::from_iter(self.labels.iter().filter_map(|label| get_group(label)));
        groups.into_iter().filter(|group| !is_label(group)).collect()
    }
}

fn sum_counts(labels: &[&String], counts: &BTreeMap<String, usize>) -> u64 {
    labels.iter().filter_map(|&label| counts.get(label)).sum::<usize>() as u64
}

/// Appends `_` to `name` until it is not in `used_names`, and inserts it.
pub(super) fn allocate_name(used_names: &mut BTreeSet<String>, mut name: String) -> String {
    while !used_names.insert(name.clone()) {
        name.push('_');
    }
    name
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_classes(labels: &[&str], named: &[&str]) -> CameraClasses {
        let [labels, named] = [labels, named].map(|it| it.iter().map(|&it| it.into()).collect());
        CameraClasses { labels, named }
    }

    #[test]
    fn colliding_names_get_distinct_topics_without_wildcards() {
        let classes = create_classes(&["red deer", "red#deer", "red/deer", "猫", "鹿"], &[]);
        let counts = classes.list_counts(&RegionSet::default(), &EventCounts::default());
        let paths = Vec::from_iter(counts.into_iter().map(|count| count.path));
        let expected = ["red_deer", "red_deer_", "red_deer__", "u732b", "u9e7f"];
        assert_eq!(paths, expected.map(|slug| format!("class/{slug}")));
    }

    #[test]
    fn group_replaces_its_unnamed_members_and_sums_them() {
        let classes = create_classes(&["bus", "car", "cat", "giraffe", "person"], &["Cat"]);
        let zone = json!({ "points": "0,0 1,0 1,1", "classes": ["car"] });
        let regions: RegionSet =
            serde_json::from_value(json!({ "zones": { "drive": zone } })).unwrap();
        let present = BTreeMap::from([("bus".into(), 1), ("car".into(), 2), ("cat".into(), 4)]);
        let zone_classes = [("drive".into(), [("car".into(), 1)].into())].into();
        let zones = [("drive".into(), 1)].into();
        let counts = EventCounts { present, zones, zone_classes, ..EventCounts::default() };
        let counts = classes.list_counts(&regions, &counts);
        let announced = counts.iter().filter(|count| count.kind != CountKind::GroupMember);
        let actual = Vec::from_iter(announced.map(|it| format!("{} {}", it.path, it.value)));
        let expected = "class/car 2, class/cat 4, class/person 0, class/animal 4, class/vehicle 3, \
                        zone/drive 1, zone/drive/car 1, zone/drive/vehicle 1";
        assert_eq!(actual.join(", "), expected);
    }
}
