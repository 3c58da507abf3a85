//! Detects field paths that cannot match a schema. A misspelt `personalData` path leaks the field.

use super::findings::truncate_quote;
use postern_json::{Path, Step};
use serde_json::Value;

/// The budget of a whole catalogue. A step is about one comparison of a key with a property name.
pub const MAX_STEPS: usize = 50_000_000;

/// Bounds the search for one path through a recursive schema.
const MAX_VISITS: u32 = 500;

/// A shorter key is never reported as a misspelling of a property name.
const MIN_MISSPELT_KEY_BYTES: usize = 4;

/// The keywords that apply further schemas to the same value.
const COMPOSITION_KEYWORDS: [&str; 5] = ["allOf", "anyOf", "oneOf", "if", "dependentSchemas"];

#[derive(Default)]
pub struct TypoSearch {
    step_count: usize,
}

impl TypoSearch {
    /// Returns the reason why `path` is a typo, or `None` if it can match or `schema` is
    /// inconclusive.
    pub fn find_typo(&mut self, schema: &Value, path: &Path) -> Option<String> {
        let mut search = PathSearch {
            root: schema,
            visit_count: 0,
            step_count: &mut self.step_count,
        };
        search.search_schema(schema, path.steps(), true)
    }

    pub fn is_exhausted(&self) -> bool {
        self.step_count > MAX_STEPS
    }
}

/// The search for one path.
///
/// Each `search_*` method returns the reason why `steps` cannot match, as `find_typo` does.
/// `is_sole_schema` means that no other schema applies to the same value, so that no other schema
/// can list further properties.
struct PathSearch<'a> {
    root: &'a Value,
    visit_count: u32,
    step_count: &'a mut usize,
}

