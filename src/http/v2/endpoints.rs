use super::ApiRouter;
use crate::{
    auth::{Authorized, ManageEndpoints, Principal, ReadConsent, ReadEndpoints},
    error::Result,
    http::{
        AppState,
        extract::{Idempotent, Path, Query, RawBody},
        response::{ApiResponse, render_created, render_ok},
    },
    model::{
        endpoint::EndpointSettings,
        etag::Precondition,
        id::EndpointId,
        json::{self, MergePatch},
    },
    services::{
        endpoints::{ConsentNeeded, ConsentQuery, EndpointQuery, EndpointView, Rotation},
        overview::{Overview, OverviewQuery},
    },
};
use axum::extract::State;
use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

pub fn build_routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(create_endpoint, list_endpoints))
        .routes(routes!(read_endpoint, change_endpoint, delete_endpoint))
        .routes(routes!(rotate_secret))
        .routes(routes!(list_fields_to_acknowledge))
        .routes(routes!(read_delivery_figures))
}

const TRANSFORM_CONFIG_PATH: &[&str] = &["transform", "config"];

/// For the API's description only: the operation reads the two parts separately.
#[derive(Serialize, ToSchema)]
struct NewWebhook {
    /// `whsec_` or `dalp_whsk_` and 24 to 64 bytes in base64. Generated if absent.
    #[schema(max_length = 128)]
    secret: Option<String>,
    #[serde(flatten)]
    settings: EndpointSettings,
}

fn render_endpoint(endpoint: &EndpointView) -> ApiResponse {
    render_ok(endpoint).with_etag(&endpoint.etag)
}

fn render_with_new_secret(endpoint: &EndpointView) -> ApiResponse {
    render_created(endpoint).with_etag(&endpoint.etag)
}

/// Create an endpoint
#[utoipa::path(
    post,
    path = "/api/v2/webhooks",
    request_body = NewWebhook,
    responses((status = 201, body = EndpointView)),
)]
async fn create_endpoint(
    State(app): AppState,
    principal: Authorized<ManageEndpoints>,
    idempotent: Idempotent,
    RawBody(body): RawBody,
) -> Result<ApiResponse> {
    let patch = MergePatch::parse_body(&body, Some(TRANSFORM_CONFIG_PATH))?;
    idempotent
        .run_and_render(render_with_new_secret, |idempotency| {
            app.services
                .endpoints
                .create_endpoint(&principal, patch, idempotency)
        })
        .await
}

/// List endpoints
#[utoipa::path(
    get,
    path = "/api/v2/webhooks",
    params(Query<EndpointQuery>),
    responses((status = 200, body = [EndpointView])),
)]
async fn list_endpoints(
    State(app): AppState,
    Query(query): Query<EndpointQuery>,
    principal: Authorized<ReadEndpoints>,
) -> Result<ApiResponse> {
    let page = app
        .services
        .endpoints
        .list_endpoints(&principal, query)
        .await?;
    Ok(render_ok(&page))
}

/// Read an endpoint
#[utoipa::path(get, path = "/api/v2/webhooks/{id}", responses((status = 200, body = EndpointView)))]
async fn read_endpoint(
    State(app): AppState,
    Path(id): Path<EndpointId>,
    principal: Authorized<ReadEndpoints>,
) -> Result<ApiResponse> {
    let endpoint = app.services.endpoints.get_endpoint(&principal, id).await?;
    Ok(render_endpoint(&endpoint))
}

/// Change an endpoint
#[utoipa::path(
    patch,
    path = "/api/v2/webhooks/{id}",
    params(Precondition),
    request_body = EndpointSettings,
    responses((status = 200, body = EndpointView)),
)]
async fn change_endpoint(
    State(app): AppState,
    Path(id): Path<EndpointId>,
    principal: Principal,
    precondition: Precondition,
    RawBody(body): RawBody,
) -> Result<ApiResponse> {
    let patch = MergePatch::parse_body(&body, Some(TRANSFORM_CONFIG_PATH))?;
    let endpoint = app
        .services
        .endpoints
        .update_endpoint(&principal, id, patch, precondition)
        .await?;
    Ok(render_endpoint(&endpoint))
}

/// Delete an endpoint
#[utoipa::path(
    delete,
    path = "/api/v2/webhooks/{id}",
    params(Precondition),
    responses((status = 204)),
)]
async fn delete_endpoint(
    State(app): AppState,
    Path(id): Path<EndpointId>,
    principal: Authorized<ManageEndpoints>,
    precondition: Precondition,
) -> Result<StatusCode> {
    app.services
        .endpoints
        .delete_endpoint(&principal, id, precondition)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Rotate a secret
#[utoipa::path(
    post,
    path = "/api/v2/webhooks/{id}/secret-rotations",
    params(Precondition),
    request_body = Rotation,
    responses((status = 201, body = EndpointView)),
)]
async fn rotate_secret(
    State(app): AppState,
    Path(id): Path<EndpointId>,
    principal: Authorized<ManageEndpoints>,
    precondition: Precondition,
    idempotent: Idempotent,
    RawBody(body): RawBody,
) -> Result<ApiResponse> {
    let rotation = json::parse_optional_body(&body)?;
    idempotent
        .run_and_render(render_with_new_secret, |idempotency| {
            app.services.endpoints.rotate_secret(
                &principal,
                id,
                rotation,
                precondition,
                idempotency,
            )
        })
        .await
}

/// List the fields to acknowledge
#[utoipa::path(
    get,
    path = "/api/v2/webhooks/{id}/consent",
    params(Query<ConsentQuery>),
    responses((status = 200, body = ConsentNeeded)),
)]
async fn list_fields_to_acknowledge(
    State(app): AppState,
    Path(id): Path<EndpointId>,
    Query(query): Query<ConsentQuery>,
    principal: Authorized<ReadConsent>,
) -> Result<ApiResponse> {
    let fields = app
        .services
        .endpoints
        .list_fields_to_acknowledge(&principal, id, query)?;
    Ok(render_ok(&fields))
}

/// Read delivery figures
#[utoipa::path(
    get,
    path = "/api/v2/overview",
    params(Query<OverviewQuery>),
    responses((status = 200, body = Overview)),
)]
async fn read_delivery_figures(
    State(app): AppState,
    Query(query): Query<OverviewQuery>,
    principal: Authorized<ReadEndpoints>,
) -> Result<ApiResponse> {
    let overview = app
        .services
        .overview
        .get_overview(&principal, query)
        .await?;
    Ok(render_ok(&overview))
}
