//! Reads frames from a streaming camera.

use std::io;
use std::mem::ManuallyDrop;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::io::Errno;
use v4l::buffer::{Flags, Metadata, Type};
use v4l::io::traits::{CaptureStream, Stream};
use v4l::prelude::MmapStream;
use v4l::v4l_sys as sys;

use super::modes::{self, Encoding};
use crate::codec::jpeg_decoder::MjpegDecoder;
use crate::frame::Frame;
use crate::frame::raw::RawImage;
use crate::source::display_geometry::{AspectCorrector, deinterlace_frame};
use crate::source::timing::{FrameTimeout, POLL_INTERVAL};
use crate::source::{Source, SourceError};
use crate::thread::Shutdown;
use crate::time::MonotonicTime;

pub(in crate::source) struct V4l2Camera {
    name: String,
    stream: ManuallyDrop<MmapStream<'static>>,
    format: sys::v4l2_pix_format,
    encoding: Encoding,
    interval: Duration,
    jpeg_decoder: MjpegDecoder,
    aspect_corrector: Option<AspectCorrector>,
    /// Whether a buffer is dequeued. The crate's `next` requeues it first.
    holds_buffer: bool,
    has_delivered: bool,
}

impl V4l2Camera {
    const BUFFER_COUNT: u32 = 4;

    pub(super) fn start(
        node: &super::Node,
        format: sys::v4l2_pix_format,
        encoding: Encoding,
        interval: Duration,
        aspect_corrector: Option<AspectCorrector>,
    ) -> io::Result<Self> {
        let mut stream =
            MmapStream::with_buffers(&node.device, Type::VideoCapture, Self::BUFFER_COUNT)?;
        // `try_read` polls instead, since a timeout inside the crate corrupts the stream's state.
        stream.set_timeout(Duration::ZERO);
        let mut camera = Self {
            name: node.path.display().to_string(),
            stream: ManuallyDrop::new(stream),
            format,
            encoding,
            interval,
            jpeg_decoder: MjpegDecoder::default(),
            aspect_corrector,
            holds_buffer: false,
            has_delivered: false,
        };
        // The first call queues every buffer and turns the camera on.
        match CaptureStream::next(&mut *camera.stream) {
            Ok(_) => camera.holds_buffer = true,
            Err(error)
                if error.kind() == io::ErrorKind::TimedOut && error.raw_os_error().is_none() => {}
            Err(error) => return Err(error),
        }
        Ok(camera)
    }

    /// Returns false if no valid frame arrived within one poll interval.
    fn try_read(&mut self, frame: &mut Frame) -> io::Result<bool> {
        let (handle, events) = (self.stream.handle(), PollFlags::IN.bits() as i16);
        let is_ready = |timeout: Duration| match handle.poll(events, timeout.as_millis() as i32) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(false),
            polled => polled.map(|ready| ready > 0),
        };
        if !is_ready(POLL_INTERVAL)? {
            return Ok(false);
        }
        if !std::mem::replace(&mut self.holds_buffer, true) {
            // Discards the first frame, which is often partially exposed.
            return CaptureStream::dequeue(&mut *self.stream).map(|_| false);
        }
        for remaining in (0..Self::BUFFER_COUNT).rev() {
            let (bytes, meta) = CaptureStream::next(&mut *self.stream)?;
            let is_stale = remaining > 0 && get_capture_time(meta).elapsed() > 2 * self.interval;
            if meta.flags.contains(Flags::ERROR) || (is_stale && is_ready(Duration::ZERO)?) {
                if is_ready(Duration::ZERO)? {
                    continue;
                }
                break;
            }
            (frame.metadata.time, frame.metadata.interval) =
                (get_capture_time(meta), self.interval);
            frame.metadata.index = meta.sequence.into();
            let bytes = &bytes[..bytes.len().min(meta.bytesused as usize)];
            let decoded = match self.encoding {
                Encoding::Jpeg => self.jpeg_decoder.decode_frame(bytes, frame),
                Encoding::Raw(format) => {
                    let (width, height) = (self.format.width as usize, self.format.height as usize);
                    let row_bytes = format.get_plane_sizes(width, height)[0].0;
                    let stride = row_bytes.max(self.format.bytesperline as usize);
                    let planes = format.split_planes(bytes, stride, height);
                    let colorimetry = modes::get_colorimetry(&self.format);
                    RawImage { format, width, height, colorimetry, planes }.copy_to(frame)
                }
            };
            return Ok(decoded.is_some());
        }
        Ok(false)
    }
}

/// Returns the driver's timestamp if it is monotonic and plausible, or else the current time.
fn get_capture_time(meta: &Metadata) -> MonotonicTime {
    let (timestamp, now) = (MonotonicTime(meta.timestamp.into()), MonotonicTime::now());
    let is_monotonic = meta.flags & Flags::TIMESTAMP_MASK == Flags::TIMESTAMP_MONOTONIC;
    let is_plausible = timestamp <= now && now - timestamp < Duration::from_secs(60);
    if is_monotonic && is_plausible { timestamp } else { now }
}

impl Source for V4l2Camera {
    fn read(&mut self, frame: &mut Frame, shutdown: &Shutdown) -> Result<bool, SourceError> {
        let timeout = FrameTimeout::new(self.has_delivered.then_some(self.interval));
        while !shutdown.is_requested() {
            let result = self.try_read(frame);
            if result.map_err(|cause| SourceError::from_camera_error(&self.name, &cause))? {
                self.has_delivered = true;
                if modes::is_interlaced(&self.format) {
                    deinterlace_frame(frame);
                }
                if let Some(corrector) = &mut self.aspect_corrector {
                    corrector.correct_frame(frame);
                }
                return Ok(true);
            }
            timeout.check_expiry(&self.name)?;
        }
        Ok(false)
    }
}

impl Drop for V4l2Camera {
    /// The crate's `drop` panics if the driver fails to stop, so in that case the buffers are
    /// leaked.
    fn drop(&mut self) {
        let stop_error = self.stream.stop().err().and_then(|error| Errno::from_io_error(&error));
        if matches!(stop_error, None | Some(Errno::NODEV)) {
            // SAFETY: the stream is not used again.
            unsafe { ManuallyDrop::drop(&mut self.stream) };
        }
    }
}
