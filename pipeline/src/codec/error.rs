//! Errors of GStreamer and of the encoders.

use crate::memory::InsufficientMemory;

/// Each message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum CodecError {
    #[error("the GStreamer element {element} is missing; run `sudo apt install {package}`")]
    MissingElement { element: &'static str, package: &'static str },
    #[error("GStreamer failed: {0}; run `pisight doctor`")]
    GStreamer(String),
    #[error("cannot encode a {width}x{height} frame as JPEG: {cause}")]
    Jpeg { width: usize, height: usize, cause: String },
    #[error(transparent)]
    InsufficientMemory(#[from] InsufficientMemory),
    #[error(transparent)]
    Thread(#[from] crate::thread::JoinError),
}

impl CodecError {
    pub(crate) fn gstreamer(cause: impl ToString) -> Self {
        Self::GStreamer(cause.to_string().trim_end_matches('.').to_owned())
    }
}
