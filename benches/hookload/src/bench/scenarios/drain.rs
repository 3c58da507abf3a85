//! Delivers the whole backlog of the populated store, and checks every delivery.

use super::{populated_store::PopulatedStore, units::format_mib};
use crate::{
    bench::{fixture::Fixture, seed},
    marker::read_clock_us,
    processes::wait_until_idle,
    publish_log::PublishLog,
    report::TrafficStats,
    sink::Sink,
    workload::Workload,
};
use anyhow::Result;
use std::time::{Duration, Instant};

/// If no delivery arrives for this long, the remaining events count as lost.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(120);
const PROGRESS_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub async fn measure_drain(fixture: &Fixture<'_>, store: &PopulatedStore) -> Result<()> {
    let gateway = &store.gateway;
    let started_at_us = read_clock_us();
    gateway.read_process_tree().reset_peak_rss();
    seed::set_endpoint_paused(&gateway.api, &store.endpoint_path, false).await?;
    wait_for_deliveries(&store.sink, store.event_count).await;
    wait_until_idle(&gateway.get_pids()?).await;
    seed::set_endpoint_paused(&gateway.api, &store.endpoint_path, true).await?;

    // Each message has its index as both its send time and its acknowledgement time, so any two
    // swapped deliveries count as out of order.
    let publish_log = PublishLog {
        started_at_us,
        ack_times_us: (0..store.event_count as u64).map(Some).collect(),
        ..PublishLog::default()
    };
    let workload = Workload::Single.to_config();
    let traffic = TrafficStats::new(&workload, &publish_log, &store.sink.lock_log());
    fixture.check_traffic(&traffic);
    let peak_rss = format_mib(gateway.read_process_tree().read_peak_rss_mib());
    fixture.print_row(
        format!("all {} events of one `strict` line", store.event_count),
        format!(
            "{:.0} events/s, peak RSS {peak_rss}; {}",
            traffic.delivered_per_s,
            traffic.format_violations()
        ),
    );
    Ok(())
}

async fn wait_for_deliveries(sink: &Sink, expected_count: usize) {
    let mut delivered_count = 0;
    let mut last_progress_at = Instant::now();
    while delivered_count < expected_count && last_progress_at.elapsed() < PROGRESS_TIMEOUT {
        tokio::time::sleep(PROGRESS_POLL_INTERVAL).await;
        let current_count = sink.lock_log().deliveries.len();
        if current_count > delivered_count {
            delivered_count = current_count;
            last_progress_at = Instant::now();
        }
    }
}
