use pisight_inference::{InputSizeSpec, InputTensor, reference};

use super::*;
use pisight_inference::Resampler;

fn sample_times(count: u32) -> impl Iterator<Item = Duration> {
    (0..count).map(move |index| TestScene::PERIOD * index / count)
}

#[test]
fn ground_truth_boxes_contain_all_foreground_pixels() {
    let (scene, mut frame) = (TestScene::new(641, 361), Frame::default());
    for time in sample_times(20) {
        scene.render_frame(time, &mut frame);
        let truth = scene.get_ground_truth(time);
        let mut changed = vec![0.0; truth.len()];
        let rows = frame.planes()[0].rows().zip(scene.background_frame.planes()[0].rows());
        for (y, (row, background_row)) in rows.enumerate() {
            for x in (0..row.len()).filter(|&x| row[x] != background_row[x]) {
                let (left, top) = (x as f32, y as f32);
                let pixel = ImageBox { left, top, right: left + 1.0, bottom: top + 1.0 };
                let object_index =
                    truth.iter().rposition(|o| o.bounds.compute_intersection(&pixel) > 0.0);
                changed[object_index.unwrap_or_else(|| panic!("{x}, {y} at {time:?}"))] += 1.0;
            }
        }
        for (object, changed) in truth.iter().zip(changed).filter(|(o, _)| o.visible > 0.99) {
            assert!(changed > 0.3 * object.bounds.area(), "{object:?} at {time:?}");
        }
    }
}

#[test]
fn trajectories_repeat_with_new_ids() {
    let scene = TestScene::new(320, 180);
    let time = Duration::from_secs(2);
    let (first, later) = (
        scene.get_ground_truth(time),
        scene.get_ground_truth(time + TestScene::PERIOD * 1_000_000),
    );
    assert_eq!(first.len(), 5);
    for (first, later) in first.iter().zip(&later) {
        assert!(first.bounds.compute_iou(&later.bounds) > 0.999 && first.id != later.id);
    }
}

#[test]
fn detections_match_ground_truth() {
    let model = load_model();
    assert_eq!(model.names, NAMES);
    assert!(include_bytes!("detector.onnx").len() <= 500_000);
    let (mut frame, mut resampler) = (Frame::default(), Resampler::default());
    for (width, height) in [(1280, 720), (640, 480)] {
        let scene = TestScene::new(width, height);
        let size = InputSizeSpec::LongSideOf(model.export_size).resolve_size(width, height);
        let mut tensor = InputTensor::new(size);
        for time in sample_times(47) {
            scene.render_frame(time, &mut frame);
            let transform = resampler.letterbox_into(frame.view(), &mut tensor);
            let detections = reference::detect_objects(&model.graph, &tensor, 0.25);
            let truth = scene.get_ground_truth(time);
            let compute_match_iou =
                |object: &GroundTruth, detection: &pisight_inference::Detection| {
                    let iou = object.bounds.compute_iou(&transform.map_to_image(detection.bounds));
                    if object.class == detection.class { iou } else { 0.0 }
                };
            for object in truth.iter().filter(|object| object.visible > 0.7) {
                let matches = detections
                    .iter()
                    .filter(|detection| compute_match_iou(object, detection) > 0.7);
                assert_eq!(matches.count(), 1, "{object:?} at {time:?} among {detections:?}");
            }
            for detection in &detections {
                assert!(
                    truth.iter().any(|o| compute_match_iou(o, detection) > 0.4),
                    "{detection:?} at {time:?}"
                );
            }
        }
    }
}
