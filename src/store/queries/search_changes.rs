//! The log of messages whose postings may be stale. Writers append to it, and the indexer deletes
//! the rows that it has applied.

use crate::{
    model::{
        id::{MessageId, TenantId},
        search::{SortKey, decode_keys, encode_keys, to_sort_key},
    },
    store::{
        ReadConnection, WriteTransaction,
        codec::Row,
        error::{Result, StoreError},
        sql::{Sql, row, sql},
    },
};
use bytes::Bytes;
use std::collections::{BTreeMap, BTreeSet};

/// The stored messages whose events or attempts a transaction has added, changed or deleted. They
/// take one row per tenant.
#[derive(Default)]
pub struct ChangedMessages(BTreeMap<TenantId, BTreeSet<SortKey>>);

/// Rows of one tenant's log.
pub struct ChangeLog {
    pub row_ids: Vec<i64>,
    /// Of the changed messages: ascending and distinct.
    pub keys: Vec<SortKey>,
}

impl ChangedMessages {
    pub fn add_message(&mut self, tenant: TenantId, message: MessageId) {
        let keys = self.0.entry(tenant).or_default();
        keys.insert(to_sort_key(message.0));
    }
}

fn read_change(row: &Row) -> Result<(i64, Vec<SortKey>)> {
    let (id, bytes): (i64, Bytes) = (row.get_column("id")?, row.get_column("message_keys")?);
    let mut keys = Vec::new();
    decode_keys(SortKey::MAX, &bytes, &mut keys).ok_or_else(|| {
        StoreError::InvalidData(format!("row {id} of `search_changes` is malformed"))
    })?;
    Ok((id, keys))
}

impl ReadConnection {
    pub async fn read_change_log(
        &mut self,
        tenant: TenantId,
        max_row_count: usize,
    ) -> Result<ChangeLog> {
        let text = "SELECT id, message_keys FROM search_changes WHERE tenant_id = ? LIMIT ?";
        let rows = self
            .fetch_all(sql!(text, tenant, max_row_count), read_change)
            .await?;
        let (row_ids, keys): (_, Vec<_>) = rows.into_iter().unzip();
        let mut keys = keys.concat();
        keys.sort_unstable();
        keys.dedup();
        Ok(ChangeLog { row_ids, keys })
    }

    /// A message counts once for each row that has it.
    pub async fn list_tenants_with_changes(
        &mut self,
        min_message_count: usize,
    ) -> Result<Vec<TenantId>> {
        let text = "SELECT tenant_id FROM search_changes GROUP BY tenant_id \
            HAVING sum(message_count) >= ?";
        self.fetch_values(sql!(text, min_message_count), "tenant_id")
            .await
    }
}

impl WriteTransaction {
    /// Replaces the rows of `log` with one for its `keys`, if it has any.
    pub(super) async fn replace_changes(
        &mut self,
        tenant: TenantId,
        log: &ChangeLog,
    ) -> Result<()> {
        let statement = sql!(
            "DELETE FROM search_changes WHERE tenant_id = ? AND id IN ({rows})",
            tenant
        );
        self.execute_statement(statement.bind_list(log.row_ids.iter().copied()))
            .await?;
        if log.keys.is_empty() {
            return Ok(());
        }
        let keys = log.keys.iter().copied().collect();
        let remaining = ChangedMessages(BTreeMap::from([(tenant, keys)]));
        self.execute_statement(build_insert(&remaining)).await
    }
}

pub fn build_insert(changes: &ChangedMessages) -> Sql<'_> {
    let statement =
        sql!("INSERT INTO search_changes (tenant_id, id, message_count, message_keys) {rows}");
    statement.bind_rows(changes.0.iter().map(|(tenant, keys)| {
        let bytes = Bytes::from(encode_keys(SortKey::MAX, keys.iter().rev().copied()));
        row![*tenant, rand::random::<i64>(), keys.len(), bytes]
    }))
}
