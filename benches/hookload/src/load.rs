//! Connects a publisher and a sink to one gateway, and measures the traffic between them.

use crate::{
    api::ApiClient,
    delivery_log::DeliveryLog,
    processes::{ProcessTree, read_cpu_ms_by_pid, read_own_cpu_ms, wait_until_idle},
    publish_log::PublishLog,
    publisher::Publisher,
    report::{ResourceUsage, TrafficStats, round_to_tenth},
    sink::{Sink, SinkConfig},
    target::Target,
    workload::WorkloadConfig,
};
use anyhow::Result;
use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};
use tokio::time::sleep;

const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(120);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct LoadGenerator<T> {
    /// The nodes to publish to. Connections are assigned round-robin.
    pub node_addresses: Vec<SocketAddr>,
    /// Deliveries that have not arrived this long after publishing ends count as lost.
    pub drain_timeout: Duration,
    workload: WorkloadConfig,
    pids: Vec<u32>,
    idle_rss_mib: f64,
    idle_pss_mib: f64,
    sink: Arc<Sink>,
    publisher: Arc<Publisher<T>>,
}

pub struct LoadReport {
    pub traffic: TrafficStats,
    pub usage: ResourceUsage,
}

/// The traffic that was generated while an operation ran, and the output of that operation.
pub struct PhaseResult<R> {
    pub traffic: TrafficStats,
    pub output: R,
}

impl<T> Drop for LoadGenerator<T> {
    fn drop(&mut self) {
        self.sink.close_listeners();
    }
}

impl<T: Target> LoadGenerator<T> {
    /// Starts a sink and subscribes its endpoints on the gateway. CPU time and memory are measured
    /// for `pids` and their descendants.
    pub async fn new(
        mut target: T,
        api: &ApiClient,
        workload: WorkloadConfig,
        sink_config: SinkConfig,
        pids: Vec<u32>,
    ) -> Result<Self> {
        let idle_processes = ProcessTree::from_root_pids(&pids);
        let idle_rss_mib = round_to_tenth(idle_processes.read_rss_mib());
        let idle_pss_mib = round_to_tenth(idle_processes.read_pss_mib());

        let sink = Sink::new(workload.count_healthy_endpoints(), sink_config)?;
        let mut urls_by_stream = Vec::new();
        for stream_index in 0..workload.count_streams() {
            let endpoint_indexes = workload.get_endpoint_indexes(stream_index);
            urls_by_stream.push(
                endpoint_indexes
                    .map(|index| sink.get_endpoint_url(index))
                    .collect(),
            );
        }
        target.create_subscriptions(api, &urls_by_stream).await?;
        let publisher = Publisher::new(target, api, &workload)?;
        Ok(Self {
            node_addresses: vec![api.address],
            drain_timeout: DEFAULT_DRAIN_TIMEOUT,
            workload,
            pids,
            idle_rss_mib,
            idle_pss_mib,
            sink,
            publisher,
        })
    }

    /// Publishes for `warmup_duration` to the healthy streams only, and then measures the whole
    /// workload for `duration`.
    pub async fn measure_load(
        &self,
        warmup_duration: Duration,
        duration: Duration,
    ) -> Result<LoadReport> {
        let warmup_workload = WorkloadConfig {
            slow_stream_count: 0,
            ..self.workload
        };
        self.run_phase(warmup_workload, idle_for(warmup_duration))
            .await?;

        let cpu_before = self.sample_cpu_time();
        ProcessTree::from_root_pids(&self.pids).reset_peak_rss();
        let traffic = self.publish_during(idle_for(duration)).await?.traffic;
        let usage =
            self.read_resource_usage(&cpu_before, traffic.delivered + traffic.slow_delivered);
        Ok(LoadReport { traffic, usage })
    }

    /// Publishes until `operation` completes, and then waits for the deliveries.
    pub async fn publish_during<R>(
        &self,
        operation: impl Future<Output = Result<R>>,
    ) -> Result<PhaseResult<R>> {
        self.run_phase(self.workload, operation).await
    }

