//! Loads a model from a file in either format.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{DecodeError, MAGIC, decode};
use crate::limits;
use crate::model::Model;
use crate::onnx::{self, ImportError};

/// Why a model is rejected. Each message completes a sentence that begins with the file name.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum ModelError {
    #[error("cannot be read: {0}")]
    Unreadable(io::Error),
    #[error("is over the limit of {} MB; use a smaller network, such as YOLO26n", limits::MAX_FILE_BYTES / 1_000_000)]
    TooLarge,
    #[error(transparent)]
    Import(#[from] ImportError),
    #[error(transparent)]
    Decode(#[from] DecodeError),
}

/// A [`ModelError`] with the path of the file.
#[derive(Debug, thiserror::Error)]
#[error("the model {} {reason}", path.display())]
pub struct LoadError {
    /// The model file.
    pub path: PathBuf,
    /// Why it is rejected.
    pub reason: ModelError,
}

impl Model {
    /// Reads and validates an ONNX export or a compiled model file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        let path = path.as_ref();
        read_file(path)
            .and_then(|bytes| Self::from_bytes(&bytes))
            .map_err(|reason| LoadError { path: path.to_owned(), reason })
    }

    /// Parses and validates the contents of an ONNX export or a compiled model file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ModelError> {
        Ok(if bytes.starts_with(MAGIC) { decode(bytes)? } else { onnx::import(bytes)? })
    }
}

/// Returns the contents of the model file at `path`, if it is within the size limit.
pub fn read_file(path: &Path) -> Result<Vec<u8>, ModelError> {
    let file = File::open(path).map_err(ModelError::Unreadable)?;
    let length = file.metadata().map_err(ModelError::Unreadable)?.len();
    if length > limits::MAX_FILE_BYTES as u64 {
        return Err(ModelError::TooLarge);
    }
    // A pipe or a device reports no length, and may never reach end of file.
    let mut bytes = Vec::with_capacity(length as usize + 1);
    let mut bounded = file.take(limits::MAX_FILE_BYTES as u64 + 1);
    bounded.read_to_end(&mut bytes).map_err(ModelError::Unreadable)?;
    if bytes.len() > limits::MAX_FILE_BYTES { Err(ModelError::TooLarge) } else { Ok(bytes) }
}
