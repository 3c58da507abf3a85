use super::ApiRouter;
use crate::{
    auth::{Authorized, ManageEndpoints, ReadEndpoints},
    error::Result,
    http::{
        AppState,
        extract::{EmptyBody, Idempotent, Path, Query, RawBody},
        response::{ApiResponse, render_accepted, render_ok, render_reserved},
    },
    model::{
        id::{AttemptId, EndpointId, EventId},
        json,
    },
    services::{
        attempts::{AttemptQuery, AttemptView},
        custody::ChainOfCustody,
        events::{EventQuery, EventView, FoundEvent, LookupQuery, ResendResult},
        replay::{NewRecovery, NewReplay, RecoveryResult, ReplayResult},
    },
};
use axum::extract::State;
use utoipa_axum::routes;

pub fn build_routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_events))
        .routes(routes!(list_attempts))
        .routes(routes!(find_events))
        .routes(routes!(read_event))
        .routes(routes!(read_chain_of_custody))
        .routes(routes!(send_test_event))
        .routes(routes!(stop_event))
        .routes(routes!(resend_event))
        .routes(routes!(resend_after_attempt))
        .routes(routes!(replay_events))
        .routes(routes!(recover_after_outage))
}

/// List events
#[utoipa::path(
    get,
    path = "/api/v2/webhooks/{id}/events",
    params(Query<EventQuery>),
    responses((status = 200, body = [EventView])),
)]
async fn list_events(
    State(app): AppState,
    Path(endpoint): Path<EndpointId>,
    Query(query): Query<EventQuery>,
    principal: Authorized<ReadEndpoints>,
) -> Result<ApiResponse> {
    let page = app
        .services
        .events
        .list_events(&principal, endpoint, query)
        .await?;
    Ok(render_reserved(page))
}

/// List attempts
#[utoipa::path(
    get,
    path = "/api/v2/webhooks/{id}/deliveries",
    params(Query<AttemptQuery>),
    responses((status = 200, body = [AttemptView])),
)]
async fn list_attempts(
    State(app): AppState,
    Path(endpoint): Path<EndpointId>,
    Query(query): Query<AttemptQuery>,
    principal: Authorized<ReadEndpoints>,
) -> Result<ApiResponse> {
    let page = app
        .services
        .attempts
        .list_attempts(&principal, endpoint, query)
        .await?;
    Ok(render_ok(&page))
}

/// Find events
#[utoipa::path(
    get,
    path = "/api/v2/lookup",
    params(Query<LookupQuery>),
    responses((status = 200, body = [FoundEvent])),
)]
async fn find_events(
    State(app): AppState,
    Query(query): Query<LookupQuery>,
    principal: Authorized<ReadEndpoints>,
) -> Result<ApiResponse> {
    let page = app.services.events.find_events(&principal, query).await?;
    Ok(render_ok(&page))
}

/// Read an event
#[utoipa::path(
    get,
    path = "/api/v2/webhooks/events/{evtId}",
    responses((status = 200, body = EventView)),
)]
async fn read_event(
    State(app): AppState,
    Path(id): Path<EventId>,
    principal: Authorized<ReadEndpoints>,
) -> Result<ApiResponse> {
    let event = app.services.events.get_event(&principal, id).await?;
    Ok(render_reserved(event))
}

/// Read the chain of custody
#[utoipa::path(
    get,
    path = "/api/v2/webhooks/events/{evtId}/chain-of-custody",
    responses((status = 200, body = ChainOfCustody)),
)]
async fn read_chain_of_custody(
    State(app): AppState,
    Path(id): Path<EventId>,
    principal: Authorized<ManageEndpoints>,
) -> Result<ApiResponse> {
    let custody = app
        .services
        .custody
        .get_chain_of_custody(&principal, id)
        .await?;
    Ok(render_ok(&custody))
}

