//! Reads messages by key, and writes them.

use super::{
    data_keys::DataKeys,
    message_codec::{
        MESSAGE_COLUMNS, PAYLOAD_BYTES, add_message_id, encrypt_details, read_content,
        read_listed_message, read_message,
    },
};
use crate::{
    crypto::{CompressedBytes, DataKey, ValueLocation},
    model::{
        deduplication::DeduplicationKey,
        id::{MessageId, TenantId},
        message::Message,
        plugin::Digest,
    },
    store::{
        ReadConnection, WriteTransaction,
        codec::Row,
        error::Result,
        sql::{Sql, row, sql},
    },
};
use bytes::Bytes;
use std::{collections::HashMap, sync::Arc};

pub struct MessageLookup {
    pub tenant: TenantId,
    pub id: MessageId,
    pub includes_payload: bool,
}

pub struct CorrelationLookup {
    pub tenant: TenantId,
    pub correlation: Digest,
    /// Only messages with a lower id match.
    pub before: MessageId,
}

pub struct StoredMessage {
    pub message: Message,
    /// `None` if it was not requested.
    pub payload: Option<Bytes>,
}

/// A message to insert.
pub struct MessageRow {
    pub tenant: TenantId,
    pub message: Arc<Message>,
    pub payload: CompressedBytes,
}

fn read_stored_message(row: &Row, key: &DataKey) -> Result<StoredMessage> {
    let message = read_message(row, key)?;
    let mut payload = None;
    if row.get_column("includes_payload")? {
        let content = read_content(row, key, ValueLocation::Payload(message.id));
        payload = Some(content.map_err(add_message_id(message.id))?);
    }
    Ok(StoredMessage { message, payload })
}

impl ReadConnection {
    pub async fn look_up_messages(
        &mut self,
        lookups: &[MessageLookup],
    ) -> Result<Vec<StoredMessage>> {
        let results = self.look_up_each_message(lookups).await?;
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// A row that cannot be decoded fails only its own result.
    pub async fn look_up_each_message(
        &mut self,
        lookups: &[MessageLookup],
    ) -> Result<Vec<(MessageId, Result<StoredMessage>)>> {
        let text = format!(
            "WITH r (tenant_id, id, includes_payload) AS ({{rows}}) \
             SELECT {MESSAGE_COLUMNS}, m.size, r.includes_payload AS includes_payload, \
             CASE WHEN r.includes_payload = 1 THEN coalesce(m.payload, m.clear_payload) \
             END AS content FROM r CROSS JOIN messages m \
             WHERE m.tenant_id = r.tenant_id AND m.id = r.id"
        );
        let rows = lookups
            .iter()
            .map(|lookup| row![lookup.tenant, lookup.id, lookup.includes_payload]);
        let read_row = |row: &Row, key: &DataKey| {
            let id = row.get_column("id")?;
            Ok((id, read_stored_message(row, key)))
        };
        self.fetch_decrypted(sql!(text).bind_rows(rows), read_row)
            .await
    }

    /// Without their payloads. A damaged one has unreadable details.
    pub async fn get_messages(
        &mut self,
        tenant: TenantId,
        ids: &[MessageId],
    ) -> Result<HashMap<MessageId, Message>> {
        let keys = Vec::from_iter(ids.iter().map(|id| (tenant, *id)));
        let messages = self.get_messages_by_key(&keys).await?;
        Ok(messages
            .into_iter()
            .map(|message| (message.id, message))
            .collect())
    }

    /// Like [`Self::get_messages`], for several tenants.
    pub async fn get_messages_by_key(
        &mut self,
        keys: &[(TenantId, MessageId)],
    ) -> Result<Vec<Message>> {
        let text = format!(
            "WITH r (tenant_id, id) AS ({{rows}}) SELECT {MESSAGE_COLUMNS} FROM r \
             CROSS JOIN messages m WHERE m.tenant_id = r.tenant_id AND m.id = r.id"
        );
        let query = sql!(text).bind_rows(keys.iter().map(|(tenant, id)| row![*tenant, *id]));
        self.fetch_decrypted(query, read_listed_message).await
    }

    pub async fn get_message(
        &mut self,
        tenant: TenantId,
        id: MessageId,
    ) -> Result<Option<Message>> {
        Ok(self.get_messages(tenant, &[id]).await?.remove(&id))
    }

    /// Empty if it has been erased or its message deleted.
    pub async fn get_payload(&mut self, tenant: TenantId, id: MessageId) -> Result<Bytes> {
        let text = "SELECT tenant_id, size, coalesce(payload, clear_payload) AS content \
            FROM messages WHERE tenant_id = ? AND id = ?";
        let read_row = |row: &Row, key: &DataKey| {
            read_content(row, key, ValueLocation::Payload(id)).map_err(add_message_id(id))
        };
        let mut payloads = self
            .fetch_decrypted(sql!(text, tenant, id), read_row)
            .await?;
        Ok(payloads.pop().unwrap_or_default())
    }

    pub async fn get_payload_size(
        &mut self,
        tenant: TenantId,
        id: MessageId,
    ) -> Result<Option<usize>> {
        let text = format!(
            "SELECT {PAYLOAD_BYTES} AS byte_count FROM messages m WHERE tenant_id = ? AND id = ?"
        );
        self.fetch_optional_value(sql!(text, tenant, id), "byte_count")
            .await
    }

    /// The messages that have one of `keys` in its tenant, each with that tenant.
    pub async fn find_messages_by_key(
        &mut self,
        keys: &[(TenantId, &DeduplicationKey)],
    ) -> Result<HashMap<MessageId, TenantId>> {
        // `+ 0` keeps the planner off the primary key, which also starts with the tenant.
        let query = sql!(
            "WITH r (tenant_id, dedup) AS ({rows}) SELECT m.tenant_id, m.id FROM r \
             CROSS JOIN messages m WHERE m.dedup = r.dedup AND m.tenant_id + 0 = r.tenant_id"
        );
        let query = query.bind_rows(keys.iter().map(|(tenant, key)| row![*tenant, *key]));
        let rows = self
            .fetch_all(query, |row| {
                Ok((row.get_column("id")?, row.get_column("tenant_id")?))
            })
            .await?;
        Ok(rows.into_iter().collect())
    }

    /// The latest message of each lookup that has one.
    pub async fn list_previous_correlated(
        &mut self,
        lookups: &[CorrelationLookup],
    ) -> Result<Vec<Message>> {
        // A subquery and not a join, whose plan would depend on the table's statistics.
        let query = sql!(
            "WITH r (tenant_id, correlation, upper_id) AS ({rows}) \
             SELECT tenant_id, (SELECT id FROM messages \
             WHERE correlation = r.correlation AND id < r.upper_id ORDER BY id DESC LIMIT 1) AS id \
             FROM r"
        );
        let rows = lookups
            .iter()
            .map(|lookup| row![lookup.tenant, lookup.correlation, lookup.before]);
        let read_row = |row: &Row| {
            let tenant = row.get_column("tenant_id")?;
            let id: Option<_> = row.get_column("id")?;
            Ok(id.map(|id| (tenant, id)))
        };
        let found = self.fetch_all(query.bind_rows(rows), read_row).await?;
        self.get_messages_by_key(&Vec::from_iter(found.into_iter().flatten()))
            .await
    }

    /// A few of the latest messages with this correlation that are older than `before`, the newest
    /// first.
    pub async fn list_correlated_before(
        &mut self,
        correlation: Digest,
        before: MessageId,
    ) -> Result<Vec<Message>> {
        let text = format!(
            "SELECT {MESSAGE_COLUMNS} FROM messages m WHERE correlation = ? AND id < ? \
             ORDER BY id DESC LIMIT 16"
        );
        self.fetch_decrypted(sql!(text, correlation, before), read_listed_message)
            .await
    }

    /// A few of the earliest messages with this correlation that are newer than `after`.
    pub async fn list_correlated_after(
        &mut self,
        correlation: Digest,
        after: MessageId,
    ) -> Result<Vec<Message>> {
        let text = format!(
            "SELECT {MESSAGE_COLUMNS} FROM messages m WHERE correlation = ? AND id > ? \
             ORDER BY id LIMIT 16"
        );
        self.fetch_decrypted(sql!(text, correlation, after), read_listed_message)
            .await
    }
}

impl WriteTransaction {
    pub async fn update_message_details(
        &mut self,
        messages: &[(TenantId, &Message)],
    ) -> Result<()> {
        let statement = sql!(
            "WITH r (tenant_id, id, details) AS ({rows}) \
             UPDATE messages SET details = r.details, clear_details = '' FROM r \
             WHERE messages.tenant_id = r.tenant_id AND messages.id = r.id"
        );
        let keys = self
            .get_data_keys(messages.iter().map(|(tenant, _)| *tenant).collect())
            .await?;
        let rows = messages.iter().map(
            |&(tenant, message)| row![tenant, message.id; encrypt_details(&keys[tenant], message)],
        );
        self.execute_statement(statement.bind_rows(rows)).await
    }

