//! The detect stage: runs the detector on one tensor while the preprocess stage fills the other.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use pisight_inference::{InferenceError, InputSize};

use super::capture::CaptureItem;
use super::error::StageError;
use super::job::DetectionJob;
use super::overlay::OverlayMessage;
use crate::broadcast::OverflowPolicy;
use crate::metrics::Stats;
use crate::roi::TensorSize;
use crate::scheduler::SchedulerClient;
use crate::time::SharedClock;

/// An item to pass on, with a job if it was selected for detection.
pub(super) struct InferenceRequest {
    pub item: CaptureItem,
    pub job: Option<Box<DetectionJob>>,
}

pub(super) struct DetectStage {
    pub scheduler: SchedulerClient,
    /// The classes to keep, since the model may also report those of other cameras.
    pub classes: Option<Vec<usize>>,
    pub min_score: f32,
    pub requests: Receiver<InferenceRequest>,
    pub overlay: Sender<OverlayMessage>,
    pub overflow_policy: OverflowPolicy,
    pub stats: Stats,
    pub clock: SharedClock,
}

impl DetectStage {
    /// Runs until the preprocess or the overlay stage stops.
    pub fn run(mut self) -> Result<(), StageError> {
        let heartbeat = self.stats.register_heartbeat("detect");
        let mut run_counts = Vec::<(InputSize, u64)>::with_capacity(32);
        while let Ok(InferenceRequest { item, mut job }) = self.requests.recv() {
            heartbeat.set_busy();
            job.as_deref_mut().map_or(Ok(()), |job| self.detect_objects(job))?;
            heartbeat.set_idle();
            if let Some(TensorSize { size, .. }) = job.as_ref().and_then(|job| job.layout.size()) {
                match run_counts.iter().position(|&(counted_size, _)| counted_size == size) {
                    Some(index) => run_counts[index].1 += 1,
                    None => run_counts.push((size, 1)),
                }
            }
            let message = match (self.overflow_policy, item, job) {
                (OverflowPolicy::Drop, CaptureItem::Frame(frame), Some(job)) => {
                    OverlayMessage::Detected(frame, job)
                }
                (_, item, job) => OverlayMessage::Ready(item, job),
            };
            if self.overlay.send(message).is_err() {
                break;
            }
        }
        for (size, count) in run_counts {
            tracing::debug!("the detector ran {count} times at {size}");
        }
        Ok(())
    }

    fn detect_objects(&mut self, job: &mut DetectionJob) -> Result<(), InferenceError> {
        let Some(TensorSize { size, cost }) = job.layout.size() else {
            self.stats.count_detection(None, Duration::ZERO);
            job.layout.map_to_frame(&[], &mut job.detections, &mut job.truncated);
            return Ok(());
        };
        let has_new_motion = job.motion.regions().iter().any(|region| region.is_coherent);
        self.scheduler.run_in_turn(has_new_motion, |session| {
            // The largest first, so that the arena is allocated once.
            job.new_sizes.drain(..).rev().try_for_each(|it| session.prepare_size(it.size))?;
            let max_object_size = job.layout.max_object_size;
            let cost = cost * session.model().estimate_cost_fraction(size, max_object_size);
            let start = self.clock.get_monotonic_time();
            let detections =
                session.run_inference_up_to(&job.tensor, self.min_score, max_object_size)?;
            self.stats.count_detection(Some(cost), self.clock.get_monotonic_time() - start);
            job.layout.map_to_frame(detections, &mut job.detections, &mut job.truncated);
            Ok::<_, InferenceError>(())
        })?;
        if let Some(classes) = &self.classes {
            job.detections.retain(|detection| classes.contains(&detection.class));
            job.truncated.retain(|detection| classes.contains(&detection.class));
        }
        Ok(())
    }
}
