//! Each provider's event type, delivery id and expected response.

use super::*;
use base64::{Engine, engine::general_purpose::STANDARD};

/// Sends `webhook` twice, and returns the first response and the single resulting envelope.
async fn send_twice(gateway: &Gateway, source: &Source, webhook: &Webhook) -> (ApiResponse, Value) {
    let receiver = gateway.create_receiver(json!({})).await;
    let first = source.send_webhook(webhook).await;
    source.send_webhook(webhook).await.expect_success();
    assert_eq!(
        collect_field(&gateway.wait_until_drained(&receiver).await, "state"),
        json!(["delivered"])
    );
    gateway
        .send_delete(&receiver.get_endpoint_path(""))
        .await
        .expect_success();
    (first, receiver.wait_for_nth_request(1).await.parse_json())
}

fn sign_as_slack(webhook: Webhook) -> Webhook {
    let now = get_unix_time();
    let signature = format!("v0={}", webhook.compute_hex_mac(&format!("v0:{now}:")));
    webhook
        .with_header("x-slack-signature", signature)
        .with_header("x-slack-request-timestamp", now)
}

fn sign_as_standard_webhook(webhook: Webhook, header_prefix: &str) -> Webhook {
    let now = get_unix_time();
    let signature = format!(
        "v2,AAAA v1,AAAA v1,{}",
        STANDARD.encode(webhook.compute_mac(SECRET, &format!("id-1.{now}.")))
    );
    let format_header_name = |suffix| format!("{header_prefix}-{suffix}");
    webhook
        .with_header(&format_header_name("id"), "id-1")
        .with_header(&format_header_name("timestamp"), now)
        .with_header(&format_header_name("signature"), signature)
}

/// Returns [`SECRET`] in the Standard Webhooks format.
fn encode_secret() -> String {
    format!("whsec_{}", STANDARD.encode(SECRET))
}