/// Send a test event
#[utoipa::path(
    post,
    path = "/api/v2/webhooks/{id}/test-events",
    responses((status = 202, body = EventView)),
)]
async fn send_test_event(
    State(app): AppState,
    _: EmptyBody,
    Path(endpoint): Path<EndpointId>,
    principal: Authorized<ManageEndpoints>,
    idempotent: Idempotent,
) -> Result<ApiResponse> {
    idempotent
        .run_and_render(render_accepted, |idempotency| {
            app.services
                .events
                .send_test_event(&principal, endpoint, idempotency)
        })
        .await
}

/// Stop an event
#[utoipa::path(
    post,
    path = "/api/v2/webhooks/events/{evtId}/stop",
    responses((status = 200, body = EventView)),
)]
async fn stop_event(
    State(app): AppState,
    _: EmptyBody,
    Path(id): Path<EventId>,
    principal: Authorized<ManageEndpoints>,
    idempotent: Idempotent,
) -> Result<ApiResponse> {
    idempotent
        .run_and_render(render_ok, |idempotency| {
            app.services.events.stop_event(&principal, id, idempotency)
        })
        .await
}

/// Resend an event
#[utoipa::path(
    post,
    path = "/api/v2/webhooks/events/{evtId}/retries",
    responses((status = 200, body = ResendResult)),
)]
async fn resend_event(
    State(app): AppState,
    _: EmptyBody,
    Path(id): Path<EventId>,
    principal: Authorized<ManageEndpoints>,
    idempotent: Idempotent,
) -> Result<ApiResponse> {
    idempotent
        .run_and_render(render_ok, |idempotency| {
            app.services
                .events
                .resend_event(&principal, id, None, idempotency)
        })
        .await
}

/// Resend after an attempt
#[utoipa::path(
    post,
    path = "/api/v2/webhooks/{id}/deliveries/{deliveryId}/retries",
    responses((status = 200, body = ResendResult)),
)]
async fn resend_after_attempt(
    State(app): AppState,
    _: EmptyBody,
    Path(endpoint): Path<EndpointId>,
    Path(attempt): Path<AttemptId, 1>,
    principal: Authorized<ManageEndpoints>,
    idempotent: Idempotent,
) -> Result<ApiResponse> {
    idempotent
        .run_and_render(render_ok, |idempotency| {
            app.services
                .events
                .resend_after_attempt(&principal, endpoint, attempt, idempotency)
        })
        .await
}

/// Replay events
#[utoipa::path(
    post,
    path = "/api/v2/webhooks/{id}/replays",
    request_body = NewReplay,
    responses((status = 202, body = ReplayResult)),
)]
async fn replay_events(
    State(app): AppState,
    Path(endpoint): Path<EndpointId>,
    principal: Authorized<ManageEndpoints>,
    idempotent: Idempotent,
    RawBody(body): RawBody,
) -> Result<ApiResponse> {
    // An unknown endpoint is reported before an invalid body.
    principal.get_endpoint(endpoint)?;
    let replay = json::parse_body(&body)?;
    idempotent
        .run_and_render(render_accepted, |idempotency| {
            app.services
                .replay
                .replay_events(&principal, endpoint, replay, idempotency)
        })
        .await
}

/// Recover after an outage
#[utoipa::path(
    post,
    path = "/api/v2/webhooks/{id}/recoveries",
    request_body = NewRecovery,
    responses((status = 202, body = RecoveryResult)),
)]
async fn recover_after_outage(
    State(app): AppState,
    Path(endpoint): Path<EndpointId>,
    principal: Authorized<ManageEndpoints>,
    idempotent: Idempotent,
    RawBody(body): RawBody,
) -> Result<ApiResponse> {
    principal.get_endpoint(endpoint)?;
    let recovery = json::parse_body(&body)?;
    idempotent
        .run_and_render(render_accepted, |idempotency| {
            app.services
                .replay
                .recover_events(&principal, endpoint, recovery, idempotency)
        })
        .await
}
