//! Compiles a YOLO export to a fixed schedule over one arena, and runs it on vector kernels.
//!
//! ```no_run
//! use pisight_inference::{Detector, ImageView, Model};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut detector = Detector::new(&Model::load("yolo26n.onnx")?)?;
//! let rgb = std::fs::read("1280x720.rgb")?;
//! for object in detector.detect_objects(ImageView::from_rgb(&rgb, 1280, 720)?)? {
//!     println!("{} {:.2} {:?}", object.label, object.score, object.bounds);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! [`Detector`] combines the parts that a video pipeline uses separately: a [`Resampler`] fills an
//! [`InputTensor`], and a [`Session`] runs a shared [`CompiledModel`] on a shared [`ThreadPool`].

// The modules are ordered layers: each imports only earlier ones.

mod sync;

pub mod limits;

pub mod image;

mod tensor;

mod detection;

pub mod graph;

pub mod reference;

pub mod calibration;

pub mod model;

pub mod onnx;

pub mod model_file;

#[cfg(test)]
mod random_model;

mod program;

mod lower;

mod plan;

mod validate;

pub mod report;

mod top_k;

mod kernels;

mod thread_pool;

mod executor;

pub mod preprocess;

mod compiled_model;

mod session;

mod detector;

#[cfg(test)]
mod tests;

pub use compiled_model::{CompileError, CompileOptions, CompiledModel, PlanError};
pub use detection::{Detection, ImageBox, ModelBox};
pub use detector::{Detector, DetectorError, LabeledDetection};
pub use half::f16;
pub use image::{ImageView, Rect};
pub use kernels::{KernelSet, Precision};
pub use model::Model;
pub use model_file::{LoadError, ModelError};
pub use preprocess::{PADDING, Resampler, RoiTransform};
pub use session::{InferenceError, Session};
pub use tensor::{InputSize, InputSizeError, InputSizeSpec, InputTensor};
pub use thread_pool::{ThreadPool, ThreadPoolError, WorkerPanic};
