//! Replay and recovery: both append stored messages to an endpoint's queue again.

use super::JobRunner;
use crate::{
    config_cache::TenantSnapshot,
    error::Result,
    model::{
        endpoint::Endpoint,
        event::{Event, EventKind},
        id::{EndpointId, MessageId, TenantId},
        message::{ALERT_PREFIX, Message, TEST_TYPE},
        time::Time,
    },
    policy::routing::matches_subscription,
    store::{BlockKey, BlockStates, MessageScan, ReadConnection, ScannedMessage},
    write::{EventRecorder, NewEvent, TenantTransaction},
};
use serde::{Deserialize, Serialize};
use std::{
    collections::{HashMap, HashSet},
    time::Instant,
};

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Resubmission {
    pub endpoint: EndpointId,
    pub selection: Selection,
    #[serde(rename = "sweep")]
    pub scan: MessageScan,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Selection {
    Replay,
    DeadLetters,
    DeadLettersAndMissed,
}

#[derive(Default)]
pub struct ResubmissionCounts {
    /// Events that are replayed or recovered.
    pub existing_count: usize,
    /// Messages for which the endpoint had no event.
    pub missed_count: usize,
}

/// What a resubmission does for one message.
struct MessagePlan {
    scanned: ScannedMessage,
    /// The events to replay or recover. With none, the message was missed and gets its first event.
    events: Vec<Event>,
}

struct PagePlan {
    messages: Vec<MessagePlan>,
    has_more: bool,
}

impl JobRunner {
    /// Counts what `resubmission` would do, without a lock.
    pub async fn count_resubmission(
        &self,
        tenant: &TenantSnapshot,
        mut resubmission: Resubmission,
    ) -> Result<ResubmissionCounts> {
        let mut counts = ResubmissionCounts::default();
        loop {
            let started_at = Instant::now();
            let limit = self.throttle.get_batch_size() * 4;
            let page = self
                .plan_page(
                    &mut self.store.acquire_reader().await?,
                    tenant,
                    &mut resubmission,
                    limit,
                )
                .await?;
            for plan in page.messages {
                counts.existing_count += plan.events.len();
                counts.missed_count += usize::from(plan.events.is_empty());
            }
            if !page.has_more {
                return Ok(counts);
            }
            self.throttle.yield_to_publishes(started_at).await;
        }
    }

    /// Returns whether more may be left.
    pub(super) async fn resubmit_page(
        &self,
        transaction: &mut TenantTransaction,
        tenant: TenantId,
        resubmission: &mut Resubmission,
        limit: usize,
    ) -> Result<bool> {
        let Some(tenant) = transaction.find_snapshot(tenant).await? else {
            return Ok(false);
        };
        let page = self
            .plan_page(&mut transaction.store, &tenant, resubmission, limit)
            .await?;
        let mut recovered = Vec::new();
        for MessagePlan { scanned, events } in page.messages {
            if events.is_empty() {
                if scanned.message.details.retracts.is_some() {
                    // Its cause may be among them.
                    transaction
                        .update_events(&mut std::mem::take(&mut recovered))
                        .await?;
                }
                record_missed_message(transaction, &tenant, resubmission.endpoint, &scanned)
                    .await?;
            }
            for mut event in events {
                if resubmission.selection == Selection::Replay {
                    EventRecorder::new(transaction, &tenant)
                        .record_replay(&scanned.message, &event);
                } else {
                    event.recover_dead_letter(
                        transaction.allocate_position(tenant.id),
                        transaction.now,
                    );
                    transaction.notify_appended(tenant.id, event.endpoint);
                    recovered.push(event);
                }
            }
        }
        transaction.update_events(&mut recovered).await?;
        Ok(page.has_more)
    }

    /// Advances the resubmission's scan by up to `limit` messages.
    async fn plan_page(
        &self,
        reader: &mut ReadConnection,
        tenant: &TenantSnapshot,
        resubmission: &mut Resubmission,
        limit: usize,
    ) -> Result<PagePlan> {
        let Resubmission {
            endpoint,
            selection,
            scan,
        } = resubmission;
        let Some(endpoint) = tenant.routes.get_endpoint(*endpoint) else {
            return Ok(PagePlan {
                messages: Vec::new(),
                has_more: false,
            });
        };
        let now = self.clock.read_earlier_time();
        let mut page = reader.scan_messages(tenant.id, scan, limit).await?;
        let has_more = page.len() == limit;
        page.retain(|ScannedMessage { message, .. }| {
            scan.covers_timestamp(message, now)
                && message
                    .details
                    .expires_at
                    .is_none_or(|expires_at| expires_at > now)
        });
        let mut events_by_message = HashMap::<_, Vec<_>>::new();
        let message_ids = Vec::from_iter(page.iter().map(|scanned| scanned.message.id));
        for event in reader
            .list_message_events(&message_ids, Some(endpoint.id))
            .await?
        {
            events_by_message
                .entry(event.message)
                .or_default()
                .push(event);
        }
        let missed_filter = match selection {
            Selection::DeadLettersAndMissed => {
                Some(MissedFilter::load_for_page(reader, tenant, endpoint, &page, now).await?)
            }
            _ => None,
        };
        let mut messages = Vec::new();
        for scanned in page {
            let mut events = events_by_message
                .remove(&scanned.message.id)
                .unwrap_or_default();
            let is_missed = events.is_empty()
                && missed_filter
                    .as_ref()
                    .is_some_and(|filter| filter.is_missed(&scanned.message));
            events.retain(|event| selection.includes_event(event));
            if is_missed || !events.is_empty() {
                messages.push(MessagePlan { scanned, events });
            }
        }
        Ok(PagePlan { messages, has_more })
    }
}

impl Selection {
    fn includes_event(self, event: &Event) -> bool {
        match self {
            Self::Replay => {
                matches!(event.kind, EventKind::Original | EventKind::Alert)
                    && event.is_replayable()
            }
            Self::DeadLetters | Self::DeadLettersAndMissed => event.is_recoverable(),
        }
    }
}

/// Decides whether an endpoint should get a message for which it has no event.
struct MissedFilter<'a> {
    tenant: &'a TenantSnapshot,
    endpoint: &'a Endpoint,
    block_states: BlockStates,
    /// The retractions of the page's messages for which the endpoint has an event.
    known_retractions: HashSet<MessageId>,
    /// For an older message, the event may have been delivered and then deleted.
    retention_cutoff: Time,
}

