//! The HTTP interface, and the only code that knows the API's status codes and problem documents. A
//! handler extracts typed values, calls one service method, and renders its result.

mod body;
mod connections;
mod console;
mod error;
mod execution;
mod extract;
mod inbound;
pub mod listener;
mod node;
mod openapi;
mod pipeline;
mod read_limit;
mod response;
mod v2;

pub use body::BodyReader;
pub use execution::RequestThreads;

use crate::{
    auth::Authenticator,
    error::{Error, ErrorCode},
    ingest::{IngestService, SourceReceiver},
    services::{
        attempts::AttemptService, audit::AuditService, catalogue::CatalogueService,
        chains::ChainService, custody::CustodyService, endpoints::EndpointService,
        erasures::ErasureService, events::EventService, keys::KeyService, messages::MessageService,
        node_status::NodeStatusService, overview::OverviewService, plugins::PluginService,
        receipts::ReceiptService, replay::ReplayService, response_budget::ResponseBudget,
        sessions::SessionService, sources::SourceService, tenants::TenantService,
    },
    write::StoredResults,
};
use axum::{Router, extract::State, middleware, routing::get};
use bytes::Bytes;
use http::StatusCode;
use response::ApiResponse;
use std::sync::{Arc, LazyLock};

/// What the handlers call.
pub struct Services {
    pub attempts: AttemptService,
    pub audit: AuditService,
    pub catalogue: CatalogueService,
    pub chains: ChainService,
    pub custody: CustodyService,
    pub endpoints: EndpointService,
    pub erasures: ErasureService,
    pub events: EventService,
    pub ingest: Arc<IngestService>,
    pub keys: KeyService,
    pub messages: MessageService,
    pub node_status: NodeStatusService,
    pub overview: OverviewService,
    pub plugins: PluginService,
    pub receipts: ReceiptService,
    pub replay: ReplayService,
    pub sessions: SessionService,
    pub source_receiver: SourceReceiver,
    pub sources: SourceService,
    pub tenants: TenantService,
}

pub struct App {
    pub services: Services,
    pub authenticator: Arc<Authenticator>,
    pub stored_results: StoredResults,
    pub response_budget: Arc<ResponseBudget>,
    pub bodies: BodyReader,
    pub threads: RequestThreads,
    pub is_public_url_https: bool,
}

type AppState = State<Arc<App>>;

pub fn build_router(app: App) -> Router {
    let app = Arc::new(app);
    let (api_router, api) = v2::build_router(&app).split_for_parts();
    let document = Arc::new(LazyLock::new(move || {
        Bytes::from(openapi::build_document(&api).to_string())
    }));
    let receive_webhook = get(inbound::receive_webhook).post(inbound::receive_webhook);
    api_router
        .merge(console::build_router())
        .route("/in/{id}", receive_webhook.clone())
        .route("/in/{id}/", receive_webhook)
        .route("/healthz", get(node::get_health))
        .route("/readyz", get(node::get_readiness))
        .route("/metrics", get(node::get_metrics))
        .route("/.well-known/jwks.json", get(node::get_key_set))
        .route(
            "/openapi.json",
            get(async move || ApiResponse::from_json_text(StatusCode::OK, Bytes::clone(&document))),
        )
        .fallback(async || {
            Error::new(
                ErrorCode::NotFound,
                "there is no such route: /openapi.json lists them",
            )
        })
        .method_not_allowed_fallback(async || {
            Error::new(
                ErrorCode::MethodNotAllowed,
                "this route does not take that method: see the Allow header",
            )
        })
        .layer(middleware::from_fn(error::render_errors))
        .with_state(app)
}
