//! From publish to receiver: signed, shaped, unaltered and in order.

use crate::harness::*;
use serde_json::json;

#[tokio::test]
async fn an_event_arrives_shaped_and_the_stock_library_verifies_it() {
    let gateway = Gateway::start_default().await;
    gateway
        .put_catalogue(json!({"events": [{"type": "github.*", "personalData": ["**.*email*"]}]}))
        .await;
    let receiver = gateway.create_receiver(json!({})).await;
    let message = json!({
        "type": "github.push",
        "sourceId": "p1",
        "payload": {"commits": [{"author": {"Email": "a@b.c", "name": "A"}}]},
    });
    let accepted = gateway.send_post("/messages", message).await;
    assert_eq!(accepted.status, 202);

    let request = receiver.wait_for_nth_request(1).await;
    standardwebhooks::Webhook::new(&receiver.secret)
        .unwrap()
        .verify(&request.body, &request.headers)
        .unwrap();
    let mut body = request.parse_json();
    let id = expect_string(&accepted.json["events"][0]["evtId"]);
    assert_eq!(
        expect_string(&body["timestamp"].take()).len(),
        "2027-01-02T10:00:00.000Z".len()
    );
    let envelope = json!({
        "evt_id": id,
        "type": "github.push",
        "version": 1,
        "timestamp": null,
        "source_id": "github.push:v1:p1",
        "lifecycle_state": "final",
        "payload": {"commits": [{"author": {"name": "A"}}]},
    });
    assert_eq!(
        (
            body,
            request.get_event_id(),
            request.get_header("webhook-endpoint-id")
        ),
        (envelope, id.clone(), &*receiver.id)
    );
    assert_eq!(
        gateway.wait_for_event_state(&id, "delivered").await["body"],
        request.get_text()
    );
    let attempt = &gateway.list_attempts(&id).await[0];
    assert_eq!(
        attempt["deliveryId"],
        request.get_header("webhook-delivery-id")
    );
    assert_eq!(
        attempt["contentHash"],
        postern_receiver::content_hash(&request.body)
    );
    assert_eq!(
        gateway
            .send_get(&format!(
                "/messages/{}",
                expect_string(&accepted.json["id"])
            ))
            .await
            .expect_success()["status"],
        "delivered"
    );
}

