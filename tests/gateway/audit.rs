//! The audit log.

use crate::harness::*;
use base64::{Engine, engine::general_purpose::STANDARD};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, aead::Aead};
use http::Method;
use serde_json::{Value, json};
use std::time::{Duration, SystemTime};

const REDACTED: &str = "[redacted]";
const EPOCH: &str = "1970-01-01T00:00:00.000Z";

/// Returns the audit events that match `query`, oldest first.
async fn list_audit_events(client: &ApiClient, query: &str) -> Vec<Value> {
    let events = client.list_all(&format!("/audit-events{query}")).await;
    serde_json::from_value(events).unwrap()
}

async fn list_actions(client: &ApiClient, query: &str) -> Value {
    collect_field(&list_audit_events(client, query).await.into(), "action")
}

/// Returns the event's changes as `{field: [from, to]}`.
fn index_changes(event: &Value) -> Value {
    let changes = event["changes"].as_array().unwrap().iter();
    changes
        .map(|change| {
            let values = json!([change["from"], change["to"]]);
            (expect_string(&change["field"]), values)
        })
        .collect()
}

async fn create_resource(client: &ApiClient, path: &str, body: Value) -> String {
    expect_string(&client.send_post(path, body).await.expect_success()["id"])
}

async fn run_query(gateway: &Gateway, sql: &str) -> Vec<Vec<u8>> {
    let directory = gateway.get_data_directory();
    gateway.database.run_query(&directory, sql).await
}

/// Reads a log incrementally, so that each operation is matched with exactly one event.
struct LogReader {
    client: ApiClient,
    event_count: usize,
}

impl LogReader {
    async fn start_at_end(client: &ApiClient) -> Self {
        Self {
            client: client.clone(),
            event_count: list_audit_events(client, "").await.len(),
        }
    }

    /// Asserts that exactly one event was added, and returns its changes by field.
    async fn expect_event(&mut self, action: &str, resource_id: &str) -> Value {
        self.event_count += 1;
        self.expect_no_event().await;
        let event = list_audit_events(&self.client, "").await.pop().unwrap();
        assert_eq!(event["action"], action);
        assert_eq!(event["resourceId"], resource_id);
        index_changes(&event)
    }

    async fn expect_no_event(&self) {
        let events = list_audit_events(&self.client, "").await;
        assert_eq!(events.len(), self.event_count, "{:?}", events.last());
    }
}

#[tokio::test]
async fn endpoint_changes_are_recorded() {
    let gateway = Gateway::start_default().await;
    let entry = json!({"type": "order", "personalData": ["email"]});
    gateway.put_catalogue(json!({"events": [entry]})).await;
    let mut log = LogReader::start_at_end(&gateway).await;
    let receiver = gateway.create_receiver(json!({})).await;
    let changes = log.expect_event("endpoint.created", &receiver.id).await;
    assert_eq!(changes["url"], json!([null, receiver.url]));
    assert_eq!(changes["secret"], json!([null, REDACTED]));
    assert_eq!(changes["breaker.probeSeconds"], json!([null, 60]));

    let patch = json!({"paused": true, "retry": {"maxAttempts": 3}, "maxInFlight": 32});
    gateway.update_endpoint(&receiver, patch.clone()).await;
    assert_eq!(
        log.expect_event("endpoint.updated", &receiver.id).await,
        json!({"paused": [false, true], "retry.maxAttempts": [null, 3]})
    );
    gateway.update_endpoint(&receiver, patch).await;
    log.expect_no_event().await;

    let consent = json!({
        "defaultPayloadShape": "fat",
        "fatEventsAcknowledgment": {"fieldsAcknowledged": ["order.email"]},
    });
    gateway.update_endpoint(&receiver, consent).await;
    let changes = log.expect_event("endpoint.updated", &receiver.id).await;
    assert_eq!(changes["defaultPayloadShape"], json!(["thin", "fat"]));
    assert_eq!(
        changes["fatEventsAcknowledgment.fieldsAcknowledged"],
        json!([null, ["order.email"]])
    );

    let path = receiver.get_endpoint_path("/secret-rotations");
    create_resource(&gateway, &path, json!({"overlapSeconds": 5})).await;
    assert_eq!(
        log.expect_event("endpoint.secret_rotated", &receiver.id)
            .await,
        json!({"secret": [REDACTED, REDACTED], "overlapSeconds": [null, 5]})
    );

    let path = receiver.get_endpoint_path("");
    gateway.send_delete(&path).await.expect_success();
    let changes = log.expect_event("endpoint.deleted", &receiver.id).await;
    assert_eq!(changes["url"], json!([receiver.url, null]));
}

