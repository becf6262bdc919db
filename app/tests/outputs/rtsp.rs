//! RTSP, with ffmpeg as the client.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

use image::RgbImage;
use md5::{Digest, Md5};
use rustix::process::Signal;

use crate::support::{
    ChildProcess, PASSWORD, create_pisight_command, run_expecting_failure, run_expecting_success,
    wait_until,
};
use crate::{Camera, SIZE, create_run_command, has_label};

const LIST_PACKETS: &str = "-c copy -flush_packets 1 -f framecrc -";

/// The timestamps that a client with [`LIST_PACKETS`] has received, in units of 1/90000 s.
fn parse_timestamps(player: &ChildProcess) -> Vec<i64> {
    let parse_timestamp =
        |line: &str| line.strip_prefix("0,")?.split(',').next()?.trim().parse().ok();
    player.stdout().lines().filter_map(parse_timestamp).collect()
}

/// Connects and decodes ten frames, and requires that there is no decoding error.
pub fn receive_frames(camera: &Camera, transport: &str, password: &str) -> Vec<RgbImage> {
    let options = "-frames:v 10 -pix_fmt rgb24 -f rawvideo -";
    let output =
        camera.create_rtsp_client(transport, password).args(options.split(' ')).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let frames = output.stdout.chunks((3 * SIZE.0 * SIZE.1) as usize);
    let frames: Vec<_> =
        frames.map(|frame| RgbImage::from_raw(SIZE.0, SIZE.1, frame.to_vec()).unwrap()).collect();
    assert_eq!(frames.len(), 10);
    frames
}

#[test]
fn clients_receive_the_overlay_over_tcp_and_udp_and_can_reconnect() {
    let mut camera = Camera::start(&mut create_run_command());
    for transport in ["tcp", "udp", "tcp"] {
        wait_until("a box", || {
            receive_frames(&camera, transport, PASSWORD).iter().any(has_label).then_some(())
        });
    }
    camera.process.stop();
}

