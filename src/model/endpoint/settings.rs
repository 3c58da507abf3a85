//! What a user sets on an endpoint. The types that hold a URL have no `Debug`, since a URL may hold
//! credentials.

use crate::{
    error::{Result, check_field},
    model::{
        check_label, check_length, check_rate, json::check_settings_size, message::check_pattern,
        plugin::MAX_REFERENCE_BYTES, plugin_config::PluginConfig, secret::SecretText,
    },
};
use serde::{Deserialize, Serialize, Serializer};
use std::collections::BTreeMap;
use utoipa::ToSchema;

/// Also the most repeats that an endpoint sees after a crash.
pub const MAX_IN_FLIGHT: usize = 256;
const MAX_OAUTH_FIELD_BYTES: usize = 8192;
const MAX_PEM_BYTES: usize = 64 << 10;
const MAX_HEADER_NAME_BYTES: usize = 256;

#[derive(Clone, Deserialize, Serialize, ToSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct EndpointSettings {
    #[schema(max_length = 4096, required = true)]
    pub url: String,
    #[schema(max_length = 4096)]
    pub description: Option<String>,
    /// Fixed at creation.
    #[schema(max_length = 255)]
    pub consumer: Option<String>,
    #[schema(min_items = 1, max_items = 1000)]
    pub subscriptions: Vec<String>,
    pub format: Format,
    /// At most 64, each with a name of up to 256 bytes and a value of up to 8192. The values are write-only.
    #[schema(value_type = BTreeMap<String, String>)]
    pub headers: BTreeMap<String, SecretText>,
    /// The secrets in it are write-only.
    pub auth: Option<Auth>,
    pub ordering: Ordering,
    #[schema(minimum = 1, maximum = 256)]
    pub max_in_flight: usize,
    #[serde(serialize_with = "serialize_optional_number")]
    #[schema(minimum = 0.000_001, maximum = 1_000_000_000)]
    pub rate_limit_per_second: Option<f64>,
    #[schema(minimum = 1, maximum = 30)]
    pub timeout_seconds: Option<u32>,
    pub retry: Retry,
    pub breaker: Breaker,
    pub paused: bool,
    pub disabled: bool,
    pub counter_signed_receipts: bool,
    #[schema(minimum = 1, maximum = 60)]
    pub receipt_timeout_seconds: u32,
    pub default_payload_shape: PayloadShape,
    pub fat_events_acknowledgment: Option<Acknowledgment>,
    pub transform: Option<Transform>,
}

impl Default for EndpointSettings {
    fn default() -> Self {
        Self {
            url: String::new(),
            description: None,
            consumer: None,
            subscriptions: vec!["*".into()],
            format: Format::Envelope,
            headers: BTreeMap::new(),
            auth: None,
            ordering: Ordering::Strict,
            max_in_flight: 32,
            rate_limit_per_second: None,
            timeout_seconds: None,
            retry: Retry::default(),
            breaker: Breaker::default(),
            paused: false,
            disabled: false,
            counter_signed_receipts: false,
            receipt_timeout_seconds: 30,
            default_payload_shape: PayloadShape::Thin,
            fat_events_acknowledgment: None,
            transform: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Envelope,
    Raw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Ordering {
    Strict,
    Keyed,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum PayloadShape {
    Thin,
    Fat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    #[default]
    Persistent,
    Bounded,
}

/// A preset and the numbers that depart from it.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Retry {
    pub preset: Preset,
    #[serde(
        skip_serializing_if = "Option::is_none",
        serialize_with = "serialize_optional_number"
    )]
    #[schema(minimum = 0.001, maximum = 3_200_000_000.0)]
    pub base_seconds: Option<f64>,
    #[serde(
        skip_serializing_if = "Option::is_none",
        serialize_with = "serialize_optional_number"
    )]
    #[schema(minimum = 0.001, maximum = 3_200_000_000.0)]
    pub max_wait_seconds: Option<f64>,
    #[serde(
        skip_serializing_if = "Option::is_none",
        serialize_with = "serialize_optional_number"
    )]
    #[schema(minimum = 0.001, maximum = 3_200_000_000.0)]
    pub window_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 4_294_967_295_u32)]
    pub max_attempts: Option<u32>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, ToSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Breaker {
    #[schema(minimum = 1, maximum = 4_294_967_295_u32)]
    pub threshold: u32,
    #[serde(serialize_with = "serialize_number")]
    #[schema(minimum = 0.001, maximum = 3_200_000_000.0)]
    pub probe_seconds: f64,
    /// Shown by reads; it cannot be set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(read_only)]
    pub state: Option<BreakerState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum BreakerState {
    Closed,
    Open,
}

impl Default for Breaker {
    fn default() -> Self {
        Self {
            threshold: 30,
            probe_seconds: 60.0,
            state: None,
        }
    }
}

#[derive(Clone, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Auth {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth2: Option<OAuth2>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_certificate: Option<ClientCertificate>,
}

