//! Names that files, scripts and settings depend on, whatever the Rust identifiers are.

use serde_json::{Value, json};
use strum::VariantNames;

use super::create_session;
use crate::compiled_model::CompileOptions;
use crate::graph::{Attention, Conv, Graph, Head, Level, Node, Op, Postprocess};
use crate::kernels::{KernelSet, Precision};
use crate::random_model::create_model_and_input;

#[test]
fn serialized_graph_keeps_field_and_variant_names() {
    let conv = Conv { kernel: 3, stride: 2, depthwise: true, weights: vec![], bias: vec![] };
    let attention = Attention { heads: 2, key_channels: 4, value_channels: 8, scale: 0.5 };
    let operations = [
        (Op::Input, json!("Input")),
        (Op::Conv(conv), json!({"Conv": {"kernel": 3, "stride": 2, "depthwise": true}})),
        (Op::Silu, json!("Silu")),
        (Op::Add, json!("Add")),
        (Op::Concat, json!("Concat")),
        (Op::Slice { start: 7 }, json!({"Slice": {"start": 7}})),
        (Op::MaxPool { kernel: 5 }, json!({"MaxPool": {"kernel": 5}})),
        (Op::Upsample, json!("Upsample")),
        (
            Op::Attention(attention),
            json!({"Attention": {"heads": 2, "key_channels": 4, "value_channels": 8, "scale": 0.5}}),
        ),
    ];
    let heads = [(Postprocess::TopK, "TopPairs"), (Postprocess::Nms, "Suppression")];
    for (op, op_json) in operations {
        for (postprocess, name) in heads {
            let levels = vec![Level { boxes: 1, classes: 2 }];
            let graph = Graph {
                nodes: vec![Node { op: op.clone(), inputs: vec![0], channels: 3, stride: 4 }],
                head: Head { levels, bins: 16, postprocess, max_detections: 300 },
            };
            let expected = json!({
                "nodes": [{"op": op_json, "inputs": [0], "channels": 3, "stride": 4}],
                "head": {
                    "levels": [{"boxes": 1, "classes": 2}],
                    "bins": 16,
                    "selection": name,
                    "max_detections": 300,
                },
            });
            assert_eq!(serde_json::to_value(&graph).unwrap(), expected);
            assert_eq!(serde_json::from_value::<Graph>(expected).unwrap(), graph);
        }
    }
}

#[test]
fn kernel_sets_and_precisions_keep_their_names() {
    assert_eq!(KernelSet::VARIANTS, ["neon-fp16", "neon", "avx512", "avx2", "scalar"]);
    assert_eq!(Precision::VARIANTS, ["half", "fp32", "int8"]);
    for &name in KernelSet::VARIANTS {
        assert_eq!(name.parse::<KernelSet>().unwrap().to_string(), name);
    }
    for &name in Precision::VARIANTS {
        assert_eq!(name.parse::<Precision>().unwrap().to_string(), name);
    }
}

#[test]
fn serialized_report_keeps_its_keys() {
    let (model, input) = create_model_and_input(0);
    let report = create_session(&model, &CompileOptions::default())
        .model()
        .create_report(input.size(), 2)
        .unwrap();
    let report = serde_json::to_value(report).unwrap();
    let assert_keys = |object: &Value, expected: &str| {
        let mut actual: Vec<_> = object.as_object().unwrap().keys().cloned().collect();
        actual.sort();
        assert_eq!(actual.join(" "), expected);
    };
    assert_keys(
        &report,
        "arena_bytes buffers height imbalance input_bytes layers phases repeated_work \
         weight_bytes width workers",
    );
    assert_keys(&report["layers"][0], "gated int8 multiplies operation shape sources weight_bytes");
    assert_keys(&report["phases"][0], "layers scratch_bytes tasks working_set_bytes");
    assert_keys(&report["phases"][0]["tasks"][0][0], "channels layer rows");
    assert_keys(&report["buffers"][0], "bytes layer phases worker");
    assert_keys(&report["buffers"][0]["bytes"], "end start");
}
