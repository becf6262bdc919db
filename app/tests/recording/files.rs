//! The contents of recordings, and their compatibility with players.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use gstreamer::{self as gst, prelude::*};
use image::RgbImage;
use tempfile::TempDir;

use crate::browser::Browser;
use crate::support::{create_ffmpeg_command, parse_json_lines, run_expecting_success};
use crate::{create_detect_command, get_number, scene, storage, write_scene_video};

/// Records `video` to a new directory beside it.
fn record_video(video: &Path, options: &str) -> PathBuf {
    let parent = video.parent().unwrap();
    let directory = TempDir::new_in(parent).unwrap().keep();
    run_expecting_success(
        create_detect_command(video, options).arg("--record").arg(&directory).current_dir(parent),
    );
    directory
}

fn decode_frame_at(recording: &Path, seconds: &str) -> RgbImage {
    let mut command = create_ffmpeg_command();
    command.args(["-ss", seconds, "-i"]).arg(recording);
    let output = command.args("-frames:v 1 -c:v png -f image2pipe -".split(' ')).output();
    image::load_from_memory(&output.unwrap().stdout).unwrap().into_rgb8()
}

#[test]
fn segments_contain_every_frame_once_with_its_detections() {
    let temporary_directory = TempDir::new().unwrap();
    let directory = record_video(
        &write_scene_video(&temporary_directory, 75, ""),
        "--segment-length 2s --output complete.mp4",
    );
    let (recordings, mut frame_checksums) = (storage::list_files(&directory, "mp4"), Vec::new());
    for (recording, frame_count) in recordings.iter().zip([20, 20, 20, 15]) {
        let offset =
            storage::parse_start_time(recording) - storage::parse_start_time(&recordings[0]);
        assert!((offset - frame_checksums.len() as f64 / 10.0).abs() < 0.002, "{recording:?}");
        frame_checksums.extend(storage::decode_video(recording).frame_checksums);
        let lines =
            parse_json_lines(&fs::read_to_string(recording.with_extension("jsonl")).unwrap());
        let times = lines.iter().map(|line| (10.0 * get_number(&line["time"])).round() as usize);
        assert!(times.eq(0..frame_count), "{lines:?}");
    }
    assert_eq!(frame_checksums.len(), 75);
    assert_eq!(
        frame_checksums,
        storage::decode_video(&temporary_directory.path().join("complete.mp4")).frame_checksums
    );
    storage::assert_consistent(&directory);
}

#[test]
fn each_finalized_recording_is_an_ordinary_mp4_that_a_hook_can_copy() {
    let parent = TempDir::new().unwrap();
    let script =
        r#"sed -n 's/.*"type":"recording".*"clip":"\([^"]*\)".*/\1/p' | xargs -r cp -t copies"#;
    fs::create_dir(parent.path().join("copies")).unwrap();
    let mut command = create_detect_command(&write_scene_video(&parent, 25, ""), "--on-event");
    command.arg(crate::rules::write_script(parent.path().join("hook"), script));
    command.args("--segment-length 1s --record recordings".split(' ')).current_dir(&parent);
    let messages = parse_json_lines(&run_expecting_success(&mut command));
    let recordings = storage::list_files(&parent.path().join("recordings"), "mp4");
    let messages = crate::filter_by_type(&messages, "recording");
    assert!(messages.iter().map(|it| get_number(&it["duration"])).eq([1.0, 1.0, 0.5]));
    for (message, recording) in messages.iter().zip(&recordings) {
        let copy = parent.path().join("copies").join(recording.file_name().unwrap());
        assert!(fs::read(&copy).unwrap() == fs::read(recording).unwrap());
        assert_eq!(message["bytes"], copy.metadata().unwrap().len());
        assert_eq!(storage::list_box_types(&copy), ["ftyp", "mdat", "moov"]);
        assert_eq!(storage::decode_video(&copy).seconds, get_number(&message["duration"]));
    }
}

#[test]
fn recovery_finalizes_an_open_recording_of_the_released_format() {
    let Some(parent) = crate::released::copy_fixture("archive") else { return };
    let directory = parent.path().join("archive");
    let recording = storage::list_files(&directory, "mp4").pop().unwrap();
    let expected = storage::decode_video(&recording);
    let sql =
        "UPDATE recordings SET duration_ms = NULL WHERE id = (SELECT max(id) FROM recordings)";
    run_expecting_success(Command::new("sqlite3").arg(directory.join("pisight.db")).arg(sql));
    let messages = storage::run_idle_recorder(&directory, "");
    assert!(messages.iter().map(|it| it["clip"].as_str()).eq([recording.to_str()]), "{messages:?}");
    assert_eq!(storage::list_box_types(&recording), ["ftyp", "mdat", "moov"]);
    assert_eq!(storage::decode_video(&recording).frame_checksums, expected.frame_checksums);

    // Event 3 is exported from both forms of file.
    let output = parent.path().join("event.mp4");
    let mut command = crate::support::create_pisight_command();
    command.args(["events", "--export", "3", "--record"]).arg(&directory);
    run_expecting_success(command.arg("--output").arg(&output));
    let files = storage::list_files(&directory, "mp4");
    let recorded =
        Vec::from_iter(files.iter().flat_map(|it| storage::decode_video(it).frame_checksums));
    let exported = storage::decode_video(&output).frame_checksums;
    assert!(exported.len() > expected.frame_checksums.len() && recorded.ends_with(&exported));
}

