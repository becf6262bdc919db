//! Cameras that deviate from the standards, or need a password or a pinned certificate.

use super::http_camera::{Content, HttpCamera};
use super::media::{JPEG, encode_scene};
use super::rtsp_camera::{RtspCamera, Transport};
use super::server::{Certificate, Credentials};
use super::{assert_detects_scene, get_start_error};
use crate::support::{PASSWORD, create_ffmpeg_command, run_expecting_success};

/// Shows that the mock at `url` is valid for another client.
fn assert_ffmpeg_reads(url: &str, input_options: &str) {
    let mut command = create_ffmpeg_command();
    command.args(["-probesize", "32"]).args(input_options.split_whitespace()).args(["-i", url]);
    let checksums =
        run_expecting_success(command.args(["-an", "-frames:v", "1", "-f", "framecrc", "-"]));
    assert!(checksums.contains("640x360") && checksums.contains("\n0,"), "{checksums}");
}

#[test]
fn rtsp_transport_is_negotiated() {
    for transport in [Transport::Tcp, Transport::UdpOnly, Transport::UnlabeledTcp] {
        let url = RtspCamera { transport, ..Default::default() }.start();
        // ffmpeg rejects a transport that is mislabeled.
        if transport != Transport::UnlabeledTcp {
            assert_ffmpeg_reads(&url, "");
        }
        assert_detects_scene(&url, &[]);
    }
}

#[test]
fn rtsp_codec_is_taken_from_the_packets() {
    for (announces_h265, sends_h265) in [(true, true), (true, false), (false, true)] {
        let url = RtspCamera { announces_h265, sends_h265, ..Default::default() }.start();
        if announces_h265 == sends_h265 {
            assert_ffmpeg_reads(&url, "");
        }
        assert_detects_scene(&url, &[]);
    }
}

#[test]
fn mjpeg_framing_is_ignored() {
    for (prefix, suffix, is_chunked) in [
        ("Content-Type: image/jpeg\r\nContent-Length: {}\r\n\r\n", "\r\n--frame\r\n", true),
        ("--frame\r\nContent-type:image/jpeg\r\n\r\n", "\r\n", false),
        ("--frame\nContent-Type: image/jpg\nContent-Length: 1\n\n", "", false),
    ] {
        let content = Content::Mjpeg { prefix, suffix };
        let url = HttpCamera { content, is_chunked, ..Default::default() }.start();
        assert_ffmpeg_reads(&url, "-f mjpeg");
        assert_detects_scene(&url, &[]);
    }
}

#[test]
fn snapshot_url_is_polled_through_a_redirect() {
    let content = Content::File { content_type: "image/jpeg", body: JPEG.clone() };
    let url = HttpCamera::with_content(content).start().replace("/live", "/moved");
    assert_ffmpeg_reads(&url, "");
    assert_detects_scene(&url, &[]);
}

#[test]
fn live_flv_with_aac_track_is_read() {
    let options = "-f lavfi -i sine=r=8000 -t 20 -c:v libx264 -preset ultrafast -c:a aac \
                   -flvflags no_duration_filesize -f flv";
    let url = HttpCamera::with_content(Content::LiveFlv(encode_scene(options))).start();
    assert_ffmpeg_reads(&url, "-probesize 1M -analyzeduration 500000 -fpsprobesize 0");
    assert_detects_scene(&url, &[]);
}

#[test]
fn video_file_is_played_to_its_end() {
    let body = encode_scene("-t 1 -preset ultrafast -movflags faststart -f mp4");
    let content = Content::File { content_type: "video/mp4", body };
    let certificate = Certificate::generate();
    let plain = HttpCamera::with_content(content);
    let pinned = HttpCamera { certificate: Some(certificate.clone()), ..plain.clone() };
    let chunked = HttpCamera { is_chunked: true, ..plain.clone() };
    for (camera, options) in [
        (plain, &[][..]),
        (chunked, &[]),
        (pinned, &["--source-fingerprint", &certificate.fingerprint]),
    ] {
        let mut run = super::start_run(&camera.start(), options);
        assert!(run.wait().success());
        assert_eq!(super::parse_summary(&run).0, 10);
    }
}

#[test]
fn live_container_is_reopened_at_its_end() {
    for format in ["mpegts", "matroska -live 1", "mp4 -movflags frag_keyframe+empty_moov"] {
        let body = encode_scene(&format!("-t 0.5 -preset ultrafast -f {format}"));
        let content = Content::File { content_type: "application/octet-stream", body };
        let url = HttpCamera { content, is_chunked: true, ..Default::default() }.start();
        let mut run = super::start_run(&url, &[]);
        run.wait_for_log("signal restored", 1);
        run.stop();
    }
}

#[test]
fn each_authentication_method_accepts_percent_signs() {
    for (method, password) in [("Basic", "50%off"), ("MD5", "a%41b"), ("SHA-256", "100%25")] {
        let credentials = Some(Credentials { method, password });
        let rtsp = RtspCamera { credentials, ..Default::default() }.start();
        for url in [rtsp, HttpCamera { credentials, ..Default::default() }.start()] {
            // ffmpeg lacks SHA-256.
            if method != "SHA-256" {
                let format = if url.starts_with("http") { "-f mjpeg" } else { "" };
                assert_ffmpeg_reads(&url.replace('%', "%25"), format);
            }
            assert_detects_scene(&url, &[]);
            assert!(get_start_error(&url.replace('@', "x@"), &[]).contains("user and password"));
        }
    }
}

#[test]
fn self_signed_certificate_is_named_and_can_be_pinned() {
    let (certificate, other) = (Certificate::generate(), Certificate::generate());
    let (expected, certificate) = (certificate.fingerprint.clone(), Some(certificate));
    let rtsp = RtspCamera { certificate: certificate.clone(), ..Default::default() }.start();
    let http = HttpCamera { certificate, ..Default::default() }.start();
    for (url, input_options) in [(rtsp, ""), (http, "-f mjpeg")] {
        assert_ffmpeg_reads(&url, input_options);
        let message = get_start_error(&url, &[]);
        assert!(message.contains("is self-signed and does not name this host"), "{message}");
        assert!(message.contains(&format!("--source-fingerprint {expected}")), "{message}");
        let message = get_start_error(&url, &["--source-fingerprint", &other.fingerprint]);
        assert!(message.contains("does not match") && message.contains(&expected), "{message}");
        assert_detects_scene(&url, &["--source-fingerprint", &expected]);
    }
}

#[test]
fn errors_name_their_cause() {
    let credentials = Some(Credentials { method: "SM3", password: PASSWORD });
    let (rtsp, http) = (RtspCamera::default().start(), HttpCamera::default().start());
    let page = Content::File { content_type: "text/html", body: "<p>Caméra</p>".into() };
    for (url, expected) in [
        (RtspCamera { credentials, ..Default::default() }.start(), "unknown algorithm \"SM3\""),
        (HttpCamera { credentials, ..Default::default() }.start(), "unknown algorithm \"SM3\""),
        (rtsp.replace("/live", "/other"), "no such stream"),
        (http.replace("/live", "/other"), "no such stream"),
        (http.replace("http", "rtsp"), "not valid RTSP"),
        (HttpCamera::with_content(page).start(), "a web page"),
    ] {
        let message = get_start_error(&url, &[]);
        assert!(message.contains(expected), "{message}");
    }
    assert!(
        get_start_error(&http, &["--source-fingerprint", &"0".repeat(64)]).contains("requires TLS")
    );
}
