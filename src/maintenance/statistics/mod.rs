//! Folds statistics deltas, and deletes expired pages.
//!
//! Each node folds the tenants that it has written to. The leader also looks for the deltas that a
//! stopped node or a failed fold has left.

mod backfill;
mod fold;

pub use backfill::backfill_statistics;

use super::BackgroundThrottle;
use crate::{
    delivery::WorkerRegistry,
    error::Result,
    model::{id::TenantId, time::Time},
    platform::clock::Clock,
    store::Store,
    telemetry::LogError,
    write::TransactionManager,
};
use fold::fold_tenants;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

const FOLD_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const DELETION_BATCH_SIZE: usize = 500;

pub struct StatisticsTask {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub transactions: Arc<TransactionManager>,
    pub registry: Arc<WorkerRegistry>,
    pub throttle: BackgroundThrottle,
    pub cleanup_interval: Duration,
}

impl StatisticsTask {
    pub async fn run_statistics(self) {
        tokio::join!(self.run_folds(), self.run_page_expiry());
    }

    async fn run_folds(&self) {
        let mut next_sweep_at = Instant::now();
        let mut unfinished_tenants = Vec::new();
        loop {
            if unfinished_tenants.is_empty() {
                tokio::time::sleep(FOLD_INTERVAL).await;
            }
            let mut tenants = self.transactions.unfolded_deltas.take_due_tenants();
            tenants.append(&mut unfinished_tenants);
            if self.registry.is_leader() && Instant::now() >= next_sweep_at {
                next_sweep_at = Instant::now() + SWEEP_INTERVAL;
                let unfolded_tenants = self.list_unfolded_tenants().await;
                let unfolded_tenants = unfolded_tenants.log_error("list_unfolded_tenants", None);
                tenants.extend(unfolded_tenants.unwrap_or_default());
            }
            unfinished_tenants = fold_tenants(&self.store, &self.clock, tenants)
                .await
                .log_error("fold_statistics", None)
                .unwrap_or_default();
        }
    }

    async fn list_unfolded_tenants(&self) -> Result<Vec<TenantId>> {
        let mut reader = self.store.acquire_reader().await?;
        Ok(reader.list_tenants_with_unfolded_deltas().await?)
    }

    async fn run_page_expiry(&self) {
        let mut cursor = Time::EPOCH;
        loop {
            tokio::time::sleep(self.cleanup_interval).await;
            if self.registry.is_leader() {
                self.delete_expired_pages(&mut cursor)
                    .await
                    .log_error("delete_expired_statistics", None);
            }
        }
    }

    /// `cursor` is the last expiry that was deleted, below which the index has only dead rows.
    async fn delete_expired_pages(&self, cursor: &mut Time) -> Result<()> {
        let now = self.clock.read_earlier_time();
        loop {
            let mut transaction = self.store.begin_write().await?;
            let started_at = Instant::now();
            let last_expiry = transaction
                .delete_expired_pages(*cursor, now, DELETION_BATCH_SIZE)
                .await?;
            transaction.commit_transaction().await?;
            let Some(last_expiry) = last_expiry else {
                return Ok(());
            };
            *cursor = last_expiry;
            self.throttle.yield_to_publishes(started_at).await;
        }
    }
}
