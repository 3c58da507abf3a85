//! Decides what an endpoint's worker does next. It does no I/O and reads no clock.
//!
//! An event goes through these steps, each of which is an action and an input:
//!
//! 1. **Load.** Its [`QueueEntry`] comes from a commit's notification or from a page of the store.
//! 2. **Claim.** A commit stores the lease's fence on it, so the store knows that it may be sent
//!    before it is. The store refuses the claim if the event has a higher fence, or has finished
//!    with no pending Resend, so stale memory can never send one.
//! 3. **Prepare.** Its bytes are brought up to date with the endpoint's consent and transform.
//! 4. **Attempt.** It is sent.
//! 5. **Record.** A commit stores the result and releases the claim. Successes are recorded in
//!    batches. A failure is durable before anything else is sent.
//!
//! `inputs` applies inputs, `selection` picks the next event, `progress` takes its next step, and
//! `idle` decides how long to wait. The other files are the parts of [`WorkerState`].

mod claims;
mod commit_buffer;
mod idle;
mod inputs;
mod pacing;
mod progress;
mod protocol;
mod queue_view;
mod selection;
#[cfg(test)]
mod tests;

pub use protocol::*;
pub use queue_view::MAX_REQUESTED_EVENTS;

use super::MemoryBudget;
use crate::{
    model::{
        counters::{ConfigVersion, Fence},
        endpoint::{Endpoint, Ordering},
        id::{EventId, TenantId},
        time::Time,
    },
    policy::{
        health::Health,
        ordering::{QueueEntry, QueueLimits},
        retry::RetryPolicy,
    },
    write::EventChange,
};
use claims::{Claim, ClaimSet};
use commit_buffer::{CommitBuffer, CommitPlan};
use pacing::Pacing;
use queue_view::QueueView;
use std::{collections::HashMap, sync::Arc};

pub struct WorkerState {
    tenant: TenantId,
    endpoint: Arc<Endpoint>,
    config_version: ConfigVersion,
    /// Nothing is sent under an older configuration than the one under which it was claimed.
    required_version: ConfigVersion,
    preconditions: SendPreconditions,
    health: Health,
    probe: ProbeState,
    queue: QueueView,
    queue_limits: QueueLimits,
    claims: ClaimSet,
    in_flight: HashMap<EventId, InFlightAttempt>,
    commits: CommitBuffer,
    is_flushing_for_reload: bool,
    pacing: Pacing,
    memory_budget: Arc<MemoryBudget>,
}

/// Whether the worker may start attempts.
struct SendPreconditions {
    fence: Fence,
    lease: LeaseStatus,
    /// A commit reply had a claim with a higher fence, so the lease is lost regardless of `lease`.
    is_fenced: bool,
    is_endpoint_deleted: bool,
}

impl SendPreconditions {
    fn may_send(&self) -> bool {
        self.lease == LeaseStatus::Held && !self.is_fenced && !self.is_endpoint_deleted
    }
}

/// For an open breaker.
#[derive(Default)]
struct ProbeState {
    /// A probe's result may wait for a receipt, and the stored time of the next probe with it.
    not_before: Time,
    /// The test event that was recorded as a probe.
    test_event: Option<EventId>,
}

struct InFlightAttempt {
    entry: QueueEntry,
    /// A test event is outside the queue's order and limits.
    is_test: bool,
    started_at: Time,
}

/// The result of one pass over the state.
enum Decision {
    Act(WorkerAction),
    /// The state has changed, and another pass is needed.
    Repeat,
    /// Nothing can be done before this time, unless an input arrives.
    WaitUntil(Time),
}

impl WorkerState {
    pub fn new(
        tenant: TenantId,
        endpoint: Arc<Endpoint>,
        fence: Fence,
        memory_budget: Arc<MemoryBudget>,
    ) -> Self {
        Self {
            tenant,
            queue: QueueView::new(endpoint.ordering, QueueLimits::default()),
            queue_limits: QueueLimits::default(),
            endpoint,
            config_version: ConfigVersion::default(),
            required_version: ConfigVersion::default(),
            preconditions: SendPreconditions {
                fence,
                lease: LeaseStatus::LocallyExpired,
                is_fenced: false,
                is_endpoint_deleted: false,
            },
            health: Health::default(),
            probe: ProbeState::default(),
            claims: ClaimSet::default(),
            in_flight: HashMap::new(),
            commits: CommitBuffer::default(),
            is_flushing_for_reload: false,
            pacing: Pacing::default(),
            memory_budget,
        }
    }

