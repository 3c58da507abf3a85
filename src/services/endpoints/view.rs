//! Reads endpoints, without their secrets.

use super::EndpointService;
use crate::{
    auth::{Authorized, Principal, ReadEndpoints},
    error::Result,
    model::{
        counters::Position,
        endpoint::{BreakerState, Endpoint, EndpointSettings, REDACTED},
        etag::ETag,
        id::EndpointId,
        secret::SecretText,
        time::Time,
    },
    policy::health::Health,
    services::statistics::load_endpoint_queues,
    store::ReadConnection,
};
use serde::Serialize;
use utoipa::ToSchema;

/// Replaces the credential in a URL.
pub const REDACTED_CREDENTIAL: &str = "redacted";

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Webhook)]
pub struct EndpointView {
    id: EndpointId,
    #[serde(flatten)]
    settings: EndpointSettings,
    /// Only on creation and rotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    secret: Option<SecretText>,
    /// Until when an earlier secret also signs.
    previous_secret_expires_at: Option<Time>,
    health: EndpointHealth,
    created_at: Time,
    updated_at: Time,
    pub etag: ETag,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EndpointHealth {
    /// Failed attempts in a row.
    failures: u32,
    next_probe_at: Option<Time>,
    /// Queued events.
    #[schema(value_type = usize)]
    backlog: i64,
    /// When the first of them joined the queue.
    waiting_since: Option<Time>,
    /// Excludes test events.
    #[schema(value_type = usize)]
    dead_letters: i64,
}

impl EndpointView {
    pub(super) fn with_secret(self, secret: SecretText) -> Self {
        Self {
            secret: Some(secret),
            ..self
        }
    }
}

/// A user name with no password is itself the credential, as in `https://API_KEY@host`.
fn redact_url(text: &mut String) {
    let Ok(mut url) = url::Url::parse(text) else {
        return;
    };
    if url.password().is_some() {
        _ = url.set_password(Some(REDACTED_CREDENTIAL));
    } else if !url.username().is_empty() {
        _ = url.set_username(REDACTED_CREDENTIAL);
    } else {
        return;
    }
    *text = url.into();
}

fn redact_secrets(settings: &mut EndpointSettings) {
    redact_url(&mut settings.url);
    for value in settings.headers.values_mut() {
        *value = REDACTED.into();
    }
    let Some(auth) = &mut settings.auth else {
        return;
    };
    if let Some(oauth2) = &mut auth.oauth2 {
        oauth2.client_secret = REDACTED.into();
        redact_url(&mut oauth2.token_url);
    }
    if let Some(certificate) = &mut auth.client_certificate {
        certificate.cert_pem = REDACTED.into();
        certificate.key_pem = REDACTED.into();
    }
}

fn build_visible_settings(
    principal: &Principal,
    endpoint: &Endpoint,
    health: &Health,
) -> EndpointSettings {
    let mut settings = endpoint.record.settings.clone();
    redact_secrets(&mut settings);
    if !principal.is_trusted()
        && let Some(transform) = &mut settings.transform
    {
        transform.config = None;
    }
    settings.timeout_seconds = Some(endpoint.get_timeout_seconds());
    settings.breaker.state = Some(if health.open_breaker.is_some() {
        BreakerState::Open
    } else {
        BreakerState::Closed
    });
    if let (Some(acknowledgment), Some(consent)) = (
        &mut settings.fat_events_acknowledgment,
        &endpoint.record.consent,
    ) {
        acknowledgment.acknowledged_by = Some(
            consent
                .acknowledged_by
                .map_or_else(|| "admin".into(), |key| key.to_string()),
        );
        acknowledgment.acknowledged_at = Some(consent.acknowledged_at);
    }
    settings
}

impl EndpointService {
    pub async fn get_endpoint(
        &self,
        principal: &Authorized<ReadEndpoints>,
        id: EndpointId,
    ) -> Result<EndpointView> {
        let endpoint = principal.get_endpoint(id)?;
        Ok(self
            .load_views(
                &mut self.store.acquire_reader().await?,
                principal,
                &[&endpoint],
            )
            .await?
            .remove(0))
    }

    pub(super) async fn load_views(
        &self,
        reader: &mut ReadConnection,
        principal: &Principal,
        endpoints: &[&Endpoint],
    ) -> Result<Vec<EndpointView>> {
        let now = self.clock.read_steady_time();
        let ids: Vec<_> = endpoints.iter().map(|endpoint| endpoint.id).collect();
        let mut health_by_endpoint = reader.get_health_by_endpoint(&ids).await?;
        let first_positions = reader.get_first_queued_positions(&ids).await?;
        let queues = load_endpoint_queues(reader, principal.tenant.id, &ids).await?;
        let mut views = Vec::with_capacity(endpoints.len());
        for endpoint in endpoints {
            let id = endpoint.id;
            let health = health_by_endpoint.remove(&id).unwrap_or_default();
            let queue = queues.get_queue(id.into());
            let overlap_ends = endpoint
                .record
                .iter_previous_secrets()
                .map(|previous| previous.expires_at);
            views.push(EndpointView {
                id,
                settings: build_visible_settings(principal, endpoint, &health),
                secret: None,
                previous_secret_expires_at: overlap_ends
                    .filter(|expires_at| *expires_at > now)
                    .max(),
                health: EndpointHealth {
                    failures: health.failure_count,
                    next_probe_at: health.open_breaker.map(|breaker| breaker.probe_at),
                    backlog: queue.backlog,
                    waiting_since: first_positions[&id].map(Position::to_time),
                    dead_letters: queue.dead_letters,
                },
                created_at: id.get_time(),
                updated_at: endpoint.record.updated_at,
                etag: endpoint.compute_etag(),
            });
        }
        Ok(views)
    }
}
