//! A pooled connection to either database, with its timeouts and its transaction state.

use super::{
    DataKeyCache,
    codec::Row,
    error::{Result, StoreError},
    inactivity::run_with_inactivity_timeout,
    sql::Sql,
};
#[cfg(test)]
use crate::platform::fail_point::{FailureTiming, should_fail};
use futures_util::future::BoxFuture;
use sqlx::{AssertSqlSafe, Executor, Postgres, SqlSafeStr, Sqlite, pool::PoolConnection};
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

/// A server that has gone silent must not hold a request for longer than this.
const INACTIVITY_TIMEOUT: Duration = Duration::from_secs(4);
/// SQLite has no server to lose, so only a stuck disk reaches this.
const SQLITE_TIMEOUT: Duration = Duration::from_secs(3600);
/// A statement up to this size, which includes a full group commit, runs within the default
/// timeouts.
const MAX_ORDINARY_STATEMENT_BYTES: usize = 5 << 20;
/// The slowest link to the database that larger statements allow for.
const MIN_TRANSFER_BYTES_PER_SECOND: usize = 1 << 20;
/// The lowest rate at which the server is expected to write and replicate them, during which it
/// sends nothing.
const MIN_WRITE_BYTES_PER_SECOND: usize = 10 << 20;
const SQLITE_ROWS_PER_STATEMENT: usize = 128;
const POSTGRES_ROWS_PER_STATEMENT: usize = 2048;

/// Sets the planner for a `SESSION`, or for a transaction (`LOCAL`). Every query is written for an
/// index. A table can grow a thousandfold before PostgreSQL next measures it, so plans must not
/// depend on its size.
macro_rules! force_index_scans {
    ($scope:literal) => {
        concat!(
            concat!(
                "SET ",
                $scope,
                " enable_seqscan = off; SET ",
                $scope,
                " enable_bitmapscan = off; "
            ),
            concat!(
                "SET ",
                $scope,
                " enable_hashjoin = off; SET ",
                $scope,
                " enable_mergejoin = off; "
            ),
            concat!("SET ", $scope, " jit = off"),
        )
    };
}

/// For a read connection that is the gateway's own. Behind a pooler each read is a transaction.
pub const POSTGRES_READER_SETUP: &str = concat!(
    "SET SESSION default_transaction_read_only = on; ",
    force_index_scans!("SESSION")
);
const POSTGRES_BEGIN_READ: &str = concat!(
    "BEGIN READ ONLY; SET LOCAL idle_in_transaction_session_timeout = '3s'; ",
    force_index_scans!("LOCAL")
);
const POSTGRES_BEGIN_SNAPSHOT: &str = concat!(
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; \
     SET LOCAL idle_in_transaction_session_timeout = '10s'; ",
    force_index_scans!("LOCAL")
);
/// The timeouts free the locks of a node that has frozen, whether it was due to write or to read.
/// Everything is local, as PgBouncer requires.
const POSTGRES_BEGIN_WRITE: &str = concat!(
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on; SET LOCAL \
     plan_cache_mode = force_generic_plan; SET LOCAL idle_in_transaction_session_timeout = '3s'; \
     SET LOCAL lock_timeout = '4s'; SET LOCAL tcp_user_timeout = '5s'; ",
    force_index_scans!("LOCAL")
);

/// Releases the locks before the WAL is flushed. The second transaction writes a later WAL record,
/// so its commit returns only when the first is durable, and replicated if that is configured.
/// Its row belongs to no tenant, and the next cleanup of `wakeups` deletes it.
const POSTGRES_COMMIT_THEN_FLUSH: &str = "SET LOCAL synchronous_commit = off; COMMIT; BEGIN; \
    SET LOCAL synchronous_commit = on; INSERT INTO wakeups VALUES (0, txid_current(), ''); COMMIT";

pub enum Driver {
    Sqlite(PoolConnection<Sqlite>),
    Postgres(PoolConnection<Postgres>),
}

