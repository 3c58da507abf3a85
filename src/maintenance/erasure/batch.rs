//! The changes of one commit of an erasure. Families run while the batch is filled, without the
//! tenant's lock.

use super::{ErasureRunner, hashing::SubjectHasher};
use crate::{
    config_cache::TenantSnapshot,
    error::Result,
    model::{
        erasure::{Erasure, ErasureScope, PayloadState},
        id::{MessageId, TenantId},
        message::{Message, compute_fingerprint},
        plugin::Digest,
        subject::SubjectHash,
    },
    platform::threads::run_cpu_bound,
    shaping::ThinPayload,
    write::{
        TenantTransaction, ThinMessage, erase_payloads, erase_personal_data,
        list_derived_retractions, reduce_retractions,
    },
};
use bytes::Bytes;
use std::collections::BTreeMap;

pub struct ErasureBatch {
    /// With the progress that this batch makes.
    pub erasure: Erasure,
    changes: BTreeMap<MessageId, PlannedChange>,
}

struct PlannedChange {
    /// The state of the payload from which this was computed.
    payload_state: PayloadState,
    fingerprint: Digest,
    /// With the subjects that remain in it. `None` erases the payload.
    thin: Option<(ThinPayload, Vec<SubjectHash>)>,
}

impl ErasureRunner {
    /// Adds `message`, which is about the subject, and the retractions derived from it.
    pub(super) async fn add_message(
        &self,
        batch: &mut ErasureBatch,
        tenant: &TenantSnapshot,
        hasher: &mut SubjectHasher,
        message: Message,
        payload: Bytes,
    ) -> Result<()> {
        let scope = batch.erasure.scope;
        let original = message
            .details
            .retracts
            .filter(|_| message.details.is_derived);
        let is_changed_with_original = original.is_some_and(|id| batch.changes.contains_key(&id));
        if is_changed_with_original
            || (scope == ErasureScope::PersonalData && is_thin(tenant, &message))
        {
            return Ok(());
        }
        let change = self
            .plan_change(scope, tenant, hasher, &message, &payload)
            .await?;
        if change.thin.is_some() && message.details.withdrawal.is_some() {
            self.add_derived_retractions(batch, tenant, hasher, &message)
                .await?;
        }
        batch.erasure.counts.messages_erased += 1;
        batch.erasure.counts.payloads_erased += usize::from(change.thin.is_none());
        batch.changes.insert(message.id, change);
        Ok(())
    }

    /// Leaves out a retraction whose family fails, which then keeps only its chain fields.
    async fn add_derived_retractions(
        &self,
        batch: &mut ErasureBatch,
        tenant: &TenantSnapshot,
        hasher: &mut SubjectHasher,
        original: &Message,
    ) -> Result<()> {
        let mut reader = self.store.acquire_reader().await?;
        let retractions = list_derived_retractions(&mut reader, tenant.id, &[original]).await?;
        let ids = Vec::from_iter(retractions.iter().map(|retraction| retraction.id));
        let results = reader.get_message_results(tenant.id, &ids, true).await?;
        drop(reader);
        for stored in results.into_values().flatten() {
            let (message, payload) = (stored.message, stored.payload.unwrap_or_default());
            if !message.details.get_payload_state().can_have_subjects() {
                continue;
            }
            let scope = ErasureScope::PersonalData;
            let change = self
                .plan_change(scope, tenant, hasher, &message, &payload)
                .await?;
            if change.thin.is_some() {
                batch.changes.insert(message.id, change);
            }
        }
        Ok(())
    }

    async fn plan_change(
        &self,
        scope: ErasureScope,
        tenant: &TenantSnapshot,
        hasher: &mut SubjectHasher,
        message: &Message,
        payload: &Bytes,
    ) -> Result<PlannedChange> {
        let thin = match scope {
            ErasureScope::PersonalData => {
                self.shaper
                    .build_thin_payload(tenant, message, payload)
                    .await?
            }
            ErasureScope::Payload => None,
        };
        let hash_payload = || run_cpu_bound(payload.len(), || compute_fingerprint(payload));
        Ok(PlannedChange {
            payload_state: message.details.get_payload_state(),
            fingerprint: message.details.fingerprint.unwrap_or_else(hash_payload),
            thin: thin.map(|thin| {
                let subjects = hasher.hash_payload(&message.event_type, &thin.payload);
                (thin, subjects)
            }),
        })
    }
}

/// Whether an earlier erasure has removed exactly the fields that are personal now.
fn is_thin(tenant: &TenantSnapshot, message: &Message) -> bool {
    message.details.thin_form.is_some_and(|form| {
        form.consent_id == tenant.catalogue.get_rules(&message.event_type).thin.id
    })
}

impl ErasureBatch {
    pub fn new(erasure: Erasure) -> Self {
        Self {
            erasure,
            changes: BTreeMap::new(),
        }
    }

    /// Writes the changes and the erasure's progress. Returns false, and writes nothing, if a
    /// payload has been changed or deleted since it was read.
    pub async fn try_apply(
        mut self,
        transaction: &mut TenantTransaction,
        tenant: TenantId,
        has_more: bool,
    ) -> Result<bool> {
        let ids = Vec::from_iter(self.changes.keys().copied());
        let mut current = transaction
            .store
            .get_message_results(tenant, &ids, false)
            .await?;
        let (mut thin_messages, mut erased_messages) = (Vec::new(), Vec::new());
        let mut bare_retractions = Vec::new();
        for (id, change) in self.changes {
            let Some(Ok(stored)) = current.remove(&id) else {
                return Ok(false);
            };
            let mut message = stored.message;
            if message.details.get_payload_state() != change.payload_state {
                return Ok(false);
            }
            message.details.fingerprint = Some(change.fingerprint);
            match change.thin {
                Some((thin, subjects)) => thin_messages.push(ThinMessage {
                    message,
                    thin,
                    subjects,
                }),
                None if message.details.is_derived => bare_retractions.push(message),
                None => erased_messages.push(message),
            }
        }
        erase_personal_data(transaction, tenant, thin_messages).await?;
        erase_payloads(transaction, tenant, erased_messages).await?;
        reduce_retractions(transaction, tenant, bare_retractions).await?;
        if !has_more {
            self.erasure.subject = None;
            self.erasure.finished_at = Some(transaction.now);
        }
        transaction
            .store
            .save_erasure(tenant, &self.erasure)
            .await?;
        Ok(true)
    }
}
