//! Acquires, renews and releases this node's leases on shards.
//!
//! A lease ends in one of three ways:
//!
//! - **Handover.** Another node has joined, or this one is stopping. The shard's workers drain
//!   first, so no attempt is repeated.
//! - **Local expiry.** No renewal has succeeded for [`LOCAL_VALIDITY`] of the lease's duration, by
//!   this node's monotonic clock. It revokes its workers, before the database lets another node
//!   take their shards.
//! - **Expiry in the database.** A renewal finds that the row is missing or has another node or
//!   fence, for example after the machine was suspended. It revokes that shard's workers.
//!
//! Each new lease has a higher fence (fencing token). Fencing is per event, and a worker's commit
//! never reads `leases`: a claim is refused if `Event::claim` is higher than the worker's fence,
//! and an `EventUpdate` changes the event only if the two are equal. A worker whose lease has
//! expired could still claim an unclaimed event or expire its retry window, and its attempt rows
//! are still inserted. What stops it from sending is its `LeaseStatus`, its revocation, or a commit
//! reply with a higher fence.

use super::{DRAIN_POLL_INTERVAL, ShardActivator};
use crate::{
    delivery::WorkerRegistry,
    error::Result,
    ingest::PublishRateLimiter,
    model::{
        counters::Fence,
        id::{NodeId, SHARD_COUNT},
        time::Time,
    },
    platform::clock::{Clock, Uptime},
    store::{Lease, LeaseTable, Store, WriteTransaction},
    telemetry::LogError,
};
use rand::seq::IteratorRandom;
use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{
    sync::Notify,
    time::{sleep, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

/// The fraction of a lease's duration for which this node relies on it, from before it requested
/// the renewal.
const LOCAL_VALIDITY: f64 = 0.8;
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A shard that takes longer to drain is kept, since its other endpoints would have to wait for the
/// slow attempt too.
const HANDOVER_TIMEOUT: Duration = Duration::from_millis(300);
const HANDOVER_RETRY_DELAY: Duration = Duration::from_secs(5);

pub struct LeaseManager {
    store: Arc<Store>,
    clock: Arc<Clock>,
    registry: Arc<WorkerRegistry>,
    rate_limiter: Arc<PublishRateLimiter>,
    activator: ShardActivator,
    lease_duration: Duration,
    node: NodeId,
    fences_by_shard: BTreeMap<usize, Fence>,
    revoke_at: Instant,
    next_handover_at: Instant,
    /// The database's clock has stepped since the last committed renewal.
    has_clock_stepped: bool,
    is_shutting_down: bool,
}

impl LeaseManager {
    pub fn new(
        store: Arc<Store>,
        clock: Arc<Clock>,
        registry: Arc<WorkerRegistry>,
        rate_limiter: Arc<PublishRateLimiter>,
        lease_duration: Duration,
    ) -> Self {
        Self {
            activator: ShardActivator::new(store.clone(), registry.clone()),
            store,
            clock,
            registry,
            rate_limiter,
            lease_duration,
            node: NodeId(rand::random_range(1..i64::MAX)),
            fences_by_shard: BTreeMap::new(),
            revoke_at: Instant::now(),
            next_handover_at: Instant::now(),
            has_clock_stepped: false,
            is_shutting_down: false,
        }
    }

    /// Runs until `stop`, and returns once every shard has drained and been released.
    /// `shards_released` ends the wait for the next heartbeat.
    pub async fn run_heartbeats(mut self, shards_released: Arc<Notify>, stop: CancellationToken) {
        let heartbeat_interval = (self.lease_duration / 10).min(MAX_HEARTBEAT_INTERVAL);
        self.registry.set_lease_validity(Uptime::read_now());
        while !stop.is_cancelled() {
            let surplus_count = self.renew_or_revoke_leases().await;
            if surplus_count > 0 && Instant::now() >= self.next_handover_at {
                self.hand_over_shards(surplus_count).await;
            }
            stop.run_until_cancelled(timeout(heartbeat_interval, shards_released.notified()))
                .await;
        }
        self.is_shutting_down = true;
        for &shard in self.fences_by_shard.keys() {
            self.registry.drain_shard(shard);
        }
        self.renew_or_revoke_leases().await;
        while !self.fences_by_shard.is_empty() {
            sleep(heartbeat_interval / 10).await;
            self.renew_or_revoke_leases().await;
        }
    }

    /// Returns how many shards this node has beyond its share, or zero if the renewal failed.
    async fn renew_or_revoke_leases(&mut self) -> usize {
        // A renewal that hangs must not delay the revocation.
        let deadline = if self.fences_by_shard.is_empty() {
            Instant::now() + self.lease_duration
        } else {
            self.revoke_at
        };
        let renewal = timeout_at(deadline.into(), self.reconcile_leases()).await;
        if Instant::now() >= self.revoke_at && !self.fences_by_shard.is_empty() {
            self.revoke_all_shards();
        }
        metrics::gauge!("postern_shards").set(self.fences_by_shard.len() as f64);
        let Ok(result) = renewal else { return 0 };
        result.log_error("renew_leases", None).unwrap_or(0)
    }

    fn revoke_all_shards(&mut self) {
        metrics::counter!("postern_leases_lost_total").increment(1);
        tracing::warn!("could not confirm this node's leases, so it has stopped sending");
        for shard in std::mem::take(&mut self.fences_by_shard).into_keys() {
            self.registry.revoke_shard(shard);
        }
    }

    /// One transaction that renews, releases and acquires. Returns how many shards are beyond this
    /// node's share.
    async fn reconcile_leases(&mut self) -> Result<usize> {
        let validity = self.lease_duration.mul_f64(LOCAL_VALIDITY);
        // Timers need an `Instant`. Workers get an `Uptime`, which also expires while the machine
        // is suspended.
        let revoke_at = Instant::now() + validity;
        let valid_until = Uptime::read_now() + validity;
        let (mut transaction, now) = self.begin_renewal().await?;
        transaction
            .renew_leases(
                self.node,
                self.lease_duration,
                now,
                self.clock.read_steady_time(),
            )
            .await?;
        let table = transaction.get_lease_table().await?;
        for node in &table.nodes {
            self.clock.advance_steady_time(node.steady_time);
        }
        self.revoke_lost_shards(&table);
        if self.is_shutting_down {
            self.fences_by_shard
                .retain(|&shard, _| !self.registry.is_drained(shard));
            transaction.delete_node(self.node).await?;
        }
        let free_shards = self.release_unused_leases(&mut transaction, &table).await?;
        let share = self.compute_share(&table);
        let missing_count = share
            .saturating_sub(self.fences_by_shard.len())
            .min(free_shards.len());
        let acquired = self
            .acquire_leases(&mut transaction, &free_shards[..missing_count], now)
            .await?;
        transaction.commit_transaction().await?;

        self.has_clock_stepped = false;
        self.revoke_at = revoke_at;
        self.registry.set_lease_validity(valid_until);
        self.rate_limiter.set_node_count(table.nodes.len());
        self.fences_by_shard.extend(&acquired);
        self.activator.activate_shards(acquired);
        Ok(self.fences_by_shard.len().saturating_sub(share))
    }

    /// Takes the lock on all leases, and returns the database's time under it.
    async fn begin_renewal(&mut self) -> Result<(WriteTransaction, Time)> {
        let requested_at = self.clock.read_wall_time();
        let mut transaction = self.store.begin_lease_write().await?;
        transaction.lock_leases().await?;
        let now = transaction.get_database_time().await?;
        self.has_clock_stepped |= self.clock.follow_database(requested_at, now);
        transaction
            .restart_lease_durations(now, self.has_clock_stepped)
            .await?;
        Ok((transaction, now))
    }

    /// Revokes each shard of this node that has no row with its id and fence.
    fn revoke_lost_shards(&mut self, table: &LeaseTable) {
        let node = self.node;
        let is_lost = |&shard: &usize, &mut fence: &mut Fence| {
            !table.leases.contains(&Lease { shard, node, fence })
        };
        let lost_shards = Vec::from_iter(self.fences_by_shard.extract_if(.., is_lost));
        if !lost_shards.is_empty() {
            metrics::counter!("postern_leases_lost_total").increment(1);
            tracing::warn!(
                shard_count = lost_shards.len(),
                "leases of this node expired in the database"
            );
        }
        for (shard, _) in lost_shards {
            self.registry.revoke_shard(shard);
        }
    }

    /// Deletes this node's rows for the shards that it has handed over or revoked. Returns every
    /// shard with no lease.
    async fn release_unused_leases(
        &self,
        transaction: &mut WriteTransaction,
        table: &LeaseTable,
    ) -> Result<Vec<usize>> {
        let (unused, used): (Vec<_>, Vec<_>) = table.leases.iter().partition(|lease| {
            lease.node == self.node && !self.fences_by_shard.contains_key(&lease.shard)
        });
        transaction
            .release_leases(
                &Vec::from_iter(unused.iter().map(|lease| lease.shard)),
                self.node,
            )
            .await?;
        Ok((0..SHARD_COUNT)
            .filter(|&shard| used.iter().all(|lease| lease.shard != shard))
            .collect())
    }

    /// The shards are divided evenly, and the nodes with the lowest ids get the remainder.
    fn compute_share(&self, table: &LeaseTable) -> usize {
        if self.is_shutting_down {
            return 0;
        }
        let node_count = table.nodes.len();
        let rank = table
            .nodes
            .iter()
            .position(|node| node.id == self.node)
            .unwrap_or(0);
        SHARD_COUNT / node_count + usize::from(rank < SHARD_COUNT % node_count)
    }

    async fn acquire_leases(
        &self,
        transaction: &mut WriteTransaction,
        shards: &[usize],
        now: Time,
    ) -> Result<BTreeMap<usize, Fence>> {
        if shards.is_empty() {
            return Ok(BTreeMap::new());
        }
        let fence = transaction.allocate_fence().await?;
        let leases: Vec<_> = shards
            .iter()
            .map(|&shard| Lease {
                shard,
                node: self.node,
                fence,
            })
            .collect();
        transaction
            .insert_leases(&leases, self.lease_duration, now)
            .await?;
        Ok(shards.iter().map(|&shard| (shard, fence)).collect())
    }

    /// Drains `count` random shards. Those that drain within `HANDOVER_TIMEOUT` are released by the
    /// renewal that follows, and the others are reactivated.
    async fn hand_over_shards(&mut self, count: usize) {
        let shards = self
            .fences_by_shard
            .keys()
            .copied()
            .sample(&mut rand::rng(), count);
        for &shard in &shards {
            self.registry.drain_shard(shard);
        }
        let deadline = self.revoke_at.min(Instant::now() + HANDOVER_TIMEOUT);
        while Instant::now() < deadline
            && !shards.iter().all(|&shard| self.registry.is_drained(shard))
        {
            sleep(DRAIN_POLL_INTERVAL).await;
        }
        let mut kept = BTreeMap::new();
        for shard in shards {
            if self.registry.is_drained(shard) {
                self.fences_by_shard.remove(&shard);
            } else {
                kept.insert(shard, self.fences_by_shard[&shard]);
                self.next_handover_at = Instant::now() + HANDOVER_RETRY_DELAY;
            }
        }
        self.activator.activate_shards(kept);
        self.renew_or_revoke_leases().await;
    }
}
