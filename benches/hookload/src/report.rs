//! Computes statistics from the publish and delivery logs. docs/performance.md defines each one.

use crate::{
    delivery_log::DeliveryLog,
    publish_log::{PublishLog, RejectionCounts},
    workload::WorkloadConfig,
};
use serde::Serialize;
use std::collections::HashMap;

/// The field names are part of the JSON output of `hookload run`.
#[derive(Clone, Serialize)]
pub struct TrafficStats {
    pub accepted_per_s: f64,
    pub delivered_per_s: f64,
    /// The rate up to the last acknowledgement, while delivery competes with ingestion.
    pub delivered_under_load_per_s: f64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    /// From publish to acknowledgement, of the delivered events.
    #[serde(skip)]
    pub response_p50_ms: Option<f64>,
    #[serde(skip)]
    pub response_p99_ms: Option<f64>,
    pub accepted: usize,
    pub rejected: usize,
    pub delivered: usize,
    pub lost: usize,
    pub duplicates: usize,
    pub out_of_order: usize,
    pub misrouted: usize,
    pub slow_delivered: usize,
    #[serde(skip)]
    pub rejection_counts: RejectionCounts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_error: Option<String>,
}

/// The field names are part of the JSON output of `hookload run`.
#[derive(Clone, Serialize)]
pub struct ResourceUsage {
    pub cpu_ms_per_1000: f64,
    pub cpu_ms_per_1000_by_pid: Vec<f64>,
    pub tool_cpu_ms_per_1000: f64,
    pub idle_rss_mib: f64,
    pub idle_pss_mib: f64,
    pub peak_rss_mib: f64,
    pub peak_rss_mib_by_pid: Vec<f64>,
    pub end_pss_mib: f64,
}

impl TrafficStats {
    pub fn new(
        workload: &WorkloadConfig,
        publish_log: &PublishLog,
        delivery_log: &DeliveryLog,
    ) -> Self {
        let summary = summarize_deliveries(workload, publish_log, delivery_log);
        let delivered = summary.sorted_latencies_us.len();
        let lost = publish_log
            .iter_expected_deliveries(workload)
            .filter(|key| !delivery_log.received_keys.contains(key))
            .count();
        let accepted = publish_log.iter_accepted_events().count();
        let last_acked_at_us = publish_log
            .iter_accepted_events()
            .map(|event| event.acked_at_us)
            .max()
            .unwrap_or(0);
        let delivered_under_load = delivery_log
            .deliveries
            .partition_point(|delivery| delivery.received_at_us <= last_acked_at_us);
        let compute_rate = |count: usize, ended_at_us: u64| {
            let elapsed_us = ended_at_us.saturating_sub(publish_log.started_at_us).max(1);
            round_to_tenth(count as f64 * 1e6 / elapsed_us as f64)
        };
        Self {
            accepted_per_s: compute_rate(accepted, last_acked_at_us),
            delivered_per_s: compute_rate(delivered, summary.last_received_at_us),
            delivered_under_load_per_s: compute_rate(delivered_under_load, last_acked_at_us),
            p50_ms: compute_percentile_ms(&summary.sorted_latencies_us, 50),
            p99_ms: compute_percentile_ms(&summary.sorted_latencies_us, 99),
            response_p50_ms: compute_percentile_ms(&summary.sorted_response_times_us, 50),
            response_p99_ms: compute_percentile_ms(&summary.sorted_response_times_us, 99),
            accepted,
            rejected: publish_log.rejected_event_count,
            delivered,
            lost,
            duplicates: delivery_log.duplicate_count,
            out_of_order: summary.out_of_order_count,
            misrouted: summary.misrouted_count,
            slow_delivered: delivery_log.slow_delivery_count,
            rejection_counts: publish_log.rejection_counts.clone(),
            first_error: publish_log.first_error.clone(),
        }
    }

    /// The "out of order" count of the Markdown reports, which includes misrouted deliveries.
    pub fn count_misdelivered(&self) -> usize {
        self.out_of_order + self.misrouted
    }

    pub fn format_violations(&self) -> String {
        format!(
            "{} lost, {} repeated, {} out of order",
            self.lost,
            self.duplicates,
            self.count_misdelivered()
        )
    }

    pub fn format_latency(&self) -> String {
        format_percentiles(self.p50_ms, self.p99_ms)
    }

    pub fn format_response_time(&self) -> String {
        format_percentiles(self.response_p50_ms, self.response_p99_ms)
    }
}

fn format_percentiles(p50_ms: Option<f64>, p99_ms: Option<f64>) -> String {
    match (p50_ms, p99_ms) {
        (Some(p50_ms), Some(p99_ms)) => format!("{p50_ms:.2} / {p99_ms:.2}"),
        _ => "nothing arrived".into(),
    }
}

