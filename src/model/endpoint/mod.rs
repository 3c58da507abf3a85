//! A receiver's URL with its settings.

mod headers;
mod settings;

pub use headers::{REDACTED, check_header};
pub use settings::*;

use super::{
    counters::ConfigVersion,
    etag::ETag,
    id::{EndpointId, KeyId},
    secret::SecretText,
    time::Time,
};
use crate::error::{Error, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::HeaderMap;
use postern_receiver::Secret;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, time::Duration};
use url::Url;

const MAX_PREVIOUS_SECRETS: usize = 5;

/// Everything stored about an endpoint, encrypted as one document.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EndpointRecord {
    pub settings: EndpointSettings,
    pub secret: SecretText,
    /// The secret before the last rotation.
    previous_secret: Option<PreviousSecret>,
    /// Those before it whose overlap had not ended at the last rotation, the newest first.
    #[serde(default)]
    older_secrets: Vec<PreviousSecret>,
    pub consent: Option<Consent>,
    pub url_set_by_consumer: bool,
    pub token_url_set_by_consumer: bool,
    pub updated_at: Time,
}

/// Stored as an array of its fields.
#[derive(Clone, Deserialize, Serialize)]
#[serde(from = "(SecretText, Time)", into = "(SecretText, Time)")]
pub struct PreviousSecret {
    secret: SecretText,
    pub expires_at: Time,
}

impl From<(SecretText, Time)> for PreviousSecret {
    fn from((secret, expires_at): (SecretText, Time)) -> Self {
        Self { secret, expires_at }
    }
}

impl From<PreviousSecret> for (SecretText, Time) {
    fn from(previous: PreviousSecret) -> Self {
        (previous.secret, previous.expires_at)
    }
}

impl EndpointRecord {
    pub fn new(settings: EndpointSettings, secret: SecretText, now: Time) -> Self {
        Self {
            settings,
            secret,
            previous_secret: None,
            older_secrets: Vec::new(),
            consent: None,
            url_set_by_consumer: false,
            token_url_set_by_consumer: false,
            updated_at: now,
        }
    }

    /// The newest first.
    pub fn iter_previous_secrets(&self) -> impl Iterator<Item = &PreviousSecret> {
        self.previous_secret.iter().chain(&self.older_secrets)
    }

    /// Replaces the secret. Each earlier one signs until its own overlap ends; a zero `overlap`
    /// retires them all.
    pub fn rotate_secret(&mut self, secret: SecretText, overlap: Duration, now: Time) {
        let replaced = std::mem::replace(&mut self.secret, secret);
        if overlap.is_zero() {
            self.older_secrets.clear();
            self.previous_secret = None;
            return;
        }
        let unexpired = self
            .iter_previous_secrets()
            .filter(|previous| previous.expires_at > now);
        self.older_secrets = unexpired.take(MAX_PREVIOUS_SECRETS - 1).cloned().collect();
        self.previous_secret = Some(PreviousSecret {
            secret: replaced,
            expires_at: now + overlap,
        });
    }
}

/// The personal fields that a fat endpoint may receive.
#[derive(Clone, Deserialize, Serialize)]
pub struct Consent {
    /// Each granted field, with the tenant's version since which it has been granted without
    /// interruption.
    #[serde(rename = "since")]
    pub granted_since: BTreeMap<String, ConfigVersion>,
    /// `None` is the admin key.
    #[serde(rename = "by")]
    pub acknowledged_by: Option<KeyId>,
    #[serde(rename = "at")]
    pub acknowledged_at: Time,
}

/// A record with its URL, headers and secrets parsed.
pub struct Endpoint {
    pub id: EndpointId,
    /// The tenant's version at which it was last changed.
    pub version: ConfigVersion,
    pub record: EndpointRecord,
    pub url: Url,
    pub headers: HeaderMap,
    /// The newest first.
    signing_secrets: Vec<SigningSecret>,
}

struct SigningSecret {
    secret: Secret,
    expires_at: Time,
}

impl SigningSecret {
    fn new(text: &SecretText, expires_at: Time) -> Result<Self> {
        let secret = text
            .expose_secret()
            .parse()
            .map_err(|error| Error::invalid_field("secret", error))?;
        Ok(Self { secret, expires_at })
    }
}

impl Endpoint {
    pub fn new(id: EndpointId, version: ConfigVersion, record: EndpointRecord) -> Result<Self> {
        let url = parse_url("url", &record.settings.url)?;
        let headers = headers::parse_headers(&record.settings)?;
        let mut signing_secrets = vec![SigningSecret::new(&record.secret, Time::NEVER)?];
        for previous in record.iter_previous_secrets() {
            signing_secrets.push(SigningSecret::new(&previous.secret, previous.expires_at)?);
        }
        Ok(Self {
            id,
            version,
            record,
            url,
            headers,
            signing_secrets,
        })
    }

    pub fn compute_etag(&self) -> ETag {
        ETag::new(self.id, self.version.0)
    }

    /// The secrets that sign at `now`, the newest first.
    pub fn iter_secrets(&self, now: Time) -> impl Iterator<Item = &Secret> {
        let unexpired = self
            .signing_secrets
            .iter()
            .filter(move |signing| now < signing.expires_at);
        unexpired.map(|signing| &signing.secret)
    }
}

impl std::ops::Deref for Endpoint {
    type Target = EndpointSettings;

    fn deref(&self) -> &EndpointSettings {
        &self.record.settings
    }
}

pub fn generate_secret() -> SecretText {
    format!("whsec_{}", STANDARD.encode(rand::random::<[u8; 32]>())).into()
}

pub fn parse_url(field: &str, text: &str) -> Result<Url> {
    // The parser would drop a control character silently.
    super::check_label(field, text.trim(), 4096)?;
    Url::parse(text).map_err(|error| {
        Error::invalid_field(
            field,
            format!("{error}; give a URL such as https://example.com/hooks"),
        )
    })
}
