//! The routes under `/api/v2`. A handler's name is its `operationId`, and its doc comment is its
//! summary.

mod audit;
mod catalogue;
mod chains;
mod endpoints;
mod erasures;
mod events;
mod keys;
mod messages;
mod plugins;
mod receipts;
mod sources;
mod tenants;

pub use messages::get_publish_status;

use super::{
    App,
    pipeline::{RouteKind, handle_api_request},
};
use axum::middleware;
use std::sync::Arc;
use utoipa_axum::router::OpenApiRouter;

pub const PATH_PREFIX: &str = "/api/v2";

type ApiRouter = OpenApiRouter<Arc<App>>;

pub fn build_router(app: &Arc<App>) -> ApiRouter {
    let management_routes = audit::build_routes()
        .merge(catalogue::build_routes())
        .merge(chains::build_routes())
        .merge(endpoints::build_routes())
        .merge(erasures::build_routes())
        .merge(events::build_routes())
        .merge(keys::build_routes())
        .merge(messages::build_routes())
        .merge(plugins::build_routes())
        .merge(receipts::build_routes())
        .merge(sources::build_routes())
        .merge(tenants::build_routes());
    let groups = [
        (RouteKind::Management, management_routes),
        (
            RouteKind::LargeManagement,
            catalogue::build_large_body_routes().merge(chains::build_large_body_routes()),
        ),
        (RouteKind::PluginUpload, plugins::build_upload_routes()),
        (RouteKind::Publish, messages::build_publish_routes()),
        (RouteKind::Receipt, receipts::build_submission_routes()),
    ];
    let mut router = ApiRouter::new();
    for (kind, routes) in groups {
        router = router.merge(routes.route_layer(middleware::from_fn_with_state(
            (app.clone(), kind),
            handle_api_request,
        )));
    }
    router
}