#[tokio::test]
async fn closing_a_breaker_is_recorded() {
    let gateway = Gateway::start_default().await;
    let settings = json!({"breaker": {"threshold": 1, "probeSeconds": 3600}});
    let receiver = gateway.create_receiver(settings).await;
    let mut log = LogReader::start_at_end(&gateway).await;
    receiver.set_statuses([503, 200]);
    gateway.publish_message("order", json!(1)).await;
    wait_until("the breaker to open", async || {
        let endpoint = gateway.send_get(&receiver.get_endpoint_path("")).await;
        (endpoint.json["breaker"]["state"] == "open").then_some(())
    })
    .await;
    gateway
        .update_endpoint(&receiver, json!({"disabled": false}))
        .await;
    assert_eq!(
        log.expect_event("endpoint.updated", &receiver.id).await,
        json!({"breaker.state": ["open", "closed"]})
    );
}

#[tokio::test]
async fn key_source_and_plugin_changes_are_recorded() {
    let gateway = Gateway::start_default().await;
    let mut log = LogReader::start_at_end(&gateway).await;
    let key_id = create_resource(&gateway, "/keys", json!({"scopes": ["read"]})).await;
    let changes = log.expect_event("key.created", &key_id).await;
    assert_eq!(changes, json!({"scopes": [null, ["read"]]}));
    gateway
        .send_delete(&format!("/keys/{key_id}"))
        .await
        .expect_success();
    let changes = log.expect_event("key.revoked", &key_id).await;
    assert_eq!(changes, json!({"scopes": [["read"], null]}));
    let link_id = create_resource(&gateway, "/portal-links", json!({"consumer": "acme"})).await;
    let changes = log.expect_event("portal_link.created", &link_id).await;
    assert_eq!(changes["consumer"], json!([null, "acme"]));

    let source = json!({"name": "code", "plugin": "github", "secrets": ["first"]});
    let source_id = create_resource(&gateway, "/sources", source).await;
    let changes = log.expect_event("source.created", &source_id).await;
    assert_eq!(changes["plugin"], json!([null, "github"]));
    let path = format!("/sources/{source_id}");
    for _ in 0..2 {
        let patch = json!({"name": "git", "secrets": ["second"]});
        gateway.send_patch(&path, patch).await.expect_success();
    }
    assert_eq!(
        log.expect_event("source.updated", &source_id).await,
        json!({"name": ["code", "git"], "secrets": [REDACTED, REDACTED]})
    );
    gateway.send_delete(&path).await.expect_success();
    log.expect_event("source.deleted", &source_id).await;

    let plugin = gateway
        .upload_plugin("shape", "test-transform")
        .await
        .expect_success();
    let changes = log.expect_event("plugin.created", "shape").await;
    assert_eq!(changes["digest"], json!([null, plugin["digest"]]));
    for _ in 0..2 {
        gateway
            .upload_plugin("shape", "cloudevents")
            .await
            .expect_success();
    }
    let changes = log.expect_event("plugin.updated", "shape").await;
    assert_eq!(changes["version"], json!([1, 2]));
    gateway
        .send_delete("/plugins/shape@1")
        .await
        .expect_success();
    let changes = log.expect_event("plugin.deleted", "shape").await;
    assert_eq!(changes, json!({"versions": [[2, 1], [2]]}));
}

