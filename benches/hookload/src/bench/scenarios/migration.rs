//! The duration of an upgrade from the store of `--previous`.

use super::{
    populated_store::{EventBacklog, build_catalogue_entries},
    units::format_duration,
};
use crate::{
    bench::{fixture::Fixture, gateway::Gateway},
    marker::find_markers,
    postern::CATALOGUE_PATH,
    processes::read_cpu_ms_by_pid,
};
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

const COMPLETION_LOG_TEXT: &str = "encrypted the data of format 1";
const LOG_POLL_INTERVAL: Duration = Duration::from_millis(50);
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(600);
/// The wait also ends once the gateway and the database use less than `MIN_BUSY_CPU_MS` in this
/// time.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_BUSY_CPU_MS: u64 = 500;

pub async fn measure_migration(fixture: &Fixture<'_>) -> Result<()> {
    let previous_binary = fixture.args.previous_binary.as_ref();
    let previous_binary = previous_binary.context("`migration` requires --previous PROGRAM")?;
    // Keeps the wait for the first maintenance run out of the result.
    let serve_flags = ["--cleanup-interval-seconds=1"];
    let mut gateway = fixture
        .start_gateway_from_binary(previous_binary, &serve_flags, &[])
        .await?;
    let catalogue = json!({ "events": build_catalogue_entries() });
    gateway.api.put_json(CATALOGUE_PATH, catalogue).await?;
    let backlog = EventBacklog::store_events(fixture, &gateway, false).await?;
    gateway.terminate_process().await?;
    let size_mib = gateway.read_store_size_mib()?;

    let log_file = tempfile::NamedTempFile::new()?;
    let started_at = Instant::now();
    let start_result = gateway
        .start_replacement(&fixture.args.postern_binary, log_file.reopen()?)
        .await;
    start_result.with_context(|| fs::read_to_string(&log_file).unwrap_or_default())?;
    fixture.print_row(
        format!("ready, on a store of {size_mib:.0} MiB"),
        format_duration(gateway.startup_duration),
    );
    let is_complete = wait_for_completion(&gateway, log_file.path()).await?;
    let prefix = if is_complete { "" } else { "not seen after " };
    fixture.print_row(
        format!("`{COMPLETION_LOG_TEXT}` in the log"),
        format!("{prefix}{}", format_duration(started_at.elapsed())),
    );

    let events_path = format!("{}/events?limit=1", backlog.endpoint_path);
    let page = gateway.api.get_json(&events_path).await?.to_string();
    ensure!(
        find_markers(page.as_bytes()).next().is_some(),
        "expected the latest event's payload after the migration; got {page:.400}"
    );
    Ok(())
}

/// Returns whether `COMPLETION_LOG_TEXT` appeared in the log.
async fn wait_for_completion(gateway: &Gateway, log_path: &Path) -> Result<bool> {
    let pids = gateway.get_pids()?;
    let read_cpu_ms = || read_cpu_ms_by_pid(&pids).iter().sum::<u64>();
    let deadline = Instant::now() + COMPLETION_TIMEOUT;
    let mut sampled_at = Instant::now();
    let mut sampled_cpu_ms = read_cpu_ms();
    while !String::from_utf8_lossy(&fs::read(log_path)?).contains(COMPLETION_LOG_TEXT) {
        if sampled_at.elapsed() >= IDLE_TIMEOUT {
            let cpu_ms = read_cpu_ms();
            if cpu_ms < sampled_cpu_ms + MIN_BUSY_CPU_MS || Instant::now() >= deadline {
                return Ok(false);
            }
            sampled_at = Instant::now();
            sampled_cpu_ms = cpu_ms;
        }
        tokio::time::sleep(LOG_POLL_INTERVAL).await;
    }
    Ok(true)
}
