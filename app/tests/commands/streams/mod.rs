//! Network cameras, simulated on loopback by another pisight and by mock cameras.

mod browser;
mod compatibility;
mod http_camera;
mod media;
mod passthrough;
mod retries;
mod rtsp_camera;
mod server;
mod timing;

use std::sync::atomic::Ordering::Relaxed;

use self::http_camera::HttpCamera;
use crate::scene;
use crate::scene::{create_scene_command, wait_for_busy_frame};
use crate::support::{
    ChildProcess, PASSWORD, create_pisight_command, find_free_port, run_expecting_failure,
};

fn start_run(url: &str, options: &[&str]) -> ChildProcess {
    ChildProcess::start(create_scene_command("run").args(["--json", "--source", url]).args(options))
}

/// Requires a track for each object that the camera at `url` shows.
#[track_caller]
fn assert_detects_scene(url: &str, options: &[&str]) {
    let mut run = start_run(url, options);
    wait_for_busy_frame(&run);
    run.stop();
}

#[track_caller]
fn get_start_error(url: &str, options: &[&str]) -> String {
    let message = run_expecting_failure(
        create_pisight_command().args(["run", "--source", url]).args(options),
        1,
    );
    assert!(!message.contains(PASSWORD), "{message}");
    message
}

/// The numbers of captured and of dropped frames, from a run that has ended.
fn parse_summary(run: &ChildProcess) -> (u32, u32) {
    let log = run.stderr();
    let parse_count = |suffix| {
        let (before, _) = log.rsplit_once(suffix).expect(&log);
        before.split_whitespace().next_back().unwrap().parse().unwrap()
    };
    (parse_count(" frames,"), parse_count(" dropped,"))
}

#[test]
fn rtsp_camera_is_reconnected_and_its_password_is_not_logged() {
    let directory = tempfile::tempdir().unwrap();
    let (image_path, address) =
        (directory.path().join("a.png"), format!("127.0.0.1:{}", find_free_port()));
    scene::render_busy_image().save(&image_path).unwrap();
    let start_camera = |rotation: &str| {
        let mut camera = create_scene_command("run");
        camera.args("--no-overlay --loop --fps 10 --detect-fps 1 --bitrate 2M --rotate".split(' '));
        let mut camera = ChildProcess::start(
            camera.args([rotation, "--rtsp", &address, "--source"]).arg(&image_path),
        );
        camera.wait_for_log("stream at", 1);
        camera
    };
    let url = format!("rtsp://pisight:{PASSWORD}@{address}/live");
    assert!(get_start_error(&url, &[]).contains("the connection failed"));

    let first_camera = start_camera("0");
    assert!(
        get_start_error(&url.replace('@', "-wrong@"), &[]).contains("check the user and password")
    );
    let mut run =
        ChildProcess::start(create_scene_command("run").args(["-v", "--json", "--source", &url]));
    wait_for_busy_frame(&run);
    drop(first_camera);
    run.wait_for_log("no signal, still trying", 1);
    let _second_camera = start_camera("90");
    run.wait_for_log("360x640 at", 1);
    run.stop();
    assert!(!(run.stderr() + &run.stdout()).contains(PASSWORD));
}

#[test]
fn stalled_mjpeg_camera_is_reconnected() {
    let camera = HttpCamera::default();
    let mut run = start_run(&format!("{}?password={PASSWORD}", camera.start()), &[]);
    wait_for_busy_frame(&run);
    camera.should_stall.store(true, Relaxed);
    run.wait_for_log("the connection is open but the camera stopped sending", 1);
    run.wait_for_log("signal restored", 1);
    run.stop();
    assert!(!run.stderr().contains(PASSWORD));
}

#[test]
fn calibration_fails_when_its_camera_disconnects() {
    let schedule = server::Schedule { frame_count: 10, ..Default::default() };
    let camera = HttpCamera { schedule, ..Default::default() };
    let directory = tempfile::tempdir().unwrap();
    let output_path = directory.path().join("scene.pisight");
    let mut command = create_scene_command("compile");
    command.args(["--watch", "1m", "--calibrate", &camera.start(), "--output"]).arg(&output_path);
    let mut run = ChildProcess::start(&mut command);
    assert_eq!(run.wait().code(), Some(1));
    assert!(run.stderr().contains("no model was written"), "{}", run.stderr());
    assert!(!output_path.exists());
}
