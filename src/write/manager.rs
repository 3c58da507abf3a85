//! Begins transactions, and resolves the commits whose outcome is unknown.

use super::{
    Idempotency, TenantTransaction, WorkerNotification, WorkerNotifier, idempotency::UsedKeys,
    unfolded_deltas::UnfoldedDeltas, wakeup_announcer::WakeupAnnouncer,
};
use crate::{
    config_cache::{TenantCache, TenantSnapshot},
    crypto::Keyring,
    error::{Error, Result},
    model::id::{EndpointId, TenantId},
    platform::clock::Clock,
    store::{LockMode, Store},
    telemetry::LogError,
};
use parking_lot::Mutex;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};
use tokio::{sync::Semaphore, time::timeout};

const PERMIT_TIMEOUT: Duration = Duration::from_secs(20);
const POSTGRES_CONCURRENCY: usize = 4;
const IN_DOUBT_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct TransactionManager {
    pub(super) store: Arc<Store>,
    pub(super) clock: Arc<Clock>,
    pub(super) keyring: Arc<Keyring>,
    pub(super) tenants: Arc<TenantCache>,
    pub(super) workers: Arc<dyn WorkerNotifier>,
    pub(super) failing_alert_delay: Duration,
    pub(super) announcer: WakeupAnnouncer,
    pub unfolded_deltas: UnfoldedDeltas,
    /// Keep these transactions from queueing for the store ahead of the group commit.
    permits: Arc<Semaphore>,
    /// The endpoints whose workers a commit may have had to notify, and did not.
    in_doubt_commits: Mutex<HashMap<TenantId, HashSet<EndpointId>>>,
}

impl TransactionManager {
    pub fn new(
        store: Arc<Store>,
        clock: Arc<Clock>,
        keyring: Arc<Keyring>,
        tenants: Arc<TenantCache>,
        workers: Arc<dyn WorkerNotifier>,
        failing_alert_delay: Duration,
    ) -> Self {
        let permits = Arc::new(Semaphore::new(if store.is_shared() {
            POSTGRES_CONCURRENCY
        } else {
            1
        }));
        Self {
            store,
            clock,
            keyring,
            tenants,
            workers,
            failing_alert_delay,
            announcer: WakeupAnnouncer::default(),
            unfolded_deltas: UnfoldedDeltas::default(),
            permits,
            in_doubt_commits: Mutex::default(),
        }
    }

    /// Waits for the tenant's lock. It can be taken for a deleted tenant too.
    pub async fn begin_transaction(
        self: &Arc<Self>,
        tenant: TenantId,
    ) -> Result<TenantTransaction> {
        let Ok(Ok(permit)) = timeout(PERMIT_TIMEOUT, self.permits.clone().acquire_owned()).await
        else {
            return Err(Error::new_overloaded());
        };
        let connection = self.store.acquire_writer().await?;
        TenantTransaction::lock_tenants(
            self.clone(),
            connection,
            &[tenant],
            LockMode::Wait,
            Some(permit),
        )
        .await
    }

    /// Also returns the tenant's configuration as it is under the lock.
    pub async fn begin_with_snapshot(
        self: &Arc<Self>,
        tenant: TenantId,
    ) -> Result<(TenantTransaction, Arc<TenantSnapshot>)> {
        self.begin_idempotent::<()>(tenant, None).await
    }

    /// Like [`Self::begin_with_snapshot`], and fails if `idempotency` already has a result.
    pub async fn begin_idempotent<T>(
        self: &Arc<Self>,
        tenant: TenantId,
        idempotency: Option<&Idempotency<T>>,
    ) -> Result<(TenantTransaction, Arc<TenantSnapshot>)> {
        let mut transaction = self.begin_transaction(tenant).await?;
        if let Some(idempotency) = idempotency {
            let used_keys = UsedKeys::load_keys(
                &mut transaction.store,
                vec![idempotency.key],
                transaction.now,
            )
            .await?;
            used_keys.check_unused(Some(idempotency))?;
        }
        let snapshot = transaction.get_snapshot(tenant).await?;
        Ok((transaction, snapshot))
    }

    pub async fn run_wakeup_announcer(self: Arc<Self>) {
        self.announcer.run_announcements(&self.store).await;
    }

    pub(super) fn mark_in_doubt(
        &self,
        tenant: TenantId,
        endpoints: impl Iterator<Item = EndpointId>,
    ) {
        self.in_doubt_commits
            .lock()
            .entry(tenant)
            .or_default()
            .extend(endpoints);
    }

    /// A commit whose response was lost may have happened. Taking the tenant's lock proves that it
    /// has ended either way, and then the workers can reload to find out which.
    pub async fn run_in_doubt_resolver(self: Arc<Self>) {
        loop {
            let tenants = Vec::from_iter(self.in_doubt_commits.lock().keys().copied());
            for tenant in tenants {
                self.resolve_in_doubt_commits(tenant)
                    .await
                    .log_error("resolve_in_doubt_commits", Some(tenant));
            }
            tokio::time::sleep(IN_DOUBT_POLL_INTERVAL).await;
        }
    }

    async fn resolve_in_doubt_commits(self: &Arc<Self>, tenant: TenantId) -> Result<()> {
        let mut transaction = self.begin_transaction(tenant).await?;
        // The commit may have changed the configuration, which the workers must see when they
        // reload.
        transaction.find_snapshot(tenant).await?;
        let endpoints = self
            .in_doubt_commits
            .lock()
            .remove(&tenant)
            .unwrap_or_default();
        for endpoint in endpoints {
            self.workers
                .notify_worker(tenant, endpoint, WorkerNotification::for_reload());
        }
        Ok(())
    }
}
