//! The login that RTSP and the web page share, and the rate limit on wrong passwords.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::thread::lock;

/// How long an attempt waits for the rate limit.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(20);

/// What a user may do. The more privileged role is the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Everything.
    Admin,
    /// Only read.
    Viewer,
}

/// The one user of a [`Role`].
#[derive(Clone, Copy)]
pub struct Account<'a> {
    /// What the user may do.
    pub role: Role,
    /// The user name.
    pub user: &'static str,
    /// In plaintext, as Digest authentication needs it.
    pub password: &'a str,
}

/// The passwords of the accounts. Clones share the rate limit.
#[derive(Clone)]
pub struct Credentials {
    /// The administrator's.
    pub password: String,
    /// Without it there is no viewer.
    pub viewer_password: Option<String>,
    /// Whether the passwords are random and too long to guess at any rate. They then need no rate
    /// limit, which also delays the right password from an address that sends wrong ones.
    pub is_generated: bool,
    rate_limit: Arc<Mutex<RateLimit>>,
}

#[derive(Default)]
struct RateLimit {
    penalty_ends: HashMap<IpAddr, Instant>,
    /// The address and sequence number of each unfinished attempt.
    pending: BTreeSet<(IpAddr, u64)>,
    next_sequence_number: u64,
}

/// One request's password check.
pub struct LoginAttempt<'a> {
    credentials: &'a Credentials,
    key: (IpAddr, u64),
    is_exempt: bool,
    start: Instant,
}

/// The result of [`LoginAttempt::check_password`].
#[derive(Debug, PartialEq, Eq)]
pub enum LoginOutcome<T> {
    /// The password is correct.
    Accepted(T),
    /// The password is wrong. Drop the attempt, and reply after [`Credentials::PENALTY`].
    Rejected,
    /// The password was not checked; call again after this delay.
    RetryAfter(Duration),
    /// The password was not checked, and the attempt has waited too long.
    TimedOut,
}

impl Role {
    /// The name with which this role logs in.
    pub fn user_name(self) -> &'static str {
        match self {
            Self::Admin => "pisight",
            Self::Viewer => "viewer",
        }
    }
}

impl Credentials {
    /// The realm of Basic and Digest authentication.
    pub const REALM: &str = "pisight";
    /// The delay of the reply to a wrong password, and of the next check for that address.
    pub const PENALTY: Duration = Duration::from_secs(1);

    /// Creates credentials with passwords that the user chose.
    pub fn new(password: String, viewer_password: Option<String>) -> Self {
        Self { password, viewer_password, is_generated: false, rate_limit: Arc::default() }
    }

    /// Returns the administrator's account, and the viewer's if there is one.
    pub fn list_accounts(&self) -> impl Iterator<Item = Account<'_>> {
        [(Role::Admin, Some(&self.password)), (Role::Viewer, self.viewer_password.as_ref())]
            .into_iter()
            .filter_map(|(role, password)| {
                Some(Account { role, user: role.user_name(), password: password? })
            })
    }

    /// Starts an attempt from `peer`. `was_admin` says that the previous request on the same
    /// connection had the administrator's password, which exempts this one from the rate limit. The
    /// viewer's does not, or a viewer could guess the administrator's at any rate.
    pub fn begin_login(&self, peer: IpAddr, was_admin: bool) -> LoginAttempt<'_> {
        let mut limit = self.lock_rate_limit();
        let key = (peer.to_canonical(), limit.next_sequence_number);
        limit.next_sequence_number += 1;
        limit.pending.insert(key);
        let is_exempt = was_admin || self.is_generated;
        LoginAttempt { credentials: self, key, is_exempt, start: Instant::now() }
    }

    fn lock_rate_limit(&self) -> MutexGuard<'_, RateLimit> {
        lock(&self.rate_limit)
    }
}

impl LoginAttempt<'_> {
    /// Runs `check`, which returns `None` for a wrong password, if the rate limit allows it.
    ///
    /// An address gets one wrong password per penalty, however many connections it has. Its newest
    /// attempt goes first, so a backlog of wrong passwords does not delay a later right one.
    pub fn check_password<T>(&self, check: impl FnOnce() -> Option<T>) -> LoginOutcome<T> {
        let mut limit = self.credentials.lock_rate_limit();
        let ((peer, sequence_number), now) = (self.key, Instant::now());
        limit.penalty_ends.retain(|_, end| *end > now);
        let penalty = limit.penalty_ends.get(&peer).map(|end| *end - now);
        let mut newer = limit.pending.range((peer, sequence_number + 1)..=(peer, u64::MAX));
        if !self.is_exempt && (penalty.is_some() || newer.next().is_some()) {
            if now - self.start >= LOGIN_TIMEOUT {
                return LoginOutcome::TimedOut;
            }
            return LoginOutcome::RetryAfter(penalty.unwrap_or_default().max(MIN_RETRY_DELAY));
        }
        let Some(value) = check() else {
            limit.penalty_ends.insert(peer, now + Credentials::PENALTY);
            return LoginOutcome::Rejected;
        };
        LoginOutcome::Accepted(value)
    }
}

impl Drop for LoginAttempt<'_> {
    fn drop(&mut self) {
        self.credentials.lock_rate_limit().pending.remove(&self.key);
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;
    use crate::access::credentials::LoginOutcome::{Accepted, Rejected, RetryAfter, TimedOut};

    const PEER: [u8; 4] = [10, 0, 0, 1];

    #[test]
    fn penalty_applies_only_to_new_logins_of_one_address() {
        let mut credentials = Credentials::new("password".into(), None);
        let outcome = credentials.begin_login(PEER.into(), false).check_password(|| None::<()>);
        assert_eq!(outcome, Rejected);
        // Extended, so that the test does not depend on its own speed.
        *credentials.lock_rate_limit().penalty_ends.get_mut(&PEER.into()).unwrap() +=
            Duration::from_hours(1);
        let log_in = |credentials: &Credentials, peer: [u8; 4], was_admin| {
            credentials.begin_login(peer.into(), was_admin).check_password(|| Some(()))
        };
        assert_matches!(log_in(&credentials, PEER, false), RetryAfter(_));
        assert_eq!(log_in(&credentials, PEER, true), Accepted(()));
        assert_eq!(log_in(&credentials, [10, 0, 0, 2], false), Accepted(()));
        credentials.is_generated = true;
        assert_eq!(log_in(&credentials, PEER, false), Accepted(()));
    }

    #[test]
    fn newest_attempt_goes_first_and_older_ones_time_out() {
        let credentials = Credentials::new("password".into(), None);
        let [mut older, newer] = [(); 2].map(|()| credentials.begin_login(PEER.into(), false));
        assert_matches!(older.check_password(|| Some(())), RetryAfter(_));
        assert_eq!(newer.check_password(|| Some(())), Accepted(()));
        older.start -= LOGIN_TIMEOUT;
        assert_eq!(older.check_password(|| Some(())), TimedOut);
    }
}
