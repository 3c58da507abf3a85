//! Leases and wake-ups. Only a shared database has nodes, so this SQL may be PostgreSQL's own.

use crate::{
    model::{
        counters::{Fence, Position},
        id::{EndpointId, NodeId, SHARD_COUNT, TenantId},
        time::Time,
    },
    store::{
        ReadConnection, TenantItem, WriteTransaction,
        codec::Row,
        error::Result,
        notifications::{CHANNEL, SHARDS_RELEASED},
        sql::{Sql, row, sql},
    },
};
use bytes::Bytes;
use std::time::Duration;

/// An endpoint's id and one byte for `needs_reload`.
const ENCODED_WAKEUP_BYTES: usize = 17;

pub struct LiveNode {
    pub id: NodeId,
    /// Its steady time at its last renewal.
    pub steady_time: Time,
}

#[derive(PartialEq)]
pub struct Lease {
    pub shard: usize,
    pub node: NodeId,
    pub fence: Fence,
}

/// The nodes, ordered by id, and the leases. Expired rows are absent only after `renew_leases` in
/// the same transaction.
pub struct LeaseTable {
    pub nodes: Vec<LiveNode>,
    pub leases: Vec<Lease>,
}

/// Tells the node that runs an endpoint's worker that a commit has changed the endpoint's events.
#[derive(Clone, Copy)]
pub struct RemoteWakeup {
    pub endpoint: EndpointId,
    /// Existing events changed. Otherwise events were only appended.
    pub needs_reload: bool,
}

/// The wake-ups of one commit.
pub struct WakeupBatch {
    pub position: Position,
    pub wakeups: Vec<RemoteWakeup>,
}

fn read_wakeup_batch(row: &Row) -> Result<WakeupBatch> {
    let encoded: Bytes = row.get_column("lines")?;
    let wakeups =
        encoded
            .as_chunks::<ENCODED_WAKEUP_BYTES>()
            .0
            .iter()
            .map(|[id @ .., needs_reload]| RemoteWakeup {
                endpoint: EndpointId(u128::from_be_bytes(*id)),
                needs_reload: *needs_reload == 1,
            });
    Ok(WakeupBatch {
        position: row.get_column("position")?,
        wakeups: wakeups.collect(),
    })
}

fn read_node(row: &Row) -> Result<LiveNode> {
    Ok(LiveNode {
        id: row.get_column("id")?,
        steady_time: row.get_column("steady_time")?,
    })
}

fn read_lease(row: &Row) -> Result<Lease> {
    Ok(Lease {
        shard: row.get_column("shard")?,
        node: row.get_column("node")?,
        fence: row.get_column("fence")?,
    })
}

impl ReadConnection {
    pub async fn get_database_time(&mut self) -> Result<Time> {
        self.fetch_value(
            sql!("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint AS now"),
            "now",
        )
        .await
    }

    /// The steady time of the live nodes, if there are any, at the database's time `now`.
    pub async fn get_steady_time(&mut self, now: Time) -> Result<Option<Time>> {
        let text = "SELECT max(steady_time + greatest(? - renewed_at, 0)) AS steady_time \
            FROM nodes WHERE expires_at > ? AND renewed_at > 0";
        self.fetch_value(sql!(text, now, now), "steady_time").await
    }

    pub async fn get_lease_table(&mut self) -> Result<LeaseTable> {
        let nodes = self
            .fetch_all(
                sql!("SELECT id, steady_time FROM nodes ORDER BY id"),
                read_node,
            )
            .await?;
        let query = sql!(
            "SELECT shard, node, fence FROM leases WHERE shard < ?",
            SHARD_COUNT
        );
        Ok(LeaseTable {
            nodes,
            leases: self.fetch_all(query, read_lease).await?,
        })
    }

    pub async fn list_wakeups(
        &mut self,
        tenant: TenantId,
        after: Position,
    ) -> Result<Vec<WakeupBatch>> {
        let query = sql!(
            "SELECT position, lines FROM wakeups WHERE tenant_id = ? AND position > ?",
            tenant,
            after
        );
        self.fetch_all(query, read_wakeup_batch).await
    }
}

impl WriteTransaction {
    /// Higher than every fence before it.
    pub async fn allocate_fence(&mut self) -> Result<Fence> {
        self.fetch_value(
            sql!("UPDATE gateway SET fence = fence + 1 RETURNING fence"),
            "fence",
        )
        .await
    }

    /// Takes the lock under which nodes renew one at a time.
    pub async fn lock_leases(&mut self) -> Result<()> {
        self.connection
            .execute_script("SELECT pg_advisory_xact_lock(8421)")
            .await
    }

