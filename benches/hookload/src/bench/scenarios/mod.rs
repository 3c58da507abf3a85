//! Measurements that need more than one workload on an empty store. docs/performance.md describes
//! the method of each.

mod chains;
mod drain;
mod erasure;
mod flood;
mod interfaces;
mod isolation;
mod long_transaction;
mod migration;
mod plugins;
mod populated_store;
mod probe;
mod queues;
mod remote_database;
mod replay;
mod resource_usage;
mod retention;
mod storage;
mod throughput;
mod timing;
mod units;

use super::{args::get_value_name, fixture::Fixture, gateway::Gateway};
use crate::{
    postern::{IngestMode, PosternTarget, create_github_source},
    workload::Workload,
};
use anyhow::Result;
use populated_store::PopulatedStore;
use tokio::sync::OnceCell;

// Scenarios run in declaration order. Those from `Chains` onwards share one `PopulatedStore`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Scenario {
    /// Start-up time and idle memory
    Startup,
    /// Publishing in batches of 100
    Batch,
    /// Publishing chain logs
    ChainLog,
    /// Ingest through the GitHub source
    Github,
    /// `spread` with a schema
    Schema,
    /// `spread` with a transform
    Transform,
    /// One endpoint's queue with and without counter-signed receipts
    Receipts,
    /// One endpoint with `keyed` ordering
    Keyed,
    /// Three nodes compared with one (PostgreSQL only)
    Nodes,
    /// `spread` and `single` when each fsync takes 2 ms longer
    SlowDisk,
    /// Round trips and `spread` with 1 ms to the database and 2 ms fsyncs (PostgreSQL only)
    RemoteDatabase,
    /// `spread` while another session holds an old snapshot (PostgreSQL only)
    LongTransaction,
    /// 1,000 connections that publish batches as fast as they can
    Overload,
    /// The cost of a family plugin for each message
    Plugins,
    /// Latency while 10,000 events are queued for an unresponsive endpoint
    Hanging,
    /// Latency while another tenant's plugin runs an infinite loop
    Looping,
    /// Latency and memory under 200 large or slow uploads
    Uploads,
    /// Latency while another tenant publishes batches to 100 endpoints
    Flood,
    /// A 50 ms receiver under `strict` and `keyed` ordering
    Ordering,
    /// The store's size under short retention
    Retention,
    /// Stored bytes per delivered message
    Storage,
    /// 1,000 tenants
    Tenants,
    /// 100,000 endpoints
    Endpoints,
    /// Memory and start-up with 5,000,000 events queued
    Backlog,
    /// `spread` while retention deletes 5,000,000 finished events
    Aged,
    /// Upgrading a store of 1,000,000 events that --previous wrote
    Migration,
    /// Heads, reorganisations and retractions with 1,000,000 events stored
    Chains,
    /// Delivering all of a backlog of 1,000,000 events
    Drain,
    /// Every list request with 1,000,000 events stored
    Lists,
    /// Opening each console page with 1,000,000 events stored
    Console,
    /// Each read-only command with 1,000,000 events stored, and publishing a file
    Cli,
    /// Replaying 1,000,000 events
    Replay,
    /// Recovering 1,000,000 events
    Recovery,
    /// Erasing one subject with 1,000,000 events stored
    Erasure,
    /// `spread` on the store with 1,000,000 events
    Full,
}

/// Compiles the components that scenarios use, so that compilation does not affect their memory
/// and latency results.
pub async fn precompile_plugins(fixture: &Fixture<'_>, gateway: &Gateway) -> Result<()> {
    let target = PosternTarget {
        ingest_mode: IngestMode::ChainLog,
        ..throughput::build_transform_target()
    };
    gateway
        .create_load_generator(target, Workload::Single.to_config())
        .await?;
    create_github_source(&gateway.api).await?;
    fixture.upload_plugin(&gateway.api, "test-family").await
}

pub async fn run_scenarios(fixture: &Fixture<'_>, scenarios: &[Scenario]) {
    if !scenarios.is_empty() {
        println!();
        println!("| Scenario | Store | Measure | Result |");
        println!("| --- | --- | --- | --- |");
    }
    let shared_store = OnceCell::new();
    for scenario in scenarios {
        let measurement = Box::pin(run_scenario(fixture, *scenario, &shared_store));
        fixture
            .run_measurement(get_value_name(scenario), measurement)
            .await;
    }
}

async fn run_scenario(
    fixture: &Fixture<'_>,
    scenario: Scenario,
    shared_store: &OnceCell<PopulatedStore>,
) -> Result<()> {
    let get_store = || shared_store.get_or_try_init(|| PopulatedStore::new(fixture));
    match scenario {
        Scenario::Startup => resource_usage::measure_startup(fixture).await,
        Scenario::Batch => throughput::measure_batches(fixture).await,
        Scenario::ChainLog => throughput::measure_chain_logs(fixture).await,
        Scenario::Github => throughput::measure_github_source(fixture).await,
        Scenario::Schema => throughput::measure_schema_validation(fixture).await,
        Scenario::Transform => throughput::measure_transform(fixture).await,
        Scenario::Receipts => queues::measure_receipts(fixture).await,
        Scenario::Keyed => throughput::measure_keyed_ordering(fixture).await,
        Scenario::Nodes => throughput::measure_multiple_nodes(fixture).await,
        Scenario::SlowDisk => throughput::measure_slow_disk(fixture).await,
        Scenario::RemoteDatabase => remote_database::measure_remote_database(fixture).await,
        Scenario::LongTransaction => long_transaction::measure_long_transaction(fixture).await,
        Scenario::Overload => throughput::measure_overload(fixture).await,
        Scenario::Plugins => plugins::measure_plugin_calls(fixture).await,
        Scenario::Hanging => isolation::measure_unresponsive_endpoint(fixture).await,
        Scenario::Looping => isolation::measure_looping_plugin(fixture).await,
        Scenario::Uploads => isolation::measure_uploads(fixture).await,
        Scenario::Flood => flood::measure_flood(fixture).await,
        Scenario::Ordering => queues::measure_ordering_modes(fixture).await,
        Scenario::Retention => retention::measure_store_size(fixture).await,
        Scenario::Storage => storage::measure_storage(fixture).await,
        Scenario::Tenants => resource_usage::measure_many_tenants(fixture).await,
        Scenario::Endpoints => resource_usage::measure_many_endpoints(fixture).await,
        Scenario::Backlog => resource_usage::measure_backlog(fixture).await,
        Scenario::Aged => retention::measure_spread_during_cleanup(fixture).await,
        Scenario::Migration => migration::measure_migration(fixture).await,
        Scenario::Chains => chains::measure_chain_updates(fixture, get_store().await?).await,
        Scenario::Drain => drain::measure_drain(fixture, get_store().await?).await,
        Scenario::Lists => interfaces::measure_list_requests(fixture, get_store().await?).await,
        Scenario::Console => interfaces::measure_console_pages(fixture, get_store().await?).await,
        Scenario::Cli => interfaces::measure_cli(fixture, get_store().await?).await,
        Scenario::Replay => replay::measure_replay(fixture, get_store().await?).await,
        Scenario::Recovery => replay::measure_recovery(fixture, get_store().await?).await,
        Scenario::Erasure => erasure::measure_erasures(fixture, get_store().await?).await,
        Scenario::Full => throughput::measure_populated_store(fixture, get_store().await?).await,
    }
}
