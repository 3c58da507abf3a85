//! Parses the JSON that users send, with errors that name the field and never repeat a value.

mod patch;
mod unknown_field;

pub use patch::MergePatch;

use crate::error::{Error, ErrorCode, Result};
use postern_json::{Build, JsonError, MAX_DEPTH, unquote};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Map, Value, error::Category};
use std::{borrow::Cow, collections::HashSet};

/// The limit on a request with settings, and on a resource's settings after a patch.
pub const MAX_SETTINGS_BYTES: usize = 1 << 20;

/// UTF-8, or UTF-16 with a byte-order mark.
pub fn decode_text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then_some(text)
}

pub fn decode_body(body: &[u8]) -> Result<Cow<'_, str>> {
    decode_text(body).ok_or_else(|| build_syntax_error("it is not UTF-8; save it as UTF-8"))
}

fn build_syntax_error(reason: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorCode::MalformedJson,
        format!("the body is not valid JSON: {reason}"),
    )
}

pub fn parse_object<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    // Serde would also read a struct from an array of its fields.
    let is_object = text.trim_start().starts_with('{');
    if is_object && let Ok(value) = serde_json::from_str(text) {
        return Ok(value);
    }
    serde_json::from_str::<IgnoredAny>(text).map_err(build_syntax_error)?;
    // Tracking the path costs time, so it is done only for a body that has already failed.
    match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text)) {
        Err(error) if is_object => Err(build_validation_error(&error)),
        _ => Err(Error::invalid_field("body", "expected a JSON object")),
    }
}

pub fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    parse_object(&decode_body(body)?)
}

pub fn parse_optional_body<T: DeserializeOwned + Default>(body: &[u8]) -> Result<T> {
    let text = decode_body(body)?;
    if text.trim().is_empty() {
        Ok(T::default())
    } else {
        parse_object(&text)
    }
}

/// Like [`parse_body`], and rejects a repeated key, since one of its values would be dropped
/// silently.
pub fn parse_settings<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let text = decode_body(body)?;
    // A `RawValue` member of `T` is not checked for depth, number range or Unicode, and a later
    // patch must be able to parse it.
    parse_object::<Map<String, Value>>(&text)?;
    if let Ok(RepeatedKey(Some(key))) = postern_json::fold(&text) {
        return Err(Error::invalid_field(key, "is repeated: give it once"));
    }
    parse_object(&text)
}

pub fn from_value<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| build_validation_error(&error))
}

/// Rewords serde's message, which is all that `serde_json` keeps of a data error.
fn build_validation_error(error: &serde_path_to_error::Error<serde_json::Error>) -> Error {
    let message = error.inner().to_string();
    let message = message
        .rsplit_once(" at line ")
        .map_or(&*message, |(message, _)| message);
    let path = Some(error.path().to_string()).filter(|path| path != ".");
    if let Some((name, _)) = message
        .strip_prefix("missing field `")
        .and_then(|rest| rest.split_once('`'))
    {
        let field = path.map_or_else(|| name.to_owned(), |path| format!("{path}.{name}"));
        return Error::invalid_field(field, "is required");
    }
    let reason = match message.rsplit_once(", expected ") {
        // Serde quotes the unexpected value, which may be a secret.
        Some((_, expected)) if message.starts_with("invalid ") => {
            format!("expected {}", describe_type(expected))
        }
        _ if error.inner().classify() == Category::Data => message.into(),
        _ => format!("{message}: it must be well-formed Unicode, or a number in range"),
    };
    Error::invalid_field(path.as_deref().unwrap_or("body"), reason)
}

/// Translates serde's name of a type into JSON's terms.
fn describe_type(expected: &str) -> &str {
    match expected {
        "u16" | "u32" | "u64" | "usize" => "a whole number that is not negative or too large",
        "i64" => "a whole number",
        "f64" => "a number",
        "a sequence" => "an array",
        other if other == "a map" || other.starts_with("struct ") => "an object",
        other => other,
    }
}

/// `json` has been parsed already.
pub fn check_depth(field: &str, json: &str) -> Result<()> {
    // Counting brackets is far cheaper than scanning, and most payloads have too few to reach the
    // limit.
    if memchr::memchr2_iter(b'[', b'{', json.as_bytes())
        .nth(MAX_DEPTH - 1)
        .is_none()
    {
        return Ok(());
    }
    match postern_json::validate(json) {
        Ok(()) => Ok(()),
        Err(JsonError::TooDeep(_)) => Err(Error::invalid_field(
            field,
            format!("is nested more than {MAX_DEPTH} deep, the limit"),
        )),
        Err(error) => Err(build_syntax_error(error)),
    }
}

/// Patches accumulate, so their result needs the limit that each request has.
pub fn check_settings_size(settings: &impl Serialize) -> Result<()> {
    if to_text(settings).len() <= MAX_SETTINGS_BYTES {
        return Ok(());
    }
    let detail = "with this change the settings would be larger than the limit of 1 MiB";
    Err(Error::new(ErrorCode::BodyTooLarge, detail))
}

pub fn to_value(value: &impl Serialize) -> Value {
    serde_json::to_value(value).expect("our types have only string keys")
}

pub fn to_text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our types have only string keys")
}

/// The path of the first key that its object has twice.
struct RepeatedKey(Option<String>);

impl<'a> Build<'a> for RepeatedKey {
    fn scalar(_: &str) -> Self {
        Self(None)
    }

    fn array(items: Vec<Self>) -> Self {
        Self(items.into_iter().find_map(|item| item.0))
    }

    fn object(members: Vec<(&'a str, Self)>) -> Self {
        let mut seen_keys = HashSet::new();
        for (key, member) in members {
            let Some(key) = unquote(key) else { continue };
            if let Some(inner_path) = member.0 {
                return Self(Some(format!("{key}.{inner_path}")));
            }
            if let Some(repeated) = seen_keys.replace(key) {
                return Self(Some(repeated.into_owned()));
            }
        }
        Self(None)
    }
}
