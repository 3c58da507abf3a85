//! The personal fields of earlier catalogues, indexed so that a lookup visits only those that
//! apply.

use super::{PatternIndex, PersonalField};
use crate::model::counters::ConfigVersion;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::{cmp::Reverse, collections::BTreeMap};

/// A personal field that the catalogue no longer has. It still applies to the events that were
/// recorded before its removal.
///
/// Stored as the JSON array `[field, removed_at]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemovedPersonalField {
    pub field: PersonalField,
    /// The tenant version that removed the field.
    pub removed_at: ConfigVersion,
}

impl Serialize for RemovedPersonalField {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.field, self.removed_at).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for RemovedPersonalField {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (field, removed_at) = Deserialize::deserialize(deserializer)?;
        Ok(Self { field, removed_at })
    }
}

#[derive(Default)]
pub struct RemovedPersonalFields {
    fields: Vec<RemovedPersonalField>,
    /// No field applies to an event that was recorded at this tenant version or later.
    last_removed_at: ConfigVersion,
    patterns: PatternIndex,
    /// For each pattern id, indexes into `fields`, in descending order of `removed_at`.
    indexes_by_pattern: Vec<Vec<usize>>,
}

impl RemovedPersonalFields {
    pub fn new(fields: Vec<RemovedPersonalField>) -> Self {
        let mut groups: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (index, removed) in fields.iter().enumerate() {
            groups
                .entry(&removed.field.pattern)
                .or_default()
                .push(index);
        }
        for indexes in groups.values_mut() {
            indexes.sort_by_key(|index| Reverse(fields[*index].removed_at));
        }
        let last_removed_at = fields.iter().map(|removed| removed.removed_at).max();
        Self {
            last_removed_at: last_removed_at.unwrap_or_default(),
            patterns: PatternIndex::new(groups.keys().map(|pattern| pattern.to_string()).collect()),
            indexes_by_pattern: groups.into_values().collect(),
            fields,
        }
    }

    pub fn iter_fields(&self) -> impl Iterator<Item = &RemovedPersonalField> {
        self.fields.iter()
    }

    /// Finds the fields that match `event_type` and were removed after the tenant version
    /// `recorded_at`.
    pub fn find_applicable(
        &self,
        event_type: &str,
        recorded_at: ConfigVersion,
    ) -> Vec<&PersonalField> {
        if recorded_at >= self.last_removed_at {
            return Vec::new();
        }
        let mut applicable = Vec::new();
        for id in self.patterns.find_matches(event_type) {
            for &index in &self.indexes_by_pattern[id] {
                let removed = &self.fields[index];
                if removed.removed_at <= recorded_at {
                    break;
                }
                applicable.push(&removed.field);
            }
        }
        applicable
    }
}
