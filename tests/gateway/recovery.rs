//! Resend, Replay, recovery, erasure and retention.

use crate::harness::*;
use serde_json::{Value, json};

const DISTANT_PAST: &str = "2000-01-01T00:00:00Z";

async fn resend_event(gateway: &Gateway, id: &str) -> Value {
    gateway
        .send_post(&format!("/webhooks/events/{id}/retries"), json!({}))
        .await
        .expect_success()["scheduled"]
        .take()
}

#[tokio::test]
async fn a_second_resend_is_scheduled_and_a_stale_one_is_not() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    receiver.set_statuses([400, 200, 500]);
    let id = gateway.publish_message("t", json!(1)).await;
    let resend_after = async |attempt: &Value| {
        gateway
            .send_post(
                &receiver
                    .get_endpoint_path(&format!("/deliveries/{}/retries", expect_string(attempt))),
                json!({}),
            )
            .await
            .expect_success()
    };
    let first = gateway.wait_for_event_state(&id, "dead_letter").await["lastDeliveryId"].take();
    assert_eq!(
        resend_after(&first).await,
        json!({"deliveryId": first, "evtId": id, "scheduled": true})
    );
    let second = gateway.wait_for_event_state(&id, "delivered").await["lastDeliveryId"].take();
    assert_eq!(
        (
            &resend_after(&first).await["scheduled"],
            &resend_after(&second).await["scheduled"]
        ),
        (&json!(false), &json!(true))
    );
    assert_eq!(
        gateway.wait_for_event_field(&id, "attempts", 3).await["state"],
        "delivered"
    );
    assert!(
        receiver
            .received_requests()
            .iter()
            .all(|request| request.get_event_id() == id
                && request.body == receiver.received_requests()[0].body)
    );
}

#[tokio::test]
async fn a_resend_bypasses_the_queue_and_its_backoff_but_not_a_pause() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({"retry": {"baseSeconds": 3600}}))
        .await;
    receiver.set_statuses([200, 500, 200]);
    let delivered = gateway.publish_message("t", json!(1)).await;
    let retrying = gateway.publish_message("t", json!(2)).await;
    gateway
        .wait_for_event_state(&retrying, "retry_scheduled")
        .await;
    assert_eq!(resend_event(&gateway, &delivered).await, true);
    gateway
        .wait_for_event_field(&delivered, "attempts", 2)
        .await;

    gateway
        .update_endpoint(&receiver, json!({"paused": true}))
        .await;
    assert_eq!(
        [
            resend_event(&gateway, &retrying).await,
            resend_event(&gateway, &retrying).await
        ],
        [true, false]
    );
    let test = expect_string(
        &gateway
            .send_post(&receiver.get_endpoint_path("/test-events"), json!({}))
            .await
            .expect_success()["evtId"],
    );
    gateway.wait_for_event_state(&test, "delivered").await;
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    gateway.wait_until_drained(&receiver).await;
    assert_eq!(
        receiver.get_event_ids(),
        [&*delivered, &retrying, &delivered, &test, &retrying]
    );
}

#[tokio::test]
async fn a_replay_is_a_new_event_and_is_limited() {
    let gateway = Gateway::start_default().await;
    gateway
        .put_catalogue(json!({"networks": [{"chainId": 1, "finalityDepth": 1, "enabled": false}]}))
        .await;
    let receiver = gateway.create_receiver(json!({})).await;
    let request_replay = async |body| {
        gateway
            .send_post(&receiver.get_endpoint_path("/replays"), body)
            .await
    };
    let ids = [
        gateway.publish_message("t", json!(0)).await,
        gateway.publish_message("t", json!(1)).await,
    ];
    assert_eq!(
        request_replay(json!({"evtId": ids[1]}))
            .await
            .expect_success()["eventsEnqueued"],
        1
    );
    let range = request_replay(json!({"since": DISTANT_PAST}))
        .await
        .expect_success();
    assert_eq!(
        (&range["eventsEnqueued"], &range["snapshotToBlock"]),
        (&json!(2), &Value::Null)
    );
    let bodies: Vec<_> = receiver
        .wait_for_requests(5)
        .await
        .iter()
        .map(ReceivedRequest::parse_json)
        .collect();
    assert_eq!(
        collect_field(&json!(bodies), "payload"),
        json!([0, 1, 1, 0, 1])
    );
    let mut expected = bodies[0].clone();
    expected["evt_id"] = bodies[3]["evt_id"].clone();
    expected["is_replay"] = json!(true);
    assert!(bodies[3] == expected && bodies[3]["evt_id"] != ids[0]);

    request_replay(json!({"chainId": 2, "fromBlock": 1}))
        .await
        .expect_problem(422, "WEBHOOK_REPLAY_CHAIN_NOT_AVAILABLE");
    request_replay(json!({"chainId": 1, "fromBlock": 2, "toBlock": 1}))
        .await
        .expect_problem(422, "WEBHOOK_REPLAY_RANGE_REVERSED");
    request_replay(json!({"chainId": 1, "fromBlock": 0, "toBlock": 10_000}))
        .await
        .expect_problem(422, "WEBHOOK_REPLAY_RANGE_TOO_LARGE");
    for _ in 2..10 {
        request_replay(json!({"chainId": 1, "fromBlock": 1, "toBlock": 10_000}))
            .await
            .expect_success();
    }
    request_replay(json!({"since": DISTANT_PAST}))
        .await
        .expect_problem(429, "WEBHOOK_REPLAY_RATE_LIMITED");
    gateway
        .update_endpoint(&receiver, json!({"disabled": true}))
        .await;
    request_replay(json!({"since": DISTANT_PAST}))
        .await
        .expect_problem(409, "WEBHOOK_ENDPOINT_DISABLED");
}

