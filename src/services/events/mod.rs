//! Reads events, and does what an operator requests for one: a stop, a Resend or a test.

mod lookup;
mod view;

pub use lookup::{FoundEvent, LookupQuery};
pub use view::EventView;

use super::{
    paging::{Page, define_list_query, to_page_key},
    response_budget::{Reserved, ResponseBudget},
    search,
};
use crate::{
    auth::{Authorized, ManageEndpoints, Principal, ReadEndpoints},
    crypto::Keyring,
    error::{Error, ErrorCode, Result},
    model::{
        audit::{AuditAction, AuditEntry},
        endpoint::Endpoint,
        event::{Event, EventState},
        id::{AttemptId, EndpointId, EventId, MessageId, TenantId},
    },
    platform::clock::Clock,
    policy::retry::RetryPolicy,
    shaping::Shaper,
    store::{EventFilter, ReadConnection, Store},
    write::{EventRecorder, Idempotency, TransactionManager, build_attempt_not_found},
};
use serde::Serialize;
use std::{slice, sync::Arc};
use utoipa::ToSchema;
use view::QueueContext;

/// A page of events has their bodies while those add up to less than this.
const MAX_PAGE_BODY_BYTES: usize = 4 << 20;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Resent)]
pub struct ResendResult {
    /// The attempt that was named, or else the event's latest.
    delivery_id: Option<AttemptId>,
    evt_id: EventId,
    scheduled: bool,
}

define_list_query!(EventQuery {
    state: EventState,
    evt_id: EventId,
    message_id: MessageId,
    #[serde(rename = "type")]
    event_type: String,
    /// `false` leaves the bodies out.
    bodies: bool,
});

pub(super) fn build_event_not_found(id: EventId) -> Error {
    Error::not_found(ErrorCode::WebhookEventNotFound, format!("event {id}"))
}

/// One of the principal's events with its endpoint, which may have been deleted.
pub(super) async fn get_accessible_event(
    reader: &mut ReadConnection,
    keyring: &Keyring,
    principal: &Principal,
    id: EventId,
) -> Result<(Event, Arc<Endpoint>)> {
    let tenant = &principal.tenant;
    let event = reader
        .get_event(id)
        .await?
        .filter(|event| event.tenant == tenant.id);
    let event = event.ok_or_else(|| build_event_not_found(id))?;
    let endpoint = match tenant.routes.get_endpoint(event.endpoint) {
        Some(endpoint) => endpoint.clone(),
        None => {
            let record =
                keyring.decrypt_json(&reader.get_encrypted_endpoint(event.endpoint).await?)?;
            Arc::new(Endpoint::new(event.endpoint, tenant.version, record)?)
        }
    };
    if principal.can_access(&endpoint) {
        Ok((event, endpoint))
    } else {
        Err(build_event_not_found(id))
    }
}

pub struct EventService {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub keyring: Arc<Keyring>,
    pub transactions: Arc<TransactionManager>,
    pub shaper: Arc<Shaper>,
    pub response_budget: Arc<ResponseBudget>,
}

impl EventService {
    pub async fn get_event(
        &self,
        principal: &Authorized<ReadEndpoints>,
        id: EventId,
    ) -> Result<Reserved<EventView>> {
        let (event, endpoint) = get_accessible_event(
            &mut self.store.acquire_reader().await?,
            &self.keyring,
            principal,
            id,
        )
        .await?;
        let Reserved {
            value: mut views,
            permit,
        } = self
            .load_views(principal, &endpoint, &[event], usize::MAX)
            .await?;
        Ok(Reserved {
            value: views.pop().ok_or_else(|| build_event_not_found(id))?,
            permit,
        })
    }

    pub async fn list_events(
        &self,
        principal: &Authorized<ReadEndpoints>,
        endpoint: EndpointId,
        query: EventQuery,
    ) -> Result<Reserved<Page<EventView>>> {
        let endpoint = principal.get_endpoint(endpoint)?;
        let Page {
            data: events,
            next_cursor,
        } = self
            .load_page(principal.tenant.id, endpoint.id, &query)
            .await?;
        let max_body_bytes = if query.bodies == Some(false) {
            0
        } else {
            MAX_PAGE_BODY_BYTES
        };
        let Reserved {
            value: data,
            permit,
        } = self
            .load_views(principal, &endpoint, &events, max_body_bytes)
            .await?;
        Ok(Reserved {
            value: Page { data, next_cursor },
            permit,
        })
    }

