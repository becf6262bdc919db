//! `pisight compile`, and the files that it writes.

use std::fs;
use std::path::Path;
use std::process::Command;

use pisight_inference::Model;
use pisight_inference::calibration::CalibrationTable;
use pisight_inference::graph::Op;
use serde_json::Value;

use crate::support::agreement::compute_agreement;
use crate::support::scene::parse_box;
use crate::support::{
    KERNEL_OPTIONS, create_ffmpeg_command, create_pisight_command, find_test_data,
    get_scene_model_path, parse_json_lines, run_expecting_failure, run_expecting_success,
};

fn create_model_command(subcommand: &str, model: &Path) -> Command {
    let mut command = create_pisight_command();
    command.args([subcommand, "--model"]).arg(model);
    command
}

fn create_compile_command(model: &Path, output: &Path) -> Command {
    let mut command = create_model_command("compile", model);
    command.arg("--output").arg(output);
    command
}

fn inspect_model(model: &Path, options: &[&str]) -> Value {
    parse_json_lines(&run_expecting_success(
        create_model_command("inspect", model).arg("--json").args(options),
    ))
    .remove(0)
}

#[test]
fn compiled_file_loads_and_corrupt_file_is_rejected() {
    let directory = tempfile::tempdir().unwrap();
    let (file, labels) =
        (directory.path().join("scene.pisight"), directory.path().join("names.txt"));
    fs::write(&labels, "walker\nvan\nrobin\nballon\n").unwrap();
    let summary = run_expecting_success(
        create_compile_command(&get_scene_model_path(), &file).arg("--labels").arg(&labels),
    );
    assert!(summary.contains("uncalibrated"), "{summary}");
    let mut overwrite_command = create_model_command("inspect", &file);
    assert!(
        run_expecting_failure(
            overwrite_command.arg("--labels").arg(&labels).arg("--svg").arg(&labels),
            1
        )
        .contains("would be overwritten")
    );
    let report = inspect_model(&file, &["--size", "992x160"]);
    assert_eq!((&report["classes"][2], &report["calibrated"]), (&"robin".into(), &false.into()));
    assert_eq!((&report["precision"], &report["width"]), (&"half".into(), &992.into()));
    let message = run_expecting_failure(
        create_model_command("bench", &file).args(["--precision", "int8"]),
        1,
    );
    assert!(message.contains("--calibrate"), "{message}");

    let original = fs::read(&file).unwrap();
    assert!(
        run_expecting_failure(&mut create_compile_command(&file, &file), 1)
            .contains("would be overwritten")
    );
    assert_eq!(fs::read(&file).unwrap(), original);
    let corrupt_byte = |index: usize| {
        let mut bytes = original.clone();
        bytes[index] += 1;
        bytes
    };
    for (bytes, cause) in [
        (original[..5000].to_vec(), "truncated"),
        (corrupt_byte(40), "checksum"),
        (corrupt_byte(8), "newer"),
    ] {
        fs::write(&file, bytes).unwrap();
        let message = run_expecting_failure(&mut create_model_command("bench", &file), 1);
        assert!(message.contains("scene.pisight") && message.contains(cause), "{message}");
    }
}

