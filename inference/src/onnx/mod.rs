//! Imports an ONNX export as a [`Graph`](crate::graph::Graph).
//!
//! The export is interpreted once, on symbolic values: "feature map 12", "the queries of two
//! heads", "anchor minus left distance". Each rule accepts only operands whose symbol and shape
//! make its result exact, and the output must equal the detections of a
//! [`Head`](crate::graph::Head). An imported graph is therefore proven equivalent to the export
//! whatever its nodes are named, and a graph that only resembles a detector is rejected.

mod anchor_tensor;
mod attention;
mod constant;
mod error;
mod feature_maps;
mod head;
mod interpreter;
mod layout;
mod names;
mod node_context;
mod protobuf;
mod top_k;
mod value;

use rten_onnx::onnx::{DataType, GraphProto, ModelProto, ValueInfoProto};

pub use error::{ImportError, OperatorReport, Support};

use crate::limits;
use crate::model::Model;
use crate::tensor::{InputSize, InputTensor};

/// Ultralytics' default, used for a dynamic export without `imgsz` metadata.
const DEFAULT_SIDE: i64 = 640;

/// Validates an ONNX file and converts it to a model.
pub fn import(bytes: &[u8]) -> Result<Model, ImportError> {
    import_with_reports(bytes).map(|(model, _)| model)
}

/// Reports whether each operator of an ONNX file is supported. Fails only for a file that is
/// rejected as a whole, such as a pose model.
pub fn inspect_operators(bytes: &[u8]) -> Result<Vec<OperatorReport>, ImportError> {
    match import_with_reports(bytes) {
        Ok((_, operations)) | Err(ImportError::Unsupported(operations)) => Ok(operations),
        Err(other) => Err(other),
    }
}

fn import_with_reports(bytes: &[u8]) -> Result<(Model, Vec<OperatorReport>), ImportError> {
    let file = protobuf::parse_model(bytes)?;
    let onnx = file.graph.as_ref().ok_or(ImportError::Corrupt)?;
    reject_unsupported_task(&file, onnx)?;
    let (input, export_size) = find_image_input(&file, onnx)?;
    let (graph, operations) =
        interpreter::interpret_graph(onnx, input, export_size, get_opset(&file)?, bytes.len())?;
    graph.validate().map_err(ImportError::Invalid)?;
    let names = names::parse_class_names(get_metadata(&file, "names"), graph.class_count());
    Ok((Model { graph, names, export_size, calibration: None }, operations))
}

fn get_metadata<'a>(file: &'a ModelProto, key: &str) -> Option<&'a str> {
    file.metadata_props.iter().find(|entry| entry.key.as_deref() == Some(key))?.value.as_deref()
}

fn get_opset(file: &ModelProto) -> Result<i64, ImportError> {
    let standard =
        file.opset_import.iter().find(|set| node_context::is_standard(set.domain.as_deref()));
    // The list follows the graph in the file, so a truncated file has none.
    match standard.and_then(|set| set.version).ok_or(ImportError::Corrupt)? {
        version if version >= limits::MIN_OPSET => Ok(version),
        version => Err(ImportError::OldOpset(version)),
    }
}

/// The declared extent of each axis, or `None` where it is dynamic.
fn get_dimensions(info: &ValueInfoProto) -> Vec<Option<i64>> {
    let shape = info.r#type.as_ref().and_then(|kind| kind.tensor_type.as_ref()?.shape.as_ref());
    let axes = shape.iter().flat_map(|shape| &shape.dim);
    axes.map(|axis| axis.dim_value.filter(|&extent| extent > 0)).collect()
}

/// Rejects known model types, for which a list of unsupported operators would be less helpful.
fn reject_unsupported_task(file: &ModelProto, onnx: &GraphProto) -> Result<(), ImportError> {
    let ranks: Vec<usize> = onnx.output.iter().map(|output| get_dimensions(output).len()).collect();
    let uses = |kinds: &[&str]| {
        onnx.node.iter().any(|node| kinds.contains(&node.op_type.as_deref().unwrap_or_default()))
    };
    Err(match (get_metadata(file, "task"), ranks.as_slice()) {
        (Some("segment" | "semantic"), _) | (None, [3, 4]) => ImportError::Task("a segmentation"),
        (Some("classify"), _) | (None, [2]) => ImportError::Task("a classification"),
        (Some("pose"), _) => ImportError::Task("a pose"),
        (Some("obb"), _) => ImportError::Task("an oriented-box"),
        _ if uses(&["DequantizeLinear", "QLinearConv", "ConvInteger"]) => ImportError::Quantized,
        _ if uses(&["NonMaxSuppression"]) => ImportError::EmbeddedNms,
        _ => return Ok(()),
    })
}

/// The name and size of the one input that is not a weight.
fn find_image_input<'a>(
    file: &ModelProto,
    onnx: &'a GraphProto,
) -> Result<(&'a str, InputSize), ImportError> {
    let stored: std::collections::HashSet<_> = onnx.initializer.iter().map(|t| &t.name).collect();
    let inputs: Vec<_> = onnx.input.iter().filter(|input| !stored.contains(&input.name)).collect();
    let [input] = inputs[..] else { return Err(ImportError::Input) };
    let [batch, channels, height, width] = get_dimensions(input)[..] else {
        return Err(ImportError::Input);
    };
    // An integer input is normalized inside the graph, which would normalize our 0..1 values twice.
    let element = input.r#type.as_ref().and_then(|kind| kind.tensor_type.as_ref()?.elem_type);
    let is_float = matches!(element, Some(DataType::FLOAT | DataType::FLOAT16));
    if !is_float || channels != Some(InputTensor::CHANNELS as i64) {
        return Err(ImportError::Input);
    }
    if let Some(batch @ 2..) = batch {
        return Err(ImportError::Batch(batch));
    }
    let declared = get_metadata(file, "imgsz").and_then(|text| serde_json::from_str(text).ok());
    let [declared_height, declared_width] = declared.unwrap_or([DEFAULT_SIDE; 2]);
    let (width, height) = (width.unwrap_or(declared_width), height.unwrap_or(declared_height));
    let size = InputSize::new(width as usize, height as usize)
        .map_err(|_| ImportError::ExportSize { width, height })?;
    Ok((input.name.as_deref().unwrap_or_default(), size))
}
