//! Figures are the same before and after their deltas are folded.

use super::*;
use std::time::Duration;

/// A node looks for unfolded deltas when it becomes the leader.
async fn restart_and_wait_for_fold(gateway: &mut Gateway) {
    gateway.kill_and_restart().await;
    wait_until("every delta but the last to be deleted", async || {
        (count_rows(gateway, "statistics_deltas").await == 1).then_some(())
    })
    .await;
}

async fn assert_counts_in_every_period(api: &ApiClient, filter: &str, expected: [u64; 4]) {
    for seconds in [1800, 1801, 108_000, 2_592_000] {
        let path = format!("/overview?seconds={seconds}{filter}");
        let overview = api.send_get(&path).await.expect_success();
        assert_eq!(extract_counts(&overview), expected, "{path}");
        let buckets = overview["buckets"].as_array().unwrap();
        let charted_counts = buckets.iter().map(|bucket| bucket["succeeded"].as_u64());
        assert_eq!(
            (buckets.len(), charted_counts.sum()),
            (30, Some(expected[0]))
        );
        assert_eq!(overview["shortened"], false);
        assert_eq!(overview["endpointsCovered"], overview["endpoints"]);
    }
}

/// The nearest-rank percentile of the stored attempts' durations.
fn compute_percentile_ms(attempts: &Value, percent: usize) -> f64 {
    let durations = collect_field(attempts, "durationMs");
    let mut durations: Vec<f64> = serde_json::from_value(durations).unwrap();
    durations.sort_by(f64::total_cmp);
    durations[(durations.len() * percent).div_ceil(100) - 1]
}

#[tokio::test]
async fn every_scope_and_resolution_is_exact_through_folds_and_restarts() {
    let mut gateway = Gateway::start_default().await;
    let healthy = create_receiver(&gateway, "acme", 200).await;
    // Varied latencies make enough cells to fill the buffers of the scopes.
    healthy.set_handler(|_| tokio::time::sleep(Duration::from_millis(rand::random_range(30..250))));
    let paused = create_paused_receiver(&gateway, "acme").await;
    let _failing = create_receiver(&gateway, "other", 400).await;
    let acme_key = create_consumer_client(&gateway, "acme").await.key;

    for round in 1..=2 {
        publish_batch(&gateway, "acme", 800).await;
        publish_batch(&gateway, "other", 7).await;
        let [acme_count, other_count] = [800 * round, 7 * round];
        let tenant_counts = [acme_count, other_count, acme_count, other_count];
        wait_for_counts(&gateway, tenant_counts).await;
        for is_folded in [false, true] {
            if is_folded {
                restart_and_wait_for_fold(&mut gateway).await;
            }
            let acme = ApiClient::new(gateway.url.clone(), &acme_key);
            let filter = format!("&endpointId={}", healthy.id);
            assert_counts_in_every_period(&gateway, "", tenant_counts).await;
            assert_counts_in_every_period(&acme, "", [acme_count, 0, acme_count, 0]).await;
            assert_counts_in_every_period(&acme, &filter, [acme_count, 0, 0, 0]).await;
            let endpoint = acme.send_get(&paused.get_endpoint_path("")).await;
            assert_eq!(endpoint.json["health"]["backlog"], acme_count);
        }
    }
    assert!(count_rows(&gateway, "statistics_pages").await > 0);

    let path = format!("{MONTH_OVERVIEW}&endpointId={}", healthy.id);
    let overview = gateway.send_get(&path).await.expect_success();
    let attempts = gateway
        .list_all(&healthy.get_endpoint_path("/deliveries"))
        .await;
    for (member, percent) in [("p50Ms", 50), ("p95Ms", 95)] {
        let expected = compute_percentile_ms(&attempts, percent);
        let actual = overview["total"][member].as_f64().unwrap();
        assert!(
            (actual - expected).abs() <= expected * 0.05,
            "{member} is {actual}, expected {expected}"
        );
    }
}

