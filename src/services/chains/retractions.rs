//! Asks families for the payloads of retractions. A plugin may be slow, so that happens before the
//! tenant's lock is taken, and the payloads are only checked under it.

use crate::{
    config_cache::TenantSnapshot,
    error::Result,
    model::{
        id::{MessageId, TenantId},
        message::Message,
        plugin::Digest,
    },
    sandbox::{self, FamilyInput, PluginFailure, Session},
    shaping::{FamilyCall, Shaper},
    store::{BlockMessage, ReadConnection, Store},
    telemetry::LogError,
};
use bytes::Bytes;
use std::{collections::HashMap, time::Instant};

const PAYLOADS_PER_QUERY: usize = 128;
/// After this many timeouts for one type, its family is not asked again. Each would take a second.
const MAX_TIMEOUTS_PER_TYPE: usize = 3;

/// A message of a removed block, as it is under the tenant's lock.
pub struct Original {
    pub id: MessageId,
    /// `None` if it cannot be decoded.
    pub message: Option<Message>,
    /// For its retraction. `None` if its own payload is erased or undecodable, or its family
    /// failed.
    pub family_payload: Option<Bytes>,
}

struct PreparedPayload {
    /// Of the payload that it was made from, which an erasure may overwrite.
    input_digest: Digest,
    /// `None` if the family failed.
    output: Option<Bytes>,
}

pub struct RetractionPayloads<'a> {
    shaper: &'a Shaper,
    /// By the id of the retracted message.
    payloads: HashMap<MessageId, PreparedPayload>,
    timeout_counts: HashMap<String, usize>,
    /// By how much the payloads exceed those that they were made from.
    added_bytes: usize,
}

fn get_family_input(stored: &BlockMessage) -> Option<(&Message, &Bytes)> {
    let message = stored.message.as_ref()?;
    let payload = stored.payload.as_ref().ok()?;
    (!message.details.is_erased).then_some((message, payload))
}

impl<'a> RetractionPayloads<'a> {
    pub fn new(shaper: &'a Shaper) -> Self {
        Self {
            shaper,
            payloads: HashMap::new(),
            timeout_counts: HashMap::new(),
            added_bytes: 0,
        }
    }

    fn find_prepared(&self, id: MessageId, payload: &Bytes) -> Option<&PreparedPayload> {
        self.payloads
            .get(&id)
            .filter(|prepared| prepared.input_digest == Digest::hash_bytes(payload))
    }

    /// Runs the family of each message that is new or has changed since the last call.
    pub async fn prepare_payloads(
        &mut self,
        store: &Store,
        tenant: &TenantSnapshot,
        ids: &[MessageId],
    ) -> Result<()> {
        for chunk in ids.chunks(PAYLOADS_PER_QUERY) {
            let stored_messages = store
                .acquire_reader()
                .await?
                .load_block_messages(tenant.id, chunk)
                .await?;
            for (message, payload) in stored_messages.iter().filter_map(get_family_input) {
                if self.find_prepared(message.id, payload).is_none() {
                    let prepared = PreparedPayload {
                        input_digest: Digest::hash_bytes(payload),
                        output: self.build_within_limits(tenant, message, payload).await?,
                    };
                    self.payloads.insert(message.id, prepared);
                }
            }
        }
        Ok(())
    }

    /// For the holder of the tenant's lock. `None` if one of the messages was published or
    /// overwritten after [`Self::prepare_payloads`].
    pub async fn try_load_originals(
        &self,
        reader: &mut ReadConnection,
        tenant: TenantId,
        ids: &[MessageId],
    ) -> Result<Option<Vec<Original>>> {
        let mut originals = Vec::with_capacity(ids.len());
        for chunk in ids.chunks(PAYLOADS_PER_QUERY) {
            for stored in reader.load_block_messages(tenant, chunk).await? {
                let prepared = get_family_input(&stored)
                    .map(|(message, payload)| self.find_prepared(message.id, payload));
                let family_payload = match prepared {
                    Some(Some(prepared)) => prepared.output.clone(),
                    Some(None) => return Ok(None),
                    None => None,
                };
                stored.payload.log_error("withdraw_message", Some(tenant));
                originals.push(Original {
                    id: stored.id,
                    message: stored.message,
                    family_payload,
                });
            }
        }
        Ok(Some(originals))
    }

    async fn build_within_limits(
        &mut self,
        tenant: &TenantSnapshot,
        message: &Message,
        payload: &Bytes,
    ) -> Result<Option<Bytes>> {
        let timeout_count = self
            .timeout_counts
            .get(&message.event_type)
            .copied()
            .unwrap_or(0);
        if timeout_count >= MAX_TIMEOUTS_PER_TYPE
            || PluginFailure::check_growth(self.added_bytes).is_err()
        {
            return Ok(None);
        }
        let started_at = Instant::now();
        let retraction = self.build_payload(tenant, message, payload).await?;
        if let Some(retraction) = &retraction {
            self.added_bytes += retraction.len().saturating_sub(payload.len());
        } else if started_at.elapsed() >= sandbox::TIME_LIMIT {
            self.timeout_counts
                .insert(message.event_type.clone(), timeout_count + 1);
        }
        Ok(retraction)
    }

    /// `None` if the family fails. An error is the gateway's own, such as overload, and fails the
    /// reorganisation so that it is reported again: a retraction that was sent without its payload
    /// could not be repaired.
    async fn build_payload(
        &self,
        tenant: &TenantSnapshot,
        message: &Message,
        payload: &Bytes,
    ) -> Result<Option<Bytes>> {
        let rules = tenant.catalogue.get_rules(&message.event_type);
        let call = FamilyCall {
            message,
            rules: &rules,
            payload,
            pass_count: 1,
        };
        let invoke = |session: &mut Session, input: FamilyInput| session.build_retraction(input);
        Ok(self
            .shaper
            .run_family(tenant, call, invoke)
            .await?
            .ok()
            .map(|output| output.value.into()))
    }
}
