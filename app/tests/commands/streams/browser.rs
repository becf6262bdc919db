//! A camera's own packets in the web page.

use std::sync::Arc;

use tempfile::TempDir;

use super::media::{Clip, decode_frames};
use super::rtsp_camera::RtspCamera;
use crate::scene::create_scene_command;
use crate::support::browser::Browser;
use crate::support::camera::Camera;
use crate::support::{create_ffmpeg_command, find_free_port, wait_until};

#[test]
fn b_frames_play_and_h265_falls_back_or_says_why_not() {
    let browser = Browser::start();
    for is_h265 in [false, true] {
        let (clip, directory) = (Arc::new(Clip::encode(is_h265)), TempDir::new().unwrap());
        let source = RtspCamera {
            clip: Some(Arc::clone(&clip)),
            announces_h265: is_h265,
            sends_h265: is_h265,
            ..Default::default()
        };
        let mut command = create_scene_command("run");
        command.args("--no-overlay --name drive --detect-fps 1 --min-free 0 --record".split(' '));
        let run = Camera::start(command.arg(directory.path()).args(["--source", &source.start()]));
        browser.open_logged_in(&format!("http://{}/", run.web));
        // Chromium decodes H.265 only with a GPU.
        let condition = match is_h265 {
            true => "$('video').hidden && $('canvas').width == 320",
            false => {
                "!$('video').hidden && $('video').getVideoPlaybackQuality().totalVideoFrames > 35"
            }
        };
        browser.wait_until(&format!("$('.state')?.textContent == 'Live' && {condition}"));

        let route = "/api/clip/video.mp4?camera=drive&since=30m&until=0s";
        let path = directory.path().join("download");
        let frames = wait_until("a recording of 9 frames", || {
            let reply = run.send_authenticated_request(route, &[]);
            std::fs::write(&path, (reply.status == 200).then_some(reply.body)?).unwrap();
            let frames = decode_frames(create_ffmpeg_command().arg("-xerror").arg("-i").arg(&path));
            (frames.len() >= 9).then_some(frames)
        });
        assert!(frames.iter().all(|(_, checksum)| clip.checksums.contains(checksum)));

        let start = run.get_json(&route.replace("/video.mp4", ""))["parts"][0]["start"].take();
        browser.open(&format!("http://{}/#/timeline?time={}", run.web, start.as_str().unwrap()));
        match is_h265 {
            true => browser.wait_for_text(".cause", "this browser cannot decode H.265"),
            false => browser
                .wait_until("$('.timeline video')?.getVideoPlaybackQuality().totalVideoFrames > 5"),
        }
    }
}

#[test]
fn video_stream_gets_status_503_while_the_main_stream_is_down() {
    let main = format!("rtsp://127.0.0.1:{}/live", find_free_port());
    let mut command = create_scene_command("run");
    command.args(["--wait-for-source", "--detect-fps", "1", "--source", &main]);
    let run = Camera::start(command.args(["--detect-source", &RtspCamera::default().start()]));
    wait_until("the main stream's error", || {
        let reply = run.send_authenticated_request("/api/health", &[]);
        String::from_utf8_lossy(&reply.body).contains("no main stream").then_some(())
    });
    let reply = run.send_authenticated_request("/stream.mp4", &[]);
    let message = String::from_utf8_lossy(&reply.body);
    assert!(reply.status == 503 && !message.contains("keyframe"), "{message}");
}
