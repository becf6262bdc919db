//! `pisight events`, and the limits that the user sets.

pub mod counts;

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    ChildProcess, create_pisight_command, parse_json_lines, run_expecting_failure,
    run_expecting_success, wait_until,
};
use crate::{create_detect_command, create_recorder_command, scene, storage, write_scene_video};

/// Two seconds of the scene on each of three days, at noon in UTC.
fn record_three_days(temporary_directory: &TempDir) -> std::path::PathBuf {
    let directory = temporary_directory.path().join("recordings");
    for day in 1..=3 {
        let video = temporary_directory.path().join("scene.mp4");
        scene::write_video(
            &video,
            20,
            &format!("-metadata creation_time=2027-01-0{day}T12:00:00Z"),
        );
        let mut command = create_detect_command(&video, "--zone");
        run_expecting_success(
            command.args(["Sky: 0,0 1,0 1,0.4 0,0.4", "--record"]).arg(&directory),
        );
    }
    directory
}

pub fn create_events_command(directory: &Path, options: &[&str]) -> Command {
    let mut command = create_pisight_command();
    command.env("TZ", "CET-1").args(["events", "--record"]).arg(directory).args(options);
    command
}

pub fn modify_database(directory: &Path, sql: &str) {
    let mut sqlite = Command::new("sqlite3");
    sqlite.args(["-cmd", ".timeout 60000"]).arg(directory.join("pisight.db")).arg(sql);
    run_expecting_success(&mut sqlite);
}

#[test]
fn export_has_the_recorded_frames_of_one_event_across_files() {
    let temporary_directory = TempDir::new().unwrap();
    let [directory, output] =
        ["recordings", "event.mp4"].map(|it| temporary_directory.path().join(it));
    let video = write_scene_video(&temporary_directory, 90, "");
    let options = "--segment-length 2s --record-before 1s --record-after 1s --record";
    run_expecting_success(create_detect_command(&video, options).arg(&directory));
    // The event is moved to the middle, so that there is video to omit at both ends.
    modify_database(
        &directory,
        "UPDATE events SET (start_ms, end_ms, duration_ms) =
             (SELECT min(start_ms) + 4200, min(start_ms) + 5700, 1500 FROM recordings) WHERE id = 1;
         INSERT OR IGNORE INTO clips SELECT 1, id, 0 FROM recordings",
    );
    let export = |id, output: &Path| {
        let mut command = create_events_command(&directory, &["--export", id, "--output"]);
        command.arg(output);
        command
    };
    run_expecting_success(&mut export("1", &output));
    let recordings = storage::list_files(&directory, "mp4");
    let recorded =
        Vec::from_iter(recordings.iter().flat_map(|it| storage::decode_video(it).frame_checksums));
    let exported = storage::decode_video(&output);
    assert_eq!(
        (exported.frame_checksums.as_slice(), exported.errors.as_str()),
        (&recorded[30..70], "")
    );
    assert!((exported.seconds - 4.0).abs() < 0.01, "{}", exported.seconds);
    assert!(!std::fs::read(&output).unwrap().windows(4).any(|it| it == b"mvex"));

    assert!(run_expecting_failure(&mut export("999", &output), 1).contains("does not exist"));
    assert!(
        run_expecting_failure(&mut export("1", &recordings[0]), 1).contains("another --output")
    );
    run_expecting_failure(&mut create_events_command(&directory, &["--export", "1"]), 2);
}

#[test]
fn deletion_removes_only_the_video_that_nothing_else_needs() {
    let temporary_directory = TempDir::new().unwrap();
    let video = write_scene_video(&temporary_directory, 15, "");
    for (mode, remaining_count) in [("events", 0), ("continuous", 1)] {
        let directory = temporary_directory.path().join(mode);
        run_expecting_success(
            create_detect_command(&video, "--record-mode").args([mode, "--record"]).arg(&directory),
        );
        let ids =
            Vec::from_iter(storage::list_events(&directory).iter().map(|it| it["id"].to_string()));
        let count_files =
            || ["jpg", "mp4", "jsonl", "keep"].map(|it| storage::list_files(&directory, it).len());
        let create_command = |flag, ids: &str| create_events_command(&directory, &[flag, ids]);
        run_expecting_success(&mut create_command("--keep", &ids[0]));
        run_expecting_failure(&mut create_command("--delete", &format!("{},999", ids[0])), 1);
        assert_eq!(count_files(), [ids.len(), 1, 1, 1]);
        run_expecting_success(&mut create_command("--delete", &ids[0]));
        assert_eq!(count_files(), [ids.len() - 1, 1, 1, 0]);
        run_expecting_success(&mut create_command("--delete", &ids[1..].join(",")));
        assert_eq!(count_files(), [0, remaining_count, remaining_count, 0]);
        assert!(storage::list_events(&directory).is_empty());
        storage::assert_consistent(&directory);
    }
}

