//! One event for each appearance of an object, in real videos and in the test scene.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use pisight_pipeline::geometry::ImageBox;
use pisight_pipeline::test_scene::{NAMES, TestScene};
use serde_json::Value;

use crate::scene::{FPS, HEIGHT, WIDTH};
use crate::support::{
    KERNEL_OPTIONS, create_ffmpeg_command, create_pisight_command, find_test_data,
    parse_json_lines, run_expecting_success,
};
use crate::{collect_messages, create_detect_command, filter_by_type, get_number, scene, storage};

/// The event messages for a real video, which is recorded to `directory` in motion mode.
fn detect_events(video: &str, options: &[&str], directory: &Path) -> Option<Vec<Value>> {
    let mut command = create_real_command(video, options)?;
    command.args(["--record-mode", "motion", "--record"]);
    Some(collect_messages(command.arg(directory).env("XDG_STATE_HOME", directory)))
}

fn create_real_command(video: &str, options: &[&str]) -> Option<Command> {
    let (video, model) = (find_test_data(video)?, find_test_data("models/yolo26n.onnx")?);
    let mut command = create_pisight_command();
    command.arg("detect").arg(video).arg("--model").arg(model).args(options);
    command.args("--threads 1 --events -".split(' ')).args(KERNEL_OPTIONS);
    Some(command)
}

/// Returns the label and the position of each event of a real video, whose path is absolute or
/// within the test data.
fn list_starts(video: &str, options: &[&str]) -> Option<Vec<(Value, f64)>> {
    let messages = collect_messages(&mut create_real_command(video, options)?);
    let starts = filter_by_type(&messages, "start").into_iter();
    Some(starts.map(|it| (it["label"].clone(), get_number(&it["position"]))).collect())
}

/// Each visitor stands on the line, and then leaves to its right.
fn assert_six_person_events(options: &[&str]) {
    let directory = tempfile::tempdir().unwrap();
    let options = [options, &["--line", "a: 0.592,1 0.592,0"]].concat();
    let Some(messages) = detect_events("videos/six-visitors.mp4", &options, directory.path())
    else {
        return;
    };
    let mut types = Vec::from_iter(messages.iter().map(|it| (it["id"].as_i64(), &it["type"])));
    types.sort_by_key(|&(id, _)| id);
    let types = Vec::from_iter(types.iter().map(|(_, name)| name.as_str().unwrap()));
    assert_eq!(types, ["start", "line", "end"].repeat(6));
    assert!(messages.iter().all(|message| message["label"] == "person"), "{messages:?}");
    assert!(filter_by_type(&messages, "line").iter().all(|line| line["direction"] == "right"));
    for end in filter_by_type(&messages, "end") {
        let ImageBox { left, top, right, bottom } = scene::parse_box(end);
        assert!(left > 2.0 && top > 2.0 && right < 766.0 && bottom < 430.0, "{end}");
    }

    let events = storage::list_events(directory.path());
    assert_eq!(events.len(), 6);
    let mut clip_durations = BTreeMap::new();
    for (event, start) in events.iter().zip(filter_by_type(&messages, "start")) {
        assert_eq!([&start["clip"], &start["snapshot"]], [&event["clip"], &event["snapshot"]]);
        let clip = event["clip"].as_str().unwrap();
        let clip_duration = *clip_durations
            .entry(clip)
            .or_insert_with(|| storage::decode_video(clip.as_ref()).seconds);
        let (offset, duration) =
            (get_number(&event["clip_offset"]), get_number(&event["duration"]));
        assert!(offset >= get_number(&start["position"]).min(5.0), "{event}");
        assert!(duration > 10.0 && offset + duration <= clip_duration, "{event}");
        let snapshot = image::image_dimensions(event["snapshot"].as_str().unwrap());
        assert_eq!(snapshot.unwrap(), (768, 432));
    }
}

#[test]
fn six_people_raise_six_events_at_full_rate() {
    assert_six_person_events(&[]);
}

#[test]
fn six_people_raise_six_events_at_two_detections_per_second() {
    assert_six_person_events(&["--detect-fps", "2"]);
}

#[test]
fn motion_mode_records_visitors_that_the_detector_ignores() {
    let directory = tempfile::tempdir().unwrap();
    let options = ["--classes", "bus", "--record-before", "1s", "--record-after", "1s"];
    let Some(messages) = detect_events("videos/six-visitors.mp4", &options, directory.path())
    else {
        return;
    };
    assert!(messages.is_empty(), "{messages:?}");
    let sidecars = storage::list_files(directory.path(), "jsonl");
    let count_frames = |path| std::fs::read_to_string(path).unwrap().lines().count();
    let frame_count: usize = sidecars.iter().map(count_frames).sum();
    assert!(sidecars.len() >= 6 && frame_count < 900, "{frame_count} of 1394 in {sidecars:?}");
}

