//! Choosing a model, its classes and their names.

use std::fs;
use std::process::Command;
use std::time::Duration;

use pisight_pipeline::frame::Frame;
use pisight_pipeline::test_scene::TestScene;
use tempfile::TempDir;

use crate::onnx::Onnx;
use crate::support::scene::get_labels;
use crate::support::{
    ChildProcess, create_pisight_command, get_scene_model_path, parse_json_lines,
    run_expecting_failure, wait_until,
};

/// Creates a directory with an image of people, cars and a bird.
fn create_scene_directory() -> TempDir {
    let (directory, mut frame) = (tempfile::tempdir().unwrap(), Frame::default());
    TestScene::new(640, 360).render_frame(Duration::from_secs(2), &mut frame);
    frame.to_rgb().save(directory.path().join("scene.png")).unwrap();
    directory
}

fn create_detect_command(directory: &TempDir) -> Command {
    let mut command = create_pisight_command();
    command
        .current_dir(directory)
        .env("XDG_CACHE_HOME", directory.path())
        .env_remove("CACHE_DIRECTORY");
    command.env("PISIGHT_MODEL", get_scene_model_path()).args(["detect", "--json", "scene.png"]);
    command
}

#[test]
fn model_flag_overrides_environment_variable() {
    let directory = create_scene_directory();
    assert_eq!(get_labels(&mut create_detect_command(&directory)), ["bird", "car", "person"]);
    assert!(
        run_expecting_failure(create_detect_command(&directory).args(["--model", "other.onnx"]), 1)
            .contains("other.onnx")
    );
}

#[test]
fn offline_error_says_how_to_supply_a_model() {
    let directory = create_scene_directory();
    let message =
        run_expecting_failure(create_detect_command(&directory).env_remove("PISIGHT_MODEL"), 1);
    assert!(message.contains("PISIGHT_OFFLINE") && message.contains("--model"), "{message}");
}

#[test]
fn classes_match_in_any_letter_case() {
    let directory = create_scene_directory();
    assert_eq!(
        get_labels(create_detect_command(&directory).args(["--classes", "BIRD, Person"])),
        ["bird", "person"]
    );
    let output = create_detect_command(&directory).args(["--classes", "brid"]).output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("bird"));
}

#[test]
fn labels_file_replaces_missing_metadata() {
    let directory = create_scene_directory();
    let mut file = Onnx::read(&get_scene_model_path());
    file.0.metadata_props.clear();
    fs::write(directory.path().join("bare.onnx"), file.to_bytes()).unwrap();
    fs::write(directory.path().join("names.txt"), "\u{feff}Piéton\r\nvoiture\r\n鳥\r\nballe\r\n")
        .unwrap();
    let mut command = create_detect_command(&directory);
    command.args(["--model", "bare.onnx"]);
    assert_eq!(get_labels(&mut command), ["class 0", "class 1", "class 2"]);
    command.args(["--labels", "names.txt", "--classes", "PIÉTON,鳥"]);
    assert_eq!(get_labels(&mut command), ["Piéton", "鳥"]);
}

#[test]
fn events_use_the_class_names_of_a_custom_model() {
    let mut file = Onnx::read(&get_scene_model_path());
    file.set_metadata("names", "{0: 'roe deer', 1: 'wild boar', 2: 'mésange', 3: 'hedgehog'}");
    let model = tempfile::NamedTempFile::new().unwrap();
    fs::write(&model, file.to_bytes()).unwrap();
    let mut command = create_pisight_command();
    command.args(["run", "--source", "test", "--events", "-", "--model"]).arg(model.path());
    let run = ChildProcess::start(&mut command);
    for label in ["roe deer", "wild boar", "mésange"] {
        wait_until(label, || {
            parse_json_lines(&run.stdout()).into_iter().find(|event| event["label"] == label)
        });
    }
}
