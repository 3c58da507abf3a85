//! The signatures that providers publish in their documentation and in their SDKs' tests.

use super::*;
use postern::sandbox::{self, Sandbox, SourceInput, SourceVerdict};

fn flip_last_bit(body: &[u8]) -> Bytes {
    let mut body = body.to_vec();
    *body.last_mut().unwrap() ^= 1;
    body.into()
}

/// A vector with a timestamp is years old, so it verifies only after `toleranceSeconds` is raised.
async fn check_vector(
    gateway: &Gateway,
    plugin: &str,
    secret: &str,
    config: Value,
    has_timestamp: bool,
    webhook: Webhook,
) {
    let source = Source::create_with_settings(
        gateway,
        plugin,
        json!({"secrets": [secret], "config": config}),
    )
    .await;
    if has_timestamp {
        assert!(
            source
                .send_webhook(&webhook)
                .await
                .expect_problem(401, "SIGNATURE_INVALID")
                .contains("300 s are allowed")
        );
        gateway
            .send_patch(
                &source.path,
                json!({"config": {"toleranceSeconds": 4_000_000_000_u64}}),
            )
            .await
            .expect_success();
    }
    let before = count_messages(gateway).await;
    source
        .send_webhook(&Webhook {
            body: flip_last_bit(&webhook.body),
            ..webhook.clone()
        })
        .await
        .expect_problem(401, "SIGNATURE_INVALID");
    source.send_webhook(&webhook).await.expect_success();
    let wrong_secret = secret.replacen(['1', 'f', 'r'], "A", 1);
    gateway
        .send_patch(&source.path, json!({"secrets": [wrong_secret]}))
        .await
        .expect_success();
    source
        .send_webhook(&webhook)
        .await
        .expect_problem(401, "SIGNATURE_INVALID");
    assert_eq!(count_messages(gateway).await, before + 1, "{plugin}");
}