#[tokio::test]
async fn one_recovery_sends_dead_letters_and_missed_events_in_order() {
    let gateway = Gateway::start_default().await;
    gateway
        .put_catalogue(json!({"events": [{"type": "*", "personalData": ["email"]}]}))
        .await;
    let publish_numbered = async |event_type, n| {
        gateway
            .send_post(
                "/messages",
                json!({"type": event_type, "payload": {"n": n, "email": "e"}}),
            )
            .await
            .expect_success()
    };
    publish_numbered("t", 0).await;
    let receiver = gateway
        .create_receiver(json!({"subscriptions": ["t"]}))
        .await;
    receiver.set_statuses([400, 200]);
    let dead_letter = publish_numbered("t", 1).await["events"][0]["evtId"].take();
    publish_numbered("t", 2).await;
    gateway.wait_until_drained(&receiver).await;
    gateway
        .update_endpoint(&receiver, json!({"disabled": true}))
        .await;
    publish_numbered("t", 3).await;
    publish_numbered("other", 4).await;
    gateway
        .update_endpoint(&receiver, json!({"disabled": false}))
        .await;

    let request_recovery = async || {
        gateway
            .send_post(
                &receiver.get_endpoint_path("/recoveries"),
                json!({"since": DISTANT_PAST, "includeMissed": true}),
            )
            .await
            .expect_success()
    };
    assert_eq!(
        request_recovery().await,
        json!({"eventsResent": 1, "eventsRecorded": 2})
    );
    let bodies = json!(
        receiver.wait_for_requests(5).await[2..]
            .iter()
            .map(ReceivedRequest::parse_json)
            .collect::<Vec<_>>()
    );
    assert_eq!(
        (collect_field(&bodies, "payload"), &bodies[1]["evt_id"]),
        (json!([{"n": 0}, {"n": 1}, {"n": 3}]), &dead_letter)
    );
    assert_eq!(
        request_recovery().await,
        json!({"eventsResent": 0, "eventsRecorded": 0})
    );
}

#[tokio::test]
async fn a_replay_that_a_crash_interrupts_finishes_with_each_event_once() {
    let mut gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({"paused": true})).await;
    let messages = json!({"messages": vec![json!({"type": "t", "payload": 1}); 1000]});
    for _ in 0..2 {
        gateway
            .send_post("/messages/batch", messages.clone())
            .await
            .expect_success();
    }
    let replay_request = tokio::spawn(ApiResponse::from_request(
        gateway
            .build_request(http::Method::POST, &receiver.get_endpoint_path("/replays"))
            .json(&json!({"since": DISTANT_PAST})),
    ));
    let newest = receiver.get_endpoint_path("/events?limit=1");
    wait_until("the first replay", async || {
        (gateway.send_get(&newest).await.expect_success()["data"][0]["isReplay"] == true)
            .then_some(())
    })
    .await;
    gateway.kill_and_restart().await;
    drop(replay_request);
    wait_until("the job", async || {
        gateway
            .database
            .run_query(&gateway.get_data_directory(), "SELECT id FROM jobs")
            .await
            .is_empty()
            .then_some(())
    })
    .await;
    let events = gateway
        .list_all(&receiver.get_endpoint_path("/events?bodies=false"))
        .await;
    let (originals, replays) = events.as_array().unwrap().split_at(2000);
    assert_eq!(
        collect_field(&json!(originals), "id"),
        collect_field(&json!(replays), "replayOf")
    );
}

