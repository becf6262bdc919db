//! Identities, classes and drawn boxes, from simulated detections.

mod movement;
mod stationary;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::*;
use crate::frame::Colorimetry;
use crate::geometry::ImageBox;
use crate::test_scene::TestScene;

const RATES: [f32; 4] = [2.0, 5.0, 10.0, 30.0];

fn create_detection(class: usize, score: f32, [left, top, width, height]: [f32; 4]) -> Detection {
    let bounds = ImageBox { left, top, right: left + width, bottom: top + height };
    Detection { class, score, bounds }
}

fn get_time(seconds: f32) -> MonotonicTime {
    MonotonicTime(Duration::from_secs_f32(1000.0 + seconds))
}

/// Runs a tracker on gray frames, and returns the confirmed tracks after each.
fn run_tracker(
    rate: f32,
    seconds: f32,
    mut detect: impl FnMut(f32, &mut Frame) -> Vec<Detection>,
) -> Vec<Vec<Track>> {
    let mut tracker = Tracker::new(vec![0.25; 4]);
    let mut frame = Frame::new(640, 360, Colorimetry::default());
    let process_frame = |frame_index| {
        let time = frame_index as f32 / rate;
        frame.fill([120, 128, 128]);
        frame.metadata.time = get_time(time);
        let detections = detect(time, &mut frame);
        let tracks = tracker.update_from_full_frame(&frame, &detections);
        tracks.iter().filter(|track| track.is_confirmed()).cloned().collect()
    };
    (0..(seconds * rate) as usize).map(process_frame).collect()
}

impl Tracker {
    /// Applies the `detections` of all of `frame`, with no motion.
    pub(crate) fn update_from_full_frame(
        &mut self,
        frame: &Frame,
        detections: &[Detection],
    ) -> &TrackSet {
        self.update_tracks(frame, detections, &Coverage::create_complete(), &MotionMap::default())
    }
}

fn collect_ids(history: &[Vec<Track>]) -> BTreeSet<u64> {
    history.iter().flatten().filter_map(Track::id).collect()
}

fn add_jitter(mut detection: Detection, fraction: f32, random: &mut fastrand::Rng) -> Detection {
    let ImageBox { left, top, right, bottom } = &mut detection.bounds;
    let amplitude = fraction * (*right - *left).min(*bottom - *top);
    for edge in [left, top, right, bottom] {
        *edge += amplitude * (2.0 * random.f32() - 1.0);
    }
    detection
}

const PARKED_BOX: [f32; 4] = [260.0, 200.0, 140.0, 70.0];

#[test]
fn ids_are_stable_in_test_scene_with_noisy_detections() {
    let scene = TestScene::new(640, 360);
    for (rate, seed) in RATES.into_iter().flat_map(|rate| (0..3).map(move |seed| (rate, seed))) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut truths = Vec::new();
        let history = run_tracker(rate, 17.0, |time, frame| {
            scene.render_frame(Duration::from_secs_f32(time), frame);
            let mut truth = scene.get_ground_truth(Duration::from_secs_f32(time));
            truth.retain(|object| object.visible > 0.5 && random.f32() > 0.003 * rate);
            let detect = |object: &crate::test_scene::GroundTruth| {
                let exact = Detection { class: object.class, score: 0.9, bounds: object.bounds };
                (object.id, add_jitter(exact, 0.05, &mut random))
            };
            truths.push(truth.iter().map(detect).collect::<Vec<_>>());
            truths.last().unwrap().iter().map(|(_, detection)| *detection).collect()
        });
        let mut objects_by_track: BTreeMap<u64, BTreeSet<u64>> = BTreeMap::new();
        for (tracks, truth) in history.iter().zip(&truths) {
            for track in tracks {
                let object =
                    truth.iter().find(|(_, detection)| Some(detection) == track.detection());
                objects_by_track
                    .entry(track.id().unwrap())
                    .or_default()
                    .extend(object.map(|o| o.0));
            }
        }
        let objects: BTreeSet<_> = objects_by_track.values().flatten().collect();
        assert!(objects.len() >= 9);
        assert!(
            objects_by_track.values().all(|ids| ids.len() == 1),
            "{rate} {seed}: {objects_by_track:?}"
        );
        assert_eq!(objects.len(), objects_by_track.len(), "{rate} {seed}: {objects_by_track:?}");
    }
}

#[test]
fn object_entering_where_another_left_gets_new_id() {
    for rate in RATES {
        let history = run_tracker(rate, 5.0, |time, _| {
            let (right, lane) = if time < 2.5 {
                (230.0 - 100.0 * time, 200.0)
            } else {
                (100.0 * time - 230.0, 235.0)
            };
            let left = (right - 120.0).max(0.0);
            Vec::from_iter(
                (right > 25.0).then(|| create_detection(1, 0.9, [left, lane, right - left, 46.0])),
            )
        });
        assert_eq!(collect_ids(&history).len(), 2, "at {rate}");
    }
}

