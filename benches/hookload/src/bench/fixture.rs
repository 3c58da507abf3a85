//! The state and helpers that the workloads and scenarios on one kind of store share.

use super::{
    BenchArgs,
    child_process::EnvVar,
    gateway::{Gateway, StoreKind},
    postgres::PostgresCluster,
    server::Server,
};
use crate::{
    api::{ApiClient, fetch_json},
    load::{LoadGenerator, LoadReport},
    postern::PosternTarget,
    report::{ResourceUsage, TrafficStats},
    sink::SinkConfig,
    workload::WorkloadConfig,
};
use anyhow::{Context, Result};
use hyper::Method;
use std::{
    cell::{Cell, OnceCell, RefCell},
    fmt::Display,
    path::Path,
    rc::Rc,
    time::Duration,
};

pub const WARMUP_DURATION: Duration = Duration::from_secs(1);

pub struct Fixture<'a> {
    pub args: &'a BenchArgs,
    pub store_kind: StoreKind,
    /// The duration of each measured load.
    pub load_duration: Duration,
    /// The result of the `spread` workload, which is the baseline of many scenarios.
    pub spread_baseline: OnceCell<TrafficStats>,
    plugin_cache_directory: &'a Path,
    /// The name of the running workload or scenario.
    measurement_name: RefCell<String>,
    failure_count: Cell<usize>,
}

/// A workload, with the configuration of the target, the sink and the servers that run it.
pub struct RunConfig {
    pub target: PosternTarget,
    pub workload: WorkloadConfig,
    pub sink: SinkConfig,
    pub env_vars: Vec<EnvVar>,
}

impl RunConfig {
    pub fn new(target: PosternTarget, workload: WorkloadConfig) -> Self {
        Self {
            target,
            workload,
            sink: SinkConfig::default(),
            env_vars: Vec::new(),
        }
    }

    pub fn from_workload(workload: WorkloadConfig) -> Self {
        Self::new(PosternTarget::default(), workload)
    }
}

pub struct RunResult {
    pub traffic: TrafficStats,
    pub usage: ResourceUsage,
    /// The RSS of the first node before any endpoint is created.
    pub idle_rss_mib: f64,
}

impl RunResult {
    pub fn new(report: LoadReport, idle_rss_mib: f64) -> Self {
        Self {
            traffic: report.traffic,
            usage: report.usage,
            idle_rss_mib,
        }
    }
}

impl<'a> Fixture<'a> {
    pub fn new(
        args: &'a BenchArgs,
        plugin_cache_directory: &'a Path,
        store_kind: StoreKind,
    ) -> Self {
        Self {
            args,
            store_kind,
            load_duration: Duration::from_secs(args.seconds),
            spread_baseline: OnceCell::new(),
            plugin_cache_directory,
            measurement_name: RefCell::default(),
            failure_count: Cell::new(0),
        }
    }

    pub fn get_failure_count(&self) -> usize {
        self.failure_count.get()
    }

    /// Multiplies `count` by `--scale`. The result is at least 1.
    pub fn scale_count(&self, count: usize) -> usize {
        ((count as f64 * self.args.scale).round() as usize).max(1)
    }

    pub async fn start_gateway(&self) -> Result<Gateway> {
        self.start_gateway_with_options(&[], &[]).await
    }

    pub async fn start_gateway_with_options(
        &self,
        serve_flags: &[&str],
        env_vars: &[EnvVar],
    ) -> Result<Gateway> {
        self.start_gateway_from_binary(&self.args.postern_binary, serve_flags, env_vars)
            .await
    }

    pub async fn start_gateway_from_binary(
        &self,
        binary: &Path,
        serve_flags: &[&str],
        env_vars: &[EnvVar],
    ) -> Result<Gateway> {
        Gateway::start_on_empty_store(
            binary,
            self.plugin_cache_directory,
            self.store_kind,
            serve_flags,
            env_vars,
        )
        .await
    }

    pub async fn start_gateway_on_cluster(&self, cluster: PostgresCluster) -> Result<Gateway> {
        let binary = &self.args.postern_binary;
        let cluster = Some(Rc::new(cluster));
        Gateway::start_node(binary, self.plugin_cache_directory, cluster, &[], &[]).await
    }

