//! MQTT, against mosquitto.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{
    ChildProcess, find_free_port, parse_json_lines, run_expecting_failure, run_expecting_success,
    wait_until,
};
use crate::{Camera, create_run_command};

const BROKER_PASSWORD: &str = "broker secret";
pub const TOPIC_PREFIX: &str = "pisight/front_door";

/// Starts a broker on loopback that requires a password, and persists sessions across restarts.
pub fn start_broker(directory: &Path, port: u16, extra_settings: &str) -> ChildProcess {
    let mut command = Command::new("mosquitto_passwd");
    run_expecting_success(
        command.args(["-c", "-b", "logins", "camera", BROKER_PASSWORD]).current_dir(directory),
    );
    fs::write(directory.join("secret"), format!("{BROKER_PASSWORD}\r\n")).unwrap();
    let base_settings = "password_file logins\npersistence true\nmax_queued_messages 0";
    crate::support::start_mosquitto(directory, port, &format!("{base_settings}\n{extra_settings}"))
}

/// One of mosquitto's client programs, with the broker's address and credentials.
fn create_client_command(program: &str, port: u16) -> Command {
    let mut command = Command::new(program);
    command.args(["-h", "127.0.0.1", "-p", &port.to_string()]);
    command.args(["-u", "camera", "-P", BROKER_PASSWORD]);
    command
}

pub fn publish_message(port: u16, topic: &str, payload: &str, is_retained: bool) {
    let mut command = create_client_command("mosquitto_pub", port);
    command.args(["-q", "1", "-t", topic, "-m", payload]).args(is_retained.then_some("-r"));
    run_expecting_success(&mut command);
}

/// Returns once it has subscribed. It prints each message as its topic, a space and its payload in
/// hexadecimal.
pub fn start_subscriber(port: u16) -> ChildProcess {
    let mut command = create_client_command("mosquitto_sub", port);
    let subscriber = ChildProcess::start(
        command.args(["-i", "listener", "-c", "-q", "1", "-t", "#", "-F", "%t %x"]),
    );
    publish_message(port, "marker", "retained", true);
    wait_until("the subscription", || get_payloads(&subscriber, "marker").pop());
    subscriber
}

pub fn get_payloads(subscriber: &ChildProcess, topic: &str) -> Vec<Vec<u8>> {
    let (text, prefix) = (subscriber.stdout(), format!("{topic} "));
    text.lines().filter_map(|line| hex::decode(line.strip_prefix(&prefix)?).ok()).collect()
}

#[track_caller]
pub fn wait_for_latest_payload(subscriber: &ChildProcess, topic: &str, payload: &str) {
    wait_until(&format!("{payload} on {topic}"), || {
        get_payloads(subscriber, &format!("{TOPIC_PREFIX}/{topic}"))
            .pop()
            .filter(|last| last == payload.as_bytes())
    });
}

pub fn create_publisher_command(directory: &Path, url: &str) -> Command {
    let mut command = create_run_command();
    command.args(["--name", "front door", "--mqtt", url, "--mqtt-password-file", "secret"]);
    command.current_dir(directory);
    command
}

#[test]
fn discovery_events_and_last_will_survive_a_broker_restart() {
    let (directory, port) = (tempfile::tempdir().unwrap(), find_free_port());
    let mut broker = start_broker(directory.path(), port, "");
    let listener = start_subscriber(port);
    let mut command =
        create_publisher_command(directory.path(), &format!("mqtt://camera@127.0.0.1:{port}"));
    let mut run =
        ChildProcess::start(command.args(["--events", "-", "--zone", "street: 0,0 1,0 1,1 0,1"]));
    wait_for_latest_payload(&listener, "availability", "online");

    let sensor_topic = "homeassistant/binary_sensor/pisight-front_door/zone-street/config";
    let config: Value = serde_json::from_slice(&get_payloads(&listener, sensor_topic)[0]).unwrap();
    assert_eq!(
        (&config["device_class"], &config["device"]["name"]),
        (&"occupancy".into(), &"front door".into())
    );
    wait_until("an occupied zone", || {
        let counts = get_payloads(&listener, config["state_topic"].as_str().unwrap());
        counts.into_iter().find(|count| count != b"0")
    });
    let camera_topic = "homeassistant/camera/pisight-front_door/snapshot/config";
    let config: Value = serde_json::from_slice(&get_payloads(&listener, camera_topic)[0]).unwrap();
    let jpeg = wait_until("a snapshot", || {
        get_payloads(&listener, config["topic"].as_str().unwrap()).pop()
    });
    assert_eq!(image::load_from_memory(&jpeg).unwrap().width(), crate::SIZE.0);

    broker.stop();
    run.wait_for_log("cannot publish", 1);
    let initial_length = run.stdout().len();
    wait_until("an event with no broker", || (run.stdout().len() > initial_length).then_some(()));
    let expected_events: BTreeSet<_> =
        parse_json_lines(&run.stdout()).iter().map(Value::to_string).collect();
    let _broker = start_broker(directory.path(), port, "");
    wait_until("every event", || {
        let events = get_payloads(&listener, &format!("{TOPIC_PREFIX}/events"));
        let parse = |event: &Vec<u8>| serde_json::from_slice::<Value>(event).unwrap().to_string();
        expected_events.is_subset(&events.iter().map(parse).collect()).then_some(())
    });
    assert!(get_payloads(&listener, sensor_topic).len() > 1);
    wait_for_latest_payload(&listener, "availability", "online");

    run.send_signal(Signal::KILL);
    wait_for_latest_payload(&listener, "availability", "offline");
    assert!(!run.stderr().contains(BROKER_PASSWORD));
}

#[test]
fn stopped_broker_is_reported_in_status_and_metrics_but_not_in_health() {
    let (directory, port) = (tempfile::tempdir().unwrap(), find_free_port());
    let mut broker = start_broker(directory.path(), port, "");
    let url = format!("mqtt://camera@127.0.0.1:{port}");
    let camera = Camera::start(&mut create_publisher_command(directory.path(), &url));
    let wait_for_state = |is_connected: bool, condition: fn(&Value) -> bool| {
        let status = wait_until("the MQTT state", || {
            let status = camera.get_json("/api/status");
            let is_reached = status["mqtt"]["connected"] == is_connected
                && status["signal"] == true
                && condition(&status["mqtt"]["queued_messages"]);
            is_reached.then_some(status)
        });
        assert_eq!(camera.get_metric("mqtt_connected"), u64::from(is_connected));
        let problems = status["problems"].to_string();
        assert_eq!(problems.contains(&format!("MQTT broker at 127.0.0.1:{port}")), !is_connected);
        assert_eq!(status["dropped_event_messages"], 0);
    };
    wait_for_state(true, |_| true);
    broker.stop();
    wait_for_state(false, |queued_count| *queued_count != 0);
    assert!(camera.get_metric("mqtt_queued_messages") > 0);
    assert_eq!(camera.get_json("/api/health")["healthy"], true);
    let _broker = start_broker(directory.path(), port, "");
    wait_for_state(true, |queued_count| *queued_count == 0);
    assert_eq!(camera.get_metric("event_messages_dropped_total"), 0);
}

#[test]
fn malformed_url_is_a_usage_error_without_its_password() {
    for url in ["127.0.0.1:1", "http://me:hush@127.0.0.1:1", "mqtt://:hush@127.0.0.1:1"] {
        let message = run_expecting_failure(create_run_command().args(["--mqtt", url]), 2);
        assert!(message.contains("mqtt://") && !message.contains("hush"), "{message}");
    }
}
