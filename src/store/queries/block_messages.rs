//! Reads the messages of a block, so that one undecodable row hides no other.

use super::MessageLookup;
use crate::{
    model::{
        chain::ChainId,
        id::{MessageId, TenantId},
        message::{Lifecycle, Message},
    },
    store::{
        ReadConnection,
        error::{Result, StoreError},
        sql::sql,
    },
};
use bytes::Bytes;
use std::collections::HashMap;

/// As much of a message as can be decoded.
pub struct BlockMessage {
    pub id: MessageId,
    pub message: Option<Message>,
    pub payload: Result<Bytes, StoreError>,
}

impl ReadConnection {
    /// The messages that removing the block withdraws: those that have events and are not
    /// retractions.
    pub async fn list_withdrawable_messages(
        &mut self,
        tenant: TenantId,
        chain: ChainId,
        hash: &str,
    ) -> Result<Vec<MessageId>> {
        let text = "SELECT id FROM messages m \
            WHERE block_hash = ? AND tenant_id + 0 = ? AND chain_id + 0 = ? AND lifecycle <> ? \
            AND (SELECT 1 FROM events WHERE message_id = m.id LIMIT 1) = 1";
        let query = sql!(text, hash, tenant, chain, Lifecycle::Retracted);
        self.fetch_values(query, "id").await
    }

    /// Sorted by id. A deleted message is left out.
    pub async fn load_block_messages(
        &mut self,
        tenant: TenantId,
        ids: &[MessageId],
    ) -> Result<Vec<BlockMessage>> {
        let build_lookup = |id, includes_payload| MessageLookup {
            tenant,
            id,
            includes_payload,
        };
        let lookups = Vec::from_iter(ids.iter().map(|id| build_lookup(*id, true)));
        let mut results = self.look_up_each_message(&lookups).await?;
        results.sort_by_key(|(id, _)| *id);

        // Only their payloads may be damaged.
        let failed = results.iter().filter(|(_, result)| result.is_err());
        let lookups = Vec::from_iter(failed.map(|(id, _)| build_lookup(*id, false)));
        let mut without_payloads = HashMap::new();
        if !lookups.is_empty() {
            without_payloads.extend(self.look_up_each_message(&lookups).await?);
        }
        let messages = results.into_iter().map(|(id, result)| {
            let (stored, payload) = match result {
                Ok(mut stored) => {
                    let payload = stored.payload.take().unwrap_or_default();
                    (Some(stored), Ok(payload))
                }
                Err(error) => (
                    without_payloads.remove(&id).and_then(Result::ok),
                    Err(error),
                ),
            };
            BlockMessage {
                id,
                message: stored.map(|stored| stored.message),
                payload,
            }
        });
        Ok(messages.collect())
    }
}
