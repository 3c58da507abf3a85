//! Each way in which an event or an attempt changes.

use super::*;
use crate::evidence::build_receipt;
use postern_receiver::{Receipt, content_hash};

#[tokio::test]
async fn stops_resends_replays_recoveries_and_tests_are_counted() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({"paused": true})).await;
    receiver.set_statuses([400]);
    let mut ids = Vec::new();
    for index in 0..4 {
        ids.push(gateway.publish_message("t", json!(index)).await);
    }
    assert_eq!(get_counts(&gateway, "/overview").await, [0, 0, 4, 0]);
    let send_post =
        async |path: String, body| gateway.send_post(&path, body).await.expect_success();

    send_post(format!("/webhooks/events/{}/stop", ids[0]), json!({})).await;
    wait_for_counts(&gateway, [0, 0, 3, 0]).await;
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    wait_for_counts(&gateway, [0, 3, 0, 3]).await;
    send_post(receiver.get_endpoint_path("/test-events"), json!({})).await;
    wait_for_counts(&gateway, [0, 4, 0, 3]).await;

    receiver.set_statuses([200]);
    send_post(format!("/webhooks/events/{}/retries", ids[1]), json!({})).await;
    wait_for_counts(&gateway, [1, 4, 0, 2]).await;
    let since = json!({"since": "2020-01-01T00:00:00Z"});
    send_post(receiver.get_endpoint_path("/recoveries"), since.clone()).await;
    wait_for_counts(&gateway, [3, 4, 0, 0]).await;
    let replay = send_post(receiver.get_endpoint_path("/replays"), since).await;
    let replayed_count = replay["eventsEnqueued"].as_u64().unwrap();
    wait_for_counts(&gateway, [3 + replayed_count, 4, 0, 0]).await;
    assert_overview_matches_rows(&gateway).await;
}

#[tokio::test]
async fn a_receipt_moves_its_attempt_between_succeeded_and_failed() {
    let gateway = Gateway::start_default().await;
    let settings = json!({"counterSignedReceipts": true, "receiptTimeoutSeconds": 60});
    let receiver = gateway.create_receiver(settings).await;
    gateway.publish_message("t", json!(1)).await;
    let receipt = build_receipt(&receiver.secret, &receiver.wait_for_nth_request(1).await);
    wait_for_counts(&gateway, [1, 0, 0, 0]).await;

    let mismatched_receipt = Receipt {
        inner_event_hash: content_hash(b"other"),
        ..receipt.clone()
    }
    .signed(&receiver.secret.parse().unwrap());
    for (receipt, expected) in [
        (&mismatched_receipt, [0, 1, 0, 1]),
        (&receipt, [1, 0, 0, 0]),
        (&receipt, [1, 0, 0, 0]),
    ] {
        gateway.send_post("/webhook-receipts", json!(receipt)).await;
        assert_eq!(get_counts(&gateway, "/overview").await, expected);
    }

    let patch = json!({"receiptTimeoutSeconds": 1, "retry": {"maxAttempts": 1}});
    gateway.update_endpoint(&receiver, patch).await;
    gateway.publish_message("t", json!(2)).await;
    wait_for_counts(&gateway, [1, 1, 0, 1]).await;
    assert_overview_matches_rows(&gateway).await;
}

#[tokio::test]
async fn attempts_outlive_retention_and_dead_letters_do_not() {
    let gateway = Gateway::start_with_env(&[("POSTERN_CLEANUP_INTERVAL_SECONDS", "1")]).await;
    let _receivers = [
        create_receiver(&gateway, "acme", 200).await,
        create_receiver(&gateway, "acme", 400).await,
    ];
    publish_batch(&gateway, "acme", 3).await;
    wait_for_counts(&gateway, [3, 3, 0, 3]).await;
    gateway
        .send_patch("/tenants/default", json!({"retentionSeconds": 1}))
        .await
        .expect_success();
    wait_for_counts(&gateway, [3, 3, 0, 0]).await;
    wait_until("the attempts to be deleted", async || {
        (count_rows(&gateway, "attempts").await == 0).then_some(())
    })
    .await;
    assert_eq!(get_counts(&gateway, "/overview").await, [3, 3, 0, 0]);
}

#[tokio::test]
async fn a_deleted_endpoint_keeps_its_attempts_and_loses_its_queue_counts() {
    let gateway = Gateway::start_default().await;
    let deleted = create_receiver(&gateway, "acme", 400).await;
    let kept = create_paused_receiver(&gateway, "acme").await;
    let acme = create_consumer_client(&gateway, "acme").await;
    publish_batch(&gateway, "acme", 2).await;
    wait_for_counts(&gateway, [0, 2, 2, 2]).await;
    gateway
        .update_endpoint(&deleted, json!({"paused": true}))
        .await;
    publish_batch(&gateway, "acme", 3).await;

    gateway
        .send_delete(&deleted.get_endpoint_path(""))
        .await
        .expect_success();
    assert_eq!(get_counts(&gateway, "/overview").await, [0, 2, 5, 0]);
    wait_until("the events to be canceled", async || {
        (count_rows(&gateway, "events WHERE state = 8").await == 3).then_some(())
    })
    .await;
    for api in [&gateway.api, &acme] {
        let overview = api.send_get("/overview").await.expect_success();
        assert_eq!(extract_counts(&overview), [0, 2, 5, 0]);
        assert_eq!(
            collect_field(&overview["lines"], "endpointId"),
            json!([kept.id])
        );
    }
}

#[tokio::test]
async fn a_deleted_tenant_leaves_no_statistics() {
    let gateway = Gateway::start_default().await;
    let count_statistics_rows = async || {
        let mut row_count = 0;
        for table in ["statistics_deltas", "statistics_scopes", "statistics_pages"] {
            row_count += count_rows(&gateway, table).await;
        }
        row_count
    };
    let initial_row_count = count_statistics_rows().await;
    let tenant = gateway.create_tenant("temporary").await;
    let _receivers = [
        create_receiver(&tenant, "acme", 400).await,
        create_paused_receiver(&tenant, "acme").await,
    ];
    publish_batch(&tenant, "acme", 5).await;
    wait_for_counts(&tenant, [0, 5, 5, 5]).await;

    gateway
        .send_delete("/tenants/temporary")
        .await
        .expect_success();
    wait_until("the purge to end", async || {
        (count_rows(&gateway, "jobs").await == 0).then_some(())
    })
    .await;
    assert_eq!(count_statistics_rows().await, initial_row_count);
}
