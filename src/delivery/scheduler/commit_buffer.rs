//! The updates that a worker has not yet made durable. It has one commit pending at most.

use crate::{
    delivery::memory_budget::Reservation,
    model::{event::Event, id::EventId, time::Time},
    policy::ordering::QueueEntry,
    write::{CommitRequest, EventChange, EventUpdate},
};
use std::time::Duration;

/// A busy worker records its successes together, this often or in batches of this size. One that
/// has not committed for this long records a success at once.
const FLUSH_INTERVAL: Duration = Duration::from_millis(50);
const FLUSH_BATCH_SIZE: usize = 128;

/// What a commit does besides storing the buffered updates.
#[derive(Default)]
pub struct CommitPlan {
    /// The worker does nothing else until it has the reply.
    pub is_blocking: bool,
    pub claims: Vec<QueueEntry>,
    /// For the first of `claims`, if that is large.
    pub memory: Option<Reservation>,
    pub expired_windows: Vec<EventId>,
}

impl CommitPlan {
    pub fn for_flush() -> Self {
        Self {
            is_blocking: true,
            ..Self::default()
        }
    }
}

struct PendingCommit {
    plan: CommitPlan,
    update_count: usize,
}

#[derive(Default)]
pub struct CommitBuffer {
    updates: Vec<EventUpdate>,
    /// `updates` has one, such as a failure, that must be durable before anything else is sent.
    pub must_flush: bool,
    pending: Option<PendingCommit>,
    last_submitted_at: Time,
}

impl CommitBuffer {
    pub fn push_update(&mut self, event: Event, change: EventChange) {
        self.updates.push(EventUpdate { event, change });
    }

    pub fn iter_updates(&self) -> impl Iterator<Item = &EventUpdate> {
        self.updates.iter()
    }

    /// Whether everything is durable.
    pub fn is_empty(&self) -> bool {
        self.updates.is_empty() && self.pending.is_none()
    }

    pub fn is_pending(&self) -> bool {
        self.pending.is_some()
    }

    pub fn is_blocked(&self) -> bool {
        self.pending
            .as_ref()
            .is_some_and(|pending| pending.plan.is_blocking)
    }

    pub fn is_claiming(&self, id: EventId) -> bool {
        self.pending
            .as_ref()
            .is_some_and(|pending| pending.plan.claims.iter().any(|entry| entry.id == id))
    }

    pub fn count_unsaved_updates(&self) -> usize {
        self.updates.len()
            + self
                .pending
                .as_ref()
                .map_or(0, |pending| pending.update_count)
    }

    /// When the buffered updates should be submitted. `None` if there are none, or a commit is
    /// pending.
    pub fn get_flush_time(&self) -> Option<Time> {
        if self.updates.is_empty() || self.pending.is_some() {
            return None;
        }
        Some(if self.updates.len() >= FLUSH_BATCH_SIZE {
            Time::EPOCH
        } else {
            self.last_submitted_at + FLUSH_INTERVAL
        })
    }

    /// Moves the buffered updates into a request, which is pending until [`Self::complete_commit`].
    pub fn build_request(
        &mut self,
        mut plan: CommitPlan,
        resumed_at: Time,
        now: Time,
    ) -> CommitRequest {
        debug_assert!(
            self.pending.is_none(),
            "a worker has one commit pending at most"
        );
        let request = CommitRequest {
            resumed_at,
            updates: std::mem::take(&mut self.updates),
            expired_windows: std::mem::take(&mut plan.expired_windows),
            claims: plan.claims.iter().map(|entry| entry.id).collect(),
            claimed_bytes: plan.claims.iter().map(|entry| entry.byte_count).sum(),
        };
        self.pending = Some(PendingCommit {
            plan,
            update_count: request.updates.len(),
        });
        self.last_submitted_at = now;
        request
    }

    pub fn complete_commit(&mut self) -> CommitPlan {
        self.pending
            .take()
            .map(|pending| pending.plan)
            .unwrap_or_default()
    }
}
