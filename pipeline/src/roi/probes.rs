//! The ROIs around motion that no track explains.

use std::time::Duration;

use super::Roi;
use super::history::History;
use super::sites::MotionSites;
use crate::frame::FrameMetadata;
use crate::geometry::{BoxExt, ImageBox};
use crate::motion::{MotionMap, MotionRegion};
use crate::time::MonotonicTime;

const MAX_PROBE_COUNT: usize = 32;
/// The size in the tensor, in pixels, of the shorter side of a motion region.
const TENSOR_SIZE: f32 = 56.0;
/// The smallest scale, relative to the full frame's.
const MIN_RELATIVE_SCALE: f32 = 0.6;
/// The context around a region: in tensor pixels, and in region sizes.
const MARGIN: f32 = 16.0;
const RELATIVE_MARGIN: f32 = 0.15;
/// The seconds after which motion that continues is examined again.
const MIN_RETRY_INTERVAL: f32 = 0.14;
const MAX_RETRY_INTERVAL: f32 = 0.4;
/// Within those limits, the interval is this fraction of how long the motion has been undetected.
const RETRY_BACKOFF: f32 = 0.5;
/// Such a retry ranks with a track that has waited this many intervals. A first look precedes all.
const RETRY_PRIORITY: f32 = 2.0;
/// Every other retry multiplies the scale by this, since the object may exceed its motion.
const WIDE_SCALE_FACTOR: f32 = 0.55;
/// The last look at motion that has stopped multiplies the scale by this.
const FINAL_ZOOM: f32 = 1.6;
/// The mean seconds between probes of motion that is not coherent.
const NOISE_INTERVAL: f32 = 1.5;
/// Motion is persistent once it has lasted this many frames, or this long.
const PERSISTENT_FRAME_COUNT: u32 = 3;
const PERSISTENT_SECONDS: f32 = 0.25;
/// The mean seconds between probes of coherent motion that is not persistent.
const TRANSIENT_INTERVAL: f32 = 1.5;
/// The seconds by which probes may run ahead of those means, and what each block of a region adds.
const MIN_BURST: f32 = 12.0;
const BURST_PER_BLOCK: f32 = 0.1;
const MAX_BURST: f32 = 20.0;

/// Two token buckets, each as the time until which it is spent. A larger region may borrow more, so
/// noise costs a bounded amount and does not starve an object.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProbeBudget {
    noise: MonotonicTime,
    transient: MonotonicTime,
}

impl ProbeBudget {
    /// Whether `region` may be examined in the frame that has `metadata`.
    fn try_charge(&mut self, region: &MotionRegion, metadata: &FrameMetadata) -> bool {
        let (spent_until, interval) = match (region.is_coherent, is_persistent(region, metadata)) {
            (true, true) => return true,
            (true, false) => (&mut self.transient, TRANSIENT_INTERVAL),
            (false, _) => (&mut self.noise, NOISE_INTERVAL),
        };
        let burst = (MIN_BURST + BURST_PER_BLOCK * region.block_count as f32).min(MAX_BURST);
        let is_available = (*spent_until - metadata.time).as_secs_f32() < burst;
        if is_available {
            *spent_until = metadata.time.max(*spent_until) + Duration::from_secs_f32(interval);
        }
        is_available
    }
}

/// What decides whether motion in one frame is due, and at which scale.
pub struct ProbeContext<'a> {
    pub metadata: &'a FrameMetadata,
    pub full_scale: f32,
    pub history: &'a History,
    pub sites: &'a MotionSites,
}

/// Whether `region` has changed in enough frames to be an object.
pub fn is_persistent(region: &MotionRegion, metadata: &FrameMetadata) -> bool {
    let seconds = region.frame_count as f32 * metadata.interval.as_secs_f32();
    region.frame_count >= PERSISTENT_FRAME_COUNT || seconds >= PERSISTENT_SECONDS
}

/// Adds to `probes` the regions of `motion` and the `candidates` that are due.
pub fn collect_probes(
    &ProbeContext { metadata, full_scale, history, sites }: &ProbeContext,
    motion: &MotionMap,
    candidates: impl Iterator<Item = ImageBox>,
    budget: &mut ProbeBudget,
    probes: &mut Vec<Roi>,
) {
    let candidates = candidates.map(|bounds| MotionRegion {
        bounds,
        block_count: 0,
        age: Duration::ZERO,
        is_coherent: true,
        frame_count: PERSISTENT_FRAME_COUNT,
    });
    for region in motion.regions().iter().copied().chain(candidates) {
        let MotionRegion { bounds, age, .. } = region;
        // An object that has come to rest leaves no region after this frame.
        let is_expiring = region.is_coherent
            && !age.is_zero()
            && age + metadata.interval >= MotionRegion::MAX_AGE;
        let zoom = if is_expiring { FINAL_ZOOM } else { 1.0 };
        let mut scale = zoom
            * (TENSOR_SIZE / bounds.width().min(bounds.height()))
                .clamp(MIN_RELATIVE_SCALE * full_scale, full_scale.max(1.0));
        let mut priority = f32::MAX;
        let min_scale = 0.8 * WIDE_SCALE_FACTOR * scale;
        if let Some((time, last_scale)) = history.find_examination(&bounds, min_scale) {
            let was_close = last_scale > 0.75 * scale;
            let is_unchanged = metadata.time - time <= age;
            let interval = (RETRY_BACKOFF * sites.get_motion_seconds(&bounds))
                .clamp(MIN_RETRY_INTERVAL, MAX_RETRY_INTERVAL);
            let is_waiting = super::get_age(metadata, time) < interval && !is_expiring;
            if is_waiting || (is_unchanged && was_close) {
                continue;
            }
            priority = RETRY_PRIORITY;
            scale *= if was_close && scale > full_scale && !is_expiring {
                WIDE_SCALE_FACTOR
            } else {
                1.0
            };
        }
        let is_planned = |probe: &Roi| {
            bounds.compute_fraction_within(&probe.bounds) > 0.9 && probe.scale >= min_scale
        };
        if probes.len() < MAX_PROBE_COUNT
            && !probes.iter().any(is_planned)
            && budget.try_charge(&region, metadata)
        {
            let bounds = bounds.expand(MARGIN / scale + RELATIVE_MARGIN * bounds.get_size());
            probes.push(Roi { bounds, scale, min_scale, priority });
        }
    }
}
