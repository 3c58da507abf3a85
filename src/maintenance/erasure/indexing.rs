//! Indexes one page of a tenant's messages. Message ids increase in commit order, so a cursor
//! misses none.

use super::{ErasureRunner, MAX_STEP_PAYLOAD_BYTES, hashing::SubjectHasher};
use crate::{
    error::Result,
    model::{
        erasure::PayloadState,
        id::{MessageId, TenantId},
    },
    store::{MessageResults, MessageSubjects, MessageSummary, SubjectIndex, WriteTransaction},
    telemetry::LogError,
};
use std::{collections::HashMap, time::Instant};

/// Index rows are far smaller than the rows for which `BackgroundThrottle` sizes a batch.
const PAGE_SIZE_FACTOR: usize = 8;
const MAX_PAGE_SIZE: usize = 2000;

#[derive(Default)]
struct IndexPage {
    /// Ascending. It includes the messages that have no subjects.
    message_ids: Vec<MessageId>,
    subjects: Vec<MessageSubjects>,
    /// For each message in `subjects`, the state in which it was read. `None` if it was unreadable.
    payload_states: HashMap<MessageId, Option<PayloadState>>,
}

impl ErasureRunner {
    /// Returns whether messages that were committed before this call may still be unindexed.
    pub(super) async fn index_next_page(&self, tenant: TenantId) -> Result<bool> {
        let started_at = Instant::now();
        let Some(index) = self
            .store
            .acquire_reader()
            .await?
            .get_subject_index(tenant)
            .await?
        else {
            return Ok(false);
        };
        let Some(snapshot) = self
            .tenants
            .find_at_version(tenant, index.config_version)
            .await?
        else {
            return Ok(false);
        };
        let limit = (self.throttle.get_batch_size() * PAGE_SIZE_FACTOR).min(MAX_PAGE_SIZE);
        let mut reader = self.store.acquire_reader().await?;
        let summaries = reader
            .list_message_summaries(tenant, index.cursor, limit)
            .await?;
        let mut hasher = SubjectHasher::new(&snapshot);
        let (selected, payload_ids) = select_payloads(&summaries, &mut hasher);
        let results = reader
            .get_message_results(tenant, &payload_ids, true)
            .await?;
        drop(reader);

        let page = IndexPage::new(tenant, selected, results, &mut hasher, limit);
        let Some(&cursor) = page.message_ids.last() else {
            return Ok(false);
        };
        let has_more = summaries.len() == limit || page.message_ids.len() < summaries.len();
        let mut transaction = self.store.begin_write().await?;
        // Another node has indexed the page, or the subject paths have changed.
        if transaction.lock_subject_index(tenant).await? != Some(index) {
            return Ok(true);
        }
        page.save_subjects(&mut transaction, tenant).await?;
        if has_more || snapshot.catalogue.has_subjects() {
            let index = SubjectIndex { cursor, ..index };
            transaction.save_subject_index(tenant, index).await?;
        } else {
            transaction.delete_subject_index(tenant).await?;
        }
        transaction.commit_transaction().await?;
        self.throttle.yield_to_publishes(started_at).await;
        Ok(has_more)
    }
}

/// Returns the prefix of `summaries` that fits in one step, and the ids in it whose payloads must
/// be read.
fn select_payloads<'a>(
    summaries: &'a [MessageSummary],
    hasher: &mut SubjectHasher,
) -> (&'a [MessageSummary], Vec<MessageId>) {
    let mut payload_ids = Vec::new();
    let mut byte_count = 0;
    for (index, summary) in summaries.iter().enumerate() {
        if byte_count >= MAX_STEP_PAYLOAD_BYTES {
            return (&summaries[..index], payload_ids);
        }
        if hasher.has_subject_paths(&summary.event_type) {
            payload_ids.push(summary.id);
            byte_count += summary.payload_bytes;
        }
    }
    (summaries, payload_ids)
}

impl IndexPage {
    /// Ends after the message with which it reaches `row_limit` index rows.
    fn new(
        tenant: TenantId,
        summaries: &[MessageSummary],
        mut results: MessageResults,
        hasher: &mut SubjectHasher,
        row_limit: usize,
    ) -> Self {
        let mut page = Self::default();
        let mut row_count = 0;
        for summary in summaries {
            if row_count >= row_limit {
                break;
            }
            page.message_ids.push(summary.id);
            let Some(result) = results.remove(&summary.id) else {
                continue;
            };
            let stored = result.log_error("index_subjects", Some(tenant));
            let state = stored
                .as_ref()
                .map(|stored| stored.message.details.get_payload_state());
            let hashes = match stored {
                None => vec![hasher.get_unindexed_hash()],
                Some(_) if !state.is_some_and(PayloadState::can_have_subjects) => continue,
                Some(stored) => {
                    hasher.hash_payload(&summary.event_type, &stored.payload.unwrap_or_default())
                }
            };
            if !hashes.is_empty() {
                row_count += hashes.len();
                page.payload_states.insert(summary.id, state);
                page.subjects.push(MessageSubjects {
                    message: summary.id,
                    hashes,
                });
            }
        }
        page
    }

    /// Leaves out each message that was erased or deleted after it was read, since that commit has
    /// also replaced its index rows.
    async fn save_subjects(
        mut self,
        transaction: &mut WriteTransaction,
        tenant: TenantId,
    ) -> Result<()> {
        let ids = Vec::from_iter(self.payload_states.keys().copied());
        let current = transaction.get_message_results(tenant, &ids, false).await?;
        let is_stale = |id: &MessageId| match (self.payload_states.get(id), current.get(id)) {
            (Some(_), None) => true,
            (Some(Some(state)), Some(Ok(stored))) => {
                stored.message.details.get_payload_state() != *state
            }
            _ => false,
        };
        self.message_ids.retain(|id| !is_stale(id));
        self.subjects
            .retain(|subjects| !is_stale(&subjects.message));
        Ok(transaction
            .replace_message_subjects(&self.message_ids, &self.subjects)
            .await?)
    }
}
