//! ROI packing, `--track`, `run --json` and `--output-resolution`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pisight_pipeline::geometry::BoxExt;
use serde_json::Value;
use tempfile::TempDir;

use crate::scene;
use crate::support::{
    ChildProcess, KERNEL_OPTIONS, create_ffmpeg_command, create_pisight_command, find_test_data,
    parse_json_lines, run_expecting_success, run_shell, wait_until,
};

/// Writes the busy frame for one second, through the ffmpeg `filters`.
fn write_static_video(directory: &TempDir, filters: &str) -> PathBuf {
    let path = directory.path().join("static.mp4");
    scene::write_video(&path, 1, &format!("-vf loop=9:1,{filters}"));
    path
}

fn run_tracking(video: &Path, options: &str) -> String {
    let mut command = scene::create_scene_command("detect");
    run_expecting_success(
        command.arg(video).args(["--json", "--track"]).args(options.split_whitespace()),
    )
}

fn get_boxes(line: &Value) -> &[Value] {
    line["detections"].as_array().unwrap()
}

#[test]
fn tracking_prints_every_frame_and_is_deterministic() {
    let directory = TempDir::new().unwrap();
    let video = directory.path().join("scene.mp4");
    scene::write_video(&video, 40, "");
    let output = run_tracking(&video, "");
    assert_eq!(output, run_tracking(&video, ""));
    assert_ne!(output, run_tracking(&video, "--no-motion-check"));
    for lines in [output, run_tracking(&video, "--detect-fps 2")].map(|it| parse_json_lines(&it)) {
        assert_eq!(
            Vec::from_iter(lines.iter().map(|it| it["frame"].as_u64().unwrap())),
            Vec::from_iter(0..40)
        );
        for line in &lines {
            let ids =
                BTreeSet::from_iter(get_boxes(line).iter().map(|it| it["track"].as_u64().unwrap()));
            assert_eq!(ids.len(), get_boxes(line).len(), "{line}");
        }
        assert!(lines[15..].iter().all(|line| !get_boxes(line).is_empty()));
    }
}

#[test]
fn tracked_boxes_are_in_frame_coordinates_with_a_crop() {
    let directory = TempDir::new().unwrap();
    let video = write_static_video(&directory, "pad=1280:720:640:360");
    let line = parse_json_lines(&run_tracking(&video, "--crop 0.5,0.5,0.5,0.5")).pop().unwrap();
    let ground_truth = scene::get_busy_time().1;
    assert_eq!(get_boxes(&line).len(), ground_truth.len(), "{line}");
    for bounds in ground_truth.iter().map(|object| object.bounds.translate([640.0, 360.0])) {
        let is_match = |it: &Value| scene::parse_box(it).compute_iou(&bounds) > 0.6;
        assert!(get_boxes(&line).iter().any(is_match), "{line}");
    }
}

#[test]
fn distant_people_are_tracked_in_4k() {
    let [Some(footage), Some(model)] =
        ["tracking/campus.mp4", "models/yolo26n.onnx"].map(find_test_data)
    else {
        return;
    };
    let directory = TempDir::new().unwrap();
    let video = directory.path().join("far.mp4");
    let options = "-frames:v 10 -vf pad=3840:2160:2000:1000:gray -preset ultrafast".split(' ');
    run_expecting_success(
        create_ffmpeg_command().arg("-i").arg(&footage).args(options).arg(&video),
    );
    let count_people = |video: &Path, options: &[&str]| {
        let mut command = create_pisight_command();
        command
            .args(["detect", "--json", "--track", "--model"])
            .args([&model, video])
            .args(KERNEL_OPTIONS)
            .args(options);
        let lines = parse_json_lines(&run_expecting_success(&mut command));
        lines.iter().flat_map(get_boxes).filter(|it| it["label"] == "person").count()
    };
    // The labels have three people in each frame. Motion is known from the second.
    let count = count_people(&video, &[]);
    assert!((23..=30).contains(&count), "{count}");
    assert!(count_people(&video, &["--no-motion-check"]) < count);
}

#[test]
fn live_json_has_captured_size_while_recording_has_output_size() {
    let directory = TempDir::new().unwrap();
    let (video, recordings) =
        (write_static_video(&directory, "null"), directory.path().join("out"));
    let mut command = scene::create_scene_command("run");
    command.args("--json --loop --output-resolution 320x320 --record-mode continuous".split(' '));
    let mut run =
        ChildProcess::start(command.arg("--source").arg(video).arg("--record").arg(&recordings));
    let line = scene::wait_for_busy_frame(&run);
    let find_recording = || {
        let files = run_shell(&format!("find {} -name *.mp4", recordings.display()));
        files.lines().next().map(str::to_owned)
    };
    let recording = wait_until("a recording", find_recording);
    run.stop();
    scene::assert_busy_frame_detections(&line);
    assert!(get_boxes(&line).iter().all(|it| it["track"].is_u64()), "{line}");
    let probe = "ffprobe -v error -show_entries stream=width,height -of csv=p=0";
    assert_eq!(run_shell(&format!("{probe} {recording}")).trim(), "320,180");
}
