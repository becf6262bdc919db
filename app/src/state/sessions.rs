//! The login sessions of the web page.
//!
//! A session is an empty file whose name hashes its token with the user's password. So it survives
//! a restart, ends when the password changes, and cannot be recovered from the state directory.

use std::collections::HashMap;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use pisight_pipeline::access::{Account, Credentials, Role};
use pisight_pipeline::atomic_file::write_secret_if_absent;
use sha2::{Digest, Sha256};

use crate::system::directories::get_state_directory;

/// For each user. A further login ends the oldest session.
const MAX_SESSION_COUNT: usize = 100;

#[derive(Debug)]
pub struct SessionStore {
    directory: Option<PathBuf>,
    /// The creation time of each session, by file name. Requests read only this, never the disk.
    sessions: Mutex<HashMap<String, SystemTime>>,
}

impl SessionStore {
    pub const LIFETIME: Duration = Duration::from_hours(365 * 24);

    pub fn load() -> Self {
        let directory = get_state_directory().map(|directory| directory.join("sessions"));
        let entries = directory.iter().flat_map(fs::read_dir).flatten().flatten();
        let sessions = entries.filter_map(|entry| {
            Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?.modified().ok()?))
        });
        Self { sessions: Mutex::new(sessions.collect()), directory }
    }

    /// Returns the token of a new session. It blocks on the disk.
    pub fn create_session(&self, account: Account) -> io::Result<String> {
        let mut random_bytes = [0; 32];
        getrandom::fill(&mut random_bytes).map_err(io::Error::other)?;
        let token = hex::encode(random_bytes);
        let name = compute_file_name(account, &token);
        let mut sessions = self.lock_sessions();
        let own_sessions = sessions.iter().filter(|(name, _)| name.starts_with(account.user));
        let is_full = own_sessions.clone().count() >= MAX_SESSION_COUNT;
        let oldest = own_sessions.min_by_key(|(_, created)| **created).filter(|_| is_full);
        let oldest_name = oldest.map(|(name, _)| name.clone());
        sessions.insert(name.clone(), SystemTime::now());
        drop(sessions);
        oldest_name.map_or(Ok(()), |name| self.remove_session(&name))?;
        if let Err(error) = self.save_session(&name) {
            tracing::warn!("cannot save a login session, so it ends at the next restart: {error}");
        }
        Ok(token)
    }

    /// Returns the role of the session with this `token`.
    pub fn find_role(&self, credentials: &Credentials, token: &str) -> Option<Role> {
        let account = credentials.list_accounts().find(|&account| {
            let created = self.lock_sessions().get(&compute_file_name(account, token)).copied();
            created.is_some_and(|created| created.elapsed().unwrap_or_default() < Self::LIFETIME)
        });
        account.map(|account| account.role)
    }

    /// Ends the session with this `token`, if there is one. It blocks on the disk.
    pub fn end_session(&self, credentials: &Credentials, token: &str) -> io::Result<()> {
        let mut accounts = credentials.list_accounts();
        accounts.try_for_each(|account| self.remove_session(&compute_file_name(account, token)))
    }

    fn save_session(&self, name: &str) -> io::Result<()> {
        let directory = self.directory.as_ref().ok_or(io::ErrorKind::NotFound)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        write_secret_if_absent(&directory.join(name), b"")
    }

    fn remove_session(&self, name: &str) -> io::Result<()> {
        self.lock_sessions().remove(name);
        let path = self.directory.as_ref().map(|directory| directory.join(name));
        path.filter(|path| path.exists()).map_or(Ok(()), fs::remove_file)
    }

    fn lock_sessions(&self) -> MutexGuard<'_, HashMap<String, SystemTime>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn compute_file_name(account: Account, token: &str) -> String {
    let hash = Sha256::new().chain_update(Sha256::digest(account.password)).chain_update(token);
    format!("{}-{}", account.user, hex::encode(hash.finalize()))
}
