//! A schema's text as the tree that the library reads, with the exact text of what that tree
//! rounds.

use super::{MAX_MEMORY_BYTES, SchemaError};
use crate::model::catalogue::findings::truncate_quote;
use postern_json::{Build, unquote};
use referencing::Draft;
use serde_json::{Value, value::RawValue};
use std::collections::HashMap;

/// The library copies a value's location and base URI for each keyword and reference at it.
const MAX_LOCATION_BYTES: usize = 4_096;

pub struct Source<'a> {
    pub text: &'a str,
    /// Boxed, so that its address is stable.
    pub root: Box<Value>,
    size: TreeSize,
    /// By address. Filled only if `root` has a floating-point number.
    texts: HashMap<*const Value, &'a str>,
}

impl<'a> Source<'a> {
    pub fn parse_json(text: &'a str) -> Result<Self, SchemaError> {
        let size: TreeSize =
            postern_json::fold(text).map_err(|error| format!("the schema is {error}"))?;
        if size.byte_count as usize > MAX_MEMORY_BYTES {
            return Err(SchemaError::MemoryLimitExceeded);
        }
        let root = Box::new(parse_rounded(text));
        check_locations(&root, 0)?;
        let mut texts = HashMap::new();
        if has_float(&root) {
            collect_texts(&root, text, &mut texts);
        }
        Ok(Self {
            text,
            root,
            size,
            texts,
        })
    }

    pub fn get_draft(&self) -> Draft {
        Draft::Draft202012.detect(&self.root)
    }

    /// The text of `value`, which is an object member in `root` or in a meta-schema.
    pub fn get_exact(&self, value: &Value) -> Box<RawValue> {
        let text = self
            .texts
            .get(&std::ptr::from_ref(value))
            .map_or_else(|| value.to_string(), |text| text.to_string());
        RawValue::from_string(text).expect("the text was validated")
    }

    pub fn check_against_meta_schema(&self) -> Result<(), String> {
        let hint = "a schema is JSON Schema 2020-12 or draft 7";
        if self.root.is_boolean() {
            return Ok(());
        }
        let Ok(validator) = jsonschema::meta::validator_for(&self.root) else {
            return Err(format!("`$schema` names an unknown dialect: {hint}"));
        };
        if validator.is_valid(&self.root) {
            return Ok(());
        }
        // An error holds a copy of the tree for each level of nesting above it.
        if self.size.byte_count as usize * usize::from(self.size.depth) > 2 * MAX_MEMORY_BYTES {
            return Err(format!(
                "the schema does not satisfy its meta-schema: {hint}"
            ));
        }
        validator.validate(&self.root).map_err(|error| {
            format!(
                "{} at `#{}`: {hint}",
                truncate_quote(&error.to_string()),
                truncate_quote(error.instance_path().as_str())
            )
        })
    }
}

/// Unlike serde this takes every valid document: a number too large for a float becomes the largest
/// one.
pub fn parse_rounded(text: &str) -> Value {
    postern_json::fold(text).map_or(Value::Null, |Tree(value)| value)
}

fn has_float(value: &Value) -> bool {
    match value {
        Value::Array(elements) => elements.iter().any(has_float),
        Value::Object(members) => members.values().any(has_float),
        _ => value.is_f64(),
    }
}

fn collect_texts<'a>(value: &Value, text: &'a str, texts: &mut HashMap<*const Value, &'a str>) {
    match value {
        Value::Array(elements) => {
            for (element, text) in elements
                .iter()
                .zip(postern_json::elements(text).unwrap_or_default())
            {
                collect_texts(element, text, texts);
            }
        }
        Value::Object(members) => {
            let member_texts: HashMap<_, _> =
                postern_json::members(text).into_iter().flatten().collect();
            for (key, member) in members.iter().filter(|(_, member)| has_float(member)) {
                let text = member_texts[key.as_str()];
                texts.insert(member, text);
                collect_texts(member, text, texts);
            }
        }
        _ => {}
    }
}

fn check_locations(value: &Value, location_bytes: usize) -> Result<(), String> {
    let id_bytes = ["$id", "id"]
        .iter()
        .filter_map(|keyword| value.get(keyword)?.as_str())
        .map(str::len)
        .sum::<usize>();
    let location_bytes = location_bytes + id_bytes;
    if location_bytes > MAX_LOCATION_BYTES {
        return Err(format!(
            "the keys and `$id`s on the way to a value exceed the limit of \
             {MAX_LOCATION_BYTES} bytes"
        ));
    }
    match value {
        Value::Array(elements) => elements
            .iter()
            .try_for_each(|element| check_locations(element, location_bytes)),
        Value::Object(members) => members
            .iter()
            .try_for_each(|(key, member)| check_locations(member, location_bytes + key.len())),
        _ => Ok(()),
    }
}

/// The estimated size of a JSON text once parsed as a `Value`.
struct TreeSize {
    byte_count: u32,
    depth: u8,
}

impl TreeSize {
    fn from_children(own_bytes: u32, children: impl Iterator<Item = Self>) -> Self {
        let mut total = Self {
            byte_count: own_bytes,
            depth: 1,
        };
        for child in children {
            total.byte_count = total.byte_count.saturating_add(child.byte_count);
            total.depth = total.depth.max(child.depth + 1);
        }
        total
    }
}

impl<'a> Build<'a> for TreeSize {
    fn scalar(token: &str) -> Self {
        Self {
            byte_count: 64 + token.len() as u32,
            depth: 0,
        }
    }

    fn array(elements: Vec<Self>) -> Self {
        Self::from_children(64, elements.into_iter())
    }

    fn object(members: Vec<(&'a str, Self)>) -> Self {
        // A B-tree allocates a whole node for its first member.
        Self::from_children(
            640,
            members
                .into_iter()
                .flat_map(|(key, value)| [Self::scalar(key), value]),
        )
    }
}

struct Tree(Value);

impl<'a> Build<'a> for Tree {
    fn scalar(token: &str) -> Self {
        if let Some(string) = unquote(token) {
            return Self(string.into());
        }
        match token.parse() {
            Ok(value) => Self(value),
            Err(_) if token.starts_with('-') => Self(f64::MIN.into()),
            Err(_) => Self(f64::MAX.into()),
        }
    }

    fn array(elements: Vec<Self>) -> Self {
        Self(elements.into_iter().map(|element| element.0).collect())
    }

    fn object(members: Vec<(&'a str, Self)>) -> Self {
        Self(
            members
                .into_iter()
                .map(|(key, value)| (unquote(key).unwrap_or_default(), value.0))
                .collect(),
        )
    }
}
