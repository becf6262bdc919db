//! Small file systems that become full, read-only or unmounted.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::delivery::list_ids;
use crate::listing::modify_database;
use crate::support::{
    ChildProcess, create_ffmpeg_command, parse_json_lines, run_expecting_failure,
    run_expecting_success,
};
use crate::{
    create_detect_command, create_recorder_command, run_in_namespaces, run_shell, scene, storage,
    wait_for_more_events,
};

const MB: u64 = 1_000_000;

/// A file system of 12 MB, and a noisy video of four seconds that fills it quickly.
struct TestDisk {
    temporary_directory: TempDir,
    mount_point: PathBuf,
    directory: PathBuf,
    video: PathBuf,
}

impl TestDisk {
    fn run_test(body: impl FnOnce(&Self)) {
        run_in_namespaces(|| {
            let temporary_directory = TempDir::new().unwrap();
            let [mount_point, directory, video] = ["drive", "drive/recordings", "noisy.mp4"]
                .map(|name| temporary_directory.path().join(name));
            fs::create_dir(&mount_point).unwrap();
            scene::write_video(&video, 40, "-vf scale=320:180,noise=alls=12:allf=t");
            run_shell(&format!(
                "mount -t tmpfs -o size={} drive {}",
                12 * MB,
                mount_point.display()
            ));
            let disk = Self { temporary_directory, mount_point, directory, video };
            body(&disk);
            disk.run_mount_command("umount --lazy");
        });
    }

    fn run_mount_command(&self, command: &str) {
        run_shell(&format!("{command} {}", self.mount_point.display()));
    }

    fn get_free_space(&self) -> u64 {
        let statistics = rustix::fs::statvfs(&self.mount_point).unwrap();
        statistics.f_bavail * statistics.f_frsize
    }

    /// Extends an unrelated file until at most `free_bytes` remain. It does so one page at a time,
    /// since a running recorder allocates and frees space concurrently.
    fn fill_until_free_space(&self, free_bytes: u64) {
        let path = self.mount_point.join("other");
        let mut file = File::options().create(true).append(true).open(path).unwrap();
        while self.get_free_space() > free_bytes {
            if let Err(error) = file.write_all(&[0; 4096]) {
                assert_eq!(error.kind(), ErrorKind::StorageFull);
            }
        }
    }

    fn record_video(&self, repeat_count: usize, options: &str) {
        let mut command = create_detect_command(&self.video, options);
        run_expecting_success(
            command.args(vec![&self.video; repeat_count - 1]).arg("--record").arg(&self.directory),
        );
    }

    fn start_recorder(&self, options: &str) -> ChildProcess {
        let mut command = create_recorder_command(&self.directory, options);
        command.args("--events - --segment-length 1s --line".split(' ')).arg("a: 0.5,0 0.5,1");
        ChildProcess::start(command.env("XDG_STATE_HOME", self.temporary_directory.path()))
    }
}

fn count_interruptions(run: &ChildProcess) -> usize {
    run.stderr().matches("recording is interrupted").count()
}

/// Waits for the message that the disk has failed or recovered, and returns it.
fn wait_for_disk_health(run: &ChildProcess, is_healthy: bool) -> serde_json::Value {
    crate::support::wait_until("the disk's health message", || {
        let mut messages = parse_json_lines(&run.stdout()).into_iter();
        messages.find(|message| message["check"] == "disk" && message["healthy"] == is_healthy)
    })
}

fn is_empty(directory: &Path) -> bool {
    directory.read_dir().unwrap().next().is_none()
}

#[test]
fn retention_keeps_min_free_space_newest_recordings_and_unrelated_files() {
    TestDisk::run_test(|disk| {
        // Small files precede large ones, so that successive deletions free more space.
        disk.record_video(3, "--bitrate 50k --segment-length 1s");
        let oldest = storage::list_files(&disk.directory, "mp4");
        let unrelated_files =
            [disk.directory.join("notes.txt"), oldest[0].with_file_name("holiday.mov")];
        unrelated_files.iter().for_each(|file| fs::write(file, "mine").unwrap());
        for _ in 0..3 {
            disk.record_video(8, "--bitrate 1500k");
            assert!(disk.get_free_space() >= 12 * MB / 10, "{}", disk.get_free_space());
        }
        assert!(disk.get_free_space() < 4 * MB, "{}", disk.get_free_space());
        assert!(
            oldest.iter().all(|file| !file.exists() || fs::metadata(file).unwrap().len() > 100_000)
        );
        assert!(unrelated_files.iter().all(|file| fs::read(file).unwrap() == b"mine"));
        assert!(
            storage::list_events(&disk.directory).iter().all(|event| event["clip"].is_string())
        );
        storage::assert_consistent(&disk.directory);
    });
}

