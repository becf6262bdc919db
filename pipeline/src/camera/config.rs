//! The configuration of a camera pipeline.

use std::sync::Arc;
use std::time::Duration;

use pisight_inference::{CompiledModel, InputSizeSpec};

use super::capture::SourceConfig;
use crate::annotate::OverlayConfig;
use crate::broadcast::OverflowPolicy;
use crate::codec::RateControl;
use crate::event::{DispatchSender, EventRules};
use crate::geometry::Crop;
use crate::metrics::Stats;
use crate::output::Outputs;
use crate::regions::RegionHandle;
use crate::scheduler::Scheduler;
use crate::storage::RecorderHandle;
use crate::thread::Shutdown;
use crate::time::SharedClock;

/// One camera's settings.
pub struct CameraConfig {
    /// Where frames come from.
    pub source: SourceConfig,
    /// Its privacy masks are blacked out before any later stage receives a frame.
    pub regions: RegionHandle,
    /// The part of the frame that the detector runs on; by default all of it.
    pub crop: Option<Crop>,
    /// Without it, frames go from capture to the sink.
    pub detection: Option<DetectionConfig>,
}

/// The detector, and how its results are interpreted.
pub struct DetectionConfig {
    /// Cameras with the same model share its weights and its arena.
    pub model: Arc<CompiledModel>,
    /// The classes to report; by default all that `model` does.
    pub classes: Option<Vec<usize>>,
    /// Resolved for each frame, or for its crop.
    pub size: InputSizeSpec,
    /// The minimum mean interval between detections.
    pub min_interval: Duration,
    /// Whether the detector runs on regions of interest, and not on every full frame.
    pub has_roi_packing: bool,
    /// Which objects are tracked and raise events.
    pub rules: EventRules,
}

/// One camera's access to what all cameras of a runtime share.
#[derive(Clone)]
pub struct SharedResources {
    /// Its name in event messages and in the database.
    pub camera_name: String,
    /// Whether every queue drops or blocks when it is full.
    pub overflow_policy: OverflowPolicy,
    /// Runs every camera's detector.
    pub scheduler: Scheduler,
    /// Read by the stages. Sources time frames on the system's monotonic clock, which it must follow.
    pub clock: SharedClock,
    /// Stops all cameras.
    pub shutdown: Shutdown,
    pub(crate) events: DispatchSender,
    pub(crate) recorder: Option<RecorderHandle>,
}

impl SharedResources {
    /// Creates the outputs of a live source or of one video, and attaches the recorder to them.
    /// `bitrate` is in bits per second.
    pub fn create_outputs(
        &self,
        overlay_config: OverlayConfig,
        bitrate: Option<u32>,
        stats: &Stats,
    ) -> Outputs {
        let (camera_name, event_bus) = (self.camera_name.clone(), self.events.get_bus());
        let overlay_config = OverlayConfig { camera_name, event_bus, ..overlay_config };
        // Only a network and a recording's disk need a limit.
        let is_file_only = self.overflow_policy == OverflowPolicy::Block && self.recorder.is_none();
        let rate_control = match bitrate {
            Some(bitrate) => RateControl::Bitrate(bitrate),
            None if is_file_only => RateControl::ConstantQuality,
            None => RateControl::CappedQuality,
        };
        let outputs = Outputs::new(overlay_config, rate_control, self.overflow_policy, stats);
        if let Some(recorder) = &self.recorder {
            recorder.record_video(outputs.video());
        }
        outputs
    }
}
