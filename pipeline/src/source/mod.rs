//! Frame sources: cameras, streams, files and the test scene.

mod backoff;
mod cameras;
mod display_geometry;
mod error;
mod files;
mod gst;
mod image_file;
mod network;
mod options;
mod orient;
mod playlist;
mod privacy;
mod spec;
mod synthetic;
mod timing;
mod v4l2;

use std::slice;
use std::sync::Arc;

pub(crate) use backoff::{RETRY_INTERVAL, RetryBackoff};
pub use cameras::{CameraInfo, CaptureMode, find_first_camera, list_cameras};
pub use error::SourceError;
pub use files::{InputFile, InputListing, is_media_path, list_inputs};
pub use gst::VideoFile;
pub use image_file::{is_image_file, read_image};
pub(crate) use network::{PacketStream, Passthrough};
use network::{StreamRole, open_stream};
pub use options::{CaptureOptions, Control, Resolution};
pub use orient::Orientation;
pub use privacy::PrivacyMasks;
pub use spec::{SourceSpec, StreamUrl};
use timing::Pacing;

use crate::frame::Frame;
use crate::metrics::Heartbeat;
use crate::thread::Shutdown;

/// An open source of frames.
pub trait Source: Send {
    /// Waits for the next frame, and writes its pixels, colorimetry, time and interval. A source
    /// that can drop frames also writes its sequence number as the index.
    ///
    /// Returns false at the end of a file, and soon after `shutdown`. A camera or stream that
    /// stalls is an error. After an error the source must be reopened.
    fn read(&mut self, frame: &mut Frame, shutdown: &Shutdown) -> Result<bool, SourceError>;
}

impl<F: FnMut(&mut Frame, &Shutdown) -> Result<bool, SourceError> + Send> Source for F {
    fn read(&mut self, frame: &mut Frame, shutdown: &Shutdown) -> Result<bool, SourceError> {
        self(frame, shutdown)
    }
}

/// Applies `transform` to each frame. It writes its second frame and its metadata from the first.
fn map_frames(
    mut source: Box<dyn Source>,
    mut transform: impl FnMut(&Frame, &mut Frame) + Send + 'static,
) -> Box<dyn Source> {
    let mut input = Frame::default();
    Box::new(move |frame: &mut Frame, shutdown: &Shutdown| {
        let has_frame = source.read(&mut input, shutdown)?;
        if has_frame {
            transform(&input, frame);
        }
        Ok(has_frame)
    })
}

/// How an RTSP camera's own packets are passed through.
#[derive(Clone, Debug, Default)]
pub struct PassthroughOptions {
    /// Decoded in place of the main stream, while that is passed through.
    pub substream: Option<StreamUrl>,
    /// How much later the main stream shows a scene than the substream.
    pub delay: jiff::SignedDuration,
}

/// Opens a live source, and reopens the same device after a disconnection.
pub struct SourceFactory {
    spec: SourceSpec,
    options: CaptureOptions,
    device_identity: Option<v4l2::DeviceIdentity>,
    heartbeat: Heartbeat,
    /// Kept from [`Self::list_files`] until the source is opened.
    listing: Option<InputListing>,
    pub(crate) passthrough: Option<Arc<Passthrough>>,
    substream: Option<StreamUrl>,
    /// Set while the main stream is re-encoded, and any substream is therefore not used.
    pub(crate) decodes_main_stream: bool,
    /// The main stream, between [`Self::open_all_streams`] and the start of the capture stage.
    pub(crate) packet_stream: Option<PacketStream>,
}

impl SourceFactory {
    /// Does not open the source.
    pub fn new(spec: SourceSpec, options: CaptureOptions) -> Self {
        Self {
            spec,
            options,
            device_identity: None,
            heartbeat: Heartbeat::default(),
            listing: None,
            passthrough: None,
            substream: None,
            decodes_main_stream: false,
            packet_stream: None,
        }
    }

