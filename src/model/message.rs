//! One fact submitted to the gateway.

use super::{
    catalogue::TypeRules,
    chain::Block,
    check_label,
    deduplication::{DeduplicationKey, format_source_id},
    erasure::ThinForm,
    id::{MessageId, SourceId},
    plugin::Digest,
    time::Time,
};
use crate::error::{Result, check_field};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub const MAX_TYPE_BYTES: usize = 255;
/// Lists and claims load many messages' audiences at once.
pub const MAX_CONSUMERS: usize = 10_000;
pub const MAX_ID_BYTES: usize = 1024;
pub const TEST_TYPE: &str = "webhook.test";
pub const ALERT_PREFIX: &str = "postern.";
/// As a consumer: everyone.
pub const EVERYONE: &str = "*";

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Deserialize,
    Serialize,
    ToSchema,
    strum::FromRepr,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[repr(i64)]
pub enum Lifecycle {
    #[default]
    Final = 0,
    Provisional = 1,
    Retracted = 2,
}

/// A message without its payload.
#[derive(Clone, Debug)]
pub struct Message {
    /// `MessageId::MIN` until it is recorded.
    pub id: MessageId,
    pub event_type: String,
    pub version: u32,
    pub lifecycle: Lifecycle,
    pub deduplication_key: Option<DeduplicationKey>,
    /// What a retraction finds it by.
    pub correlation: Option<Digest>,
    pub block: Option<Block>,
    pub details: MessageDetails,
}

/// Events with the same hash keep their order under `keyed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OrderingKeyHash(pub i64);

impl OrderingKeyHash {
    /// Shared by all messages without an ordering key.
    pub const NONE: Self = Self(0);
}

/// Identifies one of a message's stored bodies: a shaped, transformed or raw form of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BodySlot(pub i64);

impl BodySlot {
    /// The bytes that a provider sent.
    pub const RAW: Self = Self(0);

    pub fn generate_unique() -> Self {
        Self(rand::random_range(Self::RAW.0 + 1..i64::MAX))
    }
}

/// The fields that no query filters on, stored as one JSON text.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MessageDetails {
    /// Sorted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumers: Option<Vec<String>>,
    /// The audience came from the retracted message, not from the publisher.
    #[serde(skip_serializing_if = "is_false", rename = "inherited")]
    pub is_audience_inherited: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordering_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<CausingRequest>,
    /// Replaces the payload in deduplication: the plugin's, or the payload's own once it is erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withdrawal: Option<Withdrawal>,
    /// The message that this one retracts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retracts: Option<MessageId>,
    /// The latest published message that retracts this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retracted_by: Option<MessageId>,
    /// The gateway made the payload, so no family's own rules are needed to shape it.
    #[serde(skip_serializing_if = "is_false", rename = "plain")]
    pub uses_standard_family: bool,
    /// A reorganisation made this retraction from the payload of the message that it retracts.
    #[serde(skip_serializing_if = "is_false", rename = "derived")]
    pub is_derived: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    #[serde(skip_serializing_if = "is_false", rename = "erased")]
    pub is_erased: bool,
    /// Present once an erasure has removed the personal data from the stored payload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thin_form: Option<ThinForm>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// The wall time at acceptance, if a clock step made it differ from the time in the id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracestate: Option<String>,
    /// The stored details could not be decoded, so the other fields are defaults.
    #[serde(skip)]
    pub is_unreadable: bool,
}

impl MessageDetails {
    /// The empty audience keeps the message from being routed to anyone who should not get it.
    pub fn new_unreadable() -> Self {
        Self {
            consumers: Some(Vec::new()),
            is_unreadable: true,
            ..Self::default()
        }
    }
}

fn is_false(value: &bool) -> bool {
    !value
}

/// The API call that caused a fact.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CausingRequest {
    pub idempotency_key: String,
    pub consumer: Option<String>,
}

/// Enough to retract a chain message whatever becomes of the catalogue, the plugin or the payload.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Withdrawal {
    #[serde(rename = "type")]
    pub event_type: String,
    pub payload: String,
}

/// How a message came from a source.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub source: SourceId,
    pub content_type: Option<String>,
    /// Of the provider's bytes. If the gateway decoded them, they are the message's body
    /// [`BodySlot::RAW`] and `body` describes the decoded ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content_encoding: Option<String>,
    pub headers: Vec<(String, String)>,
    pub signature_headers: Vec<(String, String)>,
    pub body: RawBody,
    /// The URL's query string, without the parameters that hold a secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// The envelope has the member `provider`. It is false in messages of format 1, whose bytes
    /// must not change.
    #[serde(default)]
    pub has_provider_member: bool,
}