#[derive(Clone, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OAuth2 {
    #[schema(max_length = 4096)]
    pub token_url: String,
    #[schema(max_length = 8192)]
    pub client_id: String,
    #[schema(value_type = String, max_length = 8192)]
    pub client_secret: SecretText,
    #[schema(max_length = 8192)]
    pub scope: Option<String>,
    /// Sent to the token server, as Auth0 and Okta require.
    #[schema(max_length = 8192)]
    pub audience: Option<String>,
    /// Sent to the token server (RFC 8707), as Microsoft Entra's v1 endpoint requires.
    #[schema(max_length = 8192)]
    pub resource: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClientCertificate {
    #[schema(max_length = 65536)]
    pub cert_pem: String,
    #[schema(value_type = String, max_length = 65536)]
    pub key_pem: SecretText,
}

#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Acknowledgment {
    /// Each is `<type>.<path>`, spelled as in the catalogue.
    pub fields_acknowledged: Vec<String>,
    /// Shown by reads: the key's id, or `admin`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(read_only)]
    pub acknowledged_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(read_only)]
    pub acknowledged_at: Option<crate::model::time::Time>,
}

#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Transform {
    /// `name` or `name@version`.
    #[schema(max_length = 128)]
    pub plugin: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub config: Option<PluginConfig>,
}

impl EndpointSettings {
    pub fn validate_settings(&self) -> Result<()> {
        check_field(!self.url.is_empty(), "url", "is required")?;
        check_length(
            "description",
            self.description.as_deref().unwrap_or_default(),
            4096,
        )?;
        if let Some(consumer) = &self.consumer {
            check_label("consumer", consumer, 255)?;
        }
        check_subscriptions(&self.subscriptions)?;
        check_field(
            (1..=MAX_IN_FLIGHT).contains(&self.max_in_flight),
            "maxInFlight",
            format_args!("must be from 1 to {MAX_IN_FLIGHT}"),
        )?;
        check_rate("rateLimitPerSecond", self.rate_limit_per_second)?;
        check_field(
            (1..=60).contains(&self.receipt_timeout_seconds),
            "receiptTimeoutSeconds",
            "must be a whole number from 1 to 60",
        )?;
        check_timing("", &self.retry, &self.breaker, self.timeout_seconds)?;
        for name in self.headers.keys() {
            check_length(format_args!("headers.{name}"), name, MAX_HEADER_NAME_BYTES)?;
        }
        if let Some(transform) = &self.transform {
            check_length("transform.plugin", &transform.plugin, MAX_REFERENCE_BYTES)?;
        }
        self.check_auth()?;
        check_settings_size(self)
    }

