//! Brings the schema up to date with sqlx's migrator. A released migration never changes.

use super::{WriteTransaction, connection::Driver, sql::sql, transaction::ReadConnection};
use crate::crypto::WRONG_SECRET_KEY;
use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use sqlx::{
    Connection,
    migrate::{Migrate, MigrateError, Migration, Migrator},
};

static SQLITE_MIGRATOR: Migrator = sqlx::migrate!("migrations/sqlite");
static POSTGRES_MIGRATOR: Migrator = sqlx::migrate!("migrations/postgres");

/// Release 0.1.0 reads `max(version)` from this table, and so refuses a newer schema.
const TABLE: &str = "migrations";

/// The caller's transaction is the only one, and the only lock: a session lock would not work
/// behind PgBouncer.
fn configure_migrator(embedded: &Migrator) -> Migrator {
    let migrations = embedded.iter().map(|migration| Migration {
        no_tx: true,
        ..migration.clone()
    });
    let mut migrator = Migrator::with_migrations(migrations.collect());
    migrator.set_locking(false).dangerous_set_table_name(TABLE);
    migrator
}

/// Records the migrations up to `adopted_version` as applied, and runs the others.
async fn run_migrator<C: Connection + Migrate>(
    connection: &mut C,
    embedded: &Migrator,
    adopted_version: Option<i64>,
) -> Result<(), MigrateError> {
    let migrator = configure_migrator(embedded);
    if adopted_version.is_some() {
        migrator
            .run_direct(adopted_version, connection, true)
            .await?;
    }
    migrator.run_direct(None, connection, false).await
}

fn get_latest_version() -> i64 {
    SQLITE_MIGRATOR
        .iter()
        .map(|migration| migration.version)
        .max()
        .unwrap_or(0)
}

impl ReadConnection {
    /// Fails if it is newer than this program.
    async fn get_schema_version(&mut self) -> Result<i64> {
        let query = sql!("SELECT coalesce(max(version), 0) AS version FROM migrations");
        let version = self.fetch_value(query, "version").await?;
        let latest_version = get_latest_version();
        ensure!(
            version <= latest_version,
            "the database has schema version {version} and this program knows only \
             {latest_version}: run a newer postern"
        );
        Ok(version)
    }

    pub(super) async fn is_schema_current(&mut self) -> Result<bool> {
        Ok(self.get_schema_version().await? == get_latest_version())
    }
}

impl WriteTransaction {
    pub(super) async fn migrate_schema(&mut self) -> Result<()> {
        if self.connection.is_postgres() {
            self.check_create_privilege().await?;
            // Serialises nodes that start together.
            let lock = "SET LOCAL lock_timeout = 0; SET LOCAL client_min_messages = warning; \
                SELECT pg_advisory_xact_lock(8420)";
            self.connection.execute_script(lock).await?;
        }
        let adopted_version = self.drop_table_without_checksums().await?;
        if adopted_version.is_some_and(|version| version > 0) {
            self.check_secret_key().await?;
            tracing::info!("migrating the database from format 1");
        }
        let migrate = self.connection.run_operation(async |driver| match driver {
            Driver::Sqlite(connection) => {
                Ok(run_migrator(&mut **connection, &SQLITE_MIGRATOR, adopted_version).await?)
            }
            Driver::Postgres(connection) => {
                Ok(run_migrator(&mut **connection, &POSTGRES_MIGRATOR, adopted_version).await?)
            }
        });
        Ok(migrate.await?)
    }

    /// With a wrong key the server could not start, and the previous version no longer could.
    async fn check_secret_key(&mut self) -> Result<()> {
        let Some(cache) = self.connection.data_keys.clone() else {
            return Ok(());
        };
        let query = sql!("SELECT signing_key FROM gateway");
        for identity in self.fetch_values::<Bytes>(query, "signing_key").await? {
            ensure!(
                cache.keyring.decrypt_bytes(&identity).is_ok(),
                WRONG_SECRET_KEY
            );
        }
        Ok(())
    }

    /// Format 1 has a `migrations` table with only `version`. Drops such a table, and returns its
    /// highest version.
    async fn drop_table_without_checksums(&mut self) -> Result<Option<i64>> {
        self.connection
            .execute_script("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")
            .await?;
        let list_columns = if self.connection.is_postgres() {
            "SELECT attname::text AS name FROM pg_attribute \
             WHERE attrelid = 'migrations'::regclass AND attnum > 0 AND NOT attisdropped"
        } else {
            "SELECT name FROM pragma_table_info('migrations')"
        };
        let columns: Vec<String> = self
            .fetch_all(sql!(list_columns), |row| row.get_column("name"))
            .await?;
        let has_checksums = columns.iter().any(|column| column == "checksum");
        ensure!(
            has_checksums || columns == ["version"],
            "the table `migrations` belongs to another application: use an empty database or schema"
        );
        let version = self.get_schema_version().await?;
        if has_checksums {
            return Ok(None);
        }
        self.connection
            .execute_script("DROP TABLE migrations")
            .await?;
        Ok(Some(version))
    }

    async fn check_create_privilege(&mut self) -> Result<()> {
        let query = sql!(
            "SELECT current_user::text AS role, current_schema()::text AS schema, \
             coalesce(has_schema_privilege(current_schema(), 'CREATE'), \
             false)::int::bigint AS can_create"
        );
        let row = self
            .connection
            .fetch_rows(query)
            .await?
            .pop()
            .context("cannot read the role's privileges")?;
        let role: String = row.get_column("role")?;
        let Some(schema) = row.get_column::<Option<String>>("schema")? else {
            bail!(
                "the role {role} cannot create tables: its `search_path` has no schema that \
                 exists and that it may use"
            );
        };
        ensure!(
            row.get_column::<bool>("can_create")?,
            "the role {role} cannot create tables: run `GRANT CREATE ON SCHEMA \"{schema}\" TO \
             \"{role}\"`"
        );
        Ok(())
    }
}
