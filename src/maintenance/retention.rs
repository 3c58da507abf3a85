//! Deletes the data whose retention has ended, in batches that never stall traffic.

use super::{BackgroundThrottle, throttle::RetentionShareController};
use crate::{
    config_cache::{TenantCache, TenantSnapshot},
    delivery::WorkerRegistry,
    error::Result,
    model::{
        audit::AUDIT_RETENTION,
        chain::Block,
        counters::Position,
        event::{Event, RequestedAction},
        id::{EventId, MessageId, TenantId},
        message::{Lifecycle, Message},
        time::Time,
    },
    platform::clock::Clock,
    store::{BlockKey, MessageScan, ReadConnection, Store, TenantRow},
    telemetry::LogError,
    write::TransactionManager,
};
use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

const MIN_WAKEUP_RETENTION: Duration = Duration::from_secs(120);
const MIN_PAGE_SIZE: usize = 256;
/// A page has up to this many events for each message that it could have.
const EVENTS_PER_MESSAGE: usize = 4;

pub struct RetentionTask {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub tenants: Arc<TenantCache>,
    pub transactions: Arc<TransactionManager>,
    pub registry: Arc<WorkerRegistry>,
    pub throttle: BackgroundThrottle,
    pub interval: Duration,
    pub lease_duration: Duration,
}

impl RetentionTask {
    pub async fn run_retention(self) {
        let mut controller = RetentionShareController::default();
        loop {
            tokio::time::sleep(self.interval).await;
            if self.registry.is_leader() {
                self.delete_old_wakeups()
                    .await
                    .log_error("delete_old_wakeups", None);
                self.erase_expired_data()
                    .await
                    .log_error("erase_expired_data", None);
                let started_at = Instant::now();
                self.clean_tenants(controller.share)
                    .await
                    .log_error("list_tenants", None);
                controller.record_pass(started_at.elapsed(), self.interval);
            }
        }
    }

    /// A node that has not read a wake-up after several leases has lost its shards anyway.
    async fn delete_old_wakeups(&self) -> Result<()> {
        if !self.store.is_shared() {
            return Ok(());
        }
        let cutoff =
            self.clock.read_steady_time() - MIN_WAKEUP_RETENTION.max(self.lease_duration * 4);
        let mut transaction = self.store.begin_write().await?.with_long_timeout();
        transaction
            .delete_wakeups(Position::from_time(cutoff))
            .await?;
        Ok(transaction.commit_transaction().await?)
    }

    async fn erase_expired_data(&self) -> Result<()> {
        loop {
            let mut transaction = self.store.begin_write().await?;
            let started_at = Instant::now();
            let batch_size = self.throttle.get_batch_size();
            let mut has_more = transaction
                .erase_expired_data(self.clock.read_steady_time(), batch_size * 4)
                .await?;
            let audit_cutoff = self.clock.read_earlier_time() - AUDIT_RETENTION;
            has_more |= transaction
                .delete_old_audit_rows(audit_cutoff, batch_size)
                .await?;
            transaction.commit_transaction().await?;
            if !has_more {
                return Ok(());
            }
            self.throttle.yield_to_publishes(started_at).await;
        }
    }

    async fn clean_tenants(&self, share: f64) -> Result<()> {
        let tenants = self.store.acquire_reader().await?.list_tenants().await?;
        for tenant in tenants {
            self.clean_tenant(&tenant, share)
                .await
                .log_error("delete_old_messages", Some(tenant.id));
        }
        Ok(())
    }

    async fn clean_tenant(&self, row: &TenantRow, share: f64) -> Result<()> {
        // An event finishes after its message was accepted, so everything deletable belongs to a
        // message this old.
        let cutoff = self.clock.read_earlier_time() - row.settings.get_retention();
        let mut scan = MessageScan::new(MessageId::last_at(cutoff));
        if self
            .store
            .acquire_reader()
            .await?
            .scan_messages(row.id, &mut scan.clone(), 1)
            .await?
            .is_empty()
        {
            return Ok(());
        }
        let Some(tenant) = self.tenants.find_at_version(row.id, row.version).await? else {
            return Ok(());
        };
        let mut has_deleted = false;
        loop {
            let started_at = Instant::now();
            let page_size = self.throttle.get_batch_size().max(MIN_PAGE_SIZE);
            let step = RetentionStep {
                tenant: &tenant,
                cutoff,
                page_size,
            };
            let rows = if has_deleted {
                self.delete_page(&step, &mut scan).await?
            } else {
                self.skip_or_delete_page(&step, &mut scan).await?
            };
            has_deleted = !rows.is_empty();
            if !rows.has_more {
                return Ok(());
            }
            self.throttle.limit_share(started_at, share).await;
        }
    }

    /// Passes a page with nothing to delete, such as one of a paused backlog, without taking the
    /// tenant's lock.
    async fn skip_or_delete_page(
        &self,
        step: &RetentionStep<'_>,
        scan: &mut MessageScan,
    ) -> Result<DeletableRows> {
        let mut advanced_scan = *scan;
        let rows = step
            .find_deletable(&mut self.store.acquire_reader().await?, &mut advanced_scan)
            .await?;
        if !rows.is_empty() {
            return self.delete_page(step, scan).await;
        }
        *scan = advanced_scan;
        Ok(rows)
    }

