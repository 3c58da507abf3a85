//! The input is a line with the content type's parameters, such as `; charset=latin1`, and then
//! a body.

#![no_main]

use postern_plugin::{Header, json, source::Request};
use serde_json::Value;
use source_common::{
    CharsetDecoder, Form, ParsedBody, decode_any_charset, decode_western_charset, parse_field_bytes,
};

/// The form's JSON has every field, and nothing else.
fn check_json(form: &Form) {
    let Some(text) = form.to_json() else {
        assert!(!form.is_lossless() && form.to_payload().is_none());
        return;
    };
    let object: serde_json::Map<_, _> = serde_json::from_str(&text).unwrap();
    assert!(
        form.fields
            .iter()
            .all(|field| object.contains_key(&*field.name))
    );
    for (name, value) in object {
        let form_values = Vec::from_iter(
            form.fields
                .iter()
                .filter(|field| field.name == name)
                .map(|field| &*field.value),
        );
        let expected = match form_values[..] {
            [only_value] => Value::from(only_value),
            _ => Value::from(form_values),
        };
        assert_eq!(value, expected);
    }
}

/// A payload is valid JSON in which a field path can match every field other than `payload`.
fn check_payload(form: &Form) {
    let Some(payload) = form.to_payload() else {
        return;
    };
    json::validate(&payload).unwrap();
    let members = json::members(&payload).unwrap_or_default();
    for field in form.fields.iter().filter(|field| field.name != "payload") {
        assert!(members.iter().any(|(key, _)| *key == field.name));
    }
}

/// UTF-8 agrees with the `url` project's parser, and is lossless exactly when every field is valid.
fn check_utf_8(body: &[u8], decoder: CharsetDecoder) {
    let form = Form::from_bytes(body, Some("UTF-8"), decoder);
    let is_valid = |bytes: &[u8]| std::str::from_utf8(bytes).is_ok();
    assert_eq!(
        form.is_lossless(),
        parse_field_bytes(body).all(|field| is_valid(&field.name) && is_valid(&field.value))
    );
    if form.is_lossless() {
        assert!(
            form.fields
                .into_iter()
                .map(|field| (field.name, field.value))
                .eq(form_urlencoded::parse(body))
        );
    }
}

/// The two decoders use different libraries, and windows-1252 has no undecodable byte.
fn check_windows_1252(body: &[u8]) {
    let western_json =
        Form::from_bytes(body, Some("windows-1252"), decode_western_charset).to_json();
    assert!(western_json.is_some());
    assert_eq!(
        western_json,
        Form::from_bytes(body, Some("windows-1252"), decode_any_charset).to_json()
    );
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [parameters, body] = Vec::from_iter(input.splitn(2, |byte| *byte == b'\n'))[..] else {
        return;
    };
    let value = format!(
        "application/x-www-form-urlencoded{}",
        String::from_utf8_lossy(parameters)
    );
    let request = Request {
        method: "POST".into(),
        url: String::new(),
        headers: vec![Header {
            name: "content-type".into(),
            value,
        }],
        body: body.into(),
        now: 0,
        config: "{}".into(),
    };
    check_windows_1252(body);
    for decoder in [decode_western_charset, decode_any_charset] {
        check_utf_8(body, decoder);
        ParsedBody::from_request(&request, decoder).get_text(&["data", "id"]);
        if let Some(form) = Form::from_request(&request, decoder) {
            assert!(
                serde_json::from_slice::<Value>(body).is_err(),
                "JSON must not be parsed as a form"
            );
            check_json(&form);
            check_payload(&form);
        }
    }
});
