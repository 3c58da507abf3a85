//! Failures caused by a connection, a proxy or the gateway, not by the receiver.

use super::*;
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

const EMPTY_RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";

#[tokio::test]
async fn a_reused_connection_that_closes_gets_one_more_request_in_the_same_attempt() {
    let gateway = Gateway::start_default().await;
    let (url, _server) = start_raw_server(|mut stream, _| async move {
        _ = stream.write_all(EMPTY_RESPONSE).await;
        servers::read_request(&mut stream).await;
    })
    .await;
    gateway
        .send_post("/webhooks", json!({"url": url}))
        .await
        .expect_success();
    for index in 0..20 {
        let event = gateway
            .wait_for_event_field(
                &gateway.publish_message("t", json!(index)).await,
                "attempts",
                1,
            )
            .await;
        assert_eq!(event["state"], "delivered", "event {index}");
    }
}

#[tokio::test]
async fn a_new_connection_that_closes_is_a_failed_attempt_of_one_request() {
    let gateway = Gateway::start_default().await;
    let request_count = Arc::new(AtomicUsize::new(0));
    let counter = request_count.clone();
    let (url, _server) = start_raw_server(move |_, _| {
        counter.fetch_add(1, Relaxed);
        std::future::ready(())
    })
    .await;
    assert_eq!(
        get_first_outcome(&gateway, json!({"url": url})).await[2],
        "CONNECTION_LOST"
    );
    assert_eq!(request_count.load(Relaxed), 1);
}

#[tokio::test]
async fn a_success_with_malformed_headers_is_delivered_once() {
    let gateway = Gateway::start_default().await;
    let many_headers = "x-a: 1\r\n".repeat(150);
    for headers in [
        "X-A : 1\r\n",
        "X-A: 1\r\n folded\r\n",
        "no colon\r\n",
        &many_headers,
    ] {
        let response = format!("HTTP/1.1 200 OK\r\n{headers}content-length: 0\r\n\r\n");
        let (url, _server) = start_raw_server(move |mut stream, _| {
            let response = response.clone();
            async move { _ = stream.write_all(response.as_bytes()).await }
        })
        .await;
        assert_eq!(
            get_first_outcome(&gateway, json!({"url": url})).await[0],
            "delivered",
            "{headers}"
        );
    }
}

#[tokio::test]
async fn a_refusal_by_the_egress_proxy_is_retried() {
    let proxy = Receiver::start_server().await;
    let receiver = Receiver::start_server().await;
    let gateway = Gateway::start_with_env(&[("POSTERN_EGRESS_PROXY", &proxy.url)]).await;
    for status in [403, 407] {
        proxy.set_statuses([status]);
        let (event, attempt) = run_first_attempt(&gateway, json!({"url": receiver.url})).await;
        assert_eq!(
            json!([event["state"], attempt["errorCode"]]),
            json!(["retry_scheduled", "PROXY_REFUSED"])
        );
        assert!(expect_string(&attempt["snippet"]).starts_with(&status.to_string()));
    }
}

#[tokio::test]
async fn endpoints_wait_for_a_file_descriptor_with_no_failed_attempt() {
    let mut gateway = Gateway::new(Database::create_empty().await, &[]);
    gateway.prelude = "ulimit -n 128".into();
    gateway.start_process().await;
    let receiver = Receiver::start_server().await;
    let gate = receiver.hold_requests(200);
    for _ in 0..200 {
        gateway
            .send_post(
                "/webhooks",
                json!({"url": receiver.url, "timeoutSeconds": 30}),
            )
            .await
            .expect_success();
    }
    let published = gateway
        .send_post("/messages", json!({"type": "t", "payload": 1}))
        .await
        .expect_success();
    wait_until("descriptors to run out", async || {
        gateway
            .read_log()
            .contains("file descriptors")
            .then_some(())
    })
    .await;
    assert_eq!(
        ApiClient::new(gateway.url.clone(), ADMIN_KEY)
            .get_from_root("/readyz")
            .await
            .status,
        200
    );
    gate.close();
    for event in published["events"].as_array().unwrap() {
        assert_eq!(
            gateway
                .wait_for_event_state(&expect_string(&event["evtId"]), "delivered")
                .await["attempts"],
            1
        );
    }
    assert_eq!(receiver.received_requests().len(), 200);
}
