//! Starts the workers of the shards that this node has just gained.

use super::STORE_RETRY_DELAY;
use crate::{
    delivery::WorkerRegistry,
    error::Result,
    model::counters::Fence,
    store::{Store, TenantItem},
    telemetry::LogError,
    write::{WorkerNotification, WorkerNotifier},
};
use std::{collections::BTreeMap, sync::Arc};
use tokio::{task::JoinSet, time::sleep};

pub struct ShardActivator {
    store: Arc<Store>,
    registry: Arc<WorkerRegistry>,
    /// In the background, so that a long scan cannot delay the renewal of leases.
    scans: JoinSet<()>,
}

impl ShardActivator {
    pub fn new(store: Arc<Store>, registry: Arc<WorkerRegistry>) -> Self {
        Self {
            store,
            registry,
            scans: JoinSet::new(),
        }
    }

    /// From now on commits start these shards' workers. A scan starts those whose events are
    /// already stored.
    pub(super) fn activate_shards(&mut self, fences: BTreeMap<usize, Fence>) {
        while self.scans.try_join_next().is_some() {}
        if fences.is_empty() {
            return;
        }
        for (&shard, &fence) in &fences {
            self.registry.activate_shard(shard, fence);
        }
        let store = self.store.clone();
        let registry = self.registry.clone();
        let shards = Vec::from_iter(fences.into_keys());
        self.scans.spawn(async move {
            while start_workers(&store, &registry, &shards)
                .await
                .log_error("start_workers", None)
                .is_none()
            {
                sleep(STORE_RETRY_DELAY).await;
            }
        });
    }
}

async fn start_workers(store: &Store, registry: &WorkerRegistry, shards: &[usize]) -> Result<()> {
    // A transaction on the previous owner may have found its endpoint local, and so written no
    // `wakeups` row. The scan must wait for it to end, to see its events.
    if store.is_shared() {
        let mut transaction = store.begin_write().await?;
        for tenant in transaction.list_locked_tenants().await? {
            transaction.wait_for_tenant_writer(tenant).await?;
        }
        transaction.commit_transaction().await?;
    }
    let endpoints = store
        .acquire_reader()
        .await?
        .with_long_timeout()
        .list_endpoints_with_work(shards)
        .await?;
    for TenantItem {
        tenant,
        item: endpoint,
    } in endpoints
    {
        registry.notify_worker(tenant, endpoint, WorkerNotification::for_queue_read());
    }
    Ok(())
}
