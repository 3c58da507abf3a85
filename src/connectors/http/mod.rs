//! Delivers an event as a signed POST, and only to an address that the egress policy allows.

mod certificate;
mod clients;
mod connection_reuse;
mod failure;
mod host_resolver;
mod oauth;
mod request;
mod response;

pub use certificate::parse_client_identity;

use super::{Destination, OutboundEvent};
use crate::{
    config::Config,
    model::{id::EndpointId, outcome::DeliveryOutcome},
    platform::{clock::Clock, threads::run_cpu_bound},
    policy::egress::EgressPolicy,
};
use clients::{ClientCache, Pooling};
use failure::{FailureKind, SendFailure, is_closed_without_response};
use futures_util::future::BoxFuture;
use host_resolver::{HostResolver, query_system_resolver, run_for_tenant};
use http::{HeaderValue, StatusCode, header};
use oauth::TokenCache;
use parking_lot::Mutex;
use reqwest::{Client, Request, Response};
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, timeout_at};

/// For this long after descriptors ran out, connections are closed after use, so that other
/// endpoints can connect.
const EXHAUSTION_PERIOD: Duration = Duration::from_secs(1);

pub struct HttpDestination {
    clock: Arc<Clock>,
    clients: ClientCache,
    tokens: TokenCache,
    last_exhaustion_at: Mutex<Option<Instant>>,
}

impl Destination for HttpDestination {
    fn send_event<'a>(&'a self, event: OutboundEvent<'a>) -> BoxFuture<'a, DeliveryOutcome> {
        Box::pin(run_for_tenant(
            event.tenant_id,
            self.send_with_timeout(event),
        ))
    }

    fn release_endpoint(&self, endpoint: EndpointId) {
        self.tokens.remove_token(endpoint);
    }
}

impl HttpDestination {
    pub fn new(
        config: &Config,
        clock: Arc<Clock>,
        egress: Arc<EgressPolicy>,
    ) -> anyhow::Result<Self> {
        Self::with_resolver(
            config,
            clock,
            egress,
            HostResolver::new(query_system_resolver),
        )
    }

    fn with_resolver(
        config: &Config,
        clock: Arc<Clock>,
        egress: Arc<EgressPolicy>,
        hosts: Arc<HostResolver>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            clock,
            clients: ClientCache::new(config, egress, hosts)?,
            tokens: TokenCache::default(),
            last_exhaustion_at: Mutex::default(),
        })
    }

    async fn send_with_timeout(&self, event: OutboundEvent<'_>) -> DeliveryOutcome {
        let endpoint = event.endpoint;
        let deadline = Instant::now() + Duration::from_secs(endpoint.get_timeout_seconds().into());
        let failure = match timeout_at(deadline, self.send_authenticated(&event)).await {
            Ok(Ok(response)) => {
                drop(event);
                let is_proxied_http = self.clients.has_proxy() && endpoint.url.scheme() == "http";
                let summary = response::read_response(response, deadline, &self.clock).await;
                return summary.into_outcome(endpoint.retry.preset, is_proxied_http);
            }
            Ok(Err(failure)) => failure,
            Err(_) => SendFailure {
                kind: FailureKind::Timeout,
                detail: None,
            },
        };
        if failure.kind == FailureKind::DescriptorsExhausted {
            self.record_exhaustion();
        }
        failure.into_outcome(endpoint.retry.preset)
    }

    /// With an OAuth token, if the endpoint needs one.
    async fn send_authenticated(&self, event: &OutboundEvent<'_>) -> Result<Response, SendFailure> {
        let client = self.get_client(event, Pooling::Enabled).await?;
        let Some(credentials) = event.endpoint.get_oauth2() else {
            return self.send_request(&client, event, None).await;
        };
        let get_token = |rejected| {
            Box::pin(
                self.tokens
                    .get_token(&self.clients, event, credentials, rejected),
            )
        };
        let token = get_token(None).await?;
        let response = Box::pin(self.send_request(&client, event, Some(&token.header))).await?;
        if response.status() != StatusCode::UNAUTHORIZED || token.is_new {
            return Ok(response);
        }
        // A 401 is terminal, and a cached token that was revoked early must not make the event a
        // dead letter.
        let token = get_token(Some(token.header))
            .await
            .map_err(SendFailure::into_possibly_delivered)?;
        let result = Box::pin(self.send_request(&client, event, Some(&token.header))).await;
        result.map_err(SendFailure::into_possibly_delivered)
    }

    async fn send_request(
        &self,
        client: &Client,
        event: &OutboundEvent<'_>,
        token: Option<&HeaderValue>,
    ) -> Result<Response, SendFailure> {
        let execution = connection_reuse::execute_detecting_reuse(
            client,
            self.build_request(client, event, token)?,
        );
        let (result, was_connection_reused) = execution.await;
        match result {
            // The receiver may have closed the idle connection just as the request was written.
            Err(error) if was_connection_reused && is_closed_without_response(&error) => {
                let result = Box::pin(self.send_on_new_connection(event, token)).await;
                result.map_err(SendFailure::into_possibly_delivered)
            }
            result => Ok(result?),
        }
    }

    async fn send_on_new_connection(
        &self,
        event: &OutboundEvent<'_>,
        token: Option<&HeaderValue>,
    ) -> Result<Response, SendFailure> {
        let client = self.get_client(event, Pooling::Disabled).await?;
        Ok(client
            .execute(self.build_request(&client, event, token)?)
            .await?)
    }

    async fn get_client(
        &self,
        event: &OutboundEvent<'_>,
        pooling: Pooling,
    ) -> Result<Client, SendFailure> {
        let endpoint = event.endpoint;
        let allows_private = event
            .tenant
            .allows_private_ranges(endpoint.record.url_set_by_consumer);
        self.clients
            .get_client(endpoint, &endpoint.url, allows_private, pooling)
            .await
    }

    fn build_request(
        &self,
        client: &Client,
        event: &OutboundEvent<'_>,
        token: Option<&HeaderValue>,
    ) -> reqwest::Result<Request> {
        let body = &event.content.body;
        let mut headers = run_cpu_bound(body.len(), || request::build_headers(event, &self.clock));
        if let Some(token) = token {
            headers.insert(header::AUTHORIZATION, token.clone());
        }
        if self.is_short_of_descriptors() {
            headers.insert(
                header::CONNECTION,
                const { HeaderValue::from_static("close") },
            );
        }
        request::build_post(client, &event.endpoint.url, headers, body.clone())
    }

    fn is_short_of_descriptors(&self) -> bool {
        self.last_exhaustion_at
            .lock()
            .is_some_and(|instant| instant.elapsed() < EXHAUSTION_PERIOD)
    }

    fn record_exhaustion(&self) {
        if !self.is_short_of_descriptors() {
            tracing::warn!(
                "deliveries are waiting for file descriptors: raise the limit on open files"
            );
        }
        *self.last_exhaustion_at.lock() = Some(Instant::now());
    }
}
