//! The group commit's work for publishes. A publish is validated whole before any of its rows is
//! buffered, so a rejection fails neither other publishes nor half of a batch.

mod late_admission;
mod original_finder;
mod retraction;
mod validator;

pub use late_admission::complete_admission;
pub(super) use retraction::RetractionLinker;
pub use retraction::count_inherited_events;

use super::{
    EventRecorder, Idempotency, TenantTransaction, group::CommitMode, recorder::PublishContext,
};
use crate::{
    config_cache::TenantSnapshot,
    error::Result,
    model::{
        counters::Position,
        id::{EndpointId, EventId, MessageId, TenantId},
    },
    shaping::PreparedMessage,
};
use serde::Serialize;
use std::{collections::HashMap, sync::Arc};
use utoipa::ToSchema;
use validator::PublishValidator;

/// A retraction's inherited events are not in its job's size, so a group can have far more events
/// than its size suggests.
const MAX_BUFFERED_EVENTS: usize = 20_000;

/// Messages that are recorded together or not at all.
#[derive(Clone)]
pub struct PublishJob {
    /// The snapshot that they were routed and shaped by.
    pub tenant: Arc<TenantSnapshot>,
    pub messages: Vec<PreparedMessage>,
    /// An error then names the index of its message.
    pub is_batch: bool,
    pub idempotency: Option<Arc<Idempotency<Vec<Published>>>>,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct Published {
    pub id: MessageId,
    pub status: PublishStatus,
    /// For a duplicate, those of the first message.
    pub events: Vec<PublishedEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum PublishStatus {
    Accepted,
    Duplicate,
}

#[derive(Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PublishedEvent {
    pub evt_id: EventId,
    pub endpoint_id: EndpointId,
}

impl PublishJob {
    /// Counts a row as a KiB.
    pub(super) fn estimate_bytes(&self) -> usize {
        let estimate_message = |prepared: &PreparedMessage| {
            let payload_bytes =
                prepared.payload.len() * (1 + prepared.shapes.len()) + prepared.count_added_bytes();
            let consumers = prepared.message.details.consumers.iter().flatten();
            let audience_bytes: usize = consumers.map(String::len).sum();
            payload_bytes + audience_bytes + ((1 + prepared.endpoints.len()) << 10)
        };
        self.messages.iter().map(estimate_message).sum()
    }
}

/// Returns each job's result. The outer error fails the whole transaction.
pub(super) async fn apply_publishes(
    transaction: &mut TenantTransaction,
    mut jobs: Vec<PublishJob>,
    other_writer_positions: &HashMap<TenantId, Position>,
    mode: CommitMode,
) -> Result<Vec<Result<Vec<Published>>>> {
    let mut validator = PublishValidator::load_for_jobs(transaction, &mut jobs, mode).await?;
    let mut messages = jobs.iter().flat_map(|job| &job.messages);
    if messages.any(|prepared| !prepared.retraction_targets.is_empty()) {
        // A retraction updates its causes, which must have this group's successes.
        transaction.flush_rows().await?;
    }
    let mut results = Vec::with_capacity(jobs.len());
    let mut jobs = jobs.into_iter();
    let mut linker =
        RetractionLinker::preload_originals(&mut transaction.store, jobs.as_slice()).await?;
    while let Some(job) = jobs.next() {
        if let Err(error) = validator.validate_job(transaction, &job) {
            results.push(Err(error));
            continue;
        }
        let last_other_writer_position = other_writer_positions[&job.tenant.id];
        results.push(Ok(record_job(
            transaction,
            &mut validator,
            &mut linker,
            job,
            last_other_writer_position,
        )
        .await?));
        if transaction.rows.events.len() > MAX_BUFFERED_EVENTS {
            linker.save_links(transaction).await?;
            transaction.flush_rows().await?;
            linker = RetractionLinker::preload_originals(&mut transaction.store, jobs.as_slice())
                .await?;
        }
    }
    linker.save_links(transaction).await?;
    Ok(results)
}

async fn record_job(
    transaction: &mut TenantTransaction,
    validator: &mut PublishValidator,
    linker: &mut RetractionLinker,
    job: PublishJob,
    last_other_writer_position: Position,
) -> Result<Vec<Published>> {
    let tenant = &job.tenant;
    let mut results = Vec::with_capacity(job.messages.len());
    for prepared in job.messages {
        if let Some(first) = validator.find_original_message(tenant.id, &prepared.message) {
            results.push(Published {
                id: first.message.id,
                status: PublishStatus::Duplicate,
                events: first.events.clone(),
            });
            continue;
        }
        let context = PublishContext {
            hold: validator.get_finality_hold(tenant, &prepared.message),
            is_block_removed: validator
                .get_block_state(tenant.id, &prepared.message)
                .is_removed,
            last_other_writer_position,
        };
        let recorded = EventRecorder::new(transaction, tenant)
            .record_published(prepared, context, linker)
            .await?;
        results.push(Published {
            id: recorded.message.id,
            status: PublishStatus::Accepted,
            events: recorded.events.clone(),
        });
        validator.add_original_message(tenant.id, recorded);
    }
    validator.used_keys.mark_used(job.idempotency.as_deref());
    transaction.store_result(&results, job.idempotency.as_deref());
    Ok(results)
}
