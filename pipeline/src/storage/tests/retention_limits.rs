//! Retention by size and age. The tests of the binary fill real file systems.

use super::*;

fn create_limited_config(
    directory: &TempDir,
    max_size: Option<u64>,
    max_age: Option<Duration>,
) -> RecorderConfig {
    RecorderConfig {
        retention: RetentionPolicy { max_size, max_age, min_free: Some(0) },
        ..create_config(directory)
    }
}

/// Creates ten recordings of about 100 kB, with events in the second and the fifth.
fn create_ten_recordings() -> TempDir {
    let directory = TempDir::new().unwrap();
    let padding = Duration::from_secs(1);
    let mut camera = FakeCamera::new(RecorderConfig {
        cameras: vec![CameraRecording { pre_roll: padding, post_roll: padding, ..create_camera() }],
        ..create_config(&directory)
    });
    camera.sample_bytes = 1900;
    camera.send_frames(0..13);
    camera.record_event(13..17);
    camera.send_frames(17..43);
    camera.record_event(43..47);
    camera.send_frames(47..100);
    camera.finish();
    directory
}

fn list_start_seconds(directory: &TempDir) -> Vec<u32> {
    list_recorded_ranges(directory).iter().map(|seconds| seconds.start).collect()
}

#[test]
fn removes_uneventful_recordings_first_and_events_with_their_recordings() {
    let directory = create_ten_recordings();
    restart_recorder(create_limited_config(&directory, Some(450_000), None));
    assert_eq!(list_start_seconds(&directory), [10, 40, 80, 90]);
    assert_eq!(list_events(&directory).len(), 2);
    restart_recorder(create_limited_config(&directory, Some(150_000), None));
    assert_eq!(list_start_seconds(&directory), [40]);
    let [event] = &list_events(&directory)[..] else { panic!() };
    assert_eq!(list_files(&directory, "jpg"), [event.snapshot.clone().unwrap()]);
    assert_eq!(list_files(&directory, "jsonl").len(), 1);
}

/// Creates five recordings of about 100 kB. The event is in the first three, and the fourth has
/// only its post-roll.
fn create_long_event() -> TempDir {
    let directory = TempDir::new().unwrap();
    let mut camera = FakeCamera::new(create_config(&directory));
    camera.sample_bytes = 1900;
    camera.send_frames(0..6);
    camera.record_event(6..28);
    camera.send_frames(28..50);
    camera.finish();
    directory
}

#[test]
fn event_is_removed_with_the_last_recording_that_shows_it() {
    let directory = create_long_event();
    restart_recorder(create_limited_config(&directory, Some(250_000), None));
    assert_eq!(list_start_seconds(&directory), [20, 30]);
    assert_eq!(list_events(&directory)[0].clip.as_ref(), list_files(&directory, "mp4").first());
    restart_recorder(create_limited_config(&directory, Some(150_000), None));
    assert_eq!(list_start_seconds(&directory), [30]);
    assert!(list_events(&directory).is_empty() && list_files(&directory, "jpg").is_empty());
}

#[test]
fn listing_has_the_remaining_duration_and_no_clip_of_post_roll() {
    let directory = create_long_event();
    let files = list_files(&directory, "mp4");
    assert_eq!(list_events(&directory)[0].remaining, None);
    for (removed_index, expected) in [(1, (Some(0), 11.8)), (0, (Some(2), 7.8)), (2, (None, 0.0))] {
        fs::remove_file(&files[removed_index]).unwrap();
        restart_recorder(create_config(&directory));
        let event = list_events(&directory).remove(0);
        let clip_index = event.clip.map(|clip| files.iter().position(|it| *it == clip).unwrap());
        assert_eq!((clip_index, event.remaining.unwrap()), expected);
    }
}

#[test]
fn limits_spare_kept_recordings_and_foreign_files() {
    let directory = create_ten_recordings();
    let recordings = list_files(&directory, "mp4");
    let foreign_files =
        ["notes.txt", "2027-01-02/2027-01-02T16-00-00.000Z.mp4", "2027-01-02/x.part"];
    foreign_files.iter().for_each(|name| fs::write(directory.path().join(name), name).unwrap());
    let reader = RecordingReader::open(&directory).unwrap();
    assert_eq!(reader.set_keep(&[1, 3], true).unwrap(), [3]);
    fs::write(recordings[7].with_extension("keep"), "").unwrap();

    let strict_config = create_limited_config(&directory, Some(1), Some(Duration::ZERO));
    restart_recorder(strict_config.clone());
    let list_remaining = || (0..10).filter(|&index| recordings[index].exists()).collect::<Vec<_>>();
    assert_eq!(list_remaining(), [1, 7]);
    assert!(matches!(&list_events(&directory)[..], [StoredEvent { id: 1, keep: true, .. }]));

    reader.set_keep(&[1], false).unwrap();
    fs::remove_file(recordings[7].with_extension("keep")).unwrap();
    restart_recorder(strict_config);
    assert_eq!(
        (
            list_remaining(),
            list_events(&directory),
            open_database(&directory).get_stored_bytes().unwrap()
        ),
        (vec![], vec![], 0)
    );
    for name in foreign_files {
        assert_eq!(fs::read_to_string(directory.path().join(name)).unwrap(), name);
    }
}

