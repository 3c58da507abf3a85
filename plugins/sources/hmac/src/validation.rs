//! Rejects settings that parse but can never work. Only `check-config` calls this: a stored source
//! with an unusable `type`, for example, must continue to accept requests.

use crate::settings::{Settings, ValueLocation};
use postern_plugin::{Result, source::Reply};
use source_common::Config;

/// The host's limit on a header's value.
const MAX_HEADER_VALUE_BYTES: usize = 8192;

pub fn validate_settings(settings: &Settings, config: &Config) -> Result<()> {
    validate_header_name("header", &settings.signature_header)?;
    if !is_header_text(&settings.separator) {
        return Err(
            "`separator` must be printable ASCII, since it is part of a header's value".into(),
        );
    }
    validate_entry_prefix("prefix", &settings.signature_prefix, &settings.separator)?;
    let locations = [
        ("id", &settings.id),
        ("type", &settings.event_type),
        ("timestamp", &settings.timestamp),
    ];
    for (name, location) in locations {
        match location {
            Some(ValueLocation::Header(header)) => validate_header_name(name, header)?,
            Some(ValueLocation::Body(path)) => validate_body_path(name, path)?,
            Some(ValueLocation::Entry(prefix)) => {
                validate_entry_prefix(name, prefix, &settings.separator)?
            }
            None => {}
        }
    }
    let timestamp_header = ValueLocation::get_header_name(&settings.timestamp);
    if timestamp_header
        .is_some_and(|header| header.eq_ignore_ascii_case(&settings.signature_header))
    {
        return Err(
            "`timestamp` names the signature's header: use entry:PREFIX for one of its entries"
                .into(),
        );
    }
    if settings.timestamp.is_none() && config.get_integer("toleranceSeconds")?.is_some() {
        return Err(
            "`toleranceSeconds` has no effect without `timestamp`: set `timestamp`, or remove it"
                .into(),
        );
    }
    match &settings.reply {
        Some(reply) => validate_reply(reply),
        None if config.get_string("replyContentType")?.is_some() => {
            Err("`replyContentType` has no effect without `replyBody` or `replyStatus`".into())
        }
        None => Ok(()),
    }
}

/// A `token` of RFC 9110.
fn is_token(text: &str) -> bool {
    !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

fn is_header_text(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'\t' | b' '..=b'~'))
}

fn validate_header_name(setting: &str, header: &str) -> Result<()> {
    if !is_token(header) {
        let message =
            format!("`{setting}` must name an HTTP header, such as X-Name, with no space or colon");
        return Err(message.into());
    }
    Ok(())
}

fn validate_body_path(setting: &str, path: &str) -> Result<()> {
    if path.starts_with("$.") || path.split('.').any(str::is_empty) {
        return Err(
            format!("`{setting}` must have dotted keys after `body:`, as in body:data.id").into(),
        );
    }
    Ok(())
}

/// The header is split at `separator` and each entry is trimmed before its prefix is compared.
fn validate_entry_prefix(setting: &str, prefix: &str, separator: &str) -> Result<()> {
    if !is_header_text(prefix) || prefix.trim_start() != prefix {
        return Err(format!("`{setting}` must be printable ASCII with no leading space").into());
    }
    if prefix.contains(separator) {
        let message = format!(
            "`{setting}` contains the separator {separator:?}, so no entry can start with it: \
             set `separator` to text that is only between entries"
        );
        return Err(message.into());
    }
    Ok(())
}

fn validate_reply(reply: &Reply) -> Result<()> {
    if matches!(reply.status, 204 | 205) && !reply.body.is_empty() {
        return Err(format!(
            "`replyBody` cannot be sent with `replyStatus` {}: use 200",
            reply.status
        )
        .into());
    }
    if reply
        .content_type
        .as_deref()
        .is_some_and(|content_type| !is_media_type(content_type))
    {
        return Err("`replyContentType` must be a media type, such as text/plain".into());
    }
    Ok(())
}

fn is_media_type(text: &str) -> bool {
    let essence = text.split(';').next().unwrap_or_default().trim();
    let has_type_and_subtype = essence
        .split_once('/')
        .is_some_and(|(kind, subtype)| is_token(kind) && is_token(subtype));
    has_type_and_subtype && is_header_text(text) && text.len() <= MAX_HEADER_VALUE_BYTES
}
