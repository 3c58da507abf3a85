//! Compares filtered lists with the result of filtering the whole list, in every state of the
//! index.

use super::{FREQUENT_SWEEPS, count_rows, publish_all, wait_for_segments, wait_until_empty};
use crate::harness::*;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use std::collections::HashMap;

const TYPES: [&str; 6] = [
    "order.paid",
    "order.sent",
    "Order.paid",
    "user_new",
    "a\\b",
    "b.paid",
];
const PATTERNS: [&str; 9] = [
    "order.paid",
    "order.*",
    "*.paid",
    "oldest",
    "old*",
    "user.new",
    "a\\b",
    "%",
    "*",
];
const CONSUMERS: [&str; 5] = ["acme", "globex", "initech", "*", "unknown"];
const STATUSES: [&str; 5] = ["unrouted", "pending", "delivered", "partial", "failed"];
const STATES: [&str; 5] = [
    "pending",
    "retry_scheduled",
    "delivered",
    "dead_letter",
    "stopped",
];
const RESULTS: [&str; 3] = ["success", "http_failure", "timeout"];

/// The query parameters of one list, each with the values to try.
type Filters<'a> = [(&'a str, &'a [&'a str])];

struct Fixture {
    gateway: Gateway,
    random: StdRng,
    /// A healthy endpoint, one that fails some events, and a paused one.
    receivers: [Receiver; 3],
}

fn matches_filter(row: &Value, name: &str, value: &str) -> bool {
    match name {
        "type" => postern_json::glob(value, row["type"].as_str().unwrap()),
        "consumer" => (row["consumers"].as_array()).is_some_and(|all| all.contains(&value.into())),
        _ => row[name] == value,
    }
}

impl Fixture {
    async fn start_gateway() -> Self {
        let gateway =
            Gateway::start_with_env(&[("POSTERN_CLEANUP_INTERVAL_SECONDS", "3600")]).await;
        let failing_settings = json!({
            "consumer": "acme", "ordering": "none", "breaker": {"threshold": 1000},

        });
        let receivers = [
            gateway
                .create_receiver(json!({"consumer": "*", "subscriptions": ["order.*"]}))
                .await,
            gateway.create_receiver(failing_settings).await,
            gateway
                .create_receiver(json!({"consumer": "globex", "paused": true}))
                .await,
        ];
        receivers[1].set_status_handler(|request| {
            if request.get_text().contains("terminal") {
                400
            } else {
                200
            }
        });
        let random = StdRng::seed_from_u64(1);
        Self {
            gateway,
            random,
            receivers,
        }
    }

    async fn publish_random(&mut self, message_count: usize, types: &[&str]) {
        let random = &mut self.random;
        let messages = (0..message_count).map(|_| {
            let consumer_count = random.random_range(1..3);
            let consumers = Vec::from_iter(CONSUMERS[..4].sample(random, consumer_count));
            json!({
                "type": types.choose(random),
                "consumers": random.random_bool(0.5).then_some(consumers),
                "payload": if random.random_bool(0.2) { "terminal" } else { "ok" },
            })
        });
        publish_all(&self.gateway, messages.collect()).await;
        self.wait_until_drained(2).await;
    }

    /// Waits for the first `endpoint_count` endpoints.
    async fn wait_until_drained(&self, endpoint_count: usize) {
        wait_until("the jobs to end", async || {
            (count_rows(&self.gateway, "jobs").await == 0).then_some(())
        })
        .await;
        for receiver in &self.receivers[..endpoint_count] {
            let path = receiver.get_endpoint_path("/events?state=pending&limit=1&bodies=false");
            wait_until("the queue to drain", async || {
                let page = self.gateway.send_get(&path).await.expect_success();
                (page["data"] == json!([])).then_some(())
            })
            .await;
        }
    }

    /// Changes events of messages that are indexed: their states, their positions and their number.
    async fn change_old_events(&self) {
        let [healthy, failing, paused] = &self.receivers;
        let backlog = self
            .list_rows(&paused.get_endpoint_path("/events?bodies=false"))
            .await;
        for event in backlog.iter().step_by(20) {
            let path = format!("/webhooks/events/{}/stop", expect_string(&event["id"]));
            self.gateway
                .send_post(&path, json!({}))
                .await
                .expect_success();
        }
        self.gateway
            .update_endpoint(paused, json!({"paused": false}))
            .await;
        failing.set_statuses([400, 400, 400, 200]);
        let messages = self.list_rows("/messages").await;
        let range = json!({"since": "2020-01-01T00:00:00Z", "until": messages[1400]["createdAt"]});
        for path in [
            failing.get_endpoint_path("/recoveries"),
            healthy.get_endpoint_path("/replays"),
        ] {
            self.gateway
                .send_post(&path, range.clone())
                .await
                .expect_success();
        }
        self.wait_until_drained(3).await;
    }

