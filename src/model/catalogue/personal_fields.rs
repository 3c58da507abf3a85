//! The payload fields that a catalogue declares as personal data.

use super::{Catalogue, Entry, EntryIndex};
use crate::model::{json, plugin::Digest};
use postern_json::Paths;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, sync::Arc};

/// A path in the `personalData` of an entry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct PersonalField {
    /// The entry's `type`.
    pub pattern: String,
    pub path: String,
}

impl PersonalField {
    /// Returns the name that identifies the field in a consent acknowledgement.
    pub fn get_name(&self) -> String {
        format!("{}.{}", self.pattern, self.path)
    }
}

/// The paths that must be removed from a payload for one endpoint.
#[derive(Debug)]
pub struct WithheldPaths {
    /// Sorted, without duplicates.
    pub paths: Vec<String>,
    pub matcher: Paths,
    /// A hash of `paths`.
    pub id: i64,
}

impl WithheldPaths {
    /// Panics if a path is invalid. The paths of a [`Catalogue`] are always valid.
    pub fn new<'a>(paths: impl Iterator<Item = &'a String>) -> Arc<Self> {
        let mut paths: Vec<_> = paths.cloned().collect();
        paths.sort();
        paths.dedup();
        let matcher = Paths::parse(&paths).expect("a catalogue's paths are validated");
        let id = Digest::hash_bytes(json::to_text(&paths)).to_short_id();
        Arc::new(Self { paths, matcher, id })
    }
}

impl Catalogue {
    /// Returns the personal fields of all entries.
    pub fn list_personal_fields(&self) -> BTreeSet<PersonalField> {
        self.document
            .events
            .iter()
            .flat_map(|entry| self.iter_personal_fields(entry))
            .collect()
    }

    /// Returns the personal fields of `entry`, including those inherited from the types it
    /// retracts.
    pub fn iter_personal_fields<'a>(
        &'a self,
        entry: &'a Entry,
    ) -> impl Iterator<Item = PersonalField> {
        let paths = self.collect_personal_paths(entry);
        paths.into_iter().map(|path| PersonalField {
            pattern: entry.pattern.clone(),
            path: path.into(),
        })
    }

    /// Returns the personal paths of `entry`, including those inherited from the types it retracts.
    pub(super) fn collect_personal_paths<'a>(&'a self, entry: &'a Entry) -> BTreeSet<&'a str> {
        self.find_inherited_entries(&self.personal_types, entry)
            .chain([entry])
            .flat_map(|source| &source.personal_data)
            .map(String::as_str)
            .collect()
    }

    /// Finds the entries in `index` that can match a type which `entry` retracts.
    pub(super) fn find_inherited_entries<'a>(
        &'a self,
        index: &'a EntryIndex,
        entry: &Entry,
    ) -> impl Iterator<Item = &'a Entry> {
        let ids: BTreeSet<_> = entry
            .retracts
            .iter()
            .flat_map(|pattern| index.patterns.find_overlaps(pattern))
            .collect();
        ids.into_iter()
            .map(|id| &self.document.events[index.entry_indexes[id]])
    }
}
