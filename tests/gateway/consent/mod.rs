//! Thin and fat endpoints.

mod property;

use crate::harness::*;
use serde_json::{Value, json};

/// Returns the seed in `POSTERN_TEST_SEED` if set, otherwise `fixed_count` fixed seeds and a random
/// one.
pub fn get_seeds(fixed_count: u64) -> Vec<u64> {
    match std::env::var("POSTERN_TEST_SEED") {
        Ok(seed) => vec![seed.parse().expect("POSTERN_TEST_SEED")],
        Err(_) => (1..=fixed_count).chain([rand::random()]).collect(),
    }
}

const TRADE_FIELDS: [&str; 4] = [
    "trade.busted.fees[].payer",
    "trade.busted.payer",
    "trade.settled.fees[].payer",
    "trade.settled.payer",
];

fn build_catalogue(personal_paths: &[&str]) -> Value {
    json!({
        "events": [
            {"type": "trade.settled", "identifiers": ["id"], "personalData": personal_paths},
            {"type": "trade.busted", "lifecycle": "retracted", "retracts": ["trade.settled"]},
            {"type": "price.alert", "lifecycle": "provisional", "personalData": ["watcher"]},
            {"type": "github.*", "personalData": ["**.*email*"]},
        ],
    })
}

async fn start_trading_gateway() -> (Gateway, Receiver) {
    let gateway = Gateway::start_default().await;
    gateway
        .put_catalogue(build_catalogue(&["payer", "fees[].payer"]))
        .await;
    let receiver = gateway
        .create_receiver(json!({"subscriptions": ["trade.settled"]}))
        .await;
    (gateway, receiver)
}

pub fn build_fat_settings(fields: impl serde::Serialize) -> Value {
    json!({"defaultPayloadShape": "fat", "fatEventsAcknowledgment": {"fieldsAcknowledged": fields}})
}

fn build_fat_payload() -> Value {
    json!({"id": 1, "payer": "Ada", "fees": [{"payer": "Bo", "sum": 2}], "memo": "hi"})
}

fn build_thin_payload() -> Value {
    json!({"id": 1, "fees": [{"sum": 2}], "memo": "hi"})
}

#[tokio::test]
async fn the_preview_lists_what_the_subscriptions_can_match() {
    let (gateway, receiver) = start_trading_gateway().await;
    let get_required_fields = async |query: &str| {
        gateway
            .send_get(&receiver.get_endpoint_path(&format!("/consent{query}")))
            .await
            .expect_success()["fields"]
            .take()
    };
    assert_eq!(get_required_fields("").await, json!(TRADE_FIELDS));
    assert_eq!(
        get_required_fields("?subscriptions=github.push,price.*").await,
        json!(["github.*.**.*email*", "price.alert.watcher"])
    );
    assert_eq!(
        get_required_fields("?subscriptions=*").await,
        json!([&["github.*.**.*email*"][..], &TRADE_FIELDS].concat())
    );
    assert_eq!(get_required_fields("?subscriptions=other").await, json!([]));
}

#[tokio::test]
async fn an_incomplete_acknowledgment_is_refused_and_changes_nothing() {
    let (gateway, receiver) = start_trading_gateway().await;
    let path = receiver.get_endpoint_path("");
    let mut fat_on_creation = build_fat_settings(TRADE_FIELDS);
    fat_on_creation["url"] = receiver.url.clone().into();
    assert_eq!(
        gateway.send_post("/webhooks", fat_on_creation).await.status,
        422
    );

    let before = gateway.send_get(&path).await.expect_success();
    for (patch, missing) in [
        (build_fat_settings(&TRADE_FIELDS[1..]), &TRADE_FIELDS[..1]),
        (json!({"defaultPayloadShape": "fat"}), &TRADE_FIELDS),
    ] {
        let response = gateway.send_patch(&path, patch).await;
        response.expect_problem(422, "WEBHOOK_FAT_ACK_INCOMPLETE");
        assert_eq!(
            (&response.json["id"], &response.json["missing"]),
            (&json!("DALP-0517"), &json!(missing))
        );
    }
    assert_eq!(gateway.send_get(&path).await.expect_success(), before);

    gateway
        .send_patch(&path, build_fat_settings(TRADE_FIELDS))
        .await
        .expect_success();
    let wider = gateway
        .send_patch(&path, json!({"subscriptions": ["trade.*", "price.alert"]}))
        .await;
    wider.expect_problem(422, "WEBHOOK_FAT_ACK_INCOMPLETE");
    assert_eq!(wider.json["missing"], json!(["price.alert.watcher"]));
    assert_eq!(
        gateway.send_get(&path).await.expect_success()["subscriptions"],
        json!(["trade.settled"])
    );
}

