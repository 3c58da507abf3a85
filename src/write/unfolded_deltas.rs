//! Tracks the statistics deltas that this node has written, so that it folds them without polling.

use crate::{model::id::TenantId, store::TenantItem};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// Readers apply unfolded deltas themselves, so a fold can wait until it has this much to do.
const MIN_FOLD_WEIGHT: usize = 512;
const MAX_FOLD_DELAY: Duration = Duration::from_secs(30);

struct TenantDeltas {
    weight: usize,
    first_written_at: Instant,
}

#[derive(Default)]
pub struct UnfoldedDeltas(Mutex<HashMap<TenantId, TenantDeltas>>);

impl UnfoldedDeltas {
    /// Call it after the commit, so that a fold sees the deltas.
    pub fn add_weights(&self, weights: Vec<TenantItem<usize>>) {
        let mut tenants = self.0.lock();
        for TenantItem { tenant, item } in weights {
            let deltas = tenants.entry(tenant).or_insert_with(|| TenantDeltas {
                weight: 0,
                first_written_at: Instant::now(),
            });
            deltas.weight += item;
        }
    }

    pub fn take_due_tenants(&self) -> Vec<TenantId> {
        let now = Instant::now();
        let mut tenants = self.0.lock();
        let due = tenants.extract_if(|_, deltas| {
            deltas.weight >= MIN_FOLD_WEIGHT || now >= deltas.first_written_at + MAX_FOLD_DELAY
        });
        due.map(|(tenant, _)| tenant).collect()
    }
}
