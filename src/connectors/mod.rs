//! The transports that carry events out of the gateway, each in a directory of its own.
//!
//! A destination only sends an event and classifies the result. Order, retries and the breaker
//! belong to `delivery`.

pub mod http;

use crate::{
    model::{
        endpoint::Endpoint,
        id::{AttemptId, EndpointId, EventId, TenantId},
        outcome::DeliveryOutcome,
        tenant::TenantSettings,
    },
    policy::envelope::OutboundContent,
};
use futures_util::future::BoxFuture;

/// One attempt to deliver an event.
pub struct OutboundEvent<'a> {
    pub tenant_id: TenantId,
    pub tenant: &'a TenantSettings,
    pub endpoint: &'a Endpoint,
    pub event_id: EventId,
    pub attempt_id: AttemptId,
    pub content: OutboundContent,
}

pub trait Destination: Send + Sync {
    /// Must return within the endpoint's timeout. The future is dropped if the node loses its
    /// lease.
    fn send_event<'a>(&'a self, event: OutboundEvent<'a>) -> BoxFuture<'a, DeliveryOutcome>;

    /// Drops what is cached for an endpoint that was deleted or has moved to another node.
    fn release_endpoint(&self, _endpoint: EndpointId) {}
}
