//! Tenants' locks, and the counters that they guard.
//!
//! A tenant has one row of counters. On PostgreSQL a long transaction keeps all of its old
//! versions, so each update increments `revision`, and a query reads the index from the highest
//! one.

use crate::{
    model::{
        counters::{ConfigVersion, Position},
        id::TenantId,
        time::Time,
    },
    store::{
        ReadConnection, WriteConnection, WriteTransaction,
        codec::Row,
        error::{Result, StoreError},
        sql::{Sql, row, sql},
    },
};

const SELECT_COUNTERS: &str = "SELECT * FROM tenant_counters WHERE tenant_id =";
const LATEST_REVISION: &str = "ORDER BY revision DESC LIMIT 1";

#[derive(Clone, Copy, Debug)]
pub struct TenantCounters {
    pub tenant: TenantId,
    /// Of the row that they were read from.
    revision: i64,
    pub version: ConfigVersion,
    /// The last one assigned.
    pub position: Position,
}

/// What to do about a tenant whose lock another transaction holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockMode {
    Wait,
    SkipLocked,
}

fn read_counters(row: &Row) -> Result<TenantCounters> {
    Ok(TenantCounters {
        tenant: row.get_column("tenant_id")?,
        revision: row.get_column("revision")?,
        version: row.get_column("version")?,
        position: row.get_column("position")?,
    })
}

impl ReadConnection {
    /// Of the tenants that were written to after `position`.
    pub async fn list_counters_after(&mut self, position: Position) -> Result<Vec<TenantCounters>> {
        let query = sql!("SELECT * FROM tenant_counters WHERE position > ?", position);
        self.fetch_all(query, read_counters).await
    }

    /// A deleted tenant keeps its counters.
    pub async fn get_tenant_counters(&mut self, tenant: TenantId) -> Result<TenantCounters> {
        let query = sql!(format!("{SELECT_COUNTERS} ? {LATEST_REVISION}"), tenant);
        self.fetch_optional(query, read_counters)
            .await?
            .ok_or_else(|| StoreError::InvalidData(format!("tenant {} has no counters", tenant.0)))
    }
}

/// Takes the locks in one order everywhere, so that writers cannot deadlock. The counters need a
/// second statement, whose snapshot is from after the wait.
fn build_lock_script(tenants: &[TenantId], mode: LockMode) -> String {
    let ids = Vec::from_iter(tenants.iter().map(|tenant| tenant.0.to_string())).join(",");
    let ids = format!("'{{{ids}}}'::bigint[]");
    let wait_policy = match mode {
        LockMode::Wait => "",
        LockMode::SkipLocked => "SKIP LOCKED",
    };
    format!(
        "SELECT tenant_id, NULL::bigint AS revision FROM tenant_locks WHERE tenant_id = ANY({ids}) \
         ORDER BY tenant_id FOR UPDATE {wait_policy}; \
         SELECT c.* FROM unnest({ids}) id, LATERAL ({SELECT_COUNTERS} id {LATEST_REVISION}) c"
    )
}

impl WriteConnection {
    /// Begins a transaction, and returns the counters of those of `tenants` that it has locked.
    pub async fn begin_with_locks(
        self,
        tenants: &[TenantId],
        mode: LockMode,
    ) -> Result<(WriteTransaction, Vec<TenantCounters>)> {
        if !self.0.is_postgres() {
            // The transaction locks the whole database.
            let mut transaction = self.begin_transaction().await?;
            let query = sql!("SELECT * FROM tenant_counters WHERE tenant_id IN ({rows})")
                .bind_list(tenants.iter().copied());
            let counters = transaction.fetch_all(query, read_counters).await?;
            return Ok((transaction, counters));
        }
        let Self(mut connection) = self;
        let script = build_lock_script(tenants, mode);
        let mut locked_tenants = Vec::new();
        let mut counters = Vec::new();
        for row in connection.begin_with_script(&script).await? {
            let tenant: TenantId = row.get_column("tenant_id")?;
            if row.get_column::<Option<i64>>("revision")?.is_none() {
                locked_tenants.push(tenant);
            } else if locked_tenants.binary_search(&tenant).is_ok() {
                counters.push(read_counters(&row)?);
            }
        }
        Ok((WriteTransaction::new(connection), counters))
    }
}

impl WriteTransaction {
    pub(super) async fn insert_counters(&mut self, tenant: TenantId, now: Time) -> Result<()> {
        let statement = sql!("INSERT INTO tenant_locks (tenant_id) VALUES (?)", tenant);
        self.execute_statement(statement).await?;
        let counters = TenantCounters {
            tenant,
            revision: 0,
            version: ConfigVersion(tenant.0),
            position: Position::from_time(now),
        };
        self.execute_statement(build_upsert(&[counters])).await
    }
}

/// An upsert, since it probes the primary key whatever the planner believes about the table.
pub fn build_upsert(counters: &[TenantCounters]) -> Sql<'_> {
    let statement = sql!(
        "INSERT INTO tenant_counters (tenant_id, revision, version, position) {rows} \
         ON CONFLICT (tenant_id, revision) DO UPDATE SET revision = excluded.revision + 1, \
         version = excluded.version, position = excluded.position"
    );
    statement.bind_rows(counters.iter().map(|counters| {
        row![
            counters.tenant,
            counters.revision,
            counters.version,
            counters.position
        ]
    }))
}
