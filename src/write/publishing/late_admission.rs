//! Stores what a family reports about a message that was recorded while that family was failing.

use super::{RetractionLinker, retraction};
use crate::{
    config_cache::TenantSnapshot,
    error::Result,
    model::{
        event::{Event, EventKind, StoredState},
        id::TenantId,
        message::Message,
    },
    shaping::PreparedMessage,
    store::BlockKey,
    write::{EventRecorder, NewEvent, TenantTransaction},
};
use std::collections::HashMap;

/// `prepared.message` has the id of a stored message. Returns whether that now differs from what
/// the caller read.
pub async fn complete_admission(
    transaction: &mut TenantTransaction,
    tenant: TenantId,
    mut prepared: PreparedMessage,
) -> Result<bool> {
    let tenant = transaction.get_snapshot(tenant).await?;
    let stored = transaction
        .store
        .get_message(tenant.id, prepared.message.id)
        .await?;
    // Another worker may have done this meanwhile, or an erasure may have changed the details.
    let Some(stored) = stored.filter(|stored| {
        !stored.has_family_facts()
            && !stored.details.is_erased
            && stored.details.thin_form == prepared.message.details.thin_form
    }) else {
        return Ok(true);
    };
    prepared.message.details.retracted_by = stored.details.retracted_by;
    let mut linker = RetractionLinker::default();
    let mut link = linker
        .link_retraction(transaction, &tenant, &mut prepared)
        .await?;
    let message = &prepared.message;
    if !message.has_family_facts() {
        return Ok(false);
    }
    transaction
        .store
        .update_family_facts(tenant.id, message)
        .await?;

    let mut events = transaction
        .store
        .list_message_events(&[message.id], None)
        .await?;
    apply_chain_state(transaction, &tenant, message, &mut events).await?;
    cancel_if_retracted(transaction, &tenant, message, &mut events).await?;
    for (&endpoint, cause) in link.iter_mut().flat_map(|link| &mut link.causes) {
        match events
            .iter_mut()
            .find(|event| event.endpoint == endpoint && event.kind != EventKind::Replay)
        {
            Some(event) => event.supersede_event(cause),
            None => {
                let new_event = NewEvent {
                    cause: Some(cause),
                    ..NewEvent::new(endpoint, EventKind::Original, prepared.payload.len())
                };
                EventRecorder::new(transaction, &tenant).record_event(message, new_event);
            }
        }
    }
    if let Some(link) = link {
        linker.add_link(tenant.id, message.id, link);
    }
    linker.save_links(transaction).await?;
    transaction.update_events_and_reload(&mut events).await?;
    transaction
        .store
        .update_keys_and_causes(&events, message.hash_ordering_key())
        .await?;
    Ok(true)
}

/// Cancels `events` if the message's block was removed, and holds them if it is not final yet.
async fn apply_chain_state(
    transaction: &mut TenantTransaction,
    tenant: &TenantSnapshot,
    message: &Message,
    events: &mut [Event],
) -> Result<()> {
    let Some(block) = &message.block else {
        return Ok(());
    };
    let key = BlockKey::new(tenant.id, block);
    let is_removed = transaction
        .store
        .get_block_states(std::slice::from_ref(&key))
        .await?
        .get_state(&key)
        .is_removed;
    let head = transaction
        .store
        .get_chain_head(tenant.id, block.chain)
        .await?;
    for event in events {
        if is_removed {
            event.release_claim(transaction.now);
            event.mark_withdrawn(transaction.now);
        } else if let Some(hold) = tenant.catalogue.get_finality_hold(message, head) {
            event.hold_for_finality(hold);
        }
    }
    Ok(())
}

/// Cancels each of `events` whose endpoint already has a retraction of `message`, which it must not
/// follow.
async fn cancel_if_retracted(
    transaction: &mut TenantTransaction,
    tenant: &TenantSnapshot,
    message: &Message,
    events: &mut [Event],
) -> Result<()> {
    let Some(mut later) =
        retraction::find_unmatched_retraction(&mut transaction.store, tenant, message).await?
    else {
        return Ok(());
    };
    later.details.retracts = Some(message.id);
    let mut original = message.clone();
    original.details.retracted_by = Some(later.id);
    let changed = [(tenant.id, &later), (tenant.id, &original)];
    transaction.store.update_message_details(&changed).await?;
    let retractions = transaction
        .store
        .list_message_events(&[later.id], None)
        .await?;
    let first_retraction_ids: HashMap<_, _> = retractions
        .iter()
        .rev()
        .map(|event| (event.endpoint, event.id))
        .collect();
    for event in events {
        if let Some(retraction_id) = first_retraction_ids.get(&event.endpoint) {
            event.replaced_by = Some(*retraction_id);
            event.release_claim(transaction.now);
            event.terminate_as(StoredState::Canceled, transaction.now);
        }
    }
    Ok(())
}
