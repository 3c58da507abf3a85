//! Retractions of committed state that are sent by publishers.

use super::get_envelopes;
use crate::harness::*;
use serde_json::{Value, json};

async fn start_trading_gateway() -> Gateway {
    let gateway = Gateway::start_default().await;
    let events = json!([
        {"type": "trade.settled", "identifiers": ["tradeId"], "personalData": ["payer"]},
        {"type": "trade.busted", "lifecycle": "retracted", "retracts": ["trade.settled"]},
        {"type": "offer.retracted"},
    ]);
    gateway.put_catalogue(json!({"events": events})).await;
    gateway
}

fn build_trade_message(verb: &str, id: &str, consumers: Value) -> Value {
    json!({
        "type": format!("trade.{verb}"),
        "payload": {"tradeId": id, "payer": "Ada"},
        "consumers": consumers,
    })
}

#[tokio::test]
async fn a_retraction_supersedes_each_endpoints_own_latest_event() {
    let gateway = start_trading_gateway().await;
    let early = gateway
        .create_receiver(json!({"subscriptions": ["trade.settled"]}))
        .await;
    let raw = gateway.create_receiver(json!({"format": "raw"})).await;
    let batch = [
        ("settled", "1"),
        ("settled", "1"),
        ("settled", "2"),
        ("busted", "1"),
    ];
    let batch = batch.map(|(verb, id)| build_trade_message(verb, id, Value::Null));
    gateway
        .send_post("/messages/batch", json!({"messages": batch}))
        .await
        .expect_success();

    let retraction = early.wait_for_nth_request(4).await.parse_json();
    assert_eq!(
        (&retraction["supersedes"], &retraction["payload"]),
        (&json!(early.get_event_ids()[1]), &json!({"tradeId": "1"}))
    );
    assert_eq!(
        gateway.get_event(&early.get_event_ids()[1]).await["replacedBy"],
        retraction["evt_id"]
    );
    let retraction = raw.wait_for_nth_request(4).await;
    assert_eq!(
        retraction.get_header("webhook-supersedes"),
        raw.get_event_ids()[1]
    );
    assert_eq!(
        retraction.get_header("webhook-lifecycle-state"),
        "retracted"
    );

    let late = gateway.create_receiver(json!({})).await;
    gateway
        .update_endpoint(
            &early,
            json!({"subscriptions": ["offer.*"], "disabled": true}),
        )
        .await;
    gateway
        .send_post("/messages", build_trade_message("busted", "2", Value::Null))
        .await
        .expect_success();
    gateway
        .update_endpoint(&early, json!({"disabled": false}))
        .await;
    assert_eq!(
        early.wait_for_nth_request(5).await.parse_json()["supersedes"],
        early.get_event_ids()[2]
    );
    assert_eq!(
        late.wait_for_nth_request(1)
            .await
            .parse_json()
            .get("supersedes"),
        None
    );
}

#[tokio::test]
async fn a_retraction_that_matches_nothing_is_sent_without_a_link() {
    let gateway = start_trading_gateway().await;
    let receiver = gateway.create_receiver(json!({})).await;
    gateway
        .publish_message("trade.settled", json!({"other": 1}))
        .await;
    gateway
        .publish_message("trade.busted", json!({"other": 1}))
        .await;
    gateway
        .publish_message("trade.busted", json!({"tradeId": "unknown"}))
        .await;
    gateway.publish_message("offer.retracted", json!({})).await;
    receiver.wait_for_requests(4).await;
    let sent = get_envelopes(&receiver);
    assert_eq!(
        collect_field(&sent, "lifecycle_state"),
        json!(["final", "retracted", "retracted", "final"])
    );
    assert!(!sent.to_string().contains("supersedes"), "{sent}");
}

