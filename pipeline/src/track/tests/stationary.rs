//! When the track of a stationary object persists, and when it expires.

use super::*;

/// Draws a pattern in `PARKED_BOX` for the luma template.
fn draw_car(frame: &mut Frame, brightness: u8) {
    let [mut luma, ..] = frame.planes_mut();
    (200..230).for_each(|y| luma.row_mut(y)[280..380].fill(brightness));
}

#[test]
fn stationary_track_survives_low_scores_misses_and_darkness() {
    for rate in [1.0, 10.0] {
        let history = run_tracker(rate, 500.0, |time, frame| {
            match time as u32 {
                200..450 => frame.fill([18, 128, 128]),
                second => draw_car(frame, if second < 40 { 220 } else { 160 }),
            }
            match time as u32 {
                5..20 => vec![create_detection(1, 0.12, PARKED_BOX)],
                30..90 | 200..450 => vec![],
                _ => vec![create_detection(1, 0.7, PARKED_BOX)],
            }
        });
        assert_eq!(collect_ids(&history).len(), 1, "at {rate}");
    }
}

#[test]
fn brief_detection_of_the_background_expires() {
    let history = run_tracker(2.0, 45.0, |time, frame| {
        draw_car(frame, 200);
        Vec::from_iter((time < 2.0).then(|| create_detection(0, 0.6, PARKED_BOX)))
    });
    assert_eq!([history[50].len(), history[89].len()], [1, 0]);
}

#[test]
fn new_mask_removes_a_stationary_track() {
    let regions = RegionHandle::default();
    let mut tracker = Tracker::new(vec![0.25]).with_masks(regions.clone());
    let mut frame = Frame::new(640, 360, Colorimetry::default());
    draw_car(&mut frame, 200);
    let mut count_tracks = |second: usize, detections: &[Detection]| {
        frame.metadata.time = get_time(second as f32);
        tracker.update_from_full_frame(&frame, detections).len()
    };
    (0..5).for_each(|second| {
        assert_eq!(count_tracks(second, &[create_detection(0, 0.6, PARKED_BOX)]), 1)
    });
    assert_eq!(count_tracks(5, &[]), 1);
    let masks = r#"{"ignore_masks":{"all":"0,0 1,0 1,1 0,1"}}"#;
    regions.replace_regions(serde_json::from_str(masks).unwrap());
    assert_eq!(count_tracks(6, &[]), 0);
}

#[test]
fn stationary_track_expires_after_object_is_removed() {
    let history = run_tracker(10.0, 20.0, |time, frame| {
        let is_present = time < 10.0;
        is_present.then(|| draw_car(frame, 220));
        Vec::from_iter(is_present.then(|| create_detection(1, 0.7, PARKED_BOX)))
    });
    assert_eq!(history[120][0].last_present(), get_time(9.9));
    assert!(history[170].is_empty());
}

#[test]
fn stationary_track_keeps_id_during_occlusion() {
    for (rate, speed) in RATES.into_iter().flat_map(|rate| [(rate, 20.0), (rate, 150.0)]) {
        let end = 5.5 + 480.0 / speed;
        let history = run_tracker(rate, end, |time, _| {
            let passing = create_detection(1, 0.9, [(time - 5.0) * speed, 203.0, 150.0, 75.0]);
            let parked = create_detection(1, 0.8, PARKED_BOX);
            let occluded_fraction =
                parked.bounds.compute_intersection(&passing.bounds) / parked.bounds.area();
            let candidates = [(occluded_fraction < 0.4, parked), (time >= 5.0, passing)];
            candidates
                .into_iter()
                .filter_map(|(is_detected, it)| is_detected.then_some(it))
                .collect()
        });
        assert_eq!(collect_ids(&history).len(), 2, "{rate} {speed}");
        let [parked, passing] = &history.last().unwrap()[..] else { panic!("{rate} {speed}") };
        assert!(parked.bounds().left < 270.0 && passing.bounds().left > 380.0, "{rate} {speed}");
        assert_eq!(parked.movement().last_moved, None);
    }
}
