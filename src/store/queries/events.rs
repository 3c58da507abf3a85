//! Reads events by key, and writes them.

use super::TenantItem;
use crate::{
    model::{
        chain::FinalityHold,
        counters::ConfigVersion,
        event::Event,
        id::{EndpointId, EventId, MessageId, TenantId},
        message::OrderingKeyHash,
        time::Time,
    },
    store::{
        ReadConnection, WriteTransaction,
        codec::Row,
        error::{Result, StoreError},
        sql::{Sql, row, sql},
    },
};
use std::collections::BTreeSet;

pub fn read_event(row: &Row) -> Result<Event> {
    let hold = match row.get_column("hold_chain")? {
        Some(chain) => Some(FinalityHold {
            chain,
            block_number: row.get_column("hold_block")?,
        }),
        None => None,
    };
    Ok(Event {
        id: row.get_column("id")?,
        tenant: row.get_column("tenant_id")?,
        endpoint: row.get_column("endpoint_id")?,
        message: row.get_column("message_id")?,
        kind: row.get_column("kind")?,
        ordering_key_hash: row.get_column("lane")?,
        byte_count: row.get_column("size")?,
        config_version: row.get_column("version")?,
        supersedes: row.get_column("supersedes")?,
        replay_of: row.get_column("replay_of")?,
        expires_at: row.get_column("expires_at")?,
        revision: row.get_column("revision")?,
        state: row.get_column("state")?,
        stored_state: row.get_column("state")?,
        requested_action: row.get_column("asked")?,
        position: row.get_column("position")?,
        window_start: row.get_column("window_start")?,
        hold,
        claim: row.get_column("claim")?,
        attempt_count: row.get_column("attempts")?,
        limited_attempt_count: row.get_column("tries")?,
        last_attempt: row.get_column("last_attempt")?,
        due_at: row.get_column("due_at")?,
        finished_at: row.get_column("finished_at")?,
        replaced_by: row.get_column("replaced_by")?,
        flags: row.get_column("marks")?,
        // An event whose shape is damaged is shaped again.
        shape: row.get_column("shape").unwrap_or(None),
    })
}

/// The columns that change during an event's life, in the order of [`row_with_state`].
macro_rules! state_columns {
    () => {
        "revision, state, asked, position, window_start, hold_chain, hold_block, claim, \
         attempts, tries, last_attempt, due_at, finished_at, replaced_by, marks, shape"
    };
}

/// A row of the `leading` values followed by the event's [`state_columns`].
macro_rules! row_with_state {
    ($event:ident, $($leading:expr),+) => {
        row![
            $($leading),+,
            $event.revision,
            $event.state,
            $event.requested_action,
            $event.position,
            $event.window_start,
            $event.hold.map(|hold| hold.chain),
            $event.hold.map(|hold| hold.block_number),
            $event.claim,
            $event.attempt_count,
            $event.limited_attempt_count,
            $event.last_attempt,
            $event.due_at,
            $event.finished_at,
            $event.replaced_by,
            $event.flags,
            $event.shape
        ]
    };
}

impl ReadConnection {
    /// In no particular order.
    pub async fn get_events(&mut self, ids: &[EventId]) -> Result<Vec<Event>> {
        let query =
            sql!("SELECT * FROM events WHERE id IN ({rows})").bind_list(ids.iter().copied());
        self.fetch_all(query, read_event).await
    }

    pub async fn get_event(&mut self, id: EventId) -> Result<Option<Event>> {
        Ok(self.get_events(&[id]).await?.pop())
    }

    /// Ordered by message, and then as they were recorded.
    pub async fn list_message_events(
        &mut self,
        messages: &[MessageId],
        endpoint: Option<EndpointId>,
    ) -> Result<Vec<Event>> {
        let join = self.format_lookup_join("events", "e", "e.message_id = r.id");
        let text = format!("WITH r (id) AS ({{rows}}) SELECT e.* FROM r {join} WHERE true");
        // The `CASE` keeps the planner off the endpoint's index, which would read its whole queue.
        let query = sql!(text)
            .add_filter("CASE WHEN endpoint_id = ? THEN 1 END = 1", endpoint)
            .bind_list(BTreeSet::from_iter(messages.iter().copied()));
        let mut events = self.fetch_all(query, read_event).await?;
        events.sort_by_key(|event| (event.message, event.id));
        Ok(events)
    }

    /// The lowest configuration version among the tenant's events. It reads them all.
    pub async fn get_oldest_event_version(
        &mut self,
        tenant: TenantId,
    ) -> Result<Option<ConfigVersion>> {
        let text = "SELECT min(version) AS version FROM events \
            WHERE endpoint_id IN (SELECT id FROM endpoints WHERE tenant_id = ?)";
        self.fetch_value(sql!(text, tenant), "version").await
    }

