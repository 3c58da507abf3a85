//! The cookie that holds a session's token.

use crate::{
    auth::build_unauthorized_error,
    error::{Error, Result},
    http::{App, AppState, pipeline::get_bearer_key},
    services::sessions::SESSION_LIFETIME,
};
use axum::{
    extract::State,
    response::{AppendHeaders, IntoResponse, Response},
};
use cookie::{Cookie, SameSite};
use http::{HeaderMap, StatusCode, header};
use std::time::Duration;

/// Not `/`, which would also send the cookie to the sources' plugins and to other applications on
/// this host.
const COOKIE_PATHS: [&str; 2] = ["/api/v2", "/console/session"];

/// The header that selects the cookie is also the defence against CSRF: another origin can send it
/// only after a preflight, which is never granted. With two cookies an operator can open a portal
/// and stay signed in.
fn get_cookie_name(headers: &HeaderMap) -> Result<&'static str> {
    match headers.get("postern-session").map(|value| value.as_bytes()) {
        Some(b"console") => Ok("postern_console"),
        Some(b"portal") => Ok("postern_portal"),
        _ => Err(Error::new_forbidden(
            "send the header `Postern-Session` with `console` or `portal`",
        )),
    }
}

pub fn get_session_token(headers: &HeaderMap) -> Option<String> {
    let name = get_cookie_name(headers).ok()?;
    // Lossy, since another application on this host may have set a cookie that is not UTF-8.
    let lines = headers
        .get_all(header::COOKIE)
        .iter()
        .map(|line| String::from_utf8_lossy(line.as_bytes()));
    let cookie = lines
        .flat_map(Cookie::split_parse)
        .flatten()
        .find(|cookie| cookie.name() == name)?;
    Some(cookie.value().into())
}

fn set_cookie(app: &App, headers: &HeaderMap, token: &str, lifetime: Duration) -> Result<Response> {
    let has_https_origin = headers
        .get(header::ORIGIN)
        .is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = Cookie::build((get_cookie_name(headers)?, token))
        .max_age(lifetime.try_into().map_err(Error::new_internal)?)
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(app.is_public_url_https || has_https_origin);
    let cookies =
        COOKIE_PATHS.map(|path| (header::SET_COOKIE, cookie.clone().path(path).to_string()));
    Ok((StatusCode::NO_CONTENT, AppendHeaders(cookies)).into_response())
}

pub async fn create_session(State(app): AppState, headers: HeaderMap) -> Result<Response> {
    let key = get_bearer_key(&headers).ok_or_else(build_unauthorized_error)?;
    let sessions = &app.services.sessions;
    let key = sessions.authenticate_key(key).await?;
    get_cookie_name(&headers)?;
    let token = sessions
        .create_session(key, get_session_token(&headers).as_deref())
        .await?;
    set_cookie(&app, &headers, &token, SESSION_LIFETIME)
}

pub async fn delete_session(State(app): AppState, headers: HeaderMap) -> Result<Response> {
    if let Some(token) = get_session_token(&headers) {
        app.services.sessions.delete_session(&token).await?;
    }
    set_cookie(&app, &headers, "", Duration::ZERO)
}
