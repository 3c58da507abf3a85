//! Receipts and the chain of custody.

use crate::harness::*;
use postern_receiver::{Receipt, Verifier, content_hash};
use serde_json::json;

pub fn build_receipt(secret: &str, request: &ReceivedRequest) -> Receipt {
    Verifier::new([secret.parse().unwrap()])
        .verify(&request.headers, &request.body)
        .unwrap()
        .receipt()
        .unwrap()
}

async fn submit_receipt(api: &ApiClient, receipt: &Receipt) -> ApiResponse {
    api.send_post("/webhook-receipts", json!(receipt)).await
}

#[tokio::test]
async fn the_queue_advances_on_2xx_and_a_receipt_marks_the_event_delivered() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({"counterSignedReceipts": true, "receiptTimeoutSeconds": 60}))
        .await;
    let api = gateway.create_key(json!({"scopes": ["receipts"]})).await;
    let id = gateway.publish_message("t", json!(1)).await;
    gateway.publish_message("t", json!(2)).await;
    let valid_receipt = build_receipt(&receiver.secret, &receiver.wait_for_requests(2).await[0]);
    assert_eq!(
        gateway
            .wait_for_event_field(&id, "waitingFor", "receipt")
            .await["state"],
        "pending"
    );

    submit_receipt(
        &api,
        &Receipt {
            consumer_signature: "00".into(),
            ..valid_receipt.clone()
        },
    )
    .await
    .expect_problem(401, "RECEIPT_INVALID_SIG");
    let wrong_hash_receipt = Receipt {
        inner_event_hash: content_hash(b"other"),
        ..valid_receipt.clone()
    }
    .signed(&receiver.secret.parse().unwrap());
    submit_receipt(&api, &wrong_hash_receipt)
        .await
        .expect_problem(401, "RECEIPT_HASH_MISMATCH");
    assert_eq!(
        (
            &gateway.get_event(&id).await["state"],
            &gateway.list_attempts(&id).await[0]["errorCode"]
        ),
        (&json!("dead_letter"), &json!("RECEIPT_HASH_MISMATCH"))
    );

    let first = submit_receipt(&api, &valid_receipt).await.expect_success();
    let duplicate = submit_receipt(&api, &valid_receipt).await.expect_success();
    submit_receipt(&api, &wrong_hash_receipt)
        .await
        .expect_problem(401, "RECEIPT_HASH_MISMATCH");
    assert_eq!(
        (&gateway.get_event(&id).await["state"], &first["id"]),
        (&json!("delivered"), &duplicate["id"])
    );
    assert_eq!(
        gateway
            .send_get(&format!(
                "/webhook-receipts/{}",
                expect_string(&first["id"])
            ))
            .await
            .expect_success(),
        duplicate
    );
    api.send_get("/webhook-receipts")
        .await
        .expect_problem(403, "FORBIDDEN");
}

#[tokio::test]
async fn receipts_that_share_a_commit_are_validated_independently() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({"counterSignedReceipts": true, "receiptTimeoutSeconds": 60}))
        .await;
    gateway
        .send_post(
            "/messages/batch",
            json!({"messages": vec![json!({"type": "t", "payload": 1}); 20]}),
        )
        .await
        .expect_success();
    let submissions = receiver
        .wait_for_requests(20)
        .await
        .into_iter()
        .map(async |request| {
            let valid_receipt = build_receipt(&receiver.secret, &request);
            let forged = Receipt {
                consumer_signature: "00".into(),
                ..valid_receipt.clone()
            };
            let responses = tokio::join!(
                submit_receipt(&gateway, &valid_receipt),
                submit_receipt(&gateway, &forged),
                submit_receipt(&gateway, &valid_receipt)
            );
            responses.1.expect_problem(401, "RECEIPT_INVALID_SIG");
            assert_eq!(
                (
                    responses.0.status + responses.2.status,
                    &responses.0.json["id"]
                ),
                (200 + 201, &responses.2.json["id"])
            );
        });
    futures_util::future::join_all(submissions).await;
    assert_eq!(
        collect_field(&gateway.wait_until_drained(&receiver).await, "state"),
        json!(vec!["delivered"; 20])
    );
    assert_eq!(
        gateway
            .list_all("/webhook-receipts")
            .await
            .as_array()
            .unwrap()
            .len(),
        20
    );
}

