//! Finds the types and patterns that can match a type or overlap a pattern, without a linear scan.

use aho_corasick::automaton::Automaton;
use aho_corasick::nfa::noncontiguous::NFA;
use postern_json::glob;
use std::{collections::HashMap, sync::OnceLock};

/// Longer literals are split into fragments of this size, which bounds the automaton's size.
const MAX_FRAGMENT_BYTES: usize = 16;

/// A pattern's id is its index in the list that the index was built from.
#[derive(Default)]
pub struct PatternIndex {
    patterns: Vec<String>,
    /// The first id of each name without `*`.
    exact_ids: HashMap<String, usize>,
    /// Finds each pattern's rarest literal fragment.
    fragment_finder: Option<NFA>,
    ids_by_fragment: Vec<Vec<usize>>,
    /// The patterns that have no literal.
    wildcard_ids: Vec<usize>,
    affixes: OnceLock<Affixes>,
}

struct Affixes {
    prefixes: AffixList,
    reversed_suffixes: AffixList,
}

impl PatternIndex {
    pub fn new(patterns: Vec<String>) -> Self {
        let mut index = Self::default();
        let mut frequencies: HashMap<&[u8], usize> = HashMap::new();
        for pattern in patterns.iter().filter(|pattern| pattern.contains('*')) {
            for fragment in split_fragments(pattern) {
                *frequencies.entry(fragment).or_default() += 1;
            }
        }
        let mut buckets: HashMap<&[u8], Vec<usize>> = HashMap::new();
        for (id, pattern) in patterns.iter().enumerate() {
            if !pattern.contains('*') {
                index.exact_ids.entry(pattern.clone()).or_insert(id);
                continue;
            }
            let get_rank =
                |fragment: &&[u8]| (frequencies[fragment], MAX_FRAGMENT_BYTES - fragment.len());
            match split_fragments(pattern).min_by_key(get_rank) {
                Some(fragment) => buckets.entry(fragment).or_default().push(id),
                None => index.wildcard_ids.push(id),
            }
        }
        if !buckets.is_empty() {
            let finder = NFA::builder()
                .prefilter(false)
                .dense_depth(1)
                .build(buckets.keys());
            index.fragment_finder = Some(finder.expect("a catalogue has fewer than 2^31 bytes"));
            index.ids_by_fragment = buckets.into_values().collect();
        }
        Self { patterns, ..index }
    }

    pub fn get_pattern(&self, id: usize) -> &str {
        &self.patterns[id]
    }

    pub fn find_exact(&self, name: &str) -> Option<usize> {
        self.exact_ids.get(name).copied()
    }

    /// A superset of [`Self::find_matches`].
    pub fn find_candidates(&self, text: &str) -> impl Iterator<Item = usize> {
        let mut fragments = Vec::new();
        if let Some(finder) = &self.fragment_finder {
            let found = finder
                .try_find_overlapping_iter(text.into())
                .expect("the search is unanchored");
            fragments.extend(found.map(|fragment| fragment.pattern().as_usize()));
            fragments.sort_unstable();
            fragments.dedup();
        }
        let with_fragment = fragments
            .into_iter()
            .flat_map(|fragment| &self.ids_by_fragment[fragment]);
        self.find_exact(text)
            .into_iter()
            .chain(with_fragment.chain(&self.wildcard_ids).copied())
    }

    /// The ids of the patterns that match `text`, in no particular order.
    pub fn find_matches(&self, text: &str) -> impl Iterator<Item = usize> {
        self.find_candidates(text)
            .filter(move |id| glob(&self.patterns[*id], text))
    }