    /// Events are ordered by position, which takes the place of a time in the page's keys.
    async fn load_page(
        &self,
        tenant: TenantId,
        endpoint: EndpointId,
        query: &EventQuery,
    ) -> Result<Page<Event>> {
        let pager = query.create_pager(&self.clock)?;
        let mut reader = self.store.acquire_reader().await?;
        let filter = EventFilter {
            state: query.state,
            id: query.evt_id,
            message: query.message_id,
            event_type: query.event_type.as_deref(),
        };
        let events =
            search::find_events(&mut reader, tenant, endpoint, &filter, pager.range).await?;
        Ok(pager.build_page(events, |event| to_page_key(event.position.to_time())))
    }

    /// The view has no body.
    pub async fn stop_event(
        &self,
        principal: &Authorized<ManageEndpoints>,
        id: EventId,
        idempotency: Option<Idempotency<EventView>>,
    ) -> Result<EventView> {
        let (mut transaction, tenant) = self
            .transactions
            .begin_idempotent(principal.tenant.id, idempotency.as_ref())
            .await?;
        let (mut event, endpoint) =
            get_accessible_event(&mut transaction.store, &self.keyring, principal, id).await?;
        let (old_state, old_action) = (event.get_public_state(), event.requested_action);
        event.request_stop(transaction.now);
        if (old_state, old_action) != (event.get_public_state(), event.requested_action) {
            let entry = AuditEntry::from_action(AuditAction::EventStopped, id)
                .with_parameter("endpointId", endpoint.id)
                .with_change("state", old_state, event.get_public_state());
            transaction.record_audit_event(principal, entry).await?;
        }
        transaction
            .update_events_and_reload(slice::from_mut(&mut event))
            .await?;
        let message = transaction
            .store
            .get_message(tenant.id, event.message)
            .await?
            .ok_or_else(|| build_event_not_found(id))?;
        let view = EventView::new(
            &event,
            &message,
            &endpoint,
            &QueueContext::default(),
            transaction.now,
        );
        transaction.commit_with_result(view, idempotency).await
    }

    /// The view has no body.
    pub async fn send_test_event(
        &self,
        principal: &Authorized<ManageEndpoints>,
        endpoint: EndpointId,
        idempotency: Option<Idempotency<EventView>>,
    ) -> Result<EventView> {
        let (mut transaction, tenant) = self
            .transactions
            .begin_idempotent(principal.tenant.id, idempotency.as_ref())
            .await?;
        let endpoint = principal.get_endpoint_in(&tenant, endpoint)?;
        let test = EventRecorder::new(&mut transaction, &tenant)
            .record_test_event(endpoint.id)
            .await?;
        let view = EventView::new(
            &test.event,
            &test.message,
            &endpoint,
            &QueueContext::default(),
            transaction.now,
        );
        transaction.commit_with_result(view, idempotency).await
    }

    /// Resends the event of `attempt`, if that is still its latest.
    pub async fn resend_after_attempt(
        &self,
        principal: &Authorized<ManageEndpoints>,
        endpoint: EndpointId,
        attempt: AttemptId,
        idempotency: Option<Idempotency<ResendResult>>,
    ) -> Result<ResendResult> {
        let endpoint = principal.get_endpoint(endpoint)?;
        let event = self
            .store
            .acquire_reader()
            .await?
            .find_attempted_event(&[endpoint.id], attempt)
            .await?;
        self.resend_event(
            principal,
            event.ok_or_else(build_attempt_not_found)?,
            Some(attempt),
            idempotency,
        )
        .await
    }

    pub async fn resend_event(
        &self,
        principal: &Authorized<ManageEndpoints>,
        id: EventId,
        after: Option<AttemptId>,
        idempotency: Option<Idempotency<ResendResult>>,
    ) -> Result<ResendResult> {
        let (mut transaction, tenant) = self
            .transactions
            .begin_idempotent(principal.tenant.id, idempotency.as_ref())
            .await?;
        let (mut event, endpoint) =
            get_accessible_event(&mut transaction.store, &self.keyring, principal, id).await?;
        let policy = RetryPolicy::new(
            endpoint.retry,
            transaction
                .store
                .get_endpoint_health(endpoint.id)
                .await?
                .resumed_at,
        );
        let scheduled = tenant.routes.get_endpoint(endpoint.id).is_some()
            && event.request_resend(after, &policy, transaction.now);
        if scheduled {
            let entry = AuditEntry::from_action(AuditAction::EventResent, id)
                .with_parameter("endpointId", endpoint.id)
                .with_parameter("deliveryId", after.or(event.last_attempt));
            transaction.record_audit_event(principal, entry).await?;
            transaction
                .update_events_and_reload(slice::from_mut(&mut event))
                .await?;
        }
        let result = ResendResult {
            delivery_id: after.or(event.last_attempt),
            evt_id: id,
            scheduled,
        };
        transaction.commit_with_result(result, idempotency).await
    }
}