    /// An operation for [`Self::publish_during`] that ends after `delivery_count` deliveries.
    pub async fn wait_until_delivered(&self, delivery_count: usize) -> Result<()> {
        while self.sink.lock_log().deliveries.len() < delivery_count {
            sleep(DRAIN_POLL_INTERVAL).await;
        }
        Ok(())
    }

    async fn run_phase<R>(
        &self,
        workload: WorkloadConfig,
        operation: impl Future<Output = Result<R>>,
    ) -> Result<PhaseResult<R>> {
        let phase_id = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as u64 % (1 << 48);
        *self.sink.lock_log() = DeliveryLog {
            phase_id,
            ..DeliveryLog::default()
        };

        let phase = self
            .publisher
            .start_phase(phase_id, workload, &self.node_addresses)
            .await?;
        let output = operation.await?;
        let publish_log = phase.stop_publishing().await?;

        self.wait_for_deliveries(&workload, &publish_log).await;
        wait_until_idle(&self.pids).await;
        let traffic = TrafficStats::new(&workload, &publish_log, &self.sink.lock_log());
        Ok(PhaseResult { traffic, output })
    }

    /// Checks each expected delivery individually. Comparing counts would be wrong, because the
    /// gateway may have stored and delivered an event whose publish request failed.
    async fn wait_for_deliveries(&self, workload: &WorkloadConfig, publish_log: &PublishLog) {
        let mut pending = publish_log.iter_expected_deliveries(workload).peekable();
        let deadline = Instant::now() + self.drain_timeout;
        while pending.peek().is_some() && Instant::now() < deadline {
            while let Some(key) = pending.peek()
                && self.sink.lock_log().received_keys.contains(key)
            {
                pending.next();
            }
            sleep(DRAIN_POLL_INTERVAL).await;
        }
    }

    fn sample_cpu_time(&self) -> CpuSample {
        CpuSample {
            ms_by_pid: read_cpu_ms_by_pid(&self.pids),
            own_ms: read_own_cpu_ms(),
        }
    }

    fn read_resource_usage(&self, cpu_before: &CpuSample, delivery_count: usize) -> ResourceUsage {
        let cpu_after = self.sample_cpu_time();
        let deliveries_in_thousands = delivery_count as f64 / 1000.0;
        let compute_ms_per_1000 = |before_ms: u64, after_ms: u64| {
            round_to_tenth(after_ms.saturating_sub(before_ms) as f64 / deliveries_in_thousands)
        };
        let cpu_ms_per_1000_by_pid: Vec<f64> =
            std::iter::zip(&cpu_before.ms_by_pid, &cpu_after.ms_by_pid)
                .map(|(&before_ms, &after_ms)| compute_ms_per_1000(before_ms, after_ms))
                .collect();
        let peak_rss_mib_by_pid: Vec<f64> = self
            .pids
            .iter()
            .map(|&pid| round_to_tenth(ProcessTree::from_root_pids(&[pid]).read_peak_rss_mib()))
            .collect();
        ResourceUsage {
            cpu_ms_per_1000: round_to_tenth(cpu_ms_per_1000_by_pid.iter().sum()),
            cpu_ms_per_1000_by_pid,
            tool_cpu_ms_per_1000: compute_ms_per_1000(cpu_before.own_ms, cpu_after.own_ms),
            idle_rss_mib: self.idle_rss_mib,
            idle_pss_mib: self.idle_pss_mib,
            peak_rss_mib: round_to_tenth(peak_rss_mib_by_pid.iter().sum()),
            peak_rss_mib_by_pid,
            end_pss_mib: round_to_tenth(ProcessTree::from_root_pids(&self.pids).read_pss_mib()),
        }
    }
}

/// Cumulative CPU time of each measured process tree, and of the load generator.
struct CpuSample {
    ms_by_pid: Vec<u64>,
    own_ms: u64,
}

/// An operation for [`LoadGenerator::publish_during`] that only sleeps. Its timer starts on the
/// first poll, so `duration` excludes the time to open the connections.
pub async fn idle_for(duration: Duration) -> Result<()> {
    sleep(duration).await;
    Ok(())
}
