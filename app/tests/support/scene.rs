//! Images and videos of the test scene, and assertions against its ground truth.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use pisight_pipeline::frame::{Frame, RgbImage};
use pisight_pipeline::geometry::ImageBox;
use pisight_pipeline::test_scene::{GroundTruth, NAMES, TestScene};
use serde_json::Value;

use super::{
    ChildProcess, KERNEL_OPTIONS, create_ffmpeg_command, create_pisight_command,
    get_scene_model_path, parse_json_lines, run_expecting_success, wait_until,
};

pub const WIDTH: usize = 640;
pub const HEIGHT: usize = 360;
pub const FPS: u32 = 10;

/// The time with the most objects, all fully visible, and its ground truth: the busy frame.
pub fn get_busy_time() -> (Duration, Vec<GroundTruth>) {
    let scene = TestScene::new(WIDTH, HEIGHT);
    let times = (0..200).map(|step| Duration::from_millis(100 * step));
    let ground_truths = times.map(|time| (time, scene.get_ground_truth(time)));
    let unoccluded = ground_truths
        .filter(|(_, ground_truth)| ground_truth.iter().all(|object| object.visible > 0.99));
    unoccluded
        .max_by_key(|(_, ground_truth)| ground_truth.len())
        .filter(|(_, ground_truth)| ground_truth.len() > 2)
        .unwrap()
}

pub fn render_frame_at(time: Duration) -> Frame {
    let mut frame = Frame::default();
    TestScene::new(WIDTH, HEIGHT).render_frame(time, &mut frame);
    frame
}

pub fn render_busy_image() -> RgbImage {
    render_frame_at(get_busy_time().0).to_rgb()
}

/// Encodes `frame_count` frames, starting at the busy frame, with ffmpeg's output `options`.
pub fn write_video(path: &Path, frame_count: u32, options: &str) {
    let (scene, start, mut frame) =
        (TestScene::new(WIDTH, HEIGHT), get_busy_time().0, Frame::default());
    let raw_file = tempfile::NamedTempFile::new().unwrap();
    let mut bytes = Vec::new();
    for index in 0..frame_count {
        scene.render_frame(start + Duration::from_secs(1) * index / FPS, &mut frame);
        frame.planes().into_iter().flat_map(|plane| plane.rows()).for_each(|row| bytes.extend(row));
    }
    std::fs::write(&raw_file, bytes).unwrap();
    let input =
        format!("-f rawvideo -pix_fmt yuv420p -colorspace bt709 -s {WIDTH}x{HEIGHT} -r {FPS} -i");
    let mut command = create_ffmpeg_command();
    command.args(input.split(' ')).arg(raw_file.path()).args(options.split_whitespace());
    run_expecting_success(command.args(["-preset", "ultrafast"]).arg(path));
}

/// `pisight COMMAND` with the scene's detector.
pub fn create_scene_command(command: &str) -> Command {
    let mut pisight = create_pisight_command();
    pisight.args([command, "--threads", "1", "--model"]).arg(get_scene_model_path());
    pisight.args(KERNEL_OPTIONS);
    pisight
}

pub fn parse_box(detection: &Value) -> ImageBox {
    let [left, top, right, bottom] = serde_json::from_value(detection["box"].clone()).unwrap();
    ImageBox { left, top, right, bottom }
}

pub fn is_match(detection: &Value, object: &GroundTruth) -> bool {
    detection["label"] == NAMES[object.class]
        && parse_box(detection).compute_iou(&object.bounds) > 0.6
}

/// Requires a line of `detect --json` to hold the busy frame's objects and no others.
#[track_caller]
pub fn assert_busy_frame_detections(line: &Value) {
    let (ground_truth, detections) = (get_busy_time().1, line["detections"].as_array().unwrap());
    assert_eq!((&line["width"], &line["height"]), (&WIDTH.into(), &HEIGHT.into()), "{line}");
    assert!(
        ground_truth.iter().all(|object| detections.iter().any(|it| is_match(it, object))),
        "{line}"
    );
    assert_eq!(detections.len(), ground_truth.len(), "{line}");
}

/// The mean absolute difference between the samples of two images.
pub fn compute_difference(first: &RgbImage, second: &RgbImage) -> f64 {
    assert_eq!(first.dimensions(), second.dimensions());
    let sum: u64 = first.iter().zip(second.iter()).map(|(a, b)| u64::from(a.abs_diff(*b))).sum();
    sum as f64 / first.len() as f64
}

/// Fails unless `actual` is the busy frame with an outline on every object, and none elsewhere.
pub fn check_outlines(actual: &RgbImage) -> anyhow::Result<()> {
    let (original, ground_truth) = (render_busy_image(), get_busy_time().1);
    let is_drawn = |x: u32, y: u32| {
        let (actual, original) = (actual[(x, y)].0, original[(x, y)].0);
        actual.iter().zip(original).map(|(a, b)| u32::from(a.abs_diff(b))).sum::<u32>() > 100
    };
    for object in &ground_truth {
        let [left, top, right, bottom] = object.bounds.edges().map(|edge| edge as u32);
        for edge in [left, right] {
            let columns = || edge.saturating_sub(6)..(edge + 6).min(WIDTH as u32);
            let drawn_count = (top..bottom).filter(|&y| columns().any(|x| is_drawn(x, y))).count();
            ensure!(drawn_count as u32 * 10 >= (bottom - top) * 7, "no outline on {object:?}");
        }
    }
    let is_near_object = |x: f32, y: f32| {
        let mut boxes = ground_truth.iter().map(|object| object.bounds);
        boxes.any(|b| {
            x > b.left - 90.0 && x < b.right + 90.0 && y > b.top - 30.0 && y < b.bottom + 30.0
        })
    };
    let stray_pixels = actual
        .enumerate_pixels()
        .filter(|&(x, y, _)| is_drawn(x, y) && !is_near_object(x as f32, y as f32));
    ensure!(stray_pixels.count() < WIDTH * HEIGHT / 200, "the image differs away from the objects");
    Ok(())
}

/// Waits until `run --json` has printed a line with each object of the busy frame, and returns it.
pub fn wait_for_busy_frame(run: &ChildProcess) -> Value {
    let ground_truth = get_busy_time().1;
    wait_until("a frame with every object", || {
        parse_json_lines(&run.stdout()).into_iter().find(|line| {
            let boxes = line["detections"].as_array().unwrap();
            ground_truth.iter().all(|object| boxes.iter().any(|it| is_match(it, object)))
        })
    })
}

/// The sorted, unique labels in the first line that `detect --json` prints.
#[track_caller]
pub fn get_labels(command: &mut Command) -> Vec<String> {
    let line = parse_json_lines(&run_expecting_success(command)).remove(0);
    let detections = line["detections"].as_array().unwrap().iter();
    let labels: BTreeSet<_> =
        detections.map(|detection| detection["label"].as_str().unwrap().to_owned()).collect();
    labels.into_iter().collect()
}
