//! Copies a SQLite database into PostgreSQL. Both have the same tables and columns, so it needs no
//! list of them.

use super::{AnyPool, Store};
use crate::store::{ReadConnection, WriteTransaction, codec, connection::Driver, sql::sql};
use anyhow::{Context, Result, bail, ensure};
use bytes::BufMut;
use futures_util::TryStreamExt;
use sqlx::{
    AssertSqlSafe, ConnectOptions, PgConnection, Row, SqliteConnection,
    sqlite::SqliteConnectOptions,
};
use std::{path::Path, time::Duration};

/// The signature of PostgreSQL's binary `COPY` format, with no flags and no extension.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const SEND_BYTES: usize = 1 << 20;
const COPY_TIMEOUT: Duration = Duration::from_secs(7 * 86_400);
/// The `user_version` in the header of a SQLite file that has been copied. Otherwise it is 0.
const TRANSFERRED_USER_VERSION: i64 = 1;

pub struct TableSize {
    pub name: String,
    pub row_count: usize,
}

/// Text, ids and bytes are the same bytes in both databases, so only an integer needs converting.
struct Column {
    name: String,
    is_integer: bool,
}

impl ReadConnection {
    async fn count_rows(&mut self, table: &str) -> Result<usize> {
        Ok(self
            .fetch_value(
                sql!(format!("SELECT count(*) AS row_count FROM {table}")),
                "row_count",
            )
            .await?)
    }

    async fn list_postgres_columns(&mut self, table: &str) -> Result<Vec<Column>> {
        let text = "SELECT attname::text AS name, \
            (atttypid = 'bigint'::regtype)::int::bigint AS is_integer FROM pg_attribute \
            WHERE attrelid = ?::text::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
        let read_column = |row: &codec::Row| {
            Ok(Column {
                name: row.get_column("name")?,
                is_integer: row.get_column("is_integer")?,
            })
        };
        Ok(self.fetch_all(sql!(text, table), read_column).await?)
    }
}

impl Store {
    pub async fn is_transferred(&self) -> Result<bool> {
        let mut reader = self.acquire_reader().await?;
        let user_version: i64 = reader
            .fetch_value(sql!("PRAGMA user_version"), "user_version")
            .await?;
        Ok(user_version == TRANSFERRED_USER_VERSION)
    }

    pub async fn set_transferred(&self, is_transferred: bool) -> Result<()> {
        let user_version = if is_transferred {
            TRANSFERRED_USER_VERSION
        } else {
            0
        };
        let mut writer = self.writers.acquire_connection().await?;
        let statement = sql!(format!("PRAGMA user_version = {user_version}"));
        writer
            .execute_statement(statement)
            .await
            .context("cannot write to the SQLite file")?;
        Ok(())
    }

    pub(super) async fn ensure_not_transferred(&self, path: &Path) -> Result<()> {
        ensure!(
            !self.is_transferred().await?,
            "`postern migrate-store` has copied {} to PostgreSQL, and serving from it would send \
             its backlog again: set POSTERN_DATABASE_URL to that database. If the copy did not \
             finish, run `postern migrate-store` again. To abandon the copy, stop its nodes and \
             run `postern migrate-store --undo`",
            path.display()
        );
        Ok(())
    }

    pub async fn count_table_rows(&self) -> Result<Vec<TableSize>> {
        let mut reader = self.acquire_reader().await?;
        let text = "SELECT name FROM sqlite_schema \
            WHERE type = 'table' AND name <> 'migrations' AND name NOT LIKE 'sqlite%'";
        let mut tables = Vec::new();
        for name in reader.fetch_values::<String>(sql!(text), "name").await? {
            let row_count = reader.count_rows(&name).await?;
            tables.push(TableSize { name, row_count });
        }
        Ok(tables)
    }

