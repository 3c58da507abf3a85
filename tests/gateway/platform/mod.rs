//! The gateway on platforms and database setups that differ from the default.

mod database_url;
mod deployment;
mod erasure;
mod pgbouncer;
mod plugin_runtime;
mod postgres_network;
mod postgres_startup;
mod postgres_tls;
mod settings;

use crate::harness::*;
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};

/// Returns the log of a gateway that must fail to start.
async fn get_startup_error(database: Database, env: &[(&str, &str)]) -> String {
    let mut gateway = Gateway::new(database, env);
    gateway
        .try_start_process()
        .await
        .expect_err("the gateway started")
}

#[track_caller]
fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

async fn assert_delivers(gateway: &Gateway) {
    let receiver = gateway.create_receiver(json!({})).await;
    gateway
        .publish_message("order.placed", json!({"total": 1}))
        .await;
    assert_eq!(
        receiver.wait_for_nth_request(1).await.parse_json()["payload"],
        json!({"total": 1})
    );
}

/// Runs one statement, and returns the first column of its rows, which must be text.
async fn run_sql(url: &str, statement: &str) -> Vec<String> {
    let mut connection = PgConnection::connect(url).await.unwrap();
    let rows = connection
        .fetch_all(AssertSqlSafe(statement))
        .await
        .unwrap();
    connection.close().await.unwrap();
    rows.iter().map(|row| row.get(0)).collect()
}