#[tokio::test]
async fn each_provider_yields_a_type_and_an_id_and_gets_its_expected_response() {
    let gateway = Gateway::start_default().await;
    let build_json_webhook = |text| Webhook::new(JSON, text);
    let build_shopify_webhook = |prefix: &str| {
        let webhook = build_json_webhook("{}").with_header(
            &format!("{prefix}-hmac-sha256"),
            STANDARD.encode(build_json_webhook("{}").compute_mac(SECRET, "")),
        );
        webhook
            .with_header(&format!("{prefix}-topic"), "orders/create")
            .with_header(&format!("{prefix}-webhook-id"), "1")
    };
    let paid = build_json_webhook(r#"{"id": "evt_1", "type": "invoice.paid"}"#);
    let push = build_json_webhook(r#"{"object_kind": "push"}"#);
    let mention = build_json_webhook(
        r#"{"type": "event_callback", "event_id": "Ev1", "event": {"type": "app_mention"}}"#,
    );
    for (plugin, webhook, status, name) in [
        (
            "standard-webhooks",
            sign_as_standard_webhook(paid.clone(), "webhook"),
            202,
            "invoice.paid",
        ),
        (
            "standard-webhooks",
            sign_as_standard_webhook(paid.clone(), "svix"),
            202,
            "invoice.paid",
        ),
        ("stripe", paid.sign_as_stripe(), 202, "invoice.paid"),
        (
            "shopify",
            build_shopify_webhook("x-shopify"),
            202,
            "orders.create",
        ),
        (
            "shopify",
            build_shopify_webhook("shopify"),
            202,
            "orders.create",
        ),
        ("slack", sign_as_slack(mention), 202, "app_mention"),
        (
            "gitlab",
            sign_as_standard_webhook(push.clone(), "webhook"),
            202,
            "push",
        ),
        (
            "gitlab",
            push.with_header("x-gitlab-token", SECRET)
                .with_header("idempotency-key", "1"),
            202,
            "push",
        ),
        (
            "paddle",
            build_json_webhook(r#"{"event_id": "1", "event_type": "price.created"}"#)
                .sign_as_paddle(),
            200,
            "price.created",
        ),
    ] {
        // `standard-webhooks` refuses a secret that is not base64.
        let secrets = if plugin == "standard-webhooks" {
            json!([encode_secret()])
        } else {
            json!([SECRET, encode_secret()])
        };
        let source =
            Source::create_with_settings(&gateway, plugin, json!({"secrets": secrets})).await;
        let (response, envelope) = send_twice(&gateway, &source, &webhook).await;
        assert_eq!(
            (response.status, expect_string(&envelope["type"])),
            (status, format!("{plugin}.{name}"))
        );
        gateway
            .send_patch(&source.path, json!({"secrets": ["d3Jvbmc"]}))
            .await
            .expect_success();
        source
            .send_webhook(&webhook)
            .await
            .expect_problem(401, "SIGNATURE_INVALID");
    }
    assert_eq!(gateway.find_tables_containing(SECRET).await, [""; 0]);
}

#[tokio::test]
async fn slacks_handshakes_store_nothing_and_its_forms_get_an_empty_response() {
    let gateway = Gateway::start_default().await;
    let source = Source::create_default(&gateway, "slack").await;
    let receiver = gateway.create_receiver(json!({})).await;
    let challenge = Webhook::new(JSON, r#"{"type": "url_verification", "challenge": "a\"b"}"#);
    assert_eq!(source.send_webhook(&challenge).await.status, 401);
    assert_eq!(
        source
            .send_webhook(&sign_as_slack(challenge))
            .await
            .expect_success(),
        json!({"challenge": "a\"b"})
    );
    let command = sign_as_slack(Webhook::new(
        FORM,
        "command=%2Fdeploy&text=a+%22b%22&tag=1&tag=2",
    ));
    for webhook in [
        Webhook::new(FORM, "ssl_check=1&token=x"),
        command,
        sign_as_slack(encode_as_form(br#"{"type": "block_actions"}"#)),
    ] {
        let response = source.send_webhook(&webhook).await;
        assert_eq!((response.status, &*response.text), (200, ""));
    }
    assert_eq!(
        collect_field(&gateway.wait_until_drained(&receiver).await, "type"),
        json!(["slack.deploy", "slack.block_actions"])
    );
    let fields = json!({"command": "/deploy", "text": "a \"b\"", "tag": ["1", "2"]});
    assert_eq!(
        receiver.wait_for_nth_request(1).await.parse_json()["payload"],
        fields
    );
    assert_eq!(
        receiver.wait_for_nth_request(2).await.parse_json()["payload"],
        json!({"type": "block_actions"})
    );
}

#[tokio::test]
async fn twilio_signs_the_public_url_and_gets_twiml() {
    let gateway =
        Gateway::start_with_env(&[("POSTERN_PUBLIC_URL", "https://hooks.example.com")]).await;
    let mut source = Source::create_default(&gateway, "twilio").await;
    let public = source.url.clone();
    source.url = public.replace("https://hooks.example.com", &gateway.url);
    let compute_signature = |content: String| {
        let mac = Hmac::<sha1::Sha1>::new_from_slice(SECRET.as_bytes()).unwrap();
        STANDARD.encode(mac.chain_update(content).finalize().into_bytes())
    };
    let form = Webhook::new(FORM, "To=%2B1&Body=hi").with_header("i-twilio-idempotency-token", "1");
    let webhook = form.clone().with_header(
        "x-twilio-signature",
        compute_signature(format!("{public}BodyhiTo+1")),
    );
    let (response, envelope) = send_twice(&gateway, &source, &webhook).await;
    assert_eq!((response.status, &*response.text), (200, "<Response/>"));
    assert_eq!(response.headers["content-type"], "text/xml");
    assert_eq!(
        (&envelope["type"], &envelope["payload"]),
        (
            &json!("twilio.callback"),
            &json!({"To": "+1", "Body": "hi"})
        )
    );
    let private = form.with_header(
        "x-twilio-signature",
        compute_signature(format!("{}BodyhiTo+1", source.url)),
    );
    assert!(
        source
            .send_webhook(&private)
            .await
            .expect_problem(401, "SIGNATURE_INVALID")
            .contains("POSTERN_PUBLIC_URL")
    );

    let raw = gateway.create_receiver(json!({"format": "raw"})).await;
    let call = gateway.http.get(format!("{}?CallSid=CA1", source.url));
    ApiResponse::from_request(call.header(
        "x-twilio-signature",
        compute_signature(format!("{public}?CallSid=CA1")),
    ))
    .await
    .unwrap()
    .expect_success();
    let request = raw.wait_for_nth_request(1).await;
    assert_eq!(
        (request.get_text(), request.get_header("content-type")),
        (r#"{"CallSid":"CA1"}"#, JSON)
    );
}

#[tokio::test]
async fn hmac_can_be_configured_for_a_list_header_or_for_separate_ones() {
    let gateway = Gateway::start_default().await;
    let webhook = Webhook::new(JSON, r#"{"id": 7, "data": {"kind": "paid"}}"#);
    let list = json!({
        "header": "Stripe-Signature",
        "separator": ",",
        "prefix": "v1=",
        "timestamp": "entry:t=",
        "template": "{timestamp}.{body}",
        "id": "body:id",
        "type": "body:data.kind",
        "replyBody": "ok",
    });
    let source = Source::create_with_settings(
        &gateway,
        "hmac",
        json!({"config": list, "typePrefix": "acme"}),
    )
    .await;
    let (response, envelope) =
        send_twice(&gateway, &source, &webhook.clone().sign_as_stripe()).await;
    assert_eq!(
        (response.status, &*response.text, &envelope["type"]),
        (200, "ok", &json!("acme.paid"))
    );
    let future = webhook.clone().with_header(
        "stripe-signature",
        format!("t=9999999999,v1={}", webhook.compute_hex_mac("9999999999.")),
    );
    assert!(
        source
            .send_webhook(&future)
            .await
            .expect_problem(401, "SIGNATURE_INVALID")
            .contains("clock")
    );

    let separate_headers = json!({
        "header": "x-signature",
        "prefix": "v1,",
        "key": "base64",
        "encoding": "base64",
        "template": "{id}.{timestamp}.{body}",
        "id": "header:X-Id",
        "timestamp": "header:x-timestamp",
    });
    let source = Source::create_with_settings(
        &gateway,
        "hmac",
        json!({"config": separate_headers, "secrets": [STANDARD.encode(SECRET)]}),
    )
    .await;
    assert_eq!(
        send_twice(&gateway, &source, &sign_as_standard_webhook(webhook, "x"))
            .await
            .1["type"],
        "hmac.event"
    );
}

#[tokio::test]
async fn a_raw_endpoint_gets_every_header_that_the_providers_sdk_reads() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({"format": "raw"})).await;
    let webhook = Webhook::new(JSON, "{}");
    let build_shopify_webhook = |header| {
        webhook
            .clone()
            .with_header(header, STANDARD.encode(webhook.compute_mac(SECRET, "")))
    };
    let webhooks = build_shopify_webhook("x-shopify-hmac-sha256");
    let events = build_shopify_webhook("shopify-hmac-sha256");
    let common = "topic shop-domain api-version webhook-id event-id triggered-at";
    let cases = [
        (
            "shopify",
            webhooks,
            "x-shopify",
            &*format!("{common} sub-topic name"),
        ),
        (
            "shopify",
            events,
            "shopify",
            &format!("{common} action handle resource-id"),
        ),
        (
            "slack",
            sign_as_slack(webhook.clone()),
            "x-slack",
            "retry-num retry-reason",
        ),
        (
            "github",
            webhook.clone().sign_as_github("push", "1"),
            "x-github",
            "enterprise-host enterprise-version",
        ),
    ];
    for (index, (plugin, signed, prefix, suffixes)) in cases.into_iter().enumerate() {
        let webhook = suffixes.split(' ').fold(signed, |webhook, suffix| {
            webhook.with_header(&format!("{prefix}-{suffix}"), suffix)
        });
        Source::create_default(&gateway, plugin)
            .await
            .send_webhook(&webhook)
            .await
            .expect_success();
        assert_unchanged(&receiver.wait_for_nth_request(index + 1).await, &webhook);
    }
}

/// What a thin `raw` endpoint got for two Svix-signed requests, of which one had a personal field.
struct SvixDeliveries {
    unchanged: ReceivedRequest,
    stripped: ReceivedRequest,
    endpoint_secret: String,
}

async fn forward_svix_requests() -> SvixDeliveries {
    let gateway = Gateway::start_default().await;
    gateway
        .put_catalogue(json!({"events": [{"type": "*", "personalData": ["email"]}]}))
        .await;
    let receiver = gateway.create_receiver(json!({"format": "raw"})).await;
    for body in [r#"{"n": 1}"#, r#"{"n": 1, "email": "a@example.com"}"#] {
        let source = Source::create_with_settings(
            &gateway,
            "standard-webhooks",
            json!({"secrets": [encode_secret()]}),
        )
        .await;
        source
            .send_webhook(&sign_as_standard_webhook(Webhook::new(JSON, body), "svix"))
            .await
            .expect_success();
    }
    SvixDeliveries {
        unchanged: receiver.wait_for_nth_request(1).await,
        stripped: receiver.wait_for_nth_request(2).await,
        endpoint_secret: receiver.secret,
    }
}

#[tokio::test]
async fn svix_headers_are_forwarded_all_together_or_not_at_all() {
    let deliveries = forward_svix_requests().await;
    let count_headers = |request: &ReceivedRequest| {
        request
            .headers
            .keys()
            .filter(|name| name.as_str().starts_with("svix-"))
            .count()
    };
    assert_eq!(
        (
            count_headers(&deliveries.unchanged),
            count_headers(&deliveries.stripped)
        ),
        (3, 0)
    );
}

#[tokio::test]
#[ignore = "needs Python and the packages of tests/providers"]
async fn the_svix_library_verifies_unchanged_and_stripped_deliveries() {
    let SvixDeliveries {
        unchanged,
        stripped,
        endpoint_secret,
    } = forward_svix_requests().await;
    for (request, secret) in [(unchanged, encode_secret()), (stripped, endpoint_secret)] {
        let headers = Value::from_iter(
            request
                .headers
                .keys()
                .map(|name| (name.as_str(), request.get_header(name.as_str()))),
        );
        let mut command = tokio::process::Command::new("python3");
        command.arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/providers/verify_svix.py"
        ));
        let output = command
            .args([&secret, &headers.to_string(), request.get_text()])
            .output()
            .await
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}

#[tokio::test]
#[ignore = "needs Python, Node and the packages of tests/providers"]
async fn requests_that_the_official_sdks_sign_or_accept_verify() {
    let gateway = Gateway::start_default().await;
    let secret = format!("whsec_{}", STANDARD.encode([7; 32]));
    let mut sources = std::collections::BTreeMap::new();
    let mut urls = json!({});
    for plugin in [
        "github",
        "gitlab",
        "paddle",
        "shopify",
        "slack",
        "standard-webhooks",
        "stripe",
        "twilio",
    ] {
        let source =
            Source::create_with_settings(&gateway, plugin, json!({"secrets": [secret]})).await;
        urls[plugin] = source.url.clone().into();
        sources.insert(plugin.to_owned(), (source, 0));
    }
    for (program, script) in [("python3", "sign.py"), ("node", "sign.mjs")] {
        let mut command = tokio::process::Command::new(program);
        command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/providers"));
        let output = command
            .args([script, &secret, &urls.to_string()])
            .output()
            .await
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        for signed in serde_json::from_slice::<Vec<Value>>(&output.stdout).unwrap() {
            let (source, verified) = sources.get_mut(&expect_string(&signed["plugin"])).unwrap();
            let url = source.url.clone() + signed["query"].as_str().unwrap_or_default();
            let source = Source {
                url,
                path: String::new(),
                http: source.http.clone(),
            };
            let headers = signed["headers"].as_object().unwrap().iter();
            let webhook = headers.fold(
                Webhook::new(JSON, expect_string(&signed["body"])),
                |webhook, (name, value)| webhook.with_header(name, expect_string(value)),
            );
            source.send_webhook(&webhook).await.expect_success();
            let altered = Webhook {
                body: [&webhook.body[..], b"x"].concat().into(),
                ..webhook
            };
            assert_eq!(source.send_webhook(&altered).await.status, 401, "{signed}");
            *verified += 1;
        }
    }
    assert!(sources.values().all(|(_, verified)| *verified > 0));
    assert_eq!(
        count_messages(&gateway).await,
        sources
            .values()
            .map(|(_, verified)| verified)
            .sum::<usize>()
    );
}
