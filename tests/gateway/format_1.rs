//! Databases written in storage format 1 open with the current binary. See
//! `tests/fixtures/format-1`.

use crate::harness::*;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use std::{collections::BTreeMap, path::Path, time::Duration};

const FIXTURE_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

/// The responses and deliveries recorded from the released binary.
#[derive(Deserialize)]
struct Recording {
    keys: BTreeMap<String, String>,
    custody: Value,
    /// The response to a GET of each path.
    reads: BTreeMap<String, Value>,
    endpoints: BTreeMap<String, RecordedEndpoint>,
    duplicates: Vec<StoredRequest>,
}

#[derive(Deserialize)]
struct RecordedEndpoint {
    id: String,
    secret: String,
    deliveries: Vec<RecordedDelivery>,
}

#[derive(Deserialize)]
struct RecordedDelivery {
    headers: BTreeMap<String, String>,
    body: String,
}

/// A publish or a provider's webhook, and the id of the message that it created.
#[derive(Deserialize)]
struct StoredRequest {
    path: String,
    headers: BTreeMap<String, String>,
    body: String,
    id: String,
}

async fn open_fixture() -> (Gateway, Recording) {
    let (mut gateway, recording) = install_fixture().await;
    gateway.start_process().await;
    (gateway, recording)
}

/// The gateway is not started.
async fn install_fixture() -> (Gateway, Recording) {
    let directory = Path::new(FIXTURE_DIRECTORY);
    let env = [
        ("POSTERN_ADMIN_KEY", ""),
        ("POSTERN_PUBLIC_URL", "https://hooks.example.com"),
    ];
    let mut gateway = Gateway::new(Database::create_empty().await, &env);
    let recording_file = match &gateway.database {
        Database::Sqlite => {
            std::fs::copy(
                directory.join("sqlite.db"),
                gateway.get_data_directory().join("postern.db"),
            )
            .unwrap();
            "sqlite.json"
        }
        Database::Postgres(url) => {
            let dump = std::fs::read_to_string(directory.join("postgres.sql")).unwrap();
            let mut connection = PgConnection::connect(url).await.unwrap();
            sqlx::raw_sql(AssertSqlSafe(dump))
                .execute(&mut connection)
                .await
                .unwrap();
            "postgres.json"
        }
    };
    let recording: Recording =
        serde_json::from_slice(&std::fs::read(directory.join(recording_file)).unwrap()).unwrap();
    gateway.api.key = recording.keys["admin"].clone();
    (gateway, recording)
}

/// Later versions may add members to an object, and may change nothing else.
#[track_caller]
fn assert_contains(actual: &Value, expected: &Value, location: &str) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (name, value) in expected {
                let member = actual
                    .get(name)
                    .unwrap_or_else(|| panic!("{location}.{name} is missing"));
                assert_contains(member, value, &format!("{location}.{name}"));
            }
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert_contains(actual, expected, &format!("{location}[{index}]"));
            }
        }
        _ => assert_eq!(actual, expected, "{location}"),
    }
}

async fn assert_reads_match(gateway: &Gateway, recording: &Recording) {
    for (path, expected) in &recording.reads {
        assert_contains(
            &gateway.send_get(path).await.expect_success(),
            expected,
            path,
        );
    }
}

