//! Erasure by subject: indexes the subjects of stored messages, and runs the erasures.
//!
//! Each step reads and computes without a lock, and commits only if what it read is still current.
//! So any node may run a step, and a publish does nothing for the index.

mod batch;
mod hashing;
mod indexing;
mod step;

pub use hashing::hash_subject;

use super::BackgroundThrottle;
use crate::{
    config_cache::TenantCache,
    delivery::WorkerRegistry,
    error::Result,
    model::id::{ErasureId, TenantId},
    shaping::Shaper,
    store::Store,
    telemetry::LogError,
    write::TransactionManager,
};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

/// How long the request that starts an erasure works on it.
const FOREGROUND_DURATION: Duration = Duration::from_secs(1);
/// How long the leader works for one tenant before the next.
const TIME_SLICE: Duration = Duration::from_millis(250);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A step loads no more payloads once it has this many bytes of them.
const MAX_STEP_PAYLOAD_BYTES: usize = 1 << 20;

pub struct ErasureRunner {
    pub store: Arc<Store>,
    pub tenants: Arc<TenantCache>,
    pub shaper: Arc<Shaper>,
    pub transactions: Arc<TransactionManager>,
    pub throttle: BackgroundThrottle,
}

impl ErasureRunner {
    pub async fn run_stored_erasures(self: Arc<Self>, registry: Arc<WorkerRegistry>) {
        loop {
            let has_more = registry.is_leader()
                && self
                    .run_each_tenant()
                    .await
                    .log_error("list_erasures", None)
                    == Some(true);
            if !has_more {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }

    /// Runs the first steps of a new erasure. The leader does whatever is left, including a step
    /// that has failed here.
    pub async fn run_in_foreground(&self, tenant: TenantId, id: ErasureId) {
        let run_step = async || {
            let erasure = self
                .store
                .acquire_reader()
                .await?
                .get_erasure(tenant, id)
                .await?;
            match erasure {
                Some(erasure) => self.run_erasure_step(tenant, erasure).await,
                None => Ok(false),
            }
        };
        let started_at = Instant::now();
        while started_at.elapsed() < FOREGROUND_DURATION
            && run_step().await.log_error("run_erasure", Some(tenant)) == Some(true)
        {}
    }

    /// Returns whether any tenant has work left.
    async fn run_each_tenant(&self) -> Result<bool> {
        let tenants = self
            .store
            .acquire_reader()
            .await?
            .list_tenants_with_erasure_work()
            .await?;
        let mut has_more = false;
        for tenant in tenants {
            let result = self.run_time_slice(tenant).await;
            has_more |= result.log_error("run_erasure", Some(tenant)) == Some(true);
        }
        Ok(has_more)
    }

    /// Returns whether the tenant has work left.
    async fn run_time_slice(&self, tenant: TenantId) -> Result<bool> {
        let started_at = Instant::now();
        while started_at.elapsed() < TIME_SLICE {
            let erasure = self
                .store
                .acquire_reader()
                .await?
                .get_oldest_running_erasure(tenant)
                .await?;
            if let Some(erasure) = erasure {
                self.run_erasure_step(tenant, erasure).await?;
            } else if !self.index_next_page(tenant).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
