//! The thread that talks to a camera, so that the reader of frames never blocks on the network.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::Sender;
use gio::prelude::*;
use url::Url;

use super::connection::Connector;
use super::error::NetworkError;
use super::feed::{Feed, FeedKind};
use super::jpeg::JpegReceiver;
use super::passthrough::Passthrough;
use crate::source::{CaptureOptions, SourceError, StreamUrl};
use crate::thread::ThreadHandle;
use crate::time::MonotonicTime;

/// What a URL turned out to deliver.
pub(super) enum Media {
    Jpeg(JpegReceiver),
    Encoded(Feed, FeedKind),
    /// A file or a playlist, which GStreamer requests itself because it needs random access.
    Download(Url),
}

/// What an RTSP stream is received for. An HTTP stream only gives frames.
pub(in crate::source) enum StreamRole {
    /// Decoding.
    Frames,
    /// Decoding, with times that match those of a stream that is passed through.
    Substream,
    /// Passthrough, without decoding.
    Packets(Arc<Passthrough>),
    Both(Arc<Passthrough>),
}

/// What the receiver thread reports while it runs.
#[derive(Default)]
pub(super) struct Activity {
    /// Monotonic milliseconds, or 0 before any media data.
    last_data_ms: AtomicU64,
    /// Frames of which no RTP packet arrived.
    pub lost_frame_count: AtomicU64,
    /// The bits of local time minus sender time in seconds, or 0 if that is not estimated.
    clock_offset: AtomicU64,
}

impl Activity {
    pub fn record_data(&self) {
        self.last_data_ms.store(MonotonicTime::now().0.as_millis() as u64, Relaxed);
    }

    pub fn set_clock_offset(&self, seconds: f64) {
        self.clock_offset.store(seconds.to_bits(), Relaxed);
    }

    /// Returns the local time of a frame that was decoded just now, if `sender_time` gives one.
    pub fn map_sender_time(&self, sender_time: Duration) -> Option<MonotonicTime> {
        /// A frame that seems older was sent before a step of the camera's clock.
        const MAX_AGE: Duration = Duration::from_secs(5);
        let offset = Some(self.clock_offset.load(Relaxed)).filter(|&bits| bits != 0)?;
        let time = Duration::try_from_secs_f64(sender_time.as_secs_f64() + f64::from_bits(offset));
        Some(MonotonicTime(time.ok()?).min(MonotonicTime::now()))
            .filter(|it| it.elapsed() < MAX_AGE)
    }

    pub fn get_last_data_time(&self) -> Option<MonotonicTime> {
        let millis = self.last_data_ms.load(Relaxed);
        (millis > 0).then(|| MonotonicTime(Duration::from_millis(millis)))
    }
}

/// The receiver thread's side.
pub(super) struct ReceiverContext {
    pub url: StreamUrl,
    pub role: StreamRole,
    pub connector: Connector,
    /// The requested time between frames.
    pub interval: Duration,
    pub activity: Arc<Activity>,
    media: Sender<Media>,
}

impl ReceiverContext {
    pub fn announce_media(&self, media: Media) {
        let _ = self.media.try_send(media);
    }
}

/// The reader's side. Dropping it closes the connection.
pub(super) struct Receiver {
    pub name: String,
    pub activity: Arc<Activity>,
    pub media: crossbeam_channel::Receiver<Media>,
    cancellable: gio::Cancellable,
    thread: Option<ThreadHandle<Result<(), NetworkError>>>,
}

impl Receiver {
    pub fn spawn(
        url: &StreamUrl,
        role: StreamRole,
        options: &CaptureOptions,
        receive: fn(&ReceiverContext) -> Result<(), NetworkError>,
    ) -> Self {
        let (sender, media) = crossbeam_channel::bounded(1);
        let (cancellable, activity) = (gio::Cancellable::new(), Arc::<Activity>::default());
        let connector =
            Connector { fingerprint: options.fingerprint, cancellable: cancellable.clone() };
        let context = ReceiverContext {
            url: url.clone(),
            role,
            connector,
            interval: options.get_frame_interval(),
            activity: Arc::clone(&activity),
            media: sender,
        };
        let thread = Some(ThreadHandle::spawn("network", move || receive(&context)));
        Self { name: url.to_string(), activity, media, cancellable, thread }
    }

    /// Fails once the thread has failed.
    pub fn check_thread(&mut self) -> Result<(), SourceError> {
        // The thread holds the only other reference.
        let has_ended = Arc::strong_count(&self.activity) == 1 && self.media.is_empty();
        match self.thread.take_if(|_| has_ended).map(|thread| thread.join_until(None)) {
            None | Some(Ok(Ok(()))) => Ok(()),
            Some(Ok(Err(NetworkError::Source(error)))) => Err(error),
            Some(Ok(Err(NetworkError::Unauthorized))) => {
                Err(SourceError::AccessDenied(self.name.clone()))
            }
            Some(Ok(Err(error))) => Err(self.create_error(error.to_string())),
            Some(Err(error)) => Err(self.create_error(error.to_string())),
        }
    }

    pub fn create_error(&self, cause: String) -> SourceError {
        SourceError::Network { name: self.name.clone(), cause }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.cancellable.cancel();
        if let Some(thread) = self.thread.take() {
            // Cancellation ends each of its waits, and it then sends an RTSP TEARDOWN. The result
            // is the cancellation, and the panic hook has reported any panic.
            let _ = thread.join_until(None);
        }
    }
}
