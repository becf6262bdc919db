//! Recording and serving a camera's own packets.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::media::{Clip, H264, decode_frames};
use super::rtsp_camera::RtspCamera;
use super::server::Schedule;
use crate::scene::{self, create_scene_command};
use crate::support::camera::Camera;
use crate::support::{
    PASSWORD, create_ffmpeg_command, parse_json_lines, run_expecting_failure,
    run_expecting_success, run_shell, wait_until,
};

fn create_camera(is_h265: bool) -> (RtspCamera, Arc<Clip>) {
    let clip = Arc::new(Clip::encode(is_h265));
    let camera = RtspCamera {
        clip: Some(Arc::clone(&clip)),
        announces_h265: is_h265,
        sends_h265: is_h265,
        ..Default::default()
    };
    (camera, clip)
}

fn start_recorder(directory: &TempDir, options: &[&str]) -> Camera {
    let mut command = create_scene_command("run");
    command.args("--segment-length 1s --detect-fps 2 --min-free 0 --record".split(' '));
    Camera::start(command.arg(directory.path()).args(options))
}

fn wait_for_recordings(directory: &TempDir, min_count: usize) -> Vec<PathBuf> {
    wait_until("recordings", || {
        let entries = WalkDir::new(directory).sort_by_file_name().into_iter().flatten();
        let paths = entries.map(|entry| entry.into_path());
        let files = Vec::from_iter(paths.filter(|path| path.extension() == Some("mp4".as_ref())));
        (files.len() >= min_count).then_some(files)
    })
}

fn decode_file(path: &Path) -> Vec<(i64, String)> {
    decode_frames(create_ffmpeg_command().arg("-xerror").arg("-i").arg(path))
}

/// Requires `frames` to be the first of `clip`, in the order of their times.
#[track_caller]
fn assert_starts_clip(frames: &[(i64, String)], clip: &Clip) {
    assert_eq!(
        Vec::from_iter(frames.iter().map(|it| it.1.clone())),
        clip.checksums[..frames.len()]
    );
    // As an RTSP client, ffmpeg guesses the time of the first frame, and clamps the next two to it.
    assert!(frames[2.min(frames.len())..].is_sorted_by(|a, b| a.0 < b.0), "{frames:?}");
}

/// Returns a finished recording of all of `clip`. A mock camera that stalls is reconnected, and
/// leaves a shorter one.
fn wait_for_complete_clip(directory: &TempDir, clip: &Clip) -> PathBuf {
    let mut count = 1;
    wait_until("a complete clip", || {
        count += 1;
        let file = wait_for_recordings(directory, count).swap_remove(count - 2);
        let frames = Some(decode_file(&file)).filter(|it| it.len() == clip.checksums.len())?;
        assert_starts_clip(&frames, clip);
        let probe = "ffprobe -v error -show_entries format=start_time -of csv=p=0";
        assert_eq!(run_shell(&format!("{probe} {}", file.display())).trim(), "0.000000");
        // GStreamer discards the frames that are presented after the stated duration.
        let lines = run_expecting_success(
            create_scene_command("detect").args(["--json", "--size", "32"]).arg(&file),
        );
        assert_eq!(lines.lines().count(), frames.len());
        Some(file)
    })
}

#[test]
fn h264_with_b_frames_is_recorded_and_served_unchanged_and_survives_a_kill() {
    let ((camera, clip), directory) = (create_camera(false), TempDir::new().unwrap());
    let mut run = start_recorder(&directory, &["--no-overlay", "--source", &camera.start()]);
    let served = decode_frames(run.create_rtsp_client("tcp", PASSWORD).args(["-frames:v", "20"]));
    assert_starts_clip(&served, &clip);
    wait_for_complete_clip(&directory, &clip);
    // The process is suspended from the check to the kill, so that it cannot start another file.
    wait_until("5 frames in the last recording", || {
        run.process.send_signal(Signal::STOP);
        let files = wait_for_recordings(&directory, 1);
        let frame_count = decode_file(files.last().unwrap()).len();
        if frame_count >= 5 && files == wait_for_recordings(&directory, 1) {
            return Some(());
        }
        run.process.send_signal(Signal::CONT);
        None
    });
    run.process.send_signal(Signal::KILL);
    run.process.wait();
    let files = wait_for_recordings(&directory, 1);
    // A fragment may end before the B-frames that precede its last frame.
    assert_starts_clip(&decode_file(files.last().unwrap())[..5], &clip);
}

