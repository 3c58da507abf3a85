//! Runs each workload on the relay, on Svix if `--svix` is given, and then on each store.

use super::{
    BenchArgs,
    args::get_value_name,
    child_process::EnvVar,
    fixture::{Fixture, RunConfig, RunResult, WARMUP_DURATION},
    postgres::PostgresCluster,
    server::Server,
};
use crate::{
    load::LoadGenerator,
    payload::PayloadSet,
    report::TrafficStats,
    sink::SinkConfig,
    svix::{ApplicationLayout, SvixTarget},
    tls::{EXTRA_CA_FILE_VARIABLE, create_tls_acceptor},
    workload::{Workload, WorkloadConfig},
};
use anyhow::{Context, Result, ensure};
use std::{path::Path, time::Duration};

/// Workloads that need more than a [`WorkloadConfig`], and so are unavailable in `hookload run`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum WorkloadVariant {
    /// `spread` with the payloads of --payloads
    Mixed,
    /// `spread` to a receiver with TLS
    Https,
    /// 5,000 endpoints, each on its own port, that respond after 50 ms
    Ports,
}

impl WorkloadVariant {
    fn build_run_config(self, fixture: &Fixture<'_>, temp_directory: &Path) -> Result<RunConfig> {
        let mut config = RunConfig::from_workload(Workload::Spread.to_config());
        match self {
            Self::Mixed => {
                if let Some(directory) = &fixture.args.payload_directory {
                    config.target.sample_payloads = Some(PayloadSet::from_directory(directory)?);
                }
            }
            Self::Https => {
                let ca_file = temp_directory.join("ca.pem");
                config.sink.tls_acceptor = Some(create_tls_acceptor(&ca_file)?);
                config.env_vars.push(EnvVar {
                    name: EXTRA_CA_FILE_VARIABLE,
                    path: ca_file,
                });
            }
            Self::Ports => {
                let endpoint_count = fixture.scale_count(5000);
                config.workload.healthy_stream_count = endpoint_count;
                // Each endpoint handles 20 events/s. With few endpoints, a closed loop would build
                // a backlog that takes many minutes to deliver.
                if endpoint_count < 500 {
                    config.workload.events_per_second = Some(20 * endpoint_count as u32);
                }
                config.sink.response_delay = Duration::from_millis(50);
                config.sink.has_port_per_endpoint = true;
            }
        }
        Ok(config)
    }
}

struct WorkloadCase {
    name: String,
    /// `None` for a [`WorkloadVariant`].
    workload: Option<Workload>,
    config: RunConfig,
}

