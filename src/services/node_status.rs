//! What a load balancer and a metrics scraper ask of one node.

use crate::{
    auth::{Authorized, ReadMetrics},
    delivery::WorkerRegistry,
    error::{Error, ErrorCode, Result},
    model::counters::Position,
    platform::clock::Clock,
    store::Store,
    telemetry::LogError,
    write::CommitQueue,
};
use metrics_exporter_prometheus::PrometheusHandle;
use std::{sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;

pub struct NodeStatusService {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub registry: Arc<WorkerRegistry>,
    pub commit_queue: Arc<CommitQueue>,
    pub metrics: PrometheusHandle,
    /// Cancelled when the server begins to shut down.
    pub stop: CancellationToken,
}

impl NodeStatusService {
    /// Fails unless this node can accept and deliver.
    pub async fn check_readiness(&self) -> Result<()> {
        if self.stop.is_cancelled() {
            return Err(Error::new(
                ErrorCode::NotReady,
                "the server is shutting down",
            ));
        }
        if !self.registry.are_leases_valid() {
            return Err(Error::new(
                ErrorCode::NotReady,
                "this node cannot confirm its leases with the database",
            ));
        }
        // After a failed commit, only a write shows that writes work again.
        if self.commit_queue.is_failing() {
            let mut transaction = self.store.begin_write().await?;
            transaction.allocate_fence().await?;
            transaction.commit_transaction().await?;
        } else {
            self.store
                .acquire_reader()
                .await?
                .list_counters_after(Position(i64::MAX))
                .await?;
        }
        Ok(())
    }

    /// In Prometheus's text format. It succeeds even while the store is down.
    pub async fn render_metrics(&self, _: &Authorized<ReadMetrics>) -> String {
        let age = self
            .get_oldest_event_age()
            .await
            .log_error("read_oldest_event", None);
        metrics::gauge!("postern_store_up").set(u8::from(age.is_some()));
        if let Some(age) = age {
            metrics::gauge!("postern_oldest_unfinished_event_seconds").set(age);
        }
        self.metrics.render()
    }

    async fn get_oldest_event_age(&self) -> Result<Duration> {
        let position = self
            .store
            .acquire_reader()
            .await?
            .get_oldest_unfinished_position()
            .await?;
        let now = self.clock.read_steady_time();
        Ok(position
            .map(|position| now.duration_since(position.to_time()))
            .unwrap_or_default())
    }
}
