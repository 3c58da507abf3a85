use super::{
    check_label, check_length, counters::ConfigVersion, etag::ETag, id::SourceId, json, message,
    plugin::MAX_REFERENCE_BYTES, plugin_config::PluginConfig, secret::SecretText,
};
use crate::error::{Result, check_field};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub const MAX_BODY_BYTES: usize = 25 << 20;

/// No `Debug`: it holds secrets.
#[derive(Clone, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SourceSettings {
    #[schema(max_length = 255)]
    pub name: String,
    /// `name` or `name@version`.
    #[schema(max_length = 128)]
    pub plugin: String,
    /// Any of them may verify a request. They are never shown again.
    #[schema(value_type = Vec<String>, min_items = 1, max_items = 16)]
    pub secrets: Vec<SecretText>,
    #[schema(value_type = Option<Value>)]
    pub config: Option<PluginConfig>,
    /// The plugin's name if absent.
    #[schema(max_length = 64)]
    pub type_prefix: Option<String>,
    #[schema(min_items = 1, max_items = 10_000)]
    pub consumers: Option<Vec<String>>,
    #[schema(minimum = 1, maximum = 26_214_400)]
    pub max_body_bytes: Option<usize>,
    #[serde(default)]
    pub disabled: bool,
}

pub struct Source {
    pub id: SourceId,
    /// The tenant's version at which it was last changed.
    pub version: ConfigVersion,
    pub settings: SourceSettings,
}

impl Source {
    /// The URL to give to the provider.
    pub fn build_url(&self, public_url: &str) -> String {
        format!("{public_url}/in/{}", self.id)
    }

    pub fn compute_etag(&self) -> ETag {
        ETag::new(self.id, self.version.0)
    }
}

impl SourceSettings {
    pub fn into_validated(mut self) -> Result<Self> {
        check_label("name", &self.name, 255)?;
        check_length("plugin", &self.plugin, MAX_REFERENCE_BYTES)?;
        check_field(
            (1..=16).contains(&self.secrets.len()),
            "secrets",
            "give 1 to 16 secrets",
        )?;
        for (index, secret) in self.secrets.iter_mut().enumerate() {
            *secret = secret.trim_whitespace();
            check_label(
                format_args!("secrets[{index}]"),
                secret.expose_secret(),
                4096,
            )?;
        }
        let prefix = self.get_type_prefix();
        message::check_type("typePrefix", prefix)?;
        check_field(
            prefix.len() <= 64,
            "typePrefix",
            "must have at most 64 bytes",
        )?;
        check_field(
            !message::is_reserved(&format!("{prefix}.test")),
            "typePrefix",
            "`postern` and `webhook` are the gateway's own",
        )?;
        check_field(
            (1..=MAX_BODY_BYTES).contains(&self.get_body_limit()),
            "maxBodyBytes",
            format_args!("must be from 1 to {MAX_BODY_BYTES}"),
        )?;
        self.consumers = message::normalize_audience(self.consumers)?;
        json::check_settings_size(&self)?;
        Ok(self)
    }

    pub fn get_type_prefix(&self) -> &str {
        self.type_prefix
            .as_deref()
            .unwrap_or(super::plugin::split_reference(&self.plugin).0)
    }

    pub fn get_body_limit(&self) -> usize {
        self.max_body_bytes.unwrap_or(MAX_BODY_BYTES)
    }

    /// The message type for what a provider calls an event. Any name gives a valid type.
    pub fn build_event_type(&self, provider_type: &str) -> String {
        let name = provider_type.trim().chars().map(|c| match c {
            '/' => '.',
            c if c == '*' || c.is_whitespace() || c.is_control() => '_',
            c => c,
        });
        let mut event_type = format!("{}.{}", self.get_type_prefix(), name.collect::<String>());
        event_type.truncate(event_type.floor_char_boundary(message::MAX_TYPE_BYTES));
        event_type
    }
}

/// The requests that a source has turned away.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Refusals {
    pub count: i64,
    pub last_reason: Option<String>,
    pub last_at: Option<super::time::Time>,
}
