//! Work that is too large for one commit. A job stores its progress with each step, so it finishes
//! after a crash.

mod deletion;
mod resubmission;

pub use resubmission::{Resubmission, ResubmissionCounts, Selection};

use super::BackgroundThrottle;
use crate::{
    delivery::WorkerRegistry,
    error::Result,
    model::id::{EndpointId, JobId, TenantId},
    platform::clock::Clock,
    store::{Store, TenantItem},
    telemetry::LogError,
    write::{Idempotency, TenantTransaction, TransactionManager},
};
use serde::{Deserialize, Serialize};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

/// How long the call that starts a job works on it, so that a small one is done when the call
/// returns.
const FOREGROUND_DURATION: Duration = Duration::from_secs(1);
/// How long each job runs before the next, so that a long one does not delay the others.
const TIME_SLICE: Duration = Duration::from_millis(250);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Stored as JSON.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Job {
    /// Cancels a deleted endpoint's unfinished events.
    Cancel {
        endpoint: EndpointId,
    },
    /// Deletes all data of a deleted tenant.
    Purge,
    Resubmit(Resubmission),
}

pub struct JobRunner {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub transactions: Arc<TransactionManager>,
    pub throttle: BackgroundThrottle,
}

impl JobRunner {
    /// Commits `transaction` with `job` in it, and runs the job's first steps. Returns what
    /// `build_result` makes of the job's id.
    pub async fn start_job<T: 'static>(
        &self,
        mut transaction: TenantTransaction,
        tenant: TenantId,
        job: Job,
        build_result: impl FnOnce(JobId) -> T,
        idempotency: Option<Idempotency<T>>,
    ) -> Result<T> {
        let id = JobId::new(transaction.now);
        transaction.store.save_job(id, tenant, &job).await?;
        let result = transaction
            .commit_with_result(build_result(id), idempotency)
            .await?;
        // The leader does whatever is left, including a step that has failed here.
        self.run_job(tenant, id, FOREGROUND_DURATION)
            .await
            .log_error("run_job", Some(tenant));
        Ok(result)
    }

    pub async fn run_stored_jobs(self: Arc<Self>, registry: Arc<WorkerRegistry>) {
        loop {
            let has_more = registry.is_leader()
                && self.run_each_job().await.log_error("list_jobs", None) == Some(true);
            if !has_more {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }

    /// Returns whether any is unfinished.
    async fn run_each_job(&self) -> Result<bool> {
        let jobs = self.store.acquire_reader().await?.list_jobs().await?;
        let mut has_more = false;
        for TenantItem { tenant, item: id } in jobs {
            has_more |= self
                .run_job(tenant, id, TIME_SLICE)
                .await
                .log_error("run_job", Some(tenant))
                == Some(true);
        }
        Ok(has_more)
    }

    /// Runs steps for about `duration`, and returns whether the job is unfinished.
    async fn run_job(&self, tenant: TenantId, id: JobId, duration: Duration) -> Result<bool> {
        let started_at = Instant::now();
        while started_at.elapsed() < duration {
            let mut transaction = self.transactions.begin_transaction(tenant).await?;
            let step_started_at = Instant::now();
            let Some(mut job) = transaction.store.get_job(id).await? else {
                return Ok(false);
            };
            if !self.run_step(&mut transaction, tenant, &mut job).await? {
                transaction.store.delete_job(id).await?;
                transaction.commit_and_notify().await?;
                return Ok(false);
            }
            transaction.store.save_job(id, tenant, &job).await?;
            transaction.commit_and_notify().await?;
            self.throttle.yield_to_publishes(step_started_at).await;
        }
        Ok(true)
    }

    /// Returns whether more may be left.
    async fn run_step(
        &self,
        transaction: &mut TenantTransaction,
        tenant: TenantId,
        job: &mut Job,
    ) -> Result<bool> {
        let batch_size = self.throttle.get_batch_size();
        match job {
            Job::Cancel { endpoint } => {
                deletion::cancel_events(transaction, *endpoint, batch_size).await
            }
            Job::Purge => deletion::purge_tenant(transaction, tenant, batch_size).await,
            Job::Resubmit(resubmission) => {
                self.resubmit_page(transaction, tenant, resubmission, batch_size)
                    .await
            }
        }
    }
}
