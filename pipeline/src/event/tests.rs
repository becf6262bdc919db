use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::*;
use crate::broadcast::OverflowPolicy;
use crate::frame::{Colorimetry, Frame, FrameMetadata};
use crate::geometry::{Detection, ImageBox};
use crate::labels::get_default_event_classes;
use crate::regions::RegionHandle;
use crate::time::MonotonicTime;

fn create_rules() -> EventRules {
    let class = |(label, event_confidence): (&str, _)| ClassRule {
        label: label.into(),
        confidence: 0.25,
        event_confidence,
        min_size: 0.0,
    };
    let classes = [("person", Some(0.4)), ("dog", Some(0.4)), ("tv", None)].map(class).to_vec();
    EventRules { classes, ..EventRules::default() }
}

fn create_region_rules(regions: serde_json::Value) -> EventRules {
    let regions = RegionHandle::new(serde_json::from_value(regions).unwrap());
    EventRules { regions, ..create_rules() }
}

fn create_line_rules(points: &str) -> EventRules {
    create_region_rules(json!({"lines": {"gate": {"points": points}}}))
}

fn get_crossing_counts(counts: &EventCounts) -> [u64; 2] {
    counts.lines["gate"].get_directions().map(|(_, count)| count)
}

/// Returns a detection whose bottom center is at `x`, `y`.
fn create_detection(class: usize, score: f32, x: f32, y: f32) -> Detection {
    let bounds = ImageBox { left: x - 8.0, top: y - 30.0, right: x + 8.0, bottom: y };
    Detection { class, score, bounds }
}

/// Runs a tracker and an engine on 100 frames of 100 by 100 pixels, at 10 fps.
fn run_engine(
    rules: EventRules,
    mut detect: impl FnMut(f32, &mut FrameMetadata) -> Vec<Detection>,
) -> (Vec<EventMessage>, EventCounts) {
    let (dispatcher, dispatch) =
        EventDispatcher::start(EventConfig::default(), OverflowPolicy::Block).unwrap();
    let (bus, rules) = (dispatcher.bus(), Arc::new(rules));
    let (mut tracker, mut engine) =
        (rules.create_tracker(), EventEngine::new(Arc::clone(&rules), dispatch));
    let messages = bus.subscribe_to_messages(1000);
    for frame_index in 0..100 {
        let (mut frame, time) = (
            Frame::new(100, 100, Colorimetry::default()),
            Duration::from_millis(100 * frame_index),
        );
        frame.fill([50 + frame_index as u8, 128, 128]);
        (frame.metadata.time, frame.metadata.wall_time) =
            (MonotonicTime(time), Timestamp::UNIX_EPOCH + time);
        let mut detections = detect(time.as_secs_f32(), &mut frame.metadata);
        detections.retain(|detection| rules.accepts_geometry(detection, 100, 100));
        if frame.metadata.no_signal {
            engine.update_without_frame(tracker.update_without_frame(frame.metadata.time));
        } else {
            engine.update_events(
                tracker.update_from_full_frame(&frame, &detections),
                &Arc::new(frame),
            );
        }
    }
    let counts = bus.get_counts();
    drop(engine);
    dispatcher.finish().unwrap();
    (list_events(messages), counts)
}

fn list_events(messages: impl IntoIterator<Item = Arc<Message>>) -> Vec<EventMessage> {
    messages.into_iter().filter_map(|message| message.as_event().cloned()).collect()
}

fn collect_kinds(messages: &[EventMessage]) -> Vec<EventKind> {
    messages.iter().map(|message| message.kind.clone()).collect()
}

fn create_zone_entry() -> EventKind {
    EventKind::Zone { zone: "drive".into() }
}

fn create_zone_exit() -> EventKind {
    EventKind::ZoneExit { zone: "drive".into() }
}

fn create_crossing(direction: &str) -> EventKind {
    EventKind::Line { line: "gate".into(), direction: direction.into() }
}

/// A person who walks to `x` = 80 for 5 s, and back.
fn detect_round_trip(time: f32, _: &mut FrameMetadata) -> Vec<Detection> {
    vec![create_detection(0, 0.9, 80.0 - 12.0 * (time - 5.0).abs(), 80.0)]
}

