//! A mock RTSP camera with configurable deviations from the standard.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::media;
use super::media::{H264, H265};
use super::server::{
    Certificate, Client, Counters, Credentials, Request, Schedule, USER, start_server,
};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Transport {
    #[default]
    Tcp,
    /// Interleaves, but names the transport `RTP/AVP`.
    UnlabeledTcp,
    /// Rejects TCP with status 461.
    UdpOnly,
}

#[derive(Clone, Default)]
pub struct RtspCamera {
    pub credentials: Option<Credentials>,
    pub certificate: Option<Certificate>,
    pub describe_delay: Duration,
    pub announces_h265: bool,
    pub sends_h265: bool,
    /// Sent in place of the test scene.
    pub clip: Option<Arc<media::Clip>>,
    pub transport: Transport,
    pub schedule: Schedule,
    /// The frames before this one are all predicted frames.
    pub first_keyframe_index: u32,
    /// The frames after the first keyframe are all predicted frames.
    pub has_one_keyframe: bool,
    /// The packets of these frames never arrive.
    pub lost_frames: core::range::Range<u32>,
    /// A session ends after this long without a request.
    pub session_timeout: Option<Duration>,
    pub counters: Arc<Counters>,
}

impl RtspCamera {
    /// Returns its URL, with any password unescaped.
    pub fn start(&self) -> String {
        let camera = self.clone();
        self.get_frames();
        let address =
            start_server(self.certificate.clone(), move |client| camera.serve_connection(client));
        let scheme = if self.certificate.is_some() { "rtsps" } else { "rtsp" };
        let credentials =
            self.credentials.map(|credentials| format!("{USER}:{}@", credentials.password));
        format!("{scheme}://{}{address}/live", credentials.unwrap_or_default())
    }

    fn get_frames(&self) -> &media::Frames {
        match &self.clip {
            Some(clip) => &clip.frames,
            None if self.sends_h265 => &H265,
            None => &H264,
        }
    }

    fn serve_connection(&self, mut client: Client) -> io::Result<()> {
        let mut udp = None;
        loop {
            let request = client.read_request()?;
            if let Some(challenge) =
                self.credentials.and_then(|credentials| credentials.get_challenge(&request))
            {
                send_response(&mut client, &request, "401 Unauthorized", &challenge, "")?;
                continue;
            }
            match request.method.as_str() {
                "DESCRIBE" if request.target.ends_with("/live") => {
                    self.handle_describe(&mut client, &request)?
                }
                "SETUP" if request.target.ends_with("/live/video") => {
                    udp = self.handle_setup(&mut client, &request)?
                }
                "OPTIONS" => send_response(
                    &mut client,
                    &request,
                    "200 OK",
                    "Public: DESCRIBE, SETUP, PLAY\r\n",
                    "",
                )?,
                "PLAY" if request.get_header("session") == "4711" => {
                    // A camera with a finite schedule plays it once.
                    if self.counters.plays.fetch_add(1, Relaxed) > 0
                        && self.schedule.frame_count < u32::MAX
                    {
                        return Ok(());
                    }
                    send_response(&mut client, &request, "200 OK", "Session: 4711\r\n", "")?;
                    return self.stream_frames(&mut client, udp).inspect_err(|_| {
                        // The client may have sent it and closed while a frame was being written.
                        let mut requests = std::iter::from_fn(|| client.read_request().ok());
                        if requests.any(|request| request.method == "TEARDOWN") {
                            self.counters.teardowns.fetch_add(1, Relaxed);
                        }
                    });
                }
                _ => send_response(&mut client, &request, "404 Not Found", "", "")?,
            }
        }
    }

    fn handle_describe(&self, client: &mut Client, request: &Request) -> io::Result<()> {
        thread::sleep(self.describe_delay);
        let codec = if self.announces_h265 { "H265" } else { "H264" };
        let sdp = format!(
            "v=0\r\no=- 1 1 IN IP4 127.0.0.1\r\ns=camera\r\nc=IN IP4 0.0.0.0\r\nt=0 0\r\n\
             m=video 0 RTP/AVP 96\r\na=rtpmap:96 {codec}/90000\r\na=control:video\r\n"
        );
        let headers =
            format!("Content-Type: application/sdp\r\nContent-Base: {}/\r\n", request.target);
        send_response(client, request, "200 OK", &headers, &sdp)
    }

