//! Transforms, from an endpoint's setting to the receiver.

use super::*;

async fn start_with_test_transform() -> (Gateway, Receiver) {
    let gateway = Gateway::start_default().await;
    upload_component(&gateway, "mine", read_component("test-transform"))
        .await
        .expect_success();
    set_family(&gateway, json!({"plugin": "standard"}))
        .await
        .expect_success();
    let transform = json!({"plugin": "mine", "config": {"room": 7}});
    let receiver = gateway
        .create_receiver(json!({"transform": transform, "retry": {"baseSeconds": 0.01}}))
        .await;
    (gateway, receiver)
}

#[tokio::test]
async fn a_rewrite_sees_only_the_shaped_event_and_is_signed_and_stored() {
    let (mut gateway, receiver) = start_with_test_transform().await;
    receiver.set_statuses([503, 200]);
    let id = gateway
        .publish_message(
            "order.placed",
            json!({"do": "rewrite", "email": "a@example.com"}),
        )
        .await;
    let first = receiver.wait_for_nth_request(1).await;
    assert_eq!(
        first.get_text().rsplit_once(' ').unwrap().0,
        r#"{"room":7} {"do":"rewrite"}"#
    );
    assert_eq!(
        (
            first.get_header("content-type"),
            first.get_header("x-rewritten")
        ),
        ("text/plain", "yes")
    );
    standardwebhooks::Webhook::new(&receiver.secret)
        .unwrap()
        .verify(&first.body, &first.headers)
        .unwrap();
    assert_eq!(
        gateway.wait_for_event_state(&id, "delivered").await["body"],
        first.get_text()
    );

    gateway.restart_process().await;
    gateway
        .send_post(&format!("/webhooks/events/{id}/retries"), json!({}))
        .await
        .expect_success();
    for request in receiver.wait_for_requests(3).await {
        assert_eq!(
            (request.get_text(), request.get_header("x-rewritten")),
            (first.get_text(), "yes")
        );
    }
    assert_contains(
        gateway
            .send_delete("/plugins/mine")
            .await
            .expect_problem(409, "PLUGIN_IN_USE"),
        &receiver.id,
    );
}

#[tokio::test]
async fn a_skip_or_a_failure_finishes_one_event_and_the_queue_advances() {
    let (gateway, receiver) = start_with_test_transform().await;
    let skipped = gateway
        .publish_message("order.placed", json!({"do": "skip"}))
        .await;
    for (action, cause) in [
        ("panic", "asked to panic"),
        ("reject", "asked to reject"),
        ("garble", "the body is"),
        ("forge", "webhook-"),
    ] {
        let id = gateway
            .publish_message("order.placed", json!({"do": action}))
            .await;
        gateway.wait_for_event_state(&id, "dead_letter").await;
        let attempts = gateway.list_attempts(&id).await;
        assert_eq!(
            collect_field(&attempts, "errorCode"),
            json!(["PLUGIN_FAILED"])
        );
        assert_eq!(attempts[0]["result"], "plugin_failure");
        assert_contains(expect_string(&attempts[0]["snippet"]), cause);
        assert_contains(expect_string(&attempts[0]["snippet"]), "given {");
    }
    let kept = gateway
        .publish_message("order.placed", json!({"n": 1}))
        .await;
    gateway.wait_for_event_state(&kept, "delivered").await;
    assert_eq!(gateway.get_event(&skipped).await["state"], "skipped");
    assert_eq!(
        (
            receiver.get_event_ids(),
            &receiver.wait_for_nth_request(1).await.parse_json()["payload"]
        ),
        (vec![kept], &json!({"n": 1}))
    );
}

#[tokio::test]
async fn the_built_in_transforms_need_no_upload() {
    let gateway = Gateway::start_default().await;
    let filter =
        json!({"plugin": "filter", "config": {"where": [{"path": "total", "atLeast": 100}]}});
    let filtered = gateway.create_receiver(json!({"transform": filter})).await;
    let cloud = gateway
        .create_receiver(json!({"transform": {"plugin": "cloudevents"}}))
        .await;
    for total in [5, 500] {
        gateway
            .publish_message("order.placed", json!({"total": total}))
            .await;
    }
    assert_eq!(
        collect_field(&gateway.wait_until_drained(&filtered).await, "state"),
        json!(["skipped", "delivered"])
    );
    let request = cloud.wait_for_nth_request(1).await;
    assert_contains(
        request.get_header("content-type"),
        "application/cloudevents+json",
    );
    assert_eq!(
        (
            expect_string(&request.parse_json()["id"]),
            &request.parse_json()["data"]
        ),
        (request.get_event_id(), &json!({"total": 5}))
    );

    let response = gateway
        .send_patch(
            &filtered.get_endpoint_path(""),
            json!({"transform": {"config": {"where": [{}]}}}),
        )
        .await;
    assert_eq!(response.status, 422);
    assert_contains(response.text, "where[0] needs a `path`");
}
