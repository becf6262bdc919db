//! Unsupported model files are rejected with a one-line error that has a cause and a hint.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use pisight_inference::graph::{Conv, Level, Node, Op};
use pisight_inference::{Model, model_file};
use rten_onnx::onnx::{DataLocation, NodeProto};

use crate::onnx::Onnx;
use crate::support::{create_pisight_command, get_scene_model_path, run_expecting_failure};

/// Runs under a memory limit, so that allocating before validation is a crash.
fn get_load_error(model: &Path, limit_megabytes: usize) -> String {
    let mut command = Command::new("prlimit");
    command.arg(format!("--data={limit_megabytes}000000")).arg(env!("CARGO_BIN_EXE_pisight"));
    let message =
        run_expecting_failure(command.args(["run", "--source", "test", "--model"]).arg(model), 1);
    assert!(message.contains(model.to_str().unwrap()), "{message}");
    message
}

#[track_caller]
fn assert_rejected(bytes: &[u8], cause: &str, hint: &str) {
    let file = tempfile::Builder::new().suffix(".onnx").tempfile().unwrap();
    fs::write(&file, bytes).unwrap();
    let message = get_load_error(file.path(), 200);
    assert!(message.contains(cause) && message.contains(hint), "{message}");
}

fn edit_model(edit: impl FnOnce(&mut Onnx)) -> Vec<u8> {
    let mut file = Onnx::read(&get_scene_model_path());
    edit(&mut file);
    file.to_bytes()
}

#[test]
fn rejects_other_file_types() {
    assert_rejected(b"", "empty", "download");
    assert_rejected(b"PK\x03\x04\0\0best/data.pkl", "PyTorch checkpoint", "yolo export");
    assert_rejected(b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer", "git lfs pull");
    assert_rejected(b"\n\n<!DOCTYPE html>\n<html>", "web page", "download");
    assert_rejected(b"\xff\xd8\xff\xe0", "not an ONNX file", "yolo export");
    assert_rejected(&fs::read(get_scene_model_path()).unwrap()[..200_000], "truncated", "again");
    assert!(get_load_error(Path::new("/nowhere/model.onnx"), 200).contains("No such file"));
    assert!(get_load_error(&std::env::temp_dir(), 200).contains("Is a directory"));
}

#[test]
fn rejects_unsupported_models() {
    let set_task = |task| edit_model(|file| file.set_metadata("task", task));
    assert_rejected(&set_task("pose"), "a pose model", "yolo export");
    assert_rejected(&set_task("segment"), "a segmentation model", "yolo export");
    assert_rejected(&set_task("classify"), "a classification model", "yolo export");
    let use_operator = |operator| edit_model(|file| file.set_operator("Sigmoid", 3, operator));
    assert_rejected(&use_operator("DequantizeLinear"), "already quantized", "pisight compile");
    assert_rejected(&use_operator("NonMaxSuppression"), "suppression embedded", "without nms=True");
    assert_rejected(&use_operator("Relu"), "unsupported Relu", "yolo export");
    let set_input_size =
        |axis, size| edit_model(|file| *file.input_dimension_mut(axis) = Some(size));
    assert_rejected(&set_input_size(0, 4), "batch of 4", "batch=1");
    assert_rejected(&set_input_size(1, 1), "RGB image", "yolo export");
    assert_rejected(&set_input_size(3, 1920), "1920x192", "imgsz=640");
    let use_external_data = |file: &mut Onnx| {
        file.graph_mut().initializer[0].data_location = Some(DataLocation::EXTERNAL);
    };
    assert_rejected(&edit_model(use_external_data), "separate file", "one file");
    assert_rejected(
        &edit_model(|file| file.set_operand_element("Conv", 0, 1, 0, f32::NAN)),
        "not numbers",
        "yolo export",
    );
}

#[test]
fn rejects_files_above_the_limits() {
    let directory = tempfile::tempdir().unwrap();
    let huge = directory.path().join("huge.onnx");
    File::create(&huge).unwrap().set_len(20 << 30).unwrap();
    assert!(get_load_error(&huge, 100).contains("limit of 300 MB"));

    let set_node_count =
        |count| edit_model(|file| file.graph_mut().node = vec![NodeProto::default(); count]);
    assert_rejected(&set_node_count(10_001), "limit of 10000 operations", "YOLO26");
    // A model whose graph is two million empty nodes, which take only two bytes each.
    let empty_nodes =
        [&b"\x08\x08\x3a\x80\x92\xf4\x01"[..], &b"\x0a\x00".repeat(2_000_000)].concat();
    assert_rejected(&empty_nodes, "limit of 10000 operations", "YOLO26");
    // A `producer_name` field with a declared length of one terabyte.
    assert_rejected(b"\x08\x08\x12\x80\x80\x80\x80\x80\x20", "corrupt", "again");

    // Deeply nested graphs, through node attributes.
    let mut nested = Vec::new();
    for _ in 0..3000 {
        for tag in [0x32, 0x2a, 0x0a] {
            nested = encode_field(tag, &nested);
        }
    }
    assert_rejected(&[&b"\x08\x08"[..], &encode_field(0x3a, &nested)].concat(), "corrupt", "again");

    let huge_constant = edit_model(|file| {
        file.set_operand_element("Reshape", 0, 1, 1, 4_000_000.0);
        let shape = file.node_mut("Reshape", 0).input[1].clone();
        file.set_operand_element("Reshape", 0, 1, 3, 20.0);
        file.node_mut("Reshape", 0).input = vec![shape];
        file.set_operator("Reshape", 0, "ConstantOfShape");
    });
    assert_rejected(&huge_constant, "more constants than a detector needs", "YOLO26");
}

#[test]
fn rejects_networks_above_the_limits() {
    // Rows this wide fit no cascade, so the feature maps are stored complete, at full resolution.
    let build_model = |class_count: usize| {
        let node = |op, input, channels| Node { op, inputs: vec![input], channels, stride: 1 };
        let conv = |input, input_channels: usize, output_channels: usize| {
            let (weights, bias) =
                (vec![0.0; input_channels * output_channels], vec![0.0; output_channels]);
            node(
                Op::Conv(Conv { kernel: 1, stride: 1, depthwise: false, weights, bias }),
                input,
                output_channels,
            )
        };
        let mut model = Model::load(get_scene_model_path()).unwrap();
        model.graph.nodes.truncate(1);
        model.graph.nodes.extend([conv(0, 3, 512), node(Op::MaxPool { kernel: 3 }, 1, 512)]);
        model.graph.nodes.extend([conv(2, 512, 4), conv(2, 512, class_count)]);
        model.graph.head.levels = vec![Level { boxes: 3, classes: 4 }];
        model
    };
    build_model(2048).graph.validate().unwrap();
    let error = build_model(2049).graph.validate().unwrap_err();
    assert_eq!(error.to_string(), "it has 2049 classes, and the limit is 2048");

    let file = tempfile::Builder::new().suffix(".pisight").tempfile().unwrap();
    fs::write(&file, model_file::encode(&build_model(4))).unwrap();
    let message = run_expecting_failure(
        create_pisight_command().args(["bench", "--size", "1280x1280", "--model"]).arg(file.path()),
        1,
    );
    assert!(message.contains("the limit is 1000 MB; use a smaller --size"), "{message}");
}

/// A protobuf field of under two megabytes.
fn encode_field(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = content.len();
    [&[tag, length as u8 | 0x80, (length >> 7) as u8 | 0x80, (length >> 14) as u8], content]
        .concat()
}
