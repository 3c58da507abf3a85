//! `postern backup`, `migrate-store` and `rotate-secret-key`.

use super::{get_root_path, proxy::Proxy};
use crate::harness::*;
use http::Method;
use serde_json::{Value, json};
use std::os::unix::fs::PermissionsExt;

const NEW_KEY: &str = "HxwdHhscGhkYFxYVFBMSERAPDg0MCwoJCAcGBQQDAgE=";

/// Runs a command with the node's settings, and returns its output or its error.
async fn run_command(node: &Gateway, args: &[&str]) -> Result<String, String> {
    let output = build_postern_command()
        .args(args)
        .envs(&node.env)
        .output()
        .await
        .unwrap();
    let decode_utf8 = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() {
        Ok(decode_utf8(output.stdout))
    } else {
        Err(decode_utf8(output.stderr))
    }
}

#[track_caller]
fn assert_refused(result: Result<String, String>, reason: &str) {
    assert!(
        result.as_ref().is_err_and(|error| error.contains(reason)),
        "{result:?}"
    );
}

/// Stored data: delivery history, a backlog and one secret of each kind.
struct StoredState {
    receiver: Receiver,
    reader: ApiClient,
    delivered: String,
    backlog: Vec<String>,
    snapshot: Value,
}

impl StoredState {
    async fn populate_store(node: &ApiClient) -> Self {
        let receiver = node.create_receiver(json!({})).await;
        let delivered = node
            .publish_message("step", json!({"text": "\u{0}🦀"}))
            .await;
        node.wait_for_event_state(&delivered, "delivered").await;
        node.update_endpoint(&receiver, json!({"paused": true}))
            .await;
        node.send_post(
            "/sources",
            json!({"name": "code", "plugin": "github", "secrets": ["s3cret"]}),
        )
        .await
        .expect_success();
        let mut backlog = Vec::new();
        for size in [0, 10, 1_500_000] {
            backlog.push(node.publish_message("step", json!("x".repeat(size))).await);
        }
        let reader = node.create_key(json!({"scopes": ["read"]})).await;
        let snapshot = Self::read_snapshot(node, &delivered).await;
        Self {
            receiver,
            reader,
            delivered,
            backlog,
            snapshot,
        }
    }

