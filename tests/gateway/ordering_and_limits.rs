//! Ordering modes, limits, pauses, stops, the breaker and alerts.

use crate::harness::*;
use serde_json::{Value, json};

async fn publish_keyed(gateway: &Gateway, keys: impl IntoIterator<Item = String>) {
    let messages: Vec<_> = keys
        .into_iter()
        .enumerate()
        .map(|(n, key)| json!({"type": "t", "orderingKey": key, "payload": [key, n]}))
        .collect();
    gateway
        .send_post("/messages/batch", json!({"messages": messages}))
        .await
        .expect_success();
}

#[tokio::test]
async fn a_failing_key_blocks_only_itself_and_each_key_keeps_its_order() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({"ordering": "keyed", "retry": {"baseSeconds": 3600}}))
        .await;
    receiver.set_status_handler(|request| {
        if request.parse_json()["payload"][0] == "k0" {
            503
        } else {
            200
        }
    });
    publish_keyed(
        &gateway,
        (0..900).map(|n| format!("k{}", if n < 600 { 0 } else { 1 + n % 3 })),
    )
    .await;
    assert_eq!(receiver.wait_for_requests(301).await.len(), 301);

    receiver.set_statuses([200]);
    gateway
        .send_post(&receiver.get_endpoint_path("/test-events"), json!({}))
        .await
        .expect_success();
    let mut payloads: Vec<_> = receiver
        .wait_for_requests(902)
        .await
        .iter()
        .map(|request| request.parse_json()["payload"].take())
        .filter(Value::is_array)
        .collect();
    payloads.sort_by_key(|payload| expect_string(&payload[0]));
    assert!(payloads.is_sorted_by_key(|payload| (expect_string(&payload[0]), payload[1].as_u64())));
    assert_eq!(
        gateway
            .wait_until_drained(&receiver)
            .await
            .as_array()
            .unwrap()
            .len(),
        901
    );
}

#[tokio::test]
async fn concurrent_requests_do_not_exceed_max_in_flight() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({"ordering": "none", "maxInFlight": 3}))
        .await;
    let gate = receiver.hold_requests(200);
    publish_keyed(&gateway, vec!["same".into(); 10]).await;
    receiver.wait_for_requests(3).await;
    gate.add_permits(1);
    wait_until("one delivery", async || {
        gateway
            .list_all(&receiver.get_endpoint_path("/deliveries"))
            .await
            .get(0)
            .cloned()
    })
    .await;
    assert_eq!(receiver.wait_for_requests(4).await.len(), 4);
    gate.close();
    receiver.wait_for_requests(10).await;
}

#[tokio::test]
async fn waiting_for_reports_the_reason_for_each_wait() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({"paused": true, "rateLimitPerSecond": 0.001}))
        .await;
    let ids = [
        gateway.publish_message("t", json!(0)).await,
        gateway.publish_message("t", json!(1)).await,
        gateway.publish_message("t", json!(2)).await,
    ];
    assert_eq!(gateway.get_event(&ids[0]).await["waitingFor"], "pause");
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    gateway
        .wait_for_event_field(&ids[1], "waitingFor", "rate_limit")
        .await;
    assert_eq!(
        (
            &gateway.get_event(&ids[2]).await["waitingFor"],
            receiver.received_requests().len()
        ),
        (&json!("line"), 1)
    );
    gateway
        .update_endpoint(&receiver, json!({"rateLimitPerSecond": 1000}))
        .await;
    gateway.wait_until_drained(&receiver).await;
    assert_eq!(receiver.get_event_ids(), ids);
}

#[tokio::test]
async fn enabling_an_endpoint_resets_its_backoff() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({"retry": {"baseSeconds": 3600}}))
        .await;
    receiver.set_statuses([500, 200]);
    let id = gateway.publish_message("t", json!(1)).await;
    gateway.wait_for_event_state(&id, "retry_scheduled").await;
    gateway
        .update_endpoint(&receiver, json!({"disabled": true}))
        .await;
    assert_eq!(
        gateway
            .send_post("/messages", json!({"type": "t", "payload": 2}))
            .await
            .expect_success()["events"],
        json!([])
    );
    gateway
        .update_endpoint(&receiver, json!({"disabled": false}))
        .await;
    gateway.wait_for_event_state(&id, "delivered").await;
}

#[tokio::test]
async fn retries_end_at_the_attempt_limit_or_window_and_every_event_gets_an_attempt() {
    let gateway = Gateway::start_default().await;
    let attempt_limited = gateway
        .create_receiver(
            json!({"retry": {"preset": "bounded", "baseSeconds": 0.001}, "subscriptions": ["a"]}),
        )
        .await;
    let window_limited = gateway
        .create_receiver(
            json!({"retry": {"windowSeconds": 0.3, "baseSeconds": 3600}, "subscriptions": ["b"]}),
        )
        .await;
    attempt_limited.set_statuses([500]);
    window_limited.set_statuses([500]);
    assert_eq!(
        gateway
            .wait_for_event_state(&gateway.publish_message("a", json!(1)).await, "dead_letter")
            .await["attempts"],
        8
    );
    let batch = gateway
        .send_post(
            "/messages/batch",
            json!({"messages": [{"type": "b", "payload": 1}, {"type": "b", "payload": 2}]}),
        )
        .await
        .expect_success();
    assert_eq!(
        gateway
            .wait_for_event_state(
                &expect_string(&batch["data"][1]["events"][0]["evtId"]),
                "dead_letter"
            )
            .await["attempts"],
        1
    );
}

