//! A database that is stopped, unresponsive or full, or has a newer schema.

use super::{get_root_path, proxy::Proxy, set_disk_full, start_nodes, wait_until_ready};
use crate::harness::*;
use serde_json::json;

/// Asserts that writes return 503 until `repair` is called, and that the node then recovers without
/// a restart.
async fn assert_unavailable_until_repaired(
    node: &Gateway,
    receiver: &Receiver,
    repair: impl FnOnce(),
) {
    let message = json!({"type": "step", "sourceId": "1", "payload": 1});
    let rejection = node.send_post("/messages", message.clone()).await;
    rejection.expect_problem(503, "STORE_UNAVAILABLE");
    assert!(rejection.headers.contains_key("retry-after"));
    assert_eq!(
        node.send_patch(
            &receiver.get_endpoint_path(""),
            json!({"description": "new"})
        )
        .await
        .status,
        503
    );
    assert_eq!(
        (
            get_root_path(node, "/readyz").await.status,
            get_root_path(node, "/healthz").await.status
        ),
        (503, 200)
    );

    repair();
    wait_until_ready(node).await;
    wait_until("a publish", async || {
        (node.send_post("/messages", message.clone()).await.status < 300).then_some(())
    })
    .await;
    assert_eq!(
        receiver.wait_for_nth_request(1).await.parse_json()["source_id"],
        "step:v1:1"
    );
    assert_eq!(
        collect_field(&node.wait_until_drained(receiver).await, "state"),
        json!(["delivered"])
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_stopped_database_causes_503_until_it_restarts() {
    let cluster = PostgresCluster::start_server();
    let [node] = start_nodes(&cluster.get_url(), &[]).await;
    let receiver = node.create_receiver(json!({})).await;
    cluster.stop_immediately();
    assert!(
        get_root_path(&node, "/metrics")
            .await
            .text
            .contains("postern_store_up 0")
    );
    assert_unavailable_until_repaired(&node, &receiver, || cluster.start_process()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_unresponsive_database_causes_503_until_it_responds() {
    let cluster = PostgresCluster::start_server();
    let proxy = Proxy::start_server(&cluster.get_url()).await;
    let [node] = start_nodes(&proxy.url, &[]).await;
    let receiver = node.create_receiver(json!({})).await;
    let stall = proxy.pause_forwarding().await;
    assert_unavailable_until_repaired(&node, &receiver, || drop(stall)).await;
}

#[tokio::test]
#[ignore = "needs prlimit"]
async fn a_full_disk_causes_503_until_space_is_available() {
    let mut node = Gateway::new(Database::Sqlite, &[]);
    node.prelude = "trap '' XFSZ".into();
    node.start_process().await;
    let receiver = node.create_receiver(json!({})).await;
    set_disk_full(&node, true);
    assert_unavailable_until_repaired(&node, &receiver, || set_disk_full(&node, false)).await;
}

#[tokio::test]
async fn a_newer_schema_is_refused_and_not_modified() {
    let mut node = Gateway::start_default().await;
    node.stop_process().await;
    let database = node.database.clone();
    let directory = node.get_data_directory();
    database
        .run_query(
            &directory,
            "UPDATE migrations SET version = 99 WHERE version = 2",
        )
        .await;
    let before = database
        .run_query(&directory, "SELECT * FROM gateway")
        .await;
    let log = node.try_start_process().await.unwrap_err();
    assert!(
        log.contains("schema version 99") && log.contains("run a newer postern"),
        "{log}"
    );
    assert_eq!(
        database
            .run_query(&directory, "SELECT * FROM gateway")
            .await,
        before
    );
}

#[tokio::test]
async fn another_applications_migrations_table_is_refused_and_kept() {
    let mut node = Gateway::start_default().await;
    node.stop_process().await;
    let database = node.database.clone();
    let directory = node.get_data_directory();
    for statement in [
        "DROP TABLE migrations",
        "CREATE TABLE migrations (version BIGINT, name TEXT)",
        "INSERT INTO migrations VALUES (2, 'other')",
    ] {
        database.run_query(&directory, statement).await;
    }
    let query = "SELECT name FROM migrations";
    let before = database.run_query(&directory, query).await;
    let log = node.try_start_process().await.unwrap_err();
    assert!(log.contains("another application"), "{log}");
    assert_eq!(database.run_query(&directory, query).await, before);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_locked_tenant_does_not_block_other_tenants() {
    use sqlx::{Connection, Executor, PgConnection};
    let url = Database::create_empty_postgres().await;
    let [node] = start_nodes(&url, &[]).await;
    let other = node.create_tenant("other").await;
    let blocked = node.create_receiver(json!({})).await;
    let unblocked = other.create_receiver(json!({})).await;
    let mut lock_holder = PgConnection::connect(&url).await.unwrap();
    lock_holder
        .execute("BEGIN; SELECT 1 FROM tenant_locks ORDER BY tenant_id LIMIT 1 FOR UPDATE")
        .await
        .unwrap();
    let publish_during_lock = async {
        let lock_waits_sql = "SELECT pid::text FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()";
        wait_until("a wait for the lock", async || {
            node.database
                .run_query(&node.get_data_directory(), lock_waits_sql)
                .await
                .pop()
        })
        .await;
        other.publish_message("t", json!(1)).await;
        unblocked.wait_for_requests(1).await;
        lock_holder.execute("COMMIT").await.unwrap();
    };
    let (id, ()) = tokio::join!(node.publish_message("t", json!(1)), publish_during_lock);
    assert_eq!(blocked.wait_for_nth_request(1).await.get_event_id(), id);
}
