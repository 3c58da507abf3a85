//! The index from subjects to messages.
//!
//! Every write to a tenant's rows in `message_subjects` first locks its row in `subject_indexes`.
//! The indexer takes only that lock, so it cannot index a payload that is being erased or deleted.

use super::{MessageLookup, StoredMessage, message_codec::PAYLOAD_BYTES};
use crate::{
    model::{
        counters::ConfigVersion,
        id::{MessageId, TenantId},
        subject::SubjectHash,
    },
    store::{
        ReadConnection, WriteTransaction,
        codec::Row,
        error::{Result, StoreError},
        sql::{row, sql},
    },
};
use std::collections::BTreeMap;

/// The progress of one tenant's index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SubjectIndex {
    /// The tenant's version at which its subject paths last changed.
    pub config_version: ConfigVersion,
    /// Every message up to this one is indexed under those paths.
    pub cursor: MessageId,
}

/// The columns of a message that are readable even if its contents are damaged.
pub struct MessageSummary {
    pub id: MessageId,
    pub event_type: String,
    pub payload_bytes: usize,
}

/// All index rows of one message.
pub struct MessageSubjects {
    pub message: MessageId,
    pub hashes: Vec<SubjectHash>,
}

/// An error is that of a row which cannot be decoded. A deleted message has no entry.
pub type MessageResults = BTreeMap<MessageId, Result<StoredMessage, StoreError>>;

fn read_summary(row: &Row) -> Result<MessageSummary> {
    Ok(MessageSummary {
        id: row.get_column("id")?,
        event_type: row.get_column("type")?,
        payload_bytes: row.get_column("payload_bytes")?,
    })
}

fn read_index(row: &Row) -> Result<SubjectIndex> {
    Ok(SubjectIndex {
        config_version: row.get_column("config_version")?,
        cursor: row.get_column("last_message_id")?,
    })
}

impl ReadConnection {
    pub async fn get_subject_index(&mut self, tenant: TenantId) -> Result<Option<SubjectIndex>> {
        let query = sql!("SELECT * FROM subject_indexes WHERE tenant_id = ?", tenant);
        self.fetch_optional(query, read_index).await
    }

    /// The oldest first.
    pub async fn list_message_summaries(
        &mut self,
        tenant: TenantId,
        after: MessageId,
        limit: usize,
    ) -> Result<Vec<MessageSummary>> {
        let text = format!(
            "SELECT id, type, {PAYLOAD_BYTES} AS payload_bytes FROM messages m \
             WHERE tenant_id = ? AND id > ? ORDER BY id LIMIT ?"
        );
        self.fetch_all(sql!(text, tenant, after, limit), read_summary)
            .await
    }

    /// The messages that are indexed under `hash`, the oldest first.
    pub async fn list_subject_message_ids(
        &mut self,
        hash: SubjectHash,
        after: MessageId,
        through: MessageId,
        limit: usize,
    ) -> Result<Vec<MessageId>> {
        let text = "SELECT message_id FROM message_subjects WHERE subject_hash = ? \
            AND message_id > ? AND message_id <= ? ORDER BY message_id LIMIT ?";
        self.fetch_values(sql!(text, hash, after, through, limit), "message_id")
            .await
    }

    /// In no particular order.
    pub async fn get_message_summaries(
        &mut self,
        tenant: TenantId,
        ids: &[MessageId],
    ) -> Result<Vec<MessageSummary>> {
        let text = format!(
            "WITH r (tenant_id, id) AS ({{rows}}) \
             SELECT m.id, m.type, {PAYLOAD_BYTES} AS payload_bytes FROM r \
             CROSS JOIN messages m WHERE m.tenant_id = r.tenant_id AND m.id = r.id"
        );
        let rows = ids.iter().map(|id| row![tenant, *id]);
        self.fetch_all(sql!(text).bind_rows(rows), read_summary)
            .await
    }

    /// Like [`Self::look_up_messages`], but a damaged row fails only its own result.
    pub async fn get_message_results(
        &mut self,
        tenant: TenantId,
        ids: &[MessageId],
        includes_payload: bool,
    ) -> Result<MessageResults> {
        let lookups = Vec::from_iter(ids.iter().map(|&id| MessageLookup {
            tenant,
            id,
            includes_payload,
        }));
        let results = self.look_up_each_message(&lookups).await?;
        Ok(results.into_iter().collect())
    }
}

impl WriteTransaction {
    /// Returns `None` if the tenant has no index, and so no rows in `message_subjects`.
    pub async fn lock_subject_index(&mut self, tenant: TenantId) -> Result<Option<SubjectIndex>> {
        let text = "SELECT * FROM subject_indexes WHERE tenant_id = ? {lock}";
        self.fetch_optional(sql!(text, tenant), read_index).await
    }

    /// Creating a tenant's index requires the tenant's lock.
    pub async fn save_subject_index(
        &mut self,
        tenant: TenantId,
        index: SubjectIndex,
    ) -> Result<()> {
        let text = "INSERT INTO subject_indexes (tenant_id, config_version, last_message_id) \
            VALUES (?, ?, ?) ON CONFLICT (tenant_id) DO UPDATE SET \
            config_version = excluded.config_version, last_message_id = excluded.last_message_id";
        self.execute_statement(sql!(text, tenant, index.config_version, index.cursor))
            .await
    }

    /// Makes the indexer start again from the tenant's oldest message.
    pub async fn restart_subject_index(
        &mut self,
        tenant: TenantId,
        config_version: ConfigVersion,
    ) -> Result<()> {
        let index = SubjectIndex {
            config_version,
            cursor: MessageId::MIN,
        };
        self.save_subject_index(tenant, index).await
    }

    /// The tenant must have no rows in `message_subjects`.
    pub async fn delete_subject_index(&mut self, tenant: TenantId) -> Result<()> {
        let statement = sql!("DELETE FROM subject_indexes WHERE tenant_id = ?", tenant);
        self.execute_statement(statement).await
    }

    /// Deletes the index rows of `deleted_ids`, and then inserts `inserted`. The transaction must
    /// hold the lock of [`Self::lock_subject_index`].
    pub async fn replace_message_subjects(
        &mut self,
        deleted_ids: &[MessageId],
        inserted: &[MessageSubjects],
    ) -> Result<()> {
        let delete = sql!("DELETE FROM message_subjects WHERE message_id IN ({rows})");
        self.execute_erasure(delete.bind_list(deleted_ids.iter().copied()))
            .await?;
        let rows = inserted.iter().flat_map(|subjects| {
            let hashes = subjects.hashes.iter();
            hashes.map(|hash| row![*hash, subjects.message])
        });
        let insert = sql!("INSERT INTO message_subjects (subject_hash, message_id) {rows}");
        self.execute_statement(insert.bind_rows(rows)).await
    }

    /// Locks the tenant's index if it has one, and does what [`Self::replace_message_subjects`]
    /// does.
    pub async fn update_subject_index(
        &mut self,
        tenant: TenantId,
        deleted_ids: &[MessageId],
        inserted: &[MessageSubjects],
    ) -> Result<()> {
        if !deleted_ids.is_empty() && self.lock_subject_index(tenant).await?.is_some() {
            self.replace_message_subjects(deleted_ids, inserted).await?;
        }
        Ok(())
    }
}
