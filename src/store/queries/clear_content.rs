//! Encrypts the content that format 1 stored in the clear, a page at a time.

use super::message_codec::encrypt_details_text;
use crate::{
    crypto::{CompressedBytes, DataKey, ValueLocation},
    model::{
        id::{EventId, MessageId, TenantId},
        message::BodySlot,
    },
    store::{
        ReadConnection, WriteTransaction,
        codec::Row,
        error::Result,
        sql::{row, sql},
    },
};
use bytes::Bytes;

/// A page ends with the value that reaches this size.
const MAX_PAGE_BYTES: usize = 4 << 20;

/// The first of `sized_keys` whose values fit in a page.
fn select_page<K>(sized_keys: Vec<(K, usize)>) -> Vec<K> {
    let mut page = Vec::new();
    let mut page_bytes = 0;
    for (key, byte_count) in sized_keys {
        page.push(key);
        page_bytes += byte_count;
        if page_bytes >= MAX_PAGE_BYTES {
            break;
        }
    }
    page
}

impl ReadConnection {
    pub async fn list_tenants_with_clear_content(&mut self) -> Result<Vec<TenantId>> {
        let query = sql!("SELECT id FROM tenants WHERE last_clear_message IS NOT NULL");
        self.fetch_values(query, "id").await
    }
}

impl WriteTransaction {
    /// Encrypts up to `limit` snippets, and returns how many. It needs no tenant's lock.
    pub async fn encrypt_clear_snippets(&mut self, limit: usize) -> Result<usize> {
        let text = "SELECT (SELECT tenant_id FROM endpoints p WHERE p.id = a.endpoint_id) \
            AS tenant_id, event_id, id, clear_snippet FROM attempts a \
            WHERE clear_snippet IS NOT NULL ORDER BY snippet_expires_at LIMIT ?";
        let encrypt_row = |row: &Row, key: &DataKey| {
            let id = row.get_column("id")?;
            let snippet = row.get_column("clear_snippet")?;
            let ciphertext = key.encrypt_text(ValueLocation::Snippet(id), snippet);
            Ok(row![row.get_column::<EventId>("event_id")?, id; ciphertext])
        };
        let rows = self.fetch_decrypted(sql!(text, limit), encrypt_row).await?;
        let snippet_count = rows.len();
        // The `CASE` leaves out a snippet that was erased or replaced meanwhile.
        let update = sql!(
            "WITH r (event_id, id, snippet) AS ({rows}) UPDATE attempts SET clear_snippet = NULL, \
             snippet = CASE WHEN clear_snippet IS NULL THEN attempts.snippet ELSE r.snippet END \
             FROM r WHERE attempts.event_id = r.event_id AND attempts.id = r.id"
        );
        self.execute_erasure(update.bind_rows(rows)).await?;
        Ok(snippet_count)
    }

    /// Encrypts up to `limit` of the tenant's messages with their bodies, the newest first, under
    /// its lock. Returns how many messages it completed, or `None` if none is left.
    pub async fn encrypt_clear_messages(
        &mut self,
        tenant: TenantId,
        limit: usize,
    ) -> Result<Option<usize>> {
        let text = "SELECT id, CAST(length(clear_payload) AS BIGINT) AS byte_count FROM messages \
            WHERE tenant_id = ? AND id <= (SELECT last_clear_message FROM tenants WHERE id = ?) \
            ORDER BY id DESC LIMIT ?";
        let read_row = |row: &Row| Ok((row.get_column("id")?, row.get_column("byte_count")?));
        let sized_ids = self
            .fetch_all(sql!(text, tenant, tenant, limit), read_row)
            .await?;
        let ids: Vec<MessageId> = select_page(sized_ids);
        if !self.encrypt_clear_bodies(tenant, &ids).await? {
            return Ok(Some(0));
        }
        self.encrypt_clear_payloads(tenant, &ids).await?;
        let next_id = ids.last().map(|id| MessageId(id.0 - 1));
        let update = "UPDATE tenants SET last_clear_message = ? WHERE id = ?";
        self.execute_statement(sql!(update, next_id, tenant))
            .await?;
        Ok(next_id.map(|_| ids.len()))
    }

