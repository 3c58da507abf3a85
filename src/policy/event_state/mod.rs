//! The event's state machine. Every change of an event's state is one of these methods.

#[cfg(test)]
mod tests;

use super::retry::RetryPolicy;
use crate::model::{
    attempt::ReceiptState,
    chain::FinalityHold,
    counters::{ConfigVersion, Fence, Position},
    event::{Event, EventFlags, EventKind, RequestedAction, StoredState},
    id::{AttemptId, EndpointId, EventId, TenantId},
    message::Message,
    outcome::{DeliveryOutcome, Disposition},
    time::Time,
};
use std::time::Duration;

/// Who an event is for, and under which configuration.
#[derive(Clone, Copy)]
pub struct Recipient {
    pub tenant: TenantId,
    pub endpoint: EndpointId,
    pub config_version: ConfigVersion,
}

/// What the state machine needs to know about a completed attempt.
pub struct AttemptReport<'a> {
    pub id: AttemptId,
    pub outcome: &'a DeliveryOutcome,
    pub receipt_state: ReceiptState,
    /// It tested an open breaker, so it does not count toward `maxAttempts`.
    pub is_probe: bool,
    pub is_raw: bool,
}

impl Event {
    /// A new event at the end of its endpoint's queue. Its position is also the time in its id.
    pub fn new(
        recipient: Recipient,
        message: &Message,
        kind: EventKind,
        position: Position,
        now: Time,
    ) -> Self {
        let is_test = kind == EventKind::Test;
        let state = if is_test {
            StoredState::TestPending
        } else {
            StoredState::Queued
        };
        Self {
            id: EventId::new(position.to_time()),
            tenant: recipient.tenant,
            endpoint: recipient.endpoint,
            message: message.id,
            kind,
            ordering_key_hash: message.hash_ordering_key(),
            byte_count: 0,
            config_version: recipient.config_version,
            supersedes: None,
            replay_of: None,
            expires_at: message.details.expires_at,
            revision: 0,
            state,
            stored_state: state,
            requested_action: if is_test {
                RequestedAction::Send
            } else {
                RequestedAction::None
            },
            position,
            window_start: now,
            hold: None,
            claim: None,
            attempt_count: 0,
            limited_attempt_count: 0,
            last_attempt: None,
            due_at: None,
            finished_at: None,
            replaced_by: None,
            flags: match message.details.thin_form {
                Some(_) => EventFlags::PERSONAL_DATA_ERASED,
                None => EventFlags::empty(),
            },
            shape: None,
        }
    }

    pub fn is_replayable(&self) -> bool {
        !self.is_erased()
            && !self.is_withdrawn()
            && self.hold.is_none()
            && self.state != StoredState::Canceled
    }

    /// Takes it out of the queue until its block is final. A dead letter keeps the hold for when it
    /// is recovered.
    pub fn hold_for_finality(&mut self, hold: FinalityHold) {
        self.hold = Some(hold);
        if self.state == StoredState::Queued {
            self.state = StoredState::Held;
            self.claim = None;
            self.due_at = None;
            self.requested_action = RequestedAction::None;
        }
    }

    /// Makes it the retraction of `cause`. If that is still held, it is held as well: ahead of its
    /// cause in the queue, it would block the event that it waits for.
    pub fn supersede_event(&mut self, cause: &mut Self) {
        self.supersedes = Some(cause.id);
        cause.replaced_by.get_or_insert(self.id);
        if let Some(hold) = cause.hold
            && cause.state == StoredState::Held
        {
            self.hold_for_finality(hold);
        }
    }

    /// For a new event that could not be shaped. A hold stays on it, for when it is resent.
    pub fn fail_unshaped(&mut self, report: &AttemptReport, policy: &RetryPolicy, now: Time) {
        self.state = StoredState::Queued;
        self.apply_attempt(report, policy, now);
    }

    /// Its block is final. One that was stopped meanwhile stays stopped, and can now be resent.
    pub fn release_hold(&mut self, position: Position, now: Time) {
        self.hold = None;
        self.window_start = now;
        if self.state == StoredState::Held {
            self.state = StoredState::Queued;
            self.position = position;
        }
    }

    fn is_awaiting_attempt(&self) -> bool {
        matches!(self.state, StoredState::Queued | StoredState::TestPending)
    }

    /// Whether its worker has something to do for it.
    pub fn is_sendable(&self) -> bool {
        self.is_awaiting_attempt() || self.requested_action == RequestedAction::Send
    }

