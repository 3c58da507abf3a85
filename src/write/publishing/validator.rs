//! Decides which publishes of a group are rejected and which messages are duplicates, from a few
//! queries for the whole group.

use super::{PublishJob, PublishedEvent};
use crate::{
    config_cache::TenantSnapshot,
    error::{Error, ErrorCode, Result},
    model::{
        chain::{BlockState, FinalityHold},
        deduplication::DeduplicationKey,
        event::EventKind,
        id::{MessageId, TenantId},
        message::{Message, compute_fingerprint},
        plugin::Digest,
    },
    platform::threads::run_cpu_bound,
    shaping::PreparedMessage,
    store::{BlockKey, BlockStates, ChainHeads, MessageLookup, ReadConnection},
    write::{
        TenantTransaction, group::CommitMode, idempotency::UsedKeys, recorder::RecordedMessage,
    },
};
use bytes::Bytes;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

/// Stored payloads are read this many at a time and not kept: a small batch can name a thousand
/// large ones.
const PAYLOADS_PER_QUERY: usize = 64;

pub struct PublishValidator {
    /// The first message with each key: stored, or recorded earlier in this group. Its payload is
    /// empty if its fingerprint is set.
    original_messages: HashMap<TenantId, HashMap<DeduplicationKey, RecordedMessage>>,
    pub(super) used_keys: UsedKeys,
    blocks: BlockStates,
    heads: ChainHeads,
}

/// A message with its payload, for comparison with another.
#[derive(Clone, Copy)]
struct Fact<'a> {
    message: &'a Message,
    payload: &'a Bytes,
}

fn iter_messages(jobs: &[PublishJob]) -> impl Iterator<Item = (TenantId, &PreparedMessage)> {
    jobs.iter().flat_map(|job| {
        job.messages
            .iter()
            .map(|prepared| (job.tenant.id, prepared))
    })
}

impl PublishValidator {
    /// Also gives the messages of restored blocks their new deduplication keys.
    pub async fn load_for_jobs(
        transaction: &mut TenantTransaction,
        jobs: &mut [PublishJob],
        mode: CommitMode,
    ) -> Result<Self> {
        let reader = &mut *transaction.store;
        let idempotency_keys = jobs
            .iter()
            .filter_map(|job| Some(job.idempotency.as_ref()?.key))
            .collect();
        let block_keys: HashSet<_> = iter_messages(jobs)
            .filter_map(|(tenant, prepared)| {
                Some(BlockKey::new(tenant, prepared.message.block.as_ref()?))
            })
            .collect();
        let chain_tenants: HashSet<_> = block_keys.iter().map(|key| key.tenant).collect();
        let mut validator = Self {
            original_messages: HashMap::new(),
            used_keys: UsedKeys::load_keys(reader, idempotency_keys, transaction.now).await?,
            heads: reader
                .get_chain_heads(&Vec::from_iter(chain_tenants))
                .await?,
            blocks: reader.get_block_states(&Vec::from_iter(block_keys)).await?,
        };
        for job in &mut *jobs {
            for prepared in &mut job.messages {
                let restoration_count = validator
                    .get_block_state(job.tenant.id, &prepared.message)
                    .restoration_count;
                if restoration_count > 0
                    && let Some(key) = &mut prepared.message.deduplication_key
                {
                    key.append_restoration_count(restoration_count);
                }
            }
        }
        if !mode.assumes_new_keys {
            validator.load_first_messages(reader, jobs).await?;
        }
        Ok(validator)
    }

    async fn load_first_messages(
        &mut self,
        reader: &mut ReadConnection,
        jobs: &[PublishJob],
    ) -> Result<()> {
        let iter_keyed = || {
            iter_messages(jobs).filter_map(|(tenant, prepared)| {
                Some((
                    (tenant, prepared.message.deduplication_key.as_ref()?),
                    &prepared.payload,
                ))
            })
        };
        let keys: Vec<_> = iter_keyed().map(|(key, _)| key).collect();
        let tenants = reader.find_messages_by_key(&keys).await?;
        if tenants.is_empty() {
            return Ok(());
        }
        let submitted_payloads: HashMap<_, _> = iter_keyed().collect();
        let mut events =
            load_published_events(reader, Vec::from_iter(tenants.keys().copied())).await?;
        let keys = Vec::from_iter(tenants.iter().map(|(id, tenant)| (*tenant, *id)));
        for chunk in reader
            .get_messages_by_key(&keys)
            .await?
            .chunks(PAYLOADS_PER_QUERY)
        {
            let compared = chunk.iter().filter(|message| {
                message.details.fingerprint.is_none() && !message.is_from_source()
            });
            let lookups = Vec::from_iter(compared.map(|message| MessageLookup {
                tenant: tenants[&message.id],
                id: message.id,
                includes_payload: true,
            }));
            let mut results: HashMap<_, _> = reader
                .look_up_each_message(&lookups)
                .await?
                .into_iter()
                .collect();
            for mut message in chunk.iter().cloned() {
                let result = results.remove(&message.id);
                message.details.is_unreadable |= matches!(result, Some(Err(_)));
                let payload = result.and_then(|result| result.ok()?.payload);
                let tenant = tenants[&message.id];
                let submitted = message
                    .deduplication_key
                    .as_ref()
                    .and_then(|key| submitted_payloads.get(&(tenant, key)).copied().cloned());
                // An equal payload is already in memory. Of a different one, only the fingerprint
                // is kept.
                let payload = match (payload, submitted) {
                    (Some(stored), Some(submitted)) if stored == submitted => submitted,
                    (Some(stored), _) => {
                        message.details.fingerprint = Some(compute_fingerprint(&stored));
                        Bytes::new()
                    }
                    (None, _) => Bytes::new(),
                };
                let events = events.remove(&message.id).unwrap_or_default();
                self.add_original_message(
                    tenant,
                    RecordedMessage {
                        message: Arc::new(message),
                        payload,
                        events,
                    },
                );
            }
        }
        Ok(())
    }

