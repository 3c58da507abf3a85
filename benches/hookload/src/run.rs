//! `hookload run`: measures one workload against a gateway that is already running.

use crate::{
    api::ApiClient,
    load::{LoadGenerator, LoadReport},
    postern::PosternTarget,
    processes::is_existing_pid,
    report::{ResourceUsage, TrafficStats},
    sink::SinkConfig,
    svix::{ApplicationLayout, SvixTarget},
    target::Target,
    workload::Workload,
};
use anyhow::{Result, ensure};
use clap::value_parser;
use serde::Serialize;
use std::time::Duration;

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum TargetKind {
    Postern,
    Relay,
    /// Svix with one application per event type
    Svix,
    /// Svix with every endpoint in one application
    SvixOneApp,
}

#[derive(clap::Args)]
pub struct RunArgs {
    target: TargetKind,
    workload: Workload,
    /// The gateway's URL, such as http://127.0.0.1:8080
    #[arg(long)]
    url: String,
    /// The gateway's bearer token
    #[arg(
        long,
        env = "HOOKLOAD_TOKEN",
        hide_env_values = true,
        default_value = "none"
    )]
    token: String,
    /// Processes whose CPU time and memory are measured, with their descendants
    #[arg(long, value_delimiter = ',')]
    pids: Vec<u32>,
    /// Seconds of measured load
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=3600))]
    seconds: u64,
    /// Seconds of unmeasured load before the measurement
    #[arg(long = "warmup", value_name = "WARMUP", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u64).range(..=3600))]
    warmup_seconds: u64,
    /// Seconds to wait for deliveries after the load; those still missing count as lost
    #[arg(long = "drain", value_name = "DRAIN", default_value_t = 120)]
    #[arg(value_parser = value_parser!(u64).range(..=3600))]
    drain_timeout_seconds: u64,
    /// Publisher connections [default: the workload's]
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    connections: Option<u16>,
    /// Publish this many events per second (open loop), overriding the workload
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
}

/// Printed as one line of JSON.
#[derive(Serialize)]
struct RunReport {
    target: TargetKind,
    workload: Workload,
    seconds: u64,
    connections: u16,
    rate: Option<u32>,
    #[serde(flatten)]
    traffic: TrafficStats,
    #[serde(flatten)]
    usage: Option<ResourceUsage>,
}

pub async fn run_workload(args: RunArgs) -> Result<()> {
    let report = match args.target {
        // The relay accepts Postern's requests, so both receive identical bytes.
        TargetKind::Postern | TargetKind::Relay => {
            measure_target(&args, PosternTarget::default()).await?
        }
        TargetKind::Svix => {
            measure_target(&args, SvixTarget::new(ApplicationLayout::PerStream)).await?
        }
        TargetKind::SvixOneApp => {
            measure_target(&args, SvixTarget::new(ApplicationLayout::Shared)).await?
        }
    };
    println!("{}", serde_json::to_string(&report)?);
    Ok(())
}

async fn measure_target(args: &RunArgs, target: impl Target) -> Result<RunReport> {
    for &pid in &args.pids {
        ensure!(is_existing_pid(pid), "--pids: process {pid} does not exist");
    }
    let mut workload = args.workload.to_config();
    workload.events_per_second = args.rate.or(workload.events_per_second);
    workload.connection_count = args.connections.unwrap_or(workload.connection_count);

    let api = ApiClient::new(&args.url, args.token.clone())?;
    let mut generator = LoadGenerator::new(
        target,
        &api,
        workload,
        SinkConfig::default(),
        args.pids.clone(),
    )
    .await?;
    generator.drain_timeout = Duration::from_secs(args.drain_timeout_seconds);
    let warmup_duration = Duration::from_secs(args.warmup_seconds);
    let duration = Duration::from_secs(args.seconds);
    let LoadReport { traffic, usage } = generator.measure_load(warmup_duration, duration).await?;
    Ok(RunReport {
        target: args.target,
        workload: args.workload,
        seconds: args.seconds,
        connections: workload.connection_count,
        rate: workload.events_per_second,
        traffic,
        usage: if args.pids.is_empty() {
            None
        } else {
            Some(usage)
        },
    })
}
