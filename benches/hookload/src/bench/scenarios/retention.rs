//! Store size and throughput while retention deletes messages.

use super::{throughput::compare_with_spread, timing::measure_duration, units::format_duration};
use crate::{
    api::{ApiClient, fetch_body},
    bench::{
        fixture::{Fixture, WARMUP_DURATION},
        seed,
    },
    load::{PhaseResult, idle_for},
    postern::{MESSAGES_PATH, PosternTarget},
    processes::wait_until_idle,
    sink::Sink,
    workload::{Workload, WorkloadConfig},
};
use anyhow::{Context, Result, ensure};
use hyper::Method;
use serde_json::json;
use std::time::Duration;
use tokio::time::sleep;

const SERVE_FLAGS: &[&str] = &["--cleanup-interval-seconds=1"];
const SIZE_SAMPLE_COUNT: usize = 9;
const EVENTS_PER_OLD_MESSAGE: usize = 20;
const OLDEST_EVENT_METRIC: &str = "postern_oldest_unfinished_event_seconds";

pub async fn measure_store_size(fixture: &Fixture<'_>) -> Result<()> {
    let gateway = fixture.start_gateway_with_options(SERVE_FLAGS, &[]).await?;
    set_retention(&gateway.api, 2).await?;
    let workload = WorkloadConfig {
        events_per_second: Some(1000),
        ..Workload::Spread.to_config()
    };
    let generator = gateway
        .create_load_generator(PosternTarget::default(), workload)
        .await?;
    let sampling = async {
        let mut sizes_mib = Vec::new();
        for _ in 0..SIZE_SAMPLE_COUNT {
            sleep(fixture.load_duration).await;
            sizes_mib.push(format!("{:.0}", gateway.read_store_size_mib()?));
        }
        Ok(sizes_mib)
    };
    let PhaseResult {
        traffic,
        output: sizes_mib,
    } = generator.publish_during(sampling).await?;
    fixture.check_traffic(&traffic);
    fixture.print_row(
        format!(
            "size every {} s at {:.0} events/s, kept for 2 s",
            fixture.load_duration.as_secs(),
            traffic.accepted_per_s
        ),
        format!("{} MiB", sizes_mib.join(", ")),
    );
    Ok(())
}

/// The number of old messages that had been deleted at the start and at the end of the load.
struct CleanupProgress {
    deleted_at_start: usize,
    deleted_at_end: usize,
}

pub async fn measure_spread_during_cleanup(fixture: &Fixture<'_>) -> Result<()> {
    let gateway = fixture.start_gateway_with_options(SERVE_FLAGS, &[]).await?;
    let api = &gateway.api;
    let message_count = fixture.scale_count(5_000_000 / EVENTS_PER_OLD_MESSAGE);
    let target = PosternTarget {
        extra_catalogue_entries: vec![json!({ "type": "old" })],
        ..PosternTarget::default()
    };
    let generator = gateway
        .create_load_generator(target, Workload::Spread.to_config())
        .await?;

    let duration = measure_duration(store_old_messages(api, message_count))
        .await?
        .duration;
    let event_count = message_count * EVENTS_PER_OLD_MESSAGE;
    let size_mib = gateway.read_store_size_mib()?;
    fixture.print_row(
        format!("storing and finishing {event_count} events"),
        format!("{}, {size_mib:.0} MiB", format_duration(duration)),
    );
    wait_until_idle(&gateway.get_pids()?).await;
    generator.publish_during(idle_for(WARMUP_DURATION)).await?;

    start_cleanup(api, message_count).await?;
    let sampling = sample_cleanup_progress(api, message_count, fixture.load_duration);
    let PhaseResult {
        traffic,
        output: progress,
    } = generator.publish_during(sampling).await?;
    fixture.check_traffic(&traffic);
    let deleted_messages = progress
        .deleted_at_end
        .saturating_sub(progress.deleted_at_start);
    let deleted_events = deleted_messages * EVENTS_PER_OLD_MESSAGE;
    let remaining_events = (message_count - progress.deleted_at_end) * EVENTS_PER_OLD_MESSAGE;
    fixture.print_row(
        "old events deleted during the load",
        format!("{deleted_events}, leaving {remaining_events}"),
    );
    // The comparison may run the baseline, which must not compete with this gateway.
    drop(gateway);
    compare_with_spread(fixture, "while retention deletes", &traffic).await
}

