//! Segment and clip boundaries.

use super::*;

fn create_clips_config(directory: &TempDir, mode: RecordMode) -> RecorderConfig {
    let camera =
        CameraRecording { mode, segment_length: Duration::from_secs(600), ..create_camera() };
    RecorderConfig { cameras: vec![camera], ..create_config(directory) }
}

#[test]
fn segments_are_contiguous_and_event_has_correct_clip_offset() {
    let directory = TempDir::new().unwrap();
    let camera = FakeCamera::new(create_config(&directory));
    camera.send_frames(0..19);
    camera.record_event(19..23);
    camera.send_frames(23..35);
    camera.finish();
    assert_eq!(list_recorded_ranges(&directory), [0..10, 10..20, 20..30, 30..35]);
    let [event] = &list_events(&directory)[..] else { panic!() };
    let clip = directory.path().join("2027-01-02/2027-01-02T17-00-10.000Z.mp4");
    assert_eq!((event.clip.as_ref(), event.clip_offset, event.duration), (Some(&clip), 9.0, 3.8));
    assert_eq!(fs::read(event.snapshot.as_ref().unwrap()).unwrap(), b"best");
    let detections = fs::read_to_string(&list_files(&directory, "jsonl")[2]).unwrap();
    assert_eq!(
        detections.lines().next(),
        Some(r#"{"time":1.0,"width":64,"height":48,"detections":[]}"#)
    );
    assert_eq!(detections.lines().count(), 10);
}

#[test]
fn unexplained_motion_is_recorded_only_in_motion_mode_and_is_no_event() {
    for (mode, expected) in [(RecordMode::Motion, Some(24..39)), (RecordMode::Events, None)] {
        let directory = TempDir::new().unwrap();
        let camera = FakeCamera::new(create_clips_config(&directory, mode));
        camera.send_frames(0..30);
        camera.recorder.get_handle(0).store_detections(FrameDetections {
            time: MonotonicTime(Duration::from_millis(33_800)),
            width: 64,
            height: 48,
            detections: vec![],
            events: vec![],
            motion_start: Some(MonotonicTime(Duration::from_secs(30))),
            pool: Default::default(),
        });
        camera.send_frames(30..60);
        camera.finish();
        assert_eq!(list_recorded_ranges(&directory), Vec::from_iter(expected));
        assert_eq!(list_events(&directory), []);
    }
}

#[test]
fn clips_include_pre_and_post_roll_and_merge_on_overlap() {
    let directory = TempDir::new().unwrap();
    let camera = FakeCamera::new(create_clips_config(&directory, RecordMode::Events));
    for (idle_start, event_seconds) in [(0, 30..34), (34, 42..46), (46, 60..64)] {
        camera.send_frames(idle_start..event_seconds.start);
        camera.record_event(event_seconds);
    }
    camera.send_frames(64..100);
    camera.finish();
    assert_eq!(list_recorded_ranges(&directory), [24..51, 54..69]);
    let offsets: Vec<f64> = list_events(&directory).iter().map(|event| event.clip_offset).collect();
    assert_eq!(offsets, [6.0, 18.0, 6.0]);
}

#[test]
fn clock_step_size_change_and_gap_each_start_a_segment() {
    let directory = TempDir::new().unwrap();
    let mut camera = FakeCamera::new(create_config(&directory));
    camera.send_frames(0..3);
    camera.wall_clock_origin += 86_400;
    camera.send_frames(3..5);
    camera.width = 128;
    camera.send_frames(5..7);
    camera.send_frames(50..52);
    camera.finish();
    assert_eq!(list_recorded_ranges(&directory), [0..3, 3..5, 5..7, 50..52]);
}

#[test]
fn segment_lasts_until_the_first_frame_of_another_format() {
    let directory = TempDir::new().unwrap();
    let mut camera = FakeCamera::new(create_config(&directory));
    camera.send_frames(0..1);
    camera.width = 128;
    camera.send_frames(3..4);
    camera.finish();
    let recordings = open_database(&directory).dump_recordings();
    assert!(recordings.iter().map(|row| row.1).eq([3000, 1000]), "{recordings:?}");
}

#[test]
fn segment_that_was_flushed_during_a_pause_lasts_until_the_next() {
    let directory = TempDir::new().unwrap();
    let overflow_policy = OverflowPolicy::Drop;
    let camera = FakeCamera::new(RecorderConfig { overflow_policy, ..create_config(&directory) });
    camera.send_frames(0..1);
    let deadline = get_deadline();
    while list_files(&directory, "mp4").is_empty() {
        assert!(Instant::now() < deadline, "the overdue fragment was not written");
        std::thread::sleep(Duration::from_millis(20));
    }
    camera.send_frames(10..11);
    camera.finish();
    let recordings = open_database(&directory).dump_recordings();
    assert!(recordings.iter().map(|row| row.1).eq([10_000, 1000]), "{recordings:?}");
}

#[test]
fn repeated_wall_time_overwrites_no_file() {
    let directory = TempDir::new().unwrap();
    for seconds in [3, 4] {
        let camera = FakeCamera::new(create_config(&directory));
        camera.record_event(0..seconds);
        camera.finish();
    }
    assert_eq!(list_recorded_ranges(&directory), [0..3, 0..4]);
    assert_eq!(list_files(&directory, "jpg").len(), 2);
    assert_eq!(list_events(&directory).iter().map(|event| event.id).collect::<Vec<_>>(), [2, 1]);
}

#[test]
fn each_video_of_a_batch_has_its_own_timeline() {
    let directory = TempDir::new().unwrap();
    let mut camera = FakeCamera::new(create_clips_config(&directory, RecordMode::Events));
    camera.record_event(0..4);
    let video;
    (camera.access_units, video) = crossbeam_channel::bounded(2);
    camera.recorder.handle.send(Message::Video(video));
    camera.wall_clock_origin += 3600;
    camera.send_frames(0..20);
    camera.record_event(20..24);
    camera.finish();
    assert_eq!(list_recorded_ranges(&directory), [0..4, 14..24]);
}

#[test]
fn two_recorders_cannot_share_a_directory() {
    let directory = TempDir::new().unwrap();
    let first = FakeCamera::new(create_config(&directory));
    let error = Recorder::start(create_config(&directory)).unwrap_err().to_string();
    assert!(error.contains("another pisight is recording"), "{error}");
    first.finish();
}

#[test]
fn pre_roll_reaches_back_to_a_distant_keyframe() {
    for (event, expected) in [(62..66, 30..90), (66..70, 60..90)] {
        let directory = TempDir::new().unwrap();
        let mut camera = FakeCamera::new(create_clips_config(&directory, RecordMode::Events));
        camera.keyframe_interval = 5 * 30;
        camera.send_frames(0..event.start);
        camera.record_event(event.clone());
        camera.send_frames(event.end..150);
        camera.finish();
        assert_eq!(list_events(&directory)[0].clip_offset, f64::from(event.start - expected.start));
        assert_eq!(list_recorded_ranges(&directory), [expected]);
    }
}
