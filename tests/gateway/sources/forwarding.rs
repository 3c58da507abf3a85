//! Behaviour common to all sources, tested with the `github` plugin.

use super::*;
use base64::{Engine, engine::general_purpose::STANDARD};

fn build_push_webhook(delivery: &str) -> Webhook {
    Webhook::new(
        JSON,
        r#"{ "ref": "main", "n": 1.10, "pusher": {"email": "ada@example.com"} }"#,
    )
    .sign_as_github("push", delivery)
}

#[tokio::test]
async fn refusals_store_nothing_and_are_counted_with_their_reason() {
    let mut gateway = Gateway::start_default().await;
    let source = Source::create_with_settings(
        &gateway,
        "github",
        json!({"secrets": ["wrong"], "maxBodyBytes": 100}),
    )
    .await;
    let get_refusals = async |api: &ApiClient| {
        api.send_get(&source.path).await.expect_success()["refusals"].take()
    };
    source
        .send_webhook(&Webhook::new(JSON, "{}"))
        .await
        .expect_problem(401, "SIGNATURE_INVALID");
    assert!(
        expect_string(&get_refusals(&gateway).await["lastReason"]).contains("header is missing")
    );
    source
        .send_webhook(&build_push_webhook("1"))
        .await
        .expect_problem(401, "SIGNATURE_INVALID");
    assert!(
        expect_string(&get_refusals(&gateway).await["lastReason"])
            .contains("none of this source's secrets")
    );
    assert!(
        source
            .send_webhook(&Webhook::new(JSON, [b' '; 101]))
            .await
            .expect_problem(413, "BODY_TOO_LARGE")
            .contains("100 bytes")
    );
    gateway
        .send_patch(&source.path, json!({"disabled": true}))
        .await
        .expect_success();
    source
        .send_webhook(&build_push_webhook("1"))
        .await
        .expect_problem(403, "SOURCE_DISABLED");

    gateway.restart_process().await;
    assert_eq!(
        (
            get_refusals(&gateway).await["count"].take(),
            count_messages(&gateway).await
        ),
        (json!(4), 0)
    );
    let deleted = Source::create_default(&gateway, "github").await;
    gateway.send_delete(&deleted.path).await.expect_success();
    deleted
        .send_webhook(&build_push_webhook("1"))
        .await
        .expect_problem(404, "SOURCE_NOT_FOUND");
}

#[tokio::test]
async fn secrets_rotate_and_are_never_shown_or_stored_in_plaintext() {
    let gateway = Gateway::start_default().await;
    let source =
        Source::create_with_settings(&gateway, "github", json!({"secrets": ["old"]})).await;
    gateway
        .send_patch(
            &source.path,
            json!({"secrets": ["old", format!("{SECRET}\r\n")]}),
        )
        .await
        .expect_success();
    assert_eq!(
        source.send_webhook(&build_push_webhook("1")).await.status,
        202
    );
    assert!(
        !gateway.send_get("/sources").await.text.contains(SECRET)
            && !gateway.read_log().contains(SECRET)
    );
    assert_eq!(gateway.find_tables_containing(SECRET).await, [""; 0]);
    gateway
        .send_patch(&source.path, json!({"secrets": ["new"]}))
        .await
        .expect_success();
    assert_eq!(
        source.send_webhook(&build_push_webhook("2")).await.status,
        401
    );
}

#[tokio::test]
async fn bad_settings_are_refused_with_their_name() {
    let gateway = Gateway::start_default().await;
    for (patch, expected_detail) in [
        (json!({"plugin": "standard"}), "plugin"),
        (json!({"plugin": "githib"}), "githib"),
        (json!({"secrets": []}), "secrets"),
        (json!({"secrets": [" "]}), "secrets[0]"),
        (json!({"typePrefix": "postern"}), "typePrefix"),
        (json!({"maxBodyBytes": 0}), "maxBodyBytes"),
        (json!({"consumers": []}), "consumers"),
        (json!({"config": {"tolerance": 1}}), "tolerance"),
        (json!({"plugin": "hmac"}), "header"),
        (
            json!({"plugin": "hmac", "config": {"header": "x", "template": "{id}"}}),
            "{body}",
        ),
    ] {
        let mut settings = json!({"name": "n", "plugin": "github", "secrets": ["s"]});
        json_patch::merge(&mut settings, &patch);
        let response = gateway.send_post("/sources", settings).await;
        assert!(
            response.status == 422
                && expect_string(&response.json["detail"]).contains(expected_detail),
            "{patch}: {}",
            response.text
        );
    }
    assert_eq!(gateway.list_all("/sources").await, json!([]));
}

