//! Converts a verified webhook to a message.

use super::ProviderRequest;
use crate::{
    config_cache::TenantSnapshot,
    model::{
        check_label,
        deduplication::DeduplicationKey,
        id::SourceId,
        json,
        message::{MessageDetails, Origin, RawBody},
        plugin::Digest,
        source::{Source, SourceSettings},
    },
    platform::threads::run_cpu_bound,
    sandbox::AcceptedWebhook,
    shaping::PreparedMessage,
    telemetry,
};
use bytes::Bytes;

const MAX_PROVIDER_ID_BYTES: usize = 512;

pub fn route_webhook(
    tenant: &TenantSnapshot,
    source: &Source,
    request: &ProviderRequest,
    webhook: &AcceptedWebhook,
) -> PreparedMessage {
    let content = request.decoded_body.as_ref().unwrap_or(&request.body);
    let (payload, raw_body) = run_cpu_bound(content.len(), || extract_payload(webhook, content));
    let details = MessageDetails {
        consumers: source.settings.consumers.clone(),
        origin: Some(build_origin(source, request, webhook, raw_body)),
        traceparent: telemetry::get_traceparent(),
        tracestate: telemetry::get_tracestate(),
        ..MessageDetails::default()
    };
    let event_type = source.settings.build_event_type(&webhook.event_type);
    let mut prepared = PreparedMessage::route_message(tenant, &event_type, details, payload);
    if raw_body == RawBody::Separate || request.decoded_body.is_some() {
        prepared.raw_body = Some(request.body.clone());
    }
    prepared.message.deduplication_key = webhook
        .id
        .as_ref()
        .map(|id| build_deduplication_key(source.id, id));
    prepared
}

/// An id that is not valid in an index or a header is replaced by its hash.
fn build_deduplication_key(source: SourceId, provider_id: &str) -> DeduplicationKey {
    match check_label("id", provider_id, MAX_PROVIDER_ID_BYTES) {
        Ok(()) => DeduplicationKey::from_provider_id(source, provider_id),
        Err(_) => DeduplicationKey::from_provider_id(source, Digest::hash_bytes(provider_id)),
    }
}

/// Returns the payload, and where the provider's bytes are.
fn extract_payload(webhook: &AcceptedWebhook, body: &Bytes) -> (Bytes, RawBody) {
    let decode_json =
        || json::decode_text(body).filter(|text| postern_json::validate(text).is_ok());
    match webhook
        .payload
        .as_deref()
        .map(Into::into)
        .or_else(decode_json)
    {
        Some(text) if text.as_bytes() == body => (body.clone(), RawBody::Payload),
        // The data came in the URL, so the provider's bytes would tell a `raw` endpoint nothing.
        Some(text) if body.is_empty() => (text.into_owned().into(), RawBody::Payload),
        Some(text) => (text.into_owned().into(), RawBody::Separate),
        None => (body.clone(), RawBody::Opaque),
    }
}

fn build_origin(
    source: &Source,
    request: &ProviderRequest,
    webhook: &AcceptedWebhook,
    raw_body: RawBody,
) -> Origin {
    let mut origin = Origin {
        source: source.id,
        content_type: None,
        content_encoding: None,
        headers: webhook.headers.clone(),
        signature_headers: webhook.signature_headers.clone(),
        body: raw_body,
        query: None,
        has_provider_member: true,
    };
    // With no body the query is the payload, whose personal fields must not bypass shaping.
    if request.body.is_empty() {
        return origin;
    }
    let find_header = |expected: &str| {
        request
            .headers
            .iter()
            .find(|(name, _)| name == expected)
            .map(|(_, value)| value.clone())
    };
    origin.content_type = find_header("content-type");
    if request.decoded_body.is_some() || raw_body == RawBody::Opaque {
        origin.content_encoding = find_header("content-encoding");
    }
    origin.query = request
        .query
        .as_ref()
        .and_then(|query| redact_query(query, &source.settings));
    origin
}

/// `query` without the parameters that hold one of the source's secrets, or `None` if nothing is
/// left.
fn redact_query(query: &str, settings: &SourceSettings) -> Option<String> {
    let is_secret = |text: &str| {
        settings
            .secrets
            .iter()
            .any(|secret| secret.expose_secret() == text)
    };
    let holds_secret = |parameter: &str| {
        let mut decoded =
            form_urlencoded::parse(parameter.as_bytes()).flat_map(|(name, value)| [name, value]);
        // Decoding turns a secret's unescaped `+` into a space.
        is_secret(
            parameter
                .split_once('=')
                .map_or(parameter, |(_, value)| value),
        ) || decoded.any(|text| is_secret(&text))
    };
    let kept_parameters: Vec<_> = query
        .split('&')
        .filter(|parameter| !holds_secret(parameter))
        .collect();
    Some(kept_parameters.join("&")).filter(|query| !query.is_empty())
}
