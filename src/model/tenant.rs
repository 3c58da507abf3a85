use super::{
    endpoint::{self, Breaker, Ordering, Retry},
    time::duration_from_seconds,
};
use crate::error::Result;
use serde::{Deserialize, Serialize};
use std::time::Duration;
use utoipa::ToSchema;

pub const DEFAULT_SLUG: &str = "default";
const SECONDS_PER_DAY: f64 = 86_400.0;

#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TenantSettings {
    #[schema(max_length = 64)]
    pub slug: String,
    #[serde(
        default = "get_days_in_seconds::<30>",
        serialize_with = "endpoint::serialize_number"
    )]
    #[schema(minimum = 0.001, maximum = 3_200_000_000.0)]
    pub retention_seconds: f64,
    #[serde(
        default = "get_days_in_seconds::<7>",
        serialize_with = "endpoint::serialize_number"
    )]
    #[schema(minimum = 0.001, maximum = 3_200_000_000.0)]
    pub snippet_retention_seconds: f64,
    #[serde(serialize_with = "endpoint::serialize_optional_number", default)]
    #[schema(minimum = 0.000_001, maximum = 1_000_000_000)]
    pub publish_rate_per_second: Option<f64>,
    #[schema(maximum = 4_294_967_295_u32)]
    pub max_endpoints: Option<u32>,
    #[serde(default)]
    pub endpoint_defaults: EndpointDefaults,
    /// `tenant` for the default tenant and `none` for the others.
    pub private_destinations: Option<PrivateDestinations>,
}

fn get_days_in_seconds<const N: u8>() -> f64 {
    f64::from(N) * SECONDS_PER_DAY
}

/// What a new endpoint starts with.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EndpointDefaults {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordering: Option<Ordering>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub breaker: Option<Breaker>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 30)]
    pub timeout_seconds: Option<u32>,
}

/// Whose URLs may reach the ranges in `POSTERN_ALLOW_DESTINATIONS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum PrivateDestinations {
    None,
    Tenant,
    Consumers,
}

impl TenantSettings {
    pub fn into_validated(mut self) -> Result<Self> {
        super::check_slug("slug", &self.slug)?;
        endpoint::check_seconds("retentionSeconds", Some(self.retention_seconds))?;
        endpoint::check_seconds(
            "snippetRetentionSeconds",
            Some(self.snippet_retention_seconds),
        )?;
        super::check_rate("publishRatePerSecond", self.publish_rate_per_second)?;
        let EndpointDefaults {
            retry,
            breaker,
            timeout_seconds,
            ..
        } = &self.endpoint_defaults;
        endpoint::check_timing(
            "endpointDefaults.",
            &retry.unwrap_or_default(),
            &breaker.unwrap_or_default(),
            *timeout_seconds,
        )?;
        let default_scope = if self.slug == DEFAULT_SLUG {
            PrivateDestinations::Tenant
        } else {
            PrivateDestinations::None
        };
        self.private_destinations.get_or_insert(default_scope);
        Ok(self)
    }

    pub fn get_snippet_retention(&self) -> Duration {
        duration_from_seconds(self.snippet_retention_seconds)
    }

    pub fn get_retention(&self) -> Duration {
        duration_from_seconds(self.retention_seconds)
    }

    pub fn allows_private_ranges(&self, set_by_consumer: bool) -> bool {
        match self.private_destinations {
            Some(PrivateDestinations::Consumers) => true,
            Some(PrivateDestinations::Tenant) => !set_by_consumer,
            _ => false,
        }
    }
}