#[test]
fn event_spans_first_to_last_detection_and_has_best_snapshot() {
    let (messages, counts) = run_engine(create_rules(), |time, _| {
        let score = if time == 3.0 { 0.95 } else { 0.7 };
        let detection = create_detection(0, score, 57.0 + 10.0 * time, 80.0);
        Vec::from_iter((1.0..=3.5).contains(&time).then_some(detection))
    });
    let lines: Vec<_> =
        messages.iter().map(|message| serde_json::to_string(message).unwrap()).collect();
    assert_eq!(
        lines,
        [
            r#"{"type":"start","id":1,"label":"person","score":0.7,"time":"1970-01-01T00:00:01.000Z","zones":[],"duration":0.0,"box":[68,50,84,80],"current_box":[68,50,84,80],"width":100,"height":100}"#,
            r#"{"type":"end","id":1,"label":"person","score":0.95,"time":"1970-01-01T00:00:03.500Z","zones":[],"duration":2.5,"box":[79,50,95,80],"current_box":[84,50,100,80],"width":100,"height":100}"#,
        ]
    );
    let best = image::load_from_memory(messages[1].jpeg.as_ref().unwrap()).unwrap().into_luma8();
    assert_eq!(best.dimensions(), (100, 100));
    assert!(best.iter().all(|luma| luma.abs_diff(75) <= 2), "luma 80 in limited range");
    assert_eq!((counts.events, counts.present["person"]), (1, 0));
}

#[test]
fn snapshot_prefers_a_whole_object_to_a_higher_score() {
    let (messages, _) = run_engine(create_rules(), |time, _| {
        let bottom = (110.0 - 4.0 * time).min(100.0);
        vec![create_detection(0, if bottom > 95.0 { 0.95 } else { 0.5 }, 10.0 + 8.0 * time, bottom)]
    });
    assert!(messages[0].bounds[3] == 100 && messages[1].bounds[3] < 99, "{messages:?}");
}

#[test]
fn ignores_disabled_class_low_score_small_box_and_masked_detection() {
    let count_events = |rules: EventRules, class, score, x: f32| {
        let detect =
            |time: f32, _: &mut _| vec![create_detection(class, score, x + 2.0 * time, 80.0)];
        run_engine(rules, detect).1.events
    };
    let count_both = |rules: EventRules| {
        [count_events(rules.clone(), 0, 0.9, 20.0), count_events(rules, 1, 0.9, 60.0)]
    };
    assert_eq!(count_events(create_rules(), 2, 0.9, 20.0), 0);
    assert_eq!(count_events(create_rules(), 0, 0.35, 20.0), 0);
    let mut size_rules = create_rules();
    (size_rules.classes[0].min_size, size_rules.classes[1].min_size) = (0.31, 0.29);
    assert_eq!(count_both(size_rules), [0, 1]);
    let masks = json!({"ignore_masks": {"path": "0,0.7 0.5,0.7 0.5,1 0,1"}});
    assert_eq!(count_both(create_region_rules(masks)), [0, 1]);
}

#[test]
fn motionless_object_is_counted_but_raises_nothing() {
    let rules = create_region_rules(json!({"zones": {"drive": {"points": "0,0 1,0 1,1 0,1"}}}));
    let (messages, counts) = run_engine(rules, |_, _| vec![create_detection(0, 0.9, 50.0, 80.0)]);
    assert_eq!((messages.len(), counts.present["person"], counts.zones["drive"]), (0, 1, 1));
}

#[test]
fn event_ends_after_a_minute_at_rest_and_departure_starts_another() {
    let (messages, _) = run_engine(create_rules(), |time, metadata| {
        // Each frame stands for a second.
        metadata.time.0 *= 10;
        let x = 20.0 + 40.0 * (time.min(0.5) + (time - 9.0).max(0.0));
        vec![create_detection(0, 0.9, x, 80.0)]
    });
    let types_and_ids = Vec::from_iter(messages.iter().map(|it| (it.kind.clone(), it.id)));
    let expected = [1, 2].map(|id| [(EventKind::Start, id), (EventKind::End, id)]);
    assert_eq!(types_and_ids, expected.concat());
    assert!((60.0..=66.0).contains(&messages[1].duration), "{messages:?}");
}

