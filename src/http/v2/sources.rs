use super::ApiRouter;
use crate::{
    auth::{Authorized, ManageTenant, ReadTenant},
    error::Result,
    http::{
        AppState,
        extract::{Idempotent, Path, Query, RawBody, Settings},
        response::{ApiResponse, render_created, render_ok},
    },
    model::{etag::Precondition, id::SourceId, json::MergePatch, source::SourceSettings},
    services::sources::{SourceQuery, SourceView},
};
use axum::extract::State;
use http::StatusCode;
use utoipa_axum::routes;

pub fn build_routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(create_source, list_sources))
        .routes(routes!(read_source, change_source, delete_source))
}

fn render_source(source: &SourceView) -> ApiResponse {
    render_ok(source).with_etag(&source.etag)
}

/// Create a source
#[utoipa::path(
    post,
    path = "/api/v2/sources",
    request_body = SourceSettings,
    responses((status = 201, body = SourceView)),
)]
async fn create_source(
    State(app): AppState,
    principal: Authorized<ManageTenant>,
    idempotent: Idempotent,
    Settings(settings): Settings<SourceSettings>,
) -> Result<ApiResponse> {
    let render = |source: &SourceView| render_created(source).with_etag(&source.etag);
    idempotent
        .run_and_render(render, |idempotency| {
            app.services
                .sources
                .create_source(&principal, settings, idempotency)
        })
        .await
}

/// List sources
#[utoipa::path(
    get,
    path = "/api/v2/sources",
    params(Query<SourceQuery>),
    responses((status = 200, body = [SourceView])),
)]
async fn list_sources(
    State(app): AppState,
    Query(query): Query<SourceQuery>,
    principal: Authorized<ReadTenant>,
) -> Result<ApiResponse> {
    let page = app.services.sources.list_sources(&principal, query).await?;
    Ok(render_ok(&page))
}

/// Read a source
#[utoipa::path(get, path = "/api/v2/sources/{id}", responses((status = 200, body = SourceView)))]
async fn read_source(
    State(app): AppState,
    Path(id): Path<SourceId>,
    principal: Authorized<ReadTenant>,
) -> Result<ApiResponse> {
    let source = app.services.sources.get_source(&principal, id).await?;
    Ok(render_source(&source))
}

/// Change a source
#[utoipa::path(
    patch,
    path = "/api/v2/sources/{id}",
    params(Precondition),
    request_body = SourceSettings,
    responses((status = 200, body = SourceView)),
)]
async fn change_source(
    State(app): AppState,
    Path(id): Path<SourceId>,
    principal: Authorized<ManageTenant>,
    precondition: Precondition,
    RawBody(body): RawBody,
) -> Result<ApiResponse> {
    let patch = MergePatch::parse_body(&body, Some(&["config"]))?;
    let source = app
        .services
        .sources
        .update_source(&principal, id, patch, precondition)
        .await?;
    Ok(render_source(&source))
}

/// Delete a source
#[utoipa::path(
    delete,
    path = "/api/v2/sources/{id}",
    params(Precondition),
    responses((status = 204)),
)]
async fn delete_source(
    State(app): AppState,
    Path(id): Path<SourceId>,
    principal: Authorized<ManageTenant>,
    precondition: Precondition,
) -> Result<StatusCode> {
    app.services
        .sources
        .delete_source(&principal, id, precondition)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
