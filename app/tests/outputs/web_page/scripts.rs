//! The routes for scripts, and their parts of the page: detections, counts, manual events and arming.

use std::process::Command;

use serde_json::{Value, json};

use super::create_small_command;
use crate::Camera;
use crate::support::browser::{Browser, ENTER};
use crate::support::{ChildProcess, PASSWORD, parse_json_lines, wait_until};
use crate::web_recordings::modify_database;

#[test]
fn detections_are_the_lines_of_standard_output() {
    let state = tempfile::tempdir().unwrap();
    let mut camera = Camera::start(create_small_command(state.path()).arg("--json"));
    let url = format!("http://pisight:{PASSWORD}@{}/api/detections", camera.web);
    let client = ChildProcess::start(Command::new("curl").args(["-sN", "--noproxy", "*", &url]));
    let streamed = wait_until("a tracked box", || {
        Some(client.stdout()).filter(|text| text.contains("\"track\":") && text.lines().count() > 2)
    });
    assert!(parse_json_lines(&streamed).is_sorted_by_key(|line| line["frame"].as_u64()));
    camera.process.stop();
    let printed = camera.process.stdout();
    assert!(streamed.lines().all(|line| printed.contains(line)), "{streamed}");
}

#[test]
fn counts_are_served_and_charted_in_the_time_zone_of_the_browser() {
    let state = tempfile::tempdir().unwrap();
    let directory = state.path().join("recordings");
    let mut command = create_small_command(state.path());
    command.env("TZ", "UTC").args(["--event-confidence=1", "--record"]).arg(&directory);
    let camera = Camera::start(&mut command);
    // Each hour from 2026-10-24T22:00Z, when Berlin's day of 25 hours began.
    let sql = "INSERT INTO named_counts SELECT value, 'drive', column1, column2, column3, column4
        FROM generate_series(29881320, 29881320 + 25 * 60, 60), (VALUES
            ('car', NULL, NULL, 1), ('<u>fox', NULL, NULL, 2),
            ('car', '<u>gate', '<u>in', 3), ('car', '<u>gate', 'out', 4))";
    modify_database(&directory, sql);
    assert_eq!(
        camera.get_json("/api/counts?since=2026-10-25&until=2026-10-25&line=%3Cu%3Egate")[0],
        json!({
            "start": "2026-10-25T00:00:00+00:00", "camera": "drive", "label": "car",
            "line": "<u>gate", "direction": "<u>in", "count": 72,
        })
    );
    let rows = camera.get_json("/api/counts?by=hour&since=2026-10-25T17:00:00+01:00");
    assert_eq!(rows[0]["start"], "2026-10-25T16:00:00+00:00");
    for route in ["events?since=yesterday", "groups?until=18:00", "counts?by=hour&since=2h"] {
        assert!(camera.get_json(&format!("/api/{route}")).is_array());
    }
    camera.get("/api/timeline?camera=drive&since=yesterday+12:00&until=today");
    for query in ["by=week", "since=soon", "boundaries=900", "boundaries=900,0", "boundaries=0,1"] {
        let reply = camera.send_authenticated_request(&format!("/api/counts?{query}"), &[]);
        assert_eq!(reply.status, 400, "{query}");
    }

    let browser = Browser::start();
    browser.set_time_zone("Europe/Berlin");
    browser.resize(360, 740);
    browser.open_logged_in(&format!("http://{}/#/counts?day=2026-10-25", camera.web));
    browser.wait_for_text(".chart", "Total<u>fox 50car 25");
    browser.wait_for_text(".chart:last-child", "Total<u>in 75out 100");
    assert_eq!(browser.evaluate("$('.bars').children.length"), Value::from(25));
    browser.evaluate("$('.bars').children[3].focus()");
    browser.press_keys(ENTER);
    browser.wait_for_text(".chart", "GMT+1<u>fox 2car 1");
    browser.check_layout("counts");
    browser.choose("[name=days]", "7");
    browser.wait_until("$('.bars')?.children.length == 7");
    browser.click("[name=next-day]");
    browser.wait_for_text(".chart", "Total<u>fox 2car 1");
    browser.choose("[name=label]", "<u>fox");
    browser.reload();
    browser.wait_until("$('.charts')?.textContent.endsWith('Total<u>fox 2')");
    browser.click("[name=next-day]");
    browser.wait_for_text("main", "Nothing was counted");
}

#[test]
fn manual_event_is_recorded_and_opens_from_its_link() {
    let state = tempfile::tempdir().unwrap();
    let mut command = create_small_command(state.path());
    command.args(["--event-confidence=1", "--record"]).arg(state.path().join("recordings"));
    let camera = Camera::start(&mut command);
    let post_event = |body| camera.send_authenticated_request("/api/events", &["-d", body]);
    for (body, status) in [
        (r#"{"label":""}"#, 400),
        (r#"{"label":"bell","duration":-1}"#, 400),
        (r#"{"label":"bell","seconds":1}"#, 422),
        ("label=bell", 400),
    ] {
        assert_eq!(post_event(body).status, status, "{body}");
    }
    let reply = post_event(r#"{"label":"<u>bell","duration":1}"#);
    assert_eq!(reply.status, 201);
    let id = serde_json::from_slice::<Value>(&reply.body).unwrap()["id"].take();
    let event = wait_until("the end of the event", || {
        let event = camera.get_json("/api/events?label=%3Cu%3Ebell")[0].clone();
        event["end"].is_string().then_some(event)
    });
    assert_eq!(event["id"], id);

    let browser = Browser::start();
    browser.open_logged_in(&format!("http://{}/#/event?id={id}", camera.web));
    browser.wait_for_text("h2", "<u>bell");
    browser.wait_until("$('video').currentTime > 0");
    browser.click("[name=delete]");
    browser.click("[name=confirm]");
    browser.wait_for_text("main", "No events.");
    assert_eq!(camera.get_json("/api/counts?label=%3Cu%3Ebell")[0]["count"], 1);
}
