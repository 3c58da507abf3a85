//! How fast a worker sends, and how far ahead it claims.

use crate::{
    model::{endpoint::Endpoint, time::Time},
    policy::{throttle::ConcurrencyLimit, token_bucket::TokenBucket},
};
use std::time::Duration;

/// The events of one claim batch should be sent within about this time.
const BATCH_DURATION: Duration = Duration::from_millis(100);
const MAX_BATCH_SIZE: usize = 128;
const MIN_FAST_BATCH_SIZE: usize = 32;

pub struct Pacing {
    /// How many events to claim in one commit. A success doubles it, and a failure resets it to
    /// one.
    batch_size: usize,
    average_latency: Duration,
    bucket: TokenBucket,
    concurrency: ConcurrencyLimit,
    /// No attempt starts before this, since the gateway has run out of descriptors or memory for
    /// one.
    pub suspended_until: Time,
}

impl Default for Pacing {
    fn default() -> Self {
        Self {
            batch_size: 1,
            average_latency: Duration::ZERO,
            bucket: TokenBucket::default(),
            concurrency: ConcurrencyLimit::default(),
            suspended_until: Time::EPOCH,
        }
    }
}

impl Pacing {
    /// A fast worker claims its next batch while it sends the current one, and so never waits for
    /// an fsync.
    pub fn is_fast(&self, endpoint: &Endpoint) -> bool {
        self.batch_size >= MIN_FAST_BATCH_SIZE && endpoint.rate_limit_per_second.is_none()
    }

    pub fn get_prefetch_limit(&self, endpoint: &Endpoint, free_slot_count: usize) -> usize {
        if endpoint.rate_limit_per_second.is_some() {
            free_slot_count.min(1)
        } else {
            free_slot_count + self.batch_size - 1
        }
    }

    pub fn get_concurrency_limit(&self) -> usize {
        self.concurrency.get_limit()
    }

    pub fn get_next_token_time(&self, endpoint: &Endpoint) -> Time {
        endpoint
            .rate_limit_per_second
            .map_or(Time::EPOCH, |rate| self.bucket.get_next_token_time(rate))
    }

    /// A new worker starts with a full bucket, so only one with a full bucket may retire.
    pub fn is_bucket_full(&self, now: Time) -> bool {
        self.bucket.is_full(now)
    }

    pub fn take_token(&mut self, endpoint: &Endpoint, now: Time) {
        if let Some(rate) = endpoint.rate_limit_per_second {
            self.bucket.take_tokens(1, rate, now);
        }
    }

    pub fn record_success(&mut self, latency: Duration) {
        self.concurrency.record_success();
        self.average_latency = (self.average_latency * 3 + latency) / 4;
        let sendable_count = BATCH_DURATION.div_duration_f32(self.average_latency) as usize;
        self.batch_size = (self.batch_size * 2).min(sendable_count.clamp(1, MAX_BATCH_SIZE));
    }

    pub fn reset_batch_size(&mut self) {
        self.batch_size = 1;
    }

    /// `in_flight_count` includes the attempt that was throttled.
    pub fn record_throttling(&mut self, started_at: Time, in_flight_count: usize, now: Time) {
        self.concurrency
            .record_throttling(started_at, in_flight_count, now);
    }
}