    pub async fn update_family_facts(&mut self, tenant: TenantId, message: &Message) -> Result<()> {
        let block = message.block.as_ref();
        let details = encrypt_details(&*self.get_data_key(tenant).await?, message);
        let statement = sql!(
            "UPDATE messages SET chain_id = ?, block_number = ?, block_hash = ?, correlation = ?, \
             details = ?, clear_details = '' WHERE tenant_id = ? AND id = ?",
            block.map(|block| block.chain),
            block.map(|block| block.number),
            block.map(|block| &*block.hash),
            message.correlation,
            details.as_deref(),
            tenant,
            message.id,
        );
        self.execute_statement(statement).await
    }
}

pub fn build_insert<'a>(messages: &'a [MessageRow], keys: &DataKeys) -> Sql<'a> {
    let statement = sql!(
        "INSERT INTO messages (id, tenant_id, version, lifecycle, chain_id, block_number, \
         block_hash, type, dedup, correlation, clear_details, clear_payload, size, details, \
         payload) {rows}"
    );
    statement.bind_rows(messages.iter().map(
        |MessageRow {
             tenant,
             message,
             payload,
         }| {
            let block = message.block.as_ref();
            let key = &keys[*tenant];
            row![
                message.id,
                *tenant,
                message.version,
                message.lifecycle,
                block.map(|block| block.chain),
                block.map(|block| block.number),
                block.map(|block| &*block.hash),
                &*message.event_type,
                message.deduplication_key.as_ref(),
                message.correlation,
                "",
                Bytes::new(),
                payload.byte_count;
                encrypt_details(key, message),
                key.encrypt_value(ValueLocation::Payload(message.id), payload)
            ]
        },
    ))
}
