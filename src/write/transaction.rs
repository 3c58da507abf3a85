//! One transaction under its tenants' locks.

use super::{
    CommitEffects, Idempotency, TransactionManager, WorkerNotification,
    health::{HealthChanges, HealthTracker},
};
use crate::{
    config_cache::{TenantSnapshot, build_tenant_not_found},
    error::Result,
    model::{
        counters::{ConfigVersion, Position},
        event::Event,
        id::{EndpointId, MessageId, TenantId},
        time::Time,
    },
    store::{
        LockMode, PendingRows, RemoteWakeup, TenantCounters, TenantItem, WakeupBatch,
        WriteConnection, WriteTransaction,
    },
    telemetry::LogError,
};
use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};
use tokio::sync::OwnedSemaphorePermit;

pub(super) struct TenantLock {
    /// As the transaction found them.
    pub initial: TenantCounters,
    pub current: TenantCounters,
    notifications: HashMap<EndpointId, WorkerNotification>,
}

/// Dropping it rolls back.
pub struct TenantTransaction {
    pub store: WriteTransaction,
    /// Steady time when the locks were taken.
    pub now: Time,
    /// Queries do not see them until [`Self::flush_rows`].
    pub(super) rows: PendingRows,
    pub(super) manager: Arc<TransactionManager>,
    /// Lets the next holder of a contended lock work during this transaction's fsync.
    pub(super) releases_locks_early: bool,
    health: HealthChanges,
    locks: BTreeMap<TenantId, TenantLock>,
    permit: Option<OwnedSemaphorePermit>,
}

impl TenantTransaction {
    /// With `LockMode::SkipLocked` it may hold fewer locks than `tenants`.
    pub(super) async fn lock_tenants(
        manager: Arc<TransactionManager>,
        connection: WriteConnection,
        tenants: &[TenantId],
        mode: LockMode,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Result<Self> {
        let (store, locked_counters) = connection.begin_with_locks(tenants, mode).await?;
        let mut locks = BTreeMap::new();
        for counters in locked_counters {
            locks.insert(
                counters.tenant,
                TenantLock {
                    initial: counters,
                    current: counters,
                    notifications: HashMap::new(),
                },
            );
        }
        let now = manager.clock.read_steady_time();
        Ok(Self {
            store,
            now,
            rows: PendingRows::default(),
            manager,
            releases_locks_early: false,
            health: HealthChanges::default(),
            locks,
            permit,
        })
    }

    pub(super) fn holds_lock(&self, tenant: TenantId) -> bool {
        self.locks.contains_key(&tenant)
    }

    pub(super) fn iter_locks(&self) -> impl Iterator<Item = &TenantLock> {
        self.locks.values()
    }

    fn get_lock_mut(&mut self, tenant: TenantId) -> &mut TenantLock {
        self.locks
            .get_mut(&tenant)
            .expect("a tenant's rows are written only under its lock, which is never deleted")
    }

    /// The tenant's counters when its lock was taken.
    pub fn get_initial_counters(&self, tenant: TenantId) -> TenantCounters {
        self.locks[&tenant].initial
    }

    /// The tenant's configuration before this transaction's changes, or `None` if it has been
    /// deleted.
    pub async fn find_snapshot(&mut self, tenant: TenantId) -> Result<Option<Arc<TenantSnapshot>>> {
        let version = self.get_initial_counters(tenant).version;
        self.manager.tenants.find_at_version(tenant, version).await
    }

    pub async fn get_snapshot(&mut self, tenant: TenantId) -> Result<Arc<TenantSnapshot>> {
        self.find_snapshot(tenant)
            .await?
            .ok_or_else(build_tenant_not_found)
    }

    pub fn allocate_position(&mut self, tenant: TenantId) -> Position {
        let now = self.now;
        let counters = &mut self.get_lock_mut(tenant).current;
        counters.position = counters.position.compute_next(now);
        counters.position
    }

    /// Marks a change of the tenant's configuration, and returns its new version.
    pub fn bump_config_version(&mut self, tenant: TenantId) -> ConfigVersion {
        // Other nodes poll for tenants whose position has advanced.
        self.allocate_position(tenant);
        let counters = &mut self.get_lock_mut(tenant).current;
        counters.version.0 += 1;
        counters.version
    }

    pub(super) fn get_notification_mut(
        &mut self,
        tenant: TenantId,
        endpoint: EndpointId,
    ) -> &mut WorkerNotification {
        self.get_lock_mut(tenant)
            .notifications
            .entry(endpoint)
            .or_default()
    }

    /// After the commit, tells the endpoint's worker that events were appended to its queue.
    pub fn notify_appended(&mut self, tenant: TenantId, endpoint: EndpointId) {
        self.get_notification_mut(tenant, endpoint).needs_queue_read = true;
    }

    /// After the commit, tells the endpoint's worker that what it has in memory may be stale.
    pub fn request_reload(&mut self, tenant: TenantId, endpoint: EndpointId) {
        self.get_notification_mut(tenant, endpoint).needs_reload = true;
    }

    pub fn track_health(&mut self) -> HealthTracker<'_> {
        HealthTracker {
            store: &mut self.store,
            changes: &mut self.health,
            now: self.now,
            failing_alert_delay: self.manager.failing_alert_delay,
        }
    }

