//! Takes the next step for the selected event: claims it, prepares it, or starts its attempt.

use super::{
    AttemptStart, CurrentTime, Decision, InFlightAttempt, PrepareRequest, WorkerAction,
    WorkerState,
    claims::{Claim, ClaimStage, MAX_PREFETCH_BYTES},
    commit_buffer::CommitPlan,
};
use crate::{
    delivery::memory_budget::{MAX_SMALL_EVENT_BYTES, Reservation},
    model::{
        event::{EventKind, RequestedAction, StoredState},
        id::{AttemptId, EventId},
        time::Time,
    },
    policy::ordering::QueueEntry,
    write::{CompletedAttempt, EventChange},
};
use std::time::Duration;

/// Whatever finishes a cause also wakes its retraction, so this is only a fallback.
const CAUSE_RECHECK_INTERVAL: Duration = Duration::from_secs(30);
const MEMORY_RECHECK_INTERVAL: Duration = Duration::from_millis(20);
const MAX_PREPARATION_BATCH_DURATION: Duration = Duration::from_millis(50);
/// A transform's output may be far larger than its input.
const MAX_PREPARATION_BATCH_BYTES: usize = 4 * MAX_PREFETCH_BYTES;

/// Why an event was selected.
#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// It is next in the queue. Its backoff applies, and the events behind it are claimed with it.
    InOrder,
    /// It is a test, a stop, a Resend or a probe.
    AheadOfQueue,
}

fn build_prepare_action(claim: &Claim) -> WorkerAction {
    let stored_attempt = if let ClaimStage::Ready { stored_attempt } = claim.stage {
        stored_attempt
    } else {
        None
    };
    WorkerAction::Prepare(PrepareRequest {
        loaded: claim.loaded.clone(),
        stored_attempt,
    })
}

impl WorkerState {
    pub(super) fn advance_event(
        &mut self,
        entry: QueueEntry,
        priority: Priority,
        time: CurrentTime,
    ) -> Decision {
        let now = time.steady;
        let Some(claim) = self.claims.get_claim(entry.id) else {
            return self.claim_event(entry, priority, now);
        };
        // The claim has the stored event, which may be newer than `entry`.
        let event = &claim.loaded.event;
        if event.is_expired(time.earlier) {
            return self.finish_unsent_event(&entry, EventChange::Terminate(StoredState::Expired));
        }
        if let Some(cause) = event.supersedes
            && (claim.has_unfinished_cause || self.in_flight.contains_key(&cause))
        {
            self.queue
                .block_retraction(entry, cause, now + CAUSE_RECHECK_INTERVAL);
            return self.release_claim(entry.id);
        }
        let due_at = self.build_entry(&event.into(), now).due_at;
        if priority == Priority::InOrder
            && due_at > now
            && event.requested_action != RequestedAction::Send
        {
            self.queue.set_due_time(&entry, due_at);
            return self.release_claim(entry.id);
        }
        match &claim.stage {
            // The commit refused its preparation, since the event had changed.
            ClaimStage::Storing { .. } => self.release_claim(entry.id),
            ClaimStage::Unprepared => Decision::Act(build_prepare_action(claim)),
            _ if claim.prepared_for != self.config_version => {
                Decision::Act(build_prepare_action(claim))
            }
            ClaimStage::Skipped => {
                self.reclaim_retractions(entry.id);
                self.finish_unsent_event(&entry, EventChange::Terminate(StoredState::Skipped))
            }
            ClaimStage::Failed(outcome) => {
                let attempt = CompletedAttempt::from_preparation_failure(outcome.clone(), now);
                self.commits.must_flush = true;
                self.finish_unsent_event(&entry, EventChange::RecordAttempt(attempt))
            }
            &ClaimStage::Ready { stored_attempt } => {
                self.send_ready_event(entry, stored_attempt, now)
            }
        }
    }

    fn release_claim(&mut self, id: EventId) -> Decision {
        self.update_claimed_event(id, EventChange::ReleaseClaim)
    }

    fn finish_unsent_event(&mut self, entry: &QueueEntry, change: EventChange) -> Decision {
        self.queue.remove_entry(entry);
        self.unblock_retractions(entry.id);
        self.update_claimed_event(entry.id, change)
    }

    fn update_claimed_event(&mut self, id: EventId, change: EventChange) -> Decision {
        if let Some(claim) = self.claims.remove_claim(id) {
            self.commits.push_update(claim.loaded.event, change);
        }
        Decision::Repeat
    }

