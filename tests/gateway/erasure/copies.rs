//! The other stored copies of a payload: a provider's request, a transform's output, and the
//! retractions that a reorganisation derives.

use super::*;
use hmac::{Hmac, KeyInit, Mac};

const SECRET: &str = "the-providers-secret";

#[tokio::test]
async fn a_raw_endpoint_loses_the_providers_bytes_signature_and_personal_headers() {
    let gateway = Gateway::start_default().await;
    let personal_paths = ["customer.email", "x-github-delivery", "phone"];
    let entry =
        json!({"type": "github.*", "personalData": personal_paths, "subjects": ["customer.id"]});
    gateway.put_catalogue(json!({"events": [entry]})).await;
    let raw_receiver = create_fat_receiver(&gateway, json!({"format": "raw"})).await;
    let envelope_receiver = create_fat_receiver(&gateway, json!({})).await;
    let settings = json!({"name": "github", "plugin": "github", "secrets": [SECRET]});
    let source = gateway
        .send_post("/sources", settings)
        .await
        .expect_success();

    let json_text = build_fat_order("ada").to_string();
    let body = form_urlencoded::Serializer::new(String::new())
        .append_pair("payload", &json_text)
        .finish();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(SECRET.as_bytes()).unwrap();
    let signature = hex::encode(mac.chain_update(&body).finalize().into_bytes());
    let request = gateway
        .http
        .post(format!(
            "{}?phone=555&shop=1",
            expect_string(&source["url"])
        ))
        .header("content-type", "application/x-www-form-urlencoded")
        .header("x-hub-signature-256", format!("sha256={signature}"))
        .header("x-github-event", "push")
        .header("x-github-delivery", "delivery-1")
        .body(body.clone());
    ApiResponse::from_request(request)
        .await
        .unwrap()
        .expect_success();
    let first = raw_receiver.wait_for_nth_request(1).await;
    assert_eq!(first.get_text(), body);
    assert_eq!(first.get_header("x-github-delivery"), "delivery-1");
    let first_envelope = envelope_receiver.wait_for_nth_request(1).await;
    assert_eq!(
        first_envelope.parse_json()["provider"]["query"],
        "phone=555&shop=1"
    );

    assert_eq!(erase_subject(&gateway, "ada").await, 1);
    assert_eq!(count_rows(&gateway, "bodies").await, 0);
    for request in [first, first_envelope] {
        gateway
            .wait_for_event_state(&request.get_event_id(), "delivered")
            .await;
        resend_event(&gateway, &request.get_event_id()).await;
    }
    let second = raw_receiver.wait_for_nth_request(2).await;
    assert_eq!(second.parse_json(), build_thin_order("ada"));
    let names = [
        "content-type",
        "x-github-event",
        "x-github-delivery",
        "x-hub-signature-256",
    ];
    assert_eq!(
        names.map(|name| second.get_header(name)),
        ["application/json", "push", "", ""]
    );
    let second_envelope = envelope_receiver.wait_for_nth_request(2).await.parse_json();
    assert_eq!(second_envelope["provider"]["query"], "shop=1");
}

#[tokio::test]
async fn a_transform_runs_again_on_the_thin_payload() {
    let gateway = start_order_gateway().await;
    gateway
        .upload_plugin("wrap", "cloudevents")
        .await
        .expect_success();
    let receiver = create_fat_receiver(
        &gateway,
        json!({"transform": {"plugin": "wrap", "config": {"source": "/shop"}}}),
    )
    .await;
    let event = gateway.publish_message(ORDER, build_fat_order("ada")).await;
    gateway.wait_for_event_state(&event, "delivered").await;
    assert_eq!(count_rows(&gateway, "bodies").await, 1);

    assert_eq!(erase_subject(&gateway, "ada").await, 1);
    assert_eq!(count_rows(&gateway, "bodies").await, 0);
    resend_event(&gateway, &event).await;
    let requests = receiver.wait_for_requests(2).await;
    assert_eq!(requests[0].parse_json()["data"], build_fat_order("ada"));
    assert_eq!(requests[1].parse_json()["data"], build_thin_order("ada"));
}

fn build_bare_log() -> Value {
    json!({"chainId": 1, "blockNumber": 9, "blockHash": "0xb9", "transactionHash": "0xf1", "logIndex": 0})
}

fn build_thin_log() -> Value {
    let mut log = build_bare_log();
    log["value"] = json!("7");
    log
}

/// Delivers one log from `0xA11CE` to a fat endpoint, and pauses that endpoint.
async fn deliver_log() -> (Gateway, Receiver) {
    let gateway = Gateway::start_default().await;
    let entries = json!([
        {
            "type": "log.seen", "family": "chain-log", "lifecycle": "provisional", "optIn": false,
            "personalData": ["from"], "subjects": ["from"],
        },
        {"type": "log.removed", "family": "chain-log", "lifecycle": "retracted", "retracts": ["log.seen"]},
    ]);
    let networks = json!([{"chainId": 1, "finalityDepth": 3}]);
    gateway
        .put_catalogue(json!({"networks": networks, "events": entries}))
        .await;
    let receiver = create_fat_receiver(&gateway, json!({})).await;
    let mut log = build_thin_log();
    log["from"] = json!("0xA11CE");
    gateway.publish_message("log.seen", log.clone()).await;
    assert_eq!(wait_for_payload(&receiver, 1).await, log);
    gateway
        .update_endpoint(&receiver, json!({"paused": true}))
        .await;
    (gateway, receiver)
}

async fn remove_block(api: &ApiClient) {
    let response = api
        .send_post("/chains/1/reorgs", json!({"removedBlocks": ["0xb9"]}))
        .await;
    assert_eq!(response.expect_success()["eventsRetracted"], 1);
}

#[tokio::test]
async fn a_derived_retraction_is_still_sent_whether_the_reorg_precedes_or_follows_the_erasure() {
    for (scope, expected) in [
        ("personalData", build_thin_log()),
        ("payload", build_bare_log()),
    ] {
        for is_reorg_first in [true, false] {
            let (gateway, receiver) = deliver_log().await;
            if is_reorg_first {
                remove_block(&gateway).await;
            }
            let erasure =
                run_erasure(&gateway, json!({"subject": "0xa11ce", "scope": scope})).await;
            assert_eq!(erasure["messagesErased"], 1);
            if !is_reorg_first {
                remove_block(&gateway).await;
            }
            gateway
                .update_endpoint(&receiver, json!({"paused": false}))
                .await;
            let payload = wait_for_payload(&receiver, 2).await;
            assert_eq!(
                payload, expected,
                "{scope}, is_reorg_first: {is_reorg_first}"
            );
        }
    }
}

#[tokio::test]
async fn a_derived_retraction_is_still_sent_after_retention_has_deleted_its_original() {
    let (mut gateway, receiver) = deliver_log().await;
    let interval = "POSTERN_CLEANUP_INTERVAL_SECONDS";
    gateway.env.insert(interval.into(), "0.05".into());
    gateway.restart_process().await;
    remove_block(&gateway).await;
    gateway
        .send_patch("/tenants/default", json!({"retentionSeconds": 0.001}))
        .await
        .expect_success();
    wait_for_row_count(&gateway, "messages", 1).await;

    let erasure = run_erasure(&gateway, json!({"subject": "0xa11ce", "scope": "payload"})).await;
    assert_eq!(erasure["messagesErased"], 1);
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    assert_eq!(wait_for_payload(&receiver, 2).await, build_bare_log());
}
