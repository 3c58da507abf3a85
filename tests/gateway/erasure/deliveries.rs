//! What is sent after an erasure.

use super::*;
use http::StatusCode;
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};
use tokio::sync::Semaphore;

#[tokio::test]
async fn a_fat_endpoint_gets_thin_events_from_its_backlog_and_by_resend_replay_and_recovery() {
    let gateway = start_order_gateway().await;
    let receiver = create_fat_receiver(&gateway, json!({})).await;
    let delivered = gateway.publish_message(ORDER, build_fat_order("ada")).await;
    gateway.wait_for_event_state(&delivered, "delivered").await;
    gateway
        .update_endpoint(&receiver, json!({"paused": true}))
        .await;
    gateway.publish_message(ORDER, build_fat_order("ada")).await;
    gateway.publish_message(ORDER, build_fat_order("bo")).await;

    assert_eq!(erase_subject(&gateway, "ada").await, 2);
    assert!(
        !gateway
            .get_event(&delivered)
            .await
            .to_string()
            .contains("ada@")
    );
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    assert_eq!(
        wait_for_payload(&receiver, 2).await,
        build_thin_order("ada")
    );
    assert_eq!(wait_for_payload(&receiver, 3).await, build_fat_order("bo"));
    resend_event(&gateway, &delivered).await;
    assert_eq!(
        wait_for_payload(&receiver, 4).await,
        build_thin_order("ada")
    );
    let replay_path = receiver.get_endpoint_path("/replays");
    gateway
        .send_post(&replay_path, json!({"evtId": delivered}))
        .await
        .expect_success();
    assert_eq!(
        wait_for_payload(&receiver, 5).await,
        build_thin_order("ada")
    );
    gateway.publish_message(ORDER, build_fat_order("ada")).await;
    assert_eq!(wait_for_payload(&receiver, 6).await, build_fat_order("ada"));

    let new_receiver = create_fat_receiver(&gateway, json!({})).await;
    let recovery = json!({"since": "2020-01-01T00:00:00Z", "includeMissed": true});
    gateway
        .send_post(&new_receiver.get_endpoint_path("/recoveries"), recovery)
        .await
        .expect_success();
    assert_eq!(
        wait_for_payload(&new_receiver, 1).await,
        build_thin_order("ada")
    );
}

#[tokio::test]
async fn claimed_events_go_thin_and_an_attempt_in_flight_stores_no_snippet() {
    const EVENT_COUNT: usize = 60;
    const HELD_INDEX: usize = 30;
    let gateway = start_order_gateway().await;
    let receiver = create_fat_receiver(&gateway, json!({})).await;
    let gate = Arc::new(Semaphore::new(0));
    let (handler_gate, request_count) = (gate.clone(), AtomicUsize::new(0));
    receiver.set_handler(move |request| {
        let is_held = request_count.fetch_add(1, Ordering::SeqCst) == HELD_INDEX;
        let gate = handler_gate.clone();
        async move {
            if !is_held {
                return (StatusCode::OK, request.body);
            }
            drop(gate.acquire().await);
            (StatusCode::BAD_REQUEST, request.body)
        }
    });
    publish_orders(&gateway, (0..EVENT_COUNT).map(|_| build_fat_order("ada"))).await;
    let held_event = receiver
        .wait_for_nth_request(HELD_INDEX + 1)
        .await
        .get_event_id();

    assert_eq!(erase_subject(&gateway, "ada").await, EVENT_COUNT);
    gate.close();
    for request in &receiver.wait_for_requests(EVENT_COUNT).await[HELD_INDEX + 1..] {
        assert_eq!(request.parse_json()["payload"], build_thin_order("ada"));
    }
    let attempts = gateway.list_attempts(&held_event).await;
    assert_eq!(attempts.as_array().unwrap().len(), 1);
    assert_eq!(
        count_rows(&gateway, "attempts WHERE snippet IS NOT NULL").await,
        0
    );
}

#[tokio::test]
async fn a_retry_is_thin_and_earlier_snippets_are_erased() {
    let gateway = start_order_gateway().await;
    let receiver = create_fat_receiver(&gateway, json!({})).await;
    receiver.set_handler(|request| async { (StatusCode::SERVICE_UNAVAILABLE, request.body) });
    let event = gateway.publish_message(ORDER, build_fat_order("ada")).await;
    gateway
        .wait_for_event_state(&event, "retry_scheduled")
        .await;
    assert!(
        gateway
            .list_attempts(&event)
            .await
            .to_string()
            .contains("ada@")
    );

    assert_eq!(erase_subject(&gateway, "ada").await, 1);
    assert!(
        !gateway
            .list_attempts(&event)
            .await
            .to_string()
            .contains("ada@")
    );
    receiver.set_status_handler(|request| {
        if request.get_text().contains("ada@") {
            503
        } else {
            200
        }
    });
    gateway.wait_for_event_state(&event, "delivered").await;
}

