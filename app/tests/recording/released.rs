//! The recording directory and the settings file that commit `f4a119f` stored.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::listing::counts::create_counts_command;
use crate::listing::create_events_command;
use crate::support::{
    ChildProcess, create_ffmpeg_command, create_pisight_command, find_test_data, parse_json_lines,
    run_expecting_failure, run_expecting_success, run_shell,
};
use crate::{
    collect_messages, create_detect_command, filter_by_type, get_number, run_in_namespaces, scene,
    storage, write_scene_video,
};

/// Copies the fixture's entry `name` into a temporary directory, with write permission.
pub fn copy_fixture(name: &str) -> Option<TempDir> {
    let fixture = find_test_data(&format!("released-f4a119f/{name}"))?;
    let directory = TempDir::new().unwrap();
    let mut command = Command::new("cp");
    run_expecting_success(
        command.args(["-r", "--no-preserve=mode"]).arg(fixture).arg(directory.path()),
    );
    Some(directory)
}

fn assert_events_are_readable(parent: &Path, expected: &[Value]) {
    let mut command = create_pisight_command();
    command.current_dir(parent).args(["events", "--json", "--record", "archive"]);
    let mut actual = parse_json_lines(&run_expecting_success(&mut command));
    // That commit stored no cameras and no lines.
    assert!(
        actual.iter_mut().all(|event| event.as_object_mut().unwrap().remove("camera").is_some())
    );
    for event in &mut actual {
        assert_eq!(event.as_object_mut().unwrap().remove("lines").unwrap(), json!([]));
    }
    assert_eq!(actual, expected);
    for event in expected {
        let get_path = |key: &str| parent.join(event[key].as_str().unwrap());
        let snapshot = image::open(get_path("snapshot")).unwrap();
        assert_eq!((snapshot.width(), snapshot.height()), (384, 216), "{event}");
        assert!(
            get_number(&event["clip_offset"]) < storage::decode_video(&get_path("clip")).seconds,
            "{event}"
        );
    }
    assert_counts_are_complete(&parent.join("archive"));
    storage::assert_consistent(&parent.join("archive"));
}

fn assert_counts_are_complete(directory: &Path) {
    let rows = collect_messages(&mut create_counts_command(directory, "--json --by hour"));
    let rows = rows.iter().map(|row| json!([row["start"], row["label"], row["count"]]));
    assert_eq!(Vec::from_iter(rows), [json!(["2027-01-05T19:00:00+01:00", "person", 3])]);
}

#[test]
fn read_only_directory_is_listed_counted_and_exported() {
    run_in_namespaces(|| {
        let Some(parent) = copy_fixture("archive") else { return };
        let [directory, output] = ["archive", "event.mp4"].map(|name| parent.path().join(name));
        run_shell(&format!("mount --bind -o ro {0} {0}", directory.display()));
        let create_command = |options: &[&str]| create_events_command(&directory, options);
        assert_eq!(collect_messages(&mut create_command(&["--json", "--class=person"])).len(), 3);
        assert_counts_are_complete(&directory);
        run_expecting_success(create_command(&["--export", "1", "--output"]).arg(&output));
        assert!(storage::decode_video(&output).seconds > 13.3);
        run_expecting_failure(&mut create_command(&["--delete", "1"]), 1);
        run_shell(&format!("umount {}", directory.display()));
    });
}

#[test]
fn deletion_keeps_video_whose_recording_mode_is_unknown() {
    let Some(parent) = copy_fixture("archive") else { return };
    let directory = parent.path().join("archive");
    run_expecting_success(&mut create_events_command(&directory, &["--delete", "1,2,3"]));
    storage::run_recovery(&directory);
    let counts = ["jpg", "keep", "mp4"].map(|it| storage::list_files(&directory, it).len());
    assert_eq!(counts, [0, 0, 4]);
    assert_counts_are_complete(&directory);
}

#[test]
fn recording_directory_is_complete_before_and_after_a_recorder_opens_it() {
    let Some(directory) = copy_fixture("archive") else { return };
    let Some(listing) = find_test_data("released-f4a119f/events.jsonl") else { return };
    let mut expected = parse_json_lines(&fs::read_to_string(listing).unwrap());
    assert_eq!(expected.len(), 3);
    // Only event 2 is marked. That commit also listed events that share its recordings as kept.
    expected.iter_mut().for_each(|event| event["keep"] = (event["id"] == 2).into());
    let recordings = directory.path().join("archive");
    let read_files = || {
        let paths = ["mp4", "jsonl", "jpg", "keep"]
            .map(|extension| storage::list_files(&recordings, extension));
        Vec::from_iter(paths.concat().into_iter().map(|path| (fs::read(&path).unwrap(), path)))
    };
    let original_files = read_files();

    assert_events_are_readable(directory.path(), &expected);
    storage::run_recovery(&recordings);
    assert_events_are_readable(directory.path(), &expected);
    assert!(read_files() == original_files, "the recorder changed a stored file");
}

#[test]
fn settings_file_configures_detection_and_events() {
    let Some(directory) = copy_fixture("garden.toml") else { return };
    // `rotate = 180` restores this video, and `detect-fps = 10` selects every second frame.
    let video = write_scene_video(&directory, 100, "-vf hflip,vflip,fps=20");
    let mut command = create_detect_command(&video, "--config garden.toml --record output");
    let messages = collect_messages(command.current_dir(&directory));
    let collect_values = |message_type, key: &str| {
        let messages = filter_by_type(&messages, message_type).into_iter();
        BTreeSet::from_iter(messages.map(|message| message[key].as_str().unwrap()))
    };
    assert_eq!(collect_values("start", "label"), ["car", "person"].into());
    assert_eq!(collect_values("zone", "zone"), ["drive"].into());
    assert_eq!(collect_values("line", "line"), ["gate"].into());

    let output = directory.path().join("output");
    let lines =
        parse_json_lines(&fs::read_to_string(&storage::list_files(&output, "jsonl")[0]).unwrap());
    assert_eq!(lines.len(), 100);
    let detections = lines[0]["detections"].as_array().unwrap();
    let objects = scene::get_busy_time().1;
    let is_correct = |detection| objects.iter().any(|object| scene::is_match(detection, object));
    assert!(detections.len() > 1 && detections.iter().all(is_correct), "{detections:?}");

    let snapshot = image::open(&storage::list_files(&output, "jpg")[0]).unwrap().into_luma8();
    let is_black = [(180, 60), (210, 60), (180, 90)].map(|position| snapshot[position][0] < 8);
    assert_eq!(is_black, [true, false, false], "the privacy mask covers 192x72 pixels");
}

#[test]
fn settings_file_configures_capture_and_recording() {
    let Some(directory) = copy_fixture("garden.toml") else { return };
    let create_run_command = |source: &str| {
        let mut command = scene::create_scene_command("run");
        command.args(["-v", "--config", "garden.toml", "--source", source]).current_dir(&directory);
        command
    };
    // With `record-mode = "events"`, a video without objects is not recorded.
    let options = "-f lavfi -i color=size=64x64 -frames:v 10 blank.mp4".split(' ');
    run_expecting_success(create_ffmpeg_command().args(options).current_dir(&directory));
    run_expecting_success(&mut create_run_command("blank.mp4"));
    let recordings = directory.path().join("rec");
    assert!(recordings.join("pisight.db").exists());
    assert!(storage::list_files(&recordings, "mp4").is_empty());

    let mut run = ChildProcess::start(&mut create_run_command("test"));
    run.wait_for_log("640x360 at", 1);
    run.stop();
}
