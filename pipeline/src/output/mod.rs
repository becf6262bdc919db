//! The outputs: a display, one H.264 encoder with its subscribers, and files.
//!
//! [`Outputs`] draws on each frame and queues it for threads that own the devices, so a
//! slow or failed output blocks no other.

mod display;
mod error;
mod frame_line;
mod image_writer;
mod line_printer;
mod line_publisher;
mod rtsp;
mod thumbnail;
mod video_writer;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use display::{Blitter, Display, DisplayTarget, PixelFormat, SurfaceLayout};
pub use error::OutputError;
pub use frame_line::FrameLine;
pub use image_writer::{is_image_path, save_annotated_image};
pub use line_publisher::LineBroadcast;
pub use rtsp::RtspServer;
pub use thumbnail::{create_thumbnail, crop_around_object};

use crate::annotate::{Annotator, OverlayConfig};
use crate::broadcast::{Broadcast, OverflowPolicy};
use crate::codec::{EncodedVideo, EncoderThread, RateControl};
use crate::event::EventBus;
use crate::frame::{FramePool, SharedFrame};
use crate::geometry::TrackedBox;
use crate::metrics::Stats;
use crate::regions::RegionHandle;
use crate::thread::Shutdown;

use line_printer::LinePrinter;
use line_publisher::LinePublisher;
use video_writer::VideoWriter;

/// More than all outputs together can hold. Only those in use are ever allocated.
const FRAME_POOL_CAPACITY: usize = 16;

/// Annotated frames, for a display, the web page and MQTT.
pub type FrameBroadcast = Broadcast<SharedFrame>;

/// The handles through which servers read one running camera.
#[derive(Clone, Debug)]
pub struct CameraOutputs {
    /// Its name in event messages.
    pub name: String,
    /// The annotated frames.
    pub frames: FrameBroadcast,
    /// The encoded video.
    pub video: EncodedVideo,
    /// The tracked boxes.
    pub lines: LineBroadcast,
    /// Its counters and rates.
    pub stats: Stats,
    /// Has this camera's counts, and the messages of all cameras.
    pub event_bus: EventBus,
    /// Its zones, lines and masks.
    pub regions: RegionHandle,
    pub(crate) display_frames: FrameBroadcast,
    pub(crate) show_statistics: Arc<AtomicBool>,
}

/// Annotates each frame, for the display and for all other outputs, and sends it to them.
#[derive(Debug)]
pub struct Outputs {
    annotator: Annotator,
    display_annotator: Annotator,
    is_same_on_display: bool,
    pub(crate) display_frames: FrameBroadcast,
    pub(crate) show_statistics: Arc<AtomicBool>,
    pool: FramePool,
    frames: FrameBroadcast,
    encoder: EncoderThread,
    video_writer: Option<VideoWriter>,
    line_publisher: LinePublisher,
    line_printer: Option<LinePrinter>,
    stats: Stats,
}

impl Outputs {
    /// Starts the encoder's thread, which is idle until the video has a subscriber.
    pub fn new(
        overlay: OverlayConfig,
        rate_control: RateControl,
        overflow_policy: OverflowPolicy,
        stats: &Stats,
    ) -> Self {
        Self {
            line_publisher: LinePublisher::new(overlay.names.clone()),
            display_annotator: Annotator::new(overlay.for_display(), stats),
            is_same_on_display: overlay.is_same_on_display(),
            display_frames: FrameBroadcast::default(),
            show_statistics: Arc::clone(&overlay.show_statistics),
            annotator: Annotator::new(overlay, stats),
            pool: FramePool::new(FRAME_POOL_CAPACITY),
            frames: FrameBroadcast::default(),
            encoder: EncoderThread::start(rate_control, overflow_policy, stats),
            video_writer: None,
            line_printer: None,
            stats: stats.clone(),
        }
    }

    /// The annotated frames.
    pub fn frames(&self) -> &FrameBroadcast {
        &self.frames
    }

    /// The annotated frames as H.264, or the camera's own packets.
    pub fn video(&self) -> &EncodedVideo {
        self.encoder.video()
    }

    /// The tracked boxes.
    pub fn lines(&self) -> &LineBroadcast {
        &self.line_publisher.lines
    }

    /// Sets the `source` of each [`FrameLine`].
    pub fn set_source_name(&mut self, source: String) {
        self.line_publisher.source = source;
    }

    /// Prints a [`FrameLine`] for each frame. Closing standard output requests `shutdown`.
    pub fn print_lines(&mut self, shutdown: &Shutdown) {
        self.line_printer = Some(LinePrinter::start(self.lines(), shutdown.clone()));
    }

    /// Writes the video to `path`, which appears when the outputs finish.
    pub fn write_video(&mut self, path: &Path) -> Result<(), OutputError> {
        self.video_writer = Some(VideoWriter::create(path, self.video())?);
        Ok(())
    }

    /// Gives the file of [`Self::write_video`] another name in the same directory.
    pub fn rename_video(&mut self, path: &Path) {
        if let Some(video_writer) = &mut self.video_writer {
            video_writer.path = path.to_owned();
        }
    }

    /// Draws `boxes` on `frame`, or on a copy if it is in use elsewhere, and queues it for every
    /// output.
    pub fn publish_frame(
        &mut self,
        frame: SharedFrame,
        boxes: &[TrackedBox],
    ) -> Result<(), OutputError> {
        if let Some(video_writer) = &mut self.video_writer {
            video_writer.check_error()?;
        }
        self.line_publisher.publish_frame(&frame, boxes);
        let should_encode = self.encoder.video().needs_encoder();
        let has_other_output = should_encode || self.frames.has_subscribers();
        let is_shared = has_other_output && self.is_same_on_display && !frame.metadata.no_signal;
        // While this reference remains, the display's annotator draws on a copy.
        let other_frame = has_other_output.then(|| Arc::clone(&frame));
        let display_frame = (!is_shared && self.display_frames.has_subscribers()).then_some(frame);
        let mut annotate = |annotator: &mut Annotator, frame| {
            let mut output = self.pool.acquire_frame()?;
            annotator.annotate_into(frame, boxes, &mut output);
            Some(output.into_shared())
        };
        if let Some(annotated) =
            display_frame.and_then(|it| annotate(&mut self.display_annotator, it))
        {
            self.display_frames.publish(&annotated);
        }
        let Some(frame) = other_frame else { return Ok(()) };
        let Some(annotated) = annotate(&mut self.annotator, frame) else {
            self.stats.count_dropped_frames(1);
            return Ok(());
        };
        if is_shared {
            self.display_frames.publish(&annotated);
        }
        self.frames.publish(&annotated);
        if should_encode {
            self.encoder.send_frame(match &mut self.video_writer {
                Some(video_writer) => video_writer.conform_frame(annotated),
                None => annotated,
            })?;
        }
        Ok(())
    }

    /// Flushes the encoder, completes the video file and disconnects the subscribers.
    pub fn close(self) -> Result<(), OutputError> {
        self.display_frames.close();
        let Self { frames, encoder, video_writer, line_publisher, line_printer, .. } = self;
        line_publisher.lines.close();
        line_printer.into_iter().for_each(LinePrinter::finish);
        frames.close();

        encoder.finish()?;
        video_writer.map_or(Ok(()), VideoWriter::finish)
    }
}
