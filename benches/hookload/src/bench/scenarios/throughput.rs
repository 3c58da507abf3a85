//! Throughput with a feature or under an adverse condition, mostly relative to a baseline run.

use super::{populated_store::PopulatedStore, units::format_mib};
use crate::{
    bench::{
        child_process::{EnvVar, capture_stdout},
        fixture::{Fixture, RunConfig, RunResult},
        gateway::{Gateway, StoreKind},
        seed,
    },
    load::LoadGenerator,
    postern::{IngestMode, PosternTarget, WEBHOOKS_PATH},
    publish_log::RejectionCounts,
    report::TrafficStats,
    workload::{Workload, WorkloadConfig},
};
use anyhow::{Result, ensure};
use serde_json::json;
use std::{
    path::{Path, PathBuf},
    process::Command,
};

pub async fn measure_batches(fixture: &Fixture<'_>) -> Result<()> {
    let workload = WorkloadConfig {
        batch_size: 100,
        connection_count: 8,
        ..Workload::Spread.to_config()
    };
    let config = RunConfig::from_workload(workload);
    measure_against_spread(fixture, "batches of 100", &config).await
}

pub async fn measure_chain_logs(fixture: &Fixture<'_>) -> Result<()> {
    let mut config = RunConfig::from_workload(Workload::Spread.to_config());
    config.target.ingest_mode = IngestMode::ChainLog;
    measure_against_spread(fixture, "provisional chain logs", &config).await
}

pub async fn measure_github_source(fixture: &Fixture<'_>) -> Result<()> {
    let workload = WorkloadConfig {
        payload_bytes: 8 << 10,
        ..Workload::Spread.to_config()
    };
    let mut config = RunConfig::from_workload(workload);
    let baseline = fixture.measure_postern(&config).await?.traffic;
    config.target.ingest_mode = IngestMode::GitHub;
    let traffic = fixture.measure_postern(&config).await?.traffic;
    let label = "8 KiB through the source, against the publish API";
    print_comparison(fixture, label, &traffic, &baseline);
    Ok(())
}

pub async fn measure_schema_validation(fixture: &Fixture<'_>) -> Result<()> {
    let string_schema = json!({ "type": "string" });
    let count_schema = json!({ "type": "integer", "minimum": 0 });
    let item_schema = json!({
        "required": ["sku"],
        "properties": {
            "sku": string_schema,
            "title": string_schema,
            "quantity": count_schema,
            "price": count_schema,
        },
    });
    let customer_schema = json!({
        "type": "object",
        "properties": { "id": string_schema, "email": string_schema },
    });
    let mut config = RunConfig::from_workload(Workload::Spread.to_config());
    config.target.payload_schema = Some(json!({
        "type": "object",
        "required": ["customer", "items"],
        "properties": {
            "customer": customer_schema,
            "items": { "type": "array", "items": item_schema },
        },
    }));
    measure_against_spread(fixture, "with a schema", &config).await
}

pub async fn measure_keyed_ordering(fixture: &Fixture<'_>) -> Result<()> {
    let target = PosternTarget::from_endpoint_settings(json!({ "ordering": "keyed" }));
    let workload = WorkloadConfig {
        ordering_key_count: 1000,
        ..Workload::Single.to_config()
    };
    let config = RunConfig::new(target, workload);
    measure_against_spread(fixture, "one endpoint, 1,000 keys", &config).await
}

pub async fn measure_transform(fixture: &Fixture<'_>) -> Result<()> {
    let config = RunConfig::new(build_transform_target(), Workload::Spread.to_config());
    measure_against_spread(fixture, "with the `cloudevents` transform", &config).await
}

pub fn build_transform_target() -> PosternTarget {
    PosternTarget::from_endpoint_settings(json!({ "transform": { "plugin": "cloudevents" } }))
}

