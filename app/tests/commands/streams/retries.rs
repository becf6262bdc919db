//! The delay before a camera that denies access is tried again.

use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::rtsp_camera::RtspCamera;
use super::server::start_server;
use super::start_run;
use crate::scene::create_scene_command;
use crate::support::{ChildProcess, wait_until};

/// The time of each connection to a mock camera.
type ConnectionTimes = Arc<Mutex<Vec<Instant>>>;

/// Starts a camera that answers every request with `status`, and returns its URL.
fn start_denying_camera(protocol: &'static str, status: u16) -> (String, ConnectionTimes) {
    let times = ConnectionTimes::default();
    let server_times = Arc::clone(&times);
    let address = start_server(None, move |mut client| {
        server_times.lock().unwrap().push(Instant::now());
        loop {
            let sequence = client.read_request()?.get_header("cseq").to_owned();
            let headers = format!("CSeq: {sequence}\r\nContent-Length: 0");
            client.send_bytes(format!("{protocol}/1.0 {status} Denied\r\n{headers}\r\n\r\n"))?;
        }
    });
    (format!("{}://admin:wrong@{address}/live", protocol.to_lowercase()), times)
}

/// Requires a delay before the second connection, and a shutdown that interrupts the next delay.
#[track_caller]
fn assert_backs_off(run: &mut ChildProcess, times: &ConnectionTimes) {
    let [first, second] =
        wait_until("a second connection", || times.lock().unwrap().first_chunk().copied());
    assert!(second - first >= Duration::from_secs(5), "{:?}", second - first);
    run.stop();
    assert!(second.elapsed() < Duration::from_secs(20), "{:?}", second.elapsed());
    assert_eq!(times.lock().unwrap().len(), 2);
    assert!(run.stderr().contains("access was denied"), "{}", run.stderr());
}

#[test]
fn denied_source_backs_off_and_keeps_the_watchdog_and_health_messages() {
    for (protocol, status) in [("RTSP", 401), ("HTTP", 403)] {
        let directory = tempfile::tempdir().unwrap();
        let socket_path = directory.path().join("notify");
        let systemd = UnixDatagram::bind(&socket_path).unwrap();
        // A full socket would block the sender.
        thread::spawn(move || while systemd.recv(&mut [0; 1000]).is_ok() {});
        let (url, times) = start_denying_camera(protocol, status);
        let mut command = create_scene_command("run");
        // A stage counts as stalled after half of this, which is less than the first delay.
        command.env("NOTIFY_SOCKET", &socket_path).env("WATCHDOG_USEC", "7000000");
        command.args(["--wait-for-source", "--events", "-", "--source", &url]);
        let mut run = ChildProcess::start(&mut command);
        wait_until("a health message", || run.stdout().contains("access was denied").then_some(()));
        assert_backs_off(&mut run, &times);
        assert!(!run.stderr().contains("is stalled"), "{}", run.stderr());
    }
}

#[test]
fn denied_main_stream_backs_off() {
    let ((url, times), substream) =
        (start_denying_camera("RTSP", 403), RtspCamera::default().start());
    let mut run = start_run(&url, &["--wait-for-source", "--detect-source", &substream]);
    assert_backs_off(&mut run, &times);
}