    /// One transaction, schema included, that commits only if each of `tables` has its `row_count`
    /// in the target.
    pub async fn copy_to(
        &self,
        target: &Self,
        tables: &[TableSize],
        report_progress: impl Fn(&str, u64),
    ) -> Result<()> {
        let AnyPool::Sqlite { pool: source, .. } = &self.readers else {
            bail!("only a SQLite database can be copied")
        };
        // A row can be tens of megabytes, so few are read ahead.
        let mut source = SqliteConnectOptions::clone(&source.connect_options())
            .row_buffer_size(16)
            .connect()
            .await?;
        let mut transaction = target.begin_write().await?;
        transaction.connection.set_inactivity_timeout(COPY_TIMEOUT);
        let settings = "SET LOCAL idle_in_transaction_session_timeout = 0; \
            SET LOCAL tcp_user_timeout = 0; SET LOCAL enable_seqscan = on";
        transaction.connection.execute_script(settings).await?;
        let migrated = transaction.migrate_schema().await;
        migrated
            .context("cannot create the tables in the target, which must be an empty database")?;
        for TableSize { name, .. } in tables {
            ensure!(
                transaction.count_rows(name).await? == 0,
                "the target is not empty (table {name} has rows): name an empty database"
            );
        }
        for table in tables {
            copy_table(&mut source, &mut transaction, table, &report_progress).await?;
        }
        // Just before the commit: an earlier failure leaves the source usable, and no crash leaves
        // both usable.
        self.set_transferred(true).await?;
        transaction.commit_transaction().await.context(
            "PostgreSQL did not confirm the commit: run this command again. \
             If it reports that the target is not empty, the copy is complete",
        )
    }
}

async fn copy_table(
    source: &mut SqliteConnection,
    target: &mut WriteTransaction,
    table: &TableSize,
    report_progress: &impl Fn(&str, u64),
) -> Result<()> {
    let TableSize { name, row_count } = table;
    let columns = target.list_postgres_columns(name).await?;
    let copy = target
        .connection
        .run_operation(async |driver| match driver {
            Driver::Postgres(target) => {
                copy_rows(source, target, name, &columns, report_progress).await
            }
            Driver::Sqlite(_) => Err(sqlx::Error::Protocol("the target is not PostgreSQL".into())),
        });
    copy.await
        .with_context(|| format!("cannot copy table {name}; the target is unchanged"))?;
    let copied_count = target.count_rows(name).await?;
    ensure!(
        copied_count == *row_count,
        "table {name} has {row_count} rows and its copy {copied_count}; the target is unchanged"
    );
    Ok(target
        .execute_statement(sql!(format!("ANALYZE {name}")))
        .await?)
}

async fn copy_rows(
    source: &mut SqliteConnection,
    target: &mut PgConnection,
    table: &str,
    columns: &[Column],
    report_progress: &impl Fn(&str, u64),
) -> sqlx::Result<()> {
    let names =
        Vec::from_iter(columns.iter().map(|column| format!("\"{}\"", column.name))).join(", ");
    let mut sink = target
        .copy_in_raw(&format!(
            "COPY {table} ({names}) FROM STDIN (FORMAT binary)"
        ))
        .await?;
    let mut rows = sqlx::query(AssertSqlSafe(format!("SELECT {names} FROM {table}"))).fetch(source);
    let mut buffer = COPY_HEADER.to_vec();
    let mut buffered_row_count = 0;
    while let Some(row) = rows.try_next().await? {
        buffer.put_i16(columns.len() as i16);
        for (index, column) in columns.iter().enumerate() {
            if column.is_integer {
                let integer = row.try_get::<Option<i64>, _>(index)?.map(i64::to_be_bytes);
                put_cell(&mut buffer, integer.as_ref().map(|bytes| &bytes[..]));
            } else {
                put_cell(&mut buffer, row.try_get_unchecked(index)?);
            }
        }
        buffered_row_count += 1;
        if buffer.len() >= SEND_BYTES {
            sink.send(std::mem::take(&mut buffer)).await?;
            report_progress(table, std::mem::take(&mut buffered_row_count));
        }
    }
    buffer.put_i16(-1);
    sink.send(buffer).await?;
    report_progress(table, buffered_row_count);
    sink.finish().await.map(drop)
}

fn put_cell(buffer: &mut Vec<u8>, cell: Option<&[u8]>) {
    buffer.put_i32(cell.map_or(-1, |cell| cell.len() as i32));
    buffer.put_slice(cell.unwrap_or_default());
}
