//! The capture stage: reads a live source or a list of files, and applies the privacy masks.

mod files;
mod live;
mod passthrough;

use std::path::PathBuf;
use std::time::Duration;

pub(super) use files::FileCapture;
pub(super) use live::{FRAME_POOL_CAPACITY, LiveCapture};

use super::error::StageError;
use crate::frame::{RgbImage, SharedFrame};
use crate::geometry::Crop;
use crate::health::HealthMonitor;
use crate::metrics::Stats;
use crate::source::{
    CaptureOptions, InputFile, PrivacyMasks, Source, SourceError, SourceFactory, SourceSpec,
};
use crate::thread::Shutdown;
use crate::time::SharedClock;

/// Where a camera pipeline gets its frames.
#[expect(clippy::large_enum_variant, reason = "there is one for each camera")]
pub enum SourceConfig {
    /// A source that delivers at its own rate, and is reopened whenever it fails.
    Live {
        /// Opens and reopens the source.
        factory: SourceFactory,
        /// The source, if it is already open.
        source: Option<Box<dyn Source>>,
        /// Whether a file restarts at its end.
        repeat: bool,
    },
    /// Images and videos, read in order as fast as the later stages accept them.
    Files {
        /// The files.
        inputs: Vec<InputFile>,
        /// Their orientation, and the rate of videos that state none.
        options: CaptureOptions,
    },
}

impl SourceConfig {
    /// Whether the capture stage has a network session to end before it stops.
    pub(super) fn is_stream(&self) -> bool {
        matches!(self, Self::Live { factory, .. } if matches!(factory.spec(), SourceSpec::Stream(_)))
    }
}

/// What the capture stage yields. Each file gives an `InputStart`, its image or frames, and an
/// `InputEnd`; one that cannot be opened gives only the `InputEnd`.
#[derive(Debug)]
pub(super) enum CaptureItem {
    Frame(SharedFrame),
    Image(RgbImage),
    InputStart(InputInfo),
    InputEnd(Result<(), SourceError>),
    SignalLost,
}

/// A file whose image or frames follow.
#[derive(Debug)]
pub struct InputInfo {
    /// As given in [`SourceConfig::Files`].
    pub path: PathBuf,
    /// Whether frames follow, and not one image.
    pub is_video: bool,
    /// The length of a video that states it.
    pub duration: Option<Duration>,
}

/// What both kinds of capture use.
pub(super) struct CaptureContext {
    /// Passes an item to the preprocess stage, and returns false once that has stopped.
    pub output: Box<dyn FnMut(CaptureItem) -> bool + Send>,
    pub privacy: PrivacyMasks,
    pub crop: Option<Crop>,
    pub stats: Stats,
    /// Used only for a live source.
    pub health: HealthMonitor,
    pub clock: SharedClock,
    pub shutdown: Shutdown,
}

impl CaptureContext {
    fn send_item(&mut self, item: CaptureItem) -> Result<(), SourceError> {
        let is_sent = !self.shutdown.is_requested() && (self.output)(item);
        if is_sent { Ok(()) } else { Err(SourceError::Interrupted) }
    }
}

/// Runs until the source ends or the shutdown is requested.
pub(super) fn run_capture(source: SourceConfig, context: CaptureContext) -> Result<(), StageError> {
    let result = match source {
        SourceConfig::Live { factory, source, repeat } => {
            LiveCapture::new(factory, repeat, context).run(source)
        }
        SourceConfig::Files { inputs, options } => FileCapture::new(options, context).run(&inputs),
    };
    match result {
        Err(SourceError::Interrupted) => Ok(()),
        result => Ok(result?),
    }
}
