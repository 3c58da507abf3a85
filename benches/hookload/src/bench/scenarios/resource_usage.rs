//! Memory, start-up time and idle CPU, on an empty gateway and with many tenants, endpoints or
//! queued events.

use super::{
    throughput::compare_with_spread,
    timing::{measure_duration, measure_median_duration},
    units::{format_duration, format_mib},
};
use crate::{
    api::ApiClient,
    bench::{fixture::Fixture, gateway::Gateway, seed},
    postern::{CATALOGUE_PATH, MESSAGES_PATH, PosternTarget},
    processes::{read_cpu_ms_by_pid, wait_until_idle},
    sink::Sink,
    workload::Workload,
};
use anyhow::Result;
use serde_json::json;
use std::time::Duration;
use tokio::time::sleep;

const TENANT_CREATION_CONCURRENCY: usize = 8;
const ENDPOINT_CREATION_CONCURRENCY: usize = 16;
const ENDPOINT_CREATION_SAMPLE_COUNT: usize = 21;
const BACKLOG_ENDPOINT_COUNT: usize = 100;

pub async fn measure_startup(fixture: &Fixture<'_>) -> Result<()> {
    let mut gateway = fixture.start_gateway().await?;
    fixture.print_row(
        "ready on a new store, components cached",
        format_duration(gateway.startup_duration),
    );
    measure_restart(fixture, &mut gateway, "with an empty store").await?;
    measure_idle_usage(fixture, &gateway, "with an empty store").await
}

pub async fn measure_many_tenants(fixture: &Fixture<'_>) -> Result<()> {
    let gateway = fixture.start_gateway().await?;
    let tenant_count = fixture.scale_count(1000);
    let sink = Sink::with_response_delay(Duration::ZERO)?;
    let create_tenant =
        |index| create_active_tenant(gateway.api.clone(), index, sink.get_endpoint_url(index));

    // The first tenant is excluded, so that one-time allocations do not count as growth.
    create_tenant(0).await?;
    sink.wait_for_responses(1).await;
    let rss_before_mib = gateway.read_process_tree().read_rss_mib();
    seed::run_jobs(
        TENANT_CREATION_CONCURRENCY,
        (1..tenant_count).map(create_tenant),
    )
    .await?;
    sink.wait_for_responses(tenant_count).await;
    let rss_growth_mib = gateway.read_process_tree().read_rss_mib() - rss_before_mib;
    let kib_per_tenant = rss_growth_mib * 1024.0 / (tenant_count - 1).max(1) as f64;
    fixture.print_row(
        "RSS for each further tenant that has published",
        format!("{kib_per_tenant:.0} KiB"),
    );
    measure_idle_usage(fixture, &gateway, &format!("with {tenant_count} tenants")).await
}

/// Creates a tenant with a catalogue and one endpoint, and publishes one message to it.
async fn create_active_tenant(
    admin_api: ApiClient,
    index: usize,
    endpoint_url: String,
) -> Result<()> {
    let slug = format!("t{index}");
    let tenant = json!({ "slug": slug, "privateDestinations": "tenant" });
    admin_api.post_json("/api/v2/tenants", tenant).await?;

    let tenant_api = admin_api.with_tenant(&slug);
    let catalogue = json!({ "events": [{ "type": "hello", "personalData": ["email"] }] });
    tenant_api.put_json(CATALOGUE_PATH, catalogue).await?;
    seed::create_endpoint(&tenant_api, endpoint_url, "hello", json!({})).await?;
    let message = json!({ "type": "hello", "payload": { "email": "a@example.com" } });
    tenant_api.post_json(MESSAGES_PATH, message).await?;
    Ok(())
}

