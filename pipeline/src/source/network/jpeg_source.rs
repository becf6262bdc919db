//! The frames of an MJPEG or snapshot camera.

use super::jpeg::{JpegReceiver, MAX_QUEUE_DELAY, receive_image};
use super::monitor::StreamMonitor;
use crate::codec::jpeg_decoder::MjpegDecoder;
use crate::frame::Frame;
use crate::source::timing::POLL_INTERVAL;
use crate::source::{CaptureOptions, Source, SourceError};
use crate::thread::Shutdown;
use crate::time::MonotonicTime;

pub(super) fn open_jpegs(
    images: JpegReceiver,
    mut monitor: StreamMonitor,
    options: &CaptureOptions,
    shutdown: &Shutdown,
) -> Result<Box<dyn Source>, SourceError> {
    let (mut decoder, interval) = (MjpegDecoder::default(), options.get_frame_interval());
    let mut first_frame = Frame::default();
    if !decode_next(&images, &mut decoder, &mut monitor, &mut first_frame, shutdown)? {
        return Err(SourceError::Interrupted);
    }
    let mut first_frame = Some(first_frame);
    Ok(Box::new(move |frame: &mut Frame, shutdown: &Shutdown| {
        // Images that expired before the first read do not count as dropped.
        let is_current =
            |it: &Frame| it.metadata.time.elapsed() < MAX_QUEUE_DELAY || images.is_empty();
        if let Some(first_frame) = first_frame.take().filter(is_current) {
            *frame = first_frame;
        } else if !decode_next(&images, &mut decoder, &mut monitor, frame, shutdown)? {
            return Ok(false);
        }
        monitor.record_frame(None, shutdown);
        (frame.metadata.time, frame.metadata.interval) = (MonotonicTime::now(), interval);
        Ok(true)
    }))
}

/// Skips damaged images, which leave a gap in the frame index. Returns false on `shutdown`.
fn decode_next(
    images: &JpegReceiver,
    decoder: &mut MjpegDecoder,
    monitor: &mut StreamMonitor,
    frame: &mut Frame,
    shutdown: &Shutdown,
) -> Result<bool, SourceError> {
    monitor.restart_timeout();
    while !shutdown.is_requested() {
        if let Some(image) = receive_image(images, POLL_INTERVAL)
            && decoder.decode_frame(&image.data, frame).is_some()
        {
            (frame.metadata.index, frame.metadata.time) = (image.sequence, image.arrival);
            return Ok(true);
        }
        monitor.check_stream()?;
    }
    Ok(false)
}
