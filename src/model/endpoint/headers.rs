//! The headers that a user or a plugin may add to a delivery.

use super::EndpointSettings;
use crate::error::{Error, Result, check_field};
use http::{HeaderMap, HeaderName, HeaderValue};

/// Replaces a write-only value in responses.
pub const REDACTED: &str = "[redacted]";
const MAX_HEADERS: usize = 64;
const MAX_VALUE_BYTES: usize = 8192;

/// Hop-by-hop headers, and those that frame the request.
const TRANSPORT_HEADERS: [&str; 12] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// The reason never quotes the value.
pub fn check_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let name = HeaderName::try_from(name)
        .map_err(|_| "a header's name has only letters, digits and `-`, with no spaces")?;
    if name.as_str().starts_with("webhook-") || TRANSPORT_HEADERS.contains(&name.as_str()) {
        return Err("`webhook-*` and hop-by-hop headers are the gateway's own; use another name");
    }
    let value = HeaderValue::try_from(value.trim_matches(' '))
        .ok()
        .filter(|value| value.len() <= MAX_VALUE_BYTES);
    let mut value = value.ok_or(
        "a header's value has at most 8192 bytes and no line break or other control character",
    )?;
    value.set_sensitive(true);
    Ok((name, value))
}

pub fn parse_headers(settings: &EndpointSettings) -> Result<HeaderMap> {
    check_field(
        settings.headers.len() <= MAX_HEADERS,
        "headers",
        format_args!("at most {MAX_HEADERS} are allowed"),
    )?;
    let mut headers = HeaderMap::new();
    for (name, value) in &settings.headers {
        let field = format!("headers.{name}");
        let value = value.expose_secret();
        check_field(
            value != REDACTED,
            &field,
            "this is the placeholder that reads show: leave the header out to keep its value",
        )?;
        let (name, value) =
            check_header(name, value).map_err(|reason| Error::invalid_field(&field, reason))?;
        check_field(
            name != "authorization" || settings.get_oauth2().is_none(),
            &field,
            "`auth.oauth2` sets this header; remove one",
        )?;
        let replaced = headers.insert(name, value);
        check_field(
            replaced.is_none(),
            field,
            "is repeated in another letter case: give it once",
        )?;
    }
    Ok(headers)
}
