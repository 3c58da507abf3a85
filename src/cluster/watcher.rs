//! Learns what other nodes have committed: at once from `NOTIFY`, and in any case from polling.

use crate::{
    auth::AdminKey,
    config_cache::TenantCache,
    delivery::WorkerRegistry,
    error::{ErrorCode, Result},
    model::{counters::Position, id::TenantId, time::Time},
    platform::clock::Clock,
    store::{Store, TenantCounters},
    telemetry::LogError,
    write::{WorkerNotification, WorkerNotifier},
};
use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};
use tokio::{
    sync::{Notify, mpsc},
    time::{MissedTickBehavior, interval, sleep},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
const MAX_BATCHING_DELAY: Duration = Duration::from_millis(50);
/// An assumed upper bound on a transaction's duration, and so on the age of a position when it
/// becomes visible. Only each statement has a timeout.
const MAX_TRANSACTION_DURATION: Duration = Duration::from_secs(120);

/// Forwards other nodes' `NOTIFY` messages: the tenants with wake-ups to `notified_tenants`, and a
/// release of shards to `shards_released`.
pub async fn run_notification_listener(
    store: Arc<Store>,
    notified_tenants: mpsc::Sender<BTreeSet<TenantId>>,
    shards_released: Arc<Notify>,
) {
    loop {
        forward_notifications(&store, &notified_tenants, &shards_released)
            .await
            .log_error("listen_for_notifications", None);
        sleep(RECONNECT_DELAY).await;
    }
}

async fn forward_notifications(
    store: &Store,
    notified_tenants: &mpsc::Sender<BTreeSet<TenantId>>,
    shards_released: &Notify,
) -> Result<()> {
    let mut listener = store.listen_for_notifications().await?;
    loop {
        let notifications = listener.receive_notifications().await?;
        if notifications.has_released_shards {
            shards_released.notify_one();
        }
        _ = notified_tenants
            .send(notifications.tenants_with_wakeups)
            .await;
    }
}

pub struct ChangeWatcher {
    store: Arc<Store>,
    clock: Arc<Clock>,
    tenants: Arc<TenantCache>,
    admin_key: Arc<AdminKey>,
    registry: Arc<WorkerRegistry>,
    /// When the last poll that fully succeeded began.
    polled_at: Time,
    /// For each tenant, the position through which its wake-ups have been read.
    cursors: HashMap<TenantId, Position>,
}

impl ChangeWatcher {
    pub fn new(
        store: Arc<Store>,
        clock: Arc<Clock>,
        tenants: Arc<TenantCache>,
        admin_key: Arc<AdminKey>,
        registry: Arc<WorkerRegistry>,
    ) -> Self {
        Self {
            polled_at: clock.read_steady_time(),
            cursors: HashMap::new(),
            store,
            clock,
            tenants,
            admin_key,
            registry,
        }
    }

    pub async fn watch_changes(mut self, mut notified_tenants: mpsc::Receiver<BTreeSet<TenantId>>) {
        let mut ticks = interval(POLL_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => {
                    self.poll_changes().await.log_error("poll_changes", None);
                }
                Some(mut tenants) = notified_tenants.recv() => {
                    while let Ok(more_tenants) = notified_tenants.try_recv() {
                        tenants.extend(more_tenants);
                    }
                    self.forward_notified_wakeups(tenants).await;
                }
            }
        }
    }

    /// Each worker that is woken reads the store and claims what it finds. After waking many, a
    /// delay lets the next wake-ups accumulate, so that the workers find batches of events and not
    /// one each.
    async fn forward_notified_wakeups(&mut self, tenants: BTreeSet<TenantId>) {
        let mut wakeup_count = 0;
        for tenant in tenants {
            wakeup_count += self
                .forward_wakeups(tenant)
                .await
                .log_error("forward_wakeups", Some(tenant))
                .unwrap_or(0);
        }
        if wakeup_count > 1 {
            sleep(Duration::from_millis(wakeup_count as u64).min(MAX_BATCHING_DELAY)).await;
        }
    }

    /// Every commit that the last poll did not see has a higher position.
    fn get_poll_position(&self) -> Position {
        Position::from_time(self.polled_at - MAX_TRANSACTION_DURATION)
    }

    async fn poll_changes(&mut self) -> Result<()> {
        self.admin_key.refresh_key().await?;
        let started_at = self.clock.read_steady_time();
        let recently_written = self
            .store
            .acquire_reader()
            .await?
            .list_counters_after(self.get_poll_position())
            .await?;
        // One tenant's failure must not keep the other tenants' changes from this node.
        let mut has_failures = false;
        for counters in recently_written {
            let result = self.refresh_tenant(counters).await;
            // A configuration that cannot be decoded would fail again, and stop `polled_at`
            // forever.
            has_failures |= result
                .as_ref()
                .is_err_and(|error| error.code != ErrorCode::Internal);
            result.log_error("refresh_tenant", Some(counters.tenant));
        }
        if !has_failures {
            self.polled_at = started_at;
        }
        Ok(())
    }

    /// Wake-ups are forwarded even if the configuration cannot be read. A worker loads that again
    /// before it sends.
    async fn refresh_tenant(&mut self, counters: TenantCounters) -> Result<()> {
        let TenantCounters {
            tenant,
            version,
            position,
            ..
        } = counters;
        let mut result = Ok(());
        if self.tenants.get_cached(tenant).is_some() {
            result = self
                .tenants
                .find_at_version(tenant, version)
                .await
                .map(drop);
        }
        if self
            .cursors
            .get(&tenant)
            .is_none_or(|cursor| *cursor < position)
        {
            self.forward_wakeups(tenant).await?;
            self.advance_cursor(tenant, position);
        }
        result
    }

    /// Returns how many there were.
    async fn forward_wakeups(&mut self, tenant: TenantId) -> Result<usize> {
        let cursor = self
            .cursors
            .get(&tenant)
            .copied()
            .unwrap_or(self.get_poll_position());
        self.advance_cursor(tenant, cursor);
        let batches = self
            .store
            .acquire_reader()
            .await?
            .list_wakeups(tenant, cursor)
            .await?;
        let mut wakeup_count = 0;
        for batch in batches {
            self.advance_cursor(tenant, batch.position);
            wakeup_count += batch.wakeups.len();
            for wakeup in batch.wakeups {
                let notification = WorkerNotification {
                    needs_reload: wakeup.needs_reload,
                    ..WorkerNotification::for_queue_read()
                };
                self.registry
                    .notify_worker(tenant, wakeup.endpoint, notification);
            }
        }
        Ok(wakeup_count)
    }

    fn advance_cursor(&mut self, tenant: TenantId, position: Position) {
        let cursor = self.cursors.entry(tenant).or_default();
        *cursor = position.max(*cursor);
    }
}