#[test]
fn gradual_external_disk_usage_does_not_shrink_the_recordings() {
    TestDisk::run_test(|disk| {
        let options = "--bitrate 800k --segment-length 1s --min-free 6MB";
        disk.record_video(16, options);
        let initial_size = storage::get_total_size(&disk.directory);
        while disk.get_free_space() > 3 * MB {
            disk.fill_until_free_space(disk.get_free_space() - MB / 2);
            disk.record_video(1, options);
            let current_size = storage::get_total_size(&disk.directory);
            assert!(
                current_size.abs_diff(initial_size) < MB / 2,
                "from {initial_size} to {current_size} bytes"
            );
        }
    });
}

#[test]
fn externally_filled_disk_loses_no_recordings_and_recording_resumes() {
    TestDisk::run_test(|disk| {
        disk.record_video(2, "--bitrate 100k --segment-length 1s");
        let (size, oldest) =
            (storage::get_total_size(&disk.directory), storage::list_files(&disk.directory, "mp4"));
        disk.fill_until_free_space(3 * MB);
        let mut run = disk.start_recorder("--min-free 5MB --bitrate 400k");
        run.wait_for_log("removed to keep 5.0 MB free", 1);
        run.wait_for_log("other files have reduced the free space below --min-free", 1);
        crate::support::wait_until("the deletion of the oldest recording", || {
            (!oldest[0].exists()).then_some(())
        });
        storage::wait_for_recordings(&disk.directory, 1);

        disk.fill_until_free_space(0);
        run.wait_for_log("the disk is full", 1);
        wait_for_more_events(&run);
        assert!(storage::get_total_size(&disk.directory) >= size);
        let message = run_expecting_failure(
            create_detect_command(&disk.video, "--record").arg(disk.mount_point.join("more")),
            1,
        );
        assert!(message.contains("the disk is full"), "{message}");

        fs::remove_file(disk.mount_point.join("other")).unwrap();
        storage::wait_for_recordings(&disk.directory, 1);
        run.wait_for_log("recording has resumed", 1);
        run.stop();
        assert_eq!(count_interruptions(&run), 1);
        storage::run_recovery(&disk.directory);
        storage::assert_consistent(&disk.directory);
    });
}

#[test]
fn retention_frees_the_space_that_recovery_needs_on_a_full_disk() {
    TestDisk::run_test(|disk| {
        disk.record_video(1, "--bitrate 3M");
        // The final `moov` of this many frames needs several new pages.
        let video = disk.video.with_file_name("long.mp4");
        let source = "-f lavfi -i color=size=32x32:rate=50 -frames:v 3000 -preset ultrafast";
        run_expecting_success(create_ffmpeg_command().args(source.split(' ')).arg(&video));
        let options = "--size 32 --detect-fps 0.001 --segment-length 1h --record";
        run_expecting_success(create_detect_command(&video, options).arg(&disk.directory));
        let last_row = "FROM recordings ORDER BY id DESC LIMIT 1";
        let name = storage::query_database(&disk.directory, &format!("SELECT name {last_row}"));
        let recording = disk.directory.join(name.trim());
        let contents = fs::read(&recording).unwrap();
        let moov_offset = contents.windows(4).rposition(|it| it == b"moov").unwrap() - 4;
        fs::write(&recording, &contents[..moov_offset]).unwrap();
        let sql =
            format!("UPDATE recordings SET duration_ms = NULL WHERE id = (SELECT id {last_row})");
        modify_database(&disk.directory, &sql);
        // Recreates the WAL files, which sqlite3 has removed.
        storage::list_events(&disk.directory);

        disk.fill_until_free_space(0);
        let mut run = disk.start_recorder("--max-size 1MB --min-free 0");
        run.wait_for_log("repaired", 1);
        run.stop();
    });
}

