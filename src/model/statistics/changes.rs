//! What one transaction changes in the statistics.

use super::{AttemptCell, AttemptCounts, QueueCounts};
use crate::model::{
    attempt::Attempt,
    event::Event,
    id::{EndpointId, TenantId},
};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EndpointChange {
    pub queue: QueueCounts,
    pub attempts: AttemptCounts,
    /// From this change on, the endpoint's events are not counted.
    pub is_deleted: bool,
}

/// Changes of one tenant's endpoints, as they are stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Delta {
    /// Increases in commit order within the tenant.
    pub sequence: i64,
    pub changes: Vec<(EndpointId, EndpointChange)>,
}

#[derive(Default)]
pub struct StatisticsChanges {
    by_endpoint: BTreeMap<(TenantId, EndpointId), EndpointChange>,
}

impl StatisticsChanges {
    pub fn get_change_mut(&mut self, tenant: TenantId, id: EndpointId) -> &mut EndpointChange {
        self.by_endpoint.entry((tenant, id)).or_default()
    }

    pub fn record_event_insert(&mut self, event: &Event) {
        let new = QueueCounts::from_event(event.kind, event.state);
        self.record_queue_change(event.tenant, event.endpoint, QueueCounts::default(), new);
    }

    /// Records that `event` has been written over its `stored_state`.
    pub fn record_event_update(&mut self, event: &Event) {
        let old = QueueCounts::from_event(event.kind, event.stored_state);
        let new = QueueCounts::from_event(event.kind, event.state);
        self.record_queue_change(event.tenant, event.endpoint, old, new);
    }

    pub fn record_endpoint_deletion(&mut self, tenant: TenantId, endpoint: EndpointId) {
        self.get_change_mut(tenant, endpoint).is_deleted = true;
    }

    /// Records that `old` has been replaced by `new`.
    pub fn record_queue_change(
        &mut self,
        tenant: TenantId,
        endpoint: EndpointId,
        old: QueueCounts,
        new: QueueCounts,
    ) {
        if old != new {
            self.get_change_mut(tenant, endpoint).queue += new - old;
        }
    }

    /// Records that `attempt` has been written over its `stored_result`.
    pub fn record_attempt(&mut self, attempt: &Attempt) {
        let Some(completed_at) = attempt.completed_at else {
            return;
        };
        if attempt.result == attempt.stored_result {
            return;
        }
        let change = self.get_change_mut(attempt.tenant, attempt.endpoint);
        for (result, count) in [(attempt.stored_result, -1), (attempt.result, 1)] {
            change.attempts.cells.extend(result.map(|result| {
                AttemptCell::new(attempt.id.get_time(), completed_at, result, count)
            }));
        }
    }

    pub fn discard_tenant(&mut self, tenant: TenantId) {
        self.by_endpoint.retain(|(owner, _), _| *owner != tenant);
    }

    /// Ordered by tenant, without the changes that cancel out.
    pub fn into_changes(self) -> impl Iterator<Item = (TenantId, EndpointId, EndpointChange)> {
        self.by_endpoint
            .into_iter()
            .filter_map(|((tenant, endpoint), mut change)| {
                change.attempts.merge_cells();
                (change != EndpointChange::default()).then_some((tenant, endpoint, change))
            })
    }
}
