//! Connecting to a SQLite file, and locking it against a second server.

use super::{AnyPool, Store, get_pool_options, sqlite_vfs::register_vfs};
use anyhow::{Context, Result, bail};
use sqlx::{
    ConnectOptions, Executor, Sqlite,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous},
};
use std::{
    fs::{File, TryLockError},
    path::Path,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const SET_BUSY_TIMEOUT: &str = "PRAGMA busy_timeout = 3000";

pub(super) async fn connect_sqlite(path: &Path) -> Result<Store> {
    let shared_options = SqliteConnectOptions::new()
        .filename(path)
        .vfs(register_vfs())
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        // On macOS, `fsync` leaves the data in the drive's cache. Other systems ignore these two.
        .pragma("fullfsync", "on")
        .pragma("checkpoint_fullfsync", "on")
        .pragma("temp_store", "memory")
        .row_buffer_size(1024)
        .disable_statement_logging();
    let reader_options = shared_options.clone().pragma("query_only", "on");
    let writer_options = shared_options
        .statement_cache_capacity(256)
        .pragma("wal_autocheckpoint", "16000")
        .pragma("journal_size_limit", "134217728")
        .pragma("cache_size", "-16000")
        .pragma("secure_delete", "on");
    let get_options = |max_connections| {
        get_pool_options::<Sqlite>(max_connections, ACQUIRE_TIMEOUT).after_connect(
            |connection, _| {
                Box::pin(async move { connection.execute(SET_BUSY_TIMEOUT).await.map(drop) })
            },
        )
    };
    let writer_pool = get_options(1)
        .idle_timeout(None)
        .max_lifetime(None)
        .connect_with(writer_options)
        .await;
    let writer_pool = writer_pool.with_context(|| format!("cannot open {}", path.display()))?;
    // Initially true: the previous process may have crashed between a deletion and its checkpoint.
    let has_erasures = Arc::new(AtomicBool::new(true));
    let writer = AnyPool::Sqlite {
        pool: writer_pool,
        has_erasures: Some(has_erasures),
    };
    Ok(Store {
        readers: AnyPool::Sqlite {
            pool: get_options(6).connect_lazy_with(reader_options),
            has_erasures: None,
        },
        writers: writer.clone(),
        lease_writers: writer.clone(),
        group_writers: writer,
        data_keys: None,
        _file_lock: None,
    })
}

/// The lock is held until the returned file is dropped.
pub(super) fn lock_database(path: &Path) -> Result<File> {
    let describe_failure = |path: &Path| {
        format!(
            "cannot open {} for writing: it and its directory must belong to the server's user",
            path.display()
        )
    };
    // Created here so that it is private; SQLite gives its other files the same mode.
    crate::platform::files::get_private_open_options()
        .append(true)
        .create(true)
        .open(path)
        .with_context(|| describe_failure(path))?;
    // A separate file, since closing any handle on the database would drop SQLite's locks.
    let lock_path = path.canonicalize()?.with_added_extension("lock");
    let lock = File::create(&lock_path).with_context(|| describe_failure(&lock_path))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            bail!(
                "another postern is using {}: stop it, or use PostgreSQL for several nodes",
                path.display()
            )
        }
        Err(TryLockError::Error(error)) => Err(error).context("cannot lock the database"),
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        config::DatabaseLocation,
        store::{Store, error::StoreError, sql::sql},
    };

    async fn open_store(directory: &tempfile::TempDir) -> Store {
        let location = DatabaseLocation::Sqlite(directory.path().join("postern.db"));
        let store = Store::connect_exclusively(&location).await.unwrap();
        store.migrate_schema().await.unwrap();
        store
    }

    #[tokio::test]
    async fn every_connection_syncs_with_fullfsync() {
        let directory = tempfile::tempdir().unwrap();
        let store = open_store(&directory).await;
        for pool in [&store.readers, &store.writers] {
            for pragma in ["fullfsync", "checkpoint_fullfsync"] {
                let mut reader = pool.acquire_reader().await.unwrap();
                let is_on: bool = reader
                    .fetch_value(sql!(format!("PRAGMA {pragma}")), pragma)
                    .await
                    .unwrap();
                assert!(is_on, "{pragma}");
            }
        }
    }

    #[tokio::test]
    async fn the_database_rejects_a_write_on_a_read_connection() {
        let directory = tempfile::tempdir().unwrap();
        let store = open_store(&directory).await;
        let mut reader = store.acquire_reader().await.unwrap();
        let error = reader
            .connection
            .execute_statement(sql!("DELETE FROM sessions"))
            .await
            .unwrap_err();
        assert!(error.to_string().contains("readonly"), "{error}");
    }

    #[tokio::test]
    async fn a_constraint_violation_is_not_reported_as_unavailability() {
        let directory = tempfile::tempdir().unwrap();
        let store = open_store(&directory).await;
        let mut transaction = store.begin_write().await.unwrap();
        let expires_at = crate::model::time::Time::NEVER;
        transaction.insert_session(b"id", expires_at).await.unwrap();
        let error = transaction
            .insert_session(b"id", expires_at)
            .await
            .unwrap_err();
        assert!(
            matches!(error, StoreError::InvalidStatement(_)),
            "{error:?}"
        );
    }
}
