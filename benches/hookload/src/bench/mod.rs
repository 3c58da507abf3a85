//! `hookload bench`: starts the servers to measure, and prints each result as a Markdown table row
//! as soon as it is available.

mod args;
mod child_process;
mod fixture;
mod gateway;
mod latency_proxy;
mod postgres;
mod scenarios;
mod seed;
mod server;
mod workloads;

pub use args::BenchArgs;

use crate::workload::Workload;
use anyhow::{Result, bail, ensure};
use args::get_value_name;
use fixture::Fixture;
use scenarios::Scenario;
use tokio::signal::unix::{SignalKind, signal};
use workloads::WorkloadVariant;

pub async fn run_benchmark(mut args: BenchArgs) -> Result<()> {
    ensure!(
        args.scale > 0.0 && args.scale <= 100.0,
        "--scale must be greater than 0 and at most 100; got {}",
        args.scale
    );
    if args.names.is_empty() {
        args.names = Workload::DEFAULTS.iter().map(get_value_name).collect();
    }
    if args
        .names
        .contains(&get_value_name(&WorkloadVariant::Mixed))
    {
        ensure!(
            args.payload_directory.is_some(),
            "`mixed` requires --payloads DIR, a directory of JSON payloads"
        );
    }
    if args.names.contains(&get_value_name(&Scenario::Migration)) {
        ensure!(
            args.previous_binary.is_some(),
            "`migration` requires --previous PROGRAM, an earlier `postern` binary"
        );
    }
    let mut sigterm = signal(SignalKind::terminate())?;
    // Cancelling `run_measurements` drops its servers, which stops them and deletes their stores.
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => bail!("interrupted by SIGINT"),
        _ = sigterm.recv() => bail!("terminated by SIGTERM"),
        result = run_measurements(&args) => result,
    }
}

async fn run_measurements(args: &BenchArgs) -> Result<()> {
    let plugin_cache = tempfile::tempdir()?;
    let fixtures: Vec<_> = args
        .get_store_kinds()
        .iter()
        .map(|&store_kind| Fixture::new(args, plugin_cache.path(), store_kind))
        .collect();
    let workloads: Vec<Workload> = args.get_selected_values();
    let mut variants: Vec<WorkloadVariant> = args.get_selected_values();
    let mut scenarios: Vec<Scenario> = args.get_selected_values();
    if args.payload_directory.is_none() && variants.contains(&WorkloadVariant::Mixed) {
        eprintln!("skipping `mixed`, which requires --payloads DIR");
        variants.retain(|variant| *variant != WorkloadVariant::Mixed);
    }
    if args.previous_binary.is_none() && scenarios.contains(&Scenario::Migration) {
        eprintln!("skipping `migration`, which requires --previous PROGRAM");
        scenarios.retain(|scenario| *scenario != Scenario::Migration);
    }

    // The first start compiles the standard family. Keep that cost out of the first measurement.
    let warmup_gateway = fixtures[0].start_gateway().await?;
    if !scenarios.is_empty() {
        scenarios::precompile_plugins(&fixtures[0], &warmup_gateway).await?;
    }
    drop(warmup_gateway);

    workloads::run_workloads(&fixtures, &workloads, &variants).await?;
    for fixture in &fixtures {
        scenarios::run_scenarios(fixture, &scenarios).await;
        // `plugins` uses no store, so it runs only with the first fixture.
        scenarios.retain(|scenario| *scenario != Scenario::Plugins);
    }
    let failure_count: usize = fixtures.iter().map(Fixture::get_failure_count).sum();
    ensure!(
        failure_count == 0,
        "{failure_count} measurements failed, or lost, duplicated or reordered an event"
    );
    Ok(())
}
