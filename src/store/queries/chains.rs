//! Heads, removed blocks and holds.

use crate::{
    model::{
        chain::{Block, BlockNumber, BlockState, ChainId},
        id::{EndpointId, EventId, TenantId},
    },
    store::{
        ReadConnection, WriteTransaction,
        codec::Row,
        error::Result,
        sql::{row, sql},
    },
};
use std::collections::{BTreeMap, HashMap};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct BlockKey {
    pub tenant: TenantId,
    pub chain: ChainId,
    pub hash: String,
}

impl BlockKey {
    pub fn new(tenant: TenantId, block: &Block) -> Self {
        Self {
            tenant,
            chain: block.chain,
            hash: block.hash.clone(),
        }
    }
}

pub struct BlockStates(HashMap<BlockKey, BlockState>);

impl BlockStates {
    /// A block that no reorganisation has named has the default state.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get_state(&self, key: &BlockKey) -> BlockState {
        self.0.get(key).copied().unwrap_or_default()
    }
}

pub struct ChainHeads(BTreeMap<(TenantId, ChainId), BlockNumber>);

impl ChainHeads {
    pub fn get_head(&self, tenant: TenantId, chain: ChainId) -> Option<BlockNumber> {
        self.0.get(&(tenant, chain)).copied()
    }

    pub fn iter_heads(&self) -> impl Iterator<Item = (ChainId, BlockNumber)> {
        self.0.iter().map(|((_, chain), head)| (*chain, *head))
    }
}

impl ReadConnection {
    pub async fn get_chain_heads(&mut self, tenants: &[TenantId]) -> Result<ChainHeads> {
        let query =
            sql!("SELECT tenant_id, chain_id, block_number FROM heads WHERE tenant_id IN ({rows})");
        let read_row = |row: &Row| {
            let key = (row.get_column("tenant_id")?, row.get_column("chain_id")?);
            Ok((key, row.get_column("block_number")?))
        };
        let heads = self
            .fetch_all(query.bind_list(tenants.iter().copied()), read_row)
            .await?;
        Ok(ChainHeads(heads.into_iter().collect()))
    }

    pub async fn get_chain_head(
        &mut self,
        tenant: TenantId,
        chain: ChainId,
    ) -> Result<Option<BlockNumber>> {
        Ok(self
            .get_chain_heads(&[tenant])
            .await?
            .get_head(tenant, chain))
    }

    pub async fn get_block_states(&mut self, keys: &[BlockKey]) -> Result<BlockStates> {
        let query = sql!(
            "WITH r (tenant_id, chain_id, hash) AS ({rows}) SELECT b.* FROM r CROSS JOIN blocks b \
             WHERE b.hash = r.hash AND b.tenant_id = r.tenant_id AND b.chain_id = r.chain_id"
        );
        let read_row = |row: &Row| {
            let key = BlockKey {
                tenant: row.get_column("tenant_id")?,
                chain: row.get_column("chain_id")?,
                hash: row.get_column("hash")?,
            };
            let state = BlockState {
                is_removed: row.get_column("removed")?,
                restoration_count: row.get_column("restorations")?,
            };
            Ok((key, state))
        };
        let query = query.bind_rows(
            keys.iter()
                .map(|key| row![key.tenant, key.chain, &*key.hash]),
        );
        Ok(BlockStates(
            self.fetch_all(query, read_row).await?.into_iter().collect(),
        ))
    }

    /// The events held for a block up to `through`, in the order they were recorded.
    pub async fn list_held_events(
        &mut self,
        tenant: TenantId,
        chain: ChainId,
        through: BlockNumber,
    ) -> Result<Vec<EventId>> {
        let text =
            "SELECT id FROM events WHERE tenant_id = ? AND hold_chain = ? AND hold_block <= ?";
        let mut ids = self
            .fetch_values(sql!(text, tenant, chain, through), "id")
            .await?;
        ids.sort_unstable();
        Ok(ids)
    }

    /// The highest block from `first` on for which the endpoint has an event.
    pub async fn find_newest_block(
        &mut self,
        tenant: TenantId,
        chain: ChainId,
        first: BlockNumber,
        endpoint: EndpointId,
    ) -> Result<Option<BlockNumber>> {
        let text = "SELECT block_number FROM messages m \
            WHERE tenant_id = ? AND chain_id = ? AND block_number >= ? \
            AND (SELECT 1 FROM events WHERE message_id = m.id \
            AND CASE WHEN endpoint_id = ? THEN 1 END = 1 LIMIT 1) = 1 \
            ORDER BY block_number DESC LIMIT 1";
        self.fetch_optional_value(sql!(text, tenant, chain, first, endpoint), "block_number")
            .await
    }
}

impl WriteTransaction {
    pub async fn save_chain_head(
        &mut self,
        tenant: TenantId,
        chain: ChainId,
        head: BlockNumber,
    ) -> Result<()> {
        let text = "INSERT INTO heads (tenant_id, chain_id, block_number) VALUES (?, ?, ?) \
            ON CONFLICT (tenant_id, chain_id) DO UPDATE SET block_number = excluded.block_number";
        self.execute_statement(sql!(text, tenant, chain, head))
            .await
    }

    pub async fn save_block_state(&mut self, key: &BlockKey, state: BlockState) -> Result<()> {
        let text = "INSERT INTO blocks (hash, tenant_id, chain_id, removed, restorations) \
            VALUES (?, ?, ?, ?, ?) ON CONFLICT (hash, tenant_id, chain_id) \
            DO UPDATE SET removed = excluded.removed, restorations = excluded.restorations";
        self.execute_statement(sql!(
            text,
            key.hash,
            key.tenant,
            key.chain,
            state.is_removed,
            state.restoration_count
        ))
        .await
    }
}