async fn check_standard_webhooks_vectors(gateway: &Gateway) {
    let hmac = (
        "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
        "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    );
    let ed25519 = (
        "whpk_1SiA4o9hyqTCpIqC5V9HUakiiaeACeqfZTInDBbOir4=",
        "v1a,hnO3f9T8Ytu9HwrXslvumlUpqtNVqkhqw/enGzPCXe5BdqzCInXqYXFymVJaA7AZdpXwVLPo3mNl8EM+m7TBAg==",
    );
    for (plugin, header_prefix, (secret, signature)) in [
        ("standard-webhooks", "webhook", hmac),
        ("standard-webhooks", "svix", hmac),
        ("standard-webhooks", "webhook", ed25519),
        ("gitlab", "webhook", hmac),
    ] {
        let webhook = Webhook::new(JSON, r#"{"test": 2432232314}"#)
            .with_header(
                &format!("{header_prefix}-id"),
                "msg_p5jXN8AQM9LWM0D4loKWxJek",
            )
            .with_header(&format!("{header_prefix}-timestamp"), 1614265330)
            .with_header(&format!("{header_prefix}-signature"), signature);
        check_vector(gateway, plugin, secret, json!({}), true, webhook).await;
    }
}

#[tokio::test]
async fn published_vectors_verify_and_fail_when_altered_stale_or_wrongly_keyed() {
    let gateway = Gateway::start_default().await;
    check_standard_webhooks_vectors(&gateway).await;

    let github = Webhook::new(JSON, "Hello, World!").with_header(
        "x-hub-signature-256",
        "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
    );
    check_vector(
        &gateway,
        "github",
        "It's a Secret to Everybody",
        json!({}),
        false,
        github,
    )
    .await;

    let shopify = Webhook::new(JSON, r#"{"foo": "bar"}"#).with_header(
        "x-shopify-hmac-sha256",
        "B23tXN681gZ0qIWNRrgtzBE9XSDo5yaUu6wfmhu3a7g=",
    );
    check_vector(
        &gateway,
        "shopify",
        "test_secret_key",
        json!({}),
        false,
        shopify,
    )
    .await;

    let command = "token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V\
        &channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text=\
        &response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN\
        &trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c";
    let slack = Webhook::new(FORM, command)
        .with_header("x-slack-request-timestamp", 1531420618)
        .with_header(
            "x-slack-signature",
            "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503",
        );
    check_vector(
        &gateway,
        "slack",
        "8f742231b10e8888abcd99yyyzzz85a5",
        json!({}),
        true,
        slack,
    )
    .await;

    // RFC 4231, test case 2.
    let generic = Webhook::new("text/plain", "what do ya want for nothing?").with_header(
        "x-mac",
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
    );
    check_vector(
        &gateway,
        "hmac",
        "Jefe",
        json!({"header": "X-Mac"}),
        false,
        generic,
    )
    .await;
}

#[tokio::test]
#[ignore = "needs POSTERN_TEST_PAYLOADS"]
async fn stripes_and_paddles_vectors_verify_and_fail_when_altered() {
    let gateway = Gateway::start_default().await;
    for (plugin, secret, signature) in [
        (
            "stripe",
            "webhook_secret",
            "t=1533204620,v1=2220f87ef101a04665f11cdf770523143f875572008577fa0f20882ddb9cc3c7",
        ),
        (
            "paddle",
            "pdl_ntfset_01hs0t3tw21j988db1pam5xg8m_GrOWLNef+vmtjJYq4mSnHNzvc8uWoJ1I",
            "ts=1710498288;h1=38219b3ba1578184e625c29d201a27cd25bd69e2ec9c3ab87dcb90d87ff73a41",
        ),
    ] {
        let (_, body) = read_payload_files(plugin)
            .into_iter()
            .find(|(name, _)| name == "customer.created")
            .unwrap();
        let webhook =
            Webhook::new(JSON, body).with_header(&format!("{plugin}-signature"), signature);
        check_vector(&gateway, plugin, secret, json!({}), true, webhook).await;
    }
}

/// These vectors sign a URL that no source has, so the test calls the component directly.
#[tokio::test]
async fn twilios_vectors_verify_and_fail_when_altered() {
    let digest = sandbox::iter_built_ins()
        .find(|plugin| plugin.name == "twilio")
        .unwrap()
        .digest;
    let sandbox = Sandbox::new(None).unwrap();
    let plugin = sandbox
        .load_plugin(digest, async {
            Ok(sandbox::get_built_in_component("twilio").unwrap().into())
        })
        .await
        .unwrap();
    let call = "CallSid=CA1234567890ABCDE&Digits=1234&From=%2B14158675309&To=%2B18005551212&Caller=%2B14158675309";
    let repeats = "Sid=CA123&SidAccount=AC123&Digits=5678&Digits=1234&Digits=1234";
    let hashed = "&bodySHA256=0a1ff7634d9ab3b95db5c9a2dfe9416e41502b283a80c7cf19632632f96e6620";
    for (content_type, body, query, signature) in [
        (FORM, call, "", "RSOYDt4T1cUTdK1PDd93/VVr8B8="),
        (FORM, call, "", "kvajT1Ptam85bY51eRf/AJRuM3w="),
        (FORM, repeats, "", "IK+Dwps556ElfBT0I3Rgjkr1wJU="),
        (
            JSON,
            r#"{"property": "value", "boolean": true}"#,
            hashed,
            "a9nBmqA0ju/hNViExpshrM61xv4=",
        ),
    ] {
        let webhook = Webhook::new(content_type, body).with_header("x-twilio-signature", signature);
        let is_accepted = |secret: &str, body: Bytes| {
            let input = SourceInput {
                compressed_body: None,
                method: "POST".into(),
                url: format!("https://mycompany.com/myapp.php?foo=1&bar=2{query}"),
                headers: webhook.headers.clone(),
                body,
                now: get_unix_time(),
                config: "{}".into(),
                secrets: vec![secret.into()],
            };
            matches!(
                plugin
                    .run_blocking(|session| session.receive_request(&input))
                    .result
                    .unwrap(),
                SourceVerdict::Accept(_)
            )
        };
        assert!(is_accepted("12345", webhook.body.clone()), "{signature}");
        assert!(
            !is_accepted("12346", webhook.body.clone())
                && !is_accepted("12345", flip_last_bit(&webhook.body)),
            "{signature}"
        );
    }
}
