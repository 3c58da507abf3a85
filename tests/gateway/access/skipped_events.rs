//! An event that a transform skips is hidden from the endpoint's consumer.

use crate::harness::*;
use serde_json::{Value, json};

async fn start_with_paused_transform() -> (Gateway, Receiver) {
    let gateway = Gateway::start_default().await;
    let events = json!([
        {"type": "placed", "identifiers": ["id"]},
        {"type": "canceled", "lifecycle": "retracted", "retracts": ["placed"]},
    ]);
    gateway.put_catalogue(json!({"events": events})).await;
    gateway
        .upload_plugin("own", "test-transform")
        .await
        .expect_success();
    let receiver = gateway
        .create_receiver(
            json!({"consumer": "acme", "paused": true, "transform": {"plugin": "own"}}),
        )
        .await;
    (gateway, receiver)
}

async fn publish_to_consumer(api: &ApiClient, event_type: &str, payload: Value) -> String {
    let message = json!({"type": event_type, "payload": payload, "consumers": ["acme"]});
    expect_string(&api.send_post("/messages", message).await.expect_success()["events"][0]["evtId"])
}

#[tokio::test]
async fn a_consumer_reads_a_body_only_once_the_transform_has_passed_it() {
    let (gateway, receiver) = start_with_paused_transform().await;
    let consumer = gateway
        .create_key(json!({"scopes": ["read"], "consumer": "acme"}))
        .await;
    let skipped = publish_to_consumer(&gateway, "placed", json!({"do": "skip"})).await;
    publish_to_consumer(&gateway, "placed", json!({"id": 2})).await;
    assert_eq!(
        collect_field(
            &consumer
                .list_all(&receiver.get_endpoint_path("/events"))
                .await,
            "body"
        ),
        json!([null, null])
    );

    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    assert_eq!(
        collect_field(&gateway.wait_until_drained(&receiver).await, "state"),
        json!(["skipped", "delivered"])
    );
    let bodies = collect_field(
        &consumer
            .list_all(&receiver.get_endpoint_path("/events"))
            .await,
        "body",
    );
    assert_eq!(
        bodies,
        json!([null, receiver.wait_for_nth_request(1).await.get_text()])
    );
    gateway
        .send_delete(&receiver.get_endpoint_path(""))
        .await
        .expect_success();
    assert_eq!(consumer.get_event(&skipped).await["body"], Value::Null);
    assert!(expect_string(&gateway.get_event(&skipped).await["body"]).contains("skip"));
}

#[tokio::test]
async fn the_retraction_of_a_skipped_event_is_skipped_in_every_ordering() {
    for ordering in ["strict", "keyed", "none"] {
        let (gateway, receiver) = start_with_paused_transform().await;
        let mut expected_states = Vec::new();
        for id in 0..20 {
            let (action, state) = if id % 2 == 0 {
                ("keep", "delivered")
            } else {
                ("skip", "skipped")
            };
            publish_to_consumer(&gateway, "placed", json!({"id": id, "do": action})).await;
            publish_to_consumer(&gateway, "canceled", json!({"id": id})).await;
            expected_states.extend([state; 2]);
        }
        gateway
            .update_endpoint(&receiver, json!({"paused": false, "ordering": ordering}))
            .await;
        assert_eq!(
            collect_field(&gateway.wait_until_drained(&receiver).await, "state"),
            json!(expected_states),
            "{ordering}"
        );
        gateway
            .wait_for_event_state(
                &publish_to_consumer(&gateway, "canceled", json!({"id": 1})).await,
                "skipped",
            )
            .await;
        assert_eq!(receiver.received_requests().len(), 20);
    }
}

#[tokio::test]
async fn a_message_status_ignores_skipped_events() {
    let (gateway, receiver) = start_with_paused_transform().await;
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    publish_to_consumer(&gateway, "placed", json!({"do": "skip"})).await;
    let other = gateway.create_receiver(json!({"consumer": "acme"})).await;
    publish_to_consumer(&gateway, "placed", json!({"do": "skip"})).await;
    gateway.wait_until_drained(&receiver).await;
    gateway.wait_until_drained(&other).await;
    assert_eq!(
        collect_field(&gateway.list_all("/messages").await, "status"),
        json!(["unrouted", "delivered"])
    );
}
