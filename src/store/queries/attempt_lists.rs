//! Pages of an endpoint's completed attempts.

use super::{
    IdRange,
    attempts::{ATTEMPT_COLUMNS, read_attempt},
    event_lists::format_state_condition,
};
use crate::{
    model::{
        attempt::{Attempt, AttemptResult},
        event::EventState,
        id::{AttemptId, EndpointId, EventId, MessageId},
        search::{SortKey, to_sort_key},
        time::Time,
    },
    store::{
        ReadConnection,
        error::Result,
        sql::{Sql, row, sql},
    },
};

pub struct AttemptFilter {
    pub event: Option<EventId>,
    pub result: Option<AttemptResult>,
    pub event_state: Option<EventState>,
}

/// Restricts a query of `attempts a` to the completed ones that match `filter`.
fn add_conditions<'a>(query: Sql<'a>, filter: &AttemptFilter) -> Sql<'a> {
    // `<> 0` lets the planner use the index of failures.
    let result_condition = if filter.result == Some(AttemptResult::Success) {
        "result = ?"
    } else {
        "result <> 0 AND result = ?"
    };
    let query = query
        .push_text("AND result IS NOT NULL")
        .add_filter("event_id = ?", filter.event)
        .add_filter(result_condition, filter.result);
    if filter.event_state.is_none() {
        return query;
    }
    query.push_text(&format!(
        "AND (SELECT CASE WHEN {} THEN 1 END FROM events e WHERE e.id = a.event_id) = 1",
        format_state_condition(filter.event_state)
    ))
}

impl ReadConnection {
    /// The newest first. Without `filter.event`, a state or a success is found by a scan.
    pub async fn list_attempts(
        &mut self,
        endpoint: EndpointId,
        filter: &AttemptFilter,
        range: IdRange,
    ) -> Result<Vec<Attempt>> {
        // The `CASE` keeps the planner off the endpoint's index.
        let endpoint_condition = if filter.event.is_some() {
            "CASE WHEN endpoint_id = ? THEN 1 END = 1"
        } else {
            "endpoint_id = ?"
        };
        let text = format!(
            "SELECT {ATTEMPT_COLUMNS} FROM attempts a WHERE {endpoint_condition} \
             AND id BETWEEN ? AND ?"
        );
        let query = add_conditions(sql!(text, endpoint, range.low, range.high), filter)
            .push_text("ORDER BY id DESC LIMIT ?")
            .bind_value(&range.limit);
        self.fetch_decrypted(query, read_attempt).await
    }

    /// The attempts that have one of `keys` and match `filter`, in no particular order.
    pub async fn get_attempts_by_key(
        &mut self,
        endpoint: EndpointId,
        filter: &AttemptFilter,
        keys: &[SortKey],
    ) -> Result<Vec<Attempt>> {
        let condition = "a.endpoint_id = ? AND a.id BETWEEN r.low AND r.high";
        let text = format!(
            "WITH r (low, high) AS ({{rows}}) SELECT {ATTEMPT_COLUMNS} FROM r {} WHERE true",
            self.format_lookup_join("attempts", "a", condition)
        );
        let rows = keys.iter().map(|&key| {
            let time = Time(key);
            row![AttemptId::first_at(time), AttemptId::last_at(time)]
        });
        let query = add_conditions(sql!(text, endpoint), filter).bind_rows(rows);
        self.fetch_decrypted(query, read_attempt).await
    }

    /// The keys of the attempts of `messages` that match `filter`, and possibly of others.
    pub async fn list_attempt_keys(
        &mut self,
        endpoint: EndpointId,
        filter: &AttemptFilter,
        messages: &[MessageId],
    ) -> Result<Vec<SortKey>> {
        // Each `CASE` keeps the planner off an index of the endpoint.
        let text = format!(
            "WITH r (message_id) AS ({{rows}}) SELECT a.id FROM r {} {} \
             WHERE CASE WHEN e.endpoint_id = ? AND ({}) THEN 1 END = 1",
            self.format_lookup_join("events", "e", "e.message_id = r.message_id"),
            self.format_lookup_join("attempts", "a", "a.event_id = e.id"),
            format_state_condition(filter.event_state)
        );
        let query = sql!(text, endpoint)
            .add_filter("CASE WHEN result = ? THEN 1 END = 1", filter.result)
            .bind_list(messages.iter().copied());
        let ids = self.fetch_values(query, "id").await?;
        Ok(ids.into_iter().map(to_sort_key).collect())
    }
}