/// Publishes `payload` verbatim, and returns the body that the raw endpoint receives.
async fn publish_and_receive(gateway: &Gateway, receiver: &Receiver, payload: &[u8]) -> Vec<u8> {
    let body = [br#"{"type":"t","payload":"#, payload, b"}"].concat();
    let number = receiver.received_requests().len() + 1;
    gateway
        .send_request(http::Method::POST, "/messages", body)
        .await
        .expect_success();
    receiver.wait_for_nth_request(number).await.body.into()
}

async fn start_raw_gateway() -> (Gateway, Receiver) {
    let gateway = Gateway::start_default().await;
    gateway
        .put_catalogue(
            json!({"events": [{"type": "t", "personalData": ["**.secret"], "schema": {}}]}),
        )
        .await;
    let receiver = gateway.create_receiver(json!({"format": "raw"})).await;
    (gateway, receiver)
}

#[tokio::test]
async fn every_json_token_is_delivered_byte_for_byte() {
    let (gateway, receiver) = start_raw_gateway().await;
    let edge_cases = format!(
        r#"{{"z":{},"a":1.10,"a":1e400,"n":"\u0000","half":"\ud800","e":"😀\ud83d\ude00","m":-0"#,
        "9".repeat(78)
    );
    let deepest = "[".repeat(128) + &"]".repeat(128);
    for payload in [&format!("{edge_cases}}}"), "null", "\"text\"", &deepest] {
        assert_eq!(
            publish_and_receive(&gateway, &receiver, payload.as_bytes()).await,
            payload.as_bytes()
        );
    }
    let stripped = publish_and_receive(
        &gateway,
        &receiver,
        format!(r#"{edge_cases},"SECRET":1}}"#).as_bytes(),
    )
    .await;
    assert_eq!(stripped, format!("{edge_cases}}}").as_bytes());
    assert_eq!(
        receiver
            .wait_for_nth_request(1)
            .await
            .get_header("webhook-type"),
        "t"
    );
}

#[tokio::test]
#[ignore = "needs POSTERN_TEST_PAYLOADS"]
async fn every_valid_json_document_is_delivered_byte_for_byte() {
    let (gateway, receiver) = start_raw_gateway().await;
    for (name, payload) in read_payload_files("json-valid") {
        assert_eq!(
            publish_and_receive(&gateway, &receiver, &payload).await,
            payload.trim_ascii(),
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_later_event_waits_while_an_earlier_one_backs_off() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({"retry": {"baseSeconds": 0.05}}))
        .await;
    receiver.set_statuses([503, 429, 200, 400, 200]);
    let mut ids = Vec::new();
    for n in 0..3 {
        ids.push(gateway.publish_message("t", json!(n)).await);
    }
    let events = gateway.wait_until_drained(&receiver).await;
    assert_eq!(
        receiver.get_event_ids(),
        [0, 0, 0, 1, 2].map(|n| ids[n].clone())
    );
    assert_eq!(
        collect_field(&events, "state"),
        json!(["delivered", "dead_letter", "delivered"])
    );
    assert_eq!(
        collect_field(&events, "attempts"),
        json!([3, 1, 1]),
        "waiting in the queue must not count as an attempt"
    );
    let requests = receiver.received_requests();
    assert_eq!(requests[0].body, requests[2].body);
    assert_ne!(
        requests[0].get_header("webhook-delivery-id"),
        requests[2].get_header("webhook-delivery-id")
    );
    assert!(gateway.read_log().contains("gave up on an event"));
}

#[tokio::test]
async fn a_backlog_drains_in_order_and_a_hanging_endpoint_blocks_no_other() {
    let gateway = Gateway::start_default().await;
    let hanging = gateway.create_receiver(json!({"timeoutSeconds": 30})).await;
    let healthy = gateway.create_receiver(json!({})).await;
    let gate = hanging.hold_requests(200);
    for batch in 0..2 {
        let messages: Vec<_> = (0..700)
            .map(|n| json!({"type": "t", "payload": batch * 700 + n}))
            .collect();
        gateway
            .send_post("/messages/batch", json!({"messages": messages}))
            .await
            .expect_success();
    }
    let parse_numbers = |requests: Vec<ReceivedRequest>| {
        requests
            .iter()
            .map(|request| request.parse_json()["payload"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        parse_numbers(healthy.wait_for_requests(1400).await),
        Vec::from_iter(0..1400)
    );
    assert_eq!(hanging.received_requests().len(), 1);
    gate.close();
    assert_eq!(
        parse_numbers(hanging.wait_for_requests(1400).await),
        Vec::from_iter(0..1400)
    );
}

#[tokio::test]
async fn messages_reach_the_subscribers_in_their_audience() {
    let gateway = Gateway::start_default().await;
    gateway
        .put_catalogue(json!({
            "events": [
                {"type": "a.*"},
                {"type": "b"},
                {"type": "hint", "lifecycle": "provisional"},
            ],
        }))
        .await;
    let settings = [
        json!({}),
        json!({"consumer": "x"}),
        json!({"consumer": "*"}),
        json!({"subscriptions": ["*.c", "h*"]}),
        json!({"disabled": true}),
    ];
    let mut receivers = Vec::new();
    for settings in settings {
        receivers.push(gateway.create_receiver(settings).await);
    }
    for (event_type, consumers, expected_indexes) in [
        ("b", json!(null), &[0, 2][..]),
        ("a.b.c", json!(null), &[0, 2, 3]),
        ("b", json!(["x", "y"]), &[1, 2]),
        ("b", json!(["*"]), &[0, 1, 2]),
        ("hint", json!(["*"]), &[3]),
        ("hint", json!(["x"]), &[]),
    ] {
        let response = gateway
            .send_post(
                "/messages",
                json!({"type": event_type, "payload": 1, "consumers": consumers}),
            )
            .await
            .expect_success();
        assert_eq!(
            collect_field(&response["events"], "endpointId"),
            json!(Vec::from_iter(
                expected_indexes.iter().map(|n| &receivers[*n].id)
            )),
            "{event_type} {consumers}"
        );
    }
    assert_eq!(
        collect_field(&gateway.list_all("/messages?status=unrouted").await, "type"),
        json!(["hint"])
    );
}

#[tokio::test]
async fn only_the_calling_consumer_sees_the_request() {
    let gateway = Gateway::start_default().await;
    let own = gateway.create_receiver(json!({"consumer": "x"})).await;
    let other = gateway.create_receiver(json!({"consumer": "*"})).await;
    let request = json!({"idempotencyKey": "k1", "consumer": "x"});
    gateway
        .send_post(
            "/messages",
            json!({"type": "t", "payload": 1, "consumers": ["x"], "request": request}),
        )
        .await
        .expect_success();
    assert_eq!(
        own.wait_for_nth_request(1).await.parse_json()["request"],
        json!({"idempotency_key": "k1"})
    );
    assert!(
        !other
            .wait_for_nth_request(1)
            .await
            .get_text()
            .contains("request")
    );
}