/// Four parked cars and a hydrant stand under a tree in the wind.
#[test]
fn only_passing_vehicles_raise_events_on_a_windy_street() {
    for options in [&[][..], &["--detect-fps", "2"]] {
        let Some(starts) = list_starts("videos/windy-street.mp4", options) else { return };
        assert!(starts.len() == 2 && starts.iter().all(|it| it.1 > 15.0), "{starts:?}");
    }
}

#[test]
fn rain_raises_no_event_and_records_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let Some(messages) = detect_events("videos/rain.mp4", &[], directory.path()) else { return };
    assert_eq!((messages.len(), storage::list_files(directory.path(), "mp4").len()), (0, 0));
}

/// Three bottles are present from the start. Each is removed and put back, and the first is also
/// removed again while the event of its return is open.
#[test]
fn stationary_bottles_raise_one_event_for_each_removal_and_return() {
    let options = ["--event-classes", "bottle", "--detect-fps", "6"];
    let Some(starts) = list_starts("videos/bottles.mp4", &options) else { return };
    let expected = [6.5, 11.5, 17.0, 22.5, 27.5, 31.5, 35.0];
    let is_on_time = starts.iter().zip(expected).all(|(start, time)| (start.1 - time).abs() < 1.5);
    assert!(starts.len() == expected.len() && is_on_time, "{starts:?}");
}

/// Each of the first two visitors walks in, and stops while the frames are missing.
#[test]
fn dropped_frames_split_no_event() {
    let Some(video) = find_test_data("videos/six-visitors.mp4") else { return };
    let directory = tempfile::tempdir().unwrap();
    let sparse_video = directory.path().join("sparse.mp4");
    let filter = "select='not(between(t,6.95,7.95)+between(t,10,16)+between(t,23.35,24.55))'";
    let mut command = create_ffmpeg_command();
    command.args(["-t", "30", "-i"]).arg(video).args(["-vf", filter, "-vsync", "vfr"]);
    run_expecting_success(command.args(["-preset", "ultrafast"]).arg(&sparse_video));
    let Some(starts) = list_starts(sparse_video.to_str().unwrap(), &[]) else { return };
    assert!(matches!(starts[..], [(_, ..7.0), (_, 22.0..24.0)]), "{starts:?}");
}

#[test]
fn track_ids_and_line_crossings_match_the_ground_truth() {
    let directory = tempfile::tempdir().unwrap();
    let (video, frame_count) = (directory.path().join("scene.mp4"), 20 * FPS);
    scene::write_video(&video, frame_count, "");
    let (test_scene, start) = (TestScene::new(WIDTH, HEIGHT), scene::get_busy_time().0);
    let get_ground_truth =
        |seconds: f64| test_scene.get_ground_truth(start + Duration::from_secs_f64(seconds));

    let mut sides = BTreeMap::new();
    let mut expected = Vec::new();
    for object in
        (0..frame_count).flat_map(|frame| get_ground_truth(f64::from(frame) / f64::from(FPS)))
    {
        let is_right = object.bounds.left + object.bounds.right > 0.8 * WIDTH as f32;
        if sides.insert(object.id, is_right) == Some(!is_right) {
            expected.push([NAMES[object.class], if is_right { "right" } else { "left" }]);
        }
    }
    expected.sort_unstable();
    assert_eq!(expected.len(), 9);

    let modes = ["10", "5", "2"].map(|rate| [(rate, true), (rate, false)]);
    for (rate, has_roi_packing) in modes.concat() {
        let recordings = directory.path().join(format!("{rate}-{has_roi_packing}"));
        let mut command = create_detect_command(&video, "--detect-fps");
        command.args([rate, "--line", "gate: 0.4,1 0.4,0", "--record"]).arg(&recordings);
        command.args((!has_roi_packing).then_some("--no-motion-check"));
        let messages = collect_messages(&mut command);
        let crossings = filter_by_type(&messages, "line").into_iter();
        let mut actual = Vec::from_iter(
            crossings.map(|line| ["label", "direction"].map(|key| line[key].as_str().unwrap())),
        );
        actual.sort_unstable();
        assert_eq!(actual, expected, "at {rate}");

        let mut pairs = BTreeSet::new();
        let lines = std::fs::read_to_string(&storage::list_files(&recordings, "jsonl")[0]).unwrap();
        for line in parse_json_lines(&lines) {
            let visible_objects = get_ground_truth(get_number(&line["time"]))
                .into_iter()
                .filter(|it| it.visible > 0.9);
            for object in visible_objects {
                let detections = line["detections"].as_array().unwrap().iter();
                let mut matches =
                    detections.filter(|detection| scene::is_match(detection, &object));
                pairs.extend(
                    matches.find_map(|detection| Some((object.id, detection["track"].as_u64()?))),
                );
            }
        }
        let (objects, tracks): (BTreeSet<_>, BTreeSet<_>) = pairs.iter().copied().unzip();
        assert!(pairs.len() >= 9, "at {rate}: {pairs:?}");
        assert_eq!([objects.len(), tracks.len()], [pairs.len(); 2], "at {rate}: {pairs:?}");
    }
}
