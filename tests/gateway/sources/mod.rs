//! Third parties' webhooks: verified, deduplicated and forwarded.

mod corpus;
mod family_failures;
mod forms;
mod forwarding;
mod hmac_settings;
mod providers;
mod requests;
mod uploads;
mod vectors;

use crate::harness::*;
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

const SECRET: &str = "the-providers-secret";
const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

/// A request as a provider sends it.
#[derive(Clone)]
struct Webhook {
    headers: Vec<(String, String)>,
    body: Bytes,
}

impl Webhook {
    fn new(content_type: &str, body: impl AsRef<[u8]>) -> Self {
        Self {
            headers: Vec::new(),
            body: Bytes::copy_from_slice(body.as_ref()),
        }
        .with_header("content-type", content_type)
    }

    fn with_header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.retain(|(other, _)| other != name);
        self.headers.push((name.into(), value.to_string()));
        self
    }

    /// The HMAC-SHA256 of `prefix` and the body.
    fn compute_mac(&self, key: impl AsRef<[u8]>, prefix: &str) -> Vec<u8> {
        let mac = Hmac::<sha2::Sha256>::new_from_slice(key.as_ref()).unwrap();
        mac.chain_update(prefix)
            .chain_update(&self.body)
            .finalize()
            .into_bytes()
            .to_vec()
    }

    fn compute_hex_mac(&self, prefix: &str) -> String {
        hex::encode(self.compute_mac(SECRET, prefix))
    }

    fn sign_as_github(self, event: &str, delivery: &str) -> Self {
        let signature = format!("sha256={}", self.compute_hex_mac(""));
        self.with_header("x-hub-signature-256", signature)
            .with_header("x-github-event", event)
            .with_header("x-github-delivery", delivery)
    }

    fn sign_as_stripe(self) -> Self {
        let now = get_unix_time();
        let signature = format!(
            "t={now},v0=00,v1=00,v1={}",
            self.compute_hex_mac(&format!("{now}."))
        );
        self.with_header("stripe-signature", signature)
    }

    fn sign_as_paddle(self) -> Self {
        let now = get_unix_time();
        let signature = format!(
            "ts={now};h1=00;h1={}",
            self.compute_hex_mac(&format!("{now}:"))
        );
        self.with_header("paddle-signature", signature)
    }
}

fn get_unix_time() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn encode_as_form(json: &[u8]) -> Webhook {
    Webhook::new(
        FORM,
        format!(
            "payload={}",
            String::from_iter(form_urlencoded::byte_serialize(json))
        ),
    )
}

struct Source {
    /// The source's API path.
    path: String,
    url: String,
    http: reqwest::Client,
}

impl Source {
    async fn create_default(api: &ApiClient, plugin: &str) -> Self {
        Self::create_with_settings(api, plugin, json!({})).await
    }

    async fn create_with_settings(api: &ApiClient, plugin: &str, settings: Value) -> Self {
        let mut merged_settings = json!({"name": plugin, "plugin": plugin, "secrets": [SECRET]});
        json_patch::merge(&mut merged_settings, &settings);
        let source = api
            .send_post("/sources", merged_settings)
            .await
            .expect_success();
        Self {
            path: format!("/sources/{}", expect_string(&source["id"])),
            url: expect_string(&source["url"]),
            http: api.http.clone(),
        }
    }

    async fn send_webhook(&self, webhook: &Webhook) -> ApiResponse {
        let request = self.http.post(&self.url).body(webhook.body.clone());
        ApiResponse::from_request(
            webhook
                .headers
                .iter()
                .fold(request, |request, (name, value)| {
                    request.header(name, value)
                }),
        )
        .await
        .unwrap()
    }
}

async fn count_messages(api: &ApiClient) -> usize {
    api.list_all("/messages").await.as_array().unwrap().len()
}

/// The catalogue of `docs/sources-personal-data.md`.
async fn withhold_emails(api: &ApiClient) {
    let events =
        ["github.*", "stripe.*"].map(|name| json!({"type": name, "personalData": ["**.*email*"]}));
    api.put_catalogue(json!({"events": events})).await;
}

/// A `raw` endpoint that has acknowledged every personal field.
async fn create_fat_raw_receiver(api: &ApiClient) -> Receiver {
    let receiver = api.create_receiver(json!({"format": "raw"})).await;
    let fields = api
        .send_get(&receiver.get_endpoint_path("/consent"))
        .await
        .expect_success()["fields"]
        .take();
    api.update_endpoint(&receiver, crate::consent::build_fat_settings(fields))
        .await;
    receiver
}

#[track_caller]
fn assert_unchanged(request: &ReceivedRequest, webhook: &Webhook) {
    assert!(request.body == webhook.body, "the body changed");
    for (name, value) in &webhook.headers {
        assert_eq!(request.get_header(name), value, "{name}");
    }
}
