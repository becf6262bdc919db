//! `pisight doctor`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{create_pisight_command, get_scene_model_path, run_expecting_success};

#[track_caller]
fn assert_line(report: &str, status: &str, check: &str, text: &str) {
    let prefix = format!("{status:<5} {check} ");
    assert!(
        report.lines().any(|line| line.starts_with(&prefix) && line.contains(text)),
        "{report}"
    );
}

#[test]
fn valid_system_passes_all_checks() {
    let report = run_expecting_success(
        create_pisight_command()
            .args(["doctor", "--source", "test", "--model"])
            .arg(get_scene_model_path()),
    );
    assert_line(&report, "ok", "camera", "1280x720");
    assert_line(&report, "ok", "model", "4 classes");
    assert_line(&report, "ok", "model", "(detector.onnx, size ");
    assert_line(report.lines().last().unwrap(), "ok", "test scene", "recorded");
}

#[test]
fn each_failed_check_is_reported_with_a_hint() {
    let directory = tempfile::tempdir().unwrap();
    let vcgencmd = directory.path().join("vcgencmd");
    fs::write(&vcgencmd, "#!/bin/sh\necho throttled=0x50005\n").unwrap();
    fs::set_permissions(&vcgencmd, fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(directory.path().join("page.onnx"), "<html>").unwrap();

    let mut command = create_pisight_command();
    command.args(["doctor", "--source", "/dev/video99", "--model", "page.onnx"]);
    command.current_dir(&directory).env("PATH", directory.path());
    command
        .env("GST_PLUGIN_SYSTEM_PATH_1_0", "")
        .env("GST_REGISTRY", directory.path().join("none"));
    let output = command.output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1), "{report}");
    assert_line(&report, "FAIL", "camera", "check its cable");
    assert_line(&report, "FAIL", "GStreamer", "sudo apt install gstreamer1.0-plugins-base");
    assert_line(&report, "FAIL", "encoder", "sudo apt install");
    assert_line(&report, "FAIL", "model", "is a web page");
    assert_line(&report, "FAIL", "power", "official power supply");
    assert_line(&report, "FAIL", "test scene", "see the lines above");
}

#[test]
fn settings_that_run_rejects_fail() {
    let directory = tempfile::tempdir().unwrap();
    for (settings, expected) in [
        ("zone = ['drive: 0,0 1,0']", "line 2"),
        ("zone = ['drive: 0,0 1,0 1,1: persn']", "did you mean"),
        ("require-zone = true", "needs a --zone"),
        ("on-event = 'no-such-program'", "cannot run"),
        ("mqtt = 'http://127.0.0.1'", "mqtt://"),
        ("font = 'no-such-font.ttf'", "--font"),
        ("record = 'recordings'", "another directory"),
    ] {
        let source = if settings.starts_with("record") { "." } else { "test" };
        fs::write(directory.path().join("a.toml"), format!("source = '{source}'\n{settings}"))
            .unwrap();
        for subcommand in ["run", "doctor"] {
            let mut command = create_pisight_command();
            command.current_dir(&directory).args([subcommand, "--config", "a.toml"]);
            // Without plugins the later checks of `doctor` end quickly.
            command.env("GST_PLUGIN_SYSTEM_PATH_1_0", "").env("GST_REGISTRY", "registry");
            let output = command.output().unwrap();
            let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            let is_reported = |line: &str| {
                line.contains(expected)
                    && ["error: ", "FAIL  settings"].iter().any(|it| line.starts_with(it))
            };
            assert!(!output.status.success() && text.lines().any(is_reported), "{text}");
        }
    }
}

#[test]
fn model_is_loaded_once_for_each_camera() {
    let directory = tempfile::tempdir().unwrap();
    // Each load of a model without the metadata key `names` logs a warning.
    let mut model = fs::read(get_scene_model_path()).unwrap();
    let key_offset = model.windows(7).position(|it| it == b"\x0a\x05names").unwrap() + 2;
    model[key_offset] = b'_';
    fs::write(directory.path().join("a.onnx"), model).unwrap();
    let settings = "source = 'test'\nmodel = 'a.onnx'\n[camera.drive]\n[camera.garden]";
    fs::write(directory.path().join("a.toml"), settings).unwrap();
    let mut command = create_pisight_command();
    command.current_dir(&directory).args(["doctor", "--config", "a.toml"]);
    // Without plugins the later checks end quickly.
    command.env("GST_PLUGIN_SYSTEM_PATH_1_0", "").env("GST_REGISTRY", "registry");
    let output = command.output().unwrap();
    let [report, log] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    for camera in ["drive: ", "garden: "] {
        assert_line(&report, "ok", "settings", camera);
        assert_line(&report, "ok", "model", camera);
    }
    assert_eq!(log.matches("does not name its classes").count(), 2, "{log}");
}