    /// The newest first.
    async fn list_rows(&self, path: &str) -> Vec<Value> {
        let rows = self.gateway.list_all(path).await;
        rows.as_array().unwrap().iter().rev().cloned().collect()
    }

    /// Follows up to four cursors, and asserts that every page but the last is full.
    async fn check_pages(&self, path: &str, limit: usize, expected_ids: &[Value]) {
        let mut cursor = String::new();
        for start in (0..4).map(|page_index| page_index * limit) {
            let url = format!("{path}&limit={limit}{cursor}");
            let page = self.gateway.send_get(&url).await.expect_success();
            let end = expected_ids.len().min(start + limit);
            assert_eq!(
                collect_field(&page["data"], "id"),
                json!(expected_ids[start..end]),
                "{url}"
            );
            assert_eq!(
                page["nextCursor"].is_null(),
                end == expected_ids.len(),
                "{url}"
            );
            let Some(next_cursor) = page["nextCursor"].as_str() else {
                return;
            };
            cursor = format!("&cursor={next_cursor}");
        }
    }

    /// Tries each value alone, and then random combinations. `rows` is the whole list.
    async fn check_list(&mut self, path: &str, rows: &[Value], filters: &Filters<'_>) {
        let mut queries = Vec::new();
        for (name, values) in filters {
            queries.extend(values.iter().map(|value| vec![(*name, *value)]));
        }
        for _ in 0..queries.len() {
            let chosen = Vec::from_iter(filters.sample(&mut self.random, 2));
            let pairs = (chosen.iter())
                .map(|(name, values)| (*name, *values.choose(&mut self.random).unwrap()));
            queries.push(pairs.collect());
        }
        for query in queries {
            let is_match = |row: &&Value| {
                query
                    .iter()
                    .all(|(name, value)| matches_filter(row, name, value))
            };
            let expected_ids =
                Vec::from_iter(rows.iter().filter(is_match).map(|row| row["id"].clone()));
            let path = format!("{path}&{}", serde_urlencoded::to_string(&query).unwrap());
            let limit = (expected_ids.len() / self.random.random_range(1..4)).clamp(1, 250);
            self.check_pages(&path, limit, &expected_ids).await;
        }
    }

    /// `times` is the query's `since` and `until`.
    async fn check_all_lists(&mut self, times: &str) {
        let path = format!("/messages?{times}");
        let messages = self.list_rows(&path).await;
        let filters: &Filters = &[
            ("type", &PATTERNS),
            ("consumer", &CONSUMERS),
            ("status", &STATUSES),
        ];
        self.check_list(&path, &messages, filters).await;
        for index in 0..self.receivers.len() {
            let endpoint_path = self.receivers[index].get_endpoint_path("");
            let all_events = self
                .list_rows(&format!("{endpoint_path}/events?bodies=false"))
                .await;
            let states: HashMap<_, _> = (all_events.iter())
                .map(|event| (expect_string(&event["id"]), &event["state"]))
                .collect();
            let path = format!("{endpoint_path}/events?bodies=false&{times}");
            let events = self.list_rows(&path).await;
            let filters: &Filters = &[
                ("type", &["order.paid", "oldest", "a\\b"]),
                ("state", &STATES),
            ];
            self.check_list(&path, &events, filters).await;

            let path = format!("{endpoint_path}/deliveries?{times}");
            let mut attempts = self.list_rows(&path).await;
            for attempt in &mut attempts {
                attempt["state"] = states[&expect_string(&attempt["evtId"])].clone();
            }
            let filters: &Filters = &[("result", &RESULTS), ("state", &STATES)];
            self.check_list(&path, &attempts, filters).await;
        }
    }
}

#[tokio::test]
async fn every_filter_agrees_with_the_whole_list_before_and_after_indexing() {
    const ALL_TIMES: &str = "since=2020-01-01T00:00:00Z";
    let mut fixture = Fixture::start_gateway().await;
    fixture.publish_random(30, &["oldest"]).await;
    fixture.publish_random(200, &TYPES).await;
    assert_eq!(count_rows(&fixture.gateway, "search_segments").await, 0);
    fixture.check_all_lists(ALL_TIMES).await;

    for _ in 0..4 {
        fixture.publish_random(650, &TYPES).await;
    }
    wait_for_segments(&fixture.gateway, 3).await;
    fixture.check_all_lists(ALL_TIMES).await;

    fixture.change_old_events().await;
    fixture.check_all_lists(ALL_TIMES).await;

    let (name, value) = FREQUENT_SWEEPS;
    fixture.gateway.env.insert(name.into(), value.into());
    fixture.gateway.restart_process().await;
    wait_until_empty(&fixture.gateway, "search_changes").await;
    fixture.check_all_lists(ALL_TIMES).await;

    let messages = fixture.list_rows("/messages").await;
    let [since, until] = [2000, 700].map(|index| expect_string(&messages[index]["createdAt"]));
    fixture
        .check_all_lists(&format!("since={since}&until={until}"))
        .await;
}
