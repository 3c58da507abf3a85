//! Figures for charts: attempts over a period, and the current backlog.

use super::statistics::{Selection, StatisticsReader};
use crate::{
    auth::{Authorized, ReadEndpoints},
    error::{Result, check_field},
    model::{
        id::EndpointId,
        statistics::{
            AttemptCounts, BUCKET_COUNT, LatencyHistogram, MAX_PERIOD_SECONDS, Resolution, Scope,
        },
        time::Time,
    },
    platform::clock::Clock,
    store::Store,
};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use utoipa::ToSchema;

const DEFAULT_PERIOD_SECONDS: u64 = 3600;
const MAX_LISTED_QUEUES: usize = 8;
/// The greatest integer that every JSON parser reads exactly.
const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OverviewQuery {
    /// How far to look back. An hour if absent.
    #[schema(minimum = 1, maximum = 2592000)]
    pub seconds: Option<u64>,
    pub endpoint_id: Option<EndpointId>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// Always false: the whole period is covered.
    shortened: bool,
    until: Time,
    total: AttemptStatistics,
    /// The period in 30 parts, the oldest first. Each starts on a whole second, minute or hour.
    buckets: Vec<AttemptStatistics>,
    endpoints: usize,
    /// Always equal to `endpoints`.
    endpoints_covered: usize,
    #[schema(value_type = usize)]
    backlog: i64,
    #[schema(value_type = usize)]
    dead_letters: i64,
    /// A bound that no count reaches: all of them are exact.
    counted_up_to: u64,
    /// The eight endpoints with the most queued events and dead letters.
    #[serde(rename = "lines")]
    queues: Vec<QueueLoad>,
}

/// The finished attempts that began from `since` on. Percentiles are within 5%.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Tally)]
pub struct AttemptStatistics {
    since: Time,
    #[schema(value_type = usize)]
    succeeded: i64,
    #[schema(value_type = usize)]
    failed: i64,
    p50_ms: Option<f64>,
    p95_ms: Option<f64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = LineLoad)]
pub struct QueueLoad {
    endpoint_id: EndpointId,
    #[schema(value_type = usize)]
    backlog: i64,
    #[schema(value_type = usize)]
    dead_letters: i64,
}

impl AttemptStatistics {
    fn new(since_second: i64, histogram: &LatencyHistogram) -> Self {
        Self {
            since: Time::from_unix_seconds(since_second),
            succeeded: histogram.succeeded,
            failed: histogram.failed,
            p50_ms: histogram.get_percentile_ms(50),
            p95_ms: histogram.get_percentile_ms(95),
        }
    }
}

impl From<Scope> for QueueLoad {
    fn from(scope: Scope) -> Self {
        Self {
            endpoint_id: EndpointId(scope.id.0),
            backlog: scope.queue.backlog,
            dead_letters: scope.queue.dead_letters,
        }
    }
}

/// Returns the total and the buckets. The last bucket has no end, since another node's clock may be
/// ahead.
fn group_into_buckets(
    attempts: &AttemptCounts,
    bucket_starts: [i64; BUCKET_COUNT],
) -> (AttemptStatistics, Vec<AttemptStatistics>) {
    let mut total = LatencyHistogram::default();
    let mut histograms = vec![LatencyHistogram::default(); BUCKET_COUNT];
    for cell in &attempts.cells {
        let started_count = bucket_starts.partition_point(|start| *start <= cell.second);
        if let Some(index) = started_count.checked_sub(1) {
            histograms[index].add_cell(cell);
            total.add_cell(cell);
        }
    }
    let buckets = bucket_starts
        .iter()
        .zip(&histograms)
        .map(|(start, histogram)| AttemptStatistics::new(*start, histogram));
    (
        AttemptStatistics::new(bucket_starts[0], &total),
        buckets.collect(),
    )
}

pub struct OverviewService {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
}

impl OverviewService {
    pub async fn get_overview(
        &self,
        principal: &Authorized<ReadEndpoints>,
        query: OverviewQuery,
    ) -> Result<Overview> {
        let seconds = query.seconds.unwrap_or(DEFAULT_PERIOD_SECONDS);
        let seconds = i64::try_from(seconds).unwrap_or(i64::MAX);
        check_field(
            (1..=MAX_PERIOD_SECONDS).contains(&seconds),
            "seconds",
            format_args!("must be from 1 to {MAX_PERIOD_SECONDS}"),
        )?;
        let tenant = &principal.tenant;
        let (selection, endpoint_count) = match (query.endpoint_id, principal.get_consumer()) {
            (Some(id), _) => (Selection::Endpoint(principal.get_endpoint(id)?.id), 1),
            (None, Some(consumer)) => (
                Selection::Consumer(consumer),
                principal.list_endpoint_ids().len(),
            ),
            (None, None) => (Selection::Tenant, tenant.routes.endpoints.len()),
        };

        let mut reader = self.store.acquire_reader().await?;
        let until = self.clock.read_steady_time();
        let resolution = Resolution::for_period(seconds);
        let bucket_starts = resolution.list_bucket_starts(seconds, until);
        let (scope, largest_queues) = StatisticsReader { tenant, selection }
            .load_summary(&mut reader, resolution, bucket_starts[0], MAX_LISTED_QUEUES)
            .await?;
        drop(reader);
        let (total, buckets) = group_into_buckets(&scope.attempts, bucket_starts);
        Ok(Overview {
            shortened: false,
            until,
            total,
            buckets,
            endpoints: endpoint_count,
            endpoints_covered: endpoint_count,
            backlog: scope.queue.backlog,
            dead_letters: scope.queue.dead_letters,
            counted_up_to: MAX_SAFE_INTEGER,
            queues: largest_queues.into_iter().map(QueueLoad::from).collect(),
        })
    }
}