#[test]
fn event_deleted_during_its_post_roll_stays_deleted_and_its_open_clip_is_removed() {
    let temporary_directory = TempDir::new().unwrap();
    let directory = temporary_directory.path().join("recordings");
    let options = "--record-mode events --record-after 1h --events -";
    let mut recorder = ChildProcess::start(&mut create_recorder_command(&directory, options));
    wait_until("an event", || (!recorder.stdout().is_empty()).then_some(()));
    let id = wait_until("an ended event with a clip", || {
        let mut events = storage::list_events(&directory).into_iter();
        events.find(|it| it["end"].is_string() && it["clip"].is_string()).map(|it| it["id"].clone())
    });
    run_expecting_success(&mut create_events_command(&directory, &["--delete", &id.to_string()]));
    // As if every other event had been deleted too, though the scene raises them without a pause.
    modify_database(
        &directory,
        "CREATE TRIGGER unlink BEFORE INSERT ON clips BEGIN SELECT RAISE(IGNORE); END; DELETE FROM clips",
    );
    let open_clip = wait_until("a clip", || storage::list_files(&directory, "mp4").pop());
    recorder.stop();
    assert!(storage::list_events(&directory).iter().all(|event| event["id"] != id));
    assert!(!open_clip.exists());
}

#[test]
fn events_are_listed_and_filtered_by_time_class_and_zone() {
    let temporary_directory = TempDir::new().unwrap();
    let directory = record_three_days(&temporary_directory);
    let mut command = create_events_command(&directory, &["--json"]);
    let all_events = parse_json_lines(&run_expecting_success(&mut command));
    assert!(all_events.is_sorted_by_key(|event| event["start"].as_str()));
    let assert_filter = |options: &[&str], predicate: &dyn Fn(&Value) -> bool| {
        let expected = Vec::from_iter(all_events.iter().filter(|event| predicate(event)).cloned());
        assert!(!expected.is_empty() && expected.len() < all_events.len(), "{options:?}");
        assert_eq!(
            parse_json_lines(&run_expecting_success(
                create_events_command(&directory, options).arg("--json")
            )),
            expected
        );
    };
    let get_day = |event: &Value| event["start"].as_str().unwrap()[8..10].parse::<u8>().unwrap();
    assert_filter(&["--since", "2027-01-02"], &|event| get_day(event) >= 2);
    assert_filter(&["--until", "2027-01-02"], &|event| get_day(event) <= 2);
    assert_filter(&["--since", "2027-01-02 12:30", "--until", "2027-01-03T11:00Z"], &|event| {
        get_day(event) == 2
    });
    assert_filter(&["--class", "Car, bird"], &|event| {
        event["label"] == "car" || event["label"] == "bird"
    });
    assert_filter(&["--zone", "sky"], &|event| event["zones"][0] == "Sky");
    assert_filter(&["--limit", "1"], &|event| Some(event) == all_events.last());

    let table = run_expecting_success(&mut create_events_command(&directory, &[]));
    assert_eq!(table.lines().count(), 1 + all_events.len());
    let row = table.lines().nth(1).unwrap();
    assert!(
        row.contains("2027-01-01 13:00:00") && row.ends_with("T12-00-00.000Z.mp4 at 0:00"),
        "{row}"
    );
    let output = create_events_command(&directory, &["--since", "soon"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("write 2027-01-02"));
    assert!(
        run_expecting_failure(&mut create_events_command(temporary_directory.path(), &[]), 1)
            .contains("no recordings here")
    );
}

#[test]
fn listing_of_several_batches_is_complete_and_ordered_and_ends_at_a_closed_pipe() {
    let parent = TempDir::new().unwrap();
    let directory = parent.path().join("recordings");
    storage::run_recovery(&directory);
    // Higher ids start earlier.
    modify_database(
        &directory,
        "INSERT INTO events (camera, label, score, start_ms, end_ms, duration_ms, zones, box, running_ms)
         SELECT iif(value = 1, 'shed', 'drive'), 'car', 1, 9000 - value, 9000, 0, '[]', '[0,0,0,0]', 0
         FROM generate_series(1, 2500)",
    );
    for options in [&["--json"][..], &["--csv"], &[]] {
        let mut command = create_events_command(&directory, options);
        let text = run_expecting_success(&mut command);
        let ids = text.lines().filter_map(|line| {
            line.trim_start_matches(r#"{"id":"#).split([',', ' ']).next()?.parse::<i64>().ok()
        });
        assert!(ids.eq((1..=2500).rev()) && text.contains("shed"), "{options:?}");

        let (_, closed_pipe) = std::io::pipe().unwrap();
        let output = command.stdout(closed_pipe).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn since_includes_long_and_open_events_that_started_earlier() {
    let parent = TempDir::new().unwrap();
    let directory = parent.path().join("recordings");
    storage::run_recovery(&directory);
    modify_database(
        &directory,
        "INSERT INTO events (label, score, start_ms, end_ms, duration_ms, zones, box, running_ms)
         SELECT 'car', 1, column1, column2, 0, '[]', '[0,0,0,0]', 0
         FROM (VALUES (0, NULL), (1000, 60000), (2000, 59999), (60001, 60001))",
    );
    let list_ids = || {
        let options = ["--json", "--since", "1970-01-01T00:01Z", "--until", "1970-01-01T00:01Z"];
        let events = crate::collect_messages(&mut create_events_command(&directory, &options));
        Vec::from_iter(events.iter().map(|event| event["id"].as_i64().unwrap()))
    };
    assert_eq!(list_ids(), [1, 2]);
    modify_database(&directory, "DELETE FROM events WHERE id = 1");
    assert_eq!(list_ids(), [2]);
}

#[test]
fn max_age_deletes_recordings_and_events_unless_kept() {
    let temporary_directory = TempDir::new().unwrap();
    let directory = record_three_days(&temporary_directory);
    let recordings = storage::list_files(&directory, "mp4");
    assert!(
        run_expecting_success(&mut create_events_command(&directory, &["--keep", "1"]))
            .contains(", kept")
    );
    assert!(
        run_expecting_failure(&mut create_events_command(&directory, &["--keep", "999"]), 1)
            .contains("has no recording")
    );

    let mut run = ChildProcess::start(&mut create_recorder_command(
        &directory,
        "--max-age 1s --record-mode events --event-confidence 1",
    ));
    wait_until("the deletion of the newest recording", || (!recordings[2].exists()).then_some(()));
    assert_eq!(storage::list_files(&directory, "mp4"), recordings[..1]);
    run_expecting_success(&mut create_events_command(&directory, &["--release", "1"]));
    wait_until("the deletion of the events", || {
        storage::list_events(&directory).is_empty().then_some(())
    });
    run.stop();
    assert_eq!(storage::get_total_size(&directory), 0);
}

#[test]
fn rebuilt_database_orders_the_recordings_of_all_cameras_by_start() {
    let parent = TempDir::new().unwrap();
    let (directory, settings) = (parent.path().join("recordings"), parent.path().join("a.toml"));
    let sections = "source = 'test'\nresolution = '160x90'\nfps = 10\n[camera.a]\n[camera.b]";
    std::fs::write(&settings, sections).unwrap();
    let mut command = create_pisight_command();
    command.args("run --threads 1 --detect-fps 1 --segment-length 1s --config".split(' '));
    let mut run = ChildProcess::start(command.arg(settings).arg("--record").arg(&directory));
    let list_cameras = || {
        storage::query_database(&directory, "SELECT camera FROM recordings ORDER BY id")
            .replace('\n', "")
    };
    run.wait_for_log("recording to", 1);
    wait_until("interleaved recordings", || {
        (list_cameras().matches("ba").count() > 1).then_some(())
    });
    run.stop();
    for suffix in ["", "-wal", "-shm"] {
        std::fs::remove_file(directory.join(format!("pisight.db{suffix}"))).unwrap();
    }
    storage::run_recovery(&directory);
    // Retention removes them in the order of their ids.
    let starts = storage::query_database(&directory, "SELECT start_ms FROM recordings ORDER BY id");
    assert!(starts.lines().is_sorted() && list_cameras().contains("ba"), "{starts}");
}
