//! A payload with fields removed consists of a few byte ranges of the published one. Storing the
//! ranges in place of a second copy halves what a message writes.

use std::{ops::Range, sync::Arc};

/// Each event's row holds the ranges, and a row should stay small.
const MAX_RANGES: usize = 24;
/// How many bytes must match for a range to begin.
const MIN_MATCH_BYTES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PayloadRanges {
    pub published_length: u32,
    pub ranges: Arc<[Range<u32>]>,
}

fn count_common_prefix(left: &[u8], right: &[u8]) -> usize {
    let block_pairs = left
        .as_chunks::<32>()
        .0
        .iter()
        .zip(right.as_chunks::<32>().0);
    let block_bytes = block_pairs
        .take_while(|(left, right)| left == right)
        .count()
        * 32;
    let byte_pairs = left[block_bytes..].iter().zip(&right[block_bytes..]);
    block_bytes + byte_pairs.take_while(|(left, right)| left == right).count()
}

impl PayloadRanges {
    /// `None` if `shaped` was not found as a few ranges of `published`.
    pub fn find_ranges(published: &[u8], mut shaped: &[u8]) -> Option<Self> {
        let published_length = published.len().try_into().ok()?;
        let mut ranges = Vec::new();
        let mut offset = 0;
        while !shaped.is_empty() {
            if ranges.len() == MAX_RANGES {
                return None;
            }
            offset += memchr::memmem::find(
                &published[offset..],
                &shaped[..shaped.len().min(MIN_MATCH_BYTES)],
            )?;
            let length = count_common_prefix(&published[offset..], shaped);
            ranges.push(offset as u32..(offset + length) as u32);
            offset += length;
            shaped = &shaped[length..];
        }
        Some(Self {
            published_length,
            ranges: ranges.into(),
        })
    }

    /// `None` if `published` has been erased or replaced.
    pub fn extract_payload(&self, published: &[u8]) -> Option<Vec<u8>> {
        if published.len() != self.published_length as usize {
            return None;
        }
        let parts = self
            .ranges
            .iter()
            .map(|range| published.get(range.start as usize..range.end as usize));
        Some(parts.collect::<Option<Vec<_>>>()?.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    #[test]
    fn removed_fields_leave_ranges_and_rewritten_ones_do_not() {
        let published = br#"{"id":"cus_1","email":"a@example.com","items":[{"sku":1,"note":"n"}]}"#;
        let shaped = br#"{"id":"cus_1","items":[{"sku":1}]}"#;
        let found_ranges = PayloadRanges::find_ranges(published, shaped).unwrap();
        assert_eq!(
            (
                found_ranges.ranges.len(),
                found_ranges.extract_payload(published).unwrap()
            ),
            (3, shaped.to_vec())
        );
        assert_eq!(found_ranges.extract_payload(b""), None);
        assert_eq!(
            PayloadRanges::find_ranges(published, br#"{"id":"cus_1","email":"[removed]"}"#),
            None
        );
    }

    #[test]
    fn the_ranges_reproduce_the_shaped_payload() {
        let (mut random, mut found) = (StdRng::seed_from_u64(1), 0);
        for case in 0..3000 {
            let letters = random.random_range(1..6);
            let published: Vec<u8> = (0..random.random_range(0..400))
                .map(|_| random.random_range(0..letters))
                .collect();
            let mut shaped = published.clone();
            for _ in 0..random.random_range(0..5) {
                let start = random.random_range(0..=shaped.len());
                let end = shaped.len().min(start + random.random_range(0..40));
                shaped.splice(start..end, random.random_bool(0.1).then_some(0));
            }
            if let Some(found_ranges) = PayloadRanges::find_ranges(&published, &shaped) {
                assert_eq!(
                    found_ranges.extract_payload(&published),
                    Some(shaped),
                    "case {case}"
                );
                found += 1;
            }
        }
        assert!(found > 2000, "only {found} were found");
    }
}
