//! Inspects a recording directory with ffmpeg, sqlite3 and `pisight events`.

use std::path::{Path, PathBuf};
use std::process::Command;

use jiff::Timestamp;
use serde_json::Value;
use walkdir::WalkDir;

use crate::support::{
    create_ffmpeg_command, create_pisight_command, parse_json_lines, run_expecting_success,
    wait_until,
};

/// The files with this extension, in order of name and so of time.
pub fn list_files(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = WalkDir::new(directory).sort_by_file_name().into_iter().flatten();
    let paths = entries.map(|entry| entry.into_path());
    paths.filter(|path| path.extension().is_some_and(|actual| actual == extension)).collect()
}

/// The size of all recordings, detections and snapshots.
pub fn get_total_size(directory: &Path) -> u64 {
    let paths =
        ["mp4", "jsonl", "jpg"].into_iter().flat_map(|extension| list_files(directory, extension));
    paths.flat_map(|file| file.metadata()).map(|metadata| metadata.len()).sum()
}

/// Sorted by id; the command sorts by start.
pub fn list_events(directory: &Path) -> Vec<Value> {
    let mut events = parse_json_lines(&run_expecting_success(
        create_pisight_command().args(["events", "--json", "--record"]).arg(directory),
    ));
    events.sort_by_key(|event| event["id"].as_i64());
    events
}

/// The start time in a recording's file name, in seconds since the Unix epoch.
pub fn parse_start_time(recording: &Path) -> f64 {
    let name = recording.file_stem().unwrap().to_str().unwrap();
    let name = &name[name.rfind('Z').unwrap() - 23..];
    to_unix_seconds(format!("{}{}", &name[..11], name[11..24].replace('-', ":")).parse().unwrap())
}

pub fn to_unix_seconds(time: Timestamp) -> f64 {
    time.as_duration().as_secs_f64()
}

/// The result of decoding a file with ffmpeg.
#[derive(Debug)]
pub struct DecodedVideo {
    /// The checksum of each frame.
    pub frame_checksums: Vec<String>,
    /// The end time of the last frame.
    pub seconds: f64,
    pub errors: String,
}

#[track_caller]
pub fn decode_video(recording: &Path) -> DecodedVideo {
    let options = "-fps_mode passthrough -enc_time_base 1:90000 -f framecrc -";
    let output =
        create_ffmpeg_command().arg("-i").arg(recording).args(options.split(' ')).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    let rows = text.lines().filter(|line| !line.starts_with('#'));
    let frame_checksums =
        Vec::from_iter(rows.map(|row| row.rsplit(' ').next().unwrap().to_owned()));
    assert!(!frame_checksums.is_empty(), "{recording:?} cannot be decoded: {errors}");
    let mut probe = Command::new("ffprobe");
    probe.args("-v error -show_entries format=duration -of csv=p=0".split(' ')).arg(recording);
    DecodedVideo {
        frame_checksums,
        seconds: run_expecting_success(&mut probe).trim().parse().unwrap(),
        errors,
    }
}

/// Returns the types of the top-level boxes of an MP4 file.
pub fn list_box_types(video: &Path) -> Vec<String> {
    let (contents, mut types) = (std::fs::read(video).unwrap(), Vec::new());
    let mut rest = contents.as_slice();
    while let Some(size) = rest.first_chunk() {
        types.push(String::from_utf8_lossy(&rest[4..8]).into_owned());
        rest = &rest[u32::from_be_bytes(*size) as usize..];
    }
    types
}

pub fn query_database(directory: &Path, sql: &str) -> String {
    run_expecting_success(
        Command::new("sqlite3").arg("-readonly").arg(directory.join("pisight.db")).arg(sql),
    )
}

/// Requires a directory without an active recorder to be consistent: the database is valid and
/// matches the files, no event is open, and every file decodes without errors.
#[track_caller]
pub fn assert_consistent(directory: &Path) {
    assert_eq!(
        query_database(directory, "PRAGMA integrity_check; PRAGMA foreign_key_check"),
        "ok\n"
    );
    assert_eq!(
        query_database(directory, "SELECT bytes FROM state").trim(),
        get_total_size(directory).to_string()
    );
    assert_eq!(list_files(directory, "part"), [] as [PathBuf; 0]);
    let rows = query_database(directory, "SELECT name, duration_ms FROM recordings");
    assert_eq!(rows.lines().count(), list_files(directory, "mp4").len());
    for (name, duration) in rows.lines().map(|line| line.split_once('|').unwrap()) {
        let (decoded, duration) =
            (decode_video(&directory.join(name)), duration.parse::<f64>().unwrap());
        assert_eq!(decoded.errors, "", "{name}");
        assert!((decoded.seconds - duration / 1000.0).abs() < 0.01, "{name}: {duration} ms");
        parse_json_lines(
            &std::fs::read_to_string(directory.join(name).with_extension("jsonl")).unwrap(),
        );
    }
    let events = list_events(directory);
    assert!(events.iter().all(|event| event["end"].is_string()), "{events:?}");
    let snapshots = Vec::from_iter(events.iter().filter_map(|event| event["snapshot"].as_str()));
    assert_eq!(snapshots.len(), list_files(directory, "jpg").len());
    snapshots.into_iter().for_each(|snapshot| drop(image::open(snapshot).unwrap()));
}

/// Runs a recorder in `directory` that records nothing, so that it only performs recovery.
pub fn run_recovery(directory: &Path) {
    run_idle_recorder(directory, "");
}

/// Runs a recorder with `options` in events mode, on a blank video that raises no event. Returns
/// its messages.
pub fn run_idle_recorder(directory: &Path, options: &str) -> Vec<Value> {
    let video = tempfile::NamedTempFile::with_suffix(".mp4").unwrap();
    run_expecting_success(
        create_ffmpeg_command()
            .args("-f lavfi -i color=size=32x32 -frames:v 1".split(' '))
            .arg(video.path()),
    );
    let mut command = crate::create_detect_command(video.path(), options);
    command.args("--size 32 --min-free 0 --record-mode events --record".split(' ')).arg(directory);
    command.env("XDG_STATE_HOME", directory.with_extension("state"));
    parse_json_lines(&run_expecting_success(&mut command))
}

/// Waits until `min_count` new recordings exist.
#[track_caller]
pub fn wait_for_recordings(directory: &Path, min_count: usize) {
    let initial_files = list_files(directory, "mp4");
    let count_new_recordings = || {
        list_files(directory, "mp4")
            .into_iter()
            .filter(|file| !initial_files.contains(file))
            .count()
    };
    wait_until("new recordings", || (count_new_recordings() >= min_count).then_some(()));
}

/// Requires the `recordings` of a run that was killed at `crash_time` to be decodable without
/// recovery, and contiguous. Returns the seconds of video that were lost.
#[track_caller]
pub fn compute_lost_seconds(recordings: &[PathBuf], crash_time: f64) -> f64 {
    let end_times = Vec::from_iter(
        recordings.iter().map(|file| parse_start_time(file) + decode_video(file).seconds),
    );
    for (end, next) in end_times.iter().zip(&recordings[1..]) {
        let gap = parse_start_time(next) - end;
        assert!(gap.abs() < 0.01, "a gap of {gap:.3} s before {next:?}, in {recordings:?}");
    }
    crash_time - end_times.last().unwrap()
}
