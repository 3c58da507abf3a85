//! The [`Target`] for Postern's API. The relay accepts the same requests.

use crate::{
    api::ApiClient,
    marker::Marker,
    payload::PayloadSet,
    target::{Target, format_event_type},
    workload::WorkloadConfig,
};
use anyhow::Result;
use hmac::{Hmac, KeyInit, Mac};
use hyper::{Request, Uri, http::request::Builder};
use serde_json::{Map, Value, json};
use sha2::Sha256;
use std::io::{self, Write};

pub const MESSAGES_PATH: &str = "/api/v2/messages";
pub const BATCH_PATH: &str = "/api/v2/messages/batch";
pub const WEBHOOKS_PATH: &str = "/api/v2/webhooks";
pub const CATALOGUE_PATH: &str = "/api/v2/catalogue";
/// Used by sources, and by endpoints that send receipts.
pub const SIGNING_SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
pub const FINALITY_DEPTH: usize = 12;
const LOGS_PER_BLOCK: u64 = 100;

/// How events enter the gateway.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum IngestMode {
    #[default]
    Standard,
    ChainLog,
    GitHub,
}

#[derive(Clone, Default)]
pub struct PosternTarget {
    pub ingest_mode: IngestMode,
    /// Applied to every endpoint, in addition to its URL and subscriptions.
    pub endpoint_settings: Map<String, Value>,
    pub payload_schema: Option<Value>,
    /// Published instead of generated payloads.
    pub sample_payloads: Option<PayloadSet>,
    /// Added to the catalogue entries of the streams.
    pub extra_catalogue_entries: Vec<Value>,
    /// Set by `create_subscriptions` for `IngestMode::GitHub`.
    pub source_uri: Uri,
}

/// Creates a GitHub source that emits the streams' event types, and returns its ingest path.
pub async fn create_github_source(api: &ApiClient) -> Result<String> {
    let source = json!({
        "name": "bench",
        "plugin": "github",
        "secrets": [SIGNING_SECRET],
        "typePrefix": "bench",
    });
    let source_id = api.create_resource("/api/v2/sources", source).await?;
    Ok(format!("/in/{source_id}"))
}

pub fn compute_github_signature(body: &[u8]) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(SIGNING_SECRET.as_bytes())
        .expect("HMAC accepts keys of any length")
        .chain_update(body);
    format!("sha256={}", hex::encode(mac.finalize().into_bytes()))
}

/// Formats the JSON members that identify a payload as a log of chain 1.
pub fn format_chain_fields(block_number: u64, block_hash: u64, log_index: u64) -> String {
    format!(
        r#""chainId":1,"blockNumber":{block_number},"blockHash":"0x{block_hash:064x}","transactionHash":"0x{log_index:064x}","logIndex":{log_index}"#
    )
}

impl PosternTarget {
    pub fn from_endpoint_settings(settings: Value) -> Self {
        Self {
            endpoint_settings: settings.as_object().cloned().unwrap_or_default(),
            ..Self::default()
        }
    }

    fn build_catalogue(&self, stream_count: usize) -> Value {
        let event_types: Vec<_> = (0..stream_count).map(format_event_type).collect();
        let personal_data_path = match self.sample_payloads {
            Some(_) => "**.*email*",
            None => "customer.email",
        };
        let mut entries = self.extra_catalogue_entries.clone();
        for event_type in &event_types {
            let mut entry = json!({ "type": event_type, "personalData": [personal_data_path] });
            if let Some(schema) = &self.payload_schema {
                entry["schema"] = schema.clone();
            }
            if self.ingest_mode == IngestMode::ChainLog {
                entry["family"] = "chain-log".into();
                entry["lifecycle"] = "provisional".into();
            }
            entries.push(entry);
        }
        if self.ingest_mode == IngestMode::ChainLog {
            entries.push(json!({
                "type": "bench.undone",
                "family": "chain-log",
                "lifecycle": "retracted",
                "retracts": event_types,
            }));
        }
        json!({
            "networks": [{ "chainId": 1, "finalityDepth": FINALITY_DEPTH }],
            "events": entries,
        })
    }