/// Publishes expired messages to paused endpoints, so that their events finish without a delivery
/// attempt, and waits until all have finished.
async fn store_old_messages(api: &ApiClient, message_count: usize) -> Result<()> {
    let sink = Sink::with_response_delay(Duration::ZERO)?;
    for index in 0..EVENTS_PER_OLD_MESSAGE {
        let url = sink.get_endpoint_url(index);
        seed::create_endpoint(api, url, "old", json!({ "paused": true })).await?;
    }
    seed::publish_messages_in_order(
        api,
        message_count,
        EVENTS_PER_OLD_MESSAGE,
        format_old_message,
    )
    .await?;
    loop {
        sleep(Duration::from_secs(1)).await;
        if fetch_oldest_unfinished_event_age(api).await? == 0.0 {
            return Ok(());
        }
    }
}

fn format_old_message(index: usize) -> String {
    let message = json!({
        "type": "old",
        "sourceId": format!("old-{index}"),
        "expiresAt": "2000-01-01T00:00:00Z",
        "payload": { "n": index },
    });
    message.to_string()
}

async fn fetch_oldest_unfinished_event_age(api: &ApiClient) -> Result<f64> {
    let body = fetch_body(api.build_request(Method::GET, "/metrics")).await?;
    let age_seconds = std::str::from_utf8(&body)?
        .lines()
        .find_map(|line| line.strip_prefix(OLDEST_EVENT_METRIC)?.strip_prefix(' '))
        .with_context(|| format!("/metrics has no `{OLDEST_EVENT_METRIC}`"))?;
    Ok(age_seconds.parse()?)
}

/// Shortens the retention period and waits for the first deletion. Call it immediately before the
/// load starts, because an idle gateway would delete most old messages before they are measured.
async fn start_cleanup(api: &ApiClient, message_count: usize) -> Result<()> {
    let deleted_count = count_deleted_messages(api, message_count).await?;
    ensure!(
        deleted_count == 0,
        "{deleted_count} old messages are missing before the retention period was shortened"
    );
    set_retention(api, 1).await?;
    while has_old_message(api, 0).await? {
        sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

async fn sample_cleanup_progress(
    api: &ApiClient,
    message_count: usize,
    duration: Duration,
) -> Result<CleanupProgress> {
    let deleted_at_start = count_deleted_messages(api, message_count).await?;
    sleep(duration).await;
    let deleted_at_end = count_deleted_messages(api, message_count).await?;
    Ok(CleanupProgress {
        deleted_at_start,
        deleted_at_end,
    })
}

/// Uses binary search, because retention deletes the oldest messages first, each with its events.
async fn count_deleted_messages(api: &ApiClient, message_count: usize) -> Result<usize> {
    let mut low: usize = 0;
    let mut high = message_count;
    while low < high {
        let middle = low.midpoint(high);
        if has_old_message(api, middle).await? {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    Ok(low)
}

async fn has_old_message(api: &ApiClient, index: usize) -> Result<bool> {
    let path = format!("{MESSAGES_PATH}?type=old&sourceId=old-{index}");
    let page = api.get_json(&path).await?;
    Ok(page["data"][0].is_object())
}

async fn set_retention(api: &ApiClient, retention_seconds: u64) -> Result<()> {
    let settings = json!({ "retentionSeconds": retention_seconds });
    api.patch_json("/api/v2/tenants/default", settings).await?;
    Ok(())
}
