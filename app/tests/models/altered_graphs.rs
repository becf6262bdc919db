//! Graphs that differ slightly from a supported detector are rejected.

use std::path::Path;

use pisight_inference::onnx::{ImportError, Support};
use pisight_inference::{Model, ModelError, onnx};

use crate::onnx::Onnx;
use crate::support::{find_test_data, get_scene_model_path};

type Edit = (&'static str, fn(&mut Onnx));

fn assert_all_rejected(path: &Path, edits: &[Edit]) {
    Model::from_bytes(&Onnx::read(path).to_bytes()).expect("the unedited file");
    for (description, edit) in edits {
        let mut file = Onnx::read(path);
        edit(&mut file);
        let result = Model::from_bytes(&file.to_bytes()).map(drop);
        assert!(
            matches!(result, Err(ModelError::Import(ImportError::Unsupported(_)))),
            "{description}: {result:?}"
        );
    }
}

#[test]
fn uint8_input_is_rejected() {
    let mut file = Onnx::read(&get_scene_model_path());
    let tensor_type =
        file.graph_mut().input[0].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap();
    tensor_type.elem_type = Some(rten_onnx::onnx::DataType::UINT8);
    assert!(matches!(
        Model::from_bytes(&file.to_bytes()),
        Err(ModelError::Import(ImportError::Input))
    ));
}

#[test]
fn altered_layers_are_rejected() {
    assert_all_rejected(
        &get_scene_model_path(),
        &[
            ("SiLU with another node's sigmoid", |file| {
                file.node_mut("Sigmoid", 5).input[0] = file.node_mut("Sigmoid", 4).input[0].clone()
            }),
            ("padding on one side", |file| {
                file.reset_attribute("Conv", 0, "pads").ints = vec![0, 0, 2, 2]
            }),
            ("dilation", |file| file.reset_attribute("Conv", 1, "dilations").ints = vec![2, 2]),
            ("a custom operator", |file| {
                file.node_mut("Conv", 1).domain = Some("com.example".into())
            }),
            ("linear upsampling", |file| {
                file.reset_attribute("Resize", 0, "mode").s = Some("linear".into())
            }),
            ("shifted upsampling", |file| {
                file.reset_attribute("Resize", 0, "nearest_mode").s = Some("ceil".into())
            }),
            ("a subtracted residual", |file| file.set_operator("Add", 0, "Sub")),
            ("softmax over queries", |file| file.reset_attribute("Softmax", 0, "axis").i = Some(2)),
            ("untransposed attention", |file| {
                file.node_mut("MatMul", 1).input[1] = file.node_mut("Softmax", 0).output[0].clone()
            }),
            ("no softmax", |file| file.set_operator("Softmax", 0, "Identity")),
            ("keys as queries", |file| file.node_mut("Split", 1).output.swap(0, 1)),
        ],
    );
}

#[test]
fn altered_dense_heads_are_rejected() {
    assert_all_rejected(
        &get_scene_model_path(),
        &[
            ("one anchor moved", |file| file.set_operand_element("Sub", 0, 0, 1000, 0.0)),
            ("one stride changed", |file| file.set_operand_element("Mul", -1, 1, 7, 16.0)),
            ("negative sizes", |file| file.node_mut("Sub", -1).input.reverse()),
            ("centers not halved", |file| file.set_operand_element("Div", -1, 1, 0, 1.0)),
            ("sizes before centers", |file| file.node_mut("Concat", -2).input.reverse()),
            ("scores before boxes", |file| file.node_mut("Concat", -1).input.reverse()),
            ("levels in another order", |file| file.node_mut("Concat", -3).input.reverse()),
            ("logits for scores", |file| file.set_operator("Sigmoid", -1, "Identity")),
        ],
    );
}

#[test]
fn altered_top_k_selections_are_rejected() {
    let Some(path) = find_test_data("models/yolo26n.onnx") else { return };
    assert_all_rejected(
        &path,
        &[
            ("TopK of the smallest scores", |file| {
                file.reset_attribute("TopK", 0, "largest").i = Some(0)
            }),
            ("the wrong divisor", |file| file.set_operand_element("Div", -1, 1, 0, 79.0)),
            ("a quotient for a class", |file| file.set_operator("Mod", 0, "Div")),
            ("class before score", |file| file.node_mut("Concat", -1).input.swap(1, 2)),
            ("boxes gathered with the first TopK's indices", |file| {
                file.node_mut("Tile", 1).input[0] = file.node_mut("Tile", 0).input[0].clone()
            }),
        ],
    );
}

#[test]
fn altered_box_distributions_are_rejected() {
    let Some(path) = find_test_data("models/yolov8n.onnx") else { return };
    assert_all_rejected(
        &path,
        &[
            ("uneven bins", |file| file.set_operand_element("Conv", -1, 1, 15, 20.0)),
            ("softmax over sides", |file| file.reset_attribute("Softmax", 0, "axis").i = Some(2)),
        ],
    );
}

#[test]
fn import_ignores_node_names_and_order() {
    let mut file = Onnx::read(&get_scene_model_path());
    file.graph_mut().node.reverse();
    file.graph_mut().node.iter_mut().for_each(|node| node.name = None);
    let original = Model::load(get_scene_model_path()).unwrap();
    assert!(Model::from_bytes(&file.to_bytes()).unwrap().graph == original.graph);
}

#[test]
fn inspection_reports_every_unsupported_operator() {
    let mut file = Onnx::read(&get_scene_model_path());
    file.set_operator("Sigmoid", 0, "HardSigmoid");
    file.reset_attribute("Conv", 5, "dilations").ints = vec![2, 2];
    file.reset_attribute("Resize", -1, "mode").s = Some("cubic".into());
    let operators = onnx::inspect_operators(&file.to_bytes()).unwrap();
    assert_eq!(operators.len(), file.graph_mut().node.len() + 1);
    let unsupported = operators.iter().filter(|op| matches!(op.support, Support::Unsupported(_)));
    assert_eq!(
        unsupported.map(|op| &op.kind).collect::<Vec<_>>(),
        ["HardSigmoid", "Conv", "Resize"]
    );
}
