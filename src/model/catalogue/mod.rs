//! A tenant's event types: the catalogue document, and the indexes that look up a type in it.

mod check;
mod document;
mod expansion;
mod findings;
mod limits;
mod manifest;
mod pattern_index;
mod personal_fields;
mod removed_fields;
mod schema;
mod subjects;
mod type_rules;
mod typos;

pub use document::{Document, Entry, Family, Network};
pub use findings::{Finding, build_catalogue_error};
pub use manifest::build_manifest;
pub use pattern_index::{PatternIndex, can_overlap};
pub use personal_fields::{PersonalField, WithheldPaths};
pub use removed_fields::{RemovedPersonalField, RemovedPersonalFields};
pub use type_rules::{RetractedType, TypeRules};

use super::{
    chain::{Block, BlockNumber, ChainId, FinalityHold},
    counters::CatalogueVersion,
    message::{ALERT_PREFIX, Lifecycle, Message},
};
use schema::{LazySchema, RegexCache};
use serde_json::value::RawValue;
use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
};

pub const STANDARD_FAMILY: &str = "standard";

/// The config of a family that specifies none.
const EMPTY_CONFIG: &str = "{}";

/// A cost estimate that exceeds every threshold, but does not overflow when added to others.
const UNBOUNDED_COST: usize = 1 << 30;

#[derive(Default)]
pub struct Catalogue {
    /// Incremented each time that the catalogue is saved.
    pub version: CatalogueVersion,
    pub document: Document,
    pub removed_fields: RemovedPersonalFields,
    /// Parallel to `document.events`.
    entry_states: Vec<EntryState>,
    /// Its ids are indexes into `document.events`.
    types: PatternIndex,
    /// The entries that have `personalData`.
    personal_types: EntryIndex,
    /// The entries that have `subjects`.
    subject_types: EntryIndex,
    /// Each item of any `retracts`, with the first entry that lists it.
    retracted_types: EntryIndex,
    /// Indexes into `document.networks`, by chain id.
    network_indexes: HashMap<ChainId, usize>,
    family_configs: HashMap<String, Arc<str>>,
}

/// The data that is derived from one entry.
struct EntryState {
    /// The number of characters other than `*` in the entry's `type`, or `usize::MAX` if it is
    /// exact.
    specificity: usize,
    /// What the entry adds to the cost of resolving a type that it matches.
    lookup_cost: usize,
    schema: Option<Arc<LazySchema>>,
    /// Cached on first use if the entry's `type` is exact.
    rules: OnceLock<Arc<TypeRules>>,
}

impl EntryState {
    fn new(entry: &Entry, regexes: &Arc<RegexCache>) -> Self {
        let specificity = if entry.pattern.contains('*') {
            entry
                .pattern
                .chars()
                .filter(|character| *character != '*')
                .count()
        } else {
            usize::MAX
        };
        Self {
            specificity,
            lookup_cost: type_rules::estimate_entry_cost(entry),
            schema: entry
                .schema
                .clone()
                .map(|text| Arc::new(LazySchema::new(text, regexes.clone()))),
            rules: OnceLock::new(),
        }
    }
}

/// Maps patterns to entries.
#[derive(Default)]
struct EntryIndex {
    patterns: PatternIndex,
    /// For each pattern id, an index into `document.events`.
    entry_indexes: Vec<usize>,
}

impl EntryIndex {
    fn new(entry_indexes: BTreeMap<&String, usize>) -> Self {
        let patterns = entry_indexes.keys().map(|pattern| pattern.to_string());
        Self {
            patterns: PatternIndex::new(patterns.collect()),
            entry_indexes: entry_indexes.into_values().collect(),
        }
    }
}

impl Catalogue {
    /// Validates a document that is being saved, and fails with all of its findings. The caller
    /// must check the plugins that it refers to.
    pub fn new(
        document: Document,
        version: CatalogueVersion,
        removed_fields: Vec<RemovedPersonalField>,
    ) -> Result<Self, Vec<Finding>> {
        limits::check_limits(&document)?;
        let catalogue = Self::new_unchecked(document, version, removed_fields);
        check::check_catalogue(&catalogue)?;
        Ok(catalogue)
    }

    /// Loads a stored document, which may have been saved under other limits. A schema that no
    /// longer compiles fails only the publishes of its own type.
    pub fn from_stored(
        document: Document,
        version: CatalogueVersion,
        removed_fields: Vec<RemovedPersonalField>,
    ) -> Result<Self, Vec<Finding>> {
        check::check_path_syntax(&document)?;
        Ok(Self::new_unchecked(document, version, removed_fields))
    }

