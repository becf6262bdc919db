//! Compares a freshly calibrated model in int8 with the same model in half precision.

use anyhow::{Result, ensure};
use pisight_inference::{Detection, InputTensor, Model, Precision, Session};

use crate::commands::latency_samples::LatencySamples;
use crate::config::ModelConfig;
use crate::model_loader::compile_model;
use crate::system::progress;

/// A detection with at least this score needs a match in the other precision.
const MIN_CONFIDENT_SCORE: f32 = 0.4;
const MAX_SCORE_DIFFERENCE: f32 = 0.1;
const MIN_IOU: f32 = 0.85;
/// From this many comparisons, a match rate below 50% is significant.
const MIN_COMPARISON_COUNT: usize = 10;
/// With fewer comparisons, one mismatch changes the match rate by more than three points.
const MIN_RELIABLE_COUNT: usize = 30;
/// A good calibration reaches about 90%, and a small sample of it at least this.
const MIN_GOOD_PERCENT: usize = 80;

/// Returns the match rate and the latencies, as lines for the user.
pub fn compare_precisions(
    model: &Model,
    config: &ModelConfig,
    frames: &[&InputTensor],
) -> Result<String> {
    let bar = progress::create_progress_bar("Comparing", 2 * frames.len() as u64);
    let run_with_precision = |precision| -> Result<_> {
        let config = ModelConfig { precision: Some(precision), ..config.clone() };
        let loaded = compile_model(model, &config)?;
        let mut session = Session::new(loaded.compiled, loaded.thread_pool, &[])?;
        let mut detections = Vec::new();
        let latencies = LatencySamples::measure_calls(frames.len(), || {
            let min_score = MIN_CONFIDENT_SCORE - MAX_SCORE_DIFFERENCE;
            detections.push(session.run_inference(frames[detections.len()], min_score)?.to_vec());
            bar.inc(1);
            Ok(())
        })?;
        Ok((detections, latencies.get_percentile_ms(50)))
    };
    let (half, half_ms) = run_with_precision(Precision::Half)?;
    let (int8, int8_ms) = run_with_precision(Precision::Int8)?;

    let frame_pairs = half.iter().zip(&int8).chain(int8.iter().zip(&half));
    let matches: Vec<bool> = frame_pairs
        .flat_map(|(detections, counterparts)| {
            let confident =
                detections.iter().filter(|detection| detection.score >= MIN_CONFIDENT_SCORE);
            confident.map(|detection| counterparts.iter().any(|other| is_match(detection, other)))
        })
        .collect();
    let (match_count, total_count) =
        (matches.iter().filter(|&&has_match| has_match).count(), matches.len());
    ensure!(
        total_count < MIN_COMPARISON_COUNT || 2 * match_count >= total_count,
        "int8 agrees with half on only {match_count} of {total_count} detections, so nothing was written; calibrate on more varied frames, or use half precision"
    );
    let agreement = match total_count {
        0 => "neither int8 nor half finds an object, so there is nothing to compare".into(),
        _ => format!(
            "int8 agrees with half on {}% of detections ({match_count} of {total_count})",
            100 * match_count / total_count
        ),
    };
    if total_count < MIN_RELIABLE_COUNT {
        tracing::warn!(
            "the comparison rests on only {total_count} detections; to check int8, calibrate on frames that contain more objects"
        );
    } else if 100 * match_count < MIN_GOOD_PERCENT * total_count {
        tracing::warn!(
            "int8 agrees poorly with half; calibrate on more varied frames, or use half precision"
        );
    }
    Ok(format!(
        "On {} other frames, {agreement}.\nA frame takes {half_ms:.1} ms in half, and {int8_ms:.1} ms in int8.\n",
        frames.len()
    ))
}

fn is_match(detection: &Detection, other: &Detection) -> bool {
    detection.class == other.class
        && (detection.score - other.score).abs() <= MAX_SCORE_DIFFERENCE
        && detection.bounds.compute_iou(&other.bounds) >= MIN_IOU
}
