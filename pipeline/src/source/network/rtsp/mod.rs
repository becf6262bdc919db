//! Receives the video track of an RTSP session.
//!
//! GStreamer's `rtspsrc` is not used because it lacks SHA-256 Digest, and rejects the inexact
//! `Transport` headers of some cameras.

mod client;
mod clock;
mod description;
mod forwarder;
mod rtp;
mod track;
mod udp;

use std::time::{Duration, Instant};

use url::Url;

use self::client::{Message, RtspClient};
use self::description::VideoTrack;
use self::rtp::RtpPacket;
use self::track::TrackWriter;
use self::udp::UdpTransport;
use super::auth::Authenticator;
use super::connection::uses_tls;
use super::error::NetworkError;
use super::message::MAX_REDIRECTS;
use super::receiver::ReceiverContext;
use crate::codec::gst_pipeline::initialize_gstreamer;
use crate::source::SourceError;
use crate::source::timing::POLL_INTERVAL;
use crate::time::MonotonicTime;

const DEFAULT_SESSION_TIMEOUT_SECONDS: u64 = 60;

enum Transport {
    /// With its channel.
    Interleaved(u8),
    Udp(UdpTransport),
}

/// Why a session ended.
enum SessionEnd {
    Redirected(Url),
    /// The camera does not interleave RTP on the control connection.
    TcpRejected,
}

/// Prefers TCP, since a lost UDP packet corrupts the video until the next keyframe.
pub(super) fn receive_rtsp(context: &ReceiverContext) -> Result<(), NetworkError> {
    initialize_gstreamer().map_err(SourceError::from)?;
    let mut authenticator = Authenticator::new(&context.url);
    let (mut url, mut use_udp) = (context.url.with_secrets().clone(), false);
    for _ in 0..=MAX_REDIRECTS {
        // Both fail only for a URL without a host.
        let _ = (url.set_username(""), url.set_password(None));
        let mut client = RtspClient::connect(&url, &context.connector, &mut authenticator)?;
        match run_session(context, &mut client, &url, use_udp)? {
            SessionEnd::Redirected(target) => url = target,
            SessionEnd::TcpRejected => use_udp = true,
        }
    }
    Err(NetworkError::Redirect)
}

fn run_session(
    context: &ReceiverContext,
    client: &mut RtspClient,
    url: &Url,
    use_udp: bool,
) -> Result<SessionEnd, NetworkError> {
    let options = client.execute_request("OPTIONS", url.as_str(), None)?;
    let has_get_parameter = options.head.header_contains("Public", "get_parameter");
    let accept = Some(("Accept", "application/sdp"));
    let description = client.execute_request("DESCRIBE", url.as_str(), accept)?;
    if (300..400).contains(&description.status) {
        return description.head.get_redirect(url).map(SessionEnd::Redirected);
    }
    let track = VideoTrack::from_response(&description.require_success("DESCRIBE")?, url)?;

    let result = match set_up_transport(client, &track.track_url, use_udp) {
        // UDP would bypass TLS.
        Err(NetworkError::Status { .. } | NetworkError::Closed) if !use_udp && !uses_tls(url) => {
            Ok(SessionEnd::TcpRejected)
        }
        Err(error) => Err(error),
        Ok((transport, session_timeout)) => {
            let method = if has_get_parameter { "GET_PARAMETER" } else { "OPTIONS" };
            play_track(context, client, &track, transport, method, session_timeout / 3)
        }
    };
    if client.session_id.is_some() {
        // Cameras allow few sessions, and keep an abandoned one until its timeout.
        let _ = client.send_request("TEARDOWN", &track.session_url, None);
    }
    result
}

/// Sends SETUP, and returns the granted transport and the session timeout.
fn set_up_transport(
    client: &mut RtspClient,
    track_url: &str,
    use_udp: bool,
) -> Result<(Transport, Duration), NetworkError> {
    let (local, server) = client.connection.get_addresses()?;
    let udp = use_udp.then(|| UdpTransport::bind(local, server)).transpose();
    let udp = udp.map_err(NetworkError::Udp)?;
    let offer = match udp.as_ref().map(|udp| udp.rtp_port) {
        Some(port) => format!("RTP/AVP;unicast;client_port={port}-{}", port + 1),
        None => "RTP/AVP/TCP;unicast;interleaved=0-1".to_owned(),
    };
    let response = client.execute_request("SETUP", track_url, Some(("Transport", &offer)))?;
    let head = response.require_success("SETUP")?.head;
    let session_id = head.get_header("Session").and_then(|value| value.split(';').next());
    client.session_id = session_id.map(|id| id.trim().to_owned());

    // The parameters show the transport. Its name may lack `/TCP`.
    let get_first =
        |key| head.get_parameter("Transport", key)?.split('-').next()?.parse::<u16>().ok();
    let has_ports = get_first("server_port").or(get_first("client_port")).is_some();
    let transport = match (get_first("interleaved"), udp) {
        (Some(channel), _) => Transport::Interleaved(channel as u8),
        (None, Some(udp)) => {
            udp.open_return_path(get_first("server_port"));
            Transport::Udp(udp)
        }
        (None, None) if has_ports && !head.header_contains("Transport", "/tcp") => {
            return Err(NetworkError::from_status("SETUP", 461));
        }
        (None, None) => Transport::Interleaved(0),
    };
    let timeout = head.get_parameter("Session", "timeout").and_then(|it| it.parse().ok());
    let timeout = timeout.filter(|&seconds| seconds > 0).unwrap_or(DEFAULT_SESSION_TIMEOUT_SECONDS);
    Ok((transport, Duration::from_secs(timeout)))
}

/// Receives until the connection fails or is canceled.
fn play_track(
    context: &ReceiverContext,
    client: &mut RtspClient,
    track: &VideoTrack,
    mut transport: Transport,
    keep_alive_method: &str,
    keep_alive_interval: Duration,
) -> Result<SessionEnd, NetworkError> {
    let range = Some(("Range", "npt=0.000-"));
    client.execute_request("PLAY", &track.session_url, range)?.require_success("PLAY")?;
    let mut writer = TrackWriter::new(context, track.caps.clone());
    let mut keep_alive_time = Instant::now();
    loop {
        let mut messages = std::mem::take(&mut client.early_packets);
        while let Some(message) = client.take_message()? {
            messages.push(message);
        }
        for message in messages {
            match message {
                Message::Packet { channel, data } => {
                    if matches!(transport, Transport::Interleaved(expected) if channel == expected)
                        && let Some(packet) = RtpPacket::parse(data, MonotonicTime::now())
                    {
                        writer.write_packet(packet)?;
                    }
                }
                // A rejected keep-alive is not an error while the video continues.
                Message::Response(response) if response.status == 401 => {
                    client.authenticator.confirm_credentials();
                    let _ = client.authenticator.accept_challenge(&client.url, &response.head);
                }
                _ => {}
            }
        }
        if keep_alive_time.elapsed() > keep_alive_interval {
            client.send_request(keep_alive_method, &track.session_url, None)?;
            keep_alive_time = Instant::now();
        }
        if let Transport::Udp(udp) = &mut transport {
            udp.receive_packets(|packet| writer.write_packet(packet))?;
            client.connection.fill_buffer(Duration::ZERO)?;
        } else {
            client.connection.fill_buffer(POLL_INTERVAL)?;
        }
    }
}
