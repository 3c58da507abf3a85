//! Overwrites stored payloads, and deletes every other copy of them.

use super::TenantTransaction;
use crate::{
    crypto::CompressedBytes,
    error::Result,
    model::{
        erasure::PayloadState,
        event::Event,
        id::{MessageId, TenantId},
        message::{Message, compute_fingerprint},
        plugin::Digest,
        subject::SubjectHash,
    },
    platform::threads::run_cpu_bound,
    policy::erasure::{invalidate_event_payload, mark_payload_erased, mark_payload_thin},
    shaping::ThinPayload,
    store::{MessageSubjects, ReadConnection, StoreError},
};
use std::collections::{BTreeMap, HashMap};

/// A message that was read in the transaction, and the thin form of its payload.
pub struct ThinMessage {
    /// Its `fingerprint` must be that of the published payload.
    pub message: Message,
    pub thin: ThinPayload,
    /// The subjects that remain in `thin`.
    pub subjects: Vec<SubjectHash>,
}

/// A message with its new details and payload.
struct Replacement {
    message: Message,
    payload: CompressedBytes,
    subjects: Vec<SubjectHash>,
}

/// Deletes every copy of the payloads of `messages`, after which their events can never be sent.
pub async fn erase_payloads(
    transaction: &mut TenantTransaction,
    tenant: TenantId,
    mut messages: Vec<Message>,
) -> Result<()> {
    for message in &mut messages {
        // So that publishing it again is still a duplicate, and another payload still a conflict.
        if message.details.fingerprint.is_none() {
            message.details.fingerprint =
                read_fingerprint(&mut transaction.store, tenant, message.id).await?;
        }
        mark_payload_erased(&mut message.details);
    }
    let originals = Vec::from_iter(&messages);
    let retractions = list_derived_retractions(&mut transaction.store, tenant, &originals).await?;
    let mut replacements = build_bare_retractions(&originals, retractions);
    replacements.extend(messages.into_iter().map(|message| Replacement {
        message,
        payload: CompressedBytes::new(Vec::new()),
        subjects: Vec::new(),
    }));
    replace_payloads(transaction, tenant, replacements).await
}

/// Returns `None` if the payload is damaged, which must not prevent its erasure.
async fn read_fingerprint(
    reader: &mut ReadConnection,
    tenant: TenantId,
    id: MessageId,
) -> Result<Option<Digest>> {
    let payload = match reader.get_payload(tenant, id).await {
        Err(StoreError::InvalidData(_)) => return Ok(None),
        result => result?,
    };
    Ok(Some(run_cpu_bound(payload.len(), || {
        compute_fingerprint(&payload)
    })))
}

/// Replaces payloads with their thin forms. A retraction that was derived from one of `messages`
/// and is not among them keeps only its chain fields.
pub async fn erase_personal_data(
    transaction: &mut TenantTransaction,
    tenant: TenantId,
    messages: Vec<ThinMessage>,
) -> Result<()> {
    let originals = Vec::from_iter(messages.iter().map(|thin| &thin.message));
    let mut retractions =
        list_derived_retractions(&mut transaction.store, tenant, &originals).await?;
    retractions.retain(|retraction| originals.iter().all(|other| other.id != retraction.id));
    let mut replacements = build_bare_retractions(&originals, retractions);
    for ThinMessage {
        mut message,
        thin,
        subjects,
    } in messages
    {
        mark_payload_thin(&mut message.details, thin.form, &thin.withheld);
        replacements.push(Replacement {
            message,
            payload: thin.compressed,
            subjects,
        });
    }
    replace_payloads(transaction, tenant, replacements).await
}

/// The retractions that a reorganisation made from `originals`, except those that are erased or
/// cannot be decoded.
pub async fn list_derived_retractions(
    reader: &mut ReadConnection,
    tenant: TenantId,
    originals: &[&Message],
) -> Result<Vec<Message>> {
    let blocks: HashMap<_, _> = originals
        .iter()
        .filter(|original| original.details.withdrawal.is_some() || original.details.is_unreadable)
        .filter_map(|original| original.block.as_ref())
        .map(|block| ((block.chain, &block.hash), block))
        .collect();
    let ids = reader
        .list_block_retraction_ids(tenant, &Vec::from_iter(blocks.into_values()))
        .await?;
    let results = reader.get_message_results(tenant, &ids, false).await?;
    let is_derived_from_original = |message: &Message| {
        let details = &message.details;
        details.is_derived
            && details.get_payload_state() != PayloadState::Erased
            && originals
                .iter()
                .any(|original| details.retracts == Some(original.id))
    };
    let messages = results.into_values().flatten().map(|stored| stored.message);
    Ok(messages.filter(is_derived_from_original).collect())
}

/// Leaves derived retractions only their chain fields.
pub async fn reduce_retractions(
    transaction: &mut TenantTransaction,
    tenant: TenantId,
    retractions: Vec<Message>,
) -> Result<()> {
    replace_payloads(
        transaction,
        tenant,
        build_bare_retractions(&[], retractions),
    )
    .await
}

/// A retraction must still be sent, so it gets the payload with no personal data that it or its
/// original has. It is erased if neither has one.
fn build_bare_retractions(originals: &[&Message], retractions: Vec<Message>) -> Vec<Replacement> {
    let build_replacement = |mut message: Message| {
        let details = &mut message.details;
        let original = originals
            .iter()
            .find(|original| details.retracts == Some(original.id));
        let withdrawal =
            (details.withdrawal.clone()).or_else(|| original?.details.withdrawal.clone());
        if withdrawal.is_none() {
            mark_payload_erased(details);
        }
        details.uses_standard_family = true;
        details.thin_form = None;
        let payload = withdrawal.map(|withdrawal| withdrawal.payload);
        Replacement {
            message,
            payload: CompressedBytes::new(payload.unwrap_or_default()),
            subjects: Vec::new(),
        }
    };
    retractions.into_iter().map(build_replacement).collect()
}

async fn replace_payloads(
    transaction: &mut TenantTransaction,
    tenant: TenantId,
    replacements: Vec<Replacement>,
) -> Result<()> {
    let replacements: BTreeMap<MessageId, _> = replacements
        .into_iter()
        .map(|replacement| (replacement.message.id, replacement))
        .collect();
    let ids = Vec::from_iter(replacements.keys().copied());
    let store = &mut transaction.store;
    let messages = Vec::from_iter(
        replacements
            .values()
            .map(|replacement| (&replacement.message, &replacement.payload)),
    );
    store.overwrite_messages(tenant, &messages).await?;
    let subjects = Vec::from_iter(
        replacements
            .iter()
            .map(|(id, replacement)| MessageSubjects {
                message: *id,
                hashes: replacement.subjects.clone(),
            }),
    );
    store.update_subject_index(tenant, &ids, &subjects).await?;

    let mut events = store.list_message_events(&ids, None).await?;
    let mut resized_events: Vec<&Event> = Vec::new();
    for event in &mut events {
        let replacement = &replacements[&event.message];
        let old_byte_count = event.byte_count;
        if replacement.message.details.is_erased {
            event.mark_erased(transaction.now);
        } else {
            invalidate_event_payload(event, replacement.payload.byte_count);
        }
        if event.byte_count != old_byte_count {
            resized_events.push(event);
        }
    }
    store.update_event_sizes(&resized_events).await?;
    // The reload makes a worker release its claims, and the new revisions reject its preparations.
    transaction.update_events_and_reload(&mut events).await
}
