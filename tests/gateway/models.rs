//! A seeded mix of operator actions, receiver failures and crashes, checked against the delivery
//! guarantees. `POSTERN_TEST_SEED` selects another seed.

use crate::{evidence::build_receipt, harness::*};
use http::StatusCode;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

/// State shared by the receivers and the test.
struct SharedState {
    api: ApiClient,
    random: StdRng,
    is_unreliable: bool,
}

fn install_unreliable_handler(
    receiver: &Receiver,
    shared_state: &Arc<Mutex<SharedState>>,
    sends_receipts: bool,
) {
    let shared_state = shared_state.clone();
    let secret = receiver.secret.clone();
    receiver.set_handler(move |request| {
        let mut shared_state = shared_state.lock();
        let roll = if shared_state.is_unreliable {
            shared_state.random.random_range(0..20)
        } else {
            19
        };
        let receipt_request = shared_state
            .api
            .build_request(http::Method::POST, "/webhook-receipts")
            .json(&build_receipt(&secret, &request));
        async move {
            if sends_receipts && roll > 6 {
                _ = receipt_request.send().await;
            }
            match roll {
                0 => StatusCode::BAD_REQUEST,
                1..6 => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::OK,
            }
        }
    });
}

async fn start_gateway() -> Gateway {
    let gateway = Gateway::start_default().await;
    let events = json!([
        {"type": "plain", "personalData": ["email"]},
        {"type": "log", "family": "chain-log", "personalData": ["email"]},
        {
            "type": "log.undone",
            "family": "chain-log",
            "lifecycle": "retracted",
            "retracts": ["log"],
        },
    ]);
    gateway
        .put_catalogue(json!({"networks": [{"chainId": 1, "finalityDepth": 0}], "events": events}))
        .await;
    gateway
}

/// Creates a strict, a keyed and an unordered receiver, and a strict one that sends receipts.
async fn create_receivers(
    api: &ApiClient,
    shared_state: &Arc<Mutex<SharedState>>,
) -> Vec<Receiver> {
    let mut receivers = Vec::new();
    for (ordering, sends_receipts) in [
        ("strict", false),
        ("keyed", false),
        ("none", false),
        ("strict", true),
    ] {
        let settings = json!({
            "ordering": ordering,
            "counterSignedReceipts": sends_receipts,
            "receiptTimeoutSeconds": 1,
            "retry": {"baseSeconds": 0.005, "maxWaitSeconds": 0.05},
            "breaker": {"threshold": 3, "probeSeconds": 0.01},
        });
        let receiver = api.create_receiver(settings).await;
        install_unreliable_handler(&receiver, shared_state, sends_receipts);
        receivers.push(receiver);
    }
    receivers
}

/// The random operations of one run, and the ids that they produced.
struct Workload {
    random: StdRng,
    message_ids: Vec<String>,
    event_ids: Vec<String>,
    resent_ids: HashSet<String>,
    block_number: i64,
}

impl Workload {
    fn new(seed: u64) -> Self {
        Self {
            random: StdRng::seed_from_u64(seed),
            message_ids: Vec::new(),
            event_ids: Vec::new(),
            resent_ids: HashSet::new(),
            block_number: 1,
        }
    }

    /// Performs a random operator action. Returns `None` if the draw selects none.
    async fn run_operator_action(
        &mut self,
        gateway: &ApiClient,
        receivers: &[Receiver],
    ) -> Option<ApiResponse> {
        let receiver = receivers.choose(&mut self.random).unwrap();
        let recent_event_ids = &self.event_ids[self.event_ids.len().saturating_sub(24)..];
        let event_id = recent_event_ids.choose(&mut self.random);
        let response = match (self.random.random_range(0..40), event_id) {
            (0..4, Some(event_id)) => {
                self.resent_ids.insert(event_id.clone());
                gateway
                    .send_post(&format!("/webhooks/events/{event_id}/retries"), json!({}))
                    .await
            }
            (4..7, Some(event_id)) => {
                gateway
                    .send_post(&format!("/webhooks/events/{event_id}/stop"), json!({}))
                    .await
            }
            (7..10, _) => {
                let patch = json!({"paused": self.random.random_bool(0.4)});
                gateway
                    .send_patch(&receiver.get_endpoint_path(""), patch)
                    .await
            }
            (10, _) => {
                let range = json!({"chainId": 1, "fromBlock": (self.block_number - 2).max(0)});
                gateway
                    .send_post(&receiver.get_endpoint_path("/replays"), range)
                    .await
            }
            (11, Some(_)) => {
                let recent_ids = &self.message_ids[self.message_ids.len().saturating_sub(5)..];
                let message_id = recent_ids.choose(&mut self.random).unwrap();
                gateway
                    .send_delete(&format!("/messages/{message_id}/payload"))
                    .await
            }
            (12..15, _) => {
                let head = json!({"blockNumber": self.block_number});
                gateway.send_post("/chains/1/heads", head).await
            }
            (15..17, _) => {
                let reorg = json!({"removedBlocks": [format!("0x{}", self.block_number)]});
                self.block_number += 1;
                gateway.send_post("/chains/1/reorgs", reorg).await
            }
            (17..19, _) => {
                gateway
                    .send_post(&receiver.get_endpoint_path("/test-events"), json!({}))
                    .await
            }
            _ => return None,
        };
        Some(response)
    }