#[tokio::test]
async fn a_stop_advances_the_queue_and_a_request_in_flight_may_still_succeed() {
    let gateway = Gateway::start_default().await;
    for (status, final_state) in [(200, "delivered"), (500, "stopped")] {
        let receiver = gateway
            .create_receiver(json!({"subscriptions": [final_state]}))
            .await;
        let gate = receiver.hold_requests(status);
        let in_flight = gateway.publish_message(final_state, json!(1)).await;
        let waiting = gateway.publish_message(final_state, json!(2)).await;
        receiver.wait_for_requests(1).await;
        let stop_event = async |id| {
            gateway
                .send_post(&format!("/webhooks/events/{id}/stop"), json!({}))
                .await
                .expect_success()
        };
        assert_eq!(stop_event(&in_flight).await["state"], "stop_pending");
        stop_event(&waiting).await;
        gateway.wait_for_event_state(&waiting, "stopped").await;
        gate.close();
        gateway.wait_for_event_state(&in_flight, final_state).await;

        let next = gateway.publish_message(final_state, json!(3)).await;
        assert_eq!(receiver.wait_for_nth_request(2).await.get_event_id(), next);
    }
}

#[tokio::test]
async fn a_waiting_event_expires_or_is_canceled_with_its_endpoint() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({"paused": true})).await;
    let expiring = gateway
        .send_post(
            "/messages",
            json!({"type": "t", "payload": 1, "expiresAt": "2020-01-01T00:00:00Z"}),
        )
        .await
        .expect_success();
    gateway
        .wait_for_event_state(&expect_string(&expiring["events"][0]["evtId"]), "expired")
        .await;
    let id = gateway.publish_message("t", json!(2)).await;
    gateway
        .send_delete(&receiver.get_endpoint_path(""))
        .await
        .expect_success();
    assert!(
        expect_string(&gateway.wait_for_event_state(&id, "canceled").await["body"])
            .ends_with(r#""payload":2}"#)
    );
    gateway
        .send_get(&receiver.get_endpoint_path(""))
        .await
        .expect_problem(404, "WEBHOOK_NOT_FOUND");
    assert_eq!(receiver.received_requests().len(), 0);
}