/// Above 720p x264 has several threads, and each makes a slice.
#[test]
fn multi_slice_frames_decode_without_errors() {
    let mut command = create_pisight_command();
    command.args("run --source test --resolution 1920x1080 --fps 5 --bitrate 1M".split(' '));
    let camera = Camera::start(&mut command);
    for transport in ["tcp", "udp"] {
        let mut client = camera.create_rtsp_client(transport, PASSWORD);
        let output = client.args("-frames:v 6 -xerror -f null -".split(' ')).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn timestamps_ignore_wall_clock_steps() {
    let directory = tempfile::tempdir().unwrap();
    let (offset_path, temporary_path) =
        (directory.path().join("offset"), directory.path().join("offset.tmp"));
    let step_clock = |days: i32| {
        std::fs::write(&temporary_path, format!("{days:+}d")).unwrap();
        std::fs::rename(&temporary_path, &offset_path).unwrap();
    };
    step_clock(0);
    let mut command = create_run_command();
    command.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1");
    command.env("FAKETIME_TIMESTAMP_FILE", &offset_path).env("FAKETIME_NO_CACHE", "1");
    command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("FAKETIME_FORCE_MONOTONIC_FIX", "0");
    let camera = Camera::start(command.args(["--fps", "30"]));
    let start = Instant::now();
    let player = ChildProcess::start(
        camera.create_rtsp_client("tcp", PASSWORD).args(LIST_PACKETS.split(' ')),
    );
    let mut years = BTreeSet::new();
    for days in [0, 400, -400] {
        step_clock(days);
        let target_count = parse_timestamps(&player).len() + 45;
        wait_until("frames", || (parse_timestamps(&player).len() >= target_count).then_some(()));
        let mut stream = TcpStream::connect(&camera.rtsp).unwrap();
        stream.write_all(b"OPTIONS * RTSP/1.0\r\nCSeq: 1\r\n\r\n").unwrap();
        let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
        let date = lines.find(|line| line.starts_with("Date: ")).unwrap();
        let year = date.split(' ').nth(4).unwrap();
        years.insert(year.to_owned());
    }
    assert_eq!(years.len(), 3, "the clock was not stepped");
    let (timestamps, elapsed) = (parse_timestamps(&player), start.elapsed());
    assert!(timestamps.is_sorted_by(|earlier, later| earlier < later), "{timestamps:?}");
    // Each phase advances with its frames, 3000 ticks apart; the server may catch up at 4:1.
    assert!(
        timestamps.windows(45).all(|window| window[44] - window[0] > 44 * 3000 / 8),
        "{timestamps:?}"
    );
    let timestamp_range = Duration::from_secs_f64(
        (timestamps[timestamps.len() - 1] - timestamps[0]) as f64 / 90_000.0,
    );
    assert!(
        timestamp_range <= elapsed,
        "timestamps advanced by {timestamp_range:?} in {elapsed:?}"
    );
}

#[test]
fn no_overlay_flag_omits_labels() {
    let camera = Camera::start(create_run_command().arg("--no-overlay"));
    wait_until("an event", || {
        (camera.get_json("/api/status")["counts"]["events"] != 0).then_some(())
    });
    assert!(!receive_frames(&camera, "tcp", PASSWORD).iter().any(has_label));
}

#[test]
fn no_password_flag_disables_authentication() {
    let camera = Camera::start(create_run_command().arg("--no-password"));
    receive_frames(&camera, "tcp", "");
    assert_eq!(camera.send_request("/snapshot.jpg", &[]).status, 200);
}

#[test]
fn every_method_requires_authentication() {
    let camera = Camera::start(&mut create_run_command());
    let rejected =
        camera.create_rtsp_client("tcp", "wrong").args(["-f", "null", "-"]).output().unwrap();
    assert!(String::from_utf8_lossy(&rejected.stderr).contains("401"));

    let url = format!("rtsp://{}/live", camera.rtsp);
    let track_url = format!("{url}/stream=0");
    let connect = || BufReader::new(TcpStream::connect(&camera.rtsp).unwrap());
    let send_request = |stream: &mut BufReader<TcpStream>, method, url: &str, headers: &str| {
        write!(stream.get_mut(), "{method} {url} RTSP/1.0\r\nCSeq: 1\r\n{headers}\r\n").unwrap();
        let lines = stream.lines().map(Result::unwrap);
        lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
    };
    // Requires status 401 without the password, then repeats the request with it.
    let send_authenticated_request =
        |stream: &mut BufReader<TcpStream>, method, url: &str, headers: &str| {
            let challenge = send_request(stream, method, url, headers);
            assert!(challenge.starts_with("RTSP/1.0 401"), "{method}: {challenge}");
            let nonce = challenge.split("nonce=\"").nth(1).unwrap().split('"').next().unwrap();
            let md5 = |text: String| hex::encode(Md5::digest(text));
            let secret = md5(format!("pisight:pisight:{PASSWORD}"));
            let response = md5(format!("{secret}:{nonce}:{}", md5(format!("{method}:{url}"))));
            let fields = format!(r#"nonce="{nonce}", uri="{url}", response="{response}""#);
            let authorization =
                format!(r#"Authorization: Digest username="pisight", realm="pisight", {fields}"#);
            let reply = send_request(stream, method, url, &format!("{headers}{authorization}\r\n"));
            assert!(reply.starts_with("RTSP/1.0 200"), "{method}: {reply}");
            reply
        };
    send_authenticated_request(&mut connect(), "DESCRIBE", &url, "");
    let (mut owner, transport) = (connect(), "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n");
    let reply = send_authenticated_request(&mut owner, "SETUP", &track_url, transport);

    // With no valid session, these methods would fail whatever the password.
    let session_id = reply.split("Session: ").nth(1).unwrap().split([';', '\n']).next().unwrap();
    let session = format!("Session: {session_id}\r\n");
    // It stays open, since GStreamer ends a TCP session with any connection that has named it.
    let mut unauthenticated = connect();
    for method in ["PLAY", "PAUSE", "RECORD", "ANNOUNCE", "SET_PARAMETER", "TEARDOWN"] {
        let reply = send_request(&mut unauthenticated, method, &url, &session);
        assert!(reply.starts_with("RTSP/1.0 401"), "{method}: {reply}");
    }
    send_authenticated_request(&mut connect(), "TEARDOWN", &url, &session);
}

#[test]
fn wrong_passwords_are_throttled() {
    let camera = Camera::start(&mut create_run_command());
    let mut stream = BufReader::new(TcpStream::connect(&camera.rtsp).unwrap());
    let start = Instant::now();
    for _ in 0..3 {
        let authorization =
            r#"Digest username="pisight", realm="pisight", nonce="0", response="0""#;
        let request = format!("DESCRIBE rtsp://{}/live RTSP/1.0\r\nCSeq: 1", camera.rtsp);
        write!(stream.get_mut(), "{request}\r\nAuthorization: {authorization}\r\n\r\n").unwrap();
        let lines = stream.by_ref().lines().map(Result::unwrap);
        let reply: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        assert_eq!(reply[0], "RTSP/1.0 401 Unauthorized");
    }
    assert!(start.elapsed() >= Duration::from_secs(2));
    receive_frames(&camera, "tcp", PASSWORD);
}

#[test]
fn generated_password_is_persistent_private_and_not_logged() {
    let state_directory = tempfile::tempdir().unwrap();
    let use_stored_password = |command: &mut Command| {
        command.env_remove("PISIGHT_PASSWORD").env("STATE_DIRECTORY", state_directory.path());
    };
    let (mut run, mut password_command) = (create_run_command(), create_pisight_command());
    use_stored_password(&mut run);
    use_stored_password(&mut password_command);
    let mut camera = Camera::start(&mut run);
    let password = run_expecting_success(password_command.arg("password")).trim().to_owned();
    assert_eq!(password.len(), 16);
    receive_frames(&camera, "tcp", &password);
    let mode = state_directory.path().join("password").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    camera.process.stop();
    assert!(!(camera.process.stderr() + &camera.process.stdout()).contains(&password));
}

#[test]
fn port_in_use_is_reported_with_a_hint() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    for flag in ["--rtsp", "--web"] {
        let message = run_expecting_failure(create_run_command().args([flag, &address]), 1);
        assert!(message.contains(&address) && message.contains("another port"), "{message}");
    }
}

#[test]
fn stalled_clients_do_not_block_other_clients() {
    const STALLED_COUNT: usize = 5;
    // This bitrate fills a stalled client's socket buffers quickly.
    let mut camera = Camera::start(create_run_command().args(["--bitrate", "20M"]));
    let start_rtsp = |index: usize| {
        let mut command = camera.create_rtsp_client(["tcp", "udp"][index % 2], PASSWORD);
        ChildProcess::start(command.args(LIST_PACKETS.split(' ')))
    };
    let players: Vec<_> = (0..20).map(start_rtsp).collect();
    let mut viewers: Vec<_> = (0..20).map(|_| camera.start_viewer()).collect();
    let count_frames = |player: &ChildProcess| parse_timestamps(player).len();
    let wait_for_frames = |players: &[ChildProcess], frame_count: usize| {
        let target_counts: Vec<_> =
            players.iter().map(|player| count_frames(player) + frame_count).collect();
        for (player, target_count) in players.iter().zip(target_counts) {
            wait_until("frames", || (count_frames(player) >= target_count).then_some(()));
        }
    };
    wait_for_frames(&players, 1);

    players[..STALLED_COUNT].iter().for_each(|player| player.send_signal(Signal::STOP));
    std::thread::scope(|scope| {
        for viewer in &mut viewers[STALLED_COUNT..] {
            let lines = viewer.split(b'\n').map(Result::unwrap);
            scope.spawn(|| lines.filter(|line| line == b"--picture\r").nth(45).unwrap());
        }
        wait_for_frames(&players[STALLED_COUNT..], 150);
    });
    receive_frames(&camera, "tcp", PASSWORD);
    players[0].send_signal(Signal::CONT);
    wait_for_frames(&players[..1], 200);
    camera.process.stop();
}
