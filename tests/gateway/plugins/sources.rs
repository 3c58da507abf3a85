//! An uploaded source plugin, and a family that fails on a verified message.

use super::*;

const TOKEN: (&str, &str) = ("x-token", "the-shared-token");

async fn create_source(gateway: &Gateway) -> String {
    upload_component(gateway, "shop", read_component("test-source"))
        .await
        .expect_success();
    let source = json!({"name": "shop", "plugin": "shop", "secrets": ["an-older-token", TOKEN.1]});
    expect_string(&gateway.send_post("/sources", source).await.expect_success()["id"])
}

async fn send_to_source(
    api: &ApiClient,
    method: Method,
    source: &str,
    headers: &[(&str, &str)],
    body: Value,
) -> ApiResponse {
    let request = api
        .http
        .request(method, format!("{}/in/{source}", api.url))
        .json(&body);
    ApiResponse::from_request(headers.iter().fold(request, |request, (name, value)| {
        request.header(*name, *value)
    }))
    .await
    .unwrap()
}

#[tokio::test]
async fn an_uploaded_source_verifies_responds_and_deduplicates() {
    let gateway = Gateway::start_default().await;
    let source = create_source(&gateway).await;
    let receiver = gateway.create_receiver(json!({"format": "raw"})).await;
    let post_to_source = async |headers| {
        send_to_source(&gateway, Method::POST, &source, headers, json!({"n": 1})).await
    };
    post_to_source(&[("x-token", "a-guess")])
        .await
        .expect_problem(401, "SIGNATURE_INVALID");
    let failed = post_to_source(&[TOKEN, ("x-panic", "1")]).await;
    failed.expect_problem(503, "PLUGIN_FAILED");
    assert!(
        !failed.text.contains("asked to panic"),
        "the response exposes the plugin's log"
    );
    assert_eq!(
        send_to_source(&gateway, Method::GET, &source, &[TOKEN], json!({}))
            .await
            .text,
        "hello"
    );
    assert_eq!(gateway.list_all("/messages").await, json!([]));

    assert_eq!(post_to_source(&[TOKEN, ("x-id", "17")]).await.status, 202);
    assert_eq!(
        post_to_source(&[TOKEN, ("x-id", "17")])
            .await
            .expect_success()["status"],
        "duplicate"
    );
    let request = receiver.wait_for_nth_request(1).await;
    assert_eq!(
        ["webhook-type", "x-id", "x-token"].map(|name| request.get_header(name)),
        ["shop.thing.made", "17", ""]
    );
    assert_eq!(request.parse_json(), json!({"n": 1}));
    assert_contains(
        gateway
            .send_delete("/plugins/shop")
            .await
            .expect_problem(409, "PLUGIN_IN_USE"),
        &source,
    );
}

#[tokio::test]
async fn a_verified_message_is_kept_when_its_family_fails_and_resend_shapes_it() {
    let (gateway, receiver) = start_with_test_family().await;
    let source = create_source(&gateway).await;
    for action in ["panic", "reject", "leak"] {
        let body = json!({"do": action, "email": "a@example.com"});
        assert_eq!(
            send_to_source(&gateway, Method::POST, &source, &[TOKEN], body)
                .await
                .status,
            202
        );
    }
    let events = gateway.wait_until_drained(&receiver).await;
    assert_eq!(
        collect_field(&events, "state"),
        json!(["dead_letter", "dead_letter", "dead_letter"])
    );
    assert!(receiver.received_requests().is_empty());

    upload_component(&gateway, "mine", read_component("pseudonymise"))
        .await
        .expect_success();
    for (event, action) in events
        .as_array()
        .unwrap()
        .iter()
        .zip(["panic", "reject", "leak"])
    {
        let id = expect_string(&event["evtId"]);
        assert_eq!(
            collect_field(&gateway.list_attempts(&id).await, "errorCode"),
            json!(["PLUGIN_FAILED"])
        );
        assert_eq!(
            gateway
                .send_post(&format!("/webhooks/events/{id}/retries"), json!({}))
                .await
                .expect_success()["scheduled"],
            true
        );
        gateway.wait_for_event_state(&id, "delivered").await;
        assert_eq!(
            receiver.received_requests().last().unwrap().parse_json()["payload"],
            json!({"do": action})
        );
    }
}

#[tokio::test]
async fn a_verified_message_whose_family_is_saturated_is_shaped_by_the_endpoint_worker() {
    let (gateway, receiver) = start_with_test_family().await;
    let source = create_source(&gateway).await;
    let blocking_publishes = futures_util::future::join_all(
        (0..200).map(|_| try_publish(&gateway, json!({"do": "sleep"}))),
    );
    let webhook = send_to_source(
        &gateway,
        Method::POST,
        &source,
        &[TOKEN],
        json!({"n": 1, "email": "e"}),
    );
    assert_eq!(tokio::join!(blocking_publishes, webhook).1.status, 202);
    assert_eq!(
        collect_field(&gateway.wait_until_drained(&receiver).await, "state"),
        json!(["delivered"])
    );
    assert_eq!(
        receiver.wait_for_nth_request(1).await.parse_json()["payload"],
        json!({"n": 1})
    );
}
