//! A mock HTTP camera.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use super::media::JPEG;
use super::server::{Certificate, Client, Counters, Credentials, Schedule, USER, start_server};

/// A standard multipart header. `{}` is replaced by the size of the image.
pub const STANDARD_PART: &str = "--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {}\r\n\r\n";

#[derive(Clone)]
pub enum Content {
    /// An endless stream, with this text before and after each image.
    Mjpeg { prefix: &'static str, suffix: &'static str },
    /// An FLV file, sent tag by tag in real time.
    LiveFlv(Vec<u8>),
    /// One body for each request, with a `Content-Length` unless it is chunked.
    File { content_type: &'static str, body: Vec<u8> },
}

#[derive(Clone)]
pub struct HttpCamera {
    pub content: Content,
    pub is_chunked: bool,
    pub credentials: Option<Credentials>,
    pub certificate: Option<Certificate>,
    pub schedule: Schedule,
    /// When set, one MJPEG connection stays open but sends nothing more.
    pub should_stall: Arc<AtomicBool>,
    pub counters: Arc<Counters>,
}

impl Default for HttpCamera {
    fn default() -> Self {
        Self {
            content: Content::Mjpeg { prefix: STANDARD_PART, suffix: "\r\n" },
            is_chunked: false,
            credentials: None,
            certificate: None,
            schedule: Schedule::default(),
            should_stall: Arc::default(),
            counters: Arc::default(),
        }
    }
}

impl HttpCamera {
    pub fn with_content(content: Content) -> Self {
        Self { content, ..Self::default() }
    }

    /// Returns its URL. `/moved` redirects there.
    pub fn start(&self) -> String {
        let (camera, has_played) = (self.clone(), AtomicBool::new(false));
        std::sync::LazyLock::force(&JPEG);
        let address = start_server(self.certificate.clone(), move |client| {
            // A camera with a finite schedule plays it once.
            let is_finished =
                has_played.swap(true, Relaxed) && camera.schedule.frame_count < u32::MAX;
            if is_finished { Ok(()) } else { camera.serve_connection(client) }
        });
        let scheme = if self.certificate.is_some() { "https" } else { "http" };
        let credentials =
            self.credentials.map(|credentials| format!("{USER}:{}@", credentials.password));
        format!("{scheme}://{}{address}/live", credentials.unwrap_or_default())
    }

    fn serve_connection(&self, mut client: Client) -> io::Result<()> {
        let request = client.read_request()?;
        let mut send_response = |status: &str, headers: &str| {
            client.send_bytes(format!("HTTP/1.1 {status}\r\nConnection: close\r\n{headers}\r\n"))
        };
        if let Some(challenge) =
            self.credentials.and_then(|credentials| credentials.get_challenge(&request))
        {
            return send_response("401 Unauthorized", &format!("Content-Length: 0\r\n{challenge}"));
        } else if request.target == "/moved" {
            return send_response("302 Found", "Location: /live\r\n");
        } else if !request.target.starts_with("/live") {
            return send_response("404 Not Found", "");
        }
        let encoding = if self.is_chunked { "Transfer-Encoding: chunked\r\n" } else { "" };
        match &self.content {
            Content::Mjpeg { prefix, suffix } => {
                send_response(
                    "200 OK",
                    &format!(
                        "Content-Type: multipart/x-mixed-replace;boundary=frame\r\n{encoding}"
                    ),
                )?;
                let prefix = prefix.replace("{}", &JPEG.len().to_string());
                for _ in self.schedule.pace_frames() {
                    if self.should_stall.swap(false, Relaxed) {
                        return client.read_request().map(drop);
                    }
                    for data in [prefix.as_bytes(), &JPEG, suffix.as_bytes()] {
                        self.send_body(&mut client, data)?;
                    }
                    self.counters.frames.fetch_add(1, Relaxed);
                }
                Ok(())
            }
            Content::LiveFlv(file) => {
                send_response("200 OK", &format!("Content-Type: video/x-flv\r\n{encoding}"))?;
                self.send_flv(&mut client, file)
            }
            Content::File { content_type, body } => {
                let length = format!("Content-Length: {}\r\n", body.len());
                let framing = if self.is_chunked { encoding } else { &length };
                send_response("200 OK", &format!("Content-Type: {content_type}\r\n{framing}"))?;
                self.send_body(&mut client, body)?;
                client.send_bytes(if self.is_chunked { "0\r\n\r\n" } else { "" })
            }
        }
    }

    fn send_flv(&self, client: &mut Client, file: &[u8]) -> io::Result<()> {
        let ((header, mut tags), start) = (file.split_at(13), Instant::now());
        self.send_body(client, header)?;
        while let &[_, s0, s1, s2, t0, t1, t2, ..] = tags {
            let time = Duration::from_millis(u32::from_be_bytes([0, t0, t1, t2]).into());
            thread::sleep(time.saturating_sub(start.elapsed()));
            let size = 11 + u32::from_be_bytes([0, s0, s1, s2]) as usize + 4;
            self.send_body(client, tags.split_off(..size).unwrap())?;
        }
        Ok(())
    }

    fn send_body(&self, client: &mut Client, data: &[u8]) -> io::Result<()> {
        if self.is_chunked && !data.is_empty() {
            client.send_bytes([format!("{:X}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat())
        } else {
            client.send_bytes(data)
        }
    }
}
