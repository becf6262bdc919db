//! Several cameras in one process.

use std::collections::BTreeSet;
use std::io::{Cursor, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use tempfile::TempDir;

use crate::released::copy_fixture;
use crate::storage;
use crate::support::camera::Camera;
use crate::support::{
    ChildProcess, PASSWORD, create_pisight_command, find_free_port, run_expecting_failure,
    run_shell, start_mosquitto, wait_until,
};

/// Those of [`create_four_camera_command`] that work.
pub const WORKING_CAMERAS: [&str; 3] = ["drive", "garden", "porch"];

/// `pisight run` with these `sections`, recording tiny frames to `directory`.
fn create_command(directory: &Path, sections: &str) -> Command {
    let path = directory.with_extension("toml");
    let defaults = "source = 'test'\nresolution = '160x90'\nfps = 10\nthreads = 1\nevents = '-'";
    fs::write(&path, format!("{defaults}\n{sections}")).unwrap();
    let mut command = create_pisight_command();
    command.env("XDG_STATE_HOME", directory.with_extension("state"));
    command.arg("run").arg("--config").arg(path).arg("--record").arg(directory);
    command
}

/// Three test scenes, and the camera `failing`, which disconnects after every few frames.
pub fn create_four_camera_command(directory: &Path, options: &str) -> Command {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, mut jpeg) = (listener.local_addr().unwrap(), Cursor::new(Vec::new()));
    image::RgbImage::new(64, 48).write_to(&mut jpeg, image::ImageFormat::Jpeg).unwrap();
    let part = [b"--a\r\nContent-Type: image/jpeg\r\n\r\n", &jpeg.get_ref()[..], b"\r\n"].concat();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = write!(
                client,
                "HTTP/1.1 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=a\r\n\r\n"
            );
            for _ in 0..4 {
                let _ = client.write_all(&part);
                thread::sleep(Duration::from_millis(100));
            }
        }
    });
    let model = crate::support::get_scene_model_path();
    let working = WORKING_CAMERAS.map(|name| format!("[camera.{name}]\n")).concat();
    let failing = format!("[camera.failing]\nsource = 'http://{address}/'\nmodel = {model:?}");
    let mut command = create_command(directory, &format!("size = 160\n{working}{failing}"));
    command.args(options.split_whitespace());
    command
}

/// Returns those of `files` that belong to `camera`.
pub fn filter_by_camera(files: &[PathBuf], camera: &str) -> Vec<PathBuf> {
    let is_own = |file: &&PathBuf| file.file_name().unwrap().to_str().unwrap().starts_with(camera);
    files.iter().filter(is_own).cloned().collect()
}

fn list_rows(directory: &Path) -> String {
    let sql = "SELECT camera, name FROM recordings
               UNION SELECT camera, snapshot FROM events WHERE snapshot IS NOT NULL";
    storage::query_database(directory, sql)
}

