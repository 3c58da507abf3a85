//! Which fields an endpoint may not see, and what it must acknowledge to see them.

use crate::model::{
    catalogue::{
        Catalogue, PatternIndex, PersonalField, RemovedPersonalField, TypeRules, WithheldPaths,
    },
    counters::ConfigVersion,
    endpoint::Consent,
};
use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

/// The paths to remove from an event that was recorded at the tenant's version `recorded_at`. A
/// field stays only if it has been allowed ever since, so this set can grow during an event's life
/// and never shrinks.
pub fn compute_withheld_paths(
    catalogue: &Catalogue,
    rules: &TypeRules,
    event_type: &str,
    consent: Option<&Consent>,
    recorded_at: ConfigVersion,
) -> Arc<WithheldPaths> {
    let removed_fields = catalogue
        .removed_fields
        .find_applicable(event_type, recorded_at);
    if consent.is_none() && removed_fields.is_empty() {
        return rules.thin.clone();
    }
    let is_granted = |field: &PersonalField| {
        let granted_since =
            consent.and_then(|consent| consent.granted_since.get(&field.get_name()));
        granted_since.is_some_and(|version| *version <= recorded_at)
    };
    let fields = rules.personal_fields.iter().chain(removed_fields);
    WithheldPaths::new(
        fields
            .filter(|field| !is_granted(field))
            .map(|field| &field.path),
    )
}

/// The fields that `old` or an earlier catalogue had and `new` lacks, once `new` replaces `old` at
/// `version`.
pub fn list_removed_fields(
    old: &Catalogue,
    new: &Catalogue,
    version: ConfigVersion,
) -> Vec<RemovedPersonalField> {
    let old_fields = old.list_personal_fields();
    let new_fields = new.list_personal_fields();
    let removed_earlier = old
        .removed_fields
        .iter_fields()
        .filter(|removed| !new_fields.contains(&removed.field));
    let removed_now = old_fields
        .difference(&new_fields)
        .map(|field| RemovedPersonalField {
            field: field.clone(),
            removed_at: version,
        });
    removed_earlier.cloned().chain(removed_now).collect()
}

/// Every personal field of every entry that the subscriptions can match.
pub fn list_fields_to_acknowledge(catalogue: &Catalogue, subscriptions: &[String]) -> Vec<String> {
    let subscribed = SubscribedTypes::new(catalogue, subscriptions);
    let entries = &catalogue.document.events;
    let mut indexes = BTreeSet::new();
    for entry in entries {
        if subscribed.can_match(&entry.pattern)
            || entry
                .retracts
                .iter()
                .any(|retracted| subscribed.can_match(retracted))
        {
            indexes.extend(catalogue.find_matching_indexes(&entry.pattern));
        }
    }
    let fields = indexes
        .into_iter()
        .flat_map(|index| catalogue.iter_personal_fields(&entries[index]));
    let names: BTreeSet<_> = fields.map(|field| field.get_name()).collect();
    names.into_iter().collect()
}

/// Subscriptions, indexed so that each of a catalogue's patterns is not compared with each of them.
struct SubscribedTypes<'a> {
    catalogue: &'a Catalogue,
    has_bare_wildcard: bool,
    /// The catalogue's patterns that match a subscription without `*`.
    matched_patterns: HashSet<&'a str>,
    other_subscriptions: PatternIndex,
}

impl<'a> SubscribedTypes<'a> {
    fn new(catalogue: &'a Catalogue, subscriptions: &'a [String]) -> Self {
        let exact = subscriptions
            .iter()
            .filter(|subscription| !subscription.contains('*'));
        let others = subscriptions
            .iter()
            .filter(|subscription| subscription.contains('*') && *subscription != "*");
        Self {
            catalogue,
            has_bare_wildcard: subscriptions.iter().any(|subscription| subscription == "*"),
            matched_patterns: exact
                .flat_map(|event_type| catalogue.find_matching_patterns(event_type))
                .collect(),
            other_subscriptions: PatternIndex::new(others.cloned().collect()),
        }
    }

    /// `pattern` is an entry's type or an item of its `retracts`.
    fn can_match(&self, pattern: &str) -> bool {
        (self.has_bare_wildcard && !self.catalogue.is_opt_in(pattern))
            || self.matched_patterns.contains(pattern)
            || self
                .other_subscriptions
                .find_overlaps(pattern)
                .next()
                .is_some()
    }
}
