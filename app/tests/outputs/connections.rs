//! Idle connections and wrong passwords, in numbers above both servers' limits.

use std::io::{BufRead, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use socket2::{Domain, Socket, Type};

use crate::rtsp::receive_frames;
use crate::support::{PASSWORD, TIMEOUT, wait_until};
use crate::{Camera, create_run_command};

const CONNECTION_COUNT: usize = 300;
const UNAUTHORIZED_HTTP_REQUEST: &str =
    "GET / HTTP/1.1\r\nHost: a\r\nAuthorization: Basic eDp5\r\n\r\n";
const UNAUTHORIZED_RTSP_REQUEST: &str = "DESCRIBE rtsp://a/live RTSP/1.0\r\nCSeq: 1\r\nAuthorization: Digest \
    username=\"pisight\", realm=\"pisight\", nonce=\"0\", response=\"0\"\r\n\r\n";

/// Opens connections from `source`, each with 100 pipelined copies of `request`.
fn open_connections(source: Ipv4Addr, server: &str, request: &str) -> Vec<TcpStream> {
    let server: SocketAddr = server.parse().unwrap();
    let open_connection = |_| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((source, 0)).into()).unwrap();
        socket.connect_timeout(&server.into(), TIMEOUT).unwrap();
        let mut stream = TcpStream::from(socket);
        // The connection may already be evicted.
        let _ = stream.write_all(request.repeat(100).as_bytes());
        stream
    };
    (0..CONNECTION_COUNT).map(open_connection).collect()
}

#[test]
fn idle_connections_are_evicted_and_streams_are_not() {
    let camera = Camera::start(&mut create_run_command());
    let lines = camera.start_viewer().split(b'\n').map(Result::unwrap);
    let mut parts = lines.filter(|line| line == b"--picture\r");
    parts.next().unwrap();

    // Without eviction, the request is served only after the idle timeout has closed the first
    // connections, which leaves fewer open. So does a slow attempt, which is then repeated.
    wait_until("a request beside 200 to 255 idle connections", || {
        let connections = open_connections(Ipv4Addr::LOCALHOST, &camera.web, "");
        camera.get("/api/status");
        (200..256).contains(&connections.iter().filter(|it| is_open(it)).count()).then_some(())
    });
    parts.nth(20).unwrap();

    let rtsp_connections = open_connections(Ipv4Addr::LOCALHOST, &camera.rtsp, "");
    receive_frames(&camera, "tcp", PASSWORD);
    wait_until("fewer than 64 open connections", || {
        (rtsp_connections.iter().filter(|stream| is_open(stream)).count() < 64).then_some(())
    });
}

#[test]
fn wrong_passwords_do_not_block_another_address() {
    assert_login_succeeds(
        Camera::start(&mut create_run_command()),
        Ipv4Addr::new(127, 0, 0, 2),
        PASSWORD,
    );
}

#[test]
fn wrong_passwords_do_not_block_generated_password_from_same_address() {
    let directory = tempfile::tempdir().unwrap();
    let password = "x7kq2mvd9ahw4ezr";
    std::fs::write(directory.path().join("password"), password).unwrap();
    let mut command = create_run_command();
    command.env_remove("PISIGHT_PASSWORD").env("STATE_DIRECTORY", directory.path());
    assert_login_succeeds(Camera::start(&mut command), Ipv4Addr::LOCALHOST, password);
}

/// Logs in to both servers while `source` sends wrong passwords, then checks for leaked sockets.
fn assert_login_succeeds(mut camera: Camera, source: Ipv4Addr, password: &str) {
    let descriptors = format!("/proc/{}/fd", camera.process.pid());
    let count_descriptors = || std::fs::read_dir(&descriptors).unwrap().count();
    let initial_count = count_descriptors();
    let web_connections = open_connections(source, &camera.web, UNAUTHORIZED_HTTP_REQUEST);
    for scheme in ["--basic", "--digest"] {
        let reply =
            camera.send_request("/api/status", &[scheme, "-u", &format!("pisight:{password}")]);
        assert_eq!(reply.status, 200);
    }
    drop(web_connections);
    let rtsp_connections = open_connections(source, &camera.rtsp, UNAUTHORIZED_RTSP_REQUEST);
    receive_frames(&camera, "tcp", password);
    drop(rtsp_connections);
    wait_until("closed sockets", || (count_descriptors() < initial_count + 30).then_some(()));
    camera.process.stop();
}

fn is_open(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    stream.peek(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
}
