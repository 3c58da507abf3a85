//! The payload fields that identify the person whom a message is about.

use super::{Catalogue, Entry};
use crate::model::subject::SubjectPaths;
use std::collections::BTreeSet;

impl Catalogue {
    pub fn has_subjects(&self) -> bool {
        !self.subject_types.entry_indexes.is_empty()
    }

    /// Returns each entry's `type` with each of its subject paths. Two catalogues for which these
    /// are equal find the same subjects in every message.
    pub fn list_subject_fields(&self) -> BTreeSet<(&str, &str)> {
        let mut fields = BTreeSet::new();
        for entry in &self.document.events {
            let paths = self.iter_subject_paths(entry);
            fields.extend(paths.map(|path| (entry.pattern.as_str(), path)));
        }
        fields
    }

    /// Returns the subject paths of all entries that match `event_type`. They are not part of
    /// `TypeRules`, since a publish does not need them.
    pub fn resolve_subject_paths(&self, event_type: &str) -> SubjectPaths {
        let paths: BTreeSet<_> = self
            .find_matching_indexes(event_type)
            .flat_map(|index| self.iter_subject_paths(&self.document.events[index]))
            .collect();
        SubjectPaths::new(paths)
    }

    /// Includes the paths that `entry` inherits from the types that it retracts.
    fn iter_subject_paths<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a str> {
        self.find_inherited_entries(&self.subject_types, entry)
            .chain([entry])
            .flat_map(|source| &source.subjects)
            .map(String::as_str)
    }
}
