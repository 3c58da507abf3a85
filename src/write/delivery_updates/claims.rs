//! Loads the events that a group has claimed, and checks the causes of the retractions among them.

use super::ClaimedEvent;
use crate::{
    error::{Error, Result},
    model::{
        event::{Event, StoredState},
        id::EventId,
    },
    store::ReadConnection,
    telemetry::LogError,
    write::TenantTransaction,
};
use std::collections::{HashMap, HashSet};

pub struct LoadedClaims {
    pub claimed: HashMap<EventId, ClaimedEvent>,
    /// The events whose message or body cannot be decoded. They are not in `claimed`.
    pub unreadable: HashSet<EventId>,
}

/// `events` has each of `claimed_ids`. A retraction of an event that a transform kept from the
/// endpoint would disclose that event, so it is skipped: it is updated in `events` and left out of
/// the result.
pub async fn load_claimed_events(
    transaction: &mut TenantTransaction,
    events: &mut HashMap<EventId, Event>,
    claimed_ids: HashSet<EventId>,
) -> Result<LoadedClaims> {
    let claimed: Vec<_> = claimed_ids.iter().map(|id| events[id].clone()).collect();
    let cause_ids: HashSet<_> = claimed
        .iter()
        .filter_map(|event| event.supersedes)
        .collect();
    if !cause_ids.is_empty() {
        // This group may have recorded a cause's success.
        transaction.flush_rows().await?;
    }
    let causes = transaction
        .store
        .get_events(&Vec::from_iter(cause_ids))
        .await?;

    let hidden_causes = find_hidden_causes(&mut transaction.store, &causes).await?;
    let (mut skipped, claimed): (Vec<_>, Vec<_>) = claimed.into_iter().partition(|event| {
        event
            .supersedes
            .is_some_and(|cause| hidden_causes.contains(&cause))
    });
    for event in &mut skipped {
        event.release_claim(transaction.now);
        event.terminate_as(StoredState::Skipped, transaction.now);
    }
    transaction.update_events(&mut skipped).await?;
    events.extend(skipped.into_iter().map(|event| (event.id, event)));

    if !claimed.is_empty() && !transaction.rows.bodies.is_empty() {
        transaction.flush_rows().await?;
    }
    let unfinished_causes: HashSet<_> = causes
        .iter()
        .filter(|cause| !cause.state.is_finished())
        .map(|cause| cause.id)
        .collect();
    let mut claimed_events = HashMap::with_capacity(claimed.len());
    let payloads = transaction.store.load_payloads(claimed).await?;
    for loaded in payloads.events {
        let has_unfinished_cause = loaded
            .event
            .supersedes
            .is_some_and(|cause| unfinished_causes.contains(&cause));
        claimed_events.insert(
            loaded.event.id,
            ClaimedEvent {
                loaded: Box::new(loaded),
                has_unfinished_cause,
            },
        );
    }
    let mut unreadable = HashSet::new();
    for (event, error) in payloads.unreadable {
        Err::<(), _>(Error::from(error)).log_error("load_message", None);
        unreadable.insert(event);
    }
    Ok(LoadedClaims {
        claimed: claimed_events,
        unreadable,
    })
}

/// Those of `causes` that were skipped, and whose message has not reached their endpoint in any
/// other way.
async fn find_hidden_causes(
    reader: &mut ReadConnection,
    causes: &[Event],
) -> Result<HashSet<EventId>> {
    let skipped_causes = Vec::from_iter(
        causes
            .iter()
            .filter(|cause| cause.state == StoredState::Skipped),
    );
    let mut hidden_causes = HashSet::new();
    for endpoint_causes in skipped_causes.chunk_by(|left, right| left.endpoint == right.endpoint) {
        let messages = Vec::from_iter(endpoint_causes.iter().map(|cause| cause.message));
        // A replay may have passed a later transform.
        let copies = reader
            .list_message_events(&messages, Some(endpoint_causes[0].endpoint))
            .await?;
        let visible = copies
            .iter()
            .filter(|copy| copy.is_possibly_delivered() || !copy.state.is_finished());
        let visible_messages: HashSet<_> = visible.map(|copy| copy.message).collect();
        let hidden = endpoint_causes
            .iter()
            .filter(|cause| !visible_messages.contains(&cause.message));
        hidden_causes.extend(hidden.map(|cause| cause.id));
    }
    Ok(hidden_causes)
}
