//! Overwrites messages, and stores the progress of erasures by subject.

use super::message_codec::encrypt_details;
use crate::{
    crypto::{CompressedBytes, ValueLocation},
    model::{
        chain::Block,
        erasure::{Erasure, ErasureCounts},
        id::{ErasureId, MessageId, TenantId},
        message::Message,
        time::Time,
    },
    store::{
        ReadConnection, WriteTransaction,
        codec::Row,
        error::Result,
        sql::{row, sql},
    },
};
use bytes::Bytes;

fn read_erasure(row: &Row) -> Result<Erasure> {
    Ok(Erasure {
        id: row.get_column("id")?,
        scope: row.get_column("scope")?,
        subject: row.get_column("subject_hash")?,
        cursor: row.get_column("last_message_id")?,
        counts: ErasureCounts {
            messages_erased: row.get_column("messages_erased")?,
            payloads_erased: row.get_column("payloads_erased")?,
            messages_unreadable: row.get_column("messages_unreadable")?,
        },
        finished_at: row.get_column("finished_at")?,
    })
}

impl ReadConnection {
    pub async fn get_erasure(
        &mut self,
        tenant: TenantId,
        id: ErasureId,
    ) -> Result<Option<Erasure>> {
        let text = "SELECT * FROM erasures WHERE tenant_id = ? AND id = ?";
        self.fetch_optional(sql!(text, tenant, id), read_erasure)
            .await
    }

    pub async fn get_oldest_running_erasure(
        &mut self,
        tenant: TenantId,
    ) -> Result<Option<Erasure>> {
        let text = "SELECT * FROM erasures WHERE tenant_id = ? AND finished_at IS NULL \
            ORDER BY id LIMIT 1";
        self.fetch_optional(sql!(text, tenant), read_erasure).await
    }

    /// The tenants that have a running erasure, or messages whose subjects are not indexed.
    pub async fn list_tenants_with_erasure_work(&mut self) -> Result<Vec<TenantId>> {
        // A scalar subquery and not `EXISTS`, which could be planned as a join.
        let text = "SELECT tenant_id FROM erasures WHERE finished_at IS NULL \
            UNION SELECT tenant_id FROM subject_indexes i WHERE last_message_id < \
            (SELECT id FROM messages m WHERE m.tenant_id = i.tenant_id ORDER BY id DESC LIMIT 1)";
        self.fetch_values(sql!(text), "tenant_id").await
    }

    /// The messages of `blocks` whose lifecycle is `Retracted`. `blocks` must be distinct.
    pub async fn list_block_retraction_ids(
        &mut self,
        tenant: TenantId,
        blocks: &[&Block],
    ) -> Result<Vec<MessageId>> {
        // Only a block that a reorganisation has named has a row in `blocks`.
        let query = sql!(
            "WITH r (tenant_id, chain_id, hash) AS ({rows}) \
             SELECT m.id FROM r CROSS JOIN blocks b CROSS JOIN messages m \
             WHERE b.hash = r.hash AND b.tenant_id = r.tenant_id AND b.chain_id = r.chain_id \
             AND m.block_hash = b.hash AND m.tenant_id + 0 = b.tenant_id \
             AND m.chain_id + 0 = b.chain_id AND m.lifecycle = 2"
        );
        let rows = blocks
            .iter()
            .map(|block| row![tenant, block.chain, &*block.hash]);
        self.fetch_values(query.bind_rows(rows), "id").await
    }
}

impl WriteTransaction {
    /// Replaces each message's details and payload, and deletes its bodies and snippets.
    pub async fn overwrite_messages(
        &mut self,
        tenant: TenantId,
        messages: &[(&Message, &CompressedBytes)],
    ) -> Result<()> {
        let key = self.get_data_key(tenant).await?;
        let update = sql!(
            "WITH r (tenant_id, id, size, details, payload) AS ({rows}) UPDATE messages \
             SET clear_details = '', clear_payload = ?, size = r.size, details = r.details, \
             payload = r.payload FROM r \
             WHERE messages.tenant_id = r.tenant_id AND messages.id = r.id",
            Bytes::new()
        );
        let rows = messages.iter().map(|(message, payload)| {
            let ciphertext = key.encrypt_value(ValueLocation::Payload(message.id), payload);
            row![tenant, message.id, payload.byte_count; encrypt_details(&key, message), ciphertext]
        });
        let update = update.bind_rows(rows);
        self.execute_erasure(update).await?;
        for text in [
            "DELETE FROM bodies WHERE message_id IN ({rows})",
            "UPDATE attempts SET snippet = NULL, clear_snippet = NULL \
             WHERE event_id IN (SELECT id FROM events WHERE message_id IN ({rows}))",
        ] {
            let statement = sql!(text).bind_list(messages.iter().map(|(message, _)| message.id));
            self.execute_erasure(statement).await?;
        }
        Ok(())
    }

    pub async fn save_erasure(&mut self, tenant: TenantId, erasure: &Erasure) -> Result<()> {
        let statement = sql!(
            "INSERT INTO erasures (tenant_id, id, scope, subject_hash, last_message_id, \
             messages_erased, payloads_erased, messages_unreadable, finished_at) \
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (tenant_id, id) DO UPDATE SET \
             subject_hash = excluded.subject_hash, last_message_id = excluded.last_message_id, \
             messages_erased = excluded.messages_erased, \
             payloads_erased = excluded.payloads_erased, \
             messages_unreadable = excluded.messages_unreadable, \
             finished_at = excluded.finished_at",
            tenant,
            erasure.id,
            erasure.scope,
            erasure.subject,
            erasure.cursor,
            erasure.counts.messages_erased,
            erasure.counts.payloads_erased,
            erasure.counts.messages_unreadable,
            erasure.finished_at,
        );
        self.execute_erasure(statement).await?;
        Ok(())
    }

    /// Deletes a few of the finished erasures that were requested before `cutoff`.
    pub async fn delete_old_erasures(&mut self, tenant: TenantId, cutoff: Time) -> Result<()> {
        let text = "DELETE FROM erasures WHERE tenant_id = ? AND id IN (SELECT id FROM erasures \
            WHERE tenant_id = ? AND id < ? AND finished_at IS NOT NULL LIMIT 100)";
        self.execute_statement(sql!(text, tenant, tenant, ErasureId::first_at(cutoff)))
            .await
    }

    /// Deletes up to `limit` erasures of a deleted tenant. Returns whether more may be left.
    pub async fn delete_tenant_erasures(&mut self, tenant: TenantId, limit: usize) -> Result<bool> {
        let text = "DELETE FROM erasures WHERE tenant_id = ? \
            AND id IN (SELECT id FROM erasures WHERE tenant_id = ? LIMIT ?)";
        let deleted_count = self
            .execute_erasure(sql!(text, tenant, tenant, limit))
            .await?;
        Ok(deleted_count >= limit as u64)
    }
}
