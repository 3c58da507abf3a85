//! End-to-end tests with the providers' published example events.

use super::*;

fn remove_emails(value: Value) -> Value {
    match value {
        Value::Array(values) => values.into_iter().map(remove_emails).collect(),
        Value::Object(members) => members
            .into_iter()
            .filter(|(key, _)| !key.to_lowercase().contains("email"))
            .map(|(key, value)| (key, remove_emails(value)))
            .collect(),
        other => other,
    }
}

#[tokio::test]
#[ignore = "needs POSTERN_TEST_PAYLOADS"]
async fn every_example_event_reaches_a_raw_endpoint_unchanged_and_a_thin_one_without_emails() {
    let gateway = Gateway::start_default().await;
    gateway
        .put_catalogue(json!({"events": [{"type": "*", "personalData": ["**.*email*"]}]}))
        .await;
    let raw = create_fat_raw_receiver(&gateway).await;
    let thin = gateway.create_receiver(json!({})).await;
    let mut sent_count = 0;
    let mut stripped_count = 0;
    for plugin in ["github", "stripe", "paddle"] {
        let source = Source::create_default(&gateway, plugin).await;
        for (name, body) in read_payload_files(plugin) {
            let json = Webhook::new(JSON, &body);
            let (event, action) = name.split_once('.').unwrap();
            let webhooks = match plugin {
                "github" => vec![
                    json.sign_as_github(event, &name),
                    encode_as_form(&body).sign_as_github(event, &format!("{name}.form")),
                ],
                "stripe" => vec![json.sign_as_stripe()],
                _ => vec![json.sign_as_paddle()],
            };
            let expected_type = if action.starts_with("none") {
                event
            } else {
                name.split('-').next().unwrap()
            };
            let original: Value = serde_json::from_slice(&body).unwrap();
            for webhook in webhooks {
                source.send_webhook(&webhook).await.expect_success();
                sent_count += 1;
                assert_unchanged(&raw.wait_for_nth_request(sent_count).await, &webhook);
                let envelope = thin.wait_for_nth_request(sent_count).await.parse_json();
                assert_eq!(envelope["type"], format!("{plugin}.{expected_type}"));
                assert_eq!(
                    envelope["payload"],
                    remove_emails(original.clone()),
                    "{name}"
                );
                stripped_count += usize::from(envelope["payload"] != original);
            }
        }
    }
    assert!(stripped_count > 0 && stripped_count < sent_count);
}

#[tokio::test]
#[ignore = "needs POSTERN_TEST_PAYLOADS"]
async fn every_valid_json_text_is_forwarded_unchanged() {
    let gateway = Gateway::start_default().await;
    withhold_emails(&gateway).await;
    let source = Source::create_default(&gateway, "github").await;
    let thin = gateway.create_receiver(json!({"format": "raw"})).await;
    for (index, (name, body)) in read_payload_files("json-valid").into_iter().enumerate() {
        let webhook = Webhook::new(JSON, body).sign_as_github("push", &name);
        source.send_webhook(&webhook).await.expect_success();
        assert_unchanged(&thin.wait_for_nth_request(index + 1).await, &webhook);
    }
}
