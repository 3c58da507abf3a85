//! The group commit's work for workers: it records what happened to their events, and claims the
//! next ones.

mod claims;
mod job;

pub use job::{
    ClaimedEvent, CommitReply, CommitRequest, CompletedAttempt, EventChange, EventUpdate,
    PendingAttempt, Preparation, WorkerCommitJob,
};

use super::{TenantTransaction, group::CommitMode};
use crate::{
    error::Result,
    model::{
        attempt::{Attempt, AttemptResult, ReceiptState},
        event::{Event, EventKind},
        id::{AttemptId, EventId},
        outcome::{DeliveryOutcome, Disposition},
    },
    store::AttemptKey,
};
use claims::LoadedClaims;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

/// The stored rows that a group's jobs refer to.
struct UpdateBatch {
    /// The fast-path successes are written without reading anything, and are left out of the rest.
    are_successes_saved: bool,
    events: HashMap<EventId, Event>,
    attempts: HashMap<AttemptId, Attempt>,
}

/// Returns a reply for each job.
pub(super) async fn apply_worker_jobs(
    transaction: &mut TenantTransaction,
    jobs: &[Arc<WorkerCommitJob>],
    mode: CommitMode,
) -> Result<Vec<CommitReply>> {
    if mode.assumes_current_events {
        buffer_fast_path_successes(transaction, jobs);
    }
    let mut batch = UpdateBatch {
        are_successes_saved: mode.assumes_current_events,
        events: HashMap::new(),
        attempts: HashMap::new(),
    };
    batch.load_rows(transaction, jobs).await?;

    let original_events = batch.events.clone();
    let mut replies = Vec::with_capacity(jobs.len());
    let mut claimed_ids = HashSet::new();
    for job in jobs {
        replies.push(batch.apply_job(transaction, job, &mut claimed_ids).await?);
    }
    batch
        .save_changed_events(transaction, &original_events)
        .await?;

    let LoadedClaims {
        claimed: mut claimed_events,
        unreadable,
    } = claims::load_claimed_events(transaction, &mut batch.events, claimed_ids).await?;
    if !unreadable.is_empty() {
        batch
            .fail_unreadable_events(transaction, jobs, &unreadable)
            .await?;
    }
    for (job, reply) in jobs.iter().zip(&mut replies) {
        let updated_ids = batch
            .iter_unsaved_updates(job)
            .map(|update| &update.event.id)
            .chain(&job.request.expired_windows);
        reply
            .events
            .extend(updated_ids.filter_map(|id| batch.events.get(id)).cloned());
        for id in &job.request.claims {
            // A revoked worker's last job can share a group with its successor's, whose claim then
            // wins.
            if claimed_events
                .get(id)
                .is_some_and(|claimed| claimed.loaded.event.claim == Some(job.fence))
            {
                reply.claimed.extend(claimed_events.remove(id));
            } else {
                reply.events.extend(batch.events.get(id).cloned());
            }
        }
    }
    Ok(replies)
}

/// Writes the fast-path successes from the workers' copies of their events. A stale copy fails the
/// transaction. No fence is compared: a successor's claim increments `revision`, which makes the
/// copy stale.
fn buffer_fast_path_successes(transaction: &mut TenantTransaction, jobs: &[Arc<WorkerCommitJob>]) {
    for job in jobs {
        for update in &job.request.updates {
            let Some(attempt) = update.as_fast_path_success() else {
                continue;
            };
            let mut event = update.event.clone();
            transaction.rows.attempts.push(attempt.build_row(
                &job.tenant.settings,
                &event,
                ReceiptState::NotRequested,
            ));
            event.apply_attempt(
                &attempt.to_report(ReceiptState::NotRequested),
                &job.get_retry_policy(),
                transaction.now,
            );
            transaction.mark_message_changed(event.tenant, event.message);
            transaction.rows.changed_events.push(event);
        }
    }
}