    /// Tells the search index that a stored message's events or attempts have changed, or that it
    /// was deleted.
    pub fn mark_message_changed(&mut self, tenant: TenantId, message: MessageId) {
        self.rows.changed_messages.add_message(tenant, message);
    }

    /// Writes events that were read in this transaction.
    pub async fn update_events(&mut self, events: &mut [Event]) -> Result<()> {
        if !events.is_empty() && !self.rows.changed_events.is_empty() {
            // The buffer may have an earlier revision of one of them.
            self.flush_rows().await?;
        }
        for event in &*events {
            self.mark_message_changed(event.tenant, event.message);
        }
        Ok(self.store.update_events(events).await?)
    }

    /// Like [`Self::update_events`], in the next [`Self::flush_rows`]. That fails if it has an
    /// event twice.
    pub(super) fn buffer_event_updates(&mut self, events: &mut [Event]) {
        for event in events {
            self.mark_message_changed(event.tenant, event.message);
            self.rows.changed_events.push(event.clone());
            event.mark_stored();
        }
    }

    /// Like [`Self::update_events`], for changes that the events' workers do not know about.
    pub async fn update_events_and_reload(&mut self, events: &mut [Event]) -> Result<()> {
        for event in &*events {
            self.request_reload(event.tenant, event.endpoint);
        }
        self.update_events(events).await
    }

    /// Writes the buffered rows, so that queries see them.
    pub async fn flush_rows(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        Ok(self.store.write_rows(&rows).await?)
    }

    pub(super) fn store_result<T: 'static>(
        &mut self,
        result: &T,
        idempotency: Option<&Idempotency<T>>,
    ) {
        if let Some(idempotency) = idempotency {
            // A plain read serves a repeated request, so it must find only a durable result.
            self.releases_locks_early = false;
            self.rows
                .results
                .push(idempotency.build_row(&self.manager.keyring, result, self.now));
        }
    }

    /// Commits, and stores `result` in the same commit if there is an `idempotency` key.
    pub async fn commit_with_result<T: 'static>(
        mut self,
        result: T,
        idempotency: Option<Idempotency<T>>,
    ) -> Result<T> {
        self.store_result(&result, idempotency.as_ref());
        self.commit_and_notify().await?;
        Ok(result)
    }

    /// Runs in a task of its own, so that cancelling the caller cannot come between the commit and
    /// its effects.
    pub async fn commit_and_notify(self) -> Result<()> {
        let workers = self.manager.workers.clone();
        let commit = async move {
            workers.apply_effects(self.commit_for_effects().await?);
            Ok(())
        };
        tokio::spawn(commit).await?
    }

    pub(super) async fn commit_for_effects(mut self) -> Result<CommitEffects> {
        self.health.save_changes(&mut self.store, self.now).await?;
        if self.manager.store.is_shared() {
            self.buffer_remote_wakeups();
        }
        let tenants_to_announce = Vec::from_iter(self.rows.wakeups.iter().map(|row| row.tenant));
        let advanced = self
            .locks
            .values()
            .filter(|lock| lock.current.position != lock.initial.position);
        self.rows.counters = advanced.map(|lock| lock.current).collect();
        self.flush_rows().await?;
        let delta_weights = std::mem::take(&mut self.store.delta_weights);

        let Self {
            store,
            manager,
            health,
            locks,
            permit,
            releases_locks_early,
            ..
        } = self;
        let result = if releases_locks_early {
            store.commit_releasing_early().await
        } else {
            store.commit_transaction().await
        };
        drop(permit);
        manager.unfolded_deltas.add_weights(delta_weights);
        if let Err(error) = result {
            for (tenant, lock) in locks {
                manager.mark_in_doubt(tenant, lock.notifications.into_keys());
            }
            return Err(error.into());
        }
        for tenant in tenants_to_announce {
            manager.announcer.add_tenant(tenant);
        }
        let mut effects = CommitEffects::default();
        for (tenant, lock) in locks {
            // A worker must see the new configuration by the time it is notified.
            if lock.current.version != lock.initial.version {
                let refreshed = manager
                    .tenants
                    .find_at_version(tenant, lock.current.version)
                    .await;
                if refreshed
                    .log_error("refresh_tenant", Some(tenant))
                    .is_none()
                {
                    manager.mark_in_doubt(tenant, lock.notifications.keys().copied());
                }
            }
            effects.notifications.push((tenant, lock.notifications));
        }
        health.log_dead_letters();
        Ok(effects)
    }

    /// Whether an endpoint is local is decided under the tenant's lock, for which a node that takes
    /// it over waits.
    fn buffer_remote_wakeups(&mut self) {
        for tenant in Vec::from_iter(self.locks.keys().copied()) {
            let wakeups: Vec<_> = self.locks[&tenant]
                .notifications
                .iter()
                .filter(|(endpoint, _)| !self.manager.workers.is_local(**endpoint))
                .map(|(&endpoint, notification)| RemoteWakeup {
                    endpoint,
                    needs_reload: notification.needs_reload,
                })
                .collect();
            if !wakeups.is_empty() {
                let position = self.allocate_position(tenant);
                self.rows.wakeups.push(TenantItem {
                    tenant,
                    item: WakeupBatch { position, wakeups },
                });
            }
        }
    }
}
