//! Stored content is encrypted, and a damaged ciphertext fails only its own event.

use crate::harness::*;
use serde_json::{Value, json};

const MARKED: &str = "marked-value";

async fn run_sql(gateway: &Gateway, sql: &str) -> Vec<Vec<u8>> {
    let directory = gateway.get_data_directory();
    gateway.database.run_query(&directory, sql).await
}

async fn create_transformed_receiver(gateway: &Gateway, is_paused: bool) -> Receiver {
    let settings = json!({"paused": is_paused, "transform": {"plugin": "cloudevents"}});
    gateway.create_receiver(settings).await
}

#[tokio::test]
async fn no_payload_body_detail_snippet_or_url_is_stored_in_the_clear() {
    let gateway = Gateway::start_default().await;
    let receiver = create_transformed_receiver(&gateway, false).await;
    let url = format!("{}{MARKED}", receiver.url);
    gateway
        .update_endpoint(&receiver, json!({"url": url}))
        .await;
    receiver.set_handler(|request| async { (http::StatusCode::BAD_REQUEST, request.body) });
    // Below and above the size from which values are compressed.
    for payload in [json!(MARKED), json!(vec![MARKED; 20_000])] {
        let message = json!({"type": "t", "orderingKey": MARKED, "payload": payload});
        gateway
            .send_post("/messages", message)
            .await
            .expect_success();
    }
    gateway.wait_until_drained(&receiver).await;

    assert_eq!(
        gateway.find_tables_containing(MARKED).await,
        ["attempts", "bodies", "endpoint_urls", "messages"]
    );
    assert!(!gateway.has_clear_text(MARKED).await);
    assert!(
        gateway.has_clear_text("default").await,
        "the search reads the database"
    );
}

#[tokio::test]
async fn a_tampered_or_swapped_ciphertext_fails_only_its_own_event() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({"paused": true})).await;
    let mut ids = Vec::new();
    for event_type in ["first", "truncated", "swapped", "moved", "details", "last"] {
        let message = json!({"type": event_type, "orderingKey": "k", "payload": event_type});
        let published = gateway
            .send_post("/messages", message)
            .await
            .expect_success();
        ids.push(expect_string(&published["events"][0]["evtId"]));
    }
    for (event_type, change) in [
        ("truncated", "payload = substr(payload, 1, 45)"),
        (
            "swapped",
            "payload = (SELECT payload FROM messages WHERE type = 'first')",
        ),
        ("moved", "payload = details"),
        (
            "details",
            "details = (SELECT details FROM messages WHERE type = 'first')",
        ),
    ] {
        run_sql(
            &gateway,
            &format!("UPDATE messages SET {change} WHERE type = '{event_type}'"),
        )
        .await;
    }
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    gateway.wait_until_drained(&receiver).await;

    assert_eq!(receiver.get_event_ids(), [ids[0].clone(), ids[5].clone()]);
    for id in &ids[1..5] {
        let event = gateway.get_event(id).await;
        assert_eq!(
            (&event["state"], &event["body"]),
            (&json!("dead_letter"), &Value::Null)
        );
        let attempts = gateway.list_attempts(id).await;
        assert_eq!(
            collect_field(&attempts, "errorCode"),
            json!(["MESSAGE_UNREADABLE"])
        );
    }
    assert_eq!(
        gateway
            .list_all("/messages")
            .await
            .as_array()
            .unwrap()
            .len(),
        6
    );
}

#[tokio::test]
async fn a_damaged_body_fails_only_the_event_that_refers_to_it() {
    let gateway = Gateway::start_default().await;
    let transformed = create_transformed_receiver(&gateway, false).await;
    let plain = gateway.create_receiver(json!({"paused": true})).await;
    gateway.publish_message("t", json!(1)).await;
    let id = expect_string(&gateway.wait_until_drained(&transformed).await[0]["id"]);
    run_sql(
        &gateway,
        "UPDATE bodies SET content = substr(content, 1, 45)",
    )
    .await;

    gateway
        .send_post(&format!("/webhooks/events/{id}/retries"), json!({}))
        .await
        .expect_success();
    gateway
        .update_endpoint(&plain, json!({"paused": false}))
        .await;
    gateway.wait_for_event_field(&id, "attempts", 2).await;
    assert_eq!(
        gateway.list_attempts(&id).await[1]["errorCode"],
        "MESSAGE_UNREADABLE"
    );
    assert_eq!(transformed.received_requests().len(), 1);
    assert_eq!(
        plain.wait_for_nth_request(1).await.parse_json()["payload"],
        1
    );
}

