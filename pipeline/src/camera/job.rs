//! The buffers of one frame's detection, which circulate through the stages.

use pisight_inference::{InputSize, InputTensor};

use crate::geometry::Detection;
use crate::motion::MotionMap;
use crate::roi::{AtlasLayout, RoiFeedback, TensorSize};
use crate::track::Coverage;

/// There are two, so that one is filled while the detector runs on the other.
pub(super) const JOB_COUNT: usize = 2;
/// The most detections that a YOLO model reports.
const DETECTION_CAPACITY: usize = 300;

/// Goes from preprocess through detect to overlay, and returns with the feedback.
pub(super) struct DetectionJob {
    pub motion: MotionMap,
    pub layout: AtlasLayout,
    pub tensor: InputTensor,
    /// The size that `tensor` was last grown for.
    reserved_size: InputSize,
    pub coverage: Coverage,
    /// Sizes that the session is to prepare first, after a change of the frame size.
    pub new_sizes: Vec<TensorSize>,
    /// In frame coordinates, by descending score.
    pub detections: Vec<Detection>,
    /// Those that an ROI cuts.
    pub truncated: Vec<Detection>,
    pub feedback: RoiFeedback,
}

impl DetectionJob {
    pub fn new() -> Box<Self> {
        let size = InputSize::new(InputSize::ALIGNMENT, InputSize::ALIGNMENT).expect("it is valid");
        Box::new(Self {
            motion: MotionMap::default(),
            layout: AtlasLayout::new(DETECTION_CAPACITY),
            tensor: InputTensor::new(size),
            reserved_size: size,
            coverage: Coverage::default(),
            new_sizes: Vec::new(),
            detections: Vec::with_capacity(DETECTION_CAPACITY),
            truncated: Vec::with_capacity(DETECTION_CAPACITY),
            feedback: RoiFeedback::default(),
        })
    }

    /// Grows the tensor for `full_size` once, so that no later atlas allocates.
    pub fn reserve_tensor(&mut self, full_size: InputSize) {
        if std::mem::replace(&mut self.reserved_size, full_size) != full_size {
            self.tensor.resize(full_size);
        }
    }
}
