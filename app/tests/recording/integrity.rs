//! The database, the keep markers and the permissions of a recording directory.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use walkdir::WalkDir;

use crate::delivery::list_ids;
use crate::released::copy_fixture;
use crate::support::camera::Camera;
use crate::support::{create_pisight_command, parse_json_lines, run_expecting_success, wait_until};
use crate::{
    collect_messages, create_detect_command, create_recorder_command, scene, storage,
    write_scene_video,
};

fn set_keep(directory: &Path, flag: &str, id: &str) {
    run_expecting_success(
        create_pisight_command().args(["events", flag, id, "--record"]).arg(directory),
    );
}

fn list_kept_ids(directory: &Path) -> Vec<i64> {
    let kept = storage::list_events(directory).into_iter().filter(|event| event["keep"] == true);
    kept.map(|event| event["id"].as_i64().unwrap()).collect()
}

#[test]
fn keep_does_not_apply_to_overlapping_events() {
    let directory = TempDir::new().unwrap();
    let recordings = directory.path().join("recordings");
    let options = "--events - --segment-length 1s --record-before 0s --record-after 0s";
    let mut run =
        crate::support::ChildProcess::start(&mut create_recorder_command(&recordings, options));
    let count_messages =
        |message_type| list_ids(&parse_json_lines(&run.stdout()), message_type).len();
    wait_until("an event with a clip", || {
        (count_messages("start") > 0
            && storage::list_events(&recordings).first()?["clip"].is_string())
        .then_some(())
    });
    set_keep(&recordings, "--keep", "1");
    wait_until("later events", || (count_messages("end") > 2).then_some(()));
    run.stop();
    assert_eq!(list_kept_ids(&recordings), [1]);
    let markers = storage::list_files(&recordings, "keep");
    let clip_count =
        storage::query_database(&recordings, "SELECT count(*) FROM clips WHERE event = 1");
    assert_eq!(markers.len().to_string(), clip_count.trim());
    assert!(markers.iter().all(|marker| fs::read_to_string(marker).unwrap() == "1\n"));
}

#[test]
fn released_and_manual_keep_markers_prevent_deletion() {
    let Some(directory) = copy_fixture("archive") else { return };
    let recordings = directory.path().join("archive");
    assert_eq!(list_kept_ids(&recordings), [2]);
    let videos = storage::list_files(&recordings, "mp4");
    let expire_recordings = || {
        let mut database = Command::new("sqlite3");
        database.arg(recordings.join("pisight.db"));
        run_expecting_success(database.arg("UPDATE state SET running_ms = running_ms + 60000"));
        storage::run_idle_recorder(&recordings, "--max-age 1s");
        storage::list_files(&recordings, "mp4")
    };

    fs::write(videos[3].with_extension("keep"), "").unwrap();
    assert_eq!(expire_recordings(), videos);
    set_keep(&recordings, "--keep", "3");
    set_keep(&recordings, "--release", "3");
    assert_eq!(expire_recordings(), videos);
    set_keep(&recordings, "--release", "2");
    assert_eq!(expire_recordings(), videos[3..]);
}

#[test]
fn database_deleted_while_recording_is_reported_and_restored() {
    let directory = TempDir::new().unwrap();
    let recordings = directory.path().join("recordings");
    let mut camera = Camera::start(&mut create_recorder_command(&recordings, "--events -"));
    let login = format!("pisight:{}", crate::support::PASSWORD);
    let get_health = |camera: &Camera| camera.send_request("/api/health", &["--user", &login]);
    wait_until("an event", || storage::list_events(&recordings).pop());
    let mut deletion_time: Option<Instant> = None;
    wait_until("the report", || {
        // The report lasts 3 s, so a slow request can miss it.
        if deletion_time.is_none_or(|time| time.elapsed() > Duration::from_secs(10)) {
            fs::remove_file(recordings.join("pisight.db")).ok();
            deletion_time = Some(Instant::now());
        }
        let reply = get_health(&camera);
        (reply.status == 503 && String::from_utf8_lossy(&reply.body).contains("pisight.db"))
            .then_some(())
    });
    wait_until("the recovery", || (get_health(&camera).status == 200).then_some(()));
    crate::wait_for_more_events(&camera.process);
    camera.process.stop();

    let (events, messages) =
        (storage::list_events(&recordings), parse_json_lines(&camera.process.stdout()));
    let stored_ids = Vec::from_iter(events.iter().map(|event| event["id"].as_i64().unwrap()));
    assert_eq!(stored_ids, list_ids(&messages, "start"));
    assert!(events.iter().all(|event| event["label"] != "unknown"), "{events:?}");
    storage::assert_consistent(&recordings);
}

#[test]
fn ids_are_not_reused_after_the_database_and_the_snapshots_are_deleted() {
    let directory = TempDir::new().unwrap();
    let recordings = directory.path().join("recordings");
    let mut command = create_detect_command(&write_scene_video(&directory, 10, ""), "--record");
    let first_ids = list_ids(&collect_messages(command.arg(&recordings)), "start");
    for file in
        ["db", "jpg"].iter().flat_map(|extension| storage::list_files(&recordings, extension))
    {
        fs::remove_file(file).unwrap();
    }
    assert_eq!(
        list_ids(&collect_messages(&mut command), "start")[0],
        first_ids.last().unwrap() + 1
    );
}

#[test]
fn stored_files_are_readable_by_the_group_and_not_by_others() {
    let directory = TempDir::new().unwrap();
    let (video, output) = (write_scene_video(&directory, 10, ""), directory.path().join("output"));
    let mut command = scene::create_scene_command("detect");
    command.arg(video).arg("--record").arg(&output).arg("--events").arg(output.join("log.jsonl"));
    run_expecting_success(command.env("XDG_STATE_HOME", directory.path()));
    set_keep(&output, "--keep", "1");
    assert_eq!(storage::list_files(&output, "keep").len(), 1);
    for entry in WalkDir::new(&output).into_iter().map(Result::unwrap) {
        let mode = fs::metadata(entry.path()).unwrap().permissions().mode();
        assert_eq!(mode & 0o047, 0o040, "{:?} has mode {mode:o}", entry.path());
    }
}
