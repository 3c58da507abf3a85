//! A token bucket that holds one second's worth.

use crate::model::time::{Time, duration_from_seconds};

#[derive(Clone, Copy, Debug, Default)]
pub struct TokenBucket {
    /// When it will be full again.
    full_at: Time,
    /// The rate at which that was computed. A new rate starts with a full bucket.
    rate: f64,
}

impl TokenBucket {
    /// When the next token is available. It may be in the past.
    pub fn get_next_token_time(&self, rate: f64) -> Time {
        if rate == self.rate {
            self.full_at - duration_from_seconds((rate.max(1.0) - 1.0) / rate)
        } else {
            Time::EPOCH
        }
    }

    /// Takes tokens, going into debt if there are too few: a batch may be larger than the bucket.
    pub fn take_tokens(&mut self, count: usize, rate: f64, now: Time) {
        let from = if rate == self.rate {
            self.full_at.max(now)
        } else {
            now
        };
        *self = Self {
            full_at: from + duration_from_seconds(count as f64 / rate),
            rate,
        };
    }

    pub fn is_full(&self, now: Time) -> bool {
        self.full_at <= now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn simulate_token_times(rate: f64, count: usize) -> Vec<i64> {
        let (mut bucket, mut now) = (TokenBucket::default(), Time(5_000_000));
        let mut elapsed_ms = Vec::new();
        for _ in 0..count {
            now = now.max(bucket.get_next_token_time(rate));
            bucket.take_tokens(1, rate, now);
            elapsed_ms.push(now.0 / 1000 - 5000);
        }
        elapsed_ms
    }

    #[test]
    fn a_burst_is_one_seconds_worth_and_then_the_rate_holds() {
        assert_eq!(simulate_token_times(4.0, 7), [0, 0, 0, 0, 250, 500, 750]);
        assert_eq!(simulate_token_times(0.5, 3), [0, 2000, 4000]);
    }
}
