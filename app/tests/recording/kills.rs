//! SIGKILL at random times. `PISIGHT_KILLS=100` is the full check.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::Signal;

use crate::cameras::{WORKING_CAMERAS, create_four_camera_command, filter_by_camera};
use crate::support::{ChildProcess, parse_json_lines, wait_until};
use crate::{create_recorder_command, get_iteration_count, storage};

#[test]
fn sigkill_loses_at_most_two_seconds_and_restart_recovers() {
    let create_command = |directory: &Path, options: &str| {
        create_recorder_command(directory, &format!("--events - {options}"))
    };
    check_kills(create_command, &[""], get_iteration_count("PISIGHT_KILLS", 4));
}

#[test]
fn sigkill_of_four_cameras_with_one_failing_loses_at_most_two_seconds() {
    check_kills(
        create_four_camera_command,
        &WORKING_CAMERAS,
        get_iteration_count("PISIGHT_KILLS", 2),
    );
}

/// Returns the messages of `run` that name a snapshot.
fn list_published(run: &ChildProcess) -> Vec<serde_json::Value> {
    parse_json_lines(&run.stdout()).into_iter().filter(|it| it["snapshot"].is_string()).collect()
}

/// `cameras` are the file name prefixes of the cameras whose video must be complete.
fn check_kills(
    create_command: impl Fn(&Path, &str) -> Command,
    cameras: &[&str],
    round_count: u64,
) {
    // A kill does not involve the disk, and other tests would make its syncs slow.
    let temporary_directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let directory = temporary_directory.path().join("recordings");
    let mut rng = fastrand::Rng::with_seed(6);
    let (mut finished, mut published, mut max_lost_seconds) =
        (BTreeMap::new(), Vec::new(), 0.0_f64);
    for round in 0..round_count {
        let initial_files = storage::list_files(&directory, "mp4");
        let list_new_files = |camera| {
            let mut files = filter_by_camera(&storage::list_files(&directory, "mp4"), camera);
            files.retain(|file| !initial_files.contains(file));
            files
        };
        let mode = if round % 2 == 0 { "continuous" } else { "events" };
        let options = format!("--json --segment-length 2s --record-mode {mode}");
        let mut run = ChildProcess::start(&mut create_command(&directory, &options));
        // Some kills interrupt startup, including its recovery from the previous kill.
        let is_early = round % 4 == 2;
        if !is_early {
            wait_until("new recordings", || {
                cameras.iter().all(|camera| !list_new_files(camera).is_empty()).then_some(())
            });
        }
        if round == 0 {
            wait_until("a finished recording and a published snapshot", || {
                let has_finished = cameras.iter().any(|camera| list_new_files(camera).len() > 1);
                (has_finished && !list_published(&run).is_empty()).then_some(())
            });
        }
        std::thread::sleep(Duration::from_millis(rng.u64(..if is_early { 300 } else { 4000 })));
        if !is_early {
            // The loss is measured by the wall clock, so the process must not have just been starved.
            let count_frames = || run.stdout().matches(r#""frame":"#).count();
            let min_count = count_frames() + 4 * cameras.len();
            wait_until("more frames", || (count_frames() >= min_count).then_some(()));
        }
        let crash_time = storage::to_unix_seconds(Timestamp::now());
        run.send_signal(Signal::KILL);
        run.wait();

        published.extend(list_published(&run));
        for mut new_files in cameras.iter().map(|it| list_new_files(it)).filter(|it| !it.is_empty())
        {
            let lost_seconds = storage::compute_lost_seconds(&new_files, crash_time);
            max_lost_seconds = max_lost_seconds.max(lost_seconds);
            new_files.pop();
            finished
                .extend(new_files.into_iter().map(|file| (std::fs::read(&file).unwrap(), file)));
        }
    }
    storage::run_recovery(&directory);
    storage::assert_consistent(&directory);
    for file in storage::list_files(&directory, "mp4") {
        assert_eq!(storage::list_box_types(&file), ["ftyp", "mdat", "moov"], "{file:?}");
    }
    assert!(finished.iter().all(|(bytes, file)| std::fs::read(file).unwrap() == *bytes));
    let events = storage::list_events(&directory);
    for message in &published {
        let is_same_event = |event: &serde_json::Value| {
            ["id", "snapshot"].iter().all(|key| event[key] == message[key])
        };
        assert!(events.iter().any(is_same_event), "no stored event matches {message}");
    }
    println!(
        "{} segments, {} events; at most {max_lost_seconds:.2} s lost",
        finished.len(),
        events.len()
    );
    assert!(max_lost_seconds <= 2.0);
}
