//! The window, under Xvfb.

use image::RgbImage;

use crate::support::desktop::Desktop;
use crate::support::{
    ChildProcess, create_ffmpeg_command, run_expecting_failure, run_expecting_success, wait_until,
};
use crate::{SIZE, create_run_command, has_label};

#[test]
fn window_fits_the_screen_shows_boxes_and_handles_keys() {
    let (desktop, directory) = (Desktop::start((800, 600)), tempfile::tempdir().unwrap());
    let mut command = create_run_command();
    let mut run = ChildProcess::start(
        command.arg("--display").env("DISPLAY", &desktop.display).current_dir(&directory),
    );
    assert!(desktop.run_window_action("getwindowgeometry %1").contains("720x405"));
    wait_until("a box", || has_label(&desktop.take_screenshot()).then_some(()));

    desktop.run_window_action("windowmove %1 0 0 windowsize %1 480 600");
    let get_brightness = |x, y| {
        desktop.take_screenshot()[(x, y)].0.iter().map(|&sample| u32::from(sample)).sum::<u32>()
    };
    wait_until("letterbox bars", || {
        (get_brightness(10, 160) == 0 && get_brightness(10, 172) > 0).then_some(())
    });
    let sky_brightness = get_brightness(5, 172);
    desktop.press_key("i");
    wait_until("the statistics line", || {
        (get_brightness(5, 172) < sky_brightness / 2).then_some(())
    });

    desktop.press_key("space");
    wait_until("the pause", || desktop.is_static().then_some(()));
    desktop.press_key("space");
    wait_until("playback to resume", || (!desktop.is_static()).then_some(()));

    desktop.press_key("s");
    run.wait_for_log("saved pisight-", 1);
    let saved = directory.path().read_dir().unwrap().next().unwrap().unwrap().path();
    assert_eq!(image::image_dimensions(saved).unwrap(), SIZE);
    desktop.press_key("q");
    assert!(run.wait().success());
}

#[test]
fn window_goes_full_screen_and_has_its_own_overlay() {
    let desktop = Desktop::start((1280, 720));
    let _window_manager = desktop.start_window_manager();
    let directory = tempfile::tempdir().unwrap();
    let mut command = create_run_command();
    command
        .args("--display --fullscreen --display-overlay demo --no-overlay --timestamp".split(' '));
    command.args(["--record-mode", "continuous", "--record"]).arg(directory.path());
    let mut run = ChildProcess::start(command.env("DISPLAY", &desktop.display));
    let wait_for_size = |size: &str| {
        let has_size = || desktop.run_window_action("getwindowgeometry %1").contains(size);
        wait_until(size, || has_size().then_some(()));
    };
    // The panel and the timestamp are dark areas on the blue sky.
    let is_dark = |image: &RgbImage, x, y| (1..100).contains(&image[(x, y)].0[2]);
    wait_for_size("1280x720");
    wait_until("the panel", || is_dark(&desktop.take_screenshot(), 1276, 6).then_some(()));
    desktop.press_key("f");
    wait_for_size("1152x648");
    let find_recording = || {
        let files = walkdir::WalkDir::new(&directory).into_iter().flatten();
        files.map(|it| it.into_path()).find(|path| path.extension() == Some("mp4".as_ref()))
    };
    wait_until("a recording", find_recording);
    run.stop();

    let image_path = directory.path().join("last.png");
    let mut decode = create_ffmpeg_command();
    decode.arg("-i").arg(find_recording().unwrap()).args(["-update", "1"]);
    run_expecting_success(decode.arg(&image_path));
    let recorded = image::open(image_path).unwrap().into_rgb8();
    assert!(is_dark(&recorded, 6, 6) && !is_dark(&recorded, 638, 3) && !has_label(&recorded));
}

#[test]
fn invalid_display_is_an_error_and_missing_display_is_awaited() {
    assert!(
        run_expecting_failure(create_run_command().args(["--display", "window"]), 1)
            .contains("cannot open a window")
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(
        run_expecting_failure(create_run_command().arg("--display").arg(file.path()), 1)
            .contains("not a framebuffer")
    );
    assert_eq!(file.path().metadata().unwrap().len(), 0);

    let mut run = ChildProcess::start(
        create_run_command().arg("--display").arg(file.path().with_extension("absent")),
    );
    run.wait_for_log("waiting for one", 1);
    run.stop();
}