#[tokio::test]
async fn everything_stored_reads_back() {
    let (gateway, recording) = open_fixture().await;
    assert_reads_match(&gateway, &recording).await;

    let with_key = |name: &str| ApiClient {
        key: recording.keys[name].clone(),
        ..gateway.api.clone()
    };
    assert_eq!(
        collect_field(
            &with_key("consumer").list_all("/webhooks").await,
            "description"
        ),
        json!(["fat"])
    );
    assert_eq!(
        with_key("publisher").send_get("/me").await.expect_success()["scopes"],
        json!(["publish"])
    );
    with_key("revoked")
        .send_get("/me")
        .await
        .expect_problem(401, "UNAUTHORIZED");

    let custody_file = gateway.get_data_directory().join("custody.json");
    std::fs::write(&custody_file, recording.custody.to_string()).unwrap();
    let output = gateway
        .build_command(&["custody", "verify", custody_file.to_str().unwrap()])
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
async fn the_overview_counts_the_stored_events_and_attempts() {
    let (gateway, recording) = open_fixture().await;
    let consumer = ApiClient::new(gateway.url.clone(), &recording.keys["consumer"]);
    for api in [&gateway.api, &consumer] {
        crate::statistics::assert_overview_matches_lists(api).await;
    }
}

#[tokio::test]
async fn the_backlog_is_delivered_with_its_ids_bytes_and_secrets() {
    let (gateway, recording) = open_fixture().await;
    assert_backlog_is_delivered(&gateway, &recording).await;
}

async fn assert_backlog_is_delivered(gateway: &Gateway, recording: &Recording) {
    let mut receivers = Vec::new();
    for endpoint in recording.endpoints.values() {
        let mut receiver = Receiver::start_server().await;
        receiver.id = endpoint.id.clone();
        gateway
            .update_endpoint(&receiver, json!({"url": receiver.url, "paused": false}))
            .await;
        receivers.push(receiver);
    }
    assert_eq!(
        gateway
            .send_post("/chains/1/heads", json!({"blockNumber": 16}))
            .await
            .expect_success()["eventsReleased"],
        2
    );
    let recoveries = format!(
        "/webhooks/{}/recoveries",
        recording.endpoints["dead-letters"].id
    );
    assert_eq!(
        gateway
            .send_post(&recoveries, json!({"since": "2020-01-01T00:00:00Z"}))
            .await
            .expect_success()["eventsResent"],
        2
    );

    for ((name, endpoint), receiver) in recording.endpoints.iter().zip(&receivers) {
        gateway.wait_until_drained(receiver).await;
        let requests = receiver.received_requests();
        assert_eq!(requests.len(), endpoint.deliveries.len(), "{name}");
        for (request, expected) in requests.iter().zip(&endpoint.deliveries) {
            assert_eq!(request.get_text(), expected.body, "{name}");
            for (header, value) in &expected.headers {
                assert_eq!(request.get_header(header), value, "{name}: {header}");
            }
            standardwebhooks::Webhook::new(&endpoint.secret)
                .unwrap()
                .verify(&request.body, &request.headers)
                .unwrap();
        }
    }
}

#[tokio::test]
async fn stored_messages_still_deduplicate_and_correlate() {
    let (gateway, recording) = open_fixture().await;
    assert_messages_deduplicate_and_correlate(&gateway, &recording).await;
}

async fn assert_messages_deduplicate_and_correlate(gateway: &Gateway, recording: &Recording) {
    for stored in &recording.duplicates {
        let mut request = gateway
            .http
            .post(format!("{}{}", gateway.url, stored.path))
            .body(stored.body.clone());
        request = request.bearer_auth(&recording.keys["publisher"]);
        for (name, value) in &stored.headers {
            request = request.header(name, value);
        }
        let response = ApiResponse::from_request(request)
            .await
            .unwrap()
            .expect_success();
        assert_eq!(
            (
                expect_string(&response["status"]),
                expect_string(&response["id"])
            ),
            ("duplicate".into(), stored.id.clone())
        );
    }

    let changed = json!({"type": "job.refused", "sourceId": "job-1", "payload": "changed"});
    gateway
        .send_post("/messages", changed)
        .await
        .expect_problem(409, "SOURCE_ID_CONFLICT");
    let log = json!({
        "chainId": 1,
        "blockNumber": 10,
        "blockHash": "0xaa",
        "transactionHash": "0x7c",
        "logIndex": 1,
    });
    gateway
        .send_post("/messages", json!({"type": "log.seen", "payload": log}))
        .await
        .expect_problem(409, "BLOCK_REMOVED");

    let retraction = gateway
        .publish_message("order.voided", json!({"id": 4}))
        .await;
    let superseded = expect_string(&gateway.get_event(&retraction).await["supersedes"]);
    assert_eq!(
        gateway.get_event(&superseded).await["sourceId"],
        "order.placed:v1:order-4"
    );
}

/// From a payload, a body, a snippet and a message's details.
const STORED_TEXTS: [&str; 4] = [
    "pusher@example.com",
    "payload=%7B%22ref",
    "receiver error",
    "call-1",
];

async fn wait_until_encrypted(gateway: &Gateway) {
    for text in STORED_TEXTS {
        wait_until(&format!("`{text}` to be encrypted"), async || {
            (!gateway.has_clear_text(text).await).then_some(())
        })
        .await;
    }
}

/// Gives a deleted tenant enough correlated messages for each phase of the migration to take time.
async fn add_filler_messages(gateway: &Gateway) {
    let (id, bytes) = match gateway.database {
        Database::Sqlite => (
            "unhex(printf('%032x', n))",
            "CAST(printf('%032x', n) AS BLOB)",
        ),
        Database::Postgres(_) => (
            "lpad(n::text, 32, '0')::uuid",
            "lpad(n::text, 32, '0')::bytea",
        ),
    };
    for statement in [
        "INSERT INTO tenants VALUES (99, NULL, 0, '', 0, '', '')".into(),
        "INSERT INTO sequences VALUES (99, 99, 0)".into(),
        format!(
            "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 10000) \
             INSERT INTO messages (id, tenant_id, version, lifecycle, type, correlation, details, payload) \
             SELECT {id}, 99, 1, 0, 't', {bytes}, '{{}}', {bytes} FROM numbers"
        ),
    ] {
        gateway
            .database
            .run_query(&gateway.get_data_directory(), &statement)
            .await;
    }
}

#[tokio::test]
async fn the_migration_survives_kills_at_random_points_and_encrypts_everything() {
    let (mut gateway, recording) = install_fixture().await;
    for text in STORED_TEXTS {
        assert!(gateway.has_clear_text(text).await, "{text}");
    }
    add_filler_messages(&gateway).await;
    gateway
        .env
        .insert("POSTERN_LEASE_SECONDS".into(), "1".into());
    let mut rng = StdRng::seed_from_u64(14);
    let mut run_duration = Duration::from_millis(20);
    while run_duration < Duration::from_secs(3) {
        let run_process = async {
            gateway.start_process().await;
            std::future::pending::<()>().await;
        };
        _ = tokio::time::timeout(run_duration, run_process).await;
        gateway.kill_process().await;
        run_duration = run_duration.mul_f64(rng.random_range(1.1..1.6));
    }

    gateway
        .env
        .insert("POSTERN_LEASE_SECONDS".into(), "5".into());
    gateway.start_process().await;
    wait_until_encrypted(&gateway).await;
    wait_until("every payload to be encrypted", async || {
        let query = "SELECT type FROM messages WHERE size IS NULL LIMIT 1";
        let rows = gateway
            .database
            .run_query(&gateway.get_data_directory(), query)
            .await;
        rows.is_empty().then_some(())
    })
    .await;
    assert!(
        gateway
            .read_log()
            .contains("migrating the database from format 1")
    );
    assert_reads_match(&gateway, &recording).await;
    assert_backlog_is_delivered(&gateway, &recording).await;
    assert_messages_deduplicate_and_correlate(&gateway, &recording).await;
}

#[tokio::test]
async fn a_wrong_secret_key_leaves_the_database_in_format_1() {
    let (mut gateway, _) = install_fixture().await;
    gateway
        .env
        .insert("POSTERN_SECRET_KEY".into(), format!("{}=", "A".repeat(43)));
    let log = gateway.try_start_process().await.unwrap_err();
    assert!(log.contains("the secret key is not the one"), "{log}");
    let query = "SELECT CAST(max(version) AS TEXT) FROM migrations";
    let versions = gateway
        .database
        .run_query(&gateway.get_data_directory(), query)
        .await;
    assert_eq!(versions, [b"1"]);
}
