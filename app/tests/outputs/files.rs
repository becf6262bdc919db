//! Annotated images and videos.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use image::RgbImage;
use pisight_pipeline::frame::Frame;
use pisight_pipeline::test_scene::TestScene;
use rustix::process::Signal;

use crate::has_label;
use crate::support::{
    ChildProcess, create_ffmpeg_command, create_pisight_command, get_scene_model_path,
    run_expecting_failure, run_expecting_success, wait_until,
};

/// Saves an image of the test scene, of odd size, as `scene.png`.
fn write_scene_image(directory: &Path) -> RgbImage {
    let mut frame = Frame::default();
    TestScene::new(641, 361).render_frame(Duration::from_secs(5), &mut frame);
    frame.to_rgb().save(directory.join("scene.png")).unwrap();
    frame.to_rgb()
}

fn create_detect_command(directory: &Path, input: &str, output: impl AsRef<OsStr>) -> Command {
    let mut command = create_pisight_command();
    command.current_dir(directory).args(["detect", input, "--model"]).arg(get_scene_model_path());
    command.arg("--output").arg(output);
    command
}

#[test]
fn annotated_image_has_labels_and_keeps_other_pixels() {
    let directory = tempfile::tempdir().unwrap();
    let original = write_scene_image(directory.path());
    assert!(!has_label(&original));
    for name in ["a.png", "a.webp", "a.bmp", "a.JPG"] {
        run_expecting_success(&mut create_detect_command(directory.path(), "scene.png", name));
        let annotated = image::open(directory.path().join(name)).unwrap().into_rgb8();
        assert!(has_label(&annotated) && annotated.dimensions() == original.dimensions(), "{name}");
        let unchanged_count =
            annotated.pixels().zip(original.pixels()).filter(|(a, b)| a == b).count();
        assert!(name == "a.JPG" || unchanged_count * 10 > original.pixels().len() * 9, "{name}");
    }
    let message = run_expecting_failure(
        create_detect_command(directory.path(), "scene.png", "b.png").args(["--font", "scene.png"]),
        1,
    );
    assert!(message.contains("not a TrueType"), "{message}");
}

#[test]
fn annotated_video_keeps_every_timestamp() {
    let directory = tempfile::tempdir().unwrap();
    write_scene_image(directory.path());
    let variable_rate_options = "-loop 1 -i scene.png -frames:v 20 -vf crop=640:360,select=not(between(n\\,5\\,11)) \
        -fps_mode vfr -pix_fmt yuv420p -preset ultrafast in.mp4";
    run_expecting_success(
        create_ffmpeg_command().current_dir(&directory).args(variable_rate_options.split(' ')),
    );
    let read_timestamps = |name: &OsStr| {
        let mut probe = Command::new("ffprobe");
        probe.args("-v error -show_entries packet=pts_time -of csv=p=0".split(' '));
        let text = run_expecting_success(probe.arg(directory.path().join(name)));
        text.lines().map(|time| (time.parse::<f64>().unwrap() * 1e3).round()).collect::<Vec<_>>()
    };
    for name in [b"out \"!%d\xff.mp4".as_slice(), b"out.MKV", b"out.mov"].map(OsStr::from_bytes) {
        run_expecting_success(&mut create_detect_command(directory.path(), "in.mp4", name));
        assert_eq!(read_timestamps(name), read_timestamps("in.mp4".as_ref()), "{name:?}");
        run_expecting_success(
            create_ffmpeg_command()
                .current_dir(&directory)
                .arg("-i")
                .arg(name)
                .args(["-update", "1", "last.png"]),
        );
        assert!(has_label(&image::open(directory.path().join("last.png")).unwrap().into_rgb8()));
    }
}

#[test]
fn interrupted_video_is_reported_as_partial_and_keeps_the_earlier_result() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    let options =
        "-f lavfi -i testsrc=64x64 -frames:v 5000 -pix_fmt yuv420p -preset ultrafast in.mp4";
    run_expecting_success(
        create_ffmpeg_command().current_dir(&directory).args(options.split_whitespace()),
    );
    std::fs::write(path("out.mp4"), "earlier").unwrap();
    let build_command = || {
        let mut command = create_detect_command(directory.path(), "in.mp4", "out.mp4");
        command.arg("--json");
        command
    };
    let interrupt = |signal| {
        let mut run = ChildProcess::start(&mut build_command());
        wait_until("frames", || (run.stdout().lines().count() > 3).then_some(()));
        run.send_signal(signal);
        (run.wait().code(), run.stderr())
    };
    let assert_no_other_files = || {
        assert_eq!(std::fs::read(path("out.mp4")).unwrap(), b"earlier");
        assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 2);
    };

    interrupt(Signal::KILL);
    assert_no_other_files();

    let (status, log) = interrupt(Signal::INT);
    assert!(status == Some(1) && log.contains("results are partial"), "{log}");
    assert!(log.contains("saved as out.partial.mp4"), "{log}");
    run_expecting_success(
        create_ffmpeg_command().arg("-i").arg(path("out.partial.mp4")).args(["-f", "null", "-"]),
    );
    std::fs::remove_file(path("out.partial.mp4")).unwrap();
    assert_no_other_files();

    let mut child = build_command().stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && log.contains("results are partial"), "{log}");
    assert_no_other_files();
}

#[test]
fn output_with_unsupported_extension_is_rejected() {
    let directory = tempfile::tempdir().unwrap();
    write_scene_image(directory.path());
    for name in ["out.avi", "result.csv", "out.jepg"] {
        assert!(
            run_expecting_failure(
                &mut create_detect_command(directory.path(), "scene.png", name),
                2
            )
            .contains("writes .mp4")
        );
        assert!(!directory.path().join(name).exists());
    }
    for name in ["result.csv/", "run.v2"] {
        run_expecting_success(&mut create_detect_command(directory.path(), "scene.png", name));
        assert!(directory.path().join(name).join("scene.png").exists());
    }
}
