//! Every write to a tenant's data. It holds the tenant's lock, and produces [`CommitEffects`] for
//! the workers of the endpoints that it touched.
//!
//! Publishes, receipts and workers share transactions: they submit jobs to the [`CommitQueue`],
//! which [`run_group_committers`] drains. Everything else begins a [`TenantTransaction`] of its
//! own.

mod audit;
mod delivery_updates;
mod effects;
mod erasure;
mod finality;
mod group;
mod health;
mod idempotency;
mod manager;
mod publishing;
mod receipts;
mod recorder;
mod transaction;
mod unfolded_deltas;
mod wakeup_announcer;

pub use audit::AuditLog;
pub use delivery_updates::{
    ClaimedEvent, CommitReply, CommitRequest, CompletedAttempt, EventChange, EventUpdate,
    PendingAttempt, Preparation, WorkerCommitJob,
};
pub use effects::{AppendedEvent, CommitEffects, WorkerNotification, WorkerNotifier};
pub use erasure::{
    ThinMessage, erase_payloads, erase_personal_data, list_derived_retractions, reduce_retractions,
};
pub use finality::release_final_events;
pub use group::{CommitQueue, ReplyReceiver, run_group_committers};
pub use idempotency::{Idempotency, IdempotencyKey, StoredResults};
pub use manager::TransactionManager;
pub use publishing::{
    PublishJob, PublishStatus, Published, complete_admission, count_inherited_events,
};
pub use receipts::{AcceptedReceipt, ReceiptJob, apply_receipt_failure, build_attempt_not_found};
pub use recorder::{EventRecorder, NewEvent};
pub use transaction::TenantTransaction;