#[test]
fn age_uses_running_time_and_ignores_clock_steps() {
    let (directory, day) = (create_ten_recordings(), Duration::from_secs(86_400));
    let mut camera = FakeCamera::new(create_limited_config(&directory, None, Some(day)));
    camera.wall_clock_origin += 10 * 365 * 86_400;
    camera.send_frames(100..102);
    camera.finish();
    assert_eq!(list_start_seconds(&directory).len(), 11);

    open_database(&directory).age_by_one_day(3, 1);
    restart_recorder(create_limited_config(&directory, None, Some(day)));
    assert_eq!(list_start_seconds(&directory), [30, 40, 50, 60, 70, 80, 90, 100]);
    assert_eq!((list_events(&directory).len(), list_files(&directory, "jpg").len()), (1, 1));
}

#[test]
fn unreachable_min_free_removes_no_more_than_is_written() {
    let directory = create_ten_recordings();
    let policy = RetentionPolicy { min_free: Some(u64::MAX / 2), ..RetentionPolicy::default() };
    let low_space_config = RecorderConfig { retention: policy, ..create_config(&directory) };
    restart_recorder(low_space_config.clone());
    assert_eq!(list_start_seconds(&directory).len(), 10);
    // Short runs must accumulate, or frequent restarts would gradually fill the disk.
    for start in (100..124).step_by(4) {
        let mut camera = FakeCamera::new(low_space_config.clone());
        camera.sample_bytes = 1900;
        camera.send_frames(start..start + 4);
        camera.finish();
    }
    assert_eq!(list_start_seconds(&directory)[..4], [10, 30, 40, 50]);
}

#[test]
fn manually_deleted_recordings_do_not_count() {
    let directory = create_ten_recordings();
    list_files(&directory, "mp4")[5..].iter().for_each(|file| fs::remove_file(file).unwrap());
    restart_recorder(create_limited_config(&directory, Some(550_000), None));
    assert_eq!(list_start_seconds(&directory), [0, 10, 20, 30, 40]);
}

#[test]
fn recording_stays_kept_until_last_kept_event_is_released() {
    let directory = TempDir::new().unwrap();
    let camera = FakeCamera::new(RecorderConfig {
        cameras: vec![CameraRecording {
            segment_length: Duration::from_secs(60),
            ..create_camera()
        }],
        ..create_config(&directory)
    });
    let (first, second) = (camera.record_event(0..4), camera.record_event(4..8));
    camera.finish();
    let (reader, strict_config) = (
        RecordingReader::open(&directory).unwrap(),
        create_limited_config(&directory, Some(1), None),
    );
    reader.set_keep(&[first, second], true).unwrap();
    reader.set_keep(&[second], false).unwrap();
    restart_recorder(strict_config.clone());
    assert_eq!(list_start_seconds(&directory), [0]);
    reader.set_keep(&[first], false).unwrap();
    restart_recorder(strict_config);
    assert!(list_start_seconds(&directory).is_empty());
}

#[test]
fn temporarily_absent_recordings_are_reindexed() {
    let directory = create_ten_recordings();
    let (video, moved_path) =
        (list_files(&directory, "mp4").remove(0), directory.path().join("moved"));
    fs::rename(&video, &moved_path).unwrap();
    restart_recorder(create_config(&directory));
    fs::create_dir_all(video.parent().unwrap())
        .and_then(|()| fs::rename(&moved_path, &video))
        .unwrap();
    restart_recorder(create_limited_config(&directory, Some(1), None));
    assert!(list_start_seconds(&directory).is_empty());
}

#[test]
fn deleting_open_segment_starts_another() {
    let directory = TempDir::new().unwrap();
    let camera = FakeCamera::new(create_config(&directory));
    camera.send_frames(0..4);
    fs::remove_dir_all(directory.path().join("2027-01-02")).unwrap();
    camera.send_frames(4..9);
    camera.finish();
    assert!(
        matches!(&list_recorded_ranges(&directory)[..], [Range { start: 4, end: 9 }]),
        "{:?}",
        list_recorded_ranges(&directory)
    );
}
