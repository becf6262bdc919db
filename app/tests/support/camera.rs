//! A live run with its servers, and their clients: curl, ffmpeg and a TCP socket.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{ChildProcess, PASSWORD, TIMEOUT, create_ffmpeg_command, wait_until};

pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
}

/// A run that serves RTSP and the web page on free ports of loopback.
pub struct Camera {
    pub process: ChildProcess,
    /// `HOST:PORT`.
    pub rtsp: String,
    /// `HOST:PORT`.
    pub web: String,
}

impl Camera {
    pub fn start(command: &mut Command) -> Self {
        let mut process =
            ChildProcess::start(command.args(["--rtsp=127.0.0.1:0", "--web=127.0.0.1:0"]));
        process.wait_for_log("web page at", 1);
        let log = process.stderr();
        let parse_address =
            |scheme| log.split(scheme).nth(1).unwrap().split('/').next().unwrap().to_owned();
        Self { rtsp: parse_address("rtsp://"), web: parse_address("http://"), process }
    }

    /// ffmpeg with the stream as its input.
    pub fn create_rtsp_client(&self, transport: &str, password: &str) -> Command {
        let mut command = create_ffmpeg_command();
        command.args(["-rtsp_transport", transport, "-probesize", "32", "-threads", "1", "-i"]);
        command.arg(format!("rtsp://pisight:{password}@{}/live", self.rtsp));
        // With the default time base of one frame, two close frames would get the same timestamp.
        command.args(["-enc_time_base", "1/90000", "-fps_mode", "passthrough"]);
        command
    }

    /// Opens the MJPEG stream, which stalls while it is not read.
    pub fn start_viewer(&self) -> BufReader<TcpStream> {
        self.start_request("/stream.mjpg")
    }

    /// Sends an authenticated request without waiting, and returns the unparsed response.
    pub fn start_request(&self, route: &str) -> BufReader<TcpStream> {
        let mut stream = TcpStream::connect(&self.web).unwrap();
        let credentials = BASE64_STANDARD.encode(format!("pisight:{PASSWORD}"));
        let headers = format!("Host: a\r\nConnection: close\r\nAuthorization: Basic {credentials}");
        stream.write_all(format!("GET {route} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        BufReader::new(stream)
    }

    /// Returns the first sample of a metric, whatever its labels.
    pub fn get_metric(&self, name: &str) -> u64 {
        let (metrics, name) =
            (String::from_utf8(self.get("/metrics")).unwrap(), format!("pisight_{name}"));
        let line = metrics.lines().find(|line| line.split([' ', '{']).next() == Some(&name));
        line.unwrap().rsplit(' ').next().unwrap().parse().unwrap()
    }

    /// Sends a request with curl's `options`, without credentials unless they include some.
    pub fn send_request(&self, route: &str, options: &[&str]) -> Reply {
        let mut curl = Command::new("curl");
        curl.args("-s --noproxy * --path-as-is -m 60 -w %{stderr}%{http_code}".split(' '));
        let output =
            curl.args(options).arg(format!("http://{}{route}", self.web)).output().unwrap();
        let status = String::from_utf8(output.stderr).unwrap().parse().unwrap();
        assert_ne!(status, 0, "no response to {route}: curl ended with {}", output.status);
        Reply { status, body: output.stdout }
    }

    pub fn send_authenticated_request(&self, route: &str, options: &[&str]) -> Reply {
        self.send_request(route, &[&["-u", &format!("pisight:{PASSWORD}")], options].concat())
    }

    #[track_caller]
    pub fn get(&self, route: &str) -> Vec<u8> {
        let reply = self.send_authenticated_request(route, &[]);
        assert_eq!(reply.status, 200, "{route}: {}", String::from_utf8_lossy(&reply.body));
        reply.body
    }

    #[track_caller]
    pub fn get_json(&self, route: &str) -> Value {
        serde_json::from_slice(&self.get(route)).unwrap()
    }

    /// Waits for an event that has a snapshot and some video.
    pub fn wait_for_recorded_event(&self) -> Value {
        wait_until("an event with a clip", || {
            let events = self.get_json("/api/events");
            let is_recorded = |event: &&Value| {
                let get_size = |clip| self.send_authenticated_request(clip, &[]).body.len();
                event["snapshot"].is_string() && event["clip"].as_str().map(get_size) > Some(50_000)
            };
            events.as_array().unwrap().iter().rfind(is_recorded).cloned()
        })
    }
}