    pub async fn list_unfinished_events(
        &mut self,
        endpoint: EndpointId,
        limit: usize,
    ) -> Result<Vec<Event>> {
        let query = sql!(
            "SELECT * FROM events WHERE endpoint_id = ? AND state IN (1, 2, 3, 4) LIMIT ?",
            endpoint,
            limit
        );
        self.fetch_all(query, read_event).await
    }

    /// Events that are still queued or held although their `expiresAt` has passed.
    pub async fn list_overdue_events(
        &mut self,
        now: Time,
        limit: usize,
    ) -> Result<Vec<TenantItem<EventId>>> {
        let text = "SELECT tenant_id, id FROM events WHERE expires_at <= ? AND state IN (1, 2) \
            ORDER BY expires_at LIMIT ?";
        let read_row = |row: &Row| {
            Ok(TenantItem {
                tenant: row.get_column("tenant_id")?,
                item: row.get_column("id")?,
            })
        };
        self.fetch_all(sql!(text, now, limit), read_row).await
    }
}

impl WriteTransaction {
    /// Fails unless every row still has its event's `revision`, which it then increments.
    pub async fn update_events(&mut self, events: &mut [Event]) -> Result<()> {
        let updated_count = self
            .connection
            .execute_statement(build_update(events))
            .await?;
        check_updated_count(events, updated_count)?;
        for event in events {
            self.statistics.record_event_update(event);
            event.mark_stored();
        }
        Ok(())
    }

    /// Separate from [`Self::update_events`], since only a transform or a reshaping changes a
    /// size.
    pub async fn update_event_sizes(&mut self, events: &[&Event]) -> Result<()> {
        let statement = sql!(
            "WITH r (id, size) AS ({rows}) UPDATE events SET size = r.size FROM r \
             WHERE events.id = r.id"
        );
        self.execute_statement(
            statement.bind_rows(events.iter().map(|event| row![event.id, event.byte_count])),
        )
        .await
    }

    /// Writes the columns that [`Self::update_events`] treats as fixed, for a message that was
    /// admitted late.
    pub async fn update_keys_and_causes(
        &mut self,
        events: &[Event],
        key: OrderingKeyHash,
    ) -> Result<()> {
        let statement = sql!(
            "WITH r (id, lane, supersedes) AS ({rows}) \
             UPDATE events SET lane = r.lane, supersedes = r.supersedes FROM r \
             WHERE events.id = r.id"
        );
        self.execute_statement(
            statement.bind_rows(
                events
                    .iter()
                    .map(|event| row![event.id, key, event.supersedes]),
            ),
        )
        .await
    }
}

pub fn build_insert(events: &[Event]) -> Sql<'_> {
    let statement = sql!(concat!(
        "INSERT INTO events (id, tenant_id, endpoint_id, message_id, kind, lane, size, version, \
         supersedes, replay_of, expires_at, ",
        state_columns!(),
        ") {rows}"
    ));
    statement.bind_rows(events.iter().map(|event| {
        row_with_state!(
            event,
            event.id,
            event.tenant,
            event.endpoint,
            event.message,
            event.kind,
            event.ordering_key_hash,
            event.byte_count,
            event.config_version,
            event.supersedes,
            event.replay_of,
            event.expires_at
        )
    }))
}

/// Changes the rows that still have their event's `revision`.
pub fn build_update(events: &[Event]) -> Sql<'_> {
    let statement = sql!(concat!(
        "WITH r (id, ",
        state_columns!(),
        ") AS ({rows}) UPDATE events SET revision = r.revision + 1, state = r.state, asked = \
         r.asked, position = r.position, window_start = r.window_start, hold_chain = \
         r.hold_chain, hold_block = r.hold_block, claim = r.claim, attempts = r.attempts, \
         tries = r.tries, last_attempt = r.last_attempt, due_at = r.due_at, finished_at = \
         r.finished_at, replaced_by = r.replaced_by, marks = r.marks, shape = r.shape FROM r \
         WHERE events.id = r.id AND events.revision = r.revision"
    ));
    statement.bind_rows(events.iter().map(|event| row_with_state!(event, event.id)))
}

pub fn check_updated_count(events: &[Event], updated_count: u64) -> Result<()> {
    if updated_count == events.len() as u64 {
        return Ok(());
    }
    Err(StoreError::InvalidData(format!(
        "only {updated_count} of {} events had the expected revision",
        events.len()
    )))
}
