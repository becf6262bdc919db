//! Decides what the detector examines in each frame.

use super::history::History;
use super::packing::{Packer, merge_rois};
use super::probes::{ProbeBudget, ProbeContext, collect_probes, is_persistent};
use super::sites::MotionSites;
use super::{AtlasLayout, MAX_ROI_COUNT, Roi, RoiFeedback, TensorSize, compute_fit_scale, get_age};
use crate::frame::FrameMetadata;
use crate::geometry::{BoxExt, ImageBox, Rect};
use crate::motion::MotionMap;
use crate::time::MonotonicTime;
use crate::track::MIN_GAP;

/// After a gap between frames, motion in this fraction of the frame gets a full frame.
const LARGE_MOTION_FRACTION: f32 = 0.04;
/// The same applies once the tracks are this many seconds old.
const MAX_FEEDBACK_AGE: f32 = 0.8;
/// The seconds between full frames.
const FULL_FRAME_INTERVAL: f32 = 5.0;
/// An atlas that costs more, relative to a full frame, is replaced by one if its scale suffices.
const MAX_ATLAS_COST: f32 = 0.7;
/// From this fraction of its interval on, a track may fill spare space.
const MIN_PRIORITY: f32 = 0.2;
/// From this fraction on, it is detected together with a track that is due.
const BATCH_PRIORITY: f32 = 0.6;
/// A track with no more seconds between detections starts no batch, since the others would then
/// always be detected early.
const MIN_BATCH_INTERVAL: f32 = 0.15;
/// A frame is scanned in tiles if its scale is at most this.
const MAX_TILED_SCALE: f32 = 0.5;
/// The seconds between tiles.
const TILE_INTERVAL: f32 = 2.5;
/// The width and height of a tile, in tensor pixels.
const TILE_SIZE: [f32; 2] = [320.0, 224.0];
/// Its overlap with the next, as a fraction of its shorter side.
const TILE_OVERLAP: f32 = 0.25;

/// Plans the tensors of one camera, for one frame size.
#[derive(Debug)]
pub struct RoiPlanner {
    region: Rect,
    /// By ascending cost. The last is that of a full frame.
    sizes: Vec<TensorSize>,
    full_scale: f32,
    schedule: Schedule,
    /// Before the last plan, and that plan's time.
    previous: (Schedule, MonotonicTime),
    is_cancelled: bool,
    history: History,
    sites: MotionSites,
    /// The last plan's ROIs around new motion.
    probes: Vec<Roi>,
    rois: Vec<Roi>,
    packer: Packer,
}

/// The periodic work.
#[derive(Clone, Copy, Debug, Default)]
struct Schedule {
    last_full_frame: Option<MonotonicTime>,
    last_tile: MonotonicTime,
    tile_index: usize,
    probe_budget: ProbeBudget,
}

impl RoiPlanner {
    /// Plans for `region` of the frame, with the `sizes` of [`super::list_tensor_sizes`].
    pub fn new(region: Rect, sizes: Vec<TensorSize>) -> Self {
        Self {
            region,
            full_scale: compute_fit_scale(
                &ImageBox::from_rect(region),
                sizes[sizes.len() - 1].size,
            ),
            sizes,
            schedule: Schedule::default(),
            previous: Default::default(),
            is_cancelled: false,
            history: History::new(),
            sites: MotionSites::new(),
            probes: Vec::with_capacity(MAX_ROI_COUNT),
            rois: Vec::with_capacity(4 * MAX_ROI_COUNT),
            packer: Packer::new(MAX_ROI_COUNT),
        }
    }

    /// The part of the frame that it plans for.
    pub fn region(&self) -> Rect {
        self.region
    }

    /// Reverts the last plan, which the detector never started. The next one includes its work.
    pub fn cancel_plan(&mut self) {
        let (schedule, time) = self.previous;
        self.history.remove_layout(time);
        // The probes are kept, and stay charged.
        self.schedule = Schedule { probe_budget: self.schedule.probe_budget, ..schedule };
        self.is_cancelled = true;
    }

