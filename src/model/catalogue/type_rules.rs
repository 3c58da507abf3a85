//! Resolves the settings of one event type from all entries that match it.
//!
//! A cost estimate is the number of payload bytes that take equally long to process. Callers use it
//! to decide whether to move work off the async runtime.

use super::{
    Catalogue, EMPTY_CONFIG, Entry, PersonalField, UNBOUNDED_COST, WithheldPaths,
    schema::LazySchema,
};
use crate::{error::Result, model::message::Lifecycle};
use std::sync::Arc;

/// The cost of comparing a type with one pattern.
const COST_PER_PATTERN: usize = 64;
/// The cost of copying and parsing one byte of a path.
const COST_PER_PATH_BYTE: usize = 16;
/// Added to the length of each path for its fixed cost.
const PATH_OVERHEAD_BYTES: usize = 16;

/// The resolved settings of one event type.
pub struct TypeRules {
    /// Whether an entry supplies the settings. If not, they are the defaults.
    pub is_listed: bool,
    pub version: u32,
    pub lifecycle: Lifecycle,
    pub is_opt_in: bool,
    pub plugin: String,
    pub config: Arc<str>,
    pub identifiers: Vec<String>,
    pub retracts: Vec<RetractedType>,
    pub retracted_by: Option<String>,
    pub personal_fields: Vec<PersonalField>,
    /// The paths that are withheld from a thin endpoint.
    pub thin: Arc<WithheldPaths>,
    schema: Option<Arc<LazySchema>>,
}

/// An item of an entry's `retracts`.
#[derive(Clone, Debug)]
pub struct RetractedType {
    pub pattern: String,
    /// The paths that correlate a retraction with a message of this type.
    pub identifiers: Vec<String>,
}

impl TypeRules {
    /// Returns an upper bound on the cost of [`Self::validate_payload`].
    pub fn estimate_validation_cost(&self, payload_bytes: usize) -> usize {
        self.schema
            .as_ref()
            .map_or(0, |schema| schema.estimate_cost(payload_bytes))
    }

    pub fn validate_payload(&self, payload: &[u8]) -> Result<()> {
        match &self.schema {
            Some(schema) => schema.validate_payload(payload),
            None => Ok(()),
        }
    }
}

/// Estimates what `entry` adds to the cost of resolving a type that it matches.
pub(super) fn estimate_entry_cost(entry: &Entry) -> usize {
    if !entry.retracts.is_empty() {
        return UNBOUNDED_COST;
    }
    let paths = entry.personal_data.iter().chain(&entry.identifiers);
    let path_bytes: usize = paths.map(|path| path.len() + PATH_OVERHEAD_BYTES).sum();
    COST_PER_PATTERN + path_bytes * COST_PER_PATH_BYTE
}

impl Catalogue {
    /// Estimates the cost of [`Self::get_rules`].
    pub fn estimate_lookup_cost(&self, event_type: &str) -> usize {
        if let Some(index) = self.types.find_exact(event_type)
            && self.entry_states[index].rules.get().is_some()
        {
            return 0;
        }
        let entry_costs = self
            .types
            .find_candidates(event_type)
            .map(|index| self.entry_states[index].lookup_cost);
        let retraction_costs = self
            .retracted_types
            .patterns
            .find_candidates(event_type)
            .map(|_| COST_PER_PATTERN);
        entry_costs
            .chain(retraction_costs)
            .fold(0, usize::saturating_add)
            .min(UNBOUNDED_COST)
    }

    pub fn get_rules(&self, event_type: &str) -> Arc<TypeRules> {
        let Some(index) = self.types.find_exact(event_type) else {
            return self.resolve_rules(event_type);
        };
        let cached = &self.entry_states[index].rules;
        cached
            .get_or_init(|| self.resolve_rules(event_type))
            .clone()
    }

    fn resolve_rules(&self, event_type: &str) -> Arc<TypeRules> {
        let entries = &self.document.events;
        let settings_index = self.find_settings_index(event_type);
        let default_entry = Entry::default();
        let entry = settings_index.map_or(&default_entry, |index| &entries[index]);
        let config = self.family_configs.get(entry.get_family_name());
        let personal_fields: Vec<_> = self
            .find_matching_indexes(event_type)
            .flat_map(|index| self.iter_personal_fields(&entries[index]))
            .collect();
        let retracts = entry.retracts.iter().map(|pattern| RetractedType {
            pattern: pattern.clone(),
            identifiers: self.find_identifiers(pattern).to_vec(),
        });
        let retracting_entry = self.find_retracting_entry(event_type);
        Arc::new(TypeRules {
            is_listed: settings_index.is_some(),
            version: entry.version.unwrap_or(1),
            lifecycle: entry.parse_lifecycle().unwrap_or_default(),
            is_opt_in: self.is_opt_in(event_type),
            plugin: self.get_plugin(entry).into(),
            config: config.cloned().unwrap_or_else(|| EMPTY_CONFIG.into()),
            identifiers: self.find_identifiers(event_type).to_vec(),
            retracts: retracts.collect(),
            retracted_by: retracting_entry.map(|entry| entry.pattern.clone()),
            thin: WithheldPaths::new(personal_fields.iter().map(|field| &field.path)),
            personal_fields,
            schema: settings_index.and_then(|index| self.entry_states[index].schema.clone()),
        })
    }
}
