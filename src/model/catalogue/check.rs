//! Validates a catalogue, and collects all findings instead of stopping at the first.

use super::{
    Catalogue, Document, Entry, STANDARD_FAMILY,
    expansion::check_expansion,
    findings::{Finding, Findings, truncate_quote},
    schema::{self, RegexCache},
    typos::{self, TypoSearch},
};
use crate::model::{
    message::{ALERT_PREFIX, Lifecycle, check_pattern},
    plugin::split_reference,
};
use postern_json::Path;
use serde_json::Value;
use std::{collections::HashSet, fmt::Display, sync::Arc};

/// The built-in family that returns chain positions.
const CHAIN_LOG_FAMILY: &str = "chain-log";
/// The families that need no entry under `families`.
const BUILT_IN_FAMILIES: [&str; 2] = [STANDARD_FAMILY, CHAIN_LOG_FAMILY];

/// The memory of all compiled schemas of one catalogue.
const MAX_TOTAL_SCHEMA_BYTES: usize = 256 << 20;

pub fn check_catalogue(catalogue: &Catalogue) -> Result<(), Vec<Finding>> {
    // The other checks look up types, and this one bounds the cost of those lookups.
    if let Err(message) = check_expansion(catalogue) {
        return Err(vec![Finding {
            location: "events".into(),
            message,
        }]);
    }
    let mut findings = Findings::default();
    check_networks(&catalogue.document, &mut findings);
    if let Err(error) = schema::run_compiler(|| check_entries(catalogue, &mut findings)) {
        let message =
            format!("cannot start a thread to check the entries ({error}): send the request again");
        findings.add_finding("events", message);
    }
    findings.into_result()
}

/// Checks that every path parses, which `WithheldPaths::new` and `SubjectPaths::new` rely on.
pub fn check_path_syntax(document: &Document) -> Result<(), Vec<Finding>> {
    let mut findings = Findings::default();
    for (index, entry) in document.events.iter().enumerate() {
        let mut checker = EntryChecker {
            entry,
            index,
            findings: &mut findings,
        };
        checker.check_paths(None, &mut TypoSearch::default());
    }
    findings.into_result()
}

fn check_networks(document: &Document, findings: &mut Findings) {
    let mut seen_chain_ids = HashSet::new();
    for (index, network) in document.networks.iter().enumerate() {
        let location = format!("networks[{index}].chainId");
        if network.chain_id < 0 {
            findings.add_finding(&location, "cannot be negative");
        }
        if !seen_chain_ids.insert(network.chain_id) {
            findings.add_finding(&location, "is listed twice");
        }
    }
}

fn check_entries(catalogue: &Catalogue, findings: &mut Findings) {
    let mut seen_patterns = HashSet::new();
    let mut schema_checker = SchemaChecker::default();
    let mut typo_search = TypoSearch::default();
    for (index, entry) in catalogue.document.events.iter().enumerate() {
        let mut checker = EntryChecker {
            entry,
            index,
            findings,
        };
        if let Err(error) = check_pattern("type", &entry.pattern) {
            checker.add_finding("type", error.detail.trim_start_matches("`type`: "));
        }
        if !seen_patterns.insert(&entry.pattern) {
            checker.add_finding("type", format!("`{}` is listed twice", entry.pattern));
        }
        if entry.version == Some(0) {
            checker.add_finding("version", "must be at least 1");
        }
        checker.check_alert_settings();
        checker.check_family(catalogue);
        if let Some(lifecycle) = checker.check_lifecycle() {
            checker.check_retraction_settings(catalogue, lifecycle);
        }
        let schema = match schema_checker.check_entry(entry) {
            Ok(schema) => schema,
            Err(message) => {
                checker.add_finding("schema", message);
                None
            }
        };
        checker.check_paths(schema.as_ref(), &mut typo_search);
    }
    if typo_search.is_exhausted() {
        let message = format!(
            "comparing the paths with their schemas exceeds the limit of {} steps: list fewer",
            typos::MAX_STEPS
        );
        findings.add_finding("events", message);
    }
}

/// Compiles the schemas of one catalogue within `MAX_TOTAL_SCHEMA_BYTES`.
#[derive(Default)]
struct SchemaChecker {
    regexes: Arc<RegexCache>,
    schema_bytes: usize,
}

impl SchemaChecker {
    fn is_over_limit(&self) -> bool {
        self.schema_bytes + self.regexes.get_memory_bytes() > MAX_TOTAL_SCHEMA_BYTES
    }

    /// Returns the parsed schema if `entry` has paths to compare with it.
    fn check_entry(&mut self, entry: &Entry) -> Result<Option<Value>, String> {
        let Some(text) = &entry.schema else {
            return Ok(None);
        };
        // The entry that exceeded the limit has a finding, so later ones need not be compiled.
        if self.is_over_limit() {
            return Ok(None);
        }
        let result = schema::check_schema(text.get(), &self.regexes, &mut self.schema_bytes);
        if self.is_over_limit() {
            return Err(format!(
                "the schemas up to this one need more than the limit of {} MiB of memory in all",
                MAX_TOTAL_SCHEMA_BYTES >> 20
            ));
        }
        result.map_err(|error| error.to_string())?;
        if entry.personal_data.is_empty()
            && entry.identifiers.is_empty()
            && entry.subjects.is_empty()
        {
            return Ok(None);
        }
        Ok(Some(schema::parse_rounded(text.get())))
    }
}

