//! Alerts, against the real ntfy server and a mock webhook.

use std::fs;
use std::net::TcpListener;

use serde_json::Value;

use crate::ntfy_server::{NtfyServer, TOPIC, download_attachment};
use crate::support::mock_server::MockServer;
use crate::support::scene::{create_scene_command, write_video};
use crate::support::{
    ChildProcess, create_pisight_command, parse_json_lines, run_expecting_failure,
    run_expecting_success, wait_until,
};
use crate::{Camera, SIZE, create_run_command};

#[test]
fn notification_outlasts_an_outage_with_its_image_link_and_literal_names() {
    const NAME: &str = "Tür\r\nPriority: 5 =?UTF-8?Q?x?=";
    let directory = tempfile::tempdir().unwrap();
    let ntfy = NtfyServer::new(directory.path(), true);
    let server = ntfy.start();
    let token = ntfy.require_token();
    fs::write(directory.path().join("token"), format!("{token}\n")).unwrap();
    drop(server);
    // It accepts connections and never responds, which must delay no other endpoint.
    let stalled_server = TcpListener::bind("127.0.0.1:0").unwrap();

    let mut command = create_run_command();
    command.current_dir(&directory).args(["--name", NAME, "--record", "clips", "--min-free", "0"]);
    command.args(["--ntfy", &ntfy.format_topic_url(), "--ntfy-token-file", "token", "--verbose"]);
    command.args(["--webhook", &format!("http://{}/", stalled_server.local_addr().unwrap())]);
    command.args(["--zone", "drive: 0,0 1,0 1,1 0,1", "--alert-zone", "Drive"]);
    let mut camera = Camera::start(command.args(["--alert-classes", "person"]));
    camera.process.wait_for_log("cannot send an alert to ntfy", 1);
    let _server = ntfy.start();
    let message = ntfy.wait_for_message("");

    let title = message["title"].as_str().unwrap();
    assert!(
        title.starts_with("Person ") && title.ends_with(&format!(" in drive, at {NAME}")),
        "{title}"
    );
    assert_eq!(message["priority"], Value::Null);
    let link_prefix = format!("http://{}/#/event?id=", camera.web);
    let id = message["click"].as_str().unwrap().strip_prefix(&link_prefix).unwrap();
    let event = wait_until("the stored event", || {
        serde_json::from_slice::<Value>(
            &camera.send_authenticated_request(&format!("/api/events/{id}"), &[]).body,
        )
        .ok()
        .filter(|event| event["label"].is_string())
    });
    assert_eq!(event["label"], "person");
    assert!(download_attachment(&message).width() <= SIZE.0);
    let log = camera.process.stderr();
    assert!(!log.contains(&token) && !log.contains(TOPIC), "{log}");
}

#[test]
fn doctor_sends_a_test_alert_only_on_request_and_reports_the_result() {
    let directory = tempfile::tempdir().unwrap();
    let (ntfy, webhook) = (NtfyServer::new(directory.path(), false), MockServer::start(&[403]));
    let _server = ntfy.start();
    let run_doctor = |arguments: &[&str]| {
        let mut command = create_pisight_command();
        command.current_dir(&directory).args(["doctor", "--source", "test", "--name", "porch"]);
        // Without plugins the other checks end quickly.
        command.env("GST_PLUGIN_SYSTEM_PATH_1_0", "").env("GST_REGISTRY", "registry");
        let report = String::from_utf8(command.args(arguments).output().unwrap().stdout).unwrap();
        report.lines().find(|line| line.contains(" alerts ")).unwrap().to_owned()
    };
    assert!(run_doctor(&["--webhook", &webhook.url]).starts_with("ok "));
    assert!(webhook.list_requests().is_empty());
    fs::write(directory.path().join("token"), "hush").unwrap();
    let settings = "webhook = 'http://127.0.0.1:1'\nwebhook-token-file = 'token'";
    fs::write(directory.path().join("a.toml"), settings).unwrap();
    let line = run_doctor(&["--config", "a.toml", "--webhook", &webhook.url, "--test-alert"]);
    assert!(!webhook.list_requests()[0].head.contains("hush"), "it has another server's token");
    assert!(line.starts_with("FAIL ") && line.contains("--webhook-token-file"), "{line}");
    // A rate limit applies to text too, so it is no reason for a second request.
    let limited = MockServer::start(&[429]);
    let line = run_doctor(&["--ntfy", &format!("{}/{TOPIC}", limited.url), "--test-alert"]);
    assert!(line.starts_with("FAIL ") && limited.list_requests().len() == 1, "{line}");
    // A server with the default settings rejects attachments.
    let line = run_doctor(&["--ntfy", &ntfy.format_topic_url(), "--test-alert"]);
    assert!(line.starts_with("warn ") && line.contains("attachment-cache-dir"), "{line}");
    assert_eq!(ntfy.wait_for_message("Test alert from porch")["attachment"], Value::Null);
}