#[tokio::test]
async fn a_family_is_not_applied_to_its_own_output() {
    let gateway = Gateway::start_default().await;
    gateway
        .upload_plugin("own", "pseudonymise")
        .await
        .expect_success();
    let build_catalogue = |personal_paths: &[&str]| {
        json!({"families": {"own": {"plugin": "own"}}, "events": [{
            "type": ORDER, "family": "own", "identifiers": ["number"],
            "personalData": personal_paths, "subjects": ["customer.id"],
        }]})
    };
    gateway.put_catalogue(build_catalogue(&["name"])).await;
    let receiver = gateway.create_receiver(json!({})).await;
    let payload = json!({"number": 1, "customer": {"id": "ada"}, "name": "Ada", "city": "Rome"});
    let event = gateway.publish_message(ORDER, payload).await;
    let message =
        expect_string(&gateway.wait_for_event_state(&event, "delivered").await["messageId"]);
    let mut expected = wait_for_payload(&receiver, 1).await;
    assert!(expect_string(&expected["number"]).starts_with("anon_"));

    assert_eq!(erase_subject(&gateway, "ada").await, 1);
    assert_eq!(get_message(&gateway, &message).await["payload"], expected);
    resend_event(&gateway, &event).await;
    let requests = receiver.wait_for_requests(2).await;
    assert_eq!(requests[1].body, requests[0].body);

    gateway
        .put_catalogue(build_catalogue(&["name", "city"]))
        .await;
    expected.as_object_mut().unwrap().remove("city");
    let replay_path = receiver.get_endpoint_path("/replays");
    gateway
        .send_post(&replay_path, json!({"evtId": event}))
        .await
        .expect_success();
    assert_eq!(wait_for_payload(&receiver, 3).await, expected);
    assert_eq!(erase_subject(&gateway, "ada").await, 1);
    assert_eq!(get_message(&gateway, &message).await["payload"], expected);
}

#[tokio::test]
async fn the_payload_is_erased_if_its_family_fails() {
    let gateway = Gateway::start_default().await;
    gateway
        .upload_plugin("own", "test-family")
        .await
        .expect_success();
    let mut catalogue = build_catalogue(&["customer.id"]);
    catalogue["events"][0]["family"] = json!("own");
    catalogue["families"] = json!({"own": {"plugin": "own"}});
    gateway.put_catalogue(catalogue.clone()).await;
    let _receiver = gateway.create_receiver(json!({"paused": true})).await;
    let event = gateway.publish_message(ORDER, build_fat_order("ada")).await;
    catalogue["families"]["own"]["config"] = json!({"do": "leak"});
    gateway.put_catalogue(catalogue).await;

    let erasure = run_erasure(&gateway, json!({"subject": "ada"})).await;
    assert_eq!(erasure["messagesErased"], 1);
    assert_eq!(erasure["payloadsErased"], 1);
    assert_eq!(gateway.get_event(&event).await["state"], "expired");
}

#[tokio::test]
async fn deduplication_survives_both_scopes() {
    let gateway = start_order_gateway().await;
    let _receiver = gateway.create_receiver(json!({"paused": true})).await;
    let publish_order = async |payload: Value| {
        let message = json!({"type": ORDER, "sourceId": "order-1", "payload": payload});
        gateway.send_post("/messages", message).await
    };
    let published = publish_order(build_fat_order("ada")).await.expect_success();
    let event = expect_string(&published["events"][0]["evtId"]);
    for (scope, payload, state) in [
        ("personalData", build_thin_order("ada"), "pending"),
        ("payload", Value::Null, "expired"),
    ] {
        let erasure = run_erasure(&gateway, json!({"subject": "ada", "scope": scope})).await;
        assert_eq!(erasure["messagesErased"], 1);
        let message = get_message(&gateway, &expect_string(&published["id"])).await;
        assert_eq!(message["payload"], payload);
        assert_eq!(gateway.get_event(&event).await["state"], state);
        let repeated = publish_order(build_fat_order("ada")).await.expect_success();
        assert_eq!(repeated["status"], "duplicate");
        publish_order(build_thin_order("ada"))
            .await
            .expect_problem(409, "SOURCE_ID_CONFLICT");
    }
}
