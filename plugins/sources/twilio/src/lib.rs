//! Twilio, which signs the URL that it called and the form's fields.

use postern_plugin::source::{Algorithm, Delivery, KeyFormat, Part, Reply, Request, Verdict};
use sha2::{Digest, Sha256};
use source_common::{
    Config, Encoding, Field, Form, Provider, SignatureScheme, VerificationError,
    VerificationResult, build_delivery, decode_western_charset, find_first_header,
    parse_field_bytes, require_header,
};
use std::collections::BTreeSet;

const SIGNATURE_HEADER: &str = "x-twilio-signature";
const IDEMPOTENCY_HEADER: &str = "i-twilio-idempotency-token";
const SCHEME: SignatureScheme = SignatureScheme {
    algorithm: Algorithm::Sha1,
    key_format: KeyFormat::Text,
    encoding: Encoding::Base64,
};

pub struct Twilio;

impl Provider for Twilio {
    fn receive_request(request: &Request, _: &Config) -> VerificationResult<Verdict> {
        let signature = require_header(request, SIGNATURE_HEADER)?;
        let payload = verify_request(request, signature)?;

        // Where Twilio expects TwiML, any other reply is an error.
        let reply = Some(Reply {
            status: 200,
            content_type: Some("text/xml".into()),
            body: "<Response/>".into(),
        });
        let id = find_first_header(request, &[IDEMPOTENCY_HEADER]);
        let delivery = build_delivery(
            Some("callback".into()),
            id,
            &[IDEMPOTENCY_HEADER],
            &[SIGNATURE_HEADER],
        );
        Ok(Verdict::Accept(Delivery {
            payload,
            reply,
            ..delivery
        }))
    }
}

/// Verifies `signature` and returns the value for `Delivery::payload`.
fn verify_request(request: &Request, signature: &str) -> VerificationResult<Option<String>> {
    let (_, encoded_query) = request.url.split_once('?').unwrap_or_default();
    let query = Form::from_bytes(encoded_query.as_bytes(), None, decode_query_text);
    if let Some(expected_digest) = query.get_value("bodySHA256") {
        let actual_digest = hex::encode(Sha256::digest(&request.body));
        if !expected_digest.eq_ignore_ascii_case(&actual_digest) {
            return Err(VerificationError(
                "the body does not match the URL's bodySHA256".into(),
            ));
        }
        verify_signature(request, signature, &[])?;
        return Ok(None);
    }
    if request.body.is_empty() {
        verify_signature(request, signature, &[])?;
        return Ok(query.to_json());
    }
    let Some(form) = Form::from_request(request, decode_western_charset) else {
        return Err(VerificationError(
            "the body is not a form and the URL has no bodySHA256, so nothing signs it".into(),
        ));
    };
    verify_form(request, signature, &form)?;
    Ok(form.to_json())
}

/// Unlike a body, a query cannot be stored opaquely, so undecodable `bytes` stay percent-encoded.
fn decode_query_text(charset_label: &str, bytes: &[u8]) -> Option<String> {
    let encode =
        || percent_encoding::percent_encode(bytes, percent_encoding::NON_ALPHANUMERIC).to_string();
    Some(decode_western_charset(charset_label, bytes).unwrap_or_else(encode))
}

/// Twilio's libraries sign the fields' text as UTF-8. For a form in another charset, or one that
/// cannot be decoded, the signature may cover the fields' raw bytes instead.
fn verify_form(request: &Request, signature: &str, form: &Form) -> VerificationResult<()> {
    let decoded_fields = form.fields.iter().map(|field| Field {
        name: field.name.as_bytes(),
        value: field.value.as_bytes(),
    });
    if form.is_lossless()
        && verify_signature(request, signature, &concatenate_fields(decoded_fields)).is_ok()
    {
        return Ok(());
    }
    let fields: Vec<_> = parse_field_bytes(&request.body).collect();
    let raw_fields = fields.iter().map(|field| Field {
        name: &*field.name,
        value: &*field.value,
    });
    verify_signature(request, signature, &concatenate_fields(raw_fields))
}

/// Concatenates the distinct name-value pairs in sorted order, with no separators.
fn concatenate_fields<'a>(fields: impl Iterator<Item = Field<&'a [u8]>>) -> Vec<u8> {
    let mut sorted = BTreeSet::new();
    sorted.extend(fields);
    sorted
        .into_iter()
        .flat_map(|field| [field.name, field.value])
        .flatten()
        .copied()
        .collect()
}

/// Twilio signs the URL either with or without its port, so both variants are tried.
fn verify_signature(request: &Request, signature: &str, fields: &[u8]) -> VerificationResult<()> {
    let urls = build_url_variants(&request.url);
    let verify_url = |url: &str| {
        let content = [Part::Bytes([url.as_bytes(), fields].concat())];
        SCHEME.verify_parts(SIGNATURE_HEADER, [signature], &content)
    };
    if verify_url(&urls.without_port).is_ok() {
        return Ok(());
    }
    verify_url(&urls.with_port).map_err(|VerificationError(reason)| {
        VerificationError(format!(
            "{reason}; Twilio signs the URL too, \
             so POSTERN_PUBLIC_URL must be the one that it calls"
        ))
    })
}

struct UrlVariants {
    without_port: String,
    with_port: String,
}

fn build_url_variants(url: &str) -> UrlVariants {
    let (scheme, rest) = url.split_once("://").unwrap_or(("https", url));
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let default_port = if scheme == "https" { "443" } else { "80" };
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => (host, port),
        _ => (authority, default_port),
    };
    UrlVariants {
        without_port: format!("{scheme}://{host}{path}"),
        with_port: format!("{scheme}://{host}:{port}{path}"),
    }
}

postern_plugin::export_source!(source_common::ProviderSource<Twilio>);
