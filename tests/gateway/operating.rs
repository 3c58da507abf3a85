//! Startup, shutdown, and a store that rejects writes.

use crate::harness::*;
use serde_json::json;
use std::os::unix::fs::PermissionsExt;

#[tokio::test]
async fn the_first_start_creates_private_key_files_and_locks_the_database() {
    let mut gateway = Gateway::start_on_database(
        Database::Sqlite,
        &[("POSTERN_ADMIN_KEY", ""), ("POSTERN_SECRET_KEY", "")],
    )
    .await;
    let directory = gateway.get_data_directory();
    for name in ["admin.key", "secret.key", "postern.db"] {
        assert_eq!(
            directory
                .join(name)
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600,
            "{name}"
        );
    }
    gateway
        .send_get("/webhooks")
        .await
        .expect_problem(401, "UNAUTHORIZED");
    gateway.api.key = std::fs::read_to_string(directory.join("admin.key"))
        .unwrap()
        .trim()
        .into();
    gateway.restart_process().await;
    gateway.send_get("/webhooks").await.expect_success();
    let mut second = Gateway::new(
        Database::Sqlite,
        &[("POSTERN_DATA_DIR", directory.to_str().unwrap())],
    );
    assert!(
        second
            .try_start_process()
            .await
            .unwrap_err()
            .contains("another postern")
    );
}

#[tokio::test]
async fn an_invalid_setting_is_reported_and_the_server_does_not_start() {
    let mut stopped_gateway = Gateway::start_default().await;
    stopped_gateway.stop_process().await;
    for (name, value) in [
        (
            "POSTERN_SECRET_KEY",
            "AQECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=",
        ),
        ("POSTERN_SECRET_KEY", "short"),
        ("POSTERN_ADMIN_KEY", "short"),
        ("POSTERN_ALLOW_DESTINATIONS", "localhost"),
    ] {
        let mut gateway = Gateway::new(
            stopped_gateway.database.clone(),
            &[
                (
                    "POSTERN_DATA_DIR",
                    stopped_gateway.get_data_directory().to_str().unwrap(),
                ),
                (name, value),
            ],
        );
        assert!(
            gateway
                .try_start_process()
                .await
                .unwrap_err()
                .contains(name)
        );
    }
}

#[tokio::test]
async fn after_sigterm_messages_are_stored_until_the_attempt_in_flight_is_recorded() {
    let mut gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    let gate = receiver.hold_requests(200);
    let mut ids = vec![
        gateway.publish_message("t", json!(1)).await,
        gateway.publish_message("t", json!(2)).await,
    ];
    receiver.wait_for_requests(1).await;
    gateway.send_signal("TERM");
    wait_until("/readyz to be 503", async || {
        (gateway.get_from_root("/readyz").await.status == 503).then_some(())
    })
    .await;
    ids.push(
        ApiClient::new(gateway.url.clone(), ADMIN_KEY)
            .publish_message("t", json!(3))
            .await,
    );
    gate.close();
    assert!(gateway.wait_for_exit().await.success());
    assert_eq!(receiver.get_event_ids(), ids[..1]);
    gateway.start_process().await;
    assert_eq!(
        collect_field(&gateway.wait_until_drained(&receiver).await, "attempts"),
        json!([1, 1, 1])
    );
    assert_eq!(receiver.get_event_ids(), ids);
}

#[tokio::test]
async fn every_counter_exists_before_its_first_increment() {
    let gateway = Gateway::start_default().await;
    let read_counter_series = async || {
        let metrics = gateway.get_from_root("/metrics").await.text;
        let series = metrics
            .lines()
            .filter(|line| line.starts_with("postern_") && line.contains("_total"));
        series
            .map(|line| line.rsplit_once(' ').unwrap().0.to_owned())
            .collect::<std::collections::BTreeSet<_>>()
    };
    let initial_series = read_counter_series().await;
    assert!(
        gateway
            .get_from_root("/metrics")
            .await
            .text
            .contains("\npostern_dead_letters_total 0\n")
    );

    let receiver = gateway.create_receiver(json!({})).await;
    receiver.set_statuses([400]);
    gateway
        .wait_for_event_state(&gateway.publish_message("t", json!(1)).await, "dead_letter")
        .await;
    gateway
        .send_get("/unknown")
        .await
        .expect_problem(404, "NOT_FOUND");
    assert_eq!(read_counter_series().await, initial_series);
}

#[tokio::test]
async fn an_attempt_interrupted_by_a_crash_is_repeated_and_not_counted() {
    let mut gateway = Gateway::start_default().await;
    let receiver = gateway
        .create_receiver(json!({"retry": {"maxAttempts": 1}}))
        .await;
    let _gate = receiver.hold_requests(500);
    let id = gateway.publish_message("t", json!(1)).await;
    receiver.wait_for_requests(1).await;
    receiver.set_statuses([200]);
    gateway.kill_and_restart().await;
    assert_eq!(
        gateway.wait_for_event_state(&id, "delivered").await["attempts"],
        1
    );
    assert_eq!(receiver.get_event_ids(), [&*id, &id]);
}

#[tokio::test]
async fn a_publish_whose_sql_fails_returns_500_is_logged_once_and_stores_nothing() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    let directory = gateway.get_data_directory();
    gateway
        .database
        .run_query(&directory, "ALTER TABLE events RENAME TO elsewhere")
        .await;
    let rejection = gateway
        .send_post("/messages", json!({"type": "t", "payload": 1}))
        .await;
    rejection.expect_problem(500, "INTERNAL");
    assert!(!rejection.headers.contains_key("retry-after"));
    let request_id = rejection.headers["x-request-id"].to_str().unwrap();
    let log = gateway.read_log();
    let entries = Vec::from_iter(log.lines().filter(|line| line.contains(request_id)));
    assert_eq!(entries.len(), 1, "{log}");
    for expected in ["default", "/v2/messages", "events"] {
        assert!(entries[0].contains(expected), "{expected}: {log}");
    }
    gateway
        .database
        .run_query(&directory, "ALTER TABLE elsewhere RENAME TO events")
        .await;
    let id = gateway.publish_message("t", json!(2)).await;
    assert_eq!(
        (
            receiver.wait_for_nth_request(1).await.get_event_id(),
            gateway
                .list_all("/messages")
                .await
                .as_array()
                .unwrap()
                .len()
        ),
        (id, 1)
    );
}