#[tokio::test]
async fn fifty_concurrent_identical_deliveries_create_one_message() {
    let gateway = Gateway::start_default().await;
    let source = Source::create_default(&gateway, "github").await;
    let receiver = gateway.create_receiver(json!({})).await;
    let webhook = build_push_webhook("1");
    let responses =
        futures_util::future::join_all((0..50).map(|_| source.send_webhook(&webhook))).await;
    let id = &responses[0].json["id"];
    let count_responses = |code, status| {
        responses
            .iter()
            .filter(|response| {
                response.status == code && response.json == json!({"id": id, "status": status})
            })
            .count()
    };
    assert_eq!(
        (
            count_responses(202, "accepted"),
            count_responses(200, "duplicate")
        ),
        (1, 49)
    );
    assert_eq!(
        source
            .send_webhook(&Webhook::new(JSON, "[]").sign_as_github("star", "1"))
            .await
            .expect_success()["id"],
        *id
    );
    assert_eq!(
        gateway
            .wait_until_drained(&receiver)
            .await
            .as_array()
            .unwrap()
            .len(),
        1
    );

    // Delivery ids are scoped to a source, and a request without one is never a duplicate.
    assert_eq!(
        Source::create_default(&gateway, "github")
            .await
            .send_webhook(&webhook)
            .await
            .status,
        202
    );
    for _ in 0..2 {
        assert_eq!(
            source.send_webhook(&build_push_webhook("")).await.status,
            202
        );
    }
}

