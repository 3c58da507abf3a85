//! The bytes that a receiver gets, assembled from stored parts in the same way every time.

use crate::model::{
    catalogue::WithheldPaths,
    endpoint::{Endpoint, Format},
    event::{Event, EventFlags, EventKind, PayloadLocation},
    json::to_text,
    message::{Message, Origin, RawBody},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use postern_json::quote;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

const JSON: &str = "application/json";

/// An event with everything that is needed to send it.
#[derive(Clone)]
pub struct LoadedEvent {
    pub event: Event,
    pub message: Arc<Message>,
    /// Shaped if the event has a shape, and as published if not. Empty once erased.
    pub payload: Bytes,
    /// The provider's bytes, if they are not the payload and nothing was removed.
    pub raw_body: Option<Bytes>,
    /// An encoded [`Rewrite`].
    pub transform_output: Option<Bytes>,
}

/// What a transform put in place of the usual request. It is stored as one line of JSON and the
/// body.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rewrite {
    pub content_type: Option<String>,
    pub headers: Vec<(String, String)>,
}

impl Rewrite {
    pub fn encode_with_body(&self, body: &str) -> Bytes {
        [&to_text(self), "\n", body].concat().into()
    }

    fn decode_with_body(stored: &Bytes) -> Option<(Self, Bytes)> {
        let end = stored.iter().position(|byte| *byte == b'\n')?;
        Some((
            serde_json::from_slice(&stored[..end]).ok()?,
            stored.slice(end + 1..),
        ))
    }
}

/// What a source's plugin kept of the request besides its body, without the signatures.
#[derive(Serialize)]
struct ProviderMember<'a> {
    headers: BTreeMap<&'a str, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<String>,
}

/// A provider's header or query parameter is left out if `withheld` would remove a payload field of
/// that name.
pub(super) fn is_name_allowed(name: &str, withheld: &WithheldPaths) -> bool {
    matches!(
        withheld.matcher.find(&format!("{{{}:0}}", quote(name))),
        Ok(None)
    )
}

/// Returns the parameters of `query` whose names are allowed, or `None` if there are none.
pub(super) fn filter_query(query: Option<&str>, withheld: &WithheldPaths) -> Option<String> {
    let has_allowed_name = |parameter: &&str| {
        form_urlencoded::parse(parameter.as_bytes())
            .all(|(name, _)| is_name_allowed(&name, withheld))
    };
    let query = Vec::from_iter(query?.split('&').filter(has_allowed_name)).join("&");
    Some(query).filter(|query| !query.is_empty())
}

impl<'a> ProviderMember<'a> {
    fn new(origin: &'a Origin, withheld: &WithheldPaths) -> Self {
        let is_allowed = |name: &str| is_name_allowed(name, withheld);
        let mut headers = BTreeMap::<&str, String>::new();
        for (name, value) in origin.headers.iter().filter(|(name, _)| is_allowed(name)) {
            headers
                .entry(name)
                .and_modify(|values| values.extend([", ", value]))
                .or_insert_with(|| value.clone());
        }
        Self {
            headers,
            query: filter_query(origin.query.as_deref(), withheld),
        }
    }
}

pub struct OutboundContent {
    pub body: Bytes,
    pub content_type: String,
    pub headers: Vec<(String, String)>,
}

impl LoadedEvent {
    pub fn count_bytes(&self) -> usize {
        self.payload.len() + self.transform_output.as_ref().map_or(0, Bytes::len)
    }

    pub fn is_sent_raw(&self, endpoint: &Endpoint) -> bool {
        if self.event.flags.contains(EventFlags::FORMAT_FIXED) {
            self.event.flags.contains(EventFlags::SENT_RAW)
        } else {
            endpoint.format == Format::Raw
        }
    }

    /// A body that is not JSON becomes a base64 string.
    pub fn get_json_payload(&self) -> Bytes {
        match self.message.get_raw_body() {
            Some(RawBody::Opaque) => format!("\"{}\"", STANDARD.encode(&self.payload)).into(),
            _ => self.payload.clone(),
        }
    }

