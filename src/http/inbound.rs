//! The URLs on which third parties' webhooks arrive.

use super::{
    App, AppState,
    body::{RequestBody, discard_body},
    error::build_tenant_error_response,
    execution::RunToCompletion,
    response::ApiResponse,
    v2::get_publish_status,
};
use crate::{
    config_cache::TenantSnapshot,
    error::Result,
    ingest::{ProviderRequest, SourceOutcome},
    model::source::Source,
    sandbox::SourceReply,
    telemetry,
};
use axum::{
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header, request::Parts};
use serde_json::json;
use std::sync::Arc;
use tracing::Instrument;

pub async fn receive_webhook(State(app): AppState, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let id = parts
        .uri
        .path()
        .trim_start_matches("/in/")
        .trim_end_matches('/');
    let (tenant, source) = match app.services.source_receiver.find_source(id).await {
        Ok(found) => found,
        Err(error) => {
            discard_body(body);
            return error.into_response();
        }
    };
    match read_and_store(app, tenant.clone(), &source, parts, body).await {
        // Without the events: a provider must not learn the endpoints.
        Ok(SourceOutcome::Stored(published)) => ApiResponse::new(
            get_publish_status(&published),
            &json!({"id": published.id, "status": published.status}),
        )
        .into_response(),
        Ok(SourceOutcome::Reply(reply)) => render_reply(reply),
        Ok(SourceOutcome::UrlCheck) => render_reply(SourceReply {
            status: 200,
            content_type: None,
            body: String::new(),
        }),
        Err(error) => build_tenant_error_response(error, &tenant.settings.slug),
    }
}

async fn read_and_store(
    app: Arc<App>,
    tenant: Arc<TenantSnapshot>,
    source: &Source,
    parts: Parts,
    body: Body,
) -> Result<SourceOutcome> {
    let id = source.id;
    let reserved_body = match app
        .bodies
        .read_body(
            tenant.id,
            &parts.headers,
            body,
            source.settings.get_body_limit(),
        )
        .await
    {
        Ok(body) => body,
        Err(error) => {
            app.services
                .source_receiver
                .refusals
                .record_refusal(id, &error.detail);
            return Err(error);
        }
    };
    let span = telemetry::create_intake_span("source", &parts.headers);
    // It owns `reserved_body`, which so keeps its share of the memory budget until the commit.
    let store_webhook = async move {
        let request = build_provider_request(&parts, &reserved_body);
        app.services
            .source_receiver
            .receive_webhook(tenant, id, &request)
            .await
    };
    RunToCompletion::new(store_webhook.instrument(span)).await
}

fn build_provider_request(parts: &Parts, body: &RequestBody) -> ProviderRequest {
    let headers = parts.headers.iter().map(|(name, value)| {
        (
            name.as_str().into(),
            String::from_utf8_lossy(value.as_bytes()).into(),
        )
    });
    ProviderRequest {
        method: parts.method.to_string(),
        has_trailing_slash: parts.uri.path().ends_with('/'),
        query: parts.uri.query().map(Into::into),
        headers: headers.collect(),
        body: body.bytes.clone(),
        decoded_body: body.decoded.clone().and_then(Result::ok),
    }
}

fn render_reply(reply: SourceReply) -> Response {
    let status = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    // A tenant's plugin wrote the body, and it is served from the console's origin.
    let headers = [
        ("content-security-policy", "sandbox; default-src 'none'"),
        ("x-content-type-options", "nosniff"),
    ];
    let mut response = (status, headers, Body::from(reply.body)).into_response();
    if let Some(Ok(content_type)) = reply.content_type.map(HeaderValue::try_from) {
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, content_type);
    }
    response
}
