//! The handles through which other modules use the database.

use super::{
    TenantItem,
    codec::{FromColumn, Row},
    connection::Connection,
    error::{Result, StoreError},
    sql::Sql,
};
use crate::model::statistics::StatisticsChanges;
use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

const LONG_TIMEOUT: Duration = Duration::from_secs(3600);

/// Has no method that writes. The database also rejects writes on one that
/// [`super::Store::acquire_reader`] returned.
pub struct ReadConnection {
    pub(super) connection: Connection,
}

/// Dropping it rolls back. It dereferences to a [`ReadConnection`] that sees its own writes.
pub struct WriteTransaction {
    reader: ReadConnection,
    /// The changes that the next [`Self::write_rows`] appends as deltas.
    pub statistics: StatisticsChanges,
    /// The weight of each delta that it has appended.
    pub delta_weights: Vec<TenantItem<usize>>,
}

/// A connection on which a [`WriteTransaction`] can begin.
pub struct WriteConnection(pub(super) Connection);

impl WriteConnection {
    pub(super) async fn begin_transaction(self) -> Result<WriteTransaction> {
        let Self(mut connection) = self;
        connection.begin_transaction().await?;
        Ok(WriteTransaction::new(connection))
    }
}

impl ReadConnection {
    /// For queries whose time grows with the data, and that no request waits on.
    #[must_use]
    pub fn with_long_timeout(mut self) -> Self {
        self.connection.set_inactivity_timeout(LONG_TIMEOUT);
        self
    }

    /// Makes every later query see the same commits, until this is dropped. It must not be in a
    /// transaction already.
    pub async fn begin_snapshot(&mut self) -> Result<()> {
        self.connection.begin_snapshot().await
    }

    pub(super) async fn fetch_all<T>(
        &mut self,
        query: Sql<'_>,
        read_row: impl Fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.connection
            .fetch_rows(query)
            .await?
            .into_iter()
            .map(|row| read_row(&row))
            .collect()
    }

    pub(super) async fn fetch_optional<T>(
        &mut self,
        query: Sql<'_>,
        read_row: impl Fn(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.connection
            .fetch_rows(query)
            .await?
            .first()
            .map(read_row)
            .transpose()
    }

    /// One column of every row.
    pub(super) async fn fetch_values<T: FromColumn>(
        &mut self,
        query: Sql<'_>,
        column: &str,
    ) -> Result<Vec<T>> {
        self.fetch_all(query, |row| row.get_column(column)).await
    }

    pub(super) async fn fetch_optional_value<T: FromColumn>(
        &mut self,
        query: Sql<'_>,
        column: &str,
    ) -> Result<Option<T>> {
        self.fetch_optional(query, |row| row.get_column(column))
            .await
    }

    /// One column of a row that always exists.
    pub(super) async fn fetch_value<T: FromColumn>(
        &mut self,
        query: Sql<'_>,
        column: &str,
    ) -> Result<T> {
        let value = self.fetch_optional_value(query, column).await?;
        value.ok_or_else(|| {
            StoreError::InvalidData(format!("the query for `{column}` returned no row"))
        })
    }
}

impl WriteTransaction {
    /// `connection` has begun a transaction.
    pub(super) fn new(connection: Connection) -> Self {
        Self {
            reader: ReadConnection { connection },
            statistics: StatisticsChanges::default(),
            delta_weights: Vec::new(),
        }
    }

    #[must_use]
    pub fn with_long_timeout(self) -> Self {
        Self {
            reader: self.reader.with_long_timeout(),
            ..self
        }
    }

    /// After an error it is unknown whether the commit happened.
    pub async fn commit_transaction(mut self) -> Result<()> {
        self.connection.commit_transaction().await
    }

    /// Like [`Self::commit_transaction`], and also returns only once the commit is durable. But on
    /// PostgreSQL others see it, and get its locks, during the fsync. Their own commits follow it
    /// in the WAL, so none of those is durable without it.
    pub async fn commit_releasing_early(mut self) -> Result<()> {
        if self.connection.is_postgres() {
            self.connection.commit_then_flush().await
        } else {
            self.connection.commit_transaction().await
        }
    }

    pub(super) async fn execute_statement(&mut self, statement: Sql<'_>) -> Result<()> {
        self.connection.execute_statement(statement).await?;
        Ok(())
    }

    /// For a statement that deletes or overwrites data which must then be removed from SQLite's
    /// files too. Ordinary publishes and deliveries run none. Returns how many rows changed.
    pub(super) async fn execute_erasure(&mut self, statement: Sql<'_>) -> Result<u64> {
        let changed_row_count = self.connection.execute_statement(statement).await?;
        if changed_row_count > 0 {
            self.connection.mark_erasure();
        }
        Ok(changed_row_count)
    }
}

impl Deref for WriteTransaction {
    type Target = ReadConnection;

    fn deref(&self) -> &ReadConnection {
        &self.reader
    }
}

impl DerefMut for WriteTransaction {
    fn deref_mut(&mut self) -> &mut ReadConnection {
        &mut self.reader
    }
}
