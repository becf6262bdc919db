//! `run`: playback rate, signals and startup errors.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::scene;
use crate::scene::{create_scene_command, write_video};
use crate::support::{
    ChildProcess, create_pisight_command, parse_json_lines, run_expecting_failure, wait_until,
};

/// The first number of the last line: the frames that the source delivered.
fn parse_captured_count(run: &ChildProcess) -> u64 {
    run.stderr().lines().last().unwrap().split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn sigint_and_sigterm_end_open_events() {
    for signal in [Signal::INT, Signal::TERM] {
        let arguments = "run --source test --resolution 640x360 --threads 1 --events -";
        let mut run = ChildProcess::start(create_pisight_command().args(arguments.split(' ')));
        wait_until("an event", || run.stdout().contains("\"start\"").then_some(()));
        run.send_signal(signal);
        assert!(run.wait().success());
        let events = parse_json_lines(&run.stdout());
        let count_events =
            |event_type: &str| events.iter().filter(|event| event["type"] == event_type).count();
        assert_eq!(count_events("start"), count_events("end"));
    }
}

#[test]
fn sighup_is_ignored_under_nohup() {
    let mut nohup = std::process::Command::new("nohup");
    nohup.arg(create_pisight_command().get_program()).stdin(std::process::Stdio::null());
    let mut run = ChildProcess::start(
        nohup.args("run -v --source test --resolution 320x180 --threads 1".split(' ')),
    );
    run.wait_for_log("320x180 at", 1);
    run.send_signal(Signal::HUP);
    run.wait_for_log("320x180 at", run.stderr().matches("320x180 at").count() + 2);
    run.stop();
}

#[test]
fn file_plays_in_real_time_once_or_in_a_loop() {
    let directory = tempfile::tempdir().unwrap();
    let video = directory.path().join("scene.mp4");
    write_video(&video, 11, "");

    let start = Instant::now();
    let mut once = ChildProcess::start(create_scene_command("run").arg("--source").arg(&video));
    assert!(once.wait().success() && start.elapsed() >= Duration::from_secs(1));
    assert_eq!(parse_captured_count(&once), 11);

    // Each pass lasts until the interval of its last frame has elapsed.
    write_video(&video, 1, "");
    let start = Instant::now();
    let mut looped = create_scene_command("run");
    let mut looped =
        ChildProcess::start(looped.args(["--json", "--loop", "--fps", "10"]).arg(&video));
    wait_until("five passes", || (looped.stdout().lines().count() >= 5).then_some(()));
    looped.stop();
    let max_count = 1 + start.elapsed().as_millis() as u64 / 100;
    assert!((5..=max_count).contains(&parse_captured_count(&looped)));
}

#[test]
fn image_above_the_frame_size_limit_is_not_played() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("panorama.png");
    image::RgbImage::new(20_000, 2).save(&path).unwrap();
    let message = run_expecting_failure(create_scene_command("run").arg(&path), 1);
    assert!(message.contains("20000x2 exceeds the limit"), "{message}");
}

#[test]
fn missing_source_is_an_error_without_wait_for_source() {
    let get_error = |source: &str| {
        run_expecting_failure(create_pisight_command().args(["run", "--source", source]), 1)
    };
    assert!(get_error("/dev/video99").contains("no such camera"));
    assert!(get_error("/dev/null").contains("is not a camera"));
    assert!(get_error("missing.mp4").contains("cannot read it"));
    assert!(
        run_expecting_failure(create_pisight_command().args(["run", "--source", "ftp://a/b"]), 2)
            .contains("rtsp://")
    );

    let directory = tempfile::tempdir().unwrap();
    let (temporary_path, path) =
        (directory.path().join("temporary.png"), directory.path().join("late.png"));
    let mut waiting_run = create_scene_command("run");
    let mut waiting_run =
        ChildProcess::start(waiting_run.args(["--wait-for-source", "--source"]).arg(&path));
    waiting_run.wait_for_log("no signal", 1);
    scene::render_busy_image().save(&temporary_path).unwrap();
    std::fs::rename(temporary_path, path).unwrap();
    waiting_run.wait_for_log("signal restored", 1);
    waiting_run.stop();
}