/// Misrouted deliveries contribute only to `misrouted_count`.
#[derive(Default)]
struct DeliverySummary {
    sorted_latencies_us: Vec<u64>,
    sorted_response_times_us: Vec<u64>,
    last_received_at_us: u64,
    out_of_order_count: usize,
    misrouted_count: usize,
}

/// The scope within which deliveries must be in order.
#[derive(PartialEq, Eq, Hash)]
struct OrderingScope {
    endpoint_index: usize,
    ordering_key: Option<u64>,
}

fn summarize_deliveries(
    workload: &WorkloadConfig,
    publish_log: &PublishLog,
    delivery_log: &DeliveryLog,
) -> DeliverySummary {
    let mut summary = DeliverySummary {
        sorted_latencies_us: Vec::with_capacity(delivery_log.deliveries.len()),
        ..DeliverySummary::default()
    };
    let mut latest_send_times_us = HashMap::new();
    for delivery in &delivery_log.deliveries {
        let stream_index = workload.get_stream_index(delivery.sequence);
        if !workload
            .get_endpoint_indexes(stream_index)
            .contains(&delivery.endpoint_index)
        {
            summary.misrouted_count += 1;
            continue;
        }

        // Concurrent publishes are unordered. An event is out of order only if it arrives after
        // one that was sent after its acknowledgement.
        let scope = OrderingScope {
            endpoint_index: delivery.endpoint_index,
            ordering_key: workload.get_ordering_key(delivery.sequence),
        };
        let latest_sent_at_us = latest_send_times_us.entry(scope).or_insert(0);
        if let Some(&Some(acked_at_us)) = publish_log.ack_times_us.get(delivery.sequence as usize) {
            summary.out_of_order_count += usize::from(acked_at_us < *latest_sent_at_us);
            let response_time_us = acked_at_us.saturating_sub(delivery.sent_at_us);
            summary.sorted_response_times_us.push(response_time_us);
        }
        *latest_sent_at_us = delivery.sent_at_us.max(*latest_sent_at_us);

        let latency_us = delivery.received_at_us.saturating_sub(delivery.sent_at_us);
        summary.sorted_latencies_us.push(latency_us);
        summary.last_received_at_us = delivery.received_at_us;
    }
    summary.sorted_latencies_us.sort_unstable();
    summary.sorted_response_times_us.sort_unstable();
    summary
}

/// Uses the nearest-rank method. Returns `None` if `sorted_latencies_us` is empty.
fn compute_percentile_ms(sorted_latencies_us: &[u64], percentile: usize) -> Option<f64> {
    let rank = (sorted_latencies_us.len() * percentile).div_ceil(100);
    let index = rank.checked_sub(1)?;
    Some(sorted_latencies_us[index] as f64 / 1000.0)
}

pub fn round_to_tenth(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{delivery_log::EndpointKind, marker::Marker, workload::Workload};

    struct TestDelivery {
        endpoint_index: usize,
        sequence: u64,
        sent_at_us: u64,
    }

    fn compute_stats(
        workload: Workload,
        ack_times_us: &[Option<u64>],
        deliveries: &[TestDelivery],
    ) -> TrafficStats {
        let mut delivery_log = DeliveryLog::default();
        for delivery in deliveries {
            let marker = Marker {
                phase_id: 0,
                sequence: delivery.sequence,
                sent_at_us: delivery.sent_at_us,
            };
            delivery_log.record_delivery(
                delivery.endpoint_index,
                EndpointKind::Healthy,
                marker,
                1000,
            );
        }
        let publish_log = PublishLog {
            ack_times_us: ack_times_us.to_vec(),
            ..PublishLog::default()
        };
        TrafficStats::new(&workload.to_config(), &publish_log, &delivery_log)
    }

    #[test]
    fn event_is_out_of_order_only_if_acknowledged_before_the_other_was_sent() {
        let swapped = [
            TestDelivery {
                endpoint_index: 0,
                sequence: 1,
                sent_at_us: 20,
            },
            TestDelivery {
                endpoint_index: 0,
                sequence: 0,
                sent_at_us: 10,
            },
        ];
        let concurrent = compute_stats(Workload::Single, &[Some(25), Some(30)], &swapped);
        assert_eq!(concurrent.out_of_order, 0);
        let sequential = compute_stats(Workload::Single, &[Some(15), Some(30)], &swapped);
        assert_eq!(sequential.out_of_order, 1);
    }

    #[test]
    fn lost_counts_accepted_events_per_endpoint() {
        let deliveries = [TestDelivery {
            endpoint_index: 3,
            sequence: 0,
            sent_at_us: 1,
        }];
        let fanout = compute_stats(Workload::Fanout, &[Some(5), None], &deliveries);
        assert_eq!(fanout.lost, 9);

        let spread = compute_stats(Workload::Spread, &[Some(5)], &deliveries);
        assert_eq!(spread.lost, 1);
        assert_eq!(spread.misrouted, 1);
        assert_eq!(spread.delivered, 0);
    }
}
