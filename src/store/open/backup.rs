//! A consistent copy of a SQLite database that may be in use.

use super::Store;
use crate::{config::DatabaseLocation, store::sql::sql};
use anyhow::{Context, Result, ensure};
use std::path::Path;

impl Store {
    /// The file appears only when it is complete and has passed SQLite's check. Returns its size.
    pub async fn write_backup(&self, target: &Path) -> Result<u64> {
        ensure!(
            !target.exists(),
            "{} exists: name a new file",
            target.display()
        );
        let target = std::path::absolute(target)?;
        let directory = target.parent().context("name a file for the backup")?;
        let partial = tempfile::Builder::new()
            .prefix(".postern-backup-")
            .tempdir_in(directory);
        let partial =
            partial.with_context(|| format!("cannot write in {}", directory.display()))?;
        let copy = tempfile::NamedTempFile::new_in(&partial)?;

        let path = copy
            .path()
            .to_str()
            .context("the backup's path is not UTF-8: choose another")?;
        // It changes nothing in this database, but SQLite counts it as a write.
        let copied = self
            .writers
            .acquire_connection()
            .await?
            .execute_statement(sql!("VACUUM INTO ?", path))
            .await;
        copied.context("SQLite could not write the copy: is there enough free space?")?;
        let store = Self::connect_unlocked(&DatabaseLocation::Sqlite(path.into())).await?;
        let check_result: String = store
            .writers
            .acquire_reader()
            .await?
            .fetch_value(sql!("PRAGMA quick_check(1)"), "quick_check")
            .await?;
        store.close_pools().await;
        ensure!(check_result == "ok", "the copy is damaged: {check_result}");

        copy.as_file().sync_all()?;
        let file = copy
            .persist_noclobber(&target)
            .with_context(|| format!("cannot write {}", target.display()))?;
        #[cfg(unix)]
        std::fs::File::open(directory)?.sync_all()?;
        Ok(file.metadata()?.len())
    }
}
