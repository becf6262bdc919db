//! The SQLite database of a recording directory. All SQL is in this module.

mod counts;
mod deletion;
mod filter;
mod listing;
mod queries;
mod remains;
mod schema;
#[cfg(test)]
mod test_support;
mod writes;

use std::fs;
use std::io::ErrorKind;
use std::iter::zip;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use filter::EventCondition;
use jiff::Timestamp;
pub use listing::{EventSummary, RecordingRow, to_timestamp};
pub use queries::RemovalCandidate;
use rusqlite::types::FromSql;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Params, Row};

use super::directory::{PARTIAL_EXTENSION, sync_parent};
use super::error::{Result, StorageErrorKind, ignore_not_found};
use crate::permissions;

const FILE_NAME: &str = "pisight.db";

#[derive(Debug)]
pub struct Database {
    connection: Connection,
    /// The saved running time in milliseconds, and when it was read.
    running_time_origin: (i64, Instant),
    /// The inodes that `connection` has open. Only the recorder tracks them.
    inodes: [Option<u64>; 3],
}

impl Database {
    /// Opens and migrates the database, or creates it.
    pub fn create(directory: &Path) -> Result<Self> {
        // SQLite would create it world-readable, and gives the other files the same mode.
        let paths = get_paths(directory, FILE_NAME);
        match permissions::get_file_options().write(true).create_new(true).open(&paths[2]) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            Ok(_) => permissions::inherit_owner(&paths[2]),
            // It fails for a file of another user, and on a file system without modes.
            Err(_) => {
                paths.iter().for_each(|path| drop(permissions::revoke_access_of_others(path)))
            }
        }
        let mut database = Self::connect(directory, OpenFlags::default(), true)?;
        sync_parent(&paths[2])?;
        database.inodes = read_inodes(directory)?;
        Ok(database)
    }

    /// Opens an existing database. That needs no write permission.
    pub fn open(directory: &Path) -> Result<Self> {
        if let Ok(false) = directory.join(FILE_NAME).try_exists() {
            return Err(StorageErrorKind::NotFound);
        }
        Self::connect(directory, OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE, false)
    }

    fn connect(directory: &Path, flags: OpenFlags, is_recorder: bool) -> Result<Self> {
        let flags = flags - OpenFlags::SQLITE_OPEN_URI;
        let mut connection = Connection::open_with_flags(directory.join(FILE_NAME), flags)?;
        schema::prepare_connection(&mut connection, is_recorder)?;
        let saved_ms =
            connection.query_one("SELECT running_ms FROM state", [], |row| row.get(0))?;
        Ok(Self { connection, running_time_origin: (saved_ms, Instant::now()), inodes: [None; 3] })
    }

    /// If a file of the database was deleted, emptied or replaced, writes a new database from the
    /// open connection, which still has every row. Returns whether it did.
    pub fn restore_if_unlinked(&mut self, directory: &Path) -> Result<bool> {
        let inodes = read_inodes(directory)?;
        if inodes == self.inodes {
            return Ok(false);
        }
        // Not an `AtomicFile`, since `VACUUM INTO` needs a path.
        let copy_path = directory.join(format!("{FILE_NAME}.{PARTIAL_EXTENSION}"));
        let mut options = permissions::get_file_options();
        let copy = options.write(true).create(true).truncate(true).open(&copy_path)?;
        permissions::inherit_owner(&copy_path);
        let path_bytes = copy_path.as_os_str().as_bytes();
        if let Err(error) = self.execute("VACUUM INTO CAST(? AS TEXT)", [path_bytes]) {
            fs::remove_file(&copy_path)?;
            return Err(error);
        }
        copy.sync_all()?;
        // Closing it later would release SQLite's POSIX locks on the file.
        drop(copy);
        if let [.., Some(_)] = inodes {
            Self::quarantine_files(directory)?;
        }
        for path in get_paths(directory, FILE_NAME) {
            ignore_not_found(fs::remove_file(path))?;
        }
        fs::rename(copy_path, directory.join(FILE_NAME))?;
        *self = Self { running_time_origin: self.running_time_origin, ..Self::create(directory)? };
        Ok(true)
    }

    /// Quarantines the database only if an integrity check fails, since SQLite also reports a
    /// transient read error (`EIO`) as corruption.
    pub fn quarantine_if_corrupt(directory: &Path) -> Result<()> {
        let result = Self::create(directory)
            .and_then(|database| database.query_value::<String>("PRAGMA integrity_check(1)", []));
        match result {
            Ok(Some(status)) if status == "ok" => Ok(()),
            Ok(_) | Err(StorageErrorKind::Corrupt) => Self::quarantine_files(directory),
            Err(error) => Err(error),
        }
    }

    /// Renames the files of the database to `damaged-TIME-*`.
    fn quarantine_files(directory: &Path) -> Result<()> {
        let name = format!("damaged-{}-{FILE_NAME}", Timestamp::now().as_millisecond());
        for (from, to) in zip(get_paths(directory, FILE_NAME), get_paths(directory, &name)) {
            ignore_not_found(fs::rename(from, to))?;
        }
        tracing::warn!(
            "the database was corrupt and is renamed to {name}; rebuilding it from the recordings"
        );
        Ok(())
    }

    /// Checkpoints the WAL, so that a copy of the main file alone is complete.
    pub fn close(self) -> Result<()> {
        self.save_running_time()?;
        Ok(self.connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?)
    }

    /// Runs `operation` in one immediate transaction.
    pub fn run_transaction<T>(&self, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        let behavior = rusqlite::TransactionBehavior::Immediate;
        let transaction = rusqlite::Transaction::new_unchecked(&self.connection, behavior)?;
        let outcome = operation()?;
        transaction.commit()?;
        Ok(outcome)
    }

    /// Returns the total running time of recorders in this directory, by the monotonic clock.
    pub fn get_running_ms(&self) -> i64 {
        self.running_time_origin.0 + to_milliseconds(self.running_time_origin.1.elapsed())
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        Ok(self.connection.prepare_cached(sql)?.execute(params).map(drop)?)
    }

    /// Returns the first column of the first row, or `None` if there is no row or it is null.
    fn query_value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        Ok(statement.query_row(params, |row| row.get(0)).optional()?.flatten())
    }

    fn query_rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read_row: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        Ok(statement.query_map(params, read_row)?.collect::<rusqlite::Result<_>>()?)
    }
}

impl From<rusqlite::Error> for StorageErrorKind {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Corrupt,
            _ => Self::Database(error.into()),
        }
    }
}

/// Returns the paths of the database `name`, with the main file last.
fn get_paths(directory: &Path, name: &str) -> [PathBuf; 3] {
    ["-wal", "-shm", ""].map(|suffix| directory.join(format!("{name}{suffix}")))
}

/// Returns the inode of each file. An empty main file counts as missing.
fn read_inodes(directory: &Path) -> Result<[Option<u64>; 3]> {
    let [wal, shm, main] = get_paths(directory, FILE_NAME).map(fs::metadata).map(ignore_not_found);
    Ok([wal?, shm?, main?.filter(|file| file.len() > 0)].map(|file| Some(file?.ino())))
}

pub fn to_milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
