//! Persists the events for which each consumer has received no `end`, for crash recovery.
//!
//! A separate thread writes the file, so that no consumer waits for the disk.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, Sender};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{EventKind, EventMessage, Message};
use crate::permissions::{create_directories, get_file_options};
use crate::thread::{ThreadHandle, lock};

/// A receiver of event messages. Each has its own queue, and so its own open events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Consumer {
    Stream,
    Hook,
    Subscriber,
}

/// The latest message of each event whose `start` a consumer has received, and not its `end`.
pub type OpenEvents<Key> = BTreeMap<Key, EventMessage>;

/// A handle to the journal. Clones share it, and the default one records nothing.
#[derive(Clone, Debug, Default)]
pub struct Journal(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    open_events: OpenEvents<(Consumer, i64)>,
    /// Wakes the writer thread; `None` while no file is open.
    wake: Option<Sender<()>>,
}

impl Journal {
    /// Loads the file for `scope` from `directory`, and starts the thread that updates it.
    pub fn open(&self, directory: &Path, scope: &[u8]) -> io::Result<ThreadHandle<io::Result<()>>> {
        let (path, file_lock) = lock_file(directory, scope)?;
        let contents = fs::read(&path).unwrap_or_default();
        let entries: Vec<(Consumer, EventMessage)> =
            serde_json::from_slice(&contents).unwrap_or_default();
        let open_events =
            entries.into_iter().map(|(consumer, last)| ((consumer, last.id), last)).collect();
        let (wake, wakeups) = crossbeam_channel::bounded(1);
        *lock(&self.0) = State { open_events, wake: Some(wake) };
        let journal = self.clone();
        Ok(ThreadHandle::spawn("event journal", move || {
            journal.run_writer(&path, &wakeups);
            drop(file_lock);
            Ok(())
        }))
    }

    /// Returns the latest message of each event that is open for `consumer`.
    pub fn list_open_events(&self, consumer: Consumer) -> Vec<EventMessage> {
        let state = lock(&self.0);
        let entries = state.open_events.range((consumer, i64::MIN)..=(consumer, i64::MAX));
        entries.map(|(_, last)| last.clone()).collect()
    }

    /// Records that `consumer` has received `message`.
    pub fn record_delivery(&self, consumer: Consumer, message: &Message) {
        let Message::Event(message) = message else { return };
        let State { open_events, wake: Some(wake) } = &mut *lock(&self.0) else { return };
        update_open_events(open_events, (consumer, message.id), message);
        wake.try_send(()).ok();
    }

    /// Makes the writer thread finish.
    pub fn close(&self) {
        lock(&self.0).wake = None;
    }

    fn run_writer(&self, path: &Path, wakeups: &Receiver<()>) {
        let mut has_failed = false;
        for () in wakeups {
            let result = self.write_file(path);
            if let (Err(error), false) = (&result, has_failed) {
                warn_unwritable(path, error);
            }
            has_failed = result.is_err();
        }
        if lock(&self.0).open_events.is_empty() {
            fs::remove_file(path).ok();
            fs::remove_file(path.with_extension("lock")).ok();
        }
    }

    /// Replaces the file atomically. A sync would only delay the next update, and ext4 writes the
    /// data of a replacing file before it commits the rename.
    fn write_file(&self, path: &Path) -> io::Result<()> {
        let contents = {
            let state = lock(&self.0);
            let entries = state.open_events.iter().map(|((consumer, _), last)| (consumer, last));
            serde_json::to_vec(&Vec::from_iter(entries))?
        };
        let temporary_path = path.with_extension("part");
        let file = get_file_options().write(true).create(true).truncate(true).open(&temporary_path);
        file?.write_all(&contents)?;
        fs::rename(temporary_path, path)
    }
}

/// Logs that the journal at `path` cannot be written.
pub fn warn_unwritable(path: &Path, error: &io::Error) {
    let path = path.display();
    tracing::warn!("cannot write {path}: {error}; after a crash, open events would get no `end`");
}

/// Applies `message` to the entry of its event, which is at `key`.
pub fn update_open_events<Key: Ord>(
    events: &mut OpenEvents<Key>,
    key: Key,
    message: &EventMessage,
) {
    if message.kind == EventKind::End {
        events.remove(&key);
    } else if message.kind == EventKind::Start || events.contains_key(&key) {
        events.insert(key, EventMessage { jpeg: None, ..message.clone() });
    }
}

/// Returns the path and the lock of the first file for `scope` that no other process holds.
fn lock_file(directory: &Path, scope: &[u8]) -> io::Result<(PathBuf, File)> {
    create_directories(directory)?;
    let (digest, mut slot) = (hex::encode(&Sha256::digest(scope)[..8]), 0);
    loop {
        let path = directory.join(format!("{digest}-{slot}.json"));
        let file =
            get_file_options().append(true).create(true).open(path.with_extension("lock"))?;
        match file.try_lock() {
            Ok(()) => return Ok((path, file)),
            Err(TryLockError::WouldBlock) => slot += 1,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}
