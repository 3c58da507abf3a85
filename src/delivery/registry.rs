//! The workers that this node runs, by shard, and the leases that allow it to. `cluster` sets the
//! leases, and commits leave notifications here.

use super::scheduler::{ClaimBudget, LeaseStatus};
use crate::{
    model::{
        counters::Fence,
        id::{EndpointId, SHARD_COUNT, TenantId},
    },
    platform::clock::Uptime,
    write::{WorkerNotification, WorkerNotifier},
};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// A worker with more unprocessed appended events than this reads the events from the store
/// instead.
const MAX_PENDING_EVENTS: usize = 1024;

/// What a worker's task shares with the registry.
pub(super) struct WorkerHandle {
    pub tenant: TenantId,
    pub endpoint: EndpointId,
    /// Of the lease under which the worker was started. All of its claims carry it.
    pub fence: Fence,
    /// Cancelled when that lease is lost.
    pub revocation: CancellationToken,
    notification: Mutex<WorkerNotification>,
    claim_budget: Mutex<ClaimBudget>,
    notify: Notify,
}

impl WorkerHandle {
    fn new(tenant: TenantId, endpoint: EndpointId, fence: Fence) -> Self {
        Self {
            tenant,
            endpoint,
            fence,
            revocation: CancellationToken::new(),
            notification: Mutex::default(),
            claim_budget: Mutex::default(),
            notify: Notify::new(),
        }
    }

    pub fn take_notification(&self) -> WorkerNotification {
        std::mem::take(&mut *self.notification.lock())
    }

    pub async fn wait_for_notification(&self) {
        self.notify.notified().await;
    }

    pub fn set_claim_budget(&self, budget: ClaimBudget) {
        *self.claim_budget.lock() = budget;
    }

    fn merge_notification(&self, added: WorkerNotification) {
        let mut pending = self.notification.lock();
        let event_count = pending.new_events.len() + added.new_events.len();
        pending.needs_queue_read |= added.needs_queue_read || event_count > MAX_PENDING_EVENTS;
        pending.needs_reload |= added.needs_reload;
        // A worker that must read the store anyway needs only the appended events with a claim, to
        // release it.
        let must_read_store = pending.needs_queue_read;
        pending.new_events.extend(
            added
                .new_events
                .into_iter()
                .filter(|appended| !must_read_store || appended.claimed.is_some()),
        );
        self.notify.notify_one();
    }

    fn has_notification(&self) -> bool {
        let pending = self.notification.lock();
        pending.needs_queue_read || pending.needs_reload || !pending.new_events.is_empty()
    }
}

#[derive(Default)]
struct Shard {
    /// `None` while it is another node's, or is draining.
    fence: Option<Fence>,
    workers: HashMap<EndpointId, Arc<WorkerHandle>>,
}

struct RegistryState {
    shards: [Shard; SHARD_COUNT],
    /// Of all of this node's leases, which are renewed together. `None` on SQLite, where they do
    /// not expire.
    leases_valid_until: Option<Uptime>,
    /// Workers that have no task yet.
    new_workers: Vec<Arc<WorkerHandle>>,
}

impl RegistryState {
    fn are_leases_valid(&self) -> bool {
        self.leases_valid_until
            .is_none_or(|valid_until| Uptime::read_now() < valid_until)
    }
}

pub struct WorkerRegistry {
    state: Mutex<RegistryState>,
    new_worker_notify: Notify,
}

impl Default for WorkerRegistry {
    fn default() -> Self {
        let shards = std::array::from_fn(|_| Shard::default());
        let state = RegistryState {
            shards,
            leases_valid_until: None,
            new_workers: Vec::new(),
        };
        Self {
            state: Mutex::new(state),
            new_worker_notify: Notify::new(),
        }
    }
}

impl WorkerRegistry {
    pub(super) fn get_lease_status(&self, endpoint: EndpointId) -> LeaseStatus {
        let state = self.state.lock();
        if !state.are_leases_valid() {
            LeaseStatus::LocallyExpired
        } else if state.shards[endpoint.get_shard()].fence.is_some() {
            LeaseStatus::Held
        } else {
            LeaseStatus::DrainingOrNotHeld
        }
    }