    pub fn next_action(&mut self, now: CurrentTime) -> WorkerAction {
        let action = self.decide_action(now);
        self.is_flushing_for_reload = self.queue.is_stale
            && matches!(
                action,
                WorkerAction::SubmitCommit(_) | WorkerAction::AwaitCommit
            );
        action
    }

    /// While this is true, the task withholds [`WorkerInput::AttemptCompleted`]. Each result would
    /// need another commit before the reload, so a busy endpoint would not reload until all of its
    /// attempts had completed.
    pub fn is_flushing_for_reload(&self) -> bool {
        self.is_flushing_for_reload
    }

    fn decide_action(&mut self, now: CurrentTime) -> WorkerAction {
        loop {
            match self.decide_next(now) {
                Decision::Act(action) => return action,
                Decision::Repeat => {}
                Decision::WaitUntil(wakeup_at) => return self.decide_idle(wakeup_at, now.steady),
            }
        }
    }

    /// In order of priority.
    fn decide_next(&mut self, now: CurrentTime) -> Decision {
        if self.commits.is_blocked() {
            return Decision::Act(WorkerAction::AwaitCommit);
        }
        if let Some(action) = self.continue_preparation_batch(now.steady) {
            return Decision::Act(action);
        }
        if self.commits.must_flush {
            return self.flush_updates(now.steady);
        }
        if !self.preconditions.may_send() {
            self.release_all_claims();
            return Decision::WaitUntil(Time::NEVER);
        }
        if self.config_version < self.required_version {
            return Decision::Act(WorkerAction::RefreshConfig(self.required_version));
        }
        if self.queue.is_stale {
            // The reload must see everything that this worker has done.
            self.release_all_claims();
            return if self.commits.is_empty() {
                Decision::Act(WorkerAction::Reload)
            } else {
                self.flush_updates(now.steady)
            };
        }
        self.select_event(now)
    }

    /// Makes the buffered updates durable before anything else is done.
    fn flush_updates(&mut self, now: Time) -> Decision {
        if self.commits.is_pending() {
            return Decision::Act(WorkerAction::AwaitCommit);
        }
        self.commits.must_flush = false;
        if self.commits.is_empty() {
            return Decision::Repeat;
        }
        Decision::Act(self.build_commit_action(CommitPlan::for_flush(), now))
    }

    fn build_commit_action(&mut self, plan: CommitPlan, now: Time) -> WorkerAction {
        WorkerAction::SubmitCommit(
            self.commits
                .build_request(plan, self.health.resumed_at, now),
        )
    }

    fn release_claims(&mut self, should_release: impl Fn(&Claim) -> bool) {
        for claim in self.claims.remove_claims(should_release) {
            self.commits
                .push_update(claim.loaded.event, EventChange::ReleaseClaim);
        }
    }

    fn release_all_claims(&mut self) {
        self.release_claims(|_| true);
    }

    /// Lets the retractions of `cause` proceed, now that it has finished.
    fn unblock_retractions(&mut self, cause: EventId) {
        self.claims.mark_cause_finished(cause);
        self.queue.recheck_retractions(cause);
    }

    /// For a `cause` that may have been skipped. The next claim decides whether its retractions are
    /// skipped too.
    fn reclaim_retractions(&mut self, cause: EventId) {
        self.release_claims(|claim| claim.loaded.event.supersedes == Some(cause));
        self.queue.recheck_retractions(cause);
    }

    /// How many more attempts may be in flight, apart from tests.
    fn count_free_slots(&self) -> usize {
        let is_serial =
            self.endpoint.ordering == Ordering::Strict || self.health.open_breaker.is_some();
        let limit = if is_serial {
            1
        } else {
            self.endpoint
                .max_in_flight
                .min(self.pacing.get_concurrency_limit())
        };
        limit.saturating_sub(
            self.in_flight
                .values()
                .filter(|attempt| !attempt.is_test)
                .count(),
        )
    }

    /// How many events may be claimed and not yet sent.
    fn get_prefetch_limit(&self) -> usize {
        self.pacing
            .get_prefetch_limit(&self.endpoint, self.count_free_slots())
    }

    /// When both `rateLimitPerSecond` and the receiver's own 429s allow the next attempt.
    fn get_rate_limit_end(&self) -> Time {
        self.health
            .get_pause_end()
            .max(self.pacing.get_next_token_time(&self.endpoint))
    }

    fn get_retry_policy(&self) -> RetryPolicy {
        RetryPolicy::new(self.endpoint.retry, self.health.resumed_at)
    }
}
