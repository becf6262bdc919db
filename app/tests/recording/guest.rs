//! Recording to ext4 in a virtual machine, with freezes, I/O errors, clock steps and power cuts.
//! `PISIGHT_POWER_CUTS=10` is the full check, in which every second run has four cameras.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cameras::{WORKING_CAMERAS, create_four_camera_command, filter_by_camera};
use crate::support::{ChildProcess, get_project_directory, wait_until};
use crate::{
    create_recorder_command, get_iteration_count, run_shell, storage, wait_for_more_events,
};

const RECORDING_DIRECTORY: &str = "/mnt/recordings";

/// The guest's state immediately before the power cut.
#[derive(Serialize, Deserialize)]
struct GuestState {
    /// The file name prefix of each camera, and the first of its contiguous recordings that the
    /// power cut ends.
    first_recordings: Vec<(String, PathBuf)>,
    /// Every recording but those being written, with its size.
    finished: Vec<(PathBuf, u64)>,
}

#[test]
#[ignore = "`make test-vm` runs it"]
fn vm_recordings_survive_disk_errors_clock_steps_and_power_cuts() {
    let temporary_directory = tempfile::tempdir().unwrap();
    let [disk, script] =
        ["disk.img", "guest.sh"].map(|file_name| temporary_directory.path().join(file_name));
    File::create(&disk).unwrap().set_len(128 << 20).unwrap();
    run_shell(&format!("/sbin/mkfs.ext4 -q -b 4096 {}", disk.display()));
    // After the first round's clock step, their names can sort after those of a later round.
    let mut earlier_names = Vec::new();
    let get_name = |file: &PathBuf| file.file_name().unwrap().to_owned();
    for round in 0..get_iteration_count("PISIGHT_POWER_CUTS", 1) {
        let test_binary = std::env::current_exe().unwrap();
        let line = format!(
            "ROUND={round} '{}' --ignored --nocapture guest::record_until_power_cut",
            test_binary.display()
        );
        fs::write(&script, line).unwrap();
        let mut command = Command::new(get_project_directory().join("tools/vm/run.sh"));
        let status = command
            .arg("--disk")
            .args([&disk, &script, temporary_directory.path()])
            .status()
            .unwrap();
        assert_eq!(status.code(), Some(137), "the power was not cut");

        let state = fs::read(temporary_directory.path().join("guest-state")).unwrap();
        let GuestState { first_recordings, finished } = serde_json::from_slice(&state).unwrap();
        let crash_time = fs::read_to_string(temporary_directory.path().join("time"))
            .unwrap()
            .trim()
            .parse()
            .unwrap();
        let copy = extract_files(&disk);
        let directory = copy.path().join("recordings");
        for (path, size) in &finished {
            assert_eq!(fs::metadata(directory.join(path)).unwrap().len(), *size, "{path:?}");
        }
        for (camera, first_recording) in first_recordings {
            let mut last_recordings = list_recordings(&directory, &camera);
            last_recordings.retain(|file| *file >= directory.join(&first_recording));
            last_recordings.retain(|file| !earlier_names.contains(&get_name(file)));
            let lost_seconds = storage::compute_lost_seconds(&last_recordings, crash_time);
            println!(
                "cut {round} {camera}: {} finished segments kept, {lost_seconds:.2} s lost",
                finished.len()
            );
            assert!((-1.0..=2.0).contains(&lost_seconds));
        }
        earlier_names.extend(storage::list_files(&directory, "mp4").iter().map(get_name));
        storage::run_recovery(&directory);
        storage::assert_consistent(&directory);
        assert!(!storage::list_events(&directory).is_empty());
        assert_eq!(storage::list_files(&directory, "db"), [directory.join("pisight.db")]);
    }
}

/// The recordings of the section `camera`, or if that is empty those of a run without sections.
fn list_recordings(directory: &Path, camera: &str) -> Vec<PathBuf> {
    let prefix = if camera.is_empty() { "2" } else { camera };
    filter_by_camera(&storage::list_files(directory, "mp4"), prefix)
}

/// Extracts the files from a copy of `disk` after journal replay. `disk` itself is not modified.
fn extract_files(disk: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    let image = copy.path().join("disk.img");
    fs::copy(disk, &image).unwrap();
    run_shell(&format!("/sbin/e2fsck -p -E journal_only {}", image.display()));
    let mut dump = Command::new("/sbin/debugfs");
    crate::support::run_expecting_success(dump.current_dir(&copy).args([
        "-R",
        "rdump recordings .",
        "disk.img",
    ]));
    copy
}

