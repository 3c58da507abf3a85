//! Cancels the events of a removed block, and retracts each one that may have been delivered.

use super::{ReorgResult, retractions::Original};
use crate::{
    config_cache::TenantSnapshot,
    crypto::CompressedBytes,
    error::Result,
    model::{
        counters::ConfigVersion,
        deduplication::DeduplicationKey,
        event::{Event, EventKind},
        id::{EndpointId, EventId},
        message::{Lifecycle, Message, MessageDetails},
    },
    write::{EventRecorder, NewEvent, TenantTransaction},
};
use bytes::Bytes;
use std::collections::BTreeMap;

/// The event that an endpoint's retraction supersedes.
struct Cause {
    id: EventId,
    /// The retraction is shaped under the same consent.
    config_version: ConfigVersion,
}

/// `originals` are sorted by id. The events of an undecodable one are canceled, and are retracted
/// if the reorganisation is reported again after its repair.
pub async fn withdraw_messages(
    transaction: &mut TenantTransaction,
    tenant: &TenantSnapshot,
    originals: &[Original],
    result: &mut ReorgResult,
) -> Result<()> {
    let ids = Vec::from_iter(originals.iter().map(|original| original.id));
    let mut events = transaction.store.list_message_events(&ids, None).await?;
    let mut changed_events = Vec::new();
    for events in events.chunk_by_mut(|left, right| left.message == right.message) {
        let original = &originals[ids.partition_point(|id| *id < events[0].message)];
        let causes = find_causes(tenant, events);
        // They were withdrawn when the block was removed before.
        if causes.is_empty() && events.iter().all(Event::is_withdrawn) {
            continue;
        }
        for event in events.iter_mut().filter(|event| !event.is_withdrawn()) {
            result.events_canceled += usize::from(!event.state.is_finished());
            event.mark_withdrawn(transaction.now);
        }
        if let Some(message) = &original.message
            && !causes.is_empty()
        {
            result.events_retracted += causes.len();
            let (retraction, payload) =
                build_retraction(tenant, message, original.family_payload.clone());
            record_retraction(
                EventRecorder::new(transaction, tenant),
                retraction,
                payload,
                causes,
                events,
            );
        }
        changed_events.extend_from_slice(events);
    }
    transaction
        .update_events_and_reload(&mut changed_events)
        .await?;
    // A publisher may have used a retraction's key itself, which must not block the reorganisation.
    EventRecorder::new(transaction, tenant)
        .resolve_key_conflicts()
        .await?;
    transaction.flush_rows().await
}

/// For each endpoint that may have received one of a message's `events`, and has no retraction of
/// it yet.
fn find_causes(tenant: &TenantSnapshot, events: &[Event]) -> BTreeMap<EndpointId, Cause> {
    let mut causes = BTreeMap::new();
    for event in events {
        if event.is_possibly_delivered() && tenant.routes.get_endpoint(event.endpoint).is_some() {
            causes.insert(
                event.endpoint,
                Cause {
                    id: event.replay_of.unwrap_or(event.id),
                    config_version: event.config_version,
                },
            );
        }
    }
    for event in events.iter().filter(|event| event.replaced_by.is_some()) {
        causes.remove(&event.endpoint);
    }
    causes
}

/// Without a `family_payload` it gets the one that was stored with `original`, which has no
/// personal data.
fn build_retraction(
    tenant: &TenantSnapshot,
    original: &Message,
    family_payload: Option<Bytes>,
) -> (Message, Bytes) {
    let MessageDetails {
        consumers,
        ordering_key,
        request,
        withdrawal,
        traceparent,
        tracestate,
        ..
    } = original.details.clone();
    let (stored_type, stored_payload) = withdrawal
        .map(|withdrawal| (withdrawal.event_type, withdrawal.payload))
        .unwrap_or_default();
    let event_type = tenant
        .catalogue
        .get_rules(&original.event_type)
        .retracted_by
        .clone()
        .unwrap_or(stored_type);
    let rules = tenant.catalogue.get_rules(&event_type);
    let details = MessageDetails {
        consumers,
        ordering_key,
        request,
        traceparent,
        tracestate,
        retracts: Some(original.id),
        uses_standard_family: family_payload.is_none(),
        is_derived: true,
        // For an erasure after retention has deleted the original.
        withdrawal: original.details.withdrawal.clone(),
        // So that the family does not shape its own output.
        thin_form: original
            .details
            .thin_form
            .filter(|_| family_payload.is_some()),
        ..MessageDetails::default()
    };
    let retraction = Message {
        deduplication_key: original
            .get_source_id()
            .map(|source_id| DeduplicationKey::from_fact(&event_type, rules.version, source_id)),
        lifecycle: Lifecycle::Retracted,
        block: original.block.clone(),
        ..Message::new(event_type, &rules, details)
    };
    (
        retraction,
        family_payload.unwrap_or_else(|| stored_payload.into()),
    )
}

/// Also marks `withdrawn_events` as replaced.
fn record_retraction(
    mut recorder: EventRecorder,
    retraction: Message,
    payload: Bytes,
    causes: BTreeMap<EndpointId, Cause>,
    withdrawn_events: &mut [Event],
) {
    let byte_count = payload.len();
    let retraction = recorder.record_message(retraction, CompressedBytes::new(payload));
    let mut retraction_ids = BTreeMap::new();
    for (endpoint, cause) in causes {
        let new_event = NewEvent {
            config_version: Some(cause.config_version),
            supersedes: Some(cause.id),
            ..NewEvent::new(endpoint, EventKind::Original, byte_count)
        };
        retraction_ids.insert(endpoint, recorder.record_event(&retraction, new_event));
    }
    for event in withdrawn_events {
        if let Some(id) = retraction_ids.get(&event.endpoint) {
            event.replaced_by = Some(*id);
        }
    }
}
