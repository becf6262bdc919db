//! Event rules, the event hook and the detection throttle.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    ChildProcess, create_ffmpeg_command, parse_json_lines, run_expecting_success, wait_until,
};
use crate::{
    collect_messages, create_detect_command, create_recorder_command, filter_by_type, get_number,
    scene, storage, wait_for_more_events, write_scene_video,
};

const SKY: &str = "0,0 1,0 1,0.4 0,0.4";

pub fn write_script(path: PathBuf, body: &str) -> PathBuf {
    fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

fn collect_labels(messages: &[Value], message_type: &str) -> Vec<String> {
    let labels = filter_by_type(messages, message_type)
        .into_iter()
        .map(|it| it["label"].as_str().unwrap().into());
    Vec::from_iter(std::collections::BTreeSet::from_iter(labels))
}

#[test]
fn classes_scores_sizes_masks_and_zones_filter_events() {
    let temporary_directory = TempDir::new().unwrap();
    let video = write_scene_video(&temporary_directory, 30, "");
    let detect_events =
        |options: &[&str]| collect_messages(create_detect_command(&video, "").args(options));
    let all_labels = collect_labels(&detect_events(&[]), "start");
    let get_labels_except =
        |label: &str| Vec::from_iter(all_labels.iter().filter(|it| *it != label).cloned());
    assert!(
        ["bird", "car", "person"].iter().all(|label| get_labels_except(label) != all_labels),
        "{all_labels:?}"
    );
    assert_eq!(collect_labels(&detect_events(&["--event-classes", "car"]), "start"), ["car"]);
    assert_eq!(
        collect_labels(&detect_events(&["--class-confidence", "car=1"]), "start"),
        get_labels_except("car")
    );
    assert_eq!(
        collect_labels(&detect_events(&["--min-size", "person=0.6"]), "start"),
        get_labels_except("person")
    );
    assert_eq!(
        collect_labels(&detect_events(&["--ignore-mask", SKY]), "start"),
        get_labels_except("bird")
    );

    let zones = ["--zone", &format!("sky: {SKY}"), "--zone", "street: 0,0.4 1,0.4 1,1 0,1: car"];
    let zoned = detect_events(&zones);
    assert_eq!(
        [collect_labels(&zoned, "start"), collect_labels(&zoned, "zone")],
        [all_labels, vec!["bird".into(), "car".into()]]
    );
    for end in filter_by_type(&zoned, "end") {
        let entered = filter_by_type(&zoned, "zone").into_iter().filter(|it| it["id"] == end["id"]);
        assert_eq!(end["zones"], Value::from_iter(entered.map(|it| it["zone"].clone())));
    }
    let zone_required = detect_events(&[&zones[..], &["--require-zone"]].concat());
    assert_eq!(collect_labels(&zone_required, "start"), ["bird", "car"]);
}

#[test]
fn privacy_mask_applies_to_detection_snapshots_and_video() {
    let temporary_directory = TempDir::new().unwrap();
    let (directory, frame) = (
        temporary_directory.path().join("recordings"),
        temporary_directory.path().join("frame.png"),
    );
    let mut command =
        create_detect_command(&write_scene_video(&temporary_directory, 30, ""), "--privacy-mask");
    let messages =
        collect_messages(command.args([SKY, "--no-overlay", "--record"]).arg(&directory));
    assert!(!collect_labels(&messages, "start").contains(&"bird".into()));
    let recording = &storage::list_files(&directory, "mp4")[0];
    run_expecting_success(
        create_ffmpeg_command().arg("-i").arg(recording).args(["-frames:v", "1"]).arg(&frame),
    );
    let snapshots = storage::list_files(&directory, "jpg");
    assert!(snapshots.len() > 1);
    for file in snapshots.iter().chain([&frame]) {
        let image = image::open(file).unwrap().into_luma8();
        assert!(image.enumerate_pixels().all(|(_, y, luma)| y >= 140 || luma[0] < 8), "{file:?}");
    }
}

#[test]
fn snapshot_is_a_full_frame_without_overlay() {
    let temporary_directory = TempDir::new().unwrap();
    let directory = temporary_directory.path().join("recordings");
    let messages = collect_messages(
        create_detect_command(&write_scene_video(&temporary_directory, 10, "-qp 10"), "--record")
            .arg(&directory),
    );
    let snapshot = image::open(messages[0]["snapshot"].as_str().unwrap()).unwrap().into_rgb8();
    let start = scene::get_busy_time().0;
    let mut frames =
        (0..10).map(|index| scene::render_frame_at(start + Duration::from_millis(100 * index)));
    assert!(frames.any(|frame| scene::compute_difference(&snapshot, &frame.to_rgb()) < 3.0));
}

/// Each object is occluded repeatedly, and the video is black for 25 seconds.
#[test]
fn motionless_objects_raise_no_event_through_occlusion_and_darkness() {
    let temporary_directory = TempDir::new().unwrap();
    let occlusion = "split[a][b];[b]crop=200:360:0:0,drawbox=c=gray:t=fill[p];[a][p]overlay=x='mod(t,20)*100-600'";
    let darkness = "eq=brightness=-1:enable='between(t,40,65)'";
    let video = write_scene_video(
        &temporary_directory,
        1,
        &format!("-t 80 -vf loop=-1:1,fps=2,{occlusion},{darkness}"),
    );
    let lines = collect_messages(&mut create_detect_command(&video, "--json --track"));
    assert_eq!(lines.iter().find(|line| line.get("type").is_some()), None);
    assert_eq!(lines[159]["detections"].as_array().unwrap().len(), scene::get_busy_time().1.len());
}

#[test]
fn zone_and_line_options_and_class_groups_reach_the_messages() {
    let temporary_directory = TempDir::new().unwrap();
    let video = write_scene_video(&temporary_directory, 120, "");
    let messages =
        collect_messages(create_detect_command(&video, "--event-classes animal").args([
            "--zone=brief: 0,0 1,0 1,1 0,1: vehicle: dwell=1s",
            "--zone=long: 0,0 1,0 1,1 0,1: dwell=1m",
            "--line=gate: 0.4,1 0.4,0: left=in, right=out",
        ]));
    assert!(!collect_labels(&messages, "start").contains(&"person".into()));
    assert_eq!(
        [collect_labels(&messages, "zone"), collect_labels(&messages, "zone_exit")],
        [["car"]; 2]
    );
    for entry in filter_by_type(&messages, "zone") {
        assert!(entry["zone"] == "brief" && get_number(&entry["duration"]) >= 1.0, "{entry}");
    }
    let crossings = filter_by_type(&messages, "line");
    assert!(!crossings.is_empty());
    assert!(crossings.iter().all(|it| it["direction"] == "in" || it["direction"] == "out"));
}

#[test]
fn hook_receives_each_message_on_stdin_without_a_shell() {
    let temporary_directory = TempDir::new().unwrap();
    let program =
        write_script(temporary_directory.path().join("tell $(me); now"), "cat >> received");
    let mut command =
        create_detect_command(&write_scene_video(&temporary_directory, 30, ""), "--zone");
    command.arg(format!("$(touch `gone`)\"': {SKY}")).arg("--on-event").arg(program);
    let messages = collect_messages(command.current_dir(&temporary_directory));
    assert_eq!(filter_by_type(&messages, "zone")[0]["zone"], "$(touch `gone`)\"'");
    assert_eq!(
        parse_json_lines(&fs::read_to_string(temporary_directory.path().join("received")).unwrap()),
        messages
    );
}

#[test]
fn hung_hook_does_not_block_the_pipeline() {
    let temporary_directory = TempDir::new().unwrap();
    let script_body = "touch called; while [ -e called ] && [ ! -e released ]; do sleep 0.1; done";
    let (program, directory) = (
        write_script(temporary_directory.path().join("hang"), script_body),
        temporary_directory.path().join("recordings"),
    );
    let mut command = create_recorder_command(&directory, "--events - --segment-length 1s");
    let mut run = ChildProcess::start(
        command.arg("--on-event").arg(program).current_dir(&temporary_directory),
    );
    wait_until("the hook to start", || {
        temporary_directory.path().join("called").exists().then_some(())
    });
    wait_for_more_events(&run);
    storage::wait_for_recordings(&directory, 1);
    run.send_signal(rustix::process::Signal::TERM);
    wait_until("the summary line", || run.stderr().contains(" detected in ").then_some(()));
    fs::write(temporary_directory.path().join("released"), "").unwrap();
    assert!(run.wait().success());
}

/// The captured and detected frame counts of a live run of `video`, and its event messages.
fn run_live(video: &Path) -> (f64, f64, Vec<Value>) {
    let mut command = scene::create_scene_command("run");
    let mut run = ChildProcess::start(command.args(["--events", "-", "--source"]).arg(video));
    assert!(run.wait().success());
    let log = run.stderr();
    let parse_count = |suffix| {
        log.rsplit_once(suffix).unwrap().0.split_whitespace().next_back().unwrap().parse().unwrap()
    };
    (parse_count(" frames, "), parse_count(" detected in "), parse_json_lines(&run.stdout()))
}

#[test]
fn static_scene_throttles_detection_without_missing_a_short_event() {
    let temporary_directory = TempDir::new().unwrap();
    let options = "-t 5 -vf loop=-1:1,scale=320:180,fps=30,noise=alls=6:allf=t";
    let (captured_count, detected_count, _) =
        run_live(&write_scene_video(&temporary_directory, 1, options));
    assert!(
        detected_count >= 2.0 && detected_count < captured_count / 5.0,
        "{detected_count} of {captured_count}"
    );

    let still_start = "-vf scale=320:180,tpad=start_mode=clone:start_duration=2";
    let (.., messages) = run_live(&write_scene_video(&temporary_directory, 20, still_start));
    assert!(collect_labels(&messages, "start").contains(&"person".into()), "{messages:?}");
}
