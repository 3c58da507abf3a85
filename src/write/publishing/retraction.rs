//! Links published retractions with their originals, in a fixed number of queries for a group.

use super::original_finder::{OriginalFinder, has_common_audience};
use crate::{
    config_cache::TenantSnapshot,
    error::Result,
    model::{
        event::{Event, EventKind},
        id::{EndpointId, EventId, MessageId, TenantId},
        message::{Lifecycle, Message},
    },
    platform::threads::run_cpu_bound,
    shaping::PreparedMessage,
    store::{PendingRows, ReadConnection},
    write::{PublishJob, TenantTransaction},
};
use std::collections::{HashMap, HashSet};

/// Bounds the memory of a group. The events of further originals are read one original at a time.
const MAX_PRELOADED_EVENTS: usize = 100_000;

pub struct RetractionLink {
    original: Message,
    /// The event that the retraction supersedes at each endpoint.
    pub causes: HashMap<EndpointId, Event>,
}

/// The transaction's rows must not be flushed between its creation and [`Self::save_links`].
#[derive(Default)]
pub struct RetractionLinker {
    finder: OriginalFinder,
    /// All events of the preloaded originals and of the buffered messages.
    events: HashMap<MessageId, Vec<Event>>,
    /// How many of the transaction's buffered rows are in `finder` and `events`.
    indexed_message_count: usize,
    indexed_event_count: usize,
    changed_causes: HashMap<EventId, Event>,
    changed_originals: HashMap<MessageId, (TenantId, Message)>,
}

impl RetractionLinker {
    /// Makes no query if `jobs` have no retraction.
    pub async fn preload_originals(
        reader: &mut ReadConnection,
        jobs: &[PublishJob],
    ) -> Result<Self> {
        let messages = jobs.iter().flat_map(|job| {
            job.messages
                .iter()
                .map(|prepared| (job.tenant.id, prepared))
        });
        let messages = Vec::from_iter(messages);
        let finder = OriginalFinder::preload_candidates(reader, &messages).await?;
        let candidate_ids = Vec::from_iter(finder.preloaded_originals.iter().copied());
        let event_counts = reader.count_message_events(&candidate_ids).await?;
        let mut events = HashMap::new();
        let mut event_count = 0;
        for id in candidate_ids {
            event_count += event_counts.get(&id).unwrap_or(&0);
            if event_count > MAX_PRELOADED_EVENTS {
                break;
            }
            events.insert(id, Vec::new());
        }
        let preloaded_ids = Vec::from_iter(events.keys().copied());
        for event in reader.list_message_events(&preloaded_ids, None).await? {
            events.entry(event.message).or_default().push(event);
        }
        Ok(Self {
            finder,
            events,
            ..Self::default()
        })
    }

    /// Gives `retraction` its original's audience and endpoints. Returns `None` if it has no
    /// original.
    pub async fn link_retraction(
        &mut self,
        transaction: &mut TenantTransaction,
        tenant: &TenantSnapshot,
        retraction: &mut PreparedMessage,
    ) -> Result<Option<RetractionLink>> {
        self.index_buffered_rows(&transaction.rows);
        let reader = &mut *transaction.store;
        let Some(original) = self.finder.find_original(reader, retraction).await? else {
            // The original may be stored without its correlation, until its failing family is
            // repaired.
            if let Some(target) = retraction.retraction_targets.first() {
                retraction.message.correlation = Some(target.correlation);
            }
            return Ok(None);
        };
        let original_events = match self.events.get(&original.id) {
            Some(events) => events.clone(),
            None => reader.list_message_events(&[original.id], None).await?,
        };
        inherit_details(&mut retraction.message, &original);

        retraction.endpoints = tenant
            .routes
            .find_endpoints(&retraction.message, &retraction.rules);
        let mut causes = HashMap::new();
        for event in original_events {
            // The endpoint's subscriptions no longer matter, but a consumer still sees only what is
            // addressed to it.
            if event.kind != EventKind::Replay
                && let Some(endpoint) = tenant.routes.get_endpoint(event.endpoint)
                && retraction
                    .message
                    .is_addressed_to(endpoint.consumer.as_deref())
            {
                retraction.endpoints.push(endpoint.clone());
                let cause = self.changed_causes.get(&event.id).cloned().unwrap_or(event);
                causes.insert(endpoint.id, cause);
            }
        }
        retraction.endpoints.sort_by_key(|endpoint| endpoint.id);
        retraction.endpoints.dedup_by_key(|endpoint| endpoint.id);
        Ok(Some(RetractionLink { original, causes }))
    }