    fn claim_event(&mut self, entry: QueueEntry, priority: Priority, now: Time) -> Decision {
        if self.commits.is_pending() {
            return Decision::Act(WorkerAction::AwaitCommit);
        }
        let mut plan = CommitPlan {
            claims: vec![entry],
            ..CommitPlan::for_flush()
        };
        if entry.byte_count > MAX_SMALL_EVENT_BYTES {
            plan.memory = self.reserve_memory(entry.byte_count);
            if plan.memory.is_none() {
                return Decision::WaitUntil(now + MEMORY_RECHECK_INTERVAL);
            }
        } else if priority == Priority::InOrder {
            let upcoming = self
                .claims
                .select_unclaimed(self.queue.ordering.list_upcoming(self.get_prefetch_limit()));
            plan.claims
                .extend(upcoming.into_iter().filter(|other| other.id != entry.id));
        }
        Decision::Act(self.build_commit_action(plan, now))
    }

    fn reserve_memory(&self, byte_count: usize) -> Option<Reservation> {
        self.memory_budget
            .try_reserve(self.tenant, byte_count, !self.in_flight.is_empty())
    }

    /// Once one preparation must be stored, the other claims are prepared for the same commit.
    pub(super) fn continue_preparation_batch(&mut self, now: Time) -> Option<WorkerAction> {
        let started_at = self.claims.preparation_batch_started_at?;
        let is_full = now.duration_since(started_at) > MAX_PREPARATION_BATCH_DURATION
            || self.claims.count_bytes() > MAX_PREPARATION_BATCH_BYTES;
        if !is_full
            && !self.queue.is_stale
            && let Some(claim) = self.claims.find_unprepared()
        {
            return Some(build_prepare_action(claim));
        }
        self.claims.preparation_batch_started_at = None;
        None
    }

    fn send_ready_event(
        &mut self,
        entry: QueueEntry,
        stored_attempt: Option<AttemptId>,
        now: Time,
    ) -> Decision {
        if !self.ensure_memory(entry.id) {
            self.pacing.suspended_until = now + MEMORY_RECHECK_INTERVAL;
            return self.release_claim(entry.id);
        }
        if let Some(claims) = self.select_prefetch() {
            return Decision::Act(self.build_commit_action(
                CommitPlan {
                    claims,
                    ..CommitPlan::default()
                },
                now,
            ));
        }
        match self.claims.remove_claim(entry.id) {
            Some(claim) => Decision::Act(self.start_attempt(entry, claim, stored_attempt, now)),
            None => Decision::Repeat,
        }
    }

    /// Reserves memory for a claim that its transform has made large. Returns false if there is
    /// none.
    fn ensure_memory(&mut self, id: EventId) -> bool {
        let Some(claim) = self.claims.get_claim_mut(id) else {
            return true;
        };
        let byte_count = claim.loaded.event.byte_count;
        if byte_count
            <= MAX_SMALL_EVENT_BYTES.max(claim.memory.as_ref().map_or(0, Reservation::count_bytes))
        {
            return true;
        }
        // The old reservation must not count against the new one.
        claim.memory = None;
        claim.memory =
            self.memory_budget
                .try_reserve(self.tenant, byte_count, !self.in_flight.is_empty());
        claim.memory.is_some()
    }

    /// The next batch for a fast worker to claim in the background.
    fn select_prefetch(&self) -> Option<Vec<QueueEntry>> {
        let claim_count = self.claims.count_claims();
        let limit = self.get_prefetch_limit();
        let has_unclaimed =
            self.queue.ordering.count_entries() > claim_count + self.in_flight.len();
        if !self.pacing.is_fast(&self.endpoint)
            || self.commits.is_pending()
            || claim_count >= limit
            || !has_unclaimed
        {
            return None;
        }
        let entries = self
            .claims
            .select_unclaimed(self.queue.ordering.list_upcoming(claim_count + limit));
        (!entries.is_empty()).then_some(entries)
    }

    fn start_attempt(
        &mut self,
        entry: QueueEntry,
        claim: Claim,
        stored_attempt: Option<AttemptId>,
        now: Time,
    ) -> WorkerAction {
        let is_test = claim.loaded.event.kind == EventKind::Test;
        let is_probe = if is_test {
            self.probe.test_event == Some(entry.id)
        } else {
            self.health.open_breaker.is_some()
        };
        self.queue.remove_requested(entry.id);
        if !is_test {
            self.queue.ordering.mark_in_flight(&entry);
            self.pacing.take_token(&self.endpoint, now);
        }
        if is_probe && let Some(breaker) = self.health.open_breaker {
            self.probe.not_before = now + breaker.get_probe_interval(&self.endpoint.breaker);
        }
        self.in_flight.insert(
            entry.id,
            InFlightAttempt {
                entry,
                is_test,
                started_at: now,
            },
        );
        WorkerAction::StartAttempt(AttemptStart {
            id: stored_attempt.unwrap_or_else(|| AttemptId::new(now)),
            started_at: now,
            loaded: claim.loaded,
            memory: claim.memory,
            is_probe,
            expects_receipt: stored_attempt.is_some(),
            retry_policy: self.get_retry_policy(),
        })
    }
}
