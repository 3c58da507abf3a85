//! Steps of the wall clock: the gateway's own on SQLite, and the database's on PostgreSQL.

use super::*;
use serde_json::{Value, json};
use std::time::{Duration, SystemTime};

const YEAR_SECONDS: i64 = 365 * 86_400;

/// A gateway whose wall clock is shifted by the offset in a libfaketime file.
struct FakeClockGateway {
    gateway: Gateway,
    clock_directory: tempfile::TempDir,
    _cluster: Option<PostgresCluster>,
}

impl FakeClockGateway {
    async fn start_with_fake_clock(uses_postgres: bool) -> Self {
        let clock_directory = tempfile::tempdir().unwrap();
        std::fs::set_permissions(
            &clock_directory,
            std::os::unix::fs::PermissionsExt::from_mode(0o755),
        )
        .unwrap();
        let clock_file = clock_directory.path().join("clock");
        std::fs::write(&clock_file, "+0\n").unwrap();
        let prelude = format!(
            "export LD_PRELOAD='{}' FAKETIME_TIMESTAMP_FILE='{}' FAKETIME_CACHE_DURATION=1 \
             FAKETIME_DONT_FAKE_MONOTONIC=1 FAKETIME_DISABLE_SHM=1\n",
            faults::find_libfaketime(),
            clock_file.display()
        );
        let cluster = uses_postgres.then(PostgresCluster::start_server);
        let database = cluster.as_ref().map_or(Database::Sqlite, |cluster| {
            Database::Postgres(cluster.get_url())
        });
        let mut gateway = Gateway::new(database, &[("POSTERN_CLEANUP_INTERVAL_SECONDS", "0.1")]);
        if let Some(cluster) = &cluster {
            cluster.stop_immediately();
            cluster.start_process_with_prelude(&prelude);
        } else {
            gateway.prelude = prelude;
        }
        gateway.start_process().await;
        Self {
            gateway,
            clock_directory,
            _cluster: cluster,
        }
    }

    /// Returns once the gateway signs with the new time.
    async fn set_offset(&self, offset_seconds: i64) {
        let temporary_file = self.clock_directory.path().join("draft");
        let clock_file = self.clock_directory.path().join("clock");
        std::fs::write(&temporary_file, format!("{offset_seconds:+}\n")).unwrap();
        std::fs::rename(temporary_file, clock_file).unwrap();
        let probe = self
            .gateway
            .create_receiver(json!({"subscriptions": ["probe"]}))
            .await;
        wait_until("the gateway to see the step", async || {
            let request_count = probe.received_requests().len();
            self.gateway
                .send_post(&probe.get_endpoint_path("/test-events"), json!({}))
                .await
                .expect_success();
            let signed_at: i64 = probe
                .wait_for_nth_request(request_count + 1)
                .await
                .get_header("webhook-timestamp")
                .parse()
                .unwrap();
            is_about_now(signed_at - offset_seconds).then_some(())
        })
        .await;
    }
}

fn is_about_now(unix_seconds: i64) -> bool {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    Duration::from_secs(unix_seconds.unsigned_abs()).abs_diff(now) < WAIT_TIMEOUT * 2
}

fn parse_seconds(time: &Value) -> i64 {
    expect_string(time)
        .parse::<jiff::Timestamp>()
        .unwrap()
        .as_second()
}