#[test]
fn default_event_classes_are_a_subset_only_for_coco() {
    let coco = "person bicycle car motorcycle airplane bus train truck boat bird cat dog horse \
                sheep cow elephant bear zebra giraffe";
    let mut names: Vec<String> = coco.split(' ').map(Into::into).collect();
    names.resize(80, "thing".into());
    assert_eq!(get_default_event_classes(&names), Vec::from_iter(0..19));
    names[1] = "badger".into();
    assert_eq!(get_default_event_classes(&names).len(), 80);
    assert_eq!(get_default_event_classes(&["person".into(), "parcel".into()]), [0, 1]);
}

#[test]
fn zone_entry_is_debounced_and_filtered_by_class() {
    let create_trajectory = |class| {
        move |time: f32, _: &mut FrameMetadata| {
            let x = (20.0 + 10.0 * time).min(50.0) + 3.0 * (8.0 * time).sin();
            vec![create_detection(class, 0.9, x, 100.0)]
        }
    };
    let zone = json!({"points": "0.5,0.5 1,0.5 1,1 0.5,1", "classes": ["person"]});
    let rules = create_region_rules(json!({"zones": {"drive": zone}}));
    let (messages, counts) = run_engine(rules.clone(), create_trajectory(0));
    assert_eq!(collect_kinds(&messages), [EventKind::Start, create_zone_entry(), EventKind::End]);
    assert_eq!(messages.iter().map(|message| message.zones.len()).collect::<Vec<_>>(), [0, 1, 1]);
    assert_eq!(counts.zones["drive"], 1);
    assert_eq!(
        collect_kinds(&run_engine(rules.clone(), create_trajectory(1)).0),
        [EventKind::Start, EventKind::End]
    );

    let zone_only_rules = EventRules { require_zone: true, ..rules };
    assert_eq!(run_engine(zone_only_rules.clone(), create_trajectory(0)).0[0].zones, ["drive"]);
    assert_eq!(collect_kinds(&run_engine(zone_only_rules, create_trajectory(1)).0), []);
}

#[test]
fn zone_reports_entry_after_its_dwell_time_and_then_the_exit() {
    let run_with_dwell = |dwell: f32| {
        let zone = json!({"points": "0.55,0 1,0 1,1 0.55,1", "dwell": dwell});
        run_engine(create_region_rules(json!({"zones": {"drive": zone}})), detect_round_trip).0
    };
    // The person is inside from 2.9 to 7.1 s.
    let messages = run_with_dwell(3.0);
    let expected = [EventKind::Start, create_zone_entry(), create_zone_exit(), EventKind::End];
    assert_eq!(collect_kinds(&messages), expected);
    assert!((5.9..6.2).contains(&messages[1].duration), "{messages:?}");
    assert_eq!(collect_kinds(&run_with_dwell(5.0)), [EventKind::Start, EventKind::End]);
}

#[test]
fn dwell_time_above_the_rest_timeout_is_reported() {
    let zone = json!({"points": "0.55,0 1,0 1,1 0.55,1", "dwell": 75});
    let rules = create_region_rules(json!({"zones": {"drive": zone}}));
    let (messages, _) = run_engine(rules, |time, metadata| {
        // The last 7 s stand for 105 s.
        metadata.time = metadata.time + Duration::from_secs_f32(14.0 * (time - 3.0).max(0.0));
        vec![create_detection(0, 0.9, 20.0 + 20.0 * time.min(3.0), 80.0)]
    });
    assert_eq!(collect_kinds(&messages), [EventKind::Start, create_zone_entry(), EventKind::End]);
}