    /// Returns whether all bodies of `messages` are now encrypted.
    async fn encrypt_clear_bodies(
        &mut self,
        tenant: TenantId,
        messages: &[MessageId],
    ) -> Result<bool> {
        let query = sql!(
            "SELECT message_id, slot, CAST(length(clear_content) AS BIGINT) AS byte_count \
             FROM bodies WHERE message_id IN ({rows}) AND size IS NULL"
        );
        let read_row = |row: &Row| {
            let key = (row.get_column("message_id")?, row.get_column("slot")?);
            Ok((key, row.get_column("byte_count")?))
        };
        let sized_keys = self
            .fetch_all(query.bind_list(messages.iter().copied()), read_row)
            .await?;
        let body_count = sized_keys.len();
        let page: Vec<(MessageId, BodySlot)> = select_page(sized_keys);

        let key = self.get_data_key(tenant).await?;
        let query = sql!(
            "WITH r (id, slot) AS ({rows}) SELECT b.* FROM r CROSS JOIN bodies b \
             WHERE b.message_id = r.id AND b.slot = r.slot"
        );
        let encrypt_row = |row: &Row| {
            let message = row.get_column("message_id")?;
            let slot = row.get_column("slot")?;
            let content = CompressedBytes::new(row.get_column::<Bytes>("clear_content")?);
            let ciphertext = key.encrypt_value(ValueLocation::Body(message, slot), &content);
            Ok(row![message, slot, content.byte_count; ciphertext])
        };
        let query = query.bind_rows(page.iter().map(|(message, slot)| row![*message, *slot]));
        let rows = self.fetch_all(query, encrypt_row).await?;
        let update = sql!(
            "WITH r (id, slot, size, content) AS ({rows}) \
             UPDATE bodies SET clear_content = ?, size = r.size, content = r.content FROM r \
             WHERE bodies.message_id = r.id AND bodies.slot = r.slot",
            Bytes::new()
        );
        self.execute_erasure(update.bind_rows(rows)).await?;
        Ok(page.len() == body_count)
    }

    async fn encrypt_clear_payloads(&mut self, tenant: TenantId, ids: &[MessageId]) -> Result<()> {
        let key = self.get_data_key(tenant).await?;
        let query = sql!(
            "WITH r (tenant_id, id) AS ({rows}) \
             SELECT m.id, m.clear_details, m.details, m.clear_payload FROM r CROSS JOIN messages m \
             WHERE m.tenant_id = r.tenant_id AND m.id = r.id AND m.size IS NULL"
        );
        let encrypt_row = |row: &Row| {
            let id = row.get_column("id")?;
            // Details that were updated since the migration are encrypted already.
            let details = match row.get_column::<String>("clear_details")? {
                text if text.is_empty() => {
                    row.get_column::<Option<Bytes>>("details")?.map(Vec::from)
                }
                text => encrypt_details_text(&key, id, text),
            };
            let payload = CompressedBytes::new(row.get_column::<Bytes>("clear_payload")?);
            let ciphertext = key.encrypt_value(ValueLocation::Payload(id), &payload);
            Ok(row![tenant, id, payload.byte_count; details, ciphertext])
        };
        let query = query.bind_rows(ids.iter().map(|id| row![tenant, *id]));
        let rows = self.fetch_all(query, encrypt_row).await?;
        let update = sql!(
            "WITH r (tenant_id, id, size, details, payload) AS ({rows}) UPDATE messages \
             SET clear_details = '', clear_payload = ?, size = r.size, details = r.details, \
             payload = r.payload FROM r \
             WHERE messages.tenant_id = r.tenant_id AND messages.id = r.id",
            Bytes::new()
        );
        self.execute_erasure(update.bind_rows(rows)).await?;
        Ok(())
    }
}
