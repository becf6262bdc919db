//! Detections compared with the test scene's ground truth.

use std::time::Duration;

use pisight_pipeline::test_scene::{NAMES, TestScene};
use serde_json::Value;

use crate::scene;
use crate::scene::{FPS, HEIGHT, WIDTH, create_scene_command, is_match};
use crate::support::{parse_json_lines, run_expecting_success};

fn get_detections(line: &Value) -> &[Value] {
    line["detections"].as_array().unwrap()
}

#[test]
fn each_video_frame_has_its_timestamp_and_detections() {
    let directory = tempfile::tempdir().unwrap();
    let video = directory.path().join("scene.mp4");
    scene::write_video(&video, 100, "-crf 18 -bf 2");
    let lines = parse_json_lines(&run_expecting_success(
        create_scene_command("detect").arg("--json").arg(video),
    ));
    assert_eq!(lines.len(), 100);

    let (scene, start) = (TestScene::new(WIDTH, HEIGHT), scene::get_busy_time().0);
    let mut matches = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        let time = Duration::from_secs(1) * index as u32 / FPS;
        assert_eq!(line["frame"], index);
        assert!((line["time"].as_f64().unwrap() - time.as_secs_f64()).abs() < 1e-3, "{line}");
        let visible_objects =
            scene.get_ground_truth(start + time).into_iter().filter(|object| object.visible > 0.9);
        matches.extend(visible_objects.map(|object| {
            get_detections(line).iter().any(|detection| is_match(detection, &object))
        }));
    }
    let match_count = matches.iter().filter(|&&is_match| is_match).count();
    assert!(
        matches.len() > 200 && match_count * 100 >= matches.len() * 95,
        "{match_count}/{}",
        matches.len()
    );
}

/// A duplicate or false box is one that remains after each object has taken one box of its class.
#[test]
fn tracking_in_rois_rarely_gives_duplicate_boxes() {
    let directory = tempfile::tempdir().unwrap();
    let video = directory.path().join("scene.mp4");
    let frame_count = 2 * TestScene::PERIOD.as_secs() as u32 * FPS;
    scene::write_video(&video, frame_count, "-crf 18");
    let (scene, start) = (TestScene::new(WIDTH, HEIGHT), scene::get_busy_time().0);
    let lines = parse_json_lines(&run_expecting_success(
        create_scene_command("detect").args(["--json", "--track"]).arg(&video),
    ));
    assert_eq!(lines.len(), frame_count as usize);
    let mut surplus_boxes = Vec::new();
    for (index, line) in (0..).zip(&lines) {
        let mut objects = scene.get_ground_truth(start + Duration::from_secs(1) * index / FPS);
        for detection in get_detections(line) {
            let bounds = scene::parse_box(detection);
            let mut overlapped_objects = objects.extract_if(.., |object| {
                detection["label"] == NAMES[object.class]
                    && bounds.compute_iou(&object.bounds) > 0.3
            });
            if overlapped_objects.next().is_none() {
                surplus_boxes.push(format!("frame {index}: {detection}"));
            }
        }
    }
    assert!(surplus_boxes.len() * 100 <= lines.len(), "{surplus_boxes:#?}");
}

#[test]
fn crop_detects_objects_too_small_for_the_full_frame() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("wide.png");
    let mut image = image::RgbImage::from_pixel(5120, 2880, image::Rgb([114; 3]));
    image::imageops::replace(&mut image, &scene::render_busy_image(), 1280, 720);
    image.save(&path).unwrap();
    let match_objects = |options: &[&str]| {
        let line = parse_json_lines(&run_expecting_success(
            create_scene_command("detect").arg("--json").args(options).arg(&path),
        ));
        let translated_objects = scene::get_busy_time().1.into_iter().map(|mut object| {
            let bounds = &mut object.bounds;
            (bounds.left, bounds.right, bounds.top, bounds.bottom) = (
                bounds.left + 1280.0,
                bounds.right + 1280.0,
                bounds.top + 720.0,
                bounds.bottom + 720.0,
            );
            object
        });
        translated_objects
            .map(|object| {
                get_detections(&line[0]).iter().any(|detection| is_match(detection, &object))
            })
            .collect::<Vec<_>>()
    };
    assert!(match_objects(&[]).contains(&false));
    assert!(!match_objects(&["--crop", "1280,720,640,360"]).contains(&false));
    assert!(!match_objects(&["--crop", "0.25,0.25,0.125,0.125"]).contains(&false));
}