    async fn read_snapshot(node: &ApiClient, delivered: &str) -> Value {
        let request = node
            .build_request(Method::POST, "/keys")
            .header("idempotency-key", "once")
            .body(r#"{"scopes":["read"]}"#);
        json!([
            ApiResponse::from_request(request)
                .await
                .unwrap()
                .expect_success(),
            get_root_path(node, "/.well-known/jwks.json")
                .await
                .expect_success(),
            node.get_event(delivered).await,
            node.list_attempts(delivered).await,
            collect_field(&node.list_all("/sources").await, "name"),
            node.list_all("/audit-events").await,
        ])
    }

    async fn assert_intact_on(&self, node: &ApiClient) {
        assert_eq!(
            Self::read_snapshot(node, &self.delivered).await,
            self.snapshot
        );
        ApiClient {
            url: node.url.clone(),
            ..self.reader.clone()
        }
        .send_get("/webhooks")
        .await
        .expect_success();
        node.update_endpoint(&self.receiver, json!({"paused": false}))
            .await;
        let last = self
            .receiver
            .wait_for_nth_request(1 + self.backlog.len())
            .await;
        standardwebhooks::Webhook::new(&self.receiver.secret)
            .unwrap()
            .verify(&last.body, &last.headers)
            .unwrap();
        assert_eq!(self.receiver.get_event_ids()[1..], self.backlog);
    }
}

#[tokio::test]
async fn a_backup_of_a_running_server_restores_everything() {
    let node = Gateway::start_on_database(Database::Sqlite, &[]).await;
    let state = StoredState::populate_store(&node).await;
    let mut restored = Gateway::new(Database::Sqlite, &[]);
    let file = restored.get_data_directory().join("it's a backup?.db");
    let args = ["backup", file.to_str().unwrap()];
    assert_refused(run_command(&restored, &args).await, "there is no database");
    assert!(
        run_command(&node, &args)
            .await
            .unwrap()
            .contains("needs the secret key")
    );
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_refused(run_command(&node, &args).await, "exists");
    node.publish_message("step", json!("after the backup"))
        .await;

    std::fs::rename(&file, restored.get_data_directory().join("postern.db")).unwrap();
    restored.start_process().await;
    state.assert_intact_on(&restored).await;
    assert_eq!(
        restored
            .wait_until_drained(&state.receiver)
            .await
            .as_array()
            .unwrap()
            .len(),
        4
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn migrating_to_postgres_keeps_history_backlog_and_secrets() {
    let mut node = Gateway::start_on_database(Database::Sqlite, &[]).await;
    let url = Database::create_empty_postgres().await;
    let state = StoredState::populate_store(&node).await;
    let args = ["migrate-store", "--to", &url];
    assert_refused(run_command(&node, &args).await, "another postern is using");
    node.kill_process().await;
    assert_refused(
        run_command(&node, &["migrate-store", "--to", "sqlite:other.db"]).await,
        "postgres://",
    );
    let report = run_command(&node, &args).await.unwrap();
    assert!(
        report.contains(" 4 messages\n") && report.contains(" 4 events\n"),
        "{report}"
    );
    assert_refused(run_command(&node, &args).await, "not empty");

    let postgres_node = Gateway::start_on_database(Database::Postgres(url), &[]).await;
    state.assert_intact_on(&postgres_node).await;
    let id = postgres_node.publish_message("step", json!("new")).await;
    postgres_node.wait_for_event_state(&id, "delivered").await;
    assert_refused(
        run_command(&postgres_node, &["backup", "unused.db"]).await,
        "pg_dump",
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copied_sqlite_file_is_refused_until_the_copy_is_undone() {
    let mut node = Gateway::start_on_database(Database::Sqlite, &[]).await;
    let state = StoredState::populate_store(&node).await;
    node.stop_process().await;
    assert_refused(
        run_command(&node, &["migrate-store", "--undo"]).await,
        "nothing to undo",
    );
    run_command(
        &node,
        &[
            "migrate-store",
            "--to",
            &Database::create_empty_postgres().await,
        ],
    )
    .await
    .unwrap();
    let log = node.try_start_process().await.unwrap_err();
    assert!(
        log.contains("send its backlog again") && log.contains("migrate-store --undo"),
        "{log}"
    );

    run_command(&node, &["migrate-store", "--undo"])
        .await
        .unwrap();
    node.start_process().await;
    state.assert_intact_on(&node).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_failed_copy_leaves_exactly_one_usable_database() {
    let mut node = Gateway::start_on_database(Database::Sqlite, &[]).await;
    let state = StoredState::populate_store(&node).await;
    node.stop_process().await;
    let url = Database::create_empty_postgres().await;
    let target = Database::Postgres(url.clone());

    // Before the commit: the source stays usable.
    target
        .run_query(&node.get_data_directory(), "CREATE TABLE messages (id int)")
        .await;
    assert_refused(
        run_command(&node, &["migrate-store", "--to", &url]).await,
        "already exists",
    );
    node.start_process().await;
    node.stop_process().await;
    target
        .run_query(&node.get_data_directory(), "DROP TABLE messages")
        .await;

    // The commit succeeds and its response is lost: the target is complete, and the source is
    // refused.
    let proxy = Proxy::start_server(&url).await;
    let args = ["migrate-store", "--to", &proxy.url];
    let ((), result) = tokio::join!(proxy.close_after_commits(1), run_command(&node, &args));
    assert_refused(result, "run this command again");
    assert!(
        node.try_start_process()
            .await
            .unwrap_err()
            .contains("migrate-store")
    );
    assert_refused(run_command(&node, &args).await, "not empty");
    let postgres_node = Gateway::start_on_database(target, &[]).await;
    state.assert_intact_on(&postgres_node).await;

    // Had the commit failed, the target would be empty, and the same command would fill it.
    run_command(
        &node,
        &[
            "migrate-store",
            "--to",
            &Database::create_empty_postgres().await,
        ],
    )
    .await
    .unwrap();
}

#[tokio::test]
async fn after_a_rotation_only_the_new_secret_key_is_needed() {
    let mut node = Gateway::start_default().await;
    let state = StoredState::populate_store(&node).await;
    let directory = node.get_data_directory();
    let query = "SELECT payload FROM messages ORDER BY id";
    let ciphertexts = node.database.run_query(&directory, query).await;
    let rotate = ["rotate-secret-key"];
    assert_refused(
        run_command(&node, &rotate).await,
        "POSTERN_OTHER_SECRET_KEY",
    );
    let old_key = node
        .env
        .insert("POSTERN_SECRET_KEY".into(), NEW_KEY.into())
        .unwrap();
    node.env
        .insert("POSTERN_OTHER_SECRET_KEY".into(), NEW_KEY.into());
    assert_refused(run_command(&node, &rotate).await, "neither key");

    node.env
        .insert("POSTERN_OTHER_SECRET_KEY".into(), old_key.clone());
    node.restart_process().await;
    assert!(
        run_command(&node, &rotate)
            .await
            .unwrap()
            .contains("Re-encrypted 10 records")
    );
    assert!(
        run_command(&node, &rotate)
            .await
            .unwrap()
            .contains("Re-encrypted 0 records")
    );
    assert!(node.database.run_query(&directory, query).await == ciphertexts);
    node.env.remove("POSTERN_OTHER_SECRET_KEY");
    node.restart_process().await;
    state.assert_intact_on(&node).await;

    node.stop_process().await;
    node.env.insert("POSTERN_SECRET_KEY".into(), old_key);
    assert!(
        node.try_start_process()
            .await
            .unwrap_err()
            .contains("the secret key is not the one")
    );
}
