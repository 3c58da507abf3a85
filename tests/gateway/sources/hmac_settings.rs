//! The `hmac` plugin's timestamp formats, and the settings that it refuses.

use super::*;
use jiff::{Timestamp, tz::Offset};

fn format_timestamps(seconds: u64) -> [String; 5] {
    let time = Timestamp::from_second(seconds.try_into().unwrap()).unwrap();
    let with_offset = time.display_with_offset(Offset::constant(-5));
    [
        seconds.to_string(),
        format!("{seconds}123"),
        format!("{seconds}.5"),
        time.to_string(),
        format!("{with_offset:.3}"),
    ]
}

#[tokio::test]
async fn timestamps_in_milliseconds_and_rfc_3339_are_checked_for_freshness() {
    let gateway = Gateway::start_default().await;
    let config = json!({
        "header": "x-signature",
        "timestamp": "header:x-timestamp",
        "template": "{timestamp}.{body}",
    });
    let source = Source::create_with_settings(&gateway, "hmac", json!({"config": config})).await;
    let send_with_timestamp = async |timestamp: &str| {
        let webhook = Webhook::new(JSON, "{}");
        let signature = webhook.compute_hex_mac(&format!("{timestamp}."));
        source
            .send_webhook(
                &webhook
                    .with_header("x-signature", signature)
                    .with_header("x-timestamp", timestamp),
            )
            .await
    };
    for timestamp in format_timestamps(get_unix_time()) {
        assert_eq!(
            send_with_timestamp(&timestamp).await.status,
            202,
            "{timestamp}"
        );
    }
    for timestamp in [get_unix_time() - 3600, get_unix_time() + 3600]
        .into_iter()
        .flat_map(format_timestamps)
    {
        assert!(
            send_with_timestamp(&timestamp)
                .await
                .expect_problem(401, "SIGNATURE_INVALID")
                .contains("300 s are allowed"),
            "{timestamp}"
        );
    }
    assert!(
        send_with_timestamp("yesterday")
            .await
            .expect_problem(401, "SIGNATURE_INVALID")
            .contains("RFC 3339")
    );
}

#[tokio::test]
async fn hmac_settings_that_can_never_work_are_refused_by_name() {
    let gateway = Gateway::start_default().await;
    for (patch, setting) in [
        (json!({"header": ""}), "`header`"),
        (json!({"header": "X-Signature:"}), "`header`"),
        (json!({"id": "header:X Id"}), "`id`"),
        (json!({"type": "body:"}), "`type`"),
        (json!({"type": "body:$.type"}), "`type`"),
        (json!({"prefix": "HMAC "}), "`prefix`"),
        (json!({"prefix": " v1=", "separator": ","}), "`prefix`"),
        (json!({"separator": "\n"}), "`separator`"),
        (
            json!({"separator": ",", "timestamp": "entry:t,"}),
            "`timestamp`",
        ),
        (json!({"timestamp": "header:X-Signature"}), "`timestamp`"),
        (json!({"toleranceSeconds": 60}), "`toleranceSeconds`"),
        (
            json!({"replyBody": "ok", "replyContentType": "text/plain\r\nx: y"}),
            "`replyContentType`",
        ),
        (
            json!({"replyBody": "ok", "replyContentType": "json"}),
            "`replyContentType`",
        ),
        (
            json!({"replyContentType": "text/plain"}),
            "`replyContentType`",
        ),
        (
            json!({"replyBody": "ok", "replyStatus": 204}),
            "`replyBody`",
        ),
    ] {
        let mut config = json!({"header": "x-signature"});
        json_patch::merge(&mut config, &patch);
        let settings =
            json!({"name": "n", "plugin": "hmac", "secrets": [SECRET], "config": config});
        let response = gateway.send_post("/sources", settings).await;
        assert!(
            response.status == 422 && expect_string(&response.json["detail"]).contains(setting),
            "{patch}: {}",
            response.text
        );
    }
    let config = json!({
        "header": "Authorization",
        "prefix": "HMAC ",
        "separator": ",",
        "replyBody": "ok",
        "replyContentType": "text/plain; charset=utf-8",
    });
    let source = Source::create_with_settings(&gateway, "hmac", json!({"config": config})).await;
    let webhook = Webhook::new(JSON, "{}");
    assert_eq!(
        source
            .send_webhook(&webhook.clone().with_header(
                "authorization",
                format!("HMAC {}", webhook.compute_hex_mac(""))
            ))
            .await
            .text,
        "ok"
    );
}
