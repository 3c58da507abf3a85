//! Applies each input to the state.

use super::{
    MAX_REQUESTED_EVENTS, PrepareResult, QueueView, WorkerInput, WorkerState, claims::ClaimStage,
    commit_buffer::CommitPlan,
};
use crate::{
    model::{
        counters::Position,
        endpoint::Endpoint,
        event::{Event, EventSummary, StoredState},
        id::EventId,
        outcome::Disposition,
        time::Time,
    },
    policy::{health::Health, ordering::QueueEntry},
    write::{
        AppendedEvent, ClaimedEvent, CommitReply, CompletedAttempt, EventChange, WorkerNotification,
    },
};
use std::{sync::Arc, time::Duration};

const DEFERRAL_DELAY: Duration = Duration::from_millis(250);

impl WorkerState {
    pub fn handle_input(&mut self, input: WorkerInput, now: Time) {
        match input {
            WorkerInput::EnvironmentRead {
                endpoint,
                config_version,
                lease,
            } => {
                self.config_version = config_version;
                self.preconditions.lease = lease;
                self.set_endpoint(endpoint);
            }
            WorkerInput::Notified(notification) => self.apply_notification(notification, now),
            WorkerInput::Reloaded {
                health,
                requested,
                tenant_position,
            } => {
                self.set_health(health, now);
                self.reset_queue(&requested, tenant_position);
            }
            WorkerInput::PageLoaded {
                events,
                tenant_position,
            } => {
                let entries = events
                    .iter()
                    .map(|event| self.build_entry(event, now))
                    .collect();
                self.queue.append_page(entries, tenant_position);
            }
            WorkerInput::GroupPageLoaded { group, events } => {
                let entries = events
                    .iter()
                    .map(|event| self.build_entry(event, now))
                    .collect();
                self.queue.ordering.refill_group(group, entries);
            }
            WorkerInput::Committed(reply) => self.apply_commit_reply(reply, now),
            WorkerInput::Prepared { event, result } => self.apply_preparation(event, result, now),
            WorkerInput::AttemptCompleted { event, attempt } => {
                self.complete_attempt(event, attempt, now)
            }
            WorkerInput::ProbeRecorded(event) => self.probe.test_event = Some(event),
        }
    }

    pub(super) fn build_entry(&self, event: &EventSummary, now: Time) -> QueueEntry {
        QueueEntry::new(
            event,
            self.health
                .get_backoff_end(event, now)
                .unwrap_or(Time::EPOCH),
        )
    }

    fn set_endpoint(&mut self, endpoint: Option<Arc<Endpoint>>) {
        self.preconditions.is_endpoint_deleted = endpoint.is_none();
        if let Some(endpoint) = endpoint
            && !Arc::ptr_eq(&endpoint, &self.endpoint)
        {
            self.endpoint = endpoint;
            self.queue.is_stale = true;
        }
        // While this worker may not send, notifications go to another node or nowhere.
        self.queue.is_stale |= !self.preconditions.may_send();
    }

    fn set_health(&mut self, mut health: Health, now: Time) {
        health.discard_future_times(&self.endpoint.breaker, now);
        if health.open_breaker != self.health.open_breaker {
            self.probe.not_before = Time::EPOCH;
        }
        self.health = health;
    }

    fn reset_queue(&mut self, requested: &[Event], tenant_position: Position) {
        self.queue =
            QueueView::from_reload(self.endpoint.ordering, self.queue_limits, tenant_position);
        self.queue.has_more_requested = requested.len() == MAX_REQUESTED_EVENTS;
        for event in requested
            .iter()
            .filter(|event| !self.in_flight.contains_key(&event.id))
        {
            self.queue.add_requested(event);
        }
        for attempt in self.in_flight.values().filter(|attempt| !attempt.is_test) {
            self.queue.ordering.mark_in_flight(&attempt.entry);
        }
    }

    fn apply_notification(&mut self, notification: WorkerNotification, now: Time) {
        self.queue.is_stale |= notification.needs_reload;
        self.queue.has_unloaded_events |= notification.needs_queue_read;
        for appended in notification.new_events {
            self.apply_appended_event(appended, now);
        }
    }

    fn apply_appended_event(&mut self, appended: AppendedEvent, now: Time) {
        let is_appended = self.queue.try_append_event(&appended);
        let Some(loaded) = appended.claimed else {
            return;
        };
        let id = appended.entry.id;
        if is_appended {
            self.claims.insert_claim(
                ClaimedEvent {
                    loaded,
                    has_unfinished_cause: false,
                },
                now,
            );
        } else if !self.claims.has_claim(id)
            && !self.in_flight.contains_key(&id)
            && !self.commits.is_claiming(id)
        {
            self.commits
                .push_update(loaded.event, EventChange::ReleaseClaim);
        }
    }

    fn apply_commit_reply(&mut self, reply: CommitReply, now: Time) {
        let plan = self.commits.complete_commit();
        self.required_version = reply.config_version;
        if let Some(health) = reply.health {
            let old_backoff_end = self.health.backoff_ended_at;
            let was_open = self.health.open_breaker.is_some();
            self.set_health(health, now);
            // The due times in memory depend on both.
            self.queue.is_stale |= self.health.backoff_ended_at != old_backoff_end
                || self.health.open_breaker.is_some() != was_open;
        }
        for event in reply.events {
            let is_prepared = reply.prepared.contains(&event.id);
            self.apply_stored_event(event, is_prepared, now);
        }
        for claimed in reply.claimed {
            self.claims.insert_claim(claimed, now);
        }
        if !plan.claims.is_empty() {
            self.complete_claims(plan);
        }
        if self.claims.has_blocked_retractions() {
            self.apply_unsaved_causes();
        }
    }

