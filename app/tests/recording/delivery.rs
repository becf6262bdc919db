//! Every consumer gets an `end` for each `start`, under an id that is never reused.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::rules::write_script;
use crate::support::{
    ChildProcess, parse_json_lines, run_expecting_failure, run_expecting_success, wait_until,
};
use crate::{
    collect_messages, create_detect_command, create_recorder_command, filter_by_type, scene,
    storage, write_scene_video,
};

/// Returns the complete lines of `path`, which may be growing or missing.
fn read_messages(path: &Path) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.lines().flat_map(serde_json::from_str).collect()
}

pub fn list_ids(messages: &[Value], message_type: &str) -> Vec<i64> {
    let mut ids = Vec::from_iter(
        filter_by_type(messages, message_type).iter().map(|it| it["id"].as_i64().unwrap()),
    );
    ids.sort_unstable();
    ids
}

#[track_caller]
fn assert_paired_and_unique(messages: &[Value]) {
    let start_ids = list_ids(messages, "start");
    assert!(!start_ids.is_empty() && start_ids.is_sorted_by(|a, b| a < b), "{start_ids:?}");
    assert_eq!(start_ids, list_ids(messages, "end"));
}

fn create_full_frame_zones(zone_count: usize) -> impl Iterator<Item = String> {
    (0..zone_count).map(|index| format!("--zone=zone{index}: 0,0 1,0 1,1 0,1"))
}

#[test]
fn shutdown_delivers_ends_to_a_slow_hook_with_a_backlog() {
    let directory = TempDir::new().unwrap();
    let hook = write_script(directory.path().join("hook"), "cat >> hook.jsonl; sleep 0.5");
    let mut command = create_recorder_command(&directory.path().join("recordings"), "");
    command.arg("--on-event").arg(hook).args(create_full_frame_zones(100)).current_dir(&directory);
    let (mut run, log) = (ChildProcess::start(&mut command), directory.path().join("hook.jsonl"));
    wait_until("the first message", || read_messages(&log).pop());
    run.stop();
    assert_paired_and_unique(&read_messages(&log));
    assert!(run.stderr().contains("messages still queued for --on-event"), "{}", run.stderr());
}

#[test]
fn restart_after_sigkill_ends_the_open_events() {
    let directory = TempDir::new().unwrap();
    let [recordings, file_log, hook_log] =
        ["recordings", "events.jsonl", "hook.jsonl"].map(|name| directory.path().join(name));
    let hook = write_script(directory.path().join("hook"), "cat >> hook.jsonl");
    let mut command = scene::create_scene_command("run");
    // The objects stop after 2 s, so every event is open at SIGKILL.
    let filters = "-vf scale=320:180,fps=5,tpad=stop_mode=clone:stop_duration=90";
    command.arg("--source").arg(write_scene_video(&directory, 20, filters));
    command.args("--events events.jsonl --record recordings --on-event".split(' ')).arg(hook);
    command.env("XDG_STATE_HOME", directory.path()).current_dir(&directory);

    let mut run = ChildProcess::start(&mut command);
    wait_until("a saved duration", || {
        let has_started = !read_messages(&hook_log).is_empty();
        let has_progress = |event: &Value| event["duration"].as_f64() >= Some(5.0);
        (has_started && storage::list_events(&recordings).iter().any(has_progress)).then_some(())
    });
    let error = run_expecting_failure(&mut create_file_log_command(&directory), 1);
    assert!(error.contains("another pisight is appending"), "{error}");
    run.send_signal(Signal::KILL);
    run.wait();
    let count_starts = || list_ids(&read_messages(&file_log), "start").len();
    let previous_count = count_starts();

    let mut run = ChildProcess::start(&mut command);
    wait_until("a new event", || (count_starts() > previous_count).then_some(()));
    run.stop();
    let events = storage::list_events(&recordings);
    for messages in [read_messages(&file_log), read_messages(&hook_log)] {
        assert_paired_and_unique(&messages);
        for end in filter_by_type(&messages, "end") {
            let event = events.iter().find(|event| event["id"] == end["id"]).unwrap();
            assert_eq!([&end["time"], &end["duration"]], [&event["end"], &event["duration"]]);
        }
    }
}

fn create_file_log_command(directory: &TempDir) -> std::process::Command {
    let mut command = scene::create_scene_command("detect");
    let video = directory.path().join("short.mp4");
    scene::write_video(&video, 10, "");
    command.arg(video).args(["--events", "events.jsonl"]);
    command.current_dir(directory);
    command
}

#[test]
fn appending_continues_the_ids_and_repairs_a_truncated_file() {
    let directory = TempDir::new().unwrap();
    let (mut command, log) =
        (create_file_log_command(&directory), directory.path().join("events.jsonl"));
    run_expecting_success(&mut command);
    let text = fs::read_to_string(&log).unwrap();
    fs::write(&log, &text[..text.len() - 10]).unwrap();
    run_expecting_success(&mut command);
    let messages = read_messages(&log);
    assert_eq!(messages.len(), 2 * parse_json_lines(&text).len());
    assert_paired_and_unique(&messages);
}

#[test]
fn detect_records_with_three_hundred_zones() {
    let directory = TempDir::new().unwrap();
    let mut command = create_detect_command(&write_scene_video(&directory, 10, ""), "--record");
    command.arg(directory.path().join("recordings")).args(create_full_frame_zones(300));
    let mut run = ChildProcess::start(&mut command);
    assert!(run.wait().success());
    let messages = crate::parse_event_messages(&run.stdout());
    assert_paired_and_unique(&messages);
    assert_eq!(
        filter_by_type(&messages, "zone").len(),
        300 * filter_by_type(&messages, "start").len()
    );
    assert!(messages.len() > 1024 && messages.iter().all(|message| message["clip"].is_string()));
}

#[test]
fn require_zone_keeps_every_line_crossing() {
    let directory = TempDir::new().unwrap();
    let video = write_scene_video(&directory, 60, "");
    let region_options = ["--line", "gate: 0.4,1 0.4,0", "--zone", "sky: 0,0 1,0 1,0.4 0,0.4"];
    let [unfiltered, zoned] = ["", "--require-zone"]
        .map(|flag| collect_messages(create_detect_command(&video, flag).args(region_options)));
    let list_crossings = |messages: &[Value]| {
        let lines = filter_by_type(messages, "line").into_iter();
        Vec::from_iter(
            lines.map(|it| ["label", "direction", "position"].map(|key| it[key].clone())),
        )
    };
    assert_eq!(list_crossings(&zoned), list_crossings(&unfiltered));
    assert!(filter_by_type(&zoned, "line").iter().any(|line| line["id"].is_null()));
    assert!(filter_by_type(&zoned, "start").iter().all(|start| start["zones"][0] == "sky"));
    assert_paired_and_unique(&zoned);
}

#[test]
fn black_image_and_its_recovery_reach_the_event_log() {
    let directory = TempDir::new().unwrap();
    let filters = "-vf scale=160:90,fps=2,tpad=start_duration=10:color=black";
    let mut command = scene::create_scene_command("run");
    command.arg("--source").arg(write_scene_video(&directory, 100, filters));
    command.args("--name drive --events -".split(' ')).env("XDG_STATE_HOME", directory.path());
    let messages = parse_json_lines(&run_expecting_success(&mut command));
    let changes = Vec::from_iter(
        filter_by_type(&messages, "health")
            .into_iter()
            .map(|it| (it["camera"].as_str(), it["check"].as_str(), it["healthy"].as_bool())),
    );
    assert_eq!(changes, [false, true].map(|it| (Some("drive"), Some("covered"), Some(it))));
}
