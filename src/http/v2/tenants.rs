use super::ApiRouter;
use crate::{
    auth::{Administer, Authorized},
    error::Result,
    http::{
        AppState,
        extract::{Idempotent, Path, Query, RawBody, Settings},
        response::{ApiResponse, render_created, render_ok, render_tagged},
    },
    model::{
        etag::{Precondition, Tagged},
        json::MergePatch,
        tenant::TenantSettings,
    },
    services::tenants::{TenantQuery, TenantView},
};
use axum::extract::State;
use http::StatusCode;
use utoipa_axum::routes;

pub fn build_routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(create_tenant, list_tenants))
        .routes(routes!(read_tenant, change_tenant, delete_tenant))
}

/// Create a tenant
#[utoipa::path(
    post,
    path = "/api/v2/tenants",
    request_body = TenantSettings,
    responses((status = 201, body = TenantView)),
)]
async fn create_tenant(
    State(app): AppState,
    principal: Authorized<Administer>,
    idempotent: Idempotent,
    Settings(settings): Settings<TenantSettings>,
) -> Result<ApiResponse> {
    let render =
        |tenant: &Tagged<TenantView>| render_created(&tenant.value).with_etag(&tenant.etag);
    idempotent
        .run_and_render(render, |idempotency| {
            app.services
                .tenants
                .create_tenant(&principal, settings, idempotency)
        })
        .await
}

/// List tenants
#[utoipa::path(
    get,
    path = "/api/v2/tenants",
    params(Query<TenantQuery>),
    responses((status = 200, body = [TenantView])),
)]
async fn list_tenants(
    State(app): AppState,
    Query(query): Query<TenantQuery>,
    principal: Authorized<Administer>,
) -> Result<ApiResponse> {
    let page = app.services.tenants.list_tenants(&principal, query).await?;
    Ok(render_ok(&page))
}

/// Read a tenant
#[utoipa::path(get, path = "/api/v2/tenants/{slug}", responses((status = 200, body = TenantView)))]
async fn read_tenant(
    State(app): AppState,
    Path(slug): Path<String>,
    principal: Authorized<Administer>,
) -> Result<ApiResponse> {
    let tenant = app.services.tenants.get_tenant(&principal, &slug).await?;
    Ok(render_tagged(&tenant))
}

/// Change a tenant
#[utoipa::path(
    patch,
    path = "/api/v2/tenants/{slug}",
    params(Precondition),
    request_body = TenantSettings,
    responses((status = 200, body = TenantView)),
)]
async fn change_tenant(
    State(app): AppState,
    Path(slug): Path<String>,
    principal: Authorized<Administer>,
    precondition: Precondition,
    RawBody(body): RawBody,
) -> Result<ApiResponse> {
    // An unknown `slug` is 404 whatever the body is.
    app.services.tenants.get_tenant(&principal, &slug).await?;
    let patch = MergePatch::parse_body(&body, None)?;
    let tenant = app
        .services
        .tenants
        .update_tenant(&principal, &slug, patch, precondition)
        .await?;
    Ok(render_tagged(&tenant))
}

/// Delete a tenant
#[utoipa::path(
    delete,
    path = "/api/v2/tenants/{slug}",
    params(Precondition),
    responses((status = 204)),
)]
async fn delete_tenant(
    State(app): AppState,
    Path(slug): Path<String>,
    principal: Authorized<Administer>,
    precondition: Precondition,
) -> Result<StatusCode> {
    app.services
        .tenants
        .delete_tenant(&principal, &slug, precondition)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
