//! Rejects a calibration set that is too small or too uniform to be representative.

use anyhow::{Result, ensure};
use pisight_inference::{InputTensor, ModelBox};

use super::samples::Sample;

const MIN_FRAME_COUNT: usize = 20;
/// The synthetic images supply the variety, so only a scene in which nothing happens is rejected.
const MIN_DISTINCT_FRAME_COUNT: usize = 3;
/// In pixels. Each averages enough source pixels to suppress sensor noise.
const THUMBNAIL_SIDE: usize = 32;
/// A pixel has changed if its brightness, from 0 to 1, differs by more than this.
const BRIGHTNESS_THRESHOLD: f32 = 0.04;
/// A distant person covers this many thumbnail pixels.
const MIN_CHANGED_PIXEL_COUNT: usize = 4;

type Thumbnail = [f32; THUMBNAIL_SIDE * THUMBNAIL_SIDE];

/// Returns the tensors that are not blank. Fails if too few remain, or too few are distinct.
pub fn validate_samples(samples: Vec<Sample>) -> Result<Vec<InputTensor>> {
    let frame_count = samples.len();
    ensure!(
        frame_count >= MIN_FRAME_COUNT,
        "too few frames to calibrate on: {frame_count}, and {MIN_FRAME_COUNT} are needed; give more images, a longer video or a longer --watch"
    );
    let with_thumbnails =
        samples.into_iter().map(|sample| (create_thumbnail(&sample), sample.tensor));
    let (thumbnails, tensors): (Vec<_>, Vec<_>) =
        with_thumbnails.filter(|(it, _)| !is_blank(it)).unzip();
    ensure!(
        tensors.len() >= MIN_FRAME_COUNT,
        "{} of the {frame_count} frames are blank, which is too uniform to calibrate on; check the lens cap and the light",
        frame_count - tensors.len()
    );
    let mut distinct: Vec<&Thumbnail> = Vec::new();
    for thumbnail in &thumbnails {
        if distinct.iter().all(|other| is_different(thumbnail, other)) {
            distinct.push(thumbnail);
        }
    }
    ensure!(
        distinct.len() >= MIN_DISTINCT_FRAME_COUNT,
        "the frames are too uniform to calibrate on: they show {} different views, and {MIN_DISTINCT_FRAME_COUNT} are needed; walk through the scene, or use images from several times of day",
        distinct.len()
    );
    Ok(tensors)
}

fn create_thumbnail(Sample { tensor, content }: &Sample) -> Thumbnail {
    let &ModelBox { left, top, right, bottom } = content;
    let get_source_range = |start: f32, end: f32, index: usize| {
        let get_edge =
            |index: usize| (start + (end - start) * index as f32 / THUMBNAIL_SIDE as f32) as usize;
        get_edge(index)..get_edge(index + 1)
    };
    let rows = tensor.values().chunks_exact(tensor.size().width() * InputTensor::CHANNELS);
    std::array::from_fn(|pixel_index| {
        let x_range = get_source_range(left, right, pixel_index % THUMBNAIL_SIDE);
        let y_range = get_source_range(top, bottom, pixel_index / THUMBNAIL_SIDE);
        let values = rows.clone().take(y_range.end).skip(y_range.start).flat_map(|row| {
            let (pixels, _) = row.as_chunks::<{ InputTensor::CHANNELS }>();
            pixels.iter().take(x_range.end).skip(x_range.start).flatten()
        });
        values.map(|value| value.to_f32()).sum::<f32>()
            / (x_range.len() * y_range.len() * InputTensor::CHANNELS).max(1) as f32
    })
}

fn is_blank(thumbnail: &Thumbnail) -> bool {
    let mean = thumbnail.iter().sum::<f32>() / thumbnail.len() as f32;
    !is_different(thumbnail, &[mean; THUMBNAIL_SIDE * THUMBNAIL_SIDE])
}

fn is_different(thumbnail: &Thumbnail, other: &Thumbnail) -> bool {
    thumbnail.iter().zip(other).filter(|&(a, b)| (a - b).abs() > BRIGHTNESS_THRESHOLD).count()
        >= MIN_CHANGED_PIXEL_COUNT
}
