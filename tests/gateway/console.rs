//! The API operations that the console and the portal use. `tests/browser` tests the pages.

use crate::harness::*;
use http::Method;
use serde_json::json;

/// Sends a request as a browser does: with `headers` and no API key.
async fn send_browser_request(
    api: &ApiClient,
    method: Method,
    path: &str,
    headers: &[(&str, &str)],
) -> ApiResponse {
    let request = api.http.request(method, format!("{}{path}", api.url));
    ApiResponse::from_request(headers.iter().fold(request, |request, (name, value)| {
        request.header(*name, *value)
    }))
    .await
    .unwrap()
}

/// Returns the `Set-Cookie` header.
async fn sign_in(api: &ApiClient) -> String {
    let headers = [
        ("authorization", &*format!("Bearer {}", api.key)),
        ("postern-session", "console"),
    ];
    let response = send_browser_request(api, Method::POST, "/console/session", &headers).await;
    assert_eq!(response.status, 204, "{}", response.text);
    response.headers["set-cookie"].to_str().unwrap().into()
}

async fn create_portal_client(api: &ApiClient, link: serde_json::Value) -> ApiClient {
    let url = expect_string(&api.send_post("/portal-links", link).await.expect_success()["url"]);
    ApiClient {
        key: url.split_once("/portal#token=").unwrap().1.into(),
        ..api.clone()
    }
}

#[tokio::test]
async fn the_pages_have_a_strict_content_security_policy() {
    let gateway = Gateway::start_default().await;
    for (path, media_type) in [
        ("/console", "text/html"),
        ("/portal", "text/html"),
        ("/console/app.js", "text/javascript"),
    ] {
        let response = send_browser_request(&gateway, Method::GET, path, &[]).await;
        assert_eq!(
            response.headers["content-type"],
            format!("{media_type}; charset=utf-8")
        );
        let policy = response.headers["content-security-policy"]
            .to_str()
            .unwrap();
        assert!(
            policy.starts_with("default-src 'none'") && !policy.contains("unsafe"),
            "{policy}"
        );
    }
}

#[tokio::test]
async fn a_session_needs_its_cookie_and_header_and_is_revoked_with_its_key() {
    let gateway = Gateway::start_default().await;
    let key = gateway
        .send_post("/keys", json!({"scopes": ["manage"]}))
        .await
        .expect_success();
    let set_cookie = sign_in(&ApiClient {
        key: expect_string(&key["key"]),
        ..gateway.api.clone()
    })
    .await;
    assert!(
        set_cookie.contains("; HttpOnly; SameSite=Strict; Path")
            && !set_cookie.contains(&expect_string(&key["key"])),
        "{set_cookie}"
    );
    let cookie = ("cookie", set_cookie.split(';').next().unwrap());
    let header = ("postern-session", "console");
    let get_identity = async |headers: &[(&str, &str)]| {
        send_browser_request(&gateway, Method::GET, "/api/v2/me", headers).await
    };

    assert_eq!(
        get_identity(&[cookie, header]).await.expect_success()["scopes"],
        json!(["read", "manage", "consent"])
    );
    get_identity(&[cookie])
        .await
        .expect_problem(401, "UNAUTHORIZED");
    get_identity(&[cookie, ("postern-session", "portal")])
        .await
        .expect_problem(401, "UNAUTHORIZED");
    get_identity(&[("cookie", &cookie.1.replace('=', "=AAAA")), header])
        .await
        .expect_problem(401, "UNAUTHORIZED");
    send_browser_request(
        &gateway,
        Method::POST,
        "/console/session",
        &[cookie, header],
    )
    .await
    .expect_problem(401, "UNAUTHORIZED");
    gateway
        .send_delete(&format!("/keys/{}", expect_string(&key["id"])))
        .await
        .expect_success();
    get_identity(&[cookie, header])
        .await
        .expect_problem(401, "UNAUTHORIZED");
}

#[tokio::test]
async fn signing_out_revokes_every_copy_of_the_cookie_on_every_node() {
    let mut nodes = vec![Gateway::start_default().await];
    if let Database::Postgres(_) = nodes[0].database {
        nodes.push(Gateway::start_on_database(nodes[0].database.clone(), &[]).await);
    }
    let [revoked, kept] = [sign_in(&nodes[0]).await, sign_in(&nodes[0]).await];
    let request_with = async |node: &ApiClient, method, path, set_cookie: &str| {
        let headers = [
            ("cookie", set_cookie.split(';').next().unwrap()),
            ("postern-session", "console"),
        ];
        send_browser_request(node, method, path, &headers)
            .await
            .status
    };
    assert_eq!(
        request_with(&nodes[0], Method::DELETE, "/console/session", &revoked).await,
        204
    );
    for node in &nodes {
        assert_eq!(
            request_with(node, Method::GET, "/api/v2/me", &revoked).await,
            401
        );
        assert_eq!(
            request_with(node, Method::GET, "/api/v2/me", &kept).await,
            200
        );
    }
}

#[tokio::test]
async fn behind_https_the_cookie_is_secure() {
    let gateway =
        Gateway::start_with_env(&[("POSTERN_PUBLIC_URL", "https://hooks.example.com")]).await;
    assert!(sign_in(&gateway).await.contains("; Secure"));
}

