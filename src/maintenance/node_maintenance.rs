//! The periodic work that every node does for itself.

use super::{BackgroundThrottle, throttle::MIN_BACKGROUND_SHARE};
use crate::{ingest::RefusalCounter, store::Store, telemetry::LogError};
use metrics_exporter_prometheus::PrometheusHandle;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::time::sleep;

const REFUSAL_SAVE_INTERVAL: Duration = Duration::from_millis(250);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);
const SHRINK_INTERVAL: Duration = Duration::from_secs(2);
const METRICS_UPKEEP_INTERVAL: Duration = Duration::from_secs(2);

pub async fn run_refusal_saver(refusals: Arc<RefusalCounter>) {
    loop {
        sleep(REFUSAL_SAVE_INTERVAL).await;
        refusals
            .save_refusals()
            .await
            .log_error("save_refusals", None);
    }
}

/// Shrinks a SQLite file, and removes the deleted data from it and its WAL.
pub async fn run_erasure_checkpoints(store: Arc<Store>, throttle: BackgroundThrottle) {
    loop {
        let checkpoint_at = Instant::now() + CHECKPOINT_INTERVAL;
        while Instant::now() < checkpoint_at {
            let started_at = Instant::now();
            let result = store.release_free_pages().await;
            if result.log_error("release_free_pages", None) == Some(true) {
                throttle.limit_share(started_at, MIN_BACKGROUND_SHARE).await;
            } else {
                sleep(SHRINK_INTERVAL).await;
            }
        }
        store
            .checkpoint_erasures()
            .await
            .log_error("checkpoint_erasures", None);
    }
}

/// A histogram keeps each sample in memory until its upkeep has run.
pub async fn run_metrics_upkeep(metrics: PrometheusHandle) {
    loop {
        sleep(METRICS_UPKEEP_INTERVAL).await;
        metrics.run_upkeep();
    }
}