    fn apply_stored_event(&mut self, event: Event, is_prepared: bool, now: Time) {
        self.preconditions.is_fenced |= event
            .claim
            .is_some_and(|fence| fence > self.preconditions.fence);
        let entry = self.build_entry(&(&event).into(), now);
        if event.state != StoredState::Queued {
            self.queue.ordering.remove_entry(&entry);
        } else if !self.queue.is_blocked(entry.id) {
            self.queue.ordering.update_entry(&entry, |stored| {
                stored.due_at = entry.due_at;
                stored.byte_count = entry.byte_count;
            });
        }
        if is_prepared
            && let Some(claim) = self.claims.get_claim_mut(event.id)
            && let ClaimStage::Storing { stored_attempt } = claim.stage
        {
            claim.stage = ClaimStage::Ready { stored_attempt };
            claim.loaded.event = event;
        }
    }

    /// A cause may have finished here while the claim on its retraction was being committed.
    fn apply_unsaved_causes(&mut self) {
        let (skipped, others): (Vec<_>, Vec<_>) = self
            .commits
            .iter_updates()
            .filter(|update| update.finishes_event())
            .partition(|update| {
                matches!(update.change, EventChange::Terminate(StoredState::Skipped))
            });
        let [skipped, others] = [skipped, others]
            .map(|updates| Vec::from_iter(updates.iter().map(|update| update.event.id)));
        for cause in skipped {
            self.reclaim_retractions(cause);
        }
        for cause in others {
            self.unblock_retractions(cause);
        }
    }

    fn complete_claims(&mut self, mut plan: CommitPlan) {
        if let Some(claim) = self.claims.get_claim_mut(plan.claims[0].id) {
            claim.memory = plan.memory.take();
        }
        // They have finished or been deleted, or a newer lease has them, which has fenced this
        // worker.
        let refused_entries = Vec::from_iter(
            plan.claims
                .iter()
                .filter(|entry| !self.claims.has_claim(entry.id)),
        );
        for refused in refused_entries {
            self.queue.remove_entry(refused);
            self.reclaim_retractions(refused.id);
        }
        // They were requested before the failure that is about to be committed.
        if self.commits.must_flush && !self.pacing.is_fast(&self.endpoint) {
            self.release_all_claims();
        }
    }

    fn apply_preparation(&mut self, id: EventId, result: PrepareResult, now: Time) {
        let Some(claim) = self.claims.get_claim_mut(id) else {
            return;
        };
        claim.prepared_for = self.config_version;
        match result {
            PrepareResult::Ready { stored_attempt } => {
                claim.stage = ClaimStage::Ready { stored_attempt }
            }
            PrepareResult::Skip => claim.stage = ClaimStage::Skipped,
            PrepareResult::Fail(outcome) => claim.stage = ClaimStage::Failed(outcome),
            PrepareResult::MessageChanged => self.queue.is_stale = true,
            PrepareResult::MustStore {
                loaded,
                preparation,
            } => {
                claim.stage = ClaimStage::Storing {
                    stored_attempt: preparation.attempt.map(|attempt| attempt.id),
                };
                let stored_event = std::mem::replace(&mut claim.loaded, loaded).event;
                self.commits
                    .push_update(stored_event, EventChange::StorePreparation(preparation));
                self.commits.must_flush = true;
                self.claims.preparation_batch_started_at.get_or_insert(now);
            }
        }
    }

    fn complete_attempt(&mut self, event: Event, mut attempt: CompletedAttempt, now: Time) {
        let Some(in_flight) = self.in_flight.remove(&event.id) else {
            return;
        };
        attempt.follows_failures = self.health.has_failures();
        match attempt.outcome.disposition {
            Disposition::Delivered => {
                self.queue.ordering.remove_entry(&in_flight.entry);
                self.pacing
                    .record_success(attempt.completed_at.duration_since(in_flight.started_at));
                if attempt.receipt_timeout.is_none() {
                    self.claims.mark_cause_finished(event.id);
                }
                self.commits.must_flush |= attempt.is_probe;
            }
            Disposition::Deferred => self.defer_attempts(now),
            // The commit's reply says when the event is due again, if ever.
            _ if in_flight.is_test => self.commits.must_flush = true,
            disposition => self.handle_failed_attempt(disposition, in_flight.started_at, now),
        }
        if !in_flight.is_test {
            self.queue.ordering.clear_in_flight(&in_flight.entry);
        }
        self.queue.recheck_retractions(event.id);
        let is_deferred = attempt.outcome.disposition == Disposition::Deferred;
        let change = if is_deferred {
            EventChange::ReleaseClaim
        } else {
            EventChange::RecordAttempt(attempt)
        };
        self.commits.push_update(event, change);
    }

    fn handle_failed_attempt(&mut self, disposition: Disposition, started_at: Time, now: Time) {
        self.commits.must_flush = true;
        self.health.failure_count = self.health.failure_count.saturating_add(1);
        self.pacing.reset_batch_size();
        self.release_all_claims();
        if matches!(disposition, Disposition::Throttled { .. }) {
            self.pacing
                .record_throttling(started_at, self.in_flight.len() + 1, now);
        }
    }

    /// The queue is reloaded, since the deferred attempt may have been for a Resend or a test.
    fn defer_attempts(&mut self, now: Time) {
        self.queue.is_stale = true;
        self.probe.not_before = Time::EPOCH;
        self.pacing.reset_batch_size();
        self.pacing.suspended_until = now + DEFERRAL_DELAY;
    }
}
