//! Returns the free pages of a SQLite file to the file system.

use super::Store;
use crate::store::{error::Result, sql::sql};
use sqlx::AssertSqlSafe;
use std::path::Path;

const AUTO_VACUUM_INCREMENTAL: i64 = 2;
/// Publishes wait for a step, in which SQLite moves this many pages at most.
const PAGES_PER_STEP: usize = 256;
/// One page in this many may stay free, since new messages will use it.
const FREE_PAGE_DIVISOR: usize = 16;

impl Store {
    /// Only a rebuild turns `auto_vacuum` on, so it happens once. It also drops the deleted data
    /// that a file of format 1 holds.
    pub(super) async fn enable_shrinking(&self, path: &Path) -> anyhow::Result<()> {
        let mut writer = self.writers.acquire_reader().await?;
        let mode: i64 = writer
            .fetch_value(sql!("PRAGMA auto_vacuum"), "auto_vacuum")
            .await?;
        if mode == AUTO_VACUUM_INCREMENTAL {
            return Ok(());
        }
        // The temporary copy is as large as the database, so it goes beside it and not in memory.
        let directory = path.canonicalize()?.with_file_name("");
        let script = format!(
            "PRAGMA temp_store = file; PRAGMA temp_store_directory = '{}'; \
             PRAGMA auto_vacuum = incremental; VACUUM; \
             PRAGMA temp_store_directory = ''; PRAGMA temp_store = memory",
            directory.to_string_lossy().replace('\'', "''")
        );
        let rebuild = writer.connection.execute_script(AssertSqlSafe(script));
        if let Err(error) = super::log_progress("rebuilding the SQLite file", rebuild).await {
            tracing::warn!(
                %error,
                "cannot rebuild the SQLite file, which needs twice its size in free space: it \
                 does not shrink until a later start succeeds"
            );
        }
        Ok(())
    }

    /// Frees a few pages, and returns whether it did. The next checkpoint truncates the file.
    pub async fn release_free_pages(&self) -> Result<bool> {
        if self.is_shared() {
            return Ok(false);
        }
        let mut writer = self.writers.acquire_reader().await?;
        let text = "SELECT freelist_count > page_count / ? AND auto_vacuum = ? AS can_shrink \
            FROM pragma_freelist_count, pragma_page_count, pragma_auto_vacuum";
        let query = sql!(text, FREE_PAGE_DIVISOR, AUTO_VACUUM_INCREMENTAL);
        let can_shrink = writer.fetch_value(query, "can_shrink").await?;
        if can_shrink {
            let script = format!("PRAGMA incremental_vacuum({PAGES_PER_STEP})");
            writer
                .connection
                .execute_script(AssertSqlSafe(script))
                .await?;
            writer.connection.mark_erasure();
        }
        Ok(can_shrink)
    }
}