/// Records the findings of the entry `events[index]`.
struct EntryChecker<'a> {
    entry: &'a Entry,
    index: usize,
    findings: &'a mut Findings,
}

impl EntryChecker<'_> {
    fn add_finding(&mut self, field: impl Display, message: impl Display) {
        let location = format!("events[{}].{field}", self.index);
        self.findings.add_finding(location, message);
    }

    /// An alert cannot be published, and takes only `personalData` from the catalogue.
    fn check_alert_settings(&mut self) {
        let entry = self.entry;
        let has_settings = entry.schema.is_some()
            || entry.version.is_some_and(|version| version != 1)
            || entry.get_family_name() != STANDARD_FAMILY
            || entry.parse_lifecycle() != Some(Lifecycle::Final)
            || entry.opt_in == Some(false);
        if has_settings && entry.pattern.starts_with(ALERT_PREFIX) {
            let message = format!(
                "`{ALERT_PREFIX}` is reserved for the gateway's alerts, which ignore `schema`, \
                 `version`, `family`, `lifecycle` and `optIn`: rename the type, or keep only \
                 `personalData`"
            );
            self.add_finding("type", message);
        }
    }

    fn check_family(&mut self, catalogue: &Catalogue) {
        let name = self.entry.get_family_name();
        if !BUILT_IN_FAMILIES.contains(&name) && !catalogue.document.families.contains_key(name) {
            let message = format!(
                "unknown family `{name}`: use `standard` or `chain-log`, or add it to `families`"
            );
            self.add_finding("family", message);
        }
    }

    /// Returns the entry's lifecycle if it is valid.
    fn check_lifecycle(&mut self) -> Option<Lifecycle> {
        let lifecycle = self.entry.parse_lifecycle();
        if lifecycle.is_none() {
            let name = self.entry.lifecycle.as_deref().unwrap_or_default();
            let reason = match name {
                "recalled" => "is reserved",
                _ => "is unknown",
            };
            let message = format!(
                "`{}` {reason}: use `provisional`, `final` or `retracted`",
                truncate_quote(name)
            );
            self.add_finding("lifecycle", message);
        }
        lifecycle
    }

    fn check_retraction_settings(&mut self, catalogue: &Catalogue, lifecycle: Lifecycle) {
        let entry = self.entry;
        let is_retraction = lifecycle == Lifecycle::Retracted;
        if !entry.retracts.is_empty() && !is_retraction {
            self.add_finding("retracts", "needs \"lifecycle\": \"retracted\"");
        }
        if !entry.retracts.is_empty() && entry.pattern.contains('*') {
            self.add_finding("retracts", "needs an exact `type`, not a pattern");
        }

        let (plugin_name, _) = split_reference(catalogue.get_plugin(entry));
        if plugin_name == CHAIN_LOG_FAMILY
            && !is_retraction
            && catalogue.find_retracting_entry(&entry.pattern).is_none()
        {
            let message = format!(
                "no type retracts the chain-log type `{}`: list it in a type's `retracts`",
                entry.pattern
            );
            self.add_finding("type", message);
        }
        for (index, pattern) in entry.retracts.iter().enumerate() {
            if let Err(message) = check_retracted_type(catalogue, pattern, plugin_name) {
                self.add_finding(format_args!("retracts[{index}]"), message);
            }
        }
    }

    /// Checks the syntax of each path and, if there is a `schema`, that the path can match it.
    fn check_paths(&mut self, schema: Option<&Value>, typo_search: &mut TypoSearch) {
        let entry = self.entry;
        for (field, paths) in [
            ("identifiers", &entry.identifiers),
            ("personalData", &entry.personal_data),
            ("subjects", &entry.subjects),
        ] {
            for (index, text) in paths.iter().enumerate() {
                let reason = match (text.parse::<Path>(), schema) {
                    (Err(error), _) => Some(error.to_string()),
                    (Ok(path), Some(schema)) => typo_search.find_typo(schema, &path),
                    (Ok(_), None) => None,
                };
                if let Some(reason) = reason {
                    let message = format!("`{}`: {reason}", truncate_quote(text));
                    self.add_finding(format_args!("{field}[{index}]"), message);
                }
            }
        }
    }
}

/// Checks one item of `retracts`. `plugin_name` is the family plugin of the retracting entry.
fn check_retracted_type(
    catalogue: &Catalogue,
    pattern: &str,
    plugin_name: &str,
) -> Result<(), String> {
    let Some(retracted) = catalogue.find_entry(pattern) else {
        return Err(format!("`{pattern}` is not in the catalogue"));
    };
    if !retracted.retracts.is_empty() {
        return Err(format!("`{pattern}` is itself a retraction"));
    }
    if plugin_name == STANDARD_FAMILY && catalogue.find_identifiers(pattern).is_empty() {
        return Err(format!(
            "`{pattern}` has no `identifiers`, so this retraction could not find its message"
        ));
    }
    Ok(())
}
