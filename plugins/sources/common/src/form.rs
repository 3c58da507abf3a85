//! `application/x-www-form-urlencoded` parsing and conversion to JSON.

use crate::CharsetDecoder;
use postern_plugin::{json, source::Request};
use std::{borrow::Cow, collections::BTreeMap};

/// A body with more fields is not parsed as a form. Some providers' forms are parsed before
/// verification, and a 2-byte field takes 24 bytes of memory.
const MAX_FIELDS: usize = 100_000;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Field<T> {
    pub name: T,
    pub value: T,
}

/// The decoded fields of a form, in order.
pub struct Form<'a> {
    pub fields: Vec<Field<Cow<'a, str>>>,
    is_lossless: bool,
}

impl<'a> Form<'a> {
    /// Returns `None` unless the body is a form.
    pub fn from_request(request: &'a Request, decoder: CharsetDecoder) -> Option<Self> {
        let mut content_type = request.header("content-type")?.split(';').map(str::trim);
        let is_form_type = content_type
            .next()?
            .eq_ignore_ascii_case("application/x-www-form-urlencoded");
        if !is_form_type {
            return None;
        }
        let has_too_many_fields = split_fields(&request.body).nth(MAX_FIELDS).is_some();
        if has_too_many_fields || !has_form_syntax(&request.body) {
            return None;
        }
        let charset = content_type.find_map(|parameter| {
            let (name, value) = parameter.split_once('=')?;
            name.trim()
                .eq_ignore_ascii_case("charset")
                .then(|| value.trim().trim_matches('"'))
        });
        Some(Self::from_bytes(&request.body, charset, decoder))
    }

    /// Without `charset_label`, decodes as UTF-8 if that is lossless, and otherwise with the
    /// charset in the form's `_charset_` field, which browsers set, or its `charset` field.
    pub fn from_bytes(
        encoded: &'a [u8],
        charset_label: Option<&str>,
        decoder: CharsetDecoder,
    ) -> Self {
        let form = Self::decode_fields(encoded, charset_label.unwrap_or("utf-8"), decoder);
        if form.is_lossless || charset_label.is_some() {
            return form;
        }
        match form
            .get_value("_charset_")
            .or_else(|| form.get_value("charset"))
        {
            Some(label) => Self::decode_fields(encoded, label.trim(), decoder),
            None => form,
        }
    }

    fn decode_fields(encoded: &'a [u8], charset_label: &str, decoder: CharsetDecoder) -> Self {
        let mut is_lossless = true;
        let mut decode_text = |bytes: Cow<'a, [u8]>| match bytes {
            Cow::Borrowed(bytes) if is_plain_ascii(bytes) => String::from_utf8_lossy(bytes),
            _ if is_plain_ascii(&bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
            _ => {
                let text = decoder(charset_label, &bytes);
                is_lossless &= text.is_some();
                text.unwrap_or_else(|| char::REPLACEMENT_CHARACTER.into())
                    .into()
            }
        };
        let mut fields = Vec::new();
        for field in parse_field_bytes(encoded) {
            let name = decode_text(field.name);
            let value = decode_text(field.value);
            fields.push(Field { name, value });
        }
        Self {
            fields,
            is_lossless,
        }
    }

    /// False if `fields` has U+FFFD substituted for a name or value that could not be decoded.
    pub fn is_lossless(&self) -> bool {
        self.is_lossless
    }

    /// Returns the value of the first field named `name`.
    pub fn get_value(&self, name: &str) -> Option<&str> {
        self.fields
            .iter()
            .find(|field| field.name == name)
            .map(|field| &*field.value)
    }

    /// An object of strings, with an array for a duplicate name. `None` if decoding was lossy.
    pub fn to_json(&self) -> Option<String> {
        self.is_lossless
            .then(|| format!("{{{}}}", format_members(self.fields.iter())))
    }

