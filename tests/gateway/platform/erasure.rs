//! Deleted data is removed from SQLite's files.

use super::*;
use aho_corasick::AhoCorasick;
use serde_json::Value;
use sqlx::SqliteConnection;

const ERASED: &str = "erased-value";
/// A ciphertext is searched for in fragments, since pages split it.
const FRAGMENT_BYTES: usize = 16;

async fn start_on_sqlite() -> Gateway {
    Gateway::start_on_database(
        Database::Sqlite,
        &[("POSTERN_CLEANUP_INTERVAL_SECONDS", "0.05")],
    )
    .await
}

/// Some stored values, as the files have them.
struct Ciphertexts(AhoCorasick);

impl Ciphertexts {
    async fn from_query(gateway: &Gateway, query: &str) -> Self {
        let values = gateway
            .database
            .run_query(&gateway.get_data_directory(), query)
            .await;
        let fragments = values
            .iter()
            .flat_map(|value| value.chunks_exact(FRAGMENT_BYTES));
        let ciphertexts = Self(AhoCorasick::new(fragments).unwrap());
        assert!(ciphertexts.is_in_files(gateway));
        ciphertexts
    }

    async fn from_payloads(gateway: &Gateway) -> Self {
        Self::from_query(gateway, "SELECT payload FROM messages").await
    }

    fn is_in_files(&self, gateway: &Gateway) -> bool {
        self.0.is_match(&gateway.read_sqlite_files())
    }

    async fn wait_until_erased(&self, gateway: &Gateway) {
        wait_until("the values to be removed from the files", async || {
            (!self.is_in_files(gateway)).then_some(())
        })
        .await;
    }
}

/// Compression only halves it.
fn generate_hex_text(byte_count: usize) -> String {
    hex::encode(Vec::from_iter(
        rand::random_iter::<u8>().take(byte_count / 2),
    ))
}

async fn connect_to_file(gateway: &Gateway) -> SqliteConnection {
    SqliteConnection::connect(&format!(
        "sqlite:{}",
        gateway.get_data_directory().join("postern.db").display()
    ))
    .await
    .unwrap()
}

/// Publishes a payload of several pages, and returns the path that erases it.
async fn publish_large_payload(api: &ApiClient) -> String {
    let message = json!({"type": "t", "payload": generate_hex_text(24_000)});
    format!(
        "/messages/{}/payload",
        expect_string(&api.send_post("/messages", message).await.expect_success()["id"])
    )
}

#[tokio::test]
async fn an_erased_payload_is_removed_from_the_files_while_the_server_runs() {
    let gateway = start_on_sqlite().await;
    let path = publish_large_payload(&gateway).await;
    let ciphertexts = Ciphertexts::from_payloads(&gateway).await;
    gateway.send_delete(&path).await.expect_success();
    ciphertexts.wait_until_erased(&gateway).await;
}

#[tokio::test]
async fn an_erased_payload_is_gone_after_a_clean_stop() {
    let mut gateway = start_on_sqlite().await;
    // With another connection open, SQLite does not remove the WAL when the gateway closes its own.
    let mut connection = connect_to_file(&gateway).await;
    connection
        .execute("SELECT count(*) FROM messages")
        .await
        .unwrap();
    let path = publish_large_payload(&gateway).await;
    let ciphertexts = Ciphertexts::from_payloads(&gateway).await;
    gateway.send_delete(&path).await.expect_success();
    gateway.stop_process().await;
    assert!(!ciphertexts.is_in_files(&gateway));
}

#[tokio::test]
async fn an_erasure_completes_after_a_crash() {
    let mut gateway = start_on_sqlite().await;
    let path = publish_large_payload(&gateway).await;
    let ciphertexts = Ciphertexts::from_payloads(&gateway).await;
    gateway.send_delete(&path).await.expect_success();
    gateway.kill_and_restart().await;
    ciphertexts.wait_until_erased(&gateway).await;
}

#[tokio::test]
async fn a_deleted_tenant_is_removed_from_the_files() {
    let gateway = start_on_sqlite().await;
    publish_large_payload(&gateway.create_tenant("leaving").await).await;
    let ciphertexts = Ciphertexts::from_payloads(&gateway).await;
    gateway
        .send_delete("/tenants/leaving")
        .await
        .expect_success();
    ciphertexts.wait_until_erased(&gateway).await;
}