    /// Replaces `layout` with the plan for the frame that has `metadata` and `motion`.
    pub fn plan_rois(
        &mut self,
        metadata: &FrameMetadata,
        motion: &MotionMap,
        feedback: &RoiFeedback,
        layout: &mut AtlasLayout,
    ) {
        let now = metadata.time;
        if motion.is_global() {
            // Also for the next plan, should this one be cancelled.
            self.schedule.last_full_frame = None;
        }
        // Frames are also sparse while the capture drops them or the detector lags.
        let is_sparse = metadata.interval.max(now - self.previous.1) >= MIN_GAP
            || (now - feedback.time).as_secs_f32() >= MAX_FEEDBACK_AGE;
        self.previous = (self.schedule, now);
        self.history.remove_expired(now, feedback.time);
        if !std::mem::take(&mut self.is_cancelled) {
            self.probes.clear();
        }
        let Self { full_scale, history, schedule, sites, probes, .. } = self;
        let regions = motion.regions().iter();
        let persistent = regions.filter(|it| it.is_coherent && is_persistent(it, metadata));
        sites.update_sites(now, persistent.map(|it| it.bounds), feedback);
        let candidates = list_candidates(feedback, sites, now);
        let context = ProbeContext { metadata, full_scale: *full_scale, history, sites };
        collect_probes(&context, motion, candidates, &mut schedule.probe_budget, probes);

        let full_scale = self.full_scale;
        let needs_detail = |it: &Roi| it.is_due() && it.min_scale > full_scale;
        // A full frame waits up to a second for a frame with no new motion that is too small for it.
        let delay = if self.probes.iter().any(needs_detail) { 1.0 } else { 0.0 };
        let is_old = |time| get_age(metadata, time) >= FULL_FRAME_INTERVAL + delay;
        // Between sparse frames a fast object outruns its ROI, and may get no second look.
        let has_sparse_motion = is_sparse
            && motion.compute_changed_fraction(&ImageBox::from_rect(self.region))
                >= LARGE_MOTION_FRACTION;
        let is_full_frame_due =
            has_sparse_motion || self.schedule.last_full_frame.is_none_or(is_old);
        self.collect_rois(metadata, motion, feedback, is_full_frame_due);
        let max_cost = if self.rois.iter().any(needs_detail) { 1.0 } else { MAX_ATLAS_COST };
        let sizes = &self.sizes[..self.sizes.partition_point(|size| size.cost <= max_cost)];
        if is_full_frame_due || !self.packer.pack_rois(&mut self.rois, self.region, sizes, layout) {
            layout.reset(self.get_full_size(), self.region);
            self.schedule.last_full_frame = Some(now);
        } else if self.schedule.last_tile != now {
            // Only without a tile are the sizes of all objects known.
            let tracks = feedback.tracks.iter().map(|it| it.predict_bounds(now - feedback.time));
            let regions = motion.regions().iter().map(|it| it.bounds);
            let candidates = list_candidates(feedback, &self.sites, now);
            layout.limit_object_size(tracks.chain(regions).chain(candidates));
        }
        layout.covers_small_objects = motion.is_global() || has_sparse_motion;
        self.history.add_layout(now, layout);
    }

    /// Replaces `self.rois` with those of the probes, the tracks and the next tile.
    fn collect_rois(
        &mut self,
        metadata: &FrameMetadata,
        motion: &MotionMap,
        feedback: &RoiFeedback,
        is_full_frame_due: bool,
    ) {
        self.rois.clone_from(&self.probes);
        let (elapsed, mut is_batch_due) = (metadata.time - feedback.time, false);
        for track in &feedback.tracks {
            let roi = track.create_roi(elapsed, self.full_scale);
            let planned =
                self.history.find_examination(&track.predict_bounds(elapsed), roi.min_scale);
            let planned_time = planned.map(|(time, _)| time).filter(|&time| time > feedback.time);
            let interval = track.compute_interval(motion);
            let age = get_age(metadata, planned_time.unwrap_or(track.last_covered));
            let priority = age / interval;
            is_batch_due |= priority >= 1.0 && interval > MIN_BATCH_INTERVAL;
            self.rois.extend((priority >= MIN_PRIORITY).then_some(Roi { priority, ..roi }));
        }
        // One larger tensor costs less than several, and neighbors share their pixels.
        for roi in self.rois.iter_mut().filter(|it| is_batch_due && it.priority >= BATCH_PRIORITY) {
            roi.priority = roi.priority.max(1.0);
        }
        let Schedule { last_tile, tile_index, .. } = self.schedule;
        let is_tile_due =
            self.full_scale <= MAX_TILED_SCALE && get_age(metadata, last_tile) >= TILE_INTERVAL;
        if is_tile_due && !is_full_frame_due {
            self.rois.push(self.create_tile_roi(tile_index));
            (self.schedule.last_tile, self.schedule.tile_index) = (metadata.time, tile_index + 1);
        }
        let (region, full_size) = (ImageBox::from_rect(self.region), self.get_full_size().size);
        self.rois.iter_mut().for_each(|roi| *roi = roi.clamp_to(&region, full_size));
        self.rois.sort_unstable_by(|a, b| b.priority.total_cmp(&a.priority));
        self.rois.truncate(MAX_ROI_COUNT);
        merge_rois(&mut self.rois, full_size);
    }

    fn get_full_size(&self) -> TensorSize {
        self.sizes[self.sizes.len() - 1]
    }

    /// Tiles are numbered row by row, and repeat.
    fn create_tile_roi(&self, index: usize) -> Roi {
        let region = ImageBox::from_rect(self.region);
        let scale = (2.0 * self.full_scale).max(MAX_TILED_SCALE);
        let size = self.get_full_size().size;
        let width = TILE_SIZE[0].min(size.width() as f32) / scale;
        let height = TILE_SIZE[1].min(size.height() as f32) / scale;
        let overlap = TILE_OVERLAP * width.min(height);
        let count_tiles =
            |total: f32, side: f32| ((total - overlap) / (side - overlap)).ceil().max(1.0) as usize;
        let (column_count, row_count) =
            (count_tiles(region.width(), width), count_tiles(region.height(), height));
        let left = region.left + (index % column_count) as f32 * (width - overlap);
        let top = region.top + (index / column_count % row_count) as f32 * (height - overlap);
        let bounds = ImageBox::from_edges([left, top, left + width, top + height]);
        Roi { bounds, scale, min_scale: scale, priority: 1.0 }
    }
}

/// Returns where an object may be without motion or a track.
fn list_candidates(
    feedback: &RoiFeedback,
    sites: &MotionSites,
    now: MonotonicTime,
) -> impl Iterator<Item = ImageBox> {
    let truncated = feedback.truncated.iter().map(|it| it.expand(0.5 * it.get_size()));
    truncated.chain(sites.get_paused_sites(now))
}
