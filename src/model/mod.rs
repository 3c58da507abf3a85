//! Ids, newtypes and entities, with the validation of what users send. Nothing here does I/O.
//!
//! The discriminants of the `#[repr(i64)]` enums are part of the stored format.

pub mod attempt;
pub mod audit;
pub mod bounded_list;
pub mod catalogue;
pub mod chain;
pub mod counters;
pub mod deduplication;
pub mod endpoint;
pub mod erasure;
pub mod etag;
pub mod event;
pub mod id;
pub mod json;
pub mod key;
pub mod message;
pub mod message_status;
pub mod outcome;
pub mod payload_ranges;
pub mod plugin;
pub mod plugin_config;
pub mod search;
pub mod secret;
pub mod source;
pub mod statistics;
pub mod subject;
pub mod tenant;
pub mod time;

use crate::error::{Result, check_field};
use std::fmt::Display;

/// Checks a name that is compared, indexed and put in headers.
pub fn check_label(field: impl Display, text: &str, max_bytes: usize) -> Result<()> {
    check_field(
        (1..=max_bytes).contains(&text.len()),
        &field,
        format_args!("must have 1 to {max_bytes} bytes"),
    )?;
    check_field(
        !text.contains(char::is_control),
        &field,
        "remove the control character (such as NUL or a line break)",
    )?;
    check_field(
        text.trim() == text,
        field,
        "remove the space at its start or end",
    )
}

pub fn check_length(field: impl Display, text: &str, max_bytes: usize) -> Result<()> {
    check_field(
        text.len() <= max_bytes,
        field,
        format_args!("must have at most {max_bytes} bytes"),
    )
}

/// Checks a rate that is optional. At a lower one a single wait would take longer than 11 days.
pub fn check_rate(field: &str, rate: Option<f64>) -> Result<()> {
    let is_valid = rate.is_none_or(|rate| (1e-6..=1e9).contains(&rate));
    check_field(
        is_valid,
        field,
        "must be from 0.000001 to 1000000000, or null for no limit",
    )
}

/// Checks a name that appears in URLs.
pub fn check_slug(field: &str, text: &str) -> Result<()> {
    let is_allowed =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte);
    let is_valid = (1..=64).contains(&text.len()) && text.bytes().all(is_allowed);
    check_field(
        is_valid,
        field,
        "use 1 to 64 lower-case letters, digits, `-` and `_`",
    )
}

/// Serde and OpenAPI for a type that is a string on the wire.
macro_rules! impl_string_format {
    ($name:ident, $format:expr) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }

        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                let string = utoipa::openapi::ObjectBuilder::new()
                    .schema_type(utoipa::openapi::Type::String);
                string
                    .format(Some(utoipa::openapi::SchemaFormat::Custom($format.into())))
                    .into()
            }
        }

        impl utoipa::ToSchema for $name {}
    };
}
use impl_string_format;
