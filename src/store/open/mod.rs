//! The connection pools, and the operations on a whole database.

mod backup;
mod checkpoint;
mod postgres;
mod postgres_parameters;
mod postgres_tls;
mod reencrypt;
mod shrink;
mod sqlite;
mod sqlite_vfs;
mod transfer;

pub use transfer::TableSize;

use super::{
    DataKeyCache, ReadConnection, WriteConnection, WriteTransaction,
    connection::{Connection, Driver, SessionSupport},
    error::Result,
};
use crate::{config::DatabaseLocation, crypto::Keyring};
use anyhow::Context;
use sqlx::{
    Connection as _, Database, Pool, Postgres, Sqlite, pool::PoolOptions,
    postgres::PgConnectOptions,
};
use std::{
    fs::File,
    pin::pin,
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

/// How many group commits a node may have open on PostgreSQL.
pub const GROUP_WRITER_COUNT: usize = 4;
/// A connection that has been idle for longer may have outlived its server, so it is pinged before
/// use.
const MAX_UNTESTED_IDLE_TIME: Duration = Duration::from_millis(100);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
enum AnyPool {
    /// Only the writer has `has_erasures`: whether data was deleted since the WAL was last
    /// truncated.
    Sqlite {
        pool: Pool<Sqlite>,
        has_erasures: Option<Arc<AtomicBool>>,
    },
    Postgres {
        pool: Pool<Postgres>,
        session: SessionSupport,
    },
}

/// Leases and the group commit have their own pools, so that neither waits behind requests. On
/// SQLite the three pools that write are one connection.
pub struct Store {
    readers: AnyPool,
    writers: AnyPool,
    lease_writers: AnyPool,
    group_writers: AnyPool,
    data_keys: Option<Arc<DataKeyCache>>,
    _file_lock: Option<File>,
}

fn get_pool_options<D: Database>(
    max_connections: u32,
    acquire_timeout: Duration,
) -> PoolOptions<D> {
    let options = PoolOptions::<D>::new()
        .max_connections(max_connections)
        .acquire_timeout(acquire_timeout);
    options
        .acquire_slow_threshold(Duration::MAX)
        .test_before_acquire(false)
        .before_acquire(|connection, metadata| {
            Box::pin(async move {
                Ok(metadata.idle_for < MAX_UNTESTED_IDLE_TIME || connection.ping().await.is_ok())
            })
        })
}

/// Runs `task`, and logs that it is still running at intervals.
pub async fn log_progress<T>(activity: &str, task: impl Future<Output = T>) -> T {
    let started_at = Instant::now();
    let mut task = pin!(task);
    loop {
        match tokio::time::timeout(PROGRESS_INTERVAL, &mut task).await {
            Ok(output) => return output,
            Err(_) => tracing::info!(
                elapsed_seconds = started_at.elapsed().as_secs(),
                "{activity}"
            ),
        }
    }
}

impl AnyPool {
    async fn acquire_connection(&self) -> Result<Connection> {
        match self {
            Self::Sqlite { pool, has_erasures } => {
                let mut connection =
                    Connection::new(Driver::Sqlite(Box::pin(pool.acquire()).await?));
                connection.has_erasures = has_erasures.clone();
                Ok(connection)
            }
            Self::Postgres { pool, session } => {
                let mut connection =
                    Connection::new(Driver::Postgres(Box::pin(pool.acquire()).await?));
                connection.session = *session;
                Ok(connection)
            }
        }
    }

    /// Outside a transaction.
    async fn acquire_reader(&self) -> Result<ReadConnection> {
        Ok(ReadConnection {
            connection: self.acquire_connection().await?,
        })
    }

    fn get_erasure_flag(&self) -> Option<&AtomicBool> {
        if let Self::Sqlite { has_erasures, .. } = self {
            has_erasures.as_deref()
        } else {
            None
        }
    }
}

impl Store {
    /// Opens and migrates the database for a server. Only one server may use a SQLite file.
    pub async fn open_for_server(
        location: &DatabaseLocation,
        keyring: Arc<Keyring>,
    ) -> anyhow::Result<Self> {
        let mut store = Self::connect_exclusively(location).await?;
        store.data_keys = Some(Arc::new(DataKeyCache::new(keyring)));
        if let DatabaseLocation::Sqlite(path) = location {
            store.ensure_not_transferred(path).await?;
        }
        store.migrate_schema().await?;
        if let DatabaseLocation::Sqlite(path) = location {
            store.enable_shrinking(path).await?;
        }
        Ok(store)
    }

    /// Connects without changing anything, and locks a SQLite file against servers.
    pub async fn connect_exclusively(location: &DatabaseLocation) -> anyhow::Result<Self> {
        let file_lock = match location {
            DatabaseLocation::Sqlite(path) => Some(sqlite::lock_database(path)?),
            DatabaseLocation::Postgres(_) => None,
        };
        Ok(Self {
            _file_lock: file_lock,
            ..Self::connect_unlocked(location).await?
        })
    }

    /// Connects without locking or changing anything.
    pub async fn connect_unlocked(location: &DatabaseLocation) -> anyhow::Result<Self> {
        match location {
            DatabaseLocation::Sqlite(path) => sqlite::connect_sqlite(path).await,
            DatabaseLocation::Postgres(url) => {
                postgres::connect_postgres(url.expose_secret()).await
            }
        }
    }

    pub async fn migrate_schema(&self) -> anyhow::Result<()> {
        let migrate = async {
            let mut transaction = self.begin_write().await?.with_long_timeout();
            transaction.migrate_schema().await?;
            anyhow::Ok(transaction.commit_transaction().await?)
        };
        log_progress("migrating the schema", migrate)
            .await
            .context("cannot migrate the schema")
    }

    /// Whether other nodes may be using it.
    pub fn is_shared(&self) -> bool {
        matches!(self.writers, AnyPool::Postgres { .. })
    }

    pub fn get_reader_count(&self) -> usize {
        let max_connections = match &self.readers {
            AnyPool::Sqlite { pool, .. } => pool.options().get_max_connections(),
            AnyPool::Postgres { pool, .. } => pool.options().get_max_connections(),
        };
        max_connections as usize
    }

    /// `None` unless a connection can keep a `LISTEN`.
    pub(super) fn get_listener_options(&self) -> Option<PgConnectOptions> {
        match &self.writers {
            AnyPool::Postgres { pool, session } if session.keeps_settings => {
                Some((*pool.connect_options()).clone())
            }
            _ => None,
        }
    }

    async fn acquire_from(&self, pool: &AnyPool) -> Result<Connection> {
        let mut connection = pool.acquire_connection().await?;
        connection.data_keys = self.data_keys.clone();
        Ok(connection)
    }

    pub async fn acquire_reader(&self) -> Result<ReadConnection> {
        let connection = self.acquire_from(&self.readers).await?;
        Ok(ReadConnection { connection })
    }

    pub async fn acquire_writer(&self) -> Result<WriteConnection> {
        Ok(WriteConnection(self.acquire_from(&self.writers).await?))
    }

    pub async fn acquire_group_writer(&self) -> Result<WriteConnection> {
        Ok(WriteConnection(
            self.acquire_from(&self.group_writers).await?,
        ))
    }

    pub async fn begin_write(&self) -> Result<WriteTransaction> {
        self.acquire_writer().await?.begin_transaction().await
    }

    pub async fn begin_lease_write(&self) -> Result<WriteTransaction> {
        let connection = WriteConnection(self.acquire_from(&self.lease_writers).await?);
        connection.begin_transaction().await
    }

    pub async fn close_pools(&self) {
        for pool in [
            &self.readers,
            &self.writers,
            &self.lease_writers,
            &self.group_writers,
        ] {
            match pool {
                AnyPool::Sqlite { pool, .. } => pool.close().await,
                AnyPool::Postgres { pool, .. } => pool.close().await,
            }
        }
    }
}
