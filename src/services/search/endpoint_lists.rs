//! Finds an endpoint's events by type, and its attempts by success or by their event's state.

use super::{candidates::CandidateReader, index_view::IndexView};
use crate::{
    error::Result,
    model::{
        attempt::{Attempt, AttemptResult},
        event::Event,
        id::{EndpointId, TenantId},
        search::{INDEXED_STATES, Term},
    },
    store::{AttemptFilter, EventFilter, IdRange, ReadConnection},
};
use std::cmp::Reverse;
use strum::VariantArray;

/// The value of a filter, or without one `all_values`.
fn list_allowed_values<T: Copy>(value: Option<T>, all_values: &[T]) -> Vec<T> {
    value.map_or_else(|| all_values.to_vec(), |value| vec![value])
}

/// The first `range.limit` matching events, in descending order of position.
pub async fn find_events(
    reader: &mut ReadConnection,
    tenant: TenantId,
    endpoint: EndpointId,
    filter: &EventFilter<'_>,
    range: IdRange,
) -> Result<Vec<Event>> {
    let (Some(event_type), None, None) = (filter.event_type, filter.id, filter.message) else {
        return Ok(reader.list_events(endpoint, filter, range).await?);
    };
    let index = IndexView::open_snapshot(reader, tenant).await?;
    let Some(messages) = index.list_unindexed_messages(reader).await? else {
        return Ok(reader.list_events(endpoint, filter, range).await?);
    };
    let unindexed_keys = reader
        .list_event_positions(endpoint, filter, &messages)
        .await?;
    let states = list_allowed_values(filter.state, &INDEXED_STATES).into_iter();
    let terms = states.map(|state| Term::from_event(endpoint, event_type, state));
    let clauses = vec![terms.collect()];
    let mut candidates = CandidateReader::new(tenant, clauses, unindexed_keys, range);

    let mut events = Vec::new();
    while let Some(keys) = (candidates.read_batch(reader, range.limit - events.len())).await? {
        events.extend(
            reader
                .get_events_by_position(endpoint, filter, &keys)
                .await?,
        );
        events.sort_by_key(|event| Reverse(event.position));
        events.truncate(range.limit);
    }
    Ok(events)
}

/// The first `range.limit` matching attempts, the newest first.
pub async fn find_attempts(
    reader: &mut ReadConnection,
    tenant: TenantId,
    endpoint: EndpointId,
    filter: &AttemptFilter,
    range: IdRange,
) -> Result<Vec<Attempt>> {
    let has_sql_index = filter.event.is_some()
        || (filter.event_state.is_none() && filter.result != Some(AttemptResult::Success));
    if has_sql_index {
        return Ok(reader.list_attempts(endpoint, filter, range).await?);
    }
    let index = IndexView::open_snapshot(reader, tenant).await?;
    let Some(messages) = index.list_unindexed_messages(reader).await? else {
        return Ok(reader.list_attempts(endpoint, filter, range).await?);
    };
    let unindexed_keys = reader
        .list_attempt_keys(endpoint, filter, &messages)
        .await?;
    let mut terms = Vec::new();
    for state in list_allowed_values(filter.event_state, &INDEXED_STATES) {
        for result in list_allowed_values(filter.result, AttemptResult::VARIANTS) {
            terms.push(Term::from_attempt(endpoint, state, result));
        }
    }
    let mut candidates = CandidateReader::new(tenant, vec![terms], unindexed_keys, range);

    let mut attempts = Vec::new();
    while let Some(keys) = (candidates.read_batch(reader, range.limit - attempts.len())).await? {
        attempts.extend(reader.get_attempts_by_key(endpoint, filter, &keys).await?);
        // A cursor can fall between attempts that share a key.
        attempts.retain(|attempt| (range.low..=range.high).contains(&attempt.id.0));
        attempts.sort_by_key(|attempt| Reverse(attempt.id));
        attempts.truncate(range.limit);
    }
    Ok(attempts)
}
