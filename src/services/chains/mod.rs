//! Heads and reorganisations. The core knows blocks, holds and links; a retraction's payload comes
//! from its family.

mod retractions;
mod withdrawal;

use crate::{
    auth::{Authorized, Principal, Publish},
    config_cache::TenantSnapshot,
    error::{Error, Result, check_field},
    model::{
        bounded_list::BoundedList,
        chain::{BlockNumber, ChainId},
        check_label,
        id::{MessageId, TenantId},
        message::MAX_ID_BYTES,
    },
    shaping::{Shaper, build_unknown_chain_error},
    store::{BlockKey, ReadConnection, Store},
    write::{Idempotency, TenantTransaction, TransactionManager, release_final_events},
};
use retractions::RetractionPayloads;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, sync::Arc};
use utoipa::ToSchema;
use withdrawal::withdraw_messages;

const MESSAGES_PER_QUERY: usize = 1000;
const MAX_BLOCKS: usize = 10_000;
/// Publishes can cause only the second try. Each later one needs an erasure or a restoration of the
/// same blocks to commit during the preparation.
const MAX_REORG_TRIES: usize = 5;

/// A number, or a decimal or `0x` string as nodes return them.
#[derive(Deserialize, ToSchema)]
#[serde(
    untagged,
    expecting = "expected a whole number, or a hex string such as \"0x1b4\""
)]
#[schema(as = BlockNumber)]
pub enum BlockNumberJson {
    Number(i64),
    Text(String),
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewHead {
    pub block_number: BlockNumberJson,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Head)]
pub struct HeadResult {
    #[schema(value_type = i64)]
    chain_id: ChainId,
    /// The head now, which is the old one if this was lower.
    #[schema(value_type = i64)]
    block_number: BlockNumber,
    events_released: usize,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewReorg {
    #[serde(default)]
    #[schema(value_type = Vec<String>, max_items = 10_000)]
    pub removed_blocks: BoundedList<String, MAX_BLOCKS>,
    #[serde(default)]
    #[schema(value_type = Vec<String>, max_items = 10_000)]
    pub restored_blocks: BoundedList<String, MAX_BLOCKS>,
    /// The new head, which may be lower.
    pub block_number: Option<BlockNumberJson>,
}

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Reorganised)]
pub struct ReorgResult {
    events_canceled: usize,
    events_retracted: usize,
}

/// In decimal, or in hexadecimal after `0x`.
pub fn parse_chain_integer(text: &str) -> Option<i64> {
    let text = text.trim().to_ascii_lowercase();
    match text.strip_prefix("0x") {
        Some(hex) => i64::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    }
}

impl BlockNumberJson {
    fn to_block_number(&self) -> Result<BlockNumber> {
        let number = match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) => parse_chain_integer(text),
        };
        let reason =
            "must be a whole number that is not negative, or a hex string such as \"0x1b4\"";
        number
            .filter(|number| *number >= 0)
            .map(BlockNumber)
            .ok_or_else(|| Error::invalid_field("blockNumber", reason))
    }
}

/// A validated [`NewReorg`], with its hashes in lower case.
struct Reorg {
    chain: ChainId,
    removed: BTreeSet<String>,
    restored: BTreeSet<String>,
    head: Option<BlockNumber>,
}

fn normalize_hashes(field: &str, hashes: &[String]) -> Result<BTreeSet<String>> {
    check_field(
        hashes.len() <= MAX_BLOCKS,
        field,
        format_args!("at most {MAX_BLOCKS} blocks at once"),
    )?;
    let mut normalized = BTreeSet::new();
    for (index, hash) in hashes.iter().enumerate() {
        let hash = hash.trim().to_lowercase();
        check_label(format_args!("{field}[{index}]"), &hash, MAX_ID_BYTES)?;
        normalized.insert(hash);
    }
    Ok(normalized)
}

impl Reorg {
    fn new(chain: ChainId, reorg: &NewReorg) -> Result<Self> {
        let removed = normalize_hashes("removedBlocks", &reorg.removed_blocks.0)?;
        let restored = normalize_hashes("restoredBlocks", &reorg.restored_blocks.0)?;
        let head = reorg
            .block_number
            .as_ref()
            .map(BlockNumberJson::to_block_number)
            .transpose()?;
        check_field(
            !removed.is_empty() || !restored.is_empty() || head.is_some(),
            "removedBlocks",
            "name at least one block",
        )?;
        check_field(
            restored.is_disjoint(&removed),
            "restoredBlocks",
            "names a block that is also in `removedBlocks`",
        )?;
        Ok(Self {
            chain,
            removed,
            restored,
            head,
        })
    }

    /// The oldest first. It includes blocks that are already removed, whose withdrawal may have
    /// been interrupted.
    async fn list_messages(
        &self,
        reader: &mut ReadConnection,
        tenant: TenantId,
    ) -> Result<Vec<MessageId>> {
        let mut ids = Vec::new();
        for hash in &self.removed {
            ids.extend(
                reader
                    .list_withdrawable_messages(tenant, self.chain, hash)
                    .await?,
            );
        }
        ids.sort_unstable();
        Ok(ids)
    }

