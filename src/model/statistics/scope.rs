//! The folded counts of a tenant, a consumer or an endpoint, and how deltas apply to them.

use super::{AttemptCounts, Delta, EndpointChange};
use crate::model::{
    event::{EventKind, StoredState},
    id::{EndpointId, TenantId},
};
use sha2::{Digest, Sha256};
use std::{
    collections::HashMap,
    ops::{AddAssign, Sub},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueCounts {
    pub backlog: i64,
    pub dead_letters: i64,
}

impl QueueCounts {
    /// What one event contributes. Recovery cannot clear a failed test event, so it is not counted.
    pub fn from_event(kind: EventKind, state: StoredState) -> Self {
        Self {
            backlog: i64::from(state == StoredState::Queued),
            dead_letters: i64::from(state == StoredState::DeadLetter && kind != EventKind::Test),
        }
    }

    pub fn get_total(self) -> i64 {
        self.backlog + self.dead_letters
    }
}

impl AddAssign for QueueCounts {
    fn add_assign(&mut self, other: Self) {
        self.backlog += other.backlog;
        self.dead_letters += other.dead_letters;
    }
}

impl Sub for QueueCounts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            backlog: self.backlog - other.backlog,
            dead_letters: self.dead_letters - other.dead_letters,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScopeId(pub u128);

impl ScopeId {
    pub const TENANT: Self = Self(0);

    /// The top bit, which no endpoint's id has, is set.
    pub fn from_consumer(tenant: TenantId, consumer: &str) -> Self {
        let digest = Sha256::new()
            .chain_update(tenant.0.to_be_bytes())
            .chain_update(consumer)
            .finalize();
        Self(u128::from_be_bytes(std::array::from_fn(|index| digest[index])) | 1 << 127)
    }
}

impl From<EndpointId> for ScopeId {
    fn from(endpoint: EndpointId) -> Self {
        Self(endpoint.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(i64)]
pub enum ScopeKind {
    /// The sum over a tenant's or a consumer's endpoints.
    Aggregate = 0,
    Endpoint = 1,
    DeletedEndpoint = 2,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    pub id: ScopeId,
    pub kind: ScopeKind,
    /// For an endpoint that has a consumer.
    pub consumer: Option<ScopeId>,
    /// It includes every delta up to this sequence number, and none after it.
    pub folded_through: i64,
    pub queue: QueueCounts,
    /// The attempts that are not in its pages.
    pub attempts: AttemptCounts,
}

impl Scope {
    pub fn new(id: ScopeId, kind: ScopeKind) -> Self {
        Self {
            id,
            kind,
            consumer: None,
            folded_through: 0,
            queue: QueueCounts::default(),
            attempts: AttemptCounts::default(),
        }
    }

    /// For an endpoint. Returns by how much its queue counts changed.
    fn apply_change(&mut self, change: &EndpointChange) -> QueueCounts {
        let old = self.queue;
        if change.is_deleted {
            self.kind = ScopeKind::DeletedEndpoint;
            self.queue = QueueCounts::default();
        } else if self.kind == ScopeKind::Endpoint {
            self.queue += change.queue;
        }
        self.attempts.add_counts(&change.attempts);
        self.queue - old
    }
}

/// Some of one tenant's scopes.
#[derive(Default)]
pub struct ScopeSet {
    pub by_id: HashMap<ScopeId, Scope>,
}

impl ScopeSet {
    pub fn insert_scopes(&mut self, scopes: impl IntoIterator<Item = Scope>) {
        self.by_id
            .extend(scopes.into_iter().map(|scope| (scope.id, scope)));
    }

    /// Zero if the scope is not in this set.
    pub fn get_queue(&self, id: ScopeId) -> QueueCounts {
        let scope = self.by_id.get(&id);
        scope.map(|scope| scope.queue).unwrap_or_default()
    }

    /// Applies the changes of the endpoints in this set, to them and to the aggregates in this set.
    ///
    /// No snapshot is needed if `deltas` were read first, then the endpoints, and then the
    /// aggregates: each scope skips the deltas that were folded into it in between.
    pub fn apply_deltas(&mut self, deltas: &[Delta]) {
        for delta in deltas {
            let is_unfolded = |scope: &&mut Scope| scope.folded_through < delta.sequence;
            for (id, change) in &delta.changes {
                let Some(endpoint) = self.by_id.get_mut(&(*id).into()).filter(is_unfolded) else {
                    continue;
                };
                let queue_change = endpoint.apply_change(change);
                for id in [ScopeId::TENANT].into_iter().chain(endpoint.consumer) {
                    if let Some(aggregate) = self.by_id.get_mut(&id).filter(is_unfolded) {
                        aggregate.queue += queue_change;
                        aggregate.attempts.add_counts(&change.attempts);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{attempt::AttemptResult, statistics::AttemptCell, time::Time};
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    const CONSUMER: ScopeId = ScopeId(u128::MAX);
    const ENDPOINT_COUNT: u128 = 4;

    fn generate_delta(rng: &mut StdRng, sequence: i64) -> Delta {
        let cell = AttemptCell::new(Time::EPOCH, Time::EPOCH, AttemptResult::Success, 1);
        let change = EndpointChange {
            queue: QueueCounts {
                backlog: rng.random_range(-5..10),
                dead_letters: rng.random_range(-1..3),
            },
            attempts: AttemptCounts { cells: vec![cell] },
            is_deleted: rng.random_ratio(1, 15),
        };
        Delta {
            sequence,
            changes: vec![(EndpointId(rng.random_range(1..=ENDPOINT_COUNT)), change)],
        }
    }

    /// The endpoints with an even id belong to [`CONSUMER`].
    fn fold_deltas(deltas: &[Delta]) -> impl Iterator<Item = Scope> {
        let mut scopes = ScopeSet::default();
        scopes.insert_scopes(
            [ScopeId::TENANT, CONSUMER].map(|id| Scope::new(id, ScopeKind::Aggregate)),
        );
        scopes.insert_scopes((1..=ENDPOINT_COUNT).map(|id| Scope {
            consumer: (id % 2 == 0).then_some(CONSUMER),
            ..Scope::new(ScopeId(id), ScopeKind::Endpoint)
        }));
        scopes.apply_deltas(deltas);
        scopes.by_id.into_values().map(|scope| Scope {
            folded_through: deltas.len() as i64,
            ..scope
        })
    }

    /// The queue counts of the selected live endpoints, and the attempts of all selected ones.
    fn sum_changes(deltas: &[Delta], is_selected: impl Fn(u128) -> bool) -> (QueueCounts, usize) {
        let changes = deltas.iter().flat_map(|delta| &delta.changes);
        let selected = Vec::from_iter(changes.filter(|(id, _)| is_selected(id.0)));
        let mut queue = QueueCounts::default();
        for (id, change) in &selected {
            let mut own_changes = selected.iter().filter(|(other, _)| other == id);
            if !own_changes.any(|(_, change)| change.is_deleted) {
                queue += change.queue;
            }
        }
        (queue, selected.len())
    }

    #[test]
    fn counts_are_exact_when_folds_interleave_with_the_reads() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..1000 {
            let deltas = Vec::from_iter((1..=30).map(|index| generate_delta(&mut rng, index)));
            let mut cursors = [0; 3].map(|_| rng.random_range(0..=deltas.len()));
            cursors.sort_unstable();
            let is_aggregate = |scope: &Scope| scope.kind == ScopeKind::Aggregate;
            let mut scopes = ScopeSet::default();
            scopes.insert_scopes(fold_deltas(&deltas[..cursors[1]]));
            scopes.insert_scopes(fold_deltas(&deltas[..cursors[2]]).filter(is_aggregate));
            scopes.apply_deltas(&deltas[cursors[0]..]);

            for (id, expected) in [
                (ScopeId::TENANT, sum_changes(&deltas, |_| true)),
                (CONSUMER, sum_changes(&deltas, |id| id % 2 == 0)),
                (ScopeId(1), sum_changes(&deltas, |id| id == 1)),
            ] {
                let scope = &scopes.by_id[&id];
                assert_eq!((scope.queue, scope.attempts.cells.len()), expected);
            }
        }
    }
}
