//! One commit to a tenant's index: new segments, and the segments whose messages have changed.
//!
//! It takes no tenant lock. The change log is read before the messages, so a change that a segment
//! misses is in a row that stays. The index's revision rejects a concurrent indexer's commit.

use super::segment::SegmentBuilder;
use crate::{
    error::Result,
    model::{
        id::TenantId,
        search::{Segment, SortKey},
    },
    store::{IndexUpdate, Store},
};
use std::{cmp::Reverse, collections::BTreeMap};

/// A query scans up to this many unindexed messages or events.
const EVENTS_PER_SEGMENT: usize = 1024;
/// A query rechecks this many changed messages, which saves rebuilding a segment for each change.
const MAX_STALE_MESSAGES: usize = 1024;
/// Of new segments and of rebuilt ones. On SQLite each commit waits for a group commit, so it must
/// cover more messages than one of those.
const MAX_SEGMENTS_PER_COMMIT: usize = 16;
const MAX_POSTING_BYTES_PER_COMMIT: usize = 2 << 20;
const MAX_CHANGE_ROWS_PER_COMMIT: usize = 8192;

/// What must be indexed. Each includes those before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// The messages after the watermark, if they fill a segment.
    #[default]
    NewMessages,
    /// All changed messages but [`MAX_STALE_MESSAGES`].
    MostChanges,
    AllChanges,
}

/// Returns whether more is left to do.
pub async fn update_index(store: &Store, tenant: TenantId, urgency: Urgency) -> Result<bool> {
    let mut reader = store.acquire_reader().await?;
    let Some(state) = reader.get_index_state(tenant).await? else {
        return Ok(false);
    };
    if urgency == Urgency::NewMessages {
        let end = reader.find_segment_end(tenant, state.indexed_through, EVENTS_PER_SEGMENT);
        if end.await?.is_none() {
            return Ok(false);
        }
    }
    let mut changes = reader
        .read_change_log(tenant, MAX_CHANGE_ROWS_PER_COMMIT)
        .await?;
    drop(reader);
    changes.keys.retain(|key| *key <= state.indexed_through);
    let mut has_more = changes.row_ids.len() == MAX_CHANGE_ROWS_PER_COMMIT;
    let mut update = IndexUpdate {
        state,
        replaced_segments: Vec::new(),
        segments: Vec::new(),
        postings: Vec::new(),
        types: BTreeMap::new(),
        changes,
    };
    let max_stale_count = match urgency {
        Urgency::AllChanges => 0,
        _ => MAX_STALE_MESSAGES,
    };
    has_more |= rebuild_stale_segments(store, tenant, &mut update, max_stale_count).await?;
    has_more |= append_segments(store, tenant, &mut update).await?;

    let mut transaction = store.begin_write().await?;
    let is_written = transaction.try_update_index(tenant, &update).await?;
    transaction.commit_transaction().await?;
    Ok(has_more || !is_written)
}

fn is_commit_full(update: &IndexUpdate, segment_count: usize) -> bool {
    let byte_count: usize = update.postings.iter().map(|row| row.lists.len()).sum();
    segment_count >= MAX_SEGMENTS_PER_COMMIT
        || (segment_count > 0 && byte_count >= MAX_POSTING_BYTES_PER_COMMIT)
}

/// The part of the ascending `keys` that is in `segment`.
fn get_keys_in(keys: &[SortKey], segment: Segment) -> &[SortKey] {
    let start = keys.partition_point(|key| *key < segment.first_key);
    &keys[start..keys.partition_point(|key| *key <= segment.last_key)]
}

/// Rebuilds the segments with the most changes until at most `max_stale_count` messages are stale,
/// and leaves those in `update.changes`. Returns whether more are stale.
async fn rebuild_stale_segments(
    store: &Store,
    tenant: TenantId,
    update: &mut IndexUpdate,
    max_stale_count: usize,
) -> Result<bool> {
    if update.changes.keys.len() <= max_stale_count {
        return Ok(false);
    }
    let keys = std::mem::take(&mut update.changes.keys);
    let mut segments = (store.acquire_reader().await?)
        .list_segments(tenant, keys[0], keys[keys.len() - 1])
        .await?;
    let count_keys = |segment: &Segment| get_keys_in(&keys, *segment).len();
    segments.sort_by_cached_key(|segment| Reverse(count_keys(segment)));
    let mut stale_count: usize = segments.iter().map(count_keys).sum();
    for segment in segments {
        if stale_count <= max_stale_count || is_commit_full(update, update.replaced_segments.len())
        {
            update.changes.keys.extend(get_keys_in(&keys, segment));
            continue;
        }
        let mut reader = store.acquire_reader().await?;
        SegmentBuilder::new(tenant, segment)
            .rebuild_segment(&mut reader, update)
            .await?;
        stale_count -= count_keys(&segment);
    }
    update.changes.keys.sort_unstable();
    Ok(stale_count > max_stale_count)
}

/// Advances the watermark by whole segments. Returns whether more may follow.
async fn append_segments(
    store: &Store,
    tenant: TenantId,
    update: &mut IndexUpdate,
) -> Result<bool> {
    let mut segment_count = 0;
    while !is_commit_full(update, segment_count) {
        let after = update.state.indexed_through;
        let mut reader = store.acquire_reader().await?;
        let end = reader.find_segment_end(tenant, after, EVENTS_PER_SEGMENT);
        let Some(last_key) = end.await? else {
            return Ok(false);
        };
        let segment = Segment {
            first_key: after + 1,
            last_key,
        };
        SegmentBuilder::new(tenant, segment)
            .append_segment(&mut reader, update)
            .await?;
        segment_count += 1;
    }
    Ok(true)
}
