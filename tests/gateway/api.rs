//! Keys, tenants, deduplication, limits and the other conventions of the API.

use crate::harness::*;
use futures_util::future::join_all;
use http::Method;
use serde_json::{Value, json};

/// Asserts the `status` of the response, and that its `detail` contains `expected_detail`.
async fn assert_post_is_refused(
    api: &ApiClient,
    path: &str,
    body: &str,
    status: u16,
    expected_detail: &str,
) {
    let response = api.send_request(Method::POST, path, body.to_owned()).await;
    assert!(
        response.status == status
            && expect_string(&response.json["detail"]).contains(expected_detail),
        "{body:.200} returned {}",
        response.text
    );
}

async fn assert_invalid_messages_are_refused(api: &ApiClient) {
    let too_deep = format!(
        r#"{{"type":"t","payload":{}{}}}"#,
        "[".repeat(129),
        "]".repeat(129)
    );
    let too_many_messages =
        json!({"messages": vec![json!({"type": "t", "payload": 1}); 1001]}).to_string();
    assert_post_is_refused(api, "/messages", r#"{"type":"t","#, 400, "JSON").await;
    for (body, expected_detail) in [
        (r#"["t",1]"#, "object"),
        (r#"{"type":"t"}"#, "payload"),
        (r#"{"type":"t","payload":1,"sourceID":"x"}"#, "sourceID"),
        (
            r#"{"type":"t","payload":1,"sourceId":"a\u0000"}"#,
            "sourceId",
        ),
        (
            r#"{"type":"t","payload":1,"sourceId":"\ud800"}"#,
            "sourceId",
        ),
        (r#"{"type":"t","payload":1,"consumers":[]}"#, "consumers"),
        (r#"{"type":"t","payload":1,"expiresAt":"soon"}"#, "RFC 3339"),
        (r#"{"type":"postern.breaker.opened","payload":1}"#, "type"),
        (&too_deep, "128"),
    ] {
        assert_post_is_refused(api, "/messages", body, 422, expected_detail).await;
    }
    assert_post_is_refused(api, "/messages/batch", &too_many_messages, 422, "1000").await;
    let invalid_second = r#"{"messages":[{"type":"t","payload":1},{"type":"a b","payload":1}]}"#;
    assert_post_is_refused(api, "/messages/batch", invalid_second, 422, "messages[1]").await;
}

async fn assert_invalid_endpoints_are_refused(api: &ApiClient) {
    for (body, expected_detail) in [
        (
            r#"{"url":"http://127.0.0.1/","retry":{"presett":"bounded"}}"#,
            "presett",
        ),
        (
            r#"{"url":"http://127.0.0.1/","retry":{"presett":null}}"#,
            "presett",
        ),
        (r#"{"url":"http://127.0.0.1/","pausd":null}"#, "pausd"),
        (
            r#"{"url":"http://127.0.0.1/","consumer":"\u0000"}"#,
            "consumer",
        ),
        (
            r#"{"url":"http://127.0.0.1/","timeoutSeconds":31}"#,
            "timeoutSeconds",
        ),
        (
            r#"{"url":"http://127.0.0.1/","secret":"hunter2"}"#,
            "whsec_",
        ),
        (
            r#"{"url":"http://127.0.0.1/","headers":{"Webhook-Id":"x"}}"#,
            "Webhook-Id",
        ),
        (
            r#"{"url":"http://127.0.0.1/","headers":{"a":"x","a":"y"}}"#,
            "repeated",
        ),
        (
            r#"{"url":"http://127.0.0.1/","headers":{"a":"x\r\nb: y"}}"#,
            "line break",
        ),
        ("{}", "url"),
    ] {
        assert_post_is_refused(api, "/webhooks", body, 422, expected_detail).await;
    }
}

#[tokio::test]
async fn bad_input_is_refused_with_its_field_and_nothing_is_stored() {
    let gateway = Gateway::start_default().await;
    assert_invalid_messages_are_refused(&gateway).await;
    assert_invalid_endpoints_are_refused(&gateway).await;
    let too_many_consumers =
        json!({"type": "t", "payload": 1, "consumers": vec!["c"; 10_001]}).to_string();
    for (path, body, expected_detail) in [
        ("/webhooks/ep_1/test-events", r#"{"type":"t"}"#, "type"),
        ("/messages", &too_many_consumers, "10000"),
        ("/tenants", r#"{"slug":"A B"}"#, "slug"),
        (
            "/sources",
            r#"{"plugin":"hmac","config":{"a":1e999}}"#,
            "number in range",
        ),
        ("/keys", r#"{"scopes":["root"]}"#, "publish"),
    ] {
        assert_post_is_refused(&gateway, path, body, 422, expected_detail).await;
    }
    for query in [
        "limit=251",
        "cursor=x",
        "since=yesterday",
        "typ=t",
        "type=%00",
    ] {
        gateway
            .send_get(&format!("/messages?{query}"))
            .await
            .expect_problem(422, "VALIDATION_FAILED");
    }
    assert_eq!(
        (
            gateway.list_all("/messages").await,
            gateway.list_all("/webhooks").await
        ),
        (json!([]), json!([]))
    );
}

#[tokio::test]
async fn an_oversized_body_is_refused_before_it_is_sent() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let gateway = Gateway::start_default().await;
    let mut stream = tokio::net::TcpStream::connect(gateway.url.trim_start_matches("http://"))
        .await
        .unwrap();
    let head = format!(
        "POST /api/v2/messages HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {ADMIN_KEY}\r\ncontent-length: {}\r\n\r\n",
        (25 << 20) + 1
    );
    stream.write_all(head.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    assert!(
        response.starts_with("HTTP/1.1 413") && response.contains("25 MiB"),
        "{response}"
    );
}

#[tokio::test]
async fn a_body_is_parsed_identically_in_every_encoding() {
    let gateway = Gateway::start_default().await;
    let body = "\u{feff}{\r\n\"type\":\"t\",\"sourceId\":\"1\",\"payload\":\"é\"}\r\n";
    gateway
        .send_request(Method::POST, "/messages", &body[3..])
        .await
        .expect_success();
    for encoded_body in [
        body.into(),
        body.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    ] {
        assert_eq!(
            gateway
                .send_request(Method::POST, "/messages", encoded_body)
                .await
                .expect_success()["status"],
            "duplicate"
        );
    }
    assert!(
        gateway
            .send_request(Method::POST, "/messages", &b"\"\xe9\""[..])
            .await
            .expect_problem(400, "MALFORMED_JSON")
            .contains("UTF-8")
    );
}

async fn assert_large_payloads_are_deduplicated(gateway: &Gateway) {
    let publish_large = async |last: &str| {
        gateway
            .send_post(
                "/messages",
                json!({
                    "type": "t",
                    "sourceId": "large",
                    "consumers": ["x"],
                    "payload": "x".repeat(200_000) + last,
                }),
            )
            .await
            .status
    };
    assert_eq!(
        [
            publish_large("a").await,
            publish_large("a").await,
            publish_large("b").await
        ],
        [202, 200, 409]
    );
}

#[tokio::test]
async fn concurrent_publishes_of_one_source_id_create_one_message() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    let build_message =
        |id: &str, payload| json!({"type": "t", "sourceId": id, "payload": payload});
    let responses = join_all(
        (0..20)
            .map(|_| gateway.send_post("/messages", build_message("1", json!({"a": 1, "b": 2})))),
    )
    .await;
    assert_eq!(
        responses
            .iter()
            .filter(|response| response.status == 202)
            .count(),
        1
    );
    assert!(
        responses
            .iter()
            .all(|response| response.json["id"] == responses[0].json["id"])
    );
    let reformatted = gateway
        .send_request(
            Method::POST,
            "/messages",
            r#"{"type":"t","sourceId":"1","payload":{"b":2.0,"\u0061":1}}"#,
        )
        .await;
    assert_eq!(
        (reformatted.status, &reformatted.json["status"]),
        (200, &json!("duplicate"))
    );
    gateway
        .send_post("/messages", build_message("1", json!(2)))
        .await
        .expect_problem(409, "SOURCE_ID_CONFLICT");
    let other_audience =
        json!({"type": "t", "sourceId": "1", "payload": {"a": 1, "b": 2}, "consumers": ["x"]});
    assert!(
        gateway
            .send_post("/messages", other_audience)
            .await
            .expect_problem(409, "SOURCE_ID_CONFLICT")
            .contains("audience")
    );

    assert_large_payloads_are_deduplicated(&gateway).await;

    let failed = gateway
        .send_post(
            "/messages/batch",
            json!({"messages": [build_message("2", json!(1)), build_message("2", json!(2))]}),
        )
        .await;
    assert_eq!((failed.status, &failed.json["index"]), (409, &json!(1)));
    let batch = gateway
        .send_post(
            "/messages/batch",
            json!({"messages": [build_message("2", json!(3)), build_message("2", json!(3))]}),
        )
        .await
        .expect_success();
    assert_eq!(
        collect_field(&batch["data"], "status"),
        json!(["accepted", "duplicate"])
    );
    assert_eq!(
        collect_field(&gateway.wait_until_drained(&receiver).await, "sourceId"),
        json!(["t:v1:1", "t:v1:2"])
    );
    assert_eq!(
        gateway.list_all("/messages?sourceId=t:v1:2").await[0]["id"],
        batch["data"][0]["id"]
    );
}

#[tokio::test]
async fn an_idempotency_key_returns_the_first_response_for_every_repeat() {
    let gateway = Gateway::start_default().await;
    let post_with_key = async |api: &ApiClient, path: &str, body: &Value| {
        ApiResponse::from_request(
            api.build_request(Method::POST, path)
                .header("idempotency-key", "k")
                .json(body),
        )
        .await
        .unwrap()
    };
    let bodies = [
        (
            "/webhooks",
            json!({"url": "http://127.0.0.1/", "disabled": true}),
            1,
        ),
        ("/messages", json!({"type": "t", "payload": 1}), 1),
        ("/tenants", json!({"slug": "acme"}), 2),
    ];
    for (path, body, expected_row_count) in &bodies {
        let responses = join_all((0..8).map(|_| post_with_key(&gateway, path, body))).await;
        assert!(
            responses.iter().all(|response| response.status > 200
                && response.status < 300
                && response.text == responses[0].text),
            "{responses:?}"
        );
        assert_eq!(
            gateway.list_all(path).await.as_array().unwrap().len(),
            *expected_row_count
        );
        post_with_key(&gateway, path, &json!({}))
            .await
            .expect_problem(422, "IDEMPOTENCY_KEY_REUSED");
    }
    post_with_key(
        &gateway.create_key(json!({"scopes": ["publish"]})).await,
        "/messages",
        &bodies[1].1,
    )
    .await
    .expect_success();
    assert_eq!(
        gateway
            .list_all("/messages")
            .await
            .as_array()
            .unwrap()
            .len(),
        2,
        "idempotency keys are scoped to an API key"
    );
    assert_eq!(gateway.find_tables_containing("whsec_").await, [""; 0]);
}

async fn assert_manage_scope_is_restricted(gateway: &Gateway) {
    let manager = gateway.create_key(json!({"scopes": ["manage"]})).await;
    manager
        .send_post("/messages", json!({"type": "t", "payload": 1}))
        .await
        .expect_problem(403, "FORBIDDEN");
    manager
        .send_post("/keys", json!({"scopes": ["publish"]}))
        .await
        .expect_problem(403, "FORBIDDEN");
    manager
        .send_get("/tenants")
        .await
        .expect_problem(403, "FORBIDDEN");
}

/// Asserts that `api` gets 404 for the endpoint of `other`, and for the event at the path
/// `other_event`.
async fn assert_endpoint_is_hidden(api: &ApiClient, other: &Receiver, other_event: &str) {
    for path in [
        &other.get_endpoint_path(""),
        &other.get_endpoint_path("/events"),
        &other.get_endpoint_path("/deliveries"),
        other_event,
        &format!("{other_event}/chain-of-custody"),
    ] {
        assert_eq!(api.send_get(path).await.status, 404, "{path}");
    }
    assert_eq!(
        api.send_post(&format!("{other_event}/retries"), json!({}))
            .await
            .status,
        404
    );
}

async fn assert_deleted_key_is_refused(gateway: &Gateway) {
    let publisher = gateway
        .send_post("/keys", json!({"scopes": ["publish"]}))
        .await
        .expect_success();
    let api = ApiClient::new(gateway.url.clone(), &expect_string(&publisher["key"]));
    api.send_post("/messages", json!({"type": "t", "payload": 1}))
        .await
        .expect_success();
    gateway
        .send_delete(&format!("/keys/{}", expect_string(&publisher["id"])))
        .await
        .expect_success();
    api.send_post("/messages", json!({"type": "t", "payload": 1}))
        .await
        .expect_problem(401, "UNAUTHORIZED");
}

#[tokio::test]
async fn keys_are_restricted_to_their_scope_tenant_and_consumer() {
    let gateway = Gateway::start_default().await;
    let own = gateway.create_receiver(json!({"consumer": "x"})).await;
    let other = gateway.create_receiver(json!({"consumer": "y"})).await;
    let published = gateway
        .send_post(
            "/messages",
            json!({"type": "t", "payload": 1, "consumers": ["*"]}),
        )
        .await
        .expect_success();
    let message = format!("/messages/{}", expect_string(&published["id"]));
    let [own_event, other_event] = [0, 1].map(|n| {
        format!(
            "/webhooks/events/{}",
            expect_string(&published["events"][n]["evtId"])
        )
    });

    let reader = gateway.create_key(json!({"scopes": ["read"]})).await;
    assert_eq!(
        (
            reader
                .send_get(&message)
                .await
                .expect_success()
                .get("payload"),
            &gateway.send_get(&message).await.expect_success()["payload"]
        ),
        (None, &json!(1))
    );
    reader
        .send_delete(&own.get_endpoint_path(""))
        .await
        .expect_problem(403, "FORBIDDEN");
    assert_manage_scope_is_restricted(&gateway).await;

    let consumer = gateway
        .create_key(json!({"scopes": ["manage", "publish"], "consumer": "x"}))
        .await;
    assert_eq!(
        collect_field(&consumer.list_all("/webhooks").await, "id"),
        json!([own.id])
    );
    consumer.send_get(&own_event).await.expect_success();
    consumer
        .send_get("/catalogue/manifest")
        .await
        .expect_success();
    let other_tenant = gateway
        .create_tenant("acme")
        .await
        .create_key(json!({"scopes": ["manage"]}))
        .await;
    for api in [&consumer, &other_tenant] {
        assert_endpoint_is_hidden(api, &other, &other_event).await;
    }
    assert_eq!(other_tenant.send_get(&message).await.status, 404);
    for path in [
        &message,
        "/messages",
        "/keys",
        "/catalogue",
        "/sources",
        "/plugins",
    ] {
        consumer
            .send_get(path)
            .await
            .expect_problem(403, "FORBIDDEN");
    }
    consumer
        .send_post("/messages", json!({"type": "t", "payload": 1}))
        .await
        .expect_problem(403, "FORBIDDEN");
    for patch in [
        json!({"consumer": "y"}),
        json!({"transform": {"plugin": "cloudevents"}}),
    ] {
        consumer
            .send_patch(&own.get_endpoint_path(""), patch)
            .await
            .expect_problem(403, "FORBIDDEN");
    }

    assert_deleted_key_is_refused(&gateway).await;
    assert_eq!(gateway.find_tables_containing(&reader.key).await, [""; 0]);
}

#[tokio::test]
async fn a_tenant_has_quotas_and_defaults_and_is_purged_on_deletion() {
    let gateway = Gateway::start_default().await;
    let acme = gateway.create_tenant("acme").await;
    let limits = json!({
        "maxEndpoints": 1,
        "publishRatePerSecond": 0.001,
        "endpointDefaults": {"ordering": "keyed", "retry": {"preset": "bounded"}},
    });
    gateway
        .send_patch("/tenants/acme", limits)
        .await
        .expect_success();
    let receiver = acme.create_receiver(json!({"ordering": "none"})).await;
    let reset = acme
        .update_endpoint(&receiver, json!({"ordering": null}))
        .await;
    assert_eq!(
        (&reset["ordering"], &reset["timeoutSeconds"]),
        (&json!("keyed"), &json!(10))
    );
    acme.send_post("/webhooks", json!({"url": receiver.url}))
        .await
        .expect_problem(409, "ENDPOINT_LIMIT_REACHED");
    acme.wait_for_event_state(
        &acme.publish_message("t", json!("marked-value")).await,
        "delivered",
    )
    .await;
    let limited = acme
        .send_post("/messages", json!({"type": "t", "payload": 1}))
        .await;
    assert!(limited.status == 429 && limited.headers.contains_key("retry-after"));

    gateway
        .send_post("/tenants", json!({"slug": "acme"}))
        .await
        .expect_problem(409, "TENANT_EXISTS");
    gateway
        .send_delete("/tenants/default")
        .await
        .expect_problem(409, "TENANT_REQUIRED");
    gateway.send_delete("/tenants/acme").await.expect_success();
    acme.send_post("/messages", json!({"type": "t", "payload": 1}))
        .await
        .expect_problem(404, "TENANT_NOT_FOUND");
    wait_until("the purge", async || {
        gateway
            .find_tables_containing("marked-value")
            .await
            .is_empty()
            .then_some(())
    })
    .await;
    assert_eq!(
        gateway
            .create_tenant("acme")
            .await
            .list_all("/webhooks")
            .await,
        json!([])
    );
}

#[tokio::test]
async fn a_catalogue_reports_all_problems_and_then_validates_publishes() {
    let gateway = Gateway::start_default().await;
    let schema = json!({
        "type": "object",
        "required": ["email"],
        "properties": {"email": {"type": "string"}, "n": {"type": "integer"}},
    });
    let events = json!([
        {"type": "a", "family": "nope"},
        {"type": "b", "lifecycle": "recalled"},
        {"type": "c", "schema": schema, "personalData": ["emial"]},
        {"type": "d", "family": "chain-log"},
        {"type": "e", "lifecycle": "retracted", "retracts": ["a"]},
        {"type": "f", "schema": {"$ref": "file:///etc/hostname"}},
        {"type": "g", "personalData": ["a[0].b"]},
    ]);
    let rejection = gateway
        .send_put(
            "/catalogue",
            json!({"families": {"x": {"plugin": "absent"}}, "events": events}),
        )
        .await;
    rejection.expect_problem(422, "CATALOGUE_INVALID");
    let expected_locations = [
        "families.x",
        "events[0].family",
        "events[1].lifecycle",
        "events[2].personalData[0]",
        "events[3].type",
        "events[4].retracts[0]",
        "events[5].schema",
        "events[6].personalData[0]",
    ];
    assert_eq!(
        collect_field(&rejection.json["problems"], "place"),
        json!(expected_locations)
    );

    let document = format!(
        r#"{{ "events": [{{"type":"u.*","version":3}}, {{"type":"u.x*","version":2,"schema":{schema},"personalData":["email"]}}] }}"#
    );
    gateway
        .send_request(Method::PUT, "/catalogue", document.clone())
        .await
        .expect_success();
    assert_eq!(gateway.send_get("/catalogue").await.text, document);
    gateway
        .send_post("/messages", json!({"type": "other", "payload": 1}))
        .await
        .expect_problem(422, "EVENT_TYPE_UNKNOWN");
    let detail = gateway
        .send_post(
            "/messages",
            json!({"type": "u.x", "payload": {"email": "", "n": "marked"}}),
        )
        .await
        .expect_problem(422, "PAYLOAD_INVALID");
    assert!(
        detail.contains("/n") && !detail.contains("marked"),
        "{detail}"
    );
    let manifest = gateway
        .send_get("/catalogue/manifest")
        .await
        .expect_success();
    assert_eq!(
        manifest["components"]["messages"]["u.x_"]["payload"]["properties"]["payload"]["required"],
        json!([])
    );
}

#[tokio::test]
async fn paging_while_publishing_shows_each_row_once() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    for n in 0..7 {
        gateway.publish_message("t", json!(n)).await;
    }
    for path in [
        "/messages".into(),
        receiver.get_endpoint_path("/events"),
        receiver.get_endpoint_path("/deliveries"),
    ] {
        gateway.wait_until_drained(&receiver).await;
        let before = gateway.list_all(&path).await;
        let mut rows = Vec::new();
        let mut cursor = Some(String::new());
        while let Some(cursor_query) = cursor {
            let page = gateway
                .send_get(&format!("{path}?limit=3{cursor_query}"))
                .await
                .expect_success();
            for row in page["data"].as_array().unwrap() {
                rows.insert(0, row["id"].clone());
            }
            cursor = page["nextCursor"]
                .as_str()
                .map(|next| format!("&cursor={next}"));
            gateway.publish_message("t", json!("more")).await;
        }
        assert_eq!(json!(rows), collect_field(&before, "id"), "{path}");
    }
    let third = &gateway.list_all("/messages").await[2];
    let created_at = expect_string(&third["createdAt"]);
    assert!(
        gateway
            .list_all(&format!("/messages?since={created_at}&until={created_at}"))
            .await
            .as_array()
            .unwrap()
            .contains(third)
    );
}
