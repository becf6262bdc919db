//! Why a camera pipeline stopped early.

use pisight_inference::InferenceError;

use crate::output::OutputError;
use crate::source::SourceError;
use crate::thread::JoinError;

/// The error of one stage, which stops the others.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
#[expect(missing_docs, reason = "each variant wraps a documented error")]
pub enum StageError {
    Source(#[from] SourceError),
    Inference(#[from] InferenceError),
    Output(#[from] OutputError),
    Thread(#[from] JoinError),
}