    /// The JSON in the `payload` field, or else the whole form as JSON.
    ///
    /// Returns `None` if the JSON would hide part of the form from field paths, because a `raw`
    /// endpoint receives the original bytes when no path matches. `None` keeps the body opaque, so
    /// it is not delivered to any endpoint with a withheld field.
    pub fn to_payload(&self) -> Option<String> {
        let (payload_fields, other_fields): (Vec<_>, Vec<_>) = self
            .fields
            .iter()
            .partition(|field| field.name == "payload");
        let payload = match payload_fields[..] {
            [] => return self.to_json(),
            [field] if self.is_lossless && json::validate(&field.value).is_ok() => &*field.value,
            _ => return None,
        };
        if other_fields.is_empty() {
            return Some(payload.into());
        }
        // The other fields go first, so that the object's own members take precedence in parsers
        // that keep the last duplicate key.
        let rest = payload.trim_start().strip_prefix('{')?;
        let separator = if rest.trim_start().starts_with('}') {
            ""
        } else {
            ","
        };
        Some(format!(
            "{{{}{separator}{rest}",
            format_members(other_fields.into_iter())
        ))
    }
}

/// Each field's bytes, percent-decoded but not yet charset-decoded.
pub fn parse_field_bytes(encoded: &[u8]) -> impl Iterator<Item = Field<Cow<'_, [u8]>>> {
    split_fields(encoded).map(|field| Field {
        name: percent_decode(field.name),
        value: percent_decode(field.value),
    })
}

fn split_fields(encoded: &[u8]) -> impl Iterator<Item = Field<&[u8]>> {
    encoded
        .split(|byte| *byte == b'&')
        .filter(|pair| !pair.is_empty())
        .map(|pair| {
            let mut parts = pair.splitn(2, |byte| *byte == b'=');
            let name = parts.next().unwrap_or_default();
            let value = parts.next().unwrap_or_default();
            Field { name, value }
        })
}

fn percent_decode(encoded: &[u8]) -> Cow<'_, [u8]> {
    if !encoded.contains(&b'+') {
        return percent_encoding::percent_decode(encoded).into();
    }
    let with_spaces: Vec<_> = encoded
        .iter()
        .map(|byte| if *byte == b'+' { b' ' } else { *byte })
        .collect();
    percent_encoding::percent_decode(&with_spaces).collect()
}

/// Whether `bytes` decode identically in every charset. NUL suggests UTF-16, and ESC switches
/// ISO-2022-JP's mode.
fn is_plain_ascii(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| !matches!(byte, 0 | 0x1b | 0x80..))
}

/// The content type is not signed, and `curl -d` declares a form for any body. JSON, XML or text
/// parsed as a form would become a key, whose contents no field path can match.
fn has_form_syntax(body: &[u8]) -> bool {
    let body = body.trim_ascii();
    let starts_like_json = matches!(body, [b'[' | 0xef, ..]);
    let is_markup = |byte: &u8| byte.is_ascii_control() || b"{}<>\"".contains(byte);
    let has_markup_in_name = split_fields(body).any(|field| field.name.iter().any(is_markup));
    body.is_empty() || (body.contains(&b'=') && !starts_like_json && !has_markup_in_name)
}

/// Formats `fields` as the members of a JSON object, without braces, in order of first occurrence.
fn format_members<'f>(fields: impl Iterator<Item = &'f Field<Cow<'f, str>>> + Clone) -> String {
    let mut values_by_name = BTreeMap::<&str, Vec<String>>::new();
    for field in fields.clone() {
        values_by_name
            .entry(&field.name)
            .or_default()
            .push(json::quote(&field.value));
    }
    let mut members = Vec::new();
    for field in fields {
        let Some(field_values) = values_by_name.remove(&*field.name) else {
            continue;
        };
        let name = json::quote(&field.name);
        members.push(match field_values.as_slice() {
            [value] => format!("{name}:{value}"),
            _ => format!("{name}:[{}]", field_values.join(",")),
        });
    }
    members.join(",")
}
