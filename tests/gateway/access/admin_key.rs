//! The generated admin key, and the `metrics` scope that lets Prometheus scrape without it.

use crate::harness::*;
use serde_json::json;

fn read_generated_key(gateway: &Gateway) -> ApiClient {
    let key = std::fs::read_to_string(gateway.get_data_directory().join("admin.key")).unwrap();
    ApiClient {
        key: key.trim().into(),
        ..gateway.api.clone()
    }
}

#[tokio::test]
async fn a_configured_admin_key_permanently_revokes_the_generated_one() {
    let mut gateway = Gateway::start_with_env(&[("POSTERN_ADMIN_KEY", "")]).await;
    let retired_key = read_generated_key(&gateway).key;
    gateway
        .env
        .insert("POSTERN_ADMIN_KEY".into(), ADMIN_KEY.into());
    gateway.restart_process().await;
    assert!(!gateway.get_data_directory().join("admin.key").exists());
    let detail = gateway
        .send_post("/admin-key-rotations", json!({}))
        .await
        .expect_problem(409, "ADMIN_KEY_CONFIGURED");
    assert!(detail.contains("POSTERN_ADMIN_KEY"));

    gateway.env.remove("POSTERN_ADMIN_KEY");
    gateway.restart_process().await;
    ApiClient {
        key: retired_key,
        ..gateway.api.clone()
    }
    .send_get("/me")
    .await
    .expect_problem(401, "UNAUTHORIZED");
    assert_eq!(
        read_generated_key(&gateway)
            .send_get("/me")
            .await
            .expect_success()["admin"],
        true
    );
}

#[tokio::test]
async fn a_rotation_replaces_the_generated_key_on_every_node() {
    let env = [("POSTERN_ADMIN_KEY", "")];
    let mut nodes = vec![Gateway::start_with_env(&env).await];
    if let Database::Postgres(_) = nodes[0].database {
        nodes.push(Gateway::start_on_database(nodes[0].database.clone(), &env).await);
    }
    let old_admin = read_generated_key(&nodes[0]);
    let manager = old_admin.create_key(json!({"scopes": ["manage"]})).await;
    manager
        .send_post("/admin-key-rotations", json!({}))
        .await
        .expect_problem(403, "FORBIDDEN");
    let mut command = nodes[0].build_command(&["key", "rotate-admin", "--json"]);
    let output = command
        .env("POSTERN_KEY", &old_admin.key)
        .output()
        .await
        .unwrap();
    let new_key =
        expect_string(&serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["key"]);
    for node in &mut nodes {
        ApiClient {
            key: new_key.clone(),
            ..node.api.clone()
        }
        .send_get("/me")
        .await
        .expect_success();
        ApiClient {
            key: old_admin.key.clone(),
            ..node.api.clone()
        }
        .send_get("/me")
        .await
        .expect_problem(401, "UNAUTHORIZED");
        node.restart_process().await;
        assert_eq!(read_generated_key(node).key, new_key);
    }
}

#[tokio::test]
async fn a_metrics_key_reads_only_the_metrics_and_only_the_admin_key_grants_it() {
    let gateway = Gateway::start_default().await;
    let scraper = gateway.create_key(json!({"scopes": ["metrics"]})).await;
    assert_eq!(scraper.get_from_root("/metrics").await.status, 200);
    scraper
        .send_get("/webhooks")
        .await
        .expect_problem(403, "FORBIDDEN");

    let manager = gateway.create_key(json!({"scopes": ["manage"]})).await;
    manager
        .get_from_root("/metrics")
        .await
        .expect_problem(403, "FORBIDDEN");
    let metrics_manager = gateway
        .create_key(json!({"scopes": ["manage", "metrics"]}))
        .await;
    metrics_manager
        .send_post("/keys", json!({"scopes": ["metrics"]}))
        .await
        .expect_problem(403, "FORBIDDEN");
    gateway
        .send_post("/keys", json!({"scopes": ["metrics"], "consumer": "acme"}))
        .await
        .expect_problem(422, "VALIDATION_FAILED");
}
