use super::ApiRouter;
use crate::{
    auth::{Authorized, Publish},
    error::Result,
    http::{
        AppState,
        extract::{Idempotent, Json, Path},
        response::{ApiResponse, render_ok},
    },
    model::chain::ChainId,
    services::chains::{HeadResult, NewHead, NewReorg, ReorgResult},
};
use axum::extract::State;
use utoipa_axum::routes;

pub fn build_routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(report_head))
}

pub fn build_large_body_routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(report_reorganisation))
}

/// Report a head
#[utoipa::path(
    post,
    path = "/api/v2/chains/{chainId}/heads",
    request_body = NewHead,
    responses((status = 200, body = HeadResult)),
)]
async fn report_head(
    State(app): AppState,
    Path(chain): Path<ChainId>,
    principal: Authorized<Publish>,
    idempotent: Idempotent,
    Json(head): Json<NewHead>,
) -> Result<ApiResponse> {
    idempotent
        .run_and_render(render_ok, |idempotency| {
            app.services
                .chains
                .report_head(&principal, chain, head, idempotency)
        })
        .await
}

/// Report a reorganisation
#[utoipa::path(
    post,
    path = "/api/v2/chains/{chainId}/reorgs",
    request_body = NewReorg,
    responses((status = 200, body = ReorgResult)),
)]
async fn report_reorganisation(
    State(app): AppState,
    Path(chain): Path<ChainId>,
    principal: Authorized<Publish>,
    idempotent: Idempotent,
    Json(reorg): Json<NewReorg>,
) -> Result<ApiResponse> {
    idempotent
        .run_and_render(render_ok, |idempotency| {
            app.services
                .chains
                .report_reorg(&principal, chain, reorg, idempotency)
        })
        .await
}
