//! Updates endpoints' health, and schedules the resulting alerts in the same commit as their cause.

use crate::{
    error::Result,
    model::{
        endpoint::Endpoint,
        event::{Event, EventKind, StoredState},
        id::{AttemptId, EndpointId, EventId, TenantId},
        time::Time,
    },
    policy::health::{BreakerTransition, Health},
    store::{Alert, WriteTransaction},
};
use std::{collections::HashMap, time::Duration};

const FAILING_ALERT: &str = "postern.endpoint.failing";
pub(super) const DEAD_LETTER_ALERT: &str = "postern.event.dead-lettered";
const BREAKER_OPENED_ALERT: &str = "postern.breaker.opened";
const BREAKER_CLOSED_ALERT: &str = "postern.breaker.closed";

#[derive(PartialEq, Eq, Hash)]
struct AlertKey {
    tenant: TenantId,
    endpoint: EndpointId,
    event_type: &'static str,
    due_at: Time,
}

#[derive(Clone)]
struct EventFailure {
    endpoint: EndpointId,
    event: EventId,
    error_code: String,
}

impl EventFailure {
    fn new(event: &Event, error_code: &str) -> Self {
        Self {
            endpoint: event.endpoint,
            event: event.id,
            error_code: error_code.into(),
        }
    }
}

/// What a transaction has changed and not yet written.
#[derive(Default)]
pub(super) struct HealthChanges {
    health_by_endpoint: HashMap<EndpointId, Health>,
    alerts: HashMap<AlertKey, Alert>,
    /// The endpoints that are no longer failing.
    recovered_endpoints: Vec<EndpointId>,
    dead_letters: Vec<EventFailure>,
}

impl HealthChanges {
    fn add_alert(&mut self, key: AlertKey, cause: Option<EventFailure>) {
        let alert = Alert {
            tenant: key.tenant,
            endpoint: key.endpoint,
            event_type: key.event_type.into(),
            due_at: key.due_at,
            event: cause.as_ref().map(|cause| cause.event),
            error_code: cause.map(|cause| cause.error_code),
            count: self.alerts.get(&key).map_or(0, |alert| alert.count) + 1,
        };
        self.alerts.insert(key, alert);
    }

    pub async fn save_changes(&mut self, store: &mut WriteTransaction, now: Time) -> Result<()> {
        store.save_endpoint_health(&self.health_by_endpoint).await?;
        store
            .cancel_alerts(&self.recovered_endpoints, FAILING_ALERT, now)
            .await?;
        let alerts: Vec<_> = std::mem::take(&mut self.alerts).into_values().collect();
        Ok(store.add_alerts(&alerts).await?)
    }

    /// Call it after the commit.
    pub fn log_dead_letters(&self) {
        for EventFailure {
            endpoint,
            event,
            error_code,
        } in &self.dead_letters
        {
            tracing::warn!(%endpoint, %event, error_code, "gave up on an event");
            metrics::counter!("postern_dead_letters_total").increment(1);
        }
    }
}

/// Every health that it loads is written back by the commit.
pub struct HealthTracker<'a> {
    pub(super) store: &'a mut WriteTransaction,
    pub(super) changes: &'a mut HealthChanges,
    pub(super) now: Time,
    pub(super) failing_alert_delay: Duration,
}

impl HealthTracker<'_> {
    /// Loads many endpoints' health in one query.
    pub(super) async fn preload_health(&mut self, mut endpoints: Vec<EndpointId>) -> Result<()> {
        endpoints.retain(|endpoint| !self.changes.health_by_endpoint.contains_key(endpoint));
        self.changes
            .health_by_endpoint
            .extend(self.store.get_health_by_endpoint(&endpoints).await?);
        Ok(())
    }

    pub(super) fn get_loaded_health(&self, endpoint: EndpointId) -> Option<&Health> {
        self.changes.health_by_endpoint.get(&endpoint)
    }

    pub async fn get_health_mut(&mut self, endpoint: EndpointId) -> Result<&mut Health> {
        self.preload_health(vec![endpoint]).await?;
        Ok(self.changes.health_by_endpoint.entry(endpoint).or_default())
    }

    /// Makes the changed health visible to this transaction's queries.
    pub async fn flush_health(&mut self) -> Result<()> {
        let health_by_endpoint = std::mem::take(&mut self.changes.health_by_endpoint);
        Ok(self.store.save_endpoint_health(&health_by_endpoint).await?)
    }

    /// Counts an attempt, which failed if there is an `error_code`, toward the breaker and the
    /// alerts.
    pub(super) async fn record_attempt(
        &mut self,
        endpoint: &Endpoint,
        event: &Event,
        attempt: AttemptId,
        error_code: Option<&str>,
    ) -> Result<()> {
        let now = self.now;
        let cause = error_code.map(|error_code| EventFailure::new(event, error_code));
        let is_failure = cause.is_some();
        let health = self.get_health_mut(endpoint.id).await?;
        let transition =
            health.record_attempt(!is_failure, attempt.get_time(), &endpoint.breaker, now);
        // An alert's own failure raises no alert.
        if is_failure && event.kind == EventKind::Alert {
            return Ok(());
        }
        let was_failing = std::mem::replace(&mut health.has_failing_alert, is_failure);
        let build_key = |event_type, due_at| AlertKey {
            tenant: event.tenant,
            endpoint: endpoint.id,
            event_type,
            due_at,
        };
        if is_failure && !was_failing {
            self.changes.add_alert(
                build_key(FAILING_ALERT, now + self.failing_alert_delay),
                cause.clone(),
            );
        } else if was_failing && !is_failure {
            self.changes
                .alerts
                .retain(|key, _| key.endpoint != endpoint.id || key.event_type != FAILING_ALERT);
            self.changes.recovered_endpoints.push(endpoint.id);
        }
        match transition {
            Some(BreakerTransition::Opened) => self
                .changes
                .add_alert(build_key(BREAKER_OPENED_ALERT, now), cause),
            Some(BreakerTransition::Closed) => self
                .changes
                .add_alert(build_key(BREAKER_CLOSED_ALERT, now), None),
            None => {}
        }
        Ok(())
    }

    /// Closes the endpoint's breaker, if it is open, at an operator's request.
    pub async fn close_breaker(&mut self, tenant: TenantId, endpoint: EndpointId) -> Result<()> {
        let now = self.now;
        if self
            .get_health_mut(endpoint)
            .await?
            .close_breaker(now)
            .is_some()
        {
            self.changes.add_alert(
                AlertKey {
                    tenant,
                    endpoint,
                    event_type: BREAKER_CLOSED_ALERT,
                    due_at: now,
                },
                None,
            );
        }
        Ok(())
    }

    /// Logs and alerts if `event`, which was in `previous_state`, has just become a dead letter.
    pub(super) async fn record_dead_letter(
        &mut self,
        previous_state: StoredState,
        event: &Event,
        error_code: &str,
    ) -> Result<()> {
        let is_new =
            previous_state != StoredState::DeadLetter && event.state == StoredState::DeadLetter;
        if !is_new || event.kind == EventKind::Test {
            return Ok(());
        }
        let failure = EventFailure::new(event, error_code);
        if event.kind != EventKind::Alert {
            let now = self.now;
            let due_at = self
                .get_health_mut(event.endpoint)
                .await?
                .schedule_dead_letter_alert(now);
            let key = AlertKey {
                tenant: event.tenant,
                endpoint: event.endpoint,
                event_type: DEAD_LETTER_ALERT,
                due_at,
            };
            self.changes.add_alert(key, Some(failure.clone()));
        }
        self.changes.dead_letters.push(failure);
        Ok(())
    }
}
