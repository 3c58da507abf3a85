use super::{
    ChangedMessages, MessageRow, StoredBody, StoredResult, TenantCounters, TenantItem, WakeupBatch,
    attempts, cluster, events, idempotency, messages, payloads, search_changes, statistics,
    tenant_counters,
};
use crate::{
    model::{attempt::Attempt, event::Event},
    store::{WriteTransaction, error::Result},
};

/// The rows that a transaction buffers, so that each table takes one statement.
#[derive(Default)]
pub struct PendingRows {
    pub messages: Vec<MessageRow>,
    pub bodies: Vec<StoredBody>,
    pub events: Vec<Event>,
    /// Stored events, with the revisions that their rows must have.
    pub changed_events: Vec<Event>,
    pub attempts: Vec<Attempt>,
    pub changed_messages: ChangedMessages,
    pub results: Vec<StoredResult>,
    pub wakeups: Vec<TenantItem<WakeupBatch>>,
    pub counters: Vec<TenantCounters>,
}

impl WriteTransaction {
    /// Takes one round trip on PostgreSQL, unless a table has thousands of rows.
    pub async fn write_rows(&mut self, rows: &PendingRows) -> Result<()> {
        let with_snippets = rows.attempts.iter().filter(|row| row.snippet.is_some());
        let tenants = (rows.messages.iter().map(|row| row.tenant))
            .chain(rows.bodies.iter().map(|row| row.tenant))
            .chain(with_snippets.map(|row| row.tenant));
        let keys = self.get_data_keys(Vec::from_iter(tenants)).await?;
        let deltas = self.take_deltas(rows);
        let inserts = vec![
            messages::build_insert(&rows.messages, &keys),
            payloads::build_insert(&rows.bodies, &keys),
            events::build_insert(&rows.events),
            attempts::build_upsert(&rows.attempts, &keys),
            search_changes::build_insert(&rows.changed_messages),
            idempotency::build_upsert(&rows.results),
            cluster::build_wakeup_insert(&rows.wakeups),
            statistics::build_insert(&deltas),
            tenant_counters::build_upsert(&rows.counters),
        ];
        let update = events::build_update(&rows.changed_events);
        let updated_count = self.connection.execute_batch(inserts, update).await?;
        events::check_updated_count(&rows.changed_events, updated_count)
    }
}
