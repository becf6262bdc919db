//! Every kind of export gives the detections that ONNX Runtime gives.

use pisight_inference::{
    CompileOptions, Detection, InputSize, InputTensor, Model, Precision, Resampler, reference,
};
use pisight_pipeline::frame::{Colorimetry, Frame};
use pisight_pipeline::source::read_image;

use crate::create_session;
use crate::support::agreement::compute_agreement;
use crate::support::{create_pisight_command, find_test_data, run_expecting_success};

#[test]
fn every_export_agrees_with_its_expected_detections() {
    let Some(data) = find_test_data("") else { return };
    for (model, size, expected) in [
        ("yolo26n", "640x640", "yolo26n"),
        ("yolo26n", "640x640 --precision fp32", "yolo26n"),
        ("yolo26n", "640x384", "yolo26n-384x640"),
        ("yolo26n-half", "640x640", "yolo26n"),
        ("yolo26n-dynamic", "640x640", "yolo26n"),
        ("yolo26n-opset12-unsimplified", "640x640", "yolo26n"),
        ("yolo26n-384x640", "640x384", "yolo26n-384x640"),
        ("yolo26n-dense-head", "640x640", "yolo26n-dense-head"),
        ("yolo26n-3class-480", "480x480", "yolo26n-3class-480"),
        ("yolo11n", "640x640", "yolo11n"),
        ("yolov8n", "640x640", "yolov8n"),
    ] {
        let mut command = create_pisight_command();
        command.current_dir(&data).args(["detect", "coco-val128/images", "--json", "--size"]);
        command.args(size.split(' '));
        command.args(["--confidence", "0.1", "--model", &format!("models/{model}.onnx")]);
        let expected = std::fs::read_to_string(data.join(format!("expected/{expected}.jsonl")));
        let agreement = compute_agreement(&expected.unwrap(), &run_expecting_success(&mut command));
        println!("{model} at {size}: agreement {agreement:.4}");
        assert!(agreement >= 0.97, "{model} at {size}: {agreement}");
    }
}

/// The weights are random, so all scores are low, but the detections depend on every layer.
/// Random layers also amplify rounding errors, so only fp32 can be compared.
#[test]
fn yolo26s_agrees_with_the_reference() {
    let Some(data) = find_test_data("") else { return };
    let model = Model::load(data.join("models/yolo26s-seeded-half.onnx")).unwrap();
    let image = read_image(&data.join("calibration/000000000009.jpg")).unwrap();
    let mut tensor = InputTensor::new(InputSize::new(224, 160).unwrap());
    Resampler::default()
        .letterbox_into(Frame::from_rgb(&image, Colorimetry::default()).view(), &mut tensor);
    let expected = reference::detect_objects(&model.graph, &tensor, 0.0);
    let options = CompileOptions { precision: Some(Precision::Fp32), ..Default::default() };
    let mut session = create_session(&model, &options);
    let actual = session.run_inference(&tensor, 0.0).unwrap();
    for expected in &expected[..100] {
        let is_match = |detection: &Detection| {
            detection.class == expected.class
                && (detection.score / expected.score - 1.0).abs() < 0.001
                && detection.bounds.compute_iou(&expected.bounds) > 0.999
        };
        assert!(actual.iter().any(is_match), "{expected:?}");
    }
}

#[test]
fn class_names_and_input_size_are_read_from_metadata() {
    let Some(models) = find_test_data("models") else { return };
    let load_model = |name: &str| Model::load(models.join(format!("{name}.onnx"))).unwrap();
    assert_eq!(load_model("yolo26n-3class-480").names, ["piéton", "neighbour's car", "犬"]);
    assert_eq!(load_model("yolo26n-384x640").export_size.to_string(), "640x384");
    assert_eq!(load_model("yolo26n-dynamic").export_size.to_string(), "640x640");
}
