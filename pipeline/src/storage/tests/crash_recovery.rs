//! Recovery from the states that a crash can leave.

use std::os::unix::fs::FileExt;

use super::*;
use crate::event::EventIds;
use crate::storage::writer::RecordingWriter;

/// Creates a directory with one three-second recording that contains an event.
fn create_short_recording() -> (TempDir, PathBuf) {
    let directory = TempDir::new().unwrap();
    let camera = FakeCamera::new(create_config(&directory));
    camera.record_event(0..3);
    camera.finish();
    let recording = list_files(&directory, "mp4").remove(0);
    (directory, recording)
}

fn find_boxes(contents: &[u8], kind: &str) -> Vec<usize> {
    memchr::memmem::find_iter(contents, kind).map(|offset| offset - 4).collect()
}

/// Returns the bytes that a finalized `recording` had before the last write of its finalization.
fn read_before_header_update(recording: &Path) -> Vec<u8> {
    let mut contents = fs::read(recording).unwrap();
    let moov_size = find_boxes(&contents, "moof")[0] as u32 - 32;
    let header =
        [&b"\0\0\0\x20ftypiso5\0\0\0\0iso5iso6avc1mp41"[..], &moov_size.to_be_bytes(), b"moov"];
    contents[..40].copy_from_slice(&header.concat());
    contents
}

/// Returns the types of the top-level boxes, which must fill `contents` exactly.
fn list_box_types(mut contents: &[u8]) -> Vec<String> {
    let mut types = Vec::new();
    while let Some(size) = contents.first_chunk() {
        types.push(String::from_utf8_lossy(&contents[4..8]).into_owned());
        contents = &contents[u32::from_be_bytes(*size) as usize..];
    }
    types
}

#[test]
fn recovery_keeps_complete_fragments_after_truncation_at_any_byte() {
    let (_directory, recording) = create_short_recording();
    let (finalized, contents) =
        (fs::read(&recording).unwrap(), read_before_header_update(&recording));
    assert_eq!(list_box_types(&finalized), ["ftyp", "mdat", "moov"]);
    assert_eq!(
        list_box_types(&contents).join(" "),
        format!("ftyp moov {}free", "moof mdat ".repeat(3))
    );
    let ends = [&find_boxes(&contents, "moof")[1..], &find_boxes(&contents, "free")].concat();
    // In memory, since each recovery syncs.
    let copy = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let recover = |contents: &[u8]| {
        fs::write(&copy, contents).unwrap();
        let duration = Mp4::open(copy.reopen().unwrap()).unwrap().unwrap().recover().unwrap();
        (duration.unwrap(), fs::read(&copy).unwrap())
    };
    for length in ends[0]..=contents.len() {
        let complete_count = ends.iter().filter(|&&end| end <= length).count();
        // The second is a copy of a finalized file that was interrupted.
        for (source, tail) in [(&contents, &[][..]), (&finalized, &[]), (&contents, &[0; 2000])] {
            let (duration, actual) = recover(&[&source[..length], tail].concat());
            assert_eq!(duration, Duration::from_secs(complete_count as u64), "{length} bytes");
            assert_eq!(list_box_types(&actual), ["ftyp", "mdat", "moov"]);
            assert!(complete_count < 3 || actual == finalized, "{length} bytes");
        }
    }
}

#[test]
fn finalized_file_keeps_the_times_of_fragments_that_do_not_adjoin() {
    let (_directory, recording) = create_short_recording();
    let mut contents = read_before_header_update(&recording);
    // As if the second fragment had begun 0.1 s early, and the third 2 s late.
    for (offset, ticks) in find_boxes(&contents, "tfdt").into_iter().zip([0, 81_000, 360_000_u64]) {
        contents[offset + 12..offset + 20].copy_from_slice(&ticks.to_be_bytes());
    }
    fs::write(&recording, contents).unwrap();
    let file = File::options().read(true).write(true).open(&recording).unwrap();
    assert_eq!(Mp4::open(file).unwrap().unwrap().recover().unwrap(), Some(Duration::from_secs(5)));
    let contents = fs::read(&recording).unwrap();
    let mut bytes = &contents[find_boxes(&contents, "moov")[0]..];
    let moov: mp4_atom::Moov = mp4_atom::Decode::decode(&mut bytes).unwrap();
    let runs = moov.trak[0].mdia.minf.stbl.stts.entries.iter();
    assert_eq!(
        Vec::from_iter(runs.map(|run| (run.sample_count, run.sample_delta / 90))),
        [(4, 200), (1, 100), (4, 200), (1, 2300), (5, 200)]
    );
}