    /// The event must have been shaped for the endpoint's current consent, whose paths
    /// `get_withheld` returns.
    pub fn build_content(
        &self,
        endpoint: &Endpoint,
        get_withheld: impl Fn() -> Arc<WithheldPaths>,
    ) -> OutboundContent {
        let is_raw = self.is_sent_raw(endpoint);
        let mut headers = if is_raw {
            self.build_raw_headers(&get_withheld)
        } else {
            Vec::new()
        };
        let is_unchanged = self
            .event
            .shape
            .as_ref()
            .is_some_and(|shape| shape.location == PayloadLocation::Published);

        let (body, content_type) = if let Some((rewrite, body)) = self
            .transform_output
            .as_ref()
            .and_then(Rewrite::decode_with_body)
        {
            headers.extend(rewrite.headers);
            (body, rewrite.content_type)
        } else if !is_raw {
            (self.build_envelope(endpoint, get_withheld), None)
        } else if is_unchanged && let Some(origin) = &self.message.details.origin {
            headers.extend(origin.signature_headers.clone());
            headers.extend(
                origin
                    .content_encoding
                    .clone()
                    .map(|encoding| ("content-encoding".into(), encoding)),
            );
            let default_type =
                || (origin.body == RawBody::Opaque).then(|| "application/octet-stream".into());
            (
                self.raw_body.as_ref().unwrap_or(&self.payload).clone(),
                origin.content_type.clone().or_else(default_type),
            )
        } else {
            (self.payload.clone(), None)
        };
        OutboundContent {
            body,
            content_type: content_type.unwrap_or_else(|| JSON.into()),
            headers,
        }
    }

    /// What an envelope would have said, and the provider's headers.
    fn build_raw_headers(
        &self,
        get_withheld: impl Fn() -> Arc<WithheldPaths>,
    ) -> Vec<(String, String)> {
        let facts = [
            ("webhook-type", Some(self.message.event_type.clone())),
            ("webhook-source-id", self.message.get_source_id()),
            (
                "webhook-lifecycle-state",
                Some(<&str>::from(self.message.lifecycle).into()),
            ),
            (
                "webhook-supersedes",
                self.event.supersedes.map(|id| id.to_string()),
            ),
            (
                "webhook-replay",
                (self.event.kind == EventKind::Replay).then(|| "true".into()),
            ),
        ];
        let mut headers: Vec<_> = facts
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?)))
            .collect();
        if let Some(origin) = &self.message.details.origin {
            let withheld = get_withheld();
            headers.extend(
                origin
                    .headers
                    .iter()
                    .filter(|(name, _)| is_name_allowed(name, &withheld))
                    .cloned(),
            );
        }
        headers
    }

    /// Written by hand, so that the payload is copied and never serialised again.
    fn build_envelope(
        &self,
        endpoint: &Endpoint,
        get_withheld: impl Fn() -> Arc<WithheldPaths>,
    ) -> Bytes {
        let Self { event, message, .. } = self;
        let payload = self.get_json_payload();
        let request = message.details.request.as_ref();
        let request = request
            .filter(|request| {
                request.consumer == endpoint.consumer && !request.idempotency_key.is_empty()
            })
            .map(|request| RequestMember {
                idempotency_key: &request.idempotency_key,
            });
        let origin = message
            .details
            .origin
            .as_ref()
            .filter(|origin| origin.has_provider_member);
        let provider = origin.map(|origin| ProviderMember::new(origin, &get_withheld()));

        let mut envelope = Vec::with_capacity(payload.len() + 320);
        write_member(&mut envelope, r#"{"evt_id":"#, Some(event.id));
        write_member(&mut envelope, r#","type":"#, Some(&message.event_type));
        write_member(&mut envelope, r#","version":"#, Some(message.version));
        write_member(
            &mut envelope,
            r#","timestamp":"#,
            Some(message.get_timestamp()),
        );
        write_member(&mut envelope, r#","source_id":"#, message.get_source_id());
        write_member(
            &mut envelope,
            r#","lifecycle_state":"#,
            Some(message.lifecycle),
        );
        write_member(&mut envelope, r#","supersedes":"#, event.supersedes);
        write_member(
            &mut envelope,
            r#","is_replay":"#,
            (event.kind == EventKind::Replay).then_some(true),
        );
        write_member(&mut envelope, r#","request":"#, request);
        write_member(&mut envelope, r#","provider":"#, provider);
        for part in [&br#","payload":"#[..], &payload, b"}"] {
            envelope.extend_from_slice(part);
        }
        envelope.into()
    }
}

#[derive(Serialize)]
struct RequestMember<'a> {
    idempotency_key: &'a str,
}

/// Writes nothing without a `value`.
fn write_member(envelope: &mut Vec<u8>, prefix: &str, value: Option<impl Serialize>) {
    if let Some(value) = value {
        envelope.extend_from_slice(prefix.as_bytes());
        serde_json::to_writer(envelope, &value).expect("writing to memory");
    }
}