    /// Claims it for sending under a lease's `fence`, and returns whether that was granted.
    pub fn try_claim(&mut self, fence: Fence, now: Time) -> bool {
        if !self.is_sendable() || self.claim.is_some_and(|other| other > fence) {
            return false;
        }
        // An earlier claim belongs to an attempt whose result was lost. That attempt counts toward
        // no limit.
        if self.claim.take().is_some() {
            self.flags.insert(EventFlags::POSSIBLY_DELIVERED);
        }
        if self.requested_action == RequestedAction::Stop {
            self.finish_as(StoredState::Stopped, now);
            return false;
        }
        self.claim = Some(fence);
        true
    }

    /// The claim was not used.
    pub fn release_claim(&mut self, now: Time) {
        self.claim = None;
        if self.requested_action == RequestedAction::Stop && self.is_sendable() {
            self.finish_as(StoredState::Stopped, now);
        }
    }

    pub fn apply_attempt(&mut self, report: &AttemptReport, policy: &RetryPolicy, now: Time) {
        self.count_attempt(report);
        if self.requested_action == RequestedAction::Send {
            self.requested_action = RequestedAction::None;
        }
        match (report.outcome.disposition, report.receipt_state) {
            (Disposition::Delivered, ReceiptState::NotRequested | ReceiptState::Valid) => {
                self.confirm_delivery(now)
            }
            _ if !self.is_awaiting_attempt() => {}
            (Disposition::Delivered, ReceiptState::Mismatch) => {
                self.finish_as(StoredState::DeadLetter, now)
            }
            (Disposition::Delivered, _) => {
                self.state = StoredState::AwaitingReceipt;
                self.due_at = None;
            }
            _ if self.requested_action == RequestedAction::Stop => {
                self.finish_as(StoredState::Stopped, now)
            }
            _ if self.kind == EventKind::Test => self.finish_as(StoredState::DeadLetter, now),
            (Disposition::Terminal, _) => self.finish_as(StoredState::DeadLetter, now),
            (Disposition::Retry { after } | Disposition::Throttled { after }, _) => {
                self.schedule_retry(after, policy, now)
            }
            (Disposition::Deferred, _) => self.schedule_retry(None, policy, now),
        }
    }

    fn count_attempt(&mut self, report: &AttemptReport) {
        self.claim = None;
        self.attempt_count += 1;
        self.limited_attempt_count += u32::from(!report.is_probe);
        self.last_attempt = Some(report.id);
        if report.outcome.possibly_delivered {
            if !self.flags.contains(EventFlags::FORMAT_FIXED) {
                self.flags.set(EventFlags::SENT_RAW, report.is_raw);
            }
            self.flags
                .insert(EventFlags::POSSIBLY_DELIVERED | EventFlags::FORMAT_FIXED);
        }
    }

    fn schedule_retry(&mut self, retry_after: Option<Duration>, policy: &RetryPolicy, now: Time) {
        let is_final_attempt = self.flags.contains(EventFlags::FINAL_ATTEMPT);
        let deadline = if is_final_attempt {
            now
        } else {
            policy.get_deadline(self.window_start)
        };
        match policy.compute_retry_time(self.limited_attempt_count, retry_after, deadline, now) {
            Some(due_at) => {
                self.state = StoredState::Queued;
                self.due_at = Some(due_at);
            }
            None => self.finish_as(StoredState::DeadLetter, now),
        }
    }

    /// The endpoint has it. That overrides a stop or an expiry, but not a cancellation.
    pub fn confirm_delivery(&mut self, now: Time) {
        if matches!(self.state, StoredState::Canceled | StoredState::Delivered) {
            return;
        }
        let is_resend_requested = self.requested_action == RequestedAction::Send;
        self.finish_as(StoredState::Delivered, now);
        if is_resend_requested {
            self.requested_action = RequestedAction::Send;
        }
    }

    /// A correctly signed receipt named other bytes than those of `attempt`.
    pub fn apply_receipt_mismatch(&mut self, attempt: AttemptId, now: Time) {
        if self.is_awaiting_receipt(attempt) {
            self.finish_as(StoredState::DeadLetter, now);
        }
    }

    /// No receipt came for `attempt`: the event returns to its old position in the queue.
    pub fn apply_receipt_timeout(&mut self, attempt: AttemptId, policy: &RetryPolicy, now: Time) {
        if !self.is_awaiting_receipt(attempt) {
            return;
        }
        if self.requested_action == RequestedAction::Stop {
            self.finish_as(StoredState::Stopped, now);
        } else {
            self.schedule_retry(None, policy, now);
        }
    }