#[test]
fn unmounted_drive_is_not_written_and_recording_resumes_after_remount() {
    TestDisk::run_test(|disk| {
        let backup_mount = disk.temporary_directory.path().join("backup");
        fs::create_dir(&backup_mount).unwrap();
        run_shell(&format!(
            "mount --bind {} {}",
            disk.mount_point.display(),
            backup_mount.display()
        ));
        let remount =
            || disk.run_mount_command(&format!("mount --bind {}", backup_mount.display()));
        let mut run = disk.start_recorder("");
        storage::wait_for_recordings(&disk.directory, 1);
        let message = run_expecting_failure(
            create_detect_command(&disk.video, "--record").arg(&disk.directory),
            1,
        );
        assert!(message.contains("another pisight is recording"), "{message}");

        disk.run_mount_command("umount --lazy");
        run.wait_for_log("the directory was removed", 1);
        wait_for_more_events(&run);
        assert!(is_empty(&disk.mount_point));
        remount();
        run.wait_for_log("recording has resumed", 1);
        run.stop();
        assert_eq!(count_interruptions(&run), 1);

        disk.run_mount_command("umount");
        let mut run = disk.start_recorder("");
        run.wait_for_log("no drive is mounted at", 1);
        wait_for_more_events(&run);
        assert!(is_empty(&disk.mount_point));
        remount();
        storage::wait_for_recordings(&disk.directory, 1);
        run.stop();
        storage::run_recovery(&disk.directory);
        storage::assert_consistent(&disk.directory);
        run_shell(&format!("umount {}", backup_mount.display()));
    });
}

#[test]
fn recording_starts_when_a_read_only_disk_becomes_writable() {
    TestDisk::run_test(|disk| {
        disk.run_mount_command("mount -o remount,bind,ro");
        let mut run = disk.start_recorder("");
        run.wait_for_log("the disk is read-only", 1);
        wait_for_more_events(&run);
        let failure = wait_for_disk_health(&run, false);
        assert!(failure["detail"].as_str().unwrap().contains("read-only"), "{failure}");
        disk.run_mount_command("mount -o remount,bind,rw");
        storage::wait_for_recordings(&disk.directory, 1);
        wait_for_disk_health(&run, true);
        run.stop();
        assert_eq!(count_interruptions(&run), 1);
        assert_eq!(run.stdout().matches(r#""check":"disk""#).count(), 2);
    });
}

#[test]
fn quiet_run_persists_its_mount_point() {
    TestDisk::run_test(|disk| {
        disk.record_video(1, "--quiet");
        disk.run_mount_command("umount");
        let message = run_expecting_failure(
            create_detect_command(&disk.video, "--quiet --record").arg(&disk.directory),
            1,
        );
        assert!(message.contains("no drive is mounted at"), "{message}");
        disk.run_mount_command("mount -t tmpfs drive");
    });
}

#[test]
fn ids_published_before_the_drive_is_available_are_unique_and_final() {
    TestDisk::run_test(|disk| {
        disk.record_video(2, "--bitrate 100k");
        let mut old_events = storage::list_events(&disk.directory);
        // This run has its own state directory, so it knows nothing about the drive's ids.
        disk.run_mount_command("mount -o remount,bind,ro");
        let mut run = disk.start_recorder("");
        wait_for_more_events(&run);
        disk.run_mount_command("mount -o remount,bind,rw");
        storage::wait_for_recordings(&disk.directory, 1);
        run.stop();
        let events = storage::list_events(&disk.directory);
        let (old, new) = events.split_at(old_events.len());
        // The run claims the events of `detect`, which name no camera.
        old_events.iter_mut().for_each(|event| event["camera"] = new[0]["camera"].clone());
        assert_eq!(old, old_events);
        let new_ids = Vec::from_iter(new.iter().map(|event| event["id"].as_i64().unwrap()));
        assert_eq!(new_ids, list_ids(&parse_json_lines(&run.stdout()), "start"));
    });
}
