//! Permissions and revocation of API keys.

mod admin_key;
mod skipped_events;

use crate::{consent::build_fat_settings, harness::*};
use serde_json::json;

async fn assert_plugin_logs_need_manage_scope(
    gateway: &Gateway,
    manager: &ApiClient,
    reader: &ApiClient,
) {
    let sample = json!({"type": "t", "payload": {"do": "garble"}});
    assert!(
        manager
            .send_post("/catalogue/previews", sample.clone())
            .await
            .json["logs"]
            .is_array()
    );
    let publisher = gateway.create_key(json!({"scopes": ["publish"]})).await;
    assert_eq!(
        publisher
            .send_post("/messages", sample.clone())
            .await
            .json
            .get("logs"),
        None
    );
    let preview = reader.send_post("/catalogue/previews", sample).await;
    assert_eq!((preview.status, preview.json.get("logs")), (503, None));
}

#[tokio::test]
async fn a_plugin_config_is_shown_only_to_a_key_that_manages_the_tenant() {
    let gateway = Gateway::start_default().await;
    gateway
        .upload_plugin("own", "test-family")
        .await
        .expect_success();
    let family = json!({"plugin": "own", "config": {"key": "marked-family"}});
    gateway
        .put_catalogue(json!({"families": {"f": family}, "events": [{"type": "t", "family": "f"}]}))
        .await;
    let transform = json!({
        "plugin": "filter",
        "config": {"where": [{"path": "a", "equals": "marked-transform"}]},
    });
    let receiver = gateway
        .create_receiver(json!({"consumer": "acme", "transform": transform}))
        .await;
    gateway
        .upload_plugin("own-source", "test-source")
        .await
        .expect_success();
    let source = json!({
        "name": "s",
        "plugin": "own-source",
        "secrets": ["s"],
        "config": {"key": "marked-source"},
    });
    let source_path = format!(
        "/sources/{}",
        expect_string(&gateway.send_post("/sources", source).await.expect_success()["id"])
    );

    let manager = gateway.create_key(json!({"scopes": ["manage"]})).await;
    let reader = gateway.create_key(json!({"scopes": ["read"]})).await;
    for path in [
        "/catalogue",
        "/webhooks",
        &receiver.get_endpoint_path(""),
        "/sources",
        &source_path,
    ] {
        assert!(
            manager.send_get(path).await.text.contains("marked-"),
            "{path}"
        );
        assert!(
            !reader
                .send_get(path)
                .await
                .expect_success()
                .to_string()
                .contains("marked-"),
            "{path}"
        );
    }
    assert_eq!(
        reader.send_get("/catalogue").await.expect_success()["families"],
        json!({"f": {"plugin": "own"}})
    );
    let consumer = gateway
        .create_key(json!({"scopes": ["manage"], "consumer": "acme"}))
        .await;
    assert_eq!(
        consumer
            .send_get(&receiver.get_endpoint_path(""))
            .await
            .expect_success()["transform"],
        json!({"plugin": "filter"})
    );
    let patched = consumer
        .update_endpoint(&receiver, json!({"paused": true}))
        .await;
    assert_eq!(patched["transform"], json!({"plugin": "filter"}));
    assert_eq!(
        manager
            .send_get(&receiver.get_endpoint_path(""))
            .await
            .expect_success()["transform"],
        transform
    );

    assert_plugin_logs_need_manage_scope(&gateway, &manager, &reader).await;
}

#[tokio::test]
async fn a_credential_in_a_url_is_never_shown() {
    let gateway = Gateway::start_default().await;
    for (url, expected) in [
        (
            "https://user:marked@example.com/",
            "https://user:redacted@example.com/",
        ),
        (
            "https://marked@example.com/",
            "https://redacted@example.com/",
        ),
    ] {
        assert_eq!(
            gateway
                .send_post("/webhooks", json!({"url": url, "paused": true}))
                .await
                .expect_success()["url"],
            expected
        );
        gateway
            .send_post("/webhooks", json!({"url": expected}))
            .await
            .expect_problem(422, "VALIDATION_FAILED");
    }
}

#[tokio::test]
async fn changing_the_url_of_a_fat_endpoint_needs_the_scope_consent() {
    let gateway = Gateway::start_default().await;
    gateway
        .put_catalogue(json!({"events": [{"type": "t", "personalData": ["email"]}]}))
        .await;
    let receiver = gateway.create_receiver(json!({"consumer": "acme"})).await;
    let path = receiver.get_endpoint_path("");
    let new_url = json!({"url": "https://example.com/hooks"});
    gateway
        .send_patch(&path, build_fat_settings(["t.email"]))
        .await
        .expect_success();
    let manager = gateway
        .create_key(json!({"scopes": ["manage"], "consumer": "acme"}))
        .await;
    assert!(
        manager
            .send_patch(&path, new_url.clone())
            .await
            .expect_problem(403, "FORBIDDEN")
            .contains("consent")
    );
    assert_eq!(
        manager
            .send_patch(&path, json!({"description": "kept"}))
            .await
            .expect_success()["url"],
        receiver.url
    );

    let consenter = gateway
        .create_key(json!({"scopes": ["manage", "consent"], "consumer": "acme"}))
        .await;
    consenter.send_patch(&path, new_url).await.expect_success();
    manager
        .send_patch(
            &path,
            json!({"url": "https://example.org/", "defaultPayloadShape": "thin"}),
        )
        .await
        .expect_success();
}

#[tokio::test]
async fn a_claim_uses_the_latest_configuration_without_a_notification() {
    let gateway = Gateway::start_default().await;
    gateway
        .put_catalogue(json!({"events": [{"type": "t"}]}))
        .await;
    let receiver = gateway.create_receiver(json!({"format": "raw"})).await;
    let gate = receiver.hold_requests(200);
    gateway
        .publish_message("t", json!({"email": "first"}))
        .await;
    receiver.wait_for_requests(1).await;
    gateway
        .publish_message("t", json!({"email": "second"}))
        .await;

    // Simulate a commit by another node whose notification is lost. On SQLite nothing polls for the
    // change either.
    let catalogue = json!({"events": [{"type": "t", "personalData": ["email"]}]});
    let update = format!(
        "UPDATE tenants SET catalogue = '{catalogue}', catalogue_version = catalogue_version + 1"
    );
    gateway
        .database
        .run_query(&gateway.get_data_directory(), &update)
        .await;
    gateway
        .database
        .run_query(
            &gateway.get_data_directory(),
            "UPDATE tenant_counters SET version = version + 1",
        )
        .await;
    gate.close();
    assert_eq!(receiver.wait_for_nth_request(2).await.get_text(), "{}");
}
