//! MQTT's commands, and the set of entities that Home Assistant gets.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use crate::Camera;
use crate::mqtt::{
    TOPIC_PREFIX, create_publisher_command, get_payloads, publish_message, start_broker,
    start_subscriber, wait_for_latest_payload,
};
use crate::support::mock_server::MockServer;
use crate::support::{ChildProcess, find_free_port, wait_until};

fn start_run(directory: &Path, port: u16, arguments: &[&str]) -> Camera {
    let mut command =
        create_publisher_command(directory, &format!("mqtt://camera@127.0.0.1:{port}"));
    Camera::start(command.env("XDG_STATE_HOME", directory).args(arguments))
}

/// Returns the messages that the event entity has received.
fn list_event_starts(listener: &ChildProcess) -> Vec<Value> {
    let payloads = get_payloads(listener, &format!("{TOPIC_PREFIX}/event_start"));
    payloads.iter().map(|payload| serde_json::from_slice(payload).unwrap()).collect()
}

#[test]
fn arming_survives_a_restart_and_retained_commands_are_ignored() {
    let (directory, port) = (tempfile::tempdir().unwrap(), find_free_port());
    let _broker = start_broker(directory.path(), port, "");
    let (listener, webhook) = (start_subscriber(port), MockServer::start(&[]));
    let send_command = |path: &str, payload: &str, is_retained: bool| {
        publish_message(port, &format!("{TOPIC_PREFIX}/{path}"), payload, is_retained);
    };
    let list_manual_labels = |messages: Vec<Value>| {
        let starts =
            messages.into_iter().filter(|it| it["manual"] == true && it["type"] == "start");
        Vec::from_iter(starts.map(|start| start["label"].as_str().unwrap().to_owned()))
    };
    let start_manual_event = |payload: &str, label: &str| {
        send_command("manual_event", payload, false);
        wait_until(label, || {
            list_event_starts(&listener).into_iter().find(|it| it["label"] == label)
        })
    };
    send_command("manual_event", "retained", true);
    send_command("armed/set", "ON", true);

    let arguments = ["--webhook", &webhook.url, "--alert-classes", "ball"];
    let mut run = start_run(directory.path(), port, &arguments).process;
    wait_for_latest_payload(&listener, "armed", "ON");
    send_command("armed/set", "OFF", false);
    wait_for_latest_payload(&listener, "armed", "OFF");
    send_command("manual_event", r#"{"label":"long","duration":1e9}"#, false);
    run.wait_for_log("`duration` must be", 1);
    assert_eq!(start_manual_event("disarmed", "disarmed")["event_type"], "manual");
    run.stop();
    wait_for_latest_payload(&listener, "availability", "offline");

    let mut run = start_run(directory.path(), port, &arguments).process;
    wait_for_latest_payload(&listener, "availability", "online");
    // Commands are executed in order, so the retained ones have been read after this.
    send_command("armed/set", "maybe", false);
    run.wait_for_log("expected ON or OFF", 1);
    run.wait_for_log("alerts are disarmed", 1);
    assert!(!run.stderr().contains("are armed"));
    send_command("armed/set", "ON", false);
    wait_for_latest_payload(&listener, "armed", "ON");
    start_manual_event(r#"{"label":"doorbell","duration":1}"#, "doorbell");
    wait_until("the alert", || list_manual_labels(webhook.list_json_bodies()).pop());
    assert_eq!(list_manual_labels(webhook.list_json_bodies()), ["doorbell"]);
    assert_eq!(list_manual_labels(list_event_starts(&listener)), ["disarmed", "doorbell"]);
}

#[test]
fn entities_are_groups_and_zones_by_class_and_former_ones_are_removed() {
    let (directory, port) = (tempfile::tempdir().unwrap(), find_free_port());
    let _broker = start_broker(directory.path(), port, "");
    let listener = start_subscriber(port);
    for (component, name, object_id, process_name) in [
        ("sensor", "front_door", "class-car", "front_door"),
        ("sensor", "front_door", "zone-deleted", "front_door"),
        ("camera", "former", "snapshot", "front_door"),
        ("binary_sensor", "former", "signal", "front_door"),
        ("camera", "neighbor", "snapshot", "neighbor"),
    ] {
        let config = json!({
            "origin": { "name": "pisight" },
            "state_topic": format!("pisight/{name}/{}", object_id.replace('-', "/")),
            "availability_topic": format!("pisight/{process_name}/availability"),
        });
        let topic = format!("homeassistant/{component}/pisight-{name}/{object_id}/config");
        publish_message(port, &topic, &config.to_string(), true);
    }
    let mut camera =
        start_run(directory.path(), port, &["--zone", "street: 0,0 1,0 1,1 0,1: person,vehicle"]);

    let mut expected = BTreeSet::from(["camera/pisight-neighbor/snapshot".to_owned()]);
    let counted = "class-animal class-ball class-person class-vehicle zone-street";
    for (component, object_ids) in [
        ("camera", "snapshot"),
        ("event", "event"),
        ("switch", "armed"),
        ("sensor", counted),
        ("binary_sensor", &format!("{counted} signal zone-street-person zone-street-vehicle")),
    ] {
        expected
            .extend(object_ids.split(' ').map(|id| format!("{component}/pisight-front_door/{id}")));
    }
    let list_entities = || {
        let mut entities = BTreeSet::new();
        for line in listener.stdout().lines().filter_map(|it| it.strip_prefix("homeassistant/")) {
            let (entity, payload) = line.split_once("/config ").unwrap();
            let _ = if payload.is_empty() {
                entities.remove(entity)
            } else {
                entities.insert(entity.to_owned())
            };
        }
        entities
    };
    wait_until("the expected entities", || (list_entities() == expected).then_some(()));
    wait_for_latest_payload(&listener, "zone/deleted", "");
    for path in ["class/car", "class/vehicle", "zone/street/vehicle"] {
        wait_until(path, || {
            let payloads = get_payloads(&listener, &format!("{TOPIC_PREFIX}/{path}"));
            assert!(!payloads.contains(&Vec::new()), "{path} was cleared");
            payloads.into_iter().find(|count| count != b"0")
        });
    }
    let start = wait_until("a car", || {
        list_event_starts(&listener).into_iter().find(|it| it["label"] == "car")
    });
    assert_eq!(start["event_type"], "vehicle");

    let change = r#"{"zones":{"street":null,"lawn":{"points":"0,0 1,0 1,1 0,1"}}}"#;
    let options = ["-X", "PATCH", "-H", "Content-Type: application/json", "-d", change];
    assert_eq!(camera.send_authenticated_request("/api/regions", &options).status / 100, 2);
    let mut expected = BTreeSet::from_iter(expected.iter().map(|it| it.replace("street", "lawn")));
    expected.extend(
        ["animal", "ball"].map(|it| format!("binary_sensor/pisight-front_door/zone-lawn-{it}")),
    );
    wait_until("the new zone's entities", || (list_entities() == expected).then_some(()));
    wait_for_latest_payload(&listener, "zone/street", "");
    camera.process.stop();
    wait_for_latest_payload(&listener, "availability", "offline");
    assert_eq!(list_entities(), expected);
}
