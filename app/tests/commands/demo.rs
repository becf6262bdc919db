//! `demo`, playlists, and the help for a first run.

use std::fs;

use serde_json::Value;

use crate::scene::{create_scene_command, write_video};
use crate::support::camera::Camera;
use crate::support::{
    ChildProcess, create_pisight_command, parse_json_lines, run_expecting_failure,
    run_expecting_success,
};

#[test]
fn directory_plays_in_order_without_servers_and_skips_corrupt_files() {
    let directory = tempfile::tempdir().unwrap();
    let clips = directory.path().join("clips");
    fs::create_dir(&clips).unwrap();
    write_video(&clips.join("3.mp4"), 8, "-s 320x180");
    write_video(&clips.join("1.mp4"), 8, "");
    fs::write(clips.join("2.mp4"), "not a video").unwrap();
    let settings = "source = \"test\"\nweb = false\ndisplay = false\n";
    fs::write(directory.path().join("demo.toml"), settings).unwrap();

    let mut command = create_scene_command("demo");
    command.current_dir(&directory).args("clips --json --rtsp off --config demo.toml".split(' '));
    let mut run = ChildProcess::start(&mut command);
    assert!(run.wait().success());
    let get_width = |line: &Value| line["width"].as_u64().unwrap();
    let mut widths = Vec::from_iter(parse_json_lines(&run.stdout()).iter().map(get_width));
    widths.dedup();
    assert_eq!(widths, [640, 320]);
    let log = run.stderr();
    assert!(log.contains("skipping a file") && log.contains("2.mp4"), "{log}");
    assert!(!log.contains("http://") && !log.contains("rtsp://"), "{log}");
}

#[test]
fn playlist_needs_a_readable_file_and_cannot_hold_the_recordings() {
    let directory = tempfile::tempdir().unwrap();
    let get_error = |options: &[&str]| {
        let mut command = create_scene_command("run");
        run_expecting_failure(command.current_dir(&directory).arg(".").args(options), 1)
    };
    assert!(get_error(&[]).contains("no images or videos"));
    fs::write(directory.path().join("a.mp4"), "not a video").unwrap();
    assert!(get_error(&[]).contains("a.mp4"));
    for recording_directory in [".", "new/recordings"] {
        assert!(get_error(&["--record", recording_directory]).contains("another directory"));
    }
}

#[test]
fn help_and_run_without_an_output_say_how_to_start() {
    assert!(
        run_expecting_success(create_pisight_command().arg("--help")).starts_with("pisight demo")
    );
    let get_log = |command: &str| {
        let arguments = format!("{command} --source test --resolution 320x180 --duration 0s");
        let mut run =
            ChildProcess::start(create_pisight_command().args(arguments.split_whitespace()));
        assert!(run.wait().success());
        run.stderr()
    };
    for (command, suggests_demo) in
        [("run", true), ("demo --web off --rtsp off --display off", false)]
    {
        let log = get_log(command);
        assert!(log.contains("no output is chosen; add --display"), "{log}");
        assert_eq!(log.contains("try `pisight demo`"), suggests_demo, "{log}");
    }
    assert!(!get_log("run --json").contains("no output"));
}

#[test]
fn drawn_zone_satisfies_require_zone() {
    let state = tempfile::tempdir().unwrap();
    let create_command = |subcommand: &str| {
        let mut command = create_scene_command(subcommand);
        command.env("XDG_STATE_HOME", state.path());
        command.args("test --resolution 320x180 --require-zone".split(' '));
        command
    };
    assert!(run_expecting_failure(&mut create_command("run"), 2).contains("needs a --zone"));

    let mut camera = Camera::start(&mut create_command("run"));
    let zone = r#"{"zones":{"yard":{"points":"0,0 1,0 1,1"}}}"#;
    let options = ["-X", "PATCH", "-H", "Content-Type: application/json", "-d", zone];
    let reply = camera.send_authenticated_request("/api/regions", &options);
    assert_eq!(reply.status, 200, "{}", String::from_utf8_lossy(&reply.body));
    camera.process.stop();

    for subcommand in ["run", "demo"] {
        let options = "--web off --rtsp off --display off --duration 0s".split(' ');
        let mut run = ChildProcess::start(create_command(subcommand).args(options));
        assert!(run.wait().success() && !run.stderr().contains("needs a --zone"));
    }
}

#[test]
fn detect_rejects_require_zone_without_a_zone_before_it_records() {
    let directory = tempfile::tempdir().unwrap();
    write_video(&directory.path().join("a.mp4"), 2, "");
    let mut command = create_scene_command("detect");
    command.current_dir(&directory).args("a.mp4 --require-zone --record out".split(' '));
    assert!(run_expecting_failure(&mut command, 2).contains("needs a --zone"));
    assert!(!directory.path().join("out").exists());
}
