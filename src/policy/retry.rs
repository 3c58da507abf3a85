//! When a failed attempt is made again.

use crate::model::{
    endpoint::{Preset, Retry},
    time::{Time, duration_from_seconds},
};
use std::time::Duration;

const DEFAULT_BASE_SECONDS: f64 = 30.0;
const DEFAULT_MAX_WAIT_SECONDS: f64 = 3600.0;
const DEFAULT_WINDOW_SECONDS: f64 = 3.0 * 86_400.0;
const BOUNDED_MAX_ATTEMPTS: u32 = 8;

#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    pub settings: Retry,
    /// When the endpoint was last resumed or enabled, which restarts its events' windows.
    pub resumed_at: Time,
    /// From 0 to 1.
    pub jitter: f64,
}

impl RetryPolicy {
    pub fn new(settings: Retry, resumed_at: Time) -> Self {
        Self {
            settings,
            resumed_at,
            jitter: 0.0,
        }
    }

    #[must_use]
    pub fn with_jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }
    }

    /// The end of the retry window that began at `window_start`.
    pub fn get_deadline(&self, window_start: Time) -> Time {
        let window = duration_from_seconds(
            self.settings
                .window_seconds
                .unwrap_or(DEFAULT_WINDOW_SECONDS),
        );
        window_start.max(self.resumed_at) + window
    }

    /// When to try again after `attempt_count` attempts, or `None` to give up.
    pub fn compute_retry_time(
        &self,
        attempt_count: u32,
        retry_after: Option<Duration>,
        deadline: Time,
        now: Time,
    ) -> Option<Time> {
        let settings = &self.settings;
        let max_attempts = settings
            .max_attempts
            .or((settings.preset == Preset::Bounded).then_some(BOUNDED_MAX_ATTEMPTS));
        if now >= deadline || max_attempts.is_some_and(|max_attempts| attempt_count >= max_attempts)
        {
            return None;
        }
        let base_seconds = settings.base_seconds.unwrap_or(DEFAULT_BASE_SECONDS);
        let max_seconds = settings
            .max_wait_seconds
            .unwrap_or(DEFAULT_MAX_WAIT_SECONDS.max(base_seconds));
        let exponential_seconds = base_seconds * f64::from(attempt_count.saturating_sub(1)).exp2();
        let backoff = duration_from_seconds(
            (exponential_seconds * (0.7 + 0.6 * self.jitter)).min(max_seconds),
        );
        Some(deadline.min(now + backoff.max(retry_after.unwrap_or_default())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEADLINE: Time = Time(86_400_000_000);

    fn compute_delay_seconds(
        settings: Retry,
        attempt_count: u32,
        retry_after: Option<u64>,
        jitter: f64,
    ) -> Option<u64> {
        let policy = RetryPolicy::new(settings, Time::EPOCH).with_jitter(jitter);
        let due_at = policy.compute_retry_time(
            attempt_count,
            retry_after.map(Duration::from_secs),
            DEADLINE,
            Time::EPOCH,
        )?;
        Some((due_at.0 as u64 + 500_000) / 1_000_000)
    }

    #[test]
    fn the_delay_doubles_and_is_bounded_by_the_cap_then_retry_after_then_the_window() {
        let default = Retry::default();
        let capped = Retry {
            max_wait_seconds: Some(100.0),
            ..default
        };
        for (settings, attempt_count, retry_after, jitter, expected) in [
            (default, 1, None, 0.0, 21),
            (default, 1, None, 0.5, 30),
            (default, 1, None, 1.0, 39),
            (default, 4, None, 0.5, 240),
            (capped, 4, None, 0.5, 100),
            (capped, 4, Some(120), 0.5, 120),
            (default, 1, Some(u64::MAX), 0.5, 86_400),
            (default, u32::MAX, None, 0.5, 3600),
        ] {
            assert_eq!(
                compute_delay_seconds(settings, attempt_count, retry_after, jitter),
                Some(expected)
            );
        }
        assert_eq!(
            RetryPolicy::new(default, Time::EPOCH).compute_retry_time(1, None, DEADLINE, DEADLINE),
            None
        );
    }

    #[test]
    fn the_bounded_preset_ends_after_eight_attempts_in_about_an_hour() {
        let bounded = Retry {
            preset: Preset::Bounded,
            ..Retry::default()
        };
        let delays: Vec<_> = (1..20)
            .map_while(|count| compute_delay_seconds(bounded, count, None, 0.5))
            .collect();
        assert_eq!((delays.len(), delays.iter().sum()), (7, 3810));
    }
}
