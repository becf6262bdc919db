//! A directory that is open for recording: splits the video into segments and runs retention.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::RecorderConfig;
use super::database::Database;
use super::deletion::remove_orphaned_recordings;
use super::directory::{RecordingDirectory, get_file_size, is_disk_full};
use super::error::{Result, StorageErrorKind};
use super::event_ids::Reservation;
use super::recovery::recover_directory;
use super::retention::{RetentionPass, RetentionStatus};
use super::sample::VideoSample;
use super::segment::{SegmentTimeRange, SegmentWriter};
use crate::broadcast::OverflowPolicy;
use crate::event::{EventBus, EventIds, Message};
use crate::time::MonotonicTime;

/// How often the limits are checked while nothing is written.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often the running time is saved while nothing is written.
const SAVE_INTERVAL: Duration = Duration::from_secs(600);
/// How long a live run continues to remove recordings at its end.
const FINAL_RETENTION_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct RecordingWriter {
    // Declared first, so that the files close before the lock is released.
    cameras: Vec<CameraSegments>,
    pub database: Database,
    pub directory: RecordingDirectory,
    config: RecorderConfig,
    reservation: Reservation,
    bus: EventBus,
    /// Set when the database's files are restored.
    pub is_database_restored: bool,
    max_file_bytes: u64,
    peak_write_bytes: u64,
    /// The result of the last retention pass.
    pub retention_status: RetentionStatus,
    last_check_time: Instant,
    last_save_time: Instant,
}

#[derive(Debug, Default)]
struct CameraSegments {
    open: Option<SegmentWriter>,
    /// Finished segments that a new event's pre-roll may still overlap.
    recent: VecDeque<SegmentTimeRange>,
}

/// Each `camera` parameter is an index into [`RecorderConfig::cameras`].
impl RecordingWriter {
    /// Locks the directory and runs recovery. The database is checked, and replaced if it is
    /// corrupt, if `needs_check` is set or a statement reports corruption.
    pub fn open(
        config: &RecorderConfig,
        needs_check: bool,
        event_ids: &EventIds,
        bus: &EventBus,
    ) -> Result<Self> {
        match Self::try_open(config, needs_check, event_ids, bus) {
            Err(StorageErrorKind::Corrupt) if !needs_check => {
                Self::open(config, true, event_ids, bus)
            }
            // SQLite reports some failures to grow a file as I/O errors.
            Err(StorageErrorKind::Database(_)) if is_disk_full(&config.directory) => {
                Err(StorageErrorKind::Full)
            }
            other => other,
        }
    }

    fn try_open(
        config: &RecorderConfig,
        needs_check: bool,
        event_ids: &EventIds,
        bus: &EventBus,
    ) -> Result<Self> {
        let directory = RecordingDirectory::lock(&config.directory)?;
        if needs_check {
            Database::quarantine_if_corrupt(directory.path())?;
        }
        let max_open_bytes = config.retention.get_max_file_bytes(directory.get_disk_usage()?);
        let mut writer = Self {
            cameras: config.cameras.iter().map(|_| CameraSegments::default()).collect(),
            max_file_bytes: max_open_bytes / config.cameras.len() as u64,
            database: Database::create(directory.path())?,
            directory,
            config: config.clone(),
            reservation: Reservation::new(event_ids, config.overflow_policy),
            bus: bus.clone(),
            is_database_restored: false,
            peak_write_bytes: 0,
            retention_status: RetentionStatus::default(),
            last_check_time: Instant::now(),
            last_save_time: Instant::now(),
        };
        let finalized_ids = match recover_directory(&writer.directory, &writer.database) {
            // Retention may free the space that finalization needs.
            Err(StorageErrorKind::Full) => {
                writer.run_retention()?;
                recover_directory(&writer.directory, &writer.database)?
            }
            other => other?,
        };
        finalized_ids.into_iter().try_for_each(|id| writer.publish_finalized(id))?;
        // Retention comes first, since the reservation needs free space.
        writer.run_retention()?;
        writer.database.claim_unassigned_rows(&config.cameras[0].name)?;
        let last_id = writer.database.get_last_event_id()?;
        writer.reservation.skip_used_ids(&writer.directory, last_id)?;
        Ok(writer)
    }

    /// Keeps the reservation of event ids ahead of those in use.
    pub fn reserve_event_ids(&mut self) -> Result<()> {
        self.reservation.extend_if_due(&self.directory)
    }

    /// Writes `sample`, unless there is no free space or no keyframe has arrived yet.
    pub fn write_sample(&mut self, camera: usize, sample: VideoSample) -> Result<()> {
        if sample.is_keyframe() {
            self.rotate_segment_if_due(camera, &sample)?;
            if self.cameras[camera].open.is_none() && self.retention_status.has_space {
                self.cameras[camera].open = Some(self.create_segment(camera, &sample)?);
            }
        }
        let Some(segment) = &mut self.cameras[camera].open else { return Ok(()) };
        let previous_bytes = segment.bytes();
        if segment.push_sample(sample)? {
            let written_bytes = segment.bytes() - previous_bytes;
            if let Some(motion) = segment.motion.take_update(false) {
                self.database.set_recording_motion(segment.time_range.id, &motion)?;
            }
            self.account_for_write(written_bytes)?;
        }
        Ok(())
    }

    /// Updates the peak write size with `bytes`, and runs retention.
    pub fn account_for_write(&mut self, bytes: u64) -> Result<()> {
        self.peak_write_bytes = bytes
            .max(self.peak_write_bytes - self.peak_write_bytes / (16 * self.cameras.len() as u64));
        self.run_retention()
    }

