//! Counts the events and attempts that were stored in format 1.

use super::{DeltaRow, build_insert};
use crate::{
    model::{
        id::{AttemptId, EndpointId, TenantId},
        statistics::{AttemptCell, QueueCounts, StatisticsChanges},
    },
    store::{ReadConnection, WriteTransaction, codec::Row, error::Result, sql::sql},
};

impl ReadConnection {
    pub async fn list_tenants_to_backfill(&mut self) -> Result<Vec<TenantId>> {
        let query = sql!("SELECT tenant_id FROM statistics_backfills ORDER BY tenant_id");
        self.fetch_values(query, "tenant_id").await
    }

    /// It reads every event that it counts.
    pub async fn count_queued_and_dead_events(
        &mut self,
        endpoints: &[EndpointId],
    ) -> Result<Vec<(EndpointId, QueueCounts)>> {
        let query = sql!(
            "WITH r (id) AS ({rows}) SELECT r.id AS id, \
             (SELECT count(*) FROM events WHERE endpoint_id = r.id AND state = 1) AS backlog, \
             (SELECT count(*) FROM events WHERE endpoint_id = r.id AND state = 5 AND kind <> 2) \
             AS dead_letters FROM r"
        );
        let read_row = |row: &Row| {
            let counts = QueueCounts {
                backlog: row.get_column("backlog")?,
                dead_letters: row.get_column("dead_letters")?,
            };
            Ok((row.get_column("id")?, counts))
        };
        self.fetch_all(query.bind_list(endpoints.iter().copied()), read_row)
            .await
    }

    /// The endpoint's first `limit` completed attempts after the id `after`.
    pub async fn list_attempt_cells(
        &mut self,
        endpoint: EndpointId,
        after: AttemptId,
        limit: usize,
    ) -> Result<Vec<(AttemptId, AttemptCell)>> {
        let text = "SELECT id, result, completed_at FROM attempts WHERE endpoint_id = ? AND id > ? \
            AND result IS NOT NULL AND completed_at IS NOT NULL ORDER BY id LIMIT ?";
        let read_row = |row: &Row| {
            let id: AttemptId = row.get_column("id")?;
            let completed_at = row.get_column("completed_at")?;
            let result = row.get_column("result")?;
            Ok((id, AttemptCell::new(id.get_time(), completed_at, result, 1)))
        };
        self.fetch_all(sql!(text, endpoint, after, limit), read_row)
            .await
    }
}

impl WriteTransaction {
    /// Creates the tenant's scope. Returns false if another node has done the backfill, for which
    /// it waits.
    pub async fn try_begin_backfill(&mut self, tenant: TenantId) -> Result<bool> {
        if self.connection.is_postgres() {
            self.connection
                .execute_script("SET LOCAL lock_timeout = 0")
                .await?;
        }
        let statement = sql!(
            "DELETE FROM statistics_backfills WHERE tenant_id = ?",
            tenant
        );
        let is_pending = self.connection.execute_statement(statement).await? > 0;
        if is_pending {
            self.insert_tenant_scope(tenant).await?;
        }
        Ok(is_pending)
    }

    pub async fn insert_backfill_deltas(&mut self, changes: StatisticsChanges) -> Result<()> {
        self.execute_statement(build_insert(&DeltaRow::from_changes(changes)))
            .await
    }
}
