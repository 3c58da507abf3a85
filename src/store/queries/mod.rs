//! The statements, by subject. The numbers in their text are discriminants of the enums in `model`:
//! a partial index is used only if its condition is spelled out. In `events`, `state` 1 is `Queued`
//! and 3 is `AwaitingReceipt`, and `kind` 2 is `Test`.
//!
//! Some tables and columns keep the names of format 1:
//!
//! | Stored name | In Rust |
//! | --- | --- |
//! | `events.lane` | `ordering_key_hash` |
//! | `events.asked` | `requested_action` |
//! | `events.tries` | `limited_attempt_count` |
//! | `events.marks` | `flags` |
//! | `attempts.confirmation` | `receipt_state` |
//! | `wakeups.lines` | encoded [`RemoteWakeup`]s |
//! | `answers` | [`StoredResult`]s of idempotent requests |

mod activity;
mod alerts;
mod attempt_lists;
mod attempts;
mod audit;
mod block_messages;
mod chains;
mod clear_content;
mod cluster;
mod data_keys;
mod endpoint_urls;
mod endpoints;
mod erasures;
mod event_lists;
mod events;
mod idempotency;
mod identity;
mod jobs;
mod keys;
mod lookup_join;
mod message_codec;
mod message_lists;
mod message_search;
mod messages;
mod payloads;
mod pending_rows;
mod plugins;
mod queues;
mod receipts;
mod retention;
mod search_changes;
mod search_index;
mod search_input;
mod sessions;
mod source_id_lookup;
mod sources;
mod statistics;
mod subjects;
mod tenant_counters;
mod tenants;
mod upgrade;

pub use alerts::Alert;
pub use attempt_lists::AttemptFilter;
pub use attempts::AttemptKey;
pub use audit::{AuditFilter, AuditRow, AuditRowSize};
pub use block_messages::BlockMessage;
pub use chains::{BlockKey, BlockStates, ChainHeads};
pub use cluster::{Lease, LeaseTable, RemoteWakeup, WakeupBatch};
pub(super) use data_keys::DataKeyCache;
pub use endpoint_urls::EndpointUrl;
pub use endpoints::EndpointRow;
pub use event_lists::EventFilter;
pub use idempotency::StoredResult;
pub use message_lists::{BlockRange, MessageScan, ScannedMessage};
pub use message_search::{ListedMessage, MessageFilter};
pub use messages::{CorrelationLookup, MessageLookup, MessageRow, StoredMessage};
pub use payloads::StoredBody;
pub use pending_rows::PendingRows;
pub use queues::QueueRange;
pub use receipts::{ReceiptFilter, ReceiptRow};
pub use search_changes::{ChangeLog, ChangedMessages};
pub use search_index::{IndexUpdate, PostingRange};
pub use search_input::{IndexableMessage, to_consumer_term};
pub use sources::SourceRow;
pub use subjects::{MessageResults, MessageSubjects, MessageSummary, SubjectIndex};
pub use tenant_counters::{LockMode, TenantCounters};
pub use tenants::{CatalogueRow, TenantRow};

use crate::model::id::TenantId;

/// An inclusive range of ids, read from the newest down.
#[derive(Clone, Copy, Debug)]
pub struct IdRange {
    pub low: u128,
    pub high: u128,
    pub limit: usize,
}

impl IdRange {
    pub fn from_single_id(id: u128) -> Self {
        Self {
            low: id,
            high: id,
            limit: 1,
        }
    }
}

/// A result of a query across tenants.
pub struct TenantItem<T> {
    pub tenant: TenantId,
    pub item: T,
}
