use super::ApiRouter;
use crate::{
    auth::{Authorized, ManageTenant},
    error::Result,
    http::{
        AppState,
        extract::{Idempotent, Json, Path},
        response::{ApiResponse, render_accepted, render_ok},
    },
    model::id::ErasureId,
    services::erasures::{AcceptedErasure, ErasureView, NewErasure},
};
use axum::extract::State;
use utoipa_axum::routes;

pub fn build_routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(create_erasure))
        .routes(routes!(read_erasure))
}

/// Erase a person's data
#[utoipa::path(
    post,
    path = "/api/v2/erasures",
    request_body = NewErasure,
    responses((status = 202, body = AcceptedErasure)),
)]
async fn create_erasure(
    State(app): AppState,
    principal: Authorized<ManageTenant>,
    idempotent: Idempotent,
    Json(request): Json<NewErasure>,
) -> Result<ApiResponse> {
    idempotent
        .run_and_render(render_accepted, |idempotency| {
            app.services
                .erasures
                .create_erasure(&principal, request, idempotency)
        })
        .await
}

/// Read an erasure
#[utoipa::path(get, path = "/api/v2/erasures/{id}", responses((status = 200, body = ErasureView)))]
async fn read_erasure(
    State(app): AppState,
    Path(id): Path<ErasureId>,
    principal: Authorized<ManageTenant>,
) -> Result<ApiResponse> {
    let erasure = app.services.erasures.get_erasure(&principal, id).await?;
    Ok(render_ok(&erasure))
}