/// Which session state lasts from one transaction to the next.
#[derive(Clone, Copy)]
pub struct SessionSupport {
    /// False behind a transaction pooler, where `SET SESSION` and `LISTEN` would affect other
    /// clients.
    pub keeps_settings: bool,
    /// False behind a pooler that does not track prepared statements.
    pub keeps_statements: bool,
}

impl SessionSupport {
    /// Only a transaction scopes the planner settings, and keeps a statement's two round trips on
    /// one server.
    pub fn needs_read_transaction(self) -> bool {
        !self.keeps_settings || !self.keeps_statements
    }
}

pub struct Connection {
    /// `None` only during `drop`.
    driver: Option<Driver>,
    /// A statement is running or has failed, so the connection's state is unknown.
    is_interrupted: bool,
    is_in_transaction: bool,
    inactivity_timeout: Duration,
    pub session: SessionSupport,
    /// On SQLite's writer, set when a statement erases data.
    pub has_erasures: Option<Arc<AtomicBool>>,
    /// `None` if the store was opened without the secret key.
    pub data_keys: Option<Arc<DataKeyCache>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Output {
    Rows,
    ChangedRowCount,
}

#[derive(Default)]
struct StatementResult {
    rows: Vec<Row>,
    changed_row_count: u64,
}

impl Connection {
    pub fn new(driver: Driver) -> Self {
        Self {
            driver: Some(driver),
            is_interrupted: false,
            is_in_transaction: false,
            inactivity_timeout: INACTIVITY_TIMEOUT,
            session: SessionSupport {
                keeps_settings: true,
                keeps_statements: true,
            },
            has_erasures: None,
            data_keys: None,
        }
    }

    pub fn set_inactivity_timeout(&mut self, timeout: Duration) {
        self.inactivity_timeout = timeout;
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.driver, Some(Driver::Postgres(_)))
    }

    pub fn mark_erasure(&self) {
        if let Some(has_erasures) = &self.has_erasures {
            has_erasures.store(true, Relaxed);
        }
    }

    /// Every use of the driver goes through this. After a failure or a cancellation, the connection
    /// is unusable.
    pub async fn run_operation<T>(
        &mut self,
        operation: impl AsyncFnOnce(&mut Driver) -> sqlx::Result<T>,
    ) -> Result<T> {
        let timeout = if self.is_postgres() {
            self.inactivity_timeout
        } else {
            SQLITE_TIMEOUT
        };
        let (Some(driver), false) = (&mut self.driver, self.is_interrupted) else {
            return Err(StoreError::Unavailable(
                "an earlier statement on this connection failed".into(),
            ));
        };
        self.is_interrupted = true;
        #[cfg(test)]
        check_fail_point(FailureTiming::BeforeCall)?;
        let result = run_with_inactivity_timeout(timeout, operation(driver)).await;
        #[cfg(test)]
        check_fail_point(FailureTiming::AfterCall)?;
        let Some(result) = result else {
            let cause = format!(
                "the database transferred no data within the timeout of {} ms",
                timeout.as_millis()
            );
            return Err(StoreError::Unavailable(cause));
        };
        // An optimistic commit expects this error, after which a rollback restores the connection.
        let is_conflict = matches!(
            &result,
            Err(sqlx::Error::Database(error)) if error.is_unique_violation()
        );
        self.is_interrupted = result.is_err() && !is_conflict;
        Ok(result?)
    }

    /// Runs statements that have no parameters.
    pub async fn execute_script(&mut self, text: impl SqlSafeStr) -> Result<()> {
        let text = text.into_sql_str();
        Box::pin(self.run_operation(async |driver| match driver {
            Driver::Sqlite(connection) => connection.execute(text).await.map(drop),
            Driver::Postgres(connection) => connection.execute(text).await.map(drop),
        }))
        .await
    }

    /// Like [`Self::execute_script`], and returns the rows of all of its statements.
    pub async fn fetch_script_rows(&mut self, text: impl SqlSafeStr) -> Result<Vec<Row>> {
        let text = text.into_sql_str();
        Box::pin(self.run_operation(async |driver| {
            Ok(match driver {
                Driver::Sqlite(connection) => connection
                    .fetch_all(text)
                    .await?
                    .into_iter()
                    .map(Row::Sqlite)
                    .collect(),
                Driver::Postgres(connection) => connection
                    .fetch_all(text)
                    .await?
                    .into_iter()
                    .map(Row::Postgres)
                    .collect(),
            })
        }))
        .await
    }