    pub fn validate_job(&self, transaction: &TenantTransaction, job: &PublishJob) -> Result<()> {
        if transaction.get_initial_counters(job.tenant.id).version != job.tenant.version {
            let detail =
                "the tenant's configuration kept changing during this publish: send it again";
            return Err(Error::new(ErrorCode::ConfigurationChanging, detail));
        }
        self.used_keys.check_unused(job.idempotency.as_deref())?;
        let mut earlier_facts = HashMap::new();
        for (index, prepared) in job.messages.iter().enumerate() {
            let result = self.validate_message(job.tenant.id, prepared, &mut earlier_facts);
            result.map_err(|error| {
                if job.is_batch {
                    error.with_batch_index(index)
                } else {
                    error
                }
            })?;
        }
        Ok(())
    }

    /// `earlier_facts` has the keyed messages of the same job so far.
    fn validate_message<'a>(
        &self,
        tenant: TenantId,
        prepared: &'a PreparedMessage,
        earlier_facts: &mut HashMap<&'a DeduplicationKey, Fact<'a>>,
    ) -> Result<()> {
        let PreparedMessage {
            message, payload, ..
        } = prepared;
        // A verified webhook is never rejected. In a removed block it is stored with no events.
        if message.is_from_source() {
            return Ok(());
        }
        if self.get_block_state(tenant, message).is_removed {
            let detail = "a reorganisation removed this block: if it is back, report it in \
                `restoredBlocks` first";
            return Err(Error::new(ErrorCode::BlockRemoved, detail));
        }
        let Some(key) = &message.deduplication_key else {
            return Ok(());
        };
        let fact = Fact { message, payload };
        if let Some(first) = self.find_original_message(tenant, message) {
            check_same_fact(
                Fact {
                    message: &first.message,
                    payload: &first.payload,
                },
                fact,
            )
        } else if let Some(first) = earlier_facts.get(key) {
            check_same_fact(*first, fact)
        } else {
            earlier_facts.insert(key, fact);
            Ok(())
        }
    }

    pub fn get_block_state(&self, tenant: TenantId, message: &Message) -> BlockState {
        match &message.block {
            // A key copies the block's hash, and most groups have no block states to look up.
            Some(block) if !self.blocks.is_empty() => {
                self.blocks.get_state(&BlockKey::new(tenant, block))
            }
            _ => BlockState::default(),
        }
    }

    pub fn get_finality_hold(
        &self,
        tenant: &TenantSnapshot,
        message: &Message,
    ) -> Option<FinalityHold> {
        let head = self
            .heads
            .get_head(tenant.id, message.block.as_ref()?.chain);
        tenant.catalogue.get_finality_hold(message, head)
    }

    /// The message that `message` duplicates.
    pub fn find_original_message(
        &self,
        tenant: TenantId,
        message: &Message,
    ) -> Option<&RecordedMessage> {
        self.original_messages
            .get(&tenant)?
            .get(message.deduplication_key.as_ref()?)
    }

    pub fn add_original_message(&mut self, tenant: TenantId, recorded: RecordedMessage) {
        if let Some(key) = recorded.message.deduplication_key.clone() {
            self.original_messages
                .entry(tenant)
                .or_default()
                .insert(key, recorded);
        }
    }
}

async fn load_published_events(
    reader: &mut ReadConnection,
    messages: Vec<MessageId>,
) -> Result<HashMap<MessageId, Vec<PublishedEvent>>> {
    let mut events = HashMap::<_, Vec<_>>::new();
    for event in reader.list_message_events(&messages, None).await? {
        if event.kind != EventKind::Replay {
            events
                .entry(event.message)
                .or_default()
                .push(PublishedEvent {
                    evt_id: event.id,
                    endpoint_id: event.endpoint,
                });
        }
    }
    Ok(events)
}

impl Fact<'_> {
    fn get_published_audience(&self) -> Option<&Vec<String>> {
        let details = &self.message.details;
        if details.is_audience_inherited {
            None
        } else {
            details.consumers.as_ref()
        }
    }

    fn get_fingerprint(&self) -> Digest {
        let compute = || run_cpu_bound(self.payload.len(), || compute_fingerprint(self.payload));
        self.message.details.fingerprint.unwrap_or_else(compute)
    }
}

fn check_same_fact(first: Fact, second: Fact) -> Result<()> {
    // A damaged message cannot be compared, and its key says that it is the same fact.
    if first.message.details.is_unreadable {
        return Ok(());
    }
    let difference = if first.get_published_audience() != second.get_published_audience() {
        "audience"
    } else if first.payload != second.payload && first.get_fingerprint() != second.get_fingerprint()
    {
        "payload"
    } else {
        return Ok(());
    };
    let detail = format!(
        "this `sourceId` was published with another {difference}: a `sourceId` names one fact, \
         so give a new fact its own"
    );
    Err(Error::new(ErrorCode::SourceIdConflict, detail))
}