#[test]
fn recovery_finalizes_files_and_closes_events() {
    let (directory, recording) = create_short_recording();
    let (detections, snapshot) =
        (recording.with_extension("jsonl"), list_files(&directory, "jpg").remove(0));
    let (video, lines) = (read_before_header_update(&recording), fs::read(&detections).unwrap());
    fs::write(&recording, &video[..find_boxes(&video, "free")[0] - 10]).unwrap();
    fs::write(&detections, [&lines[..], b"{\"time\":3.\0\0"].concat()).unwrap();
    fs::write(snapshot.with_extension("part"), "half").unwrap();
    let database = open_database(&directory);
    database.simulate_crash();
    database.insert_recording("", "2027-01-02/begun.mp4", Timestamp::UNIX_EPOCH).unwrap();
    fs::write(directory.path().join("2027-01-02/begun.part"), "ftyp").unwrap();

    restart_recorder(create_config(&directory));
    assert_eq!(list_recorded_ranges(&directory), vec![0..2; 1]);
    assert_eq!(fs::read(&detections).unwrap(), lines);
    assert_eq!(list_files(&directory, "part"), [] as [PathBuf; 0]);
    assert_eq!(
        list_events(&directory)[0].end.unwrap().as_millisecond(),
        1000 * START_UNIX_SECONDS + 2800
    );
    let sizes = [recording, detections, snapshot].map(|file| fs::metadata(file).unwrap().len());
    assert_eq!(open_database(&directory).get_stored_bytes().unwrap(), sizes.iter().sum::<u64>());
}

#[test]
fn corrupt_database_is_rebuilt_from_recordings_snapshots_and_marks() {
    let (directory, recording) = create_short_recording();
    assert!(RecordingReader::open(&directory).unwrap().set_keep(&[1], true).unwrap().is_empty());
    fs::copy(&recording, recording.with_file_name("my copy.mp4")).unwrap();
    let snapshot = list_files(&directory, "jpg").remove(0);
    let copy = snapshot.with_extension("copy.jpg");
    fs::copy(&snapshot, &copy).unwrap();
    fs::write(directory.path().join("pisight.db"), [7; 8192]).unwrap();
    fs::write(directory.path().join("pisight.db-wal"), "").unwrap();
    restart_recorder(create_config(&directory));
    assert_eq!(
        open_database(&directory).dump_recordings(),
        [("2027-01-02/2027-01-02T17-00-00.000Z.mp4".to_owned(), 3000, true)]
    );
    let [event] = &list_events(&directory)[..] else {
        panic!("expected one event for the one snapshot")
    };
    assert_eq!(
        (event.id, event.label.as_str(), event.start.as_second()),
        (1, "unknown", START_UNIX_SECONDS)
    );
    assert_eq!([&event.clip, &event.snapshot], [&Some(recording), &Some(snapshot)]);

    assert!(RecordingReader::open(&directory).unwrap().set_keep(&[1], false).unwrap().is_empty());
    let policy = RetentionPolicy { max_size: Some(1), ..create_config(&directory).retention };
    restart_recorder(RecorderConfig { retention: policy, ..create_config(&directory) });
    assert_eq!(list_files(&directory, "jpg"), [copy]);
}

#[test]
fn intact_database_is_retained_after_a_read_error_that_sqlite_reports_as_corruption() {
    let (directory, _) = create_short_recording();
    let (config, expected) = (create_config(&directory), list_events(&directory));
    RecordingWriter::open(&config, true, &EventIds::default(), &EventBus::default()).unwrap();
    assert_eq!(list_events(&directory), expected);
}

#[test]
fn database_is_rebuilt_if_only_a_statement_after_recovery_finds_corruption() {
    let (directory, _) = create_short_recording();
    let offset = open_database(&directory).find_table_offset("counters");
    let file = File::options().write(true).open(directory.path().join("pisight.db")).unwrap();
    file.write_all_at(&[7; 512], offset).unwrap();
    let cameras = vec![CameraRecording { name: "drive".into(), ..create_camera() }];
    restart_recorder(RecorderConfig { cameras, ..create_config(&directory) });
    assert_eq!(list_events(&directory)[0].label, "unknown");
}

#[test]
fn inaccessible_file_stops_neither_recovery_nor_retention() {
    let (directory, recording) = create_short_recording();
    // Opening or unlinking a directory fails even for root.
    let detections = recording.with_extension("jsonl");
    fs::remove_file(&detections).and_then(|()| fs::create_dir(&detections)).unwrap();
    fs::create_dir(list_files(&directory, "jpg")[0].with_extension("part")).unwrap();
    open_database(&directory).simulate_crash();
    restart_recorder(create_config(&directory));
    assert_eq!(open_database(&directory).list_unfinished_recordings().unwrap().len(), 0);
    assert!(list_events(&directory)[0].snapshot.as_ref().unwrap().exists());

    let policy = RetentionPolicy { max_size: Some(1), ..create_config(&directory).retention };
    restart_recorder(RecorderConfig { retention: policy, ..create_config(&directory) });
    assert!(!recording.exists() && list_files(&directory, "jpg").is_empty());
}

