//! `detect` on common image and video formats.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use pisight_pipeline::source::read_image;
use serde_json::Value;
use tempfile::TempDir;

use crate::scene;
use crate::scene::{assert_busy_frame_detections, create_scene_command, write_video};
use crate::support::{
    create_ffmpeg_command, parse_json_lines, run_expecting_failure, run_expecting_success,
};

/// Creates a directory that contains the busy frame as `scene.png`.
fn create_directory_with_image() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    scene::render_busy_image().save(directory.path().join("scene.png")).unwrap();
    directory
}

fn create_detect_command(directory: &TempDir) -> Command {
    let mut detect = create_scene_command("detect");
    detect.current_dir(directory.path());
    detect
}

fn convert_image(directory: &TempDir, arguments: &str) {
    run_expecting_success(
        Command::new("convert")
            .current_dir(directory.path())
            .arg("scene.png")
            .args(arguments.split(' ')),
    );
}

fn detect_frames(path: &Path, options: &[&str]) -> Vec<Value> {
    parse_json_lines(&run_expecting_success(
        create_scene_command("detect").arg("--json").args(options).arg(path),
    ))
}

#[test]
fn all_image_formats_give_the_same_detections() {
    let directory = create_directory_with_image();
    let formats = [
        "-interlace Plane progressive.jpg",
        "-colorspace CMYK cmyk.jpg",
        "-sampling-factor 2x1 UPPER.JPEG",
        "PNG48:deep.png",
        "PNG32:alpha.png",
        "+dither PNG8:palette.png",
        "lossy.webp",
        "old.bmp",
        "PNG:really-a-png.jpg",
        "JPEG:no-extension",
    ];
    formats.iter().for_each(|format| convert_image(&directory, format));
    let path = |name: &[u8]| directory.path().join(OsStr::from_bytes(name));
    fs::copy(path(b"scene.png"), path(b"it's \"100%\" odd ! \xe9\xff.png")).unwrap();
    fs::write(path(b"notes.txt"), "not an image").unwrap();
    fs::write(path(b"._scene.png"), "AppleDouble metadata").unwrap();

    // A phone in portrait orientation stores the image rotated, with EXIF orientation 6.
    convert_image(&directory, "-rotate -90 phone.jpg");
    let mut jpeg = fs::read(path(b"phone.jpg")).unwrap();
    let exif =
        b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    jpeg.splice(2..2, *exif);
    fs::write(path(b"phone.jpg"), jpeg).unwrap();

    let lines = detect_frames(directory.path(), &[]);
    assert_eq!(lines.len(), formats.len() + 3);
    lines.iter().for_each(assert_busy_frame_detections);
}

#[test]
fn decodes_grayscale_and_ignores_transparent_pixels() {
    let directory = create_directory_with_image();
    convert_image(&directory, "-colorspace Gray gray.jpg");
    convert_image(&directory, "-colorspace Gray PNG24:gray.png");
    let read_fixture = |name: &str| read_image(&directory.path().join(name)).unwrap();
    assert!(scene::compute_difference(&read_fixture("gray.jpg"), &read_fixture("gray.png")) < 2.0);

    convert_image(&directory, "-alpha transparent PNG32:hidden.png");
    assert_eq!(
        run_expecting_success(create_detect_command(&directory).arg("hidden.png")),
        "hidden.png: nothing found\n"
    );
}

#[test]
fn all_video_formats_give_every_frame() {
    let directory = tempfile::tempdir().unwrap();
    let formats: [(&[u8], &str); 8] = [
        (b"with sound.MP4", "-f lavfi -i sine=d=1 -f mp4"),
        (b"a ! b%20 \"c\" \xff.mkv", ""),
        (b"old.avi", "-c:v mpeg4 -q:v 2"),
        (b"webcam.avi", "-c:v mjpeg -pix_fmt yuvj422p -q:v 2"),
        (b"rpicam.h264", ""),
        (b"deep.mkv", "-pix_fmt yuv420p10le"),
        (b"full.mov", "-pix_fmt yuvj444p"),
        (b"dashcam.ts", ""),
    ];
    for (name, options) in formats {
        write_video(&directory.path().join(OsStr::from_bytes(name)), 6, options);
    }
    let lines = detect_frames(directory.path(), &[]);
    assert_eq!(lines.len(), 6 * formats.len());
    for video in lines.chunks(6) {
        assert_busy_frame_detections(&video[0]);
        assert_eq!(
            (&video[5]["frame"], &video[5]["time"]),
            (&5.into(), &0.5.into()),
            "{}",
            video[5]
        );
    }
}

