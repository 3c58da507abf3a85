//! Background tasks. Each finds its work in the store and is safe to run twice, so after a failure
//! it only logs the error and waits for its next round. Only the leader runs those that change a
//! tenant's data.

mod alerts;
mod encryption;
mod erasure;
mod expiry;
pub mod jobs;
mod node_maintenance;
mod receipt_timeouts;
mod retention;
mod search_indexer;
mod statistics;
mod throttle;
mod timers;

pub use encryption::EncryptionTask;
pub use erasure::{ErasureRunner, hash_subject};
pub use node_maintenance::{run_erasure_checkpoints, run_metrics_upkeep, run_refusal_saver};
pub use retention::RetentionTask;
pub use search_indexer::SearchIndexer;
pub use statistics::{StatisticsTask, backfill_statistics};
pub use throttle::BackgroundThrottle;
pub use timers::TimerTask;