pub async fn measure_slow_disk(fixture: &Fixture<'_>) -> Result<()> {
    let temp_directory = tempfile::tempdir()?;
    let library_path = compile_slow_sync_library(temp_directory.path()).await?;
    let build_slow_config = |workload: Workload| {
        let mut config = RunConfig::from_workload(workload.to_config());
        config.env_vars.push(EnvVar {
            name: "LD_PRELOAD",
            path: library_path.clone(),
        });
        config
    };

    let spread_config = build_slow_config(Workload::Spread);
    measure_against_spread(fixture, "2 ms more for each sync", &spread_config).await?;

    let single_config = build_slow_config(Workload::Single);
    let traffic = fixture.measure_postern(&single_config).await?.traffic;
    let baseline_config = RunConfig::from_workload(Workload::Single.to_config());
    let baseline = fixture.measure_postern(&baseline_config).await?.traffic;
    let label = "2 ms more for each sync, against `single`";
    print_comparison(fixture, label, &traffic, &baseline);
    Ok(())
}

/// Returns the path of a shared library that adds 2 ms to each `fsync` and `fdatasync`.
pub async fn compile_slow_sync_library(output_directory: &Path) -> Result<PathBuf> {
    let source_path = output_directory.join("slow_sync.c");
    let library_path = output_directory.join("slow_sync.so");
    std::fs::write(&source_path, include_str!("../../../slow_sync.c"))?;
    let mut command = Command::new("cc");
    command
        .args(["-shared", "-fPIC", "-DDELAY_US=2000", "-o"])
        .args([&library_path, &source_path]);
    capture_stdout(command).await?;
    Ok(library_path)
}

pub async fn measure_overload(fixture: &Fixture<'_>) -> Result<()> {
    let connection_count = fixture.scale_count(1000).try_into()?;
    let workload = WorkloadConfig {
        batch_size: 100,
        connection_count,
        ..Workload::Spread.to_config()
    };
    let config = RunConfig::from_workload(workload);
    let RunResult { traffic, usage, .. } = fixture.measure_postern(&config).await?;
    fixture.print_row(
        format!("while {connection_count} connections publish batches of 100"),
        format!(
            "accepted {:.0}/s, delivered {:.0}/s",
            traffic.accepted_per_s, traffic.delivered_under_load_per_s
        ),
    );
    fixture.print_row(
        "refused requests",
        format_rejections(&traffic.rejection_counts),
    );
    fixture.print_row("peak RSS", format_mib(usage.peak_rss_mib_by_pid[0]));
    for rejection in traffic.rejection_counts.keys().flatten() {
        ensure!(
            rejection.has_retry_after,
            "a response with status {} had no `Retry-After` header",
            rejection.status
        );
    }
    Ok(())
}

fn format_rejections(rejection_counts: &RejectionCounts) -> String {
    if rejection_counts.is_empty() {
        return "none".into();
    }
    let descriptions: Vec<_> = rejection_counts
        .iter()
        .map(|(rejection, count)| match rejection {
            Some(rejection) => format!("{count} got {rejection}"),
            None => format!("{count} got no answer"),
        })
        .collect();
    descriptions.join(", ")
}

/// Three nodes on one PostgreSQL database, and a load generator that publishes to all of them.
pub struct MultiNodeDeployment {
    pub generator: LoadGenerator<PosternTarget>,
    nodes: [Gateway; 3],
}

impl MultiNodeDeployment {
    pub async fn new(initial_node: Gateway, workload: WorkloadConfig) -> Result<Self> {
        let nodes = [
            initial_node.start_peer().await?,
            initial_node.start_peer().await?,
            initial_node,
        ];
        let mut generator = nodes[0]
            .create_load_generator(PosternTarget::default(), workload)
            .await?;
        generator.node_addresses = nodes.iter().map(|node| node.api.address).collect();
        Ok(Self { generator, nodes })
    }
}