impl<'a> MissedFilter<'a> {
    async fn load_for_page(
        reader: &mut ReadConnection,
        tenant: &'a TenantSnapshot,
        endpoint: &'a Endpoint,
        page: &[ScannedMessage],
        now: Time,
    ) -> Result<Self> {
        let block_keys: Vec<_> = page
            .iter()
            .filter_map(|scanned| Some(BlockKey::new(tenant.id, scanned.message.block.as_ref()?)))
            .collect();
        let retraction_ids: Vec<_> = page
            .iter()
            .filter_map(|scanned| scanned.message.details.retracted_by)
            .collect();
        let retraction_events = reader
            .list_message_events(&retraction_ids, Some(endpoint.id))
            .await?;
        Ok(Self {
            tenant,
            endpoint,
            block_states: reader.get_block_states(&block_keys).await?,
            known_retractions: retraction_events
                .iter()
                .map(|event| event.message)
                .collect(),
            retention_cutoff: now - tenant.settings.get_retention(),
        })
    }

    fn is_missed(&self, message: &Message) -> bool {
        let details = &message.details;
        // A fact must not arrive after its own retraction.
        let is_retracted = details
            .retracted_by
            .is_some_and(|id| self.known_retractions.contains(&id));
        let is_excluded = details.is_erased
            || details.is_unreadable
            || details.is_derived
            || message.event_type == TEST_TYPE;
        !is_retracted
            && !is_excluded
            && message.id.get_time() > self.retention_cutoff
            && self.is_on_current_chain(message)
            && matches_subscription(
                self.endpoint,
                message,
                &self.tenant.catalogue.get_rules(&message.event_type),
            )
    }

    /// A message of a restored block counts only if it was published after the restoration.
    fn is_on_current_chain(&self, message: &Message) -> bool {
        let Some(block) = &message.block else {
            return true;
        };
        let state = self
            .block_states
            .get_state(&BlockKey::new(self.tenant.id, block));
        let key = message.deduplication_key.as_ref();
        !state.is_removed
            && (state.restoration_count == 0
                || key.is_some_and(|key| key.has_restoration_count(state.restoration_count)))
    }
}

async fn record_missed_message(
    transaction: &mut TenantTransaction,
    tenant: &TenantSnapshot,
    endpoint: EndpointId,
    scanned: &ScannedMessage,
) -> Result<()> {
    let message = &scanned.message;
    let kind = if message.event_type.starts_with(ALERT_PREFIX) {
        EventKind::Alert
    } else {
        EventKind::Original
    };
    let mut new_event = NewEvent::new(endpoint, kind, scanned.payload_bytes);
    if let Some(block) = &message.block {
        let head = transaction
            .store
            .get_chain_head(tenant.id, block.chain)
            .await?;
        new_event.hold = tenant.catalogue.get_finality_hold(message, head);
    }
    let mut cause = None;
    if let Some(original) = message.details.retracts {
        transaction.flush_rows().await?;
        let events = transaction
            .store
            .list_message_events(&[original], Some(endpoint))
            .await?;
        cause = events
            .into_iter()
            .find(|event| event.kind != EventKind::Replay);
    }
    new_event.cause = cause.as_mut();
    EventRecorder::new(transaction, tenant).record_event(message, new_event);
    transaction.update_events(cause.as_mut_slice()).await
}
