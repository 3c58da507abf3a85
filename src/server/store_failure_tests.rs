//! Fails the first store call of a scenario, then the second, and so on, and checks the invariants
//! after each.

use crate::{
    config::Settings,
    platform::fail_point::{FailPoint, FailureTiming, replace_fail_point},
    server::Server,
};
use bytes::Bytes;
use http::{HeaderMap, Method};
use postern_receiver::Verifier;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::{
    net::TcpListener,
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

const ADMIN_KEY: &str = "an-admin-key-for-the-tests";
const SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYX";

struct Scenario {
    http: reqwest::Client,
    api: String,
    tenant: String,
    receiver: String,
    requests: mpsc::UnboundedReceiver<(HeaderMap, Bytes)>,
}

impl Scenario {
    /// After a 503 it repeats the request with the same `Idempotency-Key`.
    async fn send_request(&self, method: Method, path: &str, body: Value) -> Value {
        let key = rand::random::<u64>();
        loop {
            let request = self
                .http
                .request(method.clone(), format!("{}{path}", self.api))
                .bearer_auth(ADMIN_KEY);
            let request = request
                .header("postern-tenant", &self.tenant)
                .header("idempotency-key", key);
            let response = request.body(body.to_string()).send().await.unwrap();
            let (status, text) = (response.status(), response.text().await.unwrap());
            if status != 503 {
                assert!(status.is_success(), "{method} {path}: {status} {text}");
                return serde_json::from_str(&text).unwrap();
            }
        }
    }

    async fn list_oldest_first(&self, path: &str) -> Vec<Value> {
        self.send_request(Method::GET, path, Value::Null).await["data"]
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .cloned()
            .collect()
    }

    /// Takes the next request, confirms it with a receipt and returns its body.
    async fn receive_event(&mut self) -> Value {
        let (headers, body) = self.requests.recv().await.unwrap();
        let receipt = Verifier::new([SECRET.parse().unwrap()])
            .verify(&headers, &body)
            .unwrap()
            .receipt()
            .unwrap();
        self.send_request(Method::POST, "/webhook-receipts", json!(receipt))
            .await;
        serde_json::from_slice(&body).unwrap()
    }

    /// Returns the endpoint's route.
    async fn create_tenant(&mut self, slug: String) -> String {
        self.send_request(
            Method::POST,
            "/tenants",
            json!({"slug": slug, "privateDestinations": "tenant"}),
        )
        .await;
        self.tenant = slug;
        let catalogue = json!({"networks": [{"chainId": 1, "finalityDepth": 12}], "events": [
            {"type": "note"},
            {"type": "log.seen", "family": "chain-log", "lifecycle": "provisional",
             "personalData": ["from"]},
            {"type": "log.gone", "family": "chain-log", "lifecycle": "retracted",
             "retracts": ["log.seen"]},
        ]});
        self.send_request(Method::PUT, "/catalogue", catalogue)
            .await;
        let endpoint = json!({
            "url": self.receiver,
            "secret": SECRET,
            "subscriptions": ["note", "log.*"],
            "counterSignedReceipts": true,
            "receiptTimeoutSeconds": 60,
        });
        format!(
            "/webhooks/{}",
            self.send_request(Method::POST, "/webhooks", endpoint).await["id"]
                .as_str()
                .unwrap()
        )
    }

    /// Returns whether the scenario reached the failing call.
    async fn run_with_failure(&mut self, timing: FailureTiming, call_index: usize) -> bool {
        let endpoint = self.create_tenant(format!("run-{call_index}")).await;
        let (block, transaction) = (format!("0x{:064x}", 0xb10c), format!("0x{:064x}", 1));
        let log = json!({
            "chainId": 1,
            "blockNumber": 7,
            "blockHash": block,
            "transactionHash": transaction,
            "logIndex": 0,
            "from": "someone",
        });

        replace_fail_point(Some(FailPoint {
            timing,
            remaining_calls: call_index,
        }));
        let published = self
            .send_request(
                Method::POST,
                "/messages",
                json!({"type": "log.seen", "payload": log}),
            )
            .await;
        let seen = self.receive_event().await;
        let reorganised = self
            .send_request(
                Method::POST,
                "/chains/1/reorgs",
                json!({"removedBlocks": [block]}),
            )
            .await;
        let noted = self
            .send_request(
                Method::POST,
                "/messages",
                json!({"type": "note", "payload": 1}),
            )
            .await;
        let (gone, note) = (self.receive_event().await, self.receive_event().await);
        let events = loop {
            let events = self.list_oldest_first(&format!("{endpoint}/events")).await;
            // The reorganisation may come before the first event's success is recorded.
            let has_state = |index: usize, state: &str| events[index]["state"] == state;
            if (has_state(0, "delivered") || has_state(0, "canceled"))
                && has_state(1, "delivered")
                && has_state(2, "delivered")
            {
                break events;
            }
            sleep(Duration::from_millis(20)).await;
        };
        let has_failed = replace_fail_point(None).is_none();

        assert_eq!(
            (&seen["evt_id"], seen["payload"].get("from")),
            (&published["events"][0]["evtId"], None)
        );
        assert_eq!(reorganised["eventsRetracted"], 1);
        assert_eq!(
            (&gone["type"], &gone["supersedes"]),
            (&json!("log.gone"), &seen["evt_id"])
        );
        assert_eq!(note["evt_id"], noted["events"][0]["evtId"]);
        let stored = Vec::from_iter(
            events
                .iter()
                .map(|event| (&event["evtId"], event["attempts"].as_u64())),
        );
        assert_eq!(
            stored,
            [&seen, &gone, &note].map(|body| (&body["evt_id"], Some(1)))
        );
        assert_eq!(self.list_oldest_first("/webhook-receipts").await.len(), 3);
        assert!(
            self.requests.is_empty(),
            "an event was sent twice with no crash"
        );
        has_failed
    }
}

async fn fail_each_call(timing: FailureTiming) {
    crate::install_tls_provider();
    let directory = tempfile::tempdir().unwrap();
    let settings = Settings {
        listen: Some("127.0.0.1:0".into()),
        data_dir: Some(directory.path().into()),
        admin_key: Some(ADMIN_KEY.into()),
        allow_destinations: Some("127.0.0.0/8".into()),
        ..Settings::default()
    };
    let metrics = metrics_exporter_prometheus::PrometheusBuilder::new()
        .build_recorder()
        .handle();
    let server = Server::from_config(settings.resolve_config().unwrap(), metrics)
        .await
        .unwrap();
    let api = format!("http://{}/api/v2", server.get_config().listen);
    let server = tokio::spawn(server.run_until(CancellationToken::new()));

    let (listener, (sender, requests)) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        mpsc::unbounded_channel(),
    );
    let receiver = format!("http://{}/", listener.local_addr().unwrap());
    let router = axum::Router::new().fallback(async move |headers: HeaderMap, body: Bytes| {
        sender.send((headers, body)).unwrap()
    });
    tokio::spawn(async { axum::serve(listener, router).await });

    let http = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap();
    let mut scenario = Scenario {
        http,
        api,
        tenant: "default".into(),
        receiver,
        requests,
    };
    for call in 0.. {
        println!("failing call {call}");
        let has_failed = timeout(
            Duration::from_secs(60),
            scenario.run_with_failure(timing, call),
        )
        .await
        .expect("the scenario is stuck");
        assert!(!server.is_finished(), "the server ended");
        if !has_failed {
            return assert!(call > 50, "the scenario made only {call} store calls");
        }
    }
}

fn run_on_own_runtime(timing: FailureTiming) {
    crate::build_multi_thread_runtime("intake")
        .unwrap()
        .block_on(fail_each_call(timing));
}

#[test]
fn the_invariants_hold_whichever_store_call_is_not_made() {
    run_on_own_runtime(FailureTiming::BeforeCall);
}

#[test]
fn the_invariants_hold_whichever_store_call_loses_its_response() {
    run_on_own_runtime(FailureTiming::AfterCall);
}
