use super::ApiRouter;
use crate::{
    auth::{Authorized, ManageTenant},
    error::Result,
    http::{
        AppState,
        extract::Query,
        response::{ApiResponse, render_ok},
    },
    services::audit::{AuditEventView, AuditQuery},
};
use axum::extract::State;
use utoipa_axum::routes;

pub fn build_routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(list_audit_events))
}

/// List audit events
#[utoipa::path(
    get,
    path = "/api/v2/audit-events",
    params(Query<AuditQuery>),
    responses((status = 200, body = [AuditEventView])),
)]
async fn list_audit_events(
    State(app): AppState,
    Query(query): Query<AuditQuery>,
    principal: Authorized<ManageTenant>,
) -> Result<ApiResponse> {
    let page = app
        .services
        .audit
        .list_audit_events(&principal, query)
        .await?;
    Ok(render_ok(&page))
}
