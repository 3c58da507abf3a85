//! The slot lengths at which attempts are stored, and the buckets of a reported period.

use super::{AttemptCell, AttemptCounts, ScopeId};
use crate::model::time::Time;
use std::collections::BTreeMap;

pub const BUCKET_COUNT: usize = 30;
pub const MAX_PERIOD_SECONDS: i64 = 30 * 86_400;
const SLOTS_PER_PAGE: i64 = 16;
/// Pages outlive their longest period by this much, since the nodes' clocks differ.
const EXPIRY_MARGIN_SECONDS: i64 = 300;

/// The discriminant is the length of a slot in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::FromRepr)]
#[repr(i64)]
pub enum Resolution {
    Second = 1,
    Minute = 60,
    Hour = 3600,
}

/// A scope's attempts in [`SLOTS_PER_PAGE`] consecutive slots.
pub struct Page {
    pub scope: ScopeId,
    pub resolution: Resolution,
    pub first_second: i64,
    pub attempts: AttemptCounts,
}

impl Page {
    pub fn get_expiry(&self) -> Time {
        Time::from_unix_seconds(self.first_second + self.resolution.get_page_lifetime_seconds())
    }

    /// Distributes `attempts` over pages of every resolution, except those that have expired.
    pub fn split_attempts(scope: ScopeId, attempts: &AttemptCounts, now: Time) -> Vec<Self> {
        let mut pages = Vec::new();
        for resolution in Resolution::ALL {
            let mut counts_by_page = BTreeMap::<_, AttemptCounts>::new();
            for cell in &attempts.cells {
                let first_second = resolution.get_page_start(cell.second);
                if first_second + resolution.get_page_lifetime_seconds() > now.to_unix_seconds() {
                    let second = resolution.get_slot_start(cell.second);
                    let counts = counts_by_page.entry(first_second).or_default();
                    counts.cells.push(AttemptCell { second, ..*cell });
                }
            }
            for (first_second, attempts) in counts_by_page {
                pages.push(Self {
                    scope,
                    resolution,
                    first_second,
                    attempts,
                });
            }
        }
        pages
    }
}

impl Resolution {
    const ALL: [Self; 3] = [Self::Second, Self::Minute, Self::Hour];

    /// The coarsest that gives each bucket of the period a slot.
    pub fn for_period(period_seconds: i64) -> Self {
        let is_sufficient = |resolution: &Self| period_seconds <= resolution.get_max_period();
        Self::ALL
            .into_iter()
            .find(is_sufficient)
            .unwrap_or(Self::Hour)
    }

    /// In seconds.
    fn get_max_period(self) -> i64 {
        match self {
            Self::Second => Self::Minute as i64 * BUCKET_COUNT as i64,
            Self::Minute => Self::Hour as i64 * BUCKET_COUNT as i64,
            Self::Hour => MAX_PERIOD_SECONDS,
        }
    }

    fn get_page_lifetime_seconds(self) -> i64 {
        self as i64 * SLOTS_PER_PAGE + self.get_max_period() + EXPIRY_MARGIN_SECONDS
    }

    fn get_slot_start(self, second: i64) -> i64 {
        second - second.rem_euclid(self as i64)
    }

    pub fn get_page_start(self, second: i64) -> i64 {
        second - second.rem_euclid(self as i64 * SLOTS_PER_PAGE)
    }

    /// Divides the period that ends at `until` evenly, and moves each bucket's start back to that
    /// of its slot. The result is in Unix seconds.
    pub fn list_bucket_starts(self, period_seconds: i64, until: Time) -> [i64; BUCKET_COUNT] {
        let since = until.to_unix_seconds() - period_seconds;
        std::array::from_fn(|index| {
            self.get_slot_start(since + period_seconds * index as i64 / BUCKET_COUNT as i64)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::attempt::AttemptResult;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    #[test]
    fn unexpired_pages_hold_exactly_the_attempts_of_any_period() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let now = Time(rng.random_range(1_700_000_000_000_000..1_800_000_000_000_000));
            let max_period = [60, 1801, 108_001, MAX_PERIOD_SECONDS][rng.random_range(0..4)];
            let period = max_period - rng.random_range(0..2) * rng.random_range(0..max_period);
            let mut attempts = AttemptCounts::default();
            for _ in 0..100 {
                let started_at = Time(now.0 - rng.random_range(0..period * 1_200_000));
                let cell = AttemptCell::new(started_at, now, AttemptResult::Success, 1);
                attempts.cells.push(cell);
            }

            let resolution = Resolution::for_period(period);
            let since = resolution.list_bucket_starts(period, now)[0];
            let extension = now.to_unix_seconds() - period - since;
            assert!((0..=period / BUCKET_COUNT as i64).contains(&extension));
            let count_since = |attempts: &AttemptCounts| {
                let cells = attempts.cells.iter();
                cells.filter(|cell| cell.second >= since).count()
            };
            let stored_count: usize = Page::split_attempts(ScopeId::TENANT, &attempts, now)
                .iter()
                .filter(|page| page.resolution == resolution && page.get_expiry() > now)
                .filter(|page| page.first_second >= resolution.get_page_start(since))
                .map(|page| count_since(&page.attempts))
                .sum();
            assert_eq!(stored_count, count_since(&attempts), "period {period} s");
        }
    }
}
