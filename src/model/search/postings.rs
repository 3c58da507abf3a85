//! Encodes posting lists. A list is its keys in descending order, each as a LEB128 difference from
//! the one before, which takes two or three bytes.

use super::{SortKey, Term};
use std::collections::BTreeMap;

/// The posting lists of one bucket in one segment.
#[derive(Debug)]
pub struct PostingRow {
    pub bucket: i64,
    /// The segment's `last_key`.
    pub segment: SortKey,
    /// The range of the lists' keys. Those of events and attempts can be outside the segment's.
    pub first_key: SortKey,
    pub last_key: SortKey,
    /// For each list: its tag in 4 bytes, its size in bytes, and its keys from `last_key` down.
    pub lists: Vec<u8>,
}

/// Collects the postings of one segment.
#[derive(Default)]
pub struct PostingBuilder {
    buckets: BTreeMap<i64, BTreeMap<u32, Vec<SortKey>>>,
    pub posting_count: usize,
}

fn write_varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// `keys` descend from at most `upper_bound`.
pub fn encode_keys(upper_bound: SortKey, keys: impl IntoIterator<Item = SortKey>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut previous_key = upper_bound;
    for key in keys {
        write_varint(&mut bytes, previous_key.abs_diff(key));
        previous_key = key;
    }
    bytes
}

/// Appends to `keys`. Returns `None` if `bytes` is malformed.
pub fn decode_keys(upper_bound: SortKey, mut bytes: &[u8], keys: &mut Vec<SortKey>) -> Option<()> {
    let mut key = upper_bound;
    while !bytes.is_empty() {
        key = key.checked_sub_unsigned(read_varint(&mut bytes)?)?;
        keys.push(key);
    }
    Some(())
}

impl PostingRow {
    /// Appends the keys of the lists with one of the sorted `tags`. Returns `None` if the row is
    /// malformed.
    pub fn decode_lists(&self, tags: &[u32], keys: &mut Vec<SortKey>) -> Option<()> {
        let mut bytes = &self.lists[..];
        while !bytes.is_empty() {
            let tag = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
            let byte_count = usize::try_from(read_varint(&mut bytes)?).ok()?;
            let list = bytes.split_off(..byte_count)?;
            if tags.binary_search(&tag).is_ok() {
                decode_keys(self.last_key, list, keys)?;
            }
        }
        Some(())
    }
}

impl PostingBuilder {
    pub fn add_posting(&mut self, term: Term, key: SortKey) {
        let lists = self.buckets.entry(term.bucket).or_default();
        lists.entry(term.tag).or_default().push(key);
        self.posting_count += 1;
    }

    pub fn build_rows(self, segment: SortKey) -> Vec<PostingRow> {
        let build_row = |(bucket, lists): (i64, BTreeMap<u32, Vec<SortKey>>)| {
            let iter_keys = || lists.values().flatten().copied();
            let mut row = PostingRow {
                bucket,
                segment,
                first_key: iter_keys().min()?,
                last_key: iter_keys().max()?,
                lists: Vec::new(),
            };
            for (tag, mut keys) in lists {
                keys.sort_unstable();
                keys.dedup();
                let list = encode_keys(row.last_key, keys.into_iter().rev());
                row.lists.extend(tag.to_le_bytes());
                write_varint(&mut row.lists, list.len() as u64);
                row.lists.extend(list);
            }
            Some(row)
        };
        self.buckets.into_iter().filter_map(build_row).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    #[test]
    fn a_row_returns_the_keys_of_the_requested_tags() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..200 {
            let postings: Vec<(u32, SortKey)> = (0..random.random_range(1..300))
                .map(|_| {
                    let key = random.random_range(0..=SortKey::MAX) >> random.random_range(0..63);
                    (random.random_range(0..5), key)
                })
                .collect();
            let mut builder = PostingBuilder::default();
            for &(tag, key) in &postings {
                builder.add_posting(Term { bucket: 1, tag }, key);
            }
            let mut keys = Vec::new();
            let rows = builder.build_rows(0);
            rows[0].decode_lists(&[1, 3], &mut keys).unwrap();
            let selected = postings.iter().filter(|(tag, _)| [1, 3].contains(tag));
            let mut expected = Vec::from_iter(selected.map(|(_, key)| *key));
            keys.sort();
            expected.sort();
            keys.dedup();
            expected.dedup();
            assert_eq!(keys, expected);
        }
    }

    #[test]
    fn a_row_keeps_its_stored_format_and_is_rejected_if_truncated() {
        let mut builder = PostingBuilder::default();
        for key in [700, 1000] {
            builder.add_posting(Term { bucket: 1, tag: 2 }, key);
        }
        let mut row = builder.build_rows(1000).remove(0);
        assert_eq!(row.lists, [2, 0, 0, 0, 3, 0, 0xac, 0x02]);
        row.lists.pop();
        assert_eq!(row.decode_lists(&[2], &mut Vec::new()), None);
    }
}
