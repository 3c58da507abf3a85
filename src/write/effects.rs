//! What a commit tells the endpoints' workers, and what it needs to know about them.

use crate::{
    model::{
        counters::{Fence, Position},
        id::{EndpointId, TenantId},
    },
    policy::{envelope::LoadedEvent, ordering::QueueEntry},
};
use std::collections::HashMap;

/// An event that the group commit has just recorded, so that a worker without a backlog need not
/// read it.
pub struct AppendedEvent {
    pub entry: QueueEntry,
    /// Present if the commit also claimed it.
    pub claimed: Option<Box<LoadedEvent>>,
    /// The tenant's last position that was assigned by anything but this group committer. A worker
    /// that has not read the store that far may be missing an earlier event.
    pub last_other_writer_position: Position,
}

#[derive(Default)]
pub struct WorkerNotification {
    pub new_events: Vec<AppendedEvent>,
    /// Events were appended to the queue that are not in `new_events`.
    pub needs_queue_read: bool,
    /// Existing events or the endpoint's health changed.
    pub needs_reload: bool,
}

impl WorkerNotification {
    pub fn for_reload() -> Self {
        Self {
            needs_reload: true,
            ..Self::default()
        }
    }

    pub fn for_queue_read() -> Self {
        Self {
            needs_queue_read: true,
            ..Self::default()
        }
    }
}

/// Must be applied once the transaction has committed.
#[derive(Default)]
#[must_use]
pub struct CommitEffects {
    pub notifications: Vec<(TenantId, HashMap<EndpointId, WorkerNotification>)>,
}

/// This node's workers. `delivery::WorkerRegistry` implements it.
pub trait WorkerNotifier: Send + Sync {
    /// Whether this node holds a valid lease for the endpoint.
    fn is_local(&self, endpoint: EndpointId) -> bool;

    /// If the endpoint's worker is waiting for an event of this size, returns the fence to claim it
    /// with.
    fn reserve_claim(&self, endpoint: EndpointId, byte_count: usize) -> Option<Fence>;

    /// Starts the worker if it is not running. Does nothing for another node's endpoint.
    fn notify_worker(
        &self,
        tenant: TenantId,
        endpoint: EndpointId,
        notification: WorkerNotification,
    );

    fn apply_effects(&self, effects: CommitEffects) {
        for (tenant, notifications) in effects.notifications {
            for (endpoint, notification) in notifications {
                self.notify_worker(tenant, endpoint, notification);
            }
        }
    }
}
