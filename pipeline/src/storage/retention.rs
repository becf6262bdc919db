//! Removes old recordings to stay within the limits on age, size and free space.

use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::database::{Database, RemovalCandidate, to_milliseconds};
use super::directory::{DiskUsage, KEEP_EXTENSION, RecordingDirectory};
use super::error::Result;

/// A pass stops after this duration, so that recording continues during a large removal.
const MAX_PASS_DURATION: Duration = Duration::from_millis(200);
/// Free space that is always reserved for the database.
const DATABASE_RESERVE_BYTES: u64 = 512 << 10;

/// When old recordings are removed. Those with a keep mark never are, and count toward no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct RetentionPolicy {
    /// The maximum total size of recordings and snapshots, in bytes.
    pub max_size: Option<u64>,
    /// The maximum age of a recording, counting only time for which a recorder ran.
    pub max_age: Option<Duration>,
    /// The bytes to leave free on the disk; by default a tenth of it, and at most 2 GB.
    pub min_free: Option<u64>,
}

impl RetentionPolicy {
    pub(super) fn get_min_free(&self, disk: DiskUsage) -> u64 {
        self.min_free.unwrap_or((disk.total / 10).min(2_000_000_000))
    }

    /// Files stay small relative to the total, since retention removes only complete files, and
    /// within FAT32's size limit.
    pub(super) fn get_max_file_bytes(&self, disk: DiskUsage) -> u64 {
        (disk.total.min(self.max_size.unwrap_or(u64::MAX)) / 16).min(2_000_000_000)
    }

    pub(super) fn format_description(&self, disk: DiskUsage) -> String {
        let format_size = |bytes| ByteSize(bytes).display().si();
        let min_free = format_size(self.get_min_free(disk));
        let mut text = format!("the oldest recordings are removed to keep {min_free} free");
        text.extend(self.max_size.map(|size| format!(", to stay under {}", format_size(size))));
        text.extend(self.max_age.map(|age| format!(", after {}", humantime::format_duration(age))));
        text
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RetentionStatus {
    pub has_space: bool,
    /// Whether other files have reduced the free space below the minimum.
    pub is_below_min_free: bool,
    /// Whether the pass ended with removals still due.
    pub has_pending_removals: bool,
    pub stored_bytes: u64,
}

/// One pass of retention.
pub struct RetentionPass<'a> {
    pub directory: &'a RecordingDirectory,
    pub database: &'a Database,
    pub policy: &'a RetentionPolicy,
    /// The size of the open segments.
    pub open_bytes: u64,
    /// The bytes that their finalization will add.
    pub index_bytes: u64,
    /// A decaying maximum of the size of one write.
    pub peak_write_bytes: u64,
    /// Recordings from this id on may still become part of an event's pre-roll.
    pub first_recent_id: i64,
}

impl RetentionPass<'_> {
    /// Deletes files before rows, so that it works on a full disk and a crash orphans no file.
    pub fn run(&self) -> Result<RetentionStatus> {
        self.database.run_transaction(|| {
            let (start_time, mut removed) = (Instant::now(), Vec::new());
            let status = loop {
                let (removal, is_over_limit, status) = self.select_next_removal()?;
                let Some(removal) = removal.filter(|_| start_time.elapsed() < MAX_PASS_DURATION)
                else {
                    break status;
                };
                self.remove_recording(removal, &mut removed)?;
                if is_over_limit {
                    self.database.lower_size_cap(self.open_bytes)?;
                }
            };
            if let Some(cutoff) = self.get_age_cutoff() {
                self.remove_orphan_events(cutoff, &mut removed)?;
            }
            self.directory.sync_removals(&removed)?;
            Ok(status)
        })
    }

