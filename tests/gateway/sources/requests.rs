//! The parts of a provider's request besides its JSON: the URL, the method, the headers and the
//! encoding.

use super::*;
use crate::limits::compress_gzip;

#[tokio::test]
async fn a_trailing_slash_is_accepted_and_an_unsigned_check_of_the_url_stores_nothing() {
    let gateway = Gateway::start_default().await;
    for plugin in [
        "github", "stripe", "shopify", "slack", "twilio", "gitlab", "paddle",
    ] {
        let source = Source::create_default(&gateway, plugin).await;
        for request in [
            source.http.head(&source.url),
            source.http.get(format!("{}/", source.url)),
        ] {
            assert_eq!(
                ApiResponse::from_request(request).await.unwrap().status,
                200,
                "{plugin}"
            );
        }
        assert_eq!(
            gateway.send_get(&source.path).await.expect_success()["refusals"]["count"],
            0
        );
        assert_eq!(
            ApiResponse::from_request(source.http.get(format!("{}?a=1", source.url)))
                .await
                .unwrap()
                .status,
            401
        );
        assert_eq!(
            ApiResponse::from_request(source.http.post(&source.url))
                .await
                .unwrap()
                .status,
            401
        );
    }
    assert_eq!(count_messages(&gateway).await, 0);

    let mut source = Source::create_default(&gateway, "github").await;
    let wrongly_signed = source
        .http
        .get(&source.url)
        .header("x-hub-signature-256", "sha256=00");
    assert_eq!(
        ApiResponse::from_request(wrongly_signed)
            .await
            .unwrap()
            .status,
        401
    );
    source.url += "/";
    assert_eq!(
        source
            .send_webhook(&Webhook::new(JSON, "{}").sign_as_github("push", "1"))
            .await
            .status,
        202
    );
}

#[tokio::test]
async fn the_envelope_has_the_kept_headers_and_the_query_without_secrets() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    let mut source = Source::create_default(&gateway, "github").await;
    source.url += &format!("?orderId=4711&token={SECRET}&note=a%20b");
    let message_id = expect_string(
        &source
            .send_webhook(&Webhook::new(JSON, "{}").sign_as_github("push", "1"))
            .await
            .expect_success()["id"],
    );
    let headers = json!({"x-github-delivery": "1", "x-github-event": "push"});
    assert_eq!(
        receiver.wait_for_nth_request(1).await.parse_json()["provider"],
        json!({"headers": headers, "query": "orderId=4711&note=a%20b"})
    );
    gateway.publish_message("t", json!(1)).await;
    assert_eq!(
        receiver
            .wait_for_nth_request(2)
            .await
            .parse_json()
            .get("provider"),
        None
    );

    gateway
        .send_delete(&format!("/messages/{message_id}/payload"))
        .await
        .expect_success();
    assert_eq!(gateway.find_tables_containing("orderId").await, [""; 0]);
}

