use super::ApiRouter;
use crate::{
    auth::{Administer, Authorized, ManageTenant, Principal},
    error::Result,
    http::{
        AppState,
        extract::{EmptyBody, Idempotent, Path, Query, Settings},
        response::{ApiResponse, render_created, render_ok},
    },
    model::{id::KeyId, key::Key},
    services::keys::{
        CreatedKey, KeyQuery, NewKey, NewPortalLink, PortalLink, PrincipalView, RotatedAdminKey,
    },
};
use axum::extract::State;
use http::StatusCode;
use utoipa_axum::routes;

pub fn build_routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(create_key, list_keys))
        .routes(routes!(revoke_key))
        .routes(routes!(rotate_admin_key))
        .routes(routes!(describe_key_in_use))
        .routes(routes!(create_portal_link))
}

/// Create a key
#[utoipa::path(
    post,
    path = "/api/v2/keys",
    request_body = NewKey,
    responses((status = 201, body = CreatedKey)),
)]
async fn create_key(
    State(app): AppState,
    principal: Authorized<ManageTenant>,
    idempotent: Idempotent,
    Settings(new_key): Settings<NewKey>,
) -> Result<ApiResponse> {
    idempotent
        .run_and_render(render_created, |idempotency| {
            app.services
                .keys
                .create_key(&principal, new_key, idempotency)
        })
        .await
}

/// List keys
#[utoipa::path(
    get,
    path = "/api/v2/keys",
    params(Query<KeyQuery>),
    responses((status = 200, body = [Key])),
)]
async fn list_keys(
    State(app): AppState,
    Query(query): Query<KeyQuery>,
    principal: Authorized<ManageTenant>,
) -> Result<ApiResponse> {
    let page = app.services.keys.list_keys(&principal, query).await?;
    Ok(render_ok(&page))
}

/// Revoke a key
#[utoipa::path(delete, path = "/api/v2/keys/{id}", responses((status = 204)))]
async fn revoke_key(
    State(app): AppState,
    Path(id): Path<KeyId>,
    principal: Authorized<ManageTenant>,
) -> Result<StatusCode> {
    app.services.keys.revoke_key(&principal, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Rotate the admin key
#[utoipa::path(
    post,
    path = "/api/v2/admin-key-rotations",
    responses((status = 201, body = RotatedAdminKey)),
)]
async fn rotate_admin_key(
    State(app): AppState,
    _: EmptyBody,
    principal: Authorized<Administer>,
    idempotent: Idempotent,
) -> Result<ApiResponse> {
    idempotent
        .run_and_render(render_created, |idempotency| {
            app.services.keys.rotate_admin_key(&principal, idempotency)
        })
        .await
}

/// Describe the key in use
#[utoipa::path(get, path = "/api/v2/me", responses((status = 200, body = PrincipalView)))]
async fn describe_key_in_use(principal: Principal) -> ApiResponse {
    render_ok(&PrincipalView::from(&principal))
}

/// Create a portal link
#[utoipa::path(
    post,
    path = "/api/v2/portal-links",
    request_body = NewPortalLink,
    responses((status = 201, body = PortalLink)),
)]
async fn create_portal_link(
    State(app): AppState,
    principal: Authorized<ManageTenant>,
    idempotent: Idempotent,
    Settings(link): Settings<NewPortalLink>,
) -> Result<ApiResponse> {
    idempotent
        .run_and_render(render_created, |idempotency| {
            app.services
                .keys
                .create_portal_link(&principal, link, idempotency)
        })
        .await
}
