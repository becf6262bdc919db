//! The consumer at the end of a camera pipeline.

use super::capture::InputInfo;
use super::error::StageError;
use crate::frame::{Frame, RgbImage, SharedFrame};
use crate::geometry::{Detection, TrackedBox};
use crate::output::Outputs;
use crate::source::SourceError;

/// Receives a camera's results on the overlay stage's thread. An error stops the pipeline. With a
/// live source, no method may wait for a device, a disk or a client.
pub trait Sink: Send + 'static {
    /// The result of [`Self::finish`].
    type Summary: Send + 'static;
    /// The sink's own errors, and those of the stages.
    type Error: From<StageError> + Send + 'static;

    /// Receives every frame, with the tracked boxes to draw on it.
    fn accept_frame(&mut self, frame: SharedFrame, boxes: &[TrackedBox])
    -> Result<(), Self::Error>;

    /// Receives the detections of each frame that the detector ran on, filtered by the rules.
    fn accept_detections(&mut self, _: &Frame, _: &[Detection]) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Receives an image file with its detections, filtered by the rules.
    fn accept_image(&mut self, _: RgbImage, _: &[Detection]) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Called before the image or the frames of each file that can be opened.
    fn begin_input(&mut self, _: &InputInfo) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Called once for each file, in order, when it has been read or has failed.
    fn end_input(&mut self, _: Result<(), SourceError>) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Completes files and releases devices. It is called even after an error or a shutdown.
    fn finish(self) -> Result<Self::Summary, Self::Error>;
}

impl Sink for Outputs {
    type Summary = ();
    type Error = StageError;

    fn accept_frame(&mut self, frame: SharedFrame, boxes: &[TrackedBox]) -> Result<(), StageError> {
        Ok(self.publish_frame(frame, boxes)?)
    }

    fn finish(self) -> Result<(), StageError> {
        Ok(self.close()?)
    }
}