#[test]
fn insufficient_calibration_set_is_rejected_and_output_is_unchanged() {
    let directory = tempfile::tempdir().unwrap();
    let (video, file) = (directory.path().join("yard.avi"), directory.path().join("yard.pisight"));
    fs::write(&file, "old").unwrap();
    for (source, frame_count, cause) in [
        ("mandelbrot=320x240", "12", "too few"),
        ("color=0x101010:320x240,noise=alls=12:allf=t", "40", "lens cap"),
        ("smptebars=320x240,noise=alls=20:allf=t", "40", "too uniform"),
    ] {
        run_expecting_success(
            create_ffmpeg_command()
                .args([
                    "-f",
                    "lavfi",
                    "-i",
                    source,
                    "-frames:v",
                    frame_count,
                    "-c:v",
                    "mjpeg",
                    "-q:v",
                    "2",
                ])
                .arg(&video),
        );
        let message = run_expecting_failure(
            create_compile_command(&get_scene_model_path(), &file).arg("--calibrate").arg(&video),
            1,
        );
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(fs::read(&file).unwrap(), b"old");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
}

#[test]
fn compiled_file_is_deterministic_and_runs_in_int8() {
    let directory = tempfile::tempdir().unwrap();
    let video = directory.path().join("zoom.avi");
    let source = "mandelbrot=160x96:rate=2";
    run_expecting_success(
        create_ffmpeg_command()
            .args(["-f", "lavfi", "-i", source, "-frames:v", "25", "-c:v", "mjpeg"])
            .arg(&video),
    );
    // A long static clip in the same directory must not dominate the sampled frames.
    let static_options =
        ["-f", "lavfi", "-i", "smptebars=160x96", "-frames:v", "600", "-c:v", "mjpeg"];
    run_expecting_success(
        create_ffmpeg_command().args(static_options).arg(directory.path().join("static.avi")),
    );
    let files = ["--threads 3", "--threads 1 --kernels scalar"].map(|options| {
        let file = directory.path().join(options);
        let mut command = create_compile_command(&get_scene_model_path(), &file);
        run_expecting_success(
            command.args(options.split(' ')).arg("--calibrate").arg(directory.path()),
        );
        file
    });
    assert!(fs::read(&files[0]).unwrap() == fs::read(&files[1]).unwrap());

    assert_eq!(inspect_model(&files[0], &[])["precision"], "int8");
}

#[test]
fn int8_yolo26n_agrees_with_onnx_runtime_at_an_uncalibrated_size() {
    let Some(data) = find_test_data("") else { return };
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("int8.pisight");
    let mut command = create_compile_command(&data.join("models/yolo26n.onnx"), &file);
    let summary = run_expecting_success(
        command.args(["--size", "416", "--calibrate"]).arg(data.join("calibration")),
    );
    assert!(summary.contains("On 12 other frames, int8 agrees with half on"), "{summary}");
    assert!(
        inspect_model(&file, &["--threads", "4", "--kernels", "scalar"])["layers"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["int8"] == true)
    );

    let mut detect = create_model_command("detect", &file);
    detect
        .args(["--json", "--size", "640x640", "--confidence", "0.1"])
        .arg(data.join("coco-val128/images"));
    let expected = fs::read_to_string(data.join("expected/yolo26n.jsonl")).unwrap();
    let agreement = compute_agreement(&expected, &run_expecting_success(&mut detect));
    assert!(agreement >= 0.92, "{agreement}");
}

#[test]
fn stock_yolo26n_runs_in_int8_without_calibration_and_defaults_to_half() {
    let Some(data) = find_test_data("") else { return };
    let model = data.join("models/yolo26n.onnx");
    assert_eq!(inspect_model(&model, &[])["precision"], "half");
    assert_eq!(inspect_model(&model, &["--precision", "int8"])["precision"], "int8");
    let mut detect = create_model_command("detect", &model);
    detect.args(["--json", "--size", "640x640", "--confidence", "0.1", "--precision", "int8"]);
    let actual = run_expecting_success(detect.arg(data.join("coco-val128/images")));
    let expected = fs::read_to_string(data.join("expected/yolo26n.jsonl")).unwrap();
    let agreement = compute_agreement(&expected, &actual);
    println!("agreement {agreement:.4}");
    assert!(agreement >= 0.92, "{agreement}");
}

#[test]
fn built_in_calibration_matches_rounded_stock_weights_and_no_others() {
    let Some(models) = find_test_data("models") else { return };
    let load_graph = |name: &str| Model::load(models.join(format!("{name}.onnx"))).unwrap().graph;
    for suffix in ["", "-half", "-dynamic", "-384x640", "-opset12-unsimplified", "-dense-head"] {
        assert!(
            CalibrationTable::find_built_in(&load_graph(&format!("yolo26n{suffix}"))).is_some(),
            "{suffix}"
        );
    }
    for name in ["yolo26n-3class-480", "yolo11n"] {
        assert!(CalibrationTable::find_built_in(&load_graph(name)).is_none(), "{name}");
    }
    let stock = load_graph("yolo26n");
    // The noise is uniform, and relative to the largest weight of each output channel.
    let matches_with_noise = |layer_count: usize, amplitude: f32| {
        let (mut graph, mut random) = (stock.clone(), fastrand::Rng::with_seed(1));
        let convs = graph.nodes.iter_mut().filter_map(|node| match &mut node.op {
            Op::Conv(conv) => Some(conv),
            _ => None,
        });
        for conv in convs.take(layer_count) {
            let row_length = conv.weights.len() / conv.bias.len();
            for row in conv.weights.chunks_mut(row_length) {
                let limit = amplitude * row.iter().fold(0.0, |max, it| it.abs().max(max));
                row.iter_mut().for_each(|weight| *weight += limit * (2.0 * random.f32() - 1.0));
            }
        }
        CalibrationTable::find_built_in(&graph).is_some()
    };
    assert!(matches_with_noise(usize::MAX, 0.5 / 127.0), "rounding to 8 bits");
    assert!(!matches_with_noise(usize::MAX, 0.02), "a small change to every layer");
    assert!(!matches_with_noise(1, 0.2), "a change to one layer");
}

#[test]
fn night_video_with_one_distant_person_is_accepted_with_a_warning() {
    let Some(video) = find_test_data("videos/night-visitor.mp4") else { return };
    let directory = tempfile::tempdir().unwrap();
    let mut command =
        create_compile_command(&get_scene_model_path(), &directory.path().join("night.pisight"));
    let output = command.arg("--calibrate").arg(video).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && log.contains("rests on only"), "{log}");
}