/// Stores a delivered, a transformed, an echoed and a replayed copy of `marked-value`. Returns the
/// message's API path and the receivers.
async fn store_marked_value_copies(gateway: &Gateway) -> (String, [Receiver; 2]) {
    gateway
        .put_catalogue(json!({"events": [{"type": "t", "personalData": ["email"]}]}))
        .await;
    let receivers = [
        gateway.create_receiver(json!({})).await,
        gateway
            .create_receiver(json!({"transform": {"plugin": "cloudevents"}}))
            .await,
    ];
    receivers[1].set_handler(|request| async { (http::StatusCode::BAD_REQUEST, request.body) });
    let message = gateway
        .send_post(
            "/messages",
            json!({"type": "t", "sourceId": "1", "payload": {"v": "marked-value", "email": "e"}}),
        )
        .await
        .expect_success();
    gateway
        .send_post(
            &receivers[0].get_endpoint_path("/replays"),
            json!({"since": DISTANT_PAST}),
        )
        .await
        .expect_success();
    for receiver in &receivers {
        gateway.wait_until_drained(receiver).await;
    }
    assert_eq!(
        gateway.find_tables_containing("marked-value").await,
        ["attempts", "bodies", "messages"]
    );
    (
        format!("/messages/{}", expect_string(&message["id"])),
        receivers,
    )
}

#[tokio::test]
async fn erasure_leaves_no_copy_but_keeps_deduplication() {
    let gateway = Gateway::start_default().await;
    let (message, [receiver, _other]) = store_marked_value_copies(&gateway).await;
    gateway
        .update_endpoint(&receiver, json!({"paused": true}))
        .await;
    gateway
        .send_post(
            &receiver.get_endpoint_path("/replays"),
            json!({"since": DISTANT_PAST}),
        )
        .await
        .expect_success();
    gateway
        .send_delete(&format!("{message}/payload"))
        .await
        .expect_success();

    assert_eq!(
        gateway.find_tables_containing("marked-value").await,
        [""; 0]
    );
    let events = gateway
        .list_all(&receiver.get_endpoint_path("/events"))
        .await;
    assert_eq!(
        (
            collect_field(&events, "state"),
            collect_field(&events, "body")
        ),
        (
            json!(["delivered", "delivered", "expired"]),
            json!([null, null, null])
        )
    );
    assert_eq!(
        resend_event(&gateway, &expect_string(&events[0]["id"])).await,
        false
    );
    assert_eq!(
        gateway
            .send_post(
                &receiver.get_endpoint_path("/replays"),
                json!({"since": DISTANT_PAST})
            )
            .await
            .expect_success()["eventsEnqueued"],
        0
    );
    let build_message =
        |value| json!({"type": "t", "sourceId": "1", "payload": {"email": "e", "v": value}});
    assert_eq!(
        gateway
            .send_post("/messages", build_message("marked-value"))
            .await
            .expect_success()["status"],
        "duplicate"
    );
    gateway
        .send_post("/messages", build_message("other"))
        .await
        .expect_problem(409, "SOURCE_ID_CONFLICT");
}

#[tokio::test]
async fn retention_leaves_no_copy_but_keeps_unfinished_events() {
    let gateway = Gateway::start_with_env(&[("POSTERN_CLEANUP_INTERVAL_SECONDS", "0.05")]).await;
    let (message, [receiver, echoing]) = store_marked_value_copies(&gateway).await;
    gateway
        .send_patch(
            "/tenants/default",
            json!({"snippetRetentionSeconds": 0.001}),
        )
        .await
        .expect_success();
    gateway
        .update_endpoint(&receiver, json!({"paused": true}))
        .await;
    let waiting = gateway.publish_message("t", json!("kept-value")).await;
    gateway.wait_until_drained(&echoing).await;
    wait_until("the snippet to be deleted", async || {
        (gateway.find_tables_containing("kept-value").await == ["bodies", "messages"]).then_some(())
    })
    .await;

    gateway
        .send_patch("/tenants/default", json!({"retentionSeconds": 0.001}))
        .await
        .expect_success();
    wait_until("retention", async || {
        (gateway.send_get(&message).await.status == 404).then_some(())
    })
    .await;
    assert_eq!(
        gateway.find_tables_containing("marked-value").await,
        [""; 0]
    );
    assert_eq!(
        collect_field(
            &gateway
                .list_all(&receiver.get_endpoint_path("/events"))
                .await,
            "id"
        ),
        json!([waiting])
    );
}

#[tokio::test]
async fn an_endpoint_keeps_its_newest_hundred_test_events() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    receiver.set_statuses([500]);
    for _ in 0..103 {
        gateway
            .send_post(&receiver.get_endpoint_path("/test-events"), json!({}))
            .await
            .expect_success();
    }
    assert_eq!(
        collect_field(&gateway.wait_until_drained(&receiver).await, "attempts"),
        json!(vec![1; 100])
    );
    assert_eq!(
        gateway
            .send_get(&receiver.get_endpoint_path(""))
            .await
            .expect_success()["health"]["failures"],
        0
    );
}