#[test]
#[ignore = "runs inside the virtual machine"]
fn record_until_power_cut() {
    let round: u64 = std::env::var("ROUND").expect("this runs only in the guest").parse().unwrap();
    run_shell("modprobe -a virtio_blk crc32c_generic ext4");
    run_shell("dmesg --console-off");
    run_shell("mount /dev/vda /mnt");
    let directory = Path::new(RECORDING_DIRECTORY);
    // Odd rounds have four cameras, one of which keeps failing.
    let (mut command, cameras) = if round.is_multiple_of(2) {
        (
            create_recorder_command(directory, "--events - --segment-length 3s --detect-fps 2"),
            &[""][..],
        )
    } else {
        (
            create_four_camera_command(directory, "--segment-length 3s --detect-fps 0.5 --fps 5"),
            &WORKING_CAMERAS[..],
        )
    };
    let mut initial_files = storage::list_files(directory, "mp4");
    let mut run = ChildProcess::start(
        command.args(["--line", "a: 0.5,0 0.5,1"]).env("XDG_STATE_HOME", "/run"),
    );
    if round == 0 {
        storage::wait_for_recordings(directory, 1);
        inject_faults(&mut run, directory);
        initial_files = storage::list_files(directory, "mp4");
    }

    let get_relative_path = |file: &Path| file.strip_prefix(directory).unwrap().to_owned();
    let first_recordings = Vec::from_iter(cameras.iter().map(|&camera| {
        let find_new = || {
            list_recordings(directory, camera).into_iter().find(|it| !initial_files.contains(it))
        };
        (camera.to_owned(), get_relative_path(&wait_until("a new recording", find_new)))
    }));
    // The power cut must also interrupt files that follow a camera's first.
    if round > 0 {
        storage::wait_for_recordings(directory, cameras.len());
    }
    std::thread::sleep(Duration::from_millis(fastrand::Rng::with_seed(round).u64(..6000)));
    let finished = Vec::from_iter(cameras.iter().flat_map(|camera| {
        let mut files = list_recordings(directory, camera);
        files.remove(files.iter().rposition(|it| !initial_files.contains(it)).unwrap());
        files
    }));
    let finished = finished
        .iter()
        .map(|file| (get_relative_path(file), file.metadata().unwrap().len()))
        .collect();
    let state = GuestState { first_recordings, finished };
    fs::write("/out/guest-state", serde_json::to_vec(&state).unwrap()).unwrap();
    Command::new("bash")
        .args(["-c", "echo $EPOCHREALTIME >/out/time; power_cut"])
        .status()
        .unwrap();
}

fn inject_faults(run: &mut ChildProcess, directory: &Path) {
    run_shell("fsfreeze --freeze /mnt");
    run.wait_for_log("the disk is too slow", 1);
    wait_for_more_events(run);
    run_shell("fsfreeze --unfreeze /mnt");
    run.wait_for_log("recording has resumed", 1);

    // As ext4 does when a card returns errors.
    run_shell("mount -o remount,abort /mnt");
    run.wait_for_log("recording is interrupted", 2);
    wait_for_more_events(run);
    // The recorder must have closed its files.
    let try_unmount = || Command::new("umount").arg("/mnt").output().unwrap().status.success();
    wait_until("the unmount", || try_unmount().then_some(()));
    run_shell("mount /dev/vda /mnt");
    run.wait_for_log("recording has resumed", 2);

    // Steps the clock back, and then forward as the first NTP synchronization does.
    let current_time = Timestamp::now().as_second() + 600;
    for stepped_time in [current_time - 400 * 86_400, current_time] {
        let initial_files = storage::list_files(directory, "mp4");
        run_shell(&format!("date --set @{stepped_time}"));
        let is_new = |file: &PathBuf| {
            (-0.5..100.0).contains(&(storage::parse_start_time(file) - stepped_time as f64))
        };
        wait_until("a recording with the stepped time", || {
            storage::list_files(directory, "mp4")
                .into_iter()
                .find(|file| is_new(file) && !initial_files.contains(file))
        });
    }
    assert_eq!(run.stderr().matches("recording is interrupted").count(), 2);
}
