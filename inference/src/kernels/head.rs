//! The head: selects the class logits above the threshold, and decodes box channels to distances.

use std::sync::Mutex;

use super::vector::MAX_LANES;
use super::{Backend, Job, Vector};
use crate::graph::Postprocess;
use crate::program::{MARGIN, get_padded_width, get_pixels_per_mask_bit};
use crate::sync::lock;
use crate::top_k::{Candidate, TopK};

/// The selection criteria of [`select_candidates`], and its output.
#[derive(Clone, Copy)]
pub struct CandidateSink<'a> {
    /// The minimum logit of a candidate.
    pub threshold: f32,
    /// The class count, excluding padding channels.
    pub classes: usize,
    /// Whether an anchor reports all its passing classes, or its best.
    pub postprocess: Postprocess,
    /// Absent if this row only repeats another task's.
    pub candidates: Option<&'a Mutex<TopK>>,
}

/// Sets the mask bits of the anchors that pass, and reports their classes if `level` is given.
///
/// # Safety
/// As [`run`](super::run).
#[inline(always)]
pub unsafe fn select_candidates<B: Backend>(job: &Job, level: Option<usize>) {
    let CandidateSink { threshold, classes, postprocess, candidates } = job.candidate_sink;
    let logits = job.inputs[0].cast::<B::Vector>().wrapping_add(MARGIN);
    let (lanes, stride) = (B::Vector::LANES, get_padded_width(job.width));
    let blocks = job.layer.inputs[0].blocks.len();
    let mut mask = 0_u64;
    // SAFETY: the input is a wide row of these blocks, and the output is a mask.
    unsafe {
        // Rounding is monotonic, so no logit at or above the threshold can fail this first test.
        let rounded = B::Vector::zero().splat(threshold);
        for x in job.columns.clone() {
            let mut maximum = *logits.add(x);
            for block in 1..blocks {
                maximum = maximum.max(*logits.add(block * stride + x));
            }
            if !maximum.any_at_least(rounded) {
                continue;
            }
            mask |= 1 << (x / get_pixels_per_mask_bit(job.width));
            let Some(level) = level else { continue };
            let Some(mut top_k) = candidates.map(lock) else { continue };
            let mut best: Option<Candidate> = None;
            for block in 0..blocks {
                let values = (*logits.add(block * stride + x)).lanes();
                for (class, &logit) in (block * lanes..classes).zip(&values[..lanes]) {
                    let candidate = Candidate::new(logit, level, job.row, x, class);
                    match postprocess {
                        Postprocess::TopK if logit >= threshold => top_k.push_candidate(candidate),
                        Postprocess::Nms if best.is_none_or(|best| logit > best.logit) => {
                            best = Some(candidate);
                        }
                        _ => {}
                    }
                }
            }
            best.into_iter()
                .filter(|best| best.logit >= threshold)
                .for_each(|best| top_k.push_candidate(best));
        }
        *job.output.cast::<u64>() |= mask;
    }
}

/// # Safety
/// As [`run`](super::run).
#[inline(always)]
pub unsafe fn decode_distances<B: Backend>(job: &Job, bins: usize) {
    let (channels, lanes) = (job.inputs[0].cast::<B::Vector>(), B::Vector::LANES);
    let mut logits = [0.0; 4 * crate::limits::MAX_BINS + MAX_LANES];
    for x in job.columns.clone() {
        for block in 0..job.layer.inputs[0].blocks.len() {
            // SAFETY: the input is a wide row of these blocks.
            let values =
                unsafe { *channels.add(block * get_padded_width(job.width) + MARGIN + x) }.lanes();
            logits[block * lanes..][..lanes].copy_from_slice(&values[..lanes]);
        }
        let sides = [0, 1, 2, 3].map(|side| decode_distance(&logits[side * bins..][..bins]));
        // SAFETY: the output is a row of distances.
        unsafe { job.output.cast::<[f32; 4]>().add(x).write(sides) };
    }
}

/// One channel is the distance itself; more are the logits of its distribution.
fn decode_distance(channels: &[f32]) -> f32 {
    if let &[distance] = channels {
        return distance;
    }
    let maximum = channels.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let weights = channels.iter().map(|logit| (logit - maximum).exp()).enumerate();
    let (moment, total) = weights.fold((0.0, 0.0), |(moment, total), (bin, weight)| {
        (moment + bin as f32 * weight, total + weight)
    });
    moment / total
}