    pub async fn begin_transaction(&mut self) -> Result<()> {
        self.is_in_transaction = true;
        self.execute_script(if self.is_postgres() {
            POSTGRES_BEGIN_WRITE
        } else {
            "BEGIN IMMEDIATE"
        })
        .await
    }

    /// On PostgreSQL, begins a transaction and runs `script` in one round trip.
    pub async fn begin_with_script(&mut self, script: &str) -> Result<Vec<Row>> {
        self.is_in_transaction = true;
        self.fetch_script_rows(AssertSqlSafe(format!("{POSTGRES_BEGIN_WRITE}; {script}")))
            .await
    }

    pub async fn begin_snapshot(&mut self) -> Result<()> {
        self.is_in_transaction = true;
        self.execute_script(if self.is_postgres() {
            POSTGRES_BEGIN_SNAPSHOT
        } else {
            "BEGIN"
        })
        .await
    }

    pub async fn commit_transaction(&mut self) -> Result<()> {
        self.execute_script("COMMIT").await?;
        self.is_in_transaction = false;
        Ok(())
    }

    /// Only for PostgreSQL.
    pub async fn commit_then_flush(&mut self) -> Result<()> {
        // The first commit may have happened, so no error may cause its statements to run again.
        self.execute_script(POSTGRES_COMMIT_THEN_FLUSH)
            .await
            .map_err(|error| StoreError::Unavailable(error.to_string()))?;
        self.is_in_transaction = false;
        Ok(())
    }

    async fn roll_back(mut self) {
        self.is_interrupted = false;
        // After a failure, dropping `self` closes the connection, which also rolls back.
        _ = self.execute_script("ROLLBACK").await;
    }

    /// Returns how many rows changed.
    pub async fn execute_statement(&mut self, statement: Sql<'_>) -> Result<u64> {
        Ok(self
            .run_statement(statement, Output::ChangedRowCount)
            .await?
            .changed_row_count)
    }

    pub async fn fetch_rows(&mut self, query: Sql<'_>) -> Result<Vec<Row>> {
        Ok(self.run_statement(query, Output::Rows).await?.rows)
    }