#[test]
fn variable_frame_rate_keeps_its_timestamps() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("variable.mkv");
    write_video(&path, 4, "-vf setpts=N*N/TB -fps_mode passthrough");
    let times: Vec<_> = detect_frames(&path, &[]).iter().map(|line| line["time"].clone()).collect();
    assert_eq!(times, [0.0, 1.0, 4.0, 9.0]);
}

#[test]
fn truncated_video_gives_its_frames_and_a_warning() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("cut.mp4");
    write_video(&path, 40, "-g 1 -movflags faststart");
    let original = fs::read(&path).unwrap();
    fs::write(&path, &original[..original.len() / 2]).unwrap();
    let output = create_detect_command(&directory).args(["--json", "cut.mp4"]).output().unwrap();
    assert!(parse_json_lines(&String::from_utf8(output.stdout).unwrap()).len() > 10);
    assert!(String::from_utf8(output.stderr).unwrap().contains("of 4.0s; it may be truncated"));
}

#[test]
fn video_that_changes_size_is_written_at_its_initial_size() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    let segments = ["", "-s 320x180 -colorspace bt470bg"].map(|options| {
        write_video(&path("part.h264"), 4, options);
        fs::read(path("part.h264")).unwrap()
    });
    fs::write(path("joined.h264"), segments.concat()).unwrap();
    for output in ["out.mp4", "out.mkv"] {
        run_expecting_success(create_detect_command(&directory).args([
            "joined.h264",
            "--output",
            output,
        ]));
        let widths: Vec<_> =
            detect_frames(&path(output), &[]).iter().map(|it| it["width"].clone()).collect();
        assert_eq!(widths, [640; 8]);
    }
}

#[test]
fn orientation_is_applied_before_detection() {
    let directory = create_directory_with_image();
    let path = |name| directory.path().join(name);
    convert_image(&directory, "-flop -rotate -90 side.png");
    write_video(&path("side.mp4"), 1, "-vf transpose=cclock");
    let mut add_rotation_tag = create_ffmpeg_command();
    add_rotation_tag
        .arg("-i")
        .arg(path("side.mp4"))
        .args("-c copy -metadata:s:v rotate=270".split(' '));
    run_expecting_success(add_rotation_tag.arg(path("phone.mp4")));

    assert_busy_frame_detections(
        &detect_frames(&path("side.png"), &["--rotate", "90", "--hflip"])[0],
    );
    assert_busy_frame_detections(&detect_frames(&path("side.mp4"), &["--rotate", "90"])[0]);
    assert_busy_frame_detections(&detect_frames(&path("phone.mp4"), &[])[0]);
}

