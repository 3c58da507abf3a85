//! What a tenant's search index covers at one instant.

use crate::{
    error::Result,
    model::{
        id::{MessageId, TenantId},
        search::SortKey,
    },
    store::ReadConnection,
};

/// With more messages than this outside the index, as during its first build, a scan in the list's
/// order is likely to end sooner.
const MAX_UNINDEXED_MESSAGES: usize = 20_000;

pub struct IndexView {
    pub tenant: TenantId,
    /// Later messages have no postings.
    pub indexed_through: SortKey,
}

impl IndexView {
    /// Puts `reader` in a snapshot, since the indexer replaces rows while a query pages through
    /// them.
    pub async fn open_snapshot(reader: &mut ReadConnection, tenant: TenantId) -> Result<Self> {
        reader.begin_snapshot().await?;
        let state = reader.get_index_state(tenant).await?.unwrap_or_default();
        Ok(Self {
            tenant,
            indexed_through: state.indexed_through,
        })
    }

    /// The keys of the indexed messages whose postings may be stale.
    pub async fn list_stale_keys(&self, reader: &mut ReadConnection) -> Result<Vec<SortKey>> {
        let log = reader.read_change_log(self.tenant, u32::MAX as usize);
        let mut keys = log.await?.keys;
        keys.retain(|key| *key <= self.indexed_through);
        Ok(keys)
    }

    /// The messages with no postings or stale ones, or `None` if they are too many.
    pub async fn list_unindexed_messages(
        &self,
        reader: &mut ReadConnection,
    ) -> Result<Option<Vec<MessageId>>> {
        let mut ids = reader
            .list_message_ids_after(self.tenant, self.indexed_through, MAX_UNINDEXED_MESSAGES)
            .await?;
        let stale_keys = self.list_stale_keys(reader).await?;
        if ids.len() + stale_keys.len() >= MAX_UNINDEXED_MESSAGES {
            return Ok(None);
        }
        let stale_ids = reader.resolve_message_keys(self.tenant, &stale_keys);
        ids.extend(stale_ids.await?);
        Ok(Some(ids))
    }
}