#[tokio::test]
async fn a_catalogue_is_compared_by_entry() {
    let gateway = Gateway::start_default().await;
    let mut log = LogReader::start_at_end(&gateway).await;
    gateway
        .put_catalogue(json!({"events": [{"type": "a"}, {"type": "b"}]}))
        .await;
    log.expect_event("catalogue.updated", "catalogue").await;
    for _ in 0..2 {
        gateway
            .put_catalogue(json!({"events": [{"type": "b"}, {"type": "a"}]}))
            .await;
    }
    assert_eq!(
        log.expect_event("catalogue.updated", "catalogue").await,
        json!({"events": [["a", "b"], ["b", "a"]]})
    );
    gateway
        .put_catalogue(json!({"events": [{"type": "a"}, {"type": "c"}, {"type": "b"}]}))
        .await;
    assert_eq!(
        log.expect_event("catalogue.updated", "catalogue").await,
        json!({"events": [["b", "a"], ["a", "b"]], "events[c].type": [null, "c"]})
    );
    let catalogue = json!({
        "networks": [{"chainId": 1, "finalityDepth": 12}],
        "events": [{"type": "a", "personalData": ["email"]}],
    });
    gateway.put_catalogue(catalogue).await;
    assert_eq!(
        log.expect_event("catalogue.updated", "catalogue").await,
        json!({
            "networks[1].finalityDepth": [null, 12],
            "events[a].personalData": [null, ["email"]],
            "events[b].type": ["b", null],
            "events[c].type": ["c", null],
        })
    );
}

#[tokio::test]
async fn resends_replays_recoveries_stops_and_erasures_are_recorded() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    let mut log = LogReader::start_at_end(&gateway).await;
    let event_id = gateway.publish_message("order", json!(1)).await;
    let event = gateway.wait_for_event_state(&event_id, "delivered").await;
    let path = format!("/webhooks/events/{event_id}/retries");
    gateway.send_post(&path, json!({})).await.expect_success();
    let changes = log.expect_event("event.resent", &event_id).await;
    assert_eq!(changes["endpointId"], json!([null, receiver.id]));

    let path = receiver.get_endpoint_path("/replays");
    create_resource(&gateway, &path, json!({"since": EPOCH})).await;
    assert_eq!(
        log.expect_event("endpoint.replayed", &receiver.id).await,
        json!({"since": [null, EPOCH], "eventCount": [null, 1]})
    );
    create_resource(&gateway, &path, json!({"evtId": event_id})).await;
    let changes = log.expect_event("endpoint.replayed", &receiver.id).await;
    assert_eq!(changes["evtId"], json!([null, event_id]));
    let path = receiver.get_endpoint_path("/recoveries");
    gateway
        .send_post(&path, json!({"since": EPOCH}))
        .await
        .expect_success();
    let changes = log.expect_event("endpoint.recovered", &receiver.id).await;
    assert_eq!(changes["eventCount"], json!([null, 0]));

    gateway
        .update_endpoint(&receiver, json!({"paused": true}))
        .await;
    log.expect_event("endpoint.updated", &receiver.id).await;
    let pending_id = gateway.publish_message("order", json!(2)).await;
    let path = format!("/webhooks/events/{pending_id}");
    let resend = gateway
        .send_post(&format!("{path}/retries"), json!({}))
        .await;
    assert_eq!(resend.expect_success()["scheduled"], false);
    let path = format!("{path}/stop");
    let stopped = gateway.send_post(&path, json!({})).await.expect_success();
    gateway.wait_for_event_state(&pending_id, "stopped").await;
    gateway.send_post(&path, json!({})).await.expect_success();
    let changes = log.expect_event("event.stopped", &pending_id).await;
    // The new state is `stop_pending` if the worker held a claim on the event.
    assert_eq!(changes["state"], json!(["pending", stopped["state"]]));

    let message_id = expect_string(&event["messageId"]);
    for _ in 0..2 {
        let path = format!("/messages/{message_id}/payload");
        gateway.send_delete(&path).await.expect_success();
    }
    assert_eq!(
        log.expect_event("message.erased", &message_id).await,
        json!({})
    );
}

