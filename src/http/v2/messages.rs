use super::ApiRouter;
use crate::{
    auth::{Authorized, ManageTenant, Publish, ReadTenant},
    error::Result,
    http::{
        AppState,
        extract::{Idempotent, Path, Query, RawBody},
        response::{ApiResponse, render_accepted, render_ok, render_reserved},
    },
    ingest::{BatchJson, NewMessage, NewMessageJson},
    model::id::MessageId,
    services::{messages::MessageView, search::MessageQuery},
    write::{PublishStatus, Published},
};
use axum::extract::State;
use http::StatusCode;
use std::collections::BTreeMap;
use utoipa_axum::routes;

pub fn build_publish_routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(publish_message))
        .routes(routes!(publish_batch))
}

pub fn build_routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_messages))
        .routes(routes!(read_message))
        .routes(routes!(erase_payload))
}

pub fn get_publish_status(published: &Published) -> StatusCode {
    match published.status {
        PublishStatus::Accepted => StatusCode::ACCEPTED,
        PublishStatus::Duplicate => StatusCode::OK,
    }
}

/// Publish a message
#[utoipa::path(
    post,
    path = "/api/v2/messages",
    request_body = NewMessageJson,
    responses((status = 202, body = Published), (status = 200, body = Published)),
)]
async fn publish_message(
    State(app): AppState,
    principal: Authorized<Publish>,
    idempotent: Idempotent,
    RawBody(body): RawBody,
) -> Result<ApiResponse> {
    let message = NewMessage::from_json(&body)?;
    let render = |published: &Published| ApiResponse::new(get_publish_status(published), published);
    idempotent
        .run_and_render(render, |idempotency| {
            app.services
                .ingest
                .publish_message(&principal, message, idempotency)
        })
        .await
}

/// Publish a batch
#[utoipa::path(
    post,
    path = "/api/v2/messages/batch",
    request_body = BatchJson,
    responses((status = 202, body = [Published])),
)]
async fn publish_batch(
    State(app): AppState,
    principal: Authorized<Publish>,
    idempotent: Idempotent,
    RawBody(body): RawBody,
) -> Result<ApiResponse> {
    let messages = NewMessage::from_batch_json(&body)?;
    let render = |results: &Vec<Published>| render_accepted(&BTreeMap::from([("data", results)]));
    idempotent
        .run_and_render(render, |idempotency| {
            app.services
                .ingest
                .publish_batch(&principal, &messages, idempotency)
        })
        .await
}

/// List messages
#[utoipa::path(
    get,
    path = "/api/v2/messages",
    params(Query<MessageQuery>),
    responses((status = 200, body = [MessageView])),
)]
async fn list_messages(
    State(app): AppState,
    Query(query): Query<MessageQuery>,
    principal: Authorized<ReadTenant>,
) -> Result<ApiResponse> {
    let page = app
        .services
        .messages
        .list_messages(&principal, query)
        .await?;
    Ok(render_ok(&page))
}

/// Read a message
#[utoipa::path(get, path = "/api/v2/messages/{id}", responses((status = 200, body = MessageView)))]
async fn read_message(
    State(app): AppState,
    Path(id): Path<MessageId>,
    principal: Authorized<ReadTenant>,
) -> Result<ApiResponse> {
    let message = app.services.messages.get_message(&principal, id).await?;
    Ok(render_reserved(message))
}

/// Erase a payload
#[utoipa::path(delete, path = "/api/v2/messages/{id}/payload", responses((status = 204)))]
async fn erase_payload(
    State(app): AppState,
    Path(id): Path<MessageId>,
    principal: Authorized<ManageTenant>,
) -> Result<StatusCode> {
    app.services.messages.erase_payload(&principal, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
