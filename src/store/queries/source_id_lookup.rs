//! Finds messages by a `sourceId` as it was published.

use crate::{
    model::{
        deduplication::{DeduplicationKey, get_stored_fact_range},
        id::{MessageId, SourceId, TenantId},
        time::Time,
    },
    store::{ReadConnection, error::Result, sql::sql},
};

impl ReadConnection {
    /// The published messages of any type and version whose `sourceId` is `fact`, and the messages
    /// of any source whose provider's id is.
    pub async fn find_messages_by_fact(
        &mut self,
        tenant: TenantId,
        fact: &str,
    ) -> Result<Vec<MessageId>> {
        // A deleted source keeps its row.
        let query = sql!("SELECT id FROM sources WHERE tenant_id = ?", tenant);
        let sources: Vec<SourceId> = self.fetch_values(query, "id").await?;
        let keys: Vec<_> = (sources.into_iter())
            .map(|source| DeduplicationKey::from_provider_id(source, fact))
            .collect();
        let keys: Vec<_> = keys.iter().map(|key| (tenant, key)).collect();
        let mut ids = Vec::from_iter(self.find_messages_by_key(&keys).await?.into_keys());

        // `+ 0` keeps the planner off the primary key. The last condition excludes a provider's id
        // that contains `:v`.
        let text = "SELECT id FROM messages WHERE dedup >= ? AND dedup < ? AND tenant_id + 0 = ? \
            AND dedup = ? || type";
        for version in self.list_message_versions(tenant).await? {
            let range = get_stored_fact_range(version, fact);
            let query = sql!(text, range.start, range.end, tenant, range.start);
            ids.extend(self.fetch_values::<MessageId>(query, "id").await?);
        }
        Ok(ids)
    }

    /// Every version that one of the tenant's messages has, and possibly others.
    async fn list_message_versions(&mut self, tenant: TenantId) -> Result<Vec<u32>> {
        let state = self.get_index_state(tenant).await?.unwrap_or_default();
        let text = "SELECT version FROM search_types WHERE tenant_id = ? \
            UNION SELECT version FROM messages WHERE tenant_id = ? AND id > ?";
        let last_indexed = MessageId::last_at(Time(state.indexed_through));
        self.fetch_values(sql!(text, tenant, tenant, last_indexed), "version")
            .await
    }
}
