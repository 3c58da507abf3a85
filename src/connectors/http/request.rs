//! Builds and signs a delivery's request, as Standard Webhooks specifies.

use crate::{connectors::OutboundEvent, platform::clock::Clock, telemetry};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use reqwest::{Client, Request};
use url::Url;

/// An endpoint's header replaces a header of the content or the gateway that has the same name.
pub fn build_headers(event: &OutboundEvent, clock: &Clock) -> HeaderMap {
    let OutboundEvent {
        endpoint, content, ..
    } = event;
    let event_id = event.event_id.to_string();
    let timestamp = clock.read_wall_time().to_unix_seconds().to_string();
    let secrets = endpoint.iter_secrets(clock.read_steady_time());
    let signatures: Vec<_> = secrets
        .map(|secret| secret.sign(&event_id, &timestamp, &content.body))
        .collect();
    let gateway_headers = [
        (header::CONTENT_TYPE, Some(content.content_type.clone())),
        (
            const { HeaderName::from_static("webhook-id") },
            Some(event_id),
        ),
        (
            const { HeaderName::from_static("webhook-timestamp") },
            Some(timestamp),
        ),
        (
            const { HeaderName::from_static("webhook-signature") },
            Some(signatures.join(" ")),
        ),
        (
            const { HeaderName::from_static("webhook-delivery-id") },
            Some(event.attempt_id.to_string()),
        ),
        (
            const { HeaderName::from_static("webhook-endpoint-id") },
            Some(endpoint.id.to_string()),
        ),
        (
            const { HeaderName::from_static("traceparent") },
            telemetry::get_traceparent(),
        ),
        (
            const { HeaderName::from_static("tracestate") },
            telemetry::get_tracestate(),
        ),
    ];
    let content_headers = content
        .headers
        .iter()
        .filter_map(|(name, value)| Some((name.parse().ok()?, Some(value.clone()))));
    let mut headers = HeaderMap::with_capacity(12);
    for (name, value) in gateway_headers.into_iter().chain(content_headers) {
        if let Some(Ok(value)) = value.map(HeaderValue::try_from) {
            headers.append(name, value);
        }
    }
    headers.extend(endpoint.headers.clone());
    headers
}

pub fn build_post(
    client: &Client,
    url: &Url,
    headers: HeaderMap,
    body: Bytes,
) -> reqwest::Result<Request> {
    // Only the builder, which is slower, turns a URL's credentials into a header.
    if url.authority().contains('@') {
        return client.post(url.clone()).headers(headers).body(body).build();
    }
    let mut request = Request::new(Method::POST, url.clone());
    *request.headers_mut() = headers;
    *request.body_mut() = Some(body.into());
    Ok(request)
}
