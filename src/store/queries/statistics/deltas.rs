//! Each tenant's log of changes.
//!
//! A row's `sequence` is that of the tenant's last row plus its own weight, so a range of sequence
//! numbers bounds the work of folding it. The last row is never deleted. Every query starts at the
//! tenant's cursor or at its last row, and so passes no dead rows.

use super::encoding::put_change;
use crate::{
    model::{
        id::TenantId,
        statistics::{Delta, ScopeId, StatisticsChanges},
    },
    store::{
        PendingRows, ReadConnection, TenantItem, WriteTransaction,
        codec::Row,
        error::Result,
        sql::{Sql, row, sql},
    },
};
use std::ops::Range;

/// A larger change is split into several rows, which can be folded separately.
const MAX_ROW_WEIGHT: usize = 512;

pub struct DeltaRow {
    tenant: TenantId,
    /// The number of its endpoints and attempt cells.
    weight: usize,
    /// The weight of the tenant's earlier rows in the same statement.
    preceding_weight: usize,
    content: Vec<u8>,
}

impl DeltaRow {
    pub fn from_changes(changes: StatisticsChanges) -> Vec<Self> {
        let mut rows: Vec<Self> = Vec::new();
        for (tenant, endpoint, change) in changes.into_changes() {
            let previous = rows.pop_if(|row| row.tenant == tenant);
            let mut row = previous.unwrap_or_else(|| Self::new(tenant, 0));
            if row.weight >= MAX_ROW_WEIGHT {
                let next = Self::new(tenant, row.preceding_weight + row.weight);
                rows.push(std::mem::replace(&mut row, next));
            }
            put_change(&mut row.content, endpoint, &change);
            row.weight += 1 + change.attempts.cells.len();
            rows.push(row);
        }
        rows
    }

    fn new(tenant: TenantId, preceding_weight: usize) -> Self {
        Self {
            tenant,
            weight: 0,
            preceding_weight,
            content: Vec::new(),
        }
    }
}

/// The caller holds the tenants' locks, so sequence order is commit order.
pub fn build_insert(rows: &[DeltaRow]) -> Sql<'_> {
    let statement = sql!(
        "INSERT INTO statistics_deltas (tenant_id, sequence, content) \
         WITH r (tenant_id, weight, content) AS ({rows}) \
         SELECT r.tenant_id, r.weight + coalesce((SELECT sequence FROM statistics_deltas \
         WHERE tenant_id = r.tenant_id ORDER BY sequence DESC LIMIT 1), 0), r.content FROM r"
    );
    statement.bind_rows(rows.iter().map(|delta| {
        let weight = delta.preceding_weight + delta.weight;
        row![delta.tenant, weight, &delta.content[..]]
    }))
}

fn read_delta(row: &Row) -> Result<Delta> {
    Ok(Delta {
        sequence: row.get_column("sequence")?,
        changes: row.get_column("content")?,
    })
}

impl ReadConnection {
    /// The oldest first.
    pub async fn list_unfolded_deltas(&mut self, tenant: TenantId) -> Result<Vec<Delta>> {
        let text = "SELECT sequence, content FROM statistics_deltas WHERE tenant_id = ? \
            AND sequence > (SELECT folded_through FROM statistics_scopes \
            WHERE tenant_id = ? AND scope = ?) ORDER BY sequence";
        self.fetch_all(sql!(text, tenant, tenant, ScopeId::TENANT.0), read_delta)
            .await
    }

    /// The first delta after the sequence number `after`, and up to `max_weight` of later ones.
    pub async fn list_deltas_after(
        &mut self,
        tenant: TenantId,
        after: i64,
        max_weight: i64,
    ) -> Result<Vec<Delta>> {
        let text = "SELECT sequence, content FROM statistics_deltas \
            WHERE tenant_id = ? AND sequence > ? AND sequence <= ? + (SELECT sequence \
            FROM statistics_deltas WHERE tenant_id = ? AND sequence > ? ORDER BY sequence LIMIT 1) \
            ORDER BY sequence";
        let query = sql!(text, tenant, after, max_weight, tenant, after);
        self.fetch_all(query, read_delta).await
    }

    pub async fn get_last_delta_sequence(&mut self, tenant: TenantId) -> Result<Option<i64>> {
        let text = "SELECT sequence FROM statistics_deltas WHERE tenant_id = ? \
            ORDER BY sequence DESC LIMIT 1";
        self.fetch_optional_value(sql!(text, tenant), "sequence")
            .await
    }

    pub async fn list_tenants_with_unfolded_deltas(&mut self) -> Result<Vec<TenantId>> {
        let text = "SELECT id FROM tenants t WHERE slug IS NOT NULL \
            AND (SELECT sequence FROM statistics_deltas WHERE tenant_id = t.id \
            ORDER BY sequence DESC LIMIT 1) \
            > (SELECT folded_through FROM statistics_scopes WHERE tenant_id = t.id AND scope = ?)";
        self.fetch_values(sql!(text, ScopeId::TENANT.0), "id").await
    }
}

impl WriteTransaction {
    /// The deltas for `rows`, and for the changes since the last call.
    pub(in crate::store) fn take_deltas(&mut self, rows: &PendingRows) -> Vec<DeltaRow> {
        let mut changes = std::mem::take(&mut self.statistics);
        for event in &rows.events {
            changes.record_event_insert(event);
        }
        for event in &rows.changed_events {
            changes.record_event_update(event);
        }
        for attempt in &rows.attempts {
            changes.record_attempt(attempt);
        }
        let deltas = DeltaRow::from_changes(changes);
        let weights = deltas.iter().map(|delta| TenantItem {
            tenant: delta.tenant,
            item: delta.weight,
        });
        self.delta_weights.extend(weights);
        deltas
    }

    pub async fn delete_deltas(&mut self, tenant: TenantId, sequences: Range<i64>) -> Result<()> {
        let text =
            "DELETE FROM statistics_deltas WHERE tenant_id = ? AND sequence >= ? AND sequence < ?";
        self.execute_statement(sql!(text, tenant, sequences.start, sequences.end))
            .await
    }
}
