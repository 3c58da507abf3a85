//! Random payloads, catalogues and consent changes, against a model that shares no code with the
//! gateway.

use super::{build_fat_settings, get_seeds};
use crate::harness::*;
use http::Method;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// Occurs in every string leaf, so that one search of a log detects any leaked string.
const CANARY: &str = "canary";
/// Each key as JSON source text, and in the normalised form that paths match.
const KEYS: [(&str, &str); 8] = [
    ("name", "name"),
    ("NAME", "name"),
    (r"n\u0061me", "name"),
    ("email", "email"),
    ("workEmail", "workemail"),
    ("user", "user"),
    ("a.b", "a.b"),
    ("id", "id"),
];
const SEGMENTS: [&str; 7] = ["name", "email", "*email", "User", r"a\.b", "*", "**"];
const ENTRIES: [&str; 3] = ["t.one", "t.two", "t.*"];

enum Node {
    Leaf(String),
    Array(Vec<Node>),
    Object(Vec<(usize, Node)>),
}

/// A catalogue entry, and the segments of one of its personal paths.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct PersonalField {
    entry: &'static str,
    path: Vec<&'static str>,
}

fn generate_node(rng: &mut StdRng, depth: u32) -> Node {
    let unique = rng.random::<u64>();
    let kinds = match depth {
        0 => 6..10,
        1..4 => 0..10,
        _ => 0..4,
    };
    match rng.random_range(kinds) {
        0 => Node::Leaf(format!("9{unique}{unique}.10")),
        1 => Node::Leaf(format!(r#""{CANARY}{unique}\u0000😀\"}}""#)),
        2..5 => Node::Leaf(format!(r#""{CANARY}{unique}""#)),
        5 => Node::Array(
            (0..rng.random_range(0..3))
                .map(|_| generate_node(rng, depth + 1))
                .collect(),
        ),
        _ => Node::Object(
            (0..rng.random_range(1..5))
                .map(|_| {
                    (
                        rng.random_range(0..KEYS.len()),
                        generate_node(rng, depth + 1),
                    )
                })
                .collect(),
        ),
    }
}

fn is_path_match(path: &[&str], keys: &[&str]) -> bool {
    let is_segment_match = |segment: &str, key: &str| match segment.strip_prefix('*') {
        Some(end) => key.ends_with(end),
        None => segment.replace('\\', "").eq_ignore_ascii_case(key),
    };
    match (path, keys) {
        ([], []) => true,
        (["**", rest @ ..], _) => {
            (0..=keys.len()).any(|skipped| is_path_match(rest, &keys[skipped..]))
        }
        ([segment, rest @ ..], [key, others @ ..]) => {
            is_segment_match(segment, key) && is_path_match(rest, others)
        }
        _ => false,
    }
}

/// Serialises `node` without the `withheld` fields.
fn serialize_node(node: &Node, parent_keys: &[&str], withheld: &[&PersonalField]) -> String {
    match node {
        Node::Leaf(token) => token.clone(),
        Node::Array(nodes) => {
            format!(
                "[{}]",
                Vec::from_iter(nodes.iter().map(|node| serialize_node(
                    node,
                    parent_keys,
                    withheld
                )))
                .join(",")
            )
        }
        Node::Object(members) => {
            let members = members.iter().filter_map(|(key, node)| {
                let raw_key = KEYS[*key].0;
                let parent_keys = [parent_keys, &[KEYS[*key].1]].concat();
                let is_kept = !withheld
                    .iter()
                    .any(|field| is_path_match(&field.path, &parent_keys));
                is_kept.then(|| {
                    format!(
                        r#""{raw_key}":{}"#,
                        serialize_node(node, &parent_keys, withheld)
                    )
                })
            });
            format!("{{{}}}", Vec::from_iter(members).join(","))
        }
    }
}

fn generate_personal_field(rng: &mut StdRng) -> PersonalField {
    let mut path =
        Vec::from_iter((0..rng.random_range(0..3)).map(|_| *SEGMENTS.choose(rng).unwrap()));
    path.dedup();
    path.push(SEGMENTS[rng.random_range(0..5)]);
    PersonalField {
        entry: ENTRIES.choose(rng).unwrap(),
        path,
    }
}

struct PublishedMessage {
    id: String,
    event_type: &'static str,
    payload: Node,
    /// The fields that were personal at any time since the publish.
    personal_fields: BTreeSet<PersonalField>,
    /// The fields that were acknowledged continuously since the publish.
    consented_fields: BTreeSet<PersonalField>,
}

impl PublishedMessage {
    #[track_caller]
    fn assert_envelope(&self, envelope: &str) {
        let is_applicable =
            |field: &&PersonalField| [self.event_type, "t.*"].contains(&field.entry);
        let withheld = Vec::from_iter(
            self.personal_fields
                .difference(&self.consented_fields)
                .filter(is_applicable),
        );
        let (head, payload) = envelope.split_once(r#","payload":"#).unwrap();
        assert!(!head.contains(CANARY));
        assert_eq!(
            payload.replace(' ', ""),
            serialize_node(&self.payload, &[], &withheld) + "}",
            "{withheld:?}"
        );
    }
}

/// One tenant, and the model of its catalogue, its consent and its messages.
struct Scenario {
    rng: StdRng,
    api: ApiClient,
    consumer: ApiClient,
    receiver: Receiver,
    published: Vec<PublishedMessage>,
    catalogue_fields: BTreeSet<PersonalField>,
    acknowledged_fields: BTreeSet<PersonalField>,
    expected_request_count: usize,
}

impl Scenario {
    async fn create_in_new_tenant(gateway: &Gateway, seed: u64) -> Self {
        let api = gateway.create_tenant(&format!("seed-{seed}")).await;
        let receiver = api.create_receiver(json!({"consumer": "c"})).await;
        let consumer = api
            .create_key(json!({"scopes": ["manage", "consent"], "consumer": "c"}))
            .await;
        Self {
            rng: StdRng::seed_from_u64(seed),
            api,
            consumer,
            receiver,
            published: Vec::new(),
            catalogue_fields: BTreeSet::new(),
            acknowledged_fields: BTreeSet::new(),
            expected_request_count: 0,
        }
    }

    async fn patch_endpoint(&self, patch: Value) {
        self.consumer.update_endpoint(&self.receiver, patch).await;
    }

    async fn change_catalogue(&mut self) {
        self.catalogue_fields.retain(|_| self.rng.random_bool(0.7));
        for _ in 0..2 {
            self.catalogue_fields
                .insert(generate_personal_field(&mut self.rng));
        }
        let events = ENTRIES.map(|entry| {
            let fields = self
                .catalogue_fields
                .iter()
                .filter(|field| field.entry == entry);
            let paths = Vec::from_iter(fields.map(|field| field.path.join(".")));
            json!({"type": entry, "personalData": paths})
        });
        self.api.put_catalogue(json!({"events": events})).await;
    }

    async fn grant_consent(&mut self) {
        let fields = self
            .consumer
            .send_get(&self.receiver.get_endpoint_path("/consent"))
            .await
            .expect_success()["fields"]
            .take();
        self.patch_endpoint(build_fat_settings(fields)).await;
        self.acknowledged_fields = self.catalogue_fields.clone();
    }

    async fn withdraw_consent(&mut self) {
        self.patch_endpoint(json!({"defaultPayloadShape": "thin"}))
            .await;
        self.acknowledged_fields.clear();
    }

    async fn publish_random_message(&mut self) {
        let event_type = ENTRIES[self.rng.random_range(0..2)];
        let payload = generate_node(&mut self.rng, 0);
        let index = self.published.len();
        let payload_text = serialize_node(&payload, &[], &[]);
        let body = format!(
            r#"{{"type":"{event_type}","sourceId":"{index}","consumers":["c"],"payload":{payload_text}}}"#
        );
        let response = self
            .api
            .send_request(Method::POST, "/messages", body)
            .await
            .expect_success();
        self.published.push(PublishedMessage {
            id: expect_string(&response["events"][0]["evtId"]),
            event_type,
            payload,
            personal_fields: self.catalogue_fields.clone(),
            consented_fields: self.acknowledged_fields.clone(),
        });
        self.expected_request_count += 1;
    }

    /// Step 0 always publishes, so that every round has a message.
    async fn run_step(&mut self, step: usize) {
        let action = if step == 0 {
            3
        } else {
            self.rng.random_range(0..9)
        };
        match action {
            0 => self.change_catalogue().await,
            1 => self.grant_consent().await,
            2 if self.rng.random() => self.withdraw_consent().await,
            _ => self.publish_random_message().await,
        }
        for message in &mut self.published {
            message
                .personal_fields
                .extend(self.catalogue_fields.clone());
            message
                .consented_fields
                .retain(|field| self.acknowledged_fields.contains(field));
        }
    }

    async fn replay_random_event(&mut self) {
        let id = &self.published.choose(&mut self.rng).unwrap().id;
        self.consumer
            .send_post(
                &self.receiver.get_endpoint_path("/replays"),
                json!({"evtId": id}),
            )
            .await
            .expect_success();
        self.expected_request_count += 1;
    }

    /// Resends the event of one of the first `request_count` requests.
    async fn resend_random_event(&mut self, request_count: usize) {
        let id = self.receiver.get_event_ids()[self.rng.random_range(0..request_count)].clone();
        let response = self
            .consumer
            .send_post(&format!("/webhooks/events/{id}/retries"), json!({}))
            .await
            .expect_success();
        assert_eq!(response["scheduled"], true);
        self.expected_request_count += 1;
    }

    /// The last segment of `source_id` is the message's index in `published`.
    fn find_message(&self, envelope: &Value) -> &PublishedMessage {
        let source_id = expect_string(&envelope["source_id"]);
        let index: usize = source_id.rsplit(':').next().unwrap().parse().unwrap();
        &self.published[index]
    }

    /// Makes changes while the endpoint is paused, then checks the stored bodies and the
    /// deliveries.
    async fn run_round(&mut self) {
        self.patch_endpoint(json!({"paused": true})).await;
        let checked_count = self.expected_request_count;
        for step in 0..10 {
            self.run_step(step).await;
        }
        self.replay_random_event().await;
        if checked_count > 0 {
            self.resend_random_event(checked_count).await;
        }

        let events = self
            .consumer
            .list_all(&self.receiver.get_endpoint_path("/events"))
            .await;
        for event in events.as_array().unwrap() {
            let body = expect_string(&event["body"]);
            self.find_message(&serde_json::from_str(&body).unwrap())
                .assert_envelope(&body);
        }
        self.patch_endpoint(json!({"paused": false})).await;
        let requests = self
            .receiver
            .wait_for_requests(self.expected_request_count)
            .await;
        for request in &requests[checked_count..] {
            self.find_message(&request.parse_json())
                .assert_envelope(request.get_text());
            assert!(!format!("{:?}", request.headers).contains(CANARY));
        }
        wait_until("every attempt to be recorded", async || {
            let attempts = self
                .consumer
                .list_all(&self.receiver.get_endpoint_path("/deliveries"))
                .await;
            (attempts.as_array().unwrap().len() == self.expected_request_count).then_some(())
        })
        .await;
    }
}

async fn run_scenario(gateway: &Gateway, seed: u64) {
    eprintln!("POSTERN_TEST_SEED={seed}");
    let mut scenario = Scenario::create_in_new_tenant(gateway, seed).await;
    for _ in 0..6 {
        scenario.run_round().await;
    }

    let Scenario {
        consumer,
        receiver,
        published,
        ..
    } = &scenario;
    for path in [
        &receiver.get_endpoint_path(""),
        &receiver.get_endpoint_path("/deliveries"),
        "/catalogue/manifest",
    ] {
        assert!(
            !consumer
                .send_get(path)
                .await
                .expect_success()
                .to_string()
                .contains(CANARY),
            "{path}"
        );
    }
    let message_id = expect_string(&consumer.get_event(&published[0].id).await["messageId"]);
    assert_eq!(
        consumer
            .send_get(&format!("/messages/{message_id}"))
            .await
            .status,
        403
    );
}

#[tokio::test]
async fn no_withheld_value_is_exposed_and_other_values_are_unaltered() {
    let gateway = Gateway::start_with_env(&[("POSTERN_LOG", "debug")]).await;
    for seed in get_seeds(4) {
        run_scenario(&gateway, seed).await;
    }
    let metrics = ApiResponse::from_request(
        gateway
            .http
            .get(format!("{}/metrics", gateway.url))
            .bearer_auth(ADMIN_KEY),
    )
    .await
    .unwrap();
    assert_eq!(metrics.status, 200);
    assert!(!metrics.text.contains(CANARY) && !gateway.read_log().contains(CANARY));
}
