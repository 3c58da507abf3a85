//! The console and the portal: one set of static pages that call the API with a session.

mod session;

pub use session::get_session_token;

use super::App;
use axum::{
    Router,
    response::Redirect,
    routing::{MethodRouter, get, post},
};
use include_dir::{Dir, include_dir};
use std::sync::Arc;

/// Only this server's own files run, and no string can become markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors \
    'none'; require-trusted-types-for 'script'";
const INDEX_PAGE: &[u8] = include_bytes!("assets/index.html");
static ASSETS: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/http/console/assets");

pub fn build_router() -> Router<Arc<App>> {
    let router = Router::new()
        .route(
            "/console",
            serve_file("text/html; charset=utf-8", INDEX_PAGE),
        )
        .route(
            "/portal",
            serve_file("text/html; charset=utf-8", INDEX_PAGE),
        )
        .route("/console/", get(async || Redirect::permanent("/console")))
        .route(
            "/console/session",
            post(session::create_session).delete(session::delete_session),
        );
    add_asset_routes(router, &ASSETS)
}

fn add_asset_routes(mut router: Router<Arc<App>>, directory: &'static Dir) -> Router<Arc<App>> {
    for file in directory.files() {
        let content_type = match file
            .path()
            .extension()
            .and_then(|extension| extension.to_str())
        {
            Some("css") => "text/css; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("svg") => "image/svg+xml; charset=utf-8",
            _ => continue,
        };
        router = router.route(
            &format!("/console/{}", file.path().display()),
            serve_file(content_type, file.contents()),
        );
    }
    directory.dirs().fold(router, add_asset_routes)
}

fn serve_file(content_type: &'static str, contents: &'static [u8]) -> MethodRouter<Arc<App>> {
    let headers = [
        ("content-type", content_type),
        ("content-security-policy", CONTENT_SECURITY_POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-cache"),
    ];
    get(async move || (headers, contents))
}
