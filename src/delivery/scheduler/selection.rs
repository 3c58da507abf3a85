//! Picks the event to work on, and loads more of the queue when there is none in memory.

use super::{
    CurrentTime, Decision, WorkerAction, WorkerState, commit_buffer::CommitPlan,
    progress::Priority, queue_view::PAGE_SIZE,
};
use crate::{
    model::{
        endpoint::{MAX_IN_FLIGHT, Ordering},
        time::Time,
    },
    policy::{health::OpenBreaker, ordering::QueueEntry},
};

const MAX_TESTS_IN_FLIGHT: usize = 4;

impl Decision {
    fn limit_wait(self, latest: Time) -> Self {
        match self {
            Self::WaitUntil(time) => Self::WaitUntil(time.min(latest)),
            other => other,
        }
    }
}

impl WorkerState {
    pub(super) fn select_event(&mut self, now: CurrentTime) -> Decision {
        self.queue.ordering.advance_time(now.steady);
        // An open breaker needs the front of the queue, whatever its backoff.
        if self.health.open_breaker.is_none() {
            self.queue.ordering.evict_retries();
        }
        // After a crash, the endpoint sees each attempt again whose result was not durable.
        if self.in_flight.len() + self.commits.count_unsaved_updates() >= MAX_IN_FLIGHT {
            return if self.in_flight.len() < MAX_IN_FLIGHT {
                self.flush_updates(now.steady)
            } else {
                Decision::WaitUntil(Time::NEVER)
            };
        }
        if self.queue.has_more_requested
            && self.queue.requested.is_empty()
            && self.in_flight.is_empty()
        {
            self.queue.is_stale = true;
            return Decision::Repeat;
        }
        if self.pacing.suspended_until > now.steady {
            return Decision::WaitUntil(self.pacing.suspended_until);
        }
        if let Some(entry) = self.find_stop_or_test() {
            return self.advance_event(entry, Priority::AheadOfQueue, now);
        }
        if self.endpoint.is_suspended() || self.count_free_slots() == 0 {
            return Decision::WaitUntil(Time::NEVER);
        }
        if let Some(action) = self.find_page_to_load() {
            return Decision::Act(action);
        }
        match self.health.open_breaker {
            Some(breaker) => self.select_with_open_breaker(breaker, now),
            None => self.select_with_closed_breaker(now),
        }
    }

    /// These proceed even while the endpoint is paused. A stop is pending only on an event that was
    /// claimed, and claiming it again completes the stop.
    fn find_stop_or_test(&self) -> Option<QueueEntry> {
        let may_test = || {
            self.in_flight
                .values()
                .filter(|attempt| attempt.is_test)
                .count()
                < MAX_TESTS_IN_FLIGHT
        };
        let requested = self
            .queue
            .requested
            .iter()
            .find(|requested| requested.is_stop || (requested.is_test && may_test()));
        requested.map(|requested| requested.entry)
    }

    fn find_page_to_load(&self) -> Option<WorkerAction> {
        let queue = &self.queue;
        if let Some(refill) = queue.ordering.next_group_to_refill(queue.cursor) {
            return Some(WorkerAction::LoadGroupPage(refill));
        }
        // Under `keyed`, few events stay in memory however many are read.
        let is_below_prefetch_threshold = self.pacing.is_fast(&self.endpoint)
            && self.endpoint.ordering != Ordering::Keyed
            && queue.ordering.count_entries() < PAGE_SIZE / 2;
        let needs_page = queue.has_unloaded_events
            && (queue.ordering.needs_entries() || is_below_prefetch_threshold);
        needs_page.then_some(WorkerAction::LoadPage {
            after: queue.cursor,
            limit: PAGE_SIZE,
        })
    }

    /// The Resend that is due first, among those that would not overlap an attempt of their group.
    fn find_resend(&self) -> Option<QueueEntry> {
        let resends = self
            .queue
            .requested
            .iter()
            .filter(|requested| !requested.is_test)
            .map(|requested| requested.entry);
        resends
            .filter(|entry| !self.queue.ordering.is_group_in_flight(entry))
            .min_by_key(|entry| entry.due_at)
    }

    fn select_with_closed_breaker(&mut self, now: CurrentTime) -> Decision {
        let rate_limit_end = self.get_rate_limit_end();
        if rate_limit_end > now.steady {
            return Decision::WaitUntil(rate_limit_end);
        }
        let resend = self.find_resend();
        if let Some(entry) = resend.filter(|entry| entry.due_at <= now.steady) {
            return self.advance_event(entry, Priority::AheadOfQueue, now);
        }
        let decision = match self.queue.ordering.next_ready_entry() {
            Some(entry) => self.advance_event(entry, Priority::InOrder, now),
            None => Decision::WaitUntil(self.queue.ordering.next_due_time().unwrap_or(Time::NEVER)),
        };
        decision.limit_wait(resend.map_or(Time::NEVER, |entry| entry.due_at))
    }

    /// Only probes are sent, and the events whose retry window expires meanwhile become dead
    /// letters.
    fn select_with_open_breaker(&mut self, breaker: OpenBreaker, now: CurrentTime) -> Decision {
        let policy = self.get_retry_policy();
        let get_deadline = |entry: &QueueEntry| policy.get_deadline(entry.window_start);
        let waiting = self
            .queue
            .ordering
            .iter_entries()
            .filter(|entry| !self.queue.is_requested(entry.id));
        let (expired, unexpired): (Vec<QueueEntry>, Vec<_>) =
            waiting.partition(|entry| get_deadline(entry) <= now.steady);
        if !expired.is_empty() {
            return self.expire_windows(&expired[..expired.len().min(PAGE_SIZE)], now.steady);
        }
        let next_deadline = unexpired
            .iter()
            .map(get_deadline)
            .min()
            .unwrap_or(Time::NEVER);
        self.select_probe(breaker, now).limit_wait(next_deadline)
    }

    fn expire_windows(&mut self, entries: &[QueueEntry], now: Time) -> Decision {
        if self.commits.is_pending() {
            return Decision::Act(WorkerAction::AwaitCommit);
        }
        for entry in entries {
            self.queue.ordering.remove_entry(entry);
        }
        self.release_all_claims();
        let plan = CommitPlan {
            expired_windows: entries.iter().map(|entry| entry.id).collect(),
            ..CommitPlan::for_flush()
        };
        Decision::Act(self.build_commit_action(plan, now))
    }

    /// The probe is a Resend, or else the first event of the queue whatever its backoff, or else a
    /// new test event.
    fn select_probe(&mut self, breaker: OpenBreaker, now: CurrentTime) -> Decision {
        let probe_at = breaker
            .probe_at
            .max(self.probe.not_before)
            .max(self.get_rate_limit_end());
        if probe_at > now.steady {
            return Decision::WaitUntil(probe_at);
        }
        let resend = self
            .find_resend()
            .filter(|entry| entry.due_at <= now.steady);
        let heads = self
            .queue
            .ordering
            .iter_group_heads()
            .filter(|entry| !self.queue.is_blocked(entry.id));
        if let Some(entry) = resend.or_else(|| heads.min_by_key(|entry| entry.position).copied()) {
            return self.advance_event(entry, Priority::AheadOfQueue, now);
        }
        self.probe.not_before = now.steady + breaker.get_probe_interval(&self.endpoint.breaker);
        Decision::Act(WorkerAction::RecordProbe)
    }
}