    fn new_unchecked(
        document: Document,
        version: CatalogueVersion,
        removed_fields: Vec<RemovedPersonalField>,
    ) -> Self {
        let entries = &document.events;
        let mut personal_types = BTreeMap::new();
        let mut subject_types = BTreeMap::new();
        let mut retracted_types = BTreeMap::new();
        for (index, entry) in entries.iter().enumerate() {
            if !entry.personal_data.is_empty() {
                personal_types.entry(&entry.pattern).or_insert(index);
            }
            if !entry.subjects.is_empty() {
                subject_types.entry(&entry.pattern).or_insert(index);
            }
            for pattern in &entry.retracts {
                retracted_types.entry(pattern).or_insert(index);
            }
        }
        let mut network_indexes = HashMap::new();
        for (index, network) in document.networks.iter().enumerate() {
            network_indexes.insert(ChainId(network.chain_id), index);
        }
        let mut family_configs = HashMap::new();
        for (name, family) in &document.families {
            let config = family.config.as_deref().map_or(EMPTY_CONFIG, RawValue::get);
            family_configs.insert(name.clone(), config.into());
        }
        let regexes = Arc::default();
        Self {
            version,
            removed_fields: RemovedPersonalFields::new(removed_fields),
            entry_states: entries
                .iter()
                .map(|entry| EntryState::new(entry, &regexes))
                .collect(),
            types: PatternIndex::new(entries.iter().map(|entry| entry.pattern.clone()).collect()),
            personal_types: EntryIndex::new(personal_types),
            subject_types: EntryIndex::new(subject_types),
            retracted_types: EntryIndex::new(retracted_types),
            network_indexes,
            family_configs,
            document,
        }
    }

    pub fn get_network(&self, chain_id: ChainId) -> Option<&Network> {
        let index = *self.network_indexes.get(&chain_id)?;
        Some(&self.document.networks[index])
    }

    pub fn is_network_enabled(&self, chain_id: ChainId) -> bool {
        self.get_network(chain_id)
            .is_some_and(|network| network.enabled != Some(false))
    }

    /// Returns the hold for the events of `message`, if it is final and its block is not yet.
    pub fn get_finality_hold(
        &self,
        message: &Message,
        head: Option<BlockNumber>,
    ) -> Option<FinalityHold> {
        let block = message.block.as_ref()?;
        (message.lifecycle == Lifecycle::Final && !self.is_final(block, head)).then(|| block.into())
    }

    /// Returns the highest block number that is final at `head`, or `None` if `head` is unknown or
    /// the chain is not listed.
    pub fn get_last_final_block(
        &self,
        chain_id: ChainId,
        head: Option<BlockNumber>,
    ) -> Option<BlockNumber> {
        let finality_depth = self.get_network(chain_id)?.finality_depth;
        Some(BlockNumber(head?.0 - i64::from(finality_depth)))
    }

    pub fn is_final(&self, block: &Block, head: Option<BlockNumber>) -> bool {
        self.get_last_final_block(block.chain, head)
            .is_some_and(|last_final| block.number <= last_final)
    }

    /// Returns the reference to the plugin that implements the family of `entry`.
    pub fn get_plugin<'a>(&'a self, entry: &'a Entry) -> &'a str {
        let name = entry.get_family_name();
        self.document
            .families
            .get(name)
            .map_or(name, |family| &family.plugin)
    }

    /// Whether the subscription `*` excludes `event_type`.
    pub fn is_opt_in(&self, event_type: &str) -> bool {
        let Some(index) = self.find_settings_index(event_type) else {
            return event_type.starts_with(ALERT_PREFIX);
        };
        let entry = &self.document.events[index];
        entry
            .opt_in
            .unwrap_or_else(|| entry.parse_lifecycle() == Some(Lifecycle::Provisional))
    }

    /// Returns the indexes in `document.events` of the entries that match `event_type`.
    pub fn find_matching_indexes(&self, event_type: &str) -> impl Iterator<Item = usize> {
        self.types.find_matches(event_type)
    }

    /// Returns the entries' types and the items of their `retracts` that match `event_type`.
    pub fn find_matching_patterns(&self, event_type: &str) -> impl Iterator<Item = &str> {
        [&self.types, &self.retracted_types.patterns]
            .into_iter()
            .flat_map(move |index| {
                index
                    .find_matches(event_type)
                    .map(|id| index.get_pattern(id))
            })
    }

    /// Finds the most specific entry that matches `event_type`. The first entry wins a tie.
    fn find_entry_index(&self, event_type: &str) -> Option<usize> {
        if let Some(index) = self.types.find_exact(event_type) {
            return Some(index);
        }
        self.types
            .find_matches(event_type)
            .max_by_key(|index| (self.entry_states[*index].specificity, Reverse(*index)))
    }

    fn find_entry(&self, event_type: &str) -> Option<&Entry> {
        Some(&self.document.events[self.find_entry_index(event_type)?])
    }

    /// Finds the entry that supplies the settings of `event_type`. The gateway's alerts have none.
    fn find_settings_index(&self, event_type: &str) -> Option<usize> {
        if event_type.starts_with(ALERT_PREFIX) {
            return None;
        }
        self.find_entry_index(event_type)
    }

    /// Finds the first entry whose `retracts` matches `event_type`.
    fn find_retracting_entry(&self, event_type: &str) -> Option<&Entry> {
        let ids = self.retracted_types.patterns.find_matches(event_type);
        let index = ids.map(|id| self.retracted_types.entry_indexes[id]).min()?;
        Some(&self.document.events[index])
    }

    /// A type without `identifiers` uses those of the entry that retracts it.
    fn find_identifiers(&self, event_type: &str) -> &[String] {
        if let Some(entry) = self.find_entry(event_type)
            && !entry.identifiers.is_empty()
        {
            return &entry.identifiers;
        }
        self.find_retracting_entry(event_type)
            .map_or(&[], |entry| &entry.identifiers)
    }
}
