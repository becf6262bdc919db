//! Containers, edit lists, pixel aspect ratios and interlacing, compared with ffmpeg.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::scene::{assert_busy_frame_detections, create_scene_command, write_video};
use crate::support::{
    create_ffmpeg_command, parse_json_lines, run_expecting_failure, run_expecting_success,
};

fn detect_frames(path: &Path) -> Vec<Value> {
    parse_json_lines(&run_expecting_success(create_scene_command("detect").arg("--json").arg(path)))
}

fn count_frames_with_ffmpeg(path: &Path) -> usize {
    let options = "-an -fps_mode passthrough -f framecrc -".split(' ');
    let listing = run_expecting_success(create_ffmpeg_command().arg("-i").arg(path).args(options));
    listing.lines().filter(|line| !line.starts_with('#')).count()
}

fn run_ffmpeg(directory: &Path, arguments: &str) {
    run_expecting_success(
        create_ffmpeg_command().current_dir(directory).args(arguments.split_whitespace()),
    );
}

#[test]
fn trimmed_mp4_has_the_same_frame_count_as_in_ffmpeg() {
    let directory = tempfile::tempdir().unwrap();
    let sources = "-f lavfi -i testsrc=64x64:r=30 -f lavfi -i sine -t 8 -pix_fmt yuv420p";
    for keyframe_interval in [25, 250] {
        run_ffmpeg(directory.path(), &format!("{sources} -g {keyframe_interval} full.mp4"));
        for (start, name) in [(5.0, "a.mp4"), (1.31, "b.mov"), (4.5, "c.mp4")] {
            run_ffmpeg(directory.path(), &format!("-ss {start} -i full.mp4 -t 1.2 -c copy {name}"));
            let path = directory.path().join(name);
            let expected = count_frames_with_ffmpeg(&path);
            assert!(expected > 30);
            assert_eq!(detect_frames(&path).len(), expected, "{name}, {keyframe_interval}");
        }
    }
}

/// Wraps H.264 access units as a Dahua recorder does, with an audio packet after each.
fn write_dhav(path: &Path, stream: &[u8]) {
    let starts =
        (0..stream.len()).filter(|&offset| stream[offset..].starts_with(b"\0\0\0\x01\x09"));
    let starts: Vec<_> = starts.chain([stream.len()]).collect();
    let mut file = Vec::new();
    for (index, [start, end]) in (0_u32..).zip(starts.array_windows()) {
        let video_type = if index == 0 { 0xFD } else { 0xFC };
        let video = (video_type, [0x80, 0, 80, 45, 0x81, 0, 0x02, 10], &stream[*start..*end]);
        let audio = (0xF0, [0x83, 1, 0x0E, 2, 0x84, 0, 0, 0], &[0, 0, 1, 0x65][..]);
        for (packet_type, extension, payload) in [video, audio] {
            let length = (40 + payload.len() as u32).to_le_bytes();
            // The millisecond counter wraps during the video.
            let counter = 65_300_u16.wrapping_add(100 * index as u16).to_le_bytes();
            let header: [&[u8]; 7] = [
                b"DHAV",
                &[packet_type, 0, 0, 0],
                &index.to_le_bytes(),
                &length,
                &[0; 4],
                &counter,
                &[8, 0],
            ];
            file.extend([&header.concat(), &extension[..], payload, b"dhav", &length].concat());
        }
    }
    fs::write(path, file).unwrap();
}

#[test]
fn directory_includes_every_container() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    let containers = [
        ("a.m2ts", "-c:v libx264"),
        ("b.3gp", "-c:v libx264"),
        ("c.asf", "-c:v msmpeg4 -q:v 2"),
        ("h264.mpg", "-c:v libx264 -f vob"),
        ("mpeg2.mpg", "-c:v mpeg2video -q:v 2"),
        ("raw.h264", "-x264-params aud=1"),
    ];
    containers.iter().for_each(|(name, options)| write_video(&path(name), 6, options));
    write_dhav(&path("recorder.dav"), &fs::read(path("raw.h264")).unwrap());
    assert_eq!(count_frames_with_ffmpeg(&path("recorder.dav")), 6);

    let lines = detect_frames(directory.path());
    assert_eq!(lines.len(), 6 * (containers.len() + 1));
    for video in lines.chunks(6) {
        assert_busy_frame_detections(&video[0]);
        assert_eq!(video[5]["time"], 0.5, "{}", video[5]);
    }
}

#[test]
fn non_square_pixels_are_corrected_for_detection_and_output() {
    let directory = tempfile::tempdir().unwrap();
    let output = directory.path().join("output.mp4");
    for (name, width) in [("wide.mp4", 320), ("narrow.mkv", 720)] {
        let path = directory.path().join(name);
        write_video(&path, 2, &format!("-vf scale={width}:360 -aspect 16:9 -crf 10"));
        assert_busy_frame_detections(&detect_frames(&path)[0]);
        run_expecting_success(
            create_scene_command("detect").arg(&path).arg("--output").arg(&output),
        );
        let options = "-v error -show_entries stream=width,display_aspect_ratio -of csv".split(' ');
        assert_eq!(
            run_expecting_success(Command::new("ffprobe").args(options).arg(&output)),
            "stream,640,16:9\n"
        );
    }
}

#[test]
fn only_video_flagged_as_interlaced_is_deinterlaced() {
    let directory = tempfile::tempdir().unwrap();
    // The fields differ, as they do at a moving edge.
    let fields = "-f lavfi -i color=s=64x64,geq=lum=60+120*mod(Y\\,2):cb=128:cr=128 -frames:v 3";
    for (options, expects_combing) in [
        ("-c:v libx264 -crf 1", true),
        ("-c:v libx264 -crf 1 -flags +ildct -top 1", false),
        ("-c:v mpeg2video -q:v 1 -flags +ildct+ilme -top 1", false),
    ] {
        run_ffmpeg(directory.path(), &format!("{fields} {options} in.ts"));
        let mut detect = create_scene_command("detect");
        run_expecting_success(
            detect.current_dir(&directory).args("in.ts --no-overlay -o out.mp4".split(' ')),
        );
        run_ffmpeg(directory.path(), "-i out.mp4 -update 1 out.png");
        let image = image::open(directory.path().join("out.png")).unwrap().into_luma8();
        let contrast = image[(30, 30)][0].abs_diff(image[(30, 31)][0]);
        assert!(
            if expects_combing { contrast > 100 } else { contrast < 10 },
            "{options}: {contrast}"
        );
    }
}

#[test]
fn video_too_large_for_the_memory_limit_is_an_error() {
    let directory = tempfile::tempdir().unwrap();
    let source =
        "-f lavfi -i color=s=7680x4320 -frames:v 2 -pix_fmt yuv420p -preset ultrafast 8k.mp4";
    run_ffmpeg(directory.path(), source);
    let build_command = |limit_bytes: u64| {
        let (detect, mut limited) = (create_scene_command("detect"), Command::new("prlimit"));
        limited
            .arg(format!("--as={limit_bytes}"))
            .arg(detect.get_program())
            .args(detect.get_args());
        limited.current_dir(&directory).arg("8k.mp4");
        limited
    };
    assert_eq!(
        run_expecting_success(build_command(2_048_000_000).arg("--json")).lines().count(),
        2
    );
    assert!(
        run_expecting_failure(&mut build_command(800_000_000), 1)
            .contains("raise the memory limit")
    );
}