impl PathSearch<'_> {
    /// Returns `None` once `MAX_STEPS` is exceeded.
    fn charge_steps(&mut self, step_count: usize) -> Option<()> {
        *self.step_count += step_count;
        (*self.step_count <= MAX_STEPS).then_some(())
    }

    fn search_schema(
        &mut self,
        schema: &Value,
        steps: &[Step],
        is_sole_schema: bool,
    ) -> Option<String> {
        if matches!(steps, [] | [Step::AnyDepth, ..]) || self.visit_count > MAX_VISITS {
            return None;
        }
        self.visit_count += 1;
        let all_of = get_branches(schema, "allOf");
        self.charge_steps(4 + all_of.len())?;
        let is_composed = COMPOSITION_KEYWORDS
            .iter()
            .any(|keyword| schema.get(keyword).is_some());
        let is_sole_schema = is_sole_schema && !is_composed;

        if let Some(reference) = schema.get("$ref").and_then(Value::as_str) {
            self.charge_steps(reference.len() / 16)?;
            let target = self.root.pointer(reference.strip_prefix('#')?)?;
            let has_properties = schema.get("properties").is_some();
            return self.search_schema(target, steps, is_sole_schema && !has_properties);
        }
        for branch in all_of {
            if let Some(reason) = self.search_schema(branch, steps, false) {
                return Some(reason);
            }
        }
        for keyword in ["anyOf", "oneOf"] {
            let branches = get_branches(schema, keyword);
            if let Some(reason) = self.search_alternatives(branches, steps, false) {
                return Some(reason);
            }
        }
        self.search_by_type(schema, steps, is_sole_schema)
    }

    /// Returns the last schema's reason if `steps` can match none of `schemas`.
    fn search_alternatives<'v>(
        &mut self,
        schemas: impl IntoIterator<Item = &'v Value>,
        steps: &[Step],
        is_sole_schema: bool,
    ) -> Option<String> {
        let mut last_reason = None;
        for schema in schemas {
            last_reason = Some(self.search_schema(schema, steps, is_sole_schema)?);
        }
        last_reason
    }

    fn search_by_type(
        &mut self,
        schema: &Value,
        steps: &[Step],
        is_sole_schema: bool,
    ) -> Option<String> {
        let can_be_object = has_type(schema, "object", "properties");
        let can_be_array = has_type(schema, "array", "items");
        match (can_be_object, can_be_array) {
            (true, true) => {
                let items_reason = self.search_items(schema, steps, is_sole_schema);
                let properties_reason = self.search_properties(schema, steps, is_sole_schema);
                items_reason.and(properties_reason)
            }
            (true, false) => self.search_properties(schema, steps, is_sole_schema),
            (false, true) => self.search_items(schema, steps, is_sole_schema),
            (false, false) if schema.get("type").is_some() => {
                Some("the schema has no object at that path, so no field is below it".into())
            }
            (false, false) => None,
        }
    }

    fn search_items(
        &mut self,
        schema: &Value,
        steps: &[Step],
        is_sole_schema: bool,
    ) -> Option<String> {
        if schema.get("prefixItems").is_some() {
            return None;
        }
        self.search_schema(schema.get("items")?, steps, is_sole_schema)
    }

    fn search_properties(
        &mut self,
        schema: &Value,
        steps: &[Step],
        is_sole_schema: bool,
    ) -> Option<String> {
        let (step, remaining_steps) = steps.split_first()?;
        let properties = schema
            .get("properties")
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        let names = properties.clone().map(|(name, _)| name.as_str());
        self.charge_steps(names.clone().map(|name| 1 + name.len() / 16).sum())?;

        let is_closed = schema["additionalProperties"] == false
            || (is_sole_schema && schema["unevaluatedProperties"] == false);
        let literal_key = get_literal_key(step);
        if schema.get("patternProperties").is_some() || (!is_closed && literal_key.is_none()) {
            return None;
        }
        let matching_schemas: Vec<_> = properties
            .filter(|(name, _)| step.matches(name))
            .map(|(_, property_schema)| property_schema)
            .collect();
        if !matching_schemas.is_empty() {
            return self.search_alternatives(matching_schemas, remaining_steps, is_sole_schema);
        }
        // An open object allows any key, but a key that is one edit from a property name is assumed
        // to be a misspelling of it.
        if let Some(key) = literal_key
            && let Some(name) = self.find_similar_name(key, names)
            && (is_sole_schema || is_closed)
        {
            return Some(format!(
                "the schema has no such field but has `{}`: correct the path, or list the field",
                truncate_quote(name)
            ));
        }
        is_closed
            .then(|| "the schema allows no such field: correct the path, or list the field".into())
    }

    /// Finds the first of `names` that, in lower case, has an edit distance of 1 from `key`.
    fn find_similar_name<'n>(
        &mut self,
        key: &str,
        names: impl Iterator<Item = &'n str>,
    ) -> Option<&'n str> {
        if key.len() < MIN_MISSPELT_KEY_BYTES {
            return None;
        }
        for name in names {
            // One edit changes the length by at most one character, which is at most 4 bytes.
            if key.len().abs_diff(name.len()) > 4 {
                continue;
            }
            self.charge_steps(key.len() * name.len() / 32)?;
            if strsim::osa_distance(key, &name.to_lowercase()) == 1 {
                return Some(name);
            }
        }
        None
    }
}

fn get_branches<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema[keyword].as_array().map_or(&[], Vec::as_slice)
}

/// Whether `schema` lists `type_name` in `type`, or has no `type` but has `implying_keyword`.
fn has_type(schema: &Value, type_name: &str, implying_keyword: &str) -> bool {
    match schema.get("type") {
        Some(Value::Array(names)) => names.iter().any(|name| name == type_name),
        Some(name) => name == type_name,
        None => schema.get(implying_keyword).is_some(),
    }
}

/// Returns the key of `step` if it has no wildcard.
fn get_literal_key(step: &Step) -> Option<&str> {
    match step {
        Step::Key(parts) if parts.len() == 1 => Some(&parts[0]),
        _ => None,
    }
}