pub async fn run_workloads(
    fixtures: &[Fixture<'_>],
    workloads: &[Workload],
    variants: &[WorkloadVariant],
) -> Result<()> {
    let temp_directory = tempfile::tempdir()?;
    let mut cases = Vec::new();
    for workload in workloads {
        cases.push(WorkloadCase {
            name: get_value_name(workload),
            workload: Some(*workload),
            config: RunConfig::from_workload(workload.to_config()),
        });
    }
    for variant in variants {
        cases.push(WorkloadCase {
            name: get_value_name(variant),
            workload: None,
            config: variant.build_run_config(&fixtures[0], temp_directory.path())?,
        });
    }
    if !cases.is_empty() {
        print_table_header(fixtures[0].args);
    }
    for case in cases {
        run_case(fixtures, &case).await?;
    }
    Ok(())
}

async fn run_case(fixtures: &[Fixture<'_>], case: &WorkloadCase) -> Result<()> {
    let baselines = measure_baselines(&fixtures[0], case).await?;
    print_result_row(case, "relay", &baselines.relay, &baselines);
    if let Some(svix_result) = &baselines.svix {
        print_result_row(case, "Svix", svix_result, &baselines);
    }
    for fixture in fixtures {
        let measurement = fixture.measure_postern(&case.config);
        let Some(result) = fixture
            .run_measurement(case.name.clone(), measurement)
            .await
        else {
            continue;
        };
        print_result_row(case, fixture.store_kind.as_label(), &result, &baselines);
        if case.workload == Some(Workload::Spread) {
            let _ = fixture.spread_baseline.set(result.traffic);
        }
    }
    Ok(())
}

/// The results that every row of one workload is compared with.
struct Baselines {
    relay: RunResult,
    /// `None` if Svix failed or did not run this workload.
    svix: Option<RunResult>,
    has_svix_column: bool,
}

async fn measure_baselines(fixture: &Fixture<'_>, case: &WorkloadCase) -> Result<Baselines> {
    let name = &case.name;
    let relay = fixture
        .run_measurement(
            format!("{name} (relay)"),
            measure_relay(fixture, &case.config),
        )
        .await
        .with_context(|| format!("cannot measure `{name}` on the relay"))?;

    let is_default_workload = case
        .workload
        .is_some_and(|workload| Workload::DEFAULTS.contains(&workload));
    let svix = match &fixture.args.svix_binary {
        Some(binary) if is_default_workload => {
            let measurement = measure_svix(fixture, binary, case.config.workload);
            fixture
                .run_measurement(format!("{name} (Svix)"), measurement)
                .await
        }
        _ => None,
    };
    Ok(Baselines {
        relay,
        svix,
        has_svix_column: fixture.args.svix_binary.is_some(),
    })
}

async fn measure_relay(fixture: &Fixture<'_>, config: &RunConfig) -> Result<RunResult> {
    // The queue of a slow endpoint must not fill up, because that would block the publishers.
    let has_slow_endpoints = config.workload.slow_stream_count > 0;
    let queue_capacity = if has_slow_endpoints { 1 << 20 } else { 1024 };
    let run_once = async || {
        let relay = Server::start_relay(queue_capacity, &config.env_vars).await?;
        fixture
            .measure_server(config, &relay, vec![relay.get_pid()])
            .await
    };
    fixture.measure_median(config.workload, run_once).await
}

/// Svix does not guarantee ordering, and its backlog may exceed the drain timeout. Its violations
/// therefore appear in its row, but do not fail the benchmark.
async fn measure_svix(
    fixture: &Fixture<'_>,
    binary: &Path,
    workload: WorkloadConfig,
) -> Result<RunResult> {
    let run_once = async || {
        let cluster = PostgresCluster::start_server(&[])?;
        let svix = Server::start_svix(binary, &cluster).await?;
        let idle_rss_mib = svix.read_process_tree().read_rss_mib();
        let pids = vec![svix.get_pid(), cluster.read_pid()?];
        let target = SvixTarget::new(ApplicationLayout::PerStream);
        let generator =
            LoadGenerator::new(target, &svix.api, workload, SinkConfig::default(), pids).await?;
        let report = generator
            .measure_load(WARMUP_DURATION, fixture.load_duration)
            .await?;
        ensure!(
            report.traffic.delivered > 0,
            "Svix delivered no events; first publish error: {:?}",
            report.traffic.first_error
        );
        Ok(RunResult::new(report, idle_rss_mib))
    };
    fixture.measure_median(workload, run_once).await
}

fn print_table_header(args: &BenchArgs) {
    let mut numeric_columns = vec!["Accepted/s", "Delivered/s", "Of the relay"];
    if args.svix_binary.is_some() {
        numeric_columns.push("Over Svix");
    }
    numeric_columns.extend([
        "p50 / p99 ms",
        "Lost / repeated / out of order / refused",
        "CPU ms per 1,000",
        "Idle / peak RSS MiB",
    ]);
    println!("| Workload | Target | {} |", numeric_columns.join(" | "));
    println!("| --- | --- |{}", " ---: |".repeat(numeric_columns.len()));
}

fn print_result_row(
    case: &WorkloadCase,
    target_label: &str,
    result: &RunResult,
    baselines: &Baselines,
) {
    let RunResult {
        traffic,
        usage,
        idle_rss_mib,
    } = result;
    let cpu_times: Vec<_> = usage
        .cpu_ms_per_1000_by_pid
        .iter()
        .map(|cpu_ms| format!("{cpu_ms:.0}"))
        .collect();
    let mut cells = vec![
        format!("`{}`", case.name),
        target_label.to_owned(),
        format!("{:.0}", traffic.accepted_per_s),
        format!("{:.0}", traffic.delivered_per_s),
    ];
    cells.extend(format_ratio_cells(case.config.workload, traffic, baselines));
    cells.extend([
        traffic.format_latency(),
        format!(
            "{} / {} / {} / {}",
            traffic.lost,
            traffic.duplicates,
            traffic.count_misdelivered(),
            traffic.rejected
        ),
        cpu_times.join(" + "),
        format!("{idle_rss_mib:.0} / {:.0}", usage.peak_rss_mib_by_pid[0]),
    ]);
    println!("| {} |", cells.join(" | "));
}

/// The relay cell is empty in an open loop, and the Svix cell is empty if Svix has no result.
fn format_ratio_cells(
    workload: WorkloadConfig,
    traffic: &TrafficStats,
    baselines: &Baselines,
) -> Vec<String> {
    let relay_cell = if workload.is_open_loop() {
        String::new()
    } else {
        format_ratio(workload, traffic, &baselines.relay.traffic)
    };
    let mut cells = vec![relay_cell];
    if baselines.has_svix_column {
        cells.push(match &baselines.svix {
            Some(svix) => format_ratio(workload, traffic, &svix.traffic),
            None => String::new(),
        });
    }
    cells
}

/// Compares p50 and p99 latency in an open loop, and the delivery rate in a closed loop.
fn format_ratio(
    workload: WorkloadConfig,
    traffic: &TrafficStats,
    baseline: &TrafficStats,
) -> String {
    if workload.is_open_loop() {
        let p50_ratio = divide_latencies(traffic.p50_ms, baseline.p50_ms);
        let p99_ratio = divide_latencies(traffic.p99_ms, baseline.p99_ms);
        format!("{p50_ratio:.2} / {p99_ratio:.2}")
    } else {
        format!("{:.2}", traffic.delivered_per_s / baseline.delivered_per_s)
    }
}

fn divide_latencies(latency_ms: Option<f64>, baseline_ms: Option<f64>) -> f64 {
    match (latency_ms, baseline_ms) {
        (Some(latency_ms), Some(baseline_ms)) => latency_ms / baseline_ms,
        _ => f64::NAN,
    }
}