#[test]
fn h265_is_passed_through_with_the_boxes_of_its_substream() {
    let ((camera, clip), directory) = (create_camera(true), TempDir::new().unwrap());
    let (main, substream) = (camera.start(), RtspCamera::default().start());
    let options = ["--source", &main, "--detect-source", &substream, "--detect-offset", "-100ms"];
    let mut run = start_recorder(&directory, &options);
    let served = decode_frames(run.create_rtsp_client("tcp", PASSWORD).args(["-frames:v", "20"]));
    assert_starts_clip(&served, &clip);
    let objects = scene::get_busy_time().1;
    let line = wait_until("a line with every object", || {
        let files = wait_for_recordings(&directory, 2);
        let text = fs::read_to_string(files[files.len() - 2].with_extension("jsonl")).unwrap();
        parse_json_lines(&text)
            .into_iter()
            .find(|line| line["detections"].as_array().unwrap().len() == objects.len())
    });
    let file = wait_for_complete_clip(&directory, &clip);
    run.process.stop();
    assert_eq!([&line["width"], &line["height"]], [320, 180]);
    for detection in line["detections"].as_array().unwrap() {
        let mut scaled = detection.clone();
        scaled["box"] =
            Vec::from_iter((0..4).map(|it| 2.0 * detection["box"][it].as_f64().unwrap())).into();
        assert!(objects.iter().any(|object| scene::is_match(&scaled, object)), "{line}");
    }
    let probe = "ffprobe -v error -show_entries stream=codec_tag_string,profile -of csv=p=0";
    assert_eq!(run_shell(&format!("{probe} {}", file.display())).trim(), "Main,hvc1");
}

#[test]
fn stream_without_a_second_keyframe_is_reopened_and_its_file_ends() {
    // A megabyte of filler data in each frame reaches the size limit long before the time limit.
    let mut frames = H264.clone();
    for frame in &mut frames {
        frame.push([&[0x0c][..], &vec![0xff; 1 << 20], &[0x80]].concat());
    }
    let display_indices = Vec::from_iter(0..frames.len() as u32);
    let camera = RtspCamera {
        clip: Some(Arc::new(Clip { frames, display_indices, checksums: Vec::new() })),
        has_one_keyframe: true,
        schedule: Schedule { interval: Duration::from_millis(40), ..Default::default() },
        ..Default::default()
    };
    let (main, substream) = (camera.start(), RtspCamera::default().start());
    let directory = TempDir::new().unwrap();
    let options = ["--record-mode=continuous", "--source", &main, "--detect-source", &substream];
    let mut run = start_recorder(&directory, &options);
    run.process.wait_for_log("its keyframes are too far apart", 1);
    let files = wait_for_recordings(&directory, 2);
    run.process.stop();
    let byte_count = files[0].metadata().unwrap().len();
    assert!((1 << 20..=128 << 20).contains(&byte_count), "{byte_count}");
}

#[test]
fn masked_or_rotated_main_stream_is_reencoded() {
    let (main, substream) = (create_camera(false).0.start(), RtspCamera::default());
    for (option, reason, size) in [
        ("--privacy-mask=0,0 0.5,0 0.5,1 0,1", "since it has a privacy mask", (320, 180)),
        ("--rotate=90", "since it is rotated", (180, 320)),
    ] {
        let directory = TempDir::new().unwrap();
        let options = ["--source", &main, "--detect-source", &substream.start(), option];
        let mut run = start_recorder(&directory, &options);
        wait_for_recordings(&directory, 1);
        run.process.stop();
        assert!(run.process.stderr().contains(reason), "{}", run.process.stderr());
        let (video, image) =
            (&wait_for_recordings(&directory, 1)[0], directory.path().join("a.png"));
        run_shell(&format!(
            "ffmpeg -v error -i {} -frames:v 1 {}",
            video.display(),
            image.display()
        ));
        let image = image::open(image).unwrap().into_rgb8();
        assert_eq!(image.dimensions(), size);
        assert_eq!(image[(20, 150)].0.iter().all(|&value| value < 16), size.0 == 320);
    }
}

#[test]
fn detect_source_needs_streams_and_both_must_open() {
    let url = RtspCamera::default().start();
    for (source, substream, code, hint) in [
        ("test", url.as_str(), 2, "needs the rtsp:// URL"),
        (&url, "/dev/video0", 2, "substream"),
        (&url.replace("/live", "/other"), &url, 1, "no such stream"),
    ] {
        let mut command = create_scene_command("run");
        command.args(["--source", source, "--detect-source", substream]);
        assert!(run_expecting_failure(&mut command, code).contains(hint));
    }
}
