//! A JSON tree with sorted keys. Unlike `serde_json::Value`, it never rounds a number.

use anyhow::Result;
use postern_json::{Build, unquote};
use serde::Serialize;
use serde_json::value::RawValue;
use std::collections::BTreeMap;

#[derive(Serialize)]
#[serde(untagged)]
pub enum ExactJson {
    String(String),
    /// A number, a boolean or null.
    Literal(Box<RawValue>),
    Array(Vec<Self>),
    Object(BTreeMap<String, Self>),
}

impl<'a> Build<'a> for ExactJson {
    fn scalar(token: &str) -> Self {
        if let Some(string) = unquote(token) {
            return Self::String(string.into());
        }
        let literal = RawValue::from_string(token.into()).expect("the scanner validated the token");
        Self::Literal(literal)
    }

    fn array(elements: Vec<Self>) -> Self {
        Self::Array(elements)
    }

    fn object(members: Vec<(&'a str, Self)>) -> Self {
        let mut object = BTreeMap::new();
        for (quoted_key, value) in members {
            object.insert(unquote(quoted_key).unwrap_or_default().into(), value);
        }
        Self::Object(object)
    }
}

/// Pretty-prints `json` with sorted keys.
pub fn format_sorted(json: &str) -> Result<String> {
    let root: ExactJson = postern_json::fold(json)?;
    Ok(serde_json::to_string_pretty(&root)?)
}