    fn is_awaiting_receipt(&self, attempt: AttemptId) -> bool {
        self.state == StoredState::AwaitingReceipt && self.last_attempt == Some(attempt)
    }

    /// With a claim on it, an attempt may be in flight and may still succeed, so the stop is left
    /// to the worker. Stopping a dead letter dismisses it.
    pub fn request_stop(&mut self, now: Time) {
        if self.state == StoredState::DeadLetter {
            self.state = StoredState::Stopped;
        }
        if self.claim.is_some() && !self.state.is_finished() {
            self.requested_action = RequestedAction::Stop;
        } else {
            self.terminate_as(StoredState::Stopped, now);
        }
    }

    /// Finishes it as `state` unless it has finished already. Either way a pending Resend is
    /// dropped.
    pub fn terminate_as(&mut self, state: StoredState, now: Time) {
        if self.state.is_finished() {
            self.requested_action = RequestedAction::None;
        } else {
            self.finish_as(state, now);
        }
    }

    /// Makes it a dead letter if its retry window has expired. For events behind an open breaker,
    /// which get no attempt.
    pub fn apply_window_expiry(&mut self, policy: &RetryPolicy, now: Time) {
        let is_waiting =
            self.state == StoredState::Queued && self.requested_action == RequestedAction::None;
        if is_waiting && now >= policy.get_deadline(self.window_start) {
            self.finish_as(StoredState::DeadLetter, now);
        }
    }

    pub fn mark_erased(&mut self, now: Time) {
        self.flags.insert(EventFlags::ERASED);
        self.terminate_as(StoredState::Expired, now);
    }

    /// Its block was removed, so it is never sent again.
    pub fn mark_withdrawn(&mut self, now: Time) {
        self.flags.insert(EventFlags::WITHDRAWN);
        self.hold = None;
        self.terminate_as(StoredState::Canceled, now);
    }

    /// Requests one more attempt, if `after` (when given) is its latest. Returns whether that is
    /// scheduled.
    pub fn request_resend(
        &mut self,
        after: Option<AttemptId>,
        policy: &RetryPolicy,
        now: Time,
    ) -> bool {
        let is_discarded = matches!(self.state, StoredState::Expired | StoredState::Skipped)
            || self.is_expired(now);
        let is_busy = self.requested_action != RequestedAction::None
            || (self.claim.is_some() && self.is_sendable());
        let is_stale = after.is_some_and(|attempt| self.last_attempt != Some(attempt));
        // A Resend of an event that has had no attempt would overtake earlier events.
        let is_unsent = self.state == StoredState::Queued && self.attempt_count == 0;
        if is_discarded
            || is_busy
            || is_stale
            || is_unsent
            || self.replaced_by.is_some()
            || !self.is_replayable()
        {
            return false;
        }
        self.requested_action = RequestedAction::Send;
        if self.state == StoredState::Delivered {
            return true;
        }
        if let Some(finished_at) = self.finished_at.take() {
            // Only a pause that ended while it was unfinished gave it a new window.
            let resumed_at = if policy.resumed_at <= finished_at {
                policy.resumed_at
            } else {
                Time::EPOCH
            };
            let deadline = RetryPolicy {
                resumed_at,
                ..*policy
            }
            .get_deadline(self.window_start);
            self.flags.set(EventFlags::FINAL_ATTEMPT, now >= deadline);
        }
        self.state = if self.kind == EventKind::Test {
            StoredState::TestPending
        } else {
            StoredState::Queued
        };
        true
    }

    pub fn is_recoverable(&self) -> bool {
        let is_obsolete = self.is_erased() || self.is_withdrawn() || self.replaced_by.is_some();
        self.state == StoredState::DeadLetter && self.kind != EventKind::Test && !is_obsolete
    }

    /// Appends it to the queue again, with a new window and attempt count. One with a hold waits
    /// for finality first.
    pub fn recover_dead_letter(&mut self, position: Position, now: Time) {
        self.state = if self.hold.is_some() {
            StoredState::Held
        } else {
            StoredState::Queued
        };
        self.position = position;
        self.window_start = now;
        self.limited_attempt_count = 0;
        self.finished_at = None;
        self.flags.remove(EventFlags::FINAL_ATTEMPT);
    }

    fn finish_as(&mut self, state: StoredState, now: Time) {
        self.state = state;
        self.requested_action = RequestedAction::None;
        self.due_at = None;
        self.finished_at = Some(now);
    }
}
