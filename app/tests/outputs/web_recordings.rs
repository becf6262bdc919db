//! The page's events, clips and timeline, in Chromium.

use std::path::Path;
use std::process::Command;

use jiff::{SignedDuration, Timestamp};

use crate::Camera;
use crate::support::browser::{ARROW_RIGHT, Browser};
use crate::support::{run_expecting_success, scene, wait_until};
use crate::web_page::create_small_command;

/// 2026-03-01T12:00:00Z.
const FOOTAGE_START_MS: i64 = 1_772_366_400_000;

/// Adds `count` events without files, ten minutes apart from `minutes` after the footage on. Their
/// ids follow 1000 times the magnitude of `minutes`.
fn insert_events(directory: &Path, minutes: i64, count: usize) {
    let start = format!("{FOOTAGE_START_MS} + 60000 * ({minutes} + 10 * (value - 1))");
    let sql = format!(
        "INSERT INTO events (id, camera, label, score, start_ms, end_ms, duration_ms, zones, box, running_ms)
         SELECT 1000 * abs({minutes}) + value, 'drive', '<u>fox', 0.5, {start}, {start} + 1000, 1000, '[\"<u>old\"]', '[0,0,0,0]', 0
         FROM generate_series(1, {count})"
    );
    modify_database(directory, &sql);
}

pub fn modify_database(directory: &Path, sql: &str) {
    let mut sqlite = Command::new("sqlite3");
    run_expecting_success(
        sqlite.args(["-cmd", ".timeout 60000"]).arg(directory.join("pisight.db")).arg(sql),
    );
}

fn probe_seconds(video: &Path) -> f64 {
    let mut probe = Command::new("ffprobe");
    probe.args("-v error -show_entries format=duration -of csv=p=0".split(' ')).arg(video);
    run_expecting_success(&mut probe).trim().parse().unwrap()
}