#[test]
fn kept_event_survives_corrupt_database_and_can_be_released() {
    let directory = TempDir::new().unwrap();
    let camera = FakeCamera::new(create_config(&directory));
    let [kept_id, _] = [camera.record_event(0..25), camera.record_event(25..45)];
    camera.finish();
    // The event's first recording is deleted, and another snapshot has the same id.
    fs::remove_file(&list_files(&directory, "mp4")[0]).unwrap();
    restart_recorder(create_config(&directory));
    assert!(
        RecordingReader::open(&directory).unwrap().set_keep(&[kept_id], true).unwrap().is_empty()
    );
    let snapshot = list_files(&directory, "jpg").remove(0);
    fs::copy(&snapshot, snapshot.with_file_name("2027-01-02T16-00-00.250Z_event-1.jpg")).unwrap();
    assert_eq!(list_files(&directory, "keep").len(), 2);

    fs::write(directory.path().join("pisight.db"), [7; 8192]).unwrap();
    fs::write(directory.path().join("pisight.db-wal"), "").unwrap();
    restart_recorder(create_config(&directory));
    let actual = list_events(&directory).into_iter().map(|event| (event.id, event.clip_offset));
    assert_eq!(Vec::from_iter(actual), [(2, 5.0), (1, 0.0), (3, 0.0)]);
    let policy = RetentionPolicy { max_size: Some(1), ..create_config(&directory).retention };
    restart_recorder(RecorderConfig { retention: policy, ..create_config(&directory) });
    assert!(list_recorded_ranges(&directory) == [10..20, 20..30] && snapshot.exists());
    assert!(
        RecordingReader::open(&directory).unwrap().set_keep(&[kept_id], false).unwrap().is_empty()
    );
    assert_eq!(list_files(&directory, "keep").len(), 0);
}

#[test]
fn opens_every_released_schema_version() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("pisight.db"), include_bytes!("fixtures/version-1.db"))
        .unwrap();
    let day = directory.path().join("2027-01-02");
    let expected = StoredEvent {
        id: 1,
        camera: String::new(),
        label: "person".into(),
        score: 0.9,
        start: Timestamp::from_second(START_UNIX_SECONDS).unwrap(),
        end: Some(Timestamp::from_millisecond(1000 * START_UNIX_SECONDS + 2800).unwrap()),
        duration: 2.8,
        remaining: None,
        zones: vec!["drive".into()],
        lines: vec![],
        bounds: [1, 2, 3, 4],
        snapshot: Some(day.join("2027-01-02T17-00-00.000Z_event-1.jpg")),
        clip: Some(day.join("2027-01-02T17-00-00.000Z.mp4")),
        clip_offset: 0.0,
        keep: false,
    };
    assert_eq!(list_events(&directory), [expected]);
    let camera = FakeCamera::new(create_config(&directory));
    assert_eq!(camera.record_event(0..3), 2);
    camera.finish();
}

#[test]
fn rejects_newer_schema_version() {
    let (directory, _) = create_short_recording();
    open_database(&directory).set_schema_version(999);
    for error in [
        Recorder::start(create_config(&directory)).unwrap_err(),
        RecordingReader::open(&directory).unwrap_err(),
    ] {
        assert!(error.to_string().contains("a newer pisight"), "{error}");
    }
}

#[test]
fn recorder_panic_is_an_error() {
    let directory = TempDir::new().unwrap();
    let (handle, _messages) = RecorderHandle::new(
        &RecorderConfig { overflow_policy: OverflowPolicy::Drop, ..create_config(&directory) },
        &EventBus::default(),
    );
    let thread = ThreadHandle::spawn("recorder", || panic!("expected by the test"));
    let error = Recorder { handle, thread }.finish().unwrap_err();
    assert!(error.to_string().contains("the recorder thread panicked"), "{error}");
}

#[test]
fn open_database_survives_deletion_of_its_files() {
    for suffixes in [&[""][..], &["-wal"], &["-shm"], &["", "-wal", "-shm"]] {
        let directory = TempDir::new().unwrap();
        let camera = FakeCamera::new(create_config(&directory));
        camera.record_event(0..4);
        for suffix in suffixes {
            fs::remove_file(directory.path().join(format!("pisight.db{suffix}"))).ok();
        }
        camera.record_event(4..8);
        camera.finish();
        let labels = Vec::from_iter(
            list_events(&directory).into_iter().map(|event| (event.id, event.label)),
        );
        assert_eq!(labels, [(2, "person".into()), (1, "person".into())], "{suffixes:?}");
        assert_eq!(list_recorded_ranges(&directory), vec![0..8; 1]);
    }
}
