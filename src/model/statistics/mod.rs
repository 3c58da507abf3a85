//! Exact counts of queued events, dead letters and attempts.
//!
//! A commit appends what it changed as a [`Delta`]. Deltas are later folded into the [`Scope`] of
//! each endpoint, of its consumer and of its tenant, and a reader applies those that are not folded
//! yet. A scope buffers its latest attempts, and then moves them to pages of each [`Resolution`].

mod attempt_counts;
mod changes;
mod resolution;
mod scope;

pub use attempt_counts::{AttemptCell, AttemptCounts, LatencyBucket, LatencyHistogram};
pub use changes::{Delta, EndpointChange, StatisticsChanges};
pub use resolution::{BUCKET_COUNT, MAX_PERIOD_SECONDS, Page, Resolution};
pub use scope::{QueueCounts, Scope, ScopeId, ScopeKind, ScopeSet};