    /// Restarts the duration of each node and lease that was renewed after `now`, or of all if
    /// `has_clock_stepped`. A step of the database's clock would otherwise end the leases of live
    /// nodes, or prolong those of dead ones.
    pub async fn restart_lease_durations(
        &mut self,
        now: Time,
        has_clock_stepped: bool,
    ) -> Result<()> {
        let restart =
            "SET expires_at = ? + expires_at - renewed_at, renewed_at = ? WHERE renewed_at > ?";
        let text = format!("WITH restarted AS (UPDATE nodes {restart}) UPDATE leases {restart}");
        let renewed_after = if has_clock_stepped { Time::EPOCH } else { now };
        self.execute_statement(sql!(text, now, now, renewed_after, now, now, renewed_after))
            .await
    }

    /// Deletes the expired nodes and leases, and renews `node` with the leases that it still has.
    pub async fn renew_leases(
        &mut self,
        node: NodeId,
        duration: Duration,
        now: Time,
        steady_time: Time,
    ) -> Result<()> {
        let upsert = "INSERT INTO nodes (id, expires_at, renewed_at, steady_time) \
            VALUES (?, ?, ?, ?) ON CONFLICT (id) \
            DO UPDATE SET expires_at = excluded.expires_at, renewed_at = excluded.renewed_at, \
            steady_time = excluded.steady_time";
        self.execute_statement(sql!(upsert, node, now + duration, now, steady_time))
            .await?;
        let delete = "WITH expired AS (DELETE FROM nodes WHERE expires_at <= ?) \
            DELETE FROM leases WHERE expires_at <= ?";
        self.execute_statement(sql!(delete, now, now)).await?;
        let renew = "UPDATE leases SET expires_at = ?, renewed_at = ? WHERE node = ?";
        self.execute_statement(sql!(renew, now + duration, now, node))
            .await
    }

    pub async fn insert_leases(
        &mut self,
        leases: &[Lease],
        duration: Duration,
        now: Time,
    ) -> Result<()> {
        let statement =
            sql!("INSERT INTO leases (shard, node, fence, expires_at, renewed_at) {rows}");
        let rows = leases
            .iter()
            .map(|lease| row![lease.shard, lease.node, lease.fence, now + duration, now]);
        self.execute_statement(statement.bind_rows(rows)).await
    }

    /// Does nothing, and sends no `NOTIFY`, if `shards` is empty.
    pub async fn release_leases(&mut self, shards: &[usize], node: NodeId) -> Result<()> {
        let text = "WITH released AS (DELETE FROM leases WHERE node = ? AND shard IN ({rows})) \
            SELECT pg_notify(?, ?)";
        self.execute_statement(
            sql!(text, node, CHANNEL, SHARDS_RELEASED).bind_list(shards.iter().copied()),
        )
        .await
    }

    pub async fn delete_node(&mut self, node: NodeId) -> Result<()> {
        self.execute_statement(sql!("DELETE FROM nodes WHERE id = ?", node))
            .await
    }

    /// The tenants whose lock another transaction holds.
    pub async fn list_locked_tenants(&mut self) -> Result<Vec<TenantId>> {
        // One script, so that the other tenants' locks are released without waiting for this node.
        let script = "SAVEPOINT before_scan; \
            WITH unlocked AS (SELECT tenant_id FROM tenant_locks FOR SHARE SKIP LOCKED) \
            SELECT tenant_id FROM tenant_locks EXCEPT SELECT tenant_id FROM unlocked; \
            ROLLBACK TO before_scan";
        let rows = self.connection.fetch_script_rows(script).await?;
        rows.iter().map(|row| row.get_column("tenant_id")).collect()
    }

    /// Returns once the transaction that holds the tenant's lock, if any, has ended.
    pub async fn wait_for_tenant_writer(&mut self, tenant: TenantId) -> Result<()> {
        // Rolling back releases the lock at once, so that waiting for the next tenant delays no
        // write to this one.
        let script = format!(
            "SAVEPOINT before_lock; SELECT 1 FROM tenant_locks WHERE tenant_id = {} FOR SHARE; \
             ROLLBACK TO before_lock; RELEASE before_lock",
            tenant.0
        );
        self.connection
            .execute_script(sqlx::AssertSqlSafe(script))
            .await
    }

    pub async fn delete_wakeups(&mut self, before: Position) -> Result<()> {
        self.execute_statement(sql!("DELETE FROM wakeups WHERE position < ?", before))
            .await
    }
}

fn encode_wakeups(wakeups: &[RemoteWakeup]) -> Bytes {
    let mut encoded = Vec::with_capacity(wakeups.len() * ENCODED_WAKEUP_BYTES);
    for wakeup in wakeups {
        encoded.extend(wakeup.endpoint.0.to_be_bytes());
        encoded.push(wakeup.needs_reload.into());
    }
    encoded.into()
}

pub fn build_wakeup_insert(batches: &[TenantItem<WakeupBatch>]) -> Sql<'_> {
    let rows = batches.iter().map(|batch| {
        row![
            batch.tenant,
            batch.item.position,
            encode_wakeups(&batch.item.wakeups)
        ]
    });
    sql!("INSERT INTO wakeups (tenant_id, position, lines) {rows}").bind_rows(rows)
}