#[tokio::test]
async fn a_receipt_posted_before_the_response_counts_only_if_a_2xx_follows() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({"counterSignedReceipts": true}))
        .await;
    for (number, status, state) in [(1, 200, "delivered"), (2, 400, "dead_letter")] {
        let gate = receiver.hold_requests(status);
        let id = gateway.publish_message("t", json!(1)).await;
        submit_receipt(
            &gateway,
            &build_receipt(
                &receiver.secret,
                &receiver.wait_for_nth_request(number).await,
            ),
        )
        .await
        .expect_success();
        assert_eq!(gateway.get_event(&id).await["state"], "pending");
        gate.close();
        assert_eq!(
            gateway.wait_for_event_state(&id, state).await["attempts"],
            1
        );
    }
    assert_eq!(
        collect_field(&gateway.list_all("/webhook-receipts").await, "evtId"),
        json!([receiver.get_event_ids()[0]])
    );
}

#[tokio::test]
async fn without_a_receipt_in_time_the_attempt_fails_and_is_retried() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({
            "counterSignedReceipts": true,
            "receiptTimeoutSeconds": 1,
            "retry": {"baseSeconds": 3600},
        }))
        .await;
    let id = gateway.publish_message("t", json!(1)).await;
    gateway.wait_for_event_state(&id, "retry_scheduled").await;
    let attempt = &gateway.list_attempts(&id).await[0];
    assert_eq!(
        (&attempt["result"], &attempt["errorCode"]),
        (&json!("receipt_failure"), &json!("RECEIPT_TIMEOUT"))
    );
    submit_receipt(
        &gateway,
        &build_receipt(&receiver.secret, &receiver.wait_for_nth_request(1).await),
    )
    .await
    .expect_problem(401, "RECEIPT_WINDOW_CLOSED");
    assert_eq!(
        gateway
            .update_endpoint(
                &receiver,
                json!({"counterSignedReceipts": false, "paused": true})
            )
            .await["health"]["failures"],
        1
    );

    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    gateway.wait_for_event_state(&id, "delivered").await;
    submit_receipt(
        &gateway,
        &build_receipt(&receiver.secret, &receiver.wait_for_nth_request(2).await),
    )
    .await
    .expect_problem(404, "WEBHOOK_DELIVERY_NOT_FOUND");
}

#[tokio::test]
async fn the_chain_of_custody_has_a_hop_for_each_success() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({"retry": {"baseSeconds": 0.01}}))
        .await;
    receiver.set_statuses([500, 200]);
    let id = gateway.publish_message("t", json!(1)).await;
    gateway.wait_for_event_state(&id, "delivered").await;
    gateway
        .send_post(&format!("/webhooks/events/{id}/retries"), json!({}))
        .await
        .expect_success();
    gateway.wait_for_event_field(&id, "attempts", 3).await;

    let custody = gateway
        .send_get(&format!("/webhooks/events/{id}/chain-of-custody"))
        .await
        .expect_success();
    let hash = content_hash(&receiver.wait_for_nth_request(1).await.body);
    let root = content_hash(format!("{hash}:{hash}").as_bytes()).replace("sha256:", "");
    assert_eq!(
        (
            collect_field(&custody["hops"], "contentHash"),
            &custody["hops"][0]["signedBy"]
        ),
        (json!([hash, hash]), &json!(receiver.id))
    );
    assert_eq!(
        (&custody["merkleRoot"], &custody["platformSignature"]),
        (&json!(root), &json!(format!("dalp-platform:{root}")))
    );
    assert_eq!(
        custody["pluginDigests"],
        json!([gateway.send_get("/plugins/standard").await.expect_success()["digest"]])
    );
}
