//! OAuth 2 client-credentials tokens (RFC 6749, section 4.4).

use super::{
    clients::{ClientCache, Pooling},
    failure::{FailureKind, SendFailure},
    response::read_body_prefix,
};
use crate::{
    connectors::OutboundEvent,
    model::{
        attempt::MAX_SNIPPET_BYTES,
        endpoint::{OAuth2, REDACTED},
        id::EndpointId,
        json,
        time::duration_from_seconds,
    },
};
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use reqwest::{Client, Response};
use serde_json::Value;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::time::Instant;
use url::Url;

const DEFAULT_LIFETIME_SECONDS: f64 = 3600.0;
const MAX_LIFETIME_SECONDS: f64 = 86_400.0;
const MAX_RESPONSE_BYTES: usize = 64 << 10;
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

struct CachedToken {
    credentials: OAuth2,
    header: HeaderValue,
    expires_at: Instant,
}

pub struct AccessToken {
    /// The value of `Authorization`.
    pub header: HeaderValue,
    /// It was fetched for this call.
    pub is_new: bool,
}

/// The lock on an endpoint's entry makes its attempts share one token request.
#[derive(Default)]
pub struct TokenCache(Mutex<HashMap<EndpointId, Arc<tokio::sync::Mutex<Option<CachedToken>>>>>);

impl TokenCache {
    pub fn remove_token(&self, endpoint: EndpointId) {
        self.0.lock().remove(&endpoint);
    }

    /// Fetches a new token if the cached one has expired or is `rejected`.
    pub async fn get_token(
        &self,
        clients: &ClientCache,
        event: &OutboundEvent<'_>,
        credentials: &OAuth2,
        rejected: Option<HeaderValue>,
    ) -> Result<AccessToken, SendFailure> {
        let entry = self.0.lock().entry(event.endpoint.id).or_default().clone();
        let mut cached = entry.lock().await;
        if let Some(token) = &*cached
            && token.credentials == *credentials
            && Instant::now() < token.expires_at
            && rejected.as_ref() != Some(&token.header)
        {
            return Ok(AccessToken {
                header: token.header.clone(),
                is_new: false,
            });
        }
        *cached = None;
        let token = fetch_token(clients, event, credentials)
            .await
            .map_err(to_token_failure)?;
        let header = token.header.clone();
        *cached = Some(token);
        Ok(AccessToken {
            header,
            is_new: true,
        })
    }
}

fn to_token_failure(failure: SendFailure) -> SendFailure {
    if matches!(
        failure.kind,
        FailureKind::TargetRefused | FailureKind::DescriptorsExhausted
    ) {
        return failure;
    }
    let detail = format!(
        "the token server gave no token: {}",
        failure.detail.unwrap_or_default()
    );
    SendFailure::new(FailureKind::OauthTokenFailed, detail)
}

async fn fetch_token(
    clients: &ClientCache,
    event: &OutboundEvent<'_>,
    credentials: &OAuth2,
) -> Result<CachedToken, SendFailure> {
    let build_failure = |detail: &str| SendFailure::new(FailureKind::OauthTokenFailed, detail);
    let url =
        Url::parse(&credentials.token_url).map_err(|error| build_failure(&error.to_string()))?;
    let allows_private = event
        .tenant
        .allows_private_ranges(event.endpoint.record.token_url_set_by_consumer);
    let client = clients
        .get_client(event.endpoint, &url, allows_private, Pooling::Disabled)
        .await?;

    let requested_at = Instant::now();
    let mut response = request_token(&client, &url, credentials).await?;
    let body = read_body_prefix(
        &mut response,
        MAX_RESPONSE_BYTES,
        requested_at + RESPONSE_TIMEOUT,
    )
    .await;
    let body: Value =
        serde_json::from_str(&json::decode_text(&body).unwrap_or_default()).unwrap_or_default();
    if !response.status().is_success()
        || (body["access_token"].is_null() && body["error"].is_string())
    {
        return Err(build_failure(&describe_error(
            response.status(),
            &body,
            credentials,
        )));
    }
    let header = body["access_token"]
        .as_str()
        .and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
    let mut header = header.ok_or_else(|| build_failure("its response has no `access_token`"))?;
    header.set_sensitive(true);
    Ok(CachedToken {
        credentials: credentials.clone(),
        header,
        expires_at: requested_at + compute_cache_duration(&body),
    })
}

/// Every server must accept Basic authentication, with both parts form-encoded, but some accept
/// only the body.
async fn request_token(
    client: &Client,
    url: &Url,
    credentials: &OAuth2,
) -> reqwest::Result<Response> {
    let mut form = vec![("grant_type", "client_credentials")];
    let optional_fields = [
        ("scope", &credentials.scope),
        ("audience", &credentials.audience),
        ("resource", &credentials.resource),
    ];
    form.extend(
        optional_fields
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_deref()?))),
    );

    let secret = credentials.client_secret.expose_secret();
    let encode_part =
        |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let build_post = || {
        client
            .post(url.clone())
            .header("accept", "application/json")
    };
    let request = build_post().basic_auth(
        encode_part(&credentials.client_id),
        Some(encode_part(secret)),
    );
    let response = request.form(&form).send().await?;
    if !matches!(
        response.status(),
        StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED
    ) {
        return Ok(response);
    }
    form.extend([
        ("client_id", &*credentials.client_id),
        ("client_secret", secret),
    ]);
    build_post().form(&form).send().await
}

/// A little less than the token's lifetime, so that it does not expire in transit.
fn compute_cache_duration(response: &Value) -> Duration {
    let expires_in = &response["expires_in"];
    let seconds = expires_in
        .as_f64()
        .or_else(|| expires_in.as_str()?.parse().ok());
    let seconds = seconds
        .unwrap_or(DEFAULT_LIFETIME_SECONDS)
        .min(MAX_LIFETIME_SECONDS);
    duration_from_seconds(seconds - (seconds / 10.0).min(30.0))
}

/// The status with the `error` and `error_description` of RFC 6749, section 5.2, in which a server
/// may echo the secret.
fn describe_error(status: StatusCode, response: &Value, credentials: &OAuth2) -> String {
    let secret = credentials.client_secret.expose_secret();
    let mut description = format!("it responded with {status}");
    for text in ["error", "error_description"]
        .into_iter()
        .filter_map(|name| response[name].as_str())
    {
        let redacted = if secret.is_empty() {
            text.into()
        } else {
            text.replace(secret, REDACTED)
        };
        description += ": ";
        description += &redacted.replace(char::is_control, " ");
    }
    description.truncate(description.floor_char_boundary(MAX_SNIPPET_BYTES));
    description
}
