//! The selection and the wording of alerts, on scripted messages.

use std::time::Duration;

use pisight_pipeline::event::{EventMessage, Message};
use serde_json::json;

use super::{AlertLimits, Notification, Notifier, Site, WebhookFilter};

/// Parses `TYPE ID LABEL [ZONE]`. The label `doorbell` is a manual event.
fn parse_event(camera: &str, text: &str) -> EventMessage {
    let words = Vec::from_iter(text.split(' '));
    let event = json!({
        "type": words[0], "id": words[1].parse::<i64>().unwrap(), "label": words[2],
        "manual": words[2] == "doorbell", "zone": words.get(3), "zones": words[3..],
        "camera": camera, "score": 1, "time": "2027-01-08T12:00:00Z", "duration": 0,
        "box": [0, 0, 1, 1],
    });
    serde_json::from_value(event).unwrap()
}

fn create_limits(camera: &str, labels: &[&str], zones: &[&str]) -> AlertLimits {
    let [labels, zones] = [labels, zones].map(|it| it.iter().map(|&it| it.into()).collect());
    AlertLimits { camera: camera.into(), labels, zones, cooldown: None }
}

/// Returns the title of each notification, given each event's time in seconds and its camera.
fn list_titles(limits: &[AlertLimits], events: &[(f64, &str, &str)]) -> Vec<String> {
    let (mut notifier, mut groups) = (Notifier::new(limits), Vec::new());
    for &(seconds, camera, text) in events {
        let now = Duration::from_secs_f64(seconds);
        groups.extend(notifier.take_due_groups(now));
        notifier.add_event(&parse_event(camera, text), || true, now);
        assert!(notifier.get_deadline().is_none_or(|it| it < now + Duration::from_millis(500)));
    }
    groups.extend(notifier.take_due_groups(Duration::MAX));
    groups.iter().map(|group| Notification::from_events(group, &Site::default()).title).collect()
}

#[test]
fn group_is_one_notification_that_hides_no_person() {
    let events = [
        (0.0, "garden", "start 1 dog"),
        (0.1, "garden", "start 2 person drive"),
        (0.1, "garden", "zone 2 person drive"),
        (0.15, "garden", "start 3 person"),
        (1.5, "garden", "start 4 bicycle"),
        (100.0, "garden", "start 5 bird"),
        (101.0, "garden", "start 6 person"),
        (102.0, "garden", "start 7 doorbell"),
    ];
    let expected = [
        "Person (2) and dog in drive, at garden",
        "Bird at garden",
        "Person at garden",
        "Doorbell at garden",
    ];
    assert_eq!(list_titles(&[create_limits("garden", &[], &[])], &events), expected);
}

#[test]
fn cooldown_applies_to_one_class_on_one_camera() {
    let events = [
        (0.0, "garden", "start 1 person"),
        (1.0, "door", "start 2 person"),
        (10.0, "garden", "start 3 car"),
        (59.0, "garden", "start 4 person"),
        (61.0, "garden", "start 5 person porch"),
    ];
    let limits = ["garden", "door"].map(|camera| create_limits(camera, &[], &[]));
    let expected =
        ["Person at garden", "Person at door", "Car at garden", "Person in porch, at garden"];
    assert_eq!(list_titles(&limits, &events), expected);
}

#[test]
fn limits_and_cooldown_exclude_no_manual_event() {
    let events = [
        (0.0, "garden", "start 1 person"),
        (5.0, "garden", "zone 1 person street"),
        (10.0, "garden", "start 2 car Drive"),
        (15.0, "garden", "zone 1 person Drive"),
        (20.0, "garden", "start 3 doorbell"),
        (25.0, "garden", "start 4 doorbell"),
    ];
    let titles = list_titles(&[create_limits("garden", &["person"], &["drive"])], &events);
    assert_eq!(titles, ["Person in Drive, at garden", "Doorbell at garden", "Doorbell at garden"]);
}

#[test]
fn event_alerts_once_when_its_label_becomes_an_included_one() {
    let events = [
        (0.0, "garden", "start 1 dog"),
        (5.0, "garden", "zone 1 cat lawn"),
        (100.0, "garden", "end 1 cat lawn"),
        (200.0, "garden", "start 2 dog"),
        (205.0, "garden", "end 2 cat"),
    ];
    let titles = list_titles(&[create_limits("garden", &["cat"], &[])], &events);
    assert_eq!(titles, ["Cat in lawn, at garden", "Cat at garden"]);
}

#[test]
fn webhook_receives_an_end_exactly_after_its_start() {
    let mut filter = WebhookFilter::new(&[create_limits("garden", &[], &["drive"])]);
    for (text, is_armed, expected) in [
        ("start 1 person", true, &[][..]),
        ("start 2 car", true, &[]),
        ("zone 1 person drive", true, &["start", "zone"]),
        ("zone 2 car street", true, &[]),
        ("zone_exit 1 person drive", true, &["zone_exit"]),
        ("zone 1 person drive", false, &[]),
        ("zone 2 car drive", false, &[]),
        ("end 1 person drive", false, &["end"]),
        ("end 2 car drive", true, &[]),
        ("start 4 car drive", true, &["start"]),
        ("start 5 car drive", false, &[]),
        ("end 4 car drive", true, &["end"]),
        ("end 5 car drive", true, &[]),
        // An earlier run posted its start.
        ("end 3 car drive", false, &["end"]),
    ] {
        let message = Message::Event(parse_event("garden", text));
        let selected = filter.select_messages(&message, || is_armed, Duration::ZERO);
        let types = Vec::from_iter(selected.iter().map(|it| json!(it)["type"].clone()));
        assert_eq!(types, expected, "{text}");
    }
}

#[test]
fn link_is_the_event_or_without_recording_the_camera() {
    for (is_recording, route) in [(true, "event?id=7"), (false, "live?camera=a%26b%20%C3%BC")] {
        let web_url = "https://example.org/camera/".parse().ok();
        let site = Site { name: String::new(), web_url, is_recording };
        let link = Notification::from_events(&[parse_event("a&b ü", "start 7 cat")], &site).link;
        assert_eq!(link.unwrap(), format!("https://example.org/camera/#/{route}"));
    }
}