    pub async fn upload_plugin(&self, api: &ApiClient, plugin_name: &str) -> Result<()> {
        let path = self
            .args
            .plugin_directory
            .join(format!("{plugin_name}.wasm"));
        let component = std::fs::read(&path).with_context(|| {
            format!(
                "cannot read {}; set --plugins to its directory",
                path.display()
            )
        })?;
        let request = api.build_request(Method::PUT, &format!("/api/v2/plugins/{plugin_name}"));
        fetch_json(request.body(component)).await?;
        Ok(())
    }

    /// Runs `measurement`, whose rows are labelled `name`. An error or a timeout is printed as a
    /// row and returns `None`, so that the benchmark can continue.
    pub async fn run_measurement<T>(
        &self,
        name: String,
        measurement: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        self.measurement_name.replace(name);
        let timeout_seconds = self.args.timeout_seconds;
        let result = tokio::time::timeout(Duration::from_secs(timeout_seconds), measurement)
            .await
            .with_context(|| format!("exceeded --timeout of {timeout_seconds} s"));
        match result.flatten() {
            Ok(output) => Some(output),
            Err(error) => {
                self.record_failure(&format!("{error:#}"));
                None
            }
        }
    }

    fn record_failure(&self, message: &str) {
        self.failure_count.update(|count| count + 1);
        let escaped_message = message.replace('|', "\\|").replace('\n', " ");
        self.print_row("**failed**", escaped_message);
    }

    pub fn print_row(&self, label: impl Display, value: impl Display) {
        self.print_row_for_store(self.store_kind.as_label(), label, value);
    }

    pub fn print_row_for_store(&self, store_label: &str, label: impl Display, value: impl Display) {
        let name = self.measurement_name.borrow();
        println!("| `{name}` | {store_label} | {label} | {value} |");
    }

    /// Records a failure if nothing was delivered or a delivery guarantee was violated, and warns
    /// about rejected publishes. Call it for all traffic that a row reports.
    pub fn check_traffic(&self, traffic: &TrafficStats) {
        let violation_count = traffic.lost + traffic.duplicates + traffic.count_misdelivered();
        if violation_count > 0 || traffic.delivered == 0 {
            self.record_failure(&format!(
                "{} delivered, {}",
                traffic.delivered,
                traffic.format_violations()
            ));
        }
        if let Some(error) = &traffic.first_error {
            let name = self.measurement_name.borrow();
            eprintln!(
                "{name}: {} events were rejected; first error: {error}",
                traffic.rejected
            );
        }
    }

    pub async fn measure_load(
        &self,
        generator: &LoadGenerator<PosternTarget>,
    ) -> Result<LoadReport> {
        let report = generator
            .measure_load(WARMUP_DURATION, self.load_duration)
            .await?;
        self.check_traffic(&report.traffic);
        Ok(report)
    }

    /// Calls `run_once` `--runs` times and returns the median run: by p99 latency in an open loop,
    /// and by delivery rate in a closed loop.
    pub async fn measure_median(
        &self,
        workload: WorkloadConfig,
        run_once: impl AsyncFn() -> Result<RunResult>,
    ) -> Result<RunResult> {
        let mut results = Vec::new();
        for _ in 0..self.args.run_count {
            results.push(run_once().await?);
        }
        // The best run sorts first, so an even number of runs gives the worse of the middle two.
        let get_sort_key = |result: &RunResult| {
            if workload.is_open_loop() {
                result.traffic.p99_ms.unwrap_or(f64::INFINITY)
            } else {
                -result.traffic.delivered_per_s
            }
        };
        results.sort_by(|left, right| get_sort_key(left).total_cmp(&get_sort_key(right)));
        Ok(results.swap_remove(results.len() / 2))
    }

    /// Starts a new gateway for each run, and returns the median run.
    pub async fn measure_postern(&self, config: &RunConfig) -> Result<RunResult> {
        let run_once = async || {
            let gateway = self
                .start_gateway_with_options(&[], &config.env_vars)
                .await?;
            self.measure_server(config, &gateway, gateway.get_pids()?)
                .await
        };
        self.measure_median(config.workload, run_once).await
    }

    /// Performs one run on `server`, which must have no endpoints yet.
    pub async fn measure_server(
        &self,
        config: &RunConfig,
        server: &Server,
        pids: Vec<u32>,
    ) -> Result<RunResult> {
        let idle_rss_mib = server.read_process_tree().read_rss_mib();
        let generator = LoadGenerator::new(
            config.target.clone(),
            &server.api,
            config.workload,
            config.sink.clone(),
            pids,
        )
        .await?;
        let report = self.measure_load(&generator).await?;
        Ok(RunResult::new(report, idle_rss_mib))
    }
}