#[test]
fn line_counts_both_directions_and_ignores_incomplete_crossings() {
    let (messages, counts) = run_engine(create_line_rules("0.5,1 0.5,0.5"), detect_round_trip);
    assert_eq!(collect_kinds(&messages)[1..3], [create_crossing("right"), create_crossing("left")]);
    assert_eq!(get_crossing_counts(&counts), [1, 1]);
    let (_, counts) = run_engine(create_line_rules("0.5,0.7 0.5,0"), detect_round_trip);
    assert_eq!(get_crossing_counts(&counts), [0, 0]);

    let (_, counts) = run_engine(create_line_rules("0.5,1 0.5,0"), |time, _| {
        let x = (20.0 + 10.0 * time).min(50.0) + 3.0 * (2.0 * time).sin();
        vec![create_detection(0, 0.9, x, 80.0)]
    });
    assert_eq!(get_crossing_counts(&counts), [0, 0]);
}

#[test]
fn replaced_regions_apply_at_once_and_keep_counts_by_name() {
    let rules = create_line_rules("0.5,1 0.5,0");
    let handle = rules.regions.clone();
    let (messages, counts) = run_engine(rules, |time, metadata| {
        if time == 5.0 {
            // The new line lies behind the person, which is no crossing.
            let line = json!({"points": "0.4,0 0.4,1", "directions": ["in", "out"]});
            let zone = json!({"points": "0,0 1,0 1,1 0,1"});
            let regions = json!({"lines": {"gate": line}, "zones": {"drive": zone}});
            handle.replace_regions(serde_json::from_value(regions).unwrap());
        }
        detect_round_trip(time, metadata)
    });
    let expected = [create_crossing("right"), create_zone_entry(), create_crossing("out")];
    assert_eq!(collect_kinds(&messages)[1..4], expected);
    assert_eq!(json!(counts.lines), json!({"gate": {"in": 0, "out": 2}}));
}

#[test]
fn crossing_before_event_start_is_counted() {
    let (messages, _) = run_engine(create_line_rules("0.12,1 0.12,0"), |time, _| {
        Vec::from_iter((time < 2.0).then(|| create_detection(0, 0.9, 10.0 + 30.0 * time, 80.0)))
    });
    assert_eq!(
        collect_kinds(&messages),
        [EventKind::Start, create_crossing("right"), EventKind::End]
    );
}

#[test]
fn end_is_start_plus_duration_across_a_clock_step() {
    let (messages, _) = run_engine(create_rules(), |time, metadata| {
        metadata.wall_time += SignedDuration::from_hours(if time > 5.0 { -1 } else { 0 });
        detect_round_trip(time, metadata)
    });
    assert_eq!((messages[1].duration, messages[1].time.as_millisecond()), (9.9, 9900));
}

#[test]
fn events_end_during_signal_loss() {
    let (_, counts) = run_engine(create_rules(), |time, metadata| {
        metadata.no_signal = time > 2.0;
        detect_round_trip(time, metadata)
    });
    assert_eq!((counts.events, counts.present["person"]), (1, 0));
}

#[test]
fn many_events_retain_few_frames_and_all_get_snapshots() {
    let (dispatcher, dispatch) =
        EventDispatcher::start(EventConfig::default(), OverflowPolicy::Block).unwrap();
    let (mut tracker, mut engine) =
        (create_rules().create_tracker(), EventEngine::new(create_rules().into(), dispatch));
    let (messages, mut frames) = (dispatcher.bus().subscribe_to_messages(1000), Vec::new());
    for frame_index in 0..120 {
        let mut frame = Frame::new(720, 400, Colorimetry::default());
        frame.metadata.time = MonotonicTime(Duration::from_millis(33 * frame_index as u64));
        let detect_object = |index: usize| {
            let score = 0.5 + (frame_index - index / 3) as f32 / 300.0;
            create_detection(
                0,
                score,
                (10 + index % 30 * 20) as f32 + 0.8 * frame_index as f32,
                (35 + index / 30 * 35) as f32,
            )
        };
        frames.push(Arc::new(frame));
        let detections = Vec::from_iter((0..(3 * frame_index).min(300)).map(detect_object));
        engine.update_events(
            tracker.update_from_full_frame(&frames[frame_index], &detections),
            &frames[frame_index],
        );
        assert!(frames.iter().filter(|frame| Arc::strong_count(frame) > 1).count() <= 6);
    }
    drop(engine);
    dispatcher.finish().unwrap();
    assert_eq!(list_events(messages).iter().filter(|message| message.jpeg.is_some()).count(), 600);
}
