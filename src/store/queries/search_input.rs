//! Reads the rows that the search index is built from, and those that it does not cover yet.

use super::{event_lists::format_state_condition, message_codec::read_details};
use crate::{
    crypto::DataKey,
    model::{
        attempt::AttemptResult,
        event::EventState,
        id::{AttemptId, EndpointId, MessageId, TenantId},
        search::{INDEXED_STATES, Segment, SortKey, Term, to_sort_key},
        time::Time,
    },
    store::{
        ReadConnection,
        codec::Row,
        error::{Result, StoreError},
        sql::{row, sql},
    },
};
use std::sync::LazyLock;

/// The index in [`INDEXED_STATES`] of an event's public state.
static STATE_INDEX: LazyLock<String> = LazyLock::new(|| {
    let cases = INDEXED_STATES.iter().enumerate().map(|(index, state)| {
        format!(
            "WHEN {} THEN {index} ",
            format_state_condition(Some(*state))
        )
    });
    format!("CAST(CASE {}END AS BIGINT)", String::from_iter(cases))
});

pub struct IndexableMessage {
    pub key: SortKey,
    pub event_type: String,
    pub version: u32,
    /// Empty if its details cannot be decoded.
    pub consumers: Vec<String>,
}

/// An event with one of its completed attempts. An event with several is repeated.
pub struct EventAttempt {
    pub message_key: SortKey,
    pub endpoint: EndpointId,
    pub position: SortKey,
    pub state: EventState,
    pub attempt: Option<(AttemptId, AttemptResult)>,
}

/// The hash is keyed, so the index does not reveal a consumer's name.
pub fn to_consumer_term(data_key: &DataKey, consumer: &str) -> Term {
    Term::from_consumer_hash(data_key.hash_value("search-consumer", consumer.as_bytes()))
}

fn read_event_attempt(row: &Row) -> Result<EventAttempt> {
    let state = row.get_column::<Option<usize>>("state_index")?;
    let state = state.and_then(|index| INDEXED_STATES.get(index));
    let attempt: Option<AttemptId> = row.get_column("attempt_id")?;
    Ok(EventAttempt {
        message_key: to_sort_key(row.get_column("message_id")?),
        endpoint: row.get_column("endpoint_id")?,
        position: row.get_column("position")?,
        state: *state.ok_or_else(|| StoreError::InvalidData("unknown event `state`".into()))?,
        attempt: attempt.zip(row.get_column("result")?),
    })
}

impl ReadConnection {
    /// The key of the message with which those after `after` reach `row_count` events. A message
    /// without events counts as one. It reads only indexes.
    pub async fn find_segment_end(
        &mut self,
        tenant: TenantId,
        after: SortKey,
        row_count: usize,
    ) -> Result<Option<SortKey>> {
        let text = "SELECT m.id FROM messages m LEFT JOIN events e ON e.message_id = m.id \
            WHERE m.tenant_id = ? AND m.id > ? ORDER BY m.id LIMIT 1 OFFSET ?";
        let query = sql!(text, tenant, MessageId::last_at(Time(after)), row_count - 1);
        let id = self.fetch_optional_value(query, "id").await?;
        Ok(id.map(to_sort_key))
    }

    /// The first `limit` messages of `segment`.
    pub async fn list_indexable_messages(
        &mut self,
        tenant: TenantId,
        segment: Segment,
        limit: usize,
    ) -> Result<Vec<IndexableMessage>> {
        let data_key = self.get_data_key(tenant).await?;
        let text = "SELECT id, type, version, clear_details, details FROM messages \
            WHERE tenant_id = ? AND id BETWEEN ? AND ? ORDER BY id LIMIT ?";
        let first = MessageId::first_at(Time(segment.first_key));
        let last = MessageId::last_at(Time(segment.last_key));
        let read_row = |row: &Row| {
            let id = row.get_column("id")?;
            let details = read_details(row, &data_key, id).unwrap_or_default();
            Ok(IndexableMessage {
                key: to_sort_key(id.0),
                event_type: row.get_column("type").unwrap_or_default(),
                version: row.get_column("version").unwrap_or_default(),
                consumers: details.consumers.unwrap_or_default(),
            })
        };
        self.fetch_all(sql!(text, tenant, first, last, limit), read_row)
            .await
    }

    /// Omits a row that cannot be decoded.
    pub async fn list_event_attempts(
        &mut self,
        tenant: TenantId,
        segment: Segment,
    ) -> Result<Vec<EventAttempt>> {
        // The outer joins fix the order of the tables in both planners.
        let text = format!(
            "SELECT m.id AS message_id, e.endpoint_id, e.position, {} AS state_index, \
             a.id AS attempt_id, a.result FROM messages m \
             LEFT JOIN events e ON e.message_id = m.id LEFT JOIN attempts a ON a.event_id = e.id \
             WHERE m.tenant_id = ? AND m.id BETWEEN ? AND ? AND coalesce(e.state, -1) >= 0",
            *STATE_INDEX
        );
        let first = MessageId::first_at(Time(segment.first_key));
        let last = MessageId::last_at(Time(segment.last_key));
        let query = sql!(text, tenant, first, last);
        let rows = self.fetch_all(query, |row| Ok(read_event_attempt(row).ok()));
        Ok(rows.await?.into_iter().flatten().collect())
    }

    /// Up to `limit` of the messages after `after`.
    pub async fn list_message_ids_after(
        &mut self,
        tenant: TenantId,
        after: SortKey,
        limit: usize,
    ) -> Result<Vec<MessageId>> {
        let text = "SELECT id FROM messages WHERE tenant_id = ? AND id > ? ORDER BY id LIMIT ?";
        let query = sql!(text, tenant, MessageId::last_at(Time(after)), limit);
        self.fetch_values(query, "id").await
    }

    /// The ids of the messages with these `keys` that still exist, in no particular order.
    pub async fn resolve_message_keys(
        &mut self,
        tenant: TenantId,
        keys: &[SortKey],
    ) -> Result<Vec<MessageId>> {
        // A subquery and not a join, whose plan would depend on the table's statistics.
        let query = sql!(
            "WITH r (low, high) AS ({rows}) SELECT (SELECT id FROM messages \
             WHERE tenant_id = ? AND id BETWEEN r.low AND r.high ORDER BY id LIMIT 1) AS id FROM r",
            tenant
        );
        let rows = keys.iter().map(|&key| {
            let time = Time(key);
            row![MessageId::first_at(time), MessageId::last_at(time)]
        });
        let ids: Vec<Option<_>> = self.fetch_values(query.bind_rows(rows), "id").await?;
        Ok(ids.into_iter().flatten().collect())
    }
}