    /// Runs `writes` and `counted`, which must not depend on each other, in one round trip if it
    /// can. Returns how many rows `counted` changed.
    pub async fn execute_batch<'a>(
        &mut self,
        mut writes: Vec<Sql<'a>>,
        counted: Sql<'a>,
    ) -> Result<u64> {
        writes.retain(|write| write.count_rows() > 0);
        // On SQLite each combination of row counts is its own prepared statement.
        let max_row_count = if self.is_postgres() {
            POSTGRES_ROWS_PER_STATEMENT
        } else {
            1
        };
        let can_combine = |write: &Sql| (1..=max_row_count).contains(&write.count_rows());
        if writes.iter().all(can_combine) {
            // SQLite would count the rows of all of them.
            if self.is_postgres() && can_combine(&counted) {
                return self.execute_statement(counted.with_preceding(writes)).await;
            }
            if let Some(last) = writes.pop() {
                writes = vec![last.with_preceding(writes)];
            }
        }
        for write in writes {
            self.execute_statement(write).await?;
        }
        self.execute_statement(counted).await
    }

    /// Boxed, like the other calls into sqlx: their state is many KiB, and every request's future
    /// would hold it.
    fn run_statement<'a>(
        &'a mut self,
        sql: Sql<'a>,
        output: Output,
    ) -> BoxFuture<'a, Result<StatementResult>> {
        Box::pin(async move {
            if sql.has_nul() {
                return Err(StoreError::NulInText);
            }
            let needs_own_transaction =
                self.session.needs_read_transaction() && !self.is_in_transaction;
            if needs_own_transaction {
                self.execute_script(POSTGRES_BEGIN_READ).await?;
                self.is_in_transaction = true;
            }
            if self.is_postgres() && self.is_in_transaction {
                self.extend_timeouts(sql.count_value_bytes()).await?;
            }
            let result = self.run_in_chunks(&sql, output).await?;
            if needs_own_transaction {
                self.commit_transaction().await?;
            }
            Ok(result)
        })
    }

    async fn run_in_chunks(&mut self, sql: &Sql<'_>, output: Output) -> Result<StatementResult> {
        let mut result = StatementResult::default();
        let is_persistent = self.session.keeps_statements;
        let max_row_count = if self.is_postgres() {
            POSTGRES_ROWS_PER_STATEMENT
        } else {
            SQLITE_ROWS_PER_STATEMENT
        };
        for cells in sql.split_rows(max_row_count) {
            // The drivers' query results share no trait.
            macro_rules! run_chunk {
                ($connection:ident, $render:ident, $wrap_row:path) => {{
                    let (text, arguments) = sql.$render(cells).map_err(sqlx::Error::Encode)?;
                    let query =
                        sqlx::query_with(AssertSqlSafe(text), arguments).persistent(is_persistent);
                    if output == Output::Rows {
                        result.rows.extend(
                            query
                                .fetch_all(&mut **$connection)
                                .await?
                                .into_iter()
                                .map($wrap_row),
                        );
                    } else {
                        result.changed_row_count +=
                            query.execute(&mut **$connection).await?.rows_affected();
                    }
                    Ok(())
                }};
            }
            self.run_operation(async |driver| match driver {
                Driver::Sqlite(connection) => {
                    run_chunk!(connection, render_for_sqlite, Row::Sqlite)
                }
                Driver::Postgres(connection) => {
                    run_chunk!(connection, render_for_postgres, Row::Postgres)
                }
            })
            .await?;
        }
        Ok(result)
    }

    /// PostgreSQL counts a session as idle until a statement's last byte arrives. Both timeouts
    /// stay extended for the rest of the transaction, since its commit flushes the same bytes.
    async fn extend_timeouts(&mut self, statement_bytes: usize) -> Result<()> {
        if statement_bytes <= MAX_ORDINARY_STATEMENT_BYTES {
            return Ok(());
        }
        let get_timeout =
            |rate| INACTIVITY_TIMEOUT + Duration::from_secs((statement_bytes / rate) as u64);
        let idle_timeout_ms = get_timeout(MIN_TRANSFER_BYTES_PER_SECOND).as_millis();
        let statement = AssertSqlSafe(format!(
            "SET LOCAL idle_in_transaction_session_timeout = {idle_timeout_ms}"
        ));
        self.execute_script(statement).await?;
        self.inactivity_timeout = self
            .inactivity_timeout
            .max(get_timeout(MIN_WRITE_BYTES_PER_SECOND));
        Ok(())
    }
}

#[cfg(test)]
fn check_fail_point(timing: FailureTiming) -> Result<()> {
    if should_fail(timing) {
        Err(StoreError::Unavailable("the test failed this call".into()))
    } else {
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some(driver) = self.driver.take() else {
            return;
        };
        let is_reusable = !self.is_interrupted && !self.is_in_transaction;
        match (driver, tokio::runtime::Handle::try_current()) {
            // sqlx pings a released connection with no timeout, so a silent server would keep its
            // pool slot.
            (Driver::Postgres(mut connection), Ok(runtime)) if is_reusable => {
                runtime.spawn(tokio::time::timeout(
                    INACTIVITY_TIMEOUT,
                    connection.return_to_pool(),
                ));
            }
            (driver, _) if is_reusable => drop(driver),
            (driver, Ok(runtime)) if !self.is_interrupted => {
                // Marked interrupted until the task runs, in case it never does.
                let mut connection = Self::new(driver);
                connection.is_interrupted = true;
                runtime.spawn(connection.roll_back());
            }
            // Closing a connection in an unknown state rolls back what it had begun and frees its
            // locks.
            (Driver::Sqlite(connection), _) => drop(connection.detach()),
            (Driver::Postgres(connection), _) => drop(connection.detach()),
        }
    }
}
