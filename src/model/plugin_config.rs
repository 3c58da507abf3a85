//! A transform's or a source's `config`. It is kept as text, so that a number reaches the plugin
//! with all its digits.

use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(transparent)]
pub struct PluginConfig(Box<RawValue>);

impl PluginConfig {
    /// The text that the plugin gets.
    pub fn to_text(config: Option<&Self>) -> String {
        config.map_or("{}", |config| config.0.get()).into()
    }

    /// Finds the config at `path` in the JSON `text`.
    pub fn extract_member(text: &str, path: &[&str]) -> Result<Option<Self>> {
        let found = path
            .iter()
            .try_fold(text, |object, name| postern_json::member(object, name));
        found
            .map(|config| serde_json::from_str(config).map_err(Error::new_internal))
            .transpose()
    }

    /// The result of applying `patch`, if any, to `current` as a JSON Merge Patch.
    pub fn merge_patch(current: Option<&Self>, patch: Option<&Self>) -> Option<Self> {
        match patch {
            Some(patch) => merge_text(current.map(|current| &*current.0), &patch.0).map(Self),
            None => current.cloned(),
        }
    }
}

/// `None` if `patch` is null.
fn merge_text(current: Option<&RawValue>, patch: &RawValue) -> Option<Box<RawValue>> {
    let parse_object = |value: &RawValue| {
        serde_json::from_str::<BTreeMap<String, Box<RawValue>>>(value.get()).ok()
    };
    let Some(patch_members) = parse_object(patch) else {
        return (patch.get() != "null").then(|| patch.to_owned());
    };
    let mut members = current.and_then(parse_object).unwrap_or_default();
    for (name, member_patch) in patch_members {
        if let Some(merged) = merge_text(members.remove(&name).as_deref(), &member_patch) {
            members.insert(name, merged);
        }
    }
    Some(to_raw_value(&members).expect("its keys are strings"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::json;
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use serde_json::{Value, json};

    fn generate_value(random: &mut StdRng, depth: usize) -> Value {
        match random.random_range(0..if depth == 0 { 3 } else { 6 }) {
            0 => Value::Null,
            1 => json!(random.random_range(0..9)),
            2 => json!([null, "text"]),
            _ => (0..3)
                .map(|_| {
                    (
                        random.random_range('a'..'e'),
                        generate_value(random, depth - 1),
                    )
                })
                .collect(),
        }
    }

    #[test]
    fn merging_text_agrees_with_merging_values() {
        let mut random = StdRng::seed_from_u64(7);
        for _ in 0..2000 {
            let (mut expected, patch) = (
                generate_value(&mut random, 3),
                generate_value(&mut random, 3),
            );
            let [current, text_patch] =
                [&expected, &patch].map(|value| PluginConfig(to_raw_value(value).unwrap()));
            json_patch::merge(&mut expected, &patch);
            assert_eq!(
                json::to_value(&PluginConfig::merge_patch(
                    Some(&current),
                    Some(&text_patch)
                )),
                expected
            );
        }
    }
}
