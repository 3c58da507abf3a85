//! With SQLite, the file lock takes the place of leases.

use super::{DRAIN_POLL_INTERVAL, STORE_RETRY_DELAY, ShardActivator};
use crate::{
    delivery::WorkerRegistry,
    error::Result,
    model::{counters::Fence, id::SHARD_COUNT},
    store::Store,
    telemetry::LogError,
};
use std::sync::Arc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// Runs every shard until `stop`, and returns once their workers have recorded their attempts.
pub async fn run_single_node(
    store: Arc<Store>,
    registry: Arc<WorkerRegistry>,
    stop: CancellationToken,
) {
    let fence = loop {
        let Some(result) = stop.run_until_cancelled(allocate_fence(&store)).await else {
            return;
        };
        match result.log_error("allocate_fence", None) {
            Some(fence) => break fence,
            None => sleep(STORE_RETRY_DELAY).await,
        }
    };
    let mut activator = ShardActivator::new(store, registry.clone());
    activator.activate_shards((0..SHARD_COUNT).map(|shard| (shard, fence)).collect());
    stop.cancelled().await;
    for shard in 0..SHARD_COUNT {
        registry.drain_shard(shard);
    }
    while !(0..SHARD_COUNT).all(|shard| registry.is_drained(shard)) {
        sleep(DRAIN_POLL_INTERVAL).await;
    }
}

/// Higher than the fence of any claim that an earlier run has left.
async fn allocate_fence(store: &Store) -> Result<Fence> {
    let mut transaction = store.begin_write().await?;
    let fence = transaction.allocate_fence().await?;
    transaction.commit_transaction().await?;
    Ok(fence)
}
