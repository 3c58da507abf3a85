//! A minimal gateway that gives the upper bound on throughput. It accepts, parses, signs and
//! forwards events, with no storage, authentication or retries.

use crate::tls::EXTRA_CA_FILE_VARIABLE;
use anyhow::Result;
use axum::{
    Json, Router,
    extract::State,
    http::StatusCode,
    routing::{get, post, put},
    serve::ListenerExt,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use sha2::Sha256;
use std::{
    collections::HashMap,
    net::Ipv4Addr,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::{
        Arc, RwLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};
use tokio::{net::TcpListener, sync::mpsc};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct RelayArgs {
    /// Port on 127.0.0.1; 0 selects a free one
    #[arg(long)]
    port: u16,
    /// Maximum number of queued events per endpoint; a full queue blocks the publisher
    #[arg(long = "queue", value_name = "QUEUE", default_value = "1024")]
    queue_capacity: NonZeroUsize,
    /// Parse each payload into a tree and encode it again, instead of validating and copying it
    #[arg(long = "tree")]
    reencode_payloads: bool,
    /// The PEM certificates to trust at HTTPS endpoints
    #[arg(long, env = EXTRA_CA_FILE_VARIABLE, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

struct QueuedEvent {
    id: u64,
    body: Bytes,
}

struct RelayState {
    /// The endpoint queues of each subscription, keyed by its pattern without the trailing `.*`.
    routes: RwLock<HashMap<String, Vec<mpsc::Sender<QueuedEvent>>>>,
    next_id: AtomicU64,
    http_client: reqwest::Client,
    queue_capacity: usize,
    reencode_payloads: bool,
}

pub async fn serve_relay(args: RelayArgs) -> Result<()> {
    let state = RelayState {
        routes: RwLock::default(),
        next_id: AtomicU64::new(0),
        http_client: build_http_client(args.ca_file.as_deref())?,
        queue_capacity: args.queue_capacity.get(),
        reencode_payloads: args.reencode_payloads,
    };
    let router = Router::new()
        .route("/readyz", get(async || StatusCode::OK))
        .route("/api/v2/catalogue", put(async |_: Bytes| StatusCode::OK))
        .route("/api/v2/webhooks", post(create_endpoint))
        .route("/api/v2/messages", post(publish_message))
        .with_state(Arc::new(state));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await?;
    println!(
        "The relay is listening on http://{}",
        listener.local_addr()?
    );
    let listener = listener.tap_io(|stream| {
        let _ = stream.set_nodelay(true);
    });
    Ok(axum::serve(listener, router).await?)
}

fn build_http_client(ca_file: Option<&Path>) -> Result<reqwest::Client> {
    let pem_bundle = match ca_file {
        Some(path) => std::fs::read(path)?,
        None => Vec::new(),
    };
    let client = reqwest::Client::builder()
        .tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem_bundle)?)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(DELIVERY_TIMEOUT)
        .build()?;
    Ok(client)
}

#[derive(Deserialize)]
struct CreateEndpointRequest {
    url: String,
    subscriptions: Vec<String>,
}

async fn create_endpoint(
    State(state): State<Arc<RelayState>>,
    Json(request): Json<CreateEndpointRequest>,
) -> (StatusCode, Json<Value>) {
    let url = match reqwest::Url::parse(&request.url) {
        Ok(url) if url.host_str() == Some("127.0.0.1") => url,
        _ => {
            let error = json!({ "error": "the host of `url` must be 127.0.0.1" });
            return (StatusCode::BAD_REQUEST, Json(error));
        }
    };
    let (sender, receiver) = mpsc::channel(state.queue_capacity);
    tokio::spawn(deliver_events(state.http_client.clone(), url, receiver));
    let mut routes = state.routes.write().expect("`routes` lock is poisoned");
    for subscription in request.subscriptions {
        let type_prefix = subscription.trim_end_matches(".*").to_owned();
        routes.entry(type_prefix).or_default().push(sender.clone());
    }
    let endpoint_id = state.next_id.fetch_add(1, Relaxed).to_string();
    (StatusCode::CREATED, Json(json!({ "id": endpoint_id })))
}

#[derive(Deserialize, Serialize)]
struct Envelope<'a, P> {
    #[serde(skip_deserializing)]
    evt_id: u64,
    #[serde(rename = "type")]
    event_type: &'a str,
    payload: P,
}

struct EncodedEvent<'a> {
    event_type: &'a str,
    body: Bytes,
}

/// Converts a publish request to a delivery body, parsing its payload as `P`.
fn encode_event<'a, P: Deserialize<'a> + Serialize>(
    event_id: u64,
    request_body: &'a [u8],
) -> Option<EncodedEvent<'a>> {
    let mut envelope: Envelope<P> = serde_json::from_slice(request_body).ok()?;
    envelope.evt_id = event_id;
    let mut body = Vec::with_capacity(request_body.len() + 32);
    serde_json::to_writer(&mut body, &envelope).ok()?;
    Some(EncodedEvent {
        event_type: envelope.event_type,
        body: body.into(),
    })
}

async fn publish_message(State(state): State<Arc<RelayState>>, request_body: Bytes) -> StatusCode {
    let id = state.next_id.fetch_add(1, Relaxed);
    let encoded_event = if state.reencode_payloads {
        encode_event::<Value>(id, &request_body)
    } else {
        encode_event::<&RawValue>(id, &request_body)
    };
    let Some(EncodedEvent { event_type, body }) = encoded_event else {
        return StatusCode::BAD_REQUEST;
    };
    let type_prefix = event_type
        .rsplit_once('.')
        .map_or(event_type, |(prefix, _)| prefix);
    let queues = state
        .routes
        .read()
        .expect("`routes` lock is poisoned")
        .get(type_prefix)
        .cloned();
    for queue in queues.unwrap_or_default() {
        let event = QueuedEvent {
            id,
            body: body.clone(),
        };
        if queue.send(event).await.is_err() {
            return StatusCode::INTERNAL_SERVER_ERROR;
        }
    }
    StatusCode::ACCEPTED
}

/// Delivers one endpoint's events in order, one request at a time, with Standard Webhooks
/// signatures.
async fn deliver_events(
    client: reqwest::Client,
    url: reqwest::Url,
    mut queue: mpsc::Receiver<QueuedEvent>,
) {
    let keyed_mac = Hmac::<Sha256>::new_from_slice(url.as_str().as_bytes())
        .expect("HMAC accepts keys of any length");
    while let Some(QueuedEvent { id, body }) = queue.recv().await {
        let timestamp = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs();
        let mac = keyed_mac
            .clone()
            .chain_update(format!("{id}.{timestamp}."))
            .chain_update(&body);
        let signature = format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()));
        let request = client
            .post(url.clone())
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", signature)
            .body(body);
        // A failed request is reported as a lost delivery, so the error is not needed here.
        if let Ok(response) = request.send().await {
            let _ = response.bytes().await;
        }
    }
}
