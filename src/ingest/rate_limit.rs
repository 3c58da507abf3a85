//! Enforces `publishRatePerSecond`. Each node allows an equal share of it.

use crate::{
    config_cache::TenantSnapshot,
    error::{Error, ErrorCode, Result},
    model::id::TenantId,
    platform::clock::Clock,
    policy::token_bucket::TokenBucket,
};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

pub struct PublishRateLimiter {
    clock: Arc<Clock>,
    node_count: AtomicUsize,
    buckets: Mutex<HashMap<TenantId, TokenBucket>>,
}

impl PublishRateLimiter {
    pub fn new(clock: Arc<Clock>) -> Self {
        Self {
            clock,
            node_count: AtomicUsize::new(1),
            buckets: Mutex::default(),
        }
    }

    pub fn set_node_count(&self, node_count: usize) {
        self.node_count.store(node_count.max(1), Relaxed);
    }

    pub(super) fn take_tokens(&self, tenant: &TenantSnapshot, message_count: usize) -> Result<()> {
        let Some(limit) = tenant.settings.publish_rate_per_second else {
            return Ok(());
        };
        let node_rate = limit / self.node_count.load(Relaxed) as f64;
        let now = self.clock.read_steady_time();
        let mut buckets = self.buckets.lock();
        let bucket = buckets.entry(tenant.id).or_default();
        let delay = bucket.get_next_token_time(node_rate).duration_since(now);
        if !delay.is_zero() {
            let detail = format!(
                "the tenant may publish {limit} messages a second (`publishRatePerSecond`): slow \
                 down"
            );
            return Err(Error::new(ErrorCode::RateLimited, detail)
                .with_retry_after(delay.as_secs_f64().ceil() as u64));
        }
        bucket.take_tokens(message_count, node_rate, now);
        Ok(())
    }
}