#[tokio::test]
#[ignore = "needs libfaketime and PostgreSQL"]
async fn rate_limits_and_backoffs_continue_after_a_backward_clock_step() {
    for uses_postgres in [false, true] {
        let fixture = FakeClockGateway::start_with_fake_clock(uses_postgres).await;
        let gateway = &fixture.gateway;
        let limited = gateway
            .create_receiver(json!({"rateLimitPerSecond": 1}))
            .await;
        let failing = gateway
            .create_receiver(json!({"retry": {"baseSeconds": 1, "maxWaitSeconds": 1}}))
            .await;
        failing.set_statuses([500]);
        for index in 0..8 {
            gateway.publish_message("t", json!(index)).await;
        }
        fixture.set_offset(-3600).await;
        failing.set_statuses([200]);
        for receiver in [&limited, &failing] {
            assert_eq!(
                collect_field(&gateway.wait_until_drained(receiver).await, "state"),
                json!(vec!["delivered"; 8])
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs libfaketime and PostgreSQL"]
async fn a_clock_step_forward_and_back_deletes_nothing_and_timestamps_recover() {
    for uses_postgres in [false, true] {
        let fixture = FakeClockGateway::start_with_fake_clock(uses_postgres).await;
        let gateway = &fixture.gateway;
        let receiver = gateway.create_receiver(json!({})).await;
        let waiting = gateway.create_receiver(json!({"paused": true})).await;
        let tomorrow = jiff::Timestamp::now() + Duration::from_secs(86_400);
        gateway
            .send_post(
                "/messages",
                json!({"type": "t", "payload": 1, "expiresAt": tomorrow.to_string()}),
            )
            .await
            .expect_success();
        gateway.wait_until_drained(&receiver).await;

        // A tenant with a short retention proves that cleanup ran during the clock step.
        let control_tenant = gateway.create_tenant("witness").await;
        gateway
            .send_patch("/tenants/witness", json!({"retentionSeconds": 0.5}))
            .await
            .expect_success();
        fixture.set_offset(YEAR_SECONDS).await;
        gateway.publish_message("t", json!(2)).await;
        control_tenant
            .send_post("/messages", json!({"type": "t", "payload": 1}))
            .await
            .expect_success();
        wait_until("retention to run", async || {
            (control_tenant.list_all("/messages").await == json!([])).then_some(())
        })
        .await;
        fixture.set_offset(0).await;

        gateway.publish_message("t", json!(3)).await;
        assert!(is_about_now(parse_seconds(
            &receiver.wait_for_nth_request(3).await.parse_json()["timestamp"]
        )));
        assert_eq!(
            collect_field(&gateway.wait_until_drained(&receiver).await, "state"),
            json!(vec!["delivered"; 3])
        );
        assert_eq!(
            collect_field(
                &gateway
                    .list_all(&waiting.get_endpoint_path("/events"))
                    .await,
                "state"
            ),
            json!(vec!["pending"; 3])
        );
        assert!(
            get_root_path(gateway, "/metrics")
                .await
                .text
                .contains("postern_leases_lost_total 0")
        );
    }
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn ranges_and_alerts_work_after_a_restart_with_an_earlier_clock() {
    let mut fixture = FakeClockGateway::start_with_fake_clock(false).await;
    fixture.set_offset(YEAR_SECONDS).await;
    fixture.gateway.restart_process().await;
    let receiver = fixture
        .gateway
        .create_receiver(json!({"subscriptions": ["t"]}))
        .await;
    let alerts = fixture
        .gateway
        .create_receiver(json!({"subscriptions": ["postern.event.*"]}))
        .await;
    receiver.set_statuses([400]);
    fixture
        .gateway
        .publish_message("t", json!("in the future"))
        .await;
    alerts.wait_for_requests(1).await;
    fixture.set_offset(0).await;
    fixture.gateway.restart_process().await;

    let gateway = &fixture.gateway;
    let started_at = jiff::Timestamp::now() - Duration::from_secs(1);
    gateway
        .wait_for_event_state(
            &gateway.publish_message("t", json!("now")).await,
            "dead_letter",
        )
        .await;
    alerts.wait_for_requests(2).await;
    let range = json!({
        "since": started_at.to_string(),
        "until": (started_at + WAIT_TIMEOUT * 10).to_string(),
    });
    assert_eq!(
        gateway
            .send_post(&receiver.get_endpoint_path("/recoveries"), range)
            .await
            .expect_success()["eventsResent"],
        1
    );
    assert_eq!(
        receiver.wait_for_nth_request(3).await.parse_json()["payload"],
        "now"
    );
}
