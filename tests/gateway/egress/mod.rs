//! Outbound requests: the egress policy, TLS, OAuth, proxies, and malformed responses.

mod connections;
mod credentials;
mod rate_limits;
mod servers;

use crate::harness::*;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use servers::{CertificateAuthority, start_raw_server};
use std::time::{Duration, SystemTime};
use tokio::io::AsyncWriteExt;

/// Publishes one event to a new endpoint, and returns the event and its attempt once that has
/// ended.
async fn run_first_attempt(api: &ApiClient, mut settings: Value) -> (Value, Value) {
    let event_type = format!("t{}", rand::random::<u64>());
    settings["subscriptions"] = json!([event_type]);
    api.send_post("/webhooks", settings).await.expect_success();
    let id = api.publish_message(&event_type, json!(1)).await;
    (
        api.wait_for_event_field(&id, "attempts", 1).await,
        api.list_attempts(&id).await[0].take(),
    )
}

async fn get_first_outcome(api: &ApiClient, settings: Value) -> Value {
    let (event, attempt) = run_first_attempt(api, settings).await;
    json!([event["state"], attempt["result"], attempt["errorCode"]])
}

#[tokio::test]
async fn private_addresses_are_refused_until_the_operator_and_the_tenant_allow_them() {
    let mut gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({"subscriptions": ["t"]}))
        .await;
    let hostname_url = receiver.url.replace("127.0.0.1", "localhost");
    assert_eq!(
        get_first_outcome(&gateway, json!({"url": hostname_url})).await[0],
        "delivered"
    );

    gateway
        .send_post("/tenants", json!({"slug": "acme"}))
        .await
        .expect_success();
    let consumer = gateway
        .create_key(json!({"scopes": ["manage"], "consumer": "x"}))
        .await;
    for api in [
        &ApiClient {
            tenant: Some("acme".into()),
            ..gateway.api.clone()
        },
        &consumer,
    ] {
        assert!(
            api.send_post("/webhooks", json!({"url": receiver.url}))
                .await
                .expect_problem(422, "TARGET_REFUSED")
                .contains("privateDestinations")
        );
    }
    gateway
        .send_patch(
            "/tenants/default",
            json!({"privateDestinations": "consumers"}),
        )
        .await
        .expect_success();
    consumer
        .send_post("/webhooks", json!({"url": receiver.url}))
        .await
        .expect_success();

    // A URL that was allowed when it was saved is checked again on every attempt.
    gateway
        .env
        .insert("POSTERN_ALLOW_DESTINATIONS".into(), "127.9.9.0/24".into());
    gateway.wait_until_drained(&receiver).await;
    gateway.restart_process().await;
    assert!(
        gateway
            .send_post("/webhooks", json!({"url": receiver.url}))
            .await
            .expect_problem(422, "TARGET_REFUSED")
            .contains("POSTERN_ALLOW_DESTINATIONS")
    );
    let before = receiver.received_requests().len();
    let id = gateway.publish_message("t", json!(1)).await;
    gateway.wait_for_event_state(&id, "dead_letter").await;
    assert_eq!(
        gateway.list_attempts(&id).await[0]["errorCode"],
        "TARGET_REFUSED"
    );
    assert_eq!(receiver.received_requests().len(), before);
}

#[tokio::test]
async fn malformed_and_slow_responses_get_the_documented_outcome() {
    let gateway = Gateway::start_default().await;
    let deliver_to_raw_server = async |head: &'static [u8], chunk: &'static [u8], pause_ms: u64| {
        let (url, server) = start_raw_server(move |mut stream, _| async move {
            _ = stream.write_all(head).await;
            for _ in 0..100_000 {
                if chunk.is_empty() || stream.write_all(chunk).await.is_err() {
                    return;
                }
                tokio::time::sleep(Duration::from_millis(pause_ms)).await;
            }
        })
        .await;
        let (event, attempt) =
            run_first_attempt(&gateway, json!({"url": url, "timeoutSeconds": 3})).await;
        drop(server);
        (
            json!([event["state"], attempt["result"]]),
            attempt["snippet"].as_str().unwrap_or_default().to_owned(),
        )
    };
    let http_failure = json!(["retry_scheduled", "http_failure"]);
    let network_error = json!(["retry_scheduled", "network_error"]);
    assert_eq!(
        deliver_to_raw_server(b"HTTP/1.1 200 OK\r\n\r\n", &[b'x'; 4096], 0)
            .await
            .0,
        json!(["delivered", "success"])
    );
    assert_eq!(
        deliver_to_raw_server(b"HTTP/1.1 200 OK\r\n\r\n", b"x", 1000)
            .await
            .0,
        json!(["delivered", "success"])
    );
    assert_eq!(
        deliver_to_raw_server(b"HTTP/1.1 500 No\r\n\r\n", &[b'x'; 4096], 0).await,
        (http_failure.clone(), "x".repeat(1024))
    );
    assert_eq!(
        deliver_to_raw_server(b"HTTP/1.1 500 No\r\n\r\n", b"x", 1000)
            .await
            .0,
        http_failure
    );
    assert_eq!(
        deliver_to_raw_server(b"HTTP/1.1 500 No\r\n\r\n\xff\0a", b"", 0).await,
        (http_failure, "\u{fffd}\u{fffd}a".into())
    );
    assert_eq!(
        deliver_to_raw_server(b"HTTP/1.1 200 OK\r\nx: ", b"x", 1000)
            .await
            .0,
        json!(["retry_scheduled", "timeout"])
    );
    assert_eq!(
        deliver_to_raw_server(b"\xff\xfe\0 not HTTP", b"", 0)
            .await
            .0,
        network_error
    );
    assert_eq!(deliver_to_raw_server(b"", b"", 0).await.0, network_error);
}

