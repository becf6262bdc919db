//! One camera: four stages, from a source through the detector to a sink.
//!
//! ```text
//! capture ─► preprocess ─► [tensor A | tensor B] ─► detect ─► overlay ─► sink
//!                └───────────────── live frame ─────────────────┘
//! ```

mod capture;
mod config;
mod detect;
mod error;
mod job;
mod overlay;
mod pipeline;
mod preprocess;
mod sink;
mod throttle;

pub use capture::{InputInfo, SourceConfig};
pub use config::{CameraConfig, DetectionConfig, SharedResources};
pub use error::StageError;
pub use pipeline::{CameraHandle, CameraPipeline};
pub use sink::Sink;

pub use crate::output::CameraOutputs;