#[tokio::test]
async fn a_damaged_message_can_be_erased_and_does_not_stop_retention() {
    let gateway = Gateway::start_with_env(&[("POSTERN_CLEANUP_INTERVAL_SECONDS", "0.05")]).await;
    let message = json!({"type": "t", "orderingKey": "k", "payload": 1});
    let published = gateway
        .send_post("/messages", message.clone())
        .await
        .expect_success();
    gateway
        .send_post("/messages", message)
        .await
        .expect_success();
    run_sql(
        &gateway,
        "UPDATE messages SET payload = details, details = payload",
    )
    .await;

    let path = format!("/messages/{}", expect_string(&published["id"]));
    gateway
        .send_delete(&format!("{path}/payload"))
        .await
        .expect_success();
    assert_eq!(
        gateway.send_get(&path).await.expect_success()["erased"],
        true
    );
    gateway
        .send_patch("/tenants/default", json!({"retentionSeconds": 0.001}))
        .await
        .expect_success();
    wait_until("retention", async || {
        run_sql(&gateway, "SELECT type FROM messages")
            .await
            .is_empty()
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn attempts_and_the_attestation_name_the_url_that_was_called() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    let id = gateway.publish_message("t", json!(1)).await;
    gateway.wait_for_event_state(&id, "delivered").await;
    let new_url = format!("{}next", receiver.url);
    let secret_url = new_url.replace("//", "//user:password@") + "?token=secret";
    gateway
        .update_endpoint(&receiver, json!({"url": secret_url}))
        .await;
    gateway
        .update_endpoint(&receiver, json!({"description": "changed"}))
        .await;
    gateway
        .send_post(&format!("/webhooks/events/{id}/retries"), json!({}))
        .await
        .expect_success();
    gateway.wait_for_event_field(&id, "attempts", 2).await;

    let expected = json!([receiver.url, new_url]);
    assert_eq!(
        collect_field(&gateway.list_attempts(&id).await, "url"),
        expected
    );
    gateway
        .send_delete(&receiver.get_endpoint_path(""))
        .await
        .expect_success();
    let path = format!("/webhooks/events/{id}/chain-of-custody");
    let custody = gateway.send_get(&path).await.expect_success();
    assert_eq!(collect_field(&custody["hops"], "url"), expected);
}

#[tokio::test]
async fn a_damaged_message_fails_neither_its_duplicate_nor_its_retraction() {
    let gateway = Gateway::start_default().await;
    let events = json!([
        {"type": "settled", "identifiers": ["id"]},
        {"type": "busted", "lifecycle": "retracted", "retracts": ["settled"]},
    ]);
    gateway.put_catalogue(json!({"events": events})).await;
    let build_message = |event_type: &str| json!({"type": event_type, "sourceId": "1", "orderingKey": "k", "payload": {"id": 1}});
    gateway
        .send_post("/messages", build_message("settled"))
        .await
        .expect_success();
    for column in ["payload", "details"] {
        run_sql(
            &gateway,
            &format!("UPDATE messages SET {column} = substr({column}, 1, 45)"),
        )
        .await;
        let published = gateway
            .send_post("/messages", build_message("settled"))
            .await;
        assert_eq!(
            published.expect_success()["status"],
            "duplicate",
            "{column}"
        );
    }
    let published = gateway
        .send_post("/messages", build_message("busted"))
        .await;
    assert_eq!(published.expect_success()["status"], "accepted");
}

#[tokio::test]
async fn the_reason_for_a_refusal_is_not_stored_in_the_clear() {
    let gateway = Gateway::start_default().await;
    let settings = json!({"name": "code", "plugin": "github", "secrets": ["secret"]});
    let source = gateway
        .send_post("/sources", settings)
        .await
        .expect_success();
    let request = gateway.http.post(expect_string(&source["url"])).body("{}");
    let response = ApiResponse::from_request(request).await.unwrap();
    let reason = response.expect_problem(401, "SIGNATURE_INVALID");
    wait_until("the refusal to be stored", async || {
        (gateway.find_tables_containing(&reason).await == ["sources"]).then_some(())
    })
    .await;
    assert!(!gateway.has_clear_text(&reason).await);
}
