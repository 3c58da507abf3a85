//! Verification of signatures in request headers.

use crate::{
    Config, VerificationError, VerificationResult, check_unix_timestamp, get_tolerance_seconds,
    require_header,
};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use postern_plugin::source::{Algorithm, KeyFormat, Part, Request, verify_ed25519, verify_hmac};

#[derive(Clone, Copy)]
pub enum Encoding {
    Hex,
    Base64,
}

impl Encoding {
    fn decode_signature(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Hex => hex::decode(text).ok(),
            Self::Base64 => STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok(),
        }
    }

    /// Decodes `signatures`, taken from the header `header_name`, and fails unless `is_any_valid`.
    fn check_signatures<'a>(
        self,
        header_name: &str,
        signatures: impl IntoIterator<Item = &'a str>,
        is_any_valid: impl FnOnce(&[Vec<u8>]) -> bool,
    ) -> VerificationResult<()> {
        let signatures: Vec<_> = signatures
            .into_iter()
            .filter_map(|text| self.decode_signature(text))
            .collect();
        if signatures.is_empty() {
            return Err(VerificationError(format!(
                "the {header_name} header holds no signature in the expected form"
            )));
        }
        if !is_any_valid(&signatures) {
            return Err(VerificationError(format!(
                "the signature in {header_name} matches none of this source's secrets"
            )));
        }
        Ok(())
    }
}

/// The syntax of a header that lists a timestamp and signatures, such as `t=1,v1=ab`.
pub struct SignatureListFormat {
    pub entry_separator: &'static str,
    pub timestamp_prefix: &'static str,
    pub signature_prefix: &'static str,
    /// The text between the timestamp and the body in the signed content.
    pub content_separator: &'static str,
}

#[derive(Clone, Copy)]
pub struct SignatureScheme {
    pub algorithm: Algorithm,
    pub key_format: KeyFormat,
    pub encoding: Encoding,
}

impl SignatureScheme {
    /// The scheme that most providers use.
    pub const HEX_SHA256: Self = Self {
        algorithm: Algorithm::Sha256,
        key_format: KeyFormat::Text,
        encoding: Encoding::Hex,
    };

    /// Verifies `signatures` over `content_prefix` followed by the body.
    pub fn verify_body<'a>(
        self,
        header_name: &str,
        signatures: impl IntoIterator<Item = &'a str>,
        content_prefix: &str,
    ) -> VerificationResult<()> {
        let content = [Part::Bytes(content_prefix.into()), Part::Body];
        self.verify_parts(header_name, signatures, &content)
    }

    /// Verifies `signatures` over `content`. `header_name` is used only in the error.
    pub fn verify_parts<'a>(
        self,
        header_name: &str,
        signatures: impl IntoIterator<Item = &'a str>,
        content: &[Part],
    ) -> VerificationResult<()> {
        self.encoding
            .check_signatures(header_name, signatures, |signatures| {
                verify_hmac(self.algorithm, self.key_format, content, signatures)
            })
    }

    /// Verifies the signatures and the timestamp listed in the header `header_name`.
    pub fn verify_list(
        self,
        request: &Request,
        config: &Config,
        header_name: &str,
        format: &SignatureListFormat,
    ) -> VerificationResult<()> {
        let list = require_header(request, header_name)?;
        let timestamp = find_list_entries(list, format.entry_separator, format.timestamp_prefix)
            .next()
            .unwrap_or_default();
        let signatures = find_list_entries(list, format.entry_separator, format.signature_prefix);
        let content_prefix = format!("{timestamp}{}", format.content_separator);
        self.verify_body(header_name, signatures, &content_prefix)?;
        check_unix_timestamp(request, timestamp, get_tolerance_seconds(config))
    }
}

/// Returns the entries of `list` that start with `prefix`, without that prefix.
pub fn find_list_entries<'a>(
    list: &'a str,
    separator: &'a str,
    prefix: &'a str,
) -> impl Iterator<Item = &'a str> {
    list.split(separator)
        .filter_map(move |entry| entry.trim().strip_prefix(prefix))
}

/// Verifies the Standard Webhooks headers named `{header_prefix}-*`, and returns the signed id.
pub fn verify_standard_webhooks(
    request: &Request,
    config: &Config,
    header_prefix: &str,
) -> VerificationResult<String> {
    let header_name = format!("{header_prefix}-signature");
    let list = require_header(request, &header_name)?;
    let id = require_header(request, &format!("{header_prefix}-id"))?;
    let timestamp = require_header(request, &format!("{header_prefix}-timestamp"))?;
    let scheme = SignatureScheme {
        algorithm: Algorithm::Sha256,
        key_format: KeyFormat::Base64,
        encoding: Encoding::Base64,
    };
    let content = [Part::Bytes(format!("{id}.{timestamp}.").into()), Part::Body];

    let hmac_signatures = find_list_entries(list, " ", "v1,");
    if let Err(hmac_error) = scheme.verify_parts(&header_name, hmac_signatures, &content) {
        if !list.contains("v1a,") {
            return Err(hmac_error);
        }
        let ed25519_signatures = find_list_entries(list, " ", "v1a,");
        scheme
            .encoding
            .check_signatures(&header_name, ed25519_signatures, |signatures| {
                verify_ed25519(&content, signatures)
            })?;
    }
    check_unix_timestamp(request, timestamp, get_tolerance_seconds(config))?;
    Ok(id.into())
}
