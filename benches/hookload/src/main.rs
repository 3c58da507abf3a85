//! Publishes events to a webhook gateway, receives its deliveries, and reports throughput,
//! latency and resource usage.

mod api;
mod bench;
mod delivery_log;
mod load;
mod marker;
mod payload;
mod postern;
mod processes;
mod publish_log;
mod publisher;
mod relay;
mod report;
mod run;
mod sink;
mod svix;
mod target;
mod tls;
mod workload;

use clap::Parser;
use tokio::runtime::Builder;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(about)]
enum Command {
    /// Start Postern, compare it with the relay, and print Markdown tables
    Bench(bench::BenchArgs),
    /// Run one workload against a gateway that is already listening
    Run(run::RunArgs),
    /// Serve the storage-free relay: the upper bound for any gateway on this machine
    Relay(relay::RelayArgs),
}

fn main() -> anyhow::Result<()> {
    // reqwest requires a TLS provider even for plain HTTP.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let command = Command::parse();
    let mut runtime_builder = match command {
        // One thread, so that the load generator takes at most one core from the gateway.
        Command::Bench(_) | Command::Run(_) => Builder::new_current_thread(),
        Command::Relay(_) => Builder::new_multi_thread(),
    };
    let runtime = runtime_builder.enable_all().build()?;
    match command {
        Command::Bench(args) => runtime.block_on(bench::run_benchmark(args)),
        Command::Run(args) => runtime.block_on(run::run_workload(args)),
        Command::Relay(args) => runtime.block_on(relay::serve_relay(args)),
    }
}
