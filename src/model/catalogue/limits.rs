//! The size limits of a catalogue document and of each of its fields.

use super::{
    Document, Entry,
    findings::{Finding, Findings, build_catalogue_error, truncate_quote},
    schema::Tape,
};
use crate::{
    error::{Error, Result},
    model::json,
};
use postern_json::MAX_DEPTH;
use serde::{Deserialize, de::IgnoredAny};
use std::fmt::Display;

// The `schema` attributes in `document.rs` accept only literals, so they repeat these values.
const MAX_ENTRIES: usize = 10_000;
const MAX_NETWORKS: usize = 10_000;
pub const MAX_FAMILIES: usize = 1_000;
pub const MAX_NAME_CHARS: usize = 255;
const MAX_DESCRIPTION_CHARS: usize = 16_384;
pub const MAX_PATH_CHARS: usize = 1_024;
pub const MAX_PERSONAL_PATHS: usize = 1_000;
pub const MAX_IDENTIFIERS: usize = 64;
pub const MAX_SUBJECT_PATHS: usize = 64;
pub const MAX_RETRACTS: usize = 1_000;
const MAX_TOTAL_RETRACTS: usize = 50_000;
const MAX_CONFIG_BYTES: usize = 1 << 20;
const MAX_SCHEMA_BYTES: usize = 4 << 20;
/// Keys and values in the whole document, schemas and configs included.
const MAX_TOKENS: usize = 3_000_000;

/// Counts entries without allocating them: an empty entry is 3 bytes of text but 200 of memory.
#[derive(Default, Deserialize)]
#[serde(default)]
struct EntryCounter {
    events: Vec<IgnoredAny>,
}

/// Checks the limits that bound the memory needed to parse `text` as a [`Document`].
pub fn check_unparsed_text(text: &str) -> Result<()> {
    let counter: EntryCounter = json::parse_object(text)?;
    let mut findings = Findings::default();
    check_entry_count(counter.events.len(), &mut findings);
    findings
        .into_result()
        .map_err(|findings| build_catalogue_error(&findings))?;
    check_tokens(text)
}

/// Must run before the other checks of `document`, because it bounds their cost.
pub fn check_limits(document: &Document) -> Result<(), Vec<Finding>> {
    let mut findings = Findings::default();
    check_entry_count(document.events.len(), &mut findings);
    findings.check_limit(
        "networks",
        document.networks.len(),
        MAX_NETWORKS,
        "networks",
    );
    findings.check_limit(
        "families",
        document.families.len(),
        MAX_FAMILIES,
        "families",
    );
    let retract_count = document
        .events
        .iter()
        .map(|entry| entry.retracts.len())
        .sum();
    findings.check_limit(
        "events",
        retract_count,
        MAX_TOTAL_RETRACTS,
        "`retracts` items in all",
    );
    for (index, network) in document.networks.iter().enumerate() {
        findings.check_length(
            format_args!("networks[{index}].name"),
            network.name.as_deref(),
            MAX_NAME_CHARS,
        );
    }
    for (name, family) in &document.families {
        let location = format!("families.{}", truncate_quote(name));
        findings.check_length(&location, Some(name), MAX_NAME_CHARS);
        findings.check_length(
            format_args!("{location}.plugin"),
            Some(&family.plugin),
            MAX_NAME_CHARS,
        );
        let config_bytes = family
            .config
            .as_ref()
            .map_or(0, |config| config.get().len());
        findings.check_limit(
            format_args!("{location}.config"),
            config_bytes,
            MAX_CONFIG_BYTES,
            "bytes",
        );
    }
    for (index, entry) in document.events.iter().enumerate() {
        check_entry_limits(entry, &format!("events[{index}]"), &mut findings);
    }
    findings.into_result()
}

/// `text` must be valid JSON.
fn check_tokens(text: &str) -> Result<()> {
    let Ok(tape) = Tape::parse_json(text) else {
        let reason = format!("is nested more than {MAX_DEPTH} deep, the limit");
        return Err(Error::invalid_field("body", reason));
    };
    // A repeated `personalData` key would silently discard the first list.
    if let Some(path) = tape.find_repeated_key() {
        return Err(Error::invalid_field(
            truncate_quote(&path),
            "is repeated: give it once",
        ));
    }
    let mut findings = Findings::default();
    findings.check_limit(
        "body",
        tape.count_tokens(),
        MAX_TOKENS,
        "JSON keys and values",
    );
    findings
        .into_result()
        .map_err(|findings| build_catalogue_error(&findings))
}

fn check_entry_count(count: usize, findings: &mut Findings) {
    if count > MAX_ENTRIES {
        let message =
            format!("at most {MAX_ENTRIES} entries are allowed; a pattern can match many types");
        findings.add_finding("events", message);
    }
}

fn check_entry_limits(entry: &Entry, location: &str, findings: &mut Findings) {
    findings.check_length(
        format_args!("{location}.type"),
        Some(&entry.pattern),
        MAX_NAME_CHARS,
    );
    findings.check_length(
        format_args!("{location}.description"),
        entry.description.as_deref(),
        MAX_DESCRIPTION_CHARS,
    );
    findings.check_length(
        format_args!("{location}.family"),
        entry.family.as_deref(),
        MAX_NAME_CHARS,
    );
    let schema_bytes = entry.schema.as_ref().map_or(0, |schema| schema.get().len());
    findings.check_limit(
        format_args!("{location}.schema"),
        schema_bytes,
        MAX_SCHEMA_BYTES,
        "bytes",
    );
    let mut check_list = |field: &str, items: &[String], max_count, max_chars| {
        findings.check_limit(
            format_args!("{location}.{field}"),
            items.len(),
            max_count,
            "items",
        );
        for (index, item) in items.iter().enumerate() {
            findings.check_length(
                format_args!("{location}.{field}[{index}]"),
                Some(item),
                max_chars,
            );
        }
    };
    check_list(
        "identifiers",
        &entry.identifiers,
        MAX_IDENTIFIERS,
        MAX_PATH_CHARS,
    );
    check_list(
        "personalData",
        &entry.personal_data,
        MAX_PERSONAL_PATHS,
        MAX_PATH_CHARS,
    );
    check_list(
        "subjects",
        &entry.subjects,
        MAX_SUBJECT_PATHS,
        MAX_PATH_CHARS,
    );
    check_list("retracts", &entry.retracts, MAX_RETRACTS, MAX_NAME_CHARS);
}

impl Findings {
    fn check_limit(&mut self, location: impl Display, count: usize, limit: usize, unit: &str) {
        if count > limit {
            let message = format!("has {count} {unit}, more than the limit of {limit}");
            self.add_finding(location, message);
        }
    }

    fn check_length(&mut self, location: impl Display, text: Option<&str>, max_chars: usize) {
        let char_count = text.map_or(0, |text| text.chars().count());
        self.check_limit(location, char_count, max_chars, "characters");
    }
}
