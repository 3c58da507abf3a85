//! Runs what has become due: receipt timeouts, expiry and alerts.

use super::BackgroundThrottle;
use crate::{
    delivery::WorkerRegistry,
    error::Result,
    model::id::TenantId,
    platform::clock::Clock,
    store::{Store, TenantItem},
    telemetry::LogError,
    write::TransactionManager,
};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::sleep;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const BACKLOG_POLL_INTERVAL: Duration = Duration::from_millis(1);
pub const BATCH_SIZE: usize = 200;

pub struct TimerTask {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub transactions: Arc<TransactionManager>,
    pub registry: Arc<WorkerRegistry>,
    pub throttle: BackgroundThrottle,
}

impl TimerTask {
    pub async fn run_timers(self) {
        loop {
            let has_more = self.registry.is_leader() && self.run_due_timers().await;
            sleep(if has_more {
                BACKLOG_POLL_INTERVAL
            } else {
                POLL_INTERVAL
            })
            .await;
        }
    }

    /// Returns whether more may be due.
    async fn run_due_timers(&self) -> bool {
        if self.has_due_timers().await.log_error("poll_timers", None) != Some(true) {
            return false;
        }
        let results = [
            self.time_out_receipts()
                .await
                .log_error("time_out_receipts", None),
            self.expire_events().await.log_error("expire_events", None),
            self.publish_alerts()
                .await
                .log_error("publish_alerts", None),
        ];
        results.contains(&Some(true))
    }

    async fn has_due_timers(&self) -> Result<bool> {
        Ok(self
            .store
            .acquire_reader()
            .await?
            .has_due_timers(self.clock.read_steady_time())
            .await?)
    }
}

pub fn group_by_tenant<T>(items: Vec<TenantItem<T>>) -> BTreeMap<TenantId, Vec<T>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for TenantItem { tenant, item } in items {
        groups.entry(tenant).or_default().push(item);
    }
    groups
}
