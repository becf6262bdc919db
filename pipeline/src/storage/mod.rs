//! Stores video and events in a crash-safe directory that never fills its disk.
//!
//! One thread owns the directory, for all cameras. It only reads from queues, so a failed disk blocks nothing else.
//! After any error it closes all files and reopens the directory, with the same recovery as after a
//! crash. `docs/recording.md` gives the order of writes and syncs that recovery relies on.

mod camera_stream;
mod clips;
mod counts;
mod database;
mod deletion;
mod directory;
mod error;
mod event_ids;
mod export;
mod groups;
mod handle;
mod live_stream;
mod marks;
mod mount_check;
mod mp4;
mod pending_events;
mod query;
mod recovery;
mod reindex;
mod retention;
mod sample;
mod sample_entry;
mod segment;
mod status;
mod supervisor;
#[cfg(test)]
mod tests;
mod timeline;
mod worker;
mod writer;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use error::StorageError;

pub use counts::{Counter, Counts};
pub use deletion::DeletionError;
pub use export::{Clip, ClipPart, ClipSelection};
pub use groups::{EventGroup, GroupCursor};
use handle::Message;
pub(crate) use handle::RecorderHandle;
pub use live_stream::{LiveFragment, subscribe_to_fragments};
pub use query::{EventFilter, RecordingReader, StoredNames};
pub use retention::RetentionPolicy;
pub use status::RecorderStatus;
pub use timeline::Timeline;
use worker::Worker;

use crate::broadcast::OverflowPolicy;
use crate::event::{EventBus, EventStore, MAX_CONFIRMATION_DELAY};
use crate::thread::{JoinError, ThreadHandle};

/// How long a live run waits for a stalled disk, counted from the start of the shutdown and so
/// including the delivery of the last events. systemd allows 20 s, which MQTT shares.
const STOP_TIMEOUT: Duration = Duration::from_secs(13);

/// Which video is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RecordMode {
    /// All of it.
    #[default]
    Continuous,
    /// Clips around events.
    Events,
    /// Clips around events, and around motion that no event explains.
    Motion,
}

/// The recorder's settings.
#[derive(Clone, Debug)]
pub struct RecorderConfig {
    /// The recording directory, which is created if it is missing.
    pub directory: PathBuf,
    /// At least one. The first claims the recordings and events that have no camera.
    pub cameras: Vec<CameraRecording>,
    /// When old recordings are removed.
    pub retention: RetentionPolicy,
    /// Holds a marker file for each mount point that has been recorded to.
    pub mount_state_directory: Option<PathBuf>,
    /// `Drop` for a live source, which never waits for the disk; `Block` loses nothing.
    pub overflow_policy: OverflowPolicy,
}

/// How one camera is recorded.
#[derive(Clone, Debug, Default)]
pub struct CameraRecording {
    /// Its name in the database.
    pub name: String,
    /// Whether the names of its files start with `name`.
    pub has_file_prefix: bool,
    /// Whether the video that pisight encodes shows the boxes.
    pub has_overlay: bool,
    /// Which video is kept.
    pub mode: RecordMode,
    /// The duration of video to keep before an event's start.
    pub pre_roll: Duration,
    /// The duration of video to keep after an event's end.
    pub post_roll: Duration,
    /// A segment ends at the first keyframe after this duration.
    pub segment_length: Duration,
}

impl CameraRecording {
    fn get_file_prefix(&self) -> &str {
        if self.has_file_prefix { &self.name } else { "" }
    }

    /// Returns how far before the latest frame a new event's pre-roll can start.
    fn get_max_lookback(&self) -> Duration {
        self.pre_roll + MAX_CONFIRMATION_DELAY + Duration::from_secs(1)
    }
}

/// The recording thread.
#[derive(Debug)]
pub struct Recorder {
    handle: RecorderHandle,
    thread: ThreadHandle<Result<(), StorageError>>,
}

impl Recorder {
    /// Locks the directory and runs crash recovery. With [`OverflowPolicy::Drop`] it starts even if
    /// the disk is full, read-only or not mounted, and retries.
    pub fn start(config: RecorderConfig) -> Result<Self, StorageError> {
        Self::start_with_bus(config, EventBus::default())
    }

    /// Like [`Self::start`], and publishes the disk's health and each finalized recording on `bus`.
    pub(crate) fn start_with_bus(
        mut config: RecorderConfig,
        bus: EventBus,
    ) -> Result<Self, StorageError> {
        config.directory = std::path::absolute(&config.directory)
            .map_err(|error| StorageError::new(&config.directory, error))?;
        let (handle, messages) = RecorderHandle::new(&config, &bus);

        let worker = Worker::new(config, &handle, bus)?;
        Ok(Self { handle, thread: ThreadHandle::spawn("recorder", move || worker.run(&messages)) })
    }

    /// The absolute path, for [`RecordingReader::open`].
    pub fn directory(&self) -> &Path {
        &self.handle.directory
    }

    /// A shared handle to the current error and stored size.
    pub fn status(&self) -> RecorderStatus {
        self.handle.status.clone()
    }

    /// Finalizes the files, once the video and the events have ended. With
    /// [`OverflowPolicy::Block`] it is an error if anything was not recorded.
    pub fn finish(self) -> Result<(), StorageError> {
        self.handle.send(Message::Finish);
        let deadline = (self.handle.overflow_policy == OverflowPolicy::Drop)
            .then(|| self.handle.begin_shutdown() + STOP_TIMEOUT);
        match self.thread.join_until(deadline) {
            Ok(result) => result,
            Err(error @ JoinError::Panic(_)) => {
                Err(StorageError::new(&self.handle.directory, error))
            }
            Err(JoinError::Timeout(_)) => {
                tracing::warn!(
                    "the disk is unresponsive, so the last video is lost; the next start recovers the rest"
                );
                Ok(())
            }
        }
    }

    /// Returns the handle of the camera at `index` in [`RecorderConfig::cameras`].
    pub(crate) fn get_handle(&self, index: usize) -> RecorderHandle {
        self.handle.for_camera(index)
    }
}