pub async fn measure_multiple_nodes(fixture: &Fixture<'_>) -> Result<()> {
    if fixture.store_kind != StoreKind::Postgres {
        return Ok(());
    }
    let workload = Workload::Spread.to_config();
    let run_once = async || {
        let deployment = MultiNodeDeployment::new(fixture.start_gateway().await?, workload).await?;
        let report = fixture.measure_load(&deployment.generator).await?;
        let idle_rss_mib = report.usage.idle_rss_mib;
        Ok(RunResult::new(report, idle_rss_mib))
    };
    let traffic = fixture.measure_median(workload, run_once).await?.traffic;
    compare_with_spread(fixture, "three nodes", &traffic).await?;

    // Only one node at a time delivers to the endpoint, so two of these three measurements
    // publish to a node other than the one that delivers.
    let workload = Workload::Latency.to_config();
    let mut deployment = MultiNodeDeployment::new(fixture.start_gateway().await?, workload).await?;
    for (index, node) in deployment.nodes.iter().enumerate() {
        deployment.generator.node_addresses = vec![node.api.address];
        let traffic = fixture.measure_load(&deployment.generator).await?.traffic;
        fixture.print_row(
            format!("p50 / p99, publishing to node {}", index + 1),
            format!("{} ms", traffic.format_latency()),
        );
    }
    Ok(())
}

/// Replaces the catalogue of `store`, so it must be the last scenario that uses it.
pub async fn measure_populated_store(fixture: &Fixture<'_>, store: &PopulatedStore) -> Result<()> {
    let gateway = &store.gateway;
    let page = gateway.api.get_json(WEBHOOKS_PATH).await?;
    for endpoint in page["data"].as_array().into_iter().flatten() {
        let endpoint_id = endpoint["id"].as_str().unwrap_or_default();
        let endpoint_path = format!("{WEBHOOKS_PATH}/{endpoint_id}");
        seed::set_endpoint_disabled(&gateway.api, &endpoint_path, true).await?;
    }
    let generator = gateway
        .create_load_generator(PosternTarget::default(), Workload::Spread.to_config())
        .await?;
    let label = format!("on a store of {:.0} MiB", gateway.read_store_size_mib()?);
    let traffic = fixture.measure_load(&generator).await?.traffic;
    compare_with_spread(fixture, &label, &traffic).await
}

async fn measure_against_spread(
    fixture: &Fixture<'_>,
    label: &str,
    config: &RunConfig,
) -> Result<()> {
    let traffic = fixture.measure_postern(config).await?.traffic;
    compare_with_spread(fixture, label, &traffic).await
}

/// Prints `traffic` relative to `spread`, which is measured first if it has not run on this store.
pub async fn compare_with_spread(
    fixture: &Fixture<'_>,
    label: &str,
    traffic: &TrafficStats,
) -> Result<()> {
    let baseline = match fixture.spread_baseline.get() {
        Some(baseline) => baseline,
        None => {
            let config = RunConfig::from_workload(Workload::Spread.to_config());
            let result = fixture.measure_postern(&config).await?;
            fixture.spread_baseline.get_or_init(|| result.traffic)
        }
    };
    let label = format!("{label}, against `spread`");
    print_comparison(fixture, &label, traffic, baseline);
    Ok(())
}

pub fn print_comparison(
    fixture: &Fixture<'_>,
    label: &str,
    traffic: &TrafficStats,
    baseline: &TrafficStats,
) {
    let accepted = format_relative_rate(traffic.accepted_per_s, baseline.accepted_per_s);
    let delivered = format_relative_rate(traffic.delivered_per_s, baseline.delivered_per_s);
    fixture.print_row(
        label,
        format!(
            "accepted {accepted}, delivered {delivered}; {} refused",
            traffic.rejected
        ),
    );
}

fn format_relative_rate(rate: f64, baseline_rate: f64) -> String {
    let ratio = rate / baseline_rate;
    format!("{rate:.0}/s ({ratio:.2} of {baseline_rate:.0})")
}
