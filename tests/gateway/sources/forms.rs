//! Form bodies: their charsets, and personal field paths that match form fields.

use super::*;
use base64::{Engine, engine::general_purpose::STANDARD};

async fn create_hmac_source(api: &ApiClient) -> Source {
    let config =
        json!({"header": "x-hub-signature-256", "prefix": "sha256=", "id": "body:data.id"});
    Source::create_with_settings(api, "hmac", json!({"config": config})).await
}

/// Signed for both `github` and [`create_hmac_source`].
fn sign_form(parameters: &str, body: &str) -> Webhook {
    Webhook::new(&format!("{FORM}{parameters}"), body).sign_as_github("push", "")
}

async fn mark_personal(api: &ApiClient, paths: &[&str]) {
    api.put_catalogue(json!({"events": [{"type": "*", "personalData": paths}]}))
        .await;
}

#[tokio::test]
async fn a_path_removes_a_bracketed_form_field() {
    let gateway = Gateway::start_default().await;
    let source = create_hmac_source(&gateway).await;
    let envelope = gateway.create_receiver(json!({})).await;
    let raw = gateway.create_receiver(json!({"format": "raw"})).await;
    let webhook = sign_form(
        "",
        "type=signup&data%5Bemail%5D=a%40example.com&data[0][email]=b%40example.com",
    );
    for (index, path) in ["data.email", "**.email", "data"].into_iter().enumerate() {
        mark_personal(&gateway, &[path]).await;
        source.send_webhook(&webhook).await.expect_success();
        assert_eq!(
            envelope.wait_for_nth_request(index + 1).await.parse_json()["payload"],
            json!({"type": "signup"}),
            "{path}"
        );
        assert_eq!(
            raw.wait_for_nth_request(index + 1).await.parse_json(),
            json!({"type": "signup"}),
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_field_beside_the_payload_field_is_delivered_and_can_be_removed() {
    let gateway = Gateway::start_default().await;
    mark_personal(&gateway, &["email"]).await;
    let source = create_hmac_source(&gateway).await;
    let raw = gateway.create_receiver(json!({"format": "raw"})).await;
    source
        .send_webhook(&sign_form(
            "",
            "payload=%7B%22n%22%3A1.10%7D&email=a%40example.com&shop=7",
        ))
        .await
        .expect_success();
    assert_eq!(
        raw.wait_for_nth_request(1).await.get_text(),
        r#"{"shop":"7","n":1.10}"#
    );
}

#[tokio::test]
async fn a_body_that_would_hide_a_field_as_a_form_reaches_no_thin_endpoint() {
    let gateway = Gateway::start_default().await;
    mark_personal(&gateway, &["**.email"]).await;
    let source = create_hmac_source(&gateway).await;
    let raw = gateway.create_receiver(json!({"format": "raw"})).await;
    let webhooks = [
        sign_form(
            "",
            "payload=%7B%7D&payload=%7B%22email%22%3A%22a%40example.com%22%7D",
        ),
        sign_form("", "payload=%5B%5D&email=a%40example.com"),
        sign_form("", r#"<?xml version="1.0"?><email>a@example.com</email>"#),
        sign_form("", "%7B%22email%22%3A%22a%40example.com%22%7D"),
        sign_form(
            "",
            "--x\r\nContent-Disposition: form-data; name=\"email\"\r\n\r\na@example.com\r\n--x--",
        ),
        sign_form("; charset=utf-16le", "e%00m%00a%00i%00l%00=a%00"),
    ];
    for webhook in &webhooks {
        source.send_webhook(webhook).await.expect_success();
    }
    assert_eq!(
        collect_field(&gateway.wait_until_drained(&raw).await, "state"),
        json!(vec!["dead_letter"; webhooks.len()])
    );
    assert_eq!(raw.received_requests().len(), 0);
}

#[tokio::test]
async fn a_form_is_decoded_by_its_charset() {
    let gateway = Gateway::start_default().await;
    let hmac = create_hmac_source(&gateway).await;
    let github = Source::create_default(&gateway, "github").await;
    let envelope = gateway.create_receiver(json!({})).await;
    let raw = gateway.create_receiver(json!({"format": "raw"})).await;
    let cases = [
        (&hmac, "; charset=windows-1252", "name=Zo%EB+%80", "Zoë €"),
        (
            &github,
            ";Charset=\"ISO-8859-1\"",
            "name=Zo%EB+%80",
            "Zoë €",
        ),
        (
            &github,
            "",
            "payload=%7B%22name%22%3A%22Zo%C3%AB%22%7D",
            "Zoë",
        ),
        (
            &github,
            "; charset=windows-1252",
            "payload=%7B%22name%22%3A%22Zo%EB%22%7D",
            "Zoë",
        ),
        (&hmac, "; charset=Shift_JIS", "name=%93%FA%96%7B", "日本"),
        (&hmac, "", "name=%B1&_charset_=iso-8859-2", "ą"),
        (&hmac, "", "name=Zo%EB&charset=windows-1252", "Zoë"),
        (&hmac, "; charset=no-such-charset", "name=Ada", "Ada"),
    ];
    for (index, (source, parameters, body, expected)) in cases.into_iter().enumerate() {
        let webhook = sign_form(parameters, body);
        source.send_webhook(&webhook).await.expect_success();
        assert_eq!(
            envelope.wait_for_nth_request(index + 1).await.parse_json()["payload"]["name"],
            expected,
            "{parameters} {body}"
        );
        assert_eq!(raw.wait_for_nth_request(index + 1).await.body, webhook.body);
    }
}

#[tokio::test]
async fn an_undecodable_form_is_kept_as_bytes_and_still_deduplicated() {
    let gateway = Gateway::start_default().await;
    let source = create_hmac_source(&gateway).await;
    let receiver = gateway.create_receiver(json!({})).await;
    let webhooks = [
        sign_form("", "data[id]=1&name=Zo%EB"),
        sign_form("; charset=no-such-charset", "data[id]=2&name=%EB"),
    ];
    for (index, webhook) in webhooks.iter().enumerate() {
        assert_eq!(
            source.send_webhook(webhook).await.expect_success()["status"],
            "accepted"
        );
        assert_eq!(
            source.send_webhook(webhook).await.expect_success()["status"],
            "duplicate"
        );
        assert_eq!(
            receiver.wait_for_nth_request(index + 1).await.parse_json()["payload"],
            STANDARD.encode(&webhook.body)
        );
    }
    for body in ["data[id]=%EB", "data[id]=%EC"] {
        assert_eq!(
            source
                .send_webhook(&sign_form("", body))
                .await
                .expect_success()["status"],
            "accepted"
        );
    }
}

#[tokio::test]
async fn twilios_signature_verifies_over_a_forms_text_or_its_bytes() {
    let gateway = Gateway::start_default().await;
    let mut source = Source::create_default(&gateway, "twilio").await;
    let receiver = gateway.create_receiver(json!({})).await;
    let sign_as_twilio = |webhook: Webhook, url: &str, fields: &[u8]| {
        let mac = Hmac::<sha1::Sha1>::new_from_slice(SECRET.as_bytes()).unwrap();
        webhook.with_header(
            "x-twilio-signature",
            STANDARD.encode(
                mac.chain_update(url)
                    .chain_update(fields)
                    .finalize()
                    .into_bytes(),
            ),
        )
    };
    let declared = Webhook::new(&format!("{FORM}; charset=windows-1252"), "Body=Zo%EB");
    for (index, fields) in ["BodyZoë".as_bytes(), b"BodyZo\xeb"]
        .into_iter()
        .enumerate()
    {
        source
            .send_webhook(&sign_as_twilio(declared.clone(), &source.url, fields))
            .await
            .expect_success();
        assert_eq!(
            receiver.wait_for_nth_request(index + 1).await.parse_json()["payload"],
            json!({"Body": "Zoë"})
        );
    }

    let undeclared = Webhook::new(FORM, "Body=Zo%EB");
    let replaced = sign_as_twilio(undeclared.clone(), &source.url, "BodyZo\u{fffd}".as_bytes());
    source
        .send_webhook(&replaced)
        .await
        .expect_problem(401, "SIGNATURE_INVALID");
    source
        .send_webhook(&sign_as_twilio(undeclared, &source.url, b"BodyZo\xeb"))
        .await
        .expect_success();
    assert_eq!(
        receiver.wait_for_nth_request(3).await.parse_json()["payload"],
        STANDARD.encode("Body=Zo%EB")
    );

    source.url += "?Body=Zo%EB&To=%C3%AB";
    source
        .send_webhook(&sign_as_twilio(Webhook::new(FORM, ""), &source.url, b""))
        .await
        .expect_success();
    assert_eq!(
        receiver.wait_for_nth_request(4).await.parse_json()["payload"],
        json!({"Body": "Zo%EB", "To": "ë"})
    );
}