#[test]
fn box_is_removed_when_object_leaves_frame() {
    let (mut tracker, mut boxes) = (Tracker::new(vec![0.25]), Vec::new());
    let mut frame = Frame::new(640, 360, Colorimetry::default());
    for time in (0..90).map(|frame_index| frame_index as f32 / 30.0) {
        let left = 400.0 + 100.0 * time;
        let car = create_detection(0, 0.9, [left, 200.0, (640.0 - left).min(120.0), 46.0]);
        frame.metadata.time = get_time(time);
        tracker.update_from_full_frame(&frame, (time < 2.0).then_some(car).as_slice());
        tracker.predict_boxes(get_time(time), &mut boxes);
        assert!(
            if time < 2.0 { boxes.len() == 1 } else { time < 2.25 || boxes.is_empty() },
            "{time}"
        );
    }
}

#[test]
fn duplicate_between_overlapping_objects_starts_no_track() {
    let history = run_tracker(30.0, 2.0, |time, _| {
        let lanes: &[f32] = if time < 1.0 { &[200.0, 232.0] } else { &[200.0, 232.0, 216.0] };
        lanes
            .iter()
            .map(|&lane| create_detection(1, 0.9, [100.0 * time, lane, 120.0, 46.0]))
            .collect()
    });
    assert_eq!(collect_ids(&history).len(), 2);
}

#[test]
fn fast_object_without_box_overlap_keeps_id() {
    let history = run_tracker(2.0, 3.0, |time, _| {
        vec![create_detection(1, 0.8, [time * 220.0, 100.0, 90.0, 45.0])]
    });
    assert_eq!(collect_ids(&history).len(), 1);
    assert!(history[1..].iter().all(|tracks| tracks[0].detection().is_some()));
}

#[test]
fn object_that_stops_or_starts_during_a_gap_keeps_id() {
    let paths: [fn(f32) -> f32; _] =
        [|time| 200.0 * time.min(1.1), |time| 200.0 * (time.min(0.2) + (time - 1.7).max(0.0))];
    for (index, get_left) in paths.into_iter().enumerate() {
        let mut tracker = Tracker::new(vec![0.25]);
        let mut frame = Frame::new(640, 360, Colorimetry::default());
        let gap = if index == 0 { 11..25 } else { 18..24 };
        let mut ids = BTreeSet::new();
        for time in (0..30).filter(|it| !gap.contains(it)).map(|it| it as f32 / 10.0) {
            frame.metadata.time = get_time(time);
            let detection = create_detection(0, 0.9, [50.0 + get_left(time), 100.0, 50.0, 130.0]);
            let tracks = tracker.update_from_full_frame(&frame, &[detection]);
            ids.extend(tracks.iter().filter_map(Track::id));
        }
        assert_eq!(ids.len(), 1, "path {index}");
    }
}

#[test]
fn single_frame_and_low_score_detections_are_never_confirmed() {
    for rate in RATES {
        let history = run_tracker(rate, 10.0, |time, _| {
            let false_positive = ((time * rate).round() % (2.0 * rate) == 0.0)
                .then(|| create_detection(0, 0.95, PARKED_BOX));
            false_positive
                .into_iter()
                .chain([create_detection(0, 0.2, [0.0, 0.0, 50.0, 50.0])])
                .collect()
        });
        assert_eq!(collect_ids(&history), BTreeSet::new(), "at {rate}");
    }
}

#[test]
fn track_class_is_majority_vote() {
    let history = run_tracker(10.0, 6.0, |time, _| {
        let is_misclassified = time == 0.0 || (2.0..3.0).contains(&time) || time > 5.5;
        let (class, score) = if is_misclassified { (2, 0.9) } else { (1, 0.6) };
        vec![create_detection(class, score, [time * 40.0, 100.0, 140.0, 70.0])]
    });
    assert_eq!(collect_ids(&history).len(), 1);
    assert!(history[2..].iter().all(|tracks| tracks[0].class() == 1));
}

#[test]
fn related_classes_with_different_boxes_share_one_track() {
    let mut tracker = Tracker::new(vec![0.25; 2]).with_groups([Some("vehicle"); 2]);
    let mut frame = Frame::new(640, 360, Colorimetry::default());
    for index in 0..20 {
        frame.metadata.time = get_time(index as f32 / 2.0);
        let class = usize::from(index % 3 > 0);
        let edges = [20.0 + 25.0 * index as f32, 100.0, 50.0 + 25.0 * class as f32, 40.0];
        tracker.update_from_full_frame(&frame, &[create_detection(class, 0.7, edges)]);
    }
    assert_eq!(
        Vec::from_iter(tracker.tracks.iter().map(|it| (it.id(), it.class()))),
        [(Some(1), 1)]
    );
}

