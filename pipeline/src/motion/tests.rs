//! Motion detection on synthetic frames.

use super::*;
use crate::frame::{Colorimetry, Frame};
use crate::regions::RegionSet;
use crate::time::MonotonicTime;

const FRAME_BOUNDS: ImageBox = ImageBox { left: 0.0, top: 0.0, right: 640.0, bottom: 360.0 };

/// Returns the map of each of 150 gray frames at 30 fps that `draw` modifies, but the first.
fn detect_motion(
    masks: &[&str],
    objects: &[KnownObject],
    mut draw: impl FnMut(usize, &mut Frame),
) -> Vec<MotionMap> {
    let (mut detector, mut frame) =
        (MotionDetector::default(), Frame::new(640, 360, Colorimetry::default()));
    let ignore_masks = masks.iter().map(|it| (it.to_string(), it.parse().unwrap())).collect();
    let regions = RegionSet { ignore_masks, ..RegionSet::default() };
    let maps = (0..150).map(|index| {
        frame.fill([120, 128, 128]);
        draw(index, &mut frame);
        frame.metadata.time =
            MonotonicTime(Duration::from_secs(77) + Duration::from_secs(index as u64) / 30);
        let mut map = MotionMap::default();
        detector.detect_motion(&frame, &FRAME_BOUNDS, &regions, objects.iter().copied(), &mut map);
        map
    });
    maps.skip(1).collect()
}

fn fill_square(frame: &mut Frame, plane: usize, [x, y]: [usize; 2], side: usize, value: u8) {
    let plane = &mut frame.planes_mut()[plane];
    (y..y + side).for_each(|row| plane.row_mut(row)[x..x + side].fill(value));
}

fn is_still(map: &MotionMap) -> bool {
    map.regions().is_empty() && !map.is_global()
}

fn draw_moving_square(index: usize, frame: &mut Frame) {
    fill_square(frame, 0, [20 + 2 * index, 21], 40, 170);
}

#[test]
fn sensor_noise_flicker_and_edge_jitter_are_not_motion() {
    let mut random = fastrand::Rng::with_seed(2);
    for noise in [3, 12] {
        let maps = detect_motion(&[], &[], |_, frame| {
            frame.planes_mut()[0].data.fill_with(|| random.u8(120 - noise..=120 + noise));
        });
        assert!(maps.iter().all(is_still), "noise {noise}");
    }
    let flicker = |index: usize, frame: &mut Frame| frame.fill([[120, 138][index % 2], 128, 128]);
    assert!(detect_motion(&[], &[], flicker).iter().all(is_still));
    let detect_jitter = |distance: usize| {
        detect_motion(&[], &[], |index, frame| {
            fill_square(frame, 0, [100 + index % 2 * distance, 80], 80, 235);
        })
    };
    assert!(detect_jitter(1).iter().all(is_still));
    assert!(!is_still(&detect_jitter(8)[0]));
}

#[test]
fn appearing_object_forms_one_coherent_region_in_any_plane() {
    for (plane, subsampling) in [(0, 1), (1, 2), (2, 2)] {
        let maps = detect_motion(&[], &[], |index, frame| {
            if index > 50 {
                fill_square(frame, plane, [200 / subsampling; 2], 40 / subsampling, 150);
            }
        });
        let [region] = maps[50].regions() else { panic!("{:?}", maps[50].regions()) };
        assert_eq!(region.bounds.edges(), [200.0, 200.0, 240.0, 240.0]);
        assert!(region.is_coherent && region.age.is_zero());
        assert!(is_still(&maps[49]) && is_still(&maps[60]));
    }
}

#[test]
fn masks_and_known_objects_leave_no_region() {
    assert!(!detect_motion(&[], &[], draw_moving_square)[10..].iter().any(is_still));
    let mask = "0,0 1,0 1,0.2 0,0.2";
    assert!(detect_motion(&[mask], &[], draw_moving_square).iter().all(is_still));

    let bounds = ImageBox { bottom: 72.0, ..FRAME_BOUNDS };
    let maps = detect_motion(
        &[],
        &[KnownObject { bounds, is_detected: true, is_mobile: true }],
        draw_moving_square,
    );
    assert!(maps.iter().all(is_still));
    assert!(maps[100].compute_changed_fraction(&bounds) > 0.0);
}

#[test]
fn light_and_camera_movement_are_global() {
    let maps = detect_motion(&[], &[], |index, frame| {
        frame.fill([if index > 50 { 200 } else { 120 }, 128, 128]);
    });
    assert_eq!(Vec::from_iter((0..149).filter(|&index| !is_still(&maps[index]))), [50]);
    assert!(maps[50].is_global());

    let maps = detect_motion(&[], &[], |index, frame| {
        let get_luma = |x: usize| (120.0 + 60.0 * ((x + index) as f32 / 25.0).sin()) as u8;
        let row = Vec::from_iter((0..640).map(get_luma));
        frame.planes_mut()[0].rows_mut().for_each(|it| it.copy_from_slice(&row));
    });
    assert!(maps[10..].iter().all(MotionMap::is_global));
}

#[test]
fn recurrent_motion_is_learned_and_hides_no_object() {
    let mut random = fastrand::Rng::with_seed(5);
    let maps = detect_motion(&[], &[], |index, frame| {
        for block in 0..400 {
            let position = [160 + block % 20 * 8, 80 + block / 20 * 8];
            fill_square(frame, 0, position, 8, random.u8(95..=145));
        }
        if index > 140 {
            fill_square(frame, 0, [200, 120], 64, 10);
        }
    });
    let find_coherent = |map: &MotionMap| map.regions().iter().find(|it| it.is_coherent).copied();
    assert!(find_coherent(&maps[5]).is_some());
    assert_eq!(maps[75..140].iter().find_map(find_coherent), None);
    assert_eq!(find_coherent(&maps[140]).unwrap().bounds.edges(), [200.0, 120.0, 264.0, 184.0]);
}
