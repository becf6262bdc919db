//! Parses ONNX messages, or identifies the file as another type.

use rten_onnx::onnx::{DataLocation, ModelProto};
use rten_onnx::protobuf::varint::read_varint;

use super::ImportError;
use crate::limits;

/// Each operation has a few attribute, weight and shape messages.
const MAX_MESSAGES: usize = 20 * limits::MAX_OPERATIONS;
const MAX_FIELDS: usize = 100 * limits::MAX_OPERATIONS;
const MAX_DEPTH: usize = 32;

pub fn parse_model(bytes: &[u8]) -> Result<ModelProto, ImportError> {
    check_file_type(bytes)?;
    ProtobufValidator::default().validate_message(bytes, Message::Model, 0)?;
    let file = ModelProto::parse_buf(bytes).map_err(|_| ImportError::Corrupt)?;
    let graph = file.graph.as_ref().ok_or(ImportError::Corrupt)?;
    if graph.node.len() > limits::MAX_OPERATIONS {
        return Err(ImportError::TooManyOperations);
    }
    if graph.initializer.iter().any(|t| t.data_location == Some(DataLocation::EXTERNAL)) {
        return Err(ImportError::ExternalWeights);
    }
    Ok(file)
}

fn check_file_type(bytes: &[u8]) -> Result<(), ImportError> {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    Err(match bytes {
        // Every ONNX writer starts with field 1, the format's version.
        [0x08, ..] => return Ok(()),
        [] => ImportError::Empty,
        // A ZIP archive, or the bare pickle that PyTorch wrote before 1.6.
        [b'P', b'K', 3, 4, ..] | [0x80, 2, ..] => ImportError::Checkpoint,
        _ if text.starts_with(b"version https://git-lfs") => ImportError::LfsPointer,
        _ if text.starts_with(b"<") => ImportError::WebPage,
        _ => ImportError::NotOnnx,
    })
}

/// The messages of `onnx.proto` that the parser descends into.
#[derive(Clone, Copy)]
enum Message {
    Model,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Type,
    TensorType,
    SequenceType,
    Shape,
    Leaf,
}

impl Message {
    fn get_child_type(self, field: u64) -> Option<Self> {
        use Message::*;
        Some(match (self, field) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Graph, 1) => Node,
            (Graph, 5) | (Attribute, 5) => Tensor,
            (Graph, 11..=13) => ValueInfo,
            (Node, 5) => Attribute,
            (ValueInfo, 2) | (SequenceType, 1) => Type,
            (Type, 1) => TensorType,
            (Type, 4) => SequenceType,
            (TensorType, 2) => Shape,
            (Model, 8 | 14) | (Tensor, 13) | (Shape, 1) => Leaf,
            _ => return None,
        })
    }
}

/// The parser allocates any length that a field declares and recurses without limit, so one corrupt
/// byte could abort the process. This pass validates lengths and depth first.
#[derive(Default)]
struct ProtobufValidator {
    messages: usize,
    fields: usize,
}

impl ProtobufValidator {
    fn validate_message(
        &mut self,
        mut bytes: &[u8],
        kind: Message,
        depth: usize,
    ) -> Result<(), ImportError> {
        let varint = |bytes: &mut &[u8]| read_varint(bytes).map_err(|_| ImportError::Corrupt);
        self.messages += 1;
        if depth > MAX_DEPTH {
            return Err(ImportError::Corrupt);
        }
        while !bytes.is_empty() {
            self.fields += 1;
            if self.fields > MAX_FIELDS || self.messages > MAX_MESSAGES {
                return Err(ImportError::TooManyOperations);
            }
            let tag = varint(&mut bytes)?;
            let length = match tag & 7 {
                0 => varint(&mut bytes).map(|_| 0)?,
                1 => 8,
                2 => varint(&mut bytes)?,
                5 => 4,
                _ => return Err(ImportError::Corrupt),
            };
            let content = bytes.split_off(..length as usize).ok_or(ImportError::Corrupt)?;
            if let Some(child) = kind.get_child_type(tag >> 3) {
                self.validate_message(content, child, depth + 1)?;
            }
        }
        Ok(())
    }
}