    async fn set_block_states(
        &self,
        transaction: &mut TenantTransaction,
        tenant: TenantId,
        hashes: &BTreeSet<String>,
        is_removed: bool,
    ) -> Result<()> {
        if hashes.is_empty() {
            return Ok(());
        }
        let keys = Vec::from_iter(hashes.iter().map(|hash| BlockKey {
            tenant,
            chain: self.chain,
            hash: hash.clone(),
        }));
        let states = transaction.store.get_block_states(&keys).await?;
        for key in &keys {
            let mut state = states.get_state(key);
            if state.is_removed != is_removed {
                state.is_removed = is_removed;
                if !is_removed {
                    state.restoration_count += 1;
                }
                transaction.store.save_block_state(key, state).await?;
            }
        }
        Ok(())
    }

    /// Returns `None` if `payloads` is out of date, having only marked the blocks as removed.
    async fn try_apply(
        &self,
        transaction: &mut TenantTransaction,
        tenant: &TenantSnapshot,
        payloads: &RetractionPayloads<'_>,
    ) -> Result<Option<ReorgResult>> {
        self.set_block_states(transaction, tenant.id, &self.removed, true)
            .await?;
        let store = &mut transaction.store;
        let ids = self.list_messages(store, tenant.id).await?;
        let Some(originals) = payloads.try_load_originals(store, tenant.id, &ids).await? else {
            return Ok(None);
        };
        let mut result = ReorgResult::default();
        for chunk in originals.chunks(MESSAGES_PER_QUERY) {
            withdraw_messages(transaction, tenant, chunk, &mut result).await?;
        }
        self.set_block_states(transaction, tenant.id, &self.restored, false)
            .await?;
        if let Some(head) = self.head {
            set_head(transaction, tenant, self.chain, head).await?;
        }
        Ok(Some(result))
    }
}

pub struct ChainService {
    pub store: Arc<Store>,
    pub transactions: Arc<TransactionManager>,
    pub shaper: Arc<Shaper>,
}

impl ChainService {
    pub async fn report_head(
        &self,
        principal: &Authorized<Publish>,
        chain: ChainId,
        head: NewHead,
        idempotency: Option<Idempotency<HeadResult>>,
    ) -> Result<HeadResult> {
        let reported = head.block_number.to_block_number()?;
        let (mut transaction, tenant) = self
            .begin_for_chain(principal, chain, idempotency.as_ref())
            .await?;
        let block_number = transaction
            .store
            .get_chain_head(tenant.id, chain)
            .await?
            .map_or(reported, |stored| stored.max(reported));
        let events_released = set_head(&mut transaction, &tenant, chain, block_number).await?;
        transaction
            .commit_with_result(
                HeadResult {
                    chain_id: chain,
                    block_number,
                    events_released,
                },
                idempotency,
            )
            .await
    }

    pub async fn report_reorg(
        &self,
        principal: &Authorized<Publish>,
        chain: ChainId,
        reorg: NewReorg,
        idempotency: Option<Idempotency<ReorgResult>>,
    ) -> Result<ReorgResult> {
        let reorg = Reorg::new(chain, &reorg)?;
        let mut payloads = RetractionPayloads::new(&self.shaper);
        let mut latest_tenant = principal.tenant.clone();
        for _ in 0..MAX_REORG_TRIES {
            let mut reader = self.store.acquire_reader().await?;
            let ids = reorg.list_messages(&mut reader, latest_tenant.id).await?;
            drop(reader);
            payloads
                .prepare_payloads(&self.store, &latest_tenant, &ids)
                .await?;

            let (mut transaction, tenant) = self
                .begin_for_chain(principal, chain, idempotency.as_ref())
                .await?;
            if let Some(result) = reorg
                .try_apply(&mut transaction, &tenant, &payloads)
                .await?
            {
                return transaction.commit_with_result(result, idempotency).await;
            }
            // The blocks now refuse publishes, so the next preparation sees all of their messages.
            transaction.commit_and_notify().await?;
            latest_tenant = tenant;
        }
        Err(Error::new_overloaded())
    }

    async fn begin_for_chain<T>(
        &self,
        principal: &Principal,
        chain: ChainId,
        idempotency: Option<&Idempotency<T>>,
    ) -> Result<(TenantTransaction, Arc<TenantSnapshot>)> {
        let (transaction, tenant) = self
            .transactions
            .begin_idempotent(principal.tenant.id, idempotency)
            .await?;
        if !tenant.catalogue.is_network_enabled(chain) {
            return Err(build_unknown_chain_error(chain));
        }
        Ok((transaction, tenant))
    }
}

/// Returns how many held events it has released.
async fn set_head(
    transaction: &mut TenantTransaction,
    tenant: &TenantSnapshot,
    chain: ChainId,
    head: BlockNumber,
) -> Result<usize> {
    transaction
        .store
        .save_chain_head(tenant.id, chain, head)
        .await?;
    release_final_events(transaction, tenant.id, &tenant.catalogue, chain, head).await
}
