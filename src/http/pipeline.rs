//! The middleware of every route under `/api/v2`. It authenticates, reads the body within the
//! memory budget, runs the handler, and returns the stored response for a repeated
//! `Idempotency-Key`.

use super::{
    App,
    body::RequestBody,
    console,
    error::build_tenant_error_response,
    execution::RunToCompletion,
    response::{ApiResponse, HasPermit, attach_permit},
};
use crate::{
    auth::{Consistency, Principal, build_unauthorized_error},
    error::{Error, ErrorCode, Result, check_field},
    model::{
        id::TenantId, json::MAX_SETTINGS_BYTES, key::KeyHash, plugin::Digest,
        source::MAX_BODY_BYTES,
    },
    platform::threads::run_cpu_bound,
    sandbox::COMPONENT_LIMIT,
    services::response_budget::MAX_SMALL_RESPONSE_BYTES,
    telemetry,
    write::IdempotencyKey,
};
use axum::{
    body::{Body, HttpBody},
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{HeaderMap, Method, request::Parts};
use std::sync::Arc;
use tracing::{Instrument, Span};

#[derive(Clone, Copy, PartialEq)]
pub enum RouteKind {
    /// Its body, if any, is small.
    Management,
    /// Its body holds payloads or schemas.
    LargeManagement,
    PluginUpload,
    Publish,
    Receipt,
}

impl RouteKind {
    fn get_body_limit(self) -> usize {
        match self {
            Self::Management | Self::Receipt => MAX_SETTINGS_BYTES,
            Self::LargeManagement | Self::Publish => MAX_BODY_BYTES,
            Self::PluginUpload => COMPONENT_LIMIT,
        }
    }

    /// These are frequent and bound their own CPU work. Any other request gets a thread of its own.
    fn runs_inline(self) -> bool {
        matches!(self, Self::Publish | Self::Receipt)
    }
}

/// The request extension that the extractors read.
#[derive(Clone)]
pub struct RequestContext {
    pub principal: Principal,
    /// Without its content encoding.
    pub body: Bytes,
    pub idempotency_key: Option<IdempotencyKey>,
}

pub struct Authentication {
    pub principal: Principal,
    key: KeyHash,
}

/// A value that is not visible ASCII matches nothing.
pub fn get_header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers
        .get(name)
        .map(|value| value.to_str().unwrap_or("\u{fffd}").trim())
}

pub fn get_bearer_key(headers: &HeaderMap) -> Option<KeyHash> {
    let (scheme, key) = get_header_text(headers, "authorization")?.split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then(|| KeyHash::from_key(key.trim()))
}

pub async fn authenticate_request(
    app: &App,
    headers: &HeaderMap,
    consistency: Consistency,
) -> Result<Authentication> {
    let key = match get_bearer_key(headers) {
        Some(key) => key,
        None => {
            let token = console::get_session_token(headers).ok_or_else(build_unauthorized_error)?;
            Box::pin(app.services.sessions.find_session_key(&token))
                .await?
                .ok_or_else(build_unauthorized_error)?
        }
    };
    let slug = get_header_text(headers, "postern-tenant").map(str::to_ascii_lowercase);
    Ok(Authentication {
        principal: app
            .authenticator
            .authenticate_key(key, slug.as_deref(), consistency)
            .await?,
        key,
    })
}

pub async fn handle_api_request(
    State((app, kind)): State<(Arc<App>, RouteKind)>,
    request: Request,
    next: Next,
) -> Response {
    let consistency = if kind == RouteKind::Publish {
        Consistency::Cached
    } else {
        Consistency::Latest
    };
    let (parts, body) = request.into_parts();
    let authentication = match authenticate_request(&app, &parts.headers, consistency).await {
        Ok(authentication) => authentication,
        Err(error) => return error.into_response(),
    };
    let tenant = authentication.principal.tenant.clone();
    let is_trusted = authentication.principal.is_trusted();
    let result = async {
        let body = app
            .bodies
            .read_body(tenant.id, &parts.headers, body, kind.get_body_limit())
            .await?;
        let handler = run_handler(app.clone(), kind, authentication, parts, body, next);
        if kind.runs_inline() {
            RunToCompletion::new(handler).await
        } else {
            Box::pin(app.threads.run_on_thread(tenant.id, handler)).await
        }
    };
    result.await.unwrap_or_else(|error| {
        // A plugin's log may hold its `config`.
        let error = if is_trusted {
            error
        } else {
            error.remove_member("logs")
        };
        build_tenant_error_response(error, &tenant.settings.slug)
    })
}

