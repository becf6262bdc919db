//! The settings file.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::scene;
use crate::support::{
    ChildProcess, create_pisight_command, get_scene_model_path, run_expecting_failure,
    run_expecting_success,
};

/// `pisight detect` with `settings`, stored with the model outside the working directory.
fn create_detect_command(settings: impl AsRef<[u8]>) -> (TempDir, Command) {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("etc")).unwrap();
    fs::write(directory.path().join("etc/config.toml"), settings).unwrap();
    fs::copy(get_scene_model_path(), directory.path().join("etc/scene.onnx")).unwrap();
    scene::render_busy_image().save(directory.path().join("a.png")).unwrap();
    let mut command = create_pisight_command();
    command.current_dir(directory.path()).args(["detect", "a.png", "--config", "etc/config.toml"]);
    (directory, command)
}

fn detect_labels(settings: impl AsRef<[u8]>, flags: &[&str]) -> BTreeSet<String> {
    let (_directory, mut command) = create_detect_command(settings);
    scene::get_labels(command.args(flags)).into_iter().collect()
}

const SETTINGS: &str = r#"# `detect` ignores the keys that only `run` has.
source = "/dev/video7"
rtsp = true
wait_for_source = true
model = "scene.onnx"
classes = ["Person"]
crop = [0, 0, 1, 1]
hflip = false
json = true
"#;

#[test]
fn flags_override_settings() {
    assert_eq!(detect_labels(SETTINGS, &[]), ["person".to_owned()].into());
    assert_eq!(detect_labels(SETTINGS, &["--classes", "bird"]), ["bird".to_owned()].into());
}

#[test]
fn accepts_crlf_bom_and_utf16() {
    let text = format!("\u{feff}{}", SETTINGS.replace('\n', "\r\n"));
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into_bytes(), utf16] {
        assert_eq!(detect_labels(bytes, &[]), ["person".to_owned()].into());
    }
}

#[test]
fn invalid_setting_is_reported_with_line_number_and_hint() {
    for (line, hint) in [
        ("confidense = 0.5", "did you mean `confidence`?"),
        ("classes = [\"car\", \"persn\"]", "did you mean \"person\"?"),
        ("confidence = 50", "from 0 to 1"),
        ("rotate = 45", "use one of 0, 90, 180, 270"),
        ("hflip = \"yes\"", "true or false"),
        ("record = true", "needs a value"),
        ("font = [\"a\", \"b\"]", "takes one value"),
        ("[garden]", "the only sections are [camera.NAME]"),
        ("Model = \"other.onnx\"", "set twice"),
        ("fps =\u{a0}10", "no-break space"),
        ("source = rtsp://me:secret@camera", "straight quotes"),
    ] {
        let (_directory, mut command) =
            create_detect_command(format!("model = \"scene.onnx\"\n\n{line}\n"));
        let message = run_expecting_failure(&mut command, 2);
        assert!(message.starts_with("error: etc/config.toml, line 3: "), "{message}");
        assert!(message.contains(hint) && !message.contains("secret"), "{message}");
    }
    let message = run_expecting_failure(
        create_pisight_command().args(["run", "--config", "/no/such.toml"]),
        2,
    );
    assert!(message.contains("cannot read the settings file"));
}

#[test]
fn run_finds_a_playlist_beside_the_file_and_warns_of_ineffective_keys() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir_all(directory.path().join("etc/clips")).unwrap();
    image::RgbImage::new(64, 64).save(directory.path().join("etc/clips/a.png")).unwrap();
    let settings = "source = 'clips'\nclass = 'person'\nrequire-zone = true\nweb = '127.0.0.1:0'";
    fs::write(directory.path().join("etc/a.toml"), settings).unwrap();
    let mut command = scene::create_scene_command("run");
    command.current_dir(&directory).args("--config etc/a.toml --duration 0s".split(' '));
    let mut run = ChildProcess::start(&mut command);
    let (status, log) = (run.wait(), run.stderr());
    assert!(status.success(), "{log}");
    for expected in ["line 2: ignoring `class`", "did you mean `classes`?", "needs a --zone"] {
        assert!(log.contains(expected), "{log}");
    }
}

#[test]
fn privacy_masks_of_file_and_flags_accumulate() {
    let (directory, mut command) =
        create_detect_command("model = 'scene.onnx'\nprivacy-mask = ['0,0 0.2,0 0.2,1 0,1']");
    run_expecting_success(command.args([
        "--privacy-mask",
        "0.8,0 1,0 1,1 0.8,1",
        "--no-overlay",
        "-o",
        "b.png",
    ]));
    let image = image::open(directory.path().join("b.png")).unwrap().into_rgb8();
    assert_eq!([10, 320, 630].map(|x| image[(x, 20)].0 == [0; 3]), [true, false, true]);
}
