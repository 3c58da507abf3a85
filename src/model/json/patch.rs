//! JSON Merge Patch (RFC 7396) for settings.

use super::{decode_body, from_value, parse_settings, to_value, unknown_field::is_unknown_field};
use crate::{error::Result, model::plugin_config::PluginConfig};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

/// No field of a settings type is nested deeper or has a longer name.
const MAX_FIELD_DEPTH: usize = 3;
const MAX_FIELD_NAME_BYTES: usize = 64;

/// A change of settings.
pub struct MergePatch {
    pub members: Map<String, Value>,
    /// The patch of the plugin's config, as text, so that its numbers keep all their digits.
    pub plugin_config: Option<PluginConfig>,
}

impl MergePatch {
    /// `config_path` is where the settings have a plugin's config, if they have one.
    pub fn parse_body(body: &[u8], config_path: Option<&[&str]>) -> Result<Self> {
        let members = parse_settings(body)?;
        let plugin_config = match config_path {
            Some(path) => PluginConfig::extract_member(&decode_body(body)?, path)?,
            None => None,
        };
        Ok(Self {
            members,
            plugin_config,
        })
    }

    pub fn apply_to<T: Serialize + DeserializeOwned>(&self, current: &T) -> Result<T> {
        from_value(self.merge_into::<T>(to_value(current))?)
    }

    /// `document` is a serialised `T`.
    pub fn merge_into<T: DeserializeOwned>(&self, mut document: Value) -> Result<Value> {
        let patch = Value::Object(self.members.clone());
        check_null_fields::<T>(&patch, &mut Vec::new())?;
        json_patch::merge(&mut document, &patch);
        Ok(document)
    }
}

/// Merging removes a null member, so a misspelt name with a null would never be rejected.
fn check_null_fields<'a, T: DeserializeOwned>(
    value: &'a Value,
    path: &mut Vec<&'a str>,
) -> Result<()> {
    if value.is_null() && is_unknown_field::<T>(path) {
        // Deserialising a document with only that member gives the usual error for it.
        let document = path
            .iter()
            .rfold(Value::Null, |inner, name| serde_json::json!({*name: inner}));
        from_value::<T>(document)?;
    }
    if path.len() < MAX_FIELD_DEPTH
        && path
            .last()
            .is_none_or(|name| name.len() <= MAX_FIELD_NAME_BYTES)
    {
        for (name, member) in value.as_object().into_iter().flatten() {
            path.push(name);
            check_null_fields::<T>(member, path)?;
            path.pop();
        }
    }
    Ok(())
}