    async fn publish_random_message(&mut self, api: &ApiClient, log_index: usize) {
        self.block_number += i64::from(self.random.random_bool(0.2));
        let payload = json!({
            "chainId": 1,
            "blockNumber": self.block_number,
            "blockHash": format!("0x{}", self.block_number),
            "transactionHash": "0x1",
            "logIndex": log_index,
            "email": "marked",
        });
        let event_type = ["plain", "log"].choose(&mut self.random);
        let key = self.random.random_range(0..3).to_string();
        let message = json!({"type": event_type, "orderingKey": key, "payload": payload});
        let response = api.send_post("/messages", message).await.expect_success();
        self.message_ids.push(expect_string(&response["id"]));
        for event in response["events"].as_array().unwrap() {
            self.event_ids.push(expect_string(&event["evtId"]));
        }
    }
}

async fn run_scenario(seed: u64) {
    println!("seed {seed}");
    let mut gateway = start_gateway().await;
    let shared_state = Arc::new(Mutex::new(SharedState {
        api: gateway.api.clone(),
        random: StdRng::seed_from_u64(!seed),
        is_unreliable: true,
    }));
    let receivers = create_receivers(&gateway, &shared_state).await;

    let mut workload = Workload::new(seed);
    for step in 0..250 {
        if let Some(response) = workload.run_operator_action(&gateway, &receivers).await {
            assert!(
                response.status < 300 || [409, 429].contains(&response.status),
                "{}",
                response.text
            );
        } else if step % 80 == 79 {
            gateway.kill_and_restart().await;
            shared_state.lock().api = gateway.api.clone();
        } else {
            workload.publish_random_message(&gateway, step).await;
        }
    }

    gateway.kill_and_restart().await;
    *shared_state.lock() = SharedState {
        api: gateway.api.clone(),
        random: workload.random,
        is_unreliable: false,
    };
    gateway
        .send_post(
            "/chains/1/heads",
            json!({"blockNumber": workload.block_number}),
        )
        .await
        .expect_success();
    drain_and_check(
        &gateway,
        &receivers,
        &workload.event_ids,
        &workload.resent_ids,
    )
    .await;
}

/// `event_ids` has one id per receiver for each message, in the order of `receivers`.
async fn drain_and_check(
    api: &ApiClient,
    receivers: &[Receiver],
    event_ids: &[String],
    resent_ids: &HashSet<String>,
) {
    let messages = api.list_all("/messages").await;
    let ordering_keys: HashMap<_, _> = messages
        .as_array()
        .unwrap()
        .iter()
        .map(|message| {
            (
                expect_string(&message["id"]),
                message["orderingKey"].clone(),
            )
        })
        .collect();
    for (index, receiver) in receivers.iter().enumerate() {
        api.update_endpoint(receiver, json!({"paused": false}))
            .await;
        // This times out if an unfinished event can make no progress.
        let recorded = api.wait_until_drained(receiver).await;
        let recorded = recorded.as_array().unwrap();
        let get_ordering_group = |event: &Value| match index {
            1 => ordering_keys
                .get(&expect_string(&event["messageId"]))
                .map(Value::to_string)
                .unwrap_or_default(),
            2 => expect_string(&event["id"]),
            _ => String::new(),
        };
        assert_delivery_guarantees(
            recorded,
            &receiver.received_requests(),
            resent_ids,
            get_ordering_group,
        );
        for id in event_ids.iter().skip(index).step_by(receivers.len()) {
            assert!(
                recorded.iter().any(|event| event["id"] == **id),
                "accepted event {id} is missing"
            );
        }
    }
}

fn assert_delivery_guarantees(
    recorded: &[Value],
    requests: &[ReceivedRequest],
    resent: &HashSet<String>,
    get_ordering_group: impl Fn(&Value) -> String,
) {
    let mut first_indexes = HashMap::new();
    for (index, request) in requests.iter().enumerate() {
        assert!(
            !request.get_text().contains("marked"),
            "a personal field was sent"
        );
        let first_request =
            &requests[*first_indexes.entry(request.get_event_id()).or_insert(index)];
        // Erasure reduces a retraction to its chain fields.
        assert!(
            first_request.body == request.body
                || request.parse_json()["lifecycle_state"] == "retracted",
            "two attempts differ"
        );
    }
    let mut latest_indexes = HashMap::new();
    for event in recorded
        .iter()
        .filter(|event| event["type"] != "webhook.test")
    {
        let id = expect_string(&event["id"]);
        let state = expect_string(&event["state"]);
        let Some(&index) = first_indexes.get(&id) else {
            assert!(
                ["stopped", "canceled", "expired"].contains(&&*state),
                "never attempted: {event}"
            );
            continue;
        };
        assert!(
            state != "canceled" || !event["replacedBy"].is_null(),
            "delivered and canceled but not retracted: {event}"
        );
        if let Some(cause) = event["supersedes"].as_str() {
            assert!(
                requests[index..]
                    .iter()
                    .all(|request| request.get_event_id() != cause),
                "sent after its retraction: {event}"
            );
        }
        if !resent.contains(&id) {
            assert!(
                latest_indexes
                    .insert(get_ordering_group(event), index)
                    .is_none_or(|previous_index| previous_index < index),
                "first delivered out of order: {event}"
            );
        }
    }
}

#[tokio::test]
async fn any_mix_of_operations_and_crashes_preserves_the_delivery_guarantees() {
    for seed in
        std::env::var("POSTERN_TEST_SEED").map_or(vec![1, 2], |seed| vec![seed.parse().unwrap()])
    {
        run_scenario(seed).await;
    }
}
