//! Reads values from a verified request body.

use crate::{CharsetDecoder, Form};
use postern_plugin::{json, source::Request};

/// Returns the string or number at `path`, a list of exact keys, in a JSON `body`.
pub fn get_json_text(body: &[u8], path: &[&str]) -> Option<String> {
    let mut token = std::str::from_utf8(body)
        .ok()?
        .trim_start_matches('\u{feff}');
    for key in path {
        token = json::member(token, key)?;
    }
    if let Some(text) = json::unquote(token) {
        return Some(text.into_owned());
    }
    let is_number = token.starts_with(|first: char| first.is_ascii_digit() || first == '-');
    is_number.then(|| token.to_owned())
}

/// A body that may be JSON or a form.
pub struct ParsedBody<'a> {
    bytes: &'a [u8],
    form: Option<Form<'a>>,
    /// The value for `Delivery::payload`: `None` unless the body is a form that converts to JSON.
    pub payload: Option<String>,
}

impl<'a> ParsedBody<'a> {
    pub fn from_request(request: &'a Request, decoder: CharsetDecoder) -> Self {
        let form = Form::from_request(request, decoder);
        let payload = form.as_ref().and_then(Form::to_payload);
        Self {
            bytes: &request.body,
            form,
            payload,
        }
    }

    /// Returns the string or number at `path`. In a form, `["data", "id"]` also matches `data[id]`.
    pub fn get_text(&self, path: &[&str]) -> Option<String> {
        let Some(form) = &self.form else {
            return get_json_text(self.bytes, path);
        };
        // A form with no payload may still have a readable id and type.
        let json = self
            .payload
            .as_deref()
            .or_else(|| form.get_value("payload"))
            .unwrap_or_default();
        let text = match get_json_text(json.as_bytes(), path) {
            Some(text) => text,
            None => form.get_value(&format_field_name(path))?.to_owned(),
        };
        // Distinct undecodable ids would all become U+FFFD and be treated as duplicates.
        if !form.is_lossless() && text.contains(char::REPLACEMENT_CHARACTER) {
            return None;
        }
        Some(text)
    }
}

fn format_field_name(path: &[&str]) -> String {
    let mut keys = path.iter();
    let first_key = keys.next().copied().unwrap_or_default();
    keys.fold(first_key.to_owned(), |name, key| format!("{name}[{key}]"))
}
