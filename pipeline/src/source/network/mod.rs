//! RTSP and HTTP cameras.
//!
//! A receiver thread speaks the protocol and queues what it receives. The reader decodes it, JPEG
//! directly and everything else through GStreamer, and enforces the timeouts.

mod auth;
mod connection;
mod error;
mod feed;
mod http;
mod http_receiver;
mod jpeg;
mod jpeg_source;
mod message;
mod monitor;
mod packet_stream;
mod passthrough;
mod receiver;
mod rtsp;
mod video_source;

use self::jpeg_source::open_jpegs;
use self::monitor::StreamMonitor;
pub(crate) use self::packet_stream::PacketStream;
pub(crate) use self::passthrough::Passthrough;
pub(super) use self::receiver::StreamRole;
use self::receiver::{Media, Receiver};
use self::video_source::{open_download, open_feed};
use super::timing::POLL_INTERVAL;
use super::{CaptureOptions, Source, SourceError, StreamUrl};
use crate::metrics::Heartbeat;
use crate::thread::Shutdown;

/// Returns once there is a first frame. While it or a later read waits, `heartbeat` is refreshed.
pub(super) fn open_stream(
    url: &StreamUrl,
    role: StreamRole,
    options: &CaptureOptions,
    heartbeat: &Heartbeat,
    shutdown: &Shutdown,
) -> Result<Box<dyn Source>, SourceError> {
    let receive = if url.is_rtsp() { rtsp::receive_rtsp } else { http_receiver::receive_http };
    let mut monitor =
        StreamMonitor::new(Receiver::spawn(url, role, options, receive), heartbeat.clone());
    while !shutdown.is_requested() {
        let Ok(media) = monitor.receiver.media.recv_timeout(POLL_INTERVAL) else {
            monitor.check_stream()?;
            continue;
        };
        return match media {
            Media::Jpeg(images) => open_jpegs(images, monitor, options, shutdown),
            Media::Encoded(feed, kind) => open_feed(feed, kind, monitor, options, shutdown),
            Media::Download(url) => open_download(&url, monitor, options, shutdown),
        };
    }
    Err(SourceError::Interrupted)
}
