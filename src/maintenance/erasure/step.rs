//! One step of an erasure: it advances the index, or erases the subject's next messages.

use super::{
    ErasureRunner, MAX_STEP_PAYLOAD_BYTES, TIME_SLICE, batch::ErasureBatch, hashing::SubjectHasher,
};
use crate::{
    config_cache::TenantSnapshot,
    error::Result,
    model::{
        erasure::Erasure,
        id::{MessageId, TenantId},
        subject::SubjectHash,
    },
    store::{MessageResults, ReadConnection},
    telemetry::LogError,
};
use std::{collections::HashMap, time::Instant};

const MAX_BATCH_SIZE: usize = 128;
/// A batch has up to this many events for each row that `BackgroundThrottle` allows.
const EVENTS_PER_ROW: usize = 4;

/// The next messages that the index has for a subject.
struct Candidates {
    /// Ascending.
    ids: Vec<MessageId>,
    results: MessageResults,
    has_more: bool,
}

impl ErasureRunner {
    /// Returns whether the erasure is unfinished.
    pub(super) async fn run_erasure_step(
        &self,
        tenant: TenantId,
        erasure: Erasure,
    ) -> Result<bool> {
        let Some(subject) = erasure.subject else {
            return Ok(false);
        };
        // It is read before the index, so that the version check below detects a restart of that.
        let snapshot = self.tenants.find_latest(tenant).await?;
        let mut batch = ErasureBatch::new(erasure.clone());
        let mut has_more = false;
        if let Some(snapshot) = snapshot
            .as_ref()
            .filter(|tenant| tenant.catalogue.has_subjects())
        {
            let index = self
                .store
                .acquire_reader()
                .await?
                .get_subject_index(tenant)
                .await?;
            if index.is_some_and(|index| index.cursor < erasure.get_last_message_id())
                && self.index_next_page(tenant).await?
            {
                return Ok(true);
            }
            has_more = self.fill_batch(snapshot, subject, &mut batch).await?;
        }

        let mut transaction = self.transactions.begin_transaction(tenant).await?;
        let started_at = Instant::now();
        let current = transaction.find_snapshot(tenant).await?;
        let [read_version, current_version] = [&snapshot, &current]
            .map(|snapshot| snapshot.as_ref().map(|snapshot| snapshot.catalogue.version));
        let is_current = read_version == current_version
            && transaction.store.get_erasure(tenant, erasure.id).await? == Some(erasure);
        if !is_current || !batch.try_apply(&mut transaction, tenant, has_more).await? {
            return Ok(true);
        }
        transaction.commit_and_notify().await?;
        if has_more {
            self.throttle.yield_to_publishes(started_at).await;
        }
        Ok(has_more)
    }

    /// Adds the subject's next messages to `batch`. Returns whether more may be left.
    async fn fill_batch(
        &self,
        tenant: &TenantSnapshot,
        subject: SubjectHash,
        batch: &mut ErasureBatch,
    ) -> Result<bool> {
        let mut reader = self.store.acquire_reader().await?;
        let mut hasher = SubjectHasher::new(tenant);
        // In this order, since a concurrent erasure can move a message from the first to the
        // second.
        let hashes = [hasher.get_unindexed_hash(), subject];
        let mut candidates = self
            .load_candidates(&mut reader, tenant.id, &batch.erasure, hashes)
            .await?;
        drop(reader);

        let started_at = Instant::now();
        for id in candidates.ids {
            batch.erasure.cursor = id;
            let result = candidates.results.remove(&id);
            match result.map(|result| result.log_error("erase_message", Some(tenant.id))) {
                None => {}
                Some(None) => batch.erasure.counts.messages_unreadable += 1,
                Some(Some(stored)) => {
                    let (message, payload) = (stored.message, stored.payload.unwrap_or_default());
                    if message.details.get_payload_state().can_have_subjects()
                        && hasher.contains_subject(&message.event_type, &payload, subject)
                    {
                        self.add_message(batch, tenant, &mut hasher, message, payload)
                            .await?;
                    }
                }
            }
            // A family may take a second for each message.
            if started_at.elapsed() >= TIME_SLICE {
                return Ok(true);
            }
        }
        Ok(candidates.has_more)
    }

    /// Bounded in messages, events and payload bytes, but never empty while a message is left.
    async fn load_candidates(
        &self,
        reader: &mut ReadConnection,
        tenant: TenantId,
        erasure: &Erasure,
        hashes: [SubjectHash; 2],
    ) -> Result<Candidates> {
        let row_limit = self.throttle.get_batch_size();
        let limit = row_limit.min(MAX_BATCH_SIZE);
        let mut ids = Vec::new();
        for hash in hashes {
            let through = erasure.get_last_message_id();
            ids.extend(
                reader
                    .list_subject_message_ids(hash, erasure.cursor, through, limit)
                    .await?,
            );
        }
        ids.sort();
        ids.dedup();
        let listed_count = ids.len();
        ids.truncate(limit);

        let event_counts = reader.count_message_events(&ids).await?;
        let summaries = reader.get_message_summaries(tenant, &ids).await?;
        let payload_sizes: HashMap<_, _> = summaries
            .iter()
            .map(|summary| (summary.id, summary.payload_bytes))
            .collect();
        let (mut event_count, mut byte_count) = (0, 0);
        ids.retain(|id| {
            let has_capacity =
                event_count < row_limit * EVENTS_PER_ROW && byte_count < MAX_STEP_PAYLOAD_BYTES;
            event_count += event_counts.get(id).unwrap_or(&0);
            byte_count += payload_sizes.get(id).unwrap_or(&0);
            has_capacity
        });
        Ok(Candidates {
            results: reader.get_message_results(tenant, &ids, true).await?,
            has_more: listed_count >= limit || ids.len() < listed_count,
            ids,
        })
    }
}