/// Where the bytes that the provider sent are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RawBody {
    /// They are the JSON payload.
    Payload,
    /// They are stored as the payload, and are not JSON.
    Opaque,
    /// The payload was read out of them; they are the message's body [`BodySlot::RAW`].
    #[serde(rename = "apart")]
    Separate,
}

impl Message {
    /// A message that is not recorded yet, with the version and lifecycle that `rules` give its
    /// type.
    pub fn new(event_type: String, rules: &TypeRules, details: MessageDetails) -> Self {
        Self {
            id: MessageId::MIN,
            event_type,
            version: rules.version,
            lifecycle: rules.lifecycle,
            deduplication_key: None,
            correlation: None,
            block: None,
            details,
        }
    }

    /// The envelope's `source_id`. A test event has none.
    pub fn get_source_id(&self) -> Option<String> {
        if self.event_type == TEST_TYPE {
            return None;
        }
        Some(match &self.deduplication_key {
            Some(key) => key.to_source_id(&self.event_type, self.version, self.is_from_source()),
            None => format_source_id(&self.event_type, self.version, self.id),
        })
    }

    pub fn is_from_source(&self) -> bool {
        self.details.origin.is_some()
    }

    /// The envelope's `timestamp`.
    pub fn get_timestamp(&self) -> Time {
        self.details.accepted_at.unwrap_or(self.id.get_time())
    }

    /// For a message from a source: whether anything is stored that only its family can provide.
    pub fn has_family_facts(&self) -> bool {
        let details = &self.details;
        self.block.is_some()
            || self.correlation.is_some()
            || details.ordering_key.is_some()
            || details.retracts.is_some()
    }

    pub fn get_raw_body(&self) -> Option<RawBody> {
        self.details.origin.as_ref().map(|origin| origin.body)
    }

    /// Whether an endpoint of this consumer is in the audience.
    pub fn is_addressed_to(&self, consumer: Option<&str>) -> bool {
        match (&self.details.consumers, consumer) {
            (_, Some(EVERYONE)) => true,
            (None, consumer) => consumer.is_none(),
            (Some(consumers), _) => {
                let is_listed = |expected: &str| {
                    consumers
                        .binary_search_by(|name| name.as_str().cmp(expected))
                        .is_ok()
                };
                is_listed(EVERYONE) || consumer.is_some_and(is_listed)
            }
        }
    }

    pub fn hash_ordering_key(&self) -> OrderingKeyHash {
        match &self.details.ordering_key {
            Some(key) => OrderingKeyHash(Digest::hash_bytes(key).to_short_id()),
            None => OrderingKeyHash::NONE,
        }
    }
}

/// The same for two payloads exactly when they are the same JSON value.
pub fn compute_fingerprint(payload: &[u8]) -> Digest {
    let canonical = std::str::from_utf8(payload)
        .ok()
        .and_then(|json| postern_json::canonical(json).ok());
    Digest::hash_bytes(canonical.as_ref().map_or(payload, String::as_bytes))
}

pub fn is_reserved(event_type: &str) -> bool {
    event_type == TEST_TYPE || event_type.starts_with(ALERT_PREFIX)
}

pub fn check_pattern(field: impl std::fmt::Display, pattern: &str) -> Result<()> {
    check_label(&field, pattern, MAX_TYPE_BYTES)?;
    check_field(
        !pattern.contains(char::is_whitespace),
        field,
        "a type has no spaces; write it like `order.placed`",
    )
}

pub fn check_type(field: &str, event_type: &str) -> Result<()> {
    check_pattern(field, event_type)?;
    check_field(
        !event_type.contains('*'),
        field,
        "`*` belongs in subscriptions and the catalogue; name one type here",
    )
}

/// Checks and sorts a list of consumers.
pub fn normalize_audience(consumers: Option<Vec<String>>) -> Result<Option<Vec<String>>> {
    let Some(mut consumers) = consumers else {
        return Ok(None);
    };
    let reason =
        "is empty: leave it out for the endpoints with no consumer, or give [\"*\"] for all";
    check_field(!consumers.is_empty(), "consumers", reason)?;
    let reason = format_args!("names more than {MAX_CONSUMERS}, the limit: give [\"*\"] for all");
    check_field(consumers.len() <= MAX_CONSUMERS, "consumers", reason)?;
    for (index, consumer) in consumers.iter().enumerate() {
        check_label(format_args!("consumers[{index}]"), consumer, 255)?;
    }
    consumers.sort();
    consumers.dedup();
    consumers.shrink_to_fit();
    Ok(Some(consumers))
}
