//! Receivers that respond with 429.

use super::*;
use parking_lot::Mutex;
use std::time::Instant;

struct RateWindow {
    started_at: Instant,
    request_count: usize,
}

async fn publish_batch(api: &ApiClient, message_count: usize) {
    let messages = vec![json!({"type": "t", "payload": 1}); message_count];
    api.send_post("/messages/batch", json!({"messages": messages}))
        .await
        .expect_success();
}

#[tokio::test]
async fn a_429_pauses_the_whole_endpoint_and_concurrent_ones_count_once() {
    let mut gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({"ordering": "none", "maxInFlight": 8, "breaker": {"threshold": 2}}))
        .await;
    let barrier = std::sync::Arc::new(tokio::sync::Barrier::new(8));
    receiver.set_handler(move |_| {
        let barrier = barrier.clone();
        async move {
            barrier.wait().await;
            (
                http::StatusCode::TOO_MANY_REQUESTS,
                [("retry-after", "250")],
            )
        }
    });
    publish_batch(&gateway, 20).await;
    for id in receiver
        .wait_for_requests(8)
        .await
        .iter()
        .map(ReceivedRequest::get_event_id)
    {
        gateway.wait_for_event_state(&id, "retry_scheduled").await;
    }
    gateway.restart_process().await;
    let waiting = gateway.publish_message("t", json!(1)).await;
    assert_eq!(
        gateway.get_event(&waiting).await["waitingFor"],
        "rate_limit"
    );
    let endpoint = gateway
        .send_get(&receiver.get_endpoint_path(""))
        .await
        .expect_success();
    assert_eq!(
        json!([endpoint["health"]["failures"], endpoint["breaker"]["state"]]),
        json!([1, "closed"])
    );
    assert_eq!(receiver.received_requests().len(), 8);

    // A successful test event ends the pause with the backoff.
    receiver.set_statuses([200]);
    gateway
        .send_post(&receiver.get_endpoint_path("/test-events"), json!({}))
        .await
        .expect_success();
    assert_eq!(
        collect_field(&gateway.wait_until_drained(&receiver).await, "state"),
        json!(vec!["delivered"; 22])
    );
}

#[tokio::test]
async fn a_receiver_with_a_rate_limit_gets_every_event_and_its_breaker_stays_closed() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({"ordering": "none", "retry": {"baseSeconds": 1}}))
        .await;
    let window = Mutex::new(RateWindow {
        started_at: Instant::now(),
        request_count: 0,
    });
    receiver.set_status_handler(move |_| {
        let mut window = window.lock();
        if window.started_at.elapsed().as_secs() >= 1 {
            window.started_at = Instant::now();
            window.request_count = 0;
        }
        window.request_count += 1;
        if window.request_count <= 100 {
            200
        } else {
            429
        }
    });
    publish_batch(&gateway, 500).await;
    assert_eq!(
        collect_field(&gateway.wait_until_drained(&receiver).await, "state"),
        json!(vec!["delivered"; 500])
    );
    assert!(
        receiver.received_requests().len() < 750,
        "{} requests",
        receiver.received_requests().len()
    );
}
