//! Removes deleted data from SQLite's files. `secure_delete` only appends zeroed pages to the WAL:
//! the old pages stay in the database file until a checkpoint, and in the WAL until it is
//! truncated.

use super::Store;
use crate::store::{error::Result, sql::sql};
use std::sync::atomic::Ordering::Relaxed;

/// Publishes wait while the checkpoint waits for readers, so it yields to a long read such as a
/// backup.
const SET_CHECKPOINT_BUSY_TIMEOUT: &str = "PRAGMA busy_timeout = 100";

impl Store {
    /// Does nothing unless data was deleted since the last truncation.
    pub async fn checkpoint_erasures(&self) -> Result<()> {
        let Some(has_erasures) = self
            .writers
            .get_erasure_flag()
            .filter(|flag| flag.load(Relaxed))
        else {
            return Ok(());
        };
        // This copies most of the WAL without the write lock.
        self.readers
            .acquire_connection()
            .await?
            .execute_script("PRAGMA wal_checkpoint(PASSIVE)")
            .await?;

        // Only the holder of the single writer connection sets `has_erasures`, so no update is lost
        // below.
        let mut writer = self.writers.acquire_reader().await?;
        writer
            .connection
            .execute_script(SET_CHECKPOINT_BUSY_TIMEOUT)
            .await?;
        let is_busy: bool = writer
            .fetch_value(sql!("PRAGMA wal_checkpoint(TRUNCATE)"), "busy")
            .await?;
        writer
            .connection
            .execute_script(super::sqlite::SET_BUSY_TIMEOUT)
            .await?;
        if !is_busy {
            // Cached pages still hold the stale bytes that `sqlite_vfs` zeroes, and would return
            // them to the WAL.
            writer
                .connection
                .execute_script("PRAGMA shrink_memory")
                .await?;
            has_erasures.store(false, Relaxed);
        }
        Ok(())
    }
}
