//! The audit log.

use super::IdRange;
use crate::{
    model::{
        audit::{ActorId, AuditAction},
        id::{AuditEventId, TenantId},
        time::Time,
    },
    store::{
        ReadConnection, WriteTransaction,
        codec::Row,
        error::Result,
        sql::{Sql, sql},
    },
};
use bytes::Bytes;

pub struct AuditRow {
    pub id: AuditEventId,
    pub actor: ActorId,
    pub action: AuditAction,
    pub resource_id: String,
    pub is_admin_only: bool,
    pub encrypted_changes: Bytes,
}

pub struct AuditRowSize {
    pub id: AuditEventId,
    /// The length of `encrypted_changes`.
    pub byte_count: usize,
}

pub struct AuditFilter<'a> {
    pub tenant: TenantId,
    pub includes_admin_only: bool,
    pub resource_id: Option<&'a str>,
    pub actor: Option<ActorId>,
    pub action: Option<AuditAction>,
}

fn build_list_query<'a>(columns: &str, filter: &AuditFilter<'a>, range: IdRange) -> Sql<'a> {
    let text = format!(
        "SELECT {columns} FROM audit_events \
         WHERE tenant_id = ? AND id BETWEEN ? AND ? AND is_admin_only <= ?"
    );
    // With several filters, `|| ''` restricts the planner to the index of the most selective one.
    let action_condition = match filter.resource_id {
        Some(_) => "action || '' = ?",
        None => "action = ?",
    };
    let actor_condition = match (filter.resource_id, filter.action) {
        (None, None) => "key_id = ?",
        _ => "key_id || '' = ?",
    };
    sql!(
        text,
        filter.tenant,
        range.low,
        range.high,
        filter.includes_admin_only
    )
    .add_filter("resource_id = ?", filter.resource_id)
    .add_filter(action_condition, filter.action)
    .add_filter(actor_condition, filter.actor)
    .push_text("ORDER BY id DESC LIMIT ?")
    .bind_value(&range.limit)
}

fn read_audit_row(row: &Row) -> Result<AuditRow> {
    Ok(AuditRow {
        id: row.get_column("id")?,
        actor: row.get_column("key_id")?,
        action: row.get_column("action")?,
        resource_id: row.get_column("resource_id")?,
        is_admin_only: row.get_column("is_admin_only")?,
        encrypted_changes: row.get_column("changes")?,
    })
}

impl ReadConnection {
    /// The newest first.
    pub async fn list_audit_rows(
        &mut self,
        filter: &AuditFilter<'_>,
        range: IdRange,
    ) -> Result<Vec<AuditRow>> {
        self.fetch_all(build_list_query("*", filter, range), read_audit_row)
            .await
    }

    /// The sizes of the rows that [`Self::list_audit_rows`] would return.
    pub async fn list_audit_row_sizes(
        &mut self,
        filter: &AuditFilter<'_>,
        range: IdRange,
    ) -> Result<Vec<AuditRowSize>> {
        let columns = "id, CAST(length(changes) AS BIGINT) AS byte_count";
        let read_size = |row: &Row| {
            Ok(AuditRowSize {
                id: row.get_column("id")?,
                byte_count: row.get_column("byte_count")?,
            })
        };
        self.fetch_all(build_list_query(columns, filter, range), read_size)
            .await
    }
}

impl WriteTransaction {
    pub async fn insert_audit_row(&mut self, tenant: TenantId, row: &AuditRow) -> Result<()> {
        let text = "INSERT INTO audit_events (id, tenant_id, key_id, action, resource_id, \
            is_admin_only, changes) VALUES (?, ?, ?, ?, ?, ?, ?)";
        self.execute_statement(sql!(
            text,
            row.id,
            tenant,
            row.actor,
            row.action,
            row.resource_id,
            row.is_admin_only,
            &row.encrypted_changes[..]
        ))
        .await
    }

    /// Deletes up to `limit` rows that are older than `cutoff`. Returns whether more may be left.
    pub async fn delete_old_audit_rows(&mut self, cutoff: Time, limit: usize) -> Result<bool> {
        let text = "DELETE FROM audit_events WHERE id IN \
            (SELECT id FROM audit_events WHERE id < ? ORDER BY id LIMIT ?)";
        let statement = sql!(text, AuditEventId::first_at(cutoff), limit);
        Ok(self.execute_erasure(statement).await? >= limit as u64)
    }

    /// Deletes up to `limit` rows of `tenant`. Returns whether more may be left.
    pub async fn delete_tenant_audit_rows(
        &mut self,
        tenant: TenantId,
        limit: usize,
    ) -> Result<bool> {
        let text = "DELETE FROM audit_events WHERE id IN \
            (SELECT id FROM audit_events WHERE tenant_id = ? ORDER BY id LIMIT ?)";
        Ok(self.execute_erasure(sql!(text, tenant, limit)).await? >= limit as u64)
    }
}