#[test]
fn cameras_have_their_own_rules_streams_devices_and_files() {
    let (parent, port) = (TempDir::new().unwrap(), find_free_port());
    let directory = parent.path().join("recordings");
    let mut broker = start_mosquitto(parent.path(), port, "allow_anonymous true");
    let mut listener = Command::new("mosquitto_sub");
    let listener = ChildProcess::start(
        listener.args(format!("-h 127.0.0.1 -p {port} -i listener -v -t #").split(' ')),
    );
    broker.wait_for_log("as listener", 1);
    let sections = format!(
        "name = 'house'\nmqtt = 'mqtt://127.0.0.1:{port}'\nclasses = ['car']\n\
         [camera.missing]\nsource = '/dev/video99'\nmodel = {:?}\n\
         [camera.drive]\n\
         [camera.garden]\nclasses = ['person']\nresolution = '192x108'\nzone = ['lawn: 0,0 1,0 1,1 0,1']",
        crate::support::get_scene_model_path()
    );
    let mut run = Camera::start(&mut create_command(&directory, &sections));
    run.process.wait_for_log("warning: missing: no signal", 1);
    for (name, size) in [("drive", "160,90"), ("garden", "192,108")] {
        let probe = "ffprobe -v error -rtsp_transport tcp -probesize 32 -of csv=p=0 -show_entries stream=width,height";
        assert_eq!(
            run_shell(&format!("{probe} rtsp://pisight:{PASSWORD}@{}/{name}", run.rtsp)).trim(),
            size
        );
        for text in [
            format!("pisight/{name}/events {{"),
            format!("pisight/{name}/signal ON"),
            format!("/pisight-{name}/signal/config"),
        ] {
            wait_until(&text, || listener.stdout().contains(&text).then_some(()));
        }
    }
    wait_until("an event of each camera", || {
        let messages = crate::parse_event_messages(&run.process.stdout());
        (BTreeSet::from_iter(messages.iter().map(|it| it["camera"].as_str())).len() > 1)
            .then_some(())
    });
    run.process.stop();
    wait_until("the last message", || {
        listener.stdout().contains("pisight/house/availability offline").then_some(())
    });
    let topics = listener.stdout();
    assert!(topics.contains("pisight/garden/zone/lawn ") && !topics.contains("drive/zone"));
    assert!(topics.contains("pisight/missing/signal OFF"));
    assert_eq!(broker.stderr().matches(" as pisight-").count(), 1);

    let messages = crate::parse_event_messages(&run.process.stdout());
    let pairs = messages.iter().map(|it| ["camera", "label"].map(|key| it[key].as_str().unwrap()));
    assert_eq!(BTreeSet::from_iter(pairs), [["drive", "car"], ["garden", "person"]].into());
    storage::assert_consistent(&directory);
    let sql = "SELECT DISTINCT e.camera, r.camera FROM clips
               JOIN events e ON e.id = event JOIN recordings r ON r.id = recording ORDER BY 1";
    assert_eq!(storage::query_database(&directory, sql), "drive|drive\ngarden|garden\n");

    // A rebuilt database has the same cameras, and leaves renamed copies alone.
    let rows = list_rows(&directory);
    for extension in ["mp4", "jpg"] {
        let file = &filter_by_camera(&storage::list_files(&directory, extension), "drive")[0];
        let name = file.file_name().unwrap().to_str().unwrap().replace("drive", "fox");
        fs::copy(file, file.with_file_name(name)).unwrap();
    }
    for suffix in ["", "-wal", "-shm"] {
        fs::remove_file(directory.join(format!("pisight.db{suffix}"))).unwrap();
    }
    storage::run_recovery(&directory);
    assert_eq!(list_rows(&directory), rows);
}

#[test]
fn size_limit_covers_all_cameras() {
    let parent = TempDir::new().unwrap();
    let directory = parent.path().join("recordings");
    let sections =
        "max-size = '1MB'\nbitrate = '2M'\ndetect-fps = 1\n[camera.drive]\n[camera.garden]";
    let mut command = create_command(&directory, sections);
    let mut run = ChildProcess::start(command.args(["--resolution", "320x180"]));
    for camera in ["drive", "garden"] {
        let find_oldest =
            || filter_by_camera(&storage::list_files(&directory, "mp4"), camera).into_iter().next();
        let oldest = wait_until("a recording", find_oldest);
        wait_until("its removal", || (!oldest.exists()).then_some(()));
    }
    run.stop();
    assert!(storage::get_total_size(&directory) <= 1_000_000);
    storage::assert_consistent(&directory);
}

#[test]
fn first_camera_claims_a_released_directory() {
    let Some(parent) = copy_fixture("archive") else { return };
    let directory = parent.path().join("archive");
    let names = storage::query_database(
        &directory,
        "SELECT name FROM recordings UNION SELECT snapshot FROM events",
    );
    let mut run =
        ChildProcess::start(&mut create_command(&directory, "[camera.old]\n[camera.new]"));
    storage::wait_for_recordings(&directory, 2);
    run.stop();
    let rows = list_rows(&directory);
    assert!(
        names.lines().count() > 3
            && names.lines().all(|name| rows.contains(&format!("old|{name}\n"))),
        "{rows}"
    );
    storage::assert_consistent(&directory);
}

#[test]
fn invalid_sections_are_reported_with_line_number_and_hint() {
    let parent = TempDir::new().unwrap();
    let many = String::from_iter((0..17).map(|index| format!("[camera.c{index}]\n")));
    for (sections, line, hint) in [
        (many.as_str(), 22, "at most 16 cameras"),
        ("[camera]\nfps = 5", 7, "needs a name"),
        ("[camera.'a/b']", 6, "letters, digits"),
        ("[camera.a]\n[camera.A]", 7, "two cameras"),
        ("[camera.a]\nweb = true", 7, "above the first section"),
        ("[camera.a]\nsource = false", 6, "no `source`"),
        ("[camera.a]\nrequire-zone = true", 6, "needs a --zone"),
        ("[camera.a]\nrotat = 90", 7, "did you mean `rotate`?"),
    ] {
        let message =
            run_expecting_failure(&mut create_command(&parent.path().join("out"), sections), 2);
        assert!(message.contains(&format!("line {line}: ")) && message.contains(hint), "{message}");
    }
    let mut command = create_command(&parent.path().join("out"), "[camera.a]");
    assert!(run_expecting_failure(command.args(["--source", "test"]), 2).contains("--source"));
}