#[test]
fn no_overlay_flag_omits_boxes_from_video_but_not_from_sidecar() {
    let temporary_directory = TempDir::new().unwrap();
    let video = write_scene_video(&temporary_directory, 1, "-vf loop=19:1,fps=5");
    let [annotated, unannotated] = ["--bitrate 4M", "--bitrate 4M --no-overlay"].map(|options| {
        let recording = storage::list_files(&record_video(&video, options), "mp4").remove(0);
        let lines =
            parse_json_lines(&fs::read_to_string(recording.with_extension("jsonl")).unwrap());
        scene::assert_busy_frame_detections(&lines[0]);
        decode_frame_at(&recording, "1")
    });
    let [annotated, unannotated] = [annotated, unannotated]
        .map(|it| scene::compute_difference(&it, &scene::render_busy_image()));
    assert!(
        unannotated < annotated - 1.0 && unannotated < 3.0,
        "{unannotated} against {annotated}"
    );
}

#[test]
fn bitrate_determines_file_size() {
    let temporary_directory = TempDir::new().unwrap();
    let video = write_scene_video(&temporary_directory, 50, "");
    let [small, large] = ["--bitrate 60k", "--bitrate 300k"].map(|options| {
        storage::list_files(&record_video(&video, options), "mp4")[0].metadata().unwrap().len()
    });
    assert!(small < 5 * 60_000 / 8 * 3 / 2 && large > 3 * small, "{small} and {large}");
}

#[test]
fn recording_is_seekable_in_ffmpeg_gstreamer_and_chromium() {
    let temporary_directory = TempDir::new().unwrap();
    let recording = storage::list_files(
        &record_video(&write_scene_video(&temporary_directory, 80, ""), "--no-overlay"),
        "mp4",
    )
    .remove(0);
    let url = url::Url::from_file_path(&recording).unwrap();

    let actual = decode_frame_at(&recording, "5.5");
    let compute_difference_at = |tenths: u64| {
        let time = scene::get_busy_time().0 + std::time::Duration::from_millis(100 * tenths);
        scene::compute_difference(&actual, &scene::render_frame_at(time).to_rgb())
    };
    assert!(compute_difference_at(55) < compute_difference_at(54).min(compute_difference_at(56)));

    gst::init().unwrap();
    let sink = gst::ElementFactory::make("fakesink").build().unwrap();
    let player = gst::ElementFactory::make("playbin").property("uri", url.as_str());
    let player = player.property("video-sink", &sink).build().unwrap();
    let wait_for_state = || player.state(gst::ClockTime::from_seconds(60)).0.unwrap();
    player.set_state(gst::State::Paused).unwrap();
    wait_for_state();
    assert_eq!(player.query_duration(), Some(gst::ClockTime::from_seconds(8)));
    for target in [5500, 1200].map(gst::ClockTime::from_mseconds) {
        player.seek_simple(gst::SeekFlags::FLUSH | gst::SeekFlags::ACCURATE, target).unwrap();
        wait_for_state();
        let sample: gst::Sample = sink.property("last-sample");
        assert_eq!(sample.buffer().unwrap().pts(), Some(target));
    }
    player.set_state(gst::State::Null).unwrap();

    let browser = Browser::start();
    browser.open(url.as_str());
    browser.wait_until("$('video')?.readyState >= 2");
    assert_eq!(
        browser.evaluate("[$('video').duration, $('video').seekable.end(0)]"),
        serde_json::json!([8, 8])
    );
    browser.evaluate("($('video').pause(), $('video').currentTime = 5.5)");
    browser.wait_until("!$('video').seeking && $('video').currentTime == 5.5");
    browser.evaluate("($('video').muted = true, $('video').play(), 0)");
    browser.wait_until("$('video').ended && !$('video').error");
}

/// At 90,000 ticks per second, a 32-bit timestamp wraps after 13.25 hours.
#[test]
fn timestamps_are_correct_after_32_bit_wraparound() {
    let temporary_directory = TempDir::new().unwrap();
    let source = "-f lavfi -i testsrc2=size=32x32:rate=1/9:duration=50400 -preset ultrafast";
    let video = temporary_directory.path().join("slow.mp4");
    run_expecting_success(create_ffmpeg_command().args(source.split(' ')).arg(&video));
    let directory = record_video(&video, "--size 32 --detect-fps 0.001 --segment-length 1d");
    let [recording] = &storage::list_files(&directory, "mp4")[..] else {
        panic!("expected one segment")
    };
    let decoded = storage::decode_video(recording);
    assert_eq!((decoded.frame_checksums.len(), decoded.errors.as_str()), (5600, ""));
    assert!((decoded.seconds - 14.0 * 3600.0).abs() <= 9.0, "{}", decoded.seconds);
    // After the wraparound, a seek returns the same frame as sequential decoding.
    let seek = "-ss 13:30:00 -i".split(' ');
    let output = run_expecting_success(
        create_ffmpeg_command()
            .args(seek)
            .arg(recording)
            .args("-frames:v 1 -f framecrc -".split(' ')),
    );
    assert_eq!(output.trim().rsplit(' ').next().unwrap(), decoded.frame_checksums[13 * 400 + 200]);
}

#[test]
fn stored_detections_are_not_below_the_confidence() {
    let directory = TempDir::new().unwrap();
    let recordings = record_video(&write_scene_video(&directory, 60, ""), "--confidence 0.99");
    let text = fs::read_to_string(&storage::list_files(&recordings, "jsonl")[0]).unwrap();
    let lines = parse_json_lines(&text);
    let detections = lines.iter().flat_map(|line| line["detections"].as_array().unwrap());
    let min_score = detections.map(|detection| get_number(&detection["score"])).reduce(f64::min);
    assert!(min_score >= Some(0.99), "{min_score:?}");
}
