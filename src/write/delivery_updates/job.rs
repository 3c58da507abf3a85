//! What a worker asks of the group commit, and what it gets back.

use crate::{
    config_cache::TenantSnapshot,
    model::{
        attempt::{Attempt, ReceiptState},
        counters::{ConfigVersion, Fence},
        endpoint::Endpoint,
        event::{Event, EventFlags, EventKind, Shape, StoredState},
        id::{AttemptId, EventId},
        outcome::DeliveryOutcome,
        plugin::Digest,
        tenant::TenantSettings,
        time::Time,
    },
    policy::{
        envelope::LoadedEvent, event_state::AttemptReport, health::Health, retry::RetryPolicy,
    },
    store::StoredBody,
};
use std::{sync::Arc, time::Duration};

/// A job with fewer fast-path successes than this, and nothing else, may wait for a publish to
/// share its commit.
const MIN_URGENT_UPDATES: usize = 8;

/// A worker's request to the group commit. It is resubmitted after any error, so it may be applied
/// twice. `RecordAttempt` is deduplicated by attempt id, and `StorePreparation` by
/// `Event::revision`. A repeated claim is granted again, and sets `POSSIBLY_DELIVERED` although
/// nothing was sent.
pub struct WorkerCommitJob {
    pub tenant: Arc<TenantSnapshot>,
    pub endpoint: Arc<Endpoint>,
    pub fence: Fence,
    pub request: CommitRequest,
}

#[derive(Default)]
pub struct CommitRequest {
    /// See [`RetryPolicy::resumed_at`].
    pub resumed_at: Time,
    pub updates: Vec<EventUpdate>,
    /// The events whose retry window has expired behind an open breaker.
    pub expired_windows: Vec<EventId>,
    /// The events to claim, after the updates.
    pub claims: Vec<EventId>,
    pub claimed_bytes: usize,
}

pub struct EventUpdate {
    /// As the worker last saw it.
    pub event: Event,
    pub change: EventChange,
}

pub enum EventChange {
    ReleaseClaim,
    Terminate(StoredState),
    /// The only change that keeps the claim.
    StorePreparation(Preparation),
    RecordAttempt(CompletedAttempt),
}

/// What must be stored before an event is sent.
pub struct Preparation {
    pub shape: Option<Shape>,
    pub bodies: Vec<StoredBody>,
    pub attempt: Option<PendingAttempt>,
}

/// An attempt that requests a receipt, which may reach any node before the attempt has completed.
#[derive(Clone, Copy)]
pub struct PendingAttempt {
    pub id: AttemptId,
    pub content_hash: Digest,
}

pub struct CompletedAttempt {
    pub id: AttemptId,
    /// Of the endpoint that was called, if one was.
    pub endpoint_version: Option<ConfigVersion>,
    pub outcome: DeliveryOutcome,
    pub completed_at: Time,
    pub content_hash: Option<Digest>,
    /// `None` if it requested no receipt.
    pub receipt_timeout: Option<Duration>,
    pub is_probe: bool,
    pub is_raw: bool,
    /// The endpoint has failures for a success to clear.
    pub follows_failures: bool,
}

#[derive(Default)]
pub struct CommitReply {
    /// The events that were updated or could not be claimed, as they now are. Plain successes are
    /// left out.
    pub events: Vec<Event>,
    /// The events whose preparation was stored.
    pub prepared: Vec<EventId>,
    pub claimed: Vec<ClaimedEvent>,
    /// Present if the commit may have changed it.
    pub health: Option<Health>,
    /// The tenant's version when the claims were granted.
    pub config_version: ConfigVersion,
}

pub struct ClaimedEvent {
    pub loaded: Box<LoadedEvent>,
    /// It is a retraction of an event that has not finished.
    pub has_unfinished_cause: bool,
}

impl WorkerCommitJob {
    /// Counts a row as a KiB.
    pub(in crate::write) fn estimate_bytes(&self) -> usize {
        let CommitRequest {
            updates,
            expired_windows,
            claims,
            claimed_bytes,
            ..
        } = &self.request;
        claimed_bytes + ((updates.len() + expired_windows.len() + claims.len()) << 10)
    }

    /// False if it only records a few successes, since its worker goes on meanwhile.
    pub(in crate::write) fn is_urgent(&self) -> bool {
        let CommitRequest {
            updates,
            expired_windows,
            claims,
            ..
        } = &self.request;
        updates.len() >= MIN_URGENT_UPDATES
            || updates
                .iter()
                .any(|update| update.as_fast_path_success().is_none())
            || !claims.is_empty()
            || !expired_windows.is_empty()
    }

    pub(super) fn get_retry_policy(&self) -> RetryPolicy {
        RetryPolicy::new(self.endpoint.retry, self.request.resumed_at).with_jitter(rand::random())
    }
}

impl EventUpdate {
    pub fn finishes_event(&self) -> bool {
        match &self.change {
            EventChange::RecordAttempt(attempt) => {
                attempt.outcome.is_success() && attempt.receipt_timeout.is_none()
            }
            change => matches!(change, EventChange::Terminate(_)),
        }
    }

    /// The usual case, which needs nothing from the store unless the event has changed meanwhile.
    pub(super) fn as_fast_path_success(&self) -> Option<&CompletedAttempt> {
        let EventChange::RecordAttempt(attempt) = &self.change else {
            return None;
        };
        (self.finishes_event() && !attempt.follows_failures && self.event.kind != EventKind::Test)
            .then_some(attempt)
    }
}

impl CompletedAttempt {
    /// An attempt that failed before anything was sent.
    pub fn from_preparation_failure(outcome: DeliveryOutcome, now: Time) -> Self {
        Self {
            id: AttemptId::new(now),
            endpoint_version: None,
            outcome,
            completed_at: now,
            content_hash: None,
            receipt_timeout: None,
            is_probe: false,
            is_raw: false,
            follows_failures: false,
        }
    }

    pub fn to_report(&self, receipt_state: ReceiptState) -> AttemptReport<'_> {
        AttemptReport {
            id: self.id,
            outcome: &self.outcome,
            receipt_state,
            is_probe: self.is_probe,
            is_raw: self.is_raw,
        }
    }

    /// `event` is as it was before this attempt, and `receipt_state` as it was when the attempt
    /// completed.
    pub(in crate::write) fn build_row(
        &self,
        tenant: &TenantSettings,
        event: &Event,
        receipt_state: ReceiptState,
    ) -> Attempt {
        let mut row = Attempt {
            endpoint_version: self.endpoint_version,
            result: Some(self.outcome.result),
            status: self.outcome.status,
            error_code: self.outcome.error_code.map(Into::into),
            completed_at: Some(self.completed_at),
            receipt_state,
            ..Attempt::new(self.id, event, self.content_hash)
        };
        let erasure_flags = EventFlags::ERASED | EventFlags::PERSONAL_DATA_ERASED;
        if self.outcome.snippet.is_some() && !event.flags.intersects(erasure_flags) {
            row.snippet = self.outcome.snippet.clone();
            row.snippet_expires_at = Some(self.completed_at + tenant.get_snippet_retention());
        }
        match self.receipt_timeout {
            Some(timeout) if self.outcome.is_success() => {
                row.receipt_due_at = Some(self.completed_at + timeout)
            }
            Some(_) => row.receipt_state = ReceiptState::Missed,
            None => {}
        }
        if row.receipt_state == ReceiptState::Mismatch {
            row.fail_receipt(ReceiptState::Mismatch);
        }
        row
    }
}
