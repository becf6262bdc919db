//! The preprocess stage: selects the frames to detect in, plans their ROIs, and fills a tensor.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use pisight_inference::{CompiledModel, InputSizeSpec, Resampler};

use super::capture::CaptureItem;
use super::config::DetectionConfig;
use super::detect::InferenceRequest;
use super::job::{DetectionJob, JOB_COUNT};
use super::overlay::OverlayMessage;
use super::throttle::DetectionThrottle;
use crate::broadcast::OverflowPolicy;
use crate::event::EventRules;
use crate::frame::{Frame, FrameMetadata, ImageView, view_image};
use crate::geometry::{BoxExt, Crop, ImageBox, Rect};
use crate::metrics::{Heartbeat, Stats};
use crate::motion::MotionDetector;
use crate::regions::RegionSet;
use crate::roi::{RoiFeedback, RoiPlanner, TensorSize, list_tensor_sizes};

pub(super) struct PreprocessStage {
    /// `None` in a pipeline without a detector.
    pub detector: Option<(TensorWriter, DetectorChannels)>,
    pub overlay: Sender<OverlayMessage>,
    pub overflow_policy: OverflowPolicy,
    pub heartbeat: Heartbeat,
}

/// This stage's end of the channels to the detect stage and from the overlay stage.
pub(super) struct DetectorChannels {
    requests: Sender<InferenceRequest>,
    /// Under [`OverflowPolicy::Drop`], for replacing a request that the detector has not started.
    queued_requests: Option<Receiver<InferenceRequest>>,
    finished_jobs: Receiver<Box<DetectionJob>>,
    #[expect(clippy::vec_box, reason = "jobs stay boxed in the channels")]
    free_jobs: Vec<Box<DetectionJob>>,
    /// For each job in a later stage, the number of its item.
    pending_numbers: VecDeque<u64>,
    item_count: u64,
    feedback: RoiFeedback,
    stats: Stats,
}

/// Decides what a tensor holds, and fills it.
pub(super) struct TensorWriter {
    model: Arc<CompiledModel>,
    size: InputSizeSpec,
    has_roi_packing: bool,
    rules: Arc<EventRules>,
    regions: Arc<RegionSet>,
    crop: Option<Crop>,
    was_crop_out_of_bounds: bool,
    throttle: DetectionThrottle,
    motion_detector: MotionDetector,
    planner: Option<RoiPlanner>,
    resampler: Resampler,
}

impl PreprocessStage {
    /// Returns false once a later stage has stopped.
    pub fn process_item(&mut self, item: CaptureItem) -> bool {
        self.heartbeat.set_busy();
        let is_running = self.route_item(item).is_some();
        self.heartbeat.set_idle();
        is_running
    }

    fn route_item(&mut self, item: CaptureItem) -> Option<()> {
        let Some((writer, channels)) = &mut self.detector else {
            return self.overlay.send(OverlayMessage::Ready(item, None)).ok();
        };
        let is_live = self.overflow_policy == OverflowPolicy::Drop;
        let job = match &item {
            CaptureItem::Frame(frame) if writer.throttle.select_frame(&frame.metadata) => {
                if is_live {
                    self.overlay.send(OverlayMessage::Pending(Arc::clone(frame))).ok()?;
                }
                let mut job = channels.acquire_job(writer.planner.as_mut())?;
                writer.write_frame(frame, &channels.feedback, &mut job);
                Some(job)
            }
            // A live frame bypasses the detector, so the outputs keep the camera's rate. Otherwise
            // every item passes through the detect stage, which keeps the order.
            _ if is_live => return self.overlay.send(OverlayMessage::Ready(item, None)).ok(),
            CaptureItem::Image(image) => {
                let mut job = channels.acquire_job(None)?;
                let region = writer.resolve_region(view_image(image));
                writer.write_full_image(view_image(image), region, &mut job);
                Some(job)
            }
            CaptureItem::InputStart(input) if input.is_video => {
                channels.wait_for_jobs(0)?;
                channels.feedback = RoiFeedback::default();
                writer.planner = None;
                writer.throttle.reset();
                writer.motion_detector.reset();
                None
            }
            _ => None,
        };
        let is_frame = matches!(item, CaptureItem::Frame(_));
        channels.send_request(InferenceRequest { item, job })?;
        // Frame N is then planned from the state after frame N - 2, whatever the threads' timing.
        if is_frame && !is_live { channels.wait_for_jobs(1) } else { Some(()) }
    }
}

impl DetectorChannels {
    pub fn new(
        requests: Sender<InferenceRequest>,
        queued_requests: Option<Receiver<InferenceRequest>>,
        finished_jobs: Receiver<Box<DetectionJob>>,
        stats: Stats,
    ) -> Self {
        Self {
            requests,
            queued_requests,
            finished_jobs,
            free_jobs: Vec::from_iter((0..JOB_COUNT).map(|_| DetectionJob::new())),
            pending_numbers: VecDeque::with_capacity(JOB_COUNT),
            item_count: 0,
            feedback: RoiFeedback::default(),
            stats,
        }
    }