    /// A superset of [`Self::find_overlaps`].
    pub fn find_overlap_candidates(&self, pattern: &str) -> Box<dyn Iterator<Item = usize> + '_> {
        if !pattern.contains('*') {
            return Box::new(Vec::from_iter(self.find_candidates(pattern)).into_iter());
        }
        let affixes = self.affixes.get_or_init(|| Affixes {
            prefixes: AffixList::new(self.patterns.iter().map(|pattern| get_prefix(pattern))),
            reversed_suffixes: AffixList::new(
                self.patterns
                    .iter()
                    .map(|pattern| get_reversed_suffix(pattern)),
            ),
        });
        let by_prefix = affixes.prefixes.find_compatible(&get_prefix(pattern));
        let by_suffix = affixes
            .reversed_suffixes
            .find_compatible(&get_reversed_suffix(pattern));
        let runs = std::cmp::min_by_key(by_prefix, by_suffix, |runs| {
            runs.iter().map(|run| run.len()).sum::<usize>()
        });
        Box::new(runs.into_iter().flatten().map(|affix| affix.id))
    }

    /// The ids of the patterns that match some type that `pattern` matches.
    pub fn find_overlaps(&self, pattern: &str) -> impl Iterator<Item = usize> {
        self.find_overlap_candidates(pattern)
            .filter(move |id| can_overlap(&self.patterns[*id], pattern))
    }
}

fn split_fragments(pattern: &str) -> impl Iterator<Item = &[u8]> {
    pattern
        .split('*')
        .flat_map(|literal| literal.as_bytes().chunks(MAX_FRAGMENT_BYTES))
}

fn get_prefix(pattern: &str) -> Vec<u8> {
    pattern.bytes().take_while(|byte| *byte != b'*').collect()
}

fn get_reversed_suffix(pattern: &str) -> Vec<u8> {
    pattern
        .bytes()
        .rev()
        .take_while(|byte| *byte != b'*')
        .collect()
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Affix {
    bytes: Vec<u8>,
    id: usize,
}

/// Sorted by `bytes`.
struct AffixList(Vec<Affix>);

impl AffixList {
    fn new(affixes: impl Iterator<Item = Vec<u8>>) -> Self {
        let mut list: Vec<_> = affixes
            .enumerate()
            .map(|(id, bytes)| Affix { bytes, id })
            .collect();
        list.sort_unstable();
        Self(list)
    }

    /// The runs of affixes that `query` starts with, and of those that start with `query`.
    fn find_compatible(&self, query: &[u8]) -> Vec<&[Affix]> {
        let mut runs = Vec::new();
        // All of these start with `query[..index]`.
        let mut remaining = self.0.as_slice();
        for (index, byte) in query.iter().enumerate() {
            let equal_count = remaining.partition_point(|affix| affix.bytes.len() == index);
            let (equal, longer) = remaining.split_at(equal_count);
            runs.push(equal);
            let start = longer.partition_point(|affix| affix.bytes[index] < *byte);
            let end = longer.partition_point(|affix| affix.bytes[index] <= *byte);
            remaining = &longer[start..end];
            if remaining.is_empty() {
                break;
            }
        }
        runs.push(remaining);
        runs
    }
}

/// Whether some type matches both patterns.
pub fn can_overlap(left: &str, right: &str) -> bool {
    let (Some(left_ends), Some(right_ends)) = (split_literal_ends(left), split_literal_ends(right))
    else {
        return glob(left, right) || glob(right, left);
    };
    let has_compatible_prefix = left_ends.prefix.starts_with(right_ends.prefix)
        || right_ends.prefix.starts_with(left_ends.prefix);
    let has_compatible_suffix = left_ends.suffix.ends_with(right_ends.suffix)
        || right_ends.suffix.ends_with(left_ends.suffix);
    has_compatible_prefix && has_compatible_suffix
}

/// The text of a pattern before its first `*` and after its last.
struct LiteralEnds<'a> {
    prefix: &'a str,
    suffix: &'a str,
}

/// Returns `None` if `pattern` has no `*`.
fn split_literal_ends(pattern: &str) -> Option<LiteralEnds<'_>> {
    let (prefix, _) = pattern.split_once('*')?;
    let (_, suffix) = pattern.rsplit_once('*')?;
    Some(LiteralEnds { prefix, suffix })
}