#[tokio::test]
async fn only_the_admin_key_reads_an_admin_key_rotation() {
    let gateway = Gateway::start_with_env(&[("POSTERN_ADMIN_KEY", "")]).await;
    let key = std::fs::read_to_string(gateway.get_data_directory().join("admin.key")).unwrap();
    let mut admin = ApiClient::new(gateway.url.clone(), key.trim());
    let manager = admin.create_key(json!({"scopes": ["manage"]})).await;
    let other_tenant = admin.create_tenant("other").await;
    let rotation = other_tenant
        .send_post("/admin-key-rotations", json!({}))
        .await;
    admin.key = expect_string(&rotation.expect_success()["key"]);
    let events = list_audit_events(&admin, "?action=admin_key.rotated").await;
    assert_eq!(
        index_changes(&events[0]),
        json!({"key": [REDACTED, REDACTED]})
    );
    assert_eq!(list_actions(&manager, "").await, json!(["key.created"]));
}

#[tokio::test]
async fn a_log_is_isolated_and_is_deleted_with_its_tenant() {
    let gateway = Gateway::start_default().await;
    let manager = gateway.create_key(json!({"scopes": ["manage"]})).await;
    let other_tenant = gateway.create_tenant("other").await;
    let mut log = LogReader::start_at_end(&other_tenant).await;
    for _ in 0..2 {
        let patch = json!({"maxEndpoints": 5});
        gateway
            .send_patch("/tenants/other", patch)
            .await
            .expect_success();
    }
    let changes = log.expect_event("tenant.updated", "other").await;
    assert_eq!(changes, json!({"maxEndpoints": [null, 5]}));
    let other_manager = other_tenant.create_key(json!({"scopes": ["manage"]})).await;
    assert_eq!(
        list_actions(&other_manager, "").await,
        json!(["tenant.created", "tenant.updated", "key.created"])
    );
    assert_eq!(list_actions(&gateway, "?resourceId=other").await, json!([]));

    gateway.send_delete("/tenants/other").await.expect_success();
    assert_eq!(
        list_actions(&gateway, "").await,
        json!(["key.created", "tenant.deleted"])
    );
    assert_eq!(list_actions(&manager, "").await, json!(["key.created"]));
    wait_until("the deletion of the tenant's audit events", async || {
        (run_query(&gateway, "SELECT id FROM audit_events")
            .await
            .len()
            == 2)
            .then_some(())
    })
    .await;
    let recreated = gateway.create_tenant("other").await;
    assert_eq!(
        list_actions(&recreated, "").await,
        json!(["tenant.created"])
    );
}

#[tokio::test]
async fn reading_requires_manage_and_no_consumer() {
    let gateway = Gateway::start_default().await;
    for settings in [
        json!({"scopes": ["read", "publish", "consent", "receipts"]}),
        json!({"scopes": ["manage"], "consumer": "acme"}),
    ] {
        let client = gateway.create_key(settings).await;
        client
            .send_get("/audit-events")
            .await
            .expect_problem(403, "FORBIDDEN");
    }
    let unknown = ApiClient::new(gateway.url.clone(), "unknown");
    unknown
        .send_get("/audit-events")
        .await
        .expect_problem(401, "UNAUTHORIZED");
}

