//! What a worker does when it can send nothing.

use super::{
    ClaimBudget, IdleState, LeaseStatus, Retirement, WorkerAction, WorkerState,
    claims::{CLAIM_LIFETIME, MAX_PREFETCH_BYTES},
    commit_buffer::CommitPlan,
};
use crate::model::{endpoint::Ordering, time::Time};
use std::time::Duration;

/// Nothing notifies a worker when a locally expired lease is renewed.
const LEASE_POLL_INTERVAL: Duration = Duration::from_millis(250);

impl WorkerState {
    /// `wakeup_at` is when an event may next be sendable.
    pub(super) fn decide_idle(&mut self, wakeup_at: Time, now: Time) -> WorkerAction {
        self.release_claims(|claim| claim.claimed_at + CLAIM_LIFETIME <= now);
        let may_send = self.preconditions.may_send();
        let flush_at = self.commits.get_flush_time();
        if flush_at.is_some_and(|flush_at| flush_at <= now || !may_send) {
            return self.build_commit_action(CommitPlan::default(), now);
        }
        let timers = [
            self.claims.get_earliest_expiry(),
            flush_at,
            (!may_send).then_some(now + LEASE_POLL_INTERVAL),
        ];
        WorkerAction::Idle(IdleState {
            next_wakeup_at: timers.into_iter().flatten().fold(wakeup_at, Time::min),
            claim_budget: self.compute_claim_budget(now),
            retirement: self.decide_retirement(now),
        })
    }

    /// Covers the new events that would be sent before their claims expire.
    fn compute_claim_budget(&self, now: Time) -> ClaimBudget {
        let ordering = &self.queue.ordering;
        let is_rate_limited = self.get_rate_limit_end().max(self.pacing.suspended_until) > now;
        let is_backing_off =
            self.endpoint.ordering == Ordering::Strict && ordering.next_due_time().is_some();
        let is_stopped = !self.preconditions.may_send()
            || self.endpoint.is_suspended()
            || self.health.open_breaker.is_some();
        if is_rate_limited || is_backing_off || is_stopped || self.queue.has_unloaded_events {
            return ClaimBudget::default();
        }
        let batch_count = if self.pacing.is_fast(&self.endpoint) {
            2
        } else {
            1
        };
        let waiting_count = ordering
            .count_entries()
            .saturating_sub(self.in_flight.len() + ordering.count_retries());
        ClaimBudget {
            event_count: (self.get_prefetch_limit() * batch_count).saturating_sub(waiting_count),
            byte_count: MAX_PREFETCH_BYTES.saturating_sub(self.claims.count_bytes()),
        }
    }

    fn decide_retirement(&self, now: Time) -> Retirement {
        let has_no_pending_work =
            self.in_flight.is_empty() && self.commits.is_empty() && self.claims.count_claims() == 0;
        // A locally expired lease may still be renewed, and nothing would start a new worker then.
        if !has_no_pending_work || self.preconditions.lease == LeaseStatus::LocallyExpired {
            return Retirement::NotAllowed;
        }
        if !self.preconditions.may_send() {
            return Retirement::Immediate;
        }
        let has_work = !self.queue.ordering.is_empty()
            || self.queue.has_unloaded_events
            || !self.queue.requested.is_empty()
            || self.health.open_breaker.is_some();
        if (self.endpoint.is_suspended() || !has_work) && self.pacing.is_bucket_full(now) {
            Retirement::AfterIdleTimeout
        } else {
            Retirement::NotAllowed
        }
    }
}
