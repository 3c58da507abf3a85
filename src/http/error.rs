//! Renders an [`Error`] as an RFC 9457 problem document, and logs the ones that are the gateway's
//! own.

use crate::{
    error::{Error, ErrorCode},
    model::json::to_text,
};
use axum::{
    Extension,
    extract::{MatchedPath, Request},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, Method, StatusCode, header};
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

/// An error. Some codes add members, such as `missing`, `problems`, `index` or `logs`.
#[derive(Serialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    problem_type: &'static str,
    title: &'static str,
    status: u16,
    /// Stable, for programs.
    code: &'static str,
    /// The cause and the fix.
    detail: String,
    #[serde(flatten)]
    #[schema(ignore)]
    members: Map<String, Value>,
}

/// A response extension with the slug of the tenant in which a request failed.
#[derive(Clone)]
struct FailedTenant(String);

/// The response only carries the error. [`render_errors`] gives it a status and a body.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

pub fn build_tenant_error_response(error: Error, tenant_slug: &str) -> Response {
    (Extension(FailedTenant(tenant_slug.into())), error).into_response()
}

/// The outermost middleware.
pub async fn render_errors(request: Request, next: Next) -> Response {
    let method = request.method().clone();
    let route = request.extensions().get::<MatchedPath>().cloned();
    let mut response = next.run(request).await;
    let Some(error) = response.extensions_mut().remove::<Error>() else {
        return response;
    };
    let request_id = format!("req_{:032x}", rand::random::<u128>());
    let tenant = response.extensions().get::<FailedTenant>();
    log_error(&error, &request_id, &method, route.as_ref(), tenant);
    metrics::counter!("postern_problems_total", "code" => <&str>::from(error.code)).increment(1);
    render_problem(&error, &request_id)
}

/// An error with no cause is the caller's, and is not logged. Each request that a shared cause has
/// failed is logged, so that every request id can be found.
fn log_error(
    error: &Error,
    request_id: &str,
    method: &Method,
    route: Option<&MatchedPath>,
    tenant: Option<&FailedTenant>,
) {
    let Some(cause) = error.get_cause() else {
        return;
    };
    error.mark_logged();
    let operation = format!("{method} {}", route.map_or("", MatchedPath::as_str));
    let tenant = tenant.map(|tenant| &*tenant.0);
    let code = <&str>::from(error.code);
    if error.code == ErrorCode::Internal {
        tracing::error!(request_id, operation, tenant, code, cause, "request failed");
    } else {
        tracing::warn!(request_id, operation, tenant, code, cause, "request failed");
    }
}

fn render_problem(error: &Error, request_id: &str) -> Response {
    let status = get_status(error.code);
    let detail = match error.code {
        ErrorCode::Internal => format!(
            "{}; see the server log for request {request_id}",
            error.detail
        ),
        _ => error.detail.clone(),
    };
    let problem = Problem {
        problem_type: "about:blank",
        title: status.canonical_reason().unwrap_or("Error"),
        status: status.as_u16(),
        code: error.code.into(),
        detail,
        members: error.members.clone(),
    };
    let headers = [
        ("content-type", "application/problem+json"),
        ("x-request-id", request_id),
    ];
    let mut response = (status, headers, to_text(&problem)).into_response();
    if matches!(
        status,
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
    ) {
        response.headers_mut().insert(
            header::RETRY_AFTER,
            error.retry_after_seconds.unwrap_or(1).into(),
        );
    }
    if status == StatusCode::UNAUTHORIZED {
        response
            .headers_mut()
            .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn get_status(code: ErrorCode) -> StatusCode {
    use ErrorCode::*;
    match code {
        BodyIncomplete | MalformedGzip | MalformedJson => StatusCode::BAD_REQUEST,
        ReceiptHashMismatch | ReceiptInvalidSig | ReceiptWindowClosed | SignatureInvalid
        | Unauthorized => StatusCode::UNAUTHORIZED,
        Forbidden | SourceDisabled => StatusCode::FORBIDDEN,
        ErasureNotFound
        | KeyNotFound
        | MessageNotFound
        | NotFound
        | PluginNotFound
        | SourceNotFound
        | TenantNotFound
        | WebhookDeliveryNotFound
        | WebhookEventNotFound
        | WebhookNotFound
        | WebhookReceiptNotFound => StatusCode::NOT_FOUND,
        MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        BodyTooSlow => StatusCode::REQUEST_TIMEOUT,
        AdminKeyConfigured
        | BlockRemoved
        | EndpointLimitReached
        | PluginBuiltIn
        | PluginInUse
        | SourceIdConflict
        | TenantExists
        | TenantRequired
        | WebhookBreakerOpen
        | WebhookEndpointDisabled => StatusCode::CONFLICT,
        PreconditionFailed => StatusCode::PRECONDITION_FAILED,
        BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        CatalogueInvalid
        | ChainNotAvailable
        | EventTypeUnknown
        | IdempotencyKeyReused
        | PayloadInvalid
        | PluginInvalid
        | PluginRejected
        | TargetRefused
        | TooManyEvents
        | ValidationFailed
        | WebhookFatAckIncomplete
        | WebhookReplayChainNotAvailable
        | WebhookReplayRangeReversed
        | WebhookReplayRangeTooLarge => StatusCode::UNPROCESSABLE_ENTITY,
        RateLimited | WebhookReplayRateLimited => StatusCode::TOO_MANY_REQUESTS,
        Internal => StatusCode::INTERNAL_SERVER_ERROR,
        ConfigurationChanging
        | IdempotencyKeyInUse
        | NotReady
        | Overloaded
        | PluginBusy
        | PluginFailed
        | StoreUnavailable => StatusCode::SERVICE_UNAVAILABLE,
    }
}
