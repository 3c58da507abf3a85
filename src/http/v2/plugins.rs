use super::ApiRouter;
use crate::{
    auth::{Authorized, ManageTenant, ReadTenant},
    error::Result,
    http::{
        AppState,
        extract::{Path, Query, RawBody},
        response::{ApiResponse, render_ok},
    },
    services::plugins::{PluginQuery, PluginView},
};
use axum::extract::State;
use http::StatusCode;
use utoipa::ToSchema;
use utoipa_axum::routes;

pub fn build_upload_routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(upload_plugin))
}

pub fn build_routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_plugins))
        .routes(routes!(read_plugin, delete_plugin))
}

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a request body")]
struct Component(Vec<u8>);

/// Upload a plugin
#[utoipa::path(
    put,
    path = "/api/v2/plugins/{name}",
    request_body(content = inline(Component), content_type = "application/wasm"),
    responses((status = 201, body = PluginView), (status = 200, body = PluginView)),
)]
async fn upload_plugin(
    State(app): AppState,
    Path(name): Path<String>,
    principal: Authorized<ManageTenant>,
    RawBody(component): RawBody,
) -> Result<ApiResponse> {
    let uploaded = app
        .services
        .plugins
        .upload_plugin(&principal, &name, component)
        .await?;
    let status = if uploaded.is_new {
        StatusCode::CREATED
    } else {
        StatusCode::OK
    };
    Ok(ApiResponse::new(status, &uploaded.plugin))
}

/// List plugins
#[utoipa::path(
    get,
    path = "/api/v2/plugins",
    params(Query<PluginQuery>),
    responses((status = 200, body = [PluginView])),
)]
async fn list_plugins(
    State(app): AppState,
    Query(query): Query<PluginQuery>,
    principal: Authorized<ReadTenant>,
) -> Result<ApiResponse> {
    let page = app.services.plugins.list_plugins(&principal, query)?;
    Ok(render_ok(&page))
}

/// Read a plugin
#[utoipa::path(get, path = "/api/v2/plugins/{name}", responses((status = 200, body = PluginView)))]
async fn read_plugin(
    State(app): AppState,
    Path(reference): Path<String>,
    principal: Authorized<ReadTenant>,
) -> Result<ApiResponse> {
    let plugin = app.services.plugins.get_plugin(&principal, &reference)?;
    Ok(render_ok(&plugin))
}

/// Delete a plugin
#[utoipa::path(delete, path = "/api/v2/plugins/{name}", responses((status = 204)))]
async fn delete_plugin(
    State(app): AppState,
    Path(reference): Path<String>,
    principal: Authorized<ManageTenant>,
) -> Result<StatusCode> {
    app.services
        .plugins
        .delete_plugin(&principal, &reference)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