#[tokio::test]
async fn a_raw_endpoint_gets_the_providers_request_unless_something_was_removed() {
    let gateway = Gateway::start_default().await;
    withhold_emails(&gateway).await;
    let source = Source::create_default(&gateway, "github").await;
    let fat = create_fat_raw_receiver(&gateway).await;
    let thin = gateway.create_receiver(json!({"format": "raw"})).await;
    let without_personal_data =
        encode_as_form(br#"{ "action": "opened" }"#).sign_as_github("issues", "3");
    let webhooks = [
        build_push_webhook("1"),
        encode_as_form(&build_push_webhook("").body).sign_as_github("push", "2"),
        without_personal_data,
    ];
    for (index, webhook) in webhooks.iter().enumerate() {
        source
            .send_webhook(
                &webhook
                    .clone()
                    .with_header("authorization", "Basic c2VjcmV0")
                    .with_header("x-other", "unlisted"),
            )
            .await
            .expect_success();
        assert_unchanged(&fat.wait_for_nth_request(index + 1).await, webhook);
    }
    let requests = thin.wait_for_requests(3).await;
    for request in &requests[..2] {
        assert_eq!(
            request.get_text().replace(' ', ""),
            r#"{"ref":"main","n":1.10,"pusher":{}}"#
        );
        let headers = ["content-type", "x-github-event", "x-hub-signature-256"]
            .map(|name| request.get_header(name));
        assert_eq!(headers, [JSON, "push", ""]);
    }
    assert_unchanged(&requests[2], &webhooks[2]);
    assert_eq!(
        requests[2].get_header("webhook-type"),
        "github.issues.opened"
    );
    for needle in ["c2VjcmV0", "unlisted"] {
        assert_eq!(gateway.find_tables_containing(needle).await, [""; 0]);
    }

    // The stored form also contains the email address, so it must not be sent after consent is
    // withdrawn.
    gateway
        .update_endpoint(&fat, json!({"defaultPayloadShape": "thin"}))
        .await;
    gateway
        .send_post(
            &fat.get_endpoint_path("/replays"),
            json!({"evtId": fat.get_event_ids()[1]}),
        )
        .await
        .expect_success();
    assert_eq!(fat.wait_for_nth_request(4).await.body, requests[1].body);
}

#[tokio::test]
async fn a_non_json_body_is_forwarded_unchanged_or_not_at_all() {
    let gateway = Gateway::start_default().await;
    let source = Source::create_default(&gateway, "github").await;
    let plain = gateway.create_receiver(json!({})).await;
    let binary = Webhook::new("application/xml", b"<email>\xff</email>");
    source
        .send_webhook(&binary.clone().sign_as_github("push", "1"))
        .await
        .expect_success();
    assert_eq!(
        plain.wait_for_nth_request(1).await.parse_json()["payload"],
        STANDARD.encode(&binary.body)
    );

    withhold_emails(&gateway).await;
    let fat = create_fat_raw_receiver(&gateway).await;
    let webhooks = [
        binary,
        Webhook::new(JSON, r#"{"email": "cut off"#),
        encode_as_form(br#"{"email": "#),
        Webhook::new(JSON, ""),
    ];
    for (index, webhook) in webhooks.into_iter().enumerate() {
        let webhook = webhook.sign_as_github("push", &format!("opaque-{index}"));
        source.send_webhook(&webhook).await.expect_success();
        assert_eq!(fat.wait_for_nth_request(index + 1).await.body, webhook.body);
    }
    let events = gateway.wait_until_drained(&plain).await;
    for event in &events.as_array().unwrap()[1..] {
        assert_eq!(event["state"], "dead_letter");
        assert_eq!(
            collect_field(
                &gateway.list_attempts(&expect_string(&event["evtId"])).await,
                "errorCode"
            ),
            json!(["PAYLOAD_UNSHAPEABLE"])
        );
    }
    assert_eq!(
        (
            events.as_array().unwrap().len(),
            plain.received_requests().len()
        ),
        (5, 1)
    );
}

#[tokio::test]
async fn the_catalogue_never_rejects_a_verified_message() {
    let gateway = Gateway::start_default().await;
    gateway
        .put_catalogue(json!({"events": [{"type": "gh.push", "schema": {"type": "array"}}]}))
        .await;
    let source = Source::create_with_settings(
        &gateway,
        "github",
        json!({"typePrefix": "gh", "consumers": ["a"]}),
    )
    .await;
    let own = gateway.create_receiver(json!({"consumer": "a"})).await;
    let other = gateway.create_receiver(json!({})).await;
    let deep =
        Webhook::new(JSON, "[".repeat(100_000) + &"]".repeat(100_000)).sign_as_github("deep", "3");
    for webhook in [
        build_push_webhook("1"),
        Webhook::new(JSON, "\u{feff}{}").sign_as_github("a/b c", "2"),
        deep,
    ] {
        assert_eq!(source.send_webhook(&webhook).await.status, 202);
    }
    let events = gateway.wait_until_drained(&own).await;
    assert_eq!(
        collect_field(&events, "type"),
        json!(["gh.push", "gh.a.b_c", "gh.deep"])
    );
    assert_eq!(
        (
            own.wait_for_nth_request(2).await.parse_json()["payload"].take(),
            gateway.wait_until_drained(&other).await
        ),
        (json!({}), json!([]))
    );
}

#[tokio::test]
async fn a_message_that_its_family_rejects_is_kept_until_it_can_be_shaped() {
    let gateway = Gateway::start_default().await;
    let events = json!([
        {"type": "github.push", "family": "chain-log"},
        {
            "type": "undone",
            "family": "chain-log",
            "lifecycle": "retracted",
            "retracts": ["github.push"],
        },
    ]);
    gateway.put_catalogue(json!({"events": events})).await;
    let source = Source::create_default(&gateway, "github").await;
    let receiver = gateway.create_receiver(json!({})).await;
    for delivery in ["1", "2"] {
        assert_eq!(
            source
                .send_webhook(&build_push_webhook(delivery))
                .await
                .status,
            202
        );
    }
    let events = gateway.wait_until_drained(&receiver).await;
    let id = expect_string(&events[0]["evtId"]);
    assert_eq!(
        collect_field(&events, "state"),
        json!(["dead_letter", "dead_letter"])
    );
    assert_eq!(
        collect_field(&gateway.list_attempts(&id).await, "errorCode"),
        json!(["PLUGIN_FAILED"])
    );

    withhold_emails(&gateway).await;
    gateway
        .send_post(&format!("/webhooks/events/{id}/retries"), json!({}))
        .await
        .expect_success();
    gateway.wait_for_event_state(&id, "delivered").await;
    gateway
        .send_post(
            &receiver.get_endpoint_path("/recoveries"),
            json!({"since": "2020-01-01T00:00:00Z"}),
        )
        .await
        .expect_success();
    for request in receiver.wait_for_requests(2).await {
        assert_eq!(
            request.parse_json()["payload"],
            json!({"ref": "main", "n": 1.1, "pusher": {}})
        );
    }
}