pub async fn measure_many_endpoints(fixture: &Fixture<'_>) -> Result<()> {
    let mut gateway = fixture.start_gateway().await?;
    let endpoint_count = fixture.scale_count(100_000);
    let sink = Sink::with_response_delay(Duration::ZERO)?;
    let generator = gateway
        .create_load_generator(PosternTarget::default(), Workload::Spread.to_config())
        .await?;
    let create_endpoint =
        |index| create_unmatched_endpoint(gateway.api.clone(), index, sink.get_endpoint_url(index));

    let initial_duration =
        measure_median_duration(ENDPOINT_CREATION_SAMPLE_COUNT, &create_endpoint).await?;
    let jobs = (0..endpoint_count).map(&create_endpoint);
    seed::run_jobs(ENDPOINT_CREATION_CONCURRENCY, jobs).await?;
    let final_duration =
        measure_median_duration(ENDPOINT_CREATION_SAMPLE_COUNT, &create_endpoint).await?;
    let label = format!("with {endpoint_count} endpoints");
    fixture.print_row(
        format!("creating one more {label}"),
        format!(
            "{} ({} at first)",
            format_duration(final_duration),
            format_duration(initial_duration)
        ),
    );

    measure_idle_usage(fixture, &gateway, &label).await?;
    let traffic = fixture.measure_load(&generator).await?.traffic;
    measure_restart(fixture, &mut gateway, &label).await?;
    // The comparison may run the baseline, which must not compete with this gateway.
    drop(gateway);
    compare_with_spread(fixture, &label, &traffic).await
}

/// Creates an endpoint whose subscription matches no published event.
async fn create_unmatched_endpoint(api: ApiClient, index: usize, url: String) -> Result<()> {
    seed::create_endpoint(&api, url, &format!("other.e{index}.*"), json!({})).await?;
    Ok(())
}

pub async fn measure_backlog(fixture: &Fixture<'_>) -> Result<()> {
    let mut gateway = fixture.start_gateway().await?;
    let message_count = fixture.scale_count(50_000);
    let sink = Sink::with_response_delay(Duration::from_secs(1))?;
    for index in 0..BACKLOG_ENDPOINT_COUNT {
        let url = sink.get_endpoint_url(index);
        seed::create_endpoint(&gateway.api, url, "queued", json!({})).await?;
    }
    let format_message = |index| seed::format_small_message("queued", index);
    let seeding = seed::publish_messages(
        &gateway.api,
        message_count,
        BACKLOG_ENDPOINT_COUNT,
        format_message,
    );
    let duration = measure_duration(seeding).await?.duration;
    let peak_rss = format_mib(gateway.read_process_tree().read_peak_rss_mib());
    fixture.print_row(
        "building the backlog",
        format!("{}, peak RSS {peak_rss}", format_duration(duration)),
    );

    let label = format!(
        "with {} events waiting",
        message_count * BACKLOG_ENDPOINT_COUNT
    );
    measure_restart(fixture, &mut gateway, &label).await?;
    // On PostgreSQL, deliveries resume only after the leases of the killed node have expired.
    let expected_count = sink.get_response_count() + 2 * BACKLOG_ENDPOINT_COUNT;
    sink.wait_for_responses(expected_count).await;
    sleep(fixture.load_duration).await;
    let peak_rss = format_mib(gateway.read_process_tree().read_peak_rss_mib());
    fixture.print_row(format!("peak RSS {label}, delivering"), peak_rss);
    Ok(())
}

async fn measure_idle_usage(
    fixture: &Fixture<'_>,
    gateway: &Gateway,
    label_suffix: &str,
) -> Result<()> {
    let pids = gateway.get_pids()?;
    wait_until_idle(&pids).await;
    let cpu_ms_before = read_cpu_ms_by_pid(&pids);
    sleep(fixture.load_duration).await;
    let cpu_ms_after = read_cpu_ms_by_pid(&pids);

    let mut percentages = Vec::new();
    for (before_ms, after_ms) in std::iter::zip(cpu_ms_before, cpu_ms_after) {
        // 10 ms of CPU time per second is 1% of a core.
        let percentage =
            after_ms.saturating_sub(before_ms) as f64 / 10.0 / fixture.load_duration.as_secs_f64();
        percentages.push(format!("{percentage:.1}%"));
    }
    let rss = format_mib(gateway.read_process_tree().read_rss_mib());
    fixture.print_row(
        format!("idle {label_suffix}"),
        format!("{} of a core, {rss}", percentages.join(" + ")),
    );
    Ok(())
}

async fn measure_restart(
    fixture: &Fixture<'_>,
    gateway: &mut Gateway,
    label_suffix: &str,
) -> Result<()> {
    gateway.restart_process().await?;
    fixture.print_row(
        format!("ready after a kill, {label_suffix}"),
        format_duration(gateway.startup_duration),
    );
    Ok(())
}
