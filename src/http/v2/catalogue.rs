use super::ApiRouter;
use crate::{
    auth::{Authorized, ManageTenant, ReadEndpoints, ReadTenant},
    error::Result,
    http::{
        AppState,
        extract::{Json, RawBody},
        response::{ApiResponse, render_ok},
    },
    model::{
        catalogue::Document,
        etag::{Precondition, Tagged},
        json,
    },
    services::catalogue::{Preview, Sample},
};
use axum::extract::State;
use http::StatusCode;
use utoipa_axum::routes;

pub fn build_routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(read_catalogue))
        .routes(routes!(read_asyncapi_manifest))
}

pub fn build_large_body_routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(replace_catalogue))
        .routes(routes!(preview_payload_thin_and_fat))
}

fn render_catalogue(text: Tagged<String>) -> ApiResponse {
    ApiResponse::from_json_text(StatusCode::OK, text.value).with_etag(&text.etag)
}

/// Read the catalogue
#[utoipa::path(get, path = "/api/v2/catalogue", responses((status = 200, body = Document)))]
async fn read_catalogue(
    State(app): AppState,
    principal: Authorized<ReadTenant>,
) -> Result<ApiResponse> {
    let catalogue = app.services.catalogue.get_catalogue(&principal).await?;
    Ok(render_catalogue(catalogue.value).with_permit(catalogue.permit))
}

/// Read the AsyncAPI manifest
#[utoipa::path(get, path = "/api/v2/catalogue/manifest", responses((status = 200, body = Object)))]
async fn read_asyncapi_manifest(
    State(app): AppState,
    principal: Authorized<ReadEndpoints>,
) -> Result<ApiResponse> {
    let manifest = app.services.catalogue.get_manifest(&principal).await?;
    Ok(ApiResponse::from_json_text(StatusCode::OK, manifest.value).with_permit(manifest.permit))
}

/// Replace the catalogue
#[utoipa::path(
    put,
    path = "/api/v2/catalogue",
    params(Precondition),
    request_body = Document,
    responses((status = 200, body = Document)),
)]
async fn replace_catalogue(
    State(app): AppState,
    principal: Authorized<ManageTenant>,
    precondition: Precondition,
    RawBody(body): RawBody,
) -> Result<ApiResponse> {
    let text = json::decode_body(&body)?.into_owned();
    let catalogue = app
        .services
        .catalogue
        .replace_catalogue(&principal, text, precondition)
        .await?;
    Ok(render_catalogue(catalogue))
}

/// Preview a payload thin and fat
#[utoipa::path(
    post,
    path = "/api/v2/catalogue/previews",
    request_body = Sample,
    responses((status = 200, body = Preview)),
)]
async fn preview_payload_thin_and_fat(
    State(app): AppState,
    principal: Authorized<ReadTenant>,
    Json(sample): Json<Sample>,
) -> Result<ApiResponse> {
    let preview = app
        .services
        .catalogue
        .preview_payload(&principal, sample)
        .await?;
    Ok(render_ok(&preview))
}
