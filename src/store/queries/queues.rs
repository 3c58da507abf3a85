//! The state of endpoints' queues.

use super::{TenantItem, events::read_event};
use crate::{
    model::{
        counters::Position,
        event::{Event, EventSummary},
        id::EndpointId,
        message::OrderingKeyHash,
    },
    store::{ReadConnection, codec::Row, error::Result, sql::sql},
};
use std::collections::HashMap;

pub struct QueueRange {
    /// `None` is every key.
    pub key: Option<OrderingKeyHash>,
    pub after: Position,
    pub through: Position,
    pub limit: usize,
}

fn read_summary(row: &Row) -> Result<EventSummary> {
    Ok(EventSummary {
        id: row.get_column("id")?,
        position: row.get_column("position")?,
        ordering_key_hash: row.get_column("lane")?,
        byte_count: row.get_column("size")?,
        window_start: row.get_column("window_start")?,
        due_at: row.get_column("due_at")?,
        last_attempt: row.get_column("last_attempt")?,
    })
}

impl ReadConnection {
    pub async fn list_queued_events(
        &mut self,
        endpoint: EndpointId,
        range: QueueRange,
    ) -> Result<Vec<EventSummary>> {
        let text = "SELECT id, position, lane, size, window_start, due_at, last_attempt \
            FROM events WHERE endpoint_id = ? AND state = 1 AND position > ? AND position <= ?";
        let key_condition = if range.key == Some(OrderingKeyHash::NONE) {
            "lane = ?"
        } else {
            "lane <> 0 AND lane = ?"
        };
        let query = sql!(text, endpoint, range.after, range.through)
            .add_filter(key_condition, range.key)
            .push_text("ORDER BY position LIMIT ?")
            .bind_value(&range.limit);
        self.fetch_all(query, read_summary).await
    }

    /// The events with a pending test, stop or Resend, in that order.
    pub async fn list_requested_events(
        &mut self,
        endpoint: EndpointId,
        limit: usize,
    ) -> Result<Vec<Event>> {
        let text = "SELECT * FROM events WHERE endpoint_id = ? AND asked <> 0 AND state <> 3 \
            ORDER BY kind = 2 DESC, asked DESC, id LIMIT ?";
        self.fetch_all(sql!(text, endpoint, limit), read_event)
            .await
    }

    /// The endpoints of `shards` that have something to send, or an open breaker to probe.
    pub async fn list_endpoints_with_work(
        &mut self,
        shards: &[usize],
    ) -> Result<Vec<TenantItem<EndpointId>>> {
        let query = sql!(
            "SELECT tenant_id, id FROM endpoints p \
             WHERE shard IN ({rows}) AND deleted = 0 \
             AND (health LIKE '%\"open\":{%' \
             OR (SELECT 1 FROM events WHERE endpoint_id = p.id AND state = 1 \
             ORDER BY position LIMIT 1) = 1 \
             OR (SELECT 1 FROM events WHERE endpoint_id = p.id AND asked <> 0 LIMIT 1) = 1)"
        );
        let read_row = |row: &Row| {
            Ok(TenantItem {
                tenant: row.get_column("tenant_id")?,
                item: row.get_column("id")?,
            })
        };
        self.fetch_all(query.bind_list(shards.iter().copied()), read_row)
            .await
    }

    /// Among all events that are queued or await a receipt. Those held for finality are left out:
    /// they wait by design.
    pub async fn get_oldest_unfinished_position(&mut self) -> Result<Option<Position>> {
        let query = sql!(
            "SELECT min((SELECT min(position) FROM events \
             WHERE endpoint_id = p.id AND state = s.state)) AS position \
             FROM endpoints p, (SELECT 1 AS state UNION ALL SELECT 3) s WHERE deleted = 0"
        );
        self.fetch_value(query, "position").await
    }

    /// The position of the first queued event of each of `endpoints`.
    pub async fn get_first_queued_positions(
        &mut self,
        endpoints: &[EndpointId],
    ) -> Result<HashMap<EndpointId, Option<Position>>> {
        let query = sql!(
            "WITH r (id) AS ({rows}) SELECT r.id AS id, (SELECT min(position) FROM events \
             WHERE endpoint_id = r.id AND state = 1) AS first_position FROM r"
        );
        let read_row = |row: &Row| Ok((row.get_column("id")?, row.get_column("first_position")?));
        let query = query.bind_list(endpoints.iter().copied());
        Ok(self.fetch_all(query, read_row).await?.into_iter().collect())
    }
}
