//! The tables behind `model::statistics`. In `statistics_scopes`, `kind` 1 is `Endpoint`.

mod backfill;
mod deltas;
mod encoding;
mod pages;
mod scopes;

pub use deltas::{DeltaRow, build_insert};

use crate::{
    model::{
        id::{EventId, TenantId},
        statistics::{QueueCounts, ScopeId},
    },
    store::{WriteTransaction, error::Result, sql::sql},
};

impl WriteTransaction {
    /// Deletes the rows in `events`, and subtracts them from their endpoints' counts.
    pub(in crate::store) async fn delete_and_count_events(
        &mut self,
        ids: &[EventId],
    ) -> Result<()> {
        let statement = sql!(
            "DELETE FROM events WHERE id IN ({rows}) RETURNING tenant_id, endpoint_id, kind, state"
        );
        let statement = statement.bind_list(ids.iter().copied());
        for row in self.connection.fetch_rows(statement).await? {
            self.connection.mark_erasure();
            self.statistics.record_queue_change(
                row.get_column("tenant_id")?,
                row.get_column("endpoint_id")?,
                QueueCounts::from_event(row.get_column("kind")?, row.get_column("state")?),
                QueueCounts::default(),
            );
        }
        Ok(())
    }

    /// Deletes about `limit` rows of each table, and returns whether more may be left.
    pub async fn delete_tenant_statistics(
        &mut self,
        tenant: TenantId,
        limit: usize,
    ) -> Result<bool> {
        self.statistics.discard_tenant(tenant);
        // This waits for a fold that is being written, and prevents any later one.
        let text = "DELETE FROM statistics_scopes WHERE tenant_id = ? AND scope = ?";
        self.execute_statement(sql!(text, tenant, ScopeId::TENANT.0))
            .await?;
        let mut has_more = false;
        for (table, key) in [
            ("statistics_deltas", "sequence"),
            ("statistics_scopes", "scope"),
            ("statistics_pages", "scope"),
        ] {
            let text = format!(
                "DELETE FROM {table} WHERE tenant_id = ? \
                 AND {key} IN (SELECT {key} FROM {table} WHERE tenant_id = ? LIMIT ?)"
            );
            let statement = sql!(text, tenant, tenant, limit);
            has_more |= self.execute_erasure(statement).await? >= limit as u64;
        }
        Ok(has_more)
    }
}