    /// Returns a free job, or `None` if a later stage has stopped. If it supersedes a queued
    /// request, it cancels that plan of `planner`.
    fn acquire_job(&mut self, planner: Option<&mut RoiPlanner>) -> Option<Box<DetectionJob>> {
        if let Some(queued_requests) = &self.queued_requests {
            let superseded = queued_requests.try_recv().ok().and_then(|request| request.job);
            while let Ok(job) = self.finished_jobs.try_recv() {
                self.release_job(job);
            }
            if superseded.is_some() {
                self.pending_numbers.pop_back();
                self.stats.count_superseded_frame();
                planner.map(RoiPlanner::cancel_plan);
                return superseded;
            }
        }
        if self.free_jobs.is_empty() {
            self.release_job(self.finished_jobs.recv().ok()?);
        }
        self.free_jobs.pop()
    }

    fn send_request(&mut self, request: InferenceRequest) -> Option<()> {
        self.pending_numbers.extend(request.job.is_some().then_some(self.item_count));
        self.item_count += 1;
        self.requests.send(request).ok()
    }

    /// Waits for the jobs of all items but the last `recent_count`.
    fn wait_for_jobs(&mut self, recent_count: u64) -> Option<()> {
        while self.pending_numbers.front().is_some_and(|it| it + recent_count < self.item_count) {
            self.release_job(self.finished_jobs.recv().ok()?);
        }
        Some(())
    }

    fn release_job(&mut self, mut job: Box<DetectionJob>) {
        std::mem::swap(&mut self.feedback, &mut job.feedback);
        self.pending_numbers.pop_front();
        self.free_jobs.push(job);
    }
}

impl TensorWriter {
    pub fn new(config: &DetectionConfig, rules: Arc<EventRules>, crop: Option<Crop>) -> Self {
        Self {
            model: Arc::clone(&config.model),
            size: config.size,
            has_roi_packing: config.has_roi_packing,
            regions: rules.regions.get_regions(),
            rules,
            crop,
            was_crop_out_of_bounds: false,
            throttle: DetectionThrottle::new(config.min_interval),
            motion_detector: MotionDetector::default(),
            planner: None,
            resampler: Resampler::default(),
        }
    }

    fn write_frame(&mut self, frame: &Frame, feedback: &RoiFeedback, job: &mut DetectionJob) {
        let region = self.resolve_region(frame.view());
        let (bounds, objects) =
            (ImageBox::from_rect(region), feedback.get_known_objects(frame.metadata.time));
        if self.rules.regions.refresh_regions(&mut self.regions) {
            self.motion_detector.reset();
        }
        self.motion_detector.detect_motion(frame, &bounds, &self.regions, objects, &mut job.motion);
        if !self.has_roi_packing {
            return self.write_full_image(frame.view(), region, job);
        }
        self.planner.take_if(|planner| planner.region() != region);
        let full_size = self.size.resolve_size(region.width, region.height);
        job.reserve_tensor(full_size);
        let planner = self.planner.get_or_insert_with(|| {
            job.new_sizes = list_tensor_sizes(full_size, |size| self.model.estimate_cost(size));
            RoiPlanner::new(region, job.new_sizes.clone())
        });
        let interval = frame.metadata.interval.max(self.throttle.min_interval());
        planner.plan_rois(
            &FrameMetadata { interval, ..frame.metadata },
            &job.motion,
            feedback,
            &mut job.layout,
        );
        job.layout.fill_tensor(frame.view(), &mut self.resampler, &mut job.tensor);
        job.layout.compute_coverage(&mut job.coverage);
    }

    fn write_full_image(&mut self, image: ImageView, region: Rect, job: &mut DetectionJob) {
        let size = self.size.resolve_size(region.width, region.height);
        job.layout.reset(TensorSize { size, cost: 1.0 }, region);
        job.layout.fill_tensor(image, &mut self.resampler, &mut job.tensor);
        job.layout.covers_small_objects = true;
        job.layout.compute_coverage(&mut job.coverage);
    }

    fn resolve_region(&mut self, image: ImageView) -> Rect {
        let (width, height) = (image.width(), image.height());
        let region = Crop::resolve_region(self.crop, width, height);
        // A camera may reconnect with a smaller size, which must not end the run.
        let was_out_of_bounds =
            std::mem::replace(&mut self.was_crop_out_of_bounds, region.is_err());
        if let (Err(error), false) = (&region, was_out_of_bounds) {
            tracing::warn!("detecting in the full frame, since {error}");
        }
        region.unwrap_or(Rect { left: 0, top: 0, width, height })
    }
}
