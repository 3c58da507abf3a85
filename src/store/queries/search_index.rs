//! Reads and writes the search index.

use super::{ChangeLog, message_search::to_like_pattern};
use crate::{
    model::{
        id::TenantId,
        search::{PostingRow, Segment, SortKey},
    },
    store::{
        ReadConnection, WriteTransaction,
        codec::Row,
        error::Result,
        sql::{row, sql},
    },
};
use bytes::Bytes;
use std::collections::BTreeMap;

/// Deleting a segment takes about as long as deleting this many messages.
const MESSAGES_PER_DELETED_SEGMENT: usize = 32;

#[derive(Clone, Copy, Default)]
pub struct IndexState {
    /// Counts the writes, so that one computed from an older state is rejected.
    pub revision: i64,
    /// The watermark: later messages are in no segment.
    pub indexed_through: SortKey,
}

/// One commit of the indexer.
pub struct IndexUpdate {
    /// The revision that was read, and the new watermark.
    pub state: IndexState,
    /// The stored segments that were read again. One that is not in `segments` is now empty.
    pub replaced_segments: Vec<Segment>,
    pub segments: Vec<Segment>,
    pub postings: Vec<PostingRow>,
    /// The key of the newest message of each type and version in the new segments.
    pub types: BTreeMap<(String, u32), SortKey>,
    /// The rows that were read, and the keys in them that are still stale.
    pub changes: ChangeLog,
}

/// A page of one bucket's rows, in descending order of `last_key` and `segment`.
#[derive(Clone, Copy)]
pub struct PostingRange {
    pub bucket: i64,
    /// Only rows that overlap these keys.
    pub low: SortKey,
    pub high: SortKey,
    /// The `last_key` and `segment` of the previous page's last row.
    pub before: (SortKey, SortKey),
    pub limit: usize,
}

pub struct IndexedType {
    pub name: String,
    /// No indexed message of this type is newer.
    pub last_key: SortKey,
}

fn read_segment(row: &Row) -> Result<Segment> {
    Ok(Segment {
        first_key: row.get_column("first_key")?,
        last_key: row.get_column("last_key")?,
    })
}

impl ReadConnection {
    /// `None` if the tenant has been deleted.
    pub async fn get_index_state(&mut self, tenant: TenantId) -> Result<Option<IndexState>> {
        let text = "SELECT coalesce(revision, 0) AS revision, \
            coalesce(indexed_through, 0) AS indexed_through FROM tenants t \
            LEFT JOIN search_indexes i ON i.tenant_id = t.id WHERE t.id = ? AND slug IS NOT NULL";
        let read_row = |row: &Row| {
            Ok(IndexState {
                revision: row.get_column("revision")?,
                indexed_through: row.get_column("indexed_through")?,
            })
        };
        self.fetch_optional(sql!(text, tenant), read_row).await
    }

    /// The segments that overlap the keys from `low` to `high`, the oldest first.
    pub async fn list_segments(
        &mut self,
        tenant: TenantId,
        low: SortKey,
        high: SortKey,
    ) -> Result<Vec<Segment>> {
        let text = "SELECT first_key, last_key FROM search_segments \
            WHERE tenant_id = ? AND last_key >= ? AND first_key <= ? ORDER BY last_key";
        self.fetch_all(sql!(text, tenant, low, high), read_segment)
            .await
    }

    pub async fn list_posting_rows(
        &mut self,
        tenant: TenantId,
        range: PostingRange,
    ) -> Result<Vec<PostingRow>> {
        let query = sql!(
            "SELECT segment, first_key, last_key, lists FROM search_postings \
             WHERE tenant_id = ? AND bucket = ? AND (last_key, segment) < (?, ?) \
             AND last_key >= ? AND first_key <= ? ORDER BY last_key DESC, segment DESC LIMIT ?",
            tenant,
            range.bucket,
            range.before.0,
            range.before.1,
            range.low,
            range.high,
            range.limit
        );
        let read_row = |row: &Row| {
            Ok(PostingRow {
                bucket: range.bucket,
                segment: row.get_column("segment")?,
                first_key: row.get_column("first_key")?,
                last_key: row.get_column("last_key")?,
                lists: row.get_column::<Bytes>("lists")?.into(),
            })
        };
        self.fetch_all(query, read_row).await
    }

    /// The indexed types that match `pattern`, and possibly others. A type occurs once per version.
    pub async fn list_indexed_types(
        &mut self,
        tenant: TenantId,
        pattern: &str,
    ) -> Result<Vec<IndexedType>> {
        let (low, high) = match pattern.split_once('*') {
            Some((prefix, _)) => (prefix, format!("{prefix}{0}{0}", char::MAX)),
            None => (pattern, pattern.into()),
        };
        let text = "SELECT type, last_key FROM search_types \
            WHERE tenant_id = ? AND type BETWEEN ? AND ? AND type LIKE ?";
        let read_row = |row: &Row| {
            Ok(IndexedType {
                name: row.get_column("type")?,
                last_key: row.get_column("last_key")?,
            })
        };
        let query = sql!(text, tenant, low, high, to_like_pattern(pattern));
        self.fetch_all(query, read_row).await
    }
}

