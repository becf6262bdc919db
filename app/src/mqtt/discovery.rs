//! Home Assistant's discovery messages.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::counts::{Count, CountKind, allocate_name};
use super::topics::{ARMED, EVENT_START, SET_ARMED, SIGNAL, SNAPSHOT, Topics};

/// The `event_type` of every manual event, since the types must be announced in advance.
pub(super) const MANUAL_EVENT_TYPE: &str = "manual";

/// A discovery topic and its payload.
type Entity = (String, String);

/// Returns the entities of a camera that has `counts` and the announced `classes`.
pub(super) fn list_camera_entities(
    topics: &Topics,
    counts: &[Count],
    classes: &[&str],
) -> Vec<Entity> {
    let signal = json!({
        "state_topic": topics.format_topic(SIGNAL),
        "device_class": "connectivity",
        "entity_category": "diagnostic",
    });
    let snapshot = json!({ "topic": topics.format_topic(SNAPSHOT) });
    let event = json!({
        "state_topic": topics.format_topic(EVENT_START),
        "device_class": "motion",
        "event_types": BTreeSet::from_iter(classes.iter().chain([&MANUAL_EVENT_TYPE])),
    });
    let mut entities = vec![
        build_entity(topics, "camera", SNAPSHOT, "Last event", snapshot),
        build_entity(topics, "binary_sensor", SIGNAL, "Signal", signal),
        build_entity(topics, "event", "event", "Event", event),
    ];
    // A zone `drive-person` and the people in `drive` have different topics, but the same id.
    let (mut used_ids, mut counts) = (BTreeSet::new(), Vec::from_iter(counts));
    counts.sort_by_key(|count| count.kind == CountKind::ZoneClass);
    for Count { path, title, kind, .. } in counts {
        let topic = topics.format_topic(path);
        let id = allocate_name(&mut used_ids, path.replace('/', "-"));
        let state_class = match kind {
            CountKind::Objects => Some("measurement"),
            CountKind::Crossings => Some("total_increasing"),
            CountKind::GroupMember | CountKind::ZoneClass => None,
        };
        if let Some(state_class) = state_class {
            let sensor = json!({ "state_topic": topic, "state_class": state_class });
            entities.push(build_entity(topics, "sensor", &id, &format!("{title} count"), sensor));
        }
        if matches!(kind, CountKind::Objects | CountKind::ZoneClass) {
            let occupancy = json!({
                "state_topic": topic,
                "device_class": "occupancy",
                "value_template": "{{ 'ON' if value | int(0) > 0 else 'OFF' }}",
            });
            entities.push(build_entity(topics, "binary_sensor", &id, title, occupancy));
        }
    }
    entities
}

/// Returns the switch that arms the alerts of the process with `topics`.
pub(super) fn build_arming_entity(topics: &Topics) -> Entity {
    let switch = json!({
        "state_topic": topics.format_topic(ARMED),
        "command_topic": topics.format_topic(SET_ARMED),
        "icon": "mdi:shield-home",
    });
    build_entity(topics, "switch", ARMED, "Alerts armed", switch)
}

/// Any argument may be the wildcard `+`.
pub(super) fn format_discovery_topic(component: &str, device_id: &str, object_id: &str) -> String {
    format!("homeassistant/{component}/{device_id}/{object_id}/config")
}

fn build_entity(
    topics: &Topics,
    component: &str,
    object_id: &str,
    title: &str,
    mut config: Value,
) -> Entity {
    let (device, version) = (topics.format_device_id(), env!("CARGO_PKG_VERSION"));
    config["name"] = title.into();
    config["unique_id"] = format!("{device}-{component}-{object_id}").into();
    config["availability_topic"] = topics.availability_topic.clone().into();
    config["origin"] = json!({ "name": "pisight", "sw_version": version });
    config["device"] = json!({
        "identifiers": [device],
        "name": topics.name,
        "model": "pisight",
        "sw_version": version,
    });
    (format_discovery_topic(component, &device, object_id), config.to_string())
}
