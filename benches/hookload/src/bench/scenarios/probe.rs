//! A constant-rate load on one healthy endpoint. Its latency shows how other work on the gateway
//! affects unrelated deliveries.

use super::units::format_mib;
use crate::{
    bench::{fixture::Fixture, gateway::Gateway},
    load::{LoadGenerator, PhaseResult},
    postern::PosternTarget,
    report::TrafficStats,
    workload::{Workload, WorkloadConfig},
};
use anyhow::Result;
use serde_json::Value;

pub struct LatencyProbe {
    generator: LoadGenerator<PosternTarget>,
    baseline: TrafficStats,
}

impl LatencyProbe {
    /// Replaces the gateway's catalogue with one that includes `extra_catalogue_entries`, and
    /// measures the baseline latency.
    pub async fn new(
        fixture: &Fixture<'_>,
        gateway: &Gateway,
        events_per_second: u32,
        extra_catalogue_entries: Vec<Value>,
    ) -> Result<Self> {
        let target = PosternTarget {
            extra_catalogue_entries,
            ..PosternTarget::default()
        };
        let workload = WorkloadConfig {
            events_per_second: Some(events_per_second),
            ..Workload::Latency.to_config()
        };
        let generator = gateway.create_load_generator(target, workload).await?;
        let baseline = fixture.measure_load(&generator).await?.traffic;
        Ok(Self {
            generator,
            baseline,
        })
    }

    /// Prints the probe's latency and the gateway's peak RSS while `operation` runs.
    pub async fn measure_during<R>(
        &self,
        fixture: &Fixture<'_>,
        gateway: &Gateway,
        label_suffix: &str,
        operation: impl Future<Output = Result<R>>,
    ) -> Result<R> {
        let result = self
            .run_phase(fixture, gateway, label_suffix, operation)
            .await?;
        Ok(result.output)
    }

    /// Like [`Self::measure_during`], and also prints the time to the publish's response.
    pub async fn measure_responses_during<R>(
        &self,
        fixture: &Fixture<'_>,
        gateway: &Gateway,
        label_suffix: &str,
        operation: impl Future<Output = Result<R>>,
    ) -> Result<R> {
        let result = self
            .run_phase(fixture, gateway, label_suffix, operation)
            .await?;
        fixture.print_row(
            format!("p50 / p99 to the response {label_suffix}"),
            format!(
                "{} ms (usually {})",
                result.traffic.format_response_time(),
                self.baseline.format_response_time()
            ),
        );
        Ok(result.output)
    }

    async fn run_phase<R>(
        &self,
        fixture: &Fixture<'_>,
        gateway: &Gateway,
        label_suffix: &str,
        operation: impl Future<Output = Result<R>>,
    ) -> Result<PhaseResult<R>> {
        gateway.read_process_tree().reset_peak_rss();
        let PhaseResult { traffic, output } = self.generator.publish_during(operation).await?;
        fixture.check_traffic(&traffic);
        fixture.print_row(
            format!("another endpoint's p50 / p99 {label_suffix}"),
            format!(
                "{} ms (usually {}); {} refused",
                traffic.format_latency(),
                self.baseline.format_latency(),
                traffic.rejected
            ),
        );
        let peak_rss_mib = gateway.read_process_tree().read_peak_rss_mib();
        fixture.print_row(format!("peak RSS {label_suffix}"), format_mib(peak_rss_mib));
        Ok(PhaseResult { traffic, output })
    }
}