#[tokio::test]
async fn recovery_never_sends_a_message_after_its_retraction_or_its_expiry() {
    let gateway = Gateway::start_default().await;
    let events = json!([
        {"type": "t", "identifiers": ["id"]},
        {"type": "undo", "lifecycle": "retracted", "retracts": ["t"]},
    ]);
    gateway.put_catalogue(json!({"events": events})).await;
    gateway
        .send_post(
            "/messages",
            json!({"type": "t", "payload": {"id": 1}, "expiresAt": "9999-12-31T23:59:59Z"}),
        )
        .await
        .expect_success();
    gateway
        .send_post(
            "/messages",
            json!({"type": "t", "payload": {"id": 2}, "expiresAt": DISTANT_PAST}),
        )
        .await
        .expect_success();
    let receiver = gateway.create_receiver(json!({})).await;
    gateway.publish_message("undo", json!({"id": 1})).await;
    let recovered = gateway
        .send_post(
            &receiver.get_endpoint_path("/recoveries"),
            json!({"since": DISTANT_PAST, "includeMissed": true}),
        )
        .await;
    assert_eq!(recovered.expect_success()["eventsRecorded"], 0);
}

#[tokio::test]
async fn a_resend_is_refused_for_a_queued_event_and_dropped_with_its_endpoint() {
    let gateway = Gateway::start_with_env(&[("POSTERN_CLEANUP_INTERVAL_SECONDS", "0.05")]).await;
    let receiver = gateway.create_receiver(json!({})).await;
    let delivered = gateway.publish_message("t", json!("marked-value")).await;
    gateway.wait_for_event_state(&delivered, "delivered").await;
    gateway
        .update_endpoint(&receiver, json!({"paused": true}))
        .await;
    let waiting = gateway.publish_message("t", json!(2)).await;
    assert_eq!(
        [
            resend_event(&gateway, &delivered).await,
            resend_event(&gateway, &waiting).await
        ],
        [true, false]
    );
    gateway
        .send_delete(&receiver.get_endpoint_path(""))
        .await
        .expect_success();
    gateway
        .send_patch("/tenants/default", json!({"retentionSeconds": 0.001}))
        .await
        .expect_success();
    wait_until("retention", async || {
        gateway
            .find_tables_containing("marked-value")
            .await
            .is_empty()
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_event_that_retention_deleted_is_not_recovered_as_missed() {
    let gateway = Gateway::start_with_env(&[("POSTERN_CLEANUP_INTERVAL_SECONDS", "0.05")]).await;
    let receiver = gateway.create_receiver(json!({})).await;
    let _paused_receiver = gateway.create_receiver(json!({"paused": true})).await;
    gateway.publish_message("t", json!(1)).await;
    receiver.wait_for_requests(1).await;
    gateway
        .send_patch("/tenants/default", json!({"retentionSeconds": 0.001}))
        .await
        .expect_success();
    wait_until("retention", async || {
        (gateway
            .list_all(&receiver.get_endpoint_path("/events"))
            .await
            == json!([]))
        .then_some(())
    })
    .await;
    let recovered = gateway
        .send_post(
            &receiver.get_endpoint_path("/recoveries"),
            json!({"since": DISTANT_PAST, "includeMissed": true}),
        )
        .await;
    assert_eq!(recovered.expect_success()["eventsRecorded"], 0);
}

#[tokio::test]
async fn the_dead_letter_count_excludes_test_events_and_stopped_events() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    receiver.set_statuses([400]);
    let test_event = expect_string(
        &gateway
            .send_post(&receiver.get_endpoint_path("/test-events"), json!({}))
            .await
            .expect_success()["evtId"],
    );
    let dead_letter = gateway.publish_message("t", json!(1)).await;
    gateway
        .wait_for_event_state(&test_event, "dead_letter")
        .await;
    gateway
        .wait_for_event_state(&dead_letter, "dead_letter")
        .await;
    let read_counts = async || {
        let endpoint = gateway
            .send_get(&receiver.get_endpoint_path(""))
            .await
            .expect_success();
        let overview = gateway.send_get("/overview").await.expect_success();
        json!([endpoint["health"]["deadLetters"], overview["deadLetters"]])
    };
    assert_eq!(read_counts().await, json!([1, 1]));
    assert_eq!(
        gateway
            .send_post(&format!("/webhooks/events/{dead_letter}/stop"), json!({}))
            .await
            .expect_success()["state"],
        "stopped"
    );
    assert_eq!(read_counts().await, json!([0, 0]));
}