    async fn delete_page(
        &self,
        step: &RetentionStep<'_>,
        scan: &mut MessageScan,
    ) -> Result<DeletableRows> {
        let mut transaction = self.transactions.begin_transaction(step.tenant.id).await?;
        let rows = step.find_deletable(&mut transaction.store, scan).await?;
        transaction.store.delete_events(&rows.events).await?;
        transaction
            .store
            .delete_messages(step.tenant.id, &rows.messages)
            .await?;
        for message in rows.messages.iter().chain(&rows.event_messages) {
            transaction.mark_message_changed(step.tenant.id, *message);
        }
        transaction.commit_and_notify().await?;
        Ok(rows)
    }
}

struct DeletableRows {
    events: Vec<EventId>,
    /// The message of each of `events`.
    event_messages: Vec<MessageId>,
    messages: Vec<MessageId>,
    /// The scan has not ended.
    has_more: bool,
}

impl DeletableRows {
    fn is_empty(&self) -> bool {
        self.events.is_empty() && self.messages.is_empty()
    }
}

struct RetentionStep<'a> {
    tenant: &'a TenantSnapshot,
    cutoff: Time,
    page_size: usize,
}

fn get_provisional_block(message: &Message) -> Option<&Block> {
    if message.lifecycle == Lifecycle::Provisional {
        message.block.as_ref()
    } else {
        None
    }
}

impl RetentionStep<'_> {
    async fn find_deletable(
        &self,
        reader: &mut ReadConnection,
        scan: &mut MessageScan,
    ) -> Result<DeletableRows> {
        let MessagePage {
            mut messages,
            has_more,
        } = read_message_page(reader, self.tenant.id, scan, self.page_size).await?;
        let removed_ids = self.remove_retractable(reader, &mut messages).await?;
        let mut message_ids: Vec<_> = messages.iter().map(|message| message.id).collect();
        let is_deletable = |event: &Event| {
            // A reorganisation may have removed its block and not yet withdrawn it.
            (event.is_withdrawn() || !removed_ids.contains(&event.message))
                && event.requested_action == RequestedAction::None
                && event
                    .finished_at
                    .is_some_and(|finished_at| finished_at <= self.cutoff)
        };
        let events = reader.list_message_events(&message_ids, None).await?;
        let (deletable, kept): (Vec<_>, Vec<_>) = events.into_iter().partition(is_deletable);
        let referenced_ids: HashSet<_> = kept.iter().map(|event| event.message).collect();
        message_ids.retain(|id| !referenced_ids.contains(id));
        Ok(DeletableRows {
            events: deletable.iter().map(|event| event.id).collect(),
            event_messages: deletable.iter().map(|event| event.message).collect(),
            messages: message_ids,
            has_more,
        })
    }

    /// While its block can still be removed, a provisional message is needed for its retraction.
    /// Returns those whose block has been removed.
    async fn remove_retractable(
        &self,
        reader: &mut ReadConnection,
        messages: &mut Vec<Message>,
    ) -> Result<HashSet<MessageId>> {
        let tenant = self.tenant;
        let keys: Vec<_> = messages
            .iter()
            .filter_map(get_provisional_block)
            .map(|block| BlockKey::new(tenant.id, block))
            .collect();
        if keys.is_empty() {
            return Ok(HashSet::new());
        }
        let states = reader.get_block_states(&keys).await?;
        let heads = reader.get_chain_heads(&[tenant.id]).await?;
        let is_removed = |block: &Block| {
            states
                .get_state(&BlockKey::new(tenant.id, block))
                .is_removed
        };
        let has_no_pending_work = |block: &Block| {
            let head = heads.get_head(tenant.id, block.chain);
            is_removed(block) || tenant.catalogue.is_final(block, head)
        };
        messages.retain(|message| get_provisional_block(message).is_none_or(has_no_pending_work));
        let removed = messages
            .iter()
            .filter(|message| get_provisional_block(message).is_some_and(is_removed));
        Ok(removed.map(|message| message.id).collect())
    }
}

pub struct MessagePage {
    pub messages: Vec<Message>,
    pub has_more: bool,
}

/// The next `limit` messages of `scan`, or fewer if they have many events.
pub async fn read_message_page(
    reader: &mut ReadConnection,
    tenant: TenantId,
    scan: &mut MessageScan,
    limit: usize,
) -> Result<MessagePage> {
    let scanned = reader.scan_messages(tenant, scan, limit).await?;
    let has_more = scanned.len() == limit;
    let event_counts = reader
        .count_message_events(&Vec::from_iter(
            scanned.iter().map(|scanned| scanned.message.id),
        ))
        .await?;
    let mut messages = Vec::with_capacity(scanned.len());
    let mut event_count = 0;
    for scanned in scanned {
        event_count += event_counts.get(&scanned.message.id).unwrap_or(&0);
        scan.advance_past(&scanned.message);
        messages.push(scanned.message);
        if event_count >= limit * EVENTS_PER_MESSAGE {
            return Ok(MessagePage {
                messages,
                has_more: true,
            });
        }
    }
    Ok(MessagePage { messages, has_more })
}
