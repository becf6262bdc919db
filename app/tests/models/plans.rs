//! `pisight inspect` and `pisight bench`.

use serde_json::Value;

use crate::onnx::Onnx;
use crate::support::{
    create_pisight_command, find_test_data, get_scene_model_path, parse_json_lines,
    run_expecting_success,
};

fn get_array<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().unwrap()
}

#[test]
fn yolo26n_plan_meets_memory_limits_and_svg_shows_every_buffer() {
    let Some(model) = find_test_data("models/yolo26n.onnx") else { return };
    let directory = tempfile::tempdir().unwrap();
    let svg = directory.path().join("arena.svg");
    let mut inspect = create_pisight_command();
    inspect.args(["inspect", "--threads", "4", "--model"]).arg(model).arg("--svg").arg(&svg);
    let text = run_expecting_success(&mut inspect);
    let report = parse_json_lines(&run_expecting_success(inspect.arg("--json"))).remove(0);

    let arena_bytes = report["arena_bytes"].as_u64().unwrap();
    // The scalar kernels' f32 weights and AVX2's int16 inputs leave less of the cache to cascades.
    let max_arena_bytes = match report["kernels"].as_str().unwrap() {
        "scalar" => 3_700_000,
        "avx2" => 3_300_000,
        _ => 3_000_000,
    };
    assert!(
        arena_bytes <= max_arena_bytes && text.contains(&format!("{arena_bytes} bytes")),
        "{arena_bytes}"
    );
    for phase in get_array(&report, "phases") {
        assert!(phase["working_set_bytes"].as_u64().unwrap() <= 400_000, "{}", phase["layers"]);
    }
    assert_eq!(report["operations"]["Softmax"], 2);
    let drawn_count = std::fs::read_to_string(svg).unwrap().matches("<title>").count();
    assert_eq!(drawn_count, get_array(&report, "buffers").len());
}

#[test]
fn inspect_lists_every_unsupported_operation_at_once() {
    let directory = tempfile::tempdir().unwrap();
    let (path, mut onnx) = (directory.path().join("odd.onnx"), Onnx::read(&get_scene_model_path()));
    onnx.set_operator("Sigmoid", 3, "Mish");
    onnx.set_operator("Sigmoid", 1, "Gelu");
    std::fs::write(&path, onnx.to_bytes()).unwrap();
    let output =
        create_pisight_command().args(["inspect", "--json", "--model"]).arg(path).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let operators: Vec<_> =
        get_array(&report, "problems").iter().map(|problem| &problem["operation"]).collect();
    assert_eq!(operators, ["Gelu", "Mish"]);
}

#[test]
fn bench_reports_its_configuration_and_every_step() {
    let mut bench = create_pisight_command();
    bench.args(
        "bench --json --steps --iterations 2 --warmup 0 --size 320x192 --threads 3".split(' '),
    );
    bench
        .args(["--kernels", "scalar", "--precision", "fp32", "--model"])
        .arg(get_scene_model_path());
    let statistics = parse_json_lines(&run_expecting_success(&mut bench)).remove(0);
    assert_eq!(
        (&statistics["kernels"], &statistics["precision"]),
        (&"scalar".into(), &"fp32".into())
    );
    assert_eq!(
        (&statistics["threads"], &statistics["input_bytes"]),
        (&3.into(), &(2 * 320 * 192 * 3 * 2).into())
    );
    for key in ["inference_ms", "p99_ms", "preprocess_ms", "arena_bytes", "detections"] {
        assert!(statistics[key].as_f64().unwrap() > 0.0, "{key}");
    }
    let stem = &get_array(&statistics, "steps")[1];
    assert!(
        stem["operation"] == "stem 3x3/2 +silu" && stem["share_of_peak"].as_f64().unwrap() > 0.0,
        "{stem}"
    );
}