    /// Finalizes the open segment, if any. `next_time` is the time of a directly following sample.
    pub fn close_segment(&mut self, camera: usize, next_time: Option<MonotonicTime>) -> Result<()> {
        let Some(mut segment) = self.cameras[camera].open.take() else { return Ok(()) };
        let duration = segment.finish(next_time)?;
        self.cameras[camera].recent.push_back(segment.time_range);
        let (id, bytes) = (segment.time_range.id, segment.bytes());
        let Self { database, directory, .. } = &*self;
        database.run_transaction(|| {
            if let Some(motion) = segment.motion.take_update(true) {
                database.set_recording_motion(id, &motion)?;
            }
            database.finish_recording(id, duration, bytes)?;
            remove_orphaned_recordings(database, directory.path(), id)
        })?;
        self.publish_finalized(id)
    }

    /// Publishes that recording `id` is finalized, unless it has been removed.
    fn publish_finalized(&self, id: i64) -> Result<()> {
        if let Some(mut message) =
            self.database.find_finalized_recording(id, self.directory.path())?
            && let Some(bytes) = get_file_size(&message.clip)?
        {
            message.bytes = bytes;
            self.bus.publish(Message::Recording(message));
        }
        Ok(())
    }

    /// The recordings that events may still be linked to, oldest first.
    pub fn time_ranges(&self, camera: usize) -> impl Iterator<Item = SegmentTimeRange> {
        let CameraSegments { open, recent } = &self.cameras[camera];
        recent.iter().copied().chain(open.as_ref().map(|segment| segment.time_range))
    }

    /// Drops the time ranges that end before `time`, which no new event can overlap.
    pub fn prune_before(&mut self, camera: usize, time: MonotonicTime) {
        self.cameras[camera].recent.retain(|time_range| time_range.last >= time);
    }

    /// Runs the tasks that are due even when no samples arrive.
    pub fn run_periodic_tasks(&mut self) -> Result<()> {
        if self.config.overflow_policy == OverflowPolicy::Drop {
            let mut segments = self.cameras.iter_mut().flat_map(|camera| &mut camera.open);
            segments.try_for_each(SegmentWriter::flush_overdue)?;
        }
        let is_check_due = self.last_check_time.elapsed() >= CHECK_INTERVAL;
        if is_check_due || self.retention_status.has_pending_removals {
            self.run_retention()?;
        }
        if self.last_save_time.elapsed() >= SAVE_INTERVAL && self.retention_status.has_space {
            self.last_save_time = Instant::now();
            self.database.save_running_time()?;
        }
        Ok(())
    }

    pub fn close(mut self) -> Result<()> {
        let start_time = Instant::now();
        self.run_retention()?;
        while self.retention_status.has_pending_removals
            && (self.config.overflow_policy == OverflowPolicy::Block
                || start_time.elapsed() < FINAL_RETENTION_TIMEOUT)
        {
            self.run_retention()?;
        }
        self.database.close()?;
        self.reservation.release_unused(&self.directory)
    }

    fn create_segment(&self, camera: usize, keyframe: &VideoSample) -> Result<SegmentWriter> {
        let (Self { database, directory, .. }, camera) = (self, &self.config.cameras[camera]);
        let name = directory.generate_video_name(camera.get_file_prefix(), keyframe.wall_time)?;
        let id = database.run_transaction(|| {
            let id = database.insert_recording(&camera.name, &name, keyframe.wall_time)?;
            let has_overlay = camera.has_overlay && !keyframe.is_passthrough;
            database.set_recording_options(id, camera, has_overlay).map(|()| id)
        })?;
        SegmentWriter::create(directory, &name, id, camera.get_file_prefix(), keyframe)
    }

    fn rotate_segment_if_due(&mut self, camera: usize, keyframe: &VideoSample) -> Result<()> {
        let Some(segment) = &self.cameras[camera].open else { return Ok(()) };
        let length = keyframe.time - segment.time_range.first + keyframe.interval / 2;
        let max_length = self.config.cameras[camera].segment_length;
        if !segment.is_continued_by(keyframe) || segment.is_deleted() {
            self.close_segment(camera, None)
        } else if length >= max_length
            || segment.bytes() >= self.max_file_bytes
            || !segment.has_format_of(keyframe)
        {
            self.close_segment(camera, Some(keyframe.time))?;
            self.run_retention()
        } else {
            Ok(())
        }
    }

    /// Fails if the directory was removed or its drive unmounted.
    pub fn check_directory(&self) -> Result<()> {
        self.directory.check_identity()
    }

    fn run_retention(&mut self) -> Result<()> {
        self.check_directory()?;
        self.is_database_restored |= self.database.restore_if_unlinked(self.directory.path())?;
        let recent_segments = self.cameras.iter().flat_map(|camera| &camera.recent);
        let open_segments = self.cameras.iter().flat_map(|camera| &camera.open);
        let pass = RetentionPass {
            directory: &self.directory,
            database: &self.database,
            policy: &self.config.retention,
            open_bytes: open_segments.clone().map(SegmentWriter::bytes).sum(),
            index_bytes: open_segments.map(SegmentWriter::index_bytes).sum(),
            peak_write_bytes: self.peak_write_bytes,
            first_recent_id: recent_segments.map(|range| range.id).min().unwrap_or(i64::MAX),
        };
        self.retention_status = pass.run()?;
        self.last_check_time = Instant::now();
        if !self.retention_status.has_space {
            (0..self.cameras.len()).try_for_each(|camera| self.close_segment(camera, None))?;
        }
        Ok(())
    }
}
