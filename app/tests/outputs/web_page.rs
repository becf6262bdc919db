//! The page's login, live view and region editor, in Chromium.

mod scripts;

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::Camera;
use crate::support::browser::{ARROW_RIGHT, Browser, ENTER};
use crate::support::{
    ChildProcess, PASSWORD, create_ffmpeg_command, create_pisight_command, get_scene_model_path,
    run_expecting_success, wait_until,
};

const IS_LIVE: &str = "$('.state')?.textContent == 'Live'";

/// `pisight run` on a tiny test scene, with its state in `directory`.
pub fn create_small_command(directory: &Path) -> Command {
    let mut command = create_pisight_command();
    command.args(
        "run --source test --resolution 320x180 --fps 10 --detect-fps 4 --threads 1".split(' '),
    );
    command.env("XDG_STATE_HOME", directory);
    command
}

#[test]
fn logs_in_plays_live_edits_regions_and_reconnects() {
    let directory = tempfile::tempdir().unwrap();
    let create_command = || {
        let mut command = create_small_command(directory.path());
        command.args(["--name", "<u>drive", "--zone", "<u>street: 0,0.8 1,0.8 1,1"]);
        command.args(["--privacy-mask", "0,0 0.1,0 0,0.1", "--no-overlay"]);
        command
    };
    let mut camera = Camera::start(&mut create_command());
    let browser = Browser::start();
    browser.resize(360, 740);
    browser.open(&format!("http://{}/#/regions", camera.web));
    browser.log_in("pisight", "wrong");
    browser.wait_for_text("[role=alert]", "wrong user name or password");
    browser.check_layout("login");
    browser.log_in("pisight", PASSWORD);
    browser.wait_for_text("#region-list", "<u>streetZone · from the settings");
    assert!(browser.evaluate("$('li.privacy_masks button')").is_null());

    // A privacy mask by touch, which is then moved to the right edge by mouse.
    browser.click("[name=add-privacy_masks]");
    for point in [(0.2, 0.01), (0.6, 0.01), (0.6, 0.6), (0.2, 0.6)] {
        browser.drag("touch", "#shape-editor", &[point]);
    }
    browser.drag("mouse", "#shape-editor", &[(0.4, 0.3), (0.6, 0.3), (0.95, 0.3)]);
    browser.check_layout("region-editor");
    browser.click("[name=save]");
    browser.wait_for_text("#region-list", "privacy 1");
    let is_masked = |camera: &Camera| {
        let image = image::load_from_memory(&camera.get("/snapshot.jpg")).unwrap().into_luma8();
        image[(310, 10)].0[0] < 8 && image[(130, 10)].0[0] > 8
    };
    wait_until("the mask in the video", || is_masked(&camera).then_some(()));

    // A zone beside the one of the settings.
    browser.click("[name=add-zones]");
    for point in [(0.1, 0.3), (0.4, 0.3), (0.4, 0.6)] {
        browser.drag("mouse", "#shape-editor", &[point]);
    }
    browser.fill("[name=name]", "porch");
    browser.press_keys(ENTER);
    browser.wait_for_text("#region-list", "porch");

    // A line by keyboard.
    browser.click("[name=add-lines]");
    for _ in 0..2 {
        browser.evaluate("$('[name=add-point]').focus()");
        browser.press_keys(&[ENTER, ARROW_RIGHT].concat());
    }
    browser.fill("[name=direction-0]", "<u>in");
    browser.fill("[name=name]", "gate");
    browser.press_keys(ENTER);
    browser.wait_for_text("#region-list", "gate");
    browser.wait_for_text(".regions .lines", "<u>in");
    browser.click("li.zones [name=edit]");
    browser.click("[name=delete]");
    browser.click("[name=confirm]");
    browser.wait_for_text("#region-list", "deleted");
    browser.check_layout("regions");
    let regions = camera.get_json("/api/regions");
    assert!(
        regions["regions"]["lines"]["gate"]["points"].as_str().unwrap().starts_with("0.71,0.5 ")
    );
    wait_until("the line in effect", || {
        let counts = camera.get_json("/api/status")["counts"].take();
        let zones = Vec::from_iter(counts["zones"].as_object()?.keys());
        (zones == ["porch"] && counts["lines"]["gate"].is_object()).then_some(())
    });

    browser.click("nav a");
    browser.wait_until(&format!("$('#statistics') && {IS_LIVE} && $('video').videoWidth == 320"));
    browser.click("#snapshot");
    browser.wait_until("/^-u-drive_\\d{4}-.*jpg$/.test($('#snapshot').download)");
    let name = browser.evaluate("$('#snapshot').download");
    image::open(browser.wait_for_download(name.as_str().unwrap())).unwrap();
    browser.click("[name=full-screen]");
    browser.wait_until("document.fullscreenElement");
    browser.click("[name=exit-full-screen]");
    browser.wait_until("!document.fullscreenElement");
    browser.click("[name=arming][aria-checked=true]");
    browser.wait_for_text(".arming", "Disarmed");
    assert_eq!(camera.get_json("/api/arming"), json!({ "armed": false, "until": null }));
    let get_background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light_background = get_background();
    browser.set_color_scheme("dark");
    wait_until("the dark scheme", || (get_background() != light_background).then_some(()));
    browser.resize(740, 360);
    browser.check_layout("live");

    camera.process.stop();
    browser.wait_until(
        "$('.state').textContent == 'Offline' && !/\\d/.test($('#statistics').textContent)",
    );
    camera.process = ChildProcess::start(create_command().args(["--web", &camera.web]));
    browser.wait_until(&format!("{IS_LIVE} && !$('video').hidden && !$('#problems').textContent"));
    assert_eq!(camera.get_json("/api/regions"), regions);
    wait_until("the mask after the restart", || is_masked(&camera).then_some(()));
    browser.wait_for_text(".arming", "Disarmed");
    let arming = ["-X", "PUT", "-d", r#"{"armed":true}"#];
    assert_eq!(camera.send_authenticated_request("/api/arming", &arming).status, 200);
    browser.wait_until("$('[name=arming]').ariaChecked == 'true'");

    browser.click("#logout");
    browser.wait_until("$('#login')");
    browser.open(&format!("http://{}/", camera.web));
    browser.wait_until("$('#login')");
}

#[test]
fn grid_falls_back_to_mjpeg_and_shows_the_fault_of_each_camera() {
    let directory = tempfile::tempdir().unwrap();
    let [settings_path, missing_path, black_path] =
        ["pisight.toml", "missing.mp4", "black.mp4"].map(|name| directory.path().join(name));
    let settings = format!(
        "wait-for-source = true\n[camera.drive]\nsource = 'test'\nresolution = '320x180'\nfps = 10\ndetect-fps = 2\n\
         [camera.garden]\nsource = {missing_path:?}\n[camera.porch]\nsource = {black_path:?}\nloop = true\ndetect-fps = 1\n"
    );
    let options = "-f lavfi -i color=size=160x90:rate=5 -frames:v 50".split(' ');
    run_expecting_success(create_ffmpeg_command().args(options).arg(&black_path));
    std::fs::write(&settings_path, settings).unwrap();
    let mut command = create_pisight_command();
    command.args(["run", "--threads", "1", "--model"]).arg(get_scene_model_path());
    let camera = Camera::start(
        command.env("PISIGHT_VIEWER_PASSWORD", "watch").arg("--config").arg(settings_path),
    );
    let browser = Browser::start();
    let script = json!({ "source": "delete window.MediaSource; delete window.ManagedMediaSource" });
    browser.send_devtools_command("Page.addScriptToEvaluateOnNewDocument", script);
    browser.open(&format!("http://{}/", camera.web));
    browser.log_in("viewer", "watch");
    browser.wait_until(&format!("{IS_LIVE} && $('video').hidden && $('canvas').width == 320"));
    browser.wait_for_text(".cameras > :nth-child(2) .cause", "missing.mp4");
    browser.wait_for_text(".cameras > :nth-child(2) .state", "No signal");
    browser.wait_for_text(".cameras > :nth-child(3) .state", "Covered");
    browser.wait_for_text("#problems", "porch: the image is covered");
    browser.wait_until("$('.arming').textContent.includes('Armed') && $('[name=arming]').hidden");
    browser.check_layout("grid");
    browser.click("nav a:last-child");
    browser.wait_for_text("main", "Log in as pisight to change these.");

    let expected = "pisight_signal{camera=\"drive\"} 1\npisight_signal{camera=\"garden\"} 0\n";
    for expected in [expected, "pisight_image_covered{camera=\"porch\"} 1\n"] {
        wait_until(expected, || {
            String::from_utf8(camera.get("/metrics")).unwrap().contains(expected).then_some(())
        });
    }
    assert_eq!(camera.get_json("/api/status?camera=garden")["signal"], false);
    assert_eq!(camera.send_authenticated_request("/snapshot.jpg?camera=shed", &[]).status, 404);
}