#[tokio::test]
async fn a_portal_link_is_for_one_consumer_and_expires() {
    let gateway = Gateway::start_default().await;
    let acme = create_portal_client(&gateway, json!({"consumer": "acme"})).await;
    let me = acme.send_get("/me").await.expect_success();
    assert_eq!(
        (&me["consumer"], &me["scopes"]),
        (&json!("acme"), &json!(["read", "manage"]))
    );
    acme.send_post("/portal-links", json!({"consumer": "acme"}))
        .await
        .expect_problem(403, "FORBIDDEN");
    for invalid_link in [
        json!({"consumer": "*"}),
        json!({"consumer": "a", "expiresInSeconds": 0}),
        json!({"consumer": "a", "scopes": ["publish"]}),
    ] {
        gateway
            .send_post("/portal-links", invalid_link)
            .await
            .expect_problem(422, "VALIDATION_FAILED");
    }

    let short_lived = create_portal_client(
        &gateway,
        json!({"consumer": "brief", "expiresInSeconds": 3}),
    )
    .await;
    wait_until("the link to expire", async || {
        (short_lived.send_get("/me").await.status == 401).then_some(())
    })
    .await;
    create_portal_client(&gateway, json!({"consumer": "next"})).await;
    assert_eq!(
        collect_field(&gateway.list_all("/keys").await, "consumer"),
        json!(["acme", "next"])
    );
}

#[tokio::test]
async fn the_overview_and_the_lookup_show_only_what_the_key_may_read() {
    let gateway = Gateway::start_default().await;
    let healthy = gateway.create_receiver(json!({"consumer": "acme"})).await;
    let failing = gateway.create_receiver(json!({"consumer": "other"})).await;
    failing.set_status_handler(|_| 400);
    let paused = gateway
        .create_receiver(json!({"consumer": "other", "paused": true}))
        .await;
    for source_id in ["1", "2"] {
        gateway
            .send_post(
                "/messages",
                json!({"type": "a", "sourceId": source_id, "payload": {}, "consumers": ["*"]}),
            )
            .await
            .expect_success();
    }
    let own = gateway.wait_until_drained(&healthy).await[0].take();
    let foreign = gateway.wait_until_drained(&failing).await[0].take();
    let acme = create_portal_client(&gateway, json!({"consumer": "acme"})).await;
    let other_tenant = gateway.create_tenant("stranger").await;

    for (api, expected) in [
        (&gateway.api, [2, 2, 2, 2]),
        (&acme, [2, 0, 0, 0]),
        (&other_tenant, [0; 4]),
    ] {
        let overview = api.send_get("/overview").await.expect_success();
        assert_eq!(
            json!([
                overview["total"]["succeeded"],
                overview["total"]["failed"],
                overview["backlog"],
                overview["deadLetters"]
            ]),
            json!(expected)
        );
        let charted = overview["buckets"]
            .as_array()
            .unwrap()
            .iter()
            .map(|bucket| bucket["succeeded"].as_i64().unwrap());
        assert_eq!(charted.sum::<i64>(), expected[0]);
    }
    acme.send_get(&format!("/overview?endpointId={}", paused.id))
        .await
        .expect_problem(404, "WEBHOOK_NOT_FOUND");

    let look_up = async |api: &ApiClient, query| {
        collect_field(
            &api.send_get(&format!("/lookup?q={}", expect_string(query)))
                .await
                .expect_success()["data"],
            "evtId",
        )
    };
    for field in ["evtId", "lastDeliveryId", "messageId", "sourceId"] {
        assert_eq!(
            look_up(&acme, &own[field]).await,
            json!([own["evtId"]]),
            "{field}"
        );
        assert_eq!(
            look_up(&other_tenant, &own[field]).await,
            json!([]),
            "{field}"
        );
    }
    for field in ["evtId", "lastDeliveryId"] {
        assert_eq!(look_up(&acme, &foreign[field]).await, json!([]));
        assert_eq!(
            look_up(&gateway, &foreign[field]).await,
            json!([foreign["evtId"]])
        );
    }
}

#[tokio::test]
async fn a_preview_shapes_with_the_family_and_keeps_long_numbers() {
    let gateway = Gateway::start_default().await;
    let entry = json!({"type": "paid", "personalData": ["payer"], "schema": {"required": ["id"]}});
    gateway.put_catalogue(json!({"events": [entry]})).await;
    let amount = "9".repeat(78);
    let payload = format!(r#"{{"payer":"Ada","amount":{amount}}}"#);
    let preview = gateway
        .send_request(
            Method::POST,
            "/catalogue/previews",
            format!(r#"{{"type":"paid","payload":{payload}}}"#),
        )
        .await
        .expect_success();
    assert_eq!(
        (
            expect_string(&preview["thin"]),
            expect_string(&preview["fat"])
        ),
        (format!(r#"{{"amount":{amount}}}"#), payload)
    );
    assert!(expect_string(&preview["schemaProblem"]).contains("required"));
    assert_eq!(gateway.list_all("/messages").await, json!([]));
}
