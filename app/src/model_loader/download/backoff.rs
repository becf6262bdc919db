//! Exponential backoff between failed downloads.
//!
//! The state is a file, since systemd restarts the process after each failure, and before version
//! 254 only at a fixed interval. Its content is the failure count; its mtime is the last failure.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pisight_pipeline::atomic_file::write_durably;

const INITIAL_DELAY: Duration = Duration::from_secs(30);
const MAX_DELAY: Duration = Duration::from_hours(6);

pub(super) struct Backoff {
    state_path: PathBuf,
}

impl Backoff {
    /// Keeps its state beside `target`, the file that is downloaded.
    pub fn new(target: &Path) -> Self {
        Self { state_path: target.with_added_extension("failures") }
    }

    /// Fails if the delay since the last failure has not passed, or if a failure could not be
    /// recorded. In that case the download could not be stored either.
    pub fn check_attempt_allowed(&self) -> Result<()> {
        let failure_count = self.read_failure_count();
        // An mtime in the future means that the clock was stepped back, and allows an attempt.
        let age = fs::metadata(&self.state_path).and_then(|file| file.modified());
        let age = age.ok().and_then(|time| time.elapsed().ok()).unwrap_or(Duration::MAX);
        let remaining = compute_delay(failure_count).saturating_sub(age);
        ensure!(
            remaining.is_zero(),
            "the previous download was corrupt or incomplete (failure {failure_count}); the next \
             attempt is allowed in {}, or after {} is deleted",
            humantime::format_duration(Duration::from_secs(remaining.as_secs() + 1)),
            self.state_path.display()
        );
        let directory = self.state_path.parent().expect("the path has a parent directory");
        fs::create_dir_all(directory)
            .and_then(|()| tempfile::tempfile_in(directory)?.write_all(&[0; 4096]))
            .with_context(|| format!("cannot write to {}", directory.display()))
    }

    pub fn record_failure(&self) -> io::Result<()> {
        let failure_count = self.read_failure_count().saturating_add(1);
        write_durably(&self.state_path, format!("{failure_count}\n").as_bytes())
    }

    pub fn reset_failures(&self) {
        let _ = fs::remove_file(&self.state_path);
    }

    fn read_failure_count(&self) -> u32 {
        fs::read_to_string(&self.state_path).unwrap_or_default().trim().parse().unwrap_or(0)
    }
}

fn compute_delay(failure_count: u32) -> Duration {
    failure_count.checked_sub(1).map_or(Duration::ZERO, |exponent| {
        INITIAL_DELAY.saturating_mul(2_u32.saturating_pow(exponent)).min(MAX_DELAY)
    })
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn delay_doubles_up_to_maximum_across_instances() {
        let directory = tempfile::tempdir().unwrap();
        let create_backoff = || Backoff::new(&directory.path().join("model.onnx"));
        let is_allowed_after = |failure_time: SystemTime| {
            let file = fs::File::open(create_backoff().state_path).unwrap();
            file.set_modified(failure_time).unwrap();
            create_backoff().check_attempt_allowed().is_ok()
        };
        for seconds in [30, 60, 120, 240, 480, 960, 1920, 3840, 7680, 15360, 21600, 21600] {
            create_backoff().record_failure().unwrap();
            assert!(!is_allowed_after(SystemTime::now() - Duration::from_secs(seconds / 2)));
            assert!(is_allowed_after(SystemTime::now() - Duration::from_secs(seconds)));
        }
        assert!(is_allowed_after(SystemTime::now() + Duration::from_hours(1000)));
        assert_eq!(compute_delay(u32::MAX), MAX_DELAY);
    }
}
