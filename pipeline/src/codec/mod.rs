//! Encoding and decoding: the GStreamer wrapper, JPEG and H.264.

pub(crate) mod depacketizer;
pub(crate) mod encoder_thread;
mod error;
mod gst_encoder;
pub(crate) mod gst_pipeline;
mod h264;
pub(crate) mod jpeg_decoder;
pub(crate) mod jpeg_encoder;
pub(crate) mod nal;
mod rate_control;
pub(crate) mod stream;

pub(crate) use encoder_thread::EncoderThread;
pub use error::CodecError;
pub use h264::probe_encoder;
pub(crate) use h264::require_encoder;
pub use jpeg_encoder::encode_jpeg;
pub use nal::VideoCodec;
pub use rate_control::RateControl;
pub use stream::{AccessUnit, EncodedVideo};
