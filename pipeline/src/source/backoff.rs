//! The delay before a failed source is reopened.

use std::time::Duration;

use super::SourceError;

/// The delay after any error but [`SourceError::AccessDenied`].
pub(crate) const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// The delays after successive denied logins, of which the last repeats. Cameras lock an account
/// after a few failures. The first is short, since a camera may deny access while it starts.
const LOGIN_DELAYS: [Duration; 5] = [
    Duration::from_secs(5),
    Duration::from_secs(30),
    Duration::from_mins(2),
    Duration::from_mins(5),
    Duration::from_mins(15),
];

/// Counts the denied logins of one stream since it last delivered data.
#[derive(Debug, Default)]
pub(crate) struct RetryBackoff {
    denial_count: usize,
}

impl RetryBackoff {
    /// Records an attempt that failed with `error`, and returns the delay before the next.
    pub fn record_failure(&mut self, error: &SourceError) -> Duration {
        if !matches!(error, SourceError::AccessDenied(_)) {
            return RETRY_INTERVAL;
        }
        self.denial_count = LOGIN_DELAYS.len().min(self.denial_count + 1);
        LOGIN_DELAYS[self.denial_count - 1]
    }

    /// Records that the stream delivered data.
    pub fn record_success(&mut self) {
        self.denial_count = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_denied_logins_back_off_and_only_success_resets_the_delay() {
        let denial = SourceError::AccessDenied("camera".into());
        let outage = SourceError::Network { name: "camera".into(), cause: "closed".into() };
        let mut backoff = RetryBackoff::default();
        for expected_seconds in [5, 30, 120, 300, 900, 900] {
            assert_eq!(backoff.record_failure(&denial), Duration::from_secs(expected_seconds));
            assert_eq!(backoff.record_failure(&outage), Duration::from_millis(500));
        }
        backoff.record_success();
        assert_eq!(backoff.record_failure(&denial), Duration::from_secs(5));
    }
}