impl UpdateBatch {
    fn iter_unsaved_updates<'a>(
        &self,
        job: &'a WorkerCommitJob,
    ) -> impl Iterator<Item = &'a EventUpdate> + use<'a> {
        let are_successes_saved = self.are_successes_saved;
        job.request
            .updates
            .iter()
            .filter(move |update| !are_successes_saved || update.as_fast_path_success().is_none())
    }

    async fn load_rows(
        &mut self,
        transaction: &mut TenantTransaction,
        jobs: &[Arc<WorkerCommitJob>],
    ) -> Result<()> {
        let mut event_ids = HashSet::new();
        let mut attempt_keys = Vec::new();
        let mut failing_endpoints = Vec::new();
        for job in jobs {
            event_ids.extend(
                job.request
                    .expired_windows
                    .iter()
                    .chain(&job.request.claims)
                    .copied(),
            );
            for update in self.iter_unsaved_updates(job) {
                event_ids.insert(update.event.id);
                let EventChange::RecordAttempt(attempt) = &update.change else {
                    continue;
                };
                attempt_keys.push(AttemptKey {
                    event: update.event.id,
                    attempt: attempt.id,
                });
                if attempt.follows_failures || !attempt.outcome.is_success() {
                    failing_endpoints.push(update.event.endpoint);
                }
            }
        }
        let events = transaction
            .store
            .get_events(&Vec::from_iter(event_ids))
            .await?;
        self.events = events.into_iter().map(|event| (event.id, event)).collect();
        let attempts = transaction.store.get_attempts(&attempt_keys).await?;
        self.attempts = attempts
            .into_iter()
            .map(|attempt| (attempt.id, attempt))
            .collect();
        transaction
            .track_health()
            .preload_health(failing_endpoints)
            .await
    }

    /// Changes `self.events`, and adds the claims that it grants to `claimed_ids`.
    async fn apply_job(
        &mut self,
        transaction: &mut TenantTransaction,
        job: &WorkerCommitJob,
        claimed_ids: &mut HashSet<EventId>,
    ) -> Result<CommitReply> {
        let now = transaction.now;
        let mut reply = CommitReply {
            config_version: transaction.get_initial_counters(job.tenant.id).version,
            ..CommitReply::default()
        };
        for update in Vec::from_iter(self.iter_unsaved_updates(job)) {
            let Some(event) = self.events.get_mut(&update.event.id) else {
                continue;
            };
            match &update.change {
                EventChange::RecordAttempt(attempt) => {
                    let stored = self.attempts.get(&attempt.id);
                    record_attempt(transaction, job, &update.event, attempt, stored, event).await?;
                }
                _ if event.claim != Some(job.fence) => {}
                EventChange::ReleaseClaim => event.release_claim(now),
                EventChange::Terminate(state) => {
                    event.release_claim(now);
                    event.terminate_as(*state, now);
                }
                // It was prepared from a stale copy, for example of a payload that has been erased
                // since.
                EventChange::StorePreparation(_) if event.revision != update.event.revision => {}
                EventChange::StorePreparation(preparation) => {
                    store_preparation(transaction, preparation, event);
                    reply.prepared.push(event.id);
                }
            }
        }
        for id in &job.request.expired_windows {
            let Some(event) = self.events.get_mut(id) else {
                continue;
            };
            let previous_state = event.state;
            event.apply_window_expiry(&job.get_retry_policy(), now);
            transaction
                .track_health()
                .record_dead_letter(previous_state, event, "BREAKER_OPEN")
                .await?;
        }
        for id in &job.request.claims {
            if let Some(event) = self.events.get_mut(id)
                && event.try_claim(job.fence, now)
            {
                claimed_ids.insert(*id);
            }
        }
        reply.health = transaction
            .track_health()
            .get_loaded_health(job.endpoint.id)
            .cloned();
        Ok(reply)
    }

    /// Records a failed attempt for each of the `unreadable` events, so that the
    /// rest of its queue proceeds.
    async fn fail_unreadable_events(
        &mut self,
        transaction: &mut TenantTransaction,
        jobs: &[Arc<WorkerCommitJob>],
        unreadable: &HashSet<EventId>,
    ) -> Result<()> {
        // Their claims are in the buffer.
        transaction.flush_rows().await?;
        let original_events = self.events.clone();
        for job in jobs {
            for id in &job.request.claims {
                if let Some(event) = self.events.get_mut(id)
                    && unreadable.contains(id)
                    && event.claim == Some(job.fence)
                {
                    let outcome = DeliveryOutcome::from_unreadable_message();
                    let attempt =
                        CompletedAttempt::from_preparation_failure(outcome, transaction.now);
                    record_attempt(
                        transaction,
                        job,
                        &original_events[id],
                        &attempt,
                        None,
                        event,
                    )
                    .await?;
                }
            }
        }
        self.save_changed_events(transaction, &original_events)
            .await
    }

    async fn save_changed_events(
        &mut self,
        transaction: &mut TenantTransaction,
        originals: &HashMap<EventId, Event>,
    ) -> Result<()> {
        let mut changed: Vec<_> = self
            .events
            .values()
            .filter(|event| originals[&event.id] != **event)
            .cloned()
            .collect();
        transaction.buffer_event_updates(&mut changed);
        let resized: Vec<_> = changed
            .iter()
            .filter(|event| originals[&event.id].byte_count != event.byte_count)
            .collect();
        transaction.store.update_event_sizes(&resized).await?;
        self.events
            .extend(changed.into_iter().map(|event| (event.id, event)));
        Ok(())
    }
}

