//! Keeps background work from delaying publishes.

use crate::write::CommitQueue;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

const BUSY_BATCH_SIZE: usize = 32;
const IDLE_BATCH_SIZE: usize = 1000;
/// A step that took longer was waiting, and not using the store.
const MAX_STEP_DURATION: Duration = Duration::from_millis(50);
/// The shares of the time that background work takes while there are publishes.
pub const MIN_BACKGROUND_SHARE: f64 = 0.1;
pub const MAX_BACKGROUND_SHARE: f64 = 0.5;

#[derive(Clone)]
pub struct BackgroundThrottle(pub Arc<CommitQueue>);

impl BackgroundThrottle {
    /// How many rows one commit of background work should change.
    pub fn get_batch_size(&self) -> usize {
        if self.0.has_recent_publishes() {
            BUSY_BATCH_SIZE
        } else {
            IDLE_BATCH_SIZE
        }
    }

    /// Leaves the store to publishes for as long as the last step has used it.
    pub async fn yield_to_publishes(&self, step_started_at: Instant) {
        self.limit_share(step_started_at, MAX_BACKGROUND_SHARE)
            .await;
    }

    /// If there are publishes, waits until the last step has taken only `share` of the time.
    pub async fn limit_share(&self, step_started_at: Instant, share: f64) {
        if self.0.has_recent_publishes() {
            let step_duration = step_started_at.elapsed().min(MAX_STEP_DURATION);
            tokio::time::sleep(step_duration.mul_f64(1.0 / share - 1.0)).await;
        }
    }
}

/// Gives retention the least share of the time with which it keeps up with publishes.
pub struct RetentionShareController {
    pub share: f64,
    last_duration: Duration,
}

impl Default for RetentionShareController {
    fn default() -> Self {
        Self {
            share: MIN_BACKGROUND_SHARE,
            last_duration: Duration::ZERO,
        }
    }
}

impl RetentionShareController {
    /// A pass deletes what expired during the one before, so passes lengthen if it falls behind.
    pub fn record_pass(&mut self, duration: Duration, interval: Duration) {
        if duration <= interval {
            self.share *= 0.9;
        } else if duration > self.last_duration {
            self.share *= 2.0;
        }
        self.share = self.share.clamp(MIN_BACKGROUND_SHARE, MAX_BACKGROUND_SHARE);
        self.last_duration = duration;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retention_keeps_up_with_any_load_that_its_highest_share_can_delete() {
        let interval = Duration::from_secs(10);
        for required_share in [0.01, 0.09, 0.2, 0.4] {
            let mut controller = RetentionShareController::default();
            let mut duration = Duration::ZERO;
            for _ in 0..100 {
                duration = (duration + interval).mul_f64(required_share / controller.share);
                controller.record_pass(duration, interval);
                assert!(duration < interval * 20, "{required_share}: {duration:?}");
            }
            assert!(controller.share <= (required_share * 4.0).max(MIN_BACKGROUND_SHARE));
        }
    }
}
