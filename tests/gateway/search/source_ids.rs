//! Finding a message by its `sourceId` as published.

use super::{fill_segment, list_field, publish_all};
use crate::harness::*;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;

/// Sends a webhook to a new source, and deletes the source.
async fn receive_webhook(api: &ApiClient, provider_id: &str) {
    let settings = json!({"name": "github", "plugin": "github", "secrets": ["secret"]});
    let source = api.send_post("/sources", settings).await.expect_success();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(b"secret").unwrap();
    let signature = hex::encode(mac.chain_update("{}").finalize().into_bytes());
    let request = (api.http.post(expect_string(&source["url"])))
        .header("content-type", "application/json")
        .header("x-hub-signature-256", format!("sha256={signature}"))
        .header("x-github-event", "push")
        .header("x-github-delivery", provider_id)
        .body("{}");
    let response = ApiResponse::from_request(request).await.unwrap();
    response.expect_success();
    let path = format!("/sources/{}", expect_string(&source["id"]));
    api.send_delete(&path).await.expect_success();
}

#[tokio::test]
async fn a_source_id_finds_messages_of_every_type_version_and_source() {
    let gateway = Gateway::start_default().await;
    gateway.create_receiver(json!({"paused": true})).await;
    let build_message =
        |(event_type, id)| json!({"type": event_type, "sourceId": id, "payload": 1});
    let other_tenant = gateway.create_tenant("other").await;
    publish_all(&other_tenant, vec![build_message(("a", "o:7"))]).await;
    for version in [1, 12, 3] {
        let entries = json!([{"type": "a", "version": version}, {"type": "b"}, {"type": "filler"}]);
        gateway.put_catalogue(json!({"events": entries})).await;
        let messages = [("a", "o:7"), ("a", "o:70"), ("a", "o")];
        publish_all(&gateway, messages.map(build_message).into()).await;
        if version == 12 {
            // From here on only the index has this version.
            fill_segment(&gateway, &gateway).await;
        }
    }
    publish_all(&gateway, vec![build_message(("b", "o:7"))]).await;
    receive_webhook(&gateway, "o:7").await;
    receive_webhook(&gateway, "x:v1:o:7").await;

    for (query, expected_versions) in [
        ("o:7", json!([1, 12, 3, 1, 1])),
        ("o:7&type=a", json!([1, 12, 3])),
        ("o:7&type=github.*", json!([1])),
        ("o:7&status=delivered", json!([])),
        ("a:v12:o:7", json!([12])),
        ("a:v12:o:7&type=b", json!([])),
        ("x:v1:o:7", json!([1])),
        ("o:", json!([])),
    ] {
        let path = format!("/messages?sourceId={query}");
        assert_eq!(
            list_field(&gateway, &path, "version").await,
            expected_versions,
            "{query}"
        );
    }
    let found = gateway.send_get("/lookup?q=o:7").await.expect_success();
    assert_eq!(found["data"].as_array().unwrap().len(), 5);
}
