//! A guest that violates a sandbox rule fails with a specific error, nothing is sent, and the
//! gateway keeps running.

use super::*;

/// Asserts that no message was stored, and that a valid message is still delivered.
async fn assert_gateway_healthy(gateway: &Gateway, receiver: &Receiver) {
    assert_eq!(gateway.list_all("/messages").await, json!([]));
    let id = gateway
        .publish_message("order.placed", json!({"n": 1, "email": "a@example.com"}))
        .await;
    let request = receiver.wait_for_nth_request(1).await;
    assert_eq!(
        (request.get_event_id(), &request.parse_json()["payload"]),
        (id, &json!({"n": 1}))
    );
}

#[tokio::test]
async fn each_violation_fails_the_publish_and_reports_its_cause() {
    let (gateway, receiver) = start_with_test_family().await;
    for (action, cause) in [
        ("loop", "limit of 1 second"),
        ("sleep", "limit of 1 second"),
        ("sleep-until", "limit of 1 second"),
        ("allocate", "limit of 256 MiB"),
        ("recurse", "overflowed its stack"),
        ("panic", "panicked"),
        ("exit", "exited"),
        ("flood", "limit of 64 MiB"),
        ("garble", "the shaped payload is"),
        ("leak", "the withheld field `email` is still there"),
    ] {
        let response = try_publish(&gateway, json!({"do": action, "email": "a@example.com"})).await;
        assert_contains(response.expect_problem(503, "PLUGIN_FAILED"), cause);
    }
    assert_gateway_healthy(&gateway, &receiver).await;
}

#[tokio::test]
async fn wasi_exposes_no_file_variable_or_socket() {
    let (gateway, receiver) = start_with_test_family().await;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    for (action, expected_error) in [
        ("file", "no folder"),
        ("variable", "no variable"),
        ("socket", "access-denied"),
    ] {
        let response = try_publish(&gateway, json!({"do": action, "port": port})).await;
        assert_contains(
            response.expect_problem(422, "PLUGIN_REJECTED"),
            expected_error,
        );
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(
        listener.accept().unwrap_err().kind(),
        std::io::ErrorKind::WouldBlock
    );
    assert_gateway_healthy(&gateway, &receiver).await;
}

#[tokio::test]
async fn no_state_passes_between_messages_even_in_one_batch() {
    let (gateway, receiver) = start_with_test_family().await;
    let message = json!({"type": "order.placed", "payload": {"do": "count"}});
    gateway
        .send_post("/messages", message.clone())
        .await
        .expect_success();
    gateway
        .send_post("/messages/batch", json!({"messages": [message, message]}))
        .await
        .expect_success();
    for request in receiver.wait_for_requests(3).await {
        assert_eq!(request.parse_json()["payload"], json!({"admitted": 1}));
    }
}

#[tokio::test]
async fn plugin_logs_are_truncated_in_the_response_and_absent_from_the_server_log() {
    let (gateway, _receiver) = start_with_test_family().await;
    assert_contains(
        try_publish(&gateway, json!({"do": "panic"})).await.json["logs"].to_string(),
        "asked to panic",
    );

    let response = try_publish(
        &gateway,
        json!({"do": "chatter", "value": "for-the-author-only"}),
    )
    .await;
    assert_contains(
        response.expect_problem(422, "PLUGIN_REJECTED"),
        "said enough",
    );
    let lines: Vec<_> = response.json["logs"]
        .as_array()
        .unwrap()
        .iter()
        .map(expect_string)
        .collect();
    assert_eq!(lines[0], "printed");
    assert_contains(&lines[1], "for-the-author-only");
    assert!((8000..=8192).contains(&lines.join("\n").len()));
    assert!(
        !gateway.read_log().contains("for-the-author-only")
            && !gateway.read_log().contains("asked to panic")
    );
}

#[tokio::test]
async fn a_looping_plugin_does_not_starve_another_tenant() {
    let (gateway, receiver) = start_with_test_family().await;
    let noisy = gateway.create_tenant("noisy").await;
    upload_component(&noisy, "mine", read_component("test-family"))
        .await
        .expect_success();
    set_family(&noisy, json!({"plugin": "mine", "config": {"do": "loop"}}))
        .await
        .expect_success();

    // More calls than the sandbox's concurrency limit, so a shared queue would also reject the
    // other tenant.
    let loops = futures_util::future::join_all((0..200).map(|_| try_publish(&noisy, json!({}))));
    let other_publishes = async {
        for n in 0..20 {
            gateway
                .publish_message("order.placed", json!({"n": n}))
                .await;
        }
        receiver.wait_for_requests(20).await.len()
    };
    let (refused, delivered) = tokio::join!(loops, other_publishes);
    assert_eq!(delivered, 20);
    for response in &refused {
        response.expect_problem(503, "PLUGIN_FAILED");
    }
}

#[tokio::test]
async fn a_familys_output_for_a_whole_batch_has_the_limit_of_one_call() {
    let (gateway, receiver) = start_with_test_family().await;
    let messages = vec![json!({"type": "order.placed", "payload": {"do": "swell"}}); 1000];
    let response = gateway
        .send_post("/messages/batch", json!({"messages": messages}))
        .await;
    assert_contains(
        response.expect_problem(503, "PLUGIN_FAILED"),
        "add more than the limit of 64 MiB",
    );
    assert_gateway_healthy(&gateway, &receiver).await;
}
