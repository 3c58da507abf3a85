//! Pages of an endpoint's events. The time part of an [`IdRange`] is a position here.

use super::{IdRange, events::read_event};
use crate::{
    model::{
        event::{Event, EventState, StoredState},
        id::{EndpointId, EventId, MessageId},
        search::{SortKey, to_sort_key},
    },
    store::{ReadConnection, error::Result, sql::sql},
};
use std::fmt;
use strum::VariantArray;

/// For `events e`.
const TYPE_CONDITION: &str =
    "(SELECT type FROM messages m WHERE m.tenant_id = e.tenant_id AND m.id = e.message_id) = ?";

pub struct EventFilter<'a> {
    pub state: Option<EventState>,
    pub id: Option<EventId>,
    pub message: Option<MessageId>,
    pub event_type: Option<&'a str>,
}

/// Displays as an SQL condition.
struct StateCondition {
    state: StoredState,
    extra_condition: &'static str,
}

impl fmt::Display for StateCondition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "state = {} {}",
            self.state as i64, self.extra_condition
        )
    }
}

/// The inverse of [`Event::get_public_state`]. `None` is every state.
fn list_stored_states(public_state: Option<EventState>) -> Vec<StateCondition> {
    let when = |state, extra_condition| StateCondition {
        state,
        extra_condition,
    };
    let Some(public_state) = public_state else {
        return StoredState::VARIANTS
            .iter()
            .map(|state| when(*state, ""))
            .collect();
    };
    match public_state {
        EventState::Pending => vec![
            when(StoredState::Queued, "AND due_at IS NULL AND asked <> 2"),
            when(StoredState::Held, ""),
            when(StoredState::AwaitingReceipt, ""),
            when(StoredState::TestPending, "AND asked <> 2"),
        ],
        EventState::RetryScheduled => vec![when(
            StoredState::Queued,
            "AND due_at IS NOT NULL AND asked <> 2",
        )],
        EventState::StopPending => vec![
            when(StoredState::Queued, "AND asked = 2"),
            when(StoredState::TestPending, "AND asked = 2"),
        ],
        EventState::Delivered => vec![when(StoredState::Delivered, "")],
        EventState::DeadLetter => vec![when(StoredState::DeadLetter, "")],
        EventState::Stopped => vec![when(StoredState::Stopped, "")],
        EventState::Skipped => vec![when(StoredState::Skipped, "")],
        EventState::Canceled => vec![when(StoredState::Canceled, "")],
        EventState::Expired => vec![when(StoredState::Expired, "")],
    }
}

/// An SQL condition on `events`, which needs parentheses beside an `AND`.
pub(super) fn format_state_condition(public_state: Option<EventState>) -> String {
    let conditions = list_stored_states(public_state);
    Vec::from_iter(conditions.iter().map(ToString::to_string)).join(" OR ")
}

impl ReadConnection {
    /// Merges one index scan for each stored state. Without `filter.id` or `filter.message`, a type
    /// is found by a scan.
    pub async fn list_events(
        &mut self,
        endpoint: EndpointId,
        filter: &EventFilter<'_>,
        range: IdRange,
    ) -> Result<Vec<Event>> {
        // The `CASE` keeps the planner off the endpoint's index.
        let has_key = filter.id.is_some() || filter.message.is_some();
        let endpoint_condition = if has_key {
            "CASE WHEN endpoint_id = ? THEN 1 END = 1"
        } else {
            "endpoint_id = ?"
        };
        let mut query = sql!("SELECT * FROM events WHERE id IN (SELECT id FROM (");
        for (index, state_condition) in list_stored_states(filter.state).iter().enumerate() {
            let union = if index == 0 { "" } else { "UNION ALL" };
            query = query
                .push_text(&format!(
                    "{union} SELECT * FROM (SELECT id, position FROM events e \
                     WHERE {endpoint_condition} AND {state_condition} AND position BETWEEN ? AND ?"
                ))
                .bind_value(&endpoint)
                .bind_value(&to_sort_key(range.low))
                .bind_value(&to_sort_key(range.high))
                .add_filter("id = ?", filter.id)
                .add_filter("message_id = ?", filter.message)
                .add_filter(TYPE_CONDITION, filter.event_type)
                .push_text("ORDER BY position DESC LIMIT ?) one")
                .bind_value(&range.limit);
        }
        let query =
            query.push_text(") merged ORDER BY position DESC LIMIT ?) ORDER BY position DESC");
        self.fetch_all(query.bind_value(&range.limit), read_event)
            .await
    }

    /// The events that have one of `positions` and match the state and type of `filter`, in no
    /// particular order.
    pub async fn get_events_by_position(
        &mut self,
        endpoint: EndpointId,
        filter: &EventFilter<'_>,
        positions: &[SortKey],
    ) -> Result<Vec<Event>> {
        // The index has the state before the position, so each possible state is probed.
        let states = list_stored_states(filter.state).into_iter();
        let states = states.map(|condition| format!("({})", condition.state as i64));
        let condition = "e.endpoint_id = ? AND e.state = s.column1 AND e.position = r.position";
        let text = format!(
            "WITH r (position) AS ({{rows}}) SELECT e.* FROM r CROSS JOIN (VALUES {}) s {} \
             WHERE CASE WHEN {} THEN 1 END = 1",
            Vec::from_iter(states).join(","),
            self.format_lookup_join("events", "e", condition),
            format_state_condition(filter.state)
        );
        let query = sql!(text, endpoint)
            .add_filter(TYPE_CONDITION, filter.event_type)
            .bind_list(positions.iter().copied());
        self.fetch_all(query, read_event).await
    }

    /// The positions of the events of `messages` that match the state and type of `filter`.
    pub async fn list_event_positions(
        &mut self,
        endpoint: EndpointId,
        filter: &EventFilter<'_>,
        messages: &[MessageId],
    ) -> Result<Vec<SortKey>> {
        // The `CASE` keeps the planner off the endpoint's index.
        let text = format!(
            "WITH r (message_id) AS ({{rows}}) SELECT position FROM r {} \
             WHERE CASE WHEN endpoint_id = ? AND ({}) THEN 1 END = 1",
            self.format_lookup_join("events", "e", "e.message_id = r.message_id"),
            format_state_condition(filter.state)
        );
        let query = sql!(text, endpoint)
            .add_filter(TYPE_CONDITION, filter.event_type)
            .bind_list(messages.iter().copied());
        self.fetch_values(query, "position").await
    }
}