#[tokio::test]
async fn retry_after_is_honoured_within_the_window_and_invalid_values_are_ignored() {
    let gateway = Gateway::start_default().await;
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(1000));
    for (value, expected_delay) in [
        ("120", 120..=150),
        (&*date, 900..=1000),
        ("-1", 21..=70),
        ("99999999999999999999", 259_100..=259_200),
    ] {
        let receiver = Receiver::start_server().await;
        let value = value.to_owned();
        receiver.set_handler(move |_| {
            std::future::ready((
                http::StatusCode::TOO_MANY_REQUESTS,
                [("retry-after", value.clone())],
            ))
        });
        let (event, attempt) = run_first_attempt(&gateway, json!({"url": receiver.url})).await;
        let parse_seconds = |time: &Value| {
            expect_string(time)
                .parse::<jiff::Timestamp>()
                .unwrap()
                .as_second()
        };
        assert!(
            expected_delay.contains(
                &(parse_seconds(&event["nextAttemptAt"]) - parse_seconds(&attempt["startedAt"]))
            ),
            "{event} {attempt}"
        );
        assert_eq!(event["waitingFor"], "backoff");
    }
}

#[tokio::test]
async fn redirects_and_bad_certificates_are_never_trusted() {
    let gateway = Gateway::start_default().await;
    let redirecting = Receiver::start_server().await;
    let target = Receiver::start_server().await;
    let location = target.url.clone();
    redirecting
        .set_handler(move |_| std::future::ready(axum::response::Redirect::temporary(&location)));
    let (untrusted, _server) = CertificateAuthority::new()
        .start_tls_server(&target, false)
        .await;
    for (preset, state) in [
        ("persistent", "retry_scheduled"),
        ("bounded", "dead_letter"),
    ] {
        let deliver_to = async |url: &str| {
            get_first_outcome(&gateway, json!({"url": url, "retry": {"preset": preset}})).await
        };
        assert_eq!(
            deliver_to(&redirecting.url).await,
            json!([state, "http_failure", "REDIRECT_NOT_FOLLOWED"])
        );
        assert_eq!(
            deliver_to(&untrusted).await,
            json!([state, "network_error", "TLS_CERTIFICATE_INVALID"])
        );
        assert_eq!(
            deliver_to(&target.url.replace("http:", "https:")).await,
            json!(["retry_scheduled", "network_error", "TLS_HANDSHAKE_FAILED"])
        );
    }
    assert_eq!(target.received_requests().len(), 0);
}

#[tokio::test]
async fn an_extra_ca_and_a_client_certificate_reach_a_mutual_tls_server() {
    let authority = CertificateAuthority::new();
    let receiver = Receiver::start_server().await;
    let gateway = Gateway::start_with_env(&[(
        "POSTERN_EXTRA_CA_FILE",
        authority.file.path().to_str().unwrap(),
    )])
    .await;
    let (url, _server) = authority.start_tls_server(&receiver, true).await;
    let (cert, key) = authority.issue_certificate();
    let build_settings = |key: &str| {
        json!({
            "url": url,
            "auth": {"clientCertificate": {"certPem": cert, "keyPem": key}},
        })
    };
    assert_eq!(
        get_first_outcome(&gateway, build_settings(&key)).await[0],
        "delivered"
    );
    assert_eq!(
        get_first_outcome(&gateway, json!({"url": url})).await[1],
        "network_error",
        "an endpoint must not reuse another endpoint's authenticated connection"
    );
    assert!(
        gateway
            .send_post(
                "/webhooks",
                build_settings(&authority.issue_certificate().1)
            )
            .await
            .expect_problem(422, "VALIDATION_FAILED")
            .contains("keyPem")
    );
    assert!(
        !gateway
            .send_get("/webhooks")
            .await
            .text
            .contains("PRIVATE KEY")
    );
}

