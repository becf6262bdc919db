//! The compiled model file: the graph, its weights in fp16, class names and any calibration table.
//!
//! Twenty-four bytes come first: [`MAGIC`], then in little-endian order the format's version (`u32`),
//! and the body's CRC-32 (`u32`) and length (`u64`). The body is in the safetensors format.

mod load;

use half::f16;
pub use load::{LoadError, ModelError, read_file};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use crate::calibration::{CalibrationTable, ChannelStatistics};
use crate::graph::{Graph, InvalidGraph, Op};
use crate::model::{Model, sanitize_name};
use crate::tensor::InputSize;

/// How every compiled file starts.
pub const MAGIC: &[u8; 8] = b"PISIGHT\0";
pub(crate) const VERSION: u32 = 1;
const DESCRIPTION: &str = "description";
/// Sufficient for the maximum node count and class name length.
const MAX_JSON_BYTES: usize = 8_000_000;

/// Why a compiled file is rejected. Each message completes a sentence that begins with its name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum DecodeError {
    #[error("is truncated; copy it again, or make it again with `pisight compile`")]
    Truncated,
    #[error(
        "is corrupt (checksum mismatch); copy it again, or make it again with `pisight compile`"
    )]
    ChecksumMismatch,
    #[error(
        "is from a newer pisight (format {0}, and this one reads up to {VERSION}); upgrade, or make it again with `pisight compile`"
    )]
    UnsupportedVersion(u32),
    #[error("is malformed; make it again with `pisight compile`")]
    Malformed,
    #[error("cannot run: {0}; make it again with `pisight compile`")]
    Invalid(#[from] InvalidGraph),
}

/// Everything except the numeric data, which is in tensors named after their node.
#[derive(Serialize, Deserialize)]
struct Description {
    graph: Graph,
    names: Vec<String>,
    width: usize,
    height: usize,
}

/// Serializes `model`. The output is deterministic.
pub fn encode(model: &Model) -> Vec<u8> {
    let Model { graph, names, export_size, calibration } = model;
    let (width, height) = (export_size.width(), export_size.height());
    let description = Description { graph: graph.clone(), names: names.clone(), width, height };
    let json = serde_json::to_vec(&description).expect("the description is serializable");
    let mut tensors = vec![(DESCRIPTION.to_owned(), Dtype::U8, json)];
    let floats = |values: &[f32]| values.iter().flat_map(|value| value.to_le_bytes()).collect();
    for (id, node) in graph.nodes.iter().enumerate() {
        if let Op::Conv(conv) = &node.op {
            let halves =
                conv.weights.iter().flat_map(|&weight| f16::from_f32(weight).to_le_bytes());
            tensors.push((format!("{id}.weights"), Dtype::F16, halves.collect()));
            tensors.push((format!("{id}.bias"), Dtype::F32, floats(&conv.bias)));
        }
        if let Some(CalibrationTable(nodes)) = calibration {
            let triples: Vec<_> = nodes[id].iter().map(|it| [it.min, it.max, it.mean]).collect();
            tensors.push((format!("{id}.ranges"), Dtype::F32, floats(triples.as_flattened())));
        }
    }
    let views = tensors.iter().map(|(name, dtype, bytes)| {
        let shape = vec![8 * bytes.len() / dtype.bitsize()];
        (name, TensorView::new(*dtype, shape, bytes).expect("the shape is that of the bytes"))
    });
    add_header(&safetensors::serialize(views, None).expect("the tensors are consistent"))
}

pub(crate) fn add_header(body: &[u8]) -> Vec<u8> {
    let (checksum, length) = (crc32fast::hash(body), body.len() as u64);
    [MAGIC, &VERSION.to_le_bytes()[..], &checksum.to_le_bytes(), &length.to_le_bytes(), body]
        .concat()
}

/// Checks a file that starts with [`MAGIC`], and returns its model.
pub fn decode(file: &[u8]) -> Result<Model, DecodeError> {
    let model = read_body(verify_header(file)?).ok_or(DecodeError::Malformed)?;
    model.graph.validate()?;
    let Model { graph, names, calibration, .. } = &model;
    let is_consistent = names.len() == graph.class_count()
        && calibration.as_ref().is_none_or(|table| table.is_valid_for(graph));
    if is_consistent { Ok(model) } else { Err(DecodeError::Malformed) }
}

fn verify_header(mut file: &[u8]) -> Result<&[u8], DecodeError> {
    fn take_bytes<const N: usize>(file: &mut &[u8]) -> Result<[u8; N], DecodeError> {
        let (bytes, remainder) = file.split_first_chunk().ok_or(DecodeError::Truncated)?;
        *file = remainder;
        Ok(*bytes)
    }
    take_bytes::<{ MAGIC.len() }>(&mut file)?;
    let version = u32::from_le_bytes(take_bytes(&mut file)?);
    if version > VERSION {
        return Err(DecodeError::UnsupportedVersion(version));
    }
    let checksum = u32::from_le_bytes(take_bytes(&mut file)?);
    let length = u64::from_le_bytes(take_bytes(&mut file)?);
    if (file.len() as u64) < length {
        return Err(DecodeError::Truncated);
    }
    let is_valid = version > 0 && file.len() as u64 == length && crc32fast::hash(file) == checksum;
    if is_valid { Ok(file) } else { Err(DecodeError::ChecksumMismatch) }
}

fn read_body(body: &[u8]) -> Option<Model> {
    let index_bytes = u64::from_le_bytes(*body.first_chunk()?);
    let tensors =
        (index_bytes <= MAX_JSON_BYTES as u64).then(|| SafeTensors::deserialize(body))?.ok()?;
    let get_tensor = |name: &str, dtype| {
        let tensor = tensors.tensor(name).ok()?;
        (tensor.dtype() == dtype).then(|| tensor.data())
    };
    let floats = |name: String| -> Option<Vec<f32>> {
        let values = get_tensor(&name, Dtype::F32)?.as_chunks().0;
        Some(values.iter().copied().map(f32::from_le_bytes).collect())
    };
    let json = get_tensor(DESCRIPTION, Dtype::U8).filter(|json| json.len() <= MAX_JSON_BYTES)?;
    let Description { mut graph, names, width, height } = serde_json::from_slice(json).ok()?;
    for (id, node) in graph.nodes.iter_mut().enumerate() {
        if let Op::Conv(conv) = &mut node.op {
            let pairs = get_tensor(&format!("{id}.weights"), Dtype::F16)?.as_chunks().0;
            conv.weights = pairs.iter().map(|&pair| f16::from_le_bytes(pair).to_f32()).collect();
            conv.bias = floats(format!("{id}.bias"))?;
        }
    }
    let read_statistics = |id| {
        let values = floats(format!("{id}.ranges"))?;
        let triples = values.as_chunks().0.iter();
        Some(triples.map(|&[min, max, mean]| ChannelStatistics { min, max, mean }).collect())
    };
    // If a later node has no statistics, `is_valid_for` rejects the table.
    let calibration = CalibrationTable((0..graph.nodes.len()).map_while(read_statistics).collect());
    Some(Model {
        graph,
        names: names.iter().map(|name| sanitize_name(name)).collect(),
        export_size: InputSize::new(width, height).ok()?,
        calibration: (!calibration.0.is_empty()).then_some(calibration),
    })
}
