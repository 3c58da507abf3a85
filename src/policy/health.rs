//! An endpoint's breaker, and the alerts that its failures raise.

use super::throttle::RateLimitPause;
use crate::model::{
    endpoint::Breaker,
    event::EventSummary,
    id::AttemptId,
    time::{Time, duration_from_seconds, microseconds},
};
use serde::{Deserialize, Serialize};
use std::time::Duration;

const MAX_PROBE_INTERVAL_SECONDS: f64 = 900.0;
/// How far the steady times of two nodes may differ.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(5);
const DEAD_LETTER_ALERT_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Health {
    /// Failed attempts in a row.
    #[serde(rename = "failures")]
    pub failure_count: u32,
    #[serde(rename = "open")]
    pub open_breaker: Option<OpenBreaker>,
    /// A `postern.endpoint.failing` alert is scheduled or was raised.
    #[serde(rename = "failing")]
    pub has_failing_alert: bool,
    /// The backoff of an attempt that began before this is over.
    #[serde(with = "microseconds")]
    pub backoff_ended_at: Time,
    #[serde(with = "microseconds")]
    pub resumed_at: Time,
    #[serde(with = "microseconds")]
    dead_letter_alert_at: Time,
    pub rate_limit_pause: RateLimitPause,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenBreaker {
    #[serde(with = "microseconds")]
    pub since: Time,
    #[serde(with = "microseconds")]
    pub probe_at: Time,
    pub failed_probes: u32,
    #[serde(rename = "hopeful")]
    pub last_probe_succeeded: bool,
}

impl OpenBreaker {
    pub fn get_probe_interval(&self, breaker: &Breaker) -> Duration {
        let doubled = breaker.probe_seconds * f64::from(self.failed_probes).exp2();
        duration_from_seconds(doubled.min(MAX_PROBE_INTERVAL_SECONDS.max(breaker.probe_seconds)))
    }
}

/// What an attempt did to the breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakerTransition {
    Opened,
    Closed,
}

impl Health {
    /// Discards the waits that began after `now`, which means that the clock stepped back while no
    /// node was running.
    pub fn discard_future_times(&mut self, breaker: &Breaker, now: Time) {
        let horizon = now + MAX_CLOCK_SKEW;
        if self.backoff_ended_at > horizon {
            self.backoff_ended_at = Time::EPOCH;
        }
        if self.rate_limit_pause.since > horizon {
            self.rate_limit_pause = RateLimitPause::default();
        }
        if let Some(open) = self
            .open_breaker
            .as_mut()
            .filter(|open| open.probe_at > horizon + open.get_probe_interval(breaker))
        {
            open.since = Time::EPOCH;
            open.probe_at = Time::EPOCH;
        }
    }

    /// Whether a success would change anything.
    pub fn has_failures(&self) -> bool {
        self.failure_count > 0 || self.open_breaker.is_some() || self.has_failing_alert
    }

    /// Counts an attempt that began at `started_at`. One that was already in flight when the
    /// breaker opened is not a probe.
    pub fn record_attempt(
        &mut self,
        is_success: bool,
        started_at: Time,
        breaker: &Breaker,
        now: Time,
    ) -> Option<BreakerTransition> {
        self.failure_count = if is_success {
            0
        } else {
            self.failure_count.saturating_add(1)
        };
        let mut open = match self.open_breaker {
            None if self.failure_count < breaker.threshold => return None,
            None => OpenBreaker {
                since: now,
                probe_at: now,
                failed_probes: 0,
                last_probe_succeeded: false,
            },
            Some(open) if started_at < open.since => return None,
            Some(open) if is_success && open.last_probe_succeeded => {
                return self.close_breaker(now);
            }
            Some(open) if is_success => OpenBreaker {
                failed_probes: 0,
                last_probe_succeeded: true,
                ..open
            },
            Some(open) => OpenBreaker {
                failed_probes: open.failed_probes.saturating_add(1),
                last_probe_succeeded: false,
                ..open
            },
        };
        open.probe_at = now + open.get_probe_interval(breaker);
        let was_closed = self.open_breaker.is_none();
        self.open_breaker = Some(open);
        was_closed.then_some(BreakerTransition::Opened)
    }

    pub fn close_breaker(&mut self, now: Time) -> Option<BreakerTransition> {
        self.open_breaker.take()?;
        self.failure_count = 0;
        self.backoff_ended_at = now;
        Some(BreakerTransition::Closed)
    }

    /// When the alert that counts a new dead letter is due: at once, or a minute after the one
    /// before.
    pub fn schedule_dead_letter_alert(&mut self, now: Time) -> Time {
        if self.dead_letter_alert_at > now + DEAD_LETTER_ALERT_INTERVAL + MAX_CLOCK_SKEW {
            self.dead_letter_alert_at = Time::EPOCH;
        }
        if self.dead_letter_alert_at <= now {
            self.dead_letter_alert_at =
                now.max(self.dead_letter_alert_at + DEAD_LETTER_ALERT_INTERVAL);
        }
        self.dead_letter_alert_at
    }

    /// The end of the pause that a 429 asked for, unless something has ended the backoff since. It
    /// may be past.
    pub fn get_pause_end(&self) -> Time {
        let RateLimitPause { since, until } = self.rate_limit_pause;
        if since > self.backoff_ended_at {
            until
        } else {
            Time::EPOCH
        }
    }

    /// The end of the backoff that followed an attempt, unless something has cut it short.
    pub fn get_backoff_end(&self, event: &EventSummary, now: Time) -> Option<Time> {
        // An attempt in the future was made before the clock stepped back, so the length of its
        // backoff is unknown.
        let is_current =
            |started_at| started_at > self.backoff_ended_at && started_at <= now + MAX_CLOCK_SKEW;
        if event
            .last_attempt
            .map(AttemptId::get_time)
            .is_none_or(is_current)
        {
            event.due_at
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_second(seconds: i64) -> Time {
        Time(1_000_000 * (1000 + seconds))
    }

    #[test]
    fn probes_back_off_to_fifteen_minutes_and_two_successes_in_a_row_close() {
        let (breaker, mut health) = (
            Breaker {
                threshold: 2,
                ..Breaker::default()
            },
            Health::default(),
        );
        assert_eq!(
            health.record_attempt(false, at_second(0), &breaker, at_second(0)),
            None
        );
        assert_eq!(
            health.record_attempt(false, at_second(0), &breaker, at_second(1)),
            Some(BreakerTransition::Opened)
        );
        health.record_attempt(false, at_second(0), &breaker, at_second(2));
        assert_eq!(
            health.open_breaker.unwrap().probe_at,
            at_second(61),
            "an attempt in flight is not a probe"
        );

        let mut probe = |is_success| {
            let now = health.open_breaker.unwrap().probe_at;
            health.record_attempt(is_success, now, &breaker, now);
            health
                .open_breaker
                .map(|open| open.probe_at.duration_since(now).as_secs())
        };
        assert_eq!(
            [false; 5].map(&mut probe),
            [120, 240, 480, 900, 900].map(Some)
        );
        assert_eq!(
            [true, false, true, true].map(probe),
            [Some(60), Some(120), Some(60), None]
        );
    }

    #[test]
    fn dead_letters_alert_at_once_and_then_once_a_minute() {
        let mut health = Health::default();
        assert_eq!(
            [0, 1, 59, 61, 500].map(|now| health.schedule_dead_letter_alert(at_second(now))),
            [0, 60, 60, 120, 500].map(at_second)
        );
    }
}