#[tokio::test]
async fn refused_requests_and_idempotent_repeats_add_no_event() {
    let gateway = Gateway::start_default().await;
    let mut log = LogReader::start_at_end(&gateway).await;
    let create_endpoint = async || {
        let request = gateway
            .build_request(Method::POST, "/webhooks")
            .header("idempotency-key", "once")
            .body(r#"{"url": "http://127.0.0.1:9/"}"#);
        ApiResponse::from_request(request)
            .await
            .unwrap()
            .expect_success()
    };
    let (first, concurrent) = tokio::join!(create_endpoint(), create_endpoint());
    assert_eq!(first, concurrent);
    assert_eq!(first, create_endpoint().await);
    let id = expect_string(&first["id"]);
    log.expect_event("endpoint.created", &id).await;

    let path = format!("/webhooks/{id}");
    let stale_request = gateway
        .build_request(Method::DELETE, &path)
        .header("if-match", "\"0\"");
    assert_eq!(
        ApiResponse::from_request(stale_request)
            .await
            .unwrap()
            .status,
        412
    );
    let response = gateway.send_patch(&path, json!({"maxInFlight": 0})).await;
    assert_eq!(response.status, 422);
    // `secret` is validated after the audit row is inserted, so this tests the rollback.
    let response = gateway
        .send_post(&format!("{path}/secret-rotations"), json!({"secret": "!"}))
        .await;
    assert_eq!(response.status, 422);
    assert_eq!(gateway.send_delete("/tenants/default").await.status, 409);
    log.expect_no_event().await;
}

/// Returns the plaintext of every stored `changes`.
async fn decrypt_stored_changes(gateway: &Gateway) -> String {
    let key = STANDARD.decode(&gateway.env["POSTERN_SECRET_KEY"]).unwrap();
    let cipher = XChaCha20Poly1305::new_from_slice(&key).unwrap();
    let mut plaintext = Vec::new();
    for stored in run_query(gateway, "SELECT changes FROM audit_events").await {
        let (nonce, ciphertext) = stored.split_first_chunk::<24>().unwrap();
        plaintext.extend(cipher.decrypt(&(*nonce).into(), ciphertext).unwrap());
    }
    String::from_utf8(plaintext).unwrap()
}

/// Endpoint settings in which every secret but the client certificate contains `marker`.
fn build_marked_settings(marker: &str) -> Value {
    let identity = rcgen::generate_simple_self_signed(["client".to_owned()]).unwrap();
    json!({
        "url": format!("http://{marker}:{marker}@127.0.0.1:9/hooks?token={marker}#{marker}"),
        "description": "visible-description",
        "headers": {"X-Token": marker},
        "auth": {"clientCertificate": {
            "certPem": identity.cert.pem(),
            "keyPem": identity.signing_key.serialize_pem(),
        }},
        "transform": {"plugin": "shape", "config": {marker: marker}},
    })
}

#[tokio::test]
async fn secrets_are_neither_stored_nor_returned() {
    let gateway = Gateway::start_default().await;
    gateway
        .upload_plugin("shape", "test-transform")
        .await
        .expect_success();
    gateway
        .upload_plugin("family", "test-family")
        .await
        .expect_success();
    let id = create_resource(&gateway, "/webhooks", build_marked_settings("marked-1")).await;
    let path = format!("/webhooks/{id}");
    let mut log = LogReader::start_at_end(&gateway).await;
    gateway
        .send_patch(&path, build_marked_settings("marked-2"))
        .await
        .expect_success();
    let url = "http://redacted@127.0.0.1:9/hooks?redacted#redacted";
    assert_eq!(
        log.expect_event("endpoint.updated", &id).await,
        json!({
            "url": [url, url],
            "headers.X-Token": [REDACTED, REDACTED],
            "auth.clientCertificate.certPem": [REDACTED, REDACTED],
            "auth.clientCertificate.keyPem": [REDACTED, REDACTED],
            "transform.config": [REDACTED, REDACTED],
        })
    );
    let oauth2 = json!({
        "tokenUrl": "http://marked-user@127.0.0.1:9/token?marked-query",
        "clientId": "marked-id",
        "clientSecret": "marked-secret",
    });
    let patch = json!({"url": "http://127.0.0.1:9/", "auth": {"oauth2": oauth2}});
    gateway.send_patch(&path, patch).await.expect_success();
    create_resource(&gateway, &format!("{path}/secret-rotations"), json!({})).await;
    gateway.send_delete(&path).await.expect_success();
    gateway
        .upload_plugin("inbound", "test-source")
        .await
        .expect_success();
    let source = json!({
        "name": "code",
        "plugin": "inbound",
        "secrets": ["marked-source"],
        "config": {"token": "marked-config"},
    });
    create_resource(&gateway, "/sources", source).await;
    let family = json!({"plugin": "family", "config": {"token": "marked-family"}});
    gateway
        .put_catalogue(json!({"families": {"custom": family}}))
        .await;
    gateway.create_key(json!({"scopes": ["read"]})).await;
    create_resource(&gateway, "/portal-links", json!({"consumer": "acme"})).await;

    let returned = gateway.send_get("/audit-events").await.text;
    for text in [returned, decrypt_stored_changes(&gateway).await] {
        for field in [
            "auth.oauth2.clientSecret",
            "families[custom].config",
            "\"config\"",
        ] {
            assert!(text.contains(field), "{field}: {text}");
        }
        for secret in ["marked", "whsec_", "pk_", "BEGIN", ADMIN_KEY] {
            assert!(!text.contains(secret), "{secret}: {text}");
        }
    }
    assert_eq!(
        gateway.find_tables_containing("visible-description").await,
        [""; 0]
    );
}

#[tokio::test]
async fn filters_and_cursors_select_events() {
    let gateway = Gateway::start_default().await;
    let settings = json!({"scopes": ["manage"], "consumer": "acme"});
    let consumer = gateway.create_key(settings).await;
    let key_id = expect_string(&gateway.list_all("/keys").await[0]["id"]);
    let first = gateway.create_receiver(json!({"consumer": "acme"})).await;
    let second = gateway.create_receiver(json!({})).await;
    consumer
        .update_endpoint(&first, json!({"paused": true}))
        .await;
    gateway
        .update_endpoint(&second, json!({"paused": true}))
        .await;
    let events = list_audit_events(&gateway, "").await;
    assert_eq!(
        events[3],
        json!({
            "id": events[3]["id"],
            "at": events[3]["at"],
            "keyId": key_id,
            "action": "endpoint.updated",
            "resourceId": first.id,
            "changes": [{"field": "paused", "from": false, "to": true}],
        })
    );
    for (query, expected_indexes) in [
        (format!("?resourceId={}", first.id), vec![1, 3]),
        (format!("?keyId={key_id}"), vec![3]),
        ("?keyId=admin".into(), vec![0, 1, 2, 4]),
        ("?action=endpoint.updated".into(), vec![3, 4]),
        ("?action=endpoint.updated&keyId=admin".into(), vec![4]),
        (
            format!(
                "?action=endpoint.created&keyId=admin&resourceId={}",
                first.id
            ),
            vec![1],
        ),
        ("?resourceId=unknown".into(), vec![]),
        (format!("?until={EPOCH}"), vec![]),
        ("?since=2999-01-01T00:00:00Z".into(), vec![]),
    ] {
        let expected = Vec::from_iter(
            expected_indexes
                .iter()
                .map(|&index: &usize| events[index].clone()),
        );
        assert_eq!(
            list_audit_events(&gateway, &query).await,
            expected,
            "{query}"
        );
    }
    for query in [
        "action=unknown",
        "keyId=unknown",
        "resourceId=%00",
        "limit=251",
        "unknown=1",
    ] {
        let response = gateway.send_get(&format!("/audit-events?{query}")).await;
        response.expect_problem(422, "VALIDATION_FAILED");
    }

    let mut path = "/audit-events?limit=2".to_owned();
    for expected in events.rchunks(2) {
        let page = gateway.send_get(&path).await.expect_success();
        assert_eq!(
            page["data"],
            Value::from_iter(expected.iter().rev().cloned())
        );
        assert_eq!(page["nextCursor"].is_null(), expected.len() == 1);
        let cursor = page["nextCursor"].as_str().unwrap_or_default();
        path = format!("/audit-events?limit=2&cursor={cursor}");
    }
}

#[tokio::test]
async fn rows_and_pages_are_bounded_in_bytes() {
    let gateway = Gateway::start_default().await;
    for revision in 0..10 {
        let entries = Vec::from_iter((0..100).map(|index| {
            let length = if index == 0 { 10_000 } else { 3000 };
            json!({
                "type": format!("type{index}"),
                "description": revision.to_string().repeat(length),
                "schema": {"title": "schema-title"},
            })
        }));
        gateway.put_catalogue(json!({"events": entries})).await;
    }
    let page = gateway.send_get("/audit-events?limit=250").await;
    assert!(page.text.len() < (1 << 20) + 4096 && page.json["nextCursor"].is_string());
    let events = list_audit_events(&gateway, "").await;
    assert_eq!(events.len(), 10);
    for event in &events {
        let text = event["changes"].to_string();
        assert!(text.len() <= 128 << 10 && !text.contains("schema-title"));
    }
    let changes = index_changes(&events[9]);
    assert_eq!(changes["events[type0].description"][1]["byteCount"], 10_002);
    let listed_count = changes.as_object().unwrap().len() - 1;
    assert_eq!(changes["[omitted]"], json!([null, 100 - listed_count]));
}

#[tokio::test]
async fn retention_deletes_events_after_400_days() {
    let gateway = Gateway::start_with_env(&[("POSTERN_CLEANUP_INTERVAL_SECONDS", "0.05")]).await;
    for age_days in [399, 401] {
        let key_id = create_resource(&gateway, "/keys", json!({"scopes": ["read"]})).await;
        let time = SystemTime::now() - Duration::from_secs(age_days * 86_400);
        let id = time
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap()
            .as_micros()
            << 64;
        let prefix = if matches!(gateway.database, Database::Sqlite) {
            "x"
        } else {
            ""
        };
        let sql = format!(
            "UPDATE audit_events SET id = {prefix}'{id:032x}', resource_id = '{age_days}' \
             WHERE resource_id = '{key_id}'"
        );
        run_query(&gateway, &sql).await;
    }
    let events = wait_until("the deletion of the older audit event", async || {
        let events = list_audit_events(&gateway, "").await;
        (events.len() < 2).then_some(events)
    })
    .await;
    assert_eq!(collect_field(&events.into(), "resourceId"), json!(["399"]));
}

#[tokio::test]
async fn the_cli_lists_and_filters_events() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    gateway
        .update_endpoint(&receiver, json!({"paused": true, "maxInFlight": 1}))
        .await;
    let run_list = async |flags: &[&str]| {
        let mut command = gateway.build_command(&["audit", "list"]);
        let output = command.args(flags).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let table = run_list(&[]).await;
    let lines = Vec::from_iter(table.lines());
    assert_eq!(lines.len(), 3, "{table}");
    assert!(
        lines[1].contains("endpoint.updated") && lines[1].ends_with("maxInFlight, paused"),
        "{table}"
    );
    assert!(lines[2].ends_with(" more"), "{table}");

    let flags = [
        "--json",
        "--action",
        "endpoint.created",
        "--key-id",
        "admin",
        "--resource-id",
        &receiver.id,
    ];
    let listed: Vec<Value> = serde_json::from_str(&run_list(&flags).await).unwrap();
    assert_eq!(listed, list_audit_events(&gateway, "").await[..1]);
}