    /// The node with the first shard runs the maintenance that needs only one node.
    pub fn is_leader(&self) -> bool {
        self.is_local(EndpointId::MIN)
    }

    pub fn are_leases_valid(&self) -> bool {
        self.state.lock().are_leases_valid()
    }

    /// No worker starts an attempt after `valid_until`, unless this is called again.
    pub fn set_lease_validity(&self, valid_until: Uptime) {
        self.state.lock().leases_valid_until = Some(valid_until);
    }

    /// Lets the shard's workers run, and claim events with `fence`.
    pub fn activate_shard(&self, shard: usize, fence: Fence) {
        self.set_fence(shard, Some(fence));
    }

    /// The shard's workers start no further attempt. They record those in flight, and then retire.
    pub fn drain_shard(&self, shard: usize) {
        self.set_fence(shard, None);
    }

    fn set_fence(&self, shard: usize, fence: Option<Fence>) {
        let shard = &mut self.state.lock().shards[shard];
        shard.fence = fence;
        for handle in shard.workers.values() {
            handle.merge_notification(WorkerNotification::for_reload());
        }
    }

    pub fn is_drained(&self, shard: usize) -> bool {
        self.state.lock().shards[shard].workers.is_empty()
    }

    /// Cancels the shard's workers with their attempts in flight. Results that were not yet
    /// submitted are discarded, so the successor sends those events again; a submitted
    /// `WorkerCommitJob` still commits. Claims stay in the store, where the next lease's higher
    /// fence replaces them.
    pub fn revoke_shard(&self, shard: usize) {
        let revoked = std::mem::take(&mut self.state.lock().shards[shard]);
        for handle in revoked.workers.values() {
            handle.revocation.cancel();
        }
    }

    pub(super) async fn wait_for_new_workers(&self) -> Vec<Arc<WorkerHandle>> {
        self.new_worker_notify.notified().await;
        std::mem::take(&mut self.state.lock().new_workers)
    }

    /// Removes a worker and returns true, unless it has a notification to process first.
    pub(super) fn try_retire(&self, handle: &WorkerHandle) -> bool {
        let shard = &mut self.state.lock().shards[handle.endpoint.get_shard()];
        if shard.fence.is_some() && handle.has_notification() {
            return false;
        }
        // After a revocation, the entry may be that of the worker's successor.
        if !handle.revocation.is_cancelled() {
            shard.workers.remove(&handle.endpoint);
        }
        true
    }
}

impl WorkerNotifier for WorkerRegistry {
    fn is_local(&self, endpoint: EndpointId) -> bool {
        self.get_lease_status(endpoint) == LeaseStatus::Held
    }

    /// Does not check `leases_valid_until`: the worker checks `LeaseStatus` before it sends.
    fn reserve_claim(&self, endpoint: EndpointId, byte_count: usize) -> Option<Fence> {
        let state = self.state.lock();
        let shard = &state.shards[endpoint.get_shard()];
        let is_reserved = shard
            .workers
            .get(&endpoint)?
            .claim_budget
            .lock()
            .try_take(byte_count);
        if is_reserved { shard.fence } else { None }
    }

    fn notify_worker(
        &self,
        tenant: TenantId,
        endpoint: EndpointId,
        notification: WorkerNotification,
    ) {
        let state = &mut *self.state.lock();
        let shard = &mut state.shards[endpoint.get_shard()];
        let Some(fence) = shard.fence else { return };
        if let Some(handle) = shard.workers.get(&endpoint) {
            handle.merge_notification(notification);
            return;
        }
        let handle = Arc::new(WorkerHandle::new(tenant, endpoint, fence));
        handle.merge_notification(notification);
        shard.workers.insert(endpoint, handle.clone());
        state.new_workers.push(handle);
        self.new_worker_notify.notify_one();
    }
}