fn store_preparation(
    transaction: &mut TenantTransaction,
    preparation: &Preparation,
    event: &mut Event,
) {
    event.shape = preparation.shape.clone();
    for body in &preparation.bodies {
        event.byte_count = event.byte_count.max(body.content.byte_count);
        transaction.rows.bodies.push(body.clone());
    }
    if let Some(PendingAttempt { id, content_hash }) = preparation.attempt {
        let attempt = Attempt {
            receipt_state: ReceiptState::Awaited,
            ..Attempt::new(id, event, Some(content_hash))
        };
        transaction.rows.attempts.push(attempt);
    }
}

/// `sent_event` is the worker's copy, `stored` the attempt's row if it has one, and `event` the
/// stored event.
async fn record_attempt(
    transaction: &mut TenantTransaction,
    job: &WorkerCommitJob,
    sent_event: &Event,
    attempt: &CompletedAttempt,
    stored: Option<&Attempt>,
    event: &mut Event,
) -> Result<()> {
    if stored.is_some_and(|stored| stored.result.is_some()) {
        // The first run of this job recorded it.
        return Ok(());
    }
    let receipt_state = stored.map_or(ReceiptState::NotRequested, |stored| stored.receipt_state);
    // With the stored flags, since an erasure during the attempt also applies to its snippet.
    let row = attempt.build_row(
        &job.tenant.settings,
        &Event {
            flags: event.flags,
            ..sent_event.clone()
        },
        receipt_state,
    );
    if receipt_state == ReceiptState::Valid && !attempt.outcome.is_success() {
        transaction
            .store
            .delete_receipt(AttemptKey {
                event: event.id,
                attempt: attempt.id,
            })
            .await?;
    }
    // The attempt row is always inserted. The event and the endpoint's health change only while
    // `event.claim` is `job.fence`, which outlasts the lease until a successor claims the event.
    if event.claim == Some(job.fence) {
        let previous_state = event.state;
        event.apply_attempt(
            &attempt.to_report(row.receipt_state),
            &job.get_retry_policy(),
            transaction.now,
        );
        let error_code = row.error_code.as_deref().unwrap_or_default();
        transaction
            .track_health()
            .record_dead_letter(previous_state, event, error_code)
            .await?;
        update_health(transaction, job, attempt, &row, event).await?;
    }
    transaction.mark_message_changed(event.tenant, event.message);
    transaction.rows.attempts.push(row);
    Ok(())
}

async fn update_health(
    transaction: &mut TenantTransaction,
    job: &WorkerCommitJob,
    attempt: &CompletedAttempt,
    row: &Attempt,
    event: &Event,
) -> Result<()> {
    let now = transaction.now;
    let mut tracker = transaction.track_health();
    let error_code = row.error_code.as_deref();
    if event.kind == EventKind::Test && !attempt.is_probe {
        // An operator's test does not count toward the breaker, but its success ends the backoff.
        if error_code.is_none() {
            tracker
                .get_health_mut(event.endpoint)
                .await?
                .backoff_ended_at = now;
        }
        return Ok(());
    }
    let is_inconclusive = row.receipt_state == ReceiptState::Awaited
        || row.result == Some(AttemptResult::PluginFailure);
    if is_inconclusive || (error_code.is_none() && !attempt.follows_failures) {
        return Ok(());
    }
    let health = tracker.get_health_mut(event.endpoint).await?;
    health.discard_future_times(&job.endpoint.breaker, now);
    if let Disposition::Throttled { after } = attempt.outcome.disposition {
        let starts_pause =
            health
                .rate_limit_pause
                .record_throttling(attempt.id.get_time(), after, now);
        // Attempts that were throttled together count as one failure.
        if !starts_pause {
            return Ok(());
        }
    }
    tracker
        .record_attempt(&job.endpoint, event, attempt.id, error_code)
        .await
}
