//! Plays a file, or the files of a directory in turn, in real time.

use std::path::Path;

use super::synthetic::open_image_clip;
use super::timing::Pacing;
use super::{
    CaptureOptions, InputFile, InputListing, Resolution, Source, SourceError, VideoFile,
    is_image_file, read_image,
};
use crate::frame::Frame;
use crate::thread::Shutdown;

pub(super) fn open_file(
    path: &Path,
    options: &CaptureOptions,
    shutdown: &Shutdown,
) -> Result<Box<dyn Source>, SourceError> {
    Ok(Pacing::FILE.wrap_source(if is_image_file(path) {
        let image = read_image(path)?;
        let size = Resolution { width: image.width(), height: image.height() };
        size.check_limit(&path.display().to_string())?;
        open_image_clip(&image, options)
    } else {
        VideoFile::open(path, options, shutdown)?.frames
    }))
}

/// Plays the files of `listing`, and skips those that fail. It is an error if all do.
pub(super) fn open_playlist(
    listing: InputListing,
    options: &CaptureOptions,
    shutdown: &Shutdown,
) -> Result<Box<dyn Source>, SourceError> {
    let InputListing { inputs, mut errors, .. } = listing;
    if let Some(error) = errors.pop_if(|_| inputs.is_empty()) {
        return Err(error);
    }
    errors.iter().for_each(|error| tracing::warn!("skipping a directory: {error}"));
    let mut playlist =
        Playlist { inputs: inputs.into_iter(), options: options.clone(), current: None };
    playlist.open_next_file(shutdown)?;
    Ok(Box::new(playlist))
}

struct Playlist {
    inputs: std::vec::IntoIter<InputFile>,
    options: CaptureOptions,
    /// `None` after the last file.
    current: Option<Box<dyn Source>>,
}

impl Playlist {
    /// Returns the error of the last file, if none of the remaining ones opens.
    fn open_next_file(&mut self, shutdown: &Shutdown) -> Result<(), SourceError> {
        self.current = None;
        while self.current.is_none()
            && let Some(InputFile { path, .. }) = self.inputs.next()
        {
            match open_file(&path, &self.options, shutdown) {
                Ok(source) => self.current = Some(source),
                Err(error) if self.inputs.len() == 0 || shutdown.is_requested() => {
                    return Err(error);
                }
                Err(error) => log_skipped_file(error),
            }
        }
        Ok(())
    }
}

impl Source for Playlist {
    fn read(&mut self, frame: &mut Frame, shutdown: &Shutdown) -> Result<bool, SourceError> {
        while let Some(source) = &mut self.current
            && !shutdown.is_requested()
        {
            match source.read(frame, shutdown) {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                Err(error) => log_skipped_file(error),
            }
            if !shutdown.is_requested() {
                self.open_next_file(shutdown).unwrap_or_else(log_skipped_file);
            }
        }
        Ok(false)
    }
}

fn log_skipped_file(error: SourceError) {
    if !matches!(error, SourceError::Interrupted) {
        tracing::warn!("skipping a file: {error}");
    }
}