#[tokio::test]
async fn deliveries_go_through_the_egress_proxy_under_the_same_policy() {
    let authority = CertificateAuthority::new();
    let receiver = Receiver::start_server().await;
    let (tls_url, _tls) = authority.start_tls_server(&receiver, false).await;
    let (proxy, proxied_methods, _proxy) = servers::start_proxy().await;
    let gateway = Gateway::start_with_env(&[
        ("POSTERN_EGRESS_PROXY", &proxy),
        (
            "POSTERN_EXTRA_CA_FILE",
            authority.file.path().to_str().unwrap(),
        ),
    ])
    .await;
    for url in [&tls_url, &receiver.url] {
        assert_eq!(
            get_first_outcome(&gateway, json!({"url": url})).await[0],
            "delivered"
        );
    }
    assert_eq!(*proxied_methods.lock(), ["CONNECT", "POST"]);
    gateway
        .send_patch("/tenants/default", json!({"privateDestinations": "none"}))
        .await
        .expect_success();
    let id = gateway
        .publish_message(
            &expect_string(&gateway.list_all("/webhooks").await[0]["subscriptions"][0]),
            json!(1),
        )
        .await;
    gateway.wait_for_event_state(&id, "dead_letter").await;
    assert_eq!(receiver.received_requests().len(), 2);
}

#[tokio::test]
async fn a_token_is_cached_and_replaced_when_it_is_refused_or_expires() {
    let gateway = Gateway::start_default().await;
    let issuer = Receiver::start_server().await;
    let set_token = |token: &'static str, lifetime_seconds: u32| {
        issuer.set_handler(move |_| async move {
            axum::Json(json!({"access_token": token, "expires_in": lifetime_seconds}))
        })
    };
    let oauth2 = json!({
        "tokenUrl": issuer.url,
        "clientId": "id",
        "clientSecret": "marked-secret",
        "scope": "a b",
    });
    let receiver = gateway
        .create_receiver(json!({"auth": {"oauth2": oauth2}, "headers": {"X-Key": "marked-header"}}))
        .await;
    let deliver_event = async || {
        gateway
            .wait_for_event_state(&gateway.publish_message("t", json!(1)).await, "delivered")
            .await["attempts"]
            .take()
    };
    set_token("one", 3600);
    deliver_event().await;
    deliver_event().await;
    receiver.set_status_handler(|request| {
        if request.get_header("authorization") == "Bearer one" {
            401
        } else {
            200
        }
    });
    set_token("two", 0);
    assert_eq!(deliver_event().await, 1);
    set_token("three", 3600);
    deliver_event().await;
    let tokens: Vec<_> = receiver
        .received_requests()
        .iter()
        .map(|request| request.get_header("authorization")[7..].to_owned())
        .collect();
    assert_eq!(tokens, ["one", "one", "one", "two", "three"]);
    let token_requests = issuer.received_requests();
    assert_eq!(
        (
            token_requests.len(),
            token_requests[0].get_text(),
            token_requests[0].get_header("authorization")
        ),
        (
            3,
            "grant_type=client_credentials&scope=a+b",
            "Basic aWQ6bWFya2VkLXNlY3JldA=="
        )
    );
    assert_eq!(
        receiver.wait_for_nth_request(1).await.get_header("x-key"),
        "marked-header"
    );
    assert!(
        !gateway
            .send_get(&receiver.get_endpoint_path(""))
            .await
            .text
            .contains("marked-")
            && gateway.find_tables_containing("marked-").await.is_empty()
    );

    issuer.set_handler(|_| async { http::StatusCode::FORBIDDEN.into_response() });
    let refused = get_first_outcome(
        &gateway.create_tenant("acme").await,
        json!({"url": receiver.url, "auth": {"oauth2": oauth2}}),
    )
    .await;
    assert_eq!(
        refused,
        json!(["retry_scheduled", "network_error", "OAUTH_TOKEN_FAILED"])
    );
}

#[tokio::test]
async fn a_new_url_and_secret_are_used_by_the_next_attempt() {
    let gateway = Gateway::start_default().await;
    let old = gateway
        .create_receiver(json!({"retry": {"baseSeconds": 3600}}))
        .await;
    let new = Receiver::start_server().await;
    old.set_statuses([500]);
    gateway
        .wait_for_event_state(
            &gateway.publish_message("t", json!(1)).await,
            "retry_scheduled",
        )
        .await;
    let rotated = expect_string(
        &gateway
            .send_request(
                http::Method::POST,
                &old.get_endpoint_path("/secret-rotations"),
                "",
            )
            .await
            .expect_success()["secret"],
    );
    gateway.update_endpoint(&old, json!({"url": new.url})).await;
    let is_signed_with = |secret: &str, request: &ReceivedRequest| {
        standardwebhooks::Webhook::new(secret)
            .unwrap()
            .verify(&request.body, &request.headers)
            .is_ok()
    };
    let during = new.wait_for_nth_request(1).await;
    assert!(is_signed_with(&old.secret, &during) && is_signed_with(&rotated, &during));

    let last = expect_string(
        &gateway
            .send_post(
                &old.get_endpoint_path("/secret-rotations"),
                json!({"overlapSeconds": 0}),
            )
            .await
            .expect_success()["secret"],
    );
    gateway.publish_message("t", json!(2)).await;
    let after = new.wait_for_nth_request(2).await;
    assert!(is_signed_with(&last, &after) && !is_signed_with(&rotated, &after));
    assert_eq!(
        gateway
            .send_get(&old.get_endpoint_path(""))
            .await
            .expect_success()
            .get("secret"),
        None
    );
}
