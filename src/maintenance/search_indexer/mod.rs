//! Builds the search index in the background, so that a publish writes nothing for it.

mod segment;
mod update;

use super::BackgroundThrottle;
use crate::{
    delivery::WorkerRegistry,
    error::Result,
    model::{counters::Position, id::TenantId},
    platform::clock::Clock,
    store::Store,
    telemetry::LogError,
};
use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};
use update::{Urgency, update_index};

const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(250);
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A position is assigned before its commit, so each poll overlaps the one before by this much.
const MAX_COMMIT_DELAY: Duration = Duration::from_secs(60);
/// A tenant's change log is applied once it has this many entries.
const MAX_LOGGED_CHANGES: usize = 2048;

pub struct SearchIndexer {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub registry: Arc<WorkerRegistry>,
    pub throttle: BackgroundThrottle,
    /// How often every change is applied, however few there are.
    pub sweep_interval: Duration,
}

/// What this node has seen since it became the leader.
#[derive(Default)]
struct Progress {
    /// The next poll reads the tenants with a later position.
    polled_through: Position,
    positions: HashMap<TenantId, Position>,
    swept_at: Option<Instant>,
    due_tenants: BTreeMap<TenantId, Urgency>,
}

impl SearchIndexer {
    pub async fn run_indexer(self) {
        let mut progress = Progress::default();
        loop {
            let started_at = Instant::now();
            if self.registry.is_leader() {
                let polled = self.poll_tenants(&mut progress).await;
                polled.log_error("poll_search_index", None);
            } else {
                progress = Progress::default();
            }
            if progress.due_tenants.is_empty() {
                tokio::time::sleep(IDLE_POLL_INTERVAL).await;
            } else if !self.update_due_tenants(&mut progress).await {
                // Many active tenants make a round long although it finds little to do.
                let delay = started_at.elapsed() * 4;
                tokio::time::sleep(delay.clamp(BUSY_POLL_INTERVAL, IDLE_POLL_INTERVAL * 2)).await;
            }
        }
    }

    /// Takes two queries, whatever the number of tenants.
    async fn poll_tenants(&self, progress: &mut Progress) -> Result<()> {
        let is_sweep = (progress.swept_at).is_none_or(|at| at.elapsed() >= self.sweep_interval);
        let (min_change_count, urgency) = if is_sweep {
            (1, Urgency::AllChanges)
        } else {
            (MAX_LOGGED_CHANGES, Urgency::MostChanges)
        };
        let polled_at = self.clock.read_steady_time();
        let mut reader = self.store.acquire_reader().await?;
        let counters = reader.list_counters_after(progress.polled_through).await?;
        let changed_tenants = reader.list_tenants_with_changes(min_change_count).await?;

        let positions: HashMap<_, _> = (counters.iter())
            .map(|counters| (counters.tenant, counters.position))
            .collect();
        for (tenant, position) in &positions {
            if progress.positions.get(tenant) != Some(position) {
                progress.due_tenants.entry(*tenant).or_default();
            }
        }
        for tenant in changed_tenants {
            let due = progress.due_tenants.entry(tenant).or_default();
            *due = urgency.max(*due);
        }
        progress.positions = positions;
        progress.polled_through = Position::from_time(polled_at - MAX_COMMIT_DELAY);
        if is_sweep {
            progress.swept_at = Some(Instant::now());
        }
        Ok(())
    }

    /// Makes at most one commit for each tenant, so that a backlog delays no other tenant's index.
    /// Returns whether one has more work that can run immediately.
    async fn update_due_tenants(&self, progress: &mut Progress) -> bool {
        let mut has_backlog = false;
        for (tenant, urgency) in std::mem::take(&mut progress.due_tenants) {
            let started_at = Instant::now();
            let result = update_index(&self.store, tenant, urgency).await;
            let has_more = result.log_error("update_search_index", Some(tenant));
            if has_more != Some(false) {
                progress.due_tenants.insert(tenant, urgency);
            }
            if has_more == Some(true) {
                has_backlog = true;
                self.throttle.yield_to_publishes(started_at).await;
            }
        }
        has_backlog
    }
}