#[test]
fn browses_plays_downloads_and_deletes_events_and_exports_from_the_timeline() {
    let state = tempfile::tempdir().unwrap();
    let [directory, video] = ["recordings", "old.mp4"].map(|name| state.path().join(name));
    scene::write_video(&video, 50, "-metadata creation_time=2026-03-01T12:00:00Z");
    let mut detect = scene::create_scene_command("detect");
    detect.arg(&video).args(["--no-overlay", "--segment-length", "2s", "--record"]);
    run_expecting_success(detect.arg(&directory));
    insert_events(&directory, 60, 70);
    // Like old footage that is added later, it has the highest id and must not be listed first.
    insert_events(&directory, -9000, 1);
    // No object enters the zone, so this camera records motion and raises no event.
    let options =
        ["--name=drive", "--zone=corner: 0,0 0.01,0 0,0.01", "--require-zone", "--record"];
    let camera = Camera::start(create_small_command(state.path()).args(options).arg(&directory));
    assert_eq!(camera.get_json("/api/groups?before=60030")[0]["id"], 60029);
    let browser = Browser::start();
    browser.set_time_zone("Europe/Berlin");
    browser.resize(360, 740);
    browser.open_logged_in(&format!("http://{}/#/events", camera.web));

    // The position survives a new event, a visit to an event and a reload.
    browser.click("button[name=older]");
    let card = "#events a[href$='id=60030']";
    browser.wait_until(&format!("$({card:?})"));
    browser.evaluate(&format!("$({card:?}).scrollIntoView({{ block: 'center' }})"));
    let get_top = format!("$({card:?})?.getBoundingClientRect().top");
    let is_in_position = format!("Math.abs({get_top} - {}) < 2", browser.evaluate(&get_top));
    insert_events(&directory, 5000, 2);
    browser.wait_until("!$('button[name=newer]').hidden");
    browser.wait_until(&is_in_position);
    browser.click(card);
    browser.wait_for_text(".cause", "retention has removed it");
    browser.click("#newer[href]");
    browser.wait_until("location.hash.endsWith('id=60031')");
    browser.click("#older[href*=id\\=60030]");
    browser.wait_until("location.hash.endsWith('id=60030')");
    browser.go_back();
    browser.wait_until(&is_in_position);
    browser.reload();
    browser.wait_until(&is_in_position);

    browser.choose("[name=zone]", "<u>old");
    browser.wait_until("$('#events a')?.href.includes('zone')");
    browser.reload();
    browser.wait_until("$('[name=zone] :checked')?.text == '<u>old'");
    browser.click("[name=select]");
    browser.click("#events li:nth-child(1) label");
    browser.click("#events li:nth-child(2) label");
    browser.check_layout("events");
    browser.click("[name=delete]");
    browser.click("[name=cancel]");
    browser.wait_until("!$('dialog')");
    camera.get("/api/events/5000001");
    browser.click("[name=delete]");
    browser.click("[name=confirm]");
    browser.wait_until("$('#events a').href.includes('id=60070')");
    assert_eq!(camera.send_authenticated_request("/api/events/5000001", &[]).status, 404);

    // The footage's objects are one group, whose clip joins three files.
    browser.open(&format!("http://{}/#/events?label=car", camera.web));
    browser.wait_until("$('#events')?.children.length == 1 && $('#events img')?.naturalWidth");
    browser.click("#events a");
    browser.wait_until("$('video')?.duration == 5 && $('video').currentTime > 0");
    browser.evaluate("($('video').pause(), $('video').currentTime = 3.5)");
    browser.wait_until(
        "!$('video').seeking && $('.boxes rect')?.checkVisibility() && $('.boxes circle')",
    );
    browser.check_layout("event");
    browser.click("[name=boxes]");
    browser.wait_until("getComputedStyle($('.boxes')).display == 'none'");
    let name = browser.evaluate("$('#download').download");
    let name = name.as_str().unwrap();
    assert!(name.starts_with("drive_") && name.ends_with("_2026-03-01_13-00-00.mp4"), "{name}");
    browser.click("#download");
    assert_eq!(probe_seconds(&browser.wait_for_download(name)), 5.0);
    browser.click("#download-snapshot");
    image::open(browser.wait_for_download(&name.replace("mp4", "jpg"))).unwrap();
    browser.click("[name=keep]");
    browser.wait_until("$('[name=keep]').ariaPressed == 'true' && !$('main .warning').textContent");
    modify_database(&directory, "UPDATE events SET end_ms = end_ms + 9000 WHERE label = 'car'");
    browser.reload();
    browser.wait_for_text("main .warning", "Only 5 s of video remains.");
    browser.open(&format!("http://{}/#/events?kept=true", camera.web));
    browser.wait_until("$('#events')?.children.length == 1 && $('#events .kept')");

    browser.open(&format!("http://{}/#/timeline?day=2026-03-02", camera.web));
    browser.wait_for_text(".cause", "No video on this day.");
    browser.click("[name=previous-day]");
    browser.wait_until("$('video')?.duration == 5 && $('#day-track .event').getBBox().width > 400");
    browser.evaluate("$('video').pause()");
    // The lower slider begins with the footage, and an arrow key moves it by 5 s.
    browser.drag("touch", "#detail-track", &[(0.5, 0.5), (0.2, 0.5), (-0.02, 0.5)]);
    browser.wait_until("location.hash.includes('T12%3A00%3A0') && $('video').duration == 5");
    browser.evaluate("$('#detail-track').focus()");
    browser.press_keys(ARROW_RIGHT);
    browser.wait_for_text(".cause", "No video after this time.");
    browser.choose("[name=from]", "2026-03-01T13:00:01");
    browser.choose("[name=to]", "2026-03-01T15:00:00");
    browser.click("[name=export]");
    browser.wait_for_text("#message", "by at most 1h");
    browser.choose("[name=to]", "2026-03-01T13:00:03");
    browser.click("[name=dismiss]");
    browser.check_layout("timeline");
    browser.click("[name=export]");
    assert_eq!(probe_seconds(&browser.wait_for_download("drive_2026-03-01_13-00-01.mp4")), 2.0);

    // A time in a gap before the last file plays from the next frame, not from the clip's start.
    modify_database(&directory, "UPDATE recordings SET start_ms = start_ms + 1500 WHERE id = 3");
    browser.open(&format!("http://{}/#/timeline?time=2026-03-01T12:00:04.5Z", camera.web));
    browser.wait_until("$('video')?.src.endsWith('#t=4.000') && $('video').ended");
    // Playback continues into video that was recorded after the timeline was loaded.
    let sql = "INSERT INTO recordings (camera, name, start_ms, duration_ms, running_ms)
        SELECT camera, name, start_ms + 600000, duration_ms, running_ms FROM recordings WHERE id = 1";
    modify_database(&directory, sql);
    browser.evaluate("void ($('video').currentTime = 4.8, $('video').play())");
    browser.wait_until("$('video').src.includes('since=2026-03-01T12%3A10')");

    let [since, until] = [-1, 1].map(|hours| Timestamp::now() + SignedDuration::from_hours(hours));
    let route = format!("/api/timeline?camera=drive&since={since}&until={until}");
    wait_until("recorded motion", || camera.get_json(&route)["motion"][0].is_array().then_some(()));
}

#[test]
fn clip_that_is_still_recorded_plays_past_its_first_end() {
    let state = tempfile::tempdir().unwrap();
    // The long post-roll keeps the clip growing however slow the browser is.
    let options = ["--record-after", "1h", "--record"];
    let camera = Camera::start(
        create_small_command(state.path()).args(options).arg(state.path().join("recordings")),
    );
    let browser = Browser::start();
    let id = camera.wait_for_recorded_event()["id"].take();
    browser.open_logged_in(&format!("http://{}/#/event?id={id}", camera.web));
    browser.wait_until("$('video')?.duration");
    let first_duration = browser.evaluate("$('video').currentTime = $('video').duration");
    browser.wait_until(&format!("$('video').currentTime > {first_duration} + 0.5"));
}