impl WriteTransaction {
    /// Writes nothing and returns false if the index has changed since `update.state` was read.
    pub async fn try_update_index(
        &mut self,
        tenant: TenantId,
        update: &IndexUpdate,
    ) -> Result<bool> {
        let statement = sql!(
            "INSERT INTO search_indexes (tenant_id, revision, indexed_through) VALUES (?, 1, ?) \
             ON CONFLICT (tenant_id) DO UPDATE SET revision = search_indexes.revision + 1, \
             indexed_through = excluded.indexed_through WHERE search_indexes.revision = ?",
            tenant,
            update.state.indexed_through,
            update.state.revision
        );
        if self.connection.execute_statement(statement).await? == 0 {
            return Ok(false);
        }
        self.delete_segments(tenant, &update.replaced_segments)
            .await?;
        self.insert_segments(tenant, update).await?;
        let is_removed = |segment| !update.segments.contains(segment);
        if update.replaced_segments.iter().any(is_removed) {
            let text = "DELETE FROM search_types WHERE tenant_id = ? AND last_key < coalesce(\
                (SELECT first_key FROM search_segments WHERE tenant_id = ? \
                ORDER BY last_key LIMIT 1), ?)";
            self.execute_statement(sql!(text, tenant, tenant, SortKey::MAX))
                .await?;
        }
        self.replace_changes(tenant, &update.changes).await?;
        Ok(true)
    }

    async fn insert_segments(&mut self, tenant: TenantId, update: &IndexUpdate) -> Result<()> {
        let segments = sql!("INSERT INTO search_segments (tenant_id, first_key, last_key) {rows}")
            .bind_rows(
                (update.segments.iter())
                    .map(|segment| row![tenant, segment.first_key, segment.last_key]),
            );
        let postings = sql!(
            "INSERT INTO search_postings (tenant_id, bucket, segment, first_key, last_key, lists) \
             {rows}"
        )
        .bind_rows(update.postings.iter().map(|row| {
            let lists = &row.lists[..];
            row![
                tenant,
                row.bucket,
                row.segment,
                row.first_key,
                row.last_key,
                lists
            ]
        }));
        let types = sql!(
            "INSERT INTO search_types (tenant_id, type, version, last_key) {rows} \
             ON CONFLICT (tenant_id, type, version) DO UPDATE SET last_key = excluded.last_key"
        )
        .bind_rows(
            (update.types.iter())
                .map(|((name, version), last_key)| row![tenant, &**name, *version, *last_key]),
        );
        self.connection
            .execute_batch(vec![segments, types], postings)
            .await?;
        Ok(())
    }

    async fn delete_segments(&mut self, tenant: TenantId, segments: &[Segment]) -> Result<()> {
        for text in [
            "DELETE FROM search_postings WHERE (segment, tenant_id) IN ({rows})",
            "DELETE FROM search_segments WHERE (last_key, tenant_id) IN ({rows})",
        ] {
            let rows = (segments.iter()).map(|segment| row![segment.last_key, tenant]);
            self.execute_statement(sql!(text).bind_rows(rows)).await?;
        }
        Ok(())
    }

    /// Deletes a part of a deleted tenant's index that is about as much work as `message_count`
    /// messages. Returns whether more may be left.
    pub async fn purge_search_index(
        &mut self,
        tenant: TenantId,
        message_count: usize,
    ) -> Result<bool> {
        // This row stays, so that an indexer which read the tenant before its deletion cannot
        // write.
        let text = "INSERT INTO search_indexes (tenant_id, revision, indexed_through) \
            VALUES (?, 1, 0) ON CONFLICT (tenant_id) \
            DO UPDATE SET revision = search_indexes.revision + 1, indexed_through = 0";
        self.execute_statement(sql!(text, tenant)).await?;
        let limit = message_count.div_ceil(MESSAGES_PER_DELETED_SEGMENT);
        let text = "SELECT first_key, last_key FROM search_segments WHERE tenant_id = ? LIMIT ?";
        let segments = self
            .fetch_all(sql!(text, tenant, limit), read_segment)
            .await?;
        self.delete_segments(tenant, &segments).await?;
        if segments.len() == limit {
            return Ok(true);
        }
        for table in ["search_types", "search_changes"] {
            let text = format!("DELETE FROM {table} WHERE tenant_id = ?");
            self.execute_erasure(sql!(text, tenant)).await?;
        }
        Ok(false)
    }
}
