//! The overview and the endpoints' health counts, compared with the stored events and attempts.

mod folding;
mod listing;
mod transitions;

use crate::harness::*;
use serde_json::{Value, json};

const MONTH_OVERVIEW: &str = "/overview?seconds=2592000";

async fn count_rows(gateway: &Gateway, from_clause: &str) -> u64 {
    let sql = format!("SELECT CAST(count(*) AS TEXT) FROM {from_clause}");
    let directory = gateway.get_data_directory();
    let cells = gateway.database.run_query(&directory, &sql).await;
    std::str::from_utf8(&cells[0]).unwrap().parse().unwrap()
}

/// `[succeeded, failed, backlog, deadLetters]`.
fn extract_counts(overview: &Value) -> [u64; 4] {
    let total = &overview["total"];
    let counts = [
        &total["succeeded"],
        &total["failed"],
        &overview["backlog"],
        &overview["deadLetters"],
    ];
    counts.map(|count| count.as_u64().unwrap_or_else(|| panic!("{overview}")))
}

async fn get_counts(api: &ApiClient, path: &str) -> [u64; 4] {
    extract_counts(&api.send_get(path).await.expect_success())
}

async fn wait_for_counts(api: &ApiClient, expected: [u64; 4]) {
    wait_until(&format!("the counts {expected:?}"), async || {
        (get_counts(api, MONTH_OVERVIEW).await == expected).then_some(())
    })
    .await;
}

/// For a database in which only the default tenant has events, and retention has deleted nothing.
/// Late results may still be committed, so it repeats until no count changed during a comparison.
pub async fn assert_overview_matches_rows(gateway: &Gateway) -> Value {
    wait_until("the overview to stop changing", async || {
        let overview = gateway.send_get(MONTH_OVERVIEW).await.expect_success();
        let live_events =
            "events WHERE endpoint_id IN (SELECT id FROM endpoints WHERE deleted = 0)";
        let expected = [
            count_rows(gateway, "attempts WHERE result = 0").await,
            count_rows(gateway, "attempts WHERE result <> 0").await,
            count_rows(gateway, &format!("{live_events} AND state = 1")).await,
            count_rows(
                gateway,
                &format!("{live_events} AND state = 5 AND kind <> 2"),
            )
            .await,
        ];
        let counts = extract_counts(&overview);
        if get_counts(gateway, MONTH_OVERVIEW).await != counts {
            return None;
        }
        assert_eq!(counts, expected);
        Some(overview)
    })
    .await
}

/// Compares the overview with the lists of the endpoints that `api` can access.
pub async fn assert_overview_matches_lists(api: &ApiClient) {
    let overview = api.send_get(MONTH_OVERVIEW).await.expect_success();
    let since = expect_string(&overview["total"]["since"]);
    let mut expected = [0; 4];
    for endpoint in api.list_all("/webhooks").await.as_array().unwrap() {
        let id = expect_string(&endpoint["id"]);
        let path = format!("/webhooks/{id}/deliveries?since={since}");
        for attempt in api.list_all(&path).await.as_array().unwrap() {
            expected[usize::from(attempt["result"] != "success")] += 1;
        }
        let path = format!("/webhooks/{id}/events?bodies=false");
        for event in api.list_all(&path).await.as_array().unwrap() {
            let reason = event["waitingFor"].as_str();
            let is_queued = !matches!(reason, None | Some("finality" | "receipt"));
            expected[2] += u64::from(is_queued);
            expected[3] += u64::from(event["state"] == "dead_letter");
        }
    }
    assert!(expected[2] > 0);
    assert_eq!(extract_counts(&overview), expected);
}

async fn publish_batch(api: &ApiClient, consumer: &str, message_count: usize) {
    let message = json!({"type": "t", "payload": 1, "consumers": [consumer]});
    let batch = json!({"messages": vec![message; message_count]});
    api.send_post("/messages/batch", batch)
        .await
        .expect_success();
}

/// Creates an endpoint for `consumer` whose receiver responds with `status`.
async fn create_receiver(api: &ApiClient, consumer: &str, status: u16) -> Receiver {
    let settings = json!({
        "consumer": consumer,
        "ordering": "none",
        "breaker": {"threshold": 1000},
    });
    let receiver = api.create_receiver(settings).await;
    receiver.set_statuses([status]);
    receiver
}

async fn create_paused_receiver(api: &ApiClient, consumer: &str) -> Receiver {
    api.create_receiver(json!({"consumer": consumer, "paused": true}))
        .await
}

async fn create_consumer_client(api: &ApiClient, consumer: &str) -> ApiClient {
    api.create_key(json!({"scopes": ["read"], "consumer": consumer}))
        .await
}
