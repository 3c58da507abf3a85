//! The stored format of the search index: an inverted index over *segments*, which are ranges of
//! one tenant's messages with their events and attempts.

mod postings;
mod term;

pub use postings::{PostingBuilder, PostingRow, decode_keys, encode_keys};
pub use term::{INDEXED_STATES, Term};

/// What a list is ordered by: the time in the id of a message or an attempt, or an event's
/// position. Only attempts can share one.
pub type SortKey = i64;

/// For an id, or a bound of a range of ids.
pub fn to_sort_key(id: u128) -> SortKey {
    (id >> 64).min(SortKey::MAX as u128) as SortKey
}

/// The inclusive range of a segment's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub first_key: SortKey,
    pub last_key: SortKey,
}