async fn wait_for_breaker_state(gateway: &Gateway, receiver: &Receiver, state: &str) {
    wait_until(state, async || {
        (gateway
            .send_get(&receiver.get_endpoint_path(""))
            .await
            .expect_success()["breaker"]["state"]
            == state)
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn events_published_while_the_breaker_is_open_all_arrive_in_order() {
    let gateway = Gateway::start_with_env(&[("POSTERN_FAILING_ALERT_SECONDS", "0.05")]).await;
    let alerts = gateway
        .create_receiver(json!({"subscriptions": ["postern.*"]}))
        .await;
    let retry = json!({"baseSeconds": 0.01, "maxAttempts": 3});
    let receiver = gateway
        .create_receiver(json!({"retry": retry, "breaker": {"threshold": 2, "probeSeconds": 0.02}}))
        .await;
    receiver.set_statuses([500]);
    let mut ids = vec![gateway.publish_message("t", json!(0)).await];
    wait_for_breaker_state(&gateway, &receiver, "open").await;
    for n in 1..5 {
        ids.push(gateway.publish_message("t", json!(n)).await);
    }
    assert_eq!(gateway.get_event(&ids[4]).await["waitingFor"], "breaker");
    gateway
        .send_post(
            &receiver.get_endpoint_path("/replays"),
            json!({"evtId": ids[0]}),
        )
        .await
        .expect_problem(409, "WEBHOOK_BREAKER_OPEN");
    receiver.wait_for_requests(5).await;
    alerts.wait_for_requests(2).await;
    receiver.set_statuses([200]);
    assert_eq!(
        collect_field(&gateway.wait_until_drained(&receiver).await, "state"),
        json!(vec!["delivered"; 5]),
        "breaker probes must not count toward maxAttempts"
    );
    let mut event_ids = receiver.get_event_ids();
    event_ids.dedup();
    assert_eq!(event_ids, ids);
    let mut alert_types: Vec<_> = alerts
        .wait_for_requests(3)
        .await
        .iter()
        .map(|alert| expect_string(&alert.parse_json()["type"]))
        .collect();
    alert_types.sort();
    assert_eq!(
        alert_types,
        [
            "postern.breaker.closed",
            "postern.breaker.opened",
            "postern.endpoint.failing"
        ]
    );
}

#[tokio::test]
async fn an_idle_open_breaker_is_probed_with_test_events() {
    let gateway = Gateway::start_default().await;
    let alerts = gateway
        .create_receiver(json!({"subscriptions": ["postern.event.*"]}))
        .await;
    let receiver = gateway
        .create_receiver(json!({"breaker": {"threshold": 1, "probeSeconds": 0.02}}))
        .await;
    receiver.set_statuses([400, 200]);
    let id = gateway.publish_message("t", json!(1)).await;
    let probe = receiver.wait_for_nth_request(3).await.parse_json();
    assert_eq!(
        (&probe["type"], probe.get("source_id")),
        (&json!("webhook.test"), None)
    );
    wait_for_breaker_state(&gateway, &receiver, "closed").await;
    let expected = json!({
        "endpointId": receiver.id,
        "consumer": null,
        "evtId": id,
        "errorCode": "HTTP_ERROR",
        "count": 1,
    });
    assert_eq!(
        alerts.wait_for_nth_request(1).await.parse_json()["payload"],
        expected
    );
}

#[tokio::test]
async fn a_retry_window_expires_while_the_breaker_is_open_and_a_patch_closes_it() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({
            "retry": {"windowSeconds": 0.2},
            "breaker": {"threshold": 1, "probeSeconds": 3600},
        }))
        .await;
    receiver.set_statuses([400, 200]);
    gateway.publish_message("t", json!(1)).await;
    wait_for_breaker_state(&gateway, &receiver, "open").await;
    assert_eq!(
        gateway
            .wait_for_event_state(&gateway.publish_message("t", json!(2)).await, "dead_letter")
            .await["attempts"],
        0
    );
    assert_eq!(
        gateway
            .update_endpoint(&receiver, json!({"disabled": false}))
            .await["breaker"]["state"],
        "closed"
    );
    gateway
        .wait_for_event_state(&gateway.publish_message("t", json!(3)).await, "delivered")
        .await;
}

#[tokio::test]
async fn a_worker_releases_its_prefetched_claims_after_a_failure() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({"paused": true, "retry": {"baseSeconds": 3600}}))
        .await;
    receiver.set_status_handler(|request| {
        if request.parse_json()["payload"] == 300 {
            500
        } else {
            200
        }
    });
    let messages = Vec::from_iter((0..600).map(|n| json!({"type": "t", "payload": n})));
    let published = gateway
        .send_post("/messages/batch", json!({"messages": messages}))
        .await
        .expect_success();
    let get_event_id = |n: usize| expect_string(&published["data"][n]["events"][0]["evtId"]);
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    gateway
        .wait_for_event_state(&get_event_id(300), "retry_scheduled")
        .await;
    for n in [301, 400, 500, 300] {
        assert_eq!(
            gateway
                .send_post(
                    &format!("/webhooks/events/{}/stop", get_event_id(n)),
                    json!({})
                )
                .await
                .expect_success()["state"],
            "stopped"
        );
    }
    receiver.wait_for_requests(597).await;
    assert_eq!(
        receiver.get_event_ids(),
        Vec::from_iter(
            (0..600)
                .filter(|n| ![301, 400, 500].contains(n))
                .map(get_event_id)
        )
    );
}

/// More keys than the 10,000 entries that a worker keeps in memory.
async fn check_healthy_key_behind_failing_keys(ordering: &str) {
    const FAILING_COUNT: usize = 10_500;
    let gateway = Gateway::start_default().await;
    let settings = json!({
        "ordering": ordering,
        "maxInFlight": 64,
        "paused": true,
        "retry": {"baseSeconds": 3600},
    });
    let receiver = gateway.create_receiver(settings).await;
    for batch in 0..FAILING_COUNT / 500 {
        publish_keyed(&gateway, (0..500).map(|index| format!("k{batch}-{index}"))).await;
    }
    // The state that a failed attempt leaves, without the cost of 10,500 commits.
    let directory = gateway.get_data_directory();
    let start_backoff = "UPDATE events SET due_at = window_start + 3600000000";
    gateway.database.run_query(&directory, start_backoff).await;
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;

    publish_keyed(&gateway, ["k20-499".into(), "healthy".into()]).await;
    let expected_keys: &[_] = if ordering == "keyed" {
        &["healthy"]
    } else {
        &["healthy", "k20-499"]
    };
    let requests = receiver.wait_for_requests(expected_keys.len()).await;
    let get_key = |request: &ReceivedRequest| expect_string(&request.parse_json()["payload"][0]);
    let mut keys = Vec::from_iter(requests.iter().map(get_key));
    keys.sort();
    assert_eq!(keys, expected_keys);
}

#[tokio::test]
async fn ten_thousand_keys_in_backoff_do_not_block_a_healthy_key() {
    check_healthy_key_behind_failing_keys("keyed").await;
}

#[tokio::test]
async fn ten_thousand_unordered_events_in_backoff_do_not_block_a_new_event() {
    check_healthy_key_behind_failing_keys("none").await;
}