#[test]
fn model_calibrated_on_a_bright_empty_scene_detects_people_in_low_light() {
    let Some(data) = find_test_data("") else { return };
    let directory = tempfile::tempdir().unwrap();
    let [day, dusk, file] =
        ["day.mp4", "dusk.mp4", "room.pisight"].map(|name| directory.path().join(name));
    // The built-in calibration does not cover these weights.
    let (model, source_video) =
        (data.join("models/yolo26n-3class-480.onnx"), data.join("videos/six-visitors.mp4"));
    let filter_video = |filters: &str, video: &Path| {
        run_expecting_success(
            create_ffmpeg_command()
                .arg("-i")
                .arg(&source_video)
                .args(["-vf", filters, "-preset", "ultrafast"])
                .arg(video),
        )
    };
    // The first 2.5 seconds contain no person, and their brightness increases.
    filter_video("trim=end=2.5,eq=brightness=t/6-0.15:eval=frame", &day);
    filter_video("fps=1/4,colorchannelmixer=rr=0.2:gg=0.22:bb=0.3,noise=alls=6:allf=t", &dusk);
    run_expecting_success(
        create_compile_command(&model, &file).args(["--size", "416", "--calibrate"]).arg(&day),
    );

    let detect_people = |command: &mut Command, video: &Path| -> Vec<bool> {
        let lines = parse_json_lines(&run_expecting_success(
            command.args(["--json", "--classes", "piéton"]).args(KERNEL_OPTIONS).arg(video),
        ));
        lines.iter().map(|line| line["detections"][0]["score"].as_f64() > Some(0.5)).collect()
    };
    assert!(!detect_people(&mut create_model_command("detect", &model), &day).contains(&true));
    let half_results = detect_people(&mut create_model_command("detect", &model), &dusk);
    assert!(
        half_results.iter().filter(|&&has_person| has_person).count() >= 20,
        "{half_results:?}"
    );
    assert_eq!(detect_people(&mut create_model_command("detect", &file), &dusk), half_results);
}

#[test]
fn released_int8_model_detects_the_person_in_each_released_snapshot() {
    let Some(fixture) = find_test_data("released-f4a119f") else { return };
    let directory = tempfile::tempdir().unwrap();
    let model = directory.path().join("int8.pisight");
    fs::copy(fixture.join("int8.pisight"), &model).unwrap();
    let events = parse_json_lines(&fs::read_to_string(fixture.join("events.jsonl")).unwrap());
    let mut command = create_model_command("detect", &model);
    command.arg("--json");
    command.args(events.iter().map(|event| fixture.join(event["snapshot"].as_str().unwrap())));
    let lines = parse_json_lines(&run_expecting_success(&mut command));
    assert_eq!(lines.len(), 3);
    for (line, event) in lines.iter().zip(&events) {
        let detection = &line["detections"][0];
        assert!(
            detection["label"] == "person" && detection["score"].as_f64() > Some(0.8),
            "{line}"
        );
        assert!(parse_box(detection).compute_iou(&parse_box(event)) > 0.85, "{line}");
    }
}