#[test]
fn low_score_track_is_drawn_only_after_some_seconds() {
    let history = run_tracker(10.0, 4.0, |_, _| vec![create_detection(0, 0.3, PARKED_BOX)]);
    assert!(!history[25][0].is_drawable() && history[35][0].is_drawable());
}

#[test]
fn boxes_are_smoothed_and_extrapolated() {
    let mut random = fastrand::Rng::with_seed(3);
    let truth = |time: f32| create_detection(0, 0.9, [20.0 + 100.0 * time, 50.0, 60.0, 150.0]);
    let (mut tracker, mut boxes) = (Tracker::new(vec![0.25]), Vec::new());
    let mut frame = Frame::new(640, 360, Colorimetry::default());
    let (mut raw_error, mut filtered_error) = (0.0, 0.0);
    for time in (0..150).map(|frame_index| frame_index as f32 / 30.0) {
        let detection = add_jitter(truth(time), 0.08, &mut random);
        frame.metadata.time = get_time(time);
        tracker.update_from_full_frame(&frame, &[detection]);
        tracker.predict_boxes(get_time(time), &mut boxes);
        raw_error += (detection.bounds.left - truth(time).bounds.left).abs();
        filtered_error += (boxes[0].bounds.left - truth(time).bounds.left).abs();
    }
    assert!(filtered_error < 0.7 * raw_error, "{filtered_error} against {raw_error}");
    tracker.predict_boxes(get_time(5.4), &mut boxes);
    assert!(boxes[0].bounds.compute_iou(&truth(5.4).bounds) > 0.7, "{boxes:?}");
}

#[test]
fn ids_survive_resolution_change() {
    let history = run_tracker(10.0, 4.0, |time, frame| {
        let scale = if time < 2.0 { 1 } else { 2 };
        frame.reshape(640 * scale, 360 * scale, Colorimetry::default());
        vec![create_detection(1, 0.8, PARKED_BOX.map(|pixels| pixels * scale as f32))]
    });
    assert_eq!(collect_ids(&history).len(), 1);
}

#[test]
fn three_hundred_objects_keep_their_ids() {
    let get_box = |index: usize, time: f32| {
        let (column, row) = ((index % 25) as f32, (index / 25) as f32);
        [column * 22.0 + 20.0 * time, row * 28.0 + 3.0 * (time + column).sin(), 16.0, 20.0]
    };
    let history = run_tracker(30.0, 3.0, |time, _| {
        (0..300).map(|i| create_detection(0, 0.8, get_box(i, time))).collect()
    });
    assert_eq!((collect_ids(&history).len(), history.last().unwrap().len()), (300, 300));
}

#[test]
fn random_detections_give_bounded_track_count_and_boxes_inside_frame() {
    let mut random = fastrand::Rng::with_seed(4);
    let (mut tracker, mut boxes) = (Tracker::new(vec![0.25; 4]), Vec::new());
    let (mut frame, mut time) = (Frame::new(640, 360, Colorimetry::default()), 0.0);
    for _ in 0..300 {
        time += [0.0, 0.001, 0.03, 0.03, 0.5, 20.0][random.usize(..6)];
        let count = random.usize(0..=300);
        let noise = |_| {
            let [x, y, width, height] = [640, 360, 90, 90].map(|max| random.u16(..max) as f32);
            create_detection(
                random.usize(..4),
                random.f32(),
                [x, y, width.min(640.0 - x), height.min(360.0 - y)],
            )
        };
        frame.metadata.time = get_time(time);
        tracker.update_from_full_frame(&frame, &Vec::from_iter((0..count).map(noise)));
        tracker.predict_boxes(get_time(time + 0.1), &mut boxes);
        assert!(tracker.tracks.len() <= MAX_TRACKS);
        for ImageBox { left, top, right, bottom } in boxes.iter().map(|it| it.bounds) {
            assert!(0.0 <= left && left < right && right <= 640.0);
            assert!(0.0 <= top && top < bottom && bottom <= 360.0);
        }
    }
}

#[test]
fn visible_boxes_never_score_below_threshold() {
    let (mut tracker, mut boxes) = (Tracker::new(vec![0.6]), Vec::new());
    let mut frame = Frame::new(640, 360, Colorimetry::default());
    for index in 0..60 {
        let time = index as f32 / 10.0;
        // The score alternates around the threshold for 3 s, and then stays below it.
        let score = if index == 0 {
            0.7
        } else if index < 30 && index % 2 == 0 {
            0.62
        } else {
            0.5
        };
        frame.metadata.time = get_time(time);
        tracker.update_from_full_frame(&frame, &[create_detection(0, score, PARKED_BOX)]);
        tracker.predict_boxes(get_time(time), &mut boxes);
        assert!(boxes.iter().all(|it| it.score >= 0.6), "{boxes:?}");
        assert!(if index < 30 { boxes.len() == 1 } else { index < 35 || boxes.is_empty() });
    }
    assert_eq!(Vec::from_iter(tracker.tracks.iter().map(Track::id)), [Some(1)]);
}
