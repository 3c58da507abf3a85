//! Parses and validates a message, as far as that needs no catalogue.

use crate::{
    error::{Result, check_field},
    model::{
        bounded_list::BoundedList,
        check_label, json,
        message::{self, CausingRequest, MAX_CONSUMERS, MAX_ID_BYTES, MessageDetails},
        time::Time,
    },
    platform::threads::run_cpu_bound,
    telemetry,
};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::borrow::Cow;
use utoipa::ToSchema;

const MAX_BATCH_SIZE: usize = 1000;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = NewMessage)]
pub struct NewMessageJson<'a> {
    #[serde(rename = "type")]
    event_type: String,
    /// Any JSON value. It arrives spelled as it is here.
    #[serde(borrow)]
    #[schema(value_type = Value)]
    payload: &'a RawValue,
    /// Names the fact: the same id again is a duplicate.
    source_id: Option<String>,
    /// Absent for the endpoints with no consumer; `["*"]` for all.
    #[schema(value_type = Option<Vec<String>>, max_items = 10_000)]
    consumers: Option<BoundedList<String, MAX_CONSUMERS>>,
    ordering_key: Option<String>,
    expires_at: Option<Time>,
    request: Option<CausingRequest>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Batch)]
pub struct BatchJson<'a> {
    #[serde(borrow)]
    #[schema(value_type = Vec<NewMessageJson>, max_items = 1000)]
    messages: BoundedList<&'a RawValue, MAX_BATCH_SIZE>,
}

/// A well-formed message. Its deliveries are traced as children of the span in which it was parsed.
pub struct NewMessage {
    pub(super) event_type: String,
    pub(super) source_id: Option<String>,
    /// A slice of the bytes that it was parsed from.
    pub(super) payload: Bytes,
    pub(super) details: MessageDetails,
}

impl NewMessage {
    /// Parses a [`NewMessageJson`].
    pub fn from_json(body: &Bytes) -> Result<Self> {
        parse_as_utf8(body, Self::from_text)
    }

    /// Parses a [`BatchJson`].
    pub fn from_batch_json(body: &Bytes) -> Result<Vec<Self>> {
        parse_as_utf8(body, |body, text| {
            let BatchJson {
                messages: BoundedList(messages),
            } = json::parse_object(text)?;
            let reason = format_args!("a batch has 1 to {MAX_BATCH_SIZE} messages");
            check_field(
                (1..=MAX_BATCH_SIZE).contains(&messages.len()),
                "messages",
                reason,
            )?;
            let parse_message = |(index, text): (usize, &RawValue)| {
                Self::from_text(body, text.get()).map_err(|error| error.with_batch_index(index))
            };
            messages
                .into_iter()
                .enumerate()
                .map(parse_message)
                .collect()
        })
    }

    /// `text` is part of `body`.
    fn from_text(body: &Bytes, text: &str) -> Result<Self> {
        let parsed: NewMessageJson = json::parse_object(text)?;
        parsed.validate_fields()?;
        let details = MessageDetails {
            consumers: message::normalize_audience(parsed.consumers.map(|list| list.0))?,
            ordering_key: parsed.ordering_key,
            expires_at: parsed.expires_at,
            request: parsed.request,
            traceparent: telemetry::get_traceparent(),
            tracestate: telemetry::get_tracestate(),
            ..MessageDetails::default()
        };
        let payload = body.slice_ref(parsed.payload.get().as_bytes());
        Ok(Self {
            event_type: parsed.event_type,
            source_id: parsed.source_id,
            payload,
            details,
        })
    }
}

impl NewMessageJson<'_> {
    fn validate_fields(&self) -> Result<()> {
        message::check_type("type", &self.event_type)?;
        let reason = "`webhook.test` and `postern.*` are the gateway's own: choose another";
        check_field(!message::is_reserved(&self.event_type), "type", reason)?;
        let request = self.request.as_ref();
        let labels = [
            ("sourceId", self.source_id.as_ref()),
            ("orderingKey", self.ordering_key.as_ref()),
            (
                "request.idempotencyKey",
                request
                    .map(|request| &request.idempotency_key)
                    .filter(|key| !key.is_empty()),
            ),
            (
                "request.consumer",
                request.and_then(|request| request.consumer.as_ref()),
            ),
        ];
        for (field, text) in labels {
            if let Some(text) = text {
                check_label(field, text, MAX_ID_BYTES)?;
            }
        }
        json::check_depth("payload", self.payload.get())
    }
}

/// Calls `parse` with `body` as UTF-8 text, and with the bytes that hold that text.
fn parse_as_utf8<T>(body: &Bytes, parse: impl FnOnce(&Bytes, &str) -> Result<T>) -> Result<T> {
    run_cpu_bound(body.len(), || match json::decode_body(body)? {
        Cow::Borrowed(text) => parse(body, text),
        Cow::Owned(text) => {
            let body = Bytes::from(text);
            parse(&body, &json::decode_body(&body)?)
        }
    })
}
