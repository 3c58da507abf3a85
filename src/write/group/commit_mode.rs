//! Chooses the reads that a group leaves out. The database detects a wrong assumption when the
//! rows are written; the group is then rolled back, and runs again with its reads.

use std::time::{Duration, Instant};

/// Duplicates tend to recur, and a lookup costs far less than a rollback.
const DUPLICATE_PERIOD: Duration = Duration::from_secs(10);
const CONFLICT_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub struct CommitMode {
    /// No stored message has a publish's deduplication key, which a unique index enforces.
    pub assumes_new_keys: bool,
    /// A worker's copy of a delivered event is current, which its `revision` shows.
    pub assumes_current_events: bool,
}

impl CommitMode {
    pub const PESSIMISTIC: Self = Self {
        assumes_new_keys: false,
        assumes_current_events: false,
    };
}

#[derive(Default)]
pub struct ConflictHistory {
    /// When a group that made an assumption last failed.
    pub last_conflict_at: Option<Instant>,
    /// When a publish last had the deduplication key of another.
    pub last_duplicate_at: Option<Instant>,
}

impl ConflictHistory {
    pub fn select_mode(&self) -> CommitMode {
        let is_recent = |instant: Option<Instant>, period| {
            instant.is_some_and(|instant| instant.elapsed() < period)
        };
        if is_recent(self.last_conflict_at, CONFLICT_PERIOD) {
            return CommitMode::PESSIMISTIC;
        }
        CommitMode {
            assumes_new_keys: !is_recent(self.last_duplicate_at, DUPLICATE_PERIOD),
            assumes_current_events: true,
        }
    }
}
