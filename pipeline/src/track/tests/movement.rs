//! What counts as movement, and re-identification, in rendered scenes.

use super::*;

/// A name, and the state at each time in seconds.
type Scenario = (&'static str, fn(f32) -> SceneState);

const OBJECT: ImageBox = ImageBox { left: 130.0, top: 60.0, right: 170.0, bottom: 130.0 };

/// One frame of a textured scene with at most one object.
#[derive(Clone, Copy)]
struct SceneState {
    object: Option<ImageBox>,
    is_detected: bool,
    chroma: u8,
    camera_offset: [f32; 2],
    /// Maps the time, and a pixel's column and luma, to its final luma.
    filter: fn(f32, f32, f32) -> f32,
}

const STILL: SceneState = SceneState {
    object: Some(OBJECT),
    is_detected: true,
    chroma: 90,
    camera_offset: [0.0; 2],
    filter: |_, _, luma| luma,
};

fn render_state(state: &SceneState, time: f32, frame: &mut Frame) {
    let [mut luma, mut u, _] = frame.planes_mut();
    for (row, column) in (0..180).flat_map(|row| (0..320).map(move |column| (row, column))) {
        let (x, y) = (column as f32 - state.camera_offset[0], row as f32 - state.camera_offset[1]);
        let contains =
            |it: &ImageBox| (it.left..it.right).contains(&x) && (it.top..it.bottom).contains(&y);
        let object = state.object.filter(contains);
        let get_wave = |phase: f32| 4.0 * (phase.rem_euclid(1.0) - 0.5).abs() - 1.0;
        let value = match object {
            Some(it) => {
                110.0 + 50.0 * get_wave((x - it.left) / 19.0) + 30.0 * get_wave((y - it.top) / 31.0)
            }
            None => 120.0 + 25.0 * get_wave(x / 47.0 + y / 113.0) + 25.0 * get_wave(y / 37.0),
        };
        luma.row_mut(row)[column] = (state.filter)(time, x, value) as u8;
        u.row_mut(row / 2)[column / 2] = if object.is_some() { state.chroma } else { 128 };
    }
}

/// Tracks 12 s at `rate`, with noisy boxes, and returns the last state of each confirmed track.
fn track_states(rate: f32, get_state: impl Fn(f32) -> SceneState) -> Vec<Track> {
    let (mut tracker, mut random) = (Tracker::new(vec![0.25]), fastrand::Rng::with_seed(1));
    let mut frame = Frame::new(320, 180, Colorimetry::default());
    frame.fill([0, 128, 128]);
    let mut tracks = std::collections::BTreeMap::new();
    for time in (0..(12.0 * rate) as usize).map(|index| index as f32 / rate) {
        let state = get_state(time);
        render_state(&state, time, &mut frame);
        frame.metadata.time = MonotonicTime(Duration::from_secs_f32(time));
        let detection = state.object.filter(|_| state.is_detected).map(|bounds| {
            let edges = bounds.translate(state.camera_offset).edges();
            let bounds = ImageBox::from_edges(edges.map(|edge| edge + 3.0 * random.f32() - 1.5));
            Detection { class: 0, score: 0.8, bounds: bounds.clamp_to(&get_frame_box((320, 180))) }
        });
        let current = tracker.update_from_full_frame(&frame, detection.as_slice());
        tracks
            .extend(current.iter().filter(|it| it.is_confirmed()).map(|it| (it.id(), it.clone())));
    }
    tracks.into_values().collect()
}

fn move_object(distance: f32) -> SceneState {
    SceneState { object: Some(OBJECT.translate([distance, 0.0])), ..STILL }
}

#[test]
fn light_shake_occlusion_and_late_detection_are_not_movement() {
    let scenarios: [Scenario; _] = [
        ("late detection", |time| SceneState { is_detected: time > 5.0, ..STILL }),
        ("lost detection", |time| SceneState { is_detected: time < 5.0, ..STILL }),
        ("light on", |time| SceneState {
            is_detected: time >= 5.0,
            filter: |time, _, luma| if time < 5.0 { 16.0 + luma / 40.0 } else { luma },
            ..STILL
        }),
        ("headlights", |_| SceneState {
            filter: |time, x, luma| luma * (1.8 - (x - 30.0 * time).abs() / 40.0).max(0.6),
            ..STILL
        }),
        ("shake", |time| {
            let amplitude = (2.0 * time).min(14.0);
            SceneState {
                camera_offset: [9.0, 4.0].map(|it| amplitude * (it * time).sin()),
                ..STILL
            }
        }),
        ("cover", |time| SceneState {
            is_detected: !(3.0..9.0).contains(&time),
            filter: |time, x, luma| {
                if (3.0..9.0).contains(&time) && (125.0..175.0).contains(&x) { 128.0 } else { luma }
            },
            ..STILL
        }),
    ];
    for (rate, (name, get_state)) in
        [2.0, 10.0].into_iter().flat_map(|it| scenarios.map(|s| (it, s)))
    {
        let tracks = track_states(rate, get_state);
        assert!(!tracks.is_empty(), "{name} at {rate}");
        for track in tracks {
            assert_eq!(track.movement(), Movement::default(), "{name} at {rate}");
        }
    }
}

#[test]
fn arrival_removal_and_travel_are_movement() {
    let scenarios: [Scenario; _] = [
        ("arrival", |time| SceneState { object: (time > 5.0).then_some(OBJECT), ..STILL }),
        ("removal", |time| SceneState { object: (time < 5.0).then_some(OBJECT), ..STILL }),
        ("lift", |time| match time {
            ..5.0 => STILL,
            ..5.6 => SceneState { object: Some(OBJECT.translate([0.0, -14.0])), ..STILL },
            _ => SceneState { object: None, ..STILL },
        }),
        ("removal with a change of exposure", |time| SceneState {
            object: (time < 5.0).then_some(OBJECT),
            filter: |time, _, luma| if time < 5.0 { luma } else { 0.85 * luma },
            ..STILL
        }),
        ("departure", |time| move_object(20.0 * (time - 5.0).max(0.0))),
        ("exit", |time| {
            let left = 270.0 + 15.0 * (time - 5.0).max(0.0);
            SceneState {
                object: (left < 315.0).then_some(ImageBox { left, right: left + 60.0, ..OBJECT }),
                ..STILL
            }
        }),
        ("creep", |time| move_object(2.5 * time)),
    ];
    for (rate, (name, get_state)) in
        [2.0, 10.0].into_iter().flat_map(|it| scenarios.map(|s| (it, s)))
    {
        let [track] = &track_states(rate, get_state)[..] else { panic!("{name} at {rate}") };
        let last_moved = track.movement().last_moved;
        assert!(last_moved > Some(MonotonicTime(Duration::from_secs(5))), "{name} at {rate}");
    }
}

#[test]
fn shadow_that_passes_over_an_object_is_not_movement() {
    let mut tracker = Tracker::new(vec![0.25]);
    let mut frame = Frame::new(320, 180, Colorimetry::default());
    let car = ImageBox { left: 100.0, top: 60.0, right: 200.0, bottom: 110.0 };
    // The lit range of columns. It shows the car's left part first, and its right part last.
    let get_light: fn(f32) -> [f32; 2] = |time| [20.0 * time - 20.0, 140.0 + 20.0 * time];
    for time in (0..90).map(|index| index as f32 / 10.0) {
        let filter = |time: f32, x: f32, luma| match x - 20.0 * time {
            -20.0..140.0 => luma,
            _ => 16.0,
        };
        render_state(&SceneState { object: Some(car), filter, ..STILL }, time, &mut frame);
        frame.metadata.time = MonotonicTime(Duration::from_secs_f32(time));
        let [left, right] = get_light(time);
        let bounds = ImageBox { left: left.max(car.left), right: right.min(car.right), ..car };
        let detections = [Detection { class: 0, score: 0.8, bounds }];
        let tracks = tracker.update_from_full_frame(&frame, &detections);
        assert!(tracks.iter().all(|track| track.movement().last_moved.is_none()), "at {time}");
    }
}

#[test]
fn sway_of_a_few_percent_is_a_shift_and_no_travel() {
    for rate in [2.0, 10.0] {
        let [track] = &track_states(rate, |time| move_object(3.0 * time.sin()))[..] else {
            panic!()
        };
        let Movement { last_moved, last_shifted } = track.movement();
        assert!(last_moved.is_none() && last_shifted.is_some(), "at {rate}");
    }
}

#[test]
fn hidden_object_is_reidentified_only_with_the_same_colors() {
    for (chroma, expected_count) in [(STILL.chroma, 1), (170, 2)] {
        let tracks = track_states(5.0, |time| match time {
            ..2.0 => move_object(20.0 * (time - 2.0)),
            ..9.0 => SceneState { object: None, ..STILL },
            _ => SceneState { chroma, ..move_object(-20.0 * (time - 9.0)) },
        });
        assert_eq!(tracks.len(), expected_count, "with a chroma of {chroma}");
    }
}
