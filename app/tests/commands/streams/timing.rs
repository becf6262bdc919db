//! Slow cameras, and networks that stall.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use super::http_camera::HttpCamera;
use super::rtsp_camera::RtspCamera;
use super::server::{Counters, Schedule};
use super::{assert_detects_scene, parse_summary, start_run};
use crate::scene::create_scene_command;
use crate::support::camera::Camera;
use crate::support::{TIMEOUT, wait_until};

/// Each case mostly waits, so they run concurrently.
#[test]
fn slow_cameras_stay_connected() {
    let slow_describe = RtspCamera { describe_delay: Duration::from_secs(4), ..Default::default() };
    let late_keyframe = RtspCamera { first_keyframe_index: 200, ..Default::default() };
    let withheld_until_keyframe = RtspCamera { lost_frames: (0..200).into(), ..Default::default() };
    let schedule = Schedule { interval: Duration::from_secs(3), ..Default::default() };
    let short_session =
        RtspCamera { session_timeout: Some(Duration::from_secs(9)), ..Default::default() };
    thread::scope(|scope| {
        scope.spawn(|| assert_detects_scene(&slow_describe.start(), &[]));
        scope.spawn(|| assert_waits_without_stalling(&late_keyframe));
        scope.spawn(|| assert_waits_without_stalling(&withheld_until_keyframe));
        scope.spawn(|| {
            assert_stays_connected(&RtspCamera { schedule, ..Default::default() }.start(), 7)
        });
        scope.spawn(|| {
            assert_stays_connected(&HttpCamera { schedule, ..Default::default() }.start(), 7)
        });
        scope.spawn(|| {
            assert_stays_connected(&short_session.start(), 150);
            wait_until("TEARDOWN", || {
                (short_session.counters.teardowns.load(Relaxed) == 1).then_some(())
            });
        });
    });
}

fn assert_waits_without_stalling(mock: &RtspCamera) {
    let mut command = create_scene_command("run");
    command.args(["--wait-for-source", "--resolution", "64x64", "--source", &mock.start()]);
    let mut camera = Camera::start(&mut command);
    wait_until("the first frame", || {
        thread::sleep(Duration::from_secs(1));
        let status = camera.get_json("/api/status");
        assert!(!status["problems"].to_string().contains("capture"), "{status}");
        (status["signal"] == true).then_some(())
    });
    camera.process.stop();
    assert_eq!(mock.counters.plays.load(Relaxed), 1);
}

fn assert_stays_connected(url: &str, frame_count: u64) {
    let mut camera = Camera::start(create_scene_command("run").args(["--source", url]));
    wait_until("the frames", || {
        thread::sleep(Duration::from_secs(1));
        (camera.get_metric("frames_captured_total") >= frame_count).then_some(())
    });
    camera.process.stop();
    assert!(!camera.process.stderr().contains("no signal"), "{}", camera.process.stderr());
}

#[test]
fn frames_of_a_stall_are_delivered_or_counted_as_dropped() {
    const FRAME_COUNT: u32 = 150;
    /// The frames that the decoder holds back until more arrive.
    const MAX_DECODER_DELAY: u32 = 4;
    // Closing the connection would discard the frames that a slow decoder has yet to read.
    let steady = Schedule {
        interval: Duration::from_millis(33),
        frame_count: FRAME_COUNT,
        close_delay: TIMEOUT,
        ..Default::default()
    };
    let schedule = Schedule { stalled_frames: (90..120).into(), ..steady };
    let (rtsp, http) = (
        RtspCamera { schedule, ..Default::default() },
        HttpCamera { schedule, ..Default::default() },
    );
    let lossy =
        RtspCamera { schedule: steady, lost_frames: (90..120).into(), ..Default::default() };
    let cases = [
        (rtsp.start(), &rtsp.counters, 0),
        (http.start(), &http.counters, 0),
        (lossy.start(), &lossy.counters, 30),
    ];
    let assert_counts = |url: &str, counters: &Counters, lost_count: u32| {
        let mut run = start_run(url, &["--wait-for-source"]);
        wait_until("a frame", || run.stdout().contains(r#""width":640"#).then_some(()));
        // Frames that arrive while the decoder starts are skipped, and not counted.
        let skipped_count = counters.frames.load(Relaxed);
        run.wait_for_log("no signal, still trying", 1);
        run.stop();
        let (captured_count, dropped_count) = parse_summary(&run);
        let min_count = FRAME_COUNT.saturating_sub(skipped_count + MAX_DECODER_DELAY);
        assert!(captured_count + dropped_count >= min_count, "{}", run.stderr());
        assert!(dropped_count >= lost_count || skipped_count >= 90, "{}", run.stderr());
    };
    thread::scope(|scope| {
        for (url, counters, lost_count) in &cases {
            scope.spawn(|| assert_counts(url, counters, *lost_count));
        }
    });
}
