//! Keeps the recording directory open: closes it after any error, and reopens it.

use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::directory::is_disk_full;
use super::error::Result;
use super::error::StorageErrorKind::{self, *};
use super::handle::RecorderHandle;
use super::mount_check::MountChecker;
use super::writer::RecordingWriter;
use super::{RecorderConfig, RecorderStatus, StorageError};
use crate::broadcast::OverflowPolicy;
use crate::event::{EventBus, EventIds};

/// How often a failed directory is reopened.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The same while it has no free space, which retention may free. Each attempt lists every file.
const FULL_RETRY_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct WriterSupervisor {
    pub config: RecorderConfig,
    pub status: RecorderStatus,
    event_ids: EventIds,
    bus: EventBus,
    mount_checker: MountChecker,
    /// `None` from an error until the directory is reopened.
    pub writer: Option<RecordingWriter>,
    last_failure_time: Instant,
    last_open_time: Instant,
    /// Whether the last failure was [`Corrupt`], or [`Full`].
    was_corrupt: bool,
    was_full: bool,
    has_logged_start: bool,
    has_logged_low_space: bool,
    first_error: Option<StorageError>,
}

impl WriterSupervisor {
    pub fn new(
        config: RecorderConfig,
        handle: &RecorderHandle,
        bus: EventBus,
    ) -> Result<Self, StorageError> {
        let (status, event_ids) = (handle.status.clone(), handle.event_ids.clone());
        event_ids.cancel_reservation();
        let mut supervisor = Self {
            mount_checker: MountChecker::new(config.mount_state_directory.clone()),
            config,
            status,
            event_ids,
            bus,
            writer: None,
            last_failure_time: Instant::now(),
            last_open_time: Instant::now(),
            was_corrupt: false,
            was_full: false,
            has_logged_start: false,
            has_logged_low_space: false,
            first_error: None,
        };
        let is_live = supervisor.config.overflow_policy == OverflowPolicy::Drop;
        match supervisor.open_writer() {
            Err(error @ (Full | ReadOnly | Unmounted { .. })) if is_live => {
                supervisor.handle_failure(error)
            }
            result => {
                result.map_err(|error| StorageError::new(&supervisor.config.directory, error))?
            }
        }
        Ok(supervisor)
    }

    /// Returns whether the directory was closed, and is now open again.
    pub fn reopen_if_due(&mut self) -> bool {
        if self.writer.is_some() || self.last_failure_time.elapsed() < RETRY_INTERVAL {
            return false;
        }
        let is_recent = self.last_open_time.elapsed() < FULL_RETRY_INTERVAL;
        if self.was_full && is_recent && is_disk_full(&self.config.directory) {
            self.handle_failure(Full);
            return false;
        }
        self.open_writer().map_err(|error| self.handle_failure(error)).is_ok()
    }

    pub fn has_space(&self) -> bool {
        self.writer.as_ref().is_some_and(|writer| writer.retention_status.has_space)
    }

    /// Runs `operation` if the directory is open.
    pub fn with_writer(&mut self, operation: impl FnOnce(&mut RecordingWriter) -> Result<()>) {
        if let Some(Err(error)) = self.writer.as_mut().map(operation) {
            self.handle_failure(error);
        }
    }

    pub fn run_periodic_tasks(&mut self) {
        self.with_writer(RecordingWriter::run_periodic_tasks);
        let Some(writer) = &mut self.writer else { return };
        if std::mem::take(&mut writer.is_database_restored) {
            // Nothing was lost, so this is no reason for the run to fail.
            self.status.report_error(&StorageError::new(&self.config.directory, DatabaseRestored));
        }
        let retention = writer.retention_status;
        if !retention.has_space {
            return self.report_error(Full);
        }
        self.status.report_healthy(retention.stored_bytes);
        if retention.is_below_min_free && !std::mem::replace(&mut self.has_logged_low_space, true) {
            tracing::warn!(
                "{}: other files have reduced the free space below --min-free; \
                 recordings are removed only to free space for new ones",
                self.config.directory.display()
            );
        }
    }

    pub fn finish(mut self) -> Result<(), StorageError> {
        if let Some(Err(error)) = self.writer.take().map(RecordingWriter::close) {
            self.report_error(error);
        }
        match self.config.overflow_policy {
            OverflowPolicy::Drop => Ok(()),
            OverflowPolicy::Block => self.first_error.map_or(Ok(()), Err),
        }
    }

    fn open_writer(&mut self) -> Result<()> {
        self.last_open_time = Instant::now();
        let RecorderConfig { directory, retention: policy, .. } = &self.config;
        self.mount_checker.check_mounted(directory)?;
        let writer =
            RecordingWriter::open(&self.config, self.was_corrupt, &self.event_ids, &self.bus)?;
        let mount_point = self.mount_checker.register_mount_point(directory);
        if !std::mem::replace(&mut self.has_logged_start, true) {
            let disk = writer.directory.get_disk_usage()?;
            tracing::info!(
                "recording to {} ({} free on {}); {}",
                directory.display(),
                ByteSize(disk.free).display().si(),
                mount_point.display(),
                policy.format_description(disk),
            );
        }
        let is_lossless = self.config.overflow_policy == OverflowPolicy::Block;
        if is_lossless && !writer.retention_status.has_space {
            return Err(Full);
        }
        self.writer = Some(writer);
        Ok(())
    }

    /// Closes every file, so that a drive can be unmounted, checked and mounted again.
    fn handle_failure(&mut self, error: StorageErrorKind) {
        // A write can fail between an unmount and the periodic check for one.
        let error = match self.writer.as_ref().map(RecordingWriter::check_directory) {
            Some(Err(StorageErrorKind::Removed)) => StorageErrorKind::Removed,
            _ => error,
        };
        (self.writer, self.last_failure_time) = (None, Instant::now());
        (self.was_corrupt, self.was_full) = (matches!(error, Corrupt), matches!(error, Full));
        // After any other error a different drive may be mounted, with ids of its own.
        if !self.was_corrupt && !self.was_full {
            self.event_ids.cancel_reservation();
        }
        self.report_error(error);
    }

    pub fn report_error(&mut self, error: StorageErrorKind) {
        let error = StorageError::new(&self.config.directory, error);
        self.status.report_error(&error);
        self.first_error.get_or_insert(error);
    }
}
