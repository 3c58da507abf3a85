//! PostgreSQL behind 1 ms of network round-trip time, on a disk whose syncs take 2 ms longer.

use super::{
    throughput::{MultiNodeDeployment, compare_with_spread, compile_slow_sync_library},
    units::format_duration,
};
use crate::{
    bench::{
        child_process::{EnvVar, capture_stdout},
        fixture::{Fixture, RunConfig, RunResult},
        gateway::{Gateway, StoreKind},
        latency_proxy::Transfer,
        postgres::{PostgresCluster, build_psql_command},
    },
    postern::{MESSAGES_PATH, PosternTarget},
    target::format_event_type,
    workload::Workload,
};
use anyhow::{Context, Result};
use serde_json::json;
use std::{
    ops::Range,
    time::{Duration, Instant},
};

/// Lets each pooled connection prepare its statements before round trips are counted.
const WARMUP_PUBLISH_COUNT: usize = 50;
const SAMPLE_COUNT: usize = 201;

pub async fn measure_remote_database(fixture: &Fixture<'_>) -> Result<()> {
    if fixture.store_kind != StoreKind::Postgres {
        return Ok(());
    }
    let temp_directory = tempfile::tempdir()?;
    let env_vars = [EnvVar {
        name: "LD_PRELOAD",
        path: compile_slow_sync_library(temp_directory.path()).await?,
    }];
    let start_gateway = async || {
        let mut cluster = PostgresCluster::start_server(&env_vars)?;
        cluster.start_proxy().await?;
        fixture.start_gateway_on_cluster(cluster).await
    };

    let gateway = start_gateway().await?;
    measure_added_latency(fixture, gateway.get_cluster()?).await?;
    measure_round_trips(fixture, &gateway).await?;
    drop(gateway);

    let workload = Workload::Spread.to_config();
    let run_on_one_node = async || {
        let gateway = start_gateway().await?;
        let config = RunConfig::from_workload(workload);
        fixture
            .measure_server(&config, &gateway, gateway.get_pids()?)
            .await
    };
    let result = fixture.measure_median(workload, run_on_one_node).await?;
    compare_with_spread(fixture, "one node", &result.traffic).await?;

    let run_on_three_nodes = async || {
        let deployment = MultiNodeDeployment::new(start_gateway().await?, workload).await?;
        let report = fixture.measure_load(&deployment.generator).await?;
        let idle_rss_mib = report.usage.idle_rss_mib;
        Ok(RunResult::new(report, idle_rss_mib))
    };
    let result = fixture.measure_median(workload, run_on_three_nodes).await?;
    compare_with_spread(fixture, "three nodes", &result.traffic).await
}

async fn measure_added_latency(fixture: &Fixture<'_>, cluster: &PostgresCluster) -> Result<()> {
    let direct_ms = measure_empty_query_ms(&cluster.get_direct_url()).await?;
    let proxied_ms = measure_empty_query_ms(&cluster.get_url()).await?;
    fixture.print_row(
        "round-trip time that the proxy adds",
        format!("{:.2} ms", proxied_ms - direct_ms),
    );
    Ok(())
}

/// Returns the median of `SAMPLE_COUNT` queries, as timed by `psql`.
async fn measure_empty_query_ms(database_url: &str) -> Result<f64> {
    let mut commands = vec![r"\timing on"];
    commands.extend(["SELECT"; SAMPLE_COUNT]);
    let output = capture_stdout(build_psql_command(database_url, &commands)).await?;
    let mut durations_ms: Vec<f64> = output
        .lines()
        .filter_map(|line| line.strip_prefix("Time: ")?.split(' ').next()?.parse().ok())
        .collect();
    durations_ms.sort_by(f64::total_cmp);
    let median_ms = durations_ms.get(durations_ms.len() / 2).copied();
    median_ms.with_context(|| format!("psql printed no timings: {output:.200}"))
}

async fn measure_round_trips(fixture: &Fixture<'_>, gateway: &Gateway) -> Result<()> {
    let proxy = gateway.get_cluster()?.get_proxy()?;
    // Owns the sink that receives the deliveries.
    let _generator = gateway
        .create_load_generator(PosternTarget::default(), Workload::Single.to_config())
        .await?;
    let event_type = format_event_type(0);
    let mut publish_periods = Vec::new();
    proxy.start_recording();
    for index in 0..WARMUP_PUBLISH_COUNT + SAMPLE_COUNT {
        let message =
            json!({ "type": event_type, "sourceId": index.to_string(), "payload": { "n": index } });
        let started_at = Instant::now();
        gateway.api.post_json(MESSAGES_PATH, message).await?;
        publish_periods.push(started_at..Instant::now());
    }
    let transfers = proxy.stop_recording();

    let mut counts = Vec::new();
    let mut durations: Vec<Duration> = Vec::new();
    for period in &publish_periods[WARMUP_PUBLISH_COUNT..] {
        let count = count_round_trips(&transfers, period, event_type.as_bytes())
            .with_context(|| format!("no statement during a publish contained `{event_type}`"))?;
        counts.push(count);
        durations.push(period.end - period.start);
    }
    counts.sort_unstable();
    durations.sort_unstable();
    fixture.print_row(
        "round trips per publish of one sequential publisher",
        format!(
            "{} (from {} to {}), in {}",
            counts[SAMPLE_COUNT / 2],
            counts[0],
            counts[SAMPLE_COUNT - 1],
            format_duration(durations[SAMPLE_COUNT / 2])
        ),
    );
    Ok(())
}

/// Counts the round trips that begin and end within `period` on the last connection that sent
/// `event_type` in it. Returns `None` if none did.
fn count_round_trips(
    transfers: &[Transfer],
    period: &Range<Instant>,
    event_type: &[u8],
) -> Option<usize> {
    let transfers_in_period = transfers
        .iter()
        .filter(|transfer| period.contains(&transfer.received_at));
    let insert = transfers_in_period.clone().rfind(|transfer| {
        transfer.is_request && memchr::memmem::find(&transfer.bytes, event_type).is_some()
    })?;
    let own_transfers: Vec<_> = transfers_in_period
        .filter(|transfer| transfer.connection_index == insert.connection_index)
        .collect();
    let round_trips = own_transfers
        .windows(2)
        .filter(|pair| pair[0].is_request && !pair[1].is_request);
    Some(round_trips.count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_complete_round_trips_on_the_publishing_connection_are_counted() {
        let epoch = Instant::now();
        let get_time = |offset_ms| epoch + Duration::from_millis(offset_ms);
        let transfers: Vec<_> = [
            (0, true, "previous ping"),
            (0, false, "ready"),
            (0, true, "BEGIN"),
            (1, true, "poll"),
            (0, false, "ready"),
            (1, false, "ready"),
            (0, true, "INSERT order.placed"),
            (0, true, "pipelined COMMIT"),
            (0, false, "inserted"),
            (0, false, "ready"),
            (0, true, "ping"),
            (0, false, "ready"),
        ]
        .into_iter()
        .zip(0..)
        .map(|((connection_index, is_request, text), time)| Transfer {
            connection_index,
            is_request,
            received_at: get_time(time),
            bytes: text.into(),
        })
        .collect();
        let period = get_time(1)..get_time(11);
        assert_eq!(
            count_round_trips(&transfers, &period, b"order.placed"),
            Some(2)
        );
        assert_eq!(count_round_trips(&transfers, &period, b"absent"), None);
    }
}