    /// Returns the files that the next [`Self::open_source`] plays. A camera or stream has none.
    pub fn list_files(&mut self) -> &[InputFile] {
        let SourceSpec::File(path) = &self.spec else { return &[] };
        &self.listing.insert(list_inputs(slice::from_ref(path), &[])).inputs
    }

    /// Makes the camera's packets the encoded video whenever it has no privacy mask. The source must
    /// be an RTSP stream, with no rotation or flip.
    pub fn enable_passthrough(&mut self, options: PassthroughOptions) {
        self.passthrough = Some(Passthrough::new(options.delay));
        self.substream = options.substream;
    }

    /// As [`Self::open_source`], and with a substream also fails if the main stream does.
    pub fn open_all_streams(
        &mut self,
        shutdown: &Shutdown,
    ) -> Result<Box<dyn Source>, SourceError> {
        if let Some(start_stream) = self.get_packet_stream_starter() {
            self.packet_stream.insert(start_stream()).wait_for_data(shutdown)?;
        }
        self.open_source(shutdown)
    }

    /// Returns a function that opens the main stream, if frames are now to come from the substream.
    pub(crate) fn get_packet_stream_starter(
        &self,
    ) -> Option<impl Fn() -> PacketStream + Send + use<>> {
        let (SourceSpec::Stream(url), Some(_), false) =
            (self.spec.clone(), &self.substream, self.decodes_main_stream)
        else {
            return None;
        };
        let (options, passthrough) = (self.options.clone(), self.passthrough.clone()?);
        Some(move || PacketStream::start(&url, &options, &passthrough))
    }

    /// Network sources refresh `heartbeat` while they wait, which can outlast the watchdog's period.
    pub(crate) fn set_heartbeat(&mut self, heartbeat: Heartbeat) {
        self.heartbeat = heartbeat;
    }

    /// The source to open. [`SourceSpec::FirstCamera`] is replaced once it is resolved.
    pub fn spec(&self) -> &SourceSpec {
        &self.spec
    }

    pub(crate) fn has_substream(&self) -> bool {
        self.substream.is_some()
    }

    /// The requested width and height.
    pub fn get_expected_size(&self) -> (usize, usize) {
        (self.options.resolution.width as usize, self.options.resolution.height as usize)
    }

    /// Opens the source with oriented frames, real-time pacing and monotonic timestamps.
    pub fn open_source(&mut self, shutdown: &Shutdown) -> Result<Box<dyn Source>, SourceError> {
        let (options, listing) = (&self.options, self.listing.take());
        let source: Box<dyn Source> = match &self.spec {
            SourceSpec::FirstCamera => {
                self.spec = find_first_camera()?;
                return self.open_source(shutdown);
            }
            SourceSpec::V4l2(path) => {
                Box::new(v4l2::open_camera(path, options, &mut self.device_identity)?)
            }
            SourceSpec::Libcamera(name) => gst::open_libcamera(name.as_deref(), options, shutdown)?,
            SourceSpec::Stream(url) => {
                let (url, role) = match (&self.substream, self.passthrough.clone()) {
                    (Some(substream), _) if !self.decodes_main_stream => {
                        (substream, StreamRole::Substream)
                    }
                    (_, passthrough) => {
                        (url, passthrough.map_or(StreamRole::Frames, StreamRole::Both))
                    }
                };
                open_stream(url, role, options, &self.heartbeat, shutdown)?
            }
            SourceSpec::File(path) if path.is_dir() => {
                let listing = listing.unwrap_or_else(|| list_inputs(slice::from_ref(path), &[]));
                playlist::open_playlist(listing, options, shutdown)?
            }
            SourceSpec::File(path) => playlist::open_file(path, options, shutdown)?,
            SourceSpec::Test => Pacing::FILE.wrap_source(synthetic::open_test_scene(options)),
        };
        Ok(options.orientation.wrap_source(source))
    }
}
