//! Retractions, finality and reorganisations.

mod concurrent_changes;
mod finality;
mod model;
mod reorgs;
mod retractions;

use crate::harness::*;
use serde_json::{Value, json};

const FINALITY_DEPTH: i64 = 3;
const PROVISIONAL: &str = "log.provisional";
const FINAL: &str = "log.final";

fn build_catalogue(depth: i64) -> Value {
    json!({
        "networks": [
            {"chainId": 1, "finalityDepth": depth},
            {"chainId": 2, "finalityDepth": 0, "enabled": false},
        ],
        "events": [
            {
                "type": PROVISIONAL,
                "family": "chain-log",
                "lifecycle": "provisional",
                "personalData": ["from"],
            },
            {"type": FINAL, "family": "chain-log", "personalData": ["from"]},
            {
                "type": "log.retracted",
                "family": "chain-log",
                "lifecycle": "retracted",
                "retracts": [PROVISIONAL, FINAL],
            },
            {"type": "note"},
        ],
    })
}

async fn start_chain_gateway() -> Gateway {
    let gateway = Gateway::start_default().await;
    gateway.put_catalogue(build_catalogue(FINALITY_DEPTH)).await;
    gateway
}

/// Returns the settings of an endpoint that also subscribes to provisional events.
fn build_all_events_settings() -> Value {
    json!({"subscriptions": ["log.*", "note"]})
}

fn build_log(block: i64, hash: &str, index: i64) -> Value {
    json!({
        "chainId": 1,
        "blockNumber": block,
        "blockHash": hash,
        "transactionHash": "0xf1",
        "logIndex": index,
        "from": "0xpayer",
        "value": "7",
    })
}

async fn report_head(api: &ApiClient, number: i64) -> Value {
    api.send_post("/chains/1/heads", json!({"blockNumber": number}))
        .await
        .expect_success()
}

/// Returns the numbers of canceled and retracted events.
async fn report_reorg(api: &ApiClient, body: Value) -> (u64, u64) {
    let counts = api
        .send_post("/chains/1/reorgs", body)
        .await
        .expect_success();
    (
        counts["eventsCanceled"].as_u64().unwrap(),
        counts["eventsRetracted"].as_u64().unwrap(),
    )
}

async fn remove_block(api: &ApiClient, hash: &str) -> (u64, u64) {
    report_reorg(api, json!({"removedBlocks": [hash]})).await
}

fn get_envelopes(receiver: &Receiver) -> Value {
    receiver
        .received_requests()
        .iter()
        .map(ReceivedRequest::parse_json)
        .collect()
}