#[tokio::test]
async fn consent_needs_its_scope_and_records_who_gave_it() {
    let (gateway, _) = start_trading_gateway().await;
    let path = gateway
        .create_receiver(json!({"consumer": "a", "subscriptions": ["trade.*"]}))
        .await
        .get_endpoint_path("");
    let manager = gateway
        .create_key(json!({"scopes": ["manage"], "consumer": "a"}))
        .await;
    assert_eq!(
        manager
            .send_patch(&path, build_fat_settings(TRADE_FIELDS))
            .await
            .status,
        403
    );

    let key = gateway
        .send_post("/keys", json!({"scopes": ["consent"], "consumer": "a"}))
        .await
        .expect_success();
    ApiClient {
        key: expect_string(&key["key"]),
        ..gateway.api.clone()
    }
    .send_patch(&path, build_fat_settings(TRADE_FIELDS))
    .await
    .expect_success();
    let acknowledgment =
        manager.send_get(&path).await.expect_success()["fatEventsAcknowledgment"].take();
    assert_eq!(
        (
            &acknowledgment["fieldsAcknowledged"],
            &acknowledgment["acknowledgedBy"]
        ),
        (&json!(TRADE_FIELDS), &key["id"])
    );
    assert!(acknowledgment["acknowledgedAt"].is_string());
    let thin = manager
        .send_patch(&path, json!({"defaultPayloadShape": "thin"}))
        .await
        .expect_success();
    assert_eq!(thin["fatEventsAcknowledgment"], Value::Null);
}

#[tokio::test]
async fn wider_consent_affects_new_events_only() {
    let (gateway, receiver) = start_trading_gateway().await;
    gateway
        .update_endpoint(&receiver, json!({"paused": true}))
        .await;
    let old = gateway
        .publish_message("trade.settled", build_fat_payload())
        .await;
    gateway
        .update_endpoint(&receiver, build_fat_settings(TRADE_FIELDS))
        .await;
    gateway
        .publish_message("trade.settled", build_fat_payload())
        .await;
    gateway
        .publish_message("trade.busted", build_fat_payload())
        .await;
    gateway
        .send_post(
            &receiver.get_endpoint_path("/replays"),
            json!({"evtId": old}),
        )
        .await
        .expect_success();
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    let payloads = Vec::from_iter(
        receiver
            .wait_for_requests(4)
            .await
            .iter()
            .map(|request| request.parse_json()["payload"].take()),
    );
    assert_eq!(
        payloads,
        [
            build_thin_payload(),
            build_fat_payload(),
            build_fat_payload(),
            build_thin_payload()
        ]
    );
}

#[tokio::test]
async fn narrower_consent_applies_to_a_retry_the_backlog_a_resend_and_a_replay() {
    let (gateway, receiver) = start_trading_gateway().await;
    gateway
        .update_endpoint(&receiver, build_fat_settings(TRADE_FIELDS))
        .await;
    receiver.set_statuses([200, 503, 200]);
    let delivered = gateway
        .publish_message("trade.settled", build_fat_payload())
        .await;
    gateway
        .wait_for_event_state(
            &gateway
                .publish_message("trade.settled", build_fat_payload())
                .await,
            "retry_scheduled",
        )
        .await;
    gateway
        .publish_message("trade.settled", build_fat_payload())
        .await;

    gateway
        .update_endpoint(
            &receiver,
            json!({"defaultPayloadShape": "thin", "paused": true}),
        )
        .await;
    // Widening consent again does not restore the withheld fields.
    gateway
        .update_endpoint(&receiver, build_fat_settings(TRADE_FIELDS))
        .await;
    gateway
        .send_post(&format!("/webhooks/events/{delivered}/retries"), json!({}))
        .await
        .expect_success();
    gateway
        .send_post(
            &receiver.get_endpoint_path("/replays"),
            json!({"evtId": delivered}),
        )
        .await
        .expect_success();
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    let payloads = Vec::from_iter(
        receiver
            .wait_for_requests(6)
            .await
            .iter()
            .map(|request| request.parse_json()["payload"].take()),
    );
    assert_eq!(
        payloads,
        [
            build_fat_payload(),
            build_fat_payload(),
            build_thin_payload(),
            build_thin_payload(),
            build_thin_payload(),
            build_thin_payload()
        ]
    );
}

#[tokio::test]
async fn a_field_marked_personal_later_is_withheld_even_if_acknowledged_in_advance() {
    let (gateway, receiver) = start_trading_gateway().await;
    let in_advance = [
        &TRADE_FIELDS[..],
        &["trade.settled.memo", "trade.busted.memo"],
    ]
    .concat();
    gateway
        .update_endpoint(&receiver, build_fat_settings(&in_advance))
        .await;
    gateway
        .put_catalogue(build_catalogue(&["payer", "fees[].payer", "memo"]))
        .await;
    gateway
        .publish_message("trade.settled", json!({"payer": "Ada", "memo": "hi"}))
        .await;
    assert_eq!(
        receiver.wait_for_nth_request(1).await.parse_json()["payload"],
        json!({"payer": "Ada"})
    );
    gateway
        .update_endpoint(&receiver, build_fat_settings(&in_advance))
        .await;
    gateway
        .publish_message("trade.settled", build_fat_payload())
        .await;
    assert_eq!(
        receiver.wait_for_nth_request(2).await.parse_json()["payload"],
        build_fat_payload()
    );
}