#[tokio::test]
async fn a_period_excludes_earlier_attempts() {
    let gateway = Gateway::start_default().await;
    let _receiver = create_receiver(&gateway, "acme", 200).await;
    publish_batch(&gateway, "acme", 1).await;
    wait_for_counts(&gateway, [1, 0, 0, 0]).await;
    wait_until("the attempt to leave the period", async || {
        (get_counts(&gateway, "/overview?seconds=1").await == [0; 4]).then_some(())
    })
    .await;
    assert_eq!(get_counts(&gateway, "/overview").await, [1, 0, 0, 0]);
}

#[tokio::test]
async fn a_commit_for_many_endpoints_is_folded_in_parts() {
    const ENDPOINT_COUNT: u64 = 1100;
    let gateway = Gateway::start_default().await;
    let receiver = Receiver::start_server().await;
    for index in 0..ENDPOINT_COUNT {
        let consumer = format!("c{}", index % 2);
        let settings = json!({"url": receiver.url, "consumer": consumer, "paused": true});
        gateway
            .send_post("/webhooks", settings)
            .await
            .expect_success();
    }
    let consumer = create_consumer_client(&gateway, "c0").await;
    publish_batch(&gateway, "*", 2).await;
    publish_batch(&gateway, "c0", 1).await;
    wait_until("the deltas to be folded", async || {
        let is_folded = count_rows(&gateway, "statistics_deltas").await == 1;
        for (api, backlog) in [
            (&gateway.api, ENDPOINT_COUNT * 5 / 2),
            (&consumer, ENDPOINT_COUNT * 3 / 2),
        ] {
            let overview = api.send_get("/overview").await.expect_success();
            assert_eq!(extract_counts(&overview), [0, 0, backlog, 0]);
            assert_eq!(
                collect_field(&overview["lines"], "backlog"),
                json!(vec![3; 8])
            );
        }
        is_folded.then_some(())
    })
    .await;
}

/// `format_1.rs` tests the migration itself, on attempts that become too old for any period.
#[tokio::test]
async fn a_backfill_counts_the_stored_events_and_attempts() {
    let mut gateway = Gateway::start_default().await;
    let _receivers = [
        create_receiver(&gateway, "acme", 200).await,
        create_paused_receiver(&gateway, "other").await,
    ];
    let deleted = create_receiver(&gateway, "acme", 400).await;
    let acme_key = create_consumer_client(&gateway, "acme").await.key;
    publish_batch(&gateway, "*", 3).await;
    wait_for_counts(&gateway, [3, 3, 3, 3]).await;
    gateway
        .send_delete(&deleted.get_endpoint_path(""))
        .await
        .expect_success();

    gateway.stop_process().await;
    for statement in [
        "DELETE FROM statistics_deltas",
        "DELETE FROM statistics_scopes",
        "INSERT INTO statistics_backfills SELECT id FROM tenants",
    ] {
        let directory = gateway.get_data_directory();
        gateway.database.run_query(&directory, statement).await;
    }
    gateway.start_process().await;
    assert_counts_in_every_period(&gateway, "", [3, 3, 3, 0]).await;
    let acme = ApiClient::new(gateway.url.clone(), &acme_key);
    assert_counts_in_every_period(&acme, "", [3, 3, 0, 0]).await;
}

#[tokio::test]
async fn only_expired_pages_are_deleted() {
    let gateway = Gateway::start_with_env(&[("POSTERN_CLEANUP_INTERVAL_SECONDS", "0.1")]).await;
    let insert = "INSERT INTO statistics_pages SELECT tenant_id, scope, 1, e.time, e.time, attempts \
        FROM statistics_scopes, (SELECT 1 AS time UNION SELECT 2 UNION SELECT 9000000000000000) e";
    let directory = gateway.get_data_directory();
    gateway.database.run_query(&directory, insert).await;
    wait_until("the expired pages to be deleted", async || {
        (count_rows(&gateway, "statistics_pages WHERE expires_at <= 2").await == 0).then_some(())
    })
    .await;
    assert_eq!(count_rows(&gateway, "statistics_pages").await, 1);
}
