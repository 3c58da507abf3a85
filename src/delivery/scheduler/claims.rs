//! The events that a worker has claimed and not yet sent.

use crate::{
    delivery::memory_budget::{MAX_SMALL_EVENT_BYTES, Reservation},
    model::{
        counters::ConfigVersion,
        id::{AttemptId, EventId},
        outcome::DeliveryOutcome,
        time::Time,
    },
    policy::{envelope::LoadedEvent, ordering::QueueEntry},
    write::ClaimedEvent,
};
use std::{collections::HashMap, time::Duration};

/// An unused claim is released after this, since it makes its event count as possibly delivered.
pub const CLAIM_LIFETIME: Duration = Duration::from_millis(500);
/// The most payload that a worker claims ahead.
pub const MAX_PREFETCH_BYTES: usize = 1 << 20;
const MAX_CLAIMS: usize = 512;

pub struct Claim {
    pub loaded: Box<LoadedEvent>,
    pub claimed_at: Time,
    /// It is a retraction of an event that has not finished.
    pub has_unfinished_cause: bool,
    pub stage: ClaimStage,
    /// The configuration that `stage` was decided under.
    pub prepared_for: ConfigVersion,
    pub memory: Option<Reservation>,
}

/// A `stored_attempt` is the row for which a receipt may arrive.
pub enum ClaimStage {
    Unprepared,
    /// Its preparation is being committed.
    Storing {
        stored_attempt: Option<AttemptId>,
    },
    Ready {
        stored_attempt: Option<AttemptId>,
    },
    Skipped,
    Failed(DeliveryOutcome),
}

#[derive(Default)]
pub struct ClaimSet {
    claims: HashMap<EventId, Claim>,
    /// Set while claims are being prepared so that their preparations share one commit.
    pub preparation_batch_started_at: Option<Time>,
}

impl ClaimSet {
    pub fn insert_claim(&mut self, claimed: ClaimedEvent, now: Time) {
        let claim = Claim {
            loaded: claimed.loaded,
            claimed_at: now,
            has_unfinished_cause: claimed.has_unfinished_cause,
            stage: ClaimStage::Unprepared,
            prepared_for: ConfigVersion::default(),
            memory: None,
        };
        self.claims.insert(claim.loaded.event.id, claim);
    }

    pub fn has_claim(&self, id: EventId) -> bool {
        self.claims.contains_key(&id)
    }

    pub fn get_claim(&self, id: EventId) -> Option<&Claim> {
        self.claims.get(&id)
    }

    pub fn get_claim_mut(&mut self, id: EventId) -> Option<&mut Claim> {
        self.claims.get_mut(&id)
    }

    pub fn remove_claim(&mut self, id: EventId) -> Option<Claim> {
        self.claims.remove(&id)
    }

    pub fn remove_claims(&mut self, is_selected: impl Fn(&Claim) -> bool) -> Vec<Claim> {
        self.claims
            .extract_if(|_, claim| is_selected(claim))
            .map(|(_, claim)| claim)
            .collect()
    }

    pub fn count_claims(&self) -> usize {
        self.claims.len()
    }

    pub fn count_bytes(&self) -> usize {
        self.claims
            .values()
            .map(|claim| claim.loaded.count_bytes())
            .sum()
    }

    pub fn get_earliest_expiry(&self) -> Option<Time> {
        self.claims
            .values()
            .map(|claim| claim.claimed_at + CLAIM_LIFETIME)
            .min()
    }

    pub fn has_blocked_retractions(&self) -> bool {
        self.claims.values().any(|claim| claim.has_unfinished_cause)
    }

    pub fn mark_cause_finished(&mut self, cause: EventId) {
        for claim in self.claims.values_mut() {
            if claim.has_unfinished_cause && claim.loaded.event.supersedes == Some(cause) {
                claim.has_unfinished_cause = false;
            }
        }
    }

    /// The first in the queue's order that can be prepared now.
    pub fn find_unprepared(&self) -> Option<&Claim> {
        let candidates = self.claims.values().filter(|claim| {
            matches!(claim.stage, ClaimStage::Unprepared) && !claim.has_unfinished_cause
        });
        candidates.min_by_key(|claim| claim.loaded.event.position)
    }

    /// The first of `upcoming` that are unclaimed, as many as the limits on claims allow.
    pub fn select_unclaimed(&self, upcoming: Vec<QueueEntry>) -> Vec<QueueEntry> {
        let mut byte_count = self.count_bytes();
        let mut selected = Vec::new();
        for entry in upcoming
            .into_iter()
            .filter(|entry| !self.has_claim(entry.id))
        {
            byte_count += entry.byte_count;
            let is_full =
                self.claims.len() + selected.len() >= MAX_CLAIMS || byte_count > MAX_PREFETCH_BYTES;
            if is_full || entry.byte_count > MAX_SMALL_EVENT_BYTES {
                break;
            }
            selected.push(entry);
        }
        selected
    }
}