/// `reserved_body` keeps its share of the memory budget until this returns.
async fn run_handler(
    app: Arc<App>,
    kind: RouteKind,
    authentication: Authentication,
    mut parts: Parts,
    reserved_body: RequestBody,
    next: Next,
) -> Result<Response> {
    let tenant = authentication.principal.tenant.id;
    let is_get = parts.method == Method::GET;
    let body = reserved_body.get_content()?;
    let idempotency_key = build_idempotency_key(&authentication, &parts, &body)?;
    let span = if kind == RouteKind::Publish {
        telemetry::create_intake_span("api", &parts.headers)
    } else {
        Span::none()
    };
    parts.extensions.insert(RequestContext {
        principal: authentication.principal,
        body,
        idempotency_key,
    });

    let mut response = next
        .run(Request::from_parts(parts, Body::empty()))
        .instrument(span)
        .await;
    match (response.extensions_mut().remove::<Error>(), idempotency_key) {
        (None, _) if is_get => Box::pin(reserve_large_response(&app, tenant, response)).await,
        (None, _) => Ok(response),
        // A repeat gets the first response, even if it would be refused by now.
        (Some(error), Some(key)) if error.code != ErrorCode::StoreUnavailable => {
            let stored = Box::pin(app.stored_results.find_result(key)).await?;
            stored
                .as_deref()
                .and_then(ApiResponse::from_stored)
                .map(IntoResponse::into_response)
                .ok_or(error)
        }
        (Some(error), _) => Err(error),
    }
}

/// A key is scoped to its API key, its tenant and its path.
fn build_idempotency_key(
    authentication: &Authentication,
    parts: &Parts,
    body: &Bytes,
) -> Result<Option<IdempotencyKey>> {
    let (Some(given), &Method::POST) = (parts.headers.get("idempotency-key"), &parts.method) else {
        return Ok(None);
    };
    check_field(
        (1..=1024).contains(&given.len()),
        "Idempotency-Key",
        "must have 1 to 1024 bytes",
    )?;
    let scope = format!(
        "{} {} ",
        authentication.principal.tenant.id.0,
        parts.uri.path()
    );
    let mut request_digest = run_cpu_bound(body.len(), || Digest::hash_bytes(body));
    // An unsalted hash of an erasure's body would reveal its subject to a dictionary search.
    if parts.uri.path().ends_with("/erasures") {
        request_digest = Digest::hash_bytes([&request_digest.0, given.as_bytes()].concat());
    }
    Ok(Some(IdempotencyKey {
        key_digest: Digest::hash_bytes(
            [
                &authentication.key.0[..],
                scope.as_bytes(),
                given.as_bytes(),
            ]
            .concat(),
        ),
        request_digest,
    }))
}

/// For a response whose service could not know its size in advance.
async fn reserve_large_response(
    app: &App,
    tenant: TenantId,
    response: Response,
) -> Result<Response> {
    let byte_count = response.body().size_hint().lower() as usize;
    if byte_count <= MAX_SMALL_RESPONSE_BYTES || response.extensions().get::<HasPermit>().is_some()
    {
        return Ok(response);
    }
    let permit = app
        .response_budget
        .reserve_bytes(tenant, byte_count)
        .await?;
    let (parts, body) = response.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX)
        .await
        .map_err(Error::new_internal)?;
    Ok(Response::from_parts(
        parts,
        attach_permit(bytes, permit).into(),
    ))
}
