//! Receives an HTTP source. Its content decides the format, since cameras misstate their headers.

use std::time::{Duration, Instant};

use gio::prelude::*;

use super::auth::Authenticator;
use super::error::NetworkError;
use super::feed::{Feed, FeedKind};
use super::http::{self, Response};
use super::jpeg::{self, JpegSplitter};
use super::receiver::{Media, ReceiverContext};
use crate::source::timing::POLL_INTERVAL;

/// Limits the load that snapshot requests put on a camera.
const MIN_SNAPSHOT_INTERVAL: Duration = Duration::from_millis(100);
/// Live FLV servers declare a length of at least this, for players that require one.
const PLACEHOLDER_LENGTH: u64 = 1 << 30;
/// Holds the `moov` box of a fragmented MP4.
const SNIFF_SIZE: usize = 4096;
const MATROSKA_MAGIC: &[u8] = &[0x1A, 0x45, 0xDF, 0xA3];

pub(super) fn receive_http(context: &ReceiverContext) -> Result<(), NetworkError> {
    let mut authenticator = Authenticator::new(&context.url);
    let url = context.url.with_secrets();
    let mut response = http::get_response(url, &context.connector, &mut authenticator)?;
    let mut data = Vec::new();
    let is_ambiguous = |data: &[u8]| skip_text(data).len() < 8 || is_unfragmented_mp4(data);
    while data.len() < SNIFF_SIZE && is_ambiguous(&data) && response.read_body(&mut data)? {}

    let binary = skip_text(&data);
    let is_flv = data.starts_with(b"FLV");
    let has_length = response.get_length().is_some_and(|it| !is_flv || it < PLACEHOLDER_LENGTH);
    let contains = |signature: &[u8]| memchr::memmem::find(&data, signature).is_some();
    let is_playlist = contains(b"#EXTM3U") || contains(b"<MPD");
    let is_pinned = context.connector.fingerprint.is_some();
    if binary.starts_with(jpeg::START_OF_IMAGE)
        || (response.is_multipart() && !binary.starts_with(b"\x89PNG"))
    {
        receive_jpegs(context, response, data, &mut authenticator)
    } else if data.is_empty() {
        Err(NetworkError::Closed)
    } else if is_playlist && is_pinned {
        Err(NetworkError::PinnedPlaylist)
    } else if !is_playlist && (binary.is_empty() || data.trim_ascii_start().starts_with(b"<")) {
        Err(NetworkError::Text)
    } else if is_playlist || (has_length && !is_pinned) {
        let url = authenticator.add_credentials(response.url.clone());
        drop(response);
        context.announce_media(Media::Download(url));
        Ok(())
    } else {
        let feed = Feed::new()?;
        // A demuxer cannot tell: it reports the time so far as the duration of a live stream.
        let kind = if has_length || is_unfragmented_mp4(&data) {
            FeedKind::File
        } else if is_mp4(&data) || data.starts_with(MATROSKA_MAGIC) {
            FeedKind::Fragments
        } else {
            FeedKind::Frames
        };
        context.announce_media(Media::Encoded(feed.clone(), kind));
        loop {
            context.activity.record_data();
            feed.push_data(std::mem::take(&mut data), None, &context.connector.cancellable);
            if !response.read_body(&mut data)? {
                let _ = feed.source.end_of_stream();
                return Ok(());
            }
        }
    }
}

fn is_mp4(data: &[u8]) -> bool {
    data.get(4..8) == Some(b"ftyp")
}

/// Whether `data` starts an MP4, and has no box that announces fragments.
fn is_unfragmented_mp4(data: &[u8]) -> bool {
    is_mp4(data) && memchr::memmem::find(data, b"mvex").is_none()
}

/// What follows any leading text, such as a multipart boundary and part headers.
fn skip_text(data: &[u8]) -> &[u8] {
    let is_text = |byte: &&u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    &data[data.iter().take_while(is_text).count()..]
}

/// Reads an MJPEG stream, or repeats the request for as long as each response is one image.
fn receive_jpegs(
    context: &ReceiverContext,
    mut response: Response,
    mut data: Vec<u8>,
    authenticator: &mut Authenticator,
) -> Result<(), NetworkError> {
    let (mut sender, images) = jpeg::create_queue();
    context.announce_media(Media::Jpeg(images));
    let mut request_time = Instant::now();
    loop {
        let (mut splitter, mut image_count) = (JpegSplitter::default(), 0_u64);
        loop {
            context.activity.record_data();
            splitter.append_data(&data);
            data.clear();
            while let Some(image) = splitter.take_image() {
                sender.send_image(image);
                image_count += 1;
            }
            if !response.read_body(&mut data)? {
                break;
            }
        }
        if image_count > 1 {
            return Err(NetworkError::Closed);
        }
        drop(response);
        let interval = context.interval.max(MIN_SNAPSHOT_INTERVAL);
        while let Some(remaining) = interval.checked_sub(request_time.elapsed()) {
            std::thread::sleep(remaining.min(POLL_INTERVAL));
            if context.connector.cancellable.is_cancelled() {
                return Ok(());
            }
        }
        request_time = Instant::now();
        let url = context.url.with_secrets();
        response = http::get_response(url, &context.connector, authenticator)?;
    }
}
