//! Connecting to PostgreSQL, and checking at start that the server is one that the gateway can run
//! on.

use super::{
    AnyPool, GROUP_WRITER_COUNT, Store, get_pool_options,
    postgres_parameters::Parameters,
    postgres_tls::{FirstConnection, connect_with_tls},
};
use crate::store::connection::{POSTGRES_READER_SETUP, SessionSupport};
use anyhow::{Context, Result, ensure};
use sqlx::{
    ConnectOptions, Connection, Executor, PgConnection, Postgres, Row, pool::PoolOptions,
    postgres::PgConnectOptions,
};
use std::time::Duration;
use tokio::time::timeout;

const MIN_MAJOR_VERSION: u32 = 15;
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Includes connecting, and keeps the response to a request within 5 s while the database is down.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) async fn connect_postgres(url: &str) -> Result<Store> {
    let parameters = Parameters::parse_url(url, |name| std::env::var(name).ok())?;
    let connect_timeout = get_connect_timeout(&parameters);
    let server = timeout(connect_timeout, inspect_server(&parameters))
        .await
        .ok()
        .with_context(|| {
            format!(
                "cannot connect to PostgreSQL: no response within `connect_timeout` ({} s)",
                connect_timeout.as_secs()
            )
        })?;
    let Server { options, session } = server?;

    let get_options =
        |count| get_pool_options::<Postgres>(count, ACQUIRE_TIMEOUT.min(connect_timeout));
    let reader_options = get_options(6)
        .after_connect(move |connection, _| Box::pin(prepare_reader(connection, session)));
    let build_pool = |pool_options: PoolOptions<_>| AnyPool::Postgres {
        pool: pool_options.connect_lazy_with(options.clone()),
        session,
    };
    Ok(Store {
        readers: build_pool(reader_options),
        // One more than `TransactionManager` has permits, for shard takeover and maintenance.
        writers: build_pool(get_options(5)),
        lease_writers: build_pool(get_options(2)),
        group_writers: build_pool(get_options(GROUP_WRITER_COUNT as u32)),
        data_keys: None,
        _file_lock: None,
    })
}

fn get_connect_timeout(parameters: &Parameters) -> Duration {
    match parameters
        .get_value("connect_timeout")
        .and_then(|seconds| seconds.parse::<i64>().ok())
    {
        None => DEFAULT_CONNECT_TIMEOUT,
        Some(..=0) => Duration::MAX,
        Some(seconds) => Duration::from_secs(seconds.unsigned_abs()),
    }
}

struct Server {
    options: PgConnectOptions,
    session: SessionSupport,
}

/// Uses a connection outside any pool, because a pool reports every failure to connect as a
/// timeout.
async fn inspect_server(parameters: &Parameters) -> Result<Server> {
    // PgBouncer refuses startup parameters that it does not know.
    let options = PgConnectOptions::from_url(&parameters.build_sqlx_url())?
        .extra_float_digits(None)
        .disable_statement_logging();
    let FirstConnection {
        mut connection,
        options,
    } = connect_with_tls(options, parameters)
        .await
        .context("cannot connect to PostgreSQL")?;
    check_server(&mut connection).await?;

    let keeps_settings = match parameters.get_value("pool_mode") {
        Some(pool_mode) => pool_mode.eq_ignore_ascii_case("session"),
        None => is_direct_connection(&options)
            .await
            .context("cannot connect to PostgreSQL")?,
    };
    let is_cache_enabled = parameters
        .get_value("statement-cache-capacity")
        .is_none_or(|text| text.parse() != Ok(0_u16));
    let keeps_statements =
        is_cache_enabled && (keeps_settings || does_pooler_track_statements(&mut connection).await);
    _ = connection.close().await;
    if !keeps_settings {
        tracing::info!(
            prepared_statements = keeps_statements,
            "PostgreSQL is behind a pooler: using no session state"
        );
    }
    // With no cache, sqlx's migrator also uses unnamed statements, which a pooler can share.
    let options = if keeps_statements {
        options
    } else {
        options.statement_cache_capacity(0)
    };
    Ok(Server {
        options,
        session: SessionSupport {
            keeps_settings,
            keeps_statements,
        },
    })
}

async fn check_server(connection: &mut PgConnection) -> Result<()> {
    if let Some(major_version) = connection
        .server_version_num()
        .map(|number| number / 10_000)
    {
        ensure!(
            major_version >= MIN_MAJOR_VERSION,
            "the server is PostgreSQL {major_version}, and version {MIN_MAJOR_VERSION} or later \
             is required: upgrade it"
        );
    }
    // A query without parameters uses the simple protocol, so it prepares nothing behind a pooler.
    let query = "SELECT current_setting('server_encoding'), pg_is_in_recovery(), \
        current_setting('transaction_read_only')::boolean";
    let row = connection
        .fetch_one(query)
        .await
        .context("cannot read PostgreSQL's settings")?;
    let (encoding, is_standby, is_read_only): (String, bool, bool) =
        (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
    ensure!(
        encoding == "UTF8",
        "the database's encoding is {encoding}, and UTF8 is required: \
         use a database made with `CREATE DATABASE … ENCODING 'UTF8' TEMPLATE template0`"
    );
    ensure!(
        !is_standby,
        "the PostgreSQL server is a read-only standby: connect to the primary"
    );
    ensure!(
        !is_read_only,
        "the database is read-only for this role: turn `default_transaction_read_only` off"
    );
    Ok(())
}

/// PostgreSQL applies any setting in the startup message. A pooler refuses or ignores one that it
/// does not track.
async fn is_direct_connection(options: &PgConnectOptions) -> sqlx::Result<bool> {
    let mut connection = match options
        .clone()
        .options([("postern.probe", "on")])
        .connect()
        .await
    {
        Ok(connection) => connection,
        Err(sqlx::Error::Database(_)) => return Ok(false),
        Err(error) => return Err(error),
    };
    let value: Option<String> = connection
        .fetch_one("SELECT current_setting('postern.probe', true)")
        .await?
        .try_get(0)?;
    _ = connection.close().await;
    Ok(value.as_deref() == Some("on"))
}

/// PgBouncer with `max_prepared_statements` renames each statement that it tracks. `connection`
/// must be closed afterwards.
async fn does_pooler_track_statements(connection: &mut PgConnection) -> bool {
    const QUERY: &str = "SELECT name LIKE 'PGBOUNCER%' FROM pg_prepared_statements \
        WHERE statement = current_query()";
    let mut run_probe = async || {
        connection.execute("BEGIN").await?;
        let is_renamed: bool = sqlx::query_scalar(QUERY)
            .fetch_one(&mut *connection)
            .await?;
        connection.clear_cached_statements().await?;
        connection.execute("COMMIT").await.map(|_| is_renamed)
    };
    run_probe().await.unwrap_or(false)
}

async fn prepare_reader(
    connection: &mut PgConnection,
    session: SessionSupport,
) -> sqlx::Result<()> {
    // After a failover the host name can still resolve to the old primary. Writes fail there, but
    // reads would not.
    if connection
        .fetch_one("SELECT pg_is_in_recovery()")
        .await?
        .try_get(0)?
    {
        return Err(sqlx::Error::Configuration(
            "the PostgreSQL server is a read-only standby".into(),
        ));
    }
    if !session.needs_read_transaction() {
        connection.execute(POSTGRES_READER_SETUP).await?;
    }
    Ok(())
}
