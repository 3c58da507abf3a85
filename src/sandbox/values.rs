//! The inputs and outputs of plugin calls, independent of the generated bindings.

use crate::{
    model::{message::Lifecycle, secret::SecretText},
    policy::envelope::Rewrite,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy)]
pub struct FamilyInput<'a> {
    pub event_type: &'a str,
    pub version: u32,
    pub lifecycle: Lifecycle,
    pub payload: &'a str,
    pub identifiers: &'a [String],
    pub config: &'a str,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FamilyFacts {
    pub source_id: Option<String>,
    pub correlation_key: Option<String>,
    pub ordering_key: Option<String>,
    pub chain: Option<ChainPosition>,
    pub fingerprint: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChainPosition {
    pub chain_id: i64,
    pub block_number: i64,
    pub block_hash: String,
    pub bare_retraction: String,
}

#[derive(Clone)]
pub struct TransformInput {
    pub id: String,
    pub event_type: String,
    pub version: u32,
    pub timestamp: String,
    pub source_id: Option<String>,
    pub lifecycle: Lifecycle,
    pub supersedes: Option<String>,
    pub is_replay: bool,
    pub payload: String,
    pub config: String,
}

pub enum TransformOutput {
    Keep,
    Skip,
    Rewrite { rewrite: Rewrite, body: String },
}

#[derive(Clone)]
pub struct SourceInput {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
    /// The received bytes, if `body` was decompressed from them. A signature may cover either.
    pub compressed_body: Option<Bytes>,
    pub now: u64,
    pub config: String,
    /// Used by the host's `secrets` interface, and never passed to the guest.
    pub secrets: Vec<SecretText>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceReply {
    pub status: u16,
    pub content_type: Option<String>,
    pub body: String,
}

#[derive(Debug)]
pub struct AcceptedWebhook {
    pub event_type: String,
    pub id: Option<String>,
    pub payload: Option<String>,
    /// The names and values of the request headers that the plugin selected.
    pub headers: Vec<(String, String)>,
    pub signature_headers: Vec<(String, String)>,
    pub reply: Option<SourceReply>,
}

#[derive(Debug)]
pub enum SourceVerdict {
    Accept(Box<AcceptedWebhook>),
    Handshake(SourceReply),
    Refuse(String),
}