    fn handle_setup(
        &self,
        client: &mut Client,
        request: &Request,
    ) -> io::Result<Option<UdpSocket>> {
        let ports = request.get_header("transport").split_once("client_port=").map(|(_, it)| it);
        let (transport, udp) = match (self.transport, ports) {
            (Transport::Tcp, None) => ("RTP/AVP/TCP;unicast;interleaved=0-1".to_owned(), None),
            (Transport::UnlabeledTcp, None) => ("RTP/AVP;unicast;interleaved=0-1".to_owned(), None),
            (Transport::UdpOnly, Some(ports)) => {
                let socket = UdpSocket::bind("127.0.0.1:0")?;
                socket.connect(format!("127.0.0.1:{}", ports.split('-').next().unwrap()))?;
                let port = socket.local_addr()?.port();
                (
                    format!("RTP/AVP;unicast;client_port={ports};server_port={port}-{port}"),
                    Some(socket),
                )
            }
            _ => {
                return send_response(client, request, "461 Unsupported Transport", "", "")
                    .map(|()| None);
            }
        };
        let timeout = self.session_timeout.map_or(60, |timeout| timeout.as_secs());
        let headers = format!("Session: 4711;timeout={timeout}\r\nTransport: {transport}\r\n");
        send_response(client, request, "200 OK", &headers, "").map(|()| udp)
    }

    fn stream_frames(&self, client: &mut Client, udp: Option<UdpSocket>) -> io::Result<()> {
        let (frames, mut sequence, mut request_time) =
            (self.get_frames(), 65_500_u16, Instant::now());
        client.socket.set_read_timeout(Some(Duration::from_micros(1)))?;
        for index in self.schedule.pace_frames() {
            if let Ok(request) = client.read_request() {
                if request.method == "TEARDOWN" {
                    self.counters.teardowns.fetch_add(1, Relaxed);
                    return Ok(());
                }
                send_response(client, &request, "200 OK", "", "")?;
                request_time = Instant::now();
            }
            if self.session_timeout.is_some_and(|timeout| request_time.elapsed() > timeout) {
                return Ok(());
            }
            let position = index
                .checked_sub(self.first_keyframe_index)
                .filter(|&offset| offset == 0 || !self.has_one_keyframe)
                .map_or(1 + index % 9, |it| it % frames.len() as u32);
            let units = frames[position as usize].iter();
            let payloads: Vec<_> =
                units.flat_map(|it| media::packetize_unit(it, self.sends_h265)).collect();
            let display_index = self
                .clip
                .as_ref()
                .map_or(index, |clip| index - position + clip.display_indices[position as usize]);
            let timestamp = ((self.schedule.interval * display_index).as_millis() * 90) as u32;
            for (payload_index, payload) in payloads.iter().enumerate() {
                let marker = u8::from(payload_index + 1 == payloads.len()) << 7;
                sequence = sequence.wrapping_add(1);
                let header = [
                    &[0x80, marker | 96][..],
                    &sequence.to_be_bytes(),
                    &timestamp.to_be_bytes(),
                    b"ssrc",
                ];
                let packet = [&header.concat()[..], payload].concat();
                match &udp {
                    _ if self.lost_frames.contains(&index) => {}
                    Some(socket) => drop(socket.send(&packet)?),
                    None => client.send_bytes(
                        [&b"$\0"[..], &(packet.len() as u16).to_be_bytes(), &packet].concat(),
                    )?,
                }
            }
            self.counters.frames.fetch_add(1, Relaxed);
        }
        Ok(())
    }
}

fn send_response(
    client: &mut Client,
    request: &Request,
    status: &str,
    headers: &str,
    body: &str,
) -> io::Result<()> {
    let (sequence, length) = (request.get_header("cseq"), body.len());
    client.send_bytes(format!(
        "RTSP/1.0 {status}\r\nCSeq: {sequence}\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
    ))
}
