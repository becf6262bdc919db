//! The sink of `detect`: prints the results, and writes the annotated copies.

use std::path::{Path, PathBuf};

use anyhow::Result;
use pisight_pipeline::annotate::{Annotator, OverlayConfig};
use pisight_pipeline::camera::{InputInfo, SharedResources, Sink};
use pisight_pipeline::frame::{Frame, FrameMetadata, RgbImage, SharedFrame};
use pisight_pipeline::geometry::{Detection, TrackedBox};
use pisight_pipeline::metrics::Stats;
use pisight_pipeline::output::{Outputs, save_annotated_image};
use pisight_pipeline::source::SourceError;

use super::output_paths::{create_parent_directory, get_partial_path};
use super::report::ResultPrinter;
use crate::config::Config;
use crate::system::progress::FileProgress;

/// Continues past inputs that cannot be read, and stops at an output that cannot be written.
pub struct BatchRunner {
    input_count: usize,
    /// One for each input, or none.
    output_paths: Vec<PathBuf>,
    printer: ResultPrinter,
    /// Whether a video's results are its tracks, and not its detections.
    is_tracking: bool,
    annotation: OverlayConfig,
    image_annotator: Annotator,
    bitrate: Option<u32>,
    resources: SharedResources,
    stats: Stats,
    progress: FileProgress,
    /// Those of the current input, if it is a video.
    video_outputs: Option<Outputs>,
    summary: BatchSummary,
}

#[derive(Default)]
pub struct BatchSummary {
    /// Inputs that were read to their end or to an error.
    pub finished_count: usize,
    pub failed_count: usize,
    /// The error of a single input is returned and not logged, so that there is just one line.
    pub only_error: Option<SourceError>,
}

impl BatchRunner {
    pub fn new(
        config: &Config,
        input_count: usize,
        output_paths: Vec<PathBuf>,
        annotation: OverlayConfig,
        resources: &SharedResources,
        stats: &Stats,
    ) -> Self {
        Self {
            input_count,
            output_paths,
            printer: ResultPrinter::new(config, annotation.names.clone()),
            is_tracking: config.track,
            image_annotator: Annotator::new(annotation.clone(), stats),
            annotation,
            bitrate: config.overlay.bitrate,
            resources: resources.clone(),
            stats: stats.clone(),
            progress: FileProgress::new("Detecting", input_count),
            video_outputs: None,
            summary: BatchSummary::default(),
        }
    }

    fn get_output_path(&self) -> Option<&Path> {
        self.output_paths.get(self.summary.finished_count).map(PathBuf::as_path)
    }

    /// An incomplete video is saved under a name that says so.
    fn close_video(&mut self, is_complete: bool) -> Result<()> {
        let Some(mut outputs) = self.video_outputs.take() else { return Ok(()) };
        let partial_path = self.get_output_path().filter(|_| !is_complete).map(get_partial_path);
        partial_path.iter().for_each(|path| outputs.rename_video(path));
        outputs.close()?;
        if let Some(path) = partial_path.filter(|path| path.exists()) {
            tracing::warn!("the video is incomplete, and is saved as {}", path.display());
        }
        Ok(())
    }
}

fn convert_detections(detections: &[Detection]) -> Vec<TrackedBox> {
    detections.iter().copied().map(TrackedBox::from).collect()
}

impl Sink for BatchRunner {
    type Summary = BatchSummary;
    type Error = anyhow::Error;

    fn begin_input(&mut self, input: &InputInfo) -> Result<()> {
        self.printer.begin_file(&input.path);
        self.get_output_path().map_or(Ok(()), create_parent_directory)?;
        if input.is_video {
            let mut outputs =
                self.resources.create_outputs(self.annotation.clone(), self.bitrate, &self.stats);
            self.get_output_path().map_or(Ok(()), |path| outputs.write_video(path))?;
            self.video_outputs = Some(outputs);
            self.progress.start_video(&input.path, input.duration);
        }
        Ok(())
    }

    fn accept_image(&mut self, image: RgbImage, detections: &[Detection]) -> Result<()> {
        let size = (image.width() as usize, image.height() as usize);
        let boxes = convert_detections(detections);
        self.printer.print_frame(&FrameMetadata::default(), size, &boxes)?;
        if let Some(path) = self.output_paths.get(self.summary.finished_count) {
            save_annotated_image(image, &boxes, &mut self.image_annotator, path)?;
        }
        Ok(())
    }

    fn accept_detections(&mut self, frame: &Frame, detections: &[Detection]) -> Result<()> {
        if !self.is_tracking {
            let size = (frame.width(), frame.height());
            self.printer.print_frame(&frame.metadata, size, &convert_detections(detections))?;
        }
        Ok(())
    }

    fn accept_frame(&mut self, frame: SharedFrame, boxes: &[TrackedBox]) -> Result<()> {
        if self.is_tracking {
            self.printer.print_frame(&frame.metadata, (frame.width(), frame.height()), boxes)?;
        }
        self.progress.set_position(frame.metadata.time.0);
        let Some(outputs) = &mut self.video_outputs else { return Ok(()) };
        Ok(outputs.publish_frame(frame, boxes)?)
    }

    fn end_input(&mut self, result: Result<(), SourceError>) -> Result<()> {
        self.close_video(result.is_ok())?;
        self.printer.end_file()?;
        self.progress.end_file();
        self.summary.finished_count += 1;
        self.summary.failed_count += usize::from(result.is_err());
        match result.err() {
            Some(error) if self.input_count > 1 => tracing::error!("{error}"),
            error => self.summary.only_error = error,
        }
        Ok(())
    }

    fn finish(mut self) -> Result<BatchSummary> {
        self.close_video(false)?;
        Ok(self.summary)
    }
}
