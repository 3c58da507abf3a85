//! The folded counts. The tenant's own scope holds its cursor, and is the lock of its folds.

use crate::{
    model::{
        id::{EndpointId, TenantId},
        statistics::{QueueCounts, Scope, ScopeId, ScopeKind},
    },
    store::{
        ReadConnection, TenantItem, WriteTransaction,
        codec::{FromColumn, Row},
        error::Result,
        sql::{row, sql},
    },
};
use std::collections::HashMap;

/// The scopes that are read with these columns have no `attempts`.
const QUEUE_COLUMNS: &str =
    "scope, kind, consumer, folded_through, backlog, dead_letters, NULL AS attempts";

impl FromColumn for ScopeKind {
    type Stored = i64;

    fn from_column(discriminant: i64) -> Option<Self> {
        Self::from_repr(discriminant)
    }
}

pub fn read_scope(row: &Row) -> Result<Scope> {
    Ok(Scope {
        id: ScopeId(row.get_column("scope")?),
        kind: row.get_column("kind")?,
        consumer: row.get_column::<Option<u128>>("consumer")?.map(ScopeId),
        folded_through: row.get_column("folded_through")?,
        queue: QueueCounts {
            backlog: row.get_column("backlog")?,
            dead_letters: row.get_column("dead_letters")?,
        },
        attempts: row.get_column("attempts")?,
    })
}

impl ReadConnection {
    /// A query for `columns` of the scopes whose keys are its `{rows}`, in their order. Without
    /// `LATERAL`, PostgreSQL scans all of a tenant's scopes while it believes them to be few.
    fn build_scope_lookup(&self, columns: &str, lock: &str) -> String {
        let condition = "WHERE tenant_id = r.tenant AND scope = r.id";
        let join = if self.connection.is_postgres() {
            format!("LATERAL (SELECT * FROM statistics_scopes {condition} LIMIT 1 {lock}) s")
        } else {
            format!("statistics_scopes s {condition}")
        };
        format!("WITH r (tenant, id) AS ({{rows}}) SELECT {columns} FROM r CROSS JOIN {join}")
    }

    async fn select_scopes(
        &mut self,
        columns: &str,
        tenant: TenantId,
        ids: &[ScopeId],
    ) -> Result<Vec<Scope>> {
        let keys = ids.iter().map(|id| row![tenant, id.0]);
        let query = sql!(self.build_scope_lookup(columns, "")).bind_rows(keys);
        self.fetch_all(query, read_scope).await
    }

    pub async fn get_scopes(&mut self, tenant: TenantId, ids: &[ScopeId]) -> Result<Vec<Scope>> {
        self.select_scopes("s.*", tenant, ids).await
    }

    /// Without their `attempts`.
    pub async fn get_queue_scopes(
        &mut self,
        tenant: TenantId,
        ids: &[ScopeId],
    ) -> Result<Vec<Scope>> {
        self.select_scopes(QUEUE_COLUMNS, tenant, ids).await
    }

    /// The endpoints of `aggregate` with the most queued events and dead letters, without their
    /// `attempts`. Those that have neither are left out.
    pub async fn list_largest_queue_scopes(
        &mut self,
        tenant: TenantId,
        aggregate: ScopeId,
        limit: Option<usize>,
    ) -> Result<Vec<Scope>> {
        let query = sql!(format!(
            "SELECT {QUEUE_COLUMNS} FROM statistics_scopes \
             WHERE kind = 1 AND backlog + dead_letters > 0"
        ));
        let query = if aggregate == ScopeId::TENANT {
            query.add_filter("tenant_id = ?", Some(tenant))
        } else {
            query.add_filter("consumer = ?", Some(aggregate.0))
        };
        let query = query
            .push_text("ORDER BY backlog + dead_letters DESC, scope DESC LIMIT ?")
            .bind_value(&limit.map_or(i64::MAX, |limit| limit as i64));
        self.fetch_all(query, read_scope).await
    }
}

impl WriteTransaction {
    pub async fn save_scopes(&mut self, scopes: &[TenantItem<Scope>]) -> Result<()> {
        let statement = sql!(
            "INSERT INTO statistics_scopes (tenant_id, scope, kind, consumer, folded_through, \
             backlog, dead_letters, attempts) {rows} ON CONFLICT (tenant_id, scope) \
             DO UPDATE SET kind = excluded.kind, folded_through = excluded.folded_through, \
             backlog = excluded.backlog, dead_letters = excluded.dead_letters, \
             attempts = excluded.attempts"
        );
        let rows = scopes.iter().map(|TenantItem { tenant, item }| {
            row![
                *tenant,
                item.id.0,
                item.kind as i64,
                item.consumer.map(|consumer| consumer.0),
                item.folded_through,
                item.queue.backlog,
                item.queue.dead_letters,
                item.attempts
            ]
        });
        self.execute_statement(statement.bind_rows(rows)).await
    }

    pub(in crate::store) async fn insert_tenant_scope(&mut self, tenant: TenantId) -> Result<()> {
        let item = Scope::new(ScopeId::TENANT, ScopeKind::Aggregate);
        self.save_scopes(&[TenantItem { tenant, item }]).await
    }

    /// Records each new endpoint's consumer, which a delta does not name.
    pub async fn insert_endpoint_scopes(
        &mut self,
        tenant: TenantId,
        endpoints: &[(EndpointId, Option<String>)],
    ) -> Result<()> {
        let scopes = endpoints.iter().map(|(id, consumer)| {
            let item = Scope {
                consumer: consumer
                    .as_ref()
                    .map(|consumer| ScopeId::from_consumer(tenant, consumer)),
                ..Scope::new((*id).into(), ScopeKind::Endpoint)
            };
            TenantItem { tenant, item }
        });
        self.save_scopes(&Vec::from_iter(scopes)).await
    }

    /// Locks the tenants' own scopes, and returns their `folded_through`. `tenants` is sorted, so
    /// that two nodes cannot deadlock.
    pub async fn lock_fold_cursors(
        &mut self,
        tenants: &[TenantId],
    ) -> Result<HashMap<TenantId, i64>> {
        let text = self.build_scope_lookup("tenant_id, folded_through", "{lock}");
        let keys = tenants.iter().map(|id| row![*id, ScopeId::TENANT.0]);
        let read_row = |row: &Row| {
            Ok((
                row.get_column("tenant_id")?,
                row.get_column("folded_through")?,
            ))
        };
        let cursors = self.fetch_all(sql!(text).bind_rows(keys), read_row).await?;
        Ok(cursors.into_iter().collect())
    }
}
