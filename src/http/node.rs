//! The routes about the node itself.

use super::{
    AppState,
    pipeline::authenticate_request,
    response::{ApiResponse, render_ok},
};
use crate::{
    auth::{Authorized, Consistency},
    error::Result,
};
use axum::{extract::State, response::IntoResponse};
use http::HeaderMap;
use serde_json::json;

pub async fn get_health() -> ApiResponse {
    render_ok(&json!({"status": "ok"}))
}

pub async fn get_readiness(State(app): AppState) -> Result<ApiResponse> {
    app.services.node_status.check_readiness().await?;
    Ok(render_ok(&json!({"status": "ready"})))
}

pub async fn get_key_set(State(app): AppState) -> ApiResponse {
    render_ok(&app.services.custody.get_key_set())
}

pub async fn get_metrics(State(app): AppState, headers: HeaderMap) -> Result<impl IntoResponse> {
    // From the cache, so that it works while the store is down.
    let principal = authenticate_request(&app, &headers, Consistency::Cached)
        .await?
        .principal;
    let metrics = app
        .services
        .node_status
        .render_metrics(&Authorized::new(principal)?)
        .await;
    Ok(([("content-type", "text/plain; version=0.0.4")], metrics))
}
