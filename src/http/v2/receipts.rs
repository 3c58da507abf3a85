use super::ApiRouter;
use crate::{
    auth::{Authorized, ManageEndpoints, SubmitReceipts},
    error::Result,
    http::{
        AppState,
        extract::{Idempotent, Json, Path, Query},
        response::{ApiResponse, render_created, render_ok},
    },
    model::{attempt::StoredReceipt, id::ReceiptId},
    services::receipts::ReceiptQuery,
    write::AcceptedReceipt,
};
use axum::extract::State;
use postern_receiver::Receipt;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

pub fn build_submission_routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(submit_receipt))
}

pub fn build_routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_receipts))
        .routes(routes!(read_receipt))
}

/// For the API's description; the receiver library has the type that is read.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct NewReceipt {
    delivery_id: String,
    evt_id: String,
    endpoint_id: String,
    inner_event_hash: String,
    consumer_signature: String,
}

fn render_receipt(accepted: &AcceptedReceipt) -> ApiResponse {
    if accepted.is_repeat {
        render_ok(&accepted.receipt)
    } else {
        render_created(&accepted.receipt)
    }
}

/// Submit a receipt
#[utoipa::path(
    post,
    path = "/api/v2/webhook-receipts",
    request_body = NewReceipt,
    responses((status = 201, body = StoredReceipt), (status = 200, body = StoredReceipt)),
)]
async fn submit_receipt(
    State(app): AppState,
    principal: Authorized<SubmitReceipts>,
    idempotent: Idempotent,
    Json(receipt): Json<Receipt>,
) -> Result<ApiResponse> {
    idempotent
        .run_and_render(render_receipt, |idempotency| {
            app.services
                .receipts
                .submit_receipt(&principal, receipt, idempotency)
        })
        .await
}

/// List receipts
#[utoipa::path(
    get,
    path = "/api/v2/webhook-receipts",
    params(Query<ReceiptQuery>),
    responses((status = 200, body = [StoredReceipt])),
)]
async fn list_receipts(
    State(app): AppState,
    Query(query): Query<ReceiptQuery>,
    principal: Authorized<ManageEndpoints>,
) -> Result<ApiResponse> {
    let page = app
        .services
        .receipts
        .list_receipts(&principal, query)
        .await?;
    Ok(render_ok(&page))
}

/// Read a receipt
#[utoipa::path(
    get,
    path = "/api/v2/webhook-receipts/{id}",
    responses((status = 200, body = StoredReceipt)),
)]
async fn read_receipt(
    State(app): AppState,
    Path(id): Path<ReceiptId>,
    principal: Authorized<ManageEndpoints>,
) -> Result<ApiResponse> {
    let receipt = app.services.receipts.get_receipt(&principal, id).await?;
    Ok(render_ok(&receipt))
}