#[tokio::test]
async fn a_query_parameter_that_a_personal_path_matches_reaches_only_a_fat_endpoint() {
    let gateway = Gateway::start_default().await;
    gateway
        .put_catalogue(
            json!({"events": [{"type": "github.*", "personalData": ["email", "user.name"]}]}),
        )
        .await;
    let thin = gateway.create_receiver(json!({})).await;
    let fat = create_fat_raw_receiver(&gateway).await;
    gateway
        .update_endpoint(&fat, json!({"format": "envelope"}))
        .await;
    let mut source = Source::create_default(&gateway, "github").await;
    let query = "E%6Dail=a&id=1&user%5Bname%5D=b";
    source.url += &format!("?{query}");
    source
        .send_webhook(&Webhook::new(JSON, "{}").sign_as_github("push", "1"))
        .await
        .expect_success();
    assert_eq!(
        thin.wait_for_nth_request(1).await.parse_json()["provider"]["query"],
        "id=1"
    );
    let delivered = fat.wait_for_nth_request(1).await;
    assert_eq!(delivered.parse_json()["provider"]["query"], query);

    gateway
        .update_endpoint(&fat, json!({"defaultPayloadShape": "thin"}))
        .await;
    assert!(
        expect_string(&gateway.get_event(&delivered.get_event_id()).await["body"])
            .contains(r#""query":"id=1"}"#)
    );
}

#[tokio::test]
async fn a_header_that_a_personal_path_matches_reaches_no_thin_endpoint_in_either_format() {
    let gateway = Gateway::start_default().await;
    gateway
        .put_catalogue(json!({"events": [{"type": "github.*", "personalData": ["*-delivery"]}]}))
        .await;
    let raw = gateway.create_receiver(json!({"format": "raw"})).await;
    let enveloped = gateway.create_receiver(json!({})).await;
    Source::create_default(&gateway, "github")
        .await
        .send_webhook(&Webhook::new(JSON, "{}").sign_as_github("push", "1"))
        .await
        .expect_success();
    let request = raw.wait_for_nth_request(1).await;
    assert_eq!(
        [
            request.get_header("x-github-delivery"),
            request.get_header("x-github-event")
        ],
        ["", "push"]
    );
    assert_eq!(
        enveloped.wait_for_nth_request(1).await.parse_json()["provider"],
        json!({"headers": {"x-github-event": "push"}})
    );
}

#[tokio::test]
async fn a_gzip_body_verifies_as_it_arrived_or_as_decoded_and_is_forwarded_unchanged() {
    let gateway = Gateway::start_default().await;
    withhold_emails(&gateway).await;
    let unchanged = create_fat_raw_receiver(&gateway).await;
    let thin = gateway.create_receiver(json!({})).await;
    let source = Source::create_default(&gateway, "github").await;
    let plain = r#"{"action":"opened","email":"a@example.com"}"#;
    let signed_as_arrived = Webhook::new(JSON, compress_gzip(plain)).sign_as_github("issues", "1");
    let signed_as_decoded = Webhook {
        body: compress_gzip(plain).into(),
        ..Webhook::new(JSON, plain).sign_as_github("issues", "2")
    };
    for (index, webhook) in [signed_as_arrived, signed_as_decoded]
        .into_iter()
        .enumerate()
    {
        let webhook = webhook.with_header("content-encoding", "gzip");
        assert_eq!(source.send_webhook(&webhook).await.status, 202);
        assert_unchanged(&unchanged.wait_for_nth_request(index + 1).await, &webhook);
        let shaped = thin.wait_for_nth_request(index + 1).await;
        assert_eq!(
            json!([shaped.parse_json()["type"], shaped.parse_json()["payload"]]),
            json!(["github.issues.opened", {"action": "opened"}])
        );
        assert_eq!(shaped.get_header("content-encoding"), "");
        let forged = Webhook {
            body: compress_gzip("{}").into(),
            ..webhook
        };
        assert_eq!(source.send_webhook(&forged).await.status, 401);
    }

    // A proxy may decode the body and leave the header.
    let mislabelled = Webhook::new(JSON, plain)
        .sign_as_github("issues", "3")
        .with_header("content-encoding", "gzip");
    assert_eq!(source.send_webhook(&mislabelled).await.status, 202);
    assert_eq!(
        unchanged
            .wait_for_nth_request(3)
            .await
            .get_header("content-encoding"),
        ""
    );
    gateway
        .send_patch(&source.path, json!({"maxBodyBytes": 1000}))
        .await
        .expect_success();
    let oversized = Webhook::new(JSON, compress_gzip(" ".repeat(1001)))
        .sign_as_github("push", "4")
        .with_header("content-encoding", "gzip");
    source
        .send_webhook(&oversized)
        .await
        .expect_problem(413, "BODY_TOO_LARGE");
}

#[tokio::test]
async fn a_secret_that_can_never_verify_is_refused_on_save() {
    let gateway = Gateway::start_default().await;
    let source = Source::create_with_settings(
        &gateway,
        "standard-webhooks",
        json!({"secrets": ["whsec_AAECAwQFBgc="]}),
    )
    .await;
    for secret in ["not base64!", "whsec_", "whpk_AAEC"] {
        let settings =
            json!({"name": "s", "plugin": "standard-webhooks", "secrets": ["AAEC", secret]});
        for response in [
            gateway.send_post("/sources", settings.clone()).await,
            gateway.send_patch(&source.path, settings).await,
        ] {
            let detail = response.expect_problem(422, "VALIDATION_FAILED");
            assert!(
                detail.starts_with("`secrets[1]`") && !detail.contains("AAEC"),
                "{detail}"
            );
        }
    }
    let github =
        Source::create_with_settings(&gateway, "github", json!({"secrets": ["not base64!"]})).await;
    gateway
        .send_patch(&github.path, json!({"plugin": "standard-webhooks"}))
        .await
        .expect_problem(422, "VALIDATION_FAILED");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_unsigned_form_of_millions_of_fields_is_refused_in_bounded_memory() {
    let gateway = Gateway::start_default().await;
    let source = Source::create_default(&gateway, "slack").await;
    let peak_before = gateway.get_peak_memory_mib();
    let webhook = Webhook::new(FORM, compress_gzip("a=&".repeat(8_000_000)))
        .with_header("content-encoding", "gzip");
    assert_eq!(source.send_webhook(&webhook).await.status, 401);
    let growth_mib = gateway.get_peak_memory_mib() - peak_before;
    assert!(growth_mib < 150, "memory grew by {growth_mib} MiB");
}