    fn write_message(
        &self,
        workload: &WorkloadConfig,
        marker: Marker,
        payloads: &PayloadSet,
        body: &mut Vec<u8>,
    ) -> io::Result<()> {
        let Marker {
            phase_id, sequence, ..
        } = marker;
        let stream_index = workload.get_stream_index(sequence);
        write!(body, r#"{{"type":"bench.e{stream_index}.created","#)?;
        if let Some(ordering_key) = workload.get_ordering_key(sequence) {
            write!(body, r#""orderingKey":"k{ordering_key}","#)?;
        }
        if self.ingest_mode == IngestMode::Standard {
            write!(body, r#""sourceId":"{phase_id:x}-{sequence}","#)?;
        }
        body.extend_from_slice(br#""payload":"#);
        payloads.write_payload(marker, body);
        if self.ingest_mode == IngestMode::ChainLog {
            let block_number = sequence / LOGS_PER_BLOCK;
            let chain_fields = format_chain_fields(block_number, phase_id + block_number, sequence);
            body.pop(); // The payload's closing brace.
            write!(body, ",{chain_fields}}}")?;
        }
        body.write_all(b"}")
    }

    fn write_batch(
        &self,
        workload: &WorkloadConfig,
        first_marker: Marker,
        payloads: &PayloadSet,
        body: &mut Vec<u8>,
    ) -> io::Result<()> {
        body.extend_from_slice(br#"{"messages":["#);
        for sequence in first_marker.sequence..first_marker.sequence + workload.batch_size {
            let marker = Marker {
                sequence,
                ..first_marker
            };
            self.write_message(workload, marker, payloads, body)?;
            body.push(b',');
        }
        body.pop(); // The trailing comma.
        body.write_all(b"]}")
    }

    fn build_github_request(
        &self,
        workload: &WorkloadConfig,
        marker: Marker,
        body: &[u8],
    ) -> Builder {
        let stream_index = workload.get_stream_index(marker.sequence);
        let delivery_id = format!("{:x}-{}", marker.phase_id, marker.sequence);
        Request::post(self.source_uri.clone())
            .header("x-github-event", format!("e{stream_index}.created"))
            .header("x-github-delivery", delivery_id)
            .header("x-hub-signature-256", compute_github_signature(body))
    }
}

impl Target for PosternTarget {
    async fn create_subscriptions(
        &mut self,
        api: &ApiClient,
        urls_by_stream: &[Vec<String>],
    ) -> Result<()> {
        let catalogue = self.build_catalogue(urls_by_stream.len());
        api.put_json(CATALOGUE_PATH, catalogue).await?;
        for (stream_index, urls) in urls_by_stream.iter().enumerate() {
            for url in urls {
                let mut endpoint = Value::Object(self.endpoint_settings.clone());
                endpoint["url"] = json!(url);
                endpoint["subscriptions"] = json!([format!("bench.e{stream_index}.*")]);
                api.post_json(WEBHOOKS_PATH, endpoint).await?;
            }
        }
        if self.ingest_mode == IngestMode::GitHub {
            self.source_uri = create_github_source(api).await?.parse()?;
        }
        Ok(())
    }

    fn create_payloads(&self, workload: &WorkloadConfig) -> PayloadSet {
        match &self.sample_payloads {
            Some(payloads) => payloads.clone(),
            None => PayloadSet::generate_orders(workload.payload_bytes),
        }
    }

    fn build_publish_request(
        &self,
        workload: &WorkloadConfig,
        marker: Marker,
        payloads: &PayloadSet,
        body: &mut Vec<u8>,
    ) -> Builder {
        if self.ingest_mode == IngestMode::GitHub {
            payloads.write_payload(marker, body);
            self.build_github_request(workload, marker, body)
        } else if workload.batch_size == 1 {
            self.write_message(workload, marker, payloads, body)
                .expect("writing to a Vec cannot fail");
            Request::post(Uri::from_static(MESSAGES_PATH))
        } else {
            self.write_batch(workload, marker, payloads, body)
                .expect("writing to a Vec cannot fail");
            Request::post(Uri::from_static(BATCH_PATH))
        }
    }
}
