//! Corrupt files are rejected with a one-line error, or give a model that runs. `PISIGHT_FUZZ`
//! multiplies the number of cases.

use std::collections::BTreeSet;
use std::path::Path;

use fastrand::Rng;
use pisight_inference::{CompileOptions, InputSize, InputTensor, Model, reference};
use rten_onnx::onnx::{DataType, GraphProto, TensorProto};

use crate::create_session;
use crate::onnx::Onnx;
use crate::support::{find_test_data, get_scene_model_path};

const BOUNDARY_VALUES: [i64; 14] =
    [0, 1, 2, 3, 4, -1, -2, -5, 16, 300, 1 << 20, 1 << 32, i64::MAX, i64::MIN];

fn create_generators(case_count: u64) -> impl Iterator<Item = Rng> {
    let factor = std::env::var("PISIGHT_FUZZ").map_or(1, |factor| factor.parse().unwrap());
    (0..case_count * factor).map(Rng::with_seed)
}

/// Returns whether the file was accepted.
fn try_load_and_run(bytes: &[u8]) -> bool {
    match Model::from_bytes(bytes) {
        Ok(model) => {
            assert_eq!(model.names.len(), model.graph.class_count());
            let tensor = InputTensor::new(InputSize::new(32, 32).unwrap());
            reference::detect_objects(&model.graph, &tensor, 0.25);
            create_session(&model, &CompileOptions::default())
                .run_inference(&tensor, 0.25)
                .unwrap();
            true
        }
        Err(error) => {
            assert!(!error.to_string().contains(char::is_control), "{error}");
            false
        }
    }
}

#[test]
fn corrupt_files_are_rejected_or_run() {
    let original = std::fs::read(get_scene_model_path()).unwrap();
    let results = create_generators(2000).map(|mut rng| {
        let mut bytes = original.clone();
        // The nodes come first in the file, its inputs and metadata last, and its tensors between.
        let offset = match rng.u8(..5) {
            0 => rng.usize(..bytes.len()),
            1 | 2 => rng.usize(..bytes.len() / 15),
            _ => bytes.len() - rng.usize(1..bytes.len() / 500),
        };
        match rng.u8(..4) {
            0 => bytes[offset] = rng.u8(..),
            1 => bytes[offset] ^= 1 << rng.u8(..8),
            2 => drop(bytes.splice(offset..offset, vec![0xff; rng.usize(1..10)])),
            _ => bytes.truncate(offset),
        }
        try_load_and_run(&bytes)
    });
    assert_eq!(
        results.collect::<BTreeSet<_>>().len(),
        2,
        "expected both accepted and rejected files"
    );
}

#[test]
fn truncated_graph_is_rejected() {
    let original = std::fs::read(get_scene_model_path()).unwrap();
    for mut rng in create_generators(200) {
        assert!(!try_load_and_run(&original[..rng.usize(..original.len() - 100)]));
    }
}

fn mutate_tensor(tensor: &mut TensorProto, rng: &mut Rng) {
    let value = BOUNDARY_VALUES[rng.usize(..BOUNDARY_VALUES.len())];
    let raw = tensor.raw_data.get_or_insert_default().get_mut();
    match rng.u8(..6) {
        0 => tensor.dims.push(value),
        1 => rng.shuffle(&mut tensor.dims),
        2 => tensor.data_type = Some(DataType(rng.i32(0..12))),
        3 => (tensor.dims, *raw) = (vec![value.abs_diff(1) as i64, 0], Vec::new()),
        _ => {
            if let Some(element) = rng.choice(raw.as_chunks_mut().0) {
                *element = value.to_le_bytes();
            }
        }
    }
}

fn mutate_graph(GraphProto { node: nodes, initializer, .. }: &mut GraphProto, rng: &mut Rng) {
    // Most import rules apply to the detection head, at the end of the graph.
    let first_index = if rng.bool() { 0 } else { nodes.len() - 50 };
    let index = rng.usize(first_index..nodes.len());
    let other = nodes[rng.usize(index.saturating_sub(12)..nodes.len().min(index + 3))].clone();
    let (node, value) = (&mut nodes[index], BOUNDARY_VALUES[rng.usize(..BOUNDARY_VALUES.len())]);
    match rng.u8(..8) {
        0 => node.op_type = other.op_type,
        1 => node.attribute = other.attribute,
        2 => rng.shuffle(&mut node.input),
        3 => drop(if rng.bool() { node.input.pop() } else { node.output.pop() }),
        4 => {
            if let Some(input) = rng.choice(&mut node.input) {
                *input = other.output.concat();
            }
        }
        5 => {
            let is_operand = |tensor: &&mut TensorProto| tensor.name.as_ref() == node.input.last();
            initializer.iter_mut().filter(is_operand).for_each(|tensor| mutate_tensor(tensor, rng));
        }
        _ => {
            if let Some(attribute) = rng.choice(&mut node.attribute) {
                attribute.i = Some(value);
                rng.choice(&mut attribute.ints).into_iter().for_each(|int| *int = value);
                attribute.t.iter_mut().for_each(|tensor| mutate_tensor(tensor, rng));
            }
        }
    }
}

fn mutate_graphs(path: &Path, case_count: u64) {
    let mut file = Onnx::read(path);
    let original = file.graph_mut().clone();
    let results: Vec<bool> = create_generators(case_count)
        .map(|mut rng| {
            *file.graph_mut() = original.clone();
            (0..rng.u8(1..4)).for_each(|_| mutate_graph(file.graph_mut(), &mut rng));
            try_load_and_run(&file.to_bytes())
        })
        .collect();
    assert!(results.contains(&true) && results.contains(&false));
}

#[test]
fn mutated_graphs_are_rejected_or_run() {
    mutate_graphs(&get_scene_model_path(), 2000);
}

#[test]
fn mutated_exports_are_rejected_or_run() {
    for name in ["yolo26n-dynamic", "yolo26n-opset12-unsimplified", "yolo26n", "yolo11n"] {
        let Some(path) = find_test_data(&format!("models/{name}.onnx")) else { return };
        mutate_graphs(&path, 30);
    }
}
