//! Code shared by the built-in source plugins.

mod body;
mod charset;
mod config;
mod form;
mod signature;
mod timestamp;

pub use body::{ParsedBody, get_json_text};
pub use charset::{CharsetDecoder, decode_any_charset, decode_western_charset};
pub use config::Config;
pub use form::{Field, Form, parse_field_bytes};
pub use signature::{
    Encoding, SignatureListFormat, SignatureScheme, find_list_entries, verify_standard_webhooks,
};
pub use timestamp::{check_freshness, check_unix_timestamp, get_tolerance_seconds};

use postern_plugin::{
    Result,
    source::{Delivery, Reply, Request, Source, Verdict},
};

/// The reason that a request failed authentication. It names headers, never their values.
pub struct VerificationError(pub String);

pub type VerificationResult<T> = Result<T, VerificationError>;

/// A [`Source`] whose only failure mode is rejecting a request.
pub trait Provider {
    /// The keys allowed in the source's `config`.
    const SETTING_NAMES: &[&str] = &[];

    fn check_config(_config: &Config) -> Result<()> {
        Ok(())
    }

    fn receive_request(request: &Request, config: &Config) -> VerificationResult<Verdict>;
}

/// Adapts a [`Provider`] to the SDK's [`Source`] trait.
pub struct ProviderSource<P>(P);

impl<P: Provider> Source for ProviderSource<P> {
    fn check_config(config: &str) -> Result<()> {
        let config = Config::parse_object(config, P::SETTING_NAMES)?;
        config.get_integer("toleranceSeconds")?;
        P::check_config(&config)
    }

    fn receive(request: &Request) -> Result<Verdict> {
        let config = Config::parse_object(&request.config, P::SETTING_NAMES)?;
        match P::receive_request(request, &config) {
            Ok(verdict) => Ok(verdict),
            Err(VerificationError(reason)) => Ok(Verdict::Refuse(reason)),
        }
    }
}

pub fn require_header<'a>(request: &'a Request, name: &str) -> VerificationResult<&'a str> {
    request.header(name).ok_or_else(|| {
        VerificationError(format!(
            "the {name} header is missing: is a secret set at the provider?"
        ))
    })
}

/// Returns the value of the first header in `names` that is present.
pub fn find_first_header(request: &Request, names: &[&str]) -> Option<String> {
    names
        .iter()
        .find_map(|name| request.header(name))
        .map(str::to_owned)
}

/// An authentic request is never rejected, so a missing `event_type` defaults to `unknown`.
pub fn build_delivery(
    event_type: Option<String>,
    id: Option<String>,
    stored_headers: &[&str],
    signature_headers: &[&str],
) -> Delivery {
    let to_strings = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
    let event_type = event_type.unwrap_or_else(|| "unknown".into());
    Delivery {
        headers: to_strings(stored_headers),
        signature_headers: to_strings(signature_headers),
        ..Delivery::new(event_type, id)
    }
}

/// Returns a 200 reply with no body.
pub fn build_empty_reply() -> Reply {
    Reply {
        status: 200,
        content_type: None,
        body: String::new(),
    }
}