#[test]
fn detect_alerts_by_its_flags_and_not_by_the_settings_file() {
    let directory = tempfile::tempdir().unwrap();
    let (webhook, unused_webhook) = (MockServer::start(&[503]), MockServer::start(&[]));
    let ntfy = NtfyServer::new(directory.path(), true);
    let _server = ntfy.start();
    write_video(&directory.path().join("scene.mp4"), 20, "");
    fs::write(directory.path().join("token"), "hush\r\n").unwrap();
    let settings = format!("webhook = '{}'\nalert-classes = ['ball']", unused_webhook.url);
    fs::write(directory.path().join("a.toml"), settings).unwrap();
    let create_command = || {
        let mut command = create_scene_command("detect");
        command.current_dir(&directory).args(["--config", "a.toml", "scene.mp4", "--events", "-"]);
        command
    };

    let mut command = create_command();
    command.args(["--webhook", &webhook.url, "--webhook-token-file", "token"]);
    let lines = parse_json_lines(&run_expecting_success(&mut command));
    assert!(lines.len() >= 4);
    // The first request is repeated after status 503.
    assert_eq!(webhook.list_json_bodies(), [&lines[..1], &lines].concat());
    for header in ["content-type: application/json", "authorization: bearer hush"] {
        assert!(webhook.list_requests().iter().all(|request| request.head.contains(header)));
    }

    let mut command = create_command();
    run_expecting_success(command.args([
        "--ntfy",
        &ntfy.format_topic_url(),
        "--alert-classes",
        "bird",
    ]));
    let message = ntfy.wait_for_message("");
    assert_eq!(message["title"], "Bird at scene.mp4");
    assert!(download_attachment(&message).width() < SIZE.0, "the image is not cropped");
    assert!(unused_webhook.list_requests().is_empty());
}

#[test]
fn health_alert_is_sent_outside_the_schedule() {
    let directory = tempfile::tempdir().unwrap();
    let (ntfy, webhook) = (NtfyServer::new(directory.path(), true), MockServer::start(&[]));
    let _server = ntfy.start();
    let later_date = jiff::tz::TimeZone::UTC
        .to_datetime(jiff::Timestamp::now() + jiff::SignedDuration::from_hours(72));
    let settings = format!(
        "ntfy = '{}'\nwebhook = '{}'\nalert-schedule = '{}'\nno-overlay = true\n\
         [camera.garden]\nsource = '/dev/video99'\noverlay = 'boxes'",
        ntfy.format_topic_url(),
        webhook.url,
        later_date.strftime("%a")
    );
    fs::write(directory.path().join("a.toml"), settings).unwrap();
    let mut command = create_scene_command("run");
    let mut run = ChildProcess::start(command.current_dir(&directory).args(["--config", "a.toml"]));
    run.wait_for_log("alerts are disarmed", 1);
    assert_eq!(ntfy.wait_for_message("Signal lost at garden")["priority"], 4);
    let line = wait_until("a health message", || webhook.list_json_bodies().pop());
    assert_eq!((&line["type"], &line["healthy"]), (&"health".into(), &false.into()));
}

#[test]
fn invalid_settings_are_usage_errors_without_secrets() {
    for (arguments, expected) in [
        ("--ntfy hush", "https://HOST/TOPIC"),
        ("--ntfy http://me:hush@127.0.0.1:1/", "https://HOST/TOPIC"),
        ("--webhook ftp://127.0.0.1/hush", "http://"),
        ("--ntfy-token-file token", "needs its own --ntfy"),
        ("--alert-classes persn", "did you mean \"person\""),
        ("--alert-classes car --event-classes person", "add it to --event-classes"),
        ("--alert-zone drive", "is not a zone"),
        ("--alert-schedule 22-6", "mon-fri 22:00-06:30"),
    ] {
        let message = run_expecting_failure(create_run_command().args(arguments.split(' ')), 2);
        assert!(message.contains(expected) && !message.contains("hush"), "{message}");
    }
}