    /// An original may be earlier in this same transaction.
    fn index_buffered_rows(&mut self, rows: &PendingRows) {
        for row in &rows.messages[self.indexed_message_count..] {
            self.finder.add_buffered_message(&row.message);
            self.events.insert(row.message.id, Vec::new());
        }
        for event in &rows.events[self.indexed_event_count..] {
            if let Some(events) = self.events.get_mut(&event.message) {
                events.push(event.clone());
            }
        }
        self.indexed_message_count = rows.messages.len();
        self.indexed_event_count = rows.events.len();
    }

    /// Buffers the changes to `link`'s original and causes, once the events of `retraction`
    /// supersede them.
    pub fn add_link(&mut self, tenant: TenantId, retraction: MessageId, link: RetractionLink) {
        let RetractionLink {
            mut original,
            causes,
        } = link;
        original.details.retracted_by = Some(retraction);
        self.changed_originals
            .insert(original.id, (tenant, original));
        self.changed_causes
            .extend(causes.into_values().map(|cause| (cause.id, cause)));
    }

    pub async fn save_links(self, transaction: &mut TenantTransaction) -> Result<()> {
        if self.changed_originals.is_empty() {
            return Ok(());
        }
        transaction.flush_rows().await?;
        let originals = self
            .changed_originals
            .values()
            .map(|(tenant, original)| (*tenant, original));
        transaction
            .store
            .update_message_details(&Vec::from_iter(originals))
            .await?;
        transaction
            .update_events(&mut Vec::from_iter(self.changed_causes.into_values()))
            .await
    }
}

fn inherit_details(retraction: &mut Message, original: &Message) {
    let details = &mut retraction.details;
    details.retracts = Some(original.id);
    if details.request.is_none() {
        details.request.clone_from(&original.details.request);
    }
    if details.ordering_key.is_none() {
        details
            .ordering_key
            .clone_from(&original.details.ordering_key);
    }
    if details.consumers.is_none() {
        details.consumers.clone_from(&original.details.consumers);
        details.is_audience_inherited = true;
    }
}

/// For each of `messages`, about how many events [`RetractionLinker::link_retraction`] would add
/// now to those of its own routing.
pub async fn count_inherited_events(
    reader: &mut ReadConnection,
    tenant: &TenantSnapshot,
    messages: &[PreparedMessage],
) -> Result<Vec<usize>> {
    let tenant_messages = Vec::from_iter(messages.iter().map(|prepared| (tenant.id, prepared)));
    let finder = OriginalFinder::preload_candidates(reader, &tenant_messages).await?;
    let mut originals = Vec::with_capacity(messages.len());
    for prepared in messages {
        originals.push(match prepared.message.details.consumers {
            Some(_) => None,
            None => finder.find_original(reader, prepared).await?,
        });
    }
    let original_ids: HashSet<_> = originals
        .iter()
        .flatten()
        .map(|original| original.id)
        .collect();
    let event_counts = reader
        .count_message_events(&Vec::from_iter(original_ids))
        .await?;
    let count_events = |(retraction, original): (&PreparedMessage, Option<Message>)| {
        let Some(original) = original else { return 0 };
        let original_event_count = event_counts.get(&original.id).copied().unwrap_or(0);
        let mut message = retraction.message.clone();
        message.details.consumers = original.details.consumers;
        let routed_count = tenant
            .routes
            .find_endpoints(&message, &retraction.rules)
            .len();
        routed_count
            .max(original_event_count)
            .saturating_sub(retraction.endpoints.len())
    };
    let count_all = || messages.iter().zip(originals).map(count_events).collect();
    Ok(run_cpu_bound(
        messages.len() * tenant.routes.endpoints.len(),
        count_all,
    ))
}

/// A retraction that was recorded after `original` and would have matched it, had its correlation
/// been known.
pub async fn find_unmatched_retraction(
    reader: &mut ReadConnection,
    tenant: &TenantSnapshot,
    original: &Message,
) -> Result<Option<Message>> {
    let (Some(correlation), Lifecycle::Final | Lifecycle::Provisional) =
        (original.correlation, original.lifecycle)
    else {
        return Ok(None);
    };
    let retracts_original = |candidate: &Message| {
        let rules = tenant.catalogue.get_rules(&candidate.event_type);
        let has_type = rules
            .retracts
            .iter()
            .any(|retracted| postern_json::glob(&retracted.pattern, &original.event_type));
        has_type
            && !candidate.details.is_unreadable
            && candidate.details.retracts.is_none()
            && has_common_audience(candidate, original)
    };
    Ok(reader
        .list_correlated_after(correlation, original.id)
        .await?
        .into_iter()
        .find(retracts_original))
}