    /// Returns the recording that is due for removal, whether `max_age` or `max_size` and not low
    /// free space is the reason, and the current status.
    fn select_next_removal(&self) -> Result<(Option<RemovalCandidate>, bool, RetentionStatus)> {
        let disk = self.directory.get_disk_usage()?;
        let stored_bytes = self.database.get_stored_bytes()? + self.open_bytes;
        let next = self.find_lowest_priority()?;
        let next_bytes = next.as_ref().map_or(0, |next| next.bytes);
        let margin = 2 * self.peak_write_bytes + self.index_bytes;
        let reserve = DATABASE_RESERVE_BYTES + margin;
        let min_free = self.policy.get_min_free(disk).max(reserve);

        // Low free space only caps the stored size, whatever else fills the disk.
        let is_low_on_space = disk.free < min_free.saturating_add(reserve);
        let growth =
            stored_bytes as i64 - self.update_size_cap(is_low_on_space, stored_bytes as i64)?;
        let free_at_cap = disk.free.saturating_add_signed(growth);
        // Below `min_free`, a recording is removed only once as many new bytes are written.
        let is_below_min_free = free_at_cap < min_free;
        let has_grown_enough = growth >= if is_below_min_free { next_bytes as i64 } else { 1 };
        let can_rotate = next.is_some() && free_at_cap >= reserve + next_bytes;
        let is_too_large = match self.policy.max_size {
            Some(max) => {
                stored_bytes.saturating_sub(self.database.get_kept_bytes()?) + margin > max
            }
            None => false,
        };

        let expired = self.find_expired()?;
        let is_over_limit = expired.is_some() || is_too_large;
        let is_due = is_too_large || (is_low_on_space && has_grown_enough);
        let removal = expired.or(next.filter(|_| is_due));
        let status = RetentionStatus {
            has_space: disk.free >= min_free || (can_rotate && disk.free >= reserve),
            is_below_min_free: is_below_min_free && disk.free < min_free,
            has_pending_removals: removal.is_some(),
            stored_bytes,
        };
        Ok((removal, is_over_limit, status))
    }

    /// Returns the stored size at which free space became low. It persists until that size is
    /// reached again with enough free space, or a slowly growing foreign file would lower it.
    fn update_size_cap(&self, is_low_on_space: bool, stored_bytes: i64) -> Result<i64> {
        let saved_cap = self.database.get_size_cap()?;
        let size_cap = saved_cap.unwrap_or(stored_bytes);
        let new_cap = (is_low_on_space || stored_bytes < size_cap).then_some(size_cap);
        if new_cap != saved_cap {
            self.database.set_size_cap(new_cap)?;
        }
        Ok(new_cap.unwrap_or(stored_bytes))
    }

    fn find_lowest_priority(&self) -> Result<Option<RemovalCandidate>> {
        match self.database.find_uneventful_candidate(self.first_recent_id)? {
            Some(uneventful) => Ok(Some(uneventful)),
            None => self.database.find_oldest_candidate(),
        }
    }

    fn find_expired(&self) -> Result<Option<RemovalCandidate>> {
        let Some(cutoff) = self.get_age_cutoff() else { return Ok(None) };
        Ok(self.database.find_oldest_candidate()?.filter(|oldest| oldest.running_ms <= cutoff))
    }

    fn get_age_cutoff(&self) -> Option<i64> {
        self.policy.max_age.map(|age| self.database.get_running_ms() - to_milliseconds(age))
    }

    fn remove_recording(&self, row: RemovalCandidate, removed: &mut Vec<String>) -> Result<()> {
        let RemovalCandidate { id, name, is_eventful, running_ms, .. } = row;
        if self.directory.join(&name).with_extension(KEEP_EXTENSION).try_exists()? {
            return self.database.set_recording_kept(id, true);
        }
        self.directory.remove_files(&name)?;
        removed.push(name);
        self.database.unlink_events_shown_only_by(id)?;
        self.database.delete_recording(id)?;
        if is_eventful {
            self.remove_orphan_events(running_ms, removed)?;
        }
        Ok(())
    }

    fn remove_orphan_events(&self, running_ms: i64, removed: &mut Vec<String>) -> Result<()> {
        for name in self.database.delete_events_without_clips(running_ms)?.into_iter().flatten() {
            self.directory.remove_files(&name)?;
            removed.push(name);
        }
        Ok(())
    }
}
