//! How an endpoint slows down when its receiver responds with 429.

use crate::model::{
    endpoint::MAX_IN_FLIGHT,
    time::{Time, microseconds},
};
use serde::{Deserialize, Serialize};
use std::time::Duration;

const DEFAULT_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(300);

/// The pause that the latest 429s asked for. It is stored, so it holds across restarts and nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct RateLimitPause {
    #[serde(with = "microseconds")]
    pub since: Time,
    #[serde(with = "microseconds")]
    pub until: Time,
}

impl RateLimitPause {
    /// Records a 429 to an attempt that began at `started_at`. Returns false if that attempt was
    /// already in flight when an earlier 429 started the pause.
    pub fn record_throttling(
        &mut self,
        started_at: Time,
        retry_after: Option<Duration>,
        now: Time,
    ) -> bool {
        let until = now + retry_after.unwrap_or(DEFAULT_PAUSE).min(MAX_PAUSE);
        let is_new = started_at >= self.since;
        *self = if is_new {
            Self { since: now, until }
        } else {
            Self {
                until: self.until.max(until),
                ..*self
            }
        };
        is_new
    }
}

/// A limit on requests in flight that halves on a 429 and grows by one for each limit's worth of
/// successes.
#[derive(Clone, Copy, Debug)]
pub struct ConcurrencyLimit {
    limit: f64,
    halved_at: Time,
}

impl Default for ConcurrencyLimit {
    fn default() -> Self {
        Self {
            limit: MAX_IN_FLIGHT as f64,
            halved_at: Time::EPOCH,
        }
    }
}

impl ConcurrencyLimit {
    pub fn get_limit(&self) -> usize {
        self.limit as usize
    }

    /// `in_flight_count` includes the request that got the 429. Requests that were in flight
    /// together halve it once.
    pub fn record_throttling(&mut self, started_at: Time, in_flight_count: usize, now: Time) {
        if started_at >= self.halved_at {
            *self = Self {
                limit: (in_flight_count as f64 / 2.0).max(1.0),
                halved_at: now,
            };
        }
    }

    pub fn record_success(&mut self) {
        self.limit = (self.limit + self.limit.recip()).min(MAX_IN_FLIGHT as f64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_second(second: i64) -> Time {
        Time(second * 1_000_000)
    }

    #[test]
    fn the_pause_is_retry_after_within_its_default_and_maximum() {
        for (retry_after, expected_seconds) in [(None, 1), (Some(7), 7), (Some(u64::MAX), 300)] {
            let mut pause = RateLimitPause::default();
            assert!(pause.record_throttling(
                at_second(0),
                retry_after.map(Duration::from_secs),
                at_second(0)
            ));
            assert_eq!(pause.until, at_second(expected_seconds));
        }
    }

    #[test]
    fn concurrent_responses_extend_one_pause() {
        let mut pause = RateLimitPause::default();
        assert!(pause.record_throttling(at_second(1), None, at_second(2)));
        assert!(!pause.record_throttling(at_second(1), Some(Duration::from_secs(9)), at_second(3)));
        assert!(!pause.record_throttling(at_second(1), None, at_second(4)));
        assert_eq!(
            pause,
            RateLimitPause {
                since: at_second(2),
                until: at_second(12)
            }
        );
    }

    #[test]
    fn concurrent_responses_halve_the_limit_once_and_successes_restore_it() {
        let mut concurrency = ConcurrencyLimit::default();
        concurrency.record_throttling(at_second(1), 32, at_second(2));
        concurrency.record_throttling(at_second(1), 5, at_second(3));
        assert_eq!(concurrency.get_limit(), 16);
        concurrency.record_throttling(at_second(4), 16, at_second(5));
        assert_eq!(concurrency.get_limit(), 8);
        for _ in 0..500 {
            concurrency.record_success();
        }
        assert_eq!(concurrency.get_limit(), 32);
    }
}