#[tokio::test]
async fn a_retraction_has_its_originals_audience_unless_it_names_its_own() {
    let gateway = start_trading_gateway().await;
    let a = gateway.create_receiver(json!({"consumer": "a"})).await;
    let b = gateway.create_receiver(json!({"consumer": "b"})).await;
    let tenant_receiver = gateway.create_receiver(json!({})).await;
    for message in [
        build_trade_message("settled", "1", json!(["a"])),
        build_trade_message("settled", "1", json!(["b"])),
        build_trade_message("busted", "1", json!(["a"])),
        build_trade_message("settled", "2", json!(["a", "b"])),
        build_trade_message("busted", "2", json!(["b"])),
        build_trade_message("settled", "3", json!(["a"])),
        build_trade_message("busted", "3", Value::Null),
    ] {
        gateway
            .send_post("/messages", message)
            .await
            .expect_success();
    }
    let to_a = gateway.wait_until_drained(&a).await;
    let to_b = gateway.wait_until_drained(&b).await;
    assert_eq!(
        collect_field(&to_a, "supersedes"),
        json!([null, to_a[0]["evtId"], null, null, to_a[3]["evtId"]])
    );
    assert_eq!(
        collect_field(&to_b, "supersedes"),
        json!([null, null, to_b[1]["evtId"]])
    );
    assert_eq!(
        gateway.wait_until_drained(&tenant_receiver).await,
        json!([])
    );
}

#[tokio::test]
async fn a_correction_waits_for_its_cause_even_with_no_ordering() {
    let gateway = start_trading_gateway().await;
    let receiver = gateway.create_receiver(json!({"ordering": "none"})).await;
    receiver.set_statuses([503, 200]);
    let cause = gateway
        .publish_message("trade.settled", json!({"tradeId": 1}))
        .await;
    gateway
        .wait_for_event_state(&cause, "retry_scheduled")
        .await;
    let correction = gateway
        .publish_message("trade.busted", json!({"tradeId": 1}))
        .await;
    let other = gateway
        .publish_message("trade.settled", json!({"tradeId": 2}))
        .await;
    gateway.wait_for_event_state(&other, "delivered").await;
    assert_eq!(gateway.get_event(&correction).await["waitingFor"], "cause");
    gateway
        .send_post(&format!("/webhooks/events/{cause}/stop"), json!({}))
        .await
        .expect_success();
    receiver.wait_for_requests(3).await;
    assert_eq!(receiver.get_event_ids(), [cause, other, correction]);
}

#[tokio::test]
async fn the_audiences_that_retractions_inherit_count_toward_the_limit_on_events() {
    let gateway = start_trading_gateway().await;
    for consumer in 0..101 {
        let endpoint =
            json!({"url": "http://127.0.0.1/", "consumer": consumer.to_string(), "paused": true});
        gateway
            .send_post("/webhooks", endpoint)
            .await
            .expect_success();
    }
    gateway
        .send_post(
            "/messages",
            build_trade_message("settled", "1", json!(["*"])),
        )
        .await
        .expect_success();
    let batch = json!({"messages": vec![build_trade_message("busted", "1", Value::Null); 1000]});
    gateway
        .send_post("/messages/batch", batch)
        .await
        .expect_problem(422, "TOO_MANY_EVENTS");
}

#[tokio::test]
async fn corrections_in_a_backlog_follow_their_causes_without_delay() {
    let gateway = start_trading_gateway().await;
    let receiver = gateway.create_receiver(json!({"paused": true})).await;
    // Each correction is 40 events behind its cause, so some pairs span every boundary between
    // claim batches.
    let steps = (0..480).flat_map(|n| [("settled", n + 20), ("busted", n)]);
    let messages = Vec::from_iter(
        steps.map(|(verb, n)| build_trade_message(verb, &n.to_string(), Value::Null)),
    );
    gateway
        .send_post("/messages/batch", json!({"messages": messages}))
        .await
        .expect_success();
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    assert_eq!(
        receiver.wait_for_nth_request(960).await.parse_json()["supersedes"],
        receiver.get_event_ids()[918]
    );
}