    fn check_auth(&self) -> Result<()> {
        if let Some(oauth2) = self.get_oauth2() {
            let fields = [
                ("clientId", Some(&*oauth2.client_id)),
                ("clientSecret", Some(oauth2.client_secret.expose_secret())),
                ("scope", oauth2.scope.as_deref()),
                ("audience", oauth2.audience.as_deref()),
                ("resource", oauth2.resource.as_deref()),
            ];
            for (name, text) in fields {
                check_length(
                    format_args!("auth.oauth2.{name}"),
                    text.unwrap_or_default(),
                    MAX_OAUTH_FIELD_BYTES,
                )?;
            }
            check_field(
                !oauth2.client_id.is_empty(),
                "auth.oauth2.clientId",
                "is empty: give the client's id",
            )?;
        }
        if let Some(pair) = self.get_client_certificate() {
            check_length(
                "auth.clientCertificate.certPem",
                &pair.cert_pem,
                MAX_PEM_BYTES,
            )?;
            check_length(
                "auth.clientCertificate.keyPem",
                pair.key_pem.expose_secret(),
                MAX_PEM_BYTES,
            )?;
        }
        Ok(())
    }

    pub fn get_oauth2(&self) -> Option<&OAuth2> {
        self.auth.as_ref()?.oauth2.as_ref()
    }

    pub fn get_client_certificate(&self) -> Option<&ClientCertificate> {
        self.auth.as_ref()?.client_certificate.as_ref()
    }

    /// Paused or disabled: recorded events stay queued.
    pub fn is_suspended(&self) -> bool {
        self.paused || self.disabled
    }

    pub fn get_timeout_seconds(&self) -> u32 {
        self.timeout_seconds
            .unwrap_or(if self.retry.preset == Preset::Bounded {
                10
            } else {
                20
            })
    }
}

pub fn check_subscriptions(subscriptions: &[String]) -> Result<()> {
    check_field(
        (1..=1000).contains(&subscriptions.len()),
        "subscriptions",
        "give 1 to 1000 types or patterns; `*` is every type",
    )?;
    for (index, pattern) in subscriptions.iter().enumerate() {
        check_pattern(format_args!("subscriptions[{index}]"), pattern)?;
    }
    Ok(())
}

pub fn check_timing(
    prefix: &str,
    retry: &Retry,
    breaker: &Breaker,
    timeout: Option<u32>,
) -> Result<()> {
    let field = |name: &str| format!("{prefix}{name}");
    check_field(
        timeout.is_none_or(|seconds| (1..=30).contains(&seconds)),
        field("timeoutSeconds"),
        "must be from 1 to 30",
    )?;
    check_seconds(&field("retry.baseSeconds"), retry.base_seconds)?;
    check_seconds(&field("retry.maxWaitSeconds"), retry.max_wait_seconds)?;
    check_seconds(&field("retry.windowSeconds"), retry.window_seconds)?;
    check_field(
        retry.max_attempts != Some(0),
        field("retry.maxAttempts"),
        "must be at least 1",
    )?;
    check_field(
        breaker.threshold > 0,
        field("breaker.threshold"),
        "must be at least 1",
    )?;
    check_field(
        breaker.state.is_none(),
        field("breaker.state"),
        "cannot be set; {\"disabled\": false} closes the breaker",
    )?;
    check_seconds(&field("breaker.probeSeconds"), Some(breaker.probe_seconds))
}

pub fn check_seconds(field: &str, seconds: Option<f64>) -> Result<()> {
    check_field(
        seconds.is_none_or(|seconds| (0.001..=3.2e9).contains(&seconds)),
        field,
        "must be from 0.001 seconds to 100 years",
    )
}

/// Writes 60, not 60.0.
pub fn serialize_number<S: Serializer>(number: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if (*number as i64) as f64 == *number {
        serializer.serialize_i64(*number as i64)
    } else {
        serializer.serialize_f64(*number)
    }
}

pub fn serialize_optional_number<S: Serializer>(
    value: &Option<f64>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match value {
        Some(value) => serialize_number(value, serializer),
        None => serializer.serialize_none(),
    }
}