#[test]
fn invalid_files_are_reported_and_valid_files_are_processed() {
    let directory = create_directory_with_image();
    let original = fs::read(directory.path().join("scene.png")).unwrap();
    convert_image(&directory, "half.jpg");
    convert_image(&directory, "GIF:gif.mp4");
    let [jpeg, gif] =
        ["half.jpg", "gif.mp4"].map(|name| fs::read(directory.path().join(name)).unwrap());
    let invalid_files: [(&str, &[u8]); 7] = [
        ("a.png", &original[..900]),
        ("b.jpg", b""),
        ("c.mp4", b"<html></html>"),
        ("d.mkv", b""),
        ("half.jpg", &jpeg[..jpeg.len() / 2]),
        ("gif.mp4", &gif),
        ("moving.gif", &gif),
    ];
    invalid_files
        .iter()
        .for_each(|(name, bytes)| fs::write(directory.path().join(name), bytes).unwrap());

    let output = create_detect_command(&directory).args(["--json", "."]).output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_busy_frame_detections(&serde_json::from_slice(&output.stdout).unwrap());
    assert!(
        invalid_files.iter().all(|(name, _)| errors.contains(&format!("error: ./{name}: "))),
        "{errors}"
    );
    assert_eq!(errors.lines().count(), invalid_files.len() + 1, "{errors}");

    assert!(
        run_expecting_failure(create_detect_command(&directory).arg("missing.jpg"), 1)
            .contains("missing.jpg: cannot read it")
    );
    fs::create_dir(directory.path().join("empty")).unwrap();
    assert!(
        run_expecting_failure(create_detect_command(&directory).arg("empty"), 1)
            .contains("contains no images or videos")
    );
    let message = run_expecting_failure(
        create_detect_command(&directory).arg("rtsp://me:secret@127.0.0.1:1/live"),
        2,
    );
    assert!(message.contains("pisight run --source") && !message.contains("secret"), "{message}");
    let crop_error = run_expecting_failure(
        create_detect_command(&directory).args(["scene.png", "--crop", "700,0,64,64"]),
        1,
    );
    assert!(crop_error.contains("scene.png: --crop lies outside the 640x360 frame"));
}

#[test]
fn oversized_image_is_rejected_under_a_memory_limit() {
    let directory = create_directory_with_image();
    convert_image(&directory, "BMP3:huge.bmp");
    let path = directory.path().join("huge.bmp");
    let mut bytes = fs::read(&path).unwrap();
    bytes[18..26].copy_from_slice([30_000_u32.to_le_bytes(); 2].as_flattened());
    fs::write(&path, bytes).unwrap();

    let detect = create_scene_command("detect");
    let mut limited = Command::new("prlimit");
    limited.arg("--data=300000000").arg(detect.get_program()).args(detect.get_args()).arg(path);
    assert!(
        run_expecting_failure(&mut limited, 1)
            .contains("30000x30000 exceeds the limit of 128 megapixels")
    );
}

#[test]
fn annotated_outputs_show_boxes_and_keep_every_frame() {
    let directory = create_directory_with_image();
    fs::create_dir(directory.path().join("clips")).unwrap();
    convert_image(&directory, "-quality 95 photo.jpg");
    write_video(&directory.path().join("clips/a.avi"), 12, "-c:v mpeg4 -q:v 2");
    let output_directory = tempfile::tempdir().unwrap();
    let summary = run_expecting_success(
        create_detect_command(&directory).args([".", "--output"]).arg(output_directory.path()),
    );
    assert!(summary.starts_with("./clips/a.avi: 12 frames, with at most "), "{summary}");
    for name in ["scene.png", "photo.jpg"] {
        scene::check_outlines(&read_image(&output_directory.path().join(name)).unwrap()).unwrap();
    }
    assert_eq!(detect_frames(&output_directory.path().join("clips/a.avi.mp4"), &[]).len(), 12);
}

#[test]
fn output_never_overwrites_an_input() {
    let directory = create_directory_with_image();
    let original = fs::read(directory.path().join("scene.png")).unwrap();
    std::os::unix::fs::symlink(".", directory.path().join("link")).unwrap();
    for (flag, path) in [
        ("--output", "scene.png"),
        ("--output", "."),
        ("--output", "link"),
        ("--output", "new/.."),
        ("--events", "scene.png"),
    ] {
        let message = run_expecting_failure(
            create_detect_command(&directory).args(["scene.png", flag, path]),
            1,
        );
        assert!(message.contains("is an input"), "{message}");
    }
    assert_eq!(fs::read(directory.path().join("scene.png")).unwrap(), original);
    let message = run_expecting_failure(
        create_detect_command(&directory).args(["scene.png", "--output", "scene.png/out"]),
        1,
    );
    assert!(message.contains("cannot create the directory"), "{message}");
}