#[tokio::test]
async fn an_expired_snippet_is_removed_from_the_files() {
    let gateway = start_on_sqlite().await;
    // Longer than the checkpoint interval, so that the expiry itself must trigger a checkpoint.
    gateway
        .send_patch("/tenants/default", json!({"snippetRetentionSeconds": 11}))
        .await
        .expect_success();
    let receiver = gateway.create_receiver(json!({})).await;
    receiver.set_handler(|_| async { (http::StatusCode::BAD_REQUEST, ERASED.repeat(100)) });
    gateway.publish_message("t", json!(1)).await;
    gateway.wait_until_drained(&receiver).await;
    let ciphertexts = Ciphertexts::from_query(&gateway, "SELECT snippet FROM attempts").await;
    ciphertexts.wait_until_erased(&gateway).await;
}

/// Deleting some rows of a page makes SQLite rebalance pages, which leaves copies that
/// `secure_delete` does not overwrite.
#[tokio::test]
async fn small_payloads_are_removed_from_the_files_and_adjacent_rows_are_intact() {
    let gateway = start_on_sqlite().await;
    let receiver = gateway
        .create_receiver(json!({"paused": true, "subscriptions": ["kept"]}))
        .await;
    let build_message = |index: usize| {
        let event_type = if index.is_multiple_of(3) {
            "kept"
        } else {
            "expiring"
        };
        json!({"type": event_type, "payload": generate_hex_text(12 * (1 + index * index % 97))})
    };
    let messages: Vec<Value> = (0..4000).map(build_message).collect();
    let mut message_ids = Vec::new();
    for batch in messages.chunks(500) {
        let response = gateway
            .send_post("/messages/batch", json!({"messages": batch}))
            .await
            .expect_success();
        message_ids.extend(
            response["data"]
                .as_array()
                .unwrap()
                .iter()
                .map(|result| expect_string(&result["id"])),
        );
    }
    let query = "SELECT payload FROM messages WHERE type = 'expiring'";
    let ciphertexts = Ciphertexts::from_query(&gateway, query).await;
    for id in message_ids.iter().skip(1).step_by(60) {
        gateway
            .send_delete(&format!("/messages/{id}/payload"))
            .await
            .expect_success();
    }
    gateway
        .send_patch("/tenants/default", json!({"retentionSeconds": 0.001}))
        .await
        .expect_success();
    ciphertexts.wait_until_erased(&gateway).await;

    let mut connection = connect_to_file(&gateway).await;
    assert_eq!(
        connection
            .fetch_one("PRAGMA integrity_check")
            .await
            .unwrap()
            .get::<String, _>(0),
        "ok"
    );
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    let delivered: Vec<Value> = receiver
        .wait_for_requests(messages.len().div_ceil(3))
        .await
        .iter()
        .map(|request| request.parse_json()["payload"].take())
        .collect();
    let expected: Vec<Value> = messages
        .iter()
        .step_by(3)
        .map(|message| message["payload"].clone())
        .collect();
    assert!(
        delivered == expected,
        "a payload that was not erased has changed"
    );
}

#[tokio::test]
async fn publishing_and_delivering_do_not_truncate_the_wal() {
    let mut gateway = start_on_sqlite().await;
    let wal_path = gateway.get_data_directory().join("postern.db-wal");
    let get_wal_size = || wal_path.metadata().unwrap().len();
    let receiver = gateway.create_receiver(json!({})).await;
    let mut connection = connect_to_file(&gateway).await;
    connection
        .execute("SELECT count(*) FROM messages")
        .await
        .unwrap();
    wait_until("the first checkpoint", async || {
        (get_wal_size() == 0).then_some(())
    })
    .await;
    gateway.publish_message("t", json!(1)).await;
    gateway.wait_until_drained(&receiver).await;
    // A stop runs the checkpoint if it is due, and `conn` keeps SQLite from removing the WAL.
    gateway.stop_process().await;
    assert!(get_wal_size() > 0);
}

#[tokio::test]
async fn the_file_shrinks_after_retention() {
    let mut gateway = start_on_sqlite().await;
    for _ in 0..20 {
        let message = json!({"type": "t", "payload": generate_hex_text(1_000_000)});
        gateway
            .send_post("/messages", message)
            .await
            .expect_success();
    }
    // A stop moves the WAL into the file.
    gateway.restart_process().await;
    let path = gateway.get_data_directory().join("postern.db");
    let get_file_size = || path.metadata().unwrap().len();
    assert!(get_file_size() > 10_000_000);
    gateway
        .send_patch("/tenants/default", json!({"retentionSeconds": 0.001}))
        .await
        .expect_success();
    wait_until("the file to shrink", async || {
        (get_file_size() < 1_000_000).then_some(())
    })
    .await;
}
