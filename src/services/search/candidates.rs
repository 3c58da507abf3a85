//! Merges posting lists into the keys of the rows that may match a query, the newest first.

use crate::{
    error::{Error, Result},
    model::{
        id::TenantId,
        search::{SortKey, Term, to_sort_key},
    },
    store::{IdRange, PostingRange, ReadConnection},
};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
};

/// A frequent term fills a page from its first rows, so the batches start small.
const FIRST_ROW_LIMIT: usize = 2;
const MAX_ROW_LIMIT: usize = 512;
/// Bounds the number of queries when most candidates fail their recheck.
const MIN_BATCH_SIZE: usize = 128;

/// Pages through the rows of one bucket.
struct BucketCursor {
    bucket: i64,
    /// Sorted.
    tags: Vec<u32>,
    /// The `last_key` and `segment` of the last row that was read.
    before: (SortKey, SortKey),
    row_limit: usize,
}

/// The union of some terms.
struct Clause {
    /// Those that have more rows.
    cursors: Vec<BucketCursor>,
    /// Read and not yet intersected.
    keys: Vec<SortKey>,
}

/// Yields the keys that are in every clause or in `unindexed_keys`, each once.
pub struct CandidateReader {
    tenant: TenantId,
    clauses: Vec<Clause>,
    unindexed_keys: Vec<SortKey>,
    /// The keys that remain to be intersected.
    low: SortKey,
    high: SortKey,
    /// Descending, and all above `high`.
    ready_keys: VecDeque<SortKey>,
}

/// Removes the keys above `floor`, and returns them descending and distinct.
fn take_keys_above(keys: &mut Vec<SortKey>, floor: SortKey) -> Vec<SortKey> {
    let mut taken = Vec::from_iter(keys.extract_if(.., |key| *key > floor));
    // The stable sort merges the descending runs that the lists are.
    taken.sort_by_key(|key| Reverse(*key));
    taken.dedup();
    taken
}

/// Both are descending.
fn intersect_keys(mut keys: Vec<SortKey>, other_keys: Vec<SortKey>) -> Vec<SortKey> {
    let mut others = other_keys.into_iter().peekable();
    keys.retain(|key| {
        while others.next_if(|other| other > key).is_some() {}
        others.peek() == Some(key)
    });
    keys
}

impl Clause {
    fn new(mut terms: Vec<Term>) -> Self {
        terms.sort();
        let mut tags_by_bucket = BTreeMap::<_, Vec<_>>::new();
        for Term { bucket, tag } in terms {
            tags_by_bucket.entry(bucket).or_default().push(tag);
        }
        let build_cursor = |(bucket, tags)| BucketCursor {
            bucket,
            tags,
            before: (SortKey::MAX, SortKey::MAX),
            row_limit: FIRST_ROW_LIMIT,
        };
        Self {
            cursors: tags_by_bucket.into_iter().map(build_cursor).collect(),
            keys: Vec::new(),
        }
    }

    /// No unread row has a higher key.
    fn get_unread_bound(&self) -> Option<SortKey> {
        self.cursors.iter().map(|cursor| cursor.before.0).max()
    }

    fn get_upper_bound(&self) -> Option<SortKey> {
        self.keys.iter().copied().max().max(self.get_unread_bound())
    }

    /// Reads rows until it has its highest key from `low` to `high`, and returns that.
    async fn seek_key(
        &mut self,
        reader: &mut ReadConnection,
        tenant: TenantId,
        (low, high): (SortKey, SortKey),
    ) -> Result<Option<SortKey>> {
        loop {
            self.keys.retain(|key| (low..=high).contains(key));
            let highest_key = self.keys.iter().copied().max();
            let index = (0..self.cursors.len()).max_by_key(|index| self.cursors[*index].before.0);
            let Some(index) = index.filter(|_| self.get_unread_bound() >= highest_key) else {
                return Ok(highest_key);
            };
            let cursor = &mut self.cursors[index];
            let range = PostingRange {
                bucket: cursor.bucket,
                low,
                high,
                before: cursor.before,
                limit: cursor.row_limit,
            };
            let rows = reader.list_posting_rows(tenant, range).await?;
            for row in &rows {
                let decoded = row.decode_lists(&cursor.tags, &mut self.keys);
                decoded.ok_or_else(|| {
                    Error::new_internal("a row of `search_postings` is malformed")
                })?;
                cursor.before = (row.last_key, row.segment);
            }
            cursor.row_limit = MAX_ROW_LIMIT.min(cursor.row_limit * 4);
            if rows.len() < range.limit {
                self.cursors.swap_remove(index);
            }
        }
    }
}

impl CandidateReader {
    /// Each of `clauses` is a union of terms, and there is at least one.
    pub fn new(
        tenant: TenantId,
        clauses: Vec<Vec<Term>>,
        mut unindexed_keys: Vec<SortKey>,
        range: IdRange,
    ) -> Self {
        let (low, high) = (to_sort_key(range.low), to_sort_key(range.high));
        unindexed_keys.retain(|key| (low..=high).contains(key));
        Self {
            tenant,
            clauses: clauses.into_iter().map(Clause::new).collect(),
            unindexed_keys,
            low,
            high,
            ready_keys: VecDeque::new(),
        }
    }

    /// The next candidates for a page that lacks `missing_count` rows, or `None` if it is full or
    /// there are no more.
    pub async fn read_batch(
        &mut self,
        reader: &mut ReadConnection,
        missing_count: usize,
    ) -> Result<Option<Vec<SortKey>>> {
        while self.ready_keys.len() < missing_count && self.low <= self.high {
            // Each clause starts at the key that the one before has found, so a selective clause
            // makes the others skip rows.
            let mut high = self.high;
            for clause in &mut self.clauses {
                match clause
                    .seek_key(reader, self.tenant, (self.low, high))
                    .await?
                {
                    Some(key) => high = key,
                    None => break,
                }
            }
            self.intersect_clauses();
        }
        let count = missing_count.max(MIN_BATCH_SIZE).min(self.ready_keys.len());
        Ok((missing_count > 0 && count > 0).then(|| self.ready_keys.drain(..count).collect()))
    }

    /// Intersects the keys that every clause has read completely. Then it lowers `high` to the next
    /// key that all can have, and yields the keys above it.
    fn intersect_clauses(&mut self) {
        let unread_bounds = self.clauses.iter().filter_map(Clause::get_unread_bound);
        let floor = unread_bounds.max().unwrap_or(SortKey::MIN);
        let lists =
            (self.clauses.iter_mut()).map(|clause| take_keys_above(&mut clause.keys, floor));
        let matching_keys = lists.reduce(intersect_keys).unwrap_or_default();
        let upper_bounds = self.clauses.iter().map(Clause::get_upper_bound);
        self.high = upper_bounds.min().flatten().unwrap_or(SortKey::MIN);
        if self.high < self.low {
            self.high = SortKey::MIN;
        }
        self.unindexed_keys.extend(matching_keys);
        let keys = take_keys_above(&mut self.unindexed_keys, self.high);
        self.ready_keys.extend(keys);
    }
}
