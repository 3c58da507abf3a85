//! Attempts counted by start time and latency.

use crate::model::{attempt::AttemptResult, time::Time};
use std::time::Duration;

/// 16 buckets for each power of two put a bucket's midpoint within 1/32 of all of its values.
const MANTISSA_BITS: u32 = 4;

/// A range of latencies on a logarithmic scale. The numbering is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LatencyBucket(pub u16);

impl LatencyBucket {
    pub fn from_duration(duration: Duration) -> Self {
        let microseconds = u64::try_from(duration.as_micros()).unwrap_or(u64::MAX);
        let shift = (microseconds | 1).ilog2().saturating_sub(MANTISSA_BITS);
        Self(((shift << MANTISSA_BITS) + (microseconds >> shift) as u32) as u16)
    }

    fn get_midpoint_ms(self) -> f64 {
        let shift = (self.0 >> MANTISSA_BITS).saturating_sub(1);
        let width = f64::from(shift).exp2();
        let lowest = f64::from(self.0 - (shift << MANTISSA_BITS)) * width;
        (lowest + (width / 2.0).floor()) / 1000.0
    }
}

/// The attempts of one time slot and latency. In a change, a count is negative if a receipt has
/// replaced an attempt's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptCell {
    /// The start of the slot, in Unix seconds.
    pub second: i64,
    pub latency: LatencyBucket,
    pub succeeded: i64,
    pub failed: i64,
}

impl AttemptCell {
    pub fn new(started_at: Time, completed_at: Time, result: AttemptResult, count: i64) -> Self {
        let is_success = result == AttemptResult::Success;
        Self {
            second: started_at.to_unix_seconds(),
            latency: LatencyBucket::from_duration(completed_at.duration_since(started_at)),
            succeeded: if is_success { count } else { 0 },
            failed: if is_success { 0 } else { count },
        }
    }
}

/// Several cells may have the same slot and latency, until [`Self::merge_cells`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AttemptCounts {
    pub cells: Vec<AttemptCell>,
}

impl AttemptCounts {
    pub fn add_counts(&mut self, other: &Self) {
        self.cells.extend_from_slice(&other.cells);
    }

    /// Sorts the cells, sums those with the same slot and latency, and drops the empty ones.
    pub fn merge_cells(&mut self) {
        self.cells.sort_by_key(|cell| (cell.second, cell.latency));
        self.cells.dedup_by(|next, kept| {
            let is_same = (next.second, next.latency) == (kept.second, kept.latency);
            if is_same {
                kept.succeeded += next.succeeded;
                kept.failed += next.failed;
            }
            is_same
        });
        self.cells
            .retain(|cell| cell.succeeded != 0 || cell.failed != 0);
    }
}

/// The sum of cells over a period.
#[derive(Clone, Default)]
pub struct LatencyHistogram {
    pub succeeded: i64,
    pub failed: i64,
    counts_by_bucket: Vec<i64>,
}

impl LatencyHistogram {
    pub fn add_cell(&mut self, cell: &AttemptCell) {
        let index = usize::from(cell.latency.0);
        if index >= self.counts_by_bucket.len() {
            self.counts_by_bucket.resize(index + 1, 0);
        }
        self.counts_by_bucket[index] += cell.succeeded + cell.failed;
        self.succeeded += cell.succeeded;
        self.failed += cell.failed;
    }

    /// By the nearest-rank method. `None` if there are no attempts.
    pub fn get_percentile_ms(&self, percent: i64) -> Option<f64> {
        let rank = (((self.succeeded + self.failed) * percent + 99) / 100).max(1);
        let mut cumulative_count = 0;
        let index = self.counts_by_bucket.iter().position(|count| {
            cumulative_count += count;
            cumulative_count >= rank
        })?;
        Some(LatencyBucket(index as u16).get_midpoint_ms())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    #[test]
    fn percentiles_are_within_a_thirty_second_of_the_exact_value() {
        let mut rng = StdRng::seed_from_u64(1);
        assert_eq!(LatencyHistogram::default().get_percentile_ms(50), None);
        for _ in 0..2000 {
            let max_latency = 1 << rng.random_range(0..40);
            let attempt_count = rng.random_range(1..60_usize);
            let mut latencies =
                Vec::from_iter((0..attempt_count).map(|_| rng.random_range(0..max_latency)));
            let mut histogram = LatencyHistogram::default();
            for latency in &latencies {
                let cell = AttemptCell::new(Time::EPOCH, Time(*latency), AttemptResult::Timeout, 1);
                histogram.add_cell(&cell);
            }
            latencies.sort_unstable();
            for percent in [50, 95] {
                let rank = (attempt_count * percent).div_ceil(100);
                let expected = latencies[rank - 1] as f64 / 1000.0;
                let actual = histogram.get_percentile_ms(percent as i64).unwrap();
                assert!(
                    (actual - expected).abs() <= expected / 31.99,
                    "p{percent} is {actual} ms, expected {expected} ms"
                );
            }
        }
    }
}
