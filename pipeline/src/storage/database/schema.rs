//! The schema's migrations, and the settings of each connection.

use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite_migration::{M, MigrationDefinitionError, Migrations};

use crate::storage::error::{Result, StorageErrorKind};

/// A released migration never changes. A new one comes with a fixture of the version before it.
const MIGRATIONS: &[M] = &[
    M::up(include_str!("migrations/1-create.sql")),
    M::up(include_str!("migrations/2-cameras.sql")),
    M::up(include_str!("migrations/3-counts.sql")),
    M::up(include_str!("migrations/4-filters.sql")),
];

/// Shadows the tables of version 1 with views that have the columns of the latest version.
const VERSION_1_VIEWS: &str = "
    PRAGMA temp_store = MEMORY;
    CREATE TEMP VIEW events AS SELECT *, '' AS camera, '[]' AS lines FROM main.events;
    CREATE TEMP VIEW named_counts AS SELECT start_ms / 60000 AS minute, '' AS camera, label,
        NULL AS line, NULL AS direction, 1 AS count FROM main.events;
    CREATE TEMP VIEW counters AS SELECT DISTINCT camera, label, line, direction FROM named_counts;
    CREATE TEMP VIEW recordings AS SELECT *, '' AS camera, NULL AS continuous, NULL AS has_overlay,
        NULL AS pre_roll_ms, NULL AS post_roll_ms, NULL AS motion FROM main.recordings";

/// Configures `connection` and applies any pending migrations. A read-only database is read as it
/// is, or if it has version 1 through [`VERSION_1_VIEWS`].
pub fn prepare_connection(connection: &mut Connection, is_recorder: bool) -> Result<()> {
    // A user without write permission can read only while the WAL files exist.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.set_prepared_statement_cache_capacity(32);
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")?;
    if is_recorder {
        // A short WAL is soon overwritten in place, so commits need no more free space.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 64;
             PRAGMA journal_size_limit = 524288",
        )?;
    }
    let migrations = Migrations::from_slice(MIGRATIONS);
    let pending_count = migrations.pending_migrations(connection)?;
    if pending_count > 0 && !is_recorder && connection.is_readonly(rusqlite::MAIN_DB)? {
        if pending_count + 1 == MIGRATIONS.len() as i32 {
            connection.execute_batch(VERSION_1_VIEWS)?;
        }
    } else if pending_count != 0 {
        migrations.to_latest(connection)?;
    }
    Ok(())
}

impl From<rusqlite_migration::Error> for StorageErrorKind {
    fn from(error: rusqlite_migration::Error) -> Self {
        use rusqlite_migration::Error;
        match error {
            Error::RusqliteError { err, .. } => err.into(),
            Error::MigrationDefinition(MigrationDefinitionError::DatabaseTooFarAhead) => {
                Self::NewerSchema
            }
            other => Self::Database(other.into()),
        }
    }
}
